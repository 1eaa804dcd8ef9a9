// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CQs: adding entries, publishing them, and notifying.

use super::{changed, events::Events, outbox::Outbox, BadRing};
use crate::{
    chaos::Chaos,
    faults::Faults,
    memory::{Dma, Memory, RingMemory},
    schedule::{Schedule, Timer},
    table::{Object, Table, Users},
    Result,
};
use rnic_wr::{
    cmd::*,
    codes::{EventId, HeaderFlags, Resource, WrType},
    limits::MAX_CQS,
    ring::{Arming, Corrupt, Producer},
    shape::completion_ring,
    status::Status,
    work::Cqe,
};
use std::{ops::Range, time::Duration};
use zerocopy::IntoBytes as _;

/// In a shared CQ at least this deep, flushes leave a quarter free. Kernel consumers reserve no
/// room for flushing unsignalled work, which would otherwise make their other QPs overflow.
const POOL_DEPTH: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Working,
    /// It takes only flushes, so that draining still ends.
    Overflowed,
    Corrupt,
}

/// An entry was not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

pub struct Cq {
    memory: RingMemory,
    pub producer: Producer,
    /// Slots known to be free, so that the host's index is seldom read.
    room: u32,
    user_context: u64,
    pub vector: usize,
    /// Send and receive queues.
    pub users: Users,
    pub condition: Condition,
    arming: Arming,
    /// Entries added in this step, and whether one was solicited or failed.
    fresh: (u32, bool),
    moderation_count: u32,
    moderation_usecs: u32,
    /// The entries added since a notification was held back.
    held: Option<u32>,
    /// A notification waits for room in its vector's ring.
    queued: bool,
}

impl Object for Cq {
    const HANDLES: Range<u32> = 1..MAX_CQS + 1;
    const INVALID: Status = Status::INVALID_CQ;

    fn users(&self) -> usize {
        self.users.count()
    }
}

impl Cq {
    /// The entries that the host has not consumed.
    pub fn unpolled(&self, dma: &Dma) -> u32 {
        let depth = self.producer.ring().depth();
        depth - self.producer.room(&self.memory.view(dma)).unwrap_or(depth)
    }

    /// Whether it has consumed those before `end`.
    pub fn has_consumed(&self, dma: &Dma, end: u32) -> bool {
        self.unpolled(dma) <= self.producer.index().wrapping_sub(end)
    }
}

#[derive(Default)]
pub struct Cqs {
    pub table: Table<Cq>,
    /// Those with fresh entries.
    dirty: Vec<u32>,
    pub vectors: Vec<Outbox<u32>>,
    /// The vectors for which notifications wait, a bit each.
    pub due: u32,
}

