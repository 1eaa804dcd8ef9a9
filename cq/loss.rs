// SPDX-License-Identifier: GPL-2.0

//! Telling a CQ's consumer that the adapter will complete nothing more.

use super::{Completions, Notifier};
use crate::{
    adapter::{CqSink as _, QueueMemory, Sink},
    sys::rdma::Umem,
    wr::ring::{Word, ABANDONED},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
};

/// A kernel consumer is notified, and its polls then flush what is outstanding.
pub(super) struct KernelLoss {
    notifier: Arc<Notifier>,
    completions: Arc<Completions>,
}

impl KernelLoss {
    pub(super) fn new(
        notifier: &Arc<Notifier>,
        completions: &Arc<Completions>,
    ) -> Result<Arc<Self>> {
        let this = Self {
            notifier: notifier.clone(),
            completions: completions.clone(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

impl Sink for KernelLoss {
    fn lost(&self) {
        self.notifier.notify();
    }

    fn is_flushed(&self) -> bool {
        // A consumer that takes no notifications polls only when it has a reason of its own.
        !self.notifier.expected.load(Relaxed) || self.completions.is_drained()
    }
}

/// A process polls without the kernel, so its ring is marked [`ABANDONED`].
#[pin_data]
pub(super) struct UserLoss {
    notifier: Arc<Notifier>,
    /// The ring, until it has been marked.
    #[pin]
    ring: Mutex<Option<Arc<Umem>>>,
}

impl UserLoss {
    pub(super) fn new(notifier: &Arc<Notifier>, memory: &QueueMemory) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            notifier: notifier.clone(),
            ring <- new_mutex!(memory.user().cloned()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Runs `verb`, which moves the CQ to `memory`. A loss meanwhile marks the ring that is left.
    pub(super) fn move_to(&self, memory: &QueueMemory, verb: impl FnOnce() -> Result) -> Result {
        let mut ring = self.ring.lock();
        verb().map(|()| *ring = memory.user().cloned())
    }

    /// Marks the ring, once the adapter writes no more to it. Only the first call does, and wakes
    /// those who wait for a completion.
    pub(super) fn abandon(&self) {
        // The word is big-endian, so one byte holds the mark and no poll sees half of it.
        const MARK: u8 = ABANDONED.to_be_bytes()[0];
        let mut ring = self.ring.lock();
        if let Some(ring) = ring.take() {
            // A ring is writable and has a header, so this does not fail.
            let _ = ring.flip(Word::Producer as usize, MARK);
            self.notifier.notify();
        }
    }
}

impl Sink for UserLoss {
    fn lost(&self) {
        self.abandon();
    }
}
