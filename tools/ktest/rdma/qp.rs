// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    c,
    events::Events,
    work::{post_receives, post_sends},
    Cq, Domain, Id, Piece, Refusal, Route, Srq, Work,
};
use core::ptr;
use kernel::{error::to_result, prelude::*, sync::Arc, types::ScopeGuard};

/// What to create a QP with, and to connect it with.
pub(crate) struct Shape<'a> {
    /// Of each queue.
    pub(crate) depth: u32,
    pub(crate) sges: u32,
    pub(crate) inline: u32,
    /// IRD and ORD.
    pub(crate) read_depth: u8,
    /// By default, each queue has a CQ of its own with room to spare.
    pub(crate) send_cq: Option<&'a Arc<Cq<'a>>>,
    pub(crate) recv_cq: Option<&'a Arc<Cq<'a>>>,
    /// Its CQ overrides `recv_cq`.
    pub(crate) srq: Option<&'a Srq<'a>>,
}

impl Default for Shape<'_> {
    fn default() -> Self {
        Self {
            depth: 64,
            sges: 4,
            inline: 64,
            read_depth: 16,
            send_cq: None,
            recv_cq: None,
            srq: None,
        }
    }
}

/// A `struct ib_qp`, with its identifier and CQs.
///
/// # Invariants
///
/// `raw` is the QP of `id`, is made of the other fields, and has `events` as its context.
pub(crate) struct Qp<'a> {
    raw: *mut c::ib_qp,
    id: Id,
    domain: &'a Domain<'a>,
    send_cq: Arc<Cq<'a>>,
    recv_cq: Arc<Cq<'a>>,
    events: Pin<KBox<Events>>,
    /// What the driver granted.
    pub(crate) cap: c::ib_qp_cap,
}

