// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs engine: every object, every rule about it, and the local link.
//!
//! Work is done in turns (`schedule`). Completions, notifications and events gather during a step
//! and are published at its end.

mod addresses;
mod binding;
pub mod connect;
mod context;
mod cq;
mod dump;
pub mod end;
mod endpoints;
mod events;
mod inject;
mod keys;
pub mod link;
mod local;
mod outbox;
mod pages;
mod qp;
mod qp_verbs;
mod receive;
mod regions;
pub mod respond;
mod schedule;
pub mod send;
mod table;
mod timers;
mod work;

pub(crate) use {endpoints::Phase, pages::RingMemory};

use crate::{
    dma::{Dma, SpanList},
    faults::Faults,
};
use link::{Order, QpId};
use rnic_wr::{
    cmd::{Counter, Init},
    codes::{EventId, RnicFlags, Verb, WrType},
    limits::*,
    shape::{EVENTS, HINTS, NOTIFICATIONS},
    status::Status,
};
use std::{collections::VecDeque, time::Instant};
use table::Table;

// What the manual says about memory. 64 MiB are left for the tables and queues of small things.
const _: () = {
    let (qp, work) = (size_of::<qp::Qp>(), size_of::<work::Work>());
    let qps = MAX_QPS as usize * (qp + work::WINDOW * work);
    let keys = keys::SLOTS as usize * 2 * (size_of::<keys::Key>() + size_of::<pages::Pages>());
    assert!(qps + keys + MAX_PAGES as usize * size_of::<u64>() <= (512 - 64) << 20);
    assert!(qp + schedule::IDLE_ROOM * work < 5 << 10);
};

/// The name of a ring that the driver itself has corrupted.
pub(crate) type BadRing = &'static str;

/// The verbs and work request types that have succeeded, and the events that have been raised.
#[derive(Clone, Debug)]
pub struct Executed {
    pub(crate) verbs: [bool; 256],
    work: [bool; 256],
    events: [bool; 256],
}

impl Default for Executed {
    fn default() -> Self {
        Self {
            verbs: [false; 256],
            work: [false; 256],
            events: [false; 256],
        }
    }
}

impl Executed {
    pub fn verb(&self, verb: Verb) -> bool {
        self.verbs[usize::from(verb.get())]
    }

    pub fn work(&self, kind: WrType) -> bool {
        self.work[usize::from(kind.get())]
    }

    pub fn event(&self, id: EventId) -> bool {
        self.events[usize::from(id.get())]
    }
}

pub struct Engine {
    pub(crate) dma: Dma,
    pub(crate) executed: Executed,
    pub(crate) faults: Faults,
    /// MSI-X vectors to raise.
    interrupts: u64,
    receive_wait: bool,
    /// When the clock of completion entries was zero.
    epoch: Instant,
    now: Instant,

    modes: RnicFlags,
    pub(crate) keys: keys::Keys,
    pub(crate) addresses: addresses::Addresses,
    pub(crate) endpoints: endpoints::Endpoints,
    contexts: context::Contexts,
    cqs: cq::Cqs,
    srqs: Table<receive::Srq>,
    qps: Table<Box<qp::Qp>>,
    events: events::Events,
    timers: timers::Timers,
    /// The QPs that get turns.
    active: VecDeque<QpId>,
    orders: VecDeque<Order>,
    /// The QPs on the local link.
    local_links: usize,
    counters: [u64; Counter::NAMED.len()],
    /// The memory of the work request in hand.
    near: SpanList,
    /// The memory that a peer's message names.
    far: SpanList,
}

