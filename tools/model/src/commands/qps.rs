// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that create, query, modify and destroy QPs, and the one that creates SRQs.

use super::Rnic;
use crate::{
    memory::Owner,
    qp::{Change, Qp, Retries, State},
    queues::{changed, place, ReceiveQueue, SendQueue},
    timing::Backoff,
    transport::iwarp::{describe, Connection},
    Result,
};
use rnic_transport::Depths;
use rnic_wr::{
    cmd::*,
    codes::{HeaderFlags, QpFlags, QpState, RnicFlags},
    hint::Hint,
    limits::MAX_READ_DEPTH,
    regs::KERNEL_CONTEXT,
    shape::{QpShape, QueueShape},
    status::Status,
    Be32, Header,
};

/// The flags that QP_MODIFY can change.
const RIGHTS: QpFlags = QpFlags::RDMA_READ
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

fn modified_retries(old: Retries, request: &QpModify) -> Result<Retries> {
    let field = |new: Be32, old, most| {
        Some(changed(new).unwrap_or(old))
            .filter(|value| *value <= most)
            .ok_or(Status::INVALID_MODIFIER)
    };
    Ok(Retries {
        timeout: field(request.timeout, old.timeout, 31)?,
        retry_count: field(request.retry_count, old.retry_count, 7)?,
        rnr_retry: field(request.rnr_retry, old.rnr_retry, 7)?,
        min_rnr_timer: field(request.min_rnr_timer, old.min_rnr_timer, 31)?,
    })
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
        if privileged && !(context == KERNEL_CONTEXT && self.has_mode(RnicFlags::PRIV_MODE)) {
            return Err(Status::INSUFFICIENT_PRIVILEGES);
        }
        let (core, pd) = (&mut self.core, request.pd_id.get());
        let pd_use = core.memory.keys.use_pd(pd)?;
        let cqs = [request.sq_cq_handle.get(), request.rq_cq_handle.get()];
        let mut use_cq = |cq| core.queues.cqs.table.get(cq).map(|cq| cq.users.clone());
        let (send_use, receive_use) = (use_cq(cqs[0])?, use_cq(cqs[1])?);
        let srq = Some(request.srq_handle.get()).filter(|srq| *srq != 0);
        let srq_use = match srq.map(|srq| core.queues.srqs.get(srq)).transpose()? {
            Some(srq) if srq.context != context => return Err(Status::INVALID_SRQ),
            srq => srq.map(|srq| srq.users.clone()).unwrap_or_default(),
        };
        let rings = core.memory.ring(request.ring_stag, shape.bytes())?;

        let id = core.qps.insert(|qp| {
            Box::new(Qp {
                owner: Owner { pd, qp, privileged },
                context,
                user_context: request.user_context.get(),
                completion_context: request.completion_context.get(),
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
                held: None,
                waiting: None,
                owes_last_wqe: false,
                last_work: core.schedule.now,
                backoff: Backoff::default(),
                _uses: [pd_use, context_use, send_use, receive_use, srq_use],
            })
        })?;

        self.core.qp(id)?.change(Change::Reset)?;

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

    pub(super) fn qp_query(&mut self, request: &QpQuery) -> Result<QpQueryReply> {
        let qp = self.core.qp(request.qp_handle.get())?;
        let Connection { ends, ending, .. } = self.iwarp.connections.of(qp.id());
        let connection = describe(*ends, qp.depths);
        let by_peer = ending.as_ref().is_some_and(|ending| ending.fault.is_none());
        let flags = qp.flags | QpFlags::REMOTE_TERMINATION.when(by_peer);
        let mut reply = QpQueryReply {
            user_context: qp.user_context.into(),
            rnic_handle: request.rnic_handle,
            sq_depth: qp.sq.shape.ring.depth().into(),
            rq_depth: qp.rq.shape.ring.depth().into(),
            send_sgl_depth: qp.sq.shape.max_sges.into(),
            rdma_write_sgl_depth: qp.sq.shape.max_sges.into(),
            recv_sgl_depth: qp.rq.shape.max_sges.into(),
            ord: connection.ord,
            ird: connection.ird,
            qp_state: (QpState::from(qp.state).get() as u16).into(),
            flags: (flags.get() as u16).into(),
            qp_id: request.qp_handle,
            local_addr: connection.local.ipv4(),
            remote_addr: connection.remote.ipv4(),
            local_port: connection.local.port,
            remote_port: connection.remote.port,
            extension: connection,
            ..QpQueryReply::default()
        };
        let message = (ending.as_ref()).map_or(&[][..], |own| own.message.as_bytes());
        reply.data[..message.len()].copy_from_slice(message);
        reply.terminate_msg_length.set(message.len() as u32);
        reply.header.flags = HeaderFlags::EXTENDED;
        Ok(reply)
    }

    pub(super) fn qp_modify(&mut self, request: &QpModify) -> Result<QpModifyReply> {
        let id = request.qp_handle.get();
        let [fixed_ird, fixed_ord] =
            [RnicFlags::IRD_STATIC, RnicFlags::ORD_STATIC].map(|mode| self.has_mode(mode));
        let qp = self.core.qp(id)?.qp;
        let depths = depths(
            changed(request.ird).unwrap_or(qp.depths.ird.into()),
            changed(request.ord).unwrap_or(qp.depths.ord.into()),
        )?;
        let resized = |depth, shape: &QueueShape| {
            changed(depth).is_some_and(|depth| depth != shape.ring.depth())
        };
        if resized(request.sq_depth, &qp.sq.shape)
            || resized(request.rq_depth, &qp.rq.shape)
            || (depths.ird != qp.depths.ird && fixed_ird)
            || (depths.ord != qp.depths.ord && fixed_ord)
        {
            return Err(Status::QP_ATTR_CANNOT_CHANGE);
        }
        let flags = changed(request.flags).map_or(qp.flags, QpFlags::new);
        if !(RIGHTS | QpFlags::ZERO_STAG | QpFlags::REMOTE_TERMINATION).contains(flags) {
            return Err(Status::INVALID_MODIFIER);
        }
        let retries = modified_retries(qp.retries, request)?;
        let (state, next) = (qp.state, request.next_qp_state);
        let allowed = match next {
            QpState::KEEP | QpState::IDLE | QpState::CLOSING | QpState::ERROR => true,
            QpState::TERMINATE => state == State::Rts,
            _ => next == state.into(),
        };
        if !allowed {
            return Err(Status::INVALID_QP_STATE);
        }

        (qp.depths, qp.retries) = (depths, retries);
        qp.flags = qp.flags.without(RIGHTS) | (flags & RIGHTS);
        self.iwarp.modify(&mut self.core, id, next)?;
        let qp = self.core.qp(id)?;
        Ok(QpModifyReply {
            header: Header::default(),
            ord: u32::from(depths.ord).into(),
            ird: u32::from(depths.ird).into(),
            sq_depth: qp.sq.shape.ring.depth().into(),
            rq_depth: qp.rq.shape.ring.depth().into(),
            sq: place(&qp.sq.shape, Hint::Qp(id)),
            rq: place(&qp.rq.shape, Hint::Qp(id)),
            qp_state: qp.state.into(),
        })
    }

    pub(super) fn qp_destroy(&mut self, request: &QpDestroy) -> Result {
        let id = request.qp_handle.get();
        self.iwarp.release(&mut self.core, id)?;
        let mut qp = self.core.qp(id)?;
        qp.discard();
        qp.schedule.forget(id);
        qp.memory.keys.unbind_all(id);
        self.core.qps.remove(id).map(drop)
    }

    pub(super) fn srq_create(&mut self, request: &SrqCreate) -> Result<SrqCreateReply> {
        if !self.has_mode(RnicFlags::SRQ_SUPPORTED) {
            return Err(Status::INVALID_MODE);
        }
        let queues = &mut self.core.queues;
        (queues.srqs).create(&self.core.memory, &mut queues.contexts, request)
    }
}
