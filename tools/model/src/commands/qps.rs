// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that create and destroy QPs and SRQs.

use super::Rnic;
use crate::{
    memory::Owner,
    qp::{Belief, Change, Qp, Retries, State, GSI_QP},
    queues::{place, ReceiveQueue, SendQueue},
    timing::Backoff,
    transport::Personality,
    Result,
};
use rnic_transport::Depths;
use rnic_wr::{
    cmd::*,
    codes::{QpFlags, QpType, RnicFlags},
    hint::Hint,
    limits::MAX_READ_DEPTH,
    regs::{Features, KERNEL_CONTEXT},
    shape::{QpShape, QueueShape},
    status::Status,
    Header,
};

/// The flags that QP_MODIFY can change.
pub const RIGHTS: QpFlags = QpFlags::RDMA_READ
    .union(QpFlags::RDMA_WRITE)
    .union(QpFlags::MW_BIND)
    .union(QpFlags::RDMA_READ_RESPONSE)
    .union(QpFlags::ATOMIC);

pub fn depths(ird: u32, ord: u32) -> Result<Depths> {
    let fits = |depth| (depth <= MAX_READ_DEPTH).then_some(depth as u16);
    let ird = fits(ird).ok_or(Status::INVALID_IRD)?;
    let ord = fits(ord).ok_or(Status::INVALID_ORD)?;
    Ok(Depths { ird, ord })
}

impl Rnic {
    pub(super) fn qp_create(&mut self, request: &QpCreate) -> Result<QpCreateReply> {
        let sges = request.send_sgl_depth.get();
        let send = QueueShape::send(request.sq_depth.get(), sges, request.max_inline.get())?;
        let receive = QueueShape::receive(request.rq_depth.get(), request.recv_sgl_depth.get())?;
        let shape = QpShape::new(send, receive);
        if request.rdma_write_sgl_depth.get() > send.max_sges {
            return Err(Status::INVALID_RDMA_WRITE_SGL_DEPTH);
        }
        let depths = depths(request.ird.get(), request.ord.get())?;
        let context = request.context_handle.get();
        let context_use = self.core.queues.contexts.table.get(context)?.users.clone();
        let privileged = request.flags.contains(QpFlags::ZERO_STAG);
        if !(RIGHTS | QpFlags::ZERO_STAG).contains(request.flags) {
            return Err(Status::INVALID_MODIFIER);
        }
        if privileged && !(context == KERNEL_CONTEXT && self.modes().contains(RnicFlags::PRIV_MODE))
        {
            return Err(Status::INSUFFICIENT_PRIVILEGES);
        }
        let (kind, iwarp) = (
            request.qp_type,
            matches!(self.personality, Personality::Iwarp(_)),
        );
        match kind {
            QpType::RC => {}
            _ if iwarp || kind.name().is_none() => return Err(Status::NOT_IMPLEMENTED),
            QpType::GSI if !privileged => return Err(Status::INSUFFICIENT_PRIVILEGES),
            _ => {}
        }
        let (core, pd) = (&mut self.core, request.pd_id.get());
        let pd_use = core.memory.keys.use_pd(pd)?;
        let cqs = [request.sq_cq_handle.get(), request.rq_cq_handle.get()];
        let mut use_cq = |cq| core.queues.cqs.table.get(cq).map(|cq| cq.users.clone());
        let (send_use, receive_use) = match kind {
            QpType::XRC_TARGET if cqs != [0; 2] => return Err(Status::INVALID_CQ),
            QpType::XRC_TARGET => Default::default(),
            _ => (use_cq(cqs[0])?, use_cq(cqs[1])?),
        };
        let is_xrc = matches!(kind, QpType::XRC_INITIATOR | QpType::XRC_TARGET);
        let srq = Some(request.srq_handle.get()).filter(|srq| *srq != 0);
        let srq_use = match srq.map(|srq| core.queues.srqs.get(srq)).transpose()? {
            Some(srq) if srq.context != context || srq.xrc.is_some() || is_xrc => {
                return Err(Status::INVALID_SRQ)
            }
            srq => srq.map(|srq| srq.users.clone()).unwrap_or_default(),
        };
        let rings = core.memory.ring(request.ring_stag, shape.bytes())?;

        let make = |qp| {
            Box::new(Qp {
                owner: Owner { pd, qp, privileged },
                context,
                user_context: request.user_context.get(),
                completion_context: request.completion_context.get(),
                kind,
                reports_failed_sends: iwarp,
                has_flush: !iwarp,
                domain: pd,
                state: State::Idle,
                resets: 0,
                flags: request.flags,
                depths,
                retries: Retries::default(),
                rings,
                sq: SendQueue::new(shape.send),
                rq: ReceiveQueue::new(shape.receive, request.srq_limit.get()),
                srq,
                send_cq: cqs[0],
                receive_cq: cqs[1],
                held: Default::default(),
                waiting: None,
                faulted: None,
                owes_last_wqe: false,
                last_work: core.schedule.now,
                backoff: Backoff::default(),
                _uses: [pd_use, context_use, send_use, receive_use, srq_use],
            })
        };
        let id = match kind {
            QpType::GSI => core.qps.insert_at(GSI_QP, make)?,
            _ if iwarp => core.qps.insert(make)?,
            // The network may still hold packets for a number that was freed a moment ago, and
            // the peer's connection manager refuses it as stale.
            _ => {
                core.qps.grow();
                core.qps.insert(make)?
            }
        };

        // Processes share a target, so it lies in the kernel's context.
        let has_process = context != KERNEL_CONTEXT || kind == QpType::XRC_TARGET;
        (core.journal).introduce(id, has_process.then_some(request.process));
        core.qp(id)?.change(Change::Reset)?;

        Ok(QpCreateReply {
            header: Header::default(),
            sq_depth: send.ring.depth().into(),
            rq_depth: receive.ring.depth().into(),
            send_sgl_depth: send.max_sges.into(),
            recv_sgl_depth: receive.max_sges.into(),
            rdma_write_sgl_depth: send.max_sges.into(),
            ord: request.ord,
            ird: request.ird,
            sq: place(&shape.send, Hint::Qp(id)),
            rq: place(&shape.receive, Hint::Qp(id)),
            qp_handle: id.into(),
        })
    }

