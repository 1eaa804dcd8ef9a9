// SPDX-License-Identifier: GPL-2.0

//! Work requests, and their translation into the chains that the verbs take.

use super::{c, Ah, Cq, Domain, Region};
use core::ptr;
use kernel::{error::to_result, prelude::*};

/// A range of a domain's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(super) offset: usize,
    pub(super) length: u32,
    pub(super) key: Option<u32>,
}

/// A range under the local DMA key.
pub(crate) const fn piece(offset: usize, length: u32) -> Piece {
    Piece {
        offset,
        length,
        key: None,
    }
}

impl Piece {
    /// The same range under the key of a region that maps it at its bus address.
    pub(crate) fn under(self, key: u32) -> Self {
        Self {
            key: Some(key),
            ..self
        }
    }
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

impl Remote {
    pub(crate) fn at(self, offset: usize) -> Self {
        Self {
            address: self.address.wrapping_add(offset as u64),
            ..self
        }
    }
}

/// What a request on the send queue does.
#[derive(Clone, Copy)]
pub(crate) enum Op<'a> {
    Send,
    SendImmediate([u8; 4]),
    SendInvalidate(u32),
    Write(Remote),
    WriteImmediate(Remote, [u8; 4]),
    Read(Remote),
    /// With a value for `ex.invalidate_rkey`, which `rdma_rw` leaves stale.
    ReadInvalidate(Remote, u32),
    FetchAdd(Remote, u64),
    CompareSwap {
        at: Remote,
        compare: u64,
        swap: u64,
    },
    /// With the rights to grant.
    Register(&'a Region<'a>, u32),
    Invalidate(u32),
    /// An opcode that only datagram QPs have.
    Segment,
}

/// A request for the send queue.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub(crate) id: u64,
    op: Op<'a>,
    pieces: &'a [Piece],
    flags: c_int,
    /// A datagram's address handle, QP and Q_Key.
    recipient: Option<(&'a Ah<'a>, u32, u32)>,
}

/// Room for any kind of request.
#[repr(C)]
union AnyWr {
    rdma: c::ib_rdma_wr,
    atomic: c::ib_atomic_wr,
    reg: c::ib_reg_wr,
    ud: c::ib_ud_wr,
}

impl<'a> Work<'a> {
    /// A signalled request.
    pub(crate) fn new(id: u64, op: Op<'a>, pieces: &'a [Piece]) -> Self {
        Self {
            id,
            op,
            pieces,
            flags: c::IB_SEND_SIGNALED,
            recipient: None,
        }
    }

    pub(crate) fn unsignalled(self) -> Self {
        Self {
            flags: self.flags & !c::IB_SEND_SIGNALED,
            ..self
        }
    }

    /// Makes a send a datagram.
    pub(crate) fn to(self, ah: &'a Ah<'a>, qp: u32, qkey: u32) -> Self {
        Self {
            recipient: Some((ah, qp, qkey)),
            ..self
        }
    }

    /// Adds `ib_send_flags`.
    pub(crate) fn with(self, flags: c_int) -> Self {
        Self {
            flags: self.flags | flags,
            ..self
        }
    }

    /// Completes `wr`, which has its links and id.
    fn encode(&self, mut wr: c::ib_send_wr) -> AnyWr {
        wr.send_flags = self.flags;
        (wr.opcode, wr.ex.imm_data) = match self.op {
            Op::Send => (c::IB_WR_SEND, 0),
            Op::SendImmediate(data) => (c::IB_WR_SEND_WITH_IMM, u32::from_ne_bytes(data)),
            Op::SendInvalidate(key) => (c::IB_WR_SEND_WITH_INV, key),
            Op::Write(_) => (c::IB_WR_RDMA_WRITE, 0),
            Op::WriteImmediate(_, data) => (c::IB_WR_RDMA_WRITE_WITH_IMM, u32::from_ne_bytes(data)),
            Op::Read(_) => (c::IB_WR_RDMA_READ, 0),
            Op::ReadInvalidate(_, key) => (c::IB_WR_RDMA_READ_WITH_INV, key),
            Op::FetchAdd(..) => (c::IB_WR_ATOMIC_FETCH_AND_ADD, 0),
            Op::CompareSwap { .. } => (c::IB_WR_ATOMIC_CMP_AND_SWP, 0),
            Op::Register(..) => (c::IB_WR_REG_MR, 0),
            Op::Invalidate(key) => (c::IB_WR_LOCAL_INV, key),
            Op::Segment => (c::IB_WR_LSO, 0),
        };
        let atomic = |at: Remote, compare_add, swap| AnyWr {
            atomic: c::ib_atomic_wr {
                wr,
                remote_addr: at.address,
                rkey: at.key,
                compare_add,
                swap,
                ..Default::default()
            },
        };
        match self.op {
            Op::Write(at)
            | Op::WriteImmediate(at, _)
            | Op::Read(at)
            | Op::ReadInvalidate(at, _) => AnyWr {
                rdma: c::ib_rdma_wr {
                    wr,
                    remote_addr: at.address,
                    rkey: at.key,
                },
            },
            Op::FetchAdd(at, add) => atomic(at, add, 0),
            Op::CompareSwap { at, compare, swap } => atomic(at, compare, swap),
            Op::Register(region, access) => {
                let (mr, key, access) = (region.raw(), region.key(), access as c_int);
                AnyWr {
                    reg: c::ib_reg_wr {
                        wr,
                        mr,
                        key,
                        access,
                    },
                }
            }
            _ => {
                let mut ud = c::ib_ud_wr {
                    wr,
                    ..Default::default()
                };
                if let Some((ah, qp, qkey)) = self.recipient {
                    (ud.ah, ud.remote_qpn, ud.remote_qkey) = (ah.raw(), qp, qkey);
                }
                AnyWr { ud }
            }
        }
    }
}