impl Cqs {
    pub(super) fn has_news(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn notify(&mut self, handle: u32) -> Result {
        let cq = self.table.get(handle)?;
        cq.held = None;
        if !std::mem::replace(&mut cq.queued, true) {
            self.vectors[cq.vector].waiting.push_back(handle);
            self.due |= 1 << cq.vector;
        }
        Ok(())
    }

    /// Adds an entry. One that reports a failure may be offered again if it is refused; after any
    /// other, the CQ has failed. A corrupt CQ swallows failures.
    #[inline]
    pub fn add(
        &mut self,
        (dma, events, faults): (&Dma, &mut Events, &mut Faults),
        handle: u32,
        mut cqe: Cqe,
    ) -> Result<(), Refused> {
        let cq = self.table.get(handle).or(Err(Refused))?;
        let failure = cqe.header.result != Status::OK;
        match (cq.condition, failure) {
            (Condition::Corrupt, true) => return Ok(()),
            (Condition::Working, _) | (_, true) => {}
            (_, false) => return Err(Refused),
        }
        let memory = cq.memory.view(dma);
        let depth = cq.producer.ring().depth();
        let spare = u32::from(failure && depth >= POOL_DEPTH && cq.users() > 2) * (depth / 4);
        if cq.room <= spare {
            match cq.producer.room(&memory) {
                Ok(room) if room > spare => cq.room = room,
                Ok(_) if failure => return Err(Refused),
                outcome => {
                    let id;
                    (cq.condition, id) = match outcome {
                        Ok(_) => (Condition::Overflowed, EventId::CQ_OVERFLOW),
                        Err(Corrupt) => (Condition::Corrupt, EventId::CQ_OPERATION_ERROR),
                    };
                    events.raise(id, Resource::CQ, handle, cq.user_context);
                    return Err(Refused);
                }
            }
        }
        faults.garble(cqe.as_mut_bytes());
        cq.producer.push(&memory, &cqe);
        cq.room -= 1;
        // On the local link the sender's completion follows, and must not be seen first.
        if cqe.header.id == WrType::RECV.get() && faults.chaos.is_none() {
            cq.producer.publish(&memory);
        }
        if cq.fresh.0 == 0 {
            self.dirty.push(handle);
        }
        cq.fresh.0 += 1;
        cq.fresh.1 |= failure || cqe.header.flags.contains(HeaderFlags::SOLICITED);
        Ok(())
    }

    /// Publishes this step's entries, and queues the notifications that they call for.
    pub fn publish(
        &mut self,
        dma: &Dma,
        faults: &mut Faults,
        schedule: &mut Schedule,
        all: bool,
    ) -> Result {
        for position in (0..self.dirty.len()).rev() {
            if !all && faults.chaos.as_mut().is_some_and(Chaos::skips_cq) {
                continue;
            }
            let handle = self.dirty.swap_remove(position);
            let cq = self.table.get(handle)?;
            let (added, urgent) = std::mem::take(&mut cq.fresh);
            let memory = cq.memory.view(dma);
            faults.publish(&cq.producer, &memory);
            let fired = cq.arming.fire(cq.producer.ring(), &memory, urgent);
            let Some(held) = cq.held.or(fired.then_some(0)) else {
                continue;
            };
            let held = held.saturating_add(added);
            let timer = Timer::Moderation(handle);
            if cq.moderation_usecs == 0 || (1..=held).contains(&cq.moderation_count) {
                schedule.cancel(timer);
                self.notify(handle)?;
            } else if cq.held.replace(held).is_none() {
                let delay = Duration::from_micros(cq.moderation_usecs.into());
                schedule.start(timer, schedule.now + delay);
            }
        }
        Ok(())
    }

    /// Publishes notifications, and returns their MSI-X vectors, a bit each.
    pub fn deliver(&mut self, dma: &Dma, faults: &mut Faults) -> Result<u64, BadRing> {
        let (mut due, mut raised) = (self.due, 0);
        while due != 0 {
            let vector = due.trailing_zeros() as usize;
            due &= due - 1;
            let ring = &mut self.vectors[vector];
            let delivered = ring.deliver(dma, faults, |handle, faults| {
                let context = self.table.get(handle).map_or(0, |cq| {
                    cq.queued = false;
                    cq.user_context
                });
                let mut entry = context.to_be_bytes();
                faults.garble(&mut entry);
                entry
            });
            if ring.waiting.is_empty() {
                self.due &= !(1 << vector);
            }
            raised |= u64::from(delivered.or(Err("notification"))?) << (vector + 1);
        }
        Ok(raised)
    }

    pub fn create(&mut self, guest: &Memory, request: &CqCreate) -> Result<CqCreateReply> {
        let ring = completion_ring(request.depth.get())?;
        if request.msg_size.get() as usize != ring.slot_size() {
            return Err(Status::INVALID_BUFFER_SIZE);
        }
        if request.vector.get() as usize >= self.vectors.len() {
            return Err(Status::INVALID_EH);
        }
        let memory = guest.ring(request.ring_stag, ring.end())?;
        let handle = self.table.insert(|_| Cq {
            memory,
            producer: Producer::new(ring),
            room: 0,
            user_context: request.user_context.get(),
            vector: request.vector.get() as usize,
            users: Users::default(),
            condition: Condition::Working,
            arming: Arming::default(),
            fresh: (0, false),
            moderation_count: 0,
            moderation_usecs: 0,
            held: None,
            queued: false,
        })?;
        Ok(CqCreateReply {
            cq_handle: handle.into(),
            ..CqCreateReply::default()
        })
    }

    pub fn query(&mut self, dma: &Dma, request: &CqQuery) -> Result<CqQueryReply> {
        let cq = self.table.get(request.cq_handle.get())?;
        Ok(CqQueryReply {
            depth: cq.producer.ring().depth().into(),
            pending: cq.unpolled(dma).into(),
            vector: (cq.vector as u32).into(),
            moderation_count: cq.moderation_count.into(),
            moderation_usecs: cq.moderation_usecs.into(),
            failed: u32::from(cq.condition != Condition::Working).into(),
            ..CqQueryReply::default()
        })
    }

    pub fn modify(&mut self, guest: &Memory, request: &CqModify) -> Result {
        let cq = self.table.get(request.cq_handle.get())?;
        let count = changed(request.moderation_count).unwrap_or(cq.moderation_count);
        let usecs = changed(request.moderation_usecs).unwrap_or(cq.moderation_usecs);
        if count.max(usecs) > u16::MAX.into() {
            return Err(Status::INVALID_MODIFIER);
        }
        if let Some(depth) = changed(request.new_depth) {
            let ring = completion_ring(depth)?;
            let memory = guest.ring(request.ring_stag, ring.end())?;
            let old = cq.memory.view(&guest.dma);
            let room = cq.producer.room(&old).or(Err(Status::INVALID_CQ))?;
            let waiting = cq.producer.ring().depth() - room;
            if waiting > ring.depth() {
                return Err(Status::CQ_DEPTH_TOO_SMALL);
            }
            let new = memory.view(&guest.dma);
            cq.producer.move_to(&old, ring, &new, waiting);

            (cq.memory, cq.room) = (memory, 0);
        }
        (cq.moderation_count, cq.moderation_usecs) = (count, usecs);
        Ok(())
    }

    pub fn destroy(&mut self, schedule: &mut Schedule, request: &CqDestroy) -> Result {
        let handle = request.cq_handle.get();
        let vector = &mut self.vectors[self.table.remove(handle)?.vector];
        vector.waiting.retain(|other| *other != handle);
        self.dirty.retain(|other| *other != handle);
        schedule.cancel(Timer::Moderation(handle));
        Ok(())
    }
}
