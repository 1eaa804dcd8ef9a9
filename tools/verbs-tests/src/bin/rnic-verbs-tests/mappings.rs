// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding and writing the provider's mappings, as a program with a stray pointer might.

use crate::prelude::*;
use std::{collections::BTreeSet, fs, ops::Range};

/// The mappings of this process: the rings, and a doorbell page for each context.
pub fn mappings() -> Outcome<(Vec<Range<usize>>, Vec<usize>)> {
    let (mut rings, mut doorbells, mut range) = (Vec::new(), Vec::new(), 0..0);
    for line in fs::read_to_string("/proc/self/smaps")?.lines() {
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let first = line.split(' ').next().and_then(|word| word.split_once('-'));
        if let Some((Some(start), Some(end))) = first.map(|(start, end)| (hex(start), hex(end))) {
            range = start..end;
            if line.contains("/dev/infiniband/uverbs") {
                doorbells.push(start);
            }
        } else if line.starts_with("VmFlags:") && !line.contains(" io") {
            // Rings are shared with children, or by an older provider kept from them.
            if line.contains(" sh") || line.contains(" dc") {
                rings.push(range.clone());
            }
        }
    }
    Ok((rings, doorbells))
}

/// The pages of all rings, and the doorbell of the only context.
pub fn shared_pages() -> Outcome<(BTreeSet<usize>, usize)> {
    let (rings, doorbells) = mappings()?;
    let pages = rings.into_iter().flat_map(|ring| ring.step_by(PAGE));
    Ok((pages.collect(), doorbells[0]))
}

fn word(page: usize, offset: usize) -> *mut u32 {
    assert!(offset < PAGE && offset % 4 == 0);
    (page + offset) as *mut u32
}

pub fn peek(page: usize, offset: usize) -> u32 {
    // SAFETY: The page is a ring, which is mapped and which no reference covers.
    unsafe { word(page, offset).read_volatile() }
}

pub fn poke(page: usize, offset: usize, value: u32) {
    // SAFETY: The page is a ring or the doorbell, of which the provider may assume nothing.
    unsafe { word(page, offset).write_volatile(value) };
}
