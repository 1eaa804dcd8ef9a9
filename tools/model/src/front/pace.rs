// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the engine waits for the guest's next request, when it may have no core of its own.
//!
//! Spinning is fastest while the guest's CPU runs on another core, and only delays it on the same
//! one. The engine cannot see which is the case, so it goes by how its waits have ended.

use std::time::{Duration, Instant};

/// After its last work the engine polls for this long without giving way.
const SPIN: Duration = Duration::from_micros(6);
/// A yield that takes this long has lost the core to a thread that does not yield in turn.
const LOST_CORE: Duration = Duration::from_micros(200);
/// For this long after that the engine naps instead: a thread that wakes gets the core sooner.
const CROWDED: Duration = Duration::from_millis(100);
/// A shorter nap is over before the thread that it makes way for has run.
const SHORT_NAP: Duration = Duration::from_micros(14);
/// Work that comes only during naps, this often in a row, comes from the engine's own core.
const MISSES: u32 = 8;
/// Then the guest gets time for a whole request.
const LONG_NAP: Duration = Duration::from_micros(30);
/// Naps grow to this, since each one that ends takes the core from the guest for a moment.
const LONGEST_NAP: Duration = Duration::from_micros(80);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Spin,
    Yield,
    Nap(Duration),
}

pub struct Pace {
    worked: Instant,
    crowded_until: Instant,
    /// The latest wait since the last work.
    waited: Option<Wait>,
    misses: u32,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            worked: now,
            crowded_until: now,
            waited: None,
            misses: 0,
        }
    }

    /// Notes that a step found work.
    pub fn worked(&mut self, now: Instant) {
        self.worked = now;
        match self.waited.take() {
            Some(Wait::Spin) => self.misses = 0,
            Some(Wait::Nap(_)) => self.misses = self.misses.saturating_add(1),
            Some(Wait::Yield) | None => {}
        }
    }

    /// What to do after a step that found none.
    pub fn idle(&mut self, now: Instant) -> Wait {
        let wait = match self.waited {
            _ if now < self.worked + SPIN => Wait::Spin,
            _ if now >= self.crowded_until => Wait::Yield,
            Some(Wait::Nap(last)) => Wait::Nap((last * 3 / 2).min(LONGEST_NAP)),
            _ if self.misses >= MISSES => Wait::Nap(LONG_NAP),
            _ => Wait::Nap(SHORT_NAP),
        };
        *self.waited.insert(wait)
    }

    pub fn yielded(&mut self, from: Instant, until: Instant) {
        if until - from > LOST_CORE {
            self.crowded_until = until + CROWDED;
        }
    }

    /// The work that ends a sleep tells nothing about cores.
    pub fn slept(&mut self) {
        self.waited = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pace that has just lost its core, and the time at which it got it back.
    fn crowded() -> (Pace, Instant) {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        let now = start + 2 * LOST_CORE;
        pace.yielded(start, now);
        (pace, now)
    }

    #[test]
    fn with_a_core_of_its_own_it_never_naps() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        assert_eq!(pace.idle(start), Wait::Spin);
        assert_eq!(pace.idle(start + SPIN), Wait::Yield);
        pace.yielded(start + SPIN, start + 2 * SPIN);
        assert_eq!(pace.idle(start + 2 * SPIN), Wait::Yield);
    }

    #[test]
    fn naps_grow_to_a_bound_and_end_with_the_crowd() {
        let (mut pace, now) = crowded();
        let naps: Vec<_> = (0..10).map(|_| pace.idle(now)).collect();
        assert_eq!(naps[..2], [SHORT_NAP, SHORT_NAP * 3 / 2].map(Wait::Nap));
        assert_eq!(naps[9], Wait::Nap(LONGEST_NAP));
        assert_eq!(pace.idle(now + CROWDED), Wait::Yield);
    }

    #[test]
    fn naps_start_long_until_spinning_finds_work_again() {
        let (mut pace, mut now) = crowded();
        for _ in 0..MISSES {
            assert_eq!(pace.idle(now), Wait::Nap(SHORT_NAP));
            pace.worked(now);
            now += SPIN;
        }
        assert_eq!(pace.idle(now), Wait::Nap(LONG_NAP));
        pace.worked(now);
        assert_eq!(pace.idle(now), Wait::Spin);
        pace.worked(now);
        assert_eq!(pace.idle(now + SPIN), Wait::Nap(SHORT_NAP));
    }
}
