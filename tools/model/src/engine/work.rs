// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A send queue, and the work requests that have been copied from it.

use super::{
    link::{Atomic, Notice, Op, Remote, Request, Ticket},
    pages::View,
    qp::Qp,
};
use rnic_wr::{
    codes::{HeaderFlags, QpFlags, WrType},
    limits::{MAX_MESSAGE, MAX_READ_DEPTH, MAX_SGES},
    ring::{Consumer, Corrupt, Memory as _},
    shape::QueueShape,
    status::Status,
    work::{SendRequest, Sge},
    Header,
};
use std::collections::VecDeque;
use zerocopy::IntoBytes as _;

/// The most work requests that a QP has in hand at once.
pub(super) const WINDOW: usize = MAX_READ_DEPTH as usize;

/// A copy of a work request's list.
#[derive(Default)]
pub(super) struct List {
    sges: [Sge; MAX_SGES as usize],
    count: usize,
    pub bytes: u64,
}

impl List {
    #[inline]
    pub fn sges(&self) -> &[Sge] {
        &self.sges[..self.count]
    }
}

/// Copies the list at `offset` in entry `index`, unless it is longer than the queue allows.
#[inline]
pub(super) fn read_list(
    shape: &QueueShape,
    memory: &View<'_>,
    (index, offset): (u32, usize),
    header: &Header,
) -> Option<List> {
    let mut list = List {
        count: header.sge_count.into(),
        ..List::default()
    };
    let sges = list.sges[..shape.max_sges as usize].get_mut(..list.count)?;
    memory.read(shape.ring.slot(index) + offset, sges.as_mut_bytes());
    list.bytes = sges.iter().map(|sge| u64::from(sge.length.get())).sum();
    Some(list)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Not begun. Only the newest can be so.
    Queued,
    /// A link has it.
    Taken,
    Done(Status),
}

/// A work request that has been copied from its ring. Inline data stays there.
pub(super) struct Work {
    pub index: u32,
    pub request: SendRequest,
    /// `None` if it is too long.
    list: Option<List>,
    pub stage: Stage,
}

impl Work {
    /// Whether it awaits a response, and so counts towards ORD.
    #[inline]
    pub fn asks(&self) -> bool {
        self.request.kind().is_read() || self.request.kind().is_atomic()
    }

    #[inline]
    pub fn has(&self, flag: HeaderFlags) -> bool {
        self.request.header.flags.contains(flag)
    }

    #[inline]
    pub fn sges(&self) -> &[Sge] {
        self.list.as_ref().map_or(&[], List::sges)
    }

    /// Checks all but the keys, and says what a link is to do.
    #[inline]
    pub fn decode(&self, qp: &Qp) -> Result<Request, Status> {
        let (request, kind) = (&self.request, self.request.kind());
        let remote = Remote {
            stag: request.stag.get(),
            address: request.address.get(),
        };
        let immediate = Notice {
            solicited: self.has(HeaderFlags::SOLICITED),
            invalidate: None,
            immediate: Some(request.immediate),
            write: kind.is_write(),
        };
        let (operand, compare) = (request.operand.get(), request.argument.get());
        let op = match kind {
            WrType::SEND_IMM => Op::Send(immediate),
            _ if kind.is_send() => Op::Send(Notice {
                solicited: matches!(kind, WrType::SEND_SE | WrType::SEND_SE_INV),
                invalidate: matches!(kind, WrType::SEND_INV | WrType::SEND_SE_INV)
                    .then_some(remote.stag),
                ..Notice::default()
            }),
            WrType::RDMA_WRITE => Op::Write(remote, None),
            WrType::RDMA_WRITE_IMM => Op::Write(remote, Some(immediate)),
            WrType::RDMA_READ | WrType::RDMA_READ_INV => Op::Read(remote),
            WrType::FETCH_ADD => Op::Atomic(remote, Atomic::FetchAdd(operand)),
            WrType::COMPARE_SWAP => {
                let swap = operand;
                Op::Atomic(remote, Atomic::CompareSwap { compare, swap })
            }
            _ => return Err(Status::INVALID_WR_TYPE),
        };

        let length = request.length.get();
        let list = self.list.as_ref().ok_or(Status::INVALID_SGL_LENGTH)?;
        let inline = self.has(HeaderFlags::INLINE);
        let refusal = if inline && self.asks() {
            Status::INVALID_WQE
        } else if length > MAX_MESSAGE || (inline && length > qp.sq.shape.max_inline) {
            Status::TOTAL_LENGTH_TOO_BIG
        } else if (!inline && list.bytes != u64::from(length)) || length < request.byte_len() {
            Status::INVALID_LENGTH
        } else if kind == WrType::RDMA_READ_INV && list.count == 0 {
            Status::INVALID_SGL_LENGTH
        } else if kind.is_read() && !qp.flags.contains(QpFlags::RDMA_READ) {
            Status::QP_NOT_PRIVILEGED
        } else if self.asks() && qp.depths.ord == 0 {
            Status::ZERO_RDMA_READ_RESOURCES
        } else {
            return Ok(Request {
                ticket: Ticket(self.index),
                length: request.byte_len(),
                op,
            });
        };
        Err(refusal)
    }
}

