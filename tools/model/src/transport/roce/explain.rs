// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Packets in the trace, and why one was dropped.

use super::{
    inbound::{serves, Arrival},
    Link, Qps,
};
use crate::{
    core::Core,
    journal::{words, Journal, Phase},
    transitions::state_name,
    QpId,
};
use rnic_roce::{Body, Discard, Envelope, Malformed, Packet, Service, Syndrome};
use rnic_transport::Violation;
use serde_json::json;
use std::fmt::{self, Display};

fn name(packet: &Packet) -> &'static str {
    match packet.body {
        Body::Send { .. } => "SEND",
        Body::Write { .. } => "RDMA WRITE",
        Body::Read(_) => "RDMA READ",
        Body::Atomic { .. } => "atomic",
        Body::Flush { .. } => "FLUSH",
        Body::AtomicWrite(..) => "ATOMIC WRITE",
        Body::Datagram { .. } => "datagram",
        Body::ReadResponse { .. } => "read response",
        Body::AtomicAck { .. } => "atomic response",
        Body::Ack {
            syndrome: Syndrome::Ack,
            ..
        } => "ACK",
        Body::Ack {
            syndrome: Syndrome::Rnr(_),
            ..
        } => "RNR NAK",
        Body::Ack { .. } => "NAK",
        Body::Unsupported => "unknown",
    }
}

/// Such as "SEND packet with PSN 0x12".
pub struct Named<'a>(pub &'a Packet);

impl Display for Named<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} packet with PSN {:#x}",
            name(self.0),
            self.0.psn.get()
        )
    }
}

/// `way` is "sent" or "received".
#[cold]
pub fn trace(
    journal: &mut Journal,
    id: Option<QpId>,
    way: &str,
    envelope: &Envelope,
    packet: &Packet,
) {
    journal.trace(
        id,
        Phase::Instant,
        &format!("{way} {}", name(packet)),
        || {
            json!({
                "from": envelope.source.to_canonical().to_string(),
                "to": envelope.destination.to_canonical().to_string(),
                "dest_qp": packet.qp,
                "psn": packet.psn.get(),
                "bytes": packet.length,
                "packets": packet.count,
            })
        },
    );
}

#[cold]
pub fn malformed(journal: &mut Journal, envelope: &Envelope, flaw: Malformed) {
    let why = match flaw {
        Malformed::Length => "its IP or UDP length does not fit",
        Malformed::Icrc => "its ICRC is wrong",
        Malformed::Headers => "its transport headers are malformed",
    };
    let from = envelope.source.to_canonical();
    journal.dropped(
        None,
        why,
        format_args!("dropped a packet from {from}: {why}"),
    );
}

impl Link {
    /// Why a packet makes no sense, with a topic for its repeats.
    fn objection(&self, id: QpId, arrival: &Arrival<'_>) -> (&'static str, String) {
        let (packet, from) = (arrival.packet, arrival.envelope);
        let mtu = self.attributes.path_mtu.get();
        let peer = self.route.map(|route| route.envelope.destination);
        match packet.body {
            Body::Datagram { qkey, .. } if qkey != self.qkey(id) => (
                "qkey",
                format!(
                    "its Q_Key is {qkey:#x}, and the QP's is {:#x}",
                    self.qkey(id)
                ),
            ),
            Body::Datagram { .. } => ("length", "it is longer than 4096 bytes".into()),
            _ if !self.is_from_peer(arrival) => match peer {
                Some(peer) if peer != from.source => {
                    ("peer", format!("the QP's peer is {}", peer.to_canonical()))
                }
                _ => ("peer", "it is not for the QP's source GID and VLAN".into()),
            },
            _ if packet.body.is_response() => {
                ("response", "it fits no request that is outstanding".into())
            }
            Body::Send { last, .. } | Body::Write { last, .. }
                if packet.length > mtu * packet.count
                    || (!last && packet.length < mtu * packet.count) =>
            {
                (
                    "mtu",
                    format!(
                        "it has {} bytes, and the QP's path MTU is {mtu}",
                        packet.length
                    ),
                )
            }
            _ => (
                "order",
                "it does not fit the message under way, or follows one that was refused".into(),
            ),
        }
    }
}

impl Qps {
    /// Says why a packet for QP `id` had no effect. A refusal has been explained where it was made.
    #[cold]
    pub(super) fn explain(
        &self,
        core: &mut Core,
        id: QpId,
        arrival: &Arrival<'_>,
        discard: Discard,
    ) {
        let (packet, from) = (arrival.packet, arrival.envelope.source.to_canonical());
        let what = Named(packet);
        let Ok(qp) = core.qp(id) else {
            let text = words!("dropped the {what} from {from}: there is no QP {id}");
            return core.journal.dropped(None, "no QP", text);
        };
        let link = self.links.get(id).and_then(Option::as_deref);
        let expected = link.map_or(0, |link| link.current().rq_psn.get());
        let (topic, why) = match (discard, link.filter(|_| qp.is_connected())) {
            (Discard::Refused(Violation::NoReceive), _) if packet.service.is_reliable() => (
                "rnr",
                "no receive was posted, so the sender is told to wait".into(),
            ),
            (Discard::Refused(Violation::Absent), _) if packet.service.is_reliable() => (
                "page",
                "its memory is being paged in, so it has to come again".into(),
            ),
            (Discard::Refused(_), _) => return,
            (Discard::Duplicate, _) if packet.body.is_response() => {
                ("old", "it is out of date".into())
            }
            (Discard::OutOfSequence, _) if packet.body.is_response() => {
                ("gap", "a response before it is missing".into())
            }
            (Discard::Duplicate, _) => (
                "old",
                format!("it is behind the expected PSN {expected:#x}"),
            ),
            (Discard::OutOfSequence, _) => ("gap", format!("the QP expects PSN {expected:#x}")),
            (_, None) => (
                "state",
                format!("the QP is in {}", state_name(qp.state.into())),
            ),
            _ if !serves(qp.kind, packet) => ("type", format!("the QP's type is {:?}", qp.kind)),
            (_, Some(link)) => link.objection(id, arrival),
        };
        let text = words!("dropped the {what} from {from}: {why}");
        match (topic, packet.service) {
            // These end the connection.
            ("mtu" | "order", Service::Rc | Service::Xrc)
                if !qp.journal.labels.of(id).explained =>
            {
                qp.journal.failure(id, text)
            }
            _ => qp.journal.dropped(Some(id), topic, text),
        }
    }
}
