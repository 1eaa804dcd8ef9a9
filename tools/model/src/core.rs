// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Everything that the adapter keeps whatever its transport. The rules are in its parts.

use crate::{
    counters::Counters,
    faults::Faults,
    journal::Journal,
    memory::Memory,
    qp::{Audit, Qp, QpView},
    queues::{BadRing, Queues, Srq},
    schedule::Schedule,
    table::Table,
    QpId, Result,
};
use rnic_wr::{hint::Hint, regs::KERNEL_CONTEXT};

type Qps = Table<Box<Qp>>;

/// The most audits in a step. Some look at every QP.
const STEP_AUDITS: usize = 8;

#[derive(Default)]
pub struct Core {
    pub memory: Memory,
    pub queues: Queues,
    pub qps: Qps,
    pub schedule: Schedule,
    pub counters: Counters,
    pub faults: Faults,
    pub journal: Journal,
    pub audit: Audit,
    /// The hints of this step that call for an audit, each with its context.
    pub audits: Vec<(u32, Hint)>,
}

impl Core {
    /// Drops every object, without touching guest memory.
    pub fn reset(&mut self) {
        let old = std::mem::take(self);
        (self.memory.dma, self.faults) = (old.memory.dma, old.faults);
        self.journal = old.journal;
        self.journal.reset();
        self.counters.executed = old.counters.executed;
        (self.schedule.epoch, self.schedule.now) = (old.schedule.epoch, old.schedule.now);
    }

    #[inline]
    pub fn qp(&mut self, id: QpId) -> Result<QpView<'_>> {
        Ok(QpView {
            qp: self.qps.get(id)?,
            memory: &mut self.memory,
            queues: &mut self.queues,
            schedule: &mut self.schedule,
            counters: &mut self.counters,
            faults: &mut self.faults,
            journal: &mut self.journal,
            audit: &mut self.audit,
        })
    }

    /// Takes a write to a context's doorbell, and starts to watch its hint ring.
    pub fn doorbell(&mut self, context: u32, word: u32) {
        let Queues { contexts, srqs, .. } = &mut self.queues;
        contexts.watch(&self.memory.dma, context);
        hint(&mut self.qps, srqs, &mut self.schedule, context, word);
    }

    /// Serves the watched hint rings, and says whether they had anything.
    pub fn poll_hints(&mut self) -> Result<bool, BadRing> {
        let Queues { contexts, srqs, .. } = &mut self.queues;
        let audited = self.journal.checks.any();
        let take = |context, word| {
            hint(&mut self.qps, srqs, &mut self.schedule, context, word);
            if audited && context != KERNEL_CONTEXT && self.audits.len() < STEP_AUDITS {
                self.audits
                    .extend(Hint::decode(word).map(|hint| (context, hint)));
            }
        };
        contexts.poll(&self.memory.dma, !audited, take)
    }

    /// Unless `all` is set, chaos may leave some for later.
    pub fn publish_completions(&mut self, all: bool) -> Result {
        (self.queues.cqs).publish(&self.memory.dma, &mut self.faults, &mut self.schedule, all)
    }
}

/// A hint counts only for the queues of the context that gave it.
fn hint(qps: &mut Qps, srqs: &mut Table<Srq>, schedule: &mut Schedule, context: u32, word: u32) {
    match Hint::decode(word) {
        Some(Hint::Qp(id)) if qps.get(id).is_ok_and(|qp| qp.context == context) => {
            schedule.wake(id);
        }
        Some(Hint::Srq(id)) => match srqs.get(id) {
            Ok(srq) if srq.context == context => srq.wake_waiters(schedule),
            _ => {}
        },
        // The request ring is looked at in every step.
        _ => {}
    }
}
