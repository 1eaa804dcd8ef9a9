// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester: taking work from a send queue, checking it, and completing it in order.

use super::{
    end::Parting,
    link::{Atomic, Fault, Notice, Op, Order, QpId, Remote, Request, Stop, Ticket},
    pages::View,
    qp::{Link, Qp, State},
    Engine,
};
use crate::dma::Spans;
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, HeaderFlags, QpFlags, WrType},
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
const WINDOW: usize = 2 * MAX_READ_DEPTH as usize;
/// The most that are handled in one go.
pub(super) const BATCH: usize = 64;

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
    fn asks(&self) -> bool {
        self.request.kind().is_read() || self.request.kind().is_atomic()
    }

    #[inline]
    fn has(&self, flag: HeaderFlags) -> bool {
        self.request.header.flags.contains(flag)
    }

    #[inline]
    fn sges(&self) -> &[Sge] {
        self.list.as_ref().map_or(&[], List::sges)
    }

    /// Checks all but the keys, and says what a link is to do.
    #[inline]
    fn decode(&self, qp: &Qp) -> Result<Request, Status> {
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
        } else if (!inline && list.bytes != length.into()) || length < request.byte_len() {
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
    asking: u32,
    /// While closing, the index at which work ends.
    pub limit: Option<u32>,
    pub feed: Feed,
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
            current: None,
        }
    }

    /// Forgets what concerned a connection.
    pub fn detach(&mut self) {
        (self.known, self.asking, self.limit, self.current) = (0, 0, None, None);
        self.feed = Feed::Hungry;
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
        let request: SendRequest = self.shape.ring.read(memory, index);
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
    fn must_wait(&self, work: &Work, ord: u32) -> bool {
        // A link looks a key up at each use, so it must have finished before the key goes.
        let fence = work.has(HeaderFlags::FENCE) || work.request.kind() == WrType::STAG_INVALIDATE;
        let behind_reads = work.has(HeaderFlags::READ_FENCE) || (work.asks() && self.asking >= ord);
        (fence && self.work.len() > 1) || (behind_reads && self.asking > 0)
    }
}

impl Engine {
    /// Takes the next request for the link. After `None`, [`Order::Kick`] says when to ask again.
    #[inline]
    pub fn next_request(&mut self, id: QpId) -> Option<Request> {
        self.qps.linked(id).ok()?;
        let request = self.ready_request(id);
        let qp = self.qps.linked(id).ok()?;
        qp.last_work = if request.is_some() {
            self.now
        } else {
            qp.last_work
        };
        match (request, qp.sq.work.back_mut()) {
            (Some(_), Some(work)) => {
                work.stage = Stage::Taken;
                qp.sq.asking += u32::from(work.asks());
            }
            _ if qp.sq.feed == Feed::Hungry => self.wake(id),
            _ => {}
        }
        request
    }

    /// Runs work that needs no link, up to the first request that does.
    #[inline]
    pub(super) fn ready_request(&mut self, id: QpId) -> Option<Request> {
        let qp = self.qps.get_mut(id)?;
        if qp.sq.feed == Feed::Finished {
            return None;
        }
        qp.sq.feed = Feed::Hungry;
        for _ in 0..BATCH {
            if !self.queue_work(id)? {
                self.qps.get_mut(id)?.sq.feed = Feed::Held;
                return None;
            }
            let qp = self.qps.get_mut(id)?;
            let work = qp.sq.work.back()?;
            let (owner, request) = (qp.owner, &work.request);
            let outcome = match request.kind() {
                WrType::NOP => Ok(()),
                WrType::NSMR_FASTREG => self.keys.fast_register(&self.dma, owner, request),
                WrType::STAG_INVALIDATE => self.keys.invalidate(owner, request.stag.get(), false),
                WrType::MW_BIND if qp.flags.contains(QpFlags::MW_BIND) => {
                    self.keys.bind(owner, request)
                }
                WrType::MW_BIND => Err(Status::QP_NOT_PRIVILEGED),
                _ => {
                    let keys = self.keys.check_list(owner, work.asks(), work.sges());
                    match (work.decode(qp), keys) {
                        (Ok(request), Ok(())) => {
                            qp.sq.feed = Feed::Pulling;
                            return Some(request);
                        }
                        (Err(status), _) => Err(status),
                        (_, Err(denial)) => Err(denial.into()),
                    }
                }
            };
            qp.last_work = self.now;
            qp.sq.work.back_mut()?.stage = Stage::Done(outcome.err().unwrap_or(Status::OK));
            self.retire(id);
        }
        None
    }

