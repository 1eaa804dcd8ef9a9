// SPDX-License-Identifier: GPL-2.0

//! Protection domains, their memory, and regions for fast registration.

use super::{c, Device, Piece, Remote, CALLER};
use core::ptr;
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
};

/// Contiguous memory that is mapped for a device.
///
/// # Invariants
///
/// `start` is the allocation of `_owner`, of `size` bytes, and the device sees it at `bus`. As the
/// device may write at any time, no reference to it is ever made.
struct Buffer<'a> {
    device: &'a Device,
    start: *mut u8,
    size: usize,
    bus: u64,
    _owner: KVec<u8>,
}

impl<'a> Buffer<'a> {
    fn new(device: &'a Device, size: usize) -> Result<Self> {
        let mut owner = KVec::<u8>::with_capacity(size, GFP_KERNEL | __GFP_ZERO)?;
        let start = owner.as_mut_ptr();
        // SAFETY: The memory comes from `kmalloc`, and stays until it is unmapped.
        let bus = unsafe { c::ktest_dma_map(device.raw(), start.cast(), size) };
        // SAFETY: The device is valid.
        to_result(unsafe { c::ktest_dma_mapping_error(device.raw(), bus) })?;
        Ok(Self {
            device,
            start,
            size,
            bus,
            _owner: owner,
        })
    }

    /// The kernel's and the device's address of a range, if it lies inside.
    fn locate(&self, offset: usize, length: usize) -> Result<(*mut u8, u64)> {
        if offset > self.size || length > self.size - offset {
            return Err(ERANGE);
        }
        Ok((self.start.wrapping_add(offset), self.bus + offset as u64))
    }

    /// Calls `f` with a pointer to `length` bytes, which the CPU owns meanwhile.
    fn access<T>(&self, offset: usize, length: usize, f: impl FnOnce(*mut u8) -> T) -> Result<T> {
        let (start, bus) = self.locate(offset, length)?;
        // SAFETY: The range lies in the mapping.
        unsafe { c::ktest_dma_sync_for_cpu(self.device.raw(), bus, length) };
        let result = f(start);
        // SAFETY: The range lies in the mapping.
        unsafe { c::ktest_dma_sync_for_device(self.device.raw(), bus, length) };
        Ok(result)
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: This is the mapping that `new` made.
        unsafe { c::ktest_dma_unmap(self.device.raw(), self.bus, self.size) };
    }
}

/// A `struct ib_pd`, and the one buffer that its queues and regions can reach.
///
/// # Invariants
///
/// It owns `pd`.
pub(crate) struct Domain<'a> {
    pd: *mut c::ib_pd,
    buffer: Buffer<'a>,
}

impl<'a> Domain<'a> {
    /// `size` is a power of two, so that the buffer is aligned to it.
    pub(crate) fn new(device: &'a Device, size: usize) -> Result<Self> {
        let buffer = Buffer::new(device, size)?;
        // SAFETY: The device and the name are valid.
        let pd = from_err_ptr(unsafe { c::__ib_alloc_pd(device.raw(), 0, CALLER) })?;
        Ok(Self { pd, buffer })
    }

    pub(super) fn raw(&self) -> *mut c::ib_pd {
        self.pd
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.buffer.device
    }

    /// The local DMA key.
    fn key(&self) -> u32 {
        // SAFETY: The PD is valid.
        unsafe { (*self.pd).local_dma_lkey }
    }

    /// The buffer's bus address under the local DMA key, as if a peer could use that.
    pub(crate) fn unregistered(&self) -> Remote {
        Remote {
            address: self.buffer.bus,
            key: self.key(),
        }
    }

    /// Translates a piece. Inline data has the kernel's address.
    pub(super) fn sge(&self, piece: &Piece, inline: bool) -> Result<c::ib_sge> {
        // No message can be this long, so the device must refuse it before it touches memory.
        let touched = if piece.length == u32::MAX {
            0
        } else {
            piece.length
        };
        let (start, bus) = self.buffer.locate(piece.offset, touched as usize)?;
        Ok(c::ib_sge {
            addr: if inline { start as u64 } else { bus },
            length: piece.length,
            lkey: piece.key.unwrap_or(self.key()),
        })
    }

    pub(crate) fn set(&self, offset: usize, length: usize, byte: u8) -> Result {
        // SAFETY: `to` is valid for `length` bytes.
        let set = |to: *mut u8| unsafe { to.write_bytes(byte, length) };
        self.buffer.access(offset, length, set)
    }

