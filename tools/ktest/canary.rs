// SPDX-License-Identifier: GPL-2.0

//! Deliberate faults, to show that the debug kernel sees them in a Rust module.
//!
//! Writing `leak` or `overrun` to `rnic_ktest/canary` in debugfs commits one.

use core::hint::black_box;
use kernel::{prelude::*, uaccess::UserSliceReader};

pub(crate) fn command((): &(), input: &mut UserSliceReader) -> Result {
    let mut word = [0; 8];
    let word = word.get_mut(..input.len()).ok_or(EINVAL)?;
    input.read_slice(word)?;
    let allocate =
        || KBox::new([1u8; 40], GFP_KERNEL).map(|bytes| black_box(KBox::into_raw(bytes)));
    match word.trim_ascii() {
        // A stale copy of its address can hide any one of them.
        b"leak" => (0..16).try_for_each(|_| Ok(allocate().map(drop)?)),
        b"overrun" => {
            let past = allocate()?.wrapping_add(1).cast::<u8>();
            // SAFETY: The byte is mapped, being the padding of a 64-byte slab object, and its
            // value is not used. It is outside the allocation, as KASAN is to report.
            unsafe { past.read_volatile() };
            Ok(())
        }
        _ => Err(EINVAL),
    }
}
