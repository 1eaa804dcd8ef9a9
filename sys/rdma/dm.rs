// SPDX-License-Identifier: GPL-2.0

//! Device memory, which a process maps and registers.

use super::{
    context,
    device::driver,
    memory::{new_mr, InPd},
    mmap::{Offer, Target},
    object::Object,
    Access, Driver,
};
use crate::sys::c;
use core::mem::MaybeUninit;
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};

struct DmData<M> {
    memory: Arc<M>,
    context: *mut c::ib_ucontext,
    handle: usize,
    _offer: Offer,
}

type Dm<T> = Object<c::ib_dm, DmData<<T as Driver>::Dm>>;

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.alloc_dm = Some(alloc_dm::<T>);
    ops.dealloc_dm = Some(dealloc_dm::<T>);
    ops.reg_dm_mr = Some(reg_dm_mr::<T>);
}

unsafe extern "C" fn alloc_dm<T: Driver>(
    device: *mut c::ib_device,
    context: *mut c::ib_ucontext,
    attributes: *mut c::ib_dm_alloc_attr,
    bundle: *mut c::uverbs_attr_bundle,
) -> *mut c::ib_dm {
    let allocate = || {
        // SAFETY: The core passes valid attributes.
        let attributes = unsafe { &*attributes };
        if attributes.alignment as usize > PAGE_SHIFT {
            return Err(EINVAL);
        }
        let object = KBox::new(Dm::<T>::new(MaybeUninit::uninit()), GFP_KERNEL)?;
        // SAFETY: The core passes this driver's device.
        let memory = unsafe { driver::<T>(device) }.create_dm(attributes.length)?;
        // SAFETY: The core destroys a context's objects before the context.
        let offer = unsafe { Offer::new(context, Target::Memory(memory.clone())) }?;
        // SAFETY: The bundle is that of this command.
        let handle = unsafe { c::rnic_new_dm_handle(bundle) } as usize;
        // SAFETY: The core passes a context of this driver.
        let handles = unsafe { context::handles(context) };
        (handles.lock()).try_create_and_insert(handle, offer.page_offset(), GFP_KERNEL)?;

        let raw = KBox::into_raw(object).cast::<c::ib_dm>();
        let data = DmData {
            memory,
            context,
            handle,
            _offer: offer,
        };
        // SAFETY: `raw` is the start of a `Dm<T>` that nothing else knows of.
        unsafe { Dm::<T>::set(raw, data) };
        Ok(raw)
    };
    allocate().unwrap_or_else(Error::to_ptr)
}

unsafe extern "C" fn dealloc_dm<T: Driver>(
    raw: *mut c::ib_dm,
    _: *mut c::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core is done with the object.
    let data = unsafe { Dm::<T>::take(raw) };
    // SAFETY: Its context outlives it.
    unsafe { context::handles(data.context) }
        .lock()
        .remove(&data.handle);
    // SAFETY: `alloc_dm` leaked the box.
    drop(unsafe { KBox::from_raw(raw.cast::<Dm<T>>()) });
    0
}

unsafe extern "C" fn reg_dm_mr<T: Driver>(
    pd: *mut c::ib_pd,
    dm: *mut c::ib_dm,
    attributes: *mut c::ib_dm_mr_attr,
    _: *mut c::uverbs_attr_bundle,
) -> *mut c::ib_mr {
    // SAFETY: The core passes a PD of this driver.
    let call = unsafe { InPd::<T>::new(pd, core::ptr::null_mut()) };
    // SAFETY: The core passes device memory of this driver.
    let memory = &unsafe { Dm::<T>::get(dm) }.memory;
    // SAFETY: The core passes valid attributes.
    let attributes = unsafe { &*attributes };
    // The core has checked that the range lies within the memory.
    let range = attributes.offset..attributes.offset + attributes.length;
    new_mr(|| (call.driver).register_dm(call.pd, memory, range, Access(attributes.access_flags)))
}
