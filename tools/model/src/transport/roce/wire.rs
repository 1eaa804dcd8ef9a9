// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Putting packets on the Ethernet port, and holding QPs back while it is full.

use super::{
    explain::Named,
    gids::Route,
    held::{facts, Held, Way},
};
use crate::{
    faults::Faults,
    impairments::Fate,
    journal::words,
    memory::Spans,
    port::Ethernet,
    qp::QpView,
    schedule::{Schedule, Timer},
    table::PerQp,
    timing::LINK_STUCK,
    QpId,
};
use rnic_roce::{Envelope, Packet};
use rnic_wr::cmd::Counter;
use std::time::{Duration, Instant};

/// The adapter has peers for this long after their last packet.
const PEERS_REMEMBERED: Duration = Duration::from_secs(1);

pub struct Wire {
    pub port: Box<dyn Ethernet>,
    /// The host has said so.
    pub link_down: bool,
    pub held: Held,
    /// IPv4's. Frames with consecutive ones can be handed to the host in a batch.
    next_id: u16,
    /// Since when the port has had no room, and the QPs that wait for some, in their order.
    full_since: Option<Instant>,
    waiters: Vec<QpId>,
    waiting: PerQp<bool>,
    heard: Option<Instant>,
}

/// The memory that was last gathered for a packet of this kind.
#[inline]
pub fn payload<'a>(qp: &'a QpView<'_>, packet: &Packet) -> Spans<'a> {
    qp.memory.dma.spans(match packet.body.is_response() {
        true => &qp.memory.remote,
        false => &qp.memory.local,
    })
}

impl Wire {
    pub fn new(port: Box<dyn Ethernet>) -> Self {
        Self {
            port,
            link_down: false,
            held: Held::default(),
            next_id: 0,
            full_since: None,
            waiters: Vec::new(),
            waiting: PerQp::default(),
            heard: None,
        }
    }

    pub fn reset(&mut self) {
        (self.link_down, self.full_since, self.heard) = (false, None, None);
        (self.waiters, self.waiting, self.held) = Default::default();
    }

    /// Whether a QP may send for a turn. If not, it gets another when it may.
    #[inline]
    pub fn admit(&mut self, qp: &mut QpView<'_>) -> bool {
        if self.port.has_room() {
            self.full_since = None;
            return true;
        }
        let stuck = *self.full_since.get_or_insert(qp.schedule.now) + LINK_STUCK;
        if qp.schedule.now >= stuck {
            return true;
        }
        if !std::mem::replace(self.waiting.of(qp.id()), true) {
            self.waiters.push(qp.id());
            qp.schedule.start(Timer::Retry, stuck);
        }
        false
    }

    /// Follows a poll, which may have made room.
    pub fn polled(&mut self, schedule: &mut Schedule, heard: bool) {
        let recent = |when: &Instant| schedule.now < *when + PEERS_REMEMBERED;
        self.heard = heard.then_some(schedule.now).or(self.heard.filter(recent));
        if (self.full_since.is_some() || !self.waiters.is_empty()) && self.port.has_room() {
            self.full_since = None;
            self.wake_waiters(schedule);
        }
    }

    pub fn wake_waiters(&mut self, schedule: &mut Schedule) {
        schedule.cancel(Timer::Retry);
        for id in self.waiters.drain(..) {
            *self.waiting.of(id) = false;
            schedule.wake(id);
        }
    }

    pub fn forget(&mut self, id: QpId) {
        if std::mem::take(self.waiting.of(id)) {
            self.waiters.retain(|other| *other != id);
        }
    }

    pub fn has_peers(&self) -> bool {
        self.heard.is_some()
    }

    /// Whether what is sent now is lost.
    #[inline]
    pub fn is_dead(&self, faults: &Faults) -> bool {
        self.link_down || faults.link_down || self.full_since.is_some()
    }

    /// Sends a packet whose payload has been gathered. One for this adapter comes here only while
    /// the network is bad.
    #[inline]
    pub fn send(&mut self, qp: &mut QpView<'_>, route: &Route, packet: &Packet) {
        if !route.local && self.is_dead(qp.faults) {
            let text = words!("dropped its {}: the link is down or stuck", Named(packet));
            qp.journal.dropped(Some(qp.qp.id()), "link", text);
            return qp.counters.add(Counter::DROPS, 1);
        }
        self.next_id = self.next_id.wrapping_add(1);
        let envelope = Envelope {
            id: self.next_id,
            ..route.envelope
        };
        let damage = u8::from(!route.local && std::mem::take(&mut qp.faults.corrupt_crc));
        let way = if route.local { Way::Local } else { Way::Out };
        let harm = qp.faults.wire.is_active().then(|| {
            let length = envelope.seal(packet, |_| ()).0;
            let facts = facts(way, Some(qp.id()), &envelope, packet, length);
            qp.faults.wire.judge(&facts, qp.schedule.now)
        });
        let (length, write) = envelope.seal(packet, |bytes| {
            if !bytes.is_empty() {
                payload(qp, packet).read(bytes);
            }
        });
        let mut fill = move |frame: &mut [u8]| {
            write(frame);
            frame[length - 1] ^= damage;
        };
        let is_held = |fate: &Fate| route.local || !self.held.lets_pass(fate, qp.schedule.now);
        let Some(fate) = harm.filter(is_held) else {
            return self.port.send(length, &mut fill);
        };
        let mut frame = vec![0; length];
        fill(&mut frame);
        drop(fill);
        if !self.held.push(qp.counters, way, frame, fate) {
            let text = words!(
                "the bad network has lost its {} to {}",
                Named(packet),
                envelope.destination.to_canonical()
            );
            qp.journal.dropped(Some(qp.qp.id()), "lost", text);
        }
    }
}
