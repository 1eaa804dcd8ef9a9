// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's turn: its responses, then its requests.

use super::{explain, gids::Route, inbound::Arrival, Roce};
use crate::{
    core::Core,
    qp::{QpView, State, BATCH, IDLE_ROOM},
    schedule::{Timer, Turn},
    QpId, Result,
};
use rnic_roce::{Packet, Requester, Responder};
use rnic_transport::{Buffer, Violation};
use rnic_wr::{cmd::Counter, codes::EventId};

/// The most that each half of a QP sends in a turn on the wire. The port allows 256 KiB for both.
const WIRE_BYTES: u32 = 108 << 10;
const WIRE_PACKETS: u32 = 120;
/// The same on the local link, where one copy can be as long.
const LOCAL_BYTES: u32 = 256 << 10;

/// The unacknowledged packets that all QPs share, and the least and most for one. A Linux tap
/// queues 1,000, and drops the rest.
const WINDOWS: u32 = 768;
const WINDOW: (u32, u32) = (8, 512);

/// What a half of a QP may still do in its turn.
struct Budget {
    bytes: u32,
    packets: u32,
    spent: Option<u32>,
}

impl Budget {
    fn new(local: bool, paced: bool) -> Self {
        let (bytes, packets) = match local {
            _ if paced => (WIRE_BYTES, 1),
            true => (LOCAL_BYTES, 2 * BATCH as u32),
            false => (WIRE_BYTES, WIRE_PACKETS),
        };
        Self {
            bytes,
            packets,
            spent: None,
        }
    }

    #[inline]
    fn is_left(&self) -> bool {
        self.packets > 0 && self.spent < Some(self.bytes)
    }

    #[inline]
    fn spend(&mut self, packet: &Packet) {
        self.packets = self.packets.saturating_sub(1);
        self.spent = Some(self.spent.unwrap_or(0) + packet.length);
    }
}

#[inline]
fn gather(qp: &mut QpView<'_>, buffer: Buffer, offset: u64, length: u32) -> Result<(), Violation> {
    qp.gather(buffer, offset, length, length).map(drop)
}

impl Roce {
    #[inline]
    pub fn kick(&mut self, core: &mut Core, id: QpId) -> Result<Turn> {
        let mut qp = core.qp(id)?;
        match qp.state {
            State::Error | State::Sqe => return Ok(qp.flush()),
            State::Idle | State::Init => return Ok(Turn::Blocked),
            _ => {}
        }
        let route = self.qps.link(id)?.route;
        let local = route.is_some_and(|route| route.local);
        if !local && !self.wire.admit(&mut qp) {
            return Ok(Turn::Blocked);
        }
        // A card on a slow link holds its packets, and so starts no timer for them.
        let paced = qp.faults.wire.limits_rate();
        if paced {
            let peer = route.map(|route| route.envelope.destination.to_canonical());
            let free = qp.faults.wire.free_at(Some(id), None, peer);
            if free.is_some_and(|free| !qp.schedule.has_passed(id, free)) {
                return Ok(Turn::Blocked);
            }
        }
        let moved = if qp.kind.is_datagram() {
            self.send_datagrams(core, id)?
        } else {
            let (mut responses, mut requests) =
                (Budget::new(local, paced), Budget::new(local, paced));
            self.respond(core, id, &mut responses)?;
            self.request(core, id, route.as_ref(), &mut requests)?;
            let both = responses.spent.into_iter().chain(requests.spent);
            both.reduce(|one, other| one + other)
        };
        self.end_turn(&mut core.qp(id)?, moved)
    }

    #[inline]
    fn end_turn(&mut self, qp: &mut QpView<'_>, moved: Option<u32>) -> Result<Turn> {
        let (id, window) = (qp.id(), self.window());
        let link = self.qps.link(id)?;
        if !qp.is_sending() && qp.state == State::Sqd && std::mem::take(&mut link.owes_drained) {
            qp.raise(EventId::QP_SQ_DRAINED);
        }
        if let Some(deadline) = link.requester.as_ref().and_then(Requester::deadline) {
            qp.schedule.start(Timer::Connection(id as usize), deadline);
        }
        let sending = link.requester.as_ref().is_some_and(Requester::is_busy);
        let turn = match (moved, &mut link.requester) {
            (Some(bytes), _) => Turn::Worked(bytes),
            // One that has something to send and has not sent it lacks a page.
            (None, Some(own)) if !own.may_send(window) || !own.is_starved() => Turn::Blocked,
            (None, requester) => {
                if !sending {
                    requester
                        .iter_mut()
                        .for_each(|own| own.shrink_to(IDLE_ROOM / 4));
                }
                link.responder
                    .iter_mut()
                    .for_each(|own| own.shrink_to(IDLE_ROOM / 4));
                match qp.state {
                    State::Rts => qp.rest(),
                    _ => Turn::Blocked,
                }
            }
        };
        self.qps.set_sending(id, sending);
        Ok(turn)
    }

