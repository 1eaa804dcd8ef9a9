// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Waiting, never for ever.

use std::{
    os::fd::RawFd,
    thread,
    time::{Duration, Instant},
};

/// How long to wait for something that must happen. Emulated guests on a busy host are slow.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for something that must not.
pub const QUIET_TIME: Duration = Duration::from_millis(40);

/// Tries until there is a result. It backs off, as the peer and the adapter may need this core.
#[track_caller]
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    if let Some(result) = attempt() {
        return result;
    }
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if let Some(result) = attempt() {
            return result;
        }
        assert!(waited < TIMEOUT, "timed out waiting for {what}");
        thread::sleep((waited / 4).min(Duration::from_millis(10)));
    }
}

/// Waits until one of the descriptors can be read, and says which can. Negative ones never can.
pub fn readable<const N: usize>(fds: [RawFd; N], timeout: Duration) -> [bool; N] {
    let mut polls = fds.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    // SAFETY: `polls` has `N` elements.
    unsafe { libc::poll(polls.as_mut_ptr(), N as _, timeout.as_millis() as _) };
    polls.map(|poll| poll.revents != 0)
}
