// SPDX-License-Identifier: GPL-2.0

//! XRC domains. To a driver each is a PD that holds no memory, only XRC targets.

use super::{
    device::driver,
    object::{errno, Object},
    roce, Driver,
};
use crate::sys::c;
use kernel::{error::to_result, prelude::*};

type Xrcd<T> = Object<c::ib_xrcd, <T as Driver>::Pd>;

/// # Safety
///
/// `raw` must be null, or a domain of `T` that lasts for `'a`.
pub(super) unsafe fn get<'a, T: Driver>(raw: *mut c::ib_xrcd) -> Result<&'a T::Pd> {
    if raw.is_null() {
        return Err(EINVAL);
    }
    // SAFETY: The caller promises it.
    Ok(unsafe { Xrcd::<T>::get(raw) })
}

pub(super) fn install<T: roce::Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_xrcd = Xrcd::<T>::SIZE;
    ops.alloc_xrcd = Some(alloc_xrcd::<T>);
    ops.dealloc_xrcd = Some(dealloc_xrcd::<T>);
}

unsafe extern "C" fn alloc_xrcd<T: roce::Driver>(
    raw: *mut c::ib_xrcd,
    udata: *mut c::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes null or valid udata.
        to_result(unsafe { c::rnic_no_udata_io(udata) })?;
        // SAFETY: The core passes a new domain.
        let device = unsafe { (*raw).device };
        // SAFETY: The device is this driver's.
        let domain = unsafe { driver::<T>(device) }.create_xrcd()?;
        // SAFETY: The core has allocated an `Xrcd<T>`, whose data is not set.
        unsafe { Xrcd::<T>::set(raw, domain) };
        Ok(())
    })
}

unsafe extern "C" fn dealloc_xrcd<T: Driver>(raw: *mut c::ib_xrcd, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core is done with the domain.
    drop(unsafe { Xrcd::<T>::take(raw) });
    0
}
