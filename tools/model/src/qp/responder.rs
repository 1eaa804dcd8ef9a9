// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The responder: what a peer's messages may do to a QP's memory and receives.

use super::{paging::Presence, Checked, Extent, QpView};
use crate::{
    check::Check,
    memory::{status_of, Owner},
    queues::Receive,
};
use rnic_transport::{Access, Delivery, Denial, Flush, Violation};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, HeaderFlags, MemFlags, QpFlags, Resource, WrType},
    ring::Corrupt,
    status::Status,
    work::{Cqe, Received, Sge},
};

/// The rights that the QP and the key need for an access.
#[inline]
pub(super) fn rights(access: Access) -> (QpFlags, MemFlags) {
    match access {
        Access::Read => (QpFlags::RDMA_READ_RESPONSE, MemFlags::REMOTE_READ),
        Access::Write => (QpFlags::RDMA_WRITE, MemFlags::REMOTE_WRITE),
        Access::Atomic => (QpFlags::ATOMIC, MemFlags::REMOTE_ATOMIC),
        Access::GlobalFlush => (QpFlags::FLUSH_GLOBAL, MemFlags::FLUSH_GLOBAL),
        Access::PersistentFlush => (QpFlags::FLUSH_PERSISTENT, MemFlags::FLUSH_PERSISTENT),
    }
}

