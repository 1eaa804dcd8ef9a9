// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UD: messages of one packet, each with its own destination.

use super::{
    gids::{is_multicast, Route},
    inbound::Arrival,
    Link, Roce,
};
use crate::{
    core::Core,
    journal::words,
    qp::{QpView, State, BATCH, GSI_QP},
    QpId, Result,
};
use rnic_roce::{Body, Discard, Packet, Psn, Service, MULTICAST_QP};
use rnic_transport::{Buffer, Delivery, QueuePair as _, Request, Violation};
use rnic_wr::{
    cmd::Counter,
    codes::EventId,
    status::Status,
    work::{Received, GRH_BYTES},
};

/// Only the host's privileged users can give a QP a Q_Key with this bit, and a request cannot
/// name one. That keeps the others from forging the connection manager's messages.
const CONTROLLED_QKEY: u32 = 1 << 31;
const GSI_QKEY: u32 = 0x8001_0000;

/// A turn ends when this many bytes have been copied.
const TURN_BYTES: u32 = 192 << 10;

impl Link {
    pub(super) fn qkey(&self, id: QpId) -> u32 {
        match id {
            GSI_QP => GSI_QKEY,
            _ => self.attributes.qkey.get(),
        }
    }

    /// A datagram that is dropped leaves its receive for the next.
    pub(super) fn take_datagram(
        &self,
        qp: &mut QpView<'_>,
        arrival: Arrival<'_>,
    ) -> Result<(), Discard> {
        let (packet, envelope) = (arrival.packet, arrival.envelope);
        let (source_qp, immediate) = match packet.body {
            Body::Datagram {
                qkey,
                source_qp,
                immediate,
            } if qkey == self.qkey(qp.id()) && packet.length <= 4096 => (source_qp, immediate),
            _ => return Err(Discard::Invalid),
        };
        let delivery = Delivery {
            length: GRH_BYTES + packet.length,
            solicited: packet.solicited,
            immediate,
            ..Delivery::default()
        };
        // The payload goes last, since programs poll its last bytes.
        let delivered = (qp.check(Buffer::Receive, 0, delivery.length))
            .and_then(|()| qp.write(Buffer::Receive, 0, &envelope.grh(packet)))
            .and_then(|()| arrival.place(qp, Buffer::Receive, GRH_BYTES.into()))
            .and_then(|()| {
                qp.complete_receive(delivery, |cqe| {
                    cqe.source_qp.set(source_qp);
                    cqe.vlan.set(envelope.vlan.unwrap_or(0));
                    cqe.received |= Received::DATAGRAM
                        | Received::IPV4.when(envelope.is_ipv4())
                        | Received::VLAN.when(envelope.vlan_id().is_some());
                })
            });
        if let Err(violation) = delivered {
            qp.explain_refusal(violation, envelope.source.to_canonical());
        }
        match delivered {
            Ok(()) => {}
            Err(Violation::NoReceive | Violation::TooLong | Violation::Absent) => {
                qp.rewind_receive()
            }
            Err(_) => qp.fail(EventId::QP_LOCAL_CATASTROPHIC_ERROR),
        }
        delivered.map_err(Discard::Refused)
    }
}

impl Roce {
    /// Sends for a turn. Gives the bytes that it has copied, if there was a request.
    pub(super) fn send_datagrams(&mut self, core: &mut Core, id: QpId) -> Result<Option<u32>> {
        let mut copied = None;
        for _ in 0..BATCH {
            let mut qp = core.qp(id)?;
            if qp.state != State::Rts || copied >= Some(TURN_BYTES) {
                break;
            }
            let Some(request) = qp.take_request() else {
                break;
            };
            let Request { wqe, length, .. } = request;
            let gathered = match length <= self.mtu {
                true => qp.gather(Buffer::Source(wqe), 0, length, length).map(drop),
                false => {
                    qp.blame(Some(wqe), Status::TOTAL_LENGTH_TOO_BIG);
                    qp.fail_send();
                    Err(Violation::Local)
                }
            };
            if gathered == Err(Violation::Absent) {
                qp.put_back();
                break;
            }
            let prepared = gathered.map_or(Ok(None), |()| self.prepare(&mut qp, &request))?;
            let copies = match prepared {
                Some((packet, route)) => self.send_datagram(core, id, &packet, route)?,
                None => 0,
            };
            core.qp(id)?.complete(request.wqe);
            copied = Some(copied.unwrap_or(0) + copies * request.length);
        }
        Ok(copied)
    }

    /// Gives `None` if the request has no route, and so is lost.
    fn prepare(
        &mut self,
        qp: &mut QpView<'_>,
        request: &Request,
    ) -> Result<Option<(Packet, Route)>> {
        let Request { wqe, length, .. } = *request;
        let to = qp.destination(wqe).ok_or(Status::INVALID_WQE)?;
        let Some(route) = self.qps.gids.route(&to.path, (qp.id(), to.qp)) else {
            qp.counters.add(Counter::DROPS, 1);
            let index = to.path.gid_index;
            let text =
                words!("dropped its datagram: GID {index} is missing, or of another IP version");
            qp.journal.dropped(Some(qp.qp.id()), "route", text);
            return Ok(None);
        };
        let link = self.qps.link(qp.id())?;
        let psn = Psn::new(link.attributes.sq_psn.get());
        link.attributes.sq_psn.set((psn + 1).get());
        let body = Body::Datagram {
            qkey: match to.qkey & CONTROLLED_QKEY {
                0 => to.qkey,
                _ => link.qkey(qp.id()),
            },
            source_qp: qp.id(),
            immediate: request.immediate,
        };
        let packet = Packet {
            solicited: request.solicited,
            length,
            ..Packet::new(Service::Ud, to.qp, psn, body)
        };
        Ok(Some((packet, route)))
    }

    /// Says how many copies it has made.
    fn send_datagram(
        &mut self,
        core: &mut Core,
        id: QpId,
        packet: &Packet,
        route: Route,
    ) -> Result<u32> {
        self.send(core, id, &route, packet)?;
        let group = route.envelope.destination;
        let members = match is_multicast(group) && packet.qp == MULTICAST_QP {
            true => self.qps.groups.members(group).len() as u32,
            false => 0,
        };
        if members > 0 {
            self.carry(
                core,
                id,
                &Route {
                    local: true,
                    ..route
                },
                packet,
            )?;
        }
        Ok(1 + members)
    }
}
