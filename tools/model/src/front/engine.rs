// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that steps the device and serves QEMU. One thread does both, so that a doorbell wakes
//! the very thread that then has work to do.

use super::{
    machine::{Machine, LONGEST_SLEEP},
    pace::{Pace, Wait},
    vfio::Server,
};
use nix::{
    errno::Errno,
    poll::{ppoll, PollFd, PollFlags},
    sched::{sched_getaffinity, sched_getcpu, sched_setaffinity},
    sys::prctl,
    unistd::Pid,
};
use rnic_model::Activity;
use std::{
    io, mem,
    os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, RawFd},
    thread,
    time::{Duration, Instant},
};

/// An engine that does not sleep looks for messages from QEMU this often.
const LOOK: Duration = Duration::from_micros(50);

pub fn run(machine: &Machine, mut server: Server) -> io::Result<()> {
    // The default slack is longer than a nap.
    prctl::set_timerslack(1000)?;
    let mut now = Instant::now();
    let (mut pace, mut looked) = (Pace::new(now), now);
    loop {
        let (activity, net) = machine.with(|state| {
            if mem::take(&mut state.raised) > 1 {
                pace.interrupted(now);
            }
            state.device.set_watching(pace.watches());
            let activity = state.step(now);
            if activity == Activity::Busy {
                pace.worked(now, state.device.take_progress(), state.device.has_peers());
            }
            let net = state.device.net_fd().map(|fd| fd.as_raw_fd());
            (activity, net)
        });
        now = Instant::now();
        let pause = match activity {
            Activity::Busy => None,
            Activity::Polling => match pace.idle(now) {
                Wait::Spin => None,
                Wait::Yield => {
                    thread::yield_now();
                    let from = mem::replace(&mut now, Instant::now());
                    pace.yielded(from, now);
                    Some(Duration::ZERO)
                }
                Wait::Nap(length) => Some(length),
            },
            Activity::Asleep(_) if pace.slept(now) => {
                // It fails where there is no other core.
                let _ = change_core();
                None
            }
            Activity::Asleep(until) => {
                Some(until.map_or(LONGEST_SLEEP, |until| (until - now).min(LONGEST_SLEEP)))
            }
        };
        if pause.is_some() || now >= looked + LOOK {
            if wait(machine, &server, pause.and(net), pause.unwrap_or_default())? {
                server.serve(machine)?;
            }
            now = Instant::now();
            looked = now;
        }
    }
}

/// Waits for QEMU, the network or another thread, and says whether QEMU has sent something.
fn wait(
    machine: &Machine,
    server: &Server,
    net: Option<RawFd>,
    timeout: Duration,
) -> nix::Result<bool> {
    // SAFETY: The descriptor stays open for as long as the device exists.
    let net = net.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let touched = machine.touched.as_fd();
    let fds = [server.fd(), touched, net.unwrap_or(touched)];
    let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    match ppoll(&mut fds, Some(timeout.into()), None) {
        Ok(_) if fds[1].any() == Some(true) => machine.touched.read().map(drop)?,
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(error),
    }
    Ok(fds[0].any() == Some(true))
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
