// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP, and every rule about its work. It knows nothing of what carries its messages.

mod audit;
mod explain;
mod flush;
mod paging;
mod requester;
mod responder;
mod retries;
mod state;
mod xrc;

pub use audit::{Audit, Belief};
pub use paging::Faulted;
pub use requester::BATCH;
pub use retries::Retries;
pub use state::{Change, State};

use crate::{
    counters::{Counters, Queue},
    faults::Faults,
    journal::Journal,
    memory::{self, Memory, Owner, RingMemory, Spans},
    queues::{Queues, Receive, ReceiveQueue, Refused, SendQueue, Wqe, WINDOW},
    schedule::{Schedule, Turn},
    table::{Object, Spare, Users},
    timing::{Backoff, QP_WATCH},
    QpId, Result,
};
use rnic_transport::{
    Access, Atomic, Buffer, Delivery, Depths, QueuePair, Request, Violation, WqeId,
};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, QpFlags, QpState, QpType, Resource},
    event::Event,
    limits::MAX_QPS,
    ring::Word,
    status::Status,
    work::Cqe,
    Header,
};
use std::{ops::Range, time::Instant};

/// The number of the QP for management datagrams. InfiniBand keeps 0 for its subnet manager.
pub const GSI_QP: QpId = 1;

/// An idle QP keeps room for this many WQEs.
pub const IDLE_ROOM: usize = 16;

// What the manual says about memory. 64 MiB are left for the tables and queues of small things.
const _: () = {
    let (qp, wqe) = (size_of::<Qp>() + size_of::<Receive>(), size_of::<Wqe>());
    assert!(MAX_QPS as usize * (qp + WINDOW * wqe) + memory::MOST_BYTES <= (512 - 64) << 20);
    assert!(qp + IDLE_ROOM * wqe < 5 << 10);
};

type Checked<T = ()> = Result<T, Violation>;

/// An offset, the bytes to check from there on, and how many of those to find.
type Extent = (u64, u32, u32);

pub struct Qp {
    pub owner: Owner,
    pub context: u32,
    pub user_context: u64,
    pub completion_context: u64,
    pub kind: QpType,
    /// A send that fails raises an event, besides its completion.
    pub reports_failed_sends: bool,
    /// Its transport carries flushes and atomic writes.
    pub has_flush: bool,
    /// The PD that it was created in. An XRC target's is its domain.
    pub domain: u32,
    pub state: State,
    /// How many times the host has moved it to IDLE.
    pub resets: u32,
    pub flags: QpFlags,
    pub depths: Depths,
    pub retries: Retries,

    pub rings: RingMemory,
    pub sq: SendQueue,
    pub rq: ReceiveQueue,
    pub srq: Option<u32>,
    pub send_cq: u32,
    pub receive_cq: u32,
    /// The receive that the current message fills.
    pub held: Spare<Receive>,
    /// Since when a message has lacked a receive.
    pub waiting: Option<Instant>,
    pub faulted: Option<Box<Faulted>>,
    /// QP_LAST_WQE_REACHED has yet to be raised.
    pub owes_last_wqe: bool,
    pub last_work: Instant,
    pub backoff: Backoff,
    /// Its PD, context, CQs and SRQ.
    pub _uses: [Users; 5],
}

impl Object for Box<Qp> {
    const HANDLES: Range<u32> = GSI_QP..MAX_QPS + 2;
    const RESERVED: usize = 1;
    const INVALID: Status = Status::INVALID_QP;
}

impl Qp {
    #[inline]
    pub fn id(&self) -> QpId {
        self.owner.qp
    }

    #[inline]
    pub fn is_connected(&self) -> bool {
        use State::*;
        matches!(self.state, Rts | Closing | Rtr | Sqd | Sqe)
    }

    /// The completion entry for the work request at `index`, which began with `header`.
    #[inline]
    fn cqe(&self, index: u32, header: &Header, result: Status) -> Cqe {
        Cqe {
            header: Header {
                wqe_count: index.into(),
                id: header.id,
                result,
                context: header.context,
                ..Header::default()
            },
            qp_user_context: self.completion_context.into(),
            qp_state: self.state.into(),
            handle: self.id().into(),
            ..Cqe::default()
        }
    }
}

/// A QP with the parts of the adapter that it needs.
pub struct QpView<'a> {
    pub qp: &'a mut Qp,
    pub memory: &'a mut Memory,
    pub queues: &'a mut Queues,
    pub schedule: &'a mut Schedule,
    pub counters: &'a mut Counters,
    pub faults: &'a mut Faults,
    pub journal: &'a mut Journal,
    pub audit: &'a mut Audit,
}

impl std::ops::Deref for QpView<'_> {
    type Target = Qp;

    fn deref(&self) -> &Qp {
        self.qp
    }
}

