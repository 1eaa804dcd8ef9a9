// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GID table: entries that come and go, VLANs and other MAC addresses.

use super::*;

#[test]
fn every_entry_of_the_table_sends_and_receives() {
    let mut p = Peer::new(QpType::UD);
    let ip = |index| format!("192.0.2.{}", 100 + index);
    (0..MAX_GIDS as u32).for_each(|index| p.host.add_gid(index, &ip(index)));
    for index in 0..MAX_GIDS as u32 {
        let way = with!(path(IPV4[1]), gid_index = index as u8);
        let sent = p.post(datagram(WrType::SEND, way, Peer::QP, QKEY), &[]);
        let Packet { to, to_mac, .. } = Packet::between(IPV4[1], &ip(index));
        assert_eq!((sent[0].from, sent[0].from_mac), (to, to_mac));
        p.receive(40);
        p.send(with!(
            p.packet(op::UD | op::SEND_ONLY, 0, &[]),
            to = to,
            to_mac = to_mac
        ));
        assert_eq!(p.results(), [(Status::OK, 0), (Status::OK, 40)]);
    }
    // The entry that had this address has another now.
    p.receive(40);
    p.send(p.packet(op::UD | op::SEND_ONLY, 0, &[]));
    assert_eq!(p.results(), []);
}

#[test]
fn nothing_leaves_or_reaches_a_deleted_entry() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC, QpType::UD]) {
        for side in 0..2 {
            let mut r = Rig::new(link, service);
            verb!(r.host(side), GidDelete, index = 1).unwrap();
            r.receive(1, 40);
            let status = r.run(r.message(WrType::SEND), &[]).status;
            let reliable = service == QpType::RC;
            assert_eq!(
                status,
                if reliable {
                    Status::RETRY_EXCEEDED
                } else {
                    Status::OK
                }
            );
            assert_eq!(r.results(1), []);
            assert_eq!(r.wire.take().is_empty(), side == 0 || link != WIRE);
        }
    }
}

#[test]
fn an_address_that_comes_back_works_in_its_old_entry_or_beyond_a_hole() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        verb!(r.host(0), GidDelete, index = 1).unwrap();
        let sent = r.start(WrType::RDMA_WRITE, 100);
        assert_eq!(r.results(0), []);
        r.host(0).add_gid(1, link[0]);
        r.assert_done(0, &[100]);
        sent.assert_arrived();

        let mut r = Rig::idle(link, |h| {
            verb!(h, GidDelete, index = 1).unwrap();
            h.qp()
        });
        (0..2).for_each(|side| r.host(side).add_gid(5, link[side]));
        let (h, qp) = r.side(0);
        h.activate(qp, with!(attributes_for(link[1], 2), state = QpState::INIT));
        let to = with!(attributes_for(link[1], 2), state = QpState::RTR);
        refused!(h, h.changing(qp, required(QpType::RC, QpState::RTR), to); INVALID_ADDRESS;);
        r.activated(|a| with!(a, path.gid_index = 5u8))
            .assert_carries(0);
    }
}

#[test]
fn a_datagram_with_a_wild_path_harms_only_its_own_qp() {
    for (index, to) in [
        (7u8, IPV4[1]),
        (MAX_GIDS as u8, IPV4[1]),
        (255, IPV4[0]),
        (0, IPV4[1]),
        (1, IPV6[0]),
    ] {
        let mut r = Rig::new(BOTH[1], QpType::UD);
        r.receive(1, 40);
        let way = with!(path(to), gid_index = index);
        r.run(datagram(WrType::SEND, way, r.qps[1].handle, QKEY), &[]);
        assert_eq!(
            (r.results(1), r.wire.take()),
            (vec![], vec![]),
            "{index} to {to}"
        );
        assert_eq!(r.state(1), QpState::RTS);
    }
}

/// Moves the entries for IPv4 to these VLANs.
fn tag(r: &mut Rig, vlans: [u16; 2]) {
    for (side, vlan) in vlans.into_iter().enumerate() {
        let ip = r.ips[side].clone();
        let h = r.host(side);
        h.call(with!(h.adding_gid(1, &ip), vlan = vlan)).unwrap();
    }
}

