// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An open device: the way to get the adapter's attention.

use crate::{
    lock,
    sys::{Doorbell, RingMemory},
    Result,
};
use rnic_wr::{
    hint::{Hint, Hints},
    shape::HINTS,
    uabi::UserRing,
};
use std::sync::Mutex;

/// Queues do not keep their context alive: the doorbell's mapping holds the device open, and
/// closing the device must free even the objects that the program has leaked.
pub struct Context {
    hints: Mutex<Hints>,
    memory: RingMemory,
    doorbell: Doorbell,
}

impl Context {
    /// `command` gives the hint ring to the driver and maps the doorbell.
    pub fn open(command: impl FnOnce(UserRing) -> Result<Doorbell>) -> Result<Self> {
        let memory = RingMemory::new(HINTS.end())?;
        Ok(Self {
            hints: Mutex::default(),
            doorbell: command(memory.place())?,
            memory,
        })
    }

    /// Tells the adapter of new work in a queue that it has stopped watching.
    #[cold]
    pub fn hint(&self, hint: Hint) {
        let asleep = lock(&self.hints).send(&self.memory, hint);
        if asleep {
            self.doorbell.ring(hint);
        }
    }
}