pub(super) struct SendQueue {
    pub shape: QueueShape,
    pub consumer: Consumer,
    /// Entries known to wait, so that the host's index is seldom read.
    known: u32,
    /// What is in hand, the oldest first.
    pub work: VecDeque<Work>,
    /// Reads and atomics that a link has.
    pub asking: u32,
    /// While closing, the index at which work ends.
    pub limit: Option<u32>,
    pub feed: Feed,
    /// An injected delay holds the newest request.
    pub delayed: bool,
    /// The request that the local link is in the middle of, and the bytes moved so far.
    pub current: Option<(Request, u32)>,
}

/// Who looks at a send queue next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    /// The engine: the link has found it empty.
    Hungry,
    /// The link, which has been told of work.
    Pulling,
    /// Nobody, until a request is done.
    Held,
    /// Nobody: the link has been told to close.
    Finished,
}

impl SendQueue {
    pub fn new(shape: QueueShape) -> Self {
        Self {
            shape,
            consumer: Consumer::new(shape.ring),
            known: 0,
            work: VecDeque::new(),
            asking: 0,
            limit: None,
            feed: Feed::Hungry,
            delayed: false,
            current: None,
        }
    }

    /// Forgets what concerned a connection.
    pub fn detach(&mut self) {
        (self.known, self.asking, self.limit, self.current) = (0, 0, None, None);
        (self.feed, self.delayed) = (Feed::Hungry, false);
    }

    /// Whether everything posted before a close has completed.
    pub fn drained(&self) -> bool {
        self.work.is_empty() && self.is_at_limit()
    }

    #[inline]
    pub fn is_at_limit(&self) -> bool {
        self.limit == Some(self.consumer.index())
    }

    /// Whether a request in hand has yet to begin.
    pub fn is_queued(&self) -> bool {
        (self.work.back()).is_some_and(|work| work.stage == Stage::Queued)
    }

    /// Copies the next entry, and says whether there was one.
    #[inline]
    pub fn fetch(&mut self, memory: &View<'_>) -> Result<bool, Corrupt> {
        if self.known == 0 {
            self.known = self.consumer.pending(memory)?;
        }
        if self.known == 0 || self.is_at_limit() {
            return Ok(false);
        }
        self.known -= 1;
        let index = self.consumer.advance();
        let mut request: SendRequest = self.shape.ring.read(memory, index);
        // By its type the host would take the completion for one of the receive queue.
        if request.kind() == WrType::RECV {
            request.header.id = 0;
        }
        let place = (index, size_of::<SendRequest>());
        self.work.push_back(Work {
            index,
            request,
            list: read_list(&self.shape, memory, place, &request.header),
            stage: Stage::Queued,
        });
        Ok(true)
    }

    #[inline]
    pub fn taken(&mut self, Ticket(index): Ticket) -> Option<&mut Work> {
        let place = index.wrapping_sub(self.work.front()?.index);
        let work = self.work.get_mut(place as usize)?;
        (work.stage == Stage::Taken).then_some(work)
    }

    /// Whether the newest request has to wait for earlier ones.
    #[inline]
    pub fn must_wait(&self, work: &Work, ord: u32) -> bool {
        // A link looks a key up at each use, so it must have finished before the key goes.
        let fence = work.has(HeaderFlags::FENCE) || work.request.kind() == WrType::STAG_INVALIDATE;
        let behind_reads = work.has(HeaderFlags::READ_FENCE) || (work.asks() && self.asking >= ord);
        self.delayed || (fence && self.work.len() > 1) || (behind_reads && self.asking > 0)
    }
}
