// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The source of a case's choices.

use rnic_wr::Plain;
use std::{ops::Range, vec};

pub enum Dice {
    Seeded(fastrand::Rng),
    /// A fuzzer's input. Each choice takes as few bytes as it can, and zeros follow the last.
    Guided(vec::IntoIter<u8>),
}

impl Dice {
    /// Whether the input has run out, so that the case should end.
    pub fn is_spent(&self) -> bool {
        matches!(self, Self::Guided(input) if input.len() == 0)
    }

    pub fn below(&mut self, end: usize) -> usize {
        match self {
            Self::Seeded(rng) => rng.usize(..end),
            Self::Guided(input) => {
                let width = (usize::BITS - (end - 1).leading_zeros()).div_ceil(8);
                let bytes = input.take(width as usize);
                bytes.fold(0, |value, byte| (value << 8) | usize::from(byte)) % end
            }
        }
    }

    /// Zeros say no, so that a spent input does nothing rare.
    pub fn one_in(&mut self, n: u32) -> bool {
        self.within(0..n) == n - 1
    }

    pub fn within(&mut self, range: Range<u32>) -> u32 {
        range.start + self.below(range.len()) as u32
    }

    pub fn byte(&mut self) -> u8 {
        self.below(256) as u8
    }

    /// They stand in a fuzzer's input as they are, so it can put there what the code compares with.
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.byte()).collect()
    }

    pub fn word(&mut self) -> u32 {
        u32::from_be_bytes([(); 4].map(|()| self.byte()))
    }

    /// One of `items`, or the default if there is none.
    pub fn pick<T: Copy + Default>(&mut self, items: &[T]) -> T {
        let index = self.below(items.len().max(1));
        items.get(index).copied().unwrap_or_default()
    }

    /// A number of the kind that finds edges.
    pub fn edge(&mut self) -> u32 {
        match self.within(0..4) {
            0 => self.within(0..10),
            1 => u32::MAX - self.within(0..10),
            2 => (1 << self.within(0..32)) + self.within(0..3) - 1,
            _ => self.word(),
        }
    }

    /// Changes a bit, a byte or a word.
    pub fn damage(&mut self, bytes: &mut [u8]) {
        if bytes.is_empty() {
            return;
        }
        // Most of what matters is near the start.
        let reach = bytes.len().min(self.pick(&[48, 128, usize::MAX]));
        let at = self.below(reach);
        match self.within(0..4) {
            0 => bytes[at] ^= 1 << self.within(0..8),
            1 => bytes[at] = self.byte(),
            _ => {
                let word = self.edge().to_be_bytes();
                bytes[at / 4 * 4..]
                    .iter_mut()
                    .zip(word)
                    .for_each(|(byte, new)| *byte = new);
            }
        }
    }

    /// The message, damaged one time in `n`.
    pub fn mutate<T: Plain>(&mut self, n: u32, mut message: T) -> T {
        if self.one_in(n) {
            (0..self.within(1..4)).for_each(|_| self.damage(message.as_mut_bytes()));
        }
        message
    }
}
