// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory, by bus address. Only this module and [`spans`](super::spans) touch it.
//!
//! Each file is mapped once and whole, as huge pages require. A table says which part of it a
//! range of bus addresses stands for; behind an IOMMU there is a range for every page.
//!
//! The guest changes its memory at any time, so callers copy first and check the copy.

use libc::{MAP_NORESERVE, MAP_SHARED, PROT_READ, PROT_WRITE};
use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::unix::fs::MetadataExt as _,
    sync::{
        atomic::{fence, Ordering},
        Arc, Weak,
    },
};
use vm_memory::{Bytes as _, FileOffset, MmapRegion, VolatileMemory as _, VolatileSlice};

/// The table's limit: 4 GiB in pages of 4 KiB.
pub const MAX_RANGES: usize = 1 << 20;
/// A range of this size is taken for the guest's RAM, of which there are only a few.
const LARGE_RANGE: u64 = 16 << 20;
const MAX_LARGE_RANGES: usize = 8;

/// An address is outside guest memory, or read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unmapped;

/// The bus addresses `start..end`, which stand for `mapping` from `offset` on.
#[derive(Clone, Debug)]
struct Range {
    start: u64,
    end: u64,
    writable: bool,
    mapping: Arc<MmapRegion>,
    offset: usize,
}

/// The guest's memory.
#[derive(Debug, Default)]
pub struct Dma {
    /// Disjoint, and by their last address.
    ranges: BTreeMap<u64, Range>,
    /// Copies of the large ranges, which spare most accesses the search.
    large: Vec<Range>,
    /// By device and inode. A file stays mapped while a range uses it.
    files: Vec<((u64, u64), Weak<MmapRegion>)>,
    /// Counts the calls of `unmap`, to catch a list of spans that was kept across one.
    pub(super) generation: u64,
}

impl Dma {
    /// Makes `size` bytes of `file`, from `offset` on, the memory at bus address `start`.
    pub fn map(
        &mut self,
        start: u64,
        size: u64,
        file: &File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let end = start.checked_add(size).filter(|&end| end > start);
        let end = end.ok_or_else(|| io::Error::other("the range is empty or wraps"))?;
        if self.range_from(start).is_some_and(|next| next.start < end) {
            return Err(io::Error::other("the range is mapped already"));
        }
        if self.ranges.len() == MAX_RANGES {
            return Err(io::Error::other(format!("{MAX_RANGES} ranges are mapped")));
        }
        let range = Range {
            start,
            end,
            writable,
            mapping: self.map_file(file, offset.saturating_add(size), writable)?,
            offset: offset as usize,
        };
        if size >= LARGE_RANGE && self.large.len() < MAX_LARGE_RANGES {
            self.large.push(range.clone());
        }
        self.ranges.insert(end - 1, range);
        Ok(())
    }

    /// Finds or makes a mapping with at least the first `length` bytes of `file`.
    fn map_file(&mut self, file: &File, length: u64, write: bool) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        // A page past the end of a file would raise SIGBUS. A device has no length.
        if metadata.is_file() && length > metadata.len() {
            return Err(io::Error::other("the range exceeds its file"));
        }
        let id = (metadata.dev(), metadata.ino());
        let protection = PROT_READ | if write { PROT_WRITE } else { 0 };
        self.files.retain(|(_, mapping)| mapping.strong_count() > 0);
        let same_file = self.files.iter().filter(|(other, _)| *other == id);
        let found = same_file
            .filter_map(|(_, mapping)| mapping.upgrade())
            .find(|old| old.size() as u64 >= length && old.prot() & protection == protection);
        if let Some(mapping) = found {
            return Ok(mapping);
        }
        let whole = Some(FileOffset::new(file.try_clone()?, 0));
        let size = usize::try_from(length.max(metadata.len())).map_err(io::Error::other)?;
        let mapping = MmapRegion::build(whole, size, protection, MAP_SHARED | MAP_NORESERVE);
        let mapping = Arc::new(mapping.map_err(io::Error::other)?);
        self.files.push((id, Arc::downgrade(&mapping)));
        Ok(mapping)
    }

    /// Drops every range that this one touches.
    pub fn unmap(&mut self, start: u64, size: u64) {
        let touched = |range: &Range| range.end > start && range.start < start.saturating_add(size);
        self.generation += 1;
        self.large.retain(|range| !touched(range));
        while let Some(range) = self.range_from(start).filter(|range| touched(range)) {
            self.ranges.remove(&(range.end - 1));
        }
    }

    /// The range that holds `address`, or else the next one.
    fn range_from(&self, address: u64) -> Option<&Range> {
        self.ranges.range(address..).next().map(|(_, range)| range)
    }

    /// As many of the `length` bytes at `address` as lie in one range.
    #[inline]
    fn find(&self, address: u64, length: usize, write: bool) -> Option<VolatileSlice<'_>> {
        let holds = |range: &&Range| (range.start..range.end).contains(&address);
        let large = self.large.iter().find(holds);
        let range = large.or_else(|| self.range_from(address).filter(holds))?;
        let offset = range.offset + (address - range.start) as usize;
        let length = length.min((range.end - address) as usize);
        let slice = range.mapping.get_slice(offset, length).ok();
        slice.filter(|_| range.writable || !write)
    }

    /// Calls `visit` with each part of the `length` bytes at `address`, and its offset in them.
    #[inline]
    pub(super) fn walk(
        &self,
        address: u64,
        length: usize,
        write: bool,
        mut visit: impl FnMut(VolatileSlice<'_>, usize),
    ) -> Result<(), Unmapped> {
        let mut done = 0;
        while done < length {
            // The sum is the end of a range, so it does not wrap.
            let part = self.find(address + done as u64, length - done, write);
            let part = part.ok_or(Unmapped)?;
            visit(part, done);
            done += part.len();
        }
        Ok(())
    }

    /// Checks that the whole range can be written.
    pub fn check(&self, address: u64, length: usize) -> Result<(), Unmapped> {
        self.walk(address, length, true, |_, _| {})
    }

    #[inline]
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped> {
        self.walk(address, bytes.len(), false, |part, at| {
            part.copy_to_volatile_slice((&mut bytes[at..]).into());
        })
    }

    #[inline]
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        self.walk(address, bytes.len(), true, |part, at| {
            part.copy_from(&bytes[at..]);
        })
    }

    /// Reads an aligned big-endian word in one access, before any later access.
    #[inline]
    pub fn load(&self, address: u64) -> Result<u32, Unmapped> {
        let word = self.find(address, 4, false).ok_or(Unmapped)?;
        // Only a relaxed load is defined on read-only memory.
        let value = word.load(0, Ordering::Relaxed).or(Err(Unmapped))?;
        fence(Ordering::Acquire);
        Ok(u32::from_be(value))
    }

    /// Writes an aligned big-endian word in one access, after all earlier accesses.
    #[inline]
    pub fn store(&self, address: u64, value: u32) -> Result<(), Unmapped> {
        let word = self.find(address, 4, true).ok_or(Unmapped)?;
        let stored = word.store(value.to_be(), 0, Ordering::Release);
        stored.or(Err(Unmapped))
    }
}
