// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is needed to destroy objects in a forked child.
//!
//! A child shares the rings and the kernel's objects with its parent, and has a copy of the rest.
//! Either process may go on using a QP, CQ or SRQ, but not both. Both may use the context, and either
//! may destroy any object.

use crate::sys::{Guard, Lock, Threading};
use std::{
    process,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

/// The process that made an object.
pub struct Creator(u32);

impl Creator {
    pub fn current() -> Self {
        Self(process::id())
    }

    /// This is a system call.
    pub fn is_current(&self) -> bool {
        self.0 == process::id()
    }
}

/// A mutex that a thread of the parent may have held at the fork. The child lacks that thread, so
/// there it stays locked.
pub struct ForkMutex<T> {
    lock: Lock<T>,
    /// The last wait timed out, so the next need not be as long.
    timed_out: AtomicBool,
}

impl<T> ForkMutex<T> {
    const TIMEOUT: Duration = Duration::from_secs(1);

    pub fn new(value: T, threading: Threading) -> Self {
        Self {
            lock: Lock::new(value, threading),
            timed_out: AtomicBool::new(false),
        }
    }

    /// For the data path.
    #[inline(always)]
    pub fn own(&self) -> Guard<'_, T> {
        self.lock.own()
    }

    pub fn lock(&self) -> Guard<'_, T> {
        self.lock.lock()
    }

    /// Whether it stays locked for so long that its holder must be gone.
    pub fn is_stuck(&self) -> bool {
        let start = Instant::now();
        let stuck = loop {
            if !self.lock.is_held() {
                break false;
            }
            if self.timed_out.load(Ordering::Relaxed) || start.elapsed() > Self::TIMEOUT {
                break true;
            }
            thread::sleep(Self::TIMEOUT / 1000);
        };
        self.timed_out.store(stuck, Ordering::Relaxed);
        stuck
    }
}
