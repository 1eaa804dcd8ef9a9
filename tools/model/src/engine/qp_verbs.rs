// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that create, query, modify and destroy QPs.

use super::{
    changed,
    end::Parting,
    keys::Owner,
    link::{Depths, Fault, QpId},
    qp::{Change, Link, Qp, Retries, State, Wait},
    receive::ReceiveQueue,
    work::SendQueue,
    Engine,
};
use crate::timing::Backoff;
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

impl Depths {
    pub(crate) fn checked(ird: u32, ord: u32) -> Result<Self, Status> {
        match (ird, ord) {
            (..=MAX_READ_DEPTH, ..=MAX_READ_DEPTH) => Ok(Self { ird, ord }),
            (..=MAX_READ_DEPTH, _) => Err(Status::INVALID_ORD),
            _ => Err(Status::INVALID_IRD),
        }
    }
}

pub fn place(shape: &QueueShape, hint: Hint) -> QueuePlace {
    QueuePlace {
        msg_size: (shape.ring.slot_size() as u32).into(),
        mq_index: hint.encode().into(),
        mq_start: (shape.ring.base() as u32).into(),
    }
}

fn modified_retries(old: Retries, request: &QpModify) -> Result<Retries, Status> {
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

impl Engine {
    pub(crate) fn qp_create(&mut self, request: &QpCreate) -> Result<QpCreateReply, Status> {
        let sges = request.send_sgl_depth.get();
        let send = QueueShape::send(request.sq_depth.get(), sges, request.max_inline.get())?;
        let receive = QueueShape::receive(request.rq_depth.get(), request.recv_sgl_depth.get())?;
        let shape = QpShape::new(send, receive);
        if request.rdma_write_sgl_depth.get() > send.max_sges {
            return Err(Status::INVALID_RDMA_WRITE_SGL_DEPTH);
        }
        let depths = Depths::checked(request.ird.get(), request.ord.get())?;
        let context = self.contexts.check(request.context_handle)?;
        let privileged = request.flags.contains(QpFlags::ZERO_STAG);
        if !(RIGHTS | QpFlags::ZERO_STAG).contains(request.flags) {
            return Err(Status::INVALID_MODIFIER);
        }
        if privileged && !(context == KERNEL_CONTEXT && self.modes.contains(RnicFlags::PRIV_MODE)) {
            return Err(Status::INSUFFICIENT_PRIVILEGES);
        }
        let pd = self.keys.check_pd(request.pd_id.get())?;
        let cqs = [request.sq_cq_handle.get(), request.rq_cq_handle.get()];
        if cqs.iter().any(|cq| self.cqs.table.get(*cq).is_none()) {
            return Err(Status::INVALID_CQ);
        }
        let srq = Some(request.srq_handle.get()).filter(|srq| *srq != 0);
        if srq.is_some_and(|srq| self.srqs.get(srq).is_none_or(|srq| srq.context != context)) {
            return Err(Status::INVALID_SRQ);
        }
        let stag = request.ring_stag.get();
        let memory = self.keys.ring(&self.dma, stag, shape.bytes())?;

        let id = self.qps.insert(|qp| {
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
                memory: memory.clone(),
                sq: SendQueue::new(shape.send),
                rq: ReceiveQueue::new(shape.receive, request.srq_limit.get()),
                srq,
                send_cq: cqs[0],
                receive_cq: cqs[1],
                held: None,
                wait: Wait::No,
                in_line: false,
                owes_last: false,
                link: Link::None,
                pairing: None,
                ends: None,
                endpoint: 0,
                terminate: Vec::new(),
                listed: false,
                last_work: self.now,
                backoff: Backoff::default(),
            })
        })?;
        self.qps.named(id)?.change(&self.dma, Change::Reset)?;
        self.keys.hold_ring(&memory);
        self.keys.hold_pd(pd);
        self.count_as_user(id, 1);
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

    fn count_as_user(&mut self, id: QpId, change: i32) {
        let Some(qp) = self.qps.get(id) else { return };
        self.contexts.add_users(qp.context, change);
        self.cqs.add_users(qp.send_cq, change);
        self.cqs.add_users(qp.receive_cq, change);
        if let Some(srq) = qp.srq.and_then(|srq| self.srqs.get_mut(srq)) {
            srq.users = srq.users.saturating_add_signed(change);
        }
    }

    pub(crate) fn qp_query(&mut self, request: &QpQuery) -> Result<QpQueryReply, Status> {
        let qp = self.qps.named(request.qp_handle.get())?;
        let connection = super::connect::describe(qp.ends, qp.depths);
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
            flags: (qp.flags.get() as u16).into(),
            qp_id: request.qp_handle,
            local_addr: connection.local.ipv4(),
            remote_addr: connection.remote.ipv4(),
            local_port: connection.local.port,
            remote_port: connection.remote.port,
            extension: connection,
            ..QpQueryReply::default()
        };
        let length = qp.terminate.len().min(reply.data.len());
        reply.data[..length].copy_from_slice(&qp.terminate[..length]);
        reply.terminate_msg_length.set(length as u32);
        reply.header.flags = HeaderFlags::EXTENDED;
        Ok(reply)
    }

    pub(crate) fn qp_modify(&mut self, request: &QpModify) -> Result<QpModifyReply, Status> {
        let id = request.qp_handle.get();
        let qp = self.qps.named(id)?;
        let depths = Depths::checked(
            changed(request.ird).unwrap_or(qp.depths.ird),
            changed(request.ord).unwrap_or(qp.depths.ord),
        )?;
        let resized = |depth, shape: &QueueShape| {
            changed(depth).is_some_and(|depth| depth != shape.ring.depth())
        };
        if resized(request.sq_depth, &qp.sq.shape)
            || resized(request.rq_depth, &qp.rq.shape)
            || (depths.ird != qp.depths.ird && self.modes.contains(RnicFlags::IRD_STATIC))
            || (depths.ord != qp.depths.ord && self.modes.contains(RnicFlags::ORD_STATIC))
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
        match next {
            QpState::IDLE => self.reset_qp(id),
            QpState::CLOSING => self.close(id),
            QpState::TERMINATE => self.enter_error(id, None, Parting::Terminate(Fault::LOCAL)),
            QpState::ERROR => self.enter_error(id, None, Parting::Abort),
            _ => {}
        }
        let qp = self.qps.named(id)?;
        Ok(QpModifyReply {
            header: Header::default(),
            ord: depths.ord.into(),
            ird: depths.ird.into(),
            sq_depth: qp.sq.shape.ring.depth().into(),
            rq_depth: qp.rq.shape.ring.depth().into(),
            sq: place(&qp.sq.shape, Hint::Qp(id)),
            rq: place(&qp.rq.shape, Hint::Qp(id)),
            qp_state: qp.state.into(),
        })
    }

    pub(crate) fn qp_destroy(&mut self, request: &QpDestroy) -> Result<Header, Status> {
        let id = request.qp_handle.get();
        self.qps.named(id)?;
        self.abandon(id);
        self.count_as_user(id, -1);
        self.keys.untie(id);
        let qp = self.qps.remove(id).ok_or(Status::INVALID_QP)?;
        if qp.listed {
            self.active.retain(|other| *other != id);
        }
        self.keys.release_ring(&qp.memory);
        self.keys.release_pd(qp.owner.pd);
        Ok(Header::default())
    }
}
