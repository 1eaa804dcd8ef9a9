// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use crate::{context::Context, fork::ForkMutex, per_slot, sys::RingMemory, Result};
use rnic_wr::{
    completion::Completion,
    hint::Hint,
    queue::{List, SharedQueue, Tag},
    shape::QueueShape,
    uabi::UserRing,
    work::Cqe,
};
use std::sync::MutexGuard;

struct State {
    queue: SharedQueue<Box<[Tag]>>,
    memory: RingMemory,
}

pub struct Srq {
    state: ForkMutex<State>,
    hint: Hint,
}

impl Srq {
    /// `command` creates the SRQ in the kernel and returns its handle.
    pub fn create(
        depth: u32,
        sges: u32,
        command: impl FnOnce(UserRing) -> Result<u32>,
    ) -> Result<Self> {
        let shape = QueueShape::receive(depth, sges)?;
        let queue = SharedQueue::new(shape, per_slot(&shape.ring)?);
        let memory = RingMemory::new(shape.ring.end())?;
        Ok(Self {
            hint: Hint::Srq(command(memory.user_ring())?),
            state: ForkMutex::new(State { queue, memory }),
        })
    }

    /// Makes room for at least `depth` receives, and returns the depth that there is now.
    /// `command` is given the new ring, if one is needed.
    pub fn grow(
        &self,
        depth: u32,
        command: impl FnOnce(Option<UserRing>) -> Result,
    ) -> Result<u32> {
        let mut state = self.state.lock();
        let old = *state.queue.shape();
        if depth <= old.ring.depth() {
            return command(None).map(|()| old.ring.depth());
        }
        let shape = QueueShape::receive(depth, old.max_sges)?;
        let memory = RingMemory::new(shape.ring.end())?;
        let tags = per_slot(&shape.ring)?;
        let queue = state.queue.grown(&state.memory, shape, tags, &memory);
        command(Some(memory.user_ring()))?;
        *state = State { queue, memory };
        Ok(shape.ring.depth())
    }

    #[inline]
    pub fn receives(&self) -> SharedReceives<'_> {
        SharedReceives {
            state: self.state.lock(),
            hint: self.hint,
        }
    }

    #[inline]
    pub fn complete(&self, cqe: &Cqe) -> Option<Completion> {
        self.state.lock().queue.complete(cqe)
    }

    /// See [`ForkMutex::is_stuck`].
    pub fn is_stuck(&self) -> bool {
        self.state.is_stuck()
    }
}

/// Receives on their way into an SRQ, which stays locked until they are submitted.
pub struct SharedReceives<'a> {
    state: MutexGuard<'a, State>,
    hint: Hint,
}

impl SharedReceives<'_> {
    #[inline]
    pub fn push(&mut self, wr_id: u64, list: impl List) -> Result {
        let State { queue, memory } = &mut *self.state;
        Ok(queue.push(memory, wr_id, list)?)
    }

    #[inline]
    pub fn submit(mut self, context: &Context) {
        let State { queue, memory } = &mut *self.state;
        if queue.submit(memory) {
            drop(self.state);
            context.hint(self.hint);
        }
    }
}
