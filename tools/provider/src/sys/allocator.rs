// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The allocator that a program gives a parent domain.

use super::c;
use crate::{Errno, Result};
use rnic_wr::limits::PAGE_SIZE;
use std::{ffi::c_void, ptr};

/// What a ring is for: the allocator's `resource_type`. The driver has no id for the upper half.
#[derive(Clone, Copy)]
pub enum Resource {
    Qp = 1,
    Srq = 2,
    Cq = 3,
}

#[derive(Clone, Copy)]
pub struct Allocator {
    alloc: unsafe extern "C" fn(*mut c::ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c::ibv_pd, *mut c_void, *mut c_void, u64),
    pd: *mut c::ibv_pd,
    context: *mut c_void,
}

// SAFETY: The pointers are only passed back to the program, on whichever thread it calls a verb.
unsafe impl Send for Allocator {}
// SAFETY: As above.
unsafe impl Sync for Allocator {}

impl Allocator {
    /// # Safety
    ///
    /// The functions of `attr` must do as `ibv_alloc_parent_domain(3)` says, and `pd` must outlast
    /// what they allocate.
    pub unsafe fn new(pd: *mut c::ibv_pd, attr: &c::ibv_parent_domain_init_attr) -> Result<Self> {
        let has_context = attr.comp_mask & c::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT != 0;
        Ok(Self {
            alloc: attr.alloc.ok_or(Errno::INVALID)?,
            free: attr.free.ok_or(Errno::INVALID)?,
            pd,
            context: if has_context {
                attr.pd_context
            } else {
                ptr::null_mut()
            },
        })
    }

    /// Whole pages, zeroed. `None` if the program leaves this one to the provider.
    pub(super) fn allocate(&self, length: usize, resource: Resource) -> Result<Option<*mut u8>> {
        // SAFETY: The promise given to `new`.
        let base =
            unsafe { (self.alloc)(self.pd, self.context, length, PAGE_SIZE, resource as u64) };
        match base.addr() {
            0 => Err(Errno::NO_MEMORY),
            // IBV_ALLOCATOR_USE_DEFAULT
            usize::MAX => Ok(None),
            address if address % PAGE_SIZE != 0 => {
                // SAFETY: It has just been allocated.
                unsafe { self.free(base.cast(), resource) };
                Err(Errno::INVALID)
            }
            _ => {
                // SAFETY: It has just been allocated, with this length.
                unsafe { base.cast::<u8>().write_bytes(0, length) };
                Ok(Some(base.cast()))
            }
        }
    }

    /// # Safety
    ///
    /// `base` must come from this allocator, and not be used again.
    pub(super) unsafe fn free(&self, base: *mut u8, resource: Resource) {
        // SAFETY: The caller's promise, and the one given to `new`.
        unsafe { (self.free)(self.pd, self.context, base.cast(), resource as u64) };
    }
}
