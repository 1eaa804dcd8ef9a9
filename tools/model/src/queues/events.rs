// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Raising events.

use super::{outbox::Outbox, BadRing};
use crate::{
    faults::Faults,
    memory::{Dma, PageTable},
};
use rnic_wr::{
    codes::{EventId, Resource},
    event::{Event, PageFault},
    limits::MAX_QPS,
    Header, Plain,
};

/// Room for every event of every QP. Beyond it, nothing that could lead to more is begun.
const BACKLOG: usize = 8 * MAX_QPS as usize;

#[derive(Default)]
pub struct Events {
    pub(super) ring: Option<Outbox<Vec<u8>>>,
    /// Those of this step.
    raised: Vec<Vec<u8>>,
    /// The `user_context` given to RNIC_OPEN.
    pub context: u64,
}

impl Events {
    pub fn about(&self, id: EventId, kind: Resource, handle: u32, context: u64) -> Event {
        tracing::debug!(?id, ?kind, handle, "event");
        Event {
            header: Header {
                id: id.get(),
                context: self.context.into(),
                ..Header::default()
            },
            user_context: context.into(),
            resource_type: kind,
            resource: handle.into(),
            ..Event::default()
        }
    }

    /// Queues a message that starts with an [`Event`].
    pub fn push(&mut self, message: &impl Plain) {
        self.raised.push(message.as_bytes().to_vec());
    }

    pub fn raise(&mut self, id: EventId, kind: Resource, handle: u32, context: u64) {
        self.push(&self.about(id, kind, handle, context));
    }

    /// Tells the host of a region's first fault, and says whether it has one.
    pub fn raise_fault(&mut self, table: &PageTable) -> bool {
        let Some(fault) = table.faults.front() else {
            return false;
        };
        self.push(&PageFault {
            event: self.about(
                EventId::PAGE_FAULT,
                Resource::MR,
                table.stag,
                table.user_context,
            ),
            write: u32::from(fault.write).into(),
            first_page: fault.pages.start.into(),
            pages: ((fault.pages.end - fault.pages.start) as u32).into(),
            reserved: 0.into(),
        });
        true
    }

    pub(super) fn waiting(&self) -> usize {
        self.raised.len() + self.ring.as_ref().map_or(0, |ring| ring.waiting.len())
    }

    pub fn has_news(&self) -> bool {
        !self.raised.is_empty()
    }

    pub fn is_congested(&self) -> bool {
        self.waiting() > BACKLOG
    }

    /// Publishes events, and says whether there were any.
    pub fn deliver(&mut self, dma: &Dma, faults: &mut Faults) -> Result<bool, BadRing> {
        let raised = self.raised.drain(..);
        let Some(ring) = &mut self.ring else {
            return Ok(false);
        };
        match &mut faults.liar {
            Some(liar) => raised.for_each(|event| liar.queue_event(event, &mut ring.waiting)),
            None => ring.waiting.extend(raised),
        }
        ring.deliver(dma, faults, |bytes, _| bytes).or(Err("event"))
    }
}
