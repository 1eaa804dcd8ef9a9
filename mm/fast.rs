// SPDX-License-Identifier: GPL-2.0

//! Regions that kernel consumers register through their send queues.

use super::Pd;
use crate::{
    adapter::{DmaMemory, Handle, Kind, Object},
    sys::rdma::FastRegistration,
    wr::{
        cmd::NsmrStagAlloc, codes::MemFlags, limits::MAX_FASTREG_PAGES, ring::Memory,
        work::SendRequest, Be64,
    },
};
use kernel::prelude::*;

pub(crate) struct FastRegion {
    /// With the page list, which the adapter reads when it comes to the registration.
    object: Object<DmaMemory>,
    capacity: u32,
}

impl FastRegion {
    pub(crate) fn new(pd: &Pd, capacity: u32) -> Result<Self> {
        if !(1..=MAX_FASTREG_PAGES).contains(&capacity) {
            return Err(EINVAL);
        }
        let adapter = pd.adapter();
        let page_list =
            DmaMemory::contiguous(adapter.function(), capacity as usize * size_of::<Be64>())?;
        let reply = adapter.send(&NsmrStagAlloc {
            rnic_handle: adapter.rnic(),
            pbl_depth: capacity.into(),
            pd_id: pd.id(),
            flags: MemFlags::REMOTE.wide(),
            ..Default::default()
        })?;
        Ok(Self {
            object: adapter.own(Kind::Stag, reply.stag_index, page_list),
            capacity,
        })
    }

    pub(super) fn object(&self) -> &Handle {
        &self.object
    }

    pub(super) fn set_page(&self, index: u32, address: u64) -> Result {
        if index >= self.capacity {
            return Err(ENOMEM);
        }
        self.object
            .memory()
            .write(index as usize * size_of::<Be64>(), &address.to_be_bytes());
        Ok(())
    }

    /// Fills in the fields of an NSMR_FASTREG request.
    pub(crate) fn encode<M>(
        &self,
        wr: &FastRegistration<'_, M>,
        request: &mut SendRequest,
    ) -> Result {
        if !wr.page_size.is_power_of_two() || wr.key >> 8 != self.object.handle().get() >> 8 {
            return Err(EINVAL);
        }
        request.stag.set(wr.key);
        request.address.set(wr.iova);
        request.operand.set(wr.length);
        request.argument.set(self.object.memory().address());
        request.access = super::flags(wr.access);
        request.page_shift = wr.page_size.trailing_zeros() as u8;
        request.page_count.set(wr.pages);
        Ok(())
    }
}
