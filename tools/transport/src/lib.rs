// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The terms in which a QP and a transport talk.
//!
//! A transport carries messages. Every rule about queues, keys and states is the QP's, which only
//! reports a [`Violation`]: the transport decides whether to wait, to drop or to end the connection.

#![forbid(unsafe_code)]

use std::time::Duration;

/// The time that the 5-bit code of an RNR timer stands for.
pub fn rnr_delay(code: u8) -> Duration {
    // In tens of microseconds: 65536, 1, 2, 3, 4, 6, 8, 12 and so on.
    let tens = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

/// Names a WQE by its index in the send queue.
pub type WqeId = u32;

/// How many reads and atomics may be outstanding, inbound and outbound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    pub ird: u16,
    pub ord: u16,
}

impl Depths {
    pub const fn both(depth: u16) -> Self {
        let (ird, ord) = (depth, depth);
        Self { ird, ord }
    }
}

/// A WQE that a transport is to carry. It can be read again until it is completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub wqe: WqeId,
    pub op: Op,
    /// The bytes to move. For an atomic, 8.
    pub length: u32,
    /// The peer's memory, unless this is a send.
    pub key: u32,
    pub address: u64,
    /// For a send or a write.
    pub immediate: Option<[u8; 4]>,
    pub solicited: bool,
    /// On XRC, the peer's SRQ.
    pub srq: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Send,
    /// A send that invalidates the request's key.
    SendInvalidate,
    Write,
    Read,
    Atomic(Atomic),
    /// These two are only for a transport that has asked for them.
    Flush(Flush),
    AtomicWrite([u8; 8]),
}

/// Asks that earlier writes have taken effect, in one or both of two senses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    pub global: bool,
    pub persistent: bool,
    /// The bytes from the request's address on, or `None` for all of the key's region.
    pub length: Option<u32>,
}

impl Op {
    /// Whether the peer answers it with more than an ACK, so that it counts towards ORD.
    #[inline]
    pub fn has_response(self) -> bool {
        !matches!(self, Self::Send | Self::SendInvalidate | Self::Write)
    }
}

/// An operation on a 64-bit word, of which masks can pick a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    FetchAdd {
        add: u64,
        /// The bits out of which nothing is carried.
        boundaries: u64,
    },
    CompareSwap {
        compare: u64,
        compare_mask: u64,
        swap: u64,
        swap_mask: u64,
    },
}

impl Atomic {
    pub fn fetch_add(add: u64) -> Self {
        Self::FetchAdd { add, boundaries: 0 }
    }

    pub fn compare_swap(compare: u64, swap: u64) -> Self {
        Self::CompareSwap {
            compare,
            compare_mask: u64::MAX,
            swap,
            swap_mask: u64::MAX,
        }
    }

    /// The word's new value.
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd { add, boundaries } => {
                (old & !boundaries).wrapping_add(add & !boundaries) ^ ((old ^ add) & boundaries)
            }
            Self::CompareSwap {
                compare,
                compare_mask,
                swap,
                swap_mask,
            } if (old ^ compare) & compare_mask == 0 => (old & !swap_mask) | (swap & swap_mask),
            Self::CompareSwap { .. } => old,
        }
    }
}

/// Memory of the QP, which an offset counts from.
///
/// A transport keeps these names and never an address, so memory that is withdrawn in the middle
/// of a message is not touched again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// The data of a send or a write.
    Source(WqeId),
    /// Where the result of a read or an atomic goes.
    Sink(WqeId),
    /// The receive of the message that is arriving.
    Receive,
    /// A key that the peer reads.
    Readable(u32),
    /// A key that the peer writes.
    Writable(u32),
}

/// What a peer wants of a QP's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Atomic,
    GlobalFlush,
    PersistentFlush,
}

/// Why a key does not grant an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Key,
    /// It belongs to another PD, or is tied to another QP.
    Owner,
    Rights,
    Bounds,
    Wrap,
    Unmapped,
}

/// Why a QP does not go along with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Denied {
        access: Access,
        key: u32,
        address: u64,
        length: u32,
        denial: Denial,
    },
    /// The QP does not allow this kind of access.
    NotEnabled(Access),
    Misaligned,
    /// A read or an atomic, although IRD is 0.
    TooManyReads,
    /// The call may be repeated once a receive has been posted.
    NoReceive,
    /// The memory lacks a page, which has been asked for. The QP gets a turn when the call should
    /// be repeated.
    Absent,
    /// The QP's XRC domain has no SRQ with this number.
    NoSuchSrq(u32),
    /// The message is longer than its receive.
    TooLong,
    /// The receive is faulty, or cannot be completed.
    BadReceive,
    BadSharedReceive,
    CannotInvalidate(u32),
    /// A failure of the QP's own, for which the peer is not to blame.
    Local,
}

/// A message that has used up a receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub length: u32,
    pub solicited: bool,
    pub immediate: Option<[u8; 4]>,
    pub invalidate: Option<u32>,
    /// The data came in a write, and the receive's buffer is untouched.
    pub written: bool,
}

/// A QP, as its transport sees it.
pub trait QueuePair {
    /// Hands out the next request that may start. The QP keeps to its fences and its ORD.
    fn next_request(&mut self) -> Option<Request>;

    /// A request has succeeded. Completions keep their order, whatever the order of these calls.
    fn complete(&mut self, wqe: WqeId);

    /// Completes a receive, and invalidates what the message asks for.
    fn deliver(&mut self, delivery: Delivery) -> Result<(), Violation>;

    /// Whether all of a range may be accessed. Pages that it lacks are asked for.
    fn check(&mut self, buffer: Buffer, offset: u64, length: u32) -> Result<(), Violation>;

    /// Checks a range and copies from it.
    fn read(&mut self, buffer: Buffer, offset: u64, bytes: &mut [u8]) -> Result<(), Violation>;

    /// Checks a range and copies to it.
    fn write(&mut self, buffer: Buffer, offset: u64, bytes: &[u8]) -> Result<(), Violation>;

    /// Runs the peer's atomic on a word in the CPU's byte order, and returns the old value.
    fn atomic(&mut self, key: u32, address: u64, atomic: Atomic) -> Result<u64, Violation>;
}
