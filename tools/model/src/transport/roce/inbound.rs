// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Packets that arrive, from the port or by the local link.

use super::{explain, gids::is_multicast, held::Way, service, wire, Qps, Roce};
use crate::{
    core::Core,
    journal::words,
    qp::{QpView, State},
    schedule::Timer,
    QpId, Result,
};
use rnic_roce::{
    Body, Discard, Envelope, Frame, Malformed, Packet, Responder, Service, MULTICAST_QP,
};
use rnic_transport::{Buffer, QueuePair as _, Violation};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, QpType},
};
use std::time::Duration;

const RELEASE_BYTES: usize = 192 << 10;

/// Whether a QP of this type takes such packets.
#[inline]
pub fn serves(kind: QpType, packet: &Packet) -> bool {
    service(kind) == packet.service && (kind != QpType::XRC_INITIATOR || packet.body.is_response())
}

/// A packet, and where its payload is.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub envelope: &'a Envelope,
    pub packet: &'a Packet,
    pub local: bool,
    /// `None` if the sender, a QP of this adapter, has just gathered it.
    pub bytes: Option<&'a [u8]>,
}

impl Arrival<'_> {
    /// Copies the payload to a buffer of the receiver.
    #[inline]
    pub fn place(&self, qp: &mut QpView<'_>, buffer: Buffer, offset: u64) -> Result<(), Violation> {
        if let Some(bytes) = self.bytes {
            return qp.write(buffer, offset, bytes);
        }
        qp.gather(buffer, offset, self.packet.length, self.packet.length)?;
        let target = qp.memory.dma.spans(match buffer {
            Buffer::Sink(_) => &qp.memory.local,
            _ => &qp.memory.remote,
        });
        target.copy_from(&wire::payload(qp, self.packet));
        Ok(())
    }
}

impl Roce {
    pub fn poll(&mut self, core: &mut Core) -> Result<bool> {
        self.polled = Some(core.schedule.now);
        let (qps, answering, held) = (&mut self.qps, &mut self.answering, &mut self.wire.held);
        let (deaf, mut heard) = (self.wire.link_down || core.faults.link_down, false);
        let mut claim = |bytes: &[u8]| {
            let frame = Frame::recognise(bytes).filter(|frame| qps.wants(&frame.envelope));
            if let Some(frame) = frame.as_ref().filter(|_| !deaf) {
                heard = true;
                if core.faults.wire.is_active() && held.intercept(core, frame, bytes) {
                    return true;
                }
                let owing = qps.take_frame(core, frame, false);
                answering.extend(owing.filter(|id| answering.last() != Some(id)));
            }
            frame.is_some()
        };
        self.wire.port.flush();
        let moved = self.wire.port.poll(Some(&mut claim)) | self.release_held(core);
        // ACKs leave in the step of their completions, or a consumer could destroy the QP first.
        if !self.answering.is_empty() {
            while let Some(id) = self.answering.pop() {
                self.acknowledge(core, id)?;
            }
            self.wire.port.flush();
        }
        if let Some(due) = self.wire.held.deadline() {
            // A timer that is due already would expire again and again within the step.
            let soon = core.schedule.now + Duration::from_nanos(1);
            core.schedule.start(Timer::Held, due.max(soon));
        } else {
            core.faults.wire.rest();
        }
        self.wire.polled(&mut core.schedule, heard);
        Ok(moved)
    }

    /// Lets a batch of the frames that a bad network has held back go on.
    #[inline]
    fn release_held(&mut self, core: &mut Core) -> bool {
        let mut released = 0;
        while released < RELEASE_BYTES {
            let Some((way, bytes)) = self.wire.held.pop(core) else {
                break;
            };
            released += bytes.len();
            if way != Way::Out {
                let frame = Frame::recognise(&bytes);
                let take = |frame| self.qps.take_frame(core, &frame, way == Way::Local);
                self.answering.extend(frame.and_then(take));
            } else if !self.wire.is_dead(&core.faults) {
                self.wire
                    .port
                    .send(bytes.len(), &mut |frame| frame.copy_from_slice(&bytes));
            }
        }
        if released > 0 {
            self.wire.port.flush();
        }
        released > 0
    }
}

impl Qps {
    fn wants(&self, frame: &Envelope) -> bool {
        let joined = || !self.groups.members(frame.destination).is_empty();
        self.gids.accepts(frame) || (joined() && self.gids.hears(frame))
    }