    #[inline]
    fn window(&self) -> u32 {
        (WINDOWS / self.qps.senders.max(1)).clamp(WINDOW.0, WINDOW.1)
    }

    /// How many packets one may stand for. If the two ends of the local link differ in their MTUs,
    /// they find that out as they would on a wire.
    #[inline]
    fn batch(&mut self, core: &mut Core, id: QpId) -> Result<u32> {
        let link = self.qps.link(id)?;
        let (mtu, peer) = (link.attributes.path_mtu, link.attributes.dest_qp.get());
        let local = link.route.is_some_and(|route| route.local) && !core.faults.wire.is_active();
        let other = self.qps.links.get(peer).and_then(Option::as_ref);
        if !local || other.is_none_or(|other| other.attributes.path_mtu != mtu) {
            return Ok(1);
        }
        let mut bytes = LOCAL_BYTES;
        for end in [id, peer] {
            bytes = bytes.min(core.qps.get(end)?.longest_burst(core.schedule.now));
        }
        Ok(bytes >> mtu.get().trailing_zeros())
    }

    #[inline]
    fn request(
        &mut self,
        core: &mut Core,
        id: QpId,
        route: Option<&Route>,
        budget: &mut Budget,
    ) -> Result {
        let limits = (self.window(), self.batch(core, id)?);
        while budget.is_left() {
            let (mut qp, link) = (core.qp(id)?, self.qps.link(id)?);
            let ready = |own: &&mut Requester| !qp.state.has_failed() && own.may_send(limits.0);
            let Some(requester) = link.requester.as_mut().filter(ready) else {
                break;
            };
            if requester.is_starved() && qp.state == State::Rts {
                qp.take_request()
                    .into_iter()
                    .for_each(|new| requester.push(new));
            }
            let (again, now) = (requester.is_repeating(), qp.schedule.now);
            let Some(mut packet) = requester.transmit(&mut qp, now, limits, gather) else {
                break;
            };
            // On a slow link, the usual run of packets between two ACKs outlasts the timeout.
            packet.ack_request |= qp.faults.wire.limits_rate() && packet.service.is_reliable();
            (qp.counters).add(
                Counter::RETRANSMITS,
                u64::from(again) * u64::from(packet.count),
            );
            budget.spend(&packet);
            let answered = match route {
                Some(route) => self.send(core, id, route, &packet)?,
                None => false,
            };
            if answered {
                self.respond(core, packet.qp, budget)?;
            } else if let Some(requester) = &mut self.qps.link(id)?.requester {
                requester.sent(&mut core.qp(id)?, now);
            }
        }
        Ok(())
    }

    /// Sends a QP's responses, as far as the budget goes. It gets a turn for the rest.
    #[inline]
    fn respond(&mut self, core: &mut Core, id: QpId, budget: &mut Budget) -> Result {
        let count = self.batch(core, id)?;
        loop {
            let (mut qp, link) = (core.qp(id)?, self.qps.link(id)?);
            let ready = |own: &&mut Responder| own.is_pending() && qp.is_connected();
            let Some(responder) = link.responder.as_mut().filter(ready) else {
                link.check(&mut qp);
                return Ok(());
            };
            if !budget.is_left() && !responder.owes_only_ack() {
                qp.wake();
                return Ok(());
            }
            if let Some(packet) = responder.transmit(&mut qp, count, gather) {
                budget.spend(&packet);
                if let Some(route) = link.route {
                    self.send(core, id, &route, &packet)?;
                }
            } else if responder.lacks_source() {
                return Ok(());
            }
        }
    }

    /// Sends the ACK that a batch of frames has called for. More than that waits for a turn.
    pub(super) fn acknowledge(&mut self, core: &mut Core, id: QpId) -> Result {
        if self.wire.admit(&mut core.qp(id)?) {
            let mut nothing = Budget::new(false, false);
            nothing.packets = 0;
            self.respond(core, id, &mut nothing)?;
        }
        Ok(())
    }

    /// Sends a packet whose payload has been gathered. Says whether a QP of this adapter has taken
    /// it, and has something to answer.
    #[inline]
    pub(super) fn send(
        &mut self,
        core: &mut Core,
        id: QpId,
        route: &Route,
        packet: &Packet,
    ) -> Result<bool> {
        core.counters.add(Counter::TX_PACKETS, packet.count.into());
        core.counters.add(Counter::TX_BYTES, packet.length.into());
        if core.journal.is_tracing() {
            explain::trace(&mut core.journal, Some(id), "sent", &route.envelope, packet);
        }
        self.carry(core, id, route, packet)
    }

    #[inline]
    pub(super) fn carry(
        &mut self,
        core: &mut Core,
        id: QpId,
        route: &Route,
        packet: &Packet,
    ) -> Result<bool> {
        if !route.local || core.faults.wire.is_active() {
            self.wire.send(&mut core.qp(id)?, route, packet);
            return Ok(false);
        }
        let arrival = Arrival {
            envelope: &route.envelope,
            packet,
            local: true,
            bytes: None,
        };
        Ok(self.qps.take(core, arrival))
    }
}
