// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Noticing that a signal or a debugger has stopped a model or QEMU, and that it has gone on.

use std::time::{Duration, Instant};

/// Shorter stops are not reported. `strace` makes many.
const MIN_STOP: Duration = Duration::from_secs(1);
/// A guest's watchdogs have fired by this long after it has thawed.
const AFTERMATH: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
pub enum Change {
    Stopped,
    Continued { after: Duration },
}

#[derive(Default)]
pub struct Stops {
    since: Option<Instant>,
    reported: bool,
    continued: Option<Instant>,
}

impl Stops {
    /// Takes the process's state at the time `now`, and returns what is worth reporting.
    pub fn update(&mut self, stopped: bool, now: Instant) -> Option<Change> {
        if stopped {
            let since = *self.since.get_or_insert(now);
            let report = !self.reported && now - since >= MIN_STOP;
            self.reported |= report;
            return report.then_some(Change::Stopped);
        }
        let after = now - self.since.take()?;
        std::mem::take(&mut self.reported).then(|| {
            self.continued = Some(now);
            Change::Continued { after }
        })
    }

    /// Whether a stop accounts for a stall that the guest's kernel reports at the time `now`.
    pub fn explain_stall(&self, now: Instant) -> bool {
        self.reported || self.continued.is_some_and(|then| now - then < AFTERMATH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |milliseconds| start + Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_stop_is_reported_once_and_explains_stalls_for_a_while() {
        let (at, mut stops) = (clock(), Stops::default());
        assert_eq!(stops.update(true, at(0)), None);
        assert_eq!(stops.update(true, at(1_000)), Some(Change::Stopped));
        assert_eq!(stops.update(true, at(59_000)), None);
        assert!(stops.explain_stall(at(59_000)));
        let after = Duration::from_secs(60);
        let continued = Some(Change::Continued { after });
        assert_eq!(stops.update(false, at(60_000)), continued);
        assert_eq!(stops.update(false, at(61_000)), None);
        assert!(stops.explain_stall(at(74_000)));
        assert!(!stops.explain_stall(at(76_000)));
    }

    #[test]
    fn short_stops_are_not_reported_and_explain_nothing() {
        let (at, mut stops) = (clock(), Stops::default());
        for tenth in 0..100 {
            let now = at(tenth * 100);
            assert_eq!(stops.update(tenth % 5 != 0, now), None);
            assert!(!stops.explain_stall(now));
        }
    }
}