    pub(super) fn qp_destroy(&mut self, request: &QpDestroy) -> Result {
        let id = request.qp_handle.get();
        self.personality.release(&mut self.core, id)?;
        let mut qp = self.core.qp(id)?;
        qp.discard();
        qp.schedule.forget(id);
        if qp.journal.checks.any() {
            *qp.audit.beliefs.of(id) = Belief::default();
        }
        qp.memory.keys.unbind_all(id);
        self.core.qps.remove(id).map(drop)
    }

    pub(super) fn srq_create(&mut self, request: &SrqCreate) -> Result<SrqCreateReply> {
        if !self.modes().contains(RnicFlags::SRQ_SUPPORTED) {
            return Err(Status::INVALID_MODE);
        }
        if request.cq_handle != 0 && !self.features().contains(Features::XRC) {
            return Err(Status::NOT_IMPLEMENTED);
        }
        let queues = &mut self.core.queues;
        let others = (&mut queues.contexts, &mut queues.cqs);
        queues.srqs.create(&self.core.memory, others, request)
    }

    /// No target keeps an XRC SRQ in use, as each may be another process's.
    pub(super) fn srq_destroy(&mut self, request: &SrqDestroy) -> Result {
        let handle = request.srq_handle.get();
        if self.core.queues.srqs.remove(handle)?.xrc.is_some() {
            let users = self
                .core
                .qps
                .iter()
                .filter(|(_, qp)| qp.srq == Some(handle));
            for id in Vec::from_iter(users.map(|(id, _)| id)) {
                self.core.qp(id)?.lose_srq();
            }
        }
        Ok(())
    }
}
