// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device with a clock, interrupt lines, and the loop that steps it.

use super::pace::{Pace, Wait};
use nix::{
    sched::{sched_getaffinity, sched_getcpu, sched_setaffinity},
    unistd::Pid,
};
use rnic_model::{Activity, Device};
use rnic_wr::regs::{Health, MSIX_VECTORS};
use std::{
    fs::File,
    io::{self, Write as _},
    os::fd::{AsRawFd as _, RawFd},
    ptr,
    sync::{
        atomic::{AtomicUsize, Ordering},
        Mutex, MutexGuard, PoisonError,
    },
    thread,
    time::{Duration, Instant},
};
use vmm_sys_util::eventfd::{EventFd, EFD_CLOEXEC, EFD_NONBLOCK};

pub struct Inner {
    pub device: Device,
    /// An eventfd for each MSI-X vector.
    pub vectors: [Option<File>; MSIX_VECTORS],
    /// The engine's thread has to be woken.
    asleep: bool,
    /// A completion vector has been raised since the engine's thread last looked.
    notified: bool,
}

impl Inner {
    pub fn step(&mut self) -> Activity {
        let activity = self.device.step(Instant::now());
        self.interrupt();
        activity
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

/// Every access holds the lock, as does every step. So a reset or an unmapping has taken effect
/// by the time that it is acknowledged.
pub struct Machine {
    inner: Mutex<Inner>,
    /// Threads that want the lock, which the engine would otherwise take again at once.
    contenders: AtomicUsize,
    wake: EventFd,
}

impl Machine {
    pub fn new(device: Device) -> io::Result<Self> {
        Ok(Self {
            inner: Mutex::new(Inner {
                device,
                vectors: std::array::from_fn(|_| None),
                asleep: false,
                notified: false,
            }),
            contenders: AtomicUsize::new(0),
            wake: EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)?,
        })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        // A panic ends the process, which needs the lock on its way out.
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives another thread the device between two steps, and has the engine look at the result.
    pub fn with<T>(&self, access: impl FnOnce(&mut Inner) -> T) -> T {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let mut inner = self.lock();
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        let result = access(&mut inner);
        inner.interrupt();
        let wake = inner.device.health() == Health::RUNNING && std::mem::take(&mut inner.asleep);
        drop(inner);
        if wake {
            let _ = self.wake.write(1);
        }
        result
    }

    /// The engine's thread.
    pub fn run(&self) -> io::Result<()> {
        // SAFETY: This only sets the thread's timer slack, which by default is longer than a nap.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong) };

        let mut pace = Pace::new(Instant::now());
        loop {
            while self.contenders.load(Ordering::Relaxed) > 0 {
                thread::yield_now();
            }
            let mut inner = self.lock();
            let activity = inner.step();
            let net = inner.device.net_fd().map(|fd| fd.as_raw_fd());
            let peers = inner.device.has_peers();
            let notified = std::mem::take(&mut inner.notified);
            inner.asleep = matches!(activity, Activity::Asleep(_));
            drop(inner);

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
                    Wait::Nap(length) => self.sleep(net, Some(length))?,
                },
                Activity::Asleep(until) => {
                    pace.slept();
                    self.sleep(net, until.map(|until| until.saturating_duration_since(now)))?;
                }
            }
        }
    }

    fn sleep(&self, net: Option<RawFd>, timeout: Option<Duration>) -> io::Result<()> {
        let mut fds = [self.wake.as_raw_fd(), net.unwrap_or(-1)].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        let timeout = timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: `fds` has as many entries as stated, and `timeout` is null or outlives the call.
        if unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, ptr::null()) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        if fds[0].revents != 0 {
            self.wake.read()?;
        }
        Ok(())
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
            sandbox::enter(&rnic_model::Config::new([2; 6]), None).unwrap();
            assert_eq!(change_core().is_ok(), several);
            assert_eq!(cores(), before);
        });
        confined.join().unwrap();
    }
}
