// SPDX-License-Identifier: GPL-2.0

//! Noticing that the adapter has failed, and standing in for it afterwards.

use super::{commands::Oldest, Adapter};
use crate::{
    sys::work::{Task, Worker},
    wr::{regs::Health, ring::Corrupt},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::Msecs,
};

/// How often the adapter's health is read. The read waits for all earlier writes, so it also bounds
/// what a process that rings its doorbell in a loop can pile up on the way.
const HEALTH_PERIOD: Msecs = 250;
/// Once in so many of those, a running adapter must prove that it still answers.
const HEARTBEAT_PERIODS: u32 = 8;

/// Halts an adapter that leaves a verb unanswered.
///
/// It counts its own runs and not the time, and each run waits for a register. So time in which the
/// guest or the adapter does not run is not held against the adapter.
struct Watchdog(Arc<Adapter>);

impl Task for Watchdog {
    fn run(&mut self) -> Option<Msecs> {
        let (adapter, commands) = (&self.0, &self.0.commands);
        let mut running = adapter.running.lock();
        // The interrupt may be late.
        adapter.check(commands.collect(&adapter.function));
        match commands.check() {
            Oldest::None => return None,
            Oldest::Recent => {}
            // An adapter that has executed TERM says RESET, and still owes the reply.
            Oldest::Slow => adapter.examine(&mut running, &[Health::RUNNING, Health::RESET]),
            Oldest::TimedOut(verb) => {
                adapter.fail_locked(&mut running, fmt!("{:?} timed out", verb))
            }
        }
        Some(commands.period)
    }
}

/// Sends the heartbeat, and the verbs that events call for. It has a worker of its own, because
/// consumers wait for its news of a loss while they are being removed.
struct Monitor {
    adapter: Arc<Adapter>,
    runs: u32,
}

impl Task for Monitor {
    fn run(&mut self) -> Option<Msecs> {
        let adapter = &self.adapter;
        self.runs = (self.runs + 1) % HEARTBEAT_PERIODS;
        // Under the lock, so that no restart comes between the look and the verdict.
        let mut running = adapter.running.lock();
        if !adapter.is_halted() {
            adapter.examine(&mut running, &[Health::RUNNING]);
        }
        drop(running);
        if !adapter.is_halted() {
            adapter.send_rejections();
            if self.runs == 0 {
                // Only a timeout matters, and the watchdog deals with that.
                let _ = adapter.query();
            }
        }
        adapter.deliver_loss();
        Some(HEALTH_PERIOD)
    }
}

impl Adapter {
    /// Verbs have their timeout for as long as the result lives.
    pub(super) fn watchdog(self: &Arc<Self>) -> Result<Worker> {
        Worker::new(self.commands.watchdog.clone(), Watchdog(self.clone()))
    }

    /// Watches the adapter for as long as the result lives.
    pub(crate) fn monitor(self: &Arc<Self>) -> Result<Worker> {
        let adapter = self.clone();
        Worker::new(self.monitor.clone(), Monitor { adapter, runs: 0 })
    }

    /// Halts a running adapter that has corrupted a ring, or whose health is not as expected.
    fn examine(&self, running: &mut bool, expected: &[Health]) {
        let health = self.function.health();
        if self.corrupt.load(Relaxed) {
            self.fail_locked(running, fmt!("it has corrupted a ring"));
        } else if !expected.contains(&health) {
            self.fail_locked(running, fmt!("its health is {:?}", health));
        }
    }

    /// Has the adapter halted soon if a ring is corrupt. For any context.
    pub(crate) fn check(&self, result: Result<(), Corrupt>) {
        if result.is_err() {
            self.corrupt.store(true, Relaxed);
            self.monitor.fire();
        }
    }

    /// Has the sinks told again that the adapter is halted, outside the caller. For any context.
    pub(crate) fn repeat_loss(&self) {
        self.monitor.fire();
    }
}
