// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a QP's work ends early: by failing and flushing, or by a reset.

use super::{Change, QpView, State};
use crate::{
    queues::{Refused, Stage, WINDOW},
    schedule::{Timer, Turn},
    Result,
};
use rnic_wr::{
    codes::{EventId, QpType},
    status::Status,
};

/// The most WQEs of each queue that are flushed in a turn.
const FLUSH_BATCH: usize = 256;

impl QpView<'_> {
    /// Forgets what concerned the QP's connection.
    pub fn disconnect(&mut self) {
        self.qp.sq.disconnect();
        self.qp.faulted = None;
        self.stop_waiting();
        self.audit.forget(self.qp.id());
    }

    /// Ends the QP for a failure of its own. Its transport is told after this turn.
    #[cold]
    pub fn fail(&mut self, cause: EventId) {
        self.schedule.failed.push_back(self.qp.id());
        self.enter_error(Some(cause));
    }

    /// Acts on a send that has been given a bad status. Only a reliable QP's receives suffer for it.
    #[cold]
    pub fn fail_send(&mut self) {
        self.schedule.failed.push_back(self.qp.id());
        if self.kind.is_reliable() {
            let cause = EventId::QP_LOCAL_CATASTROPHIC_ERROR;
            self.enter_error(self.reports_failed_sends.then_some(cause));
        } else if self.change(Change::FailSend).is_ok() {
            self.qp.sq.disconnect();
            self.flush();
            self.wake();
        }
    }

    /// Flushes what a QP in SQE has been given so far. Fails if the CQ has no room for it.
    pub fn finish_flush(&mut self) -> Result {
        for _ in 0..=self.sq.shape.ring.depth() as usize + WINDOW {
            match self.flush_send() {
                Some(added) => added.or(Err(Status::IN_USE))?,
                None => break,
            }
        }
        self.qp.sq.disconnect();
        Ok(())
    }

    /// Moves the QP to ERROR, unless it is there. `cause` is `None` when the host has asked for it.
    pub fn enter_error(&mut self, cause: Option<EventId>) {
        if self.change(Change::Fail).is_ok() {
            self.disconnect();
            self.qp.owes_last_wqe = self.srq.is_some() && self.kind != QpType::XRC_TARGET;
            cause.into_iter().for_each(|cause| self.raise(cause));
            // At once, so that the completion of a failed request is seen before the event.
            self.flush();
            cause
                .into_iter()
                .for_each(|cause| self.explain_event(cause));
            self.wake();
        }
    }

    /// Lets only what has been posted so far go out.
    pub fn begin_close(&mut self) -> Result {
        self.change(Change::Close)?;
        self.qp.sq.limit = Some(self.posted());
        self.wake();
        Ok(())
    }

    /// Drops the QP's work, but for a receive whose slot its SRQ has to get back.
    pub fn discard(&mut self) {
        self.disconnect();
        self.qp.sq.wqes = Default::default();
        if let Some(receive) = self.qp.held.take().filter(|_| self.srq.is_some()) {
            let cqe = self.cqe(receive.index, &receive.header, Status::FLUSHED);
            // The QP cannot stay to wait for room in the CQ.
            let _ = self.add_cqe(self.receive_cq, cqe);
        }
    }

    /// Moves the QP to IDLE, as new but for its settings and its indices.
    pub fn reset(&mut self) -> Result {
        self.discard();
        self.report_last_wqe();
        let qp = &mut *self.qp;
        let rings = qp.rings.view(&self.memory.dma);
        for consumer in [&mut qp.sq.consumer, &mut qp.rq.consumer] {
            for _ in 0..consumer.pending(&rings).unwrap_or(0) {
                consumer.advance();
            }
        }
        (qp.resets, qp.owes_last_wqe) = (qp.resets.wrapping_add(1), false);
        self.journal.labels.of(qp.id()).explained = false;
        self.change(Change::Reset)
    }

    /// While events are congested this one waits, since a QP can owe it again and again.
    fn report_last_wqe(&mut self) {
        if self.owes_last_wqe && self.held.is_none() && !self.queues.events.is_congested() {
            self.qp.owes_last_wqe = false;
            self.raise(EventId::QP_LAST_WQE_REACHED);
        }
    }

    /// The turn of a QP in ERROR, or of the send queue of one in SQE.
    pub fn flush(&mut self) -> Turn {
        debug_assert!(self.state.has_failed());
        let (mut flushed, mut full) = (false, false);
        for flush_one in [Self::flush_send, Self::flush_receive] {
            for _ in 0..FLUSH_BATCH {
                match flush_one(self) {
                    Some(Ok(())) => flushed = true,
                    outcome => {
                        full |= outcome.is_some();
                        break;
                    }
                }
            }
        }
        self.report_last_wqe();
        if full || self.owes_last_wqe {
            let due = self.schedule.now + self.qp.backoff.pause(flushed);
            self.schedule.start(Timer::Qp(self.qp.id()), due);
        }
        match (flushed, full) {
            (true, _) => Turn::Worked(0),
            (false, true) => Turn::Blocked,
            (false, false) => Turn::Idle,
        }
    }

    /// Gives `None` if there is nothing to flush.
    fn flush_send(&mut self) -> Option<Result<(), Refused>> {
        let qp = &mut *self.qp;
        if qp.sq.wqes.is_empty() {
            qp.sq.fetch(&qp.rings.view(&self.memory.dma)).ok()?;
            if self.journal.is_tracing() {
                self.trace_begin();
            }
        }
        let qp = &*self.qp;
        let wqe = qp.sq.wqes.front()?;
        let status = match wqe.stage {
            Stage::Done(status) if status != Status::OK => status,
            _ => Status::FLUSHED,
        };
        let cqe = qp.cqe(wqe.index, &wqe.request.header, status);
        let added = self.add_cqe(self.send_cq, cqe);
        if let Some(wqe) = added.ok().and_then(|()| self.qp.sq.wqes.pop_front()) {
            self.explain_send(&wqe, status);
        }
        Some(added)
    }

    fn flush_receive(&mut self) -> Option<Result<(), Refused>> {
        let qp = Some(&mut *self.qp).filter(|qp| qp.state == State::Error)?;
        let rings = qp.rings.view(&self.memory.dma);
        if qp.held.is_none() && qp.srq.is_none() && qp.rq.consumer.pending(&rings).ok()? > 0 {
            qp.held.insert(qp.rq.peek(&rings)).status = Status::FLUSHED;
            qp.rq.consumer.advance();
        }
        let receive = qp.held.as_ref()?;
        let status = match receive.status {
            Status::OK => Status::FLUSHED,
            status => status,
        };
        let cqe = qp.cqe(receive.index, &receive.header, status);
        let added = self.add_cqe(self.receive_cq, cqe);
        Some(added.map(|()| *self.qp.held = None))
    }
}
