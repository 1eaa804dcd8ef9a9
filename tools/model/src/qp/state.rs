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
}
