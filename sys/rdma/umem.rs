// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned and mapped for DMA.

use super::{
    device::{base, parent},
    Access, Udata,
};
use crate::sys::{c, pci::BoundDevice};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    device,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::aref::ARef,
};

/// A range of a process's memory, and the address by which work requests know its first byte.
#[derive(Clone, Copy)]
pub(crate) struct UserRange {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) iova: u64,
}

/// Pinned memory. A process's own counts towards its `RLIMIT_MEMLOCK`.
///
/// # Invariants
///
/// `raw` is a pinned `ib_umem` that this owns, of the `ib_device` that `_device` keeps allocated.
pub(crate) struct Umem {
    raw: NonNull<c::ib_umem>,
    page_size: u64,
    _device: ARef<device::Device>,
    /// The pages are mapped for this device.
    _parent: BoundDevice,
}

// SAFETY: An `ib_umem` may be released by any task.
unsafe impl Send for Umem {}
// SAFETY: It does not change after `pin`.
unsafe impl Sync for Umem {}

impl Umem {
    /// Pins `range`, in pages of the largest of `page_sizes` (a bit each) that fits it.
    pub(crate) fn pin(
        user: &Udata<'_>,
        range: UserRange,
        access: Access,
        page_sizes: u64,
    ) -> Result<Self> {
        let (length, flags) = (range.length as usize, access.0 as c_int);
        // SAFETY: The device of a `Udata` is valid, and the core checks the range.
        let raw = unsafe { c::rnic_umem_get(user.device, range.start, length, flags) };
        // SAFETY: That is an error, or a pinned umem of the device.
        unsafe { Self::own(user, raw, range.iova, page_sizes) }
    }

    /// The same for a part of the dma-buf `fd`. Its exporter accounts for the memory.
    pub(crate) fn pin_dmabuf(
        user: &Udata<'_>,
        fd: i32,
        range: UserRange,
        access: Access,
        page_sizes: u64,
    ) -> Result<Self> {
        let (offset, length) = (range.start as usize, range.length as usize);
        // SAFETY: The device of a `Udata` is valid, and the core checks the rest.
        let raw = unsafe {
            c::ib_umem_dmabuf_get_pinned(user.device, offset, length, fd, access.0 as c_int)
        };
        // SAFETY: That is an error, or starts with a pinned umem of the device.
        unsafe { Self::own(user, raw.cast(), range.iova, page_sizes) }
    }

    /// # Safety
    ///
    /// `raw` must be an error pointer, or a pinned umem of the command's device that has no owner.
    unsafe fn own(
        user: &Udata<'_>,
        raw: *mut c::ib_umem,
        iova: u64,
        page_sizes: u64,
    ) -> Result<Self> {
        // SAFETY: The device of a `Udata` is valid.
        let base = unsafe { base(user.device) };
        // SAFETY: As above.
        let device = unsafe { device::Device::get_device(base) };
        let mut this = Self {
            raw: NonNull::new(from_err_ptr(raw)?).ok_or(ENOMEM)?,
            page_size: 0,
            _device: device,
            // SAFETY: The device is one that a `Registration` made, and is registered.
            _parent: unsafe { parent(user.device) },
        };
        // SAFETY: The umem is valid, and not shared yet.
        let best =
            unsafe { c::ib_umem_find_best_pgsz(this.raw.as_ptr(), page_sizes as usize, iova) };
        this.page_size = best as u64;
        if this.page_size == 0 {
            return Err(EINVAL);
        }
        Ok(this)
    }

    fn raw(&self) -> &c::ib_umem {
        // SAFETY: It is valid by the invariant, and does not change.
        unsafe { self.raw.as_ref() }
    }

    pub(crate) fn range(&self) -> UserRange {
        let raw = self.raw();
        UserRange {
            start: raw.address as u64,
            length: raw.length as u64,
            iova: raw.iova,
        }
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.raw().writable() != 0
    }

    /// Where the first byte lies in the first page.
    pub(crate) fn offset(&self) -> u64 {
        self.raw().iova & (self.page_size - 1)
    }

    /// A power of two.
    pub(crate) fn page_size(&self) -> u64 {
        self.page_size
    }

    /// Flips `bits` in the byte at `offset`, which nothing else should be writing.
    pub(crate) fn flip(&self, offset: usize, bits: u8) -> Result {
        if !self.is_writable() || self.raw().is_dmabuf() != 0 {
            return Err(EPERM);
        }
        let (raw, mut byte) = (self.raw.as_ptr(), 0u8);
        // SAFETY: The umem is valid, the core checks the offset, and there is room for one byte.
        to_result(unsafe { c::ib_umem_copy_from((&raw mut byte).cast(), raw, offset, 1) })?;
        byte ^= bits;
        // SAFETY: The offset has just been checked, and the pages are pinned for writing.
        unsafe { c::rnic_umem_copy_to(raw, offset, (&raw const byte).cast(), 1) };
        Ok(())
    }

    /// The bus addresses of the pages.
    pub(crate) fn pages(&self) -> Pages<'_> {
        let mut iter = c::ib_block_iter::default();
        // SAFETY: The umem is valid, and the page size is the one found for it.
        unsafe { c::rnic_umem_iter_start(&mut iter, self.raw.as_ptr(), self.page_size as c_ulong) };
        Pages(iter, PhantomData)
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: This owns the umem, and its device is still allocated.
        unsafe { c::ib_umem_release(self.raw.as_ptr()) };
    }
}

/// The iterator of [`Umem::pages`].
pub(crate) struct Pages<'a>(c::ib_block_iter, PhantomData<&'a Umem>);

impl Iterator for Pages<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        // SAFETY: The iterator was started on a umem that is still borrowed.
        let more = self.0.__sg_numblocks != 0 && unsafe { c::rnic_umem_iter_next(&mut self.0) };
        // SAFETY: The iterator is at a block.
        more.then(|| unsafe { c::rnic_umem_iter_address(&mut self.0) })
    }
}
