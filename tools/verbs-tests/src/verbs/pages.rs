// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a process can do to its address space, and files of memory.

use super::{Errno, Result, PAGE};
use std::{
    fs::File,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    thread,
    time::Duration,
};

/// Whole pages of a [`Buffer`](super::Buffer), which must outlast this. Any thread may use it.
#[derive(Clone, Copy)]
pub struct Pages {
    pub(super) address: usize,
    pub(super) length: usize,
}

impl Pages {
    fn start(self) -> *mut libc::c_void {
        self.address as _
    }

    /// Drops the pages. Private ones come back as zeros.
    pub fn discard(self) -> Result {
        // SAFETY: A buffer is never borrowed.
        Errno::left(unsafe { libc::madvise(self.start(), self.length, libc::MADV_DONTNEED) })
    }

    pub fn protect(self, protection: i32) -> Result {
        // SAFETY: A buffer is never borrowed.
        Errno::left(unsafe { libc::mprotect(self.start(), self.length, protection) })
    }

    /// Leaves a hole, which must be filled before the process maps anything else.
    pub fn unmap(self) -> Result {
        // SAFETY: A buffer is never borrowed.
        Errno::left(unsafe { libc::munmap(self.start(), self.length) })
    }

    /// Puts the start of `file` in their place, in one step.
    pub fn replace_with(self, file: &MemoryFile) -> Result {
        let (rights, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.0.as_raw_fd());
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: Only the buffer's own addresses are replaced.
        let mapped = unsafe { libc::mmap(self.start(), self.length, rights, flags, fd, 0) };
        (mapped == self.start())
            .then_some(())
            .ok_or_else(Errno::last)
    }

    /// How many of them the process has.
    pub fn resident(self) -> Result<usize> {
        let mut flags = vec![0; self.length / PAGE];
        // SAFETY: There is a byte for each page.
        Errno::left(unsafe { libc::mincore(self.start(), self.length, flags.as_mut_ptr()) })?;
        Ok(flags.iter().filter(|flags| *flags & 1 != 0).count())
    }

    /// Forks, and says whether the child's view of them stays as it is for a while.
    pub fn stay_still_in_a_child(self, wait: Duration) -> bool {
        let digest = || {
            let words = (self.address..self.address + self.length).step_by(PAGE / 4);
            // SAFETY: The pages are mapped, and the words aligned.
            let words = words.map(|at| unsafe { (at as *const u64).read_volatile() });
            words.fold(0u64, |sum, word| sum.rotate_left(7) ^ word)
        };
        let mut status = -1;
        // SAFETY: The child takes no lock, and ends without running destructors.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let before = digest();
                thread::sleep(wait);
                libc::_exit((digest() != before).into());
            }
            child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
        }
    }
}

/// A memfd.
pub struct MemoryFile(File);

impl MemoryFile {
    pub fn new(length: usize) -> Result<Self> {
        // SAFETY: The name is a string.
        let fd = unsafe { libc::memfd_create(c"test".as_ptr(), libc::MFD_ALLOW_SEALING) };
        Errno::left(fd.min(0))?;
        // SAFETY: The descriptor is new.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(length as u64).map_err(|_| Errno::last())?;
        Ok(Self(file))
    }

    /// All of it as a dma-buf, from the udmabuf driver.
    pub fn export(&self) -> std::io::Result<OwnedFd> {
        #[repr(C)]
        struct Create {
            memfd_and_flags: [u32; 2],
            offset_and_size: [u64; 2],
        }
        const UDMABUF_CREATE: libc::c_ulong = 0x4018_7542;
        let (driver, fd) = (File::open("/dev/udmabuf")?, self.0.as_raw_fd());
        let create = Create {
            memfd_and_flags: [fd as u32, 0],
            offset_and_size: [0, self.0.metadata()?.len()],
        };
        // SAFETY: The request is readable, and the descriptor that it gives is new.
        unsafe {
            libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK);
            match libc::ioctl(driver.as_raw_fd(), UDMABUF_CREATE, &create) {
                -1 => Err(std::io::Error::last_os_error()),
                dmabuf => Ok(OwnedFd::from_raw_fd(dmabuf)),
            }
        }
    }
}
