// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rings that the adapter shares with the host, other than those for verbs.

mod context;
mod cq;
mod events;
mod outbox;
mod receive;
mod send;

pub use cq::{Condition, Refused};
pub use receive::{Receive, ReceiveQueue, Srq};
pub use send::{List, SendQueue, Stage, Wqe, WINDOW};

use crate::{
    memory::{Dma, RingMemory},
    table::Table,
    Result,
};
use outbox::Outbox;
use rnic_wr::{
    cmd::{Init, QueuePlace, KEEP},
    hint::Hint,
    shape::{QueueShape, EVENTS, HINTS, NOTIFICATIONS},
    status::Status,
    Be32, Be64,
};

/// The name of a ring that the driver itself has corrupted.
pub type BadRing = &'static str;

#[derive(Default)]
pub struct Queues {
    pub contexts: context::Contexts,
    pub cqs: cq::Cqs,
    pub srqs: Table<Srq>,
    pub events: events::Events,
}

impl Queues {
    pub fn init(&mut self, dma: &Dma, request: &Init) -> Result {
        let at = |address: Be64, ring| RingMemory::at(dma, address.get(), ring);
        let vectors = (request.notification_rings).get(..request.vectors.get() as usize);
        let vectors = vectors.filter(|rings| !rings.is_empty());
        let vectors = vectors.ok_or(Status::INVALID_MODIFIER)?.iter();
        let vectors = vectors
            .map(|ring| Ok(Outbox::new(at(*ring, NOTIFICATIONS)?, NOTIFICATIONS)))
            .collect::<Result<_>>()?;
        let events = at(request.q2_host_msg_pool, EVENTS)?;
        self.contexts.add(dma, at(request.hint_count, HINTS)?)?;
        self.cqs.vectors = vectors;
        self.events.ring = Some(Outbox::new(events, EVENTS));
        Ok(())
    }

    /// Whether there are completions or events that the host has yet to be shown.
    pub fn has_news(&self) -> bool {
        self.cqs.has_news() || self.events.has_news()
    }

    /// Whether events or notifications wait for room in their rings.
    pub fn is_backed_up(&self) -> bool {
        self.cqs.due != 0 || self.events.waiting() > 0
    }
}

/// A number of a request to modify, unless it is to be kept.
pub fn changed(field: Be32) -> Option<u32> {
    (field != KEEP).then_some(field.get())
}

pub fn place(shape: &QueueShape, hint: Hint) -> QueuePlace {
    QueuePlace {
        msg_size: (shape.ring.slot_size() as u32).into(),
        mq_index: hint.encode().into(),
        mq_start: (shape.ring.base() as u32).into(),
    }
}
