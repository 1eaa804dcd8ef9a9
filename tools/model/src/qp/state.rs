// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's state machine.

use rnic_wr::codes::QpState;

/// Those of the host interface in which a QP can stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    Connecting,
    Rts,
    Closing,
    Error,
    Init,
    Rtr,
    Sqd,
    Sqe,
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
    /// A move of InfiniBand's state machine that the host asks for.
    Enter(State),
    /// A send has failed on a QP that can go on receiving.
    FailSend,
}

impl State {
    /// Whether sends are flushed.
    #[inline]
    pub fn has_failed(self) -> bool {
        matches!(self, Self::Error | Self::Sqe)
    }

    pub fn after(self, change: Change) -> Option<Self> {
        Some(match (self, change) {
            (Self::Idle, Change::Connect) => Self::Connecting,
            (Self::Idle, Change::Accept) | (Self::Connecting, Change::Establish) => Self::Rts,
            (Self::Connecting, Change::Refuse) | (_, Change::Reset) => Self::Idle,
            (Self::Rts, Change::Close) => Self::Closing,
            (Self::Idle | Self::Init, Change::Enter(to @ Self::Init))
            | (Self::Init, Change::Enter(to @ Self::Rtr))
            | (Self::Rtr | Self::Sqe, Change::Enter(to @ Self::Rts))
            | (Self::Rts | Self::Sqd, Change::Enter(to @ (Self::Rts | Self::Sqd))) => to,
            (Self::Rts | Self::Sqd, Change::FailSend) => Self::Sqe,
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
            State::Init => Self::INIT,
            State::Rtr => Self::RTR,
            State::Sqd => Self::SQD,
            State::Sqe => Self::SQE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reset_leaves_error() {
        use Change::*;
        for change in [Connect, Accept, Establish, Refuse, Close, Fail, FailSend] {
            assert_eq!(State::Error.after(change), None);
        }
        assert_eq!(State::Error.after(Reset), Some(State::Idle));
    }
}
