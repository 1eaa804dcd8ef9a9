// SPDX-License-Identifier: GPL-2.0

//! Events and completion notifications, and the sinks that they go to.

use super::{view, Adapter, DmaMemory, Function};
use crate::{
    sys::table::{Slot, Table},
    wr::{
        cmd::CrReject,
        codes::{EventId, Resource},
        event::{ConnectionRequest, Event},
        limits::{MAX_CQS, MAX_ENDPOINTS, MAX_QPS, MAX_SRQS},
        ring::{Consumer, Corrupt, Word},
        shape::{EVENTS, NOTIFICATIONS},
        Be32, Be64,
    },
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, new_mutex, new_spinlock_irq, Arc, Mutex, MutexGuard, SpinLockIrq},
};

/// A QP, an SRQ or a listener. Its methods may sleep and send verbs, and run one at a time. One
/// may still run just after the sink's slot has been dropped.
pub(crate) trait Sink: Send + Sync {
    /// An event has named this object. It may be any event at all; `bytes` is the whole slot.
    fn event(&self, event: &Event, bytes: &[u8]);
    /// The adapter has been halted, and will say no more. This may be repeated.
    fn lost(&self) {}
}

/// A CQ. Its methods and its drop must not sleep.
pub(crate) trait CqSink: Send + Sync {
    fn notify(&self);
    fn failed(&self);
    /// The adapter has been halted, so what is outstanding must be flushed without it.
    fn lost(&self);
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
            sinks: Table::new(MAX_QPS + MAX_SRQS + MAX_ENDPOINTS)?,
            cqs: Table::new(MAX_CQS)?,
        })
    }

    /// Empties the rings of an adapter that has been reset. No sink runs while the guard is held.
    pub(super) fn rewind(&self) -> MutexGuard<'_, Consumer> {
        let mut guard = self.consumer.lock();
        self.memory.clear();
        *guard = Consumer::new(EVENTS);
        for vector in &self.vectors {
            let mut consumer = vector.consumer.lock();
            vector.memory.clear();
            *consumer = Consumer::new(NOTIFICATIONS);
        }
        guard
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

    /// Turns away a connection request that no consumer will see.
    pub(crate) fn refuse(&self, ep_handle: Be32) {
        // If this fails, the request has gone already.
        let _ = self.send(&CrReject {
            rnic_handle: self.rnic(),
            ep_handle,
            ..Default::default()
        });
    }

    /// Tells every sink if the adapter is halted.
    pub(crate) fn deliver_loss(&self) {
        let _one_at_a_time = self.events.consumer.lock();
        if self.is_halted() {
            self.events.sinks.values().for_each(|sink| sink.lost());
            self.events.cqs.values().for_each(|cq| cq.lost());
        }
    }
}
