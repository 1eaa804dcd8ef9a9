// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whose turn it is, and when: the run list and the timer queue.
//!
//! Only QPs on the run list get turns. A hint, a timer or a change of state puts a QP there. It
//! leaves when it is blocked, and whatever unblocks it wakes it; or when it has been idle for a
//! while, and then its rings ask for a hint.

use crate::{table::PerQp, QpId};
use smart_default::SmartDefault;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

/// How a QP's turn went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It has moved this many bytes.
    Worked(u32),
    /// Its rings are empty.
    Idle,
    /// New entries in its rings would make no difference.
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Gives this QP a turn, in which it checks its deadlines and sets the timer again.
    Qp(QpId),
    /// The same for a transport's connection.
    Connection(usize),
    /// This CQ's held notification is due.
    Moderation(u32),
    /// This connection request expires.
    Request(u32),
    /// Peers that did not answer, or a port that had no room, are tried again.
    Retry,
    /// A packet that a bad network has held back is due.
    Held,
}

#[derive(SmartDefault)]
pub struct Schedule {
    /// When the clock of completion entries was zero.
    #[default(Instant::now())]
    pub epoch: Instant,
    #[default(Instant::now())]
    pub now: Instant,
    /// That clock, in nanoseconds.
    pub clock: u64,
    /// Whether rings that have lately had work are polled. If not, they ask for a hint at once.
    #[default(true)]
    pub watching: bool,
    /// The QPs that have failed by themselves, and have yet to be taken off their transports.
    pub failed: VecDeque<QpId>,
    run_list: VecDeque<QpId>,
    listed: PerQp<bool>,
    timers: BTreeSet<(Instant, Timer)>,
    due: BTreeMap<Timer, Instant>,
}

impl Schedule {
    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
        self.clock = now.saturating_duration_since(self.epoch).as_nanos() as u64;
    }

    #[inline]
    pub fn wake(&mut self, id: QpId) {
        if !std::mem::replace(self.listed.of(id), true) {
            self.run_list.push_back(id);
        }
    }

    /// The length of the run list.
    pub fn awake(&self) -> usize {
        self.run_list.len()
    }

    #[inline]
    pub fn next_turn(&mut self) -> Option<QpId> {
        let id = self.run_list.pop_front()?;
        *self.listed.of(id) = false;
        Some(id)
    }

    /// Has the QP at this place in the run list go first, and those before it last.
    pub fn rotate(&mut self, place: usize) {
        self.run_list.rotate_left(place);
    }

    pub fn forget(&mut self, id: QpId) {
        self.cancel(Timer::Qp(id));
        if std::mem::take(self.listed.of(id)) {
            self.run_list.retain(|other| *other != id);
        }
    }

    /// Starts a timer, unless it is due earlier already.
    pub fn start(&mut self, timer: Timer, due: Instant) {
        if self.due.get(&timer).is_none_or(|set| due < *set) {
            self.cancel(timer);
            self.due.insert(timer, due);
            self.timers.insert((due, timer));
        }
    }

    /// Whether a QP's deadline has passed. If not, the QP gets a turn by then.
    pub fn has_passed(&mut self, id: QpId, deadline: Instant) -> bool {
        if self.now < deadline {
            self.start(Timer::Qp(id), deadline);
        }
        self.now >= deadline
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(due) = self.due.remove(&timer) {
            self.timers.remove(&(due, timer));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn next_expired(&mut self) -> Option<Timer> {
        let (_, timer) = *self.timers.first().filter(|(due, _)| *due <= self.now)?;
        self.cancel(timer);
        Some(timer)
    }
}
