// SPDX-License-Identifier: GPL-2.0

//! Completions that have left a CQ's ring and wait for the consumer.
//!
//! Removing one QP's entries from a ring means moving all the others, so destroying many QPs with
//! unpolled completions would take quadratic time. Instead the ring is emptied into this queue,
//! where the completions of a QP that has gone take no room from the adapter.

use super::{poll::Origin, Retired};
use kernel::prelude::*;

pub(super) struct Entry {
    pub(super) origin: Origin,
    /// How often its queue had been purged.
    pub(super) purges: u32,
    pub(super) retired: Retired,
}

/// A queue that never allocates, and can be filled again once it is empty.
#[derive(Default)]
pub(super) struct Backlog {
    entries: KVVec<Option<Entry>>,
    taken: usize,
}

impl Backlog {
    pub(super) fn with_capacity(entries: u32) -> Result<Self> {
        Ok(Self {
            entries: KVVec::with_capacity(entries as usize, GFP_KERNEL)?,
            taken: 0,
        })
    }

    pub(super) fn is_allocated(&self) -> bool {
        self.entries.capacity() > 0
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn room(&self) -> usize {
        self.entries.capacity() - self.entries.len()
    }

    /// There must be room.
    pub(super) fn push(&mut self, entry: Entry) {
        let _ = self.entries.push_within_capacity(Some(entry));
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.get_mut(self.taken)?.take();
        self.taken += 1;
        if self.taken == self.entries.len() {
            self.entries.clear();
            self.taken = 0;
        }
        entry
    }
}
