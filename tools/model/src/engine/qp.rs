// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP and its state machine.

use super::{
    keys::Owner,
    link::{Depths, Ends, QpId, Stop},
    pages::RingMemory,
    receive::{Receive, ReceiveQueue},
    table::Table,
    work::SendQueue,
};
use crate::{
    dma::Dma,
    timing::{Backoff, RETRY_FLOOR, RNR_FLOOR},
};
use rnic_wr::{
    codes::{QpFlags, QpState},
    ring::Word,
    status::Status,
    work::Cqe,
    Header,
};
use std::time::{Duration, Instant};

/// TERMINATE is passed through in no time, so it is not among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    Connecting,
    Rts,
    Closing,
    Error,
}

/// What moves a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Connect,
    Accept,
    Establish,
    Refuse,
    Close,
    Fail,
    Reset,
}

impl State {
    pub fn after(self, change: Change) -> Option<Self> {
        Some(match (self, change) {
            (Self::Idle, Change::Connect) => Self::Connecting,
            (Self::Idle, Change::Accept) | (Self::Connecting, Change::Establish) => Self::Rts,
            (Self::Connecting, Change::Refuse) | (_, Change::Reset) => Self::Idle,
            (Self::Rts, Change::Close) => Self::Closing,
            (Self::Error, Change::Fail) => return None,
            (_, Change::Fail) => Self::Error,
            _ => return None,
        })
    }
}

impl From<State> for QpState {
    fn from(state: State) -> Self {
        match state {
            State::Idle => Self::IDLE,
            State::Connecting => Self::CONNECTING,
            State::Rts => Self::RTS,
            State::Closing => Self::CLOSING,
            State::Error => Self::ERROR,
        }
    }
}

/// What carries a QP's messages, or is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    None,
    /// This request to one of the adapter's own listeners is undecided.
    Requesting(u32),
    /// The QP is paired, and its peer has not come or has gone.
    Seeking,
    Local(QpId),
    /// A connection, made or in the making.
    Tcp,
}

/// The peer that QP_PAIR named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    Here(QpId),
    Elsewhere(QpId),
}

/// Whether a message waits for one of this QP's receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    Waiting,
    Expired,
}

/// A paired QP's patience, in InfiniBand's terms.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub timeout: u32,
    pub retry_count: u32,
    pub rnr_retry: u32,
    pub min_rnr_timer: u32,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
        }
    }
}

impl Retries {
    /// How long work waits for a peer. `None` is for ever.
    pub fn for_peer(&self) -> Option<Duration> {
        let total = Duration::from_nanos(4096 << self.timeout) * (self.retry_count + 1);
        (self.timeout != 0).then_some(total.max(RETRY_FLOOR))
    }

    /// How long a message waits for a receive of `responder`. `None` is for ever.
    pub fn for_receive(&self, responder: &Self) -> Option<Duration> {
        // In tens of microseconds the codes stand for 65536, 1, 2, 3, 4, 6, 8, 12 and so on.
        let tens = match responder.min_rnr_timer {
            0 => 1 << 16,
            1 => 1,
            code => (2 + u64::from(code % 2)) << (code / 2 - 1),
        };
        match self.rnr_retry {
            0 => Some(Duration::ZERO),
            7 => None,
            tries => Some((Duration::from_micros(10 * tens) * tries).max(RNR_FLOOR)),
        }
    }
}

pub(super) struct Qp {
    pub owner: Owner,
    pub context: u32,
    pub user_context: u64,
    pub completion_context: u64,
    pub state: State,
    /// How many times the host has moved it to IDLE.
    pub resets: u32,
    pub flags: QpFlags,
    pub depths: Depths,
    pub retries: Retries,

