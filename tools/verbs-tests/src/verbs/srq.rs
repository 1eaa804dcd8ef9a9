// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use super::{sys::*, work::post_chain, Errno, Event, Object, Pd, PostError, Receive, Result};
use std::rc::Rc;

#[derive(Clone)]
pub struct Srq {
    pub(super) object: Rc<Object<ibv_srq>>,
    /// What creation reported.
    pub granted: ibv_srq_attr,
}

impl Srq {
    pub fn new(pd: &Pd, depth: u32, sges: u32) -> Result<Self> {
        let mut init = ibv_srq_init_attr::default();
        init.attr.max_wr = depth;
        init.attr.max_sge = sges;
        // SAFETY: The PD is the SRQ's parent.
        let object = unsafe {
            let raw = ibv_create_srq(pd.0.raw, &mut init);
            Object::adopt(raw, ibv_destroy_srq, vec![pd.0.clone()])?
        };
        let granted = init.attr;
        Ok(Self { object, granted })
    }

    pub fn query(&self) -> Result<ibv_srq_attr> {
        let mut attributes = ibv_srq_attr::default();
        // SAFETY: The SRQ is valid.
        Errno::returned(unsafe { ibv_query_srq(self.object.raw, &mut attributes) })?;
        Ok(attributes)
    }

    fn modify(&self, mask: ibv_srq_attr_mask, value: u32) -> Result {
        let mut attributes = ibv_srq_attr {
            max_wr: value,
            max_sge: 0,
            srq_limit: value,
        };
        // SAFETY: The SRQ is valid.
        Errno::returned(unsafe { ibv_modify_srq(self.object.raw, &mut attributes, mask as _) })
    }

    pub fn set_limit(&self, limit: u32) -> Result {
        self.modify(IBV_SRQ_LIMIT, limit)
    }

    pub fn resize(&self, depth: u32) -> Result {
        self.modify(IBV_SRQ_MAX_WR, depth)
    }

    pub fn post(&self, receives: &[Receive]) -> std::result::Result<(), PostError> {
        post_chain(
            receives.iter().map(Receive::raw).collect(),
            |wr| &mut wr.next,
            // SAFETY: The SRQ and the chain are valid.
            |first, bad| unsafe { ibv_post_srq_recv(self.object.raw, first, bad) },
        )
    }

    /// An event about this SRQ.
    pub fn event(&self, kind: ibv_event_type) -> Event {
        self.object.event(kind)
    }

    /// Tries to destroy an SRQ that is in use.
    pub fn refuse_destruction(&self) -> Errno {
        self.object.refuse_destruction()
    }
}
