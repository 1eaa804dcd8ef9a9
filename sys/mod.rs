// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what the `kernel` crate lacks. Nothing here knows of the adapter.

#![allow(unsafe_code)]

pub(crate) mod call;
pub(crate) mod debugfs;
pub(crate) mod dma;
pub(crate) mod mirror;
pub(crate) mod netdev;
pub(crate) mod notifier;
pub(crate) mod pci;
pub(crate) mod rdma;
pub(crate) mod table;
pub(crate) mod task;
pub(crate) mod wait;
pub(crate) mod work;

/// The kernel's bindings, and those generated from `helpers.c`.
#[allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::multiple_unsafe_ops_per_block,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub
)]
mod c {
    pub use kernel::bindings::*;

    include!(env!("RNIC_BINDINGS"));
}

pub(crate) fn random_byte() -> u8 {
    // SAFETY: It has no requirements.
    unsafe { c::get_random_u8() }
}

/// The C structure that `device` wraps.
fn raw_device(device: &kernel::device::Device) -> *mut c::device {
    core::ptr::from_ref(device).cast_mut().cast()
}
