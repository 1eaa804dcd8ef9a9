// SPDX-License-Identifier: GPL-2.0

//! A process's use of the device: its hint ring and its doorbell.

use crate::{
    adapter::{Adapter, Kind, Object, QueueMemory},
    sys::rdma::NewContext,
    wr::{
        cmd::ContextCreate,
        limits::PAGE_SIZE,
        regs::{Features, DOORBELL_BAR, KERNEL_CONTEXT},
        shape::HINTS,
        uabi::ContextResponse,
        Be32,
    },
};
use kernel::{prelude::*, sync::Arc};

// With larger pages, a process could map its neighbours' doorbells.
static_assert!(kernel::page::PAGE_SIZE == PAGE_SIZE);

/// What a provider has to know of, as no call of the driver's would refuse it.
const PROVIDER_FEATURES: Features = Features::FLUSH.union(Features::CLOCK);

pub(super) struct Context {
    /// With the hint ring.
    object: Object<QueueMemory>,
}

impl Context {
    pub(super) fn new(adapter: &Arc<Adapter>, request: &NewContext<'_>) -> Result<Self> {
        let hints = QueueMemory::new(adapter, HINTS.end(), Some(&request.user))?;
        let reply = adapter.send(&ContextCreate {
            rnic_handle: adapter.rnic(),
            ring_stag: hints.stag(),
            ..Default::default()
        })?;
        let this = Self {
            object: adapter.own(Kind::Context, reply.context_handle, hints),
        };

        let page = this.handle().get();
        if page == KERNEL_CONTEXT {
            return Err(EIO);
        }
        let offset = u64::from(page) * PAGE_SIZE as u64;
        let doorbell_offset = request.expose(adapter.function().device(), DOORBELL_BAR, offset)?;
        request.user.respond(&ContextResponse {
            doorbell_offset,
            features: (adapter.features() & PROVIDER_FEATURES).get(),
            reserved: 0,
        })?;
        Ok(this)
    }

    pub(super) fn handle(&self) -> Be32 {
        self.object.handle()
    }
}
