// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is in the frames that an adapter sends, and which frames it takes.

use super::*;
use op::*;

/// The tests' own ICRC is the measure of the adapter's, so it is held against a real card's.
#[test]
fn the_icrc_is_that_of_a_connectx_4() {
    let notice = Packet {
        from: [10, 0, 17, 1].into(),
        to: [10, 0, 18, 1].into(),
        class: 0xc2,
        id: 0x718c,
        from_port: 0,
        opcode: 0x81,
        congestion: 0x40,
        qp: 0x118,
        payload: vec![0; 16],
        ..Packet::default()
    };
    assert!(notice.frame().ends_with(&[0x82, 0xfd, 0x00, 0x2a]));
}

#[test]
fn a_frame_has_the_fields_of_its_path() {
    for (link, service) in each(WIRES, [QpType::RC, QpType::UC, QpType::UD]) {
        let way = with!(
            path(link[1]),
            traffic_class = 0x68u8,
            flow_label = 0xfff1_2345,
            hop_limit = 9u8
        );
        let mut p = Peer::with(link, service, |a| with!(a, path = way));
        let source = p.host.filled(5).whole();
        let request = datagram(WrType::SEND_IMM, way, Peer::QP, 77);
        let [sent] = &p.post(with!(request, immediate = [1, 2, 3, 4]), &[source])[..] else {
            panic!("not one packet");
        };
        let datagram = u32::from(service.is_datagram());
        let expected = Packet {
            class: 0x68,
            flow: if link == WIRE { 0 } else { 0x1_2345 },
            hops: 9,
            id: sent.id,
            from_port: sent.from_port | 0xc000,
            checksum: sent.checksum,
            opcode: SEND_ONLY_IMM | [0, UC, UD][service.get() as usize],
            migrated: sent.migrated,
            qp: Peer::QP,
            ack_request: service == QpType::RC,
            psn: PSN,
            qkey: datagram * 77,
            source_qp: datagram * p.qp.handle,
            immediate: 0x0102_0304,
            payload: pattern(5),
            ..Packet::between(link[0], link[1])
        };
        assert_eq!(*sent, expected);
        assert_eq!(p.wire.lock().spoiled, 0);
    }
}

#[test]
fn each_request_has_its_opcodes_and_headers() {
    let mut p = Peer::new(QpType::RC);
    let (source, target) = (
        p.host.filled(2049),
        Sge::new(0x0102_0304, 0x1122_3344_5566_7788, 0),
    );
    let mut psn = 0;
    for (kind, [first, middle, last, only]) in [
        (
            WrType::SEND,
            [SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY],
        ),
        (
            WrType::SEND_IMM,
            [SEND_FIRST, SEND_MIDDLE, SEND_LAST_IMM, SEND_ONLY_IMM],
        ),
        (
            WrType::SEND_SE_INV,
            [SEND_FIRST, SEND_MIDDLE, SEND_LAST_INV, SEND_ONLY_INV],
        ),
        (
            WrType::RDMA_WRITE,
            [WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY],
        ),
        (
            WrType::RDMA_WRITE_IMM,
            [WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST_IMM, WRITE_ONLY_IMM],
        ),
    ] {
        for (length, opcodes) in [(1024, &[only][..]), (2049, &[first, middle, last])] {
            let request = with!(work_on(kind, target), immediate = [1, 2, 3, 4]);
            let sent = p.post(request, &[source.sge(0, length)]);
            assert_eq!(
                outline(&sent),
                Vec::from_iter(opcodes.iter().copied().zip(psn..))
            );
            psn += opcodes.len() as u32;
            assert!(sent
                .iter()
                .map(|p| &p.payload)
                .eq(pattern(length as usize).chunks(1024)));
            let (end, rest) = sent.split_last().unwrap();
            assert!(end.ack_request && rest.iter().all(|p| !p.solicited));
            assert_eq!(end.solicited, kind == WrType::SEND_SE_INV);
            let plain = matches!(kind, WrType::SEND | WrType::RDMA_WRITE);
            assert_eq!(end.immediate, if plain { 0 } else { 0x0102_0304 });
            if kind.is_write() {
                assert_eq!(
                    Sge::new(sent[0].key, sent[0].address, sent[0].length - length),
                    target
                );
            }
        }
    }
    for (kind, opcode) in [
        (WrType::COMPARE_SWAP, COMPARE_SWAP),
        (WrType::FETCH_ADD, FETCH_ADD),
    ] {
        let request = with!(work_on(kind, target), operand = 5, argument = 6);
        let sent = &p.post(request, &[source.sge(0, 8)])[0];
        assert_eq!((sent.opcode, sent.operand), (opcode, 5));
        assert!(sent.compare == 6 || kind == WrType::FETCH_ADD);
        assert_eq!(Sge::new(sent.key, sent.address, 0), target);
    }
}

#[test]
fn a_limited_member_of_the_partition_and_a_tag_with_only_a_priority_will_do() {
    let mut p = Peer::new(QpType::RC);
    let limited = with!(p.packet(WRITE_ONLY, 0, &[]), pkey = 0x7fffu16);
    assert_eq!(verdicts(&p.send(limited)), [(syndrome::ACK, 0)]);
    let tagged = with!(p.packet(WRITE_ONLY, 1, &[]), vlan = Some(0x6000u16));
    assert_eq!(verdicts(&p.send(tagged)), [(syndrome::ACK, 1)]);
}

