// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What two rnic adapters tell each other beyond the standard.
//!
//! A notice is an empty RDMA Write to one STag, with its meaning in the offset. DDP must not check
//! either field of an empty message, so to any other peer it is valid and means nothing. Only the
//! greeting is ever sent to a peer that has not greeted.

use crate::segment::Target;

pub const STAG: u32 = u32::from_be_bytes(*b"rnic");
const VERSION: u32 = 1;
/// The top byte of the offset of [`Notice::Settings`].
const SETTINGS: u64 = 7 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The initiator's ready-to-receive message, and the responder's answer to it.
    Greeting,
    /// The next send has this immediate data.
    Immediate([u8; 4]),
    /// This many sends, writes and immediate data messages have been placed, modulo 2^32.
    Placed(u32),
    /// The same, and the next one is waiting for a receive.
    Waiting(u32),
    /// The same, and the next one, which was dropped, would now find a receive.
    Ready(u32),
    /// The requests that were dropped follow.
    Retry,
    /// What a QP's owner has set, in 56 bits, for a peer that looks for misuse.
    Settings(u64),
}

impl Notice {
    pub fn target(self) -> Target {
        let (kind, value): (u64, u32) = match self {
            Self::Greeting => (1, VERSION),
            Self::Immediate(data) => (2, u32::from_be_bytes(data)),
            Self::Placed(count) => (3, count),
            Self::Waiting(count) => (4, count),
            Self::Ready(count) => (5, count),
            Self::Retry => (6, 0),
            Self::Settings(bits) => ((SETTINGS | bits) >> 32, bits as u32),
        };
        Target::Tagged {
            stag: STAG,
            offset: (kind << 32) | u64::from(value),
        }
    }

    pub fn parse(target: Target) -> Option<Self> {
        let Target::Tagged { stag: STAG, offset } = target else {
            return None;
        };
        match (offset >> 32, offset as u32) {
            (1, VERSION) => Some(Self::Greeting),
            (2, data) => Some(Self::Immediate(data.to_be_bytes())),
            (3, count) => Some(Self::Placed(count)),
            (4, count) => Some(Self::Waiting(count)),
            (5, count) => Some(Self::Ready(count)),
            (6, 0) => Some(Self::Retry),
            _ => (offset >> 56 == SETTINGS >> 56).then_some(Self::Settings(offset ^ SETTINGS)),
        }
    }
}
