// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

mod poll;

pub(crate) use poll::{Attachment, Completions, Source};

use crate::{
    adapter::{Adapter, CqSink, Kind, Object, QueueMemory},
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
    in_kernel: bool,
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

    fn lost(&self) {
        if self.in_kernel {
            self.notify();
        }
    }
}

#[pin_data]
pub(crate) struct Cq {
    object: Object,
    #[pin]
    memory: Mutex<QueueMemory>,
    /// A process polls its own ring.
    completions: Option<Arc<Completions>>,
    notifier: Arc<Notifier>,
    _slot: Slot<Arc<dyn CqSink>>,
}

impl Cq {
    pub(crate) fn new(adapter: &Arc<Adapter>, request: NewCq<'_>) -> Result<Pin<KBox<Self>>> {
        let ring = completion_ring(*request.entries)?;
        if request.vector >= adapter.vectors() {
            return Err(EINVAL);
        }
        let in_kernel = request.user.is_none();
        let notifier = Notifier {
            handle: request.handle,
            expected: Atomic::new(!in_kernel),
            in_kernel,
        };
        let notifier = Arc::new(notifier, GFP_KERNEL)?;
        let slot = adapter.cq_slot()?;
        slot.fill(notifier.clone());

        let memory = QueueMemory::new(adapter, ring.end(), request.user.as_ref())?;
        let completions = memory
            .kernel()
            .map(|memory| Completions::new(ring, memory.clone()))
            .transpose()?;
        let create = CqCreate {
            user_context: slot.key().into(),
            rnic_handle: adapter.rnic(),
            msg_size: (ring.slot_size() as u32).into(),
            depth: ring.depth().into(),
            ring_stag: memory.stag(),
            vector: request.vector.into(),
            ..Default::default()
        };
        *request.entries = ring.depth();
        // The adapter's CQ is made last, so that no failure drops its memory first.
        let init = try_pin_init!(Self {
            memory <- new_mutex!(memory),
            completions,
            notifier,
            _slot: slot,
            object: adapter.own(Kind::Cq, adapter.send(&create)?.cq_handle),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn handle(&self) -> Be32 {
        self.object.handle()
    }

    /// Fails for a process's CQ.
    pub(crate) fn completions(&self) -> Result<&Arc<Completions>> {
        self.completions.as_ref().ok_or(EINVAL)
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
        Ok(waiting || (self.object.adapter().is_halted() && completions.has_outstanding()))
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
        let mut memory = self.memory.lock();
        let resized = QueueMemory::new(adapter, ring.end(), Some(user))?;
        adapter.send(&CqModify {
            new_depth: ring.depth().into(),
            ring_stag: resized.stag(),
            ..self.unchanged()
        })?;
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
