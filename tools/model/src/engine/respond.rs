// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The responder: what a peer's messages may do to a QP's memory and receives.

use super::{
    keys::Owner,
    link::{Access, Depths, Fault, Notice, Order, QpId, Remote, Stop},
    qp::{Link, Wait},
    timers::Timer,
    Engine,
};
use crate::{dma::Spans, timing::RECEIVE_WAIT};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, HeaderFlags, MemFlags, QpFlags, Resource, WrType},
    ring::Corrupt,
    status::Status,
    work::Received,
};
use std::time::Duration;

impl Access {
    fn needs(self) -> (QpFlags, MemFlags) {
        match self {
            Self::Read => (QpFlags::RDMA_READ_RESPONSE, MemFlags::REMOTE_READ),
            Self::Write => (QpFlags::RDMA_WRITE, MemFlags::REMOTE_WRITE),
            Self::Atomic => (QpFlags::ATOMIC, MemFlags::REMOTE_ATOMIC),
        }
    }
}

impl Engine {
    /// The read depths now in force. The host may change them while connected.
    pub fn depths(&self, id: QpId) -> Depths {
        self.qps.get(id).map(|qp| qp.depths).unwrap_or_default()
    }

    /// Checks a whole access before any of it is carried out.
    #[inline]
    pub fn check_remote(
        &mut self,
        id: QpId,
        access: Access,
        remote: Remote,
        length: u32,
    ) -> Result<(), Stop> {
        if access != Access::Write && self.qps.linked(id)?.depths.ird == 0 {
            return Err(Fault::TOO_MANY_READS.into());
        }
        self.gather_far(id, access, remote, (length, 0))
    }

