// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UD QPs, and the one with number 1.

use super::*;

const GRH: usize = GRH_BYTES as usize;

/// Checks the header before a datagram of `length` bytes, and gives the way back to its sender.
#[track_caller]
fn way_back(grh: &[u8], link: Link, length: u16) -> Path {
    let ipv4 = !link[0].contains(':');
    // UDP, BTH, DETH and ICRC.
    let length = 8 + 12 + 8 + length + 4;
    let (from, to) = (gid(link[0]), gid(link[1]));
    if ipv4 {
        let [high, low] = (20 + length).to_be_bytes();
        assert_eq!(grh[..20], [0; 20]);
        assert_eq!(grh[20..24], [0x45, 0x68, high, low]);
        assert_eq!((grh[28], grh[29], ip_checksum(&grh[20..])), (9, 17, 0));
        assert_eq!(grh[32..], [&from[12..], &to[12..]].concat());
    } else {
        let [high, low] = length.to_be_bytes();
        assert_eq!(grh[..8], [0x66, 0x81, 0x23, 0x45, high, low, 17, 9]);
        assert_eq!(grh[8..], [from, to].concat());
    }
    path(link[0])
}

#[test]
fn a_datagram_comes_after_its_network_header_and_can_be_answered() {
    for link in LINKS {
        let mut r = Rig::new(link, QpType::UD);
        let (source, sink) = (r.host(0).filled(100), r.receive(1, 200));
        sink.area.put(0, &[0xaa; 200]);
        let way = with!(
            path(link[1]),
            traffic_class = 0x68u8,
            flow_label = 0x1_2345,
            hop_limit = 9u8
        );
        let send = datagram(WrType::SEND, way, r.qps[1].handle, QKEY);
        assert_eq!(r.run(send, &[source.whole()]).byte_len, 100);
        let done = r.poll(1)[0];
        let sender = Sender {
            qp: r.qps[0].handle,
            ipv4: !link[0].contains(':'),
            vlan: None,
            sl: 0,
        };
        assert_eq!(
            (done.byte_len, done.sender, done.extra),
            (140, Some(sender), Extra::None)
        );
        assert_eq!(
            sink.area.get(GRH, 160),
            [pattern(100), vec![0xaa; 60]].concat()
        );

        let back = way_back(&sink.area.get(0, GRH), link, 100);
        let reply = r.receive(0, 140);
        r.post(
            1,
            datagram(WrType::SEND, back, sender.qp, QKEY),
            &[sink.sge(40, 100)],
        );
        r.assert_done(0, &[140]);
        assert_eq!(reply.area.get(GRH, 100), pattern(100));
    }
}

#[test]
fn each_completion_names_its_sender() {
    for (link, shared) in each(BOTH, [false, true]) {
        let mut r = Rig::idle(link, |h| {
            let srq = if shared { h.srq(4) } else { 0 };
            h.qp_with(|qp| with!(qp, qp_type = QpType::UD, srq_handle = srq))
        })
        .activated(|a| a);
        let (first, second) = (r.qps[0], r.host(0).datagram_qp(QpType::UD, 5));
        let source = r.host(0).filled(7).whole();
        let (plain, empty) = (r.message(WrType::SEND), r.message(WrType::SEND_IMM));
        (0..2).for_each(|_| _ = r.receive(1, 47));
        r.run(plain, &[source]);
        r.host(0)
            .post(second, with!(empty, immediate = [1, 2, 3, 4]), &[]);
        let found = r
            .poll(1)
            .into_iter()
            .map(|c| (c.sender.unwrap().qp, c.byte_len, c.extra));
        let expected = [
            (first.handle, 47, Extra::None),
            (second.handle, 40, Extra::Immediate([1, 2, 3, 4])),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }
}

#[test]
fn the_header_and_the_data_are_scattered_as_one() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::UD);
        let (source, sink) = (r.host(0).filled(100), r.host(1).blank(400));
        r.post_receive(1, &[sink.sge(0, 30), sink.sge(100, 15), sink.sge(200, 95)]);
        r.run(
            r.message(WrType::SEND),
            &[source.sge(0, 1), source.sge(1, 99)],
        );
        r.assert_done(1, &[140]);
        assert_eq!(sink.area.get(106, 4), gid(link[1])[12..]);
        assert_eq!(
            [sink.area.get(110, 5), sink.area.get(200, 95)].concat(),
            pattern(100)
        );
    }
}