impl QpView<'_> {
    /// Checks and finds memory that a peer names. An empty range is always allowed.
    #[inline]
    pub(super) fn gather_remote(&mut self, access: Access, key: u32, extent: Extent) -> Checked {
        let (address, length, part) = extent;
        let dma = &self.memory.dma;
        let list = dma.begin(&mut self.memory.remote);
        if length == 0 {
            return Ok(());
        }
        let (enabled, right) = rights(access);
        if !self.qp.flags.contains(enabled) {
            return Err(Violation::NotEnabled(access));
        }
        let denied = |denial| Violation::Denied {
            access,
            key,
            address,
            length,
            denial,
        };
        let granted = (self.memory.keys).grant(self.qp.owner, right, key, (address, length.into()));
        let (pages, offset) = granted.map_err(denied)?;
        let gathered = pages.gather(dma, (offset, part as usize), access != Access::Read, list);
        if pages.table.is_some() && (gathered.is_err() || part == 0) {
            match self.page_in(
                self.owner,
                right,
                &Sge::new(key, address, length),
                part.max(1),
            ) {
                Presence::Present => {}
                Presence::Asked => return Err(Violation::Absent),
                Presence::Unavailable => return Err(denied(Denial::Unmapped)),
            }
        }
        gathered.map_err(|unmapped| denied(unmapped.into()))
    }

    /// Checks the rights for a peer's flush, which needs no page.
    pub fn grant_flush(&self, key: u32, address: u64, flush: Flush) -> Checked {
        let global = flush.global.then_some(Access::GlobalFlush);
        for access in global
            .into_iter()
            .chain(flush.persistent.then_some(Access::PersistentFlush))
        {
            let ((enabled, right), length) = (rights(access), flush.length.unwrap_or(0));
            if !self.flags.contains(enabled) {
                return Err(Violation::NotEnabled(access));
            }
            match (self.memory.keys).grant(self.owner, right, key, (address, length.into())) {
                Ok(_) => {}
                Err(Denial::Bounds) if flush.length.is_none() => {}
                Err(denial) => {
                    return Err(Violation::Denied {
                        access,
                        key,
                        address,
                        length,
                        denial,
                    })
                }
            }
        }
        Ok(())
    }

    /// The same for the receive of the current message, which takes one if it has none.
    #[inline]
    pub(super) fn gather_receive(&mut self, (offset, length, part): Extent) -> Checked {
        let receive = match &mut *self.qp.held {
            Some(receive) => receive,
            None => {
                let receive = self.take_receive()?;
                self.qp.held.insert(receive)
            }
        };
        let srq = self.qp.srq.and_then(|srq| self.queues.srqs.get(srq).ok());
        if receive.status == Status::OK {
            if offset + u64::from(length) > receive.list.bytes {
                receive.status = Status::TOTAL_LENGTH_TOO_BIG;
                receive.needed = (offset as u32).saturating_add(length);
                return Err(Violation::TooLong);
            }
            let owner = Owner {
                pd: srq.as_ref().map_or(self.qp.owner.pd, |srq| srq.pd),
                ..self.qp.owner
            };
            let (dma, sges) = (&self.memory.dma, (receive.list.sges(), true));
            let (range, list) = ((offset as u32, part), dma.begin(&mut self.memory.remote));
            match self.memory.keys.gather_list(dma, owner, sges, range, list) {
                Ok(()) => return Ok(()),
                Err(denial) => return Err(self.refuse_receive(owner, range, denial)),
            }
        }
        Err(self.bad_receive())
    }

    #[cold]
    fn refuse_receive(&mut self, owner: Owner, range: (u32, u32), denial: Denial) -> Violation {
        let receive = self.held.as_ref().filter(|_| denial == Denial::Unmapped);
        if let Some(list) = receive.map(|receive| receive.list.clone()) {
            // The message's length is not known, so the look ahead doubles as it grows.
            if self.page_in_list(owner, (list.sges(), true), range, range.0) == Presence::Asked {
                return Violation::Absent;
            }
        }
        if let Some(receive) = &mut *self.qp.held {
            receive.status = status_of(denial);
        }
        self.bad_receive()
    }

    fn bad_receive(&self) -> Violation {
        (self.srq).map_or(Violation::BadReceive, |_| Violation::BadSharedReceive)
    }

    /// Keeps the receive of a message that is dropped for the next.
    pub fn rewind_receive(&mut self) {
        self.stop_waiting();
        let receive = self.qp.held.as_mut();
        if let Some(receive) = receive.filter(|own| own.status == Status::TOTAL_LENGTH_TOO_BIG) {
            receive.status = Status::OK;
        }
    }

    /// `amend` adds what only a datagram has.
    #[inline]
    pub fn complete_receive(&mut self, delivery: Delivery, amend: impl Fn(&mut Cqe)) -> Checked {
        let receive = self.held.as_ref().ok_or(Violation::NoReceive)?;
        let mut cqe = self.cqe(receive.index, &receive.header, Status::OK);
        if let Some(key) = delivery.invalidate {
            let invalidated = self.memory.keys.invalidate(self.qp.owner, key, true);
            invalidated.or(Err(Violation::CannotInvalidate(key)))?;
            cqe.stag.set(key);
        }
        cqe.header.flags = HeaderFlags::SOLICITED.when(delivery.solicited);
        cqe.bytes_rcvd.set(delivery.length);
        cqe.immediate = delivery.immediate.unwrap_or_default();
        cqe.received = Received::IMMEDIATE.when(delivery.immediate.is_some())
            | Received::INVALIDATE.when(delivery.invalidate.is_some())
            | Received::WRITE.when(delivery.written);
        amend(&mut cqe);
        (self.add_cqe(self.receive_cq, cqe)).or(Err(Violation::BadReceive))?;
        *self.qp.held = None;
        self.counters.executed.work |= 1 << WrType::RECV.get();
        Ok(())
    }

    #[inline]
    fn take_receive(&mut self) -> Checked<Receive> {
        let (qp, dma, events) = (&mut *self.qp, &self.memory.dma, &mut self.queues.events);
        let taken = match qp.srq {
            None => (qp.rq.take(&qp.rings.view(dma))).or(Err(Violation::Local))?,
            Some(handle) => {
                let srq = self.queues.srqs.get(handle).ok().filter(|srq| !srq.broken);
                let srq = srq.ok_or(Violation::BadSharedReceive)?;
                let mut raise = |id| events.raise(id, Resource::SRQ, handle, srq.user_context);
                match srq.queue.take(&srq.memory.view(dma)) {
                    Ok(taken @ Some((_, true))) => {
                        raise(EventId::SRQ_LIMIT_REACHED);
                        taken
                    }
                    Ok(taken) => taken,
                    Err(Corrupt) => {
                        raise(EventId::SRQ_CATASTROPHIC_ERROR);
                        srq.broken = true;
                        srq.wake_waiters(self.schedule);
                        return Err(Violation::BadSharedReceive);
                    }
                }
            }
        };
        let Some((receive, low)) = taken else {
            (self.counters).add(Counter::RECEIVE_WAITS, qp.waiting.is_none().into());
            qp.waiting.get_or_insert(self.schedule.now);
            if qp.kind.is_reliable() {
                let text = "a message has arrived before its receive was posted";
                self.journal.finding(qp.id(), Check::LateReceive, text);
            }
            if self.receive_posted() {
                self.wake();
            }
            return Err(Violation::NoReceive);
        };
        self.stop_waiting();
        if self.journal.checks.any() {
            self.audit_receive(&receive.list);
        }
        self.counters.add(Counter::WORK_REQUESTS, 1);
        if low && self.srq.is_none() {
            self.raise(EventId::QP_RQ_LIMIT_REACHED);
        }
        Ok(receive)
    }

    /// Whether the message that lacked a receive should try again. If not, the QP gets a turn when
    /// it should. A hint may be for a receive that is taken already, so this asks for another.
    #[inline]
    pub fn receive_posted(&mut self) -> bool {
        let (qp, dma) = (&mut *self.qp, &self.memory.dma);
        qp.waiting.is_some_and(|since| {
            let Some(srq) = qp.srq.and_then(|srq| self.queues.srqs.get(srq).ok()) else {
                return qp.rq.consumer.park(&qp.rings.view(dma)) != Ok(0);
            };
            srq.waiters.insert((since, qp.id()));
            srq.broken || srq.queue.consumer.park(&srq.memory.view(dma)) != Ok(0)
        })
    }

    #[inline]
    pub(super) fn stop_waiting(&mut self) {
        let srq = self.qp.srq.and_then(|srq| self.queues.srqs.get(srq).ok());
        if let (Some(since), Some(srq)) = (self.qp.waiting.take(), srq) {
            srq.waiters.remove(&(since, self.qp.id()));
        }
    }
}
