// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

use crate::{
    backlog::Backlog,
    context::Context,
    domain::Domain,
    fork::{Creator, ForkMutex},
    sources::{Source, SourceId, Sources},
    sys::{Resource, RingMemory},
    Errno, Result,
};
use rnic_wr::{
    codes::Notify,
    completion::Completion,
    hint::Hint,
    ledger::Ledger as _,
    ring::{Arming, Consumer, Word},
    shape::completion_ring,
    uabi::UserRing,
    work::Cqe,
};
use std::sync::Arc;

struct State {
    consumer: Consumer,
    arming: Arming,
    sources: Sources,
    memory: RingMemory,
    /// It comes before what is in the ring.
    backlog: Backlog,
    /// Set by a purge, until a poll has emptied the backlog and released the slots.
    purged: bool,
    domain: Domain,
}

/// Gives the adapter the slots of consumed CQEs. It is not given one for each CQE in the backlog, so
/// a CQ holds as many as its depth wherever they are.
fn release(consumer: &Consumer, backlog: &Backlog, memory: &RingMemory) {
    let index = consumer.index().wrapping_sub(backlog.len());
    consumer.ring().store(memory, Word::Consumer, index);
}

impl State {
    /// Takes a CQE that is known to wait in the ring.
    #[inline]
    fn next_in_ring(&mut self) -> Cqe {
        let index = self.consumer.advance();
        self.consumer.ring().read(&self.memory, index)
    }

    /// [`Cq::poll`], after a purge or once the adapter has gone.
    #[cold]
    #[inline(never)]
    fn poll_slow(
        &mut self,
        most: usize,
        mut deliver: impl FnMut(usize, Completion, &Cqe),
    ) -> Result<usize> {
        let (mut waiting, abandoned) = match self.consumer.pending(&self.memory) {
            Ok(waiting) => (waiting, false),
            Err(corrupt) => (self.consumer.abandoned(&self.memory).ok_or(corrupt)?, true),
        };
        let mut count = 0;
        while count < most {
            let cqe = self.backlog.pop().or_else(|| {
                waiting = waiting.checked_sub(1)?;
                Some(self.next_in_ring())
            });
            release(&self.consumer, &self.backlog, &self.memory);
            let completed = match cqe {
                Some(cqe) => self.sources.complete(&cqe).map(|done| (done, cqe)),
                None if !abandoned => break,
                None => match self.sources.flush() {
                    // A receive in an SRQ has no QP to be flushed for, and may be waited for.
                    None if count == 0 && self.sources.has_srq() => return Err(Errno::IO),
                    None => break,
                    flushed => flushed,
                },
            };
            if let Some((completion, cqe)) = completed {
                deliver(count, completion, &cqe);
                count += 1;
            }
        }
        release(&self.consumer, &self.backlog, &self.memory);
        self.purged = self.backlog.len() > 0;
        Ok(count)
    }

    /// Drops the CQEs and the requests of one queue. It writes nothing that the adapter or another process sees.
    fn purge(&mut self, id: SourceId) {
        self.purged = true;
        let room = self
            .consumer
            .ring()
            .depth()
            .saturating_sub(self.backlog.len());
        for _ in 0..self.consumer.pending(&self.memory).unwrap_or(0).min(room) {
            let cqe = self.next_in_ring();
            if let Some(row) = self.sources.row(SourceId::of(&cqe)) {
                self.backlog.push(cqe, &mut row.chain);
            }
        }
        let Some(row) = self.sources.row(id) else {
            return;
        };
        while let Some(cqe) = self.backlog.pop_from(&mut row.chain) {
            if let Source::Shared(srq) = &row.source {
                // The SRQ lives on, and needs its tags back.
                srq.complete(&cqe);
            }
        }
        if let Source::Own(ledger) = &mut row.source {
            ledger.discard();
        }
    }
}

pub struct Cq(ForkMutex<State>);

