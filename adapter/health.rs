// SPDX-License-Identifier: GPL-2.0

//! Noticing that the adapter has failed, and standing in for it afterwards.

use super::Adapter;
use crate::{
    sys::work::{Task, Worker},
    wr::{regs::Health, ring::Corrupt},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::Msecs,
};

/// How often a running adapter must prove that it still answers.
const HEARTBEAT: Msecs = 2000;

/// It has a worker of its own, because consumers wait for it while they are being removed.
struct Monitor(Arc<Adapter>);

impl Task for Monitor {
    fn run(&mut self) -> Option<Msecs> {
        let adapter = &self.0;
        if !adapter.is_halted() {
            match adapter.function.health() {
                _ if adapter.corrupt.load(Relaxed) => adapter.fail(fmt!("it has corrupted a ring")),
                // Only a timeout matters, and sending deals with that.
                Health::RUNNING => drop(adapter.query()),
                health => adapter.fail(fmt!("its health is {:?}", health)),
            }
        }
        adapter.deliver_loss();
        Some(HEARTBEAT)
    }
}

impl Adapter {
    /// Watches the adapter for as long as the result lives.
    pub(crate) fn monitor(self: &Arc<Self>) -> Result<Worker> {
        Worker::new(self.monitor.clone(), Monitor(self.clone()))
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
