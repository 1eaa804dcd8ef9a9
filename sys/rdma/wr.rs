// SPDX-License-Identifier: GPL-2.0

//! Work requests from kernel consumers.

use super::{memory::Mr, object::array, Access};
use crate::sys::c;
use core::marker::PhantomData;
use kernel::{prelude::*, sync::atomic::Relaxed};

/// What a message carries beside its data.
#[derive(Clone, Copy)]
pub(crate) enum Extra {
    None,
    /// In the order of the wire.
    Immediate([u8; 4]),
    /// A key that the receiver invalidates.
    Invalidate(u32),
}

/// A place in the peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

/// A fast registration of the pages last mapped into `mr`.
pub(crate) struct FastRegistration<'a, M> {
    pub(crate) mr: &'a M,
    pub(crate) key: u32,
    pub(crate) access: Access,
    pub(crate) iova: u64,
    pub(crate) length: u64,
    pub(crate) page_size: u32,
    pub(crate) pages: u32,
}

/// What a request on the send queue does.
pub(crate) enum Operation<'a, M> {
    Send(Extra),
    Write(Remote, Option<[u8; 4]>),
    Read(Remote),
    /// The key to invalidate is that of the first piece; the request's own field may be stale.
    ReadInvalidate(Remote),
    FetchAdd {
        target: Remote,
        add: u64,
    },
    CompareSwap {
        target: Remote,
        compare: u64,
        swap: u64,
    },
    Register(FastRegistration<'a, M>),
    Invalidate(u32),
}

/// A request for the send queue of a driver whose regions are `M`.
///
/// # Invariants
///
/// If `flags` says inline, each piece of `list` is kernel memory that does not change for `'a`.
pub(crate) struct SendWr<'a, M> {
    pub(crate) id: u64,
    pub(crate) operation: Operation<'a, M>,
    list: &'a [c::ib_sge],
    flags: c_int,
}

impl<'a, M> SendWr<'a, M> {
    /// # Safety
    ///
    /// `raw` must be a request that a consumer is posting for `'a`, in the larger structure that its
    /// opcode implies.
    unsafe fn new(raw: *const c::ib_send_wr) -> Result<Self> {
        // SAFETY: The caller promises it, and the unions hold plain numbers.
        unsafe {
            let (immediate, key) = ((*raw).ex.imm_data.to_ne_bytes(), (*raw).ex.invalidate_rkey);
            let remote = || {
                let wr = &*raw.cast::<c::ib_rdma_wr>();
                Remote {
                    address: wr.remote_addr,
                    key: wr.rkey,
                }
            };
            let operation = match (*raw).opcode {
                c::IB_WR_SEND => Operation::Send(Extra::None),
                c::IB_WR_SEND_WITH_IMM => Operation::Send(Extra::Immediate(immediate)),
                c::IB_WR_SEND_WITH_INV => Operation::Send(Extra::Invalidate(key)),
                c::IB_WR_RDMA_WRITE => Operation::Write(remote(), None),
                c::IB_WR_RDMA_WRITE_WITH_IMM => Operation::Write(remote(), Some(immediate)),
                c::IB_WR_RDMA_READ => Operation::Read(remote()),
                c::IB_WR_RDMA_READ_WITH_INV => Operation::ReadInvalidate(remote()),
                c::IB_WR_ATOMIC_FETCH_AND_ADD | c::IB_WR_ATOMIC_CMP_AND_SWP => {
                    Self::atomic(&*raw.cast())
                }
                c::IB_WR_REG_MR => Operation::Register(Self::registration(&*raw.cast())),
                c::IB_WR_LOCAL_INV => Operation::Invalidate(key),
                _ => return Err(EINVAL),
            };
            let list = match operation {
                // Consumers need not clear the list of these.
                Operation::Register(_) | Operation::Invalidate(_) => &[],
                _ => array((*raw).sg_list, (*raw).num_sge.try_into()?),
            };
            let (id, flags) = ((*raw).__bindgen_anon_1.wr_id, (*raw).send_flags);
            Ok(Self {
                id,
                operation,
                list,
                flags,
            })
        }
    }

