// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Thread domains and parent domains.

use super::{sys::*, Device, Errno, Object, Pd, Result};
use std::{any::Any, ffi::c_void, ptr, rc::Rc};

pub struct ThreadDomain(Rc<Object<ibv_td>>);

impl ThreadDomain {
    pub fn new() -> Result<Self> {
        let mut attributes = ibv_td_init_attr::default();
        // SAFETY: The context is open, and a thread domain needs nothing else.
        unsafe {
            Object::adopt(
                ibv_alloc_td(Device::get().0, &mut attributes),
                ibv_dealloc_td,
                vec![],
            )
        }
        .map(Self)
    }

    /// Tries to free a domain that is in use.
    pub fn refuse_destruction(&self) -> Errno {
        self.0.refuse_destruction()
    }
}

/// A parent domain's allocator. It deals in addresses.
pub trait Lender: 'static {
    fn lend(&self, size: usize, alignment: usize, resource: u64) -> usize;
    fn take_back(&self, address: usize, resource: u64);
}

unsafe extern "C" fn alloc<L: Lender>(
    _: *mut ibv_pd,
    lender: *mut c_void,
    size: usize,
    alignment: usize,
    resource: u64,
) -> *mut c_void {
    // SAFETY: The context is the lender, which the domain keeps.
    unsafe { &*lender.cast::<L>() }.lend(size, alignment, resource) as _
}

unsafe extern "C" fn free<L: Lender>(
    _: *mut ibv_pd,
    lender: *mut c_void,
    memory: *mut c_void,
    resource: u64,
) {
    // SAFETY: The context is the lender, which the domain keeps.
    unsafe { &*lender.cast::<L>() }.take_back(memory as usize, resource);
}

impl Pd {
    pub fn in_thread(&self, td: &ThreadDomain) -> Result<Self> {
        let attributes = ibv_parent_domain_init_attr {
            td: td.0.raw,
            ..Default::default()
        };
        self.parent(attributes, td.0.clone())
    }

    pub fn lent_by<L: Lender>(&self, lender: &Rc<L>) -> Result<Self> {
        let attributes = ibv_parent_domain_init_attr {
            pd: ptr::null_mut(),
            td: ptr::null_mut(),
            comp_mask: IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS
                | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
            alloc: Some(alloc::<L>),
            free: Some(free::<L>),
            pd_context: Rc::as_ptr(lender).cast_mut().cast(),
        };
        self.parent(attributes, lender.clone())
    }

    fn parent(
        &self,
        mut attributes: ibv_parent_domain_init_attr,
        other: Rc<dyn Any>,
    ) -> Result<Self> {
        attributes.pd = self.0.raw;
        // SAFETY: All that the attributes point to is among the parents.
        unsafe {
            let raw = ibv_alloc_parent_domain(Device::get().0, &mut attributes);
            Object::adopt(raw, ibv_dealloc_pd, vec![self.0.clone(), other]).map(Self)
        }
    }
}
