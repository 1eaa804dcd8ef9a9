// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting lists of work requests.

use super::{array, code, datagram, device, qp, srq};
use crate::{
    qp::Posting,
    request::{Bind, Flags, Remote},
    sys::c,
    Errno, Result,
};
use rnic_wr::{
    codes::QpType,
    queue::List,
    work::{SendRequest, Sge},
};
use std::{ffi::c_int, iter, ptr};

#[inline]
pub fn list(pieces: &[c::ibv_sge]) -> impl List + '_ {
    pieces
        .iter()
        .map(|sge| Sge::new(sge.lkey, sge.addr, sge.length))
}

#[inline]
unsafe fn pieces<'a>(first: *const c::ibv_sge, count: c_int) -> Result<&'a [c::ibv_sge]> {
    let count = usize::try_from(count).map_err(|_| Errno::INVALID)?;
    // SAFETY: The verbs contract.
    Ok(unsafe { array(first, count) })
}

/// Calls `push` for each request of a chain, up to the first that it refuses.
#[inline]
unsafe fn each<W>(
    mut next: *mut W,
    refused: *mut *mut W,
    link: impl Fn(&W) -> *mut W,
    mut push: impl FnMut(&W) -> Result,
) -> Result {
    // SAFETY: The verbs contract.
    while let Some(request) = unsafe { next.as_ref() } {
        if let Err(error) = push(request) {
            // SAFETY: The verbs contract. Some programs pass null, expecting no failure.
            if let Some(refused) = unsafe { refused.as_mut() } {
                *refused = next;
            }
            return Err(error);
        }
        next = link(request);
    }
    Ok(())
}

/// The request that binds a window, which must be of type `kind`.
pub unsafe fn bind(
    flags: Flags,
    kind: c::ibv_mw_type,
    (window, key): (*mut c::ibv_mw, u32),
    range: c::ibv_mw_bind_info,
) -> Result<SendRequest> {
    // SAFETY: The verbs contract. Unbinding needs no region.
    let (window, region) = unsafe { (window.as_ref().copied(), range.mr.as_ref()) };
    let window = window.filter(|window| window.type_ == kind);
    Ok(flags.bind(&Bind {
        window: window.ok_or(Errno::INVALID)?,
        key,
        region: region.map_or(0, |region| region.lkey),
        range,
    }))
}

#[inline(always)]
unsafe fn push_send(qp: *mut c::ibv_qp, posting: &mut Posting, wr: &c::ibv_send_wr) -> Result {
    let flags = Flags(wr.send_flags);
    // SAFETY: The verbs contract: the opcode and the QP's type say which members of the unions are
    // set, and whether the list is. The pieces of an inline request are the program's own memory.
    unsafe {
        let word = || wr.__bindgen_anon_1.imm_data;
        let remote = || Remote {
            key: wr.wr.rdma.rkey,
            address: wr.wr.rdma.remote_addr,
        };
        let atomic = || Remote {
            key: wr.wr.atomic.rkey,
            address: wr.wr.atomic.remote_addr,
        };
        let mut request = match wr.opcode {
            c::IBV_WR_SEND => flags.send(),
            c::IBV_WR_SEND_WITH_IMM => flags.send_immediate(word()),
            c::IBV_WR_SEND_WITH_INV => flags.send_invalidate(word()),
            c::IBV_WR_RDMA_WRITE => flags.write(remote()),
            c::IBV_WR_RDMA_WRITE_WITH_IMM => flags.write_immediate(remote(), word()),
            c::IBV_WR_RDMA_READ => flags.read(remote()),
            c::IBV_WR_ATOMIC_FETCH_AND_ADD => flags.fetch_add(atomic(), wr.wr.atomic.compare_add),
            c::IBV_WR_ATOMIC_CMP_AND_SWP => {
                flags.compare_swap(atomic(), wr.wr.atomic.compare_add, wr.wr.atomic.swap)
            }
            c::IBV_WR_LOCAL_INV => return push_bare(posting, wr.wr_id, flags.invalidate(word())),
            c::IBV_WR_BIND_MW => {
                let to = wr.__bindgen_anon_2.bind_mw;
                let request = bind(flags, c::IBV_MW_TYPE_2, (to.mw, to.rkey), to.bind_info)?;
                return push_bare(posting, wr.wr_id, request);
            }
            c::IBV_WR_TSO | c::IBV_WR_FLUSH | c::IBV_WR_ATOMIC_WRITE => {
                return Err(Errno::UNSUPPORTED)
            }
            _ => return Err(Errno::INVALID),
        };
        if posting.kind().is_datagram() && request.kind().is_send() {
            let to = wr.wr.ud;
            request.set_destination(&datagram::destination(
                qp,
                to.ah,
                to.remote_qpn,
                to.remote_qkey,
            )?);
        }
        if posting.kind() == QpType::XRC_INITIATOR {
            request.page_count.set(wr.qp_type.xrc.remote_srqn);
        }
        request.header.flags |= flags.data_is_inline();
        let pieces = pieces(wr.sg_list, wr.num_sge)?;
        posting.push_send(wr.wr_id, request, list(pieces), |i| {
            array(pieces[i].addr as *const u8, pieces[i].length as usize)
        })
    }
}

