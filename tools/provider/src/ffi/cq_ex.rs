// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extended CQs: `ibv_start_poll` and its kin.
//!
//! The thread that polls holds only the current entry, not the CQ, so it may post and arm meanwhile.

use super::{cq, device, domain, object::GuardCell, pointer};
use crate::{
    domain::Domain,
    sys::{c, Guard, Lock, Threading},
    wc::work_completion,
    Errno, Result,
};
use std::ffi::c_int;

#[derive(Clone, Copy, Default)]
struct Entry {
    wc: c::ibv_wc,
    timestamp: u64,
}

/// The current entry, locked from `ibv_start_poll` to `ibv_end_poll`.
pub struct Cursor {
    held: GuardCell<Guard<'static, Entry>>,
    entry: Lock<Entry>,
}

impl Cursor {
    pub fn new(threading: Threading) -> Self {
        Self {
            held: GuardCell::new(),
            entry: Lock::new(Entry::default(), threading),
        }
    }
}

/// Checks `attr`, and finds the CQ's allocator and threading.
unsafe fn settings(context: *mut c::ibv_context, attr: &c::ibv_cq_init_attr_ex) -> Result<Domain> {
    let fields = c::IBV_WC_STANDARD_FLAGS | c::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    let has = |field| attr.comp_mask & field != 0;
    let flags = if has(c::IBV_CQ_INIT_ATTR_MASK_FLAGS) {
        attr.flags
    } else {
        0
    };
    Errno::UNSUPPORTED.unless(
        attr.wc_flags & !u64::from(fields) == 0
            && !has(!(c::IBV_CQ_INIT_ATTR_MASK_FLAGS | c::IBV_CQ_INIT_ATTR_MASK_PD))
            && flags & !c::IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0,
    )?;
    let mut domain = Domain::default();
    if has(c::IBV_CQ_INIT_ATTR_MASK_PD) {
        // SAFETY: The verbs contract.
        domain = unsafe { domain::of(context, attr.parent_domain) }?;
        Errno::INVALID.unless(domain.hold.is_some())?;
    }
    if flags != 0 {
        // SAFETY: The flag is the program's promise.
        domain.threading = unsafe { Threading::single() };
    }
    Ok(domain)
}

/// Defines an `ibv_wc_read_*` function.
macro_rules! reader {
    (|$entry:ident| -> $type:ty { $value:expr }) => {{
        unsafe extern "C" fn read(cq: *mut c::ibv_cq_ex) -> $type {
            // SAFETY: The verbs contract: this thread is polling. Both members of the union in a
            // completion are plain numbers.
            unsafe { cq::state(cq.cast()).cursor.held.with(|$entry| $value) }.unwrap_or(0)
        }
        Some(read)
    }};
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_cq_init_attr_ex,
) -> *mut c::ibv_cq_ex {
    // SAFETY: The verbs contract.
    let attr = unsafe { &*attr };
    // SAFETY: The verbs contract.
    let created = unsafe { settings(context, attr).and_then(|own| cq::create(context, attr, own)) };
    let outer = pointer(created).cast::<c::ibv_cq_ex>();
    // SAFETY: Nobody else knows of the new CQ yet, and it has no QP that could raise an event.
    if let Some(cq) = unsafe { outer.as_mut() } {
        cq.start_poll = Some(start_poll);
        cq.next_poll = Some(next_poll);
        cq.end_poll = Some(end_poll);
        cq.read_opcode = reader!(|entry| -> u32 { entry.wc.opcode });
        cq.read_vendor_err = reader!(|entry| -> u32 { entry.wc.vendor_err });
        cq.read_byte_len = reader!(|entry| -> u32 { entry.wc.byte_len });
        cq.read_imm_data = reader!(|entry| -> u32 { entry.wc.__bindgen_anon_1.imm_data });
        cq.read_qp_num = reader!(|entry| -> u32 { entry.wc.qp_num });
        cq.read_src_qp = reader!(|entry| -> u32 { entry.wc.src_qp });
        cq.read_wc_flags = reader!(|entry| -> u32 { entry.wc.wc_flags });
        cq.read_slid = reader!(|entry| -> u32 { entry.wc.slid.into() });
        cq.read_sl = reader!(|entry| -> u8 { entry.wc.sl });
        cq.read_dlid_path_bits = reader!(|entry| -> u8 { entry.wc.dlid_path_bits });
        cq.read_completion_ts = reader!(|entry| -> u64 { entry.timestamp });
    }
    outer
}

#[inline]
unsafe fn take(cq: *mut c::ibv_cq_ex) -> Result<Entry> {
    // SAFETY: The verbs contract.
    let (state, context) = unsafe { (cq::state(cq.cast()), device::context((*cq).context)) };
    let mut entry = None;
    state.cq.poll(context, 1, |_, completion, cqe| {
        entry = Some(Entry {
            wc: work_completion(completion, cqe),
            timestamp: cqe.timestamp.get(),
        });
    })?;
    entry.ok_or(Errno(libc::ENOENT))
}

/// Makes `entry` the current one. Only for the thread that is polling.
#[inline]
unsafe fn show(cq: *mut c::ibv_cq_ex, entry: Entry) {
    // SAFETY: The caller holds the cursor, which guards these two fields as well.
    unsafe {
        (*cq).wr_id = entry.wc.wr_id;
        (*cq).status = entry.wc.status;
        let held = &cq::state(cq.cast()).cursor.held;
        held.with(|current| **current = entry);
    }
}

unsafe extern "C" fn start_poll(cq: *mut c::ibv_cq_ex, attr: *mut c::ibv_poll_cq_attr) -> c_int {
    // SAFETY: The verbs contract: the CQ outlives the poll, and with it the guard.
    let (state, attr) = unsafe { (cq::state(cq.cast()), attr.as_ref()) };
    if attr.is_some_and(|attr| attr.comp_mask != 0) {
        return libc::EINVAL;
    }
    let guard = state.cursor.entry.own();
    // SAFETY: The verbs contract.
    match unsafe { take(cq) } {
        // SAFETY: The guard is the cursor's.
        Ok(entry) => unsafe {
            state.cursor.held.open(guard);
            show(cq, entry);
            0
        },
        Err(Errno(code)) => code,
    }
}

unsafe extern "C" fn next_poll(cq: *mut c::ibv_cq_ex) -> c_int {
    // SAFETY: The verbs contract: this thread is polling.
    let shown = unsafe { take(cq).map(|entry| show(cq, entry)) };
    shown.map_or_else(|Errno(code)| code, |()| 0)
}

unsafe extern "C" fn end_poll(cq: *mut c::ibv_cq_ex) {
    // SAFETY: The verbs contract: this thread is polling.
    drop(unsafe { cq::state(cq.cast()).cursor.held.close() });
}
