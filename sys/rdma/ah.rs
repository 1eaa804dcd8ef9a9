// SPDX-License-Identifier: GPL-2.0

//! Address handles. One is only a [`Path`] in host memory, because `ib_cm` makes and destroys them
//! under a spinlock.

use super::{
    device::data,
    object::{errno, Object},
    roce::Driver,
    Path, Transport as _, Udata,
};
use crate::sys::c;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

struct AhData {
    path: Path,
    is_users: bool,
}

type Ah = Object<c::ib_ah, AhData>;

/// How many handles a device has. Processes have `max_ah` together and the kernel as many, so that
/// no process can keep the connection manager from sending.
pub(super) struct Counts([Atomic<u32>; 2]);

impl Counts {
    pub(super) fn new() -> Self {
        Self([Atomic::new(0), Atomic::new(0)])
    }

    fn add(&self, is_users: bool, limit: u32) -> Result {
        if self.0[usize::from(is_users)].fetch_add(1, Relaxed) >= limit {
            self.remove(is_users);
            return Err(ENOMEM);
        }
        Ok(())
    }

    fn remove(&self, is_users: bool) {
        self.0[usize::from(is_users)].fetch_sub(1, Relaxed);
    }
}

/// # Safety
///
/// `raw` must be a handle of a device with these operations, and last for `'a`.
pub(super) unsafe fn path<'a>(raw: *mut c::ib_ah) -> &'a Path {
    // SAFETY: The caller promises it.
    unsafe { &Ah::get(raw).path }
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_ah = Ah::SIZE;
    ops.create_ah = Some(create_ah::<T>);
    ops.create_user_ah = Some(create_ah::<T>);
    ops.query_ah = Some(query_ah::<T>);
    ops.destroy_ah = Some(destroy_ah::<T>);
}

unsafe extern "C" fn create_ah<T: Driver>(
    raw: *mut c::ib_ah,
    init: *mut c::rdma_ah_init_attr,
    udata: *mut c::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes a new handle.
        let device = unsafe { (*raw).device };
        // SAFETY: The device is this driver's.
        let data = unsafe { data::<T>(device) };
        // SAFETY: The core passes valid attributes.
        let vector = unsafe { (*init).ah_attr };
        // SAFETY: They point to a valid vector.
        let vector = unsafe { &*vector };
        // SAFETY: It is the operation's argument.
        let path = unsafe { Path::read(vector) }?;
        // SAFETY: The core passes null or valid udata.
        let user = unsafe { Udata::new(device, udata) };
        if let Some(user) = &user {
            user.expect_no_request()?;
            data.driver.export_ah(&path, user)?;
        }
        // SAFETY: The device is registered, and its attributes do not change.
        let limit = unsafe { (*device).attrs.max_ah };
        let is_users = user.is_some();
        data.transport.handles.add(is_users, limit)?;
        // SAFETY: The core has allocated an `Ah`, whose data is not set.
        unsafe { Ah::set(raw, AhData { path, is_users }) };
        Ok(())
    })
}

unsafe extern "C" fn query_ah<T: Driver>(
    raw: *mut c::ib_ah,
    vector: *mut c::rdma_ah_attr,
) -> c_int {
    // SAFETY: The core passes a handle of this driver.
    let found = unsafe { path(raw) }.to_raw(T::Transport::PATH_TYPE);
    // SAFETY: The core passes room for the result.
    unsafe { vector.write(found) };
    0
}

unsafe extern "C" fn destroy_ah<T: Driver>(raw: *mut c::ib_ah, _: u32) -> c_int {
    // SAFETY: The core passes a handle of this driver.
    let device = unsafe { (*raw).device };
    // SAFETY: The core is done with the handle.
    let AhData { is_users, .. } = unsafe { Ah::take(raw) };
    // SAFETY: The device is this driver's.
    unsafe { data::<T>(device) }
        .transport
        .handles
        .remove(is_users);
    0
}