#[test]
fn a_datagram_that_cannot_be_delivered_is_dropped_silently_and_counted() {
    for (link, shared) in each(BOTH, [false, true]) {
        let mut r = Rig::idle(link, |h| {
            let srq = if shared { h.srq(4) } else { 0 };
            h.qp_with(|qp| with!(qp, qp_type = QpType::UD, srq_handle = srq))
        })
        .activated(|a| a);
        let (source, to) = (r.host(0).filled(101), r.qps[1].handle);
        let [idle, connected] = [QpType::UD, QpType::RC].map(|service| r.host(1).qp_of(service));
        r.host(1).activate(connected, attributes_for(link[0], 2));
        let mut drops = 0;
        let mut assert_dropped = |r: &mut Rig, qp, qkey, length| {
            let send = datagram(WrType::SEND, path(link[1]), qp, qkey);
            assert_eq!(r.run(send, &[source.sge(0, length)]).status, Status::OK);
            drops += 1;
            assert_eq!(
                (r.results(1), r.counter(1, Counter::DROPS)),
                (vec![], drops)
            );
        };
        assert_dropped(&mut r, to, QKEY, 100);
        let sink = r.receive(1, 140);
        assert_dropped(&mut r, to, QKEY + 1, 100);
        assert_dropped(&mut r, to, QKEY, 101);
        for qp in [0, 1, idle.handle, connected.handle, 999] {
            assert_dropped(&mut r, qp, QKEY, 100);
        }
        assert!(sink.area.is_blank());
        assert_eq!((r.state(1), r.host(1).events()), (QpState::RTS, vec![]));
        r.run(r.message(WrType::SEND), &[source.sge(0, 100)]);
        r.assert_done(1, &[140]);
    }
}

#[test]
fn a_receive_with_a_wrong_key_fails_its_qp() {
    for (link, service) in each(BOTH, [QpType::UD, QpType::UC]) {
        let mut r = Rig::new(link, service);
        let source = r.host(0).filled(8).whole();
        r.post_receive(1, &[Sge::new(0xdead_beef, VA, 100)]);
        assert_eq!(r.run(r.message(WrType::SEND), &[source]).status, Status::OK);
        assert_eq!(r.poll(1)[0].outcome, Outcome::LocalProtection);
        assert_eq!([r.state(0), r.state(1)], [QpState::RTS, QpState::ERROR]);
    }
}

#[test]
fn a_datagram_above_the_ports_mtu_fails_and_never_arrives() {
    for (link, mtu) in each(BOTH, [1024, 4096]) {
        let mut r = Rig::new(link, QpType::UD);
        (0..2).for_each(|side| _ = verb!(r.host(side), PortModify, mtu = mtu).unwrap());
        let source = r.host(0).filled(5000);
        for length in [mtu - 1, mtu, mtu + 1] {
            r.receive(1, 5000);
            let outcome = r
                .run(r.message(WrType::SEND), &[source.sge(0, length)])
                .outcome;
            assert_eq!(
                outcome,
                if length > mtu {
                    Outcome::LocalLength
                } else {
                    Outcome::Success
                }
            );
        }
        assert_eq!(
            r.results(1),
            [mtu + 39, mtu + 40].map(|length| (Status::OK, length))
        );
        assert_eq!(r.state(0), QpState::SQE);
        assert_eq!(r.requests().len(), if link == WIRE { 2 } else { 0 });
    }
}

