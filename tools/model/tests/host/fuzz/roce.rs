// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A peer that gets RoCE nearly right, on a simulated Ethernet. Most frames have a right ICRC.

use super::{world::World, Dice};
use crate::driver::{op::*, *};
use std::{collections::VecDeque, slice};

const PATH_MTU: u32 = 256;

struct Peer {
    wire: Wire,
    /// The adapter's address and its own.
    ips: [&'static str; 2],
    vlan: Option<u16>,
    /// The adapter's requests that have had no answer.
    asked: VecDeque<Packet>,
    /// No frame names it, so none may harm it.
    bystander: Qp,
    /// Of the XRC target's domain.
    srqs: [u32; 2],
    frames: u64,
}

impl Peer {
    /// Its own QP has the number of the adapter's.
    fn connect(&mut self, world: &mut World, qp: Qp, dice: &mut Dice) {
        world.reset(qp);
        let psn = dice.pick(&[PSN, 0xff_fffe]);
        let attributes = with!(
            attributes_for(self.ips[1], qp.handle),
            state = dice.pick(&[QpState::RTS, QpState::RTS, QpState::RTS, QpState::RTR]),
            path_mtu = PATH_MTU,
            sq_psn = psn,
            rq_psn = psn,
            ird = dice.pick(&[4, 4, 1, 0]),
            retry_count = dice.pick(&[7u8, 1]),
            rnr_retry = dice.pick(&[6u8, 1]),
        );
        world.host.activate(qp, attributes);
        self.asked.retain(|request| request.qp != qp.handle);
    }

    fn packet(&self, qp: u32, opcode: u8, psn: u32) -> Packet {
        Packet {
            vlan: self.vlan,
            qp,
            opcode,
            psn,
            qkey: QKEY,
            syndrome: syndrome::ACK,
            ..Packet::between(self.ips[1], self.ips[0])
        }
    }

    /// The packets of a message, with the opcodes for its first, middle, last and only one.
    fn cut(whole: Packet, length: u32, [first, middle, last, only]: [u8; 4]) -> Vec<Packet> {
        let count = length.div_ceil(PATH_MTU).clamp(1, 32);
        let packet = |n: u32| Packet {
            opcode: match (n == 0, n + 1 == count) {
                (true, true) => only,
                (true, false) => first,
                (false, false) => middle,
                (false, true) => last,
            },
            psn: whole.psn.wrapping_add(n),
            payload: vec![0xee; (length - n * PATH_MTU).min(PATH_MTU) as usize],
            ..whole.clone()
        };
        (0..count).map(packet).collect()
    }

    fn request(&self, world: &mut World, qp: Qp, dice: &mut Dice) -> Vec<Packet> {
        let expected = world.host.attributes(qp).attributes.rq_psn.get();
        let psn = expected.wrapping_add_signed(dice.pick(&[0, 0, 0, 0, 0, 0, 0, 1, -1, -2, -5]));
        let (piece, service) = (world.piece(dice), world.host.rings_of(qp).created.qp_type);
        let mut whole = Packet {
            key: piece.stag.get(),
            address: piece.address.get(),
            length: piece.length.get(),
            immediate: dice.pick(&world.keys[4..]),
            ack_request: dice.one_in(2),
            solicited: dice.one_in(4),
            placement: dice.pick(&[0x01, 0x02, 0x13]),
            srq: dice.pick(&self.srqs),
            ..self.packet(qp.handle, 0, psn)
        };
        let send = |last, only| [SEND_FIRST, SEND_MIDDLE, last, only];
        let write = |last, only| [WRITE_FIRST, WRITE_MIDDLE, last, only];
        let kinds = [
            send(SEND_LAST, SEND_ONLY),
            send(SEND_LAST_IMM, SEND_ONLY_IMM),
            write(WRITE_LAST, WRITE_ONLY),
            write(WRITE_LAST_IMM, WRITE_ONLY_IMM),
            [READ; 4],
            [READ; 4],
            [FETCH_ADD; 4],
            [COMPARE_SWAP; 4],
            send(SEND_LAST_INV, SEND_ONLY_INV),
            [FLUSH; 4],
            [ATOMIC_WRITE; 4],
        ];
        let (transport, reach) = match service {
            QpType::RC => (0, kinds.len()),
            QpType::XRC_TARGET => (XRC, kinds.len()),
            QpType::UC => (UC, 4),
            _ => (UD, 2),
        };
        if transport == UD && dice.one_in(3) {
            let Packet { to, to_mac, .. } =
                Packet::between(IP, GROUPS[usize::from(whole.to.is_ipv4())]);
            whole = with!(whole, to = to, to_mac = to_mac, qp = MULTICAST_QP);
        }
        let opcodes = dice.pick(&kinds[..reach]);
        if opcodes[0] == ATOMIC_WRITE {
            whole.length = 8;
        }
        let has_data = opcodes[0] < READ || opcodes[0] == ATOMIC_WRITE;
        let length = if has_data { whole.length } else { 0 };
        Self::cut(whole, length, opcodes.map(|opcode| transport | opcode))
    }

