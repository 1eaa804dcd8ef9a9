// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The local link: between two QPs of this adapter, with one copy and no socket.
//!
//! It carries one request at a time, and completes it after placement, so a fault at the responder
//! always shows in the right completion.

use super::{Parting, Transport};
use crate::{
    core::Core,
    qp::{State, BATCH},
    schedule::Turn,
    table::{PerQp, Spare},
    QpId, Result,
};
use rnic_transport::{Buffer, Delivery, Op, QueuePair as _, Request, Violation, WqeId};
use rnic_wr::{cmd::Counter, status::Status};
use std::{collections::VecDeque, time::Duration};

/// What a QP may move in a turn.
pub struct Allowance {
    pub requests: usize,
    pub bytes: u32,
}

const TURN: Allowance = Allowance {
    requests: BATCH,
    bytes: 256 << 10,
};

/// How a QP's connection has ended.
#[derive(Clone, Copy, Debug)]
pub enum End {
    Closed,
    PeerAborted,
    /// This QP has refused a message.
    Refused(Violation),
    /// The peer has, or has failed by itself.
    PeerRefused(Violation, Option<WqeId>),
}

#[derive(Default)]
struct Link {
    peer: QpId,
    /// How long a message waits for a receive. Without it, the QPs' RNR settings say.
    receive_wait: Option<Duration>,
    /// The request that is under way, and the bytes moved so far.
    current: Spare<(Request, u32)>,
}

#[derive(Default)]
pub struct Loopback {
    links: PerQp<Option<Link>>,
    pub ends: VecDeque<(QpId, End)>,
}

impl Loopback {
    /// Links two QPs, or one with itself.
    pub fn join(&mut self, one: QpId, other: QpId, receive_wait: Option<Duration>) {
        for (id, peer) in [(one, other), (other, one)] {
            let link = self.links.of(id).insert(Link::default());
            (link.peer, link.receive_wait) = (peer, receive_wait);
        }
    }

    pub fn under_way(&self, id: QpId) -> Option<Request> {
        Some(self.links.get(id)?.as_ref()?.current.as_ref()?.0)
    }

    #[inline(always)]
    pub fn carry(&mut self, core: &mut Core, id: QpId, most: Allowance) -> Result<Turn> {
        let link = self.links.of(id).as_mut().ok_or(Status::INVALID_QP_STATE)?;
        let (peer, mut qp) = (link.peer, core.qp(id)?);
        if qp.receive_posted() {
            qp.schedule.wake(peer);
        }
        if qp.sq.is_drained() {
            // A peer that is closing too gets to finish its work, and then comes here.
            let other = core.qp(peer)?;
            if other.state != State::Closing || other.sq.is_drained() {
                self.ends.extend([(id, End::Closed), (peer, End::Closed)]);
            }
            return Ok(Turn::Blocked);
        }
        let mut bytes = 0;
        for count in 0..most.requests {
            let next = (link.current.take()).or_else(|| Some((qp.take_request()?, 0)));
            let (request, mut moved) = match next {
                None if count == 0 => return Ok(qp.rest()),
                None => break,
                Some(next) => next,
            };
            // An atomic is not split.
            let part = (request.length - moved).min((most.bytes - bytes).max(8));
            let outcome = transfer(core, (id, peer), &request, &mut moved, part);
            (qp, bytes) = (core.qp(id)?, bytes + part);
            match outcome {
                Ok(()) if moved == request.length => {
                    qp.counters.add(Counter::TX_BYTES, moved.into());
                    qp.counters.add(Counter::RX_BYTES, moved.into());
                    qp.complete(request.wqe);
                }
                Ok(()) => *link.current = Some((request, moved)),
                // The requester has failed by itself.
                Err(_) if !qp.is_connected() => break,
                Err(violation) => {
                    if violation == Violation::NoReceive && link.may_wait(core, id)? {
                        *link.current = Some((request, moved));
                        return Ok(Turn::Blocked);
                    }
                    let (ends, wqe) = (&mut self.ends, Some(request.wqe));
                    ends.extend((peer != id).then_some((peer, End::Refused(violation))));
                    ends.push_back((id, End::PeerRefused(violation, wqe)));
                    break;
                }
            }
            if bytes >= most.bytes {
                break;
            }
        }
        Ok(Turn::Worked(bytes))
    }
}

impl Transport for Loopback {
    #[inline]
    fn kick(&mut self, core: &mut Core, id: QpId) -> Result<Turn> {
        self.carry(core, id, TURN)
    }

    fn detach(&mut self, id: QpId, parting: Parting) {
        let end = match parting {
            Parting::Abort => Some(End::PeerAborted),
            Parting::Fail => Some(End::PeerRefused(Violation::Local, None)),
            Parting::Silent => None,
        };
        let peer = self.links.of(id).take().map(|link| link.peer);
        self.ends.extend(peer.filter(|peer| *peer != id).zip(end));
    }

    fn connections(&self) -> usize {
        self.links.iter().filter(|(_, link)| link.is_some()).count()
    }
}

impl Link {
    /// Whether the message that has found no receive is to wait on.
    #[cold]
    fn may_wait(&self, core: &mut Core, id: QpId) -> Result<bool> {
        let (retries, responder) = (core.qp(id)?.retries, core.qp(self.peer)?);
        let limit = (self.receive_wait).or_else(|| retries.for_receive(&responder.retries));
        let deadline = limit.and_then(|limit| Some(responder.waiting? + limit));
        Ok(!deadline.is_some_and(|deadline| core.schedule.has_passed(id, deadline)))
    }
}

/// Moves `part` more bytes, and ends the message if they were the last.
#[inline]
fn transfer(
    core: &mut Core,
    (id, peer): (QpId, QpId),
    request: &Request,
    moved: &mut u32,
    part: u32,
) -> Result<(), Violation> {
    let &Request { wqe, op, key, .. } = request;
    let (offset, left) = (u64::from(*moved), request.length - *moved);
    let mut requester = core.qp(id).or(Err(Violation::Local))?;
    requester.gather(Buffer::Source(wqe), offset, part, part)?;

    let mut responder = core.qp(peer).or(Err(Violation::Local))?;
    let address = request.address.wrapping_add(offset);
    match op {
        Op::Send | Op::SendInvalidate => responder.gather(Buffer::Receive, offset, left, part)?,
        Op::Write => responder.gather(Buffer::Writable(key), address, left, part)?,
        Op::Read => {
            responder.check(Buffer::Readable(key), address, 0)?;
            responder.gather(Buffer::Readable(key), address, left, part)?
        }
        Op::Atomic(atomic) => {
            let old = responder.atomic(key, address, atomic)?;
            (core.memory.dma.spans(&core.memory.local)).write(&old.to_ne_bytes());
            *moved += part;
            return Ok(());
        }
        Op::Flush(_) | Op::AtomicWrite(_) => return Err(Violation::Local),
    };
    let (dma, memory) = (&responder.memory.dma, &responder.memory);
    let (local, remote) = (dma.spans(&memory.local), dma.spans(&memory.remote));
    match op {
        Op::Read => local.copy_from(&remote),
        _ => remote.copy_from(&local),
    }
    *moved += part;
    let sends = matches!(op, Op::Send | Op::SendInvalidate);
    if part == left && (sends || request.immediate.is_some()) {
        responder.deliver(Delivery {
            length: request.length,
            solicited: request.solicited,
            immediate: request.immediate,
            invalidate: (op == Op::SendInvalidate).then_some(key),
            written: !sends,
        })?;
    }
    Ok(())
}
