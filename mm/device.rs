// SPDX-License-Identifier: GPL-2.0

//! Device memory. Pages of the driver's stand in for it: a BAR that can be mapped would cost the
//! doorbells their posted writes in QEMU.

use super::{request, Pd};
use crate::{
    adapter::{Adapter, Kind, Object, PageSource},
    sys::{
        dma::SharedPages,
        rdma::{Access, Mappable},
    },
    wr::{
        cmd::NsmrStagAlloc,
        limits::{MAX_DEVICE_MEMORY, PAGE_SIZE},
    },
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{new_spinlock, Arc, SpinLock},
};

/// The pages that are left to give out.
pub(crate) struct DevicePool(Arc<SpinLock<usize>>);

/// Pages that have been taken from the pool, until this is dropped.
struct Share(Arc<SpinLock<usize>>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        *self.0.lock() += self.1;
    }
}

impl DevicePool {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_spinlock!(MAX_DEVICE_MEMORY / PAGE_SIZE), GFP_KERNEL).map(Self)
    }

    fn take(&self, pages: usize) -> Result<Share> {
        let mut left = self.0.lock();
        *left = left.checked_sub(pages).ok_or(ENOMEM)?;
        Ok(Share(self.0.clone(), pages))
    }

    pub(crate) fn allocate(&self, adapter: &Adapter, length: u64) -> Result<Arc<DeviceMemory>> {
        let share = self.take((length as usize).div_ceil(PAGE_SIZE))?;
        let memory = DeviceMemory {
            pages: SharedPages::new(adapter.function().device(), share.1)?,
            _share: share,
        };
        Ok(Arc::new(memory, GFP_KERNEL)?)
    }
}

pub(crate) struct DeviceMemory {
    pages: SharedPages,
    _share: Share,
}

impl Mappable for DeviceMemory {
    fn pages(&self) -> &SharedPages {
        &self.pages
    }
}

impl DeviceMemory {
    pub(crate) fn register(
        self: &Arc<Self>,
        pd: &Pd,
        range: Range<u64>,
        access: Access,
    ) -> Result<Object<Arc<Self>>> {
        let (adapter, page_size) = (pd.adapter(), PAGE_SIZE as u64);
        if access.has(Access::ON_DEMAND) || range.end > self.pages.size() as u64 {
            return Err(EINVAL);
        }
        if range.is_empty() {
            // The adapter has no empty regions, but a key that is never made valid grants as much.
            let reply = adapter.send(&NsmrStagAlloc {
                rnic_handle: adapter.rnic(),
                pbl_depth: 1.into(),
                pd_id: pd.id(),
                ..Default::default()
            })?;
            return Ok(adapter.own(Kind::Stag, reply.stag_index, self.clone()));
        }
        let addresses =
            (range.start / page_size..).map(|page| self.pages.address() + page * page_size);
        let (offset, length) = (range.start % page_size, range.end - range.start);
        let pages = PageSource::new(addresses, page_size, offset, length)?;
        pages.register(adapter, request(pd, 0, access), self.clone())
    }
}
