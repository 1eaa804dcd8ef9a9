// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's work and its failures, in words and in the trace.

use super::{responder::rights, QpView};
use crate::{
    journal::{words, Phase},
    memory::Owner,
    queues::{Condition, Receive, Wqe},
};
use rnic_transport::{Access, Violation};
use rnic_wr::{
    codes::{EventId, WrType},
    status::Status,
    work::{Cqe, SendRequest, Sge, GRH_BYTES},
};
use serde_json::json;
use std::fmt::{self, Display};

fn work_name(kind: WrType) -> &'static str {
    match kind {
        _ if kind.is_send() => "SEND",
        _ if kind.is_write() => "RDMA WRITE",
        _ if kind.is_read() => "RDMA READ",
        WrType::FETCH_ADD => "FETCH AND ADD",
        WrType::COMPARE_SWAP => "COMPARE AND SWAP",
        WrType::FLUSH => "FLUSH",
        WrType::ATOMIC_WRITE => "ATOMIC WRITE",
        WrType::MW_BIND => "window bind",
        WrType::NSMR_FASTREG => "fast registration",
        WrType::STAG_INVALIDATE => "invalidation",
        WrType::RECV => "receive",
        _ => "request",
    }
}

/// Such as "RDMA WRITE of 8 bytes at 0x1000 with key 0x1a01".
pub struct Work<'a>(pub &'a SendRequest);

impl Display for Work<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (request, kind) = (self.0, self.0.kind());
        let (name, bytes, key) = (work_name(kind), request.byte_len(), request.stag);
        if kind.is_send() {
            write!(out, "{name} of {bytes} bytes")
        } else if kind.is_write() || (kind.has_response() && kind != WrType::FLUSH) {
            write!(
                out,
                "{name} of {bytes} bytes at {:#x} with key {key:#x}",
                request.address
            )
        } else {
            write!(out, "{name} of key {key:#x}")
        }
    }
}

fn access_name(access: Access) -> &'static str {
    match access {
        Access::Read => "an RDMA READ",
        Access::Write => "an RDMA WRITE",
        Access::Atomic => "an atomic",
        Access::GlobalFlush | Access::PersistentFlush => "a FLUSH",
    }
}

