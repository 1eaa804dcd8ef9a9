// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Page lists, and the rings that lie in them.

use super::{paging::PageTable, Dma, SpanList, Unmapped};
use crate::Result;
use rnic_wr::{
    limits::PAGE_SIZE,
    ring::{Memory, Ring},
    status::Status,
};
use std::sync::{
    atomic::{fence, Ordering},
    Arc,
};

/// Memory made of equal blocks.
#[derive(Debug, Default)]
pub struct Pages {
    /// The bus address of each block. No block wraps.
    pub list: Vec<u64>,
    pub size: u64,
    /// The offset of the first byte in the first block.
    pub first: u64,
    /// A region that is paged on demand has this in place of the list.
    pub table: Option<Box<PageTable>>,
}

impl Pages {
    /// The bus address of the byte at `offset`, and the bytes left in its block.
    #[inline]
    fn locate(&self, offset: u64) -> Result<(u64, u64), Unmapped> {
        let offset = self.first + offset;
        let (block, within) = if self.size.is_power_of_two() {
            let shift = self.size.trailing_zeros();
            (offset >> shift, offset & (self.size - 1))
        } else {
            (offset / self.size, offset % self.size)
        };
        let start = self.list.get(block as usize).ok_or(Unmapped)?;
        Ok((start + within, self.size - within))
    }

    /// Appends a range to `list`.
    #[inline]
    pub fn gather(
        &self,
        dma: &Dma,
        (offset, length): (u64, usize),
        write: bool,
        list: &mut SpanList,
    ) -> Result<(), Unmapped> {
        let visit = |address, run| dma.gather(address, run, write, list);
        let Some(table) = &self.table else {
            return runs((offset, length), |at| self.locate(at), visit);
        };
        let range = (self.first + offset, length);
        runs(range, table.locator(range, write), visit)
    }
}

/// Calls `visit` with each run of bus addresses in a range. `locate` gets each block in turn, and
/// answers as [`Pages::locate`].
#[inline]
fn runs(
    (mut offset, length): (u64, usize),
    mut locate: impl FnMut(u64) -> Result<(u64, u64), Unmapped>,
    mut visit: impl FnMut(u64, usize) -> Result<(), Unmapped>,
) -> Result<(), Unmapped> {
    let end = offset + length as u64;
    let (mut start, mut run) = (0u64, 0);
    while offset < end {
        let (address, left) = locate(offset)?;
        if start.checked_add(run) != Some(address) {
            visit(start, run as usize)?;
            (start, run) = (address, 0);
        }
        let part = left.min(end - offset);
        run += part;
        offset += part;
    }
    visit(start, run as usize)
}

/// Where a ring lies.
#[derive(Debug)]
pub struct RingMemory(pub Arc<Pages>);

impl RingMemory {
    /// The first `length` bytes of `pages`, if they are guest memory.
    pub fn new(dma: &Dma, pages: Arc<Pages>, length: usize) -> Result<Self> {
        let check = |address, run| dma.check(address, run);
        let mapped = runs((0, length), |at| pages.locate(at), check);
        mapped.and(Ok(Self(pages))).or(Err(Status::INVALID_ADDRESS))
    }

    /// Memory that starts on a page and is contiguous on the bus.
    pub fn at(dma: &Dma, address: u64, ring: Ring) -> Result<Self> {
        let size = ring.end().next_power_of_two() as u64;
        if address % PAGE_SIZE as u64 != 0 || address.checked_add(size).is_none() {
            return Err(Status::INVALID_ADDRESS);
        }
        let pages = Pages {
            list: vec![address],
            size,
            ..Pages::default()
        };
        Self::new(dma, Arc::new(pages), ring.end())
    }

    #[inline]
    pub fn view<'a>(&'a self, dma: &'a Dma) -> View<'a> {
        let pages = &self.0;
        View { dma, pages }
    }
}

/// A ring's memory, for as long as the mappings cannot change.
pub struct View<'a> {
    dma: &'a Dma,
    pages: &'a Pages,
}

impl View<'_> {
    #[inline]
    fn address(&self, offset: usize) -> Result<u64, Unmapped> {
        Ok(self.pages.locate(offset as u64)?.0)
    }
}

impl Memory for View<'_> {
    #[inline]
    fn load(&self, offset: usize) -> u32 {
        let word = self.address(offset).and_then(|at| self.dma.load(at));
        word.unwrap_or(0)
    }

    #[inline]
    fn store(&self, offset: usize, value: u32) {
        let _ = (self.address(offset)).and_then(|at| self.dma.store(at, value));
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        let read = self.address(offset).and_then(|at| self.dma.read(at, bytes));
        if read.is_err() {
            bytes.fill(0);
        }
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        let _ = (self.address(offset)).and_then(|at| self.dma.write(at, bytes));
    }

    #[inline]
    fn fence(&self) {
        fence(Ordering::SeqCst);
    }
}
