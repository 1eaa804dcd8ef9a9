// SPDX-License-Identifier: GPL-2.0

//! Regions of a process's memory.

use super::{flags, Pd};
use crate::{
    adapter::{Kind, Object, PageSource},
    sys::rdma::{Access, MrChange, Udata, Umem, UserRange},
    wr::{
        cmd::{NsmrRegister, NsmrReregister, SmrRegister},
        codes::MemFlags,
        limits::{MAX_REGION_BYTES, PAGE_SIZES},
        Be32,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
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

/// Whether both have the same bytes of the same pages.
fn same_memory(a: &Umem, b: &Umem) -> bool {
    let layout = |umem: &Umem| (umem.page_size(), umem.offset(), umem.range().length);
    layout(a) == layout(b) && a.pages().eq(b.pages())
}

/// Registers a device's regions.
///
/// Programs often register one buffer several times running, for several PDs or rights. Those
/// regions then share one page list in the adapter, which is sent only once.
#[pin_data]
pub(crate) struct Registrar {
    /// The region last registered, while it is unchanged.
    #[pin]
    latest: Mutex<Option<(Be32, Arc<Umem>)>>,
    /// Varies the key byte, so that a stale key is unlikely to fit a new region.
    registered: Atomic<u32>,
}

impl Registrar {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self { latest <- new_mutex!(None), registered: Atomic::new(0) });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn register(
        self: &Arc<Self>,
        pd: &Pd,
        range: UserRange,
        access: Access,
        user: &Udata<'_>,
    ) -> Result<Pin<KBox<UserRegion>>> {
        let umem = pin(user, range, access)?;
        let request = NsmrRegister {
            va: range.iova.into(),
            flags: flags(access),
            stag_key: self.registered.fetch_add(1, Relaxed) as u8,
            pd_id: pd.id(),
            ..Default::default()
        };
        let object = match self.share(pd, &umem, &request)? {
            Some(shared) => shared,
            None => PageSource::of(&umem)?.register(pd.adapter(), request)?,
        };
        let latest = (object.handle(), umem.clone());
        let init = pin_init!(UserRegion {
            object,
            registrar: self.clone(),
            state <- new_mutex!(State { umem, access }),
        });
        let region = KBox::pin_init(init, GFP_KERNEL)?;
        *self.latest.lock() = Some(latest);
        Ok(region)
    }

    fn share(&self, pd: &Pd, umem: &Umem, request: &NsmrRegister) -> Result<Option<Object>> {
        let latest = self.latest.lock();
        let Some((stag_index, _)) = latest
            .as_ref()
            .filter(|(_, other)| same_memory(umem, other))
        else {
            return Ok(None);
        };
        let adapter = pd.adapter();
        let reply = adapter.send(&SmrRegister {
            va: request.va,
            rnic_handle: adapter.rnic(),
            flags: request.flags,
            stag_key: request.stag_key,
            stag_index: *stag_index,
            pd_id: request.pd_id,
            ..Default::default()
        })?;
        Ok(Some(adapter.own(Kind::Stag, reply.stag_index)))
    }
}

struct State {
    umem: Arc<Umem>,
    access: Access,
}

#[pin_data]
pub(crate) struct UserRegion {
    object: Object,
    registrar: Arc<Registrar>,
    #[pin]
    state: Mutex<State>,
}

impl UserRegion {
    pub(super) fn object(&self) -> &Object {
        &self.object
    }

    /// Must come before the region is changed or destroyed.
    pub(super) fn stop_sharing(&self) {
        self.registrar
            .latest
            .lock()
            .take_if(|(stag, _)| *stag == self.object.handle());
    }

    pub(super) fn change(&self, change: MrChange<'_, Pd>, user: &Udata<'_>) -> Result {
        self.stop_sharing();
        let mut state = self.state.lock();
        let access = change.access.unwrap_or(state.access);
        if access.has(Access::ZERO_BASED) != state.access.has(Access::ZERO_BASED) {
            return Err(EINVAL);
        }
        // Pages pinned for reading may be a file's, or shared with another process.
        let needs_writing = access.has(Access::WRITING) && !state.umem.is_writable();
        let range = change.range.or(needs_writing.then(|| state.umem.range()));
        let umem = range.map(|range| pin(user, range, access)).transpose()?;

        let (adapter, stag_index) = (self.object.adapter(), self.object.handle());
        let mut request = NsmrReregister {
            rnic_handle: adapter.rnic(),
            flags: flags(access),
            stag_key: stag_index.get() as u8,
            stag_index,
            pd_id: change.pd.id(),
            ..Default::default()
        };
        let Some(umem) = umem else {
            request.flags |= MemFlags::PBL_COMPLETE;
            adapter.send(&request)?;
            state.access = access;
            return Ok(());
        };

        let pages = PageSource::of(&umem)?;
        request.va.set(umem.range().iova);
        request.flags |= pages.completeness();
        (request.pages, request.paddrs, request.extension) =
            (pages.list, pages.first, pages.extension);
        adapter.send(&request)?;
        *state = State {
            umem: umem.clone(),
            access,
        };
        pages.finish(&self.object)
    }
}
