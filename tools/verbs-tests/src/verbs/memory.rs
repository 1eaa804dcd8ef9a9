// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Buffers, regions and windows.

use super::{sys::*, Errno, MemoryFile, Object, Pages, Pd, Result};
use std::{
    any::Any,
    ops::Deref,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    rc::Rc,
};

pub const PAGE: usize = 4096;
pub const ALL_RIGHTS: u32 = IBV_ACCESS_LOCAL_WRITE
    | IBV_ACCESS_REMOTE_WRITE
    | IBV_ACCESS_REMOTE_READ
    | IBV_ACCESS_REMOTE_ATOMIC
    | IBV_ACCESS_MW_BIND;

/// What a buffer holds where nothing has been written.
const GUARD: u8 = 0xee;

/// A piece of local memory.
pub type Sge = ibv_sge;

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    pub fn at(self, offset: usize) -> Self {
        let address = self.address.wrapping_add(offset as u64);
        Self { address, ..self }
    }

    /// The same place and key, for local use.
    pub fn sge(self, length: usize) -> Sge {
        Sge {
            addr: self.address,
            length: length as u32,
            lkey: self.key,
        }
    }
}

struct Mapping {
    start: *mut u8,
    length: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is this object's own.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// Page-aligned memory that the adapter may write at any time, so it is never borrowed.
#[derive(Clone)]
pub struct Buffer(Rc<Mapping>);

impl Buffer {
    pub fn new(length: usize) -> Result<Self> {
        Self::map(length, 0)
    }

    /// A buffer in huge pages, which `vm.nr_hugepages` must have set aside.
    pub fn huge(length: usize) -> Result<Self> {
        Self::map(length, libc::MAP_HUGETLB)
    }

    /// A view of `file`, which it fills with guard bytes.
    pub fn of(file: &MemoryFile, length: usize) -> Result<Self> {
        let buffer = Self::untouched(length)?;
        buffer.pages(0..length).replace_with(file)?;
        buffer.wipe();
        Ok(buffer)
    }

    fn map(length: usize, flags: i32) -> Result<Self> {
        Self::reserve(length, flags | libc::MAP_POPULATE).inspect(Self::wipe)
    }

    /// A buffer of zeros that has no page yet, and gets them one by one.
    pub fn untouched(length: usize) -> Result<Self> {
        let buffer = Self::reserve(length, libc::MAP_NORESERVE)?;
        // SAFETY: This is the whole mapping. A kernel without huge pages refuses the advice.
        unsafe { libc::madvise(buffer.0.start.cast(), length, libc::MADV_NOHUGEPAGE) };
        Ok(buffer)
    }

    fn reserve(length: usize, flags: i32) -> Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: A new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, rights, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        let start = start.cast();
        Ok(Self(Rc::new(Mapping { start, length })))
    }

    pub fn pages(&self, part: Range<usize>) -> Pages {
        Pages {
            address: self.span(part.start, part.len()) as usize,
            length: part.len(),
        }
    }

    pub fn size(&self) -> usize {
        self.0.length
    }

    pub fn address(&self, offset: usize) -> u64 {
        self.0.start as u64 + offset as u64
    }

    fn span(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.size() && length <= self.size() - offset);
        self.0.start.wrapping_add(offset)
    }

    /// Fills the buffer with guard bytes.
    pub fn wipe(&self) {
        // SAFETY: This is the whole mapping.
        unsafe { self.0.start.write_bytes(GUARD, self.size()) };
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        let to = self.span(offset, data.len());
        // SAFETY: `span` checked the bounds, and no slice points into the mapping.
        unsafe { to.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
    }

    pub fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: `span` checks the bounds.
        unsafe { self.span(offset, N).cast::<[u8; N]>().read_volatile() }
    }

    #[track_caller]
    pub fn assert_holds(&self, offset: usize, data: &[u8]) {
        let start = self.span(offset, data.len());
        // SAFETY: `span` checked the bounds.
        if unsafe { libc::memcmp(start.cast(), data.as_ptr().cast(), data.len()) } != 0 {
            for (at, &byte) in (offset..).zip(data) {
                assert_eq!(self.read(at), [byte], "at offset {at}");
            }
            panic!("the data from offset {offset} came late");
        }
    }

    /// Asserts that the buffer has these pieces, in rising order, and guard bytes elsewhere.
    #[track_caller]
    pub fn assert_holds_only(&self, pieces: &[(usize, &[u8])]) {
        let mut checked = 0;
        for &(offset, data) in pieces.iter().chain(&[(self.size(), &[][..])]) {
            for at in (checked..offset).step_by(PAGE) {
                self.assert_holds(at, &[GUARD; PAGE][..PAGE.min(offset - at)]);
            }
            self.assert_holds(offset, data);
            checked = offset + data.len();
        }
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        self.assert_holds_only(&[]);
    }
}

/// A registered part of a buffer. Offsets count from the start of the buffer, not of the region.
pub struct Region {
    pub(super) object: Rc<Object<ibv_mr>>,
    buffer: Buffer,
    /// The address by which work requests name the buffer's first byte.
    origin: u64,
    /// The PD that re-registration has moved the region to.
    moved_to: Option<Pd>,
}

