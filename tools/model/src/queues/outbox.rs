// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rings that the adapter fills and that lose nothing: events and notifications.

use crate::{
    faults::Faults,
    memory::{Dma, RingMemory},
};
use rnic_wr::ring::{Corrupt, Producer, Ring};
use std::collections::VecDeque;

/// A ring, and what has yet to go into it.
pub struct Outbox<T> {
    memory: RingMemory,
    producer: Producer,
    pub waiting: VecDeque<T>,
}

impl<T> Outbox<T> {
    pub fn new(memory: RingMemory, ring: Ring) -> Self {
        Self {
            memory,
            producer: Producer::new(ring),
            waiting: VecDeque::new(),
        }
    }

    /// Publishes as many as fit, each as `encode` gives it, and says whether there were any.
    pub fn deliver<B: AsRef<[u8]>>(
        &mut self,
        dma: &Dma,
        faults: &mut Faults,
        mut encode: impl FnMut(T, &mut Faults) -> B,
    ) -> Result<bool, Corrupt> {
        if self.waiting.is_empty() {
            return Ok(false);
        }
        let memory = self.memory.view(dma);
        let count = (self.producer.room(&memory)? as usize).min(self.waiting.len());
        for entry in self.waiting.drain(..count) {
            self.producer
                .fill(&memory, 0, encode(entry, faults).as_ref());
            self.producer.push(&memory, &());
        }
        faults.publish(&self.producer, &memory);
        Ok(count > 0)
    }
}
