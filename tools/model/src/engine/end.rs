// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a QP leaves its connection, and the flushing that follows.

use super::{
    cq::Refused,
    link::{End, Fault, Order, QpId, Ticket},
    qp::{Change, Link, Qp, State, Wait},
    schedule::Turn,
    timers::Timer,
    work::{Feed, Stage},
    Engine,
};
use crate::timing::CLOSE;
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, QpFlags},
    status::Status,
};

/// The most requests that are flushed in a turn.
const FLUSH_BATCH: usize = 256;

/// What the peer learns when a QP leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parting {
    Abort,
    Terminate(Fault),
    /// Nothing: it was the link that reported the end.
    Silent,
}

impl Qp {
    /// Gives `status` to the request in hand with this ticket or, if there is none, to the oldest.
    /// Says whether there was one.
    fn blame(&mut self, ticket: Option<Ticket>, status: Status) -> bool {
        let work = match ticket {
            Some(ticket) => self.sq.taken(ticket),
            None => self.sq.work.front_mut(),
        };
        work.map(|work| work.stage = Stage::Done(status)).is_some()
    }
}

impl Engine {
    /// A link reports that a QP's connection is over.
    pub fn ended(&mut self, id: QpId, end: End<'_>) {
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        if !matches!(qp.link, Link::Tcp | Link::Local(_)) {
            return;
        }
        let code = |message: &[u8]| message.first_chunk().map_or(0, |c| u16::from_be_bytes(*c));
        // As in InfiniBand, a paired QP suffers only for what it has itself done wrong.
        let paired = qp.pairing.is_some();
        let blameless = match end {
            End::Closed | End::Broken(_) => true,
            End::Fault(_, message) => code(message) == Fault::NO_RECEIVE.code,
            End::Terminated(message, _) => code(message) == Fault::LOCAL.code,
        };
        if paired && blameless && qp.state != State::Closing {
            return self.lose_peer(id);
        }
        let cause = match end {
            End::Closed => {
                if qp.change(&self.dma, Change::Close).is_ok() {
                    self.raise_qp(EventId::REMOTE_SHUTDOWN, id);
                }
                EventId::LLP_CLOSE_COMPLETE
            }
            End::Broken(cause) => cause,
            End::Fault(cause, message) => {
                qp.terminate = message.to_vec();
                self.count(Counter::TERMINATES_SENT, 1);
                cause
            }
            End::Terminated(message, culprit) => {
                if culprit.is_some() {
                    qp.blame(culprit, Fault::status(code(message), paired));
                }
                qp.terminate = message.to_vec();
                qp.flags |= QpFlags::REMOTE_TERMINATION;
                self.count(Counter::TERMINATES_RECEIVED, 1);
                EventId::TERMINATE_MESSAGE_RECEIVED
            }
        };
        self.enter_error(id, Some(cause), Parting::Silent);
    }

    /// A link cannot carry out a request, and is about to report the connection's end.
    pub fn fail(&mut self, id: QpId, ticket: Ticket, status: Status) {
        if let Ok(qp) = self.qps.linked(id) {
            qp.blame(Some(ticket), status);
        }
    }

    /// A paired QP goes on without its peer, unless a request was under way.
    fn lose_peer(&mut self, id: QpId) {
        self.detach(id, Parting::Silent);
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        qp.link = Link::Seeking;
        if (qp.sq.work.front()).is_some_and(|work| work.stage == Stage::Taken) {
            self.give_up(id);
        } else {
            self.wake(id);
        }
    }

    /// A paired QP's oldest request has found no peer.
    pub(super) fn give_up(&mut self, id: QpId) {
        if (self.qps.get_mut(id)).is_some_and(|qp| qp.blame(None, Status::RETRY_EXCEEDED)) {
            self.enter_error(id, Some(EventId::LLP_CONNECTION_LOST), Parting::Abort);
        }
    }

    /// The way to a QP's peer has gone.
    pub(super) fn cut(&mut self, id: QpId, refusal: Status) {
        let Some(qp) = self.qps.get(id) else { return };
        let (state, link, paired) = (qp.state, qp.link, qp.pairing.is_some());
        if link == Link::Tcp {
            self.orders.push_back(Order::Abort(id));
        }
        if state == State::Connecting && !paired {
            self.refused(id, refusal, &[]);
        } else {
            self.ended(id, End::Broken(EventId::LLP_CONNECTION_LOST));
        }
    }

