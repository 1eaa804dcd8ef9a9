// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The entry points that libibverbs calls, and the kernel commands that they run.
//!
//! # The verbs contract
//!
//! Every function here is `unsafe` for one reason: it relies on its caller, as the manual pages of
//! libibverbs allow. An object passed to it is one that this provider made and that is not being
//! destroyed, a context outlives the use of its objects, and any other pointer is valid for what
//! the verb does with it.
//!
//! libibverbs changes its objects from other threads, so no reference to one is ever made.

mod cq;
mod cq_ex;
mod datagram;
mod device;
mod dm;
mod domain;
mod memory;
mod object;
mod post;
mod qp;
mod qp_ex;
mod srq;
mod xrc;

use crate::{Errno, Result};
use std::{ffi::c_int, mem::size_of, ptr, slice};

/// The result of a libibverbs function that returns an `errno` value.
fn check(code: c_int) -> Result {
    Errno(code).unless(code == 0)
}

#[cold]
fn set_errno(error: Errno) -> c_int {
    // SAFETY: The location is this thread's, and always valid.
    unsafe { *libc::__errno_location() = error.0 };
    error.0
}

/// Answers as a verb that returns an `errno` value. Some callers look at `errno` itself.
#[inline]
fn code(result: Result) -> c_int {
    result.map_or_else(set_errno, |()| 0)
}

/// Answers as a verb that returns an object.
fn pointer<T>(result: Result<*mut T>) -> *mut T {
    result.unwrap_or_else(|error| {
        set_errno(error);
        ptr::null_mut()
    })
}

/// A C array, which may be null if it is empty.
///
/// # Safety
///
/// `count` elements at `first` must stay readable for `'a`.
#[inline]
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    // SAFETY: The caller's promise.
    unsafe { slice::from_raw_parts(first, count) }
}

/// A command or a response: the part that libibverbs defines, then the driver's.
#[repr(C)]
struct Message<Core, Private = ()> {
    core: Core,
    private: Private,
}

impl<Core: Default, Private> Message<Core, Private> {
    fn new(private: Private) -> Self {
        const { assert!(size_of::<Self>() == size_of::<Core>() + size_of::<Private>()) };
        Self {
            core: Core::default(),
            private,
        }
    }

    /// A pointer through which libibverbs may reach both parts.
    fn as_ptr(&mut self) -> *mut Core {
        ptr::from_mut(self).cast()
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Calls an `ibv_cmd_*` function. Each [`Message`] after the semicolon is passed as a pointer and
/// a size.
macro_rules! command {
    ($function:ident($($argument:expr),* $(; $($message:expr),*)?)) => {
        $crate::ffi::check($crate::sys::c::$function(
            $($argument,)* $($($message.as_ptr(), $message.size(),)*)?
        ))
    };
}
use command;
