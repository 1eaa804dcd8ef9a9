// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester: taking work from a send queue, checking it, and completing it in order.

use super::{paging::Presence, Checked, QpView, State};
use crate::{
    memory::status_of,
    queues::{Stage, Wqe},
    schedule::Turn,
};
use rnic_transport::{Denial, Request, Violation, WqeId};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, HeaderFlags, QpFlags, WrType},
    ring::Corrupt,
    status::Status,
    work::{Destination, SendRequest},
};

/// The most WQEs that are handled in one go.
pub const BATCH: usize = 64;

impl QpView<'_> {
    /// Whether a transport that asks for a request may get one.
    pub fn has_work(&self) -> bool {
        let posted = self.sq.consumer.pending(&self.rings()) != Ok(0);
        let queued = (self.sq.wqes.back()).is_some_and(|wqe| wqe.stage == Stage::Queued);
        queued || (posted && !self.sq.is_at_limit())
    }

    /// The index just past the last send that has been posted.
    pub fn posted(&self) -> u32 {
        let pending = self.sq.consumer.pending(&self.rings()).unwrap_or(0);
        self.sq.consumer.index().wrapping_add(pending)
    }

    /// The outcome of a turn in which there was no request.
    #[inline]
    pub fn rest(&self) -> Turn {
        match self.sq.is_stalled() || self.sq.is_at_limit() {
            true => Turn::Blocked,
            false => Turn::Idle,
        }
    }

    /// Hands the next request to the transport.
    #[inline]
    pub fn take_request(&mut self) -> Option<Request> {
        let request = self.peek_request()?;
        self.qp.sq.wqes.back_mut()?.stage = Stage::Taken;
        self.qp.sq.reads += u16::from(request.op.has_response());
        self.qp.last_work = self.schedule.now;
        Some(request)
    }

    /// Runs the WQEs that need no transport, and shows the first that does.
    #[inline]
    pub fn peek_request(&mut self) -> Option<Request> {
        for _ in 0..BATCH {
            if !self.state.has_failed() && !self.sq.is_stalled() {
                self.fetch();
            }
            let (qp, keys) = (&mut *self.qp, &mut self.memory.keys);
            let has_passed = |until| self.schedule.has_passed(qp.owner.qp, until);
            if qp.state.has_failed() || !qp.sq.delayed.is_none_or(has_passed) {
                return None;
            }
            let (owner, limits) = (qp.owner, (qp.sq.shape.max_inline, qp.flags, qp.depths.ord));
            let wqe = qp.sq.ready(qp.depths.ord)?;
            let request = &wqe.request;
            let outcome = match request.kind() {
                kind if !qp.kind.allows(kind) || (kind.is_placement() && !qp.has_flush) => {
                    Err(Status::INVALID_WR_TYPE)
                }
                WrType::NOP => Ok(()),
                WrType::NSMR_FASTREG => keys.fast_register(&self.memory.dma, owner, request),
                WrType::STAG_INVALIDATE => keys.invalidate(owner, request.stag.get(), false),
                WrType::MW_BIND if qp.flags.contains(QpFlags::MW_BIND) => keys.bind(owner, request),
                WrType::MW_BIND => Err(Status::QP_NOT_PRIVILEGED),
                _ => {
                    let granted = keys.check_list(owner, wqe.is_read(), wqe.sges());
                    match (wqe.decode(limits), granted.map_err(status_of)) {
                        (Ok(request), Ok(())) => return Some(request),
                        (Err(status), _) | (_, Err(status)) => Err(status),
                    }
                }
            };
            wqe.stage = Stage::Done(outcome.err().unwrap_or(Status::OK));
            qp.last_work = self.schedule.now;
            self.retire();
        }
        self.wake();
        None
    }

    #[inline]
    fn fetch(&mut self) {
        let qp = &mut *self.qp;
        match qp.sq.fetch(&qp.rings.view(&self.memory.dma)) {
            Ok(Some(wqe)) => {
                self.counters.add(Counter::WORK_REQUESTS, 1);
                if let Some(status) = self.faults.work_failure() {
                    (wqe.stage, wqe.injected) = (Stage::Done(status), true);
                    self.trace_begin();
                    return self.retire();
                }
                qp.sq.delayed = self.faults.work_delay(self.schedule.now);
                if self.journal.is_tracing() {
                    self.trace_begin();
                }
                if self.journal.checks.any() {
                    self.audit_send();
                }
            }
            Ok(None) => {}
            Err(Corrupt) => self.fail(EventId::QP_LOCAL_CATASTROPHIC_ERROR),
        }
    }

    /// Finds part of a WQE's own memory: the source of a send or write, or the sink of a read or
    /// atomic. If its key is no longer good, the QP fails.
    #[inline]
    pub(super) fn gather_local(&mut self, id: WqeId, offset: u64, length: u32) -> Checked {
        let (qp, dma) = (&mut *self.qp, &self.memory.dma);
        let inline = qp.sq.shape.ring.slot(id) + size_of::<SendRequest>();
        let fits = |wqe: &&mut Wqe| offset + u64::from(length) <= wqe.request.byte_len().into();
        let wqe = qp.sq.taken(id).filter(fits).ok_or(Violation::Local)?;
        let list = dma.begin(&mut self.memory.local);
        let gathered = if wqe.has(HeaderFlags::INLINE) {
            let range = (inline as u64 + offset, length as usize);
            (qp.rings.0.gather(dma, range, false, list)).map_err(Into::into)
        } else {
            let (sges, range) = ((wqe.sges(), wqe.is_read()), (offset as u32, length));
            (self.memory.keys).gather_list(dma, qp.owner, sges, range, list)
        };
        gathered.map_err(|denial| self.refuse_local(id, (offset as u32, length), denial))
    }

    #[cold]
    fn refuse_local(&mut self, id: WqeId, range: (u32, u32), denial: Denial) -> Violation {
        let wqe = self.qp.sq.taken(id).filter(|_| denial == Denial::Unmapped);
        if let Some((list, write)) = wqe.and_then(|wqe| Some((wqe.list.clone()?, wqe.is_read()))) {
            let sges = (list.sges(), write);
            if self.page_in_list(self.owner, sges, range, u32::MAX) == Presence::Asked {
                return Violation::Absent;
            }
        }
        self.blame(Some(id), status_of(denial));
        self.fail_send();
        Violation::Local
    }

    /// Takes back the newest request, of which the transport has sent nothing.
    pub fn put_back(&mut self) {
        if let Some(wqe) = self.qp.sq.wqes.back_mut() {
            wqe.stage = Stage::Queued;
        }
    }

    /// The transport has carried out a request.
    #[inline]
    pub(super) fn finish(&mut self, id: WqeId) {
        let (stalled, qp) = (self.sq.is_stalled(), &mut *self.qp);
        // An earlier completion may have failed the QP, and then this request is flushed.
        let Some(wqe) = qp.sq.taken(id).filter(|_| !qp.state.has_failed()) else {
            return;
        };
        let outcome = match (wqe.request.kind(), wqe.sges().first()) {
            (WrType::RDMA_READ_INV, Some(sge)) => {
                (self.memory.keys).invalidate(qp.owner, sge.stag.get(), false)
            }
            _ => Ok(()),
        };
        wqe.stage = Stage::Done(outcome.err().unwrap_or(Status::OK));
        qp.sq.reads -= u16::from(wqe.is_read());
        qp.last_work = self.schedule.now;
        if stalled {
            self.wake();
        }
        self.retire();
    }

    /// Gives `status` to a request that the transport has or, with `None`, to the oldest.
    pub fn blame(&mut self, id: Option<WqeId>, status: Status) {
        let wqe = match id {
            Some(id) => self.qp.sq.taken(id),
            None => self.qp.sq.wqes.front_mut(),
        };
        if let Some(wqe) = wqe {
            wqe.stage = Stage::Done(status);
        }
    }

    /// Where a datagram that the transport has is to go.
    #[inline]
    pub fn destination(&mut self, id: WqeId) -> Option<Destination> {
        Some(self.qp.sq.taken(id)?.request.destination())
    }

    /// Whether the transport has a request.
    pub fn is_sending(&self) -> bool {
        (self.sq.wqes.front()).is_some_and(|wqe| wqe.stage == Stage::Taken)
    }

    /// Completes the oldest WQEs that are done.
    #[inline]
    fn retire(&mut self) {
        while let Some(wqe) = self.qp.sq.wqes.front() {
            match wqe.stage {
                Stage::Done(Status::OK) => {}
                Stage::Done(_) => return self.fail_send(),
                Stage::Queued | Stage::Taken => return,
            }
            self.counters.executed.work |= 1 << wqe.request.header.id;
            let (index, kind) = (wqe.index, wqe.request.kind());
            if wqe.has(HeaderFlags::SIGNALED) {
                let mut cqe = self.cqe(wqe.index, &wqe.request.header, Status::OK);
                cqe.bytes_rcvd.set(wqe.request.byte_len());
                if self.add_cqe(self.send_cq, cqe).is_err() {
                    return self.fail(EventId::CQ_SQ_COMPLETION_OVERFLOW);
                }
                if self.journal.checks.any() {
                    self.audit_completion(index);
                }
            }
            if self.journal.is_tracing() {
                self.trace_end(index, kind, Status::OK);
            }
            self.qp.sq.wqes.pop_front();
        }
        if self.state == State::Closing {
            self.wake();
        }
    }
}
