// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device with a clock, interrupt lines, and the loop that steps it.

use super::pace::{Pace, Wait};
use nix::{
    errno::Errno,
    poll::{ppoll, PollFd, PollFlags},
    sched::{sched_getaffinity, sched_getcpu, sched_setaffinity},
    sys::{
        eventfd::{EfdFlags, EventFd},
        prctl,
    },
    unistd::Pid,
};
use rnic_model::{timing::WATCH, Activity, Device, Space};
use rnic_wr::regs::{Health, MSIX_VECTORS};
use std::{
    fs::File,
    io::{self, Write as _},
    mem,
    os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, RawFd},
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc, Mutex, MutexGuard, PoisonError,
    },
    thread,
    time::{Duration, Instant},
};

/// The engine steps at least this often, so a much longer gap means that the process was stopped.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const STOPPED: Duration = Duration::from_secs(3);
const QUEUED_DOORBELLS: usize = 1024;

pub struct State {
    pub device: Device,
    /// An eventfd for each MSI-X vector.
    pub vectors: [Option<File>; MSIX_VECTORS],
    doorbells: mpsc::Receiver<(u64, [u8; 4])>,
    last_step: Instant,
    /// The device's clock leaves this out, so that a stop does not run out its timers.
    stopped_for: Duration,
    /// The engine's thread has to be woken.
    asleep: bool,
    /// A completion vector has been raised since the engine's thread last looked.
    notified: bool,
}

impl State {
    pub fn step(&mut self) -> Activity {
        let now = Instant::now();
        let gap = now - mem::replace(&mut self.last_step, now);
        if gap >= STOPPED {
            tracing::warn!(
                "the model was stopped, or got no CPU, for {} s",
                gap.as_secs()
            );
            self.stopped_for += gap - LONGEST_SLEEP;
        }
        self.take_doorbells();
        let activity = self.device.step(now - self.stopped_for);
        self.interrupt();
        activity
    }

    fn take_doorbells(&mut self) {
        for (offset, word) in self.doorbells.try_iter().take(QUEUED_DOORBELLS) {
            self.device.write(Space::Doorbells, offset, &word);
        }
    }

    fn interrupt(&mut self) {
        let mut raised = self.device.take_interrupts();
        self.notified |= raised > 1;
        while raised != 0 {
            if let Some(vector) = &mut self.vectors[raised.trailing_zeros() as usize] {
                // It fails only when the count is full, and then an interrupt is pending.
                let _ = vector.write(&1u64.to_ne_bytes());
            }
            raised &= raised - 1;
        }
    }
}

/// Every step holds the lock, as does every access but a doorbell. So a reset or an unmapping has
/// taken effect by the time that it is acknowledged.
pub struct Machine {
    state: Mutex<State>,
    /// Threads that want the lock, which the engine would otherwise take again at once.
    contenders: AtomicUsize,
    doorbells: mpsc::SyncSender<(u64, [u8; 4])>,
    wake: EventFd,
}

impl Machine {
    pub fn new(device: Device) -> io::Result<Self> {
        let (doorbells, queued) = mpsc::sync_channel(QUEUED_DOORBELLS);
        Ok(Self {
            state: Mutex::new(State {
                device,
                vectors: std::array::from_fn(|_| None),
                doorbells: queued,
                last_step: Instant::now(),
                stopped_for: Duration::ZERO,
                asleep: false,
                notified: false,
            }),
            contenders: AtomicUsize::new(0),
            doorbells,
            wake: EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?,
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        // A panic ends the process, which needs the lock on its way out.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives another thread the device between two steps, and has the engine look at the result.
    pub fn with<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let mut state = self.lock();
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        state.take_doorbells();
        let result = access(&mut state);
        state.interrupt();
        let wake = state.device.health() == Health::RUNNING && mem::take(&mut state.asleep);
        drop(state);
        if wake {
            let _ = self.wake.write(1);
        }
        result
    }

    /// Leaves a doorbell for the next step or access, without holding up the engine.
    pub fn queue_doorbell(&self, offset: u64, word: [u8; 4]) {
        while self.doorbells.try_send((offset, word)).is_err() {
            self.with(|_| ());
        }
    }

    /// Sees to it that the queued doorbells get a step. Doing it on this thread is quicker than
    /// waking the engine's, but happens only from `next_step` on: a context that follows the
    /// protocol rings at most once in [`WATCH`], and one that does not must not cause more steps.
    pub fn flush_doorbells(&self, next_step: &mut Instant) {
        if Instant::now() < *next_step {
            let _ = self.wake.write(1);
        } else {
            self.with(State::step);
            *next_step = Instant::now() + WATCH;
        }
    }

    /// The engine's thread.
    pub fn run(&self) -> io::Result<()> {
        // The default slack is longer than a nap.
        prctl::set_timerslack(1000)?;
        let mut pace = Pace::new(Instant::now());
        loop {
            while self.contenders.load(Ordering::Relaxed) > 0 {
                thread::yield_now();
            }
            let mut state = self.lock();
            let activity = state.step();
            let net = state.device.net_fd().map(|fd| fd.as_raw_fd());
            let (peers, stopped_for) = (state.device.has_peers(), state.stopped_for);
            let notified = mem::take(&mut state.notified);
            state.asleep = matches!(activity, Activity::Asleep(_));
            drop(state);

            let now = Instant::now();
            if notified {
                pace.interrupted(now);
            }
            match activity {
                Activity::Busy => pace.worked(now),
                Activity::Polling => match pace.idle(now, peers) {
                    Wait::Spin => std::hint::spin_loop(),
                    Wait::Yield => {
                        thread::yield_now();
                        pace.yielded(now, Instant::now());
                    }
                    // It fails where there is no other core.
                    Wait::Move => _ = change_core(),
                    Wait::Nap(length) => self.sleep(net, length)?,
                },
                Activity::Asleep(until) => {
                    pace.slept();
                    let left = until.map_or(LONGEST_SLEEP, |until| until + stopped_for - now);
                    self.sleep(net, left.min(LONGEST_SLEEP))?;
                }
            }
        }
    }

    fn sleep(&self, net: Option<RawFd>, timeout: Duration) -> nix::Result<()> {
        // SAFETY: The descriptor stays open for as long as the device exists.
        let net = net.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let wake = self.wake.as_fd();
        let mut fds = [wake, net.unwrap_or(wake)].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match ppoll(&mut fds, Some(timeout.into()), None) {
            Ok(_) if fds[0].any() == Some(true) => self.wake.read().map(drop),
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Moves this thread to another of the cores that it may use, without tying it there.
fn change_core() -> nix::Result<()> {
    let this = Pid::from_raw(0);
    let allowed = sched_getaffinity(this)?;
    let mut others = allowed;
    others.unset(sched_getcpu()?)?;
    sched_setaffinity(this, &others)?;
    sched_setaffinity(this, &allowed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::front::sandbox;

    #[test]
    fn a_confined_thread_changes_core_and_keeps_its_choice_of_cores() {
        let confined = thread::spawn(|| {
            let cores = || sched_getaffinity(Pid::from_raw(0)).unwrap();
            let before = cores();
            let count = (0..nix::sched::CpuSet::count()).filter(|&n| before.is_set(n) == Ok(true));
            let several = count.count() > 1;
            sandbox::confine_model(&rnic_model::Config::new([2; 6])).unwrap();
            assert_eq!(change_core().is_ok(), several);
            assert_eq!(cores(), before);
        });
        confined.join().unwrap();
    }
}
