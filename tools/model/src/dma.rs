// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory, by bus address. This is the only module that touches it.
//!
//! The guest changes its memory at any time, so nothing here is checked in place: callers copy
//! first. A pointer into it lives no longer than a borrow of the [`Dma`] that holds the mapping.

use libc::iovec;
use memmap2::{MmapOptions, MmapRaw};
use std::{
    fs::File,
    io, ptr,
    sync::atomic::{fence, AtomicU16, AtomicU32, AtomicU64, AtomicU8, Ordering},
};

/// As many as vfio-user lets a client assume.
const MAX_MAPS: usize = 65535;

/// An address is outside guest memory, or read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unmapped;

#[derive(Debug)]
struct Map {
    start: u64,
    end: u64,
    writable: bool,
    memory: MmapRaw,
}

/// The guest's memory.
#[derive(Debug, Default)]
pub struct Dma {
    /// In order, and disjoint.
    maps: Vec<Map>,
    unmaps: u64,
}

impl Dma {
    pub fn map(
        &mut self,
        start: u64,
        size: u64,
        file: &File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
        let end = start.checked_add(size).filter(|&end| end > start);
        let end = end.ok_or(invalid("the range is empty or wraps"))?;
        // A page past the end of a file would raise SIGBUS.
        let metadata = file.metadata()?;
        if metadata.is_file() && offset.saturating_add(size) > metadata.len() {
            return Err(invalid("the range exceeds its file"));
        }
        let place = self.maps.partition_point(|map| map.end <= start);
        if self.maps.get(place).is_some_and(|next| next.start < end) {
            return Err(invalid("the range is mapped already"));
        }
        if self.maps.len() == MAX_MAPS {
            return Err(invalid("there are too many ranges"));
        }
        let mut options = MmapOptions::new();
        options.offset(offset);
        options.len(usize::try_from(size).map_err(|_| invalid("the range is too large"))?);
        let memory = if writable {
            options.map_raw(file)?
        } else {
            options.map_raw_read_only(file)?
        };
        let map = Map {
            start,
            end,
            writable,
            memory,
        };
        self.maps.insert(place, map);
        Ok(())
    }

    /// Drops every mapping that the range touches.
    pub fn unmap(&mut self, start: u64, size: u64) {
        let end = start.saturating_add(size);
        self.unmaps += 1;
        self.maps.retain(|map| map.end <= start || map.start >= end);
    }

    pub fn is_empty(&self) -> bool {
        self.maps.is_empty()
    }

    /// The pointer for `address`, and the number of bytes that are mapped from there on.
    #[inline]
    fn find(&self, address: u64, write: bool) -> Result<(*mut u8, usize), Unmapped> {
        let place = self.maps.partition_point(|map| map.end <= address);
        let map = self.maps.get(place).ok_or(Unmapped)?;
        if address < map.start || (write && !map.writable) {
            return Err(Unmapped);
        }
        let base = map.memory.as_mut_ptr();
        let pointer = base.wrapping_add((address - map.start) as usize);
        Ok((pointer, (map.end - address) as usize))
    }

    /// Calls `visit` with each mapped part of a range, and its offset in the range.
    #[inline]
    fn walk(
        &self,
        address: u64,
        length: usize,
        write: bool,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) -> Result<(), Unmapped> {
        let mut done = 0;
        while done < length {
            // The sum is the end of a mapping, so it does not wrap.
            let (pointer, mapped) = self.find(address + done as u64, write)?;
            let part = mapped.min(length - done);
            visit(pointer, done, part);
            done += part;
        }
        Ok(())
    }

    /// Checks that the whole range can be written.
    pub fn check(&self, address: u64, length: usize) -> Result<(), Unmapped> {
        self.walk(address, length, true, |_, _, _| {})
    }

    #[inline]
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped> {
        self.walk(address, bytes.len(), false, |from, at, part| {
            // SAFETY: `walk` gives `part` mapped bytes, and `bytes` is not guest memory.
            unsafe { ptr::copy_nonoverlapping(from, bytes[at..][..part].as_mut_ptr(), part) }
        })
    }

