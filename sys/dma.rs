// SPDX-License-Identifier: GPL-2.0

//! Pages that a device and a process share.

use super::{c, pci::BoundDevice, raw_device};
use core::ptr::NonNull;
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*};

/// Zeroed, contiguous pages, mapped for DMA. The kernel never touches them.
///
/// # Invariants
///
/// This owns `size` bytes of pages at `start`, which `device` reaches at `address`.
pub(crate) struct SharedPages {
    start: NonNull<c_void>,
    size: usize,
    address: u64,
    device: BoundDevice,
}

// SAFETY: Pages may be unmapped and freed by any task.
unsafe impl Send for SharedPages {}
// SAFETY: Nothing in it changes.
unsafe impl Sync for SharedPages {}

impl SharedPages {
    pub(crate) fn new(device: &BoundDevice, pages: usize) -> Result<Self> {
        let size = pages.checked_mul(PAGE_SIZE).filter(|&size| size > 0);
        let (size, mut address) = (size.ok_or(EINVAL)?, 0);
        // SAFETY: It takes any size but zero.
        let start = NonNull::new(unsafe { c::rnic_alloc_zeroed_pages(size) }).ok_or(ENOMEM)?;
        // SAFETY: The pages are in the kernel's direct map.
        let physical = unsafe { c::rnic_virt_to_phys(start.as_ptr()) };
        let raw = raw_device(device.as_ref());
        // SAFETY: The device is bound, and the pages are ours.
        to_result(unsafe { c::rnic_dma_map(raw, physical, size, true, &mut address) })
            // SAFETY: They have just been allocated, and nothing else knows of them.
            .inspect_err(|_| unsafe { c::free_pages_exact(start.as_ptr(), size) })?;
        Ok(Self {
            start,
            size,
            address,
            device: device.clone(),
        })
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The bus address of the first byte.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn physical(&self) -> u64 {
        // SAFETY: The pages are in the kernel's direct map.
        unsafe { c::rnic_virt_to_phys(self.start.as_ptr()) }
    }
}

impl Drop for SharedPages {
    fn drop(&mut self) {
        let device = raw_device(self.device.as_ref());
        // SAFETY: This is the mapping that `new` made, and the device is still bound.
        unsafe { c::rnic_dma_unmap(device, self.address, self.size, true) };
        // SAFETY: This owns the pages.
        unsafe { c::free_pages_exact(self.start.as_ptr(), self.size) };
    }
}
