// SPDX-License-Identifier: GPL-2.0

//! Work requests from kernel consumers.

use super::{ah, memory::Mr, object::array, Access, Path, Service};
use crate::sys::c;
use core::{marker::PhantomData, num::NonZeroU64};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Tells a work queue from every other that there has been.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct QueueId(NonZeroU64);

impl QueueId {
    pub(super) fn new() -> Self {
        static ISSUED: Atomic<u64> = Atomic::new(0);
        Self(NonZeroU64::MIN.saturating_add(ISSUED.fetch_add(1, Relaxed)))
    }
}

/// The right to complete a request that has been posted, once.
///
/// The core calls through the pointer that a consumer keeps in a request's id. So a driver can
/// neither make nor copy one: it gets it by taking the request, and spends it on the completion.
pub(crate) struct WrId {
    raw: u64,
    queue: QueueId,
}

impl WrId {
    #[inline]
    pub(super) fn queue(&self) -> QueueId {
        self.queue
    }

    #[inline]
    pub(super) fn into_raw(self) -> u64 {
        self.raw
    }
}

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

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub(crate) struct Recipient<'a> {
    pub(crate) path: &'a Path,
    pub(crate) qp: u32,
    pub(crate) qkey: u32,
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
    /// A send of a datagram QP.
    Datagram(Recipient<'a>, Option<[u8; 4]>),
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
    pub(crate) operation: Operation<'a, M>,
    list: &'a [c::ib_sge],
    flags: c_int,
}

impl<'a, M> SendWr<'a, M> {
    /// # Safety
    ///
    /// `raw` must be a request that a consumer is posting for `'a`, in the larger structure that its
    /// opcode implies on a QP of this `service`.
    unsafe fn new(raw: *const c::ib_send_wr, service: Service) -> Result<Self> {
        // SAFETY: The caller promises it.
        let wr = unsafe { &*raw };
        // SAFETY: Both members of the union are the same four bytes.
        let word = unsafe { wr.ex.invalidate_rkey };
        let (immediate, key) = (word.to_ne_bytes(), word);
        let remote = || {
            // SAFETY: This is called only for opcodes that imply the structure.
            let wr = unsafe { &*raw.cast::<c::ib_rdma_wr>() };
            Remote {
                address: wr.remote_addr,
                key: wr.rkey,
            }
        };
        let is_datagram = matches!(service, Service::Datagram | Service::General);
        // Draining posts a write to any QP, so the QP's type alone does not give the structure.
        let operation = match wr.opcode {
            c::IB_WR_SEND | c::IB_WR_SEND_WITH_IMM if is_datagram => Operation::Datagram(
                // SAFETY: The opcode and the service imply the structure.
                unsafe { Self::recipient(raw.cast()) }?,
                (wr.opcode == c::IB_WR_SEND_WITH_IMM).then_some(immediate),
            ),
            c::IB_WR_SEND => Operation::Send(Extra::None),
            c::IB_WR_SEND_WITH_IMM => Operation::Send(Extra::Immediate(immediate)),
            c::IB_WR_SEND_WITH_INV => Operation::Send(Extra::Invalidate(key)),
            c::IB_WR_RDMA_WRITE => Operation::Write(remote(), None),
            c::IB_WR_RDMA_WRITE_WITH_IMM => Operation::Write(remote(), Some(immediate)),
            c::IB_WR_RDMA_READ => Operation::Read(remote()),
            c::IB_WR_RDMA_READ_WITH_INV => Operation::ReadInvalidate(remote()),
            c::IB_WR_ATOMIC_FETCH_AND_ADD | c::IB_WR_ATOMIC_CMP_AND_SWP => {
                // SAFETY: The opcode implies the structure.
                Self::atomic(unsafe { &*raw.cast() })
            }
            c::IB_WR_REG_MR => {
                // SAFETY: The opcode implies the structure.
                let wr = unsafe { &*raw.cast() };
                // SAFETY: A consumer registers a region of the QP's own device.
                Operation::Register(unsafe { Self::registration(wr) })
            }
            c::IB_WR_LOCAL_INV => Operation::Invalidate(key),
            _ => return Err(EINVAL),
        };
        let list = match operation {
            // Consumers need not clear the list of these.
            Operation::Register(_) | Operation::Invalidate(_) => &[],
            // SAFETY: The list is part of the request.
            _ => unsafe { array(wr.sg_list, wr.num_sge.try_into()?) },
        };
        Ok(Self {
            operation,
            list,
            flags: wr.send_flags,
        })
    }