    fn atomic(wr: &c::ib_atomic_wr) -> Operation<'a, M> {
        let target = Remote {
            address: wr.remote_addr,
            key: wr.rkey,
        };
        match wr.wr.opcode {
            c::IB_WR_ATOMIC_FETCH_AND_ADD => Operation::FetchAdd {
                target,
                add: wr.compare_add,
            },
            _ => Operation::CompareSwap {
                target,
                compare: wr.compare_add,
                swap: wr.swap,
            },
        }
    }

    /// # Safety
    ///
    /// The request's region must be an `Mr<M>` that lasts for `'a`.
    unsafe fn registration(wr: &c::ib_reg_wr) -> FastRegistration<'a, M> {
        // SAFETY: The caller promises it.
        unsafe {
            let data = Mr::<M>::get(wr.mr);
            FastRegistration {
                mr: &data.mr,
                key: wr.key,
                access: Access(wr.access as u32),
                iova: (*wr.mr).iova,
                length: (*wr.mr).length,
                page_size: (*wr.mr).page_size,
                pages: data.pages.load(Relaxed),
            }
        }
    }

    pub(crate) fn is_signalled(&self) -> bool {
        self.flags & c::IB_SEND_SIGNALED != 0
    }

    pub(crate) fn is_solicited(&self) -> bool {
        self.flags & c::IB_SEND_SOLICITED != 0
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.flags & c::IB_SEND_FENCE != 0
    }

    pub(crate) fn is_inline(&self) -> bool {
        self.flags & c::IB_SEND_INLINE != 0
    }

    /// The bytes of piece `index` of an inline request; otherwise nothing.
    pub(crate) fn inline_data(&self, index: usize) -> &'a [u8] {
        match self.list.get(index).filter(|_| self.is_inline()) {
            // SAFETY: The pieces of an inline request are kernel memory, by the invariant.
            Some(piece) => unsafe { array(piece.addr as *const u8, piece.length as usize) },
            None => &[],
        }
    }

    pub(crate) fn list(&self) -> &'a [c::ib_sge] {
        self.list
    }
}

/// The requests of one call. If it fails, the consumer is pointed to the first one not taken.
///
/// # Invariants
///
/// `next` is null or starts a list that a consumer is posting, for `'a`.
pub(crate) struct Chain<'a, R, M = ()> {
    next: *const R,
    _call: PhantomData<&'a M>,
}

pub(crate) type Sends<'a, M> = Chain<'a, c::ib_send_wr, M>;
pub(crate) type Receives<'a> = Chain<'a, c::ib_recv_wr>;

impl<R, M> Chain<'_, R, M> {
    /// Runs a posting operation.
    ///
    /// # Safety
    ///
    /// `first` and `bad` must be its arguments, and `M` the driver's type of region.
    pub(super) unsafe fn post(
        first: *const R,
        bad: *mut *const R,
        post: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        let mut chain = Self {
            next: first,
            _call: PhantomData,
        };
        let Err(error) = post(&mut chain) else {
            return 0;
        };
        // SAFETY: The caller promises that `bad` is room for a pointer.
        unsafe { bad.write(chain.next) };
        error.to_errno()
    }
}

impl<M> Sends<'_, M> {
    /// Offers each request to `take`, up to the first that it refuses.
    pub(crate) fn try_each(&mut self, mut take: impl FnMut(&SendWr<'_, M>) -> Result) -> Result {
        while !self.next.is_null() {
            // SAFETY: The list is valid, by the invariant.
            let (wr, next) = unsafe { (SendWr::new(self.next)?, (*self.next).next) };
            take(&wr)?;
            self.next = next;
        }
        Ok(())
    }
}

impl Receives<'_> {
    /// Offers each request's id and list to `take`, up to the first that it refuses.
    pub(crate) fn try_each(&mut self, mut take: impl FnMut(u64, &[c::ib_sge]) -> Result) -> Result {
        // SAFETY: The list is valid, by the invariant.
        while let Some(wr) = unsafe { self.next.as_ref() } {
            // SAFETY: So are the pieces of its requests, and the union holds a plain number.
            let (id, list) = unsafe {
                (
                    wr.__bindgen_anon_1.wr_id,
                    array(wr.sg_list, wr.num_sge.try_into()?),
                )
            };
            take(id, list)?;
            self.next = wr.next;
        }
        Ok(())
    }
}
