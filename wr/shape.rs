// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The geometry of every ring. Both sides derive it from the same few numbers.

use super::{
    limits::{MAX_CQ_DEPTH, MAX_INLINE, MAX_QUEUE_DEPTH, MAX_SGES},
    ring::Ring,
    status::Status,
    work::{SendRequest, Sge},
    Header,
};
use core::mem::size_of;

/// Verbs. Like the next three, it is contiguous in bus addresses and starts on a page.
pub const REQUESTS: Ring = Ring::new(32, 1024);
/// One reply for each request.
pub const REPLIES: Ring = Ring::new(32, 512);
pub const EVENTS: Ring = Ring::new(64, 512);
/// A completion vector's ring. An entry is the `user_context` of a CQ that notifies.
pub const NOTIFICATIONS: Ring = Ring::new(256, 8);
/// A context's ring of [`Hint`](super::hint::Hint)s.
pub const HINTS: Ring = Ring::new(1024, 4);

fn at_most(value: u32, limit: u32, refusal: Status) -> Result<u32, Status> {
    (value <= limit).then_some(value).ok_or(refusal)
}

/// The ring of a CQ that holds at least `entries`.
pub fn completion_ring(entries: u32) -> Result<Ring, Status> {
    match entries {
        1..=MAX_CQ_DEPTH => Ok(Ring::new(entries, 64)),
        _ => Err(Status::INVALID_CQ_DEPTH),
    }
}

/// A send, receive or shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueShape {
    pub ring: Ring,
    pub max_sges: u32,
    pub max_inline: u32,
}

impl QueueShape {
    /// A send queue with at least these capacities. Asking for what it has gives the same shape.
    pub fn send(depth: u32, sges: u32, inline: u32) -> Result<Self, Status> {
        let depth = at_most(depth, MAX_QUEUE_DEPTH, Status::INVALID_SQ_DEPTH)?;
        let sges = at_most(sges, MAX_SGES, Status::INVALID_SEND_SGL_DEPTH)?.max(1);
        let inline = at_most(inline, MAX_INLINE, Status::INVALID_BUFFER_SIZE)?;
        let payload = (sges as usize * size_of::<Sge>()).max(inline as usize);
        let ring = Ring::new(depth, size_of::<SendRequest>() + payload);
        Ok(Self {
            ring,
            max_sges: sges,
            max_inline: (ring.slot_size() - size_of::<SendRequest>()) as u32,
        })
    }

    /// A receive queue, shared or not, with at least these capacities.
    pub fn receive(depth: u32, sges: u32) -> Result<Self, Status> {
        let depth = at_most(depth, MAX_QUEUE_DEPTH, Status::INVALID_RQ_DEPTH)?;
        let sges = at_most(sges, MAX_SGES, Status::INVALID_RECV_SGL_DEPTH)?.max(1);
        Ok(Self {
            ring: Ring::new(
                depth,
                size_of::<Header>() + sges as usize * size_of::<Sge>(),
            ),
            max_sges: sges,
            max_inline: 0,
        })
    }
}

/// The two queues of a QP, in one region. A QP that uses an SRQ leaves its receive queue empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpShape {
    pub send: QueueShape,
    pub receive: QueueShape,
}

impl QpShape {
    pub fn new(send: QueueShape, receive: QueueShape) -> Self {
        let ring = receive.ring.after(send.ring);
        Self {
            send,
            receive: QueueShape { ring, ..receive },
        }
    }

    /// The size of the region.
    pub fn bytes(&self) -> usize {
        self.receive.ring.end()
    }
}
