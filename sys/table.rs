// SPDX-License-Identifier: GPL-2.0

//! A table whose keys are safe to hand to a device.

use kernel::{
    prelude::*,
    sync::{new_spinlock_irq, Arc, SpinLockIrq},
};

/// An index and a generation. A key that has been released, or was made up, finds nothing.
pub(crate) type Key = u64;

struct Entry<T> {
    generation: u32,
    value: Option<T>,
    next_free: Option<u32>,
}

struct Entries<T> {
    /// Grows within its first capacity.
    used: KVVec<Entry<T>>,
    free: Option<u32>,
}

/// A table of fixed capacity that may be read in any context.
#[pin_data]
pub(crate) struct Table<T> {
    capacity: usize,
    #[pin]
    entries: SpinLockIrq<Entries<T>>,
}

impl<T: Clone + Unpin> Table<T> {
    pub(crate) fn new(capacity: u32) -> Result<Arc<Self>> {
        let capacity = capacity as usize;
        let used = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        let init = pin_init!(Self {
            capacity,
            entries <- new_spinlock_irq!(Entries { used, free: None }),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Takes an empty slot, so that its key is known before its value exists.
    pub(crate) fn reserve(self: &Arc<Self>) -> Result<Slot<T>> {
        let mut entries = self.entries.lock();
        let index = entries.free.unwrap_or(entries.used.len() as u32);
        if index as usize == self.capacity {
            return Err(ENOMEM);
        }
        if entries.free.is_none() {
            let entry = Entry {
                generation: 1,
                value: None,
                next_free: None,
            };
            entries.used.push_within_capacity(entry)?;
        }
        entries.free = entries.used[index as usize].next_free;
        Ok(Slot {
            table: self.clone(),
            index,
            generation: entries.used[index as usize].generation,
        })
    }

    pub(crate) fn get(&self, key: Key) -> Option<T> {
        let entries = self.entries.lock();
        let entry = entries.used.get(key as u32 as usize)?;
        entry
            .value
            .as_ref()
            .filter(|_| entry.generation == (key >> 32) as u32)
            .cloned()
    }

    /// Every value. The table is not locked between them.
    pub(crate) fn values(&self) -> impl Iterator<Item = T> + '_ {
        (0..)
            .map_while(|index: usize| Some(self.entries.lock().used.get(index)?.value.clone()))
            .flatten()
    }
}

/// A place in a [`Table`], released on drop.
pub(crate) struct Slot<T: Unpin> {
    table: Arc<Table<T>>,
    index: u32,
    generation: u32,
}

impl<T: Unpin> Slot<T> {
    /// Unique among the slots that exist, and below the table's capacity.
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    pub(crate) fn key(&self) -> Key {
        (u64::from(self.generation) << 32) | u64::from(self.index)
    }

    /// Returns the old value, so that it is not dropped under the lock.
    fn replace(&self, value: Option<T>) -> Option<T> {
        let mut entries = self.table.entries.lock();
        core::mem::replace(&mut entries.used[self.index as usize].value, value)
    }

    pub(crate) fn fill(&self, value: T) {
        self.replace(Some(value));
    }
}

impl<T: Unpin> Drop for Slot<T> {
    fn drop(&mut self) {
        self.replace(None);
        let mut entries = self.table.entries.lock();
        let next_free = entries.free.replace(self.index);
        let entry = &mut entries.used[self.index as usize];
        entry.generation = self.generation.wrapping_add(1);
        entry.next_free = next_free;
    }
}
