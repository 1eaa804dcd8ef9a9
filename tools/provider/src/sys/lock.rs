// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A lock that costs the data path one atomic operation, and a single-threaded queue's none.
//!
//! Programs that poll and post on one thread still create and destroy QPs on another. So the owner
//! only sets a flag, and whoever else comes pays for the barrier, with `membarrier`.

use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::{
        atomic::{compiler_fence, AtomicBool, Ordering},
        Mutex, TryLockError,
    },
    thread,
    time::Duration,
};

/// Releasing wakes nobody, so a waiter looks this often, and then between pauses.
const SPINS: u32 = 200;
const PAUSE: Duration = Duration::from_micros(20);

fn wait_until(done: impl Fn() -> bool) {
    if !(0..SPINS).any(|_| done()) {
        while !done() {
            thread::sleep(PAUSE);
        }
    }
}

/// While this holds, only the caller can end it, by starting a thread.
#[inline(always)]
fn is_only_thread() -> bool {
    #[cfg(target_env = "gnu")]
    {
        extern "C" {
            static __libc_single_threaded: AtomicBool;
        }
        // SAFETY: glibc defines it as a byte that is 0 or 1.
        unsafe { __libc_single_threaded.load(Ordering::Relaxed) }
    }
    #[cfg(not(target_env = "gnu"))]
    false
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: It touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Whether a queue's data path is used by one thread at a time.
#[derive(Clone, Copy, Default)]
pub struct Threading {
    single: bool,
}

impl Threading {
    /// # Safety
    ///
    /// No two threads may use [`Lock::own`] of the same lock at once.
    pub unsafe fn single() -> Self {
        let single = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        Self { single }
    }
}

pub struct Lock<T> {
    /// All waiters but one sleep here.
    queue: Mutex<()>,
    threading: Threading,
    /// The owner has the value, or is about to find it `wanted`.
    busy: AtomicBool,
    /// Anyone else has it, or waits for `busy` to end.
    wanted: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: Only one guard exists at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    flag: &'a AtomicBool,
}

impl<T> Lock<T> {
    pub fn new(value: T, threading: Threading) -> Self {
        Self {
            queue: Mutex::new(()),
            threading,
            busy: AtomicBool::new(false),
            wanted: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// For the data path.
    #[inline(always)]
    pub fn own(&self) -> Guard<'_, T> {
        if self.threading.single {
            self.busy.store(true, Ordering::Relaxed);
            // The other side's `membarrier` makes this a full fence when one is needed.
            compiler_fence(Ordering::SeqCst);
            if !self.wanted.load(Ordering::Acquire) {
                let (lock, flag) = (self, &self.busy);
                return Guard { lock, flag };
            }
            self.busy.store(false, Ordering::Release);
        }
        self.want()
    }

    /// For any thread.
    pub fn lock(&self) -> Guard<'_, T> {
        let guard = self.want();
        if self.threading.single {
            // It cannot fail once the process has registered.
            membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
            wait_until(|| !self.busy.load(Ordering::Acquire));
        }
        guard
    }

    #[inline(always)]
    fn want(&self) -> Guard<'_, T> {
        if is_only_thread() && !self.wanted.load(Ordering::Acquire) {
            self.wanted.store(true, Ordering::Relaxed);
        } else if self.wanted.swap(true, Ordering::Acquire) {
            self.contend();
        }
        let (lock, flag) = (self, &self.wanted);
        Guard { lock, flag }
    }

    #[cold]
    #[inline(never)]
    fn contend(&self) {
        let _first = self.queue.lock();
        let wanted = &self.wanted;
        wait_until(|| !wanted.load(Ordering::Relaxed) && !wanted.swap(true, Ordering::Acquire));
    }

    pub fn is_held(&self) -> bool {
        matches!(self.queue.try_lock(), Err(TryLockError::WouldBlock))
            || self.wanted.load(Ordering::Relaxed)
            || self.busy.load(Ordering::Relaxed)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: This is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: This is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.flag.store(false, Ordering::Release);
    }
}
