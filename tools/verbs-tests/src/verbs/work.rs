// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests.

use super::{sys::*, Destination, Errno, Object, Region, Remote, Sge, Window};
use std::{cell::Cell, ffi::c_int, ops::Range, ptr, rc::Rc};

/// What a request does. Immediate data is in the order of the wire.
#[derive(Clone)]
pub enum Op {
    Send,
    SendImm([u8; 4]),
    SendInv(u32),
    Write(Remote),
    WriteImm(Remote, [u8; 4]),
    Read(Remote),
    FetchAdd(Remote, u64),
    /// The value to compare with, then the one to swap in.
    CompareSwap(Remote, u64, u64),
    /// The length, the placement types and the selectivity level. Only `ibv_wr_*` has these two.
    Flush(Remote, usize, ibv_placement_type, ibv_selectivity_level),
    AtomicWrite(Remote, [u8; 8]),
    Bind(Binding),
    Invalidate(u32),
}

/// What a window is to grant.
#[derive(Clone)]
pub struct Binding {
    pub(super) window: Window,
    pub(super) info: ibv_mw_bind_info,
    /// A type 2 window's new key.
    pub key: u32,
    _region: Rc<Object<ibv_mr>>,
}

impl Binding {
    pub fn new(window: &Window, region: &Region, part: Range<usize>, rights: u32) -> Self {
        Self {
            window: window.clone(),
            info: ibv_mw_bind_info {
                mr: region.object.raw,
                addr: region.remote(part.start).address,
                length: part.len() as u64,
                mw_access_flags: rights,
            },
            key: window.key() ^ 1,
            _region: region.object.clone(),
        }
    }
}

/// An id that is unique in this process and needs all 64 bits.
fn next_id() -> u64 {
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0xfedc_ba98_0000_0000) });
    LAST.set(LAST.get() + 0x1_0000_0001);
    LAST.get()
}

/// A request for a send queue. It is signalled unless it says otherwise.
pub struct Request {
    pub id: u64,
    pub op: Op,
    pub list: Vec<Sge>,
    pub flags: u32,
    destination: Option<Destination>,
    srq: Option<u32>,
}

impl Request {
    pub fn new(op: Op, list: &[Sge]) -> Self {
        Self {
            id: next_id(),
            op,
            list: list.to_vec(),
            flags: IBV_SEND_SIGNALED,
            destination: None,
            srq: None,
        }
    }

    /// Makes it a datagram.
    pub fn to(mut self, destination: &Destination) -> Self {
        self.destination = Some(destination.clone());
        self
    }

    /// Names the peer's XRC SRQ.
    pub fn via(mut self, srq: u32) -> Self {
        self.srq = Some(srq);
        self
    }

    pub fn with(mut self, flags: u32) -> Self {
        self.flags |= flags;
        self
    }

    pub fn unsignalled(mut self) -> Self {
        self.flags &= !IBV_SEND_SIGNALED;
        self
    }

    /// The opcode of its completion.
    pub fn completion_opcode(&self) -> ibv_wc_opcode {
        match self.op {
            Op::Send | Op::SendImm(_) | Op::SendInv(_) => IBV_WC_SEND,
            Op::Write(_) | Op::WriteImm(..) => IBV_WC_RDMA_WRITE,
            Op::Read(_) => IBV_WC_RDMA_READ,
            Op::FetchAdd(..) => IBV_WC_FETCH_ADD,
            Op::CompareSwap(..) => IBV_WC_COMP_SWAP,
            Op::Flush(..) => IBV_WC_FLUSH,
            Op::AtomicWrite(..) => IBV_WC_ATOMIC_WRITE,
            Op::Bind(_) => IBV_WC_BIND_MW,
            Op::Invalidate(_) => IBV_WC_LOCAL_INV,
        }
    }