#[test]
fn a_request_for_an_ack_is_ignored_and_so_is_the_psn() {
    let mut p = Peer::new(QpType::GSI);
    for n in [7, 7, 0] {
        p.receive(296);
        assert_eq!(
            p.send(with!(
                p.packet(op::UD | op::SEND_ONLY, n, &[1; 256]),
                qkey = GSI_QKEY
            )),
            []
        );
        assert_eq!(p.host.poll(p.qp.cq)[0].sender.unwrap().qp, Peer::QP);
    }
}

#[test]
fn only_a_single_send_is_a_datagram() {
    let mut p = Peer::new(QpType::UD);
    let sink = p.receive(2000);
    let mut opcodes = Vec::from_iter(0..=u8::MAX);
    opcodes.retain(|opcode| opcode & !1 != op::UD | op::SEND_ONLY);
    for &opcode in &opcodes {
        assert_eq!(p.send(p.packet_on(opcode, 0, sink.sge(0, 8), &[1; 8])), []);
    }
    assert!(sink.area.is_blank());
    assert_eq!(p.host.counter(Counter::DROPS), opcodes.len() as u64);
    assert_eq!((p.results(), p.state()), (vec![], QpState::RTS));
}

#[test]
fn there_is_one_gsi_qp_and_it_is_the_kernels() {
    let mut h = Wire::new().host();
    let (cq, context) = (h.cq(64), h.context());
    let ring = h.ring_region(1 << 16).stag;
    let good = with!(
        h.qp_request(cq),
        qp_type = QpType::GSI,
        flags = KERNEL,
        ring_stag = ring
    );
    refused!(h, good;
        INSUFFICIENT_PRIVILEGES: flags = USER;
        INSUFFICIENT_PRIVILEGES: context_handle = context;
        NOT_IMPLEMENTED: qp_type = QpType::new(6);
    );
    for _ in 0..2 {
        let qp = h.datagram_qp(QpType::GSI, GSI_QKEY);
        assert_eq!(qp.handle, 1);
        refused!(h, good; IN_USE;);
        h.post_receive(qp, &[]);
        h.destroy(qp);
        assert!(h.qp_of(QpType::UD).handle > 1);
    }
}

#[test]
fn a_users_qp_cannot_forge_a_connection_managers_message() {
    for link in BOTH {
        let mut r = Rig::idle(link, |h| h.qp_of(QpType::UD)).activated(|a| a);
        let manager = r.host(1).datagram_qp(QpType::GSI, GSI_QKEY);
        let (source, sink) = (r.host(0).filled(256).whole(), r.host(1).blank(296));
        r.host(1).post_receive(manager, &[sink.whole()]);
        for qkey in [GSI_QKEY, GSI_QKEY & !(1 << 31), u32::MAX] {
            r.run(datagram(WrType::SEND, path(link[1]), 1, qkey), &[source]);
        }
        r.settle();
        assert_eq!(r.host(1).results(manager), []);
        assert!(r.wire.take().iter().all(|p| p.qkey >> 31 == 0));

        // Such a Q_Key stands for the sender's own.
        r.receive(1, 296);
        r.run(
            datagram(WrType::SEND, path(link[1]), r.qps[1].handle, GSI_QKEY),
            &[source],
        );
        r.assert_done(1, &[296]);
        let h = r.host(0);
        let real = if link == WIRE {
            h.datagram_qp(QpType::GSI, GSI_QKEY)
        } else {
            manager
        };
        h.post(
            real,
            datagram(WrType::SEND, path(link[1]), 1, GSI_QKEY),
            &[source],
        );
        r.settle();
        let mut senders = r
            .host(1)
            .poll(manager.cq)
            .into_iter()
            .filter_map(|c| c.sender);
        assert_eq!(senders.next().unwrap().qp, 1);
    }
}
