// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that the adapter reads and writes.

#![allow(unsafe_code)]

use super::Function;
use crate::{
    sys::pci::Held,
    wr::{limits::PAGE_SIZE, ring::Memory},
};
use kernel::{
    dma::Coherent,
    prelude::*,
    sync::barrier::{dma_mb, mb, Full, Read, Write},
    types::CovariantForLt,
};

type Chunks = CovariantForLt!(KVVec<Coherent<[u8]>>);

/// Coherent memory, in chunks that are each contiguous and start on a page. The device stays bound
/// until it has been freed.
///
/// The adapter may change any byte at any time, so it is only ever copied, never borrowed.
pub(crate) struct DmaMemory {
    chunks: Held<Chunks>,
    chunk_shift: u32,
}

impl DmaMemory {
    fn new(function: &Function, count: usize, chunk_size: usize) -> Result<Self> {
        let chunks = Held::<Chunks>::new(function.device(), |device| {
            let mut chunks = KVVec::with_capacity(count, GFP_KERNEL)?;
            for _ in 0..count {
                let chunk = Coherent::zeroed_slice(device.as_ref(), chunk_size, GFP_KERNEL)?;
                chunks.push_within_capacity(chunk)?;
            }
            Ok(chunks)
        })?;
        Ok(Self {
            chunks,
            chunk_shift: chunk_size.next_power_of_two().trailing_zeros(),
        })
    }

    /// Memory with one bus address.
    pub(crate) fn contiguous(function: &Function, bytes: usize) -> Result<Self> {
        Self::new(function, 1, bytes.next_multiple_of(PAGE_SIZE))
    }

    /// Memory for a page list, which is easier to come by.
    pub(super) fn paged(function: &Function, bytes: usize) -> Result<Self> {
        Self::new(function, bytes.div_ceil(PAGE_SIZE), PAGE_SIZE)
    }

    /// The bus address of each chunk.
    pub(super) fn addresses(&self) -> impl Iterator<Item = u64> + '_ {
        self.chunks.get().iter().map(Coherent::dma_address)
    }

    /// The bus address of the first byte.
    pub(crate) fn address(&self) -> u64 {
        self.addresses().next().unwrap_or(0)
    }

    /// Zeroes the memory.
    pub(super) fn clear(&self) {
        for chunk in self.chunks.get() {
            // SAFETY: The chunk is valid for its length, and nothing borrows from it.
            unsafe { chunk.as_mut_ptr().cast::<u8>().write_bytes(0, chunk.len()) };
        }
    }

    /// A pointer to `length` bytes at `offset`, if they lie within one chunk.
    #[inline]
    fn bytes(&self, offset: usize, length: usize) -> Option<*mut u8> {
        let chunk = self.chunks.get().get(offset >> self.chunk_shift)?;
        let start = offset & ((1 << self.chunk_shift) - 1);
        (length <= chunk.len().checked_sub(start)?)
            .then(|| chunk.as_mut_ptr().cast::<u8>().wrapping_add(start))
    }

    #[inline]
    fn word(&self, offset: usize) -> Option<*mut u32> {
        Some(self.bytes(offset, 4)?.cast::<u32>()).filter(|word| word.is_aligned())
    }
}

impl Memory for DmaMemory {
    #[inline]
    fn load(&self, offset: usize) -> u32 {
        let Some(word) = self.word(offset) else {
            return 0;
        };
        // SAFETY: `word` checks bounds and alignment.
        let value = unsafe { word.read_volatile() };
        dma_mb(Read);
        u32::from_be(value)
    }

    #[inline]
    fn store(&self, offset: usize, value: u32) {
        dma_mb(Write);
        if let Some(word) = self.word(offset) {
            // SAFETY: `word` checks bounds and alignment.
            unsafe { word.write_volatile(value.to_be()) };
        }
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        match self.bytes(offset, bytes.len()) {
            // SAFETY: `bytes` checks bounds, and no slice points into this memory.
            Some(from) => unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) },
            None => bytes.fill(0),
        }
        // Keeps the compiler from reading the source again in place of the copy.
        dma_mb(Read);
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        if let Some(to) = self.bytes(offset, bytes.len()) {
            // SAFETY: `bytes` checks bounds, and no slice points into this memory.
            unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }

    #[inline]
    fn fence(&self) {
        mb(Full);
    }
}
