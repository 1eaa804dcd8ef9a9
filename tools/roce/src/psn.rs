// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Packet sequence numbers.

use std::ops::{Add, Sub};

const MASK: u32 = (1 << 24) - 1;

/// A number of 24 bits that wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    #[inline]
    pub fn new(number: u32) -> Self {
        Self(number & MASK)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub fn previous(self) -> Self {
        self + MASK
    }

    /// Whether it lies in the half of all numbers that comes before `other`.
    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self - other > MASK / 2
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }
}

/// The steps forward from `other`.
impl Sub for Psn {
    type Output = u32;

    #[inline]
    fn sub(self, other: Self) -> u32 {
        Self::new(self.0.wrapping_sub(other.0)).0
    }
}
