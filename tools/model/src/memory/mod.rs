// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory, and the PDs, regions and windows through which QPs reach it.

mod binding;
mod dma;
mod keys;
mod pages;
mod regions;
mod spans;
mod stags;

pub use dma::{Dma, Unmapped};
pub use keys::{status_of, Keys, Kind, Owner, MOST_BYTES};
pub use pages::{RingMemory, View};
pub use spans::{SpanList, Spans};

#[derive(Default)]
pub struct Memory {
    pub dma: Dma,
    pub keys: Keys,
    /// What was gathered last of a WQE's own memory, and of the memory that a message goes to or
    /// names.
    pub local: SpanList,
    pub remote: SpanList,
}
