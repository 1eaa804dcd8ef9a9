// SPDX-License-Identifier: GPL-2.0

//! Events and completion notifications, and the sinks that they go to.

use super::{view, Adapter, DmaMemory, Function};
use crate::{
    sys::{
        table::{Slot, Table},
        wait::WaitQueue,
    },
    wr::{
        cmd::CrReject,
        codes::{EventId, Resource},
        event::{ConnectionRequest, Event},
        limits::{MAX_CQS, MAX_ENDPOINTS, MAX_ODP_MRS, MAX_QPS, MAX_SRQS},
        ring::{Consumer, Corrupt, Word},
        shape::{EVENTS, NOTIFICATIONS},
        Be32, Be64,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, new_spinlock_irq, Arc, Mutex, MutexGuard, SpinLockIrq,
    },
    time::{Delta, Instant, Monotonic, Msecs},
};

/// Rejections that may wait to be sent. A request beyond these is left to expire.
const MAX_UNWANTED: usize = 4096;

/// How long consumers get to take their flushes. Only one that has stopped polling needs it.
const FLUSH_TIMEOUT: Delta = Delta::from_secs(5);

/// How long kernel consumers then get to let go. Some do so only when the device is removed.
const RELEASE_TIMEOUT: Msecs = 2000;

/// An object that takes events, or must know when the adapter is lost. One of its methods may still
/// run just after its slot has been dropped.
pub(crate) trait Sink: Send + Sync {
    /// An event has named this object. It may be any event at all; `bytes` is the whole slot.
    ///
    /// The adapter may hold back verbs until its events are taken, so this must not wait for a verb
    /// or for a lock that is held across one. Nor must the sink's drop.
    fn event(&self, _event: &Event, _bytes: &[u8]) {}
    /// The adapter has been halted, and will say no more. This may be repeated, and may sleep. It
    /// never runs together with an event.
    fn lost(&self) {}
    /// Whether the consumer has dealt with all that [`Self::lost`] left it. This must not sleep.
    /// [`Adapter::flushes_taken`] announces a change.
    fn is_flushed(&self) -> bool {
        true
    }
}

/// What interrupts need of a CQ. Its methods and its drop must not sleep.
pub(crate) trait CqSink: Send + Sync {
    fn notify(&self);
    fn failed(&self);
}

/// Counts a kernel consumer as at work on the adapter, for [`Adapter::await_consumers`].
pub(crate) struct KernelUse {
    adapter: Arc<Adapter>,
    counted: Atomic<bool>,
}

impl KernelUse {
    pub(crate) fn new(adapter: &Arc<Adapter>) -> Self {
        adapter.events.kernel_uses.fetch_add(1, Relaxed);
        Self {
            adapter: adapter.clone(),
            counted: Atomic::new(true),
        }
    }

    /// Stops counting it, ahead of the drop.
    pub(crate) fn end(&self) {
        if self.counted.xchg(false, Relaxed) {
            self.adapter.events.kernel_uses.fetch_sub(1, Relaxed);
            self.adapter.events.flushed.wake();
        }
    }
}

impl Drop for KernelUse {
    fn drop(&mut self) {
        self.end();
    }
}

#[pin_data]
struct Vector {
    memory: DmaMemory,
    #[pin]
    consumer: SpinLockIrq<Consumer>,
}

#[pin_data]
pub(super) struct Events {
    memory: DmaMemory,
    /// Held while a sink runs.
    #[pin]
    consumer: Mutex<Consumer>,
    vectors: KVec<Pin<KBox<Vector>>>,
    sinks: Arc<Table<Arc<dyn Sink>>>,
    cqs: Arc<Table<Arc<dyn CqSink>>>,
    /// Connection requests that the monitor is to reject.
    #[pin]
    unwanted: SpinLockIrq<KVec<Be32>>,
    kernel_uses: Atomic<u32>,
    #[pin]
    flushed: WaitQueue,
}

impl Events {
    pub(super) fn new(function: &Function, vectors: usize) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            memory: DmaMemory::contiguous(function, EVENTS.end())?,
            consumer <- new_mutex!(Consumer::new(EVENTS)),
            vectors: {
                let mut all = KVec::new();
                for _ in 0..vectors {
                    let vector = try_pin_init!(Vector {
                        memory: DmaMemory::contiguous(function, NOTIFICATIONS.end())?,
                        consumer <- new_spinlock_irq!(Consumer::new(NOTIFICATIONS)),
                    });
                    all.push(KBox::pin_init(vector, GFP_KERNEL)?, GFP_KERNEL)?;
                }
                all
            },
            sinks: Table::new(MAX_QPS + MAX_CQS + MAX_SRQS + MAX_ENDPOINTS + MAX_ODP_MRS)?,
            cqs: Table::new(MAX_CQS)?,
            unwanted <- new_spinlock_irq!(KVec::with_capacity(MAX_UNWANTED, GFP_KERNEL)?),
            kernel_uses: Atomic::new(0),
            flushed <- WaitQueue::new(),
        })
    }

    /// Empties the rings of an adapter that has been reset.
    pub(super) fn rewind(&self) {
        let mut guard = self.consumer.lock();
        self.memory.clear();
        *guard = Consumer::new(EVENTS);
        for vector in &self.vectors {
            let mut consumer = vector.consumer.lock();
            vector.memory.clear();
            *consumer = Consumer::new(NOTIFICATIONS);
        }
        self.unwanted.lock().clear();
    }

    /// No sink runs while the guard is held.
    pub(super) fn exclude_sinks(&self) -> MutexGuard<'_, Consumer> {
        self.consumer.lock()
    }

    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }

    pub(super) fn vector_addresses(&self) -> impl Iterator<Item = u64> + '_ {
        self.vectors.iter().map(|vector| vector.memory.address())
    }
}