impl QpView<'_> {
    /// Says why a message from `peer` is not taken. A failure of the QP's own is told elsewhere.
    #[cold]
    pub fn explain_refusal(&mut self, violation: Violation, peer: impl Display) {
        let (message, why) = match violation {
            Violation::Denied {
                access,
                key,
                address,
                length,
                ..
            } => {
                let (name, right) = (access_name(access), rights(access).1);
                let range = Sge::new(key, address, length);
                let why = self
                    .memory
                    .keys
                    .explain(self.journal, self.owner, right, &range);
                (format!("{name} of {length} bytes at {address:#x}"), why)
            }
            Violation::NotEnabled(access) => {
                let (name, right) = (access_name(access), rights(access).1);
                let flag = right.names().next().unwrap_or_default();
                (
                    name.into(),
                    format!("the QP's qp_access_flags lack IBV_ACCESS_{flag}"),
                )
            }
            Violation::Misaligned => ("an atomic".into(), "its address is no multiple of 8".into()),
            Violation::TooManyReads => {
                let why = format!("the QP's max_dest_rd_atomic is {}", self.depths.ird);
                ("a read or an atomic".into(), why)
            }
            Violation::NoReceive => ("a message".into(), "no receive was posted".into()),
            Violation::Absent => ("a message".into(), "its memory is being paged in".into()),
            Violation::NoSuchSrq(number) => (
                "a request".into(),
                format!("the QP's XRC domain has no SRQ {number}"),
            ),
            Violation::CannotInvalidate(key) => (
                "a SEND".into(),
                format!("it may not invalidate key {key:#x}"),
            ),
            Violation::TooLong | Violation::BadReceive | Violation::BadSharedReceive => {
                self.receive_trouble()
            }
            Violation::Local => return,
        };
        let (id, reliable) = (self.id(), self.kind.is_reliable());
        match violation {
            Violation::BadReceive | Violation::BadSharedReceive => {}
            _ if reliable => {}
            _ => {
                let text = words!("dropped {message} from {peer}: {why}");
                return self.journal.dropped(Some(id), "refused", text);
            }
        }
        (self.journal).failure(id, format_args!("refused {message} from {peer}: {why}"));
    }

    fn receive_trouble(&mut self) -> (String, String) {
        let srq = self.qp.srq.and_then(|srq| self.queues.srqs.get(srq).ok());
        let pd = srq.map_or(self.qp.owner.pd, |srq| srq.pd);
        let why = match &*self.qp.held {
            Some(Receive {
                status: Status::TOTAL_LENGTH_TOO_BIG,
                needed,
                list,
                ..
            }) => {
                let room = format!("its receive has room for {}", list.bytes);
                return match self.kind.is_datagram() {
                    true => (
                        format!("a datagram of {} bytes", needed.saturating_sub(GRH_BYTES)),
                        format!("{room}, of which the GRH takes {GRH_BYTES}"),
                    ),
                    false => (format!("a SEND of at least {needed} bytes"), room),
                };
            }
            Some(Receive {
                status: Status::OK, ..
            }) => self.cq_trouble(self.receive_cq),
            Some(Receive { status, list, .. }) => {
                let (keys, owner) = (&self.memory.keys, Owner { pd, ..self.owner });
                let why = keys.explain_list(self.journal, owner, true, list.sges());
                format!(
                    "its receive has failed with {status:?}: {}",
                    why.unwrap_or("it is malformed".into())
                )
            }
            None => "the ring of its SRQ is corrupt".into(),
        };
        ("a message".into(), why)
    }

    fn cq_trouble(&mut self, handle: u32) -> String {
        match self.queues.cqs.table.get(handle) {
            Ok(cq) if cq.condition == Condition::Overflowed => {
                let depth = cq.producer.ring().depth();
                format!("CQ {handle} has overflowed: it holds {depth} completions")
            }
            _ => format!("the ring of CQ {handle} is corrupt"),
        }
    }

    /// Follows a move to ERROR that the host has not asked for.
    #[cold]
    pub(super) fn explain_event(&mut self, cause: EventId) {
        let why = match cause {
            EventId::LLP_CLOSE_COMPLETE => return,
            EventId::CQ_SQ_COMPLETION_OVERFLOW => self.cq_trouble(self.send_cq),
            EventId::QP_LOCAL_CATASTROPHIC_ERROR
                if self.sq.consumer.pending(&self.rings()).is_err() =>
            {
                "the ring of its send queue is corrupt".into()
            }
            _ => format!("its event is {cause:?}"),
        };
        self.journal
            .first_failure(self.qp.id(), format_args!("has failed: {why}"));
    }

    /// Says why a send is completed with a bad status.
    #[cold]
    pub(super) fn explain_send(&mut self, wqe: &Wqe, status: Status) {
        let (id, work) = (self.id(), Work(&wqe.request));
        if self.journal.is_tracing() {
            self.trace_end(wqe.index, wqe.request.kind(), status);
        }
        if status == Status::FLUSHED {
            let text = words!("its {work} was flushed: the QP is in the error state");
            return self.journal.dropped(Some(id), "flushed", text);
        }
        let why = match status {
            _ if wqe.injected => "rnic-ctl fail-work has asked for that",
            Status::REMOTE_ACCESS_ERROR => "the peer has refused the key, the range or the access",
            Status::REMOTE_INVALID_REQUEST => {
                "the peer has found it invalid, as it does one that is longer than its receive"
            }
            Status::REMOTE_OPERATION_ERROR => "the peer has failed, or has had no usable receive",
            Status::RETRY_EXCEEDED => {
                "the peer has not answered; see whether it is in RTR, and its address, number and PSN"
            }
            Status::RNR_RETRY_EXCEEDED => "the peer has posted no receive within rnr_retry tries",
            Status::STACK_ERROR => "the peer's response does not fit it; compare the path MTUs",
            Status::ZERO_RDMA_READ_RESOURCES => "the QP's max_rd_atomic is 0",
            Status::TOTAL_LENGTH_TOO_BIG if self.kind.is_datagram() => "it exceeds the port's MTU",
            Status::TOTAL_LENGTH_TOO_BIG => "it is longer than a message or inline data may be",
            Status::STAG_STATE_NOT_INVALID => "the key is still valid",
            Status::QP_NOT_PRIVILEGED | Status::INVALID_WR_TYPE => "this QP cannot do that",
            Status::NOT_IMPLEMENTED => "the peer would not understand it",
            _ => "",
        };
        let denial =
            || (self.memory.keys).explain_list(self.journal, self.owner, wqe.is_read(), wqe.sges());
        let why = Some(why.to_owned())
            .filter(|why| !why.is_empty())
            .or_else(denial);
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        (self.journal).failure(id, format_args!("its {work} failed with {status:?}{why}"));
    }

    /// The newest WQE has been fetched.
    #[cold]
    pub(super) fn trace_begin(&mut self) {
        if let Some(Wqe { index, request, .. }) = self.qp.sq.wqes.back() {
            let facts = || json!({"request": Work(request).to_string(), "index": index});
            let (phase, name) = (Phase::Begin(*index), work_name(request.kind()));
            self.journal.trace(Some(self.qp.id()), phase, name, facts);
        }
    }

    #[cold]
    pub(super) fn trace_end(&mut self, index: u32, kind: WrType, status: Status) {
        let facts = || json!({ "status": format!("{status:?}") });
        (self.journal).trace(
            Some(self.qp.id()),
            Phase::End(index),
            work_name(kind),
            facts,
        );
    }

    #[cold]
    pub(super) fn trace_completion(&mut self, cq: u32, cqe: &Cqe) {
        let facts = || {
            json!({
                "of": work_name(WrType::new(cqe.header.id)),
                "index": cqe.header.wqe_count.get(),
                "status": format!("{:?}", cqe.header.result),
                "byte_len": cqe.bytes_rcvd.get(),
                "cq": cq,
            })
        };
        (self.journal).trace(Some(self.qp.id()), Phase::Instant, "completion", facts);
    }
}