#[test]
fn any_id_source_port_and_udp_checksum_will_do() {
    for link in WIRES {
        let mut p = Peer::with(link, QpType::RC, |a| a);
        for (n, (from_port, checksum)) in (0..).zip(each([0, 4791, 0xffff], [false, true])) {
            let packet = Packet {
                id: from_port,
                fragment: 0x4000 * u16::from(checksum),
                from_port,
                checksum,
                ..p.packet(WRITE_ONLY, n, &[])
            };
            // A link may add padding, or leave its own CRC.
            let frame = [packet.frame(), vec![0xee; n as usize]].concat();
            assert_eq!(verdicts(&p.send_frame(frame)), [(syndrome::ACK, n)]);
        }
    }
}

/// Sends a frame that must have no effect. Returns how often it was counted, and passed on.
#[track_caller]
fn fate(p: &mut Peer, frame: Vec<u8>) -> (u64, usize) {
    let before = p.host.counter(Counter::DROPS);
    assert_eq!(p.send_frame(frame.clone()), [], "{frame:x?}");
    assert_eq!(
        (p.results(), p.state()),
        (vec![], QpState::RTS),
        "{frame:x?}"
    );
    let passed = std::mem::take(&mut p.wire.lock().ports[0].passed);
    assert!(passed.iter().all(|own| *own == frame));
    (p.host.counter(Counter::DROPS) - before, passed.len())
}

#[test]
fn a_bad_packet_is_dropped_and_counted() {
    for link in WIRES {
        let mut p = Peer::with(link, QpType::RC, |a| a);
        let (idle, datagrams) = (p.host.qp(), p.host.datagram_qp(QpType::UD, QKEY));
        p.host.post_receive(datagrams, &[]);
        p.receive(8);
        let good = p.packet(SEND_ONLY, 0, &[1; 8]);
        let stranger = if link == WIRE { IPV4[2] } else { IPV6[2] };
        let mut bad = vec![
            with!(good.clone(), version = 1u8),
            with!(good.clone(), pkey = 0x8001u16),
            with!(good.clone(), from = Packet::between(stranger, link[0]).from),
        ];
        let qps = [
            0,
            1,
            idle.handle,
            datagrams.handle,
            999,
            MAX_QPS + 2,
            MULTICAST_QP,
        ];
        bad.extend(qps.map(|qp| with!(good.clone(), qp = qp)));
        let opcodes = [UC | SEND_ONLY, 0x44, UD | SEND_ONLY, 0x81, 0xa4, 0xff];
        bad.extend(opcodes.map(|opcode| with!(good.clone(), opcode = opcode)));
        for packet in bad {
            assert_eq!(fate(&mut p, packet.frame()), (1, 0), "{packet:x?}");
        }

        // Headers that are cut short, and more padding than payload.
        let write = p.packet(WRITE_ONLY_IMM, 0, &[]).body();
        let padded = p.packet(SEND_ONLY, 0, &[1]).body();
        for body in (0..write.len()).map(|n| &write[..n]).chain([&padded[..12]]) {
            assert_eq!(fate(&mut p, good.frame_around(body)), (1, 0), "{body:x?}");
        }
        assert_eq!(
            (p.host.events(), p.host.results(datagrams)),
            (vec![], vec![])
        );
        assert_eq!(verdicts(&p.send(good)), [(syndrome::ACK, 0)]);
    }
}

#[test]
fn no_frame_that_is_cut_or_has_a_covered_bit_flipped_is_taken() {
    for link in WIRES {
        let mut p = Peer::with(link, QpType::RC, |a| a);
        p.receive(8);
        let good = p.packet(SEND_ONLY, 0, &[1; 7]).frame();
        let (udp, free) = match link {
            WIRE => (34, [15, 22, 24, 25]),
            _ => (54, [15, 16, 17, 21]),
        };
        for at in 0..good.len() {
            let (counted, passed) = fate(&mut p, good[..at].to_vec());
            assert_eq!(counted + passed as u64, 1, "cut at {at}");
            if at >= 12 && !free.contains(&at) && ![udp + 6, udp + 7, udp + 12].contains(&at) {
                let mut frame = good.clone();
                frame[at] ^= 0x10;
                let (counted, passed) = fate(&mut p, frame);
                assert_eq!(counted + passed as u64, 1, "flipped at {at}");
            }
        }
        assert_eq!(verdicts(&p.send_frame(good)), [(syndrome::ACK, 0)]);
    }
}

#[test]
fn frames_that_are_not_the_adapters_go_to_the_guest() {
    for link in WIRES {
        let mut p = Peer::with(link, QpType::RC, |a| a);
        p.receive(8);
        let good = p.packet(SEND_ONLY, 0, &[1; 8]);
        let other = Packet::between(link[1], if link == WIRE { IPV4[2] } else { IPV6[2] });
        let (mut arp, mut tcp) = (good.frame(), good.frame());
        arp[12..14].copy_from_slice(&[0x08, 0x06]);
        tcp[if link == WIRE { 23 } else { 20 }] = 6;
        seal(&mut tcp);
        for frame in [
            arp,
            tcp,
            with!(good.clone(), to_port = ROCE_PORT + 1).frame(),
            with!(good.clone(), to = other.to).frame(),
        ] {
            assert_eq!(fate(&mut p, frame), (0, 1));
        }
    }
}

#[test]
fn a_fragment_is_not_taken_for_a_packet() {
    let mut p = Peer::new(QpType::RC);
    p.receive(8);
    for fragment in [0x2000u16, 0x0001] {
        let frame = with!(p.packet(SEND_ONLY, 0, &[1; 8]), fragment = fragment).frame();
        let (counted, passed) = fate(&mut p, frame);
        assert_eq!(counted + passed as u64, 1);
    }
}
