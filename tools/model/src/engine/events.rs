// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Raising events.

use super::{link::QpId, outbox::Outbox, BadRing, Engine};
use rnic_wr::{
    codes::{EventId, Resource},
    event::Event,
    Header, Plain,
};

/// While more events than this wait, the adapter takes no verbs and no connection requests. What
/// exists already can then add only a few events for each object.
const BACKLOG: usize = 4096;

#[derive(Default)]
pub struct Events {
    pub ring: Option<Outbox<Vec<u8>>>,
    /// The `user_context` given to RNIC_OPEN.
    pub context: u64,
}

impl Engine {
    pub(super) fn event(&self, id: EventId, kind: Resource, handle: u32, context: u64) -> Event {
        Event {
            header: Header {
                id: id.get(),
                context: self.events.context.into(),
                ..Header::default()
            },
            user_context: context.into(),
            resource_type: kind,
            resource: handle.into(),
            ..Event::default()
        }
    }

    /// An event about a QP, in the state that it has now.
    pub(super) fn qp_event(&self, id: EventId, handle: QpId) -> Option<Event> {
        let qp = self.qps.get(handle)?;
        let mut event = self.event(id, Resource::QP, handle, qp.user_context);
        event.header.wqe_count.set(qp.resets);
        event.qp_state = qp.state.into();
        Some(event)
    }

    /// Queues `message`, which starts with `event`.
    pub(super) fn raise_long(&mut self, event: &Event, message: &impl Plain) {
        let id = EventId::new(event.header.id);
        tracing::debug!(?id, kind = ?event.resource_type, handle = event.resource.get(), "event");
        self.executed.events[usize::from(id.get())] = true;
        let message = message.as_bytes().to_vec();
        match (&mut self.events.ring, &mut self.faults.liar) {
            (Some(ring), Some(liar)) => liar.queue_event(message, &mut ring.waiting),
            (Some(ring), None) => ring.waiting.push_back(message),
            (None, _) => {}
        }
    }

    pub(super) fn raise(&mut self, id: EventId, kind: Resource, handle: u32, context: u64) {
        let event = self.event(id, kind, handle, context);
        self.raise_long(&event, &event);
    }

    pub(super) fn raise_qp(&mut self, id: EventId, handle: QpId) {
        if let Some(event) = self.qp_event(id, handle) {
            self.raise_long(&event, &event);
        }
    }

    pub(super) fn waiting_events(&self) -> usize {
        let ring = self.events.ring.as_ref();
        ring.map_or(0, |ring| ring.waiting.len())
    }

    pub(crate) fn congested(&self) -> bool {
        self.waiting_events() > BACKLOG
    }

    /// Publishes events, and says whether there were any.
    pub(crate) fn deliver_events(&mut self) -> Result<bool, BadRing> {
        let Some(ring) = &mut self.events.ring else {
            return Ok(false);
        };
        let any = ring
            .deliver(&self.dma, &mut self.faults, |bytes, _| bytes)
            .or(Err("event"))?;
        if any {
            self.interrupt(0);
        }
        Ok(any)
    }

    /// Tells the host that the adapter has failed, if the event ring allows.
    pub(crate) fn report_catastrophe(&mut self) {
        self.raise(EventId::RNIC_CATASTROPHIC_ERROR, Resource::default(), 0, 0);
        let _ = self.deliver_events();
        self.interrupt(0);
    }
}