    /// The bytes that it moves or binds.
    pub fn bytes(&self) -> usize {
        match &self.op {
            Op::Bind(binding) => binding.info.length as usize,
            Op::AtomicWrite(..) => 8,
            _ => self.list.iter().map(|sge| sge.length as usize).sum(),
        }
    }

    /// The request as `ibv_post_send` takes it. It points into `self`.
    pub(super) fn raw(&self) -> ibv_send_wr {
        let mut wr = ibv_send_wr {
            wr_id: self.id,
            sg_list: self.list.as_ptr().cast_mut(),
            num_sge: self.list.len() as c_int,
            send_flags: self.flags,
            ..Default::default()
        };
        wr.opcode = match &self.op {
            Op::Send => IBV_WR_SEND,
            Op::SendImm(_) => IBV_WR_SEND_WITH_IMM,
            Op::SendInv(_) => IBV_WR_SEND_WITH_INV,
            Op::Write(_) => IBV_WR_RDMA_WRITE,
            Op::WriteImm(..) => IBV_WR_RDMA_WRITE_WITH_IMM,
            Op::Read(_) => IBV_WR_RDMA_READ,
            Op::FetchAdd(..) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Op::CompareSwap(..) => IBV_WR_ATOMIC_CMP_AND_SWP,
            Op::Flush(..) => IBV_WR_FLUSH,
            Op::AtomicWrite(..) => IBV_WR_ATOMIC_WRITE,
            Op::Bind(_) => IBV_WR_BIND_MW,
            Op::Invalidate(_) => IBV_WR_LOCAL_INV,
        };
        wr.__bindgen_anon_1.imm_data = match self.op {
            Op::SendImm(data) | Op::WriteImm(_, data) => u32::from_ne_bytes(data),
            Op::SendInv(key) | Op::Invalidate(key) => key,
            _ => 0,
        };
        let mut atomic = |remote: &Remote, compare_add, swap| {
            wr.wr.atomic.remote_addr = remote.address;
            wr.wr.atomic.rkey = remote.key;
            wr.wr.atomic.compare_add = compare_add;
            wr.wr.atomic.swap = swap;
        };
        match &self.op {
            Op::FetchAdd(remote, add) => atomic(remote, *add, 0),
            Op::CompareSwap(remote, compare, swap) => atomic(remote, *compare, *swap),
            Op::Write(remote) | Op::WriteImm(remote, _) | Op::Read(remote) => {
                wr.wr.rdma.remote_addr = remote.address;
                wr.wr.rdma.rkey = remote.key;
            }
            Op::Bind(binding) => {
                wr.__bindgen_anon_2.bind_mw.mw = binding.window.0.raw;
                wr.__bindgen_anon_2.bind_mw.rkey = binding.key;
                wr.__bindgen_anon_2.bind_mw.bind_info = binding.info;
            }
            _ => {}
        }
        wr.qp_type.xrc.remote_srqn = self.srq.unwrap_or(0);
        if let Some(to) = &self.destination {
            wr.wr.ud.ah = to.ah.0.raw;
            wr.wr.ud.remote_qpn = to.qp;
            wr.wr.ud.remote_qkey = to.qkey;
        }
        wr
    }