    /// # Safety
    ///
    /// `raw` must be valid, and its handle null or one of the QP's own device that lasts for `'a`.
    unsafe fn recipient(raw: *const c::ib_ud_wr) -> Result<Recipient<'a>> {
        // SAFETY: The caller promises it.
        let wr = unsafe { &*raw };
        if wr.ah.is_null() {
            return Err(EINVAL);
        }
        Ok(Recipient {
            // SAFETY: The caller promises it.
            path: unsafe { ah::path(wr.ah) },
            qp: wr.remote_qpn,
            qkey: wr.remote_qkey,
        })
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
        let data = unsafe { Mr::<M>::get(wr.mr) };
        FastRegistration {
            mr: &data.mr,
            key: wr.key,
            access: Access(wr.access as u32),
            // SAFETY: The region is valid, and its consumer is not mapping it while it posts.
            iova: unsafe { (*wr.mr).iova },
            // SAFETY: As above.
            length: unsafe { (*wr.mr).length },
            // SAFETY: As above.
            page_size: unsafe { (*wr.mr).page_size },
            pages: data.pages.load(Relaxed),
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
/// `next` is null or starts a list that a consumer is posting, for `'a`. Sends are for a QP whose
/// type is `service`.
pub(crate) struct Chain<'a, R, S = (), M = ()> {
    next: *const R,
    queue: QueueId,
    service: S,
    _call: PhantomData<&'a M>,
}

pub(crate) type Sends<'a, M> = Chain<'a, c::ib_send_wr, Service, M>;
pub(crate) type Receives<'a> = Chain<'a, c::ib_recv_wr>;

impl<R, S, M> Chain<'_, R, S, M> {
    /// Runs a posting operation.
    ///
    /// # Safety
    ///
    /// `first` and `bad` must be its arguments, `queue` and `service` those of their queue, and
    /// `M` the driver's type of region.
    pub(super) unsafe fn post(
        queue: QueueId,
        service: S,
        first: *const R,
        bad: *mut *const R,
        post: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        let mut chain = Self {
            next: first,
            queue,
            service,
            _call: PhantomData,
        };
        let Err(error) = post(&mut chain) else {
            return 0;
        };
        // SAFETY: The caller promises that `bad` is room for a pointer.
        unsafe { bad.write(chain.next) };
        error.to_errno()
    }

    /// Moves past a request that has been taken, and gives out its id.
    fn advance(&mut self, raw: u64, next: *const R) -> WrId {
        self.next = next;
        let queue = self.queue;
        WrId { raw, queue }
    }
}

impl<M> Sends<'_, M> {
    /// Offers each request to `take`, up to the first that it refuses. `keep` gets what `take`
    /// returns, and the id of that request.
    pub(crate) fn try_each<K>(
        &mut self,
        mut take: impl FnMut(&SendWr<'_, M>) -> Result<K>,
        mut keep: impl FnMut(K, WrId),
    ) -> Result {
        // SAFETY: The list is valid, by the invariant.
        while let Some(wr) = unsafe { self.next.as_ref() } {
            // SAFETY: As above.
            let taken = take(&unsafe { SendWr::new(self.next, self.service) }?)?;
            // SAFETY: Both members of the union are the same eight bytes.
            let id = unsafe { wr.__bindgen_anon_1.wr_id };
            keep(taken, self.advance(id, wr.next));
        }
        Ok(())
    }
}

impl Receives<'_> {
    /// As for sends, with each request's list.
    pub(crate) fn try_each<K>(
        &mut self,
        mut take: impl FnMut(&[c::ib_sge]) -> Result<K>,
        mut keep: impl FnMut(K, WrId),
    ) -> Result {
        // SAFETY: The list is valid, by the invariant.
        while let Some(wr) = unsafe { self.next.as_ref() } {
            // SAFETY: So are the pieces of its requests.
            let taken = take(unsafe { array(wr.sg_list, wr.num_sge.try_into()?) })?;
            // SAFETY: Both members of the union are the same eight bytes.
            let id = unsafe { wr.__bindgen_anon_1.wr_id };
            keep(taken, self.advance(id, wr.next));
        }
        Ok(())
    }
}
