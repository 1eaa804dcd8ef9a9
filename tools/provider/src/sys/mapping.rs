// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that the process shares with the adapter, and with its children.

use super::{Allocator, Resource};
use crate::{Errno, Result};
use rnic_wr::{
    hint::{Hint, Hints},
    limits::PAGE_SIZE,
    ring::Memory,
    uabi::{device_memory_offset, UserRing},
};
use std::{
    cell::UnsafeCell,
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicU32, Ordering},
};

/// Whole pages, mapped until this is dropped. No Rust reference covers them, but for atomic words.
struct Mapping {
    base: *mut u8,
    length: usize,
    /// Where they came from, if the provider has not mapped them itself.
    lender: Option<(Allocator, Resource)>,
}

// SAFETY: A mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: Shared access only reads the fields.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(length: usize, access: c_int, flags: c_int, fd: c_int, offset: i64) -> Result<Self> {
        // SAFETY: Without MAP_FIXED, which no caller gives, no existing memory is replaced.
        let base = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, fd, offset) };
        if base == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        let (base, lender) = (base.cast(), None);
        Ok(Self {
            base,
            length,
            lender,
        })
    }

    /// Zeroed pages. They are shared, so after a fork both processes have the pages that are pinned.
    fn anonymous(bytes: usize) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        Self::new(bytes.next_multiple_of(PAGE_SIZE), access, flags, -1, 0)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        match self.lender {
            // SAFETY: These are the pages that it has lent, and nothing borrows them any more.
            Some((allocator, resource)) => unsafe { allocator.free(self.base, resource) },
            // SAFETY: These are the pages that `new` mapped, and nothing borrows them any more.
            None => _ = unsafe { libc::munmap(self.base.cast(), self.length) },
        }
    }
}

/// Zeroed memory for rings, which the driver pins.
///
/// A slot is copied only by the side that the ring's indices give it to, and within the process
/// only under the lock of its queue.
pub struct RingMemory(Mapping);

impl RingMemory {
    pub fn new(bytes: usize) -> Result<Self> {
        Mapping::anonymous(bytes).map(Self)
    }

    /// Asks the program's allocator first.
    pub fn lent_by(allocator: Allocator, resource: Resource, bytes: usize) -> Result<Self> {
        let (length, lender) = (
            bytes.next_multiple_of(PAGE_SIZE),
            Some((allocator, resource)),
        );
        match allocator.allocate(length, resource)? {
            Some(base) => Ok(Self(Mapping {
                base,
                length,
                lender,
            })),
            None => Self::new(bytes),
        }
    }

    /// What tells the driver where the memory is.
    pub fn user_ring(&self) -> UserRing {
        UserRing {
            address: self.0.base as u64,
            length: self.0.length as u64,
        }
    }

    #[inline]
    fn range(&self, offset: usize, length: usize) -> Option<*mut u8> {
        (offset.checked_add(length)? <= self.0.length).then(|| self.0.base.wrapping_add(offset))
    }

    #[inline]
    fn word(&self, offset: usize) -> Option<&AtomicU32> {
        let offset = offset & !3;
        if offset >= self.0.length {
            return None;
        }
        // SAFETY: The word is aligned and starts within whole pages that live as long as `self`.
        // The words of a ring's header are only ever accessed atomically.
        Some(unsafe { AtomicU32::from_ptr(self.0.base.add(offset).cast()) })
    }
}

impl Memory for RingMemory {
    #[inline]
    fn load(&self, offset: usize) -> u32 {
        self.word(offset)
            .map_or(0, |word| u32::from_be(word.load(Ordering::Acquire)))
    }

    #[inline]
    fn store(&self, offset: usize, value: u32) {
        if let Some(word) = self.word(offset) {
            word.store(value.to_be(), Ordering::Release);
        }
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        match self.range(offset, bytes.len()) {
            // SAFETY: The range is mapped, its slot is the caller's, and no slice overlaps it.
            Some(from) => unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) },
            None => bytes.fill(0),
        }
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        if let Some(to) = self.range(offset, bytes.len()) {
            // SAFETY: The range is mapped, its slot is the caller's, and no slice overlaps it.
            unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }

    #[inline]
    fn fence(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: Every x86-64 processor has SSE2.
        unsafe {
            std::arch::x86_64::_mm_mfence();
        }
        #[cfg(not(target_arch = "x86_64"))]
        std::sync::atomic::fence(Ordering::SeqCst);
    }
}

#[repr(C)]
struct LockedHints {
    locked: AtomicU32,
    hints: UnsafeCell<Hints>,
}

/// The producer of a hint ring, of which there is one however many processes have the context.
///
/// Nobody waits for its lock, whose holder may have been stopped or killed.
pub struct SharedHints(Mapping);

impl SharedHints {
    pub fn new() -> Result<Self> {
        let mapping = Mapping::anonymous(size_of::<LockedHints>())?;
        let initial = LockedHints {
            locked: AtomicU32::new(0),
            hints: UnsafeCell::default(),
        };
        // SAFETY: The mapping is new, large enough and aligned to a page.
        unsafe { mapping.base.cast::<LockedHints>().write(initial) };
        Ok(Self(mapping))
    }

    /// Runs `action` under the lock if that is free, and says whether it was.
    pub fn try_with(&self, action: impl FnOnce(&mut Hints)) -> bool {
        // SAFETY: `new` put it there, and each of its fields may change behind a reference.
        let shared = unsafe { &*self.0.base.cast::<LockedHints>() };
        if shared.locked.swap(1, Ordering::Acquire) != 0 {
            return false;
        }
        // SAFETY: The lock is held. `Hints` is only integers, so it is valid in every process.
        action(unsafe { &mut *shared.hints.get() });
        shared.locked.store(0, Ordering::Release);
        true
    }
}

/// A piece of device memory.
pub struct DeviceMemory {
    mapping: Mapping,
    length: usize,
}

impl DeviceMemory {
    /// Maps the one with this handle, through the context's command file.
    pub fn map(fd: c_int, handle: u32, length: usize) -> Result<Self> {
        let (access, offset) = (
            libc::PROT_READ | libc::PROT_WRITE,
            device_memory_offset(handle),
        );
        let pages = length.next_multiple_of(PAGE_SIZE);
        let mapping = Mapping::new(pages, access, libc::MAP_SHARED, fd, offset as i64)?;
        Ok(Self { mapping, length })
    }

    /// The address of a range. As on a card, its ends must be multiples of 4.
    pub fn range(&self, offset: u64, length: usize) -> Result<*mut u8> {
        let offset = usize::try_from(offset).or(Err(Errno(libc::EFAULT)))?;
        let end = offset.checked_add(length);
        Errno(libc::EFAULT).unless(end.is_some_and(|end| end <= self.length))?;
        Errno::INVALID.unless((offset | length) % 4 == 0)?;
        Ok(self.mapping.base.wrapping_add(offset))
    }
}

/// A context's doorbell page.
pub struct Doorbell(Mapping);

impl Doorbell {
    /// Maps the page at `offset` of the context's command file.
    pub fn map(fd: c_int, offset: u64) -> Result<Self> {
        let offset = i64::try_from(offset).map_err(|_| Errno::INVALID)?;
        Mapping::new(PAGE_SIZE, libc::PROT_WRITE, libc::MAP_SHARED, fd, offset).map(Self)
    }

    pub fn ring(&self, hint: Hint) {
        let register = self.0.base.cast::<u32>();
        // SAFETY: The page is mapped for writing. It is a register, or a dummy page once the
        // device is gone.
        unsafe { register.write_volatile(hint.encode().to_le()) };
    }
}