impl Region {
    /// A new buffer, registered whole with every right.
    pub fn allocate(pd: &Pd, length: usize) -> Result<Self> {
        Self::new(pd, &Buffer::new(length)?, 0..length, ALL_RIGHTS)
    }

    pub fn new(pd: &Pd, buffer: &Buffer, part: Range<usize>, rights: u32) -> Result<Self> {
        Self::at(buffer.address(part.start), pd, buffer, part, rights)
    }

    /// A region whose first byte has the address `iova`.
    pub fn at(
        iova: u64,
        pd: &Pd,
        buffer: &Buffer,
        part: Range<usize>,
        rights: u32,
    ) -> Result<Self> {
        let start = buffer.span(part.start, part.len()).cast();
        // SAFETY: The PD is valid, and the memory is mapped.
        let raw = unsafe { ibv_reg_mr_iova2(pd.0.raw, start, part.len(), iova, rights) };
        Self::adopt(raw, pd, buffer, iova.wrapping_sub(part.start as u64))
    }

    /// A region for the whole address space, with offsets that count from the start of `buffer`.
    pub fn implicit(pd: &Pd, buffer: &Buffer, rights: u32) -> Result<Self> {
        let rights = rights | IBV_ACCESS_ON_DEMAND;
        // SAFETY: The PD is valid.
        let raw = unsafe { ibv_reg_mr_iova2(pd.0.raw, ptr::null_mut(), usize::MAX, 0, rights) };
        Self::adopt(raw, pd, buffer, buffer.address(0))
    }

    /// A part of a dma-buf, of which `view` shows the whole. Addresses are its offsets plus `origin`.
    pub fn of_dmabuf(
        pd: &Pd,
        (dmabuf, view): (BorrowedFd<'_>, &Buffer),
        origin: u64,
        part: Range<usize>,
        rights: u32,
    ) -> Result<Self> {
        let (start, fd) = (part.start as u64, dmabuf.as_raw_fd());
        // SAFETY: The PD is valid.
        let raw = unsafe {
            ibv_reg_dmabuf_mr(pd.0.raw, start, part.len(), origin + start, fd, rights as _)
        };
        Self::adopt(raw, pd, view, origin)
    }

    fn adopt(raw: *mut ibv_mr, pd: &Pd, buffer: &Buffer, origin: u64) -> Result<Self> {
        let parents: Vec<Rc<dyn Any>> = vec![pd.0.clone(), buffer.0.clone()];
        Ok(Self {
            // SAFETY: Each caller has just registered it, in this PD and over this memory.
            object: unsafe { Object::adopt(raw, ibv_dereg_mr, parents) }?,
            buffer: buffer.clone(),
            origin,
            moved_to: None,
        })
    }

    /// Changes what is given, and keeps the rest.
    pub fn reregister(
        &mut self,
        pd: Option<&Pd>,
        part: Option<Range<usize>>,
        rights: Option<u32>,
    ) -> Result {
        let flags = pd.map_or(0, |_| IBV_REREG_MR_CHANGE_PD)
            | part.as_ref().map_or(0, |_| IBV_REREG_MR_CHANGE_TRANSLATION)
            | rights.map_or(0, |_| IBV_REREG_MR_CHANGE_ACCESS);
        let (start, length) = part.map_or((ptr::null_mut(), 0), |part| {
            (self.span(part.start, part.len()).cast(), part.len())
        });
        let raw_pd = pd.map_or(ptr::null_mut(), |pd| pd.0.raw);
        let rights = rights.unwrap_or(0) as _;
        // SAFETY: The memory is in the same buffer, and `moved_to` keeps the new PD.
        Errno::left(unsafe {
            ibv_rereg_mr(self.object.raw, flags as _, raw_pd, start, length, rights)
        })?;
        self.moved_to = pd.cloned().or(self.moved_to.take());
        Ok(())
    }

    /// The piece at `offset`, which need not be inside the region.
    pub fn sge(&self, offset: usize, length: usize) -> Sge {
        let lkey = self.object.fields().lkey;
        Sge {
            lkey,
            ..self.remote(offset).sge(length)
        }
    }

    /// Writes `data` at `offset` and returns the piece that holds it.
    pub fn put(&self, offset: usize, data: &[u8]) -> Sge {
        self.write(offset, data);
        self.sge(offset, data.len())
    }

    /// How the peer names the byte at `offset`.
    pub fn remote(&self, offset: usize) -> Remote {
        Remote {
            address: self.origin.wrapping_add(offset as u64),
            key: self.object.fields().rkey,
        }
    }

    /// Tries to deregister a region that is in use.
    pub fn refuse_destruction(&self) -> Errno {
        self.object.refuse_destruction()
    }
}

impl Deref for Region {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

/// A memory window.
#[derive(Clone)]
pub struct Window(pub(super) Rc<Object<ibv_mw>>);

impl Window {
    pub fn new(pd: &Pd, kind: ibv_mw_type) -> Result<Self> {
        // SAFETY: The PD is the window's parent.
        unsafe {
            Object::adopt(
                ibv_alloc_mw(pd.0.raw, kind),
                ibv_dealloc_mw,
                vec![pd.0.clone()],
            )
        }
        .map(Self)
    }

    /// The key that the library knows: a type 1 window's present one, a type 2 window's first.
    pub fn key(&self) -> u32 {
        self.0.fields().rkey
    }
}
