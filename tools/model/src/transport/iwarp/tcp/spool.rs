// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Buffers that a connection holds only while there are bytes in them.

use rnic_iwarp::fpdu::MAX_FRAME;

/// Two frames make a write worth its system call, and one with what is read ahead fits too.
pub const SIZE: usize = 2 * MAX_FRAME;
/// The most buffers that are kept for later.
const SPARE: usize = 32;

#[derive(Default)]
pub struct Pool(Vec<Box<[u8]>>);

/// A queue of bytes.
#[derive(Default)]
pub struct Spool {
    buffer: Option<Box<[u8]>>,
    start: usize,
    end: usize,
}

impl Spool {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer.as_deref().unwrap_or_default()[self.start..self.end]
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// All the room after the bytes. [`Self::grow`] says how much of it has been filled.
    pub fn room(&mut self, pool: &mut Pool) -> &mut [u8] {
        let fresh = || pool.0.pop().unwrap_or_else(|| vec![0; SIZE].into());
        let buffer = self.buffer.get_or_insert_with(fresh);
        if self.start > 0 {
            buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut buffer[self.end..]
    }

    pub fn grow(&mut self, count: usize) {
        self.end += count;
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Gives the buffer back if it is empty.
    pub fn release(&mut self, pool: &mut Pool) {
        if self.is_empty() {
            let buffer = std::mem::take(self).buffer;
            pool.0.extend(buffer.filter(|_| pool.0.len() < SPARE));
        }
    }
}