    fn answer(&self, request: &Packet, dice: &mut Dice) -> Vec<Packet> {
        let ack = self.packet(request.qp, ACK, request.psn);
        let refusals = [
            syndrome::RNR + 31,
            syndrome::SEQUENCE,
            syndrome::INVALID + dice.byte() % 4,
        ];
        // Now and then it answers another kind of request.
        let kind = match dice.one_in(8) {
            true => dice.pick(&[READ, FETCH_ADD, SEND_ONLY]),
            false => request.opcode,
        };
        match kind {
            _ if dice.one_in(4) => vec![with!(ack, syndrome = dice.pick(&refusals))],
            FLUSH | ATOMIC_WRITE => vec![with!(ack, opcode = READ_ONLY)],
            READ => Self::cut(
                ack,
                request.length,
                [READ_FIRST, READ_MIDDLE, READ_LAST, READ_ONLY],
            ),
            COMPARE_SWAP | FETCH_ADD => vec![with!(ack, opcode = ATOMIC_ACK)],
            _ => vec![ack],
        }
    }

    fn spoil(packet: &Packet, rarity: u32, dice: &mut Dice) -> Vec<u8> {
        let mut body = packet.body();
        if !dice.one_in(rarity.min(30)) {
            return packet.frame_around(&body);
        }
        let how = dice.within(0..8);
        match how {
            0 => body.resize(dice.below(body.len() + 16), 0),
            1 => body[0] = dice.byte(),
            2 => {
                let length = dice.below(64);
                body = dice.bytes(length);
            }
            3 | 4 => dice.damage(&mut body),
            _ => {}
        }
        let mut frame = packet.frame_around(&body);
        match how {
            5 => frame.truncate(dice.below(frame.len())),
            6 | 7 => dice.damage(&mut frame[12..]),
            _ => {}
        }
        if how != 7 {
            seal(&mut frame);
        }
        frame
    }

    /// Sends frames that arrive together. Each must be counted, or go to the guest.
    fn send(&mut self, world: &mut World, packets: &[Packet], dice: &mut Dice) {
        let before = self.accounted(&mut world.host);
        let mut sent = 0;
        for packet in packets {
            let frame = Self::spoil(packet, world.rarity, dice);
            let named =
                find_ip(&frame).and_then(|(ip, ipv4)| frame.get(ip + if ipv4 { 33 } else { 53 }..));
            let spares =
                !named.is_some_and(|qp| qp.starts_with(&self.bystander.handle.to_be_bytes()[1..]));
            if spares && !dice.one_in(32) {
                self.wire.deliver(0, frame);
                sent += 1;
            }
        }
        self.wait(&mut world.host, Duration::from_micros(1));
        assert!(
            self.accounted(&mut world.host) >= before + sent,
            "{packets:x?}"
        );
        self.frames += sent;
    }

    fn accounted(&self, h: &mut Host) -> u64 {
        let counters = verb!(h, RnicStats).unwrap().counters;
        let counted = [Counter::RX_PACKETS, Counter::DROPS]
            .map(|counter| counters[usize::from(counter.get())].get());
        counted.iter().sum::<u64>() + self.wire.lock().ports[0].passed.len() as u64
    }