    /// The memory that a peer names. An empty range passes no check.
    #[inline]
    pub fn remote(
        &mut self,
        id: QpId,
        access: Access,
        remote: Remote,
        length: u32,
    ) -> Result<Spans<'_>, Stop> {
        self.gather_far(id, access, remote, (length, length))?;
        Ok(self.dma.spans(&self.far))
    }

    /// Checks `length` bytes, and gathers the first `part` of them.
    #[inline]
    pub(super) fn gather_far(
        &mut self,
        id: QpId,
        access: Access,
        Remote { stag, address }: Remote,
        (length, part): (u32, u32),
    ) -> Result<(), Stop> {
        let qp = self.qps.linked(id)?;
        let list = self.dma.begin(&mut self.far);
        if length == 0 {
            return Ok(());
        }
        let (enabled, right) = access.needs();
        if !qp.flags.contains(enabled) {
            return Err(Fault::not_enabled(access).into());
        }
        let granted = (self.keys).grant(qp.owner, right, stag, (address, length.into()));
        let gathered = granted.and_then(|(pages, offset)| {
            let range = (offset, part as usize);
            Ok(pages.gather(&self.dma, range, access != Access::Read, list)?)
        });
        gathered.map_err(|denial| Fault::denied(access, denial).into())
    }

    /// Replaces a word, which is in the CPU's byte order, and returns its old value.
    pub fn atomic(
        &mut self,
        id: QpId,
        remote: Remote,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Stop> {
        if remote.address % 8 != 0 {
            return Err(Fault::MISALIGNED.into());
        }
        self.check_remote(id, Access::Atomic, remote, 8)?;
        let word = self.remote(id, Access::Atomic, remote, 8)?;
        Ok(word.update(change).ok_or(Fault::MISALIGNED)?)
    }

    /// Part of the buffer for the current message, which takes a receive if it has none.
    #[inline]
    pub fn receive_buffer(
        &mut self,
        id: QpId,
        offset: u32,
        length: u32,
    ) -> Result<Spans<'_>, Stop> {
        let end = u64::from(offset) + u64::from(length);
        self.gather_receive(id, end, (offset, length))?;
        Ok(self.dma.spans(&self.far))
    }

    /// Gathers a range of the receive for a message of at least `length` bytes.
    #[inline]
    pub(super) fn gather_receive(
        &mut self,
        id: QpId,
        length: u64,
        range: (u32, u32),
    ) -> Result<(), Stop> {
        if self.qps.linked(id)?.held.is_none() {
            self.take_receive(id)?;
        }
        let qp = self.qps.linked(id)?;
        let receive = qp.held.as_mut().ok_or(Stop::Gone)?;
        let srq = qp.srq.and_then(|srq| self.srqs.get(srq));
        if receive.status == Status::OK {
            if length > receive.list.bytes {
                receive.status = Status::TOTAL_LENGTH_TOO_BIG;
                return Err(Fault::TOO_LONG.into());
            }
            let owner = Owner {
                pd: srq.map_or(qp.owner.pd, |srq| srq.pd),
                ..qp.owner
            };
            let (sges, list) = ((receive.list.sges(), true), self.dma.begin(&mut self.far));
            match self.keys.gather_list(&self.dma, owner, sges, range, list) {
                Ok(()) => return Ok(()),
                Err(denial) => receive.status = denial.into(),
            }
        }
        Err(Stop::Fault(match srq {
            Some(_) => Fault::BAD_SHARED_RECEIVE,
            None => Fault::BAD_RECEIVE,
        }))
    }

    /// Ends the current message, which takes a receive if it has none.
    #[inline]
    pub fn received(&mut self, id: QpId, length: u32, notice: Notice) -> Result<(), Stop> {
        self.gather_receive(id, u64::from(!notice.write) * u64::from(length), (0, 0))?;
        let qp = self.qps.linked(id)?;
        let receive = qp.held.as_ref().ok_or(Stop::Gone)?;
        let mut cqe = qp.cqe(receive.index, &receive.header, Status::OK);
        if let Some(stag) = notice.invalidate {
            let invalidated = self.keys.invalidate(qp.owner, stag, true);
            invalidated.or(Err(Fault::CANNOT_INVALIDATE))?;
            cqe.stag.set(stag);
        }
        cqe.header.flags = HeaderFlags::SOLICITED.when(notice.solicited);
        cqe.bytes_rcvd.set(length);
        cqe.immediate = notice.immediate.unwrap_or_default();
        cqe.received = Received::IMMEDIATE.when(notice.immediate.is_some())
            | Received::INVALIDATE.when(notice.invalidate.is_some())
            | Received::WRITE.when(notice.write);
        let cq = qp.receive_cq;
        self.complete(cq, cqe).or(Err(Fault::BAD_RECEIVE))?;
        self.qps.linked(id)?.held = None;
        self.executed.work[usize::from(WrType::RECV.get())] = true;
        Ok(())
    }

    #[inline]
    fn take_receive(&mut self, id: QpId) -> Result<(), Stop> {
        let qp = self.qps.linked(id)?;
        let shared = qp.srq.and_then(|srq| Some((srq, self.srqs.get_mut(srq)?)));
        let (taken, shared) = match shared {
            Some((_, srq)) if srq.broken => return Err(Fault::BAD_SHARED_RECEIVE.into()),
            Some((handle, srq)) => {
                let taken = srq.queue.take(&srq.memory.view(&self.dma));
                srq.broken = taken.is_err();
                (taken, Some((handle, srq.user_context)))
            }
            None => (qp.rq.take(&qp.memory.view(&self.dma)), None),
        };
        let (receive, low) = match (taken, shared) {
            (Ok(Some(taken)), _) => taken,
            (Ok(None), _) => return self.wait_for_receive(id),
            (Err(Corrupt), None) => return Err(Fault::LOCAL.into()),
            (Err(Corrupt), Some((srq, context))) => {
                self.raise(EventId::SRQ_CATASTROPHIC_ERROR, Resource::SRQ, srq, context);
                self.resume_waiters(srq);
                return Err(Fault::BAD_SHARED_RECEIVE.into());
            }
        };
        qp.held = Some(receive);
        if std::mem::replace(&mut qp.wait, Wait::No) != Wait::No {
            self.timers.cancel(Timer::Receive(id));
        }
        self.count(Counter::WORK_REQUESTS, 1);
        match (low, shared) {
            (false, _) => {}
            (true, None) => self.raise_qp(EventId::QP_RQ_LIMIT_REACHED, id),
            (true, Some((srq, context))) => {
                self.raise(EventId::SRQ_LIMIT_REACHED, Resource::SRQ, srq, context);
            }
        }
        Ok(())
    }

    /// How long a message may wait for this QP's receive. `None` is for ever.
    fn patience(&self, id: QpId) -> Option<Duration> {
        let qp = self.qps.get(id)?;
        match (qp.pairing, qp.link) {
            (None, _) => Some(RECEIVE_WAIT * self.receive_wait.into()),
            (_, Link::Local(peer)) => self.qps.get(peer)?.retries.for_receive(&qp.retries),
            // On TCP it is the requester that gives up.
            _ => None,
        }
    }

    /// How long a paired QP's message may wait for a receive on TCP. `None` is for ever.
    pub fn rnr_patience(&self, id: QpId) -> Option<Duration> {
        // The wire does not carry the responder's timer, and programs set both ends alike.
        let retries = self.qps.get(id)?.retries;
        retries.for_receive(&retries)
    }

    fn wait_for_receive(&mut self, id: QpId) -> Result<(), Stop> {
        let patience = self.patience(id);
        if self.qps.linked(id)?.wait == Wait::No {
            self.count(Counter::RECEIVE_WAITS, 1);
        }
        let qp = self.qps.linked(id)?;
        if qp.wait == Wait::Expired || patience == Some(Duration::ZERO) {
            return Err(Fault::NO_RECEIVE.into());
        }
        qp.wait = Wait::Waiting;
        if let Some(patience) = patience {
            self.timers.start(Timer::Receive(id), self.now + patience);
        }
        if let Some(srq) = qp.srq.and_then(|srq| self.srqs.get_mut(srq)) {
            if !std::mem::replace(&mut qp.in_line, true) {
                srq.waiters.push_back(id);
            }
        }
        Err(Stop::Wait)
    }

    /// Has the message that waits at this QP try again.
    pub(super) fn resume(&mut self, id: QpId) {
        match self.qps.get(id).map(|qp| qp.link) {
            Some(Link::Local(peer)) => self.wake(peer),
            Some(Link::Tcp) => self.orders.push_back(Order::Kick(id)),
            _ => {}
        }
    }
}
