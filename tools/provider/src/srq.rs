// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use crate::{
    context::Context,
    domain::Domain,
    fork::ForkMutex,
    per_slot,
    sys::{Guard, Resource, RingMemory, Threading},
    Result,
};
use rnic_wr::{
    completion::Completion,
    hint::Hint,
    queue::{List, SharedQueue, Tag},
    shape::QueueShape,
    uabi::UserRing,
    work::Cqe,
};

struct State {
    queue: SharedQueue<Box<[Tag]>>,
    memory: RingMemory,
    /// Known once the kernel has made the SRQ.
    handle: u32,
}

pub struct Srq {
    /// It is locked even in a thread domain, as the CQs of other threads may retire its receives.
    state: ForkMutex<State>,
    domain: Domain,
}

impl Srq {
    pub fn new(depth: u32, sges: u32, domain: Domain) -> Result<Self> {
        let shape = QueueShape::receive(depth, sges)?;
        let state = State {
            queue: SharedQueue::new(shape, per_slot(&shape.ring)?),
            memory: domain.ring(Resource::Srq, shape.ring.end())?,
            handle: 0,
        };
        let state = ForkMutex::new(state, Threading::default());
        Ok(Self { state, domain })
    }

    /// `command` creates the SRQ in the kernel and returns its handle.
    pub fn create(&self, command: impl FnOnce(UserRing) -> Result<u32>) -> Result {
        let mut state = self.state.lock();
        state.handle = command(state.memory.user_ring())?;
        Ok(())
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
        let memory = self.domain.ring(Resource::Srq, shape.ring.end())?;
        let tags = per_slot(&shape.ring)?;
        let queue = state.queue.grown(&state.memory, shape, tags, &memory);
        command(Some(memory.user_ring()))?;
        (state.queue, state.memory) = (queue, memory);
        Ok(shape.ring.depth())
    }

    #[inline]
    pub fn receives(&self) -> SharedReceives<'_> {
        SharedReceives {
            state: self.state.own(),
        }
    }

    #[inline]
    pub fn complete(&self, cqe: &Cqe) -> Option<Completion> {
        self.state.own().queue.complete(cqe)
    }

    /// See [`ForkMutex::is_stuck`].
    pub fn is_stuck(&self) -> bool {
        self.state.is_stuck()
    }
}

/// Receives on their way into an SRQ, which stays locked until they are submitted.
pub struct SharedReceives<'a> {
    state: Guard<'a, State>,
}

impl SharedReceives<'_> {
    #[inline]
    pub fn push(&mut self, wr_id: u64, list: impl List) -> Result {
        let State { queue, memory, .. } = &mut *self.state;
        Ok(queue.push(memory, wr_id, list)?)
    }

    #[inline]
    pub fn submit(mut self, context: &Context) {
        let State {
            queue,
            memory,
            handle,
        } = &mut *self.state;
        if queue.submit(memory) {
            let hint = Hint::Srq(*handle);
            drop(self.state);
            context.hint(hint);
        }
    }
}
