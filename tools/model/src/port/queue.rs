// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames that wait, in the format of QEMU's `-netdev stream`: each follows its length, in 32
//! big-endian bits.

use super::MAX_FRAME;

const PREFIX: usize = 4;

/// A length that is above [`MAX_FRAME`].
pub struct Oversize(pub usize);

/// A buffer of a fixed size, of which `start..end` is in use.
pub struct Queue {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self {
            bytes: vec![0; capacity].into(),
            start: 0,
            end: 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.end {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    /// The free space. It has `wanted` bytes or more, unless the queue is too full for that.
    pub fn space(&mut self, wanted: usize) -> &mut [u8] {
        if self.bytes.len() - self.end < wanted && self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut self.bytes[self.end..]
    }

    /// Takes in the first `count` bytes of the free space.
    pub fn commit(&mut self, count: usize) {
        self.end += count;
    }

    /// Adds a frame, if it fits.
    pub fn push(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) {
        let size = PREFIX + length;
        if let Some(space) = self.space(size).get_mut(..size) {
            let (prefix, frame) = space.split_at_mut(PREFIX);
            prefix.copy_from_slice(&(length as u32).to_be_bytes());
            fill(frame);
            self.commit(size);
        }
    }

    /// Removes the first frame, once all of it is there.
    pub fn pop(&mut self) -> Result<Option<&[u8]>, Oversize> {
        let Some((prefix, rest)) = self.bytes().split_first_chunk() else {
            return Ok(None);
        };
        match u32::from_be_bytes(*prefix) as usize {
            length if length > MAX_FRAME => Err(Oversize(length)),
            length if length > rest.len() => Ok(None),
            length => {
                let start = self.start + PREFIX;
                self.consume(PREFIX + length);
                Ok(Some(&self.bytes[start..][..length]))
            }
        }
    }

    /// The whole frames, of a queue that has been consumed only frame by frame.
    pub fn frames(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.bytes();
        std::iter::from_fn(move || {
            let (prefix, after) = rest.split_first_chunk()?;
            let frame;
            (frame, rest) = after.split_at_checked(u32::from_be_bytes(*prefix) as usize)?;
            Some(frame)
        })
    }
}
