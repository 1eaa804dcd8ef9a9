// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device with a clock and interrupt lines, and the lock around them.

use nix::sys::eventfd::{EfdFlags, EventFd};
use rnic_model::{Activity, Device};
use rnic_wr::regs::MSIX_VECTORS;
use std::{
    fs::File,
    io::{self, Write as _},
    mem,
    sync::{
        atomic::{AtomicUsize, Ordering},
        Mutex, PoisonError,
    },
    thread,
    time::{Duration, Instant},
};

/// The engine steps at least this often, so a much longer gap means that the process was stopped.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const STOPPED: Duration = Duration::from_secs(3);

pub struct State {
    pub device: Device,
    /// An eventfd for each MSI-X vector.
    pub vectors: [Option<File>; MSIX_VECTORS],
    /// The vectors that have been raised since the engine last looked, a bit each.
    pub raised: u64,
    last_step: Instant,
    /// The device's clock leaves this out, so that a stop does not run out its timers.
    stopped_for: Duration,
}

impl State {
    pub fn step(&mut self, now: Instant) -> Activity {
        let gap = now - mem::replace(&mut self.last_step, now);
        if gap >= STOPPED {
            tracing::warn!(
                "the model was stopped, or got no CPU, for {} s",
                gap.as_secs()
            );
            self.stopped_for += gap - LONGEST_SLEEP;
        }
        match self.device.step(now - self.stopped_for) {
            Activity::Asleep(Some(until)) => Activity::Asleep(Some(until + self.stopped_for)),
            other => other,
        }
    }

    fn interrupt(&mut self) {
        let mut raised = self.device.take_interrupts();
        self.raised |= raised;
        while raised != 0 {
            if let Some(vector) = &mut self.vectors[raised.trailing_zeros() as usize] {
                // It fails only when the count is full, and then an interrupt is pending.
                let _ = vector.write(&1u64.to_ne_bytes());
            }
            raised &= raised - 1;
        }
    }
}

pub struct Machine {
    state: Mutex<State>,
    /// Other threads that want the lock, which the engine would otherwise take again at once.
    contenders: AtomicUsize,
    /// Readable when another thread has had the device.
    pub touched: EventFd,
}

impl Machine {
    pub fn new(device: Device) -> io::Result<Self> {
        Ok(Self {
            state: Mutex::new(State {
                device,
                vectors: std::array::from_fn(|_| None),
                raised: 0,
                last_step: Instant::now(),
                stopped_for: Duration::ZERO,
            }),
            contenders: AtomicUsize::new(0),
            touched: EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?,
        })
    }

    fn locked<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        // A panic ends the process, which needs the lock on its way out.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let result = access(&mut state);
        state.interrupt();
        result
    }

    /// Gives the engine's thread the device, after any other that waits for it.
    pub fn with<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        while self.contenders.load(Ordering::Relaxed) > 0 {
            thread::yield_now();
        }
        self.locked(access)
    }

    /// Gives another thread the device between two steps, and has the engine look at the result.
    pub fn interpose<T>(&self, access: impl FnOnce(&mut Device) -> T) -> T {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let result = self.locked(|state| {
            self.contenders.fetch_sub(1, Ordering::Relaxed);
            access(&mut state.device)
        });
        let _ = self.touched.write(1);
        result
    }
}
