// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCE v2 without I/O: frames, packets, and the two halves of a connected QP.
//!
//! A [`Requester`] cuts requests into [`Packet`]s and takes the responses. A [`Responder`] carries
//! out a peer's packets and makes the responses. Neither holds a payload: each names the memory,
//! and a closure of the caller's moves the bytes. So a retransmission costs no buffer, and two QPs
//! of one adapter follow the wire's rules with a single copy.

#![forbid(unsafe_code)]

mod frame;
mod packet;
mod psn;
mod requester;
mod responder;

pub use frame::{Envelope, Frame, Malformed, UDP_PORT};
pub use packet::{Body, Extra, Nak, Packet, Reth, Service, Syndrome, MULTICAST_QP};
pub use psn::Psn;
pub use requester::{Cause, Failure, Requester, Timers};
pub use responder::{Fault, Responder};

use rnic_transport::{Buffer, Flush, QueuePair, Violation};

/// What a responder needs of its QP beyond any transport's needs.
pub trait Target: QueuePair {
    /// Has an XRC target use an SRQ of its domain, and the keys of that SRQ's PD.
    fn select(&mut self, srq: u32) -> Result<(), Violation>;

    /// Checks the rights for a flush. All that came before it has been placed.
    fn check_flush(&mut self, key: u32, address: u64, flush: Flush) -> Result<(), Violation>;
}

/// Moves a packet's payload, which has this offset and length in a buffer of the QP.
pub trait Payload<Q>: FnOnce(&mut Q, Buffer, u64, u32) -> Result<(), Violation> {}

impl<Q, F: FnOnce(&mut Q, Buffer, u64, u32) -> Result<(), Violation>> Payload<Q> for F {}

/// Why a packet had no effect, other than a NAK or a repeated response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// One before it is missing.
    OutOfSequence,
    Duplicate,
    Refused(Violation),
    /// It makes no sense where it stands.
    Invalid,
}

/// The packets that a message of this length takes.
#[inline]
fn packets(length: u32, mtu: u32) -> u32 {
    length.div_ceil(mtu).max(1)
}
