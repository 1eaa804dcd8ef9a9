// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast.

use super::*;

#[test]
fn each_member_gets_one_copy_until_it_leaves() {
    for (group, other) in [(GROUPS[0], "ff0e::1:1:2"), (GROUPS[1], "239.1.2.3")] {
        let wire = Wire::new();
        let mut hosts = [(); 3].map(|()| wire.host());
        let qps = [0, 0, 1, 2, 2].map(|node| (node, hosts[node].datagram_qp(QpType::UD, QKEY)));
        let sinks = qps.map(|(node, qp)| {
            let sink = hosts[node].blank(140);
            (0..8).for_each(|_| _ = hosts[node].post_receive(qp, &[sink.whole()]));
            sink
        });
        // The last has a group with the same MAC address. The second joins twice.
        for (n, group) in [
            (0, group),
            (1, group),
            (1, group),
            (2, group),
            (3, group),
            (4, other),
        ] {
            hosts[qps[n].0].join(qps[n].1, group).unwrap();
        }
        let source = hosts[0].filled(100);
        let copies = |hosts: &mut [Host; 3], qkey| {
            let send = datagram(WrType::SEND, path(group), MULTICAST_QP, qkey);
            hosts[0].post(qps[0].1, send, &[source.whole()]);
            wire.advance(hosts, MILLISECOND);
            let sent = Vec::from_iter(wire.take().iter().map(|p| (p.to_mac, p.qp)));
            assert_eq!(sent, [(path(group).mac, MULTICAST_QP)]);
            qps.map(|(node, qp)| {
                let results = hosts[node].results(qp);
                results
                    .iter()
                    .filter(|&&own| own == (Status::OK, 140))
                    .count()
            })
        };
        assert_eq!(copies(&mut hosts, QKEY), [1, 1, 1, 1, 0]);
        for sink in &sinks[..4] {
            assert_eq!(
                sink.area.get(36, 104),
                [&gid(group)[12..], &pattern(100)].concat()
            );
        }
        assert_eq!(copies(&mut hosts, QKEY + 1), [0; 5]);
        hosts[0].leave(qps[1].1, group).unwrap();
        hosts[1].leave(qps[2].1, group).unwrap();
        assert_eq!(copies(&mut hosts, QKEY), [1, 0, 0, 1, 0]);
        hosts[0].leave(qps[0].1, group).unwrap();
        assert_eq!(copies(&mut hosts, QKEY), [0, 0, 0, 1, 0]);
    }
}

#[test]
fn a_member_without_a_receive_costs_the_others_nothing() {
    let mut p = Peer::new(QpType::UD);
    let others = [(); 2].map(|()| p.host.datagram_qp(QpType::UD, QKEY));
    for qp in [others[0], p.qp, others[1]] {
        p.host.join(qp, GROUPS[1]).unwrap();
    }
    p.receive(48);
    let Packet { to, to_mac, .. } = Packet::between(IPV4[1], GROUPS[1]);
    let packet = p.packet(op::UD | op::SEND_ONLY, 0, &[1; 8]);
    p.send(with!(packet, to = to, to_mac = to_mac, qp = MULTICAST_QP));
    assert_eq!(p.results(), [(Status::OK, 48)]);
}

#[test]
fn only_ud_qps_join_and_only_groups() {
    let mut h = Wire::new().host();
    let [rc, uc, ud] = [QpType::RC, QpType::UC, QpType::UD].map(|service| h.qp_of(service));
    let good = request!(
        h,
        McastAttach,
        qp_handle = ud.handle,
        group = gid(GROUPS[0])
    );
    refused!(h, good;
        INVALID_RNIC: rnic_handle = 0;
        INVALID_QP: qp_handle = 999;
        INVALID_QP: qp_handle = rc.handle;
        INVALID_QP: qp_handle = uc.handle;
        INVALID_ADDRESS: group = gid(IPV6[0]);
        INVALID_ADDRESS: group = gid(IPV4[0]);
    );
    assert_eq!(h.leave(ud, GROUPS[0]), Err(Status::NOT_FOUND));
    h.call(good).unwrap();
    assert_eq!(h.leave(ud, GROUPS[1]), Err(Status::NOT_FOUND));
    assert_eq!(h.leave(ud, GROUPS[0]), Ok(()));
    assert_eq!(h.leave(ud, GROUPS[0]), Err(Status::NOT_FOUND));
}

#[test]
fn there_are_as_many_groups_as_advertised_and_destroying_a_qp_frees_its_own() {
    let mut h = Wire::new().host();
    let group = |n| format!("ff0e::{n:x}");
    for first in [0, 1000] {
        let qp = h.qp_of(QpType::UD);
        (first..first + MAX_GROUPS).for_each(|n| h.join(qp, &group(n)).unwrap());
        assert_eq!(h.join(qp, GROUPS[1]), Err(Status::INSUFFICIENT_RESOURCES));
        assert_eq!(h.join(qp, &group(first)), Ok(()));
        h.leave(qp, &group(first)).unwrap();
        assert_eq!(h.join(qp, GROUPS[1]), Ok(()));
        h.destroy(qp);
    }
}

#[test]
fn a_group_serves_as_many_qps_as_advertised() {
    let mut h = Wire::new().host();
    let (sink, sender) = (h.blank(40), h.datagram_qp(QpType::UD, QKEY));
    let members = [(); MAX_GROUP_QPS].map(|()| h.datagram_qp(QpType::UD, QKEY));
    for qp in members {
        h.join(qp, GROUPS[0]).unwrap();
        h.post_receive(qp, &[sink.whole()]);
    }
    assert_eq!(
        h.join(sender, GROUPS[0]),
        Err(Status::INSUFFICIENT_RESOURCES)
    );
    assert_eq!(h.join(members[0], GROUPS[0]), Ok(()));
    let send = datagram(WrType::SEND, path(GROUPS[0]), MULTICAST_QP, QKEY);
    assert_eq!(h.run(sender, send, &[]), Ok(0));
    assert_eq!(members.map(|qp| h.outcome(qp)), [Ok(40); MAX_GROUP_QPS]);
}