    /// Makes the newest work in hand one that has not begun, and says whether it may begin now.
    /// Gives `None` if there is no such work.
    #[inline]
    fn queue_work(&mut self, id: QpId) -> Option<bool> {
        let qp = self.qps.get_mut(id).filter(|qp| qp.sends())?;
        match qp.sq.work.back().map(|work| work.stage) {
            Some(Stage::Queued) => {}
            Some(Stage::Done(status)) if status != Status::OK => return Some(false),
            _ if qp.sq.work.len() == WINDOW => return Some(false),
            _ => match qp.sq.fetch(&qp.memory.view(&self.dma)) {
                Ok(true) => self.counters[usize::from(Counter::WORK_REQUESTS.get())] += 1,
                Ok(false) => return None,
                Err(Corrupt) => {
                    self.fail_qp(id, Fault::LOCAL.event);
                    return None;
                }
            },
        }
        Some(!qp.sq.must_wait(qp.sq.work.back()?, qp.depths.ord))
    }

    /// Part of a request's own memory: the source of a send or write, or the sink of a read or
    /// atomic.
    #[inline]
    pub fn local(
        &mut self,
        id: QpId,
        ticket: Ticket,
        offset: u32,
        length: u32,
    ) -> Result<Spans<'_>, Stop> {
        self.gather_near(id, ticket, (offset, length))?;
        Ok(self.dma.spans(&self.near))
    }

    #[inline]
    pub(super) fn gather_near(
        &mut self,
        id: QpId,
        ticket: Ticket,
        range: (u32, u32),
    ) -> Result<(), Stop> {
        let qp = self.qps.linked(id)?;
        let slot = qp.sq.shape.ring.slot(ticket.0);
        let work = qp.sq.taken(ticket).ok_or(Fault::LOCAL)?;
        if u64::from(range.0) + u64::from(range.1) > work.request.byte_len().into() {
            return Err(Fault::LOCAL.into());
        }
        let list = self.dma.begin(&mut self.near);
        let gathered = if work.has(HeaderFlags::INLINE) {
            let start = (slot + size_of::<SendRequest>()) as u64 + u64::from(range.0);
            let (pages, range) = (&qp.memory.pages, (start, range.1 as usize));
            let gathered = pages.gather(&self.dma, range, false, list);
            gathered.map_err(Into::into)
        } else {
            let sges = (work.sges(), work.asks());
            (self.keys).gather_list(&self.dma, qp.owner, sges, range, list)
        };
        if let Err(denial) = gathered {
            work.stage = Stage::Done(denial.into());
            self.fail_qp(id, Fault::LOCAL.event);
            return Err(Stop::Gone);
        }
        Ok(())
    }

    /// The link has carried out a request. Completions keep their order, whatever these calls'.
    #[inline]
    pub fn done(&mut self, id: QpId, ticket: Ticket) {
        let Ok(qp) = self.qps.linked(id) else { return };
        let Some(work) = qp.sq.taken(ticket) else {
            return;
        };
        let outcome = match (work.request.kind(), work.sges().first()) {
            (WrType::RDMA_READ_INV, Some(sge)) => {
                self.keys.invalidate(qp.owner, sge.stag.get(), false)
            }
            _ => Ok(()),
        };
        work.stage = Stage::Done(outcome.err().unwrap_or(Status::OK));
        qp.sq.asking -= u32::from(work.asks());
        qp.last_work = self.now;
        if qp.sq.feed == Feed::Held && qp.link == Link::Tcp {
            qp.sq.feed = Feed::Pulling;
            self.orders.push_back(Order::Kick(id));
        }
        self.retire(id);
    }

    /// Completes the oldest requests that are done.
    #[inline]
    fn retire(&mut self, id: QpId) -> Option<()> {
        loop {
            let qp = self.qps.get_mut(id)?;
            let Some(work) = qp.sq.work.front() else {
                if qp.state == State::Closing {
                    self.wake(id);
                }
                return None;
            };
            let Stage::Done(status) = work.stage else {
                return None;
            };
            if status != Status::OK {
                self.fail_qp(id, Fault::LOCAL.event);
                return None;
            }
            self.executed.work[usize::from(work.request.header.id)] = true;
            if work.has(HeaderFlags::SIGNALED) {
                let mut cqe = qp.cqe(work.index, &work.request.header, status);
                cqe.bytes_rcvd.set(work.request.byte_len());
                let cq = qp.send_cq;
                if self.complete(cq, cqe).is_err() {
                    self.fail_qp(id, EventId::CQ_SQ_COMPLETION_OVERFLOW);
                    return None;
                }
            }
            self.qps.get_mut(id)?.sq.work.pop_front();
        }
    }

    /// Ends a QP for a failure of its own.
    #[cold]
    pub(super) fn fail_qp(&mut self, id: QpId, cause: EventId) {
        self.enter_error(id, Some(cause), Parting::Terminate(Fault::LOCAL));
    }
}