/// Pushes a request that moves no data.
fn push_bare(posting: &mut Posting, wr_id: u64, request: SendRequest) -> Result {
    posting.push_send(wr_id, request, iter::empty(), |_| &[])
}

pub unsafe extern "C" fn post_send(
    qp: *mut c::ibv_qp,
    first: *mut c::ibv_send_wr,
    refused: *mut *mut c::ibv_send_wr,
) -> c_int {
    let is_plain = |wr: &&c::ibv_send_wr| {
        wr.next.is_null() && wr.num_sge == 1 && wr.send_flags & c::IBV_SEND_INLINE == 0
    };
    // SAFETY: The verbs contract.
    unsafe {
        match first.as_ref().filter(is_plain).map(|wr| wr.opcode) {
            Some(c::IBV_WR_RDMA_WRITE) => {
                post_plain::<{ c::IBV_WR_RDMA_WRITE }>(qp, first, refused)
            }
            Some(c::IBV_WR_SEND) => post_plain::<{ c::IBV_WR_SEND }>(qp, first, refused),
            _ => post_chain(qp, first, refused),
        }
    }
}

/// Posts a lone request with one piece, as most calls do. The constants let the compiler drop the
/// loops and the jump table, which are dear under an emulator.
#[inline(always)]
unsafe fn post_plain<const OPCODE: c::ibv_wr_opcode>(
    qp: *mut c::ibv_qp,
    request: *mut c::ibv_send_wr,
    refused: *mut *mut c::ibv_send_wr,
) -> c_int {
    // SAFETY: The verbs contract.
    unsafe {
        let mut posting = qp::state(qp).qp.sends();
        let push = |wr: &c::ibv_send_wr| {
            let plain = c::ibv_send_wr {
                opcode: OPCODE,
                num_sge: 1,
                send_flags: wr.send_flags & !c::IBV_SEND_INLINE,
                ..*wr
            };
            push_send(qp, &mut posting, &plain)
        };
        let result = each(request, refused, |_| ptr::null_mut(), push);
        posting.submit(device::context((*qp).context));
        code(result)
    }
}

#[inline(never)]
unsafe extern "C" fn post_chain(
    qp: *mut c::ibv_qp,
    first: *mut c::ibv_send_wr,
    refused: *mut *mut c::ibv_send_wr,
) -> c_int {
    // SAFETY: The verbs contract.
    unsafe {
        let mut posting = qp::state(qp).qp.sends();
        let push = |wr: &_| push_send(qp, &mut posting, wr);
        let result = each(first, refused, |wr| wr.next, push);
        posting.submit(device::context((*qp).context));
        code(result)
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut c::ibv_qp,
    first: *mut c::ibv_recv_wr,
    refused: *mut *mut c::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verbs contract.
    unsafe {
        let mut posting = qp::state(qp).qp.receives();
        let push = |wr: &c::ibv_recv_wr| {
            posting.push_receive(wr.wr_id, list(pieces(wr.sg_list, wr.num_sge)?))
        };
        let result = each(first, refused, |wr| wr.next, push);
        posting.submit(device::context((*qp).context));
        code(result)
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut c::ibv_srq,
    first: *mut c::ibv_recv_wr,
    refused: *mut *mut c::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verbs contract.
    unsafe {
        let mut posting = srq::state(srq).receives();
        let push =
            |wr: &c::ibv_recv_wr| posting.push(wr.wr_id, list(pieces(wr.sg_list, wr.num_sge)?));
        let result = each(first, refused, |wr| wr.next, push);
        posting.submit(device::context((*srq).context));
        code(result)
    }
}

/// Binds a type 1 window, whose new key the provider chooses.
pub unsafe extern "C" fn bind_mw(
    qp: *mut c::ibv_qp,
    window: *mut c::ibv_mw,
    wr: *mut c::ibv_mw_bind,
) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe {
        let (wr, key) = (*wr, (*window).rkey.wrapping_add(1));
        let flags = Flags(wr.send_flags);
        bind(flags, c::IBV_MW_TYPE_1, (window, key), wr.bind_info).and_then(|request| {
            let mut posting = qp::state(qp).qp.sends();
            push_bare(&mut posting, wr.wr_id, request)?;
            (*window).rkey = request.stag.get();
            posting.submit(device::context((*qp).context));
            Ok(())
        })
    })
}
