// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An allocator that counts each thread's allocations.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

thread_local! {
    static COUNT: Cell<u64> = const { Cell::new(0) };
    static BYTES: Cell<i64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: The system's allocator does the work, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get().wrapping_add(1));
        BYTES.set(BYTES.get().wrapping_add(layout.size() as i64));
        // SAFETY: The caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get().wrapping_sub(layout.size() as i64));
        // SAFETY: `alloc` had the pointer from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Adds the allocations that `work` makes to `count`, and what it keeps of them to `bytes`.
pub fn counting<T>(count: &mut u64, bytes: &mut i64, work: impl FnOnce() -> T) -> T {
    let before = (COUNT.get(), BYTES.get());
    let result = work();
    *count += COUNT.get() - before.0;
    *bytes += BYTES.get() - before.1;
    result
}
