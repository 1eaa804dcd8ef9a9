// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory, and the PDs, regions and windows through which QPs reach it.

mod binding;
mod dma;
mod explain;
mod keys;
mod pages;
mod paging;
mod regions;
mod spans;

pub use dma::{Dma, Unmapped};
pub use keys::{pieces, status_of, Keys, Kind, Owner, MOST_BYTES};
pub use pages::{RingMemory, View};
pub use paging::{pages_of, Fault, PageTable};
pub use spans::{SpanList, Spans};

use crate::Result;
use rnic_wr::{status::Status, Be32};

#[derive(Default)]
pub struct Memory {
    pub dma: Dma,
    pub keys: Keys,
    /// What was gathered last of a WQE's own memory, and of the memory that a message goes to or
    /// names.
    pub local: SpanList,
    pub remote: SpanList,
}

impl Memory {
    /// The memory for a queue of `length` bytes, which is the caller's for as long as it keeps it.
    pub fn ring(&self, stag: Be32, length: usize) -> Result<RingMemory> {
        let key = self.keys.table.get(stag.get() >> 8);
        match key.filter(|key| key.valid && key.is_ring()) {
            None => Err(Status::INVALID_STAG),
            Some(key) if key.is_in_use() => Err(Status::STAG_IN_USE),
            Some(key) if key.length < length as u64 => Err(Status::INVALID_BUFFER_SIZE),
            Some(key) => RingMemory::new(&self.dma, key.pages.clone(), length),
        }
    }
}