/// Why a chain was not posted in full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    /// The place in the chain that `bad_wr` pointed to, if it was set.
    pub(crate) bad: Option<usize>,
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            bad: None,
        }
    }
}

/// Builds a chain of `count` requests of type `T`, which start with a `W`, and gives it to `verb`.
///
/// `list` returns a request's pieces and whether they are inline. `encode` makes the request from
/// its place, its successor and its translated list.
fn post<'p, T, W>(
    domain: &Domain<'_>,
    count: usize,
    list: impl Fn(usize) -> (&'p [Piece], bool),
    encode: impl Fn(usize, *mut W, *mut c::ib_sge, c_int) -> T,
    verb: impl FnOnce(*const W, &mut *const W) -> c_int,
) -> Result<(), Refusal> {
    if count == 0 {
        return Ok(());
    }
    // Neither vector grows, so pointers into them stay good.
    let mut sges = KVVec::with_capacity((0..count).map(|i| list(i).0.len()).sum(), GFP_KERNEL)?;
    let mut chain = KVVec::<T>::with_capacity(count, GFP_KERNEL)?;
    let first = chain.as_mut_ptr();
    let request = |i| first.wrapping_add(i).cast::<W>();
    for i in 0..count {
        let (pieces, inline) = list(i);
        let start = sges.len();
        for piece in pieces {
            sges.push(domain.sge(piece, inline)?, GFP_KERNEL)?;
        }
        let next = if i + 1 < count {
            request(i + 1)
        } else {
            ptr::null_mut()
        };
        let list = sges.as_mut_ptr().wrapping_add(start);
        chain.push(encode(i, next, list, pieces.len() as c_int), GFP_KERNEL)?;
    }
    let mut bad = ptr::null();
    to_result(verb(request(0), &mut bad)).map_err(|error| Refusal {
        error,
        bad: (0..count).find(|&i| ptr::eq(request(i), bad)),
    })
}

/// Gives `verb` a valid chain of sends that complete in `cq`.
pub(super) fn post_sends(
    domain: &Domain<'_>,
    cq: &Cq<'_>,
    works: &[Work<'_>],
    verb: impl FnOnce(*const c::ib_send_wr, &mut *const c::ib_send_wr) -> c_int,
) -> Result<(), Refusal> {
    let list = |i: usize| (works[i].pieces, works[i].flags & c::IB_SEND_INLINE != 0);
    let encode = |i: usize, next, sg_list, num_sge| {
        let mut wr = c::ib_send_wr {
            next,
            sg_list,
            num_sge,
            ..Default::default()
        };
        wr.__bindgen_anon_1.wr_id = cq.wr_id(works[i].id);
        works[i].encode(wr)
    };
    post(domain, works.len(), list, encode, verb)
}

/// Gives `verb` a valid chain of receives, each an id and a list, that complete in `cq`.
pub(super) fn post_receives(
    domain: &Domain<'_>,
    cq: &Cq<'_>,
    receives: &[(u64, &[Piece])],
    verb: impl FnOnce(*const c::ib_recv_wr, &mut *const c::ib_recv_wr) -> c_int,
) -> Result<(), Refusal> {
    let encode = |i: usize, next, sg_list, num_sge| {
        let mut wr = c::ib_recv_wr {
            next,
            sg_list,
            num_sge,
            ..Default::default()
        };
        wr.__bindgen_anon_1.wr_id = cq.wr_id(receives[i].0);
        wr
    };
    post(
        domain,
        receives.len(),
        |i| (receives[i].1, false),
        encode,
        verb,
    )
}