    /// Takes a QP off its link.
    pub(super) fn detach(&mut self, id: QpId, parting: Parting) -> Option<()> {
        let qp = self.qps.get_mut(id)?;
        qp.sq.detach();
        qp.wait = Wait::No;
        if std::mem::take(&mut qp.in_line) {
            let waiters = &mut self.srqs.get_mut(qp.srq?)?.waiters;
            waiters.retain(|other| *other != id);
        }
        for timer in [
            Timer::Receive,
            Timer::Retry,
            Timer::Close,
            Timer::Delay,
            Timer::Flush,
        ] {
            self.timers.cancel(timer(id));
        }

        let link = std::mem::replace(&mut qp.link, Link::None);
        let connected = matches!(link, Link::Tcp | Link::Local(_)) && qp.state != State::Connecting;
        let parting = match parting {
            Parting::Terminate(_) if !connected => Parting::Abort,
            Parting::Terminate(fault) => {
                qp.terminate = fault.message().to_vec();
                self.count(Counter::TERMINATES_SENT, 1);
                parting
            }
            _ => parting,
        };
        self.local_links -= usize::from(matches!(link, Link::Local(_)));
        match (link, parting) {
            (Link::Requesting(request), _) => self.endpoints.orphan(request),
            (Link::Tcp, Parting::Abort) => self.orders.push_back(Order::Abort(id)),
            (Link::Tcp, Parting::Terminate(fault)) => {
                self.orders.push_back(Order::Terminate(id, fault));
            }
            (Link::Local(peer), Parting::Abort) => {
                self.ended(peer, End::Broken(EventId::LLP_CONNECTION_RESET));
            }
            (Link::Local(peer), Parting::Terminate(fault)) => {
                self.ended(peer, End::Terminated(&fault.message(), None));
            }
            _ => {}
        }
        Some(())
    }

    /// Moves a QP to ERROR, unless it is there. `cause` is `None` when the host has asked for it.
    pub(super) fn enter_error(&mut self, id: QpId, cause: Option<EventId>, parting: Parting) {
        if (self.qps.get(id)).is_none_or(|qp| qp.state.after(Change::Fail).is_none()) {
            return;
        }
        self.detach(id, parting);
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        let _ = qp.change(&self.dma, Change::Fail);
        qp.owes_last = qp.srq.is_some();
        if let Some(cause) = cause {
            self.raise_qp(cause, id);
        }
        // At once, so that the completion of a failed request is seen before the event.
        self.flush(id);
        self.wake(id);
    }

    /// Begins an orderly close.
    pub(super) fn close(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        if qp.change(&self.dma, Change::Close).is_ok() {
            let posted = qp.sq.consumer.pending(&qp.memory.view(&self.dma));
            qp.sq.limit = Some(qp.sq.consumer.index().wrapping_add(posted.unwrap_or(0)));
            self.timers.start(Timer::Close(id), self.now + CLOSE);
            self.wake(id);
        } else if qp.state != State::Closing {
            self.enter_error(id, None, Parting::Abort);
        }
    }

    /// Goes on with a close once the QP's own work is done.
    pub(super) fn finish_close(&mut self, id: QpId) -> Option<()> {
        let qp = self.qps.get_mut(id)?;
        let told = std::mem::replace(&mut qp.sq.feed, Feed::Finished) == Feed::Finished;
        match qp.link {
            Link::Tcp if told => {}
            Link::Tcp => self.orders.push_back(Order::Close(id)),
            Link::Local(peer) => {
                // A peer that is closing too gets to finish its work, and then comes here.
                let other = self.qps.get(peer)?;
                if other.state != State::Closing || other.sq.drained() {
                    self.ended(id, End::Closed);
                    self.ended(peer, End::Closed);
                }
            }
            _ => self.enter_error(id, Some(EventId::LLP_CLOSE_COMPLETE), Parting::Silent),
        }
        Some(())
    }

    pub(super) fn abort_close(&mut self, id: QpId) {
        let cause = match self.qps.get(id) {
            Some(qp) if qp.sq.drained() => EventId::LLP_CONNECTION_LOST,
            _ => EventId::BAD_CLOSE,
        };
        self.enter_error(id, Some(cause), Parting::Abort);
    }

