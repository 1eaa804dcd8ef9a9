// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a stream needs from the queue pair above it.

/// The endpoint's name for one of its requests.
pub type Ticket = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub ticket: Ticket,
    pub operation: Operation,
    /// The bytes to move.
    pub length: u32,
    /// The peer's memory, unless this is a send.
    pub stag: u32,
    pub offset: u64,
    /// For a send or a write. Only another rnic adapter takes it on a send.
    pub immediate: Option<[u8; 4]>,
    pub solicited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    /// A send that invalidates the request's `stag`.
    SendInvalidate,
    Write,
    Read,
    Atomic(Atomic),
}

/// An operation on a 64-bit word, with the masks of RFC 7306.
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

/// Memory of the endpoint, which an offset counts from.
///
/// A stream keeps these names and never an address, so memory that is withdrawn in the middle of
/// a message is not touched again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// The data of a send or a write.
    Source(Ticket),
    /// Where the result of a read or an atomic goes.
    Sink(Ticket),
    /// The receive of the message that is arriving.
    Receive,
    /// An STag that the peer reads.
    Readable(u32),
    /// An STag that the peer writes.
    Writable(u32),
}

/// Why the endpoint does not go along with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// There is no receive yet. The stream stalls, and repeats the call later.
    Wait,
    /// The stream is to end with this [code](crate::Fault::code).
    Terminate(u16),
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

/// A queue pair, as its stream sees it.
pub trait Endpoint {
    /// Hands out the next request that may start. The endpoint keeps to its fences and its ORD.
    fn next_request(&mut self) -> Option<Request>;

    /// A request has succeeded. A read or an atomic may do so after later requests.
    fn complete(&mut self, ticket: Ticket);

    /// Completes a receive, and invalidates what the message asks for.
    fn deliver(&mut self, delivery: Delivery) -> Result<(), Refusal>;

    /// Whether all of a range may be accessed now.
    fn check(&mut self, buffer: Buffer, offset: u64, length: u32) -> Result<(), Refusal>;

    /// Checks a range and copies from it.
    fn read(&mut self, buffer: Buffer, offset: u64, bytes: &mut [u8]) -> Result<(), Refusal>;

    /// Checks a range and copies to it.
    fn write(&mut self, buffer: Buffer, offset: u64, bytes: &[u8]) -> Result<(), Refusal>;

    /// Runs the peer's atomic if its word is aligned, and returns the old value.
    fn atomic(&mut self, stag: u32, offset: u64, atomic: Atomic) -> Result<u64, Refusal>;
}