    pub(crate) fn write(&self, offset: usize, data: &[u8]) -> Result {
        // SAFETY: `to` is valid for as many bytes, and no slice overlaps it.
        self.buffer.access(offset, data.len(), |to| unsafe {
            to.copy_from_nonoverlapping(data.as_ptr(), data.len())
        })
    }

    pub(crate) fn read<T: FromBytes>(&self, offset: usize) -> Result<T> {
        // SAFETY: `from` is valid for the size of a `T`, and any bytes make one.
        self.buffer.access(offset, size_of::<T>(), |from| unsafe {
            from.cast::<T>().read_unaligned()
        })
    }

    pub(crate) fn equals(&self, offset: usize, data: &[u8]) -> Result<bool> {
        // SAFETY: Both pointers are valid for as many bytes.
        self.buffer.access(offset, data.len(), |here| unsafe {
            bindings::memcmp(here.cast(), data.as_ptr().cast(), data.len()) == 0
        })
    }
}

impl Drop for Domain<'_> {
    fn drop(&mut self) {
        // SAFETY: The PD is ours, and all that was made in it borrowed `self`.
        unsafe { c::ib_dealloc_pd_user(self.pd, ptr::null_mut()) };
    }
}

/// A `struct ib_mr` for fast registration.
///
/// # Invariants
///
/// It owns `mr`, which maps nothing but the domain's buffer.
pub(crate) struct Region<'a> {
    mr: *mut c::ib_mr,
    domain: &'a Domain<'a>,
}

impl<'a> Region<'a> {
    pub(crate) fn new(domain: &'a Domain<'a>, pages: u32) -> Result<Self> {
        Self::of_type(domain, c::IB_MR_TYPE_MEM_REG, pages)
    }

    pub(crate) fn of_type(domain: &'a Domain<'a>, kind: u32, pages: u32) -> Result<Self> {
        // SAFETY: The PD is valid.
        let mr = from_err_ptr(unsafe { c::ib_alloc_mr(domain.pd, kind, pages) })?;
        Ok(Self { mr, domain })
    }

    pub(super) fn raw(&self) -> *mut c::ib_mr {
        self.mr
    }

    /// Maps `pieces` but for their first `skip` bytes, and returns how many of them fitted.
    pub(crate) fn map(&self, pieces: &[Piece], mut skip: u32) -> Result<usize> {
        let count = u16::try_from(pieces.len())
            .ok()
            .filter(|&n| n > 0)
            .ok_or(EINVAL)?;
        let mut list = KVec::from_elem(bindings::scatterlist::default(), count.into(), GFP_KERNEL)?;
        // SAFETY: The list has `count` entries, and at least one.
        unsafe { bindings::sg_init_table(list.as_mut_ptr(), count.into()) };
        for (entry, piece) in list.iter_mut().zip(pieces) {
            entry.dma_address = self
                .domain
                .buffer
                .locate(piece.offset, piece.length as usize)?
                .1;
            // SAFETY: The entry is valid.
            unsafe { c::ktest_sg_set_dma_len(entry, piece.length) };
        }
        // SAFETY: The region is valid, and the list describes mapped memory.
        let mapped = unsafe {
            c::ib_map_mr_sg(
                self.mr,
                list.as_mut_ptr(),
                count.into(),
                &mut skip,
                PAGE_SIZE as u32,
            )
        };
        to_result(mapped).map(|()| mapped as usize)
    }

    /// The address of the first byte mapped, and the present key.
    pub(crate) fn remote(&self) -> Remote {
        // SAFETY: The region is valid.
        unsafe {
            Remote {
                address: (*self.mr).iova,
                key: (*self.mr).rkey,
            }
        }
    }

    pub(crate) fn key(&self) -> u32 {
        self.remote().key
    }

    /// The number of bytes mapped.
    pub(crate) fn length(&self) -> u64 {
        // SAFETY: The region is valid.
        unsafe { (*self.mr).length }
    }

    /// Changes the consumer's byte of the key, for the next registration.
    pub(crate) fn advance_key(&self) {
        // SAFETY: The region is valid.
        unsafe { c::ktest_update_fast_reg_key(self.mr, (self.key() as u8).wrapping_add(1)) };
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        // SAFETY: The region is ours.
        unsafe { c::ib_dereg_mr_user(self.mr, ptr::null_mut()) };
    }
}
