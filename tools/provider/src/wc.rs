// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completions as libibverbs reports them.

use crate::sys::c;
use rnic_wr::{
    completion::{Completion, Extra, Opcode},
    work::Cqe,
};

/// What mlx5 and hns give in a RoCE datagram's `sl`. Without it, UCX 1.18 drops all of IPv4.
fn packet_type(ipv4: bool) -> u8 {
    const IPV6: u8 = 1;
    const IPV4: u8 = 2;
    if ipv4 {
        IPV4
    } else {
        IPV6
    }
}

/// The whole `ibv_wc`: no field is left as the caller's memory had it, whatever the status.
#[inline]
pub fn work_completion(completion: Completion, cqe: &Cqe) -> c::ibv_wc {
    let (wc_flags, imm_data) = match completion.extra {
        Extra::None => (0, 0),
        Extra::Immediate(bytes) => (c::IBV_WC_WITH_IMM, u32::from_ne_bytes(bytes)),
        Extra::Invalidated(key) => (c::IBV_WC_WITH_INV, key),
    };
    let (grh, src_qp, sl) = match completion.sender {
        Some(sender) => (c::IBV_WC_GRH, sender.qp, packet_type(sender.ipv4)),
        None => (0, 0, 0),
    };
    c::ibv_wc {
        wr_id: completion.wr_id,
        status: completion.outcome as c::ibv_wc_status,
        opcode: match completion.opcode {
            // Fast registration cannot be posted from user space, and has no opcode there.
            Opcode::Send | Opcode::Register => c::IBV_WC_SEND,
            Opcode::Write => c::IBV_WC_RDMA_WRITE,
            Opcode::Read => c::IBV_WC_RDMA_READ,
            Opcode::CompareSwap => c::IBV_WC_COMP_SWAP,
            Opcode::FetchAdd => c::IBV_WC_FETCH_ADD,
            Opcode::Flush => c::IBV_WC_FLUSH,
            Opcode::AtomicWrite => c::IBV_WC_ATOMIC_WRITE,
            Opcode::Bind => c::IBV_WC_BIND_MW,
            Opcode::Invalidate => c::IBV_WC_LOCAL_INV,
            Opcode::Receive => c::IBV_WC_RECV,
            Opcode::ReceiveWrite => c::IBV_WC_RECV_RDMA_WITH_IMM,
        },
        vendor_err: completion.status.get().into(),
        byte_len: completion.byte_len,
        __bindgen_anon_1: c::ibv_wc__bindgen_ty_1 { imm_data },
        qp_num: cqe.handle.get(),
        src_qp,
        wc_flags: wc_flags | grh,
        pkey_index: 0,
        slid: 0,
        sl,
        dlid_path_bits: 0,
    }
}
