// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An open device: its hint ring and its doorbell.

use crate::{
    sys::{Doorbell, RingMemory, SharedHints},
    Result,
};
use rnic_wr::{hint::Hint, shape::HINTS, uabi::UserRing};

/// Queues do not keep their context alive: the doorbell's mapping holds the device open, and
/// closing the device must free even the objects that the program has leaked.
pub struct Context {
    hints: SharedHints,
    memory: RingMemory,
    doorbell: Doorbell,
}

impl Context {
    /// `command` gives the hint ring to the driver and maps the doorbell.
    pub fn open(command: impl FnOnce(UserRing) -> Result<Doorbell>) -> Result<Self> {
        let memory = RingMemory::new(HINTS.end())?;
        Ok(Self {
            hints: SharedHints::new()?,
            doorbell: command(memory.user_ring())?,
            memory,
        })
    }

    /// Tells the adapter of new work in a queue that it has stopped watching.
    #[cold]
    pub fn hint(&self, hint: Hint) {
        // The doorbell is rung under the lock. If a process dies before that, the lock stays held,
        // and no later hint goes to a ring that the adapter has stopped watching.
        let sent = self.hints.try_with(|hints| {
            if hints.send(&self.memory, hint) {
                self.doorbell.ring(hint);
            }
        });
        if !sent {
            self.doorbell.ring(hint);
        }
    }
}