impl Adapter {
    /// The number of completion vectors.
    pub(crate) fn vectors(&self) -> u32 {
        self.events.vectors.len() as u32
    }

    /// A place for a sink, whose key is the `user_context` to create the object with.
    pub(crate) fn sink_slot(&self) -> Result<Slot<Arc<dyn Sink>>> {
        self.events.sinks.reserve()
    }

    /// The same for a CQ.
    pub(crate) fn cq_slot(&self) -> Result<Slot<Arc<dyn CqSink>>> {
        self.events.cqs.reserve()
    }

    /// Passes on the notifications of a completion vector. For any context.
    pub(super) fn deliver_notifications(&self, vector: usize) -> Result<(), Corrupt> {
        let Vector { memory, consumer } = &*self.events.vectors[vector];
        let mut consumer = consumer.lock();
        // Later ones come with an interrupt of their own.
        for _ in 0..consumer.pending(memory)? {
            let key: Be64 = NOTIFICATIONS.read(memory, consumer.advance());
            if let Some(cq) = self.events.cqs.get(key.get()) {
                cq.notify();
            }
        }
        consumer.release(memory);
        Ok(())
    }

    /// Whether [`Self::deliver_events`] may have work. For any context.
    pub(super) fn has_events(&self) -> bool {
        let memory = &self.events.memory;
        EVENTS.load(memory, Word::Producer) != EVENTS.load(memory, Word::Consumer)
    }

    pub(super) fn deliver_events(&self) -> Result<(), Corrupt> {
        let memory = &self.events.memory;
        let mut consumer = self.events.consumer.lock();
        for _ in 0..consumer.pending(memory)? {
            let bytes: [u8; EVENTS.slot_size()] = EVENTS.read(memory, consumer.advance());
            consumer.release(memory);
            self.deliver(&view(&bytes), &bytes);
        }
        Ok(())
    }

    fn deliver(&self, event: &Event, bytes: &[u8]) {
        let (id, key) = (EventId::new(event.header.id), event.user_context.get());
        if id == EventId::RNIC_CATASTROPHIC_ERROR {
            self.fail(fmt!("it reports a fatal error"));
        } else if matches!(id, EventId::LINK_DOWN | EventId::LINK_UP) {
            self.link_up.store(id == EventId::LINK_UP, Relaxed);
            self.on_change.fire();
        } else if event.resource_type == Resource::CQ {
            if let Some(cq) = self.events.cqs.get(key) {
                cq.failed();
            }
        } else if let Some(sink) = self.events.sinks.get(key) {
            sink.event(event, bytes);
        } else if id == EventId::CONNECTION_REQUEST {
            self.refuse(view::<ConnectionRequest>(bytes).cr_handle);
        }
    }

    /// Has a connection request turned away that no consumer will see. It does not wait.
    pub(crate) fn refuse(&self, ep_handle: Be32) {
        let _ = self.events.unwanted.lock().push_within_capacity(ep_handle);
        self.monitor.fire();
    }

    pub(super) fn send_rejections(&self) {
        let next = || self.events.unwanted.lock().pop();
        for ep_handle in core::iter::from_fn(next).take(MAX_UNWANTED) {
            // If this fails, the request has gone already.
            let _ = self.send(&CrReject {
                rnic_handle: self.rnic(),
                ep_handle,
                ..Default::default()
            });
        }
    }

    /// Tells every sink if the adapter is halted.
    pub(crate) fn deliver_loss(&self) {
        if self.is_halted() {
            let _no_events = self.events.exclude_sinks();
            if self.is_halted() {
                self.events.sinks.values().for_each(|sink| sink.lost());
            }
        }
    }

    /// Waits until consumers have dealt with what [`Self::deliver_loss`] flushed, and those of the
    /// kernel have finished the clean-up that this started.
    pub(crate) fn await_consumers(&self) {
        let start = Instant::<Monotonic>::now();
        for sink in self.events.sinks.values() {
            let left = FLUSH_TIMEOUT.as_millis() - start.elapsed().as_millis();
            let flushed = || sink.is_flushed().then_some(());
            self.events.flushed.wait(left.max(0) as u32, flushed);
        }
        let released = || (self.events.kernel_uses.load(Relaxed) == 0).then_some(());
        self.events.flushed.wait(RELEASE_TIMEOUT, released);
    }

    /// Has [`Self::await_consumers`] look again. For any context.
    pub(crate) fn flushes_taken(&self) {
        self.events.flushed.wake();
    }
}
