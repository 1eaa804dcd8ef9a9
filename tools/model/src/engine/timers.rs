// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Deadlines.

use super::link::QpId;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// A message has waited long enough for this QP's receive.
    Receive(QpId),
    /// A paired QP has waited long enough for its peer.
    Retry(QpId),
    Close(QpId),
    /// An injected delay of this QP's work is over.
    Delay(QpId),
    /// There may be room for this QP's flushes.
    Flush(QpId),
    /// This CQ's held notification is due.
    Moderation(u32),
    /// This connection request expires.
    Request(u32),
}

#[derive(Default)]
pub struct Timers {
    queue: BTreeSet<(Instant, Timer)>,
    due: BTreeMap<Timer, Instant>,
}

impl Timers {
    /// Starts a timer, unless it runs already.
    pub fn start(&mut self, timer: Timer, due: Instant) {
        let due = *self.due.entry(timer).or_insert(due);
        self.queue.insert((due, timer));
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(due) = self.due.remove(&timer) {
            self.queue.remove(&(due, timer));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.queue.first().map(|(due, _)| *due)
    }

    pub fn pop(&mut self, now: Instant) -> Option<Timer> {
        let (_, timer) = *self.queue.first().filter(|(due, _)| *due <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}
