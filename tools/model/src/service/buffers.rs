// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The buffer memory at the end of the window. Offsets count from the window's start.
//! The first [`MAX_IMAGE`] bytes belong to FLASH_INIT and FLASH, and the rest to BUF_ALLOC.

use rnic_wr::{
    flash::MAX_IMAGE,
    regs::{BUFFERS, WINDOW_SIZE},
    status::Status,
};
use smart_default::SmartDefault;
use std::{collections::BTreeMap, ops::Range};

/// The host writes whole words, so offsets and sizes are multiples of this.
const WORD: usize = 4;

#[derive(Debug, SmartDefault)]
pub struct Buffers {
    #[default(vec![0; WINDOW_SIZE - BUFFERS].into())]
    memory: Box<[u8]>,
    /// The size of each allocated buffer, by offset.
    sizes: BTreeMap<usize, usize>,
}

impl Buffers {
    pub fn get(&self, offset: usize, length: usize) -> Option<&[u8]> {
        let start = offset.checked_sub(BUFFERS)?;
        self.memory.get(start..)?.get(..length)
    }

    pub fn get_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        let start = offset.checked_sub(BUFFERS)?;
        self.memory.get_mut(start..)?.get_mut(..length)
    }

    pub fn in_use(&self) -> bool {
        !self.sizes.is_empty()
    }

    /// Takes the first gap that holds `size` bytes, and clears it.
    pub fn allocate(&mut self, size: usize) -> Option<Range<usize>> {
        let size = size.checked_next_multiple_of(WORD)?;
        let mut start = BUFFERS + MAX_IMAGE;
        for (&offset, &taken) in &self.sizes {
            if offset - start >= size {
                break;
            }
            start = offset + taken;
        }
        self.get_mut(start, size)?.fill(0);
        self.sizes.insert(start, size);
        Some(start..start + size)
    }

    pub fn free(&mut self, offset: usize, size: usize) -> Result<(), Status> {
        if size.checked_next_multiple_of(WORD) != Some(self.size_at(offset)?) {
            return Err(Status::INVALID_BUFFER_SIZE);
        }
        self.sizes.remove(&offset);
        Ok(())
    }

    /// The first `length` bytes of the buffer that was allocated at `offset`.
    pub fn allocated(&self, offset: usize, length: usize) -> Result<&[u8], Status> {
        self.start_of(offset, self.size_at(offset)?, length)
    }

    /// The first `length` bytes of the buffer of `size` at `offset`.
    pub fn start_of(&self, offset: usize, size: usize, length: usize) -> Result<&[u8], Status> {
        let bytes = self.get(offset, length).filter(|_| length <= size);
        bytes.ok_or(Status::INVALID_BUFFER_SIZE)
    }

    fn size_at(&self, offset: usize) -> Result<usize, Status> {
        let size = self.sizes.get(&offset);
        size.copied().ok_or(Status::INVALID_ADDRESS)
    }
}