    /// The wire checks the form of all that the adapter sends meanwhile.
    fn wait(&mut self, h: &mut Host, time: Duration) {
        self.wire.advance(slice::from_mut(h), time);
        let asks =
            |p: &Packet| p.opcode < UC && !p.is_response() && (p.ack_request || p.opcode >= READ);
        self.asked.extend(self.wire.take().into_iter().filter(asks));
    }
}

/// Returns the number of frames that it sent.
pub fn case(dice: &mut Dice) -> u64 {
    let wire = Wire::new();
    let mut world = World::new(wire.host(), dice);
    let family = dice.below(2);
    let (ips, h) = ([IPV6, IPV4][family], &mut world.host);
    let vlan = dice.one_in(4).then_some(5);
    let entry = h.adding_gid(family as u32, ips[0]);
    h.call(with!(entry, vlan = vlan.unwrap_or(NO_VLAN.get())))
        .unwrap();
    if dice.one_in(4) {
        wire.lock().room = 1;
        wire.lock().pace = Duration::from_micros(50);
    }
    let bystander = h.qp();
    h.activate(bystander, attributes_for(ips[1], 2));
    h.post_receive(bystander, &[]);
    let untouched = h.attributes(bystander).attributes;
    let (cq, request) = (
        h.cq(64),
        with!(h.qp_request(0), qp_type = QpType::XRC_TARGET),
    );
    let srqs = [(); 2].map(|()| h.srq_with(8, |srq| with!(srq, cq_handle = cq, xrc_domain = PD)));
    let (target, whole) = (h.create_qp(request), Sge::new(world.keys[0], VA, 5000));
    (0..16).for_each(|n| _ = h.post_shared(srqs[n % 2], &[whole]));
    // The world would take its entries for those of its own QPs.
    h.queues.cqs.remove(&cq);
    let mut peer = Peer {
        srqs,
        wire,
        ips: [ips[0], ips[1]],
        vlan,
        asked: VecDeque::new(),
        bystander,
        frames: 0,
    };
    for qp in [&world.qps[..], &[target]].concat() {
        let _ = world.host.join(qp, GROUPS[family]);
        peer.connect(&mut world, qp, dice);
    }

    let mut steps = dice.within(10..200);
    while steps > 0 && !dice.is_spent() {
        steps -= 1;
        let qp = if dice.one_in(6) {
            target
        } else {
            world.any_qp(dice)
        };
        let rings = world.host.rings_of(qp);
        let state = rings.send.state(&rings.region.area);
        let packets = match dice.within(0..32) {
            _ if state == QpState::ERROR && !dice.one_in(4) => {
                peer.connect(&mut world, qp, dice);
                continue;
            }
            _ if qp == target && dice.one_in(50) => {
                let _ = verb!(world.host, SrqDestroy, srq_handle = srqs[1]);
                continue;
            }
            _ if qp == target => peer.request(&mut world, qp, dice),
            0..=10 => peer.request(&mut world, qp, dice),
            11..=16 => match peer.asked.remove(dice.pick(&[0, 0, 0, 1])) {
                Some(request) => peer.answer(&request, dice),
                None => continue,
            },
            action => {
                match action {
                    17 => {
                        _ = world
                            .host
                            .move_to(qp, dice.pick(&[QpState::RTS, QpState::SQD]))
                    }
                    18 if dice.one_in(8) => _ = world.host.dealloc(dice.pick(&world.keys)),
                    19 | 20 => _ = world.drain(),
                    21 => peer.wait(&mut world.host, Duration::from_millis(dice.pick(&[1, 600]))),
                    22 | 23 => world.page(dice),
                    _ => world.post(qp, dice),
                }
                peer.wait(&mut world.host, Duration::from_micros(1));
                continue;
            }
        };
        peer.send(&mut world, &packets, dice);
    }

    let h = &mut world.host;
    assert_eq!(h.attributes(bystander).attributes, untouched);
    assert_eq!(h.rings_of(bystander).receive.ledger.outstanding(), 1);
    assert_eq!(
        (h.results(bystander), peer.wire.lock().spoiled),
        (vec![], 0)
    );
    for qp in [bystander, target] {
        h.move_to(qp, QpState::IDLE).unwrap();
    }
    world.finish();
    peer.frames
}
