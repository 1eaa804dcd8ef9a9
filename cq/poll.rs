// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's CQ: from completion entries to work completions.

use super::backlog::{Backlog, Entry};
use crate::{
    adapter::DmaMemory,
    sys::{
        rdma::{self, QpHandle, Wc, WcArray, WcOpcode, WrId},
        table::Key,
    },
    wr::{
        codes::{Notify, WrType},
        completion::{Completion, Extra, Opcode, Sender},
        ring::{Arming, Consumer, Corrupt, Ring},
        work::Cqe,
    },
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_spinlock_irq, Arc, SpinLockIrq},
};

/// Up to this many waiting entries, a purge filters the ring in place.
const SHORT_RING: u32 = 16;

/// A request that has left its queue.
pub(crate) type Retired = (WrId, Completion);

/// A work queue that completes to a CQ. Its methods run under the CQ's lock.
pub(crate) trait Source: Send + Sync {
    /// Retires the request that `cqe` names, if it is outstanding.
    fn complete(&self, cqe: &Cqe) -> Option<Retired>;
    /// Retires the oldest request, which a halted adapter will not complete.
    fn flush(&self) -> Option<Retired>;
    /// Whether there is something to flush.
    fn has_outstanding(&self) -> bool;
    /// Forgets the outstanding requests.
    fn discard(&self);
}

/// A QP's `completion_context`, and whether its receive queue is meant.
pub(crate) type Origin = (Key, bool);

fn origin(cqe: &Cqe) -> Origin {
    (
        cqe.qp_user_context.get(),
        cqe.header.id == WrType::RECV.get(),
    )
}

struct Attached {
    qp: QpHandle,
    source: Arc<dyn Source>,
    purges: u32,
}

struct State {
    consumer: Consumer,
    arming: Arming,
    sources: RBTree<Origin, Attached>,
    /// Older than anything in the ring.
    backlog: Backlog,
    /// The consumer has been given completions, and has not polled or armed since.
    handling: bool,
    /// A purge has met an entry that fits no request, which the next poll is to report.
    corrupt: bool,
}

impl State {
    fn has_outstanding(&self) -> bool {
        let mut attached = self.sources.values();
        !self.backlog.is_empty() || attached.any(|queue| queue.source.has_outstanding())
    }

    /// Moves all of the ring to the backlog, and says whether that had room.
    fn empty_ring(&mut self, memory: &DmaMemory) -> bool {
        let waiting = self.consumer.pending(memory).unwrap_or(0);
        if waiting as usize > self.backlog.room() {
            return false;
        }
        for _ in 0..waiting {
            let cqe: Cqe = self.consumer.take(memory);
            let origin = origin(&cqe);
            let entry = self.sources.get(&origin).and_then(|queue| {
                Some(Entry {
                    origin,
                    purges: queue.purges,
                    retired: queue.source.complete(&cqe)?,
                })
            });
            match entry {
                Some(entry) => self.backlog.push(entry),
                None => self.corrupt = true,
            }
        }
        true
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
            backlog: Backlog::default(),
            handling: false,
            corrupt: false,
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
        let attached = Attached {
            qp: qp.clone(),
            source,
            purges: 0,
        };
        let node = RBTreeNode::new(origin, attached, GFP_KERNEL)?;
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
            consumer,
            sources,
            backlog,
            corrupt,
            ..
        } = &mut *guard;

        while let Some(entry) = (!array.is_full()).then(|| backlog.pop()).flatten() {
            let queue = sources.get(&entry.origin);
            if let Some(queue) = queue.filter(|queue| queue.purges == entry.purges) {
                array.push(work_completion(&queue.qp, entry.retired));
            }
        }
        let mut result = if core::mem::take(corrupt) {
            Err(Corrupt)
        } else {
            Ok(())
        };
        for _ in 0..consumer.pending(memory)? {
            if array.is_full() {
                break;
            }
            let cqe: Cqe = consumer.take(memory);
            let queue = sources.get(&origin(&cqe));
            match queue.and_then(|queue| Some((&queue.qp, queue.source.complete(&cqe)?))) {
                Some((qp, retired)) => array.push(work_completion(qp, retired)),
                None => result = Err(Corrupt),
            }
        }
        guard.handling = !array.is_empty();
        result
    }

    /// Allocates the backlog if the ring is long. Without one, a purge is only slower.
    fn prepare_backlog(&self) {
        let state = self.state.lock();
        let long = state
            .consumer
            .pending(&*self.memory)
            .is_ok_and(|n| n > SHORT_RING);
        let (needed, depth) = (
            long && !state.backlog.is_allocated(),
            state.consumer.ring().depth(),
        );
        drop(state);
        if let Some(Ok(mut spare)) = needed.then(|| Backlog::with_capacity(depth)) {
            // Whichever is left over is freed after the lock is released.
            let mut state = self.state.lock();
            if !state.backlog.is_allocated() {
                core::mem::swap(&mut state.backlog, &mut spare);
            }
        }
    }

    /// Completes what a halted adapter has left outstanding.
    pub(super) fn flush(&self, array: &mut WcArray<'_>) {
        let mut state = self.state.lock();
        for Attached { qp, source, .. } in state.sources.values() {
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
            consumer,
            arming,
            backlog,
            ..
        } = &mut *guard;
        arming.arm(consumer.ring(), &*self.memory, when);
        !backlog.is_empty() || consumer.pending(&*self.memory) != Ok(0)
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
        self.completions.prepare_backlog();
        let memory = &*self.completions.memory;
        let mut state = self.completions.state.lock();
        let emptied = state.empty_ring(memory);
        let State {
            consumer, sources, ..
        } = &mut *state;
        let Some(queue) = sources.get_mut(&self.origin) else {
            return;
        };
        if !emptied {
            consumer.retain(memory, |cqe: &Cqe| {
                let ours = origin(cqe) == self.origin;
                if ours {
                    // An SRQ gets its slot back.
                    queue.source.complete(cqe);
                }
                !ours
            });
        }
        queue.purges = queue.purges.wrapping_add(1);
        queue.source.discard();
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

fn work_completion(qp: &QpHandle, (id, completion): Retired) -> Wc<'_> {
    Wc {
        id,
        qp,
        status: completion.outcome as u32,
        vendor_error: completion.status.get().into(),
        opcode: match completion.opcode {
            Opcode::Send => WcOpcode::Send,
            Opcode::Write => WcOpcode::Write,
            Opcode::Read => WcOpcode::Read,
            Opcode::CompareSwap => WcOpcode::CompareSwap,
            Opcode::FetchAdd => WcOpcode::FetchAdd,
            Opcode::Flush => WcOpcode::Flush,
            Opcode::AtomicWrite => WcOpcode::AtomicWrite,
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
        sender: completion
            .sender
            .map(|Sender { qp, ipv4, vlan, sl }| rdma::Sender { qp, ipv4, vlan, sl }),
    }
}
