// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extended QPs: `ibv_wr_start` and its kin.

use super::{array, code, datagram, device, post, qp};
use crate::{
    batch::Batch,
    request::{Flags, Remote},
    sys::c::{self, ibv_qp_ex},
    Errno, Result,
};
use rnic_wr::{
    codes::{QpType, WrType},
    regs::Features,
    work::{SendRequest, Sge},
};
use std::{
    ffi::{c_int, c_void},
    iter,
};

/// The `send_ops_flags` that a QP of this type may ask for.
pub fn operations(kind: QpType, features: Features) -> u64 {
    [
        (c::IBV_QP_EX_WITH_SEND, WrType::SEND),
        (c::IBV_QP_EX_WITH_SEND_WITH_IMM, WrType::SEND_IMM),
        (c::IBV_QP_EX_WITH_SEND_WITH_INV, WrType::SEND_INV),
        (c::IBV_QP_EX_WITH_RDMA_WRITE, WrType::RDMA_WRITE),
        (
            c::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
            WrType::RDMA_WRITE_IMM,
        ),
        (c::IBV_QP_EX_WITH_RDMA_READ, WrType::RDMA_READ),
        (c::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, WrType::FETCH_ADD),
        (c::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, WrType::COMPARE_SWAP),
        (c::IBV_QP_EX_WITH_LOCAL_INV, WrType::STAG_INVALIDATE),
        (c::IBV_QP_EX_WITH_BIND_MW, WrType::MW_BIND),
        (c::IBV_QP_EX_WITH_FLUSH, WrType::FLUSH),
        (c::IBV_QP_EX_WITH_ATOMIC_WRITE, WrType::ATOMIC_WRITE),
    ]
    .into_iter()
    .filter(|&(_, request)| kind.allows(request))
    .filter(|&(_, request)| features.contains(Features::FLUSH) || !request.is_placement())
    .fold(0, |flags, (flag, _)| flags | u64::from(flag))
}

/// Defines a function that begins a request.
macro_rules! builder {
    (|$flags:ident $(, $name:ident: $type:ty)*| $request:expr) => {{
        unsafe extern "C" fn build(qp: *mut ibv_qp_ex $(, $name: $type)*) {
            // SAFETY: The verbs contract: this thread has started a batch.
            unsafe { begin(qp, |$flags| Ok($request)) }
        }
        Some(build)
    }};
}

/// Gives a new QP the extended interface.
pub unsafe fn extend(outer: *mut c::verbs_qp) {
    // SAFETY: Nobody else knows of the QP yet. A `verbs_qp` starts with an `ibv_qp_ex`.
    let qp = unsafe {
        (*outer).comp_mask |= c::VERBS_QP_EX;
        &mut *outer.cast::<ibv_qp_ex>()
    };
    qp.wr_start = Some(start);
    qp.wr_complete = Some(complete);
    qp.wr_abort = Some(abort);

    qp.wr_send = builder!(|flags| flags.send());
    qp.wr_send_imm = builder!(|flags, immediate: u32| flags.send_immediate(immediate));
    qp.wr_send_inv = builder!(|flags, key: u32| flags.send_invalidate(key));
    qp.wr_rdma_write =
        builder!(|flags, key: u32, address: u64| flags.write(Remote { key, address }));
    qp.wr_rdma_write_imm = builder!(|flags, key: u32, address: u64, immediate: u32| {
        flags.write_immediate(Remote { key, address }, immediate)
    });
    qp.wr_rdma_read = builder!(|flags, key: u32, address: u64| flags.read(Remote { key, address }));
    qp.wr_atomic_fetch_add = builder!(|flags, key: u32, address: u64, add: u64| {
        flags.fetch_add(Remote { key, address }, add)
    });
    qp.wr_atomic_cmp_swp = builder!(|flags, key: u32, address: u64, compare: u64, swap: u64| {
        flags.compare_swap(Remote { key, address }, compare, swap)
    });
    qp.wr_local_inv = builder!(|flags, key: u32| flags.invalidate(key));
    qp.wr_bind_mw = Some(bind_mw);
    qp.wr_flush = builder!(
        |flags, key: u32, address: u64, length: usize, types: u8, level: u8| {
            flags.flush(
                Remote { key, address },
                length as u64,
                types.into(),
                level.into(),
            )?
        }
    );
    qp.wr_atomic_write = Some(atomic_write);

    qp.wr_set_xrc_srqn = Some(set_xrc_srqn);
    qp.wr_set_ud_addr = Some(set_ud_addr);
    qp.wr_set_sge = Some(set_sge);
    qp.wr_set_sge_list = Some(set_sge_list);
    qp.wr_set_inline_data = Some(set_inline_data);
    qp.wr_set_inline_data_list = Some(set_inline_data_list);
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: The verbs contract: the QP outlives the batch, which holds its batch lock.
    unsafe {
        let state = qp::state(qp.cast());
        state.batch.open(Batch::new(state.qp.start_batch()));
    }
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: The verbs contract: this thread has started a batch.
    let (batch, context) = unsafe {
        let context = device::context((*qp).qp_base.context);
        (qp::state(qp.cast()).batch.close(), context)
    };
    code(batch.map_or(Err(Errno::INVALID), |batch| batch.complete(context)))
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: The verbs contract: this thread has started a batch.
    if let Some(batch) = unsafe { qp::state(qp.cast()).batch.close() } {
        batch.abort();
    }
}

