// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

mod backlog;
mod loss;
mod poll;

pub(crate) use poll::{Attachment, Completions, Retired, Source};

use self::loss::{KernelLoss, UserLoss};
use crate::{
    adapter::{Adapter, CqSink, Kind, Object, QueueMemory, Sink},
    sys::{
        rdma::{CqHandle, CqOps, Details, NewCq, Udata, WcArray},
        table::Slot,
    },
    wr::{
        cmd::{CqCreate, CqModify, CqQuery, KEEP},
        codes::Notify,
        shape::completion_ring,
        Be32,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

/// What an interrupt needs of a CQ.
struct Notifier {
    handle: CqHandle,
    /// A kernel CQ that is only ever polled must not have its handler called. A process arms its
    /// CQ unseen.
    expected: Atomic<bool>,
}

impl CqSink for Notifier {
    fn notify(&self) {
        if self.expected.load(Relaxed) {
            self.handle.notify();
        }
    }

    fn failed(&self) {
        self.handle.fail();
    }
}

/// A CQ's ring, and who polls it.
enum Ring {
    Kernel {
        completions: Arc<Completions>,
        _memory: QueueMemory,
    },
    User {
        memory: Pin<KBox<Mutex<QueueMemory>>>,
        loss: Arc<UserLoss>,
    },
}

impl Drop for Ring {
    fn drop(&mut self) {
        // When the device is removed, the core destroys CQs that their processes still poll.
        if let Self::User { loss, .. } = self {
            loss.abandon();
        }
    }
}

pub(crate) struct Cq {
    object: Object<Ring>,
    notifier: Arc<Notifier>,
    _slot: Slot<Arc<dyn CqSink>>,
    _loss_slot: Slot<Arc<dyn Sink>>,
}

impl Cq {
    pub(crate) fn new(adapter: &Arc<Adapter>, request: NewCq<'_>) -> Result<Self> {
        let shape = completion_ring(*request.entries)?;
        if request.vector >= adapter.vectors() {
            return Err(EINVAL);
        }
        let notifier = Notifier {
            handle: request.handle,
            expected: Atomic::new(request.user.is_some()),
        };
        let notifier = Arc::new(notifier, GFP_KERNEL)?;
        let (slot, loss_slot) = (adapter.cq_slot()?, adapter.sink_slot()?);
        slot.fill(notifier.clone());

        let memory = QueueMemory::new(adapter, shape.end(), request.user.as_ref())?;
        let create = CqCreate {
            user_context: slot.key().into(),
            rnic_handle: adapter.rnic(),
            msg_size: (shape.slot_size() as u32).into(),
            depth: shape.depth().into(),
            ring_stag: memory.stag(),
            vector: request.vector.into(),
            ..Default::default()
        };
        let ring = if let Some(pages) = memory.kernel() {
            let completions = Completions::new(shape, pages.clone())?;
            loss_slot.fill(KernelLoss::new(&notifier, &completions)?);
            Ring::Kernel {
                completions,
                _memory: memory,
            }
        } else {
            let loss = UserLoss::new(&notifier, &memory)?;
            loss_slot.fill(loss.clone());
            let memory = KBox::pin_init(new_mutex!(memory), GFP_KERNEL)?;
            Ring::User { memory, loss }
        };
        *request.entries = shape.depth();
        Ok(Self {
            object: adapter.own(Kind::Cq, adapter.send(&create)?.cq_handle, ring),
            notifier,
            _slot: slot,
            _loss_slot: loss_slot,
        })
    }

    pub(crate) fn handle(&self) -> Be32 {
        self.object.handle()
    }

    /// Fails for a process's CQ.
    pub(crate) fn completions(&self) -> Result<&Arc<Completions>> {
        match self.object.memory() {
            Ring::Kernel { completions, .. } => Ok(completions),
            Ring::User { .. } => Err(EINVAL),
        }
    }

    /// The CQ_MODIFY that changes nothing.
    fn unchanged(&self) -> CqModify {
        CqModify {
            rnic_handle: self.object.adapter().rnic(),
            cq_handle: self.handle(),
            new_depth: KEEP,
            moderation_count: KEEP,
            moderation_usecs: KEEP,
            ..Default::default()
        }
    }
}

impl CqOps for Cq {
    fn poll(&self, array: &mut WcArray<'_>) -> Result {
        let (adapter, completions) = (self.object.adapter(), self.completions()?);
        // Read first: only then is the ring known to hold all that the adapter wrote.
        let halted = adapter.is_halted();
        adapter.check(completions.poll(array));
        if halted {
            completions.flush(array);
            adapter.flushes_taken();
        }
        Ok(())
    }

    fn arm(&self, solicited_only: bool) -> Result<bool> {
        let completions = self.completions()?;
        self.notifier.expected.store(true, Relaxed);
        let waiting = completions.arm(if solicited_only {
            Notify::NEXT_SE
        } else {
            Notify::NEXT
        });
        let adapter = self.object.adapter();
        if !adapter.is_halted() {
            return Ok(waiting);
        }
        adapter.flushes_taken();
        Ok(waiting || completions.has_outstanding())
    }

    fn moderate(&self, count: u16, microseconds: u16) -> Result {
        let request = CqModify {
            moderation_count: u32::from(count).into(),
            moderation_usecs: u32::from(microseconds).into(),
            ..self.unchanged()
        };
        self.object.adapter().send(&request).map(drop)
    }

    fn resize(&self, entries: u32, user: &Udata<'_>) -> Result<u32> {
        let adapter = self.object.adapter();
        let ring = completion_ring(entries)?;
        let Ring::User { memory, loss } = self.object.memory() else {
            return Err(EINVAL);
        };
        let resized = QueueMemory::new(adapter, ring.end(), Some(user))?;
        let request = CqModify {
            new_depth: ring.depth().into(),
            ring_stag: resized.stag(),
            ..self.unchanged()
        };
        let mut memory = memory.lock();
        loss.move_to(&resized, || adapter.send(&request).map(drop))?;
        *memory = resized;
        Ok(ring.depth())
    }

    fn describe(&self, details: &mut Details) -> Result {
        let adapter = self.object.adapter();
        let reply = adapter.send(&CqQuery {
            rnic_handle: adapter.rnic(),
            cq_handle: self.handle(),
            ..Default::default()
        })?;
        details.number(c"pending", reply.pending)?;
        details.number(c"vector", reply.vector)?;
        details.number(c"moderation-count", reply.moderation_count)?;
        details.number(c"moderation-usecs", reply.moderation_usecs)?;
        details.number(c"failed", reply.failed)
    }
}