    #[inline]
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        self.walk(address, bytes.len(), true, |to, at, part| {
            // SAFETY: `walk` gives `part` writable bytes, and `bytes` is not guest memory.
            unsafe { ptr::copy_nonoverlapping(bytes[at..][..part].as_ptr(), to, part) }
        })
    }

    #[inline]
    fn aligned<T>(&self, address: u64, write: bool) -> Result<*mut T, Unmapped> {
        let (pointer, mapped) = self.find(address, write)?;
        Some(pointer.cast::<T>())
            .filter(|pointer| pointer.is_aligned() && mapped >= size_of::<T>())
            .ok_or(Unmapped)
    }

    /// Reads a big-endian word in one access, before any later access.
    #[inline]
    pub fn load(&self, address: u64) -> Result<u32, Unmapped> {
        // SAFETY: The word is mapped and aligned, and a relaxed load needs no right to write.
        let word = unsafe { AtomicU32::from_ptr(self.aligned(address, false)?) };
        let value = word.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        Ok(u32::from_be(value))
    }

    /// Writes a big-endian word in one access, after all earlier accesses.
    #[inline]
    pub fn store(&self, address: u64, value: u32) -> Result<(), Unmapped> {
        // SAFETY: The word is mapped, writable and aligned.
        let word = unsafe { AtomicU32::from_ptr(self.aligned(address, true)?) };
        word.store(value.to_be(), Ordering::Release);
        Ok(())
    }

    /// Appends a range to `list`, merged with the last piece if it follows on.
    #[inline]
    pub(crate) fn gather(
        &self,
        address: u64,
        length: usize,
        write: bool,
        list: &mut SpanList,
    ) -> Result<(), Unmapped> {
        list.read_only |= !write;
        list.length += length;
        let pieces = &mut list.pieces;
        self.walk(address, length, write, |start, _, part| {
            match pieces.last_mut() {
                Some(last) if last.iov_base.wrapping_add(last.iov_len) == start.cast() => {
                    last.iov_len += part;
                }
                _ => pieces.push(iovec {
                    iov_base: start.cast(),
                    iov_len: part,
                }),
            }
        })
    }

    /// Empties `list`, ready for [`gather`](Self::gather).
    #[inline]
    pub(crate) fn begin<'a>(&self, list: &'a mut SpanList) -> &'a mut SpanList {
        list.pieces.clear();
        (list.length, list.read_only, list.unmaps) = (0, false, self.unmaps);
        list
    }

    /// Lends out what has been gathered.
    #[inline]
    pub(crate) fn spans<'a>(&'a self, list: &'a SpanList) -> Spans<'a> {
        assert_eq!(
            list.unmaps, self.unmaps,
            "the pieces may have been unmapped"
        );
        Spans(list)
    }
}

/// Room for the pieces of a range, kept between uses so that the data path does not allocate.
#[derive(Default)]
pub(crate) struct SpanList {
    pieces: Vec<iovec>,
    length: usize,
    read_only: bool,
    unmaps: u64,
}

// SAFETY: The pointers are followed only through `Spans`, and any thread may use a mapping.
unsafe impl Send for SpanList {}

/// A checked range of guest memory, in pieces.
///
/// # Invariants
///
/// Every piece is mapped for `'a`, is not empty, and is writable unless `read_only` is set.
pub struct Spans<'a>(&'a SpanList);

impl Spans<'_> {
    pub fn len(&self) -> usize {
        self.0.length
    }

    pub fn is_empty(&self) -> bool {
        self.0.length == 0
    }

    /// The pieces, for vectored I/O. There may be more than `IOV_MAX`.
    pub fn iovecs(&self) -> &[iovec] {
        &self.0.pieces
    }

    /// Shows each piece to `visit`, for a checksum. The guest may be changing it meanwhile, so
    /// `visit` must not index or branch by what it reads.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8])) {
        for piece in self.iovecs() {
            // SAFETY: The piece is mapped, by the invariant, and this process does not write to it
            // during the call.
            visit(unsafe { std::slice::from_raw_parts(piece.iov_base.cast(), piece.iov_len) });
        }
    }

    /// Copies out as much as both hold.
    pub fn read(&self, bytes: &mut [u8]) {
        let to = iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: Our pieces are mapped, by the invariant, and `bytes` is ours to write.
        unsafe { copy(self.iovecs(), &[to], self.len().min(bytes.len())) }
    }

    /// Copies in as much as both hold. The last bytes land last.
    pub fn write(&self, bytes: &[u8]) {
        let from = iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: `bytes` can be read, and `writable` gives only pieces that can be written.
        unsafe { copy(&[from], self.writable(), self.len().min(bytes.len())) }
    }

    /// As [`write`](Self::write), from guest memory.
    pub(crate) fn copy_from(&self, from: &Spans<'_>) {
        // SAFETY: Both are mapped, by the invariant, and `writable` gives only pieces that can be
        // written.
        unsafe { copy(from.iovecs(), self.writable(), self.len().min(from.len())) }
    }

    /// Replaces an aligned 64-bit word in one step, and returns its old value.
    pub(crate) fn update(&self, change: impl Fn(u64) -> u64) -> Option<u64> {
        let [piece] = self.writable() else {
            return None;
        };
        let pointer = piece.iov_base.cast::<u64>();
        if piece.iov_len != 8 || !pointer.is_aligned() {
            return None;
        }
        // SAFETY: The word is mapped, writable and aligned.
        let word = unsafe { AtomicU64::from_ptr(pointer) };
        let mut old = word.load(Ordering::Relaxed);
        // A guest that hammers the word must not hold the engine, so the last try is a plain store.
        // Atomics on the adapter are still atomic among themselves.
        for _ in 0..64 {
            match word.compare_exchange(old, change(old), Ordering::SeqCst, Ordering::Relaxed) {
                Ok(_) => return Some(old),
                Err(seen) => old = seen,
            }
        }
        word.store(change(old), Ordering::SeqCst);
        Some(old)
    }

    fn writable(&self) -> &[iovec] {
        debug_assert!(!self.0.read_only, "these spans were checked for reading");
        if self.0.read_only {
            &[]
        } else {
            self.iovecs()
        }
    }
}

