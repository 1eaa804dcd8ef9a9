// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The freedom that verbs give a card, used at random. A correct program sees only other timing.

use fastrand::Rng;
use std::time::{Duration, Instant};

/// The longest that a request waits before its source is read, and that results are held back.
const LONGEST: Duration = Duration::from_millis(2);
/// Of the requests that follow others at once, one in this many waits.
const IN_A_STREAM: u32 = 16;

pub struct Chaos {
    pub seed: u64,
    /// One for each choice, so that how often one is made does not shift the others.
    requests: Rng,
    results: Rng,
    turns: Rng,
    last_request: Option<Instant>,
    /// Until when results are held back.
    release: Option<Instant>,
}

/// Short pauses are as likely as long ones, on a scale of powers of two.
fn pause(random: &mut Rng) -> Duration {
    LONGEST.mul_f32(random.f32()) / (1 << random.u32(..4))
}

impl Chaos {
    pub fn new(seed: u64) -> Self {
        let mut source = Rng::with_seed(seed);
        Self {
            seed,
            requests: source.fork(),
            results: source.fork(),
            turns: source.fork(),
            last_request: None,
            release: None,
        }
    }

    /// How long a request waits before it starts.
    pub fn hesitation(&mut self, now: Instant) -> Duration {
        let follows = self.last_request.replace(now) == Some(now);
        let (dice, time) = (self.requests.u32(..), pause(&mut self.requests));
        time * u32::from(dice % if follows { IN_A_STREAM } else { 2 } == 0)
    }

    /// Whether the completions and events that wait are to wait on.
    pub fn holds_results(&mut self, now: Instant) -> bool {
        let release = *self
            .release
            .get_or_insert_with(|| match self.results.bool() {
                true => now + pause(&mut self.results),
                false => now,
            });
        self.release = Some(release).filter(|release| now < *release);
        self.release.is_some()
    }

    /// Whether one CQ is left behind when the others show their completions.
    pub fn skips_cq(&mut self) -> bool {
        self.results.u32(..4) == 0
    }

    /// Picks one of so many QPs to go first.
    pub fn pick(&mut self, count: usize) -> usize {
        self.turns.usize(..count.max(1))
    }
}