    fn take_frame(&mut self, core: &mut Core, frame: &Frame<'_>, local: bool) -> Option<QpId> {
        let (mut packet, bytes) = match frame.open() {
            Ok(opened) => opened,
            Err(flaw) => {
                explain::malformed(&mut core.journal, &frame.envelope, flaw);
                (core.counters).add(Counter::CRC_ERRORS, (flaw == Malformed::Icrc).into());
                core.counters.add(Counter::DROPS, 1);
                return None;
            }
        };
        packet.ack_request |= core.faults.wire.limits_rate();
        let arrival = Arrival {
            envelope: &frame.envelope,
            packet: &packet,
            local,
            bytes: Some(bytes),
        };
        self.take(core, arrival).then_some(packet.qp)
    }

    /// Serves a packet, and says whether its QP has something to answer.
    #[inline]
    pub(super) fn take(&mut self, core: &mut Core, arrival: Arrival<'_>) -> bool {
        let (packet, group) = (arrival.packet, arrival.envelope.destination);
        core.counters.add(Counter::RX_PACKETS, packet.count.into());
        if !is_multicast(group) {
            return self.give(core, packet.qp, arrival);
        }
        if packet.qp != MULTICAST_QP || packet.service != Service::Ud {
            core.counters.add(Counter::DROPS, 1);
            let text = words!(
                "dropped a packet for group {}: it is no multicast datagram",
                group.to_canonical()
            );
            core.journal.dropped(None, "group", text);
            return false;
        }
        for index in 0..self.groups.members(group).len() {
            self.give(core, self.groups.members(group)[index], arrival);
        }
        false
    }

    #[inline]
    fn give(&mut self, core: &mut Core, id: QpId, arrival: Arrival<'_>) -> bool {
        let (packet, mut pending) = (arrival.packet, false);
        if core.journal.is_tracing() {
            let track = core.qp(id).is_ok().then_some(id);
            explain::trace(
                &mut core.journal,
                track,
                "received",
                arrival.envelope,
                packet,
            );
        }
        let qp = core.qp(id).ok();
        let qp = qp.filter(|qp| qp.is_connected() && serves(qp.kind, packet));
        let outcome = qp.ok_or(Discard::Invalid).and_then(|mut qp| {
            let link = self.link(id).or(Err(Discard::Invalid))?;
            if let Body::Datagram { .. } = packet.body {
                return link.take_datagram(&mut qp, arrival);
            }
            let outcome = link.take_packet(&mut qp, arrival);
            link.check(&mut qp);
            pending = link.responder.as_ref().is_some_and(Responder::is_pending);
            outcome
        });
        let Err(discard) = outcome else {
            core.counters.add(Counter::RX_BYTES, packet.length.into());
            return pending;
        };
        self.explain(core, id, &arrival, discard);
        let counter = match discard {
            Discard::OutOfSequence => Counter::OUT_OF_SEQUENCE,
            Discard::Duplicate => Counter::DUPLICATES,
            // The sender is told to try again.
            Discard::Refused(Violation::NoReceive | Violation::Absent) if pending => return true,
            _ => Counter::DROPS,
        };
        core.counters.add(counter, packet.count.into());
        pending
    }
}

impl super::Link {
    #[inline]
    pub(super) fn is_from_peer(&self, arrival: &Arrival<'_>) -> bool {
        self.route.as_ref().is_some_and(|route| {
            let (to, from) = (&route.envelope, arrival.envelope);
            (to.source, to.destination) == (from.destination, from.source)
                && route.local == arrival.local
                && (route.local || to.vlan_id() == from.vlan_id())
        })
    }

    /// Serves a packet for a connected QP.
    #[inline]
    fn take_packet(&mut self, qp: &mut QpView<'_>, arrival: Arrival<'_>) -> Result<(), Discard> {
        let packet = arrival.packet;
        if !self.is_from_peer(&arrival) {
            return Err(Discard::Invalid);
        }
        let place = |qp: &mut QpView<'_>, buffer, offset, _| arrival.place(qp, buffer, offset);
        if packet.body.is_response() {
            let requester = self.requester.as_mut().ok_or(Discard::Invalid)?;
            qp.wake();
            return requester.receive(qp, qp.schedule.now, packet, place);
        }
        if qp.state == State::Rtr && !std::mem::replace(&mut self.established, true) {
            qp.raise(EventId::QP_COMM_ESTABLISHED);
        }
        let responder = self.responder.as_mut().ok_or(Discard::Invalid)?;
        let outcome = responder.receive(qp, packet, place);
        match outcome {
            Err(Discard::Refused(Violation::NoReceive | Violation::Absent))
                if packet.service.is_reliable() => {}
            Err(Discard::Refused(why)) => {
                qp.explain_refusal(why, arrival.envelope.source.to_canonical())
            }
            _ => {}
        }
        if outcome.is_err() && packet.service == Service::Uc {
            qp.rewind_receive();
        }
        outcome
    }
}
