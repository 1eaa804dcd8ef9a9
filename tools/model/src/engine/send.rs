// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester: taking work from a send queue, checking it, and completing it in order.

use super::{
    end::Parting,
    link::{Fault, Order, QpId, Request, Stop, Ticket},
    qp::{Link, State},
    timers::Timer,
    work::{Feed, Stage, WINDOW},
    Engine,
};
use crate::dma::Spans;
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, HeaderFlags, QpFlags, WrType},
    ring::Corrupt,
    status::Status,
    work::SendRequest,
};

/// The most work requests that are handled in one go.
pub(super) const BATCH: usize = 64;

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
                Ok(true) => {
                    self.counters[usize::from(Counter::WORK_REQUESTS.get())] += 1;
                    if let Some(status) = self.faults.work_failure() {
                        qp.sq.work.back_mut()?.stage = Stage::Done(status);
                        self.retire(id);
                        return Some(false);
                    }
                    if !self.faults.delay.is_zero() {
                        qp.sq.delayed = true;
                        self.timers
                            .start(Timer::Delay(id), self.now + self.faults.delay);
                    }
                }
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
