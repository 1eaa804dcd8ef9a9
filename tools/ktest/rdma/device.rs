// SPDX-License-Identifier: GPL-2.0

//! Devices.

use super::{c, Id, CALLER};
use core::{net::IpAddr, ptr};
use kernel::{error::from_err_ptr, prelude::*};

/// A `struct ib_device`.
///
/// # Invariants
///
/// The identifier is bound to the device, whose removal therefore waits for it.
pub(crate) struct Device(Id);

impl Device {
    /// The device that has this local address.
    pub(crate) fn at(address: IpAddr) -> Result<Self> {
        let device = Self(Id::bind((address, 0).into())?);
        if device.raw().is_null() {
            return Err(ENODEV);
        }
        Ok(device)
    }

    pub(super) fn raw(&self) -> *mut c::ib_device {
        // SAFETY: The identifier is valid, and keeps its device once bound.
        unsafe { (*self.0.raw()).device }
    }

    pub(crate) fn attributes(&self) -> &c::ib_device_attr {
        // SAFETY: The device is valid, and these do not change while it is registered.
        unsafe { &(*self.raw()).attrs }
    }

    pub(crate) fn guid(&self) -> u64 {
        // SAFETY: The device is valid.
        u64::from_be(unsafe { (*self.raw()).node_guid })
    }

    pub(crate) fn is_roce(&self) -> bool {
        // SAFETY: The device is valid.
        u32::from(unsafe { (*self.raw()).node_type }) == c::RDMA_NODE_IB_CA
    }

    pub(crate) fn vectors(&self) -> u32 {
        // SAFETY: The device is valid.
        unsafe { (*self.raw()).num_comp_vectors as u32 }
    }

    /// Asks for a PD whose key opens all memory to peers, and frees it if it is granted.
    pub(crate) fn try_global_remote_key(&self) -> Result {
        // SAFETY: The device and the name are valid.
        let pd = unsafe { c::__ib_alloc_pd(self.raw(), c::IB_PD_UNSAFE_GLOBAL_RKEY, CALLER) };
        // SAFETY: The PD is ours and unused.
        unsafe { c::ib_dealloc_pd_user(from_err_ptr(pd)?, ptr::null_mut()) };
        Ok(())
    }
}

pub(crate) fn online_cpus() -> u32 {
    // SAFETY: It has no preconditions.
    unsafe { c::ktest_online_cpus() }
}
