// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An open device: its hint ring and its doorbell.

use crate::{
    sys::{Doorbell, RingMemory, SharedHints},
    Result,
};
use rnic_wr::{hint::Hint, regs::Features, ring::Word, shape::HINTS, uabi::UserRing};
use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

/// How long a call waits for an adapter that looks for misuse, and between two looks.
const AUDIT_TIMEOUT: Duration = Duration::from_secs(1);
const AUDIT_PAUSE: Duration = Duration::from_micros(20);

/// Queues do not keep their context alive: the doorbell's mapping holds the device open, and
/// closing the device must free even the objects that the program has leaked.
pub struct Context {
    hints: SharedHints,
    memory: RingMemory,
    doorbell: Doorbell,
    pub features: Features,
    /// The adapter looks for misuse.
    pub is_audited: bool,
    /// The hint ring's index when the last wait was over, or had timed out.
    awaited: AtomicU32,
}

impl Context {
    /// `command` gives the hint ring to the driver and maps the doorbell.
    pub fn open(command: impl FnOnce(UserRing) -> Result<(Doorbell, Features)>) -> Result<Self> {
        let memory = RingMemory::new(HINTS.end())?;
        let hints = SharedHints::new()?;
        let (doorbell, features) = command(memory.user_ring())?;
        Ok(Self {
            hints,
            doorbell,
            features,
            is_audited: HINTS.load(&memory, Word::State) != 0,
            awaited: AtomicU32::new(0),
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

    /// Lets an adapter that looks for misuse see the program's memory as it is now.
    #[inline]
    pub fn audit(&self, hint: Hint) {
        if self.is_audited {
            self.hint_and_wait(hint);
        }
    }

    #[cold]
    fn hint_and_wait(&self, hint: Hint) {
        let is_consumed = |index: u32| {
            let consumer = HINTS.load(&self.memory, Word::Consumer);
            !(1..=HINTS.depth()).contains(&index.wrapping_sub(consumer))
        };
        // An adapter that has stalled or gone costs one timeout, not one for each call.
        let is_answering = is_consumed(self.awaited.load(Relaxed));
        self.hint(hint);
        if is_answering {
            let (index, start) = (HINTS.load(&self.memory, Word::Producer), Instant::now());
            while !is_consumed(index) && start.elapsed() < AUDIT_TIMEOUT {
                thread::sleep(AUDIT_PAUSE);
            }
            self.awaited.store(index, Relaxed);
        }
    }
}
