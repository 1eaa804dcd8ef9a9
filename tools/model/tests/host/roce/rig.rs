// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two QPs that face each other, and a QP that faces the test.

use super::*;
use std::ops::{Deref, DerefMut};

/// The address of each side.
pub type Link = [&'static str; 2];

pub const WIRE: Link = [IPV4[0], IPV4[1]];
pub const WIRES: [Link; 2] = [WIRE, [IPV6[0], IPV6[1]]];
/// The wire and the local link.
pub const BOTH: [Link; 2] = [WIRE, [IPV4[0]; 2]];
pub const LINKS: [Link; 4] = [WIRES[0], WIRES[1], BOTH[1], [IPV6[0]; 2]];

pub struct Rig {
    pair: Pair,
    pub wire: Wire,
}

impl Deref for Rig {
    type Target = Pair;

    fn deref(&self) -> &Pair {
        &self.pair
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Pair {
        &mut self.pair
    }
}

impl Rig {
    /// With a new QP from `create` on each side. Their numbers differ.
    pub fn idle(link: Link, create: impl Fn(&mut Host) -> Qp) -> Self {
        println!("between {link:?}");
        let wire = Wire::new();
        let count = if link[0] == link[1] { 1 } else { 2 };
        let mut hosts = Vec::from_iter((0..count).map(|_| wire.host()));
        hosts[count - 1].qp();
        let qps = [0, count - 1].map(|index| create(&mut hosts[index]));
        let pair = Pair::of(wire.clone(), hosts, link.map(String::from), qps);
        Self { pair, wire }
    }

    /// With both QPs in RTS, and the attributes that `change` leaves.
    pub fn with(
        link: Link,
        service: QpType,
        change: impl Fn(QpAttributes) -> QpAttributes,
    ) -> Self {
        Self::idle(link, |host| host.qp_of(service)).activated(change)
    }

    pub fn new(link: Link, service: QpType) -> Self {
        Self::with(link, service, |usual| usual)
    }

    pub fn activate(&mut self, side: usize, change: impl Fn(QpAttributes) -> QpAttributes) {
        let usual = attributes_for(&self.ips[1 - side], self.qps[1 - side].handle);
        let (host, qp) = self.side(side);
        host.activate(qp, change(usual));
    }

    pub fn activated(mut self, change: impl Fn(QpAttributes) -> QpAttributes) -> Self {
        (0..2).for_each(|side| self.activate(side, &change));
        self
    }

    /// Lets all happen that needs no timer.
    pub fn settle(&mut self) {
        self.advance(MILLISECOND / 2);
    }

    pub fn poll(&mut self, side: usize) -> Vec<Completion> {
        self.settle();
        let (host, qp) = self.side(side);
        host.poll(qp.cq)
    }

    /// The status and `byte_len` of each completion.
    pub fn results(&mut self, side: usize) -> Vec<(Status, u32)> {
        Vec::from_iter(self.poll(side).iter().map(|c| (c.status, c.byte_len)))
    }

    /// Waits for so many completions, and gives all that there are by then.
    #[track_caller]
    pub fn await_all(&mut self, side: usize, count: usize) -> Vec<Completion> {
        let mut found = Vec::new();
        self.until(|pair| {
            let (host, qp) = pair.side(side);
            found.extend(host.poll(qp.cq));
            (found.len() >= count).then_some(())
        });
        found
    }

    /// Waits for requests to succeed with these lengths.
    #[track_caller]
    pub fn assert_done(&mut self, side: usize, lengths: &[u32]) {
        let found = self.await_all(side, lengths.len());
        let found = Vec::from_iter(found.iter().map(|c| (c.status, c.byte_len)));
        let expected = lengths.iter().map(|&length| (Status::OK, length));
        assert_eq!(found, Vec::from_iter(expected));
    }

    /// Posts a request on side 0, and waits for its completion.
    #[track_caller]
    pub fn run(&mut self, request: SendRequest, list: &[Sge]) -> Completion {
        let id = self.post(0, request, list);
        let found = self.await_all(0, 1);
        assert_eq!((found.len(), found[0].wr_id), (1, id));
        found[0]
    }

    pub fn state(&mut self, side: usize) -> QpState {
        let (host, qp) = self.side(side);
        host.state(qp)
    }

    pub fn move_to(&mut self, side: usize, state: QpState) {
        let (host, qp) = self.side(side);
        assert_eq!(host.move_to(qp, state), Ok(state));
    }

    /// The events about a side's QP. The others are dropped.
    pub fn events(&mut self, side: usize) -> Vec<EventId> {
        self.settle();
        let (host, qp) = self.side(side);
        host.events_of(qp)
    }

    pub fn counter(&mut self, side: usize, counter: Counter) -> u64 {
        self.host(side).counter(counter)
    }

    /// A request of side 0. If the QPs are UD, it is a datagram for the other.
    pub fn message(&self, kind: WrType) -> SendRequest {
        datagram(kind, path(&self.ips[1]), self.qps[1].handle, QKEY)
    }

    /// Posts such a send.
    pub fn send(&mut self, list: &[Sge]) {
        let request = self.message(WrType::SEND);
        self.post(0, request, list);
    }

    /// Posts a receive of `length` zeros.
    pub fn receive(&mut self, side: usize, length: usize) -> Region {
        let sink = self.host(side).blank(length);
        self.post_receive(side, &[sink.whole()]);
        sink
    }

    /// Has side 0 send, write or read the [`pattern`]. Returns where it is to arrive.
    pub fn start(&mut self, kind: WrType, length: u32) -> Transfer {
        let from = usize::from(kind.is_read());
        let source = self.host(from).filled(length as usize + 1).sge(0, length);
        let sink = self.host(1 - from).blank(length as usize + 1);
        if kind.is_send() || kind == WrType::RDMA_WRITE_IMM {
            self.post_receive(1, &[sink.whole()]);
        }
        match kind.is_read() {
            true => self.post(0, work_on(kind, source), &[sink.sge(0, length)]),
            false => self.post(0, work_on(kind, sink.whole()), &[source]),
        };
        Transfer(sink, length)
    }

    /// Empties the log, and gives the requests in it.
    pub fn requests(&mut self) -> Vec<Packet> {
        let mut log = self.wire.take();
        log.retain(|packet| !packet.is_response());
        log
    }
}

pub struct Transfer(pub Region, u32);

impl Transfer {
    #[track_caller]
    pub fn assert_arrived(&self) {
        self.0.area.assert_holds(0, &pattern(self.1 as usize));
    }
}

/// The opcode of each packet, and how far its PSN is beyond [`PSN`].
pub fn outline(packets: &[Packet]) -> Vec<(u8, u32)> {
    Vec::from_iter(packets.iter().map(|p| (p.opcode, p.psn.wrapping_sub(PSN))))
}

/// The same for acknowledgements, with the syndrome. ACKs may count credits or not.
#[track_caller]
pub fn verdicts(packets: &[Packet]) -> Vec<(u8, u32)> {
    assert!(packets.iter().all(|p| p.opcode == op::ACK), "{packets:?}");
    let verdict = |p: &Packet| (p.syndrome.max(syndrome::ACK), p.psn.wrapping_sub(PSN));
    packets.iter().map(verdict).collect()
}

/// A QP whose peer is the test, as QP [`Self::QP`] at the second address.
pub struct Peer {
    pub host: Host,
    pub qp: Qp,
    pub wire: Wire,
    link: Link,
}

impl Peer {
    pub const QP: u32 = 0xab_cdef;

    pub fn with(
        link: Link,
        service: QpType,
        change: impl Fn(QpAttributes) -> QpAttributes,
    ) -> Self {
        Self::of(link, |host| host.qp_of(service), change)
    }

    pub fn of(
        link: Link,
        create: impl FnOnce(&mut Host) -> Qp,
        change: impl Fn(QpAttributes) -> QpAttributes,
    ) -> Self {
        let wire = Wire::new();
        let mut host = wire.host();
        let qp = create(&mut host);
        host.activate(qp, change(attributes_for(link[1], Self::QP)));
        Self {
            host,
            qp,
            wire,
            link,
        }
    }

    pub fn new(service: QpType) -> Self {
        Self::with(WIRE, service, |usual| usual)
    }

    /// A packet for the QP, whose PSN is `n` beyond [`PSN`].
    pub fn packet(&self, opcode: u8, n: u32, payload: &[u8]) -> Packet {
        let mut packet = Packet {
            qp: self.qp.handle,
            psn: PSN.wrapping_add(n) & 0xff_ffff,
            qkey: QKEY,
            source_qp: Self::QP,
            syndrome: syndrome::ACK,
            payload: payload.into(),
            opcode,
            ..Packet::between(self.link[1], self.link[0])
        };
        packet.ack_request = !packet.is_response();
        packet
    }

    /// Such a packet that names memory.
    pub fn packet_on(&self, opcode: u8, n: u32, target: Sge, payload: &[u8]) -> Packet {
        Packet {
            key: target.stag.get(),
            address: target.address.get(),
            length: target.length.get(),
            ..self.packet(opcode, n, payload)
        }
    }

    /// Lets time pass, and gives what the adapter has sent.
    pub fn wait(&mut self, time: Duration) -> Vec<Packet> {
        self.wire
            .advance(std::slice::from_mut(&mut self.host), time);
        self.wire.take()
    }

    pub fn sent(&mut self) -> Vec<Packet> {
        self.wait(MILLISECOND / 2)
    }

    pub fn send_frame(&mut self, frame: Vec<u8>) -> Vec<Packet> {
        self.wire.deliver(0, frame);
        self.sent()
    }

    /// Gives what the adapter sends in return.
    pub fn send(&mut self, packet: Packet) -> Vec<Packet> {
        self.send_frame(packet.frame())
    }

    pub fn acknowledge(&mut self, syndrome: u8, n: u32) -> Vec<Packet> {
        self.send(with!(self.packet(op::ACK, n, &[]), syndrome = syndrome))
    }

    /// Posts a request, and gives what the adapter sends.
    pub fn post(&mut self, request: SendRequest, list: &[Sge]) -> Vec<Packet> {
        self.host.post(self.qp, request, list);
        self.sent()
    }

    pub fn receive(&mut self, length: usize) -> Region {
        let sink = self.host.blank(length);
        self.host.post_receive(self.qp, &[sink.whole()]);
        sink
    }

    pub fn results(&mut self) -> Vec<(Status, u32)> {
        self.host.results(self.qp)
    }

    pub fn state(&mut self) -> QpState {
        self.host.state(self.qp)
    }
}
