// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP_QUERY and QP_MODIFY.

use super::{depths, IwarpVerbs, RIGHTS};
use crate::{
    qp::{Retries, State},
    queues::{changed, place},
    transport::iwarp::{describe, Connection},
    Result,
};
use rnic_wr::{
    cmd::*,
    codes::{HeaderFlags, QpFlags, QpState, RnicFlags},
    hint::Hint,
    shape::QueueShape,
    status::Status,
    Be32, Header,
};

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

impl IwarpVerbs<'_> {
    pub fn qp_query(&mut self, request: &QpQuery) -> Result<QpQueryReply> {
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

    pub fn qp_modify(&mut self, modes: RnicFlags, request: &QpModify) -> Result<QpModifyReply> {
        let id = request.qp_handle.get();
        let [fixed_ird, fixed_ord] =
            [RnicFlags::IRD_STATIC, RnicFlags::ORD_STATIC].map(|mode| modes.contains(mode));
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
        self.iwarp.modify(self.core, id, next)?;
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
}
