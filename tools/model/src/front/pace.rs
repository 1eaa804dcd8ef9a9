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
/// For this long after that the engine sleeps briefly (naps), which gets it the core back sooner.
const CROWDED: Duration = Duration::from_millis(100);
/// A shorter nap would end before another thread had been scheduled.
const SHORT_NAP: Duration = Duration::from_micros(14);
/// If work arrives only during naps this often in a row, the guest shares the engine's core.
const MISSES: u32 = 8;
/// Naps then start at this, which lets the guest post a whole request.
const LONG_NAP: Duration = Duration::from_micros(30);
/// Naps grow to this, since each one that ends takes the core from the guest for a moment.
const LONGEST_NAP: Duration = Duration::from_micros(80);
/// A change of core costs as much as a few naps, so one that did not help is not repeated sooner.
const SETTLE: Duration = Duration::from_millis(2);
/// For this long after a completion interrupt the guest is taken to wait for those, not to poll.
const INTERRUPTS: Duration = Duration::from_millis(5);
/// Such a guest gains more from CPU time than from a quick answer, so naps may grow to this.
const LONGEST_IRQ_NAP: Duration = Duration::from_micros(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Spin,
    Yield,
    Nap(Duration),
    /// Go on polling on another core.
    Move,
}

pub struct Pace {
    worked: Instant,
    crowded_until: Instant,
    /// The latest wait since the last work.
    waited: Option<Wait>,
    misses: u32,
    settled_at: Instant,
    interrupts_until: Instant,
    /// The length of naps while the guest waits for interrupts.
    irq_nap: Duration,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            worked: now,
            crowded_until: now,
            waited: None,
            misses: 0,
            settled_at: now,
            interrupts_until: now,
            irq_nap: SHORT_NAP,
        }
    }

    /// Notes that a step found work.
    pub fn worked(&mut self, now: Instant) {
        self.worked = now;
        match self.waited.take() {
            Some(Wait::Spin) => self.misses = 0,
            Some(Wait::Nap(_)) => self.misses = self.misses.saturating_add(1),
            Some(Wait::Yield | Wait::Move) | None => {}
        }
    }

    /// Notes that a completion vector was raised.
    pub fn interrupted(&mut self, now: Instant) {
        self.interrupts_until = now + INTERRUPTS;
    }

    /// What to do after a step that found no work. With `peers`, other cores may be theirs, and
    /// moving there would only hold them up.
    pub fn idle(&mut self, now: Instant, peers: bool) -> Wait {
        let wait = match self.waited {
            last if now < self.crowded_until.min(self.interrupts_until) => {
                // This settles where one nap in four finds nothing.
                let next = match last {
                    Some(Wait::Nap(_)) => self.irq_nap * 3 / 2,
                    _ => self.irq_nap * 7 / 8,
                };
                self.irq_nap = next.clamp(SHORT_NAP, LONGEST_IRQ_NAP);
                self.misses = 0;
                Wait::Nap(self.irq_nap)
            }
            None if self.misses >= MISSES && !peers && now >= self.settled_at => {
                (self.misses, self.settled_at) = (0, now + SETTLE);
                Wait::Move
            }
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

    /// Notes a full sleep. The work that ends it does not show which core the guest is on.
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
        assert_eq!(pace.idle(start, false), Wait::Spin);
        assert_eq!(pace.idle(start + SPIN, false), Wait::Yield);
        pace.yielded(start + SPIN, start + 2 * SPIN);
        assert_eq!(pace.idle(start + 2 * SPIN, false), Wait::Yield);
    }

    #[test]
    fn naps_grow_to_a_bound_and_end_with_the_crowd() {
        let (mut pace, now) = crowded();
        let naps: Vec<_> = (0..10).map(|_| pace.idle(now, false)).collect();
        assert_eq!(naps[..2], [SHORT_NAP, SHORT_NAP * 3 / 2].map(Wait::Nap));
        assert_eq!(naps[9], Wait::Nap(LONGEST_NAP));
        assert_eq!(pace.idle(now + CROWDED, false), Wait::Yield);
    }

    /// Work comes only during naps, until the pace concludes that it shares the guest's core.
    fn miss(pace: &mut Pace, now: &mut Instant) {
        for _ in 0..MISSES {
            assert_eq!(pace.idle(*now, false), Wait::Nap(SHORT_NAP));
            pace.worked(*now);
            *now += SPIN;
        }
    }

    #[test]
    fn it_leaves_the_guests_core_but_not_twice_in_a_row() {
        let (mut pace, mut now) = crowded();
        miss(&mut pace, &mut now);
        assert_eq!(pace.idle(now, false), Wait::Move);
        miss(&mut pace, &mut now);
        assert_eq!(pace.idle(now, false), Wait::Nap(LONG_NAP));
        pace.worked(now);
        assert_eq!(pace.idle(now + SETTLE, false), Wait::Move);
    }

    #[test]
    fn among_interrupts_naps_follow_the_guests_speed() {
        let (mut pace, now) = crowded();
        pace.interrupted(now);
        let slow = (0..10).map(|_| pace.idle(now, false)).last();
        assert_eq!(slow, Some(Wait::Nap(LONGEST_IRQ_NAP)));
        let fast = (0..30).fold(None, |_, _| {
            pace.worked(now);
            Some(pace.idle(now, false))
        });
        assert_eq!(fast, Some(Wait::Nap(SHORT_NAP)));
        pace.interrupted(now + CROWDED);
        assert_eq!(pace.idle(now + CROWDED, false), Wait::Yield);
    }

    #[test]
    fn with_peers_naps_start_long_until_spinning_finds_work_again() {
        let (mut pace, mut now) = crowded();
        miss(&mut pace, &mut now);
        assert_eq!(pace.idle(now, true), Wait::Nap(LONG_NAP));
        pace.worked(now);
        assert_eq!(pace.idle(now, true), Wait::Spin);
        pace.worked(now);
        assert_eq!(pace.idle(now + SPIN, true), Wait::Nap(SHORT_NAP));
    }
}
