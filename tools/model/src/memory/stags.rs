// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keys by index, which is the upper 24 bits of an STag.
//!
//! Indices are a counter sent through a secret permutation. So a peer cannot tell one from those
//! that it knows, and a freed one stays invalid for the next 2^24 registrations.

use rustc_hash::FxHashMap;
use std::hash::{BuildHasher as _, RandomState};

pub struct Stags<T> {
    entries: FxHashMap<u32, T>,
    secret: RandomState,
    counter: u32,
}

impl<T> Default for Stags<T> {
    fn default() -> Self {
        Self {
            entries: FxHashMap::default(),
            secret: RandomState::new(),
            counter: 0,
        }
    }
}

impl<T> Stags<T> {
    /// Adds what `make` makes of its index. The caller keeps the table far from full.
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        loop {
            self.counter = (self.counter + 1) % (1 << 24);
            // A Feistel network on halves of 12 bits.
            let index = (0..4u8).fold(self.counter, |value, round| {
                let (high, low) = (value >> 12, value & 0xfff);
                (low << 12) | ((high ^ self.secret.hash_one((round, low)) as u32) & 0xfff)
            });
            if index != 0 && !self.entries.contains_key(&index) {
                self.entries.insert(index, make(index));
                return index;
            }
        }
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.entries.get(&index)
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.entries.get_mut(&index)
    }

    pub fn remove(&mut self, index: u32) -> Option<T> {
        self.entries.remove(&index)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.values()
    }
}
