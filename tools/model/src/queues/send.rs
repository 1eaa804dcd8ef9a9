// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A send queue, and the work requests that have been copied from it.

use crate::{memory::View, Result};
use rnic_transport::{Atomic, Flush, Op, Request, WqeId};
use rnic_wr::{
    codes::{HeaderFlags, MemFlags, QpFlags, WrType},
    limits::{MAX_MESSAGE, MAX_READ_DEPTH, MAX_SGES},
    ring::{Consumer, Corrupt, Memory as _},
    shape::QueueShape,
    status::Status,
    work::{SendRequest, Sge},
};
use std::{collections::VecDeque, time::Instant};
use zerocopy::IntoBytes as _;

/// The most WQEs that a QP has fetched and not completed.
pub const WINDOW: usize = MAX_READ_DEPTH as usize;

/// A copy of a work request's list.
#[derive(Clone, Default)]
pub struct List {
    sges: [Sge; MAX_SGES as usize],
    count: usize,
    pub bytes: u64,
}

impl List {
    #[inline]
    pub fn sges(&self) -> &[Sge] {
        &self.sges[..self.count]
    }

    /// Copies the list at an index and an offset, unless it is longer than the queue allows.
    #[inline]
    pub fn read(shape: &QueueShape, ring: &View<'_>, at: (u32, usize), count: u8) -> Option<Self> {
        let mut list = Self::default();
        let sges = list.sges[..shape.max_sges as usize].get_mut(..count.into())?;
        ring.read(shape.ring.slot(at.0) + at.1, sges.as_mut_bytes());
        list.bytes = sges.iter().map(|sge| u64::from(sge.length.get())).sum();
        list.count = count.into();
        Some(list)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Not begun. Only the newest can be so.
    Queued,
    /// The transport has it.
    Taken,
    Done(Status),
}

/// A work request that has been copied from its ring. Inline data stays there.
pub struct Wqe {
    pub index: u32,
    pub request: SendRequest,
    /// `None` if it is too long.
    pub list: Option<List>,
    pub stage: Stage,
    /// Its failure is an injected fault.
    pub injected: bool,
}

impl Wqe {
    /// Whether it is a read or the like: it counts towards ORD, and its list is a sink.
    #[inline]
    pub fn is_read(&self) -> bool {
        self.request.kind().has_response()
    }

    #[inline]
    pub fn has(&self, flag: HeaderFlags) -> bool {
        self.request.header.flags.contains(flag)
    }

    #[inline]
    pub fn sges(&self) -> &[Sge] {
        self.list.as_ref().map_or(&[], List::sges)
    }

    /// Checks all but the keys, and says what the transport is to do.
    #[inline]
    pub fn decode(&self, (max_inline, flags, ord): (u32, QpFlags, u16)) -> Result<Request> {
        let (request, kind) = (&self.request, self.request.kind());
        let (operand, compare) = (request.operand.get(), request.argument.get());
        let op = match kind {
            WrType::SEND_INV | WrType::SEND_SE_INV => Op::SendInvalidate,
            _ if kind.is_send() => Op::Send,
            _ if kind.is_write() => Op::Write,
            _ if kind.is_read() => Op::Read,
            WrType::FETCH_ADD => Op::Atomic(Atomic::fetch_add(operand)),
            WrType::COMPARE_SWAP => Op::Atomic(Atomic::compare_swap(compare, operand)),
            WrType::FLUSH => Op::Flush(self.decode_flush()?),
            WrType::ATOMIC_WRITE => Op::AtomicWrite(operand.to_be_bytes()),
            _ => return Err(Status::INVALID_WR_TYPE),
        };
        let immediate = matches!(kind, WrType::SEND_IMM | WrType::RDMA_WRITE_IMM);

        let length = request.length.get();
        let list = self.list.as_ref().ok_or(Status::INVALID_SGL_LENGTH)?;
        let inline = self.has(HeaderFlags::INLINE);
        let refusal = if inline && self.is_read() {
            Status::INVALID_WQE
        } else if length > MAX_MESSAGE || (inline && length > max_inline) {
            Status::TOTAL_LENGTH_TOO_BIG
        } else if (!inline && list.bytes != u64::from(length)) || (kind.is_atomic() && length < 8) {
            Status::INVALID_LENGTH
        } else if kind == WrType::RDMA_READ_INV && list.count == 0 {
            Status::INVALID_SGL_LENGTH
        } else if kind.is_read() && !flags.contains(QpFlags::RDMA_READ) {
            Status::QP_NOT_PRIVILEGED
        } else if self.is_read() && ord == 0 {
            Status::ZERO_RDMA_READ_RESOURCES
        } else {
            return Ok(Request {
                wqe: self.index,
                op,
                length: request.byte_len(),
                key: request.stag.get(),
                address: request.address.get(),
                immediate: immediate.then_some(request.immediate),
                solicited: matches!(kind, WrType::SEND_SE | WrType::SEND_SE_INV)
                    || (immediate && self.has(HeaderFlags::SOLICITED)),
                srq: request.page_count.get() & 0xff_ffff,
            });
        };
        Err(refusal)
    }

