// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.
//!
//! Each CQ has a table of the queues that complete into it, under the same lock as its ring. A
//! QP's `completion_context` is its two [`Ticket`]s to those tables.

use crate::{lock, queues::Queues, srq::Srq, sys::RingMemory, Errno, Result};
use rnic_wr::{
    codes::{Notify, WrType},
    completion::Completion,
    ring::{Arming, Consumer},
    shape::completion_ring,
    uabi::UserRing,
    work::Cqe,
};
use std::sync::{Arc, Mutex};

/// A queue that completes into a CQ.
pub enum Source {
    Send(Arc<Queues>),
    Receive(Arc<Queues>),
    Shared(Arc<Srq>),
}

impl Source {
    #[inline]
    fn complete(&self, cqe: &Cqe) -> Option<Completion> {
        let queue = match self {
            Self::Send(queues) => &queues.send,
            Self::Receive(queues) => &queues.receive,
            Self::Shared(srq) => return srq.complete(cqe),
        };
        lock(queue).work.complete(cqe)
    }
}

/// An index into a CQ's table, below the generation of that row.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ticket(u32);

impl Ticket {
    #[inline]
    fn of(cqe: &Cqe) -> Self {
        let receive = cqe.header.id == WrType::RECV.get();
        Self((cqe.qp_user_context.get() >> if receive { 0 } else { 32 }) as u32)
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.0 as u16)
    }

    fn next_generation(self) -> Self {
        Self(self.0.wrapping_add(1 << 16))
    }
}

#[derive(Default)]
struct Sources {
    rows: Vec<(Ticket, Option<Source>)>,
    free: Vec<Ticket>,
}

impl Sources {
    fn insert(&mut self, source: Source) -> Result<Ticket> {
        if let Some(ticket) = self.free.pop() {
            self.rows[ticket.index()] = (ticket, Some(source));
            return Ok(ticket);
        }
        let index = u16::try_from(self.rows.len()).map_err(|_| Errno::NO_ROOM)?;
        self.rows.try_reserve(1)?;
        // Removal cannot fail, so its room is reserved here.
        self.free.try_reserve(self.rows.len() + 1)?;
        let ticket = Ticket(index.into());
        self.rows.push((ticket, Some(source)));
        Ok(ticket)
    }

    fn remove(&mut self, ticket: Ticket) {
        self.rows[ticket.index()].1 = None;
        self.free.push(ticket.next_generation());
    }

    /// Retires the request that `cqe` names, if there is one.
    #[inline]
    fn complete(&self, cqe: &Cqe) -> Option<Completion> {
        let ticket = Ticket::of(cqe);
        match self.rows.get(ticket.index())? {
            (current, Some(source)) if *current == ticket => source.complete(cqe),
            _ => None,
        }
    }
}

struct State {
    consumer: Consumer,
    arming: Arming,
    sources: Sources,
    memory: RingMemory,
}

pub struct Cq(Mutex<State>);

impl Cq {
    /// `command` creates the CQ in the kernel.
    pub fn create(entries: u32, command: impl FnOnce(UserRing) -> Result) -> Result<Self> {
        let ring = completion_ring(entries)?;
        let memory = RingMemory::new(ring.end())?;
        command(memory.place())?;
        Ok(Self(Mutex::new(State {
            consumer: Consumer::new(ring),
            arming: Arming::default(),
            sources: Sources::default(),
            memory,
        })))
    }

    /// Moves to a new ring. `command` has the adapter copy the waiting entries there.
    pub fn resize(&self, entries: u32, command: impl FnOnce(UserRing) -> Result) -> Result {
        let ring = completion_ring(entries)?;
        let memory = RingMemory::new(ring.end())?;
        let mut state = lock(&self.0);
        let mut consumer = state.consumer.clone();
        consumer.move_to(ring, &memory);
        state.arming.arm(&ring, &memory, Notify::NONE);
        command(memory.place())?;
        state.consumer = consumer;
        state.memory = memory;
        Ok(())
    }

    pub fn arm(&self, when: Notify) {
        let state = &mut *lock(&self.0);
        state.arming.arm(state.consumer.ring(), &state.memory, when);
    }

    /// Passes up to `most` completions to `deliver`, each with its position, and counts them.
    #[inline]
    pub fn poll(
        &self,
        most: usize,
        mut deliver: impl FnMut(usize, Completion, &Cqe),
    ) -> Result<usize> {
        let state = &mut *lock(&self.0);
        let mut waiting = state.consumer.pending(&state.memory)?;
        if waiting == 0 {
            return Ok(0);
        }
        let mut count = 0;
        while waiting > 0 && count < most {
            waiting -= 1;
            let index = state.consumer.advance();
            let cqe = state.consumer.ring().read(&state.memory, index);
            if let Some(completion) = state.sources.complete(&cqe) {
                deliver(count, completion, &cqe);
                count += 1;
            }
        }
        state.consumer.release(&state.memory);
        Ok(count)
    }
}

/// A queue's row in a CQ's table. Dropping it removes the queue's entries from the CQ.
pub struct Attachment {
    cq: Arc<Cq>,
    ticket: Ticket,
}

impl Attachment {
    pub fn new(cq: &Arc<Cq>, source: Source) -> Result<Self> {
        Ok(Self {
            ticket: lock(&cq.0).sources.insert(source)?,
            cq: cq.clone(),
        })
    }

    /// What the completion entries of a QP with these two queues are to carry.
    pub fn completion_context(send: &Self, receive: &Self) -> u64 {
        (u64::from(send.ticket.0) << 32) | u64::from(receive.ticket.0)
    }

    /// Drops the queue's waiting entries.
    pub fn purge(&self) {
        let state = &mut *lock(&self.cq.0);
        state.consumer.retain(&state.memory, |cqe| {
            let ours = Ticket::of(cqe) == self.ticket;
            if ours {
                // An SRQ lives on, and needs its tags back.
                state.sources.complete(cqe);
            }
            !ours
        });
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.purge();
        lock(&self.cq.0).sources.remove(self.ticket);
    }
}
