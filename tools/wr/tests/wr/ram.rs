// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory for one ring.

use rnic_wr::ring::{Memory, Ring};
use std::cell::RefCell;

/// Panics on an access that leaves it or crosses a page.
#[derive(Clone, Debug, PartialEq)]
pub struct Ram(RefCell<Vec<u8>>);

impl Ram {
    pub fn new(ring: Ring) -> Self {
        Self(vec![0; ring.end()].into())
    }
}

fn within_a_page(offset: usize, length: usize) -> std::ops::Range<usize> {
    assert!(offset % 4096 + length <= 4096, "{length} bytes at {offset}");
    offset..offset + length
}

impl Memory for Ram {
    fn load(&self, offset: usize) -> u32 {
        let mut word = [0; 4];
        self.read(offset, &mut word);
        u32::from_be_bytes(word)
    }

    fn store(&self, offset: usize, value: u32) {
        self.write(offset, &value.to_be_bytes());
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.0.borrow()[within_a_page(offset, bytes.len())]);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.borrow_mut()[within_a_page(offset, bytes.len())].copy_from_slice(bytes);
    }

    fn fence(&self) {}
}
