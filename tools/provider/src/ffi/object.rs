// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeping Rust state where C can hand it back.

use crate::{Errno, Result};
use std::{
    alloc::{alloc_zeroed, dealloc, Layout},
    cell::UnsafeCell,
};

/// One of libibverbs' structures, with the provider's state behind it.
#[repr(C)]
pub struct Object<C, T = ()> {
    c: C,
    state: T,
}

impl<C, T> Object<C, T> {
    /// Makes an object. `init` is given the zeroed C part at its final address.
    pub fn create(init: impl FnOnce(*mut C) -> Result<T>) -> Result<*mut C> {
        const { assert!(size_of::<C>() != 0) };
        // SAFETY: The layout is not empty.
        let c = unsafe { alloc_zeroed(Layout::new::<Self>()) }.cast::<C>();
        Errno::NO_MEMORY.unless(!c.is_null())?;
        match init(c) {
            // SAFETY: The allocation has room for the state.
            Ok(state) => unsafe { Self::state(c).write(state) },
            Err(error) => {
                // SAFETY: It was allocated above with this layout, and nobody has kept it.
                unsafe { dealloc(c.cast(), Layout::new::<Self>()) };
                return Err(error);
            }
        }
        Ok(c)
    }

    /// Where the state behind `c` is.
    #[inline]
    pub fn state(c: *mut C) -> *mut T {
        c.wrapping_byte_add(std::mem::offset_of!(Self, state))
            .cast()
    }

    /// # Safety
    ///
    /// `c` must come from [`Self::create`] and outlive `'a`.
    #[inline]
    pub unsafe fn get<'a>(c: *mut C) -> &'a T {
        // SAFETY: The caller's promise. The state is never borrowed mutably.
        unsafe { &*Self::state(c) }
    }

    /// Frees the object if `destroyed`, the kernel's answer, allows it.
    ///
    /// # Safety
    ///
    /// `c` must come from [`Self::create`], and must not be used again on success.
    pub unsafe fn free(c: *mut C, destroyed: Result) -> Result {
        destroyed?;
        // SAFETY: The caller's promise.
        unsafe {
            Self::state(c).drop_in_place();
            dealloc(c.cast(), Layout::new::<Self>());
        }
        Ok(())
    }
}

/// Keeps a value that holds a lock, between the calls that open and close a critical section.
///
/// The methods are for the thread that holds that lock, which makes their access exclusive.
pub struct GuardCell<T>(UnsafeCell<Option<T>>);

impl<T> GuardCell<T> {
    pub fn new() -> Self {
        Self(UnsafeCell::new(None))
    }

    /// # Safety
    ///
    /// `holder` must hold the lock.
    #[inline]
    pub unsafe fn open(&self, holder: T) {
        // SAFETY: The last holder left the cell before it let go of the lock.
        unsafe { *self.0.get() = Some(holder) };
    }

    /// # Safety
    ///
    /// No other thread may be in the section, and `action` must not use it.
    #[inline]
    pub unsafe fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: The caller's promise.
        unsafe { &mut *self.0.get() }.as_mut().map(action)
    }

    /// # Safety
    ///
    /// No other thread may be in the section.
    #[inline]
    pub unsafe fn close(&self) -> Option<T> {
        // SAFETY: The caller's promise. The lock is held until the returned value is dropped.
        unsafe { &mut *self.0.get() }.take()
    }
}
