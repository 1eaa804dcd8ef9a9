// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whose turn it is.
//!
//! Only active QPs get turns. A QP is made active by a hint, a timer or a change of state. It
//! stops being so when it is blocked, and whatever unblocks it wakes it; or when it has been idle
//! for a while, and then its rings ask for a hint.

use super::{
    link::{Order, QpId},
    qp::{Link, State, Wait},
    timers::Timer,
    work::Feed,
    Engine,
};
use crate::timing::QP_WATCH;
use std::time::Instant;

/// A step ends after this many turns, or once this many bytes have moved.
const STEP_TURNS: usize = 256;
const STEP_BYTES: u32 = 512 << 10;
/// An idle QP keeps room for this many work requests.
pub const IDLE_ROOM: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Worked,
    /// Its rings are empty.
    Idle,
    /// New entries in its rings would make no difference.
    Blocked,
}

impl Engine {
    /// Makes a QP active.
    #[inline]
    pub(super) fn wake(&mut self, id: QpId) {
        if let Some(qp) = self.qps.get_mut(id).filter(|qp| !qp.listed) {
            qp.listed = true;
            self.active.push_back(id);
        }
    }

    /// Sets the clock, and acts on the timers that are due.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.now = now;
        while let Some(timer) = self.timers.pop(now) {
            match timer {
                Timer::Receive(id) => {
                    if let Some(qp) = self.qps.get_mut(id) {
                        qp.wait = Wait::Expired;
                    }
                    self.resume(id);
                }
                Timer::Retry(id) => self.give_up(id),
                Timer::Close(id) => self.abort_close(id),
                Timer::Delay(id) => {
                    if let Some(qp) = self.qps.get_mut(id) {
                        (qp.sq.delayed, qp.sq.feed) = (false, Feed::Hungry);
                    }
                    self.wake(id);
                }
                Timer::Flush(id) => self.wake(id),
                Timer::Moderation(cq) => self.cqs.notify(cq),
                Timer::Request(request) => self.expire(request),
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// Whether any QP is active.
    pub(crate) fn is_watching(&self) -> bool {
        !self.active.is_empty()
    }

    /// Whether events or notifications wait for room in their rings.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.cqs.due != 0 || self.waiting_events() > 0
    }

    /// Gives active QPs a turn each, and says whether any did some work.
    pub(crate) fn run(&mut self) -> bool {
        let (mut allowance, mut worked) = (STEP_BYTES, false);
        for _ in 0..self.active.len().min(STEP_TURNS) {
            let Some(id) = self.active.pop_front() else {
                break;
            };
            // It stays listed meanwhile, so that waking it does not queue it twice.
            let fetched = |engine: &Self| {
                engine
                    .qps
                    .get(id)
                    .map(|qp| (qp.sq.consumer.index(), qp.state))
            };
            let before = fetched(self);
            let mut turn = self.turn(id, &mut allowance).unwrap_or(Turn::Blocked);
            if fetched(self) != before {
                turn = Turn::Worked;
            }
            worked |= turn == Turn::Worked;
            if self.stays_active(id, turn) {
                self.active.push_back(id);
            }
            if allowance == 0 {
                break;
            }
        }
        worked
    }

    #[inline]
    fn turn(&mut self, id: QpId, allowance: &mut u32) -> Option<Turn> {
        let qp = self.qps.get_mut(id)?;
        // The hint may have been for a receive that is taken already, so this asks for another.
        if qp.wait == Wait::Waiting && qp.rq.consumer.park(&qp.memory.view(&self.dma)) != Ok(0) {
            self.resume(id);
        }
        let qp = self.qps.get_mut(id)?;
        match (qp.state, qp.link) {
            (State::Error, _) => Some(self.flush(id)),
            _ if !qp.sends() => None,
            _ if qp.sq.drained() => self.finish_close(id).and(None),
            _ if qp.sq.delayed => None,
            (_, Link::Local(peer)) => Some(self.carry(id, peer, allowance)),
            (State::Rts | State::Closing, Link::Tcp) => {
                let posted = qp.sq.consumer.pending(&qp.memory.view(&self.dma)) != Ok(0);
                let queued = qp.sq.is_queued();
                match qp.sq.feed {
                    Feed::Hungry if (posted && !qp.sq.is_at_limit()) || queued => {
                        qp.sq.feed = Feed::Pulling;
                        self.orders.push_back(Order::Kick(id));
                        None
                    }
                    Feed::Hungry if qp.state == State::Rts => Some(Turn::Idle),
                    _ => None,
                }
            }
            // A paired QP without its peer.
            _ => {
                let patience = qp.retries.for_peer();
                if self.ready_request(id).is_none() {
                    return Some(Turn::Idle);
                }
                self.timers.start(Timer::Retry(id), self.now + patience?);
                None
            }
        }
    }

    #[inline]
    fn stays_active(&mut self, id: QpId, turn: Turn) -> bool {
        let Some(qp) = self.qps.get_mut(id) else {
            return false;
        };
        qp.listed = match turn {
            Turn::Worked => {
                qp.last_work = self.now;
                true
            }
            Turn::Blocked => false,
            Turn::Idle if self.now < qp.last_work + QP_WATCH => true,
            Turn::Idle => {
                let memory = qp.memory.view(&self.dma);
                qp.sq.work.shrink_to(IDLE_ROOM);
                let sends = qp.sq.consumer.park(&memory);
                if qp.state == State::Error {
                    let receives = qp.srq.map_or(qp.rq.consumer.park(&memory), |_| Ok(0));
                    sends.unwrap_or(0) + receives.unwrap_or(0) > 0
                } else {
                    sends != Ok(0)
                }
            }
        };
        qp.listed
    }
}
