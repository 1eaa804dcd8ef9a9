// SPDX-License-Identifier: GPL-2.0

//! A thin, safe layer over the consumer's side of `ib_core` and `rdma_cm`.
//!
//! Work requests name memory only by offsets into their [`Domain`]'s buffer, which outlives every
//! queue. Nothing here is `Sync`: each end of a test is one task.

mod ah;
mod cm;
mod cq;
mod device;
mod events;
mod memory;
mod qp;
mod srq;
mod work;

pub(crate) use self::{
    ah::{Ah, Route},
    cm::Id,
    cq::{Cq, Wc},
    device::{online_cpus, Device},
    memory::{Domain, Region},
    qp::{Qp, Shape},
    srq::Srq,
    work::{piece, Op, Piece, Refusal, Remote, Work},
};

/// The generated bindings.
#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
pub(crate) mod c {
    use kernel::{bindings::*, ffi};

    include!(env!("KTEST_BINDINGS"));
}

/// The name under which `rdma resource` lists this module's objects.
const CALLER: *const kernel::ffi::c_char = kernel::str::as_char_ptr_in_const_context(c"rnic_ktest");

/// Runs `f` with its `nth` allocation failing, and says whether it made as many.
#[cfg(CONFIG_FAILSLAB)]
pub(crate) fn failing_allocation<T>(nth: u32, f: impl FnOnce() -> T) -> (T, bool) {
    let task = kernel::task::Task::current_raw();
    // SAFETY: The running task is valid, and counts this field down itself.
    let set = |nth| unsafe { (&raw mut (*task).fail_nth).replace(nth) };
    set(nth);
    let result = f();
    (result, set(0) == 0)
}
