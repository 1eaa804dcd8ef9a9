// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs of each personality, and what they refuse.

use super::*;
use AttributeMask as M;

#[test]
fn init_must_name_the_personality() {
    let mut h = Wire::new().attach();
    assert!(h.is_roce());
    h.start();
    refused!(h, h.init(); INVALID_MODE: features = Features::NONE;);
    h.call(h.init()).unwrap();

    let mut h = Host::attached(&Config::new(MAC));
    assert!(!h.is_roce());
    h.start();
    refused!(h, h.init(); INVALID_MODE: features = Features::ROCE;);
}

#[test]
fn each_personality_refuses_the_others_verbs() {
    let roce = |verb: Verb| {
        (Verb::PORT_MODIFY..=Verb::MCAST_DETACH).contains(&verb)
            || (Verb::ODP_REGISTER..=Verb::PAGE_FAULT_RESUME).contains(&verb)
    };
    let iwarp = |verb: Verb, name: &str| {
        use Verb as V;
        name.starts_with("EP_")
            || name.starts_with("CR_")
            || [V::QP_MODIFY, V::QP_QUERY, V::QP_CONNECT, V::QP_PAIR].contains(&verb)
            || [V::RNIC_GETCONFIG, V::RNIC_SETCONFIG].contains(&verb)
    };
    for &(verb, name) in Verb::NAMED {
        let [on_iwarp, on_roce] = [Host::new(), Wire::new().host()].map(|mut h| {
            let qp = h.qp();
            // As RNIC_SETCONFIG, this adds or deletes an address.
            let request = request!(h, QpQuery, qp_handle = qp.handle);
            let mut slot = [0; REQUESTS.slot_size()];
            request.write_to_prefix(&mut slot).unwrap();
            h.call_raw::<Header>(verb, &slot) == Err(Status::NOT_IMPLEMENTED)
        });
        let refused = [roce(verb), iwarp(verb, name)];
        assert!(
            [on_iwarp, on_roce] == refused || (on_iwarp && on_roce && refused == [false; 2]),
            "{name}"
        );
    }

    let mut h = Host::new();
    let (cq, ring) = (h.cq(64), h.ring_region(1 << 16).stag);
    let good = with!(h.qp_request(cq), ring_stag = ring, flags = KERNEL);
    for service in [QpType::UC, QpType::UD, QpType::GSI] {
        refused!(h, good; NOT_IMPLEMENTED: qp_type = service;);
    }
}

#[test]
fn the_ports_mtu_bounds_a_path_mtu() {
    let mut h = Wire::new().host();
    refused!(h, request!(h, PortModify, mtu = 1024);
        INVALID_RNIC: rnic_handle = 0;
        INVALID_MTU: mtu = 0;
        INVALID_MTU: mtu = 128;
        INVALID_MTU: mtu = 1500;
        INVALID_MTU: mtu = 8192;
    );
    for port in [1024, 256, 512, 2048, 4096] {
        if port != 1024 {
            verb!(h, PortModify, mtu = port).unwrap();
        }
        let (qp, to) = (h.qp(), with!(attributes_for(IP, 2), path_mtu = port));
        h.activate(qp, with!(to, state = QpState::INIT));
        let good = h.changing(
            qp,
            required(QpType::RC, QpState::RTR),
            with!(to, state = QpState::RTR),
        );
        refused!(h, good; INVALID_MTU: attributes.path_mtu = 2 * port;);
        h.call(good).unwrap();
    }
}

#[test]
fn a_gid_needs_an_entry_and_a_vlan_that_can_be() {
    let mut h = Wire::new().host();
    refused!(h, h.adding_gid(2, IPV4[2]);
        INVALID_RNIC: rnic_handle = 0;
        INVALID_MODIFIER: index = MAX_GIDS as u32;
        INVALID_MODIFIER: index = 256;
        INVALID_ADDRESS: vlan = 0x1000;
        INVALID_ADDRESS: gid = [0; 16];
        INVALID_ADDRESS: gid = gid(GROUPS[1]);
    );
    refused!(h, request!(h, GidDelete, index = 1);
        INVALID_RNIC: rnic_handle = 0;
        INVALID_MODIFIER: index = MAX_GIDS as u32;
        INVALID_MODIFIER: index = 257;
    );
    let (a, b) = h.connected();
    h.assert_carries(a, b);
}

#[test]
fn a_reset_forgets_the_port() {
    let mut p = Peer::new(QpType::UD);
    verb!(p.host, PortModify, mtu = 4096).unwrap();
    p.host.join(p.qp, GROUPS[1]).unwrap();
    p.host.bring_up(MODES);
    let h = &mut p.host;
    p.qp = h.datagram_qp(QpType::UD, QKEY);
    assert_eq!(h.leave(p.qp, GROUPS[1]), Err(Status::NOT_FOUND));
    let source = h.filled(1025).whole();
    p.receive(40);
    p.send(p.packet(op::UD | op::SEND_ONLY, 0, &[]));
    p.host.add_gid(1, IP);
    p.post(datagram(WrType::SEND, path(IPV4[1]), 2, QKEY), &[source]);
    assert_eq!(p.host.poll(p.qp.cq)[0].outcome, Outcome::LocalLength);
}