impl<'a> Qp<'a> {
    pub(crate) fn new(id: Id, domain: &'a Domain<'a>, shape: &Shape<'a>) -> Result<Self> {
        let cq = |given: Option<&Arc<Cq<'a>>>| match given {
            Some(cq) => Ok(cq.clone()),
            None => Cq::new(domain.device(), 2 * shape.depth, 0),
        };
        let send_cq = cq(shape.send_cq)?;
        let recv_cq = cq(shape.srq.map(Srq::cq).or(shape.recv_cq))?;
        let events = Events::boxed()?;
        let mut attr = c::ib_qp_init_attr {
            event_handler: Some(Events::handler),
            qp_context: events.context(),
            send_cq: send_cq.raw(),
            recv_cq: recv_cq.raw(),
            srq: shape.srq.map_or(ptr::null_mut(), Srq::raw),
            cap: c::ib_qp_cap {
                max_send_wr: shape.depth,
                max_send_sge: shape.sges,
                max_inline_data: shape.inline,
                max_recv_wr: shape.srq.map_or(shape.depth, |_| 0),
                max_recv_sge: shape.srq.map_or(shape.sges, |_| 0),
                max_rdma_ctxs: 0,
            },
            sq_sig_type: c::IB_SIGNAL_REQ_WR,
            // SAFETY: The identifier is valid.
            qp_type: unsafe { (*id.raw()).qp_type },
            ..Default::default()
        };
        // SAFETY: All that the QP is made of outlives it, and the identifier has no other.
        to_result(unsafe { c::rdma_create_qp(id.raw(), domain.raw(), &mut attr) })?;
        // SAFETY: The identifier is valid.
        let raw = unsafe { (*id.raw()).qp };
        Ok(Self {
            raw,
            id,
            domain,
            send_cq,
            recv_cq,
            events,
            cap: attr.cap,
        })
    }

    pub(crate) fn id(&self) -> &Id {
        &self.id
    }

    pub(crate) fn is_roce(&self) -> bool {
        self.domain.device().is_roce()
    }

    pub(crate) fn send_cq(&self) -> &Cq<'a> {
        &self.send_cq
    }

    pub(crate) fn recv_cq(&self) -> &Cq<'a> {
        &self.recv_cq
    }

    pub(crate) fn events(&self) -> &Events {
        &self.events
    }

    /// What completions have in `qp`.
    pub(crate) fn address(&self) -> usize {
        self.raw as usize
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: The QP is valid.
        unsafe { (*self.raw).qp_num }
    }

    /// Posts a chain on the send queue.
    pub(crate) fn post(&self, works: &[Work<'_>]) -> Result<(), Refusal> {
        // SAFETY: The QP and the chain are valid, and the memory named outlives the QP.
        post_sends(self.domain, &self.send_cq, works, |chain, bad| unsafe {
            c::ktest_post_send(self.raw, chain, bad)
        })
    }

    /// Posts a chain of receives, each an id and a list.
    pub(crate) fn receive(&self, receives: &[(u64, &[Piece])]) -> Result<(), Refusal> {
        // SAFETY: The QP and the chain are valid, and the memory named outlives the QP.
        post_receives(self.domain, &self.recv_cq, receives, |chain, bad| unsafe {
            c::ktest_post_recv(self.raw, chain, bad)
        })
    }

    pub(crate) fn state(&self) -> Result<u32> {
        let (mut attr, mut init) = Default::default();
        // SAFETY: The arguments are valid.
        to_result(unsafe { c::ib_query_qp(self.raw, &mut attr, !0, &mut init) })?;
        Ok(attr.qp_state)
    }

    pub(crate) fn move_to(&self, qp_state: u32) -> Result {
        self.modify(qp_state, 0, |_| {})
    }

    /// Moves the QP, with the attributes in `mask` as `set` leaves them.
    pub(crate) fn modify(
        &self,
        qp_state: u32,
        mask: u32,
        set: impl FnOnce(&mut c::ib_qp_attr),
    ) -> Result {
        let mut attr = c::ib_qp_attr {
            qp_state,
            port_num: 1,
            ..Default::default()
        };
        set(&mut attr);
        attr.ah_attr.grh.sgid_attr = ptr::null();
        attr.alt_ah_attr.grh.sgid_attr = ptr::null();
        // SAFETY: The arguments are valid, and hold no pointer.
        to_result(unsafe { c::ib_modify_qp(self.raw, &mut attr, (c::IB_QP_STATE | mask) as c_int) })
    }

    /// Takes a UC QP from INIT to RTR.
    pub(crate) fn name_peer(&self, route: Route, peer: u32) -> Result {
        let mask = c::IB_QP_AV | c::IB_QP_PATH_MTU | c::IB_QP_DEST_QPN | c::IB_QP_RQ_PSN;
        self.modify(c::IB_QPS_RTR, mask, |attr| {
            (attr.ah_attr, attr.path_mtu, attr.dest_qp_num) = (route.to_raw(), c::IB_MTU_1024, peer)
        })
    }

    /// Attaches the QP to a multicast group, for as long as the result lives.
    pub(crate) fn attach(&self, raw: [u8; 16]) -> Result<impl Sized + '_> {
        let qp = self.raw;
        // SAFETY: The arguments are valid.
        to_result(unsafe { c::ib_attach_mcast(qp, &mut c::ib_gid { raw }, 0) })?;
        Ok(ScopeGuard::new(move || {
            // SAFETY: The guard borrows the QP, which is attached.
            unsafe { c::ib_detach_mcast(qp, &mut c::ib_gid { raw }, 0) };
        }))
    }

    /// `ib_drain_qp`, which needs managed CQs, and waits without a timeout.
    pub(crate) fn drain(&self) -> Result {
        if !(self.send_cq.is_managed() && self.recv_cq.is_managed()) {
            return Err(EINVAL);
        }
        // SAFETY: The QP is valid, and its CQs came from `ib_alloc_cq`.
        unsafe { c::ib_drain_qp(self.raw) };
        Ok(())
    }
}

impl Drop for Qp<'_> {
    fn drop(&mut self) {
        // SAFETY: The identifier has a QP. No handler runs afterwards.
        unsafe { c::rdma_destroy_qp(self.id.raw()) };
    }
}