/// Copies up to `length` bytes, piece by piece in order.
///
/// # Safety
///
/// The pieces of `from` must be readable, and those of `to` writable.
unsafe fn copy(from: &[iovec], to: &[iovec], mut length: usize) {
    let (mut from, mut to) = (from.iter(), to.iter());
    let (mut source, mut source_left) = (ptr::null::<u8>(), 0);
    let (mut target, mut target_left) = (ptr::null_mut::<u8>(), 0);
    while length > 0 {
        if source_left == 0 {
            let Some(piece) = from.next() else { return };
            (source, source_left) = (piece.iov_base.cast_const().cast(), piece.iov_len);
        }
        if target_left == 0 {
            let Some(piece) = to.next() else { return };
            (target, target_left) = (piece.iov_base.cast(), piece.iov_len);
        }
        let part = length.min(source_left).min(target_left);
        length -= part;
        // SAFETY: `part` bytes are left of both pieces, for which the caller vouches.
        unsafe {
            if length == 0 {
                copy_ending(source, target, part);
            } else {
                ptr::copy(source, target, part);
            }
        }
        (source, source_left) = (source.wrapping_add(part), source_left - part);
        (target, target_left) = (target.wrapping_add(part), target_left - part);
    }
}

/// Copies so that the last aligned word lands last and whole. Programs poll it, and `memmove`
/// keeps no order.
///
/// # Safety
///
/// `length` must not be zero, and as many bytes must be readable at `from` and writable at `to`.
unsafe fn copy_ending(from: *const u8, to: *mut u8, length: usize) {
    let alignment = (to.addr() + length).trailing_zeros();
    let tail = 1 << alignment.min(length.ilog2()).min(3);
    let body = length - tail;
    // SAFETY: `body + tail` is `length`, and the tail's target is a multiple of its size.
    unsafe {
        let (last, end) = (from.add(body), to.add(body));
        macro_rules! finish {
            ($atomic:ty, $int:ty) => {{
                let value = last.cast::<$int>().read_unaligned();
                ptr::copy(from, to, body);
                <$atomic>::from_ptr(end.cast()).store(value, Ordering::Release);
            }};
        }
        match tail {
            8 => finish!(AtomicU64, u64),
            4 => finish!(AtomicU32, u32),
            2 => finish!(AtomicU16, u16),
            _ => finish!(AtomicU8, u8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const PAGE: u64 = 4096;

    /// Two writable pages that are apart in the model, then a read-only one.
    fn memory() -> Dma {
        let file = tempfile::tempfile().unwrap();
        file.set_len(3 * PAGE).unwrap();
        let mut dma = Dma::default();
        for page in 0..3 {
            dma.map(page * PAGE, PAGE, &file, page * PAGE, page < 2)
                .unwrap();
        }
        dma
    }

    #[test]
    fn only_what_is_mapped_can_be_reached() {
        let mut dma = memory();
        assert_eq!(dma.check(0, 2 * PAGE as usize), Ok(()));
        assert_eq!(dma.write(2 * PAGE - 1, &[1, 2]), Err(Unmapped));
        assert_eq!(dma.read(2 * PAGE - 1, &mut [0; 2]), Ok(()));
        assert_eq!(dma.read(3 * PAGE - 1, &mut [0; 2]), Err(Unmapped));
        assert_eq!(dma.load(2), Err(Unmapped));
        assert_eq!(dma.load(u64::MAX), Err(Unmapped));
        dma.unmap(0, PAGE);
        assert_eq!((dma.load(0), dma.load(PAGE)), (Err(Unmapped), Ok(0)));
    }

    #[test]
    fn bad_mappings_are_refused() {
        let (mut dma, file) = (memory(), tempfile::tempfile().unwrap());
        file.set_len(PAGE).unwrap();
        for (start, size) in [(PAGE, PAGE), (1 << 20, 0), (1 << 20, 2 * PAGE), (!0, PAGE)] {
            assert!(dma.map(start, size, &file, 0, true).is_err());
        }
    }

    proptest! {
        #[test]
        fn a_copy_moves_just_its_bytes(start in 4000..4200u64, data in any::<Vec<u8>>()) {
            let (dma, mut list) = (memory(), SpanList::default());
            dma.gather(start, data.len(), true, dma.begin(&mut list)).unwrap();
            dma.spans(&list).write(&data);
            let mut seen = vec![1; data.len() + 16];
            dma.read(start - 8, &mut seen).unwrap();
            prop_assert_eq!(seen, [&[0; 8], &data[..], &[0; 8]].concat());
        }
    }
}