    /// Aborts and drops a QP's work, but for a receive that its SRQ has to get back.
    pub(super) fn abandon(&mut self, id: QpId) -> Option<()> {
        self.detach(id, Parting::Abort);
        let qp = self.qps.get_mut(id)?;
        qp.sq.work = Default::default();
        let receive = qp.held.take().filter(|_| qp.srq.is_some())?;
        let cqe = qp.cqe(receive.index, &receive.header, Status::FLUSHED);
        let cq = qp.receive_cq;
        self.complete(cq, cqe).ok()
    }

    /// Moves a QP to IDLE, as new but for its settings and its indices.
    pub(super) fn reset_qp(&mut self, id: QpId) {
        self.abandon(id);
        self.pay_last(id);
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        let memory = qp.memory.view(&self.dma);
        for consumer in [&mut qp.sq.consumer, &mut qp.rq.consumer] {
            for _ in 0..consumer.pending(&memory).unwrap_or(0) {
                consumer.advance();
            }
        }
        (qp.pairing, qp.ends, qp.endpoint) = (None, None, 0);
        qp.terminate = Vec::new();
        qp.flags = qp.flags.without(QpFlags::REMOTE_TERMINATION);
        qp.resets = qp.resets.wrapping_add(1);
        let _ = qp.change(&self.dma, Change::Reset);
    }

    fn pay_last(&mut self, id: QpId) {
        let qp = self.qps.get_mut(id);
        if qp.is_some_and(|qp| qp.held.is_none() && std::mem::take(&mut qp.owes_last)) {
            self.raise_qp(EventId::QP_LAST_WQE_REACHED, id);
        }
    }

    /// The turn of a QP in ERROR.
    pub(super) fn flush(&mut self, id: QpId) -> Turn {
        let (mut flushed, mut full) = (false, false);
        for flush_one in [Self::flush_send, Self::flush_receive] {
            for _ in 0..FLUSH_BATCH {
                match flush_one(self, id) {
                    Some(Ok(())) => flushed = true,
                    outcome => {
                        full |= outcome.is_some();
                        break;
                    }
                }
            }
        }
        self.pay_last(id);
        match self.qps.get_mut(id) {
            Some(qp) if full => {
                let pause = qp.backoff.pause(flushed);
                self.timers.start(Timer::Flush(id), self.now + pause);
                if flushed {
                    Turn::Worked
                } else {
                    Turn::Blocked
                }
            }
            _ if flushed => Turn::Worked,
            _ => Turn::Idle,
        }
    }

    /// Gives `None` if there is nothing to flush.
    fn flush_send(&mut self, id: QpId) -> Option<Result<(), Refused>> {
        let qp = self.qps.get_mut(id)?;
        if qp.sq.work.is_empty() {
            qp.sq.fetch(&qp.memory.view(&self.dma)).ok()?;
        }
        let work = qp.sq.work.front()?;
        let status = match work.stage {
            Stage::Done(status) if status != Status::OK => status,
            _ => Status::FLUSHED,
        };
        let (cq, cqe) = (qp.send_cq, qp.cqe(work.index, &work.request.header, status));
        let outcome = self.complete(cq, cqe);
        if outcome.is_ok() {
            self.qps.get_mut(id)?.sq.work.pop_front();
        }
        Some(outcome)
    }

    fn flush_receive(&mut self, id: QpId) -> Option<Result<(), Refused>> {
        let qp = self.qps.get_mut(id)?;
        let memory = qp.memory.view(&self.dma);
        if qp.held.is_none() && qp.srq.is_none() && qp.rq.consumer.pending(&memory).ok()? > 0 {
            qp.held.insert(qp.rq.peek(&memory)).status = Status::FLUSHED;
            qp.rq.consumer.advance();
        }
        let receive = qp.held.as_ref()?;
        let status = match receive.status {
            Status::OK => Status::FLUSHED,
            status => status,
        };
        let (cq, cqe) = (
            qp.receive_cq,
            qp.cqe(receive.index, &receive.header, status),
        );
        let outcome = self.complete(cq, cqe);
        if outcome.is_ok() {
            self.qps.get_mut(id)?.held = None;
        }
        Some(outcome)
    }
}