impl Engine {
    pub(crate) fn new(receive_wait: bool, epoch: Instant) -> Self {
        Self {
            dma: Dma::default(),
            executed: Executed::default(),
            faults: Faults::default(),
            interrupts: 0,
            receive_wait,
            epoch,
            now: epoch,
            modes: RnicFlags::NONE,
            keys: keys::Keys::new(),
            addresses: addresses::Addresses::default(),
            endpoints: endpoints::Endpoints::new(),
            contexts: context::Contexts::new(),
            cqs: cq::Cqs::new(),
            srqs: Table::dense(1, MAX_SRQS),
            qps: Table::dense(2, MAX_QPS),
            events: events::Events::default(),
            timers: timers::Timers::default(),
            active: VecDeque::new(),
            orders: VecDeque::new(),
            local_links: 0,
            counters: Default::default(),
            near: SpanList::default(),
            far: SpanList::default(),
        }
    }

    /// Drops every object, without touching guest memory.
    pub(crate) fn reset(&mut self) {
        let old = std::mem::replace(self, Self::new(self.receive_wait, self.epoch));
        (self.dma, self.executed, self.faults) = (old.dma, old.executed, old.faults);
        (self.interrupts, self.now) = (old.interrupts, old.now);
    }

    pub(crate) fn init(&mut self, request: &Init) -> Result<(), Status> {
        let at = |address: rnic_wr::Be64, ring| {
            RingMemory::at(&self.dma, address.get(), ring).map_err(|_| Status::INVALID_ADDRESS)
        };
        let vectors = request
            .notification_rings
            .get(..request.vectors.get() as usize);
        let vectors = vectors.filter(|rings| !rings.is_empty());
        let vectors = vectors.ok_or(Status::INVALID_MODIFIER)?.iter();
        let vectors = vectors
            .map(|ring| {
                Ok(outbox::Outbox::new(
                    at(*ring, NOTIFICATIONS)?,
                    NOTIFICATIONS,
                ))
            })
            .collect::<Result<_, Status>>()?;
        let events = at(request.q2_host_msg_pool, EVENTS)?;
        let hints = at(request.hint_count, HINTS)?;
        self.contexts.add(&self.dma, hints)?;
        self.cqs.vectors = vectors;
        self.events.ring = Some(outbox::Outbox::new(events, EVENTS));
        Ok(())
    }

    pub(crate) fn open(&mut self, user_context: u64, modes: RnicFlags) {
        self.events.context = user_context;
        self.modes = modes;
        self.keys.block_mode = modes.contains(RnicFlags::PBL_BLOCK_MODE);
        if self.faults.link_down {
            self.report_link();
        }
    }

    pub(crate) fn vectors(&self) -> u32 {
        self.cqs.vectors.len() as u32
    }

    pub(crate) fn user_context(&self) -> u64 {
        self.events.context
    }

    /// Adds to a total.
    #[inline]
    pub fn count(&mut self, counter: Counter, amount: u64) {
        let total = &mut self.counters[usize::from(counter.get())];
        *total = total.wrapping_add(amount);
    }

    /// CONNECTIONS counts those of the local link only.
    pub(crate) fn counter(&self, counter: Counter) -> u64 {
        let objects = match counter {
            Counter::CONTEXTS => self.contexts.table.len().saturating_sub(1),
            Counter::PDS => self.keys.pds.len(),
            Counter::CQS => self.cqs.table.len(),
            Counter::QPS => self.qps.len(),
            Counter::SRQS => self.srqs.len(),
            Counter::STAGS => self.keys.table.len(),
            Counter::ENDPOINTS => self.endpoints.len(),
            Counter::CONNECTIONS => self.local_links,
            _ => return self.counters[usize::from(counter.get())],
        };
        objects as u64
    }

    pub(crate) fn interrupt(&mut self, vector: usize) {
        self.interrupts |= 1 << vector;
    }

    pub(crate) fn take_interrupts(&mut self) -> u64 {
        self.count(Counter::INTERRUPTS, self.interrupts.count_ones().into());
        std::mem::take(&mut self.interrupts)
    }

    pub(crate) fn next_order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }
}

/// A number of a request to modify, unless it is to be kept.
fn changed(field: rnic_wr::Be32) -> Option<u32> {
    (field != rnic_wr::cmd::KEEP).then_some(field.get())
}
