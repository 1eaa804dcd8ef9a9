// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a QP leaves its connection, and what the host is told of it.

use super::{endpoints::Origin, tcp::End, Connection, Iwarp, Link};
use crate::{
    core::Core,
    qp::{Change, State},
    timing::CLOSE,
    transport::{loopback, Parting, Transport as _},
    QpId, Result,
};
use rnic_iwarp::{segment::Queue, Cause, Ending, Fault};
use rnic_transport::{Access, Denial, Violation};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, QpState},
    status::Status,
};

/// The local link does what a Terminate message would.
impl From<loopback::End> for End {
    fn from(end: loopback::End) -> Self {
        match end {
            loopback::End::Closed => Self::Closed,
            loopback::End::PeerAborted => Self::Broken(EventId::LLP_CONNECTION_RESET),
            loopback::End::Refused(why) => Self::Terminated(Ending::local(why.into())),
            loopback::End::PeerRefused(why, wqe) => {
                Self::Terminated(Ending::remote(why.into(), wqe))
            }
        }
    }
}

impl Iwarp {
    /// Makes a transition that the host has asked for.
    pub fn modify(&mut self, core: &mut Core, id: QpId, next: QpState) -> Result {
        match next {
            QpState::IDLE => self.release(core, id).and_then(|()| core.qp(id)?.reset()),
            QpState::CLOSING => self.close(core, id),
            QpState::TERMINATE => self.end(core, id, None, Parting::Fail),
            QpState::ERROR => self.end(core, id, None, Parting::Abort),
            _ => Ok(()),
        }
    }

    /// Aborts a QP's connection, and forgets all about it.
    pub fn release(&mut self, core: &mut Core, id: QpId) -> Result {
        self.detach(core, id, Parting::Abort)?;
        *self.connections.of(id) = Connection::default();
        Ok(())
    }

    pub(super) fn close(&mut self, core: &mut Core, id: QpId) -> Result {
        let mut qp = core.qp(id)?;
        if qp.begin_close().is_ok() {
            self.connections.of(id).close_by = Some(qp.schedule.now + CLOSE);
        } else if qp.state != State::Closing {
            self.end(core, id, None, Parting::Abort)?;
        }
        Ok(())
    }

    pub(super) fn abort_close(&mut self, core: &mut Core, id: QpId) -> Result {
        let cause = match core.qp(id)?.sq.is_drained() {
            true => EventId::LLP_CONNECTION_LOST,
            false => EventId::BAD_CLOSE,
        };
        self.end(core, id, Some(cause), Parting::Abort)
    }

    /// `cause` is `None` when the host has asked for it.
    pub fn end(
        &mut self,
        core: &mut Core,
        id: QpId,
        cause: Option<EventId>,
        how: Parting,
    ) -> Result {
        self.detach(core, id, how)?;
        core.qp(id)?.enter_error(cause);
        Ok(())
    }

    /// Takes a QP off its link.
    pub(super) fn detach(&mut self, core: &mut Core, id: QpId, parting: Parting) -> Result {
        core.qp(id)?.disconnect();
        let connection = self.connections.of(id);
        connection.close_by = None;
        self.gates.remove(&id);
        let link = std::mem::take(&mut connection.link);
        if parting == Parting::Fail && matches!(link, Link::Local(_) | Link::Tcp) {
            connection.ending = Some(Ending::local(Violation::Local.into()).into());
            core.counters.add(Counter::TERMINATES_SENT, 1);
        }
        match link {
            Link::None => {}
            Link::Requesting(request) => self.endpoints.request(request)?.origin = Origin::Gone,
            Link::Seeking => self.stop_seeking(id),
            Link::Local(_) => self.loopback.detach(id, parting),
            Link::Tcp => self.tcp.detach(id, parting),
        }
        Ok(())
    }

    /// The way to a QP's peer has gone. One that is still connecting is told `refusal`.
    pub(super) fn cut(&mut self, core: &mut Core, id: QpId, refusal: Status) -> Result {
        match self.connections.of(id).link {
            Link::Seeking => self.hang_up(core, id),
            _ if core.qp(id)?.state == State::Connecting => self.refused(core, id, refusal, &[])?,
            _ => self.break_off(core, id, EventId::LLP_CONNECTION_LOST)?,
        }
        Ok(())
    }

    /// Injects a reset of a QP's connection. Fails if there is none.
    pub fn reset_connection(&mut self, core: &mut Core, id: QpId) -> Result {
        let reset = EventId::LLP_CONNECTION_RESET;
        match (core.qp(id)?.is_connected(), self.connections.of(id).link) {
            (true, Link::Local(peer)) => self.break_off(core, peer, reset)?,
            (true, Link::Tcp) => {}
            _ => return Err(Status::INVALID_QP_STATE),
        }
        self.break_off(core, id, reset)
    }

    pub(super) fn break_off(&mut self, core: &mut Core, id: QpId, cause: EventId) -> Result {
        self.tcp.detach(id, Parting::Abort);
        self.ended(core, id, End::Broken(cause))
    }

