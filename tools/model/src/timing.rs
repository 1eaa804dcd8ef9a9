// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How long the adapter waits for things.

use std::time::Duration;

/// The adapter polls for this long after its last work, then sleeps.
pub const WATCH: Duration = Duration::from_millis(1);
/// A QP is polled for this long after its own last work.
pub const QP_WATCH: Duration = Duration::from_micros(250);
/// A message waits this long for a receive, unless its QP is paired.
pub const RECEIVE_WAIT: Duration = Duration::from_secs(10);
/// An orderly close that takes longer is aborted.
pub const CLOSE: Duration = Duration::from_secs(5);
/// A connection request expires after this long without a decision.
pub const REQUEST: Duration = Duration::from_secs(30);
/// The least that a paired or RoCE QP waits for its peer, over all its tries. InfiniBand's usual
/// values are too short for emulated machines.
pub const RETRY_FLOOR: Duration = Duration::from_secs(3);
/// The least that a paired QP waits for its peer to post a receive, if it retries at all.
pub const RNR_FLOOR: Duration = Duration::from_millis(250);
/// When the Ethernet port has had no room for this long, what QPs send counts as lost.
pub const LINK_STUCK: Duration = Duration::from_secs(1);
/// A QP keeps its bursts short for this long after a fault in a region that keeps losing pages.
/// It outlasts the longest RNR delay.
pub const SHORT_BURSTS: Duration = Duration::from_secs(1);
/// The first and the longest pause before another look at a full ring.
pub const FULL_RING: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(50));

/// Pauses that double while a ring stays full.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    micros: u32,
}

impl Backoff {
    /// The next pause. They start anew if the ring has taken anything since the last.
    pub(crate) fn pause(&mut self, progress: bool) -> Duration {
        let doubled = if progress { 0 } else { self.micros * 2 };
        let pause = Duration::from_micros(doubled.into()).clamp(FULL_RING.0, FULL_RING.1);
        self.micros = pause.as_micros() as u32;
        pause
    }
}
