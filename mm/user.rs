// SPDX-License-Identifier: GPL-2.0

//! Regions of pinned memory: a process's own, or a dma-buf.

use super::{flags, request, Pd};
use crate::{
    adapter::{Handle, Object, PageSource},
    sys::rdma::{Access, MrChange, Udata, Umem, UserRange},
    wr::{
        cmd::NsmrReregister,
        codes::MemFlags,
        limits::{MAX_REGION_BYTES, PAGE_SIZES},
        Be32,
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

fn pin(user: &Udata<'_>, range: UserRange, access: Access) -> Result<Arc<Umem>> {
    if range.length > MAX_REGION_BYTES {
        return Err(EINVAL);
    }
    // The core derives the offset in the first page from the iova, and a zero-based one has none.
    let iova = if access.has(Access::ZERO_BASED) {
        range.start
    } else {
        range.iova
    };
    let umem = Umem::pin(user, UserRange { iova, ..range }, access, PAGE_SIZES.into())?;
    Ok(Arc::new(umem, GFP_KERNEL)?)
}

pub(crate) fn register_dmabuf(
    pd: &Pd,
    fd: i32,
    range: UserRange,
    access: Access,
    user: &Udata<'_>,
) -> Result<Object<Arc<Umem>>> {
    if range.length > MAX_REGION_BYTES || access.has(Access::ON_DEMAND.union(Access::ZERO_BASED)) {
        return Err(EINVAL);
    }
    let umem = Umem::pin_dmabuf(user, fd, range, access, PAGE_SIZES.into())?;
    let umem = Arc::new(umem, GFP_KERNEL)?;
    PageSource::of(&umem)?.register(pd.adapter(), request(pd, range.iova, access), umem.clone())
}

struct State {
    umem: Arc<Umem>,
    access: Access,
    pd_id: Be32,
}

pub(crate) struct UserRegion {
    object: Object<Pin<KBox<Mutex<State>>>>,
}

impl UserRegion {
    pub(crate) fn new(pd: &Pd, range: UserRange, access: Access, user: &Udata<'_>) -> Result<Self> {
        let umem = pin(user, range, access)?;
        let request = request(pd, range.iova, access);
        let state = State {
            umem: umem.clone(),
            access,
            pd_id: pd.id(),
        };
        let state = KBox::pin_init(new_mutex!(state), GFP_KERNEL)?;
        let object = PageSource::of(&umem)?.register(pd.adapter(), request, state)?;
        Ok(Self { object })
    }

    pub(super) fn object(&self) -> &Handle {
        &self.object
    }

    pub(super) fn change(&self, change: MrChange<'_, Pd>, user: &Udata<'_>) -> Result {
        let mut state = self.object.memory().lock();
        let access = change.access.unwrap_or(state.access);
        if access.has(Access::ON_DEMAND) {
            return Err(EOPNOTSUPP);
        }
        if access.has(Access::ZERO_BASED) != state.access.has(Access::ZERO_BASED) {
            return Err(EINVAL);
        }
        // Pages pinned for reading may be a file's, or shared with another process.
        let needs_writing = access.has(Access::WRITING) && !state.umem.is_writable();
        let range = change.range.or(needs_writing.then(|| state.umem.range()));
        let umem = range.map(|range| pin(user, range, access)).transpose()?;

        let (adapter, stag_index) = (self.object.adapter(), self.object.handle());
        let keeping_pages = NsmrReregister {
            rnic_handle: adapter.rnic(),
            flags: flags(access) | MemFlags::PBL_COMPLETE,
            stag_key: stag_index.get() as u8,
            stag_index,
            pd_id: change.pd.id(),
            ..Default::default()
        };
        if let Some(umem) = umem {
            let pages = PageSource::of(&umem)?;
            // After a failure the core counts the region in its old PD, and would let the new one
            // be freed. So the PD changes only with the last verb.
            let pd_id = match pages.is_complete() {
                true => change.pd.id(),
                false => state.pd_id,
            };
            adapter.send(&NsmrReregister {
                va: umem.range().iova.into(),
                flags: flags(access) | pages.completeness(),
                pd_id,
                pages: pages.list,
                paddrs: pages.first,
                extension: pages.extension,
                ..keeping_pages
            })?;
            *state = State {
                umem: umem.clone(),
                access,
                pd_id,
            };
            pages.finish(&self.object)?;
            if pd_id == change.pd.id() {
                return Ok(());
            }
        }
        adapter.send(&keeping_pages)?;
        (state.access, state.pd_id) = (access, change.pd.id());
        Ok(())
    }
}