    /// A transport has reported that a QP's connection is over.
    pub(super) fn ended(&mut self, core: &mut Core, id: QpId, end: End) -> Result {
        let connection = self.connections.of(id);
        // Both ends of the local link may have ended it at once.
        if !matches!(connection.link, Link::Tcp | Link::Local(_)) {
            return Ok(());
        }
        // As in InfiniBand, a paired QP suffers only for what it has itself done wrong.
        let (paired, mut qp) = (connection.pairing.is_some(), core.qp(id)?);
        let blameless = match end {
            End::Closed | End::Broken(_) => true,
            End::Terminated(ending) => match ending.fault {
                Some(_) => ending.message.cause() == Cause::NoReceive,
                None => ending.message.cause() == Cause::Local,
            },
        };
        if paired && blameless && qp.state != State::Closing {
            return self.lose_peer(core, id);
        }
        connection.explain_end(&mut qp, &end);
        let cause = match end {
            End::Closed => {
                if qp.change(Change::Close).is_ok() {
                    qp.raise(EventId::REMOTE_SHUTDOWN);
                }
                EventId::LLP_CLOSE_COMPLETE
            }
            End::Broken(cause) => cause,
            End::Terminated(ending) => {
                if let (Some(wqe), Some(status)) = (ending.culprit, status(&ending, paired)) {
                    qp.blame(Some(wqe), status);
                }
                let cause = (ending.fault).map_or(EventId::TERMINATE_MESSAGE_RECEIVED, event);
                let (sent, crc) = (ending.fault.is_some(), ending.fault == Some(Fault::Crc));
                qp.counters.add(Counter::TERMINATES_SENT, sent.into());
                (qp.counters).add(Counter::TERMINATES_RECEIVED, (!sent).into());
                qp.counters.add(Counter::CRC_ERRORS, crc.into());
                connection.ending = Some(ending.into());
                cause
            }
        };
        self.end(core, id, Some(cause), Parting::Silent)
    }
}

/// The status of the request that is to blame for an ending, unless it is just flushed.
fn status(ending: &Ending, paired: bool) -> Option<Status> {
    Some(match (ending.fault, ending.message.cause()) {
        (Some(Fault::Unsupported), _) => Status::NOT_IMPLEMENTED,
        (Some(_), _) => return None,
        (None, Cause::Access) => Status::REMOTE_ACCESS_ERROR,
        (None, Cause::InvalidRequest) => Status::REMOTE_INVALID_REQUEST,
        (None, Cause::NoReceive) if paired => Status::RNR_RETRY_EXCEEDED,
        (None, _) => Status::REMOTE_OPERATION_ERROR,
    })
}

/// What the host is told of a fault that this side has found.
fn event(fault: Fault) -> EventId {
    use {Denial::*, EventId as E, Fault as F, Violation as V};
    match fault {
        F::Crc => E::LLP_INVALID_CRC,
        F::SegmentLength => E::LLP_SEGMENT_SIZE_INVALID,
        F::MessageOffset | F::InsufficientIrd | F::NoMatchingReadySignal => E::LLP_BAD_FPDU,
        F::DdpVersion { .. } => E::INVALID_DDP_VERSION,
        F::RdmapVersion => E::INVALID_RDMA_VERSION,
        F::Opcode => E::UNEXPECTED_OPCODE,
        F::Queue => E::INVALID_DDP_QUEUE_NUMBER,
        F::Sequence(Queue::Request) => E::IRRQ_MSN_GAP,
        F::Sequence(_) => E::INVALID_MSN_GAP,
        F::Segmented => E::NO_L_BIT,
        F::TooManyRequests | F::Refused(V::TooManyReads) => E::IRRQ_OVERFLOW,
        F::ResponseStag | F::Refused(V::CannotInvalidate(_)) => E::TAGGED_INVALID_STAG,
        F::ResponseRange => E::TAGGED_BASE_BOUNDS_VIOLATION,
        F::Unsupported | F::Refused(V::Local | V::Absent | V::NoSuchSrq(_)) => {
            E::QP_LOCAL_CATASTROPHIC_ERROR
        }
        F::Refused(V::NoReceive) => E::INVALID_MSN_RANGE,
        F::Refused(V::TooLong | V::BadReceive) => E::CQ_RQ_COMPLETION_ERROR,
        F::Refused(V::BadSharedReceive) => E::QP_SRQ_WQE_ERROR,
        F::Refused(V::Misaligned) => E::IRRQ_BASE_BOUNDS_VIOLATION,
        F::Refused(V::NotEnabled(Access::Write)) => E::RDMA_WRITE_NOT_ENABLED,
        F::Refused(V::NotEnabled(_)) => E::RDMA_READ_NOT_ENABLED,
        F::Refused(V::Denied { access, denial, .. }) => match (access == Access::Write, denial) {
            (true, Key | Unmapped) => E::TAGGED_INVALID_STAG,
            (true, Bounds) => E::TAGGED_BASE_BOUNDS_VIOLATION,
            (true, Owner) => E::TAGGED_INVALID_PD,
            (true, Wrap) => E::WRAP_ERROR,
            (true, Rights) => E::TAGGED_ACCESS_RIGHTS_VIOLATION,
            (false, Key | Unmapped) => E::IRRQ_INVALID_STAG,
            (false, Bounds) => E::IRRQ_BASE_BOUNDS_VIOLATION,
            (false, Owner) => E::IRRQ_INVALID_PD,
            (false, Wrap) => E::IRRQ_WRAP_ERROR,
            (false, Rights) => E::IRRQ_ACCESS_RIGHTS_VIOLATION,
        },
    }
}
