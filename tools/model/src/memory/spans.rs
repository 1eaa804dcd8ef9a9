// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Scatter-gather lists of guest memory, and copies between them.

use super::{Dma, Unmapped};
use libc::iovec;
use std::sync::atomic::{AtomicU64, Ordering};
use vm_memory::{AtomicAccess, Bytes as _, VolatileMemory as _, VolatileSlice};

/// Room for the pieces of a range, kept between uses so that the data path does not allocate.
#[derive(Default)]
pub struct SpanList {
    pieces: Vec<iovec>,
    length: usize,
    read_only: bool,
    generation: u64,
}

// SAFETY: The pointers are followed only through `Spans`, and any thread may use a mapping.
unsafe impl Send for SpanList {}

impl Dma {
    /// Empties `list`, ready for [`gather`](Self::gather).
    #[inline]
    pub fn begin<'a>(&self, list: &'a mut SpanList) -> &'a mut SpanList {
        list.pieces.clear();
        (list.length, list.read_only, list.generation) = (0, false, self.generation);
        list
    }

    /// Appends a range to `list`, merged with the last piece if it follows on.
    #[inline]
    pub fn gather(
        &self,
        address: u64,
        length: usize,
        write: bool,
        list: &mut SpanList,
    ) -> Result<(), Unmapped> {
        list.read_only |= !write;
        list.length += length;
        self.walk(address, length, write, |part, _| {
            let (iov_base, iov_len) = (part.ptr_guard_mut().as_ptr().cast(), part.len());
            match list.pieces.last_mut() {
                Some(last) if last.iov_base.wrapping_add(last.iov_len) == iov_base => {
                    last.iov_len += iov_len;
                }
                _ => list.pieces.push(iovec { iov_base, iov_len }),
            }
        })
    }

    /// Lends out what has been gathered.
    #[inline]
    pub fn spans<'a>(&'a self, list: &'a SpanList) -> Spans<'a> {
        assert!(list.generation == self.generation, "the list is stale");
        Spans(list)
    }
}

/// A checked range of guest memory, in pieces.
///
/// # Invariants
///
/// Every piece is mapped for `'a`, is not empty, and is writable unless `read_only` is set.
pub struct Spans<'a>(&'a SpanList);

impl Spans<'_> {
    fn len(&self) -> usize {
        self.0.length
    }

    /// The pieces, for vectored I/O. There may be more than `IOV_MAX`.
    pub fn iovecs(&self) -> &[iovec] {
        &self.0.pieces
    }

    /// The pieces, or none if they are for writing and were checked only for reading.
    #[inline]
    fn slices(&self, write: bool) -> impl Iterator<Item = VolatileSlice<'_>> {
        let refused = write && self.0.read_only;
        debug_assert!(!refused, "these spans were checked for reading");
        let pieces = if refused { &[] } else { self.iovecs() };
        // SAFETY: The piece is mapped, by the invariant, and no reference points into it.
        let slice = |own: &iovec| unsafe { VolatileSlice::new(own.iov_base.cast(), own.iov_len) };
        pieces.iter().map(slice)
    }

    /// Copies out as much as both hold.
    pub fn read(&self, bytes: &mut [u8]) {
        let pieces = self.slices(false);
        pieces.fold(0, |done, piece| done + piece.copy_to(&mut bytes[done..]));
    }

    /// Copies in as much as both hold. The last bytes land last.
    pub fn write(&self, bytes: &[u8]) {
        // SAFETY: `bytes` outlives the slice, which `fill` only reads.
        let source = unsafe { VolatileSlice::new(bytes.as_ptr().cast_mut(), bytes.len()) };
        self.fill([source].into_iter(), bytes.len());
    }

    /// As [`write`](Self::write), from guest memory.
    pub fn copy_from(&self, from: &Spans<'_>) {
        self.fill(from.slices(false), from.len());
    }

    /// Copies piece by piece, in order, from `sources`, which have `length` bytes in all.
    #[inline]
    fn fill<'a>(
        &self,
        mut sources: impl Iterator<Item = VolatileSlice<'a>>,
        length: usize,
    ) -> Option<()> {
        let (mut targets, mut left) = (self.slices(true), length.min(self.len()));
        let (mut from, mut to) = (sources.next()?, targets.next()?);
        loop {
            let part = from.len().min(to.len());
            if part >= left {
                return copy_last_piece(from, to.subslice(0, left).ok()?);
            }
            from.copy_to_volatile_slice(to);
            left -= part;
            from = rest(from, part).or_else(|| sources.next())?;
            to = rest(to, part).or_else(|| targets.next())?;
        }
    }

    /// Replaces an aligned 64-bit word in one step, and returns its old value.
    pub fn update(&self, change: impl Fn(u64) -> u64) -> Option<u64> {
        let piece = self.slices(true).next().filter(|_| self.len() == 8)?;
        let word: &AtomicU64 = piece.get_atomic_ref(0).ok()?;
        let mut old = word.load(Ordering::Relaxed);
        // A guest that keeps changing the word must not hold up the adapter, so the last try is a
        // plain store. The adapter's atomics are still atomic among themselves.
        for _ in 0..64 {
            match word.compare_exchange(old, change(old), Ordering::SeqCst, Ordering::Relaxed) {
                Ok(_) => return Some(old),
                Err(seen) => old = seen,
            }
        }
        word.store(change(old), Ordering::SeqCst);
        Some(old)
    }
}

/// What is left of `slice` after `used` bytes, if anything.
#[inline]
fn rest(slice: VolatileSlice<'_>, used: usize) -> Option<VolatileSlice<'_>> {
    slice.offset(used).ok().filter(|rest| !rest.is_empty())
}

/// Fills `to` so that its last aligned word lands last and whole. Programs poll that word, and
/// `memmove` keeps no order.
#[inline]
fn copy_last_piece(from: VolatileSlice<'_>, to: VolatileSlice<'_>) -> Option<()> {
    #[inline]
    fn ending_with<T: AtomicAccess>(from: VolatileSlice<'_>, to: VolatileSlice<'_>) -> Option<()> {
        let body = to.len() - size_of::<T>();
        // It is read first, since the two may overlap.
        let word: T = from.get_ref(body).ok()?.load();
        from.copy_to_volatile_slice(to.subslice(0, body).ok()?);
        to.store(word, body, Ordering::Release).ok()
    }
    let end = to.ptr_guard().as_ptr().addr() + to.len();
    match end.trailing_zeros().min(to.len().checked_ilog2()?) {
        0 => ending_with::<u8>(from, to),
        1 => ending_with::<u16>(from, to),
        2 => ending_with::<u32>(from, to),
        _ => ending_with::<u64>(from, to),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_copy_moves_just_its_bytes(start in 4000..4200u64, data in any::<Vec<u8>>()) {
            let (mut dma, mut list) = (Dma::default(), SpanList::default());
            let file = tempfile::tempfile().unwrap();
            file.set_len(8192).unwrap();
            dma.map(0, 4096, &file, 4096, true).unwrap();
            dma.map(4096, 4096, &file, 0, true).unwrap();
            dma.gather(start, data.len(), true, dma.begin(&mut list)).unwrap();
            dma.spans(&list).write(&data);
            let mut seen = vec![1; data.len() + 16];
            dma.read(start - 8, &mut seen).unwrap();
            prop_assert_eq!(seen, [&[0; 8], &data[..], &[0; 8]].concat());
        }
    }
}