impl Cq {
    /// `command` creates the CQ in the kernel.
    pub fn create(
        entries: u32,
        domain: Domain,
        command: impl FnOnce(UserRing) -> Result,
    ) -> Result<Self> {
        let (ring, threading) = (completion_ring(entries)?, domain.threading);
        let memory = domain.ring(Resource::Cq, ring.end())?;
        let mut backlog = Backlog::default();
        backlog.reserve(ring.depth())?;
        command(memory.user_ring())?;
        let state = State {
            consumer: Consumer::new(ring),
            arming: Arming::default(),
            sources: Sources::default(),
            memory,
            backlog,
            purged: false,
            domain,
        };
        Ok(Self(ForkMutex::new(state, threading)))
    }

    /// Moves to a new ring. `command` has the adapter copy the waiting CQEs there.
    pub fn resize(&self, entries: u32, command: impl FnOnce(UserRing) -> Result) -> Result {
        let ring = completion_ring(entries)?;
        let state = &mut *self.0.lock();
        let memory = state.domain.ring(Resource::Cq, ring.end())?;
        state.backlog.reserve(ring.depth())?;
        let mut consumer = state.consumer.clone();
        consumer.move_to(ring, &memory);
        release(&consumer, &state.backlog, &memory);
        state.arming.arm(&ring, &memory, Notify::NONE);
        command(memory.user_ring())?;
        state.consumer = consumer;
        state.memory = memory;
        Ok(())
    }

    pub fn arm(&self, when: Notify) {
        let state = &mut *self.0.own();
        state.arming.arm(state.consumer.ring(), &state.memory, when);
    }

    /// Passes up to `most` completions to `deliver`, each with its position, and counts them.
    #[inline]
    pub fn poll(
        &self,
        context: &Context,
        most: usize,
        mut deliver: impl FnMut(usize, Completion, &Cqe),
    ) -> Result<usize> {
        let state = &mut *self.0.own();
        let (Ok(mut waiting), false) = (state.consumer.pending(&state.memory), state.purged) else {
            return state.poll_slow(most, deliver);
        };
        if waiting == 0 {
            return Ok(0);
        }
        context.audit(Hint::Polling);
        let mut count = 0;
        while waiting > 0 && count < most {
            waiting -= 1;
            let cqe = state.consumer.take(&state.memory);
            if let Some(completion) = state.sources.complete(&cqe) {
                deliver(count, completion, &cqe);
                count += 1;
            }
        }
        Ok(count)
    }
}

/// A queue's row in a CQ's table. Dropping it removes the queue's CQEs from the CQ.
pub struct Attachment {
    cq: Arc<Cq>,
    pub id: SourceId,
    creator: Creator,
}

impl Attachment {
    pub fn new(cq: &Arc<Cq>, source: Source) -> Result<Self> {
        Ok(Self {
            id: cq.0.lock().sources.insert(source)?,
            cq: cq.clone(),
            creator: Creator::current(),
        })
    }

    /// Drops the queue's waiting CQEs, and forgets its requests.
    pub fn purge(&self) {
        let inherited = !self.creator.is_current();
        let state = &mut *self.cq.0.lock();
        state.purge(self.id);
        // The parent may still use the CQ, and then this process's consumer index is out of date.
        // If it is this one that polls, its next poll releases the slots.
        if !inherited {
            release(&state.consumer, &state.backlog, &state.memory);
        }
    }

    /// Whether this is a forked child, in which a purge would wait for a lock for ever.
    fn is_locked_out(&self) -> bool {
        let srq_is_stuck = || {
            let mut state = self.cq.0.lock();
            let source = state.sources.row(self.id).map(|row| &row.source);
            matches!(source, Some(Source::Shared(srq)) if srq.is_stuck())
        };
        !self.creator.is_current() && (self.cq.0.is_stuck() || srq_is_stuck())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if !self.is_locked_out() {
            self.purge();
            self.cq.0.lock().sources.remove(self.id);
        }
    }
}