    fn decode_flush(&self) -> Result<Flush> {
        let (types, length) = (self.request.access, self.request.operand.get());
        let known = MemFlags::FLUSH_GLOBAL | MemFlags::FLUSH_PERSISTENT;
        if types == MemFlags::NONE || !known.contains(types) {
            return Err(Status::INVALID_WQE);
        }
        let length = (self.request.argument == 0).then_some(length);
        if length > Some(MAX_MESSAGE.into()) {
            return Err(Status::TOTAL_LENGTH_TOO_BIG);
        }
        Ok(Flush {
            global: types.contains(MemFlags::FLUSH_GLOBAL),
            persistent: types.contains(MemFlags::FLUSH_PERSISTENT),
            length: length.map(|length| length as u32),
        })
    }
}

pub struct SendQueue {
    pub shape: QueueShape,
    pub consumer: Consumer,
    /// Entries known to wait, so that the host's index is seldom read.
    known: u32,
    /// What has been fetched and not completed, the oldest first.
    pub wqes: VecDeque<Wqe>,
    /// The reads and atomics that the transport has.
    pub reads: u16,
    /// While closing, the index at which work ends.
    pub limit: Option<u32>,
    /// An injected delay holds the newest WQE until then.
    pub delayed: Option<Instant>,
}

impl SendQueue {
    pub fn new(shape: QueueShape) -> Self {
        Self {
            shape,
            consumer: Consumer::new(shape.ring),
            known: 0,
            wqes: VecDeque::new(),
            reads: 0,
            limit: None,
            delayed: None,
        }
    }

    /// Forgets what concerned a connection.
    pub fn disconnect(&mut self) {
        (self.known, self.reads, self.limit, self.delayed) = (0, 0, None, None);
    }

    /// Whether everything posted before a close has completed.
    pub fn is_drained(&self) -> bool {
        self.wqes.is_empty() && self.is_at_limit()
    }

    #[inline]
    pub fn is_at_limit(&self) -> bool {
        self.limit == Some(self.consumer.index())
    }

    /// Whether no more can be fetched before a WQE has begun or completed.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        let passed = |wqe: &Wqe| matches!(wqe.stage, Stage::Taken | Stage::Done(Status::OK));
        self.wqes.len() == WINDOW || !self.wqes.back().is_none_or(passed)
    }

    /// Copies the next entry, if there is one.
    #[inline]
    pub fn fetch(&mut self, memory: &View<'_>) -> Result<Option<&mut Wqe>, Corrupt> {
        if self.known == 0 {
            self.known = self.consumer.pending(memory)?;
        }
        if self.known == 0 || self.is_at_limit() {
            return Ok(None);
        }
        self.known -= 1;
        let index = self.consumer.advance();
        let mut request: SendRequest = self.shape.ring.read(memory, index);
        // By its type the host would take the completion for one of the receive queue.
        if request.kind() == WrType::RECV {
            request.header.id = 0;
        }
        let place = (index, size_of::<SendRequest>());
        self.wqes.push_back(Wqe {
            index,
            request,
            list: List::read(&self.shape, memory, place, request.header.sge_count),
            stage: Stage::Queued,
            injected: false,
        });
        Ok(self.wqes.back_mut())
    }

    #[inline]
    pub fn taken(&mut self, index: WqeId) -> Option<&mut Wqe> {
        let place = index.wrapping_sub(self.wqes.front()?.index);
        let wqe = self.wqes.get_mut(place as usize)?;
        (wqe.stage == Stage::Taken).then_some(wqe)
    }

    /// The newest WQE, if it has not begun and need not wait for earlier ones.
    #[inline]
    pub fn ready(&mut self, ord: u16) -> Option<&mut Wqe> {
        let alone = self.wqes.len() == 1;
        let wqe = self
            .wqes
            .back_mut()
            .filter(|own| own.stage == Stage::Queued)?;
        // A transport looks a key up at each use, so it must have finished before the key goes.
        let fence = wqe.has(HeaderFlags::FENCE) || wqe.request.kind() == WrType::STAG_INVALIDATE;
        let behind_reads = wqe.has(HeaderFlags::READ_FENCE) || (wqe.is_read() && self.reads >= ord);
        ((alone || !fence) && (self.reads == 0 || !behind_reads)).then_some(wqe)
    }
}