#[test]
fn attributes_read_back_as_they_were_set() {
    let mut h = Wire::new().host();
    let qp = h.qp();
    let new = h.attributes(qp).attributes;
    assert_eq!(new.state, QpState::IDLE);
    let set = with!(
        attributes_for(IPV6[1], 0xff_1234),
        flags = QpFlags::ATOMIC,
        qkey = new.qkey,
        path.flow_label = 0xf_1234,
        path.traffic_class = 3u8,
        path.sl = 2u8,
        path_mtu = 512,
        rq_psn = 0xff_ffff,
        ird = MAX_READ_DEPTH,
        ord = MAX_READ_DEPTH - 1,
        timeout = 31u8,
        retry_count = 6u8,
        rnr_retry = 5u8,
        min_rnr_timer = 31u8,
    );
    let high = 0xab00_0000;
    let wide = with!(
        set,
        dest_qp = set.dest_qp + high,
        rq_psn = set.rq_psn + high,
        sq_psn = PSN + high
    );
    h.activate(qp, wide);
    assert_eq!(h.attributes(qp).attributes, set);

    // Only what the mask names changes.
    let other = with!(attributes_for(IPV4[2], 9), state = QpState::ERROR);
    h.change(qp, M::MIN_RNR_TIMER, other).unwrap();
    assert_eq!(
        h.attributes(qp).attributes,
        with!(set, min_rnr_timer = 12u8)
    );
    h.move_to(qp, QpState::IDLE).unwrap();
    assert_eq!(h.attributes(qp).attributes, new);
    refused!(h, request!(h, QpGetAttributes, qp_handle = qp.handle);
        INVALID_RNIC: rnic_handle = 0;
        INVALID_QP: qp_handle = 999;
    );
}

#[test]
fn a_refused_change_changes_nothing() {
    let mut h = Wire::new().host();
    let (qp, usual) = (h.qp(), attributes_for(IPV4[1], 2));
    h.activate(qp, with!(usual, state = QpState::INIT));
    let before = h.attributes(qp).attributes;
    let rtr = h.changing(
        qp,
        required(QpType::RC, QpState::RTR),
        with!(usual, state = QpState::RTR),
    );
    refused!(h, rtr;
        INVALID_RNIC: rnic_handle = 0;
        INVALID_QP: qp_handle = 999;
        INVALID_MODIFIER: mask = rtr.mask | M::new(1 << 31);
        INVALID_MTU: attributes.path_mtu = 0;
        INVALID_MTU: attributes.path_mtu = 1000;
        INVALID_IRD: attributes.ird = MAX_READ_DEPTH + 1;
        INVALID_MODIFIER: attributes.min_rnr_timer = 32u8;
        INVALID_ADDRESS: attributes.path.gid_index = 2u8;
        INVALID_ADDRESS: attributes.path.gid_index = 255u8;
        INVALID_ADDRESS: attributes.path.gid_index = 0u8;
        INVALID_ADDRESS: attributes.path = path(GROUPS[1]);
    );
    assert_eq!(h.attributes(qp).attributes, before);
    h.call(rtr).unwrap();
    let before = h.attributes(qp).attributes;
    refused!(h, h.changing(qp, required(QpType::RC, QpState::RTS), usual);
        INVALID_ORD: attributes.ord = MAX_READ_DEPTH + 1;
        INVALID_MODIFIER: attributes.timeout = 32u8;
        INVALID_MODIFIER: attributes.retry_count = 8u8;
        INVALID_MODIFIER: attributes.rnr_retry = 8u8;
    );
    for mask in [M::PATH_MTU, M::DEST_QP, M::RQ_PSN] {
        let mask = mask | required(QpType::RC, QpState::RTS);
        refused!(h, h.changing(qp, mask, usual); QP_ATTR_CANNOT_CHANGE;);
    }
    assert_eq!(h.attributes(qp).attributes, before);
}

#[test]
fn the_peers_rights_give_the_qp_no_privilege() {
    let mut h = Wire::new().host();
    let (a, _) = h.connected();
    let _ = h.change(a, M::FLAGS, with!(QpAttributes::default(), flags = KERNEL));
    let anywhere = Sge::new(0, h.ram.contiguous(8).bus(0), 8);
    let target = h.blank(8).whole();
    h.post(a, work_on(WrType::RDMA_WRITE, target), &[anywhere]);
    assert_eq!(h.poll(a.cq)[0].outcome, Outcome::LocalProtection);
}
