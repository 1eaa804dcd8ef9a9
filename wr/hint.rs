// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Telling the adapter which queue has new work.
//!
//! The adapter watches a busy queue by itself. When it stops, it says so in the queue's wake word,
//! and the next post puts a hint in the context's hint ring. When it stops watching that ring too,
//! it says so in the same way, and only then does a hint go to the doorbell register.
//!
//! An adapter that looks for misuse has to see a process's memory at the right moments. The process
//! then sends a hint with every post, and the last two kinds, and waits until each is consumed.

use super::{
    ring::{Memory, Producer},
    shape::HINTS,
    Be32,
};

/// Names a queue. The adapter ignores a hint for a queue of another context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// The request queue, which belongs to the kernel's context.
    Requests,
    /// Either queue of the QP with this handle.
    Qp(u32),
    /// The SRQ with this handle.
    Srq(u32),
    /// The process is about to take completions.
    Polling,
    /// It is about to deregister the region whose key has these upper 24 bits.
    Deregistering(u32),
}

impl Hint {
    const HANDLE: u32 = 0xff_ffff;

    pub const fn encode(self) -> u32 {
        match self {
            Self::Requests => 0,
            Self::Qp(handle) => (1 << 24) | (handle & Self::HANDLE),
            Self::Srq(handle) => (2 << 24) | (handle & Self::HANDLE),
            Self::Polling => 0x10 << 24,
            Self::Deregistering(index) => (0x11 << 24) | (index & Self::HANDLE),
        }
    }

    pub const fn decode(word: u32) -> Option<Self> {
        match (word >> 24, word & Self::HANDLE) {
            (0, 0) => Some(Self::Requests),
            (1, handle) => Some(Self::Qp(handle)),
            (2, handle) => Some(Self::Srq(handle)),
            (0x10, 0) => Some(Self::Polling),
            (0x11, index) => Some(Self::Deregistering(index)),
            _ => None,
        }
    }
}

/// The host's side of a context's hint ring.
#[derive(Debug)]
pub struct Hints(Producer);

impl Default for Hints {
    fn default() -> Self {
        Self(Producer::new(HINTS))
    }
}

impl Hints {
    /// Passes `hint` on, and says whether it must be written to the doorbell as well.
    #[must_use]
    pub fn send(&mut self, memory: &impl Memory, hint: Hint) -> bool {
        if self.0.room(memory).unwrap_or(0) == 0 {
            return true;
        }
        self.0.push(memory, &Be32::new(hint.encode()));
        self.0.submit(memory)
    }
}