impl QpView<'_> {
    /// Makes the transition, if there is one, and shows the host.
    pub fn change(&mut self, change: Change) -> Result {
        self.qp.state = self.state.after(change).ok_or(Status::INVALID_QP_STATE)?;
        let (state, rings) = (QpState::from(self.state), self.rings());
        self.sq.shape.ring.store(&rings, Word::State, state.get());
        Ok(())
    }

    #[inline]
    fn rings(&self) -> memory::View<'_> {
        self.qp.rings.view(&self.memory.dma)
    }

    #[inline]
    pub fn wake(&mut self) {
        self.schedule.wake(self.qp.id());
    }

    /// An event about the QP, in the state that it has now.
    pub fn event(&self, id: EventId) -> Event {
        let mut event = (self.queues.events).about(id, Resource::QP, self.id(), self.user_context);
        event.header.wqe_count.set(self.resets);
        event.qp_state = self.state.into();
        event
    }

    pub fn raise(&mut self, id: EventId) {
        self.queues.events.push(&self.event(id));
    }

    #[inline]
    fn add_cqe(&mut self, cq: u32, mut cqe: Cqe) -> Result<(), Refused> {
        cqe.timestamp.set(self.schedule.clock);
        let parts = (&self.memory.dma, &mut self.queues.events, &mut *self.faults);
        self.queues.cqs.add(parts, cq, cqe)?;
        self.counters.add(Counter::COMPLETIONS, 1);
        if self.journal.is_tracing() {
            self.trace_completion(cq, &cqe);
        }
        Ok(())
    }

    /// Keeps the QP on the run list, or has its rings ask for a hint.
    #[inline]
    pub fn end_turn(&mut self, turn: Turn) {
        let (qp, now) = (&mut *self.qp, self.schedule.now);
        match turn {
            Turn::Blocked => return,
            Turn::Worked(_) => qp.last_work = now,
            Turn::Idle if self.schedule.watching && now < qp.last_work + QP_WATCH => {}
            Turn::Idle => {
                let rings = qp.rings.view(&self.memory.dma);
                qp.sq.wqes.shrink_to(IDLE_ROOM);
                let mut pending = qp.sq.consumer.park(&rings);
                if qp.state == State::Error {
                    let receives = qp.srq.map_or(qp.rq.consumer.park(&rings), |_| Ok(0));
                    pending = Ok(pending.unwrap_or(0) + receives.unwrap_or(0));
                }
                if pending == Ok(0) {
                    return;
                }
            }
        }
        self.wake();
    }

    /// Checks `length` bytes of a buffer, and finds the memory of the first `part` of them. It
    /// stays in [`Memory::local`] or [`Memory::remote`] until the next call for that side.
    #[inline]
    pub fn gather(
        &mut self,
        buffer: Buffer,
        offset: u64,
        length: u32,
        part: u32,
    ) -> Checked<Spans<'_>> {
        if !self.is_connected() {
            return Err(Violation::Local);
        }
        if self.journal.checks.any() && !matches!(buffer, Buffer::Source(_) | Buffer::Sink(_)) {
            self.audit_arrival();
        }
        if matches!(buffer, Buffer::Receive | Buffer::Writable(_)) {
            self.counters.served = Some(Queue::Receive(self.id()));
        }
        let range = (offset, length, part);
        match buffer {
            Buffer::Source(wqe) | Buffer::Sink(wqe) => {
                self.gather_local(wqe, offset, part)?;
                return Ok(self.memory.dma.spans(&self.memory.local));
            }
            Buffer::Receive => self.gather_receive(range)?,
            Buffer::Readable(key) => self.gather_remote(Access::Read, key, range)?,
            Buffer::Writable(key) => self.gather_remote(Access::Write, key, range)?,
        }
        Ok(self.memory.dma.spans(&self.memory.remote))
    }
}

impl QueuePair for QpView<'_> {
    #[inline]
    fn next_request(&mut self) -> Option<Request> {
        let request = self.take_request();
        // The transport will not look again by itself, so the QP has to watch its ring.
        if request.is_none() && !self.sq.is_stalled() {
            self.wake();
        }
        request
    }

    #[inline]
    fn complete(&mut self, wqe: WqeId) {
        self.counters.served = Some(Queue::Send(self.id()));
        self.finish(wqe);
    }

    #[inline]
    fn deliver(&mut self, delivery: Delivery) -> Checked {
        let length = u32::from(!delivery.written) * delivery.length;
        self.gather(Buffer::Receive, 0, length, 0)?;
        self.complete_receive(delivery, |_| ())
    }

    #[inline]
    fn check(&mut self, buffer: Buffer, offset: u64, length: u32) -> Checked {
        // A key grants a range as a whole, but each SGE of a list has to be looked at.
        let part = match buffer {
            Buffer::Readable(_) if self.depths.ird == 0 => return Err(Violation::TooManyReads),
            Buffer::Readable(_) | Buffer::Writable(_) => 0,
            _ => length,
        };
        self.gather(buffer, offset, length, part).map(drop)
    }

    fn read(&mut self, buffer: Buffer, offset: u64, bytes: &mut [u8]) -> Checked {
        let length = bytes.len() as u32;
        self.gather(buffer, offset, length, length)?.read(bytes);
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, offset: u64, bytes: &[u8]) -> Checked {
        let length = bytes.len() as u32;
        self.gather(buffer, offset, length, length)?.write(bytes);
        Ok(())
    }

    fn atomic(&mut self, key: u32, address: u64, atomic: Atomic) -> Checked<u64> {
        if address % 8 != 0 {
            return Err(Violation::Misaligned);
        }
        self.check(Buffer::Readable(key), address, 0)?;
        self.gather_remote(Access::Atomic, key, (address, 8, 8))?;
        let word = self.memory.dma.spans(&self.memory.remote);
        (word.update(|old| atomic.apply(old))).ok_or(Violation::Misaligned)
    }
}