#[test]
fn frames_have_the_tag_of_their_entry_and_the_priority_of_their_path() {
    let mut r = Rig::with(WIRE, QpType::RC, |a| with!(a, path.sl = 0xdu8));
    tag(&mut r, [0x123; 2]);
    let read = r.start(WrType::RDMA_READ, 3000);
    r.assert_done(0, &[3000]);
    read.assert_arrived();
    assert!(r.wire.take().iter().all(|p| p.vlan == Some(0xa123)));

    for link in BOTH {
        let mut r = Rig::new(link, QpType::UD);
        tag(&mut r, [0x123; 2]);
        r.receive(1, 40);
        r.run(
            datagram(
                WrType::SEND,
                with!(path(link[1]), sl = 5u8),
                r.qps[1].handle,
                QKEY,
            ),
            &[],
        );
        let sender = r.poll(1)[0].sender.unwrap();
        assert_eq!((sender.vlan, sender.sl), (Some(0x123), 5));
    }
}

#[test]
fn an_address_is_reached_only_on_its_own_vlan() {
    let none = NO_VLAN.get();
    for (service, vlans) in each([QpType::UC, QpType::UD], [[5, 6], [5, none], [none, 5]]) {
        let mut r = Rig::new(WIRE, service);
        tag(&mut r, vlans);
        r.receive(1, 40);
        r.run(r.message(WrType::SEND), &[]);
        assert_eq!((r.results(1), r.requests().len()), (vec![], 1), "{vlans:?}");
    }
}

#[test]
fn a_peer_may_have_an_address_that_the_adapter_has_on_another_vlan() {
    let mut r = Rig::new(WIRE, QpType::RC);
    let h = r.host(0);
    h.call(with!(h.adding_gid(2, WIRE[1]), mac = mac_of(0), vlan = 5))
        .unwrap();
    r.assert_carries(0);
}

#[test]
fn a_connected_qp_takes_packets_only_at_its_own_address() {
    let mut p = Peer::new(QpType::RC);
    p.host.add_gid(2, IPV4[2]);
    p.host
        .call(with!(p.host.adding_gid(3, IPV4[0]), vlan = 5))
        .unwrap();
    let good = p.packet(op::WRITE_ONLY, 0, &[]);
    let Packet { to, to_mac, .. } = Packet::between(IPV4[1], IPV4[2]);
    assert_eq!(p.send(with!(good.clone(), to = to, to_mac = to_mac)), []);
    assert_eq!(p.send(with!(good.clone(), vlan = Some(5u16))), []);
    assert_eq!(p.host.counter(Counter::DROPS), 2);
    assert_eq!(verdicts(&p.send(good)), [(syndrome::ACK, 0)]);
}

#[test]
fn a_local_qp_cannot_reach_one_that_is_connected_elsewhere() {
    let mut p = Peer::new(QpType::RC);
    let (intruder, region) = (p.host.qp(), p.host.blank(8));
    p.host
        .activate(intruder, attributes_for(IPV4[0], p.qp.handle));
    let source = p.host.filled(8).whole();
    p.host.post(
        intruder,
        work_on(WrType::RDMA_WRITE, region.whole()),
        &[source],
    );
    assert_eq!(p.wait(10 * SECOND), []);
    assert_eq!(p.host.outcome(intruder), Err(Status::RETRY_EXCEEDED));
    assert!(region.area.is_blank());
    assert_eq!(p.state(), QpState::RTS);
}

#[test]
fn a_frame_from_the_wire_cannot_pass_for_one_from_the_local_link() {
    let mut p = Peer::new(QpType::RC);
    let ((a, b), target) = (p.host.connected(), p.host.blank(8));
    let packet = p.packet_on(op::WRITE_ONLY, 0, target.whole(), &[1; 8]);
    assert_eq!(
        p.send(with!(packet.clone(), from = packet.to, qp = b.handle)),
        []
    );
    assert!(target.area.is_blank());
    p.host.assert_carries(a, b);
}
