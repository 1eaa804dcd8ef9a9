// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How long the TCP link waits for things.

use std::time::Duration;

/// For TCP's handshake.
pub const CONNECT: Duration = Duration::from_secs(10);
/// For the MPA request of a peer that has connected.
pub const REQUEST: Duration = Duration::from_secs(10);
/// For the MPA reply. It outlasts the time that an rnic responder gives its consumer.
pub const REPLY: Duration = Duration::from_secs(35);
/// For the ready-to-receive message, or for the greeting that answers it.
pub const OPENING: Duration = Duration::from_secs(10);
/// Before the ready-to-receive message is first repeated. The time doubles, up to [`OPENING`].
pub const REMINDER: Duration = Duration::from_millis(4);
/// For any sign of life from the peer.
pub const SILENCE: Duration = Duration::from_secs(30);
/// Between two looks for one, while the peer owes something.
pub(super) const PROBE: Duration = Duration::from_millis(500);
/// Between two signs of life to a peer whose messages wait for receives.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// For the last bytes of a connection that has ended.
pub const LINGER: Duration = Duration::from_secs(5);
/// For the receives of messages that came before a reset.
pub const AFTER_RESET: Duration = Duration::from_secs(1);
/// The shortest and the longest pause before another try at something that gives no event.
const RETRY: (Duration, Duration) = (Duration::from_millis(2), Duration::from_secs(1));

/// The pause before the next try, when earlier ones have taken `elapsed`.
pub(super) fn pause(elapsed: Duration) -> Duration {
    (elapsed / 4).clamp(RETRY.0, RETRY.1)
}
