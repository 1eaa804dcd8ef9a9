// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A lock that costs the data path of a single-threaded queue no atomic operation.
//!
//! Programs that poll and post on one thread still create and destroy QPs on another. So the owner
//! only sets a flag, and whoever else comes pays for the barrier, with `membarrier`.

use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::{
        atomic::{compiler_fence, AtomicBool, Ordering},
        Mutex, MutexGuard, PoisonError, TryLockError,
    },
    thread,
};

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
    /// It cannot be poisoned, as a panic would abort at the C boundary.
    mutex: Mutex<()>,
    threading: Threading,
    /// The owner has the value, or is about to find it `wanted`.
    busy: AtomicBool,
    /// The holder of the mutex has it, or waits for `busy` to end.
    wanted: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: Only one guard exists at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    flag: &'a AtomicBool,
    _mutex: Option<MutexGuard<'a, ()>>,
}

impl<T> Lock<T> {
    pub fn new(value: T, threading: Threading) -> Self {
        Self {
            mutex: Mutex::new(()),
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
                return Guard {
                    lock: self,
                    flag: &self.busy,
                    _mutex: None,
                };
            }
            self.busy.store(false, Ordering::Release);
        }
        self.take_mutex()
    }

    /// For any thread.
    pub fn lock(&self) -> Guard<'_, T> {
        let guard = self.take_mutex();
        if self.threading.single {
            self.wanted.store(true, Ordering::Relaxed);
            // It cannot fail once the process has registered.
            membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
            while self.busy.load(Ordering::Acquire) {
                thread::yield_now();
            }
        }
        guard
    }

    #[inline(always)]
    fn take_mutex(&self) -> Guard<'_, T> {
        Guard {
            lock: self,
            flag: &self.wanted,
            _mutex: Some(self.mutex.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    pub fn is_held(&self) -> bool {
        matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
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