    /// Adds the request to a batch of the `ibv_wr_*` interface.
    ///
    /// # Safety
    ///
    /// `qp` is between `ibv_wr_start` and the batch's end. An inline request's pieces are readable,
    /// unless they are too long to be accepted.
    pub(super) unsafe fn build(&self, qp: *mut ibv_qp_ex) {
        // SAFETY: By this function's contract. A binding keeps its window and region alive.
        unsafe {
            (*qp).wr_id = self.id;
            (*qp).wr_flags = self.flags & !IBV_SEND_INLINE;
            match self.op {
                Op::Send => ibv_wr_send(qp),
                Op::SendImm(data) => ibv_wr_send_imm(qp, u32::from_ne_bytes(data)),
                Op::SendInv(key) => ibv_wr_send_inv(qp, key),
                Op::Write(to) => ibv_wr_rdma_write(qp, to.key, to.address),
                Op::WriteImm(to, data) => {
                    ibv_wr_rdma_write_imm(qp, to.key, to.address, u32::from_ne_bytes(data));
                }
                Op::Read(from) => ibv_wr_rdma_read(qp, from.key, from.address),
                Op::FetchAdd(at, add) => ibv_wr_atomic_fetch_add(qp, at.key, at.address, add),
                Op::CompareSwap(at, compare, swap) => {
                    ibv_wr_atomic_cmp_swp(qp, at.key, at.address, compare, swap);
                }
                Op::Flush(at, length, types, level) => {
                    ibv_wr_flush(qp, at.key, at.address, length, types as u8, level as u8);
                }
                Op::AtomicWrite(at, data) => {
                    ibv_wr_atomic_write(qp, at.key, at.address, data.as_ptr().cast());
                }
                Op::Bind(ref to) => return ibv_wr_bind_mw(qp, to.window.0.raw, to.key, &to.info),
                Op::Invalidate(key) => return ibv_wr_local_inv(qp, key),
            }
            if let Some(destination) = &self.destination {
                destination.set(qp);
            }
            if let Some(srq) = self.srq {
                ibv_wr_set_xrc_srqn(qp, srq);
            }
            if matches!(self.op, Op::Flush(..) | Op::AtomicWrite(..)) {
                return;
            }
            let data = |sge: &Sge| ibv_data_buf {
                addr: sge.addr as _,
                length: sge.length as _,
            };
            match (self.flags & IBV_SEND_INLINE != 0, &self.list[..]) {
                (false, [sge]) => ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length),
                (false, list) => ibv_wr_set_sge_list(qp, list.len(), list.as_ptr()),
                (true, [sge]) => ibv_wr_set_inline_data(qp, sge.addr as _, sge.length as _),
                (true, list) => {
                    let list: Vec<_> = list.iter().map(data).collect();
                    ibv_wr_set_inline_data_list(qp, list.len(), list.as_ptr());
                }
            }
        }
    }
}

/// A request for a receive queue.
pub struct Receive {
    pub id: u64,
    pub list: Vec<Sge>,
}

impl Receive {
    pub fn new(list: &[Sge]) -> Self {
        Self {
            id: next_id(),
            list: list.to_vec(),
        }
    }

    /// The request as `ibv_post_recv` takes it. It points into `self`.
    pub(super) fn raw(&self) -> ibv_recv_wr {
        ibv_recv_wr {
            wr_id: self.id,
            next: ptr::null_mut(),
            sg_list: self.list.as_ptr().cast_mut(),
            num_sge: self.list.len() as c_int,
        }
    }
}

/// Why a list of requests was not posted whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostError {
    /// The request that `bad_wr` points to, if it points to one. Batches have no `bad_wr`.
    pub index: Option<usize>,
    pub errno: Errno,
}

impl PostError {
    pub fn at(index: usize, errno: Errno) -> Result<(), Self> {
        let index = Some(index);
        Err(Self { index, errno })
    }
}

/// Links `requests` by their `next` fields, and calls `post` with the first and a `bad_wr`.
pub(super) fn post_chain<T>(
    mut requests: Vec<T>,
    next: impl Fn(&mut T) -> &mut *mut T,
    post: impl FnOnce(*mut T, &mut *mut T) -> c_int,
) -> Result<(), PostError> {
    assert!(!requests.is_empty());
    let first = requests.as_mut_ptr();
    for i in 1..requests.len() {
        // SAFETY: `i - 1` is in bounds, and nothing else borrows the vector.
        *next(unsafe { &mut *first.add(i - 1) }) = first.wrapping_add(i);
    }
    let mut bad = ptr::null_mut();
    Errno::returned(post(first, &mut bad)).map_err(|errno| PostError {
        index: (0..requests.len()).find(|&i| first.wrapping_add(i) == bad),
        errno,
    })
}
