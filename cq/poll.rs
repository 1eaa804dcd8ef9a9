// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's CQ: from completion entries to work completions.

use crate::{
    adapter::DmaMemory,
    sys::{
        rdma::{self, QpHandle, Wc, WcArray, WcOpcode},
        table::Key,
    },
    wr::{
        codes::{Notify, WrType},
        completion::{Completion, Extra, Opcode},
        ring::{Arming, Consumer, Corrupt, Ring},
        work::Cqe,
    },
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_spinlock_irq, Arc, SpinLockIrq},
};

/// A work queue that completes to a CQ. Its methods run under the CQ's lock.
pub(crate) trait Source: Send + Sync {
    /// Retires the request that `cqe` names, if it is outstanding.
    fn complete(&self, cqe: &Cqe) -> Option<Completion>;
    /// Retires the oldest request, which a halted adapter will not complete.
    fn flush(&self) -> Option<Completion>;
    /// Whether there is something to flush.
    fn has_outstanding(&self) -> bool;
    /// Forgets the outstanding requests.
    fn discard(&self);
}

/// A QP's `completion_context`, and whether its receive queue is meant.
type Origin = (Key, bool);

fn origin(cqe: &Cqe) -> Origin {
    (
        cqe.qp_user_context.get(),
        cqe.header.id == WrType::RECV.get(),
    )
}

struct State {
    consumer: Consumer,
    arming: Arming,
    sources: RBTree<Origin, (QpHandle, Arc<dyn Source>)>,
    /// The consumer has been given completions, and has not polled or armed since.
    handling: bool,
}

impl State {
    fn has_outstanding(&self) -> bool {
        self.sources
            .values()
            .any(|(_, source)| source.has_outstanding())
    }
}

#[pin_data]
pub(crate) struct Completions {
    memory: Arc<DmaMemory>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl Completions {
    pub(super) fn new(ring: Ring, memory: Arc<DmaMemory>) -> Result<Arc<Self>> {
        let state = State {
            consumer: Consumer::new(ring),
            arming: Arming::default(),
            sources: RBTree::new(),
            handling: false,
        };
        Arc::pin_init(
            pin_init!(Self { memory, state <- new_spinlock_irq!(state) }),
            GFP_KERNEL,
        )
    }

    /// Takes the entries from `origin` to be about `source`, for as long as the result lives.
    pub(crate) fn attach(
        self: &Arc<Self>,
        origin: Origin,
        qp: &QpHandle,
        source: Arc<dyn Source>,
    ) -> Result<Attachment> {
        let node = RBTreeNode::new(origin, (qp.clone(), source), GFP_KERNEL)?;
        self.state.lock().sources.insert(node);
        Ok(Attachment {
            completions: self.clone(),
            origin,
        })
    }

    /// Takes entries from the ring. After one that fits no request, that request may never complete.
    pub(super) fn poll(&self, array: &mut WcArray<'_>) -> Result<(), Corrupt> {
        let memory = &*self.memory;
        let mut guard = self.state.lock();
        let State {
            consumer, sources, ..
        } = &mut *guard;

        let mut result = Ok(());
        for _ in 0..consumer.pending(memory)? {
            if array.is_full() {
                break;
            }
            let index = consumer.advance();
            let cqe: Cqe = consumer.ring().read(memory, index);
            let source = sources.get(&origin(&cqe));
            match source.and_then(|(qp, source)| Some((qp, source.complete(&cqe)?))) {
                Some((qp, completion)) => array.push(work_completion(qp, completion)),
                None => result = Err(Corrupt),
            }
        }
        consumer.release(memory);
        guard.handling = !array.is_empty();
        result
    }

    /// Completes what a halted adapter has left outstanding.
    pub(super) fn flush(&self, array: &mut WcArray<'_>) {
        let mut state = self.state.lock();
        for (qp, source) in state.sources.values() {
            while !array.is_full() {
                let Some(completion) = source.flush() else {
                    break;
                };
                array.push(work_completion(qp, completion));
            }
        }
        state.handling = !array.is_empty();
    }

    /// Arms the CQ, and says whether there is a reason to poll.
    pub(super) fn arm(&self, when: Notify) -> bool {
        let mut guard = self.state.lock();
        guard.handling = false;
        let State {
            consumer, arming, ..
        } = &mut *guard;
        arming.arm(consumer.ring(), &*self.memory, when);
        consumer.pending(&*self.memory) != Ok(0)
    }

    pub(super) fn has_outstanding(&self) -> bool {
        self.state.lock().has_outstanding()
    }

    /// Whether every request has completed, and the consumer has come back for more.
    pub(super) fn is_drained(&self) -> bool {
        let state = self.state.lock();
        !state.handling && !state.has_outstanding()
    }
}

/// A work queue's place in a CQ.
pub(crate) struct Attachment {
    completions: Arc<Completions>,
    origin: Origin,
}

impl Attachment {
    /// Removes the queue's entries and requests, once the adapter has forgotten them.
    pub(crate) fn purge(&self) {
        let mut guard = self.completions.state.lock();
        let State {
            consumer, sources, ..
        } = &mut *guard;
        let Some((_, source)) = sources.get(&self.origin) else {
            return;
        };
        consumer.retain(&*self.completions.memory, |cqe: &Cqe| {
            let ours = origin(cqe) == self.origin;
            if ours {
                // An SRQ gets its slot back.
                source.complete(cqe);
            }
            !ours
        });
        source.discard();
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.purge();
        // Freeing a queue may sleep, so it must happen after the lock is released.
        let node = self
            .completions
            .state
            .lock()
            .sources
            .remove_node(&self.origin);
        drop(node);
    }
}

fn work_completion(qp: &QpHandle, completion: Completion) -> Wc<'_> {
    Wc {
        id: completion.wr_id,
        qp,
        status: completion.outcome as u32,
        vendor_error: completion.status.get().into(),
        opcode: match completion.opcode {
            Opcode::Send => WcOpcode::Send,
            Opcode::Write => WcOpcode::Write,
            Opcode::Read => WcOpcode::Read,
            Opcode::CompareSwap => WcOpcode::CompareSwap,
            Opcode::FetchAdd => WcOpcode::FetchAdd,
            Opcode::Bind => WcOpcode::Bind,
            Opcode::Invalidate => WcOpcode::Invalidate,
            Opcode::Register => WcOpcode::Register,
            Opcode::Receive => WcOpcode::Receive,
            Opcode::ReceiveWrite => WcOpcode::ReceiveWrite,
        },
        byte_len: completion.byte_len,
        extra: match completion.extra {
            Extra::None => rdma::Extra::None,
            Extra::Immediate(bytes) => rdma::Extra::Immediate(bytes),
            Extra::Invalidated(key) => rdma::Extra::Invalidate(key),
        },
    }
}