/// Works on the batch that this thread has started.
#[inline]
unsafe fn with_batch(qp: *mut ibv_qp_ex, action: impl FnOnce(&mut Batch<'static>)) {
    // SAFETY: The verbs contract.
    unsafe { qp::state(qp.cast()).batch.with(action) };
}

#[inline]
unsafe fn begin(qp: *mut ibv_qp_ex, build: impl FnOnce(Flags) -> Result<SendRequest>) {
    // SAFETY: The verbs contract: this thread has started a batch.
    unsafe {
        with_batch(qp, |batch| match build(Flags((*qp).wr_flags)) {
            Ok(request) => batch.begin((*qp).wr_id, request),
            Err(error) => batch.fail(error),
        });
    }
}

unsafe extern "C" fn bind_mw(
    qp: *mut ibv_qp_ex,
    window: *mut c::ibv_mw,
    key: u32,
    range: *const c::ibv_mw_bind_info,
) {
    // SAFETY: The verbs contract.
    unsafe {
        begin(qp, |flags| {
            post::bind(flags, c::IBV_MW_TYPE_2, (window, key), *range)
        });
    }
}

unsafe extern "C" fn atomic_write(qp: *mut ibv_qp_ex, key: u32, address: u64, data: *const c_void) {
    // SAFETY: The verbs contract: `data` has 8 bytes.
    unsafe {
        let data = data.cast::<[u8; 8]>().read();
        begin(qp, |flags| {
            Ok(flags.atomic_write(Remote { key, address }, data))
        });
    }
}

unsafe extern "C" fn set_xrc_srqn(qp: *mut ibv_qp_ex, number: u32) {
    // SAFETY: The verbs contract.
    unsafe { with_batch(qp, |batch| batch.set_srq(number)) }
}

unsafe extern "C" fn set_ud_addr(
    qp: *mut ibv_qp_ex,
    ah: *mut c::ibv_ah,
    remote_qp: u32,
    qkey: u32,
) {
    // SAFETY: The verbs contract.
    unsafe {
        let to = datagram::destination(qp.cast(), ah, remote_qp, qkey);
        with_batch(qp, |batch| match to {
            Ok(to) => batch.set_destination(&to),
            Err(error) => batch.fail(error),
        });
    }
}

unsafe extern "C" fn set_sge(qp: *mut ibv_qp_ex, key: u32, address: u64, length: u32) {
    let list = iter::once(Sge::new(key, address, length));
    // SAFETY: The verbs contract.
    unsafe { with_batch(qp, |batch| batch.set_list(list)) }
}

unsafe extern "C" fn set_sge_list(qp: *mut ibv_qp_ex, count: usize, first: *const c::ibv_sge) {
    // SAFETY: The verbs contract.
    unsafe { with_batch(qp, |batch| batch.set_list(post::list(array(first, count)))) }
}

unsafe extern "C" fn set_inline_data(qp: *mut ibv_qp_ex, data: *mut c_void, length: usize) {
    // SAFETY: The verbs contract.
    unsafe { with_batch(qp, |batch| batch.set_inline(array(data.cast(), length))) }
}

unsafe extern "C" fn set_inline_data_list(
    qp: *mut ibv_qp_ex,
    count: usize,
    first: *const c::ibv_data_buf,
) {
    // SAFETY: The verbs contract.
    unsafe {
        let pieces = array(first, count).iter();
        let pieces = pieces.map(|piece| array(piece.addr.cast(), piece.length));
        with_batch(qp, |batch| batch.gather_inline(pieces));
    }
}
