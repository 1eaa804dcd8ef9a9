// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{c, events::Events, work::post_receives, Cq, Domain, Piece, Refusal};
use core::ptr;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// A `struct ib_srq`, and the CQ in which all its receives complete.
///
/// # Invariants
///
/// It owns `raw`, which has `_events` as its context.
pub(crate) struct Srq<'a> {
    raw: *mut c::ib_srq,
    domain: &'a Domain<'a>,
    cq: Arc<Cq<'a>>,
    _events: Pin<KBox<Events>>,
}

impl<'a> Srq<'a> {
    pub(crate) fn new(domain: &'a Domain<'a>, cq: Arc<Cq<'a>>, depth: u32) -> Result<Self> {
        let events = Events::boxed()?;
        let mut attr = c::ib_srq_init_attr {
            event_handler: Some(Events::handler),
            srq_context: events.context(),
            attr: c::ib_srq_attr {
                max_wr: depth,
                max_sge: 2,
                srq_limit: 0,
            },
            srq_type: c::IB_SRQT_BASIC,
            ..Default::default()
        };
        // SAFETY: The PD and the context outlive the SRQ.
        let raw = from_err_ptr(unsafe {
            c::ib_create_srq_user(domain.raw(), &mut attr, ptr::null_mut(), ptr::null_mut())
        })?;
        Ok(Self {
            raw,
            domain,
            cq,
            _events: events,
        })
    }

    pub(super) fn raw(&self) -> *mut c::ib_srq {
        self.raw
    }

    pub(crate) fn cq(&self) -> &Arc<Cq<'a>> {
        &self.cq
    }

    /// Posts a chain of receives, each an id and a list.
    pub(crate) fn receive(&self, receives: &[(u64, &[Piece])]) -> Result<(), Refusal> {
        // SAFETY: The SRQ and the chain are valid, and the memory named outlives the SRQ.
        post_receives(self.domain, &self.cq, receives, |chain, bad| unsafe {
            c::ktest_post_srq_recv(self.raw, chain, bad)
        })
    }

    pub(crate) fn query(&self) -> Result<c::ib_srq_attr> {
        let mut attr = Default::default();
        // SAFETY: The arguments are valid.
        to_result(unsafe { c::ib_query_srq(self.raw, &mut attr) })?;
        Ok(attr)
    }
}

impl Drop for Srq<'_> {
    fn drop(&mut self) {
        // SAFETY: The SRQ is ours, and its QPs borrowed `self`. No handler runs afterwards.
        unsafe { c::ib_destroy_srq_user(self.raw, ptr::null_mut()) };
    }
}
