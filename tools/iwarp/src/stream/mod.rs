// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One RDMAP stream, from its first frame to its last.
//!
//! Receiving never waits for sending: what it queues is bounded by IRD. So reads in both
//! directions cannot deadlock, and a peer that does not read cannot make a stream grow.

mod acks;
mod inbound;
mod message;
mod notice;
mod outbound;

pub use acks::Mode;
pub use inbound::Want;
pub use message::Frame;

use crate::fpdu::{self, Sealer};
use crate::segment::{Queue, Target};
use crate::startup::{Role, Terms};
use crate::{Fault, Terminate};
use acks::Acks;
use inbound::Inbound;
use outbound::Outbound;
use rnic_transport::WqeId;
use std::collections::VecDeque;

/// The sink STag of every read. Responses come in order, so the oldest read says where they go,
/// and the peer learns no key of ours.
const SINK_STAG: u32 = u32::from_be_bytes(*b"sink");

/// Why a stream has ended. After this it is good only for [`Stream::farewell`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// What this side found, or `None` if the peer sent the message.
    pub fault: Option<Fault>,
    pub message: Terminate,
    /// The unfinished request that is to blame, if any.
    pub culprit: Option<WqeId>,
}

impl Ending {
    /// An ending that no frame of the peer's caused.
    pub fn local(fault: Fault) -> Self {
        Self::found(fault, &[])
    }

    fn found(fault: Fault, frame: &[u8]) -> Self {
        Self {
            fault: Some(fault),
            message: Terminate::new(fault, frame),
            culprit: None,
        }
    }

    /// The ending that the peer would send for a fault of this request.
    pub fn remote(fault: Fault, culprit: Option<WqeId>) -> Self {
        Self {
            fault: None,
            ..Self::local(fault).blaming(culprit)
        }
    }

    fn blaming(self, culprit: Option<WqeId>) -> Self {
        Self { culprit, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Peer {
    /// Its first frame will tell.
    Unknown,
    Rnic,
    Foreign,
}

/// A read or an atomic that awaits its response.
#[derive(Clone, Copy, Debug)]
struct Awaited {
    wqe: WqeId,
    sequence: u32,
    /// `None` for an atomic.
    length: Option<u32>,
}

/// The last message sequence number of each queue.
#[derive(Debug, Default)]
struct Sequences([u32; Queue::ALL.len()]);

impl Sequences {
    fn peek(&self, queue: Queue) -> u32 {
        self.0[queue as usize].wrapping_add(1)
    }

    fn take(&mut self, queue: Queue) -> u32 {
        self.0[queue as usize] = self.peek(queue);
        self.0[queue as usize]
    }
}

#[derive(Debug)]
pub struct Stream {
    terms: Terms,
    peer: Peer,
    /// The longest segment for a peer that may need each frame to fit a TCP segment.
    segment_limit: usize,
    acks: Acks,
    /// The ready-to-receive message was a read, whose response has yet to come.
    awaits_rtr: bool,
    /// Whether a frame has come from the peer.
    heard: bool,
    sealer: Sealer,
    inbound: Inbound,
    outbound: Outbound,
    awaited: VecDeque<Awaited>,
}

impl Stream {
    /// `mss` is the TCP connection's maximum segment size.
    pub fn new(terms: Terms, mss: usize) -> Self {
        let (peer, greet) = match terms.role {
            Role::Initiator(Some(ready)) if ready.write && ready.send => (Peer::Unknown, true),
            Role::Initiator(ready) => (Peer::Foreign, ready.is_some_and(|ready| ready.write)),
            Role::Responder(_) => (Peer::Unknown, false),
        };
        let awaits_rtr = matches!(terms.role, Role::Initiator(Some(ready)) if !ready.write);
        Self {
            terms,
            peer,
            segment_limit: fpdu::segment_limit(mss, terms.markers),
            acks: Acks::default(),
            awaits_rtr,
            heard: false,
            sealer: Sealer::new(terms.crc, terms.markers),
            inbound: Inbound::default(),
            outbound: Outbound::new(greet, awaits_rtr),
            awaited: VecDeque::new(),
        }
    }

    /// Follows the QP's IRD, but keeps room for a read that says ready-to-receive.
    pub fn set_ird(&mut self, ird: u16) {
        let reads_first = matches!(self.terms.role, Role::Responder(Some(ready)) if ready.read);
        self.terms.depths.ird = ird.max(reads_first.into());
    }

    pub fn has_crc(&self) -> bool {
        self.terms.crc
    }

    /// Whether the peer's first frame is due: a ready-to-receive message, or perhaps a greeting.
    pub fn is_opening(&self) -> bool {
        self.peer == Peer::Unknown && self.terms.role != Role::Responder(None)
    }

    /// Stops waiting for the peer's first frame. Returns whether the stream can do without.
    pub fn give_up_opening(&mut self) -> bool {
        self.peer = Peer::Foreign;
        self.may_send()
    }

    /// Whether a ready-to-receive write went to a foreign peer that has sent nothing since.
    pub fn is_unanswered(&self) -> bool {
        let signalled = matches!(self.terms.role, Role::Initiator(Some(ready)) if ready.write);
        signalled && self.peer == Peer::Foreign && !self.heard
    }

    /// Whether a request waits for a response or a confirmation.
    pub fn awaits_answer(&self) -> bool {
        self.awaits_rtr || !self.awaited.is_empty() || self.first_unconfirmed().is_some()
    }

    fn may_send(&self) -> bool {
        self.heard || matches!(self.terms.role, Role::Initiator(_))
    }

    /// The ending for the peer's Terminate message.
    fn terminated(&self, message: Terminate) -> Ending {
        let culprit = match message.target() {
            Some(Target::Untagged {
                queue: Queue::Request,
                sequence,
                ..
            }) => {
                let mut awaited = self.awaited.iter();
                awaited.find(|a| a.sequence == sequence).map(|a| a.wqe)
            }
            // The peer has confirmed all that it placed.
            _ if self.is_confirmed() => self.first_unconfirmed(),
            Some(target) => self.outbound.still_sending(target),
            None => None,
        };
        Ending {
            fault: None,
            message,
            culprit,
        }
    }
}