    pub memory: RingMemory,
    pub sq: SendQueue,
    pub rq: ReceiveQueue,
    pub srq: Option<u32>,
    pub send_cq: u32,
    pub receive_cq: u32,
    /// The receive that the current message fills.
    pub held: Option<Receive>,
    pub wait: Wait,
    /// It is among its SRQ's waiters.
    pub in_line: bool,
    /// QP_LAST_WQE_REACHED has yet to be raised.
    pub owes_last: bool,

    pub link: Link,
    pub pairing: Option<Pairing>,
    pub ends: Option<Ends>,
    /// The endpoint that made the connection, or zero.
    pub endpoint: u32,
    pub terminate: Vec<u8>,

    /// It is among the active QPs.
    pub listed: bool,
    pub last_work: Instant,
    pub backoff: Backoff,
}

impl Qp {
    /// Makes the transition, if there is one, and shows the host.
    pub fn change(&mut self, dma: &Dma, change: Change) -> Result<(), Status> {
        self.state = self.state.after(change).ok_or(Status::INVALID_QP_STATE)?;
        let state = QpState::from(self.state).get();
        let memory = self.memory.view(dma);
        self.sq.shape.ring.store(&memory, Word::State, state);
        Ok(())
    }

    /// Whether its send queue is served.
    #[inline]
    pub fn sends(&self) -> bool {
        match self.state {
            State::Rts | State::Closing => true,
            State::Connecting => self.pairing.is_some(),
            State::Idle | State::Error => false,
        }
    }

    /// The completion entry for the work request at `index`, which began with `header`.
    #[inline]
    pub fn cqe(&self, index: u32, header: &Header, result: Status) -> Cqe {
        Cqe {
            header: Header {
                wqe_count: index.into(),
                id: header.id,
                result,
                context: header.context,
                ..Header::default()
            },
            qp_user_context: self.completion_context.into(),
            qp_state: self.state.into(),
            handle: self.owner.qp.into(),
            ..Cqe::default()
        }
    }
}

impl Table<Box<Qp>> {
    /// The QP, if it is on a connection.
    #[inline]
    pub(super) fn linked(&mut self, id: QpId) -> Result<&mut Qp, Stop> {
        let qp = self.get_mut(id).ok_or(Stop::Gone)?;
        match (qp.state, qp.link) {
            (State::Rts | State::Closing, Link::Local(_) | Link::Tcp) => Ok(qp),
            _ => Err(Stop::Gone),
        }
    }

    /// The QP that a verb names.
    pub(super) fn named(&mut self, id: QpId) -> Result<&mut Qp, Status> {
        self.get_mut(id).map(Box::as_mut).ok_or(Status::INVALID_QP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reset_leaves_error() {
        use Change::*;
        for change in [Connect, Accept, Establish, Refuse, Close, Fail] {
            assert_eq!(State::Error.after(change), None);
        }
        assert_eq!(State::Error.after(Reset), Some(State::Idle));
    }

    #[test]
    fn patience_follows_infiniband_above_the_floors() {
        let retries = |timeout, rnr_retry, min_rnr_timer| Retries {
            timeout,
            retry_count: 1,
            rnr_retry,
            min_rnr_timer,
        };
        let micros = |retries: Retries| retries.for_receive(&retries).map(|d| d.as_micros());
        assert_eq!(micros(retries(0, 1, 0)), Some(655_360));
        assert_eq!(micros(retries(0, 2, 31)), Some(983_040));
        assert_eq!(micros(retries(0, 1, 30)), Some(327_680));
        assert_eq!(micros(retries(0, 6, 12)), Some(RNR_FLOOR.as_micros()));
        assert_eq!(micros(retries(0, 0, 12)), Some(0));
        assert_eq!(micros(retries(0, 7, 12)), None);
        assert_eq!(retries(0, 0, 0).for_peer(), None);
        assert_eq!(retries(14, 0, 0).for_peer(), Some(RETRY_FLOOR));
        let long = Duration::from_nanos(8_589_934_592);
        assert_eq!(retries(20, 0, 0).for_peer(), Some(long));
    }
}
