// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the commands of the control socket do to RoCE traffic.

use super::*;

#[test]
fn a_link_that_is_down_carries_nothing_and_retries_outlast_it() {
    for side in 0..2 {
        let mut r = Rig::new(WIRE, QpType::RC);
        r.host(side).inject("link down");
        assert_eq!(r.host(side).events(), [(0, EventId::LINK_DOWN)]);
        let sent = r.start(WrType::RDMA_WRITE, 3000);
        r.advance(SECOND);
        assert!(r.results(0).is_empty() && sent.0.area.is_blank());
        r.host(side).inject("link up");
        assert_eq!(r.host(side).events(), [(0, EventId::LINK_UP)]);
        r.assert_done(0, &[3000]);
        sent.assert_arrived();

        r.host(side).inject("link down");
        assert_eq!(
            r.run(work(WrType::RDMA_WRITE), &[]).status,
            Status::RETRY_EXCEEDED
        );
    }
    let mut r = Rig::new(BOTH[1], QpType::RC);
    r.host(0).inject("link down");
    r.assert_carries(0);
}

#[test]
fn datagrams_are_lost_while_the_link_is_down() {
    for side in 0..2 {
        let mut r = Rig::new(WIRE, QpType::UD);
        r.receive(1, 40);
        r.host(side).inject("link down");
        assert_eq!(r.run(r.message(WrType::SEND), &[]).status, Status::OK);
        r.settle();
        r.host(side).inject("clear");
        assert_eq!(r.results(1), []);
        r.run(r.message(WrType::SEND), &[]);
        r.assert_done(1, &[40]);
    }
}

#[test]
fn the_guests_interface_takes_the_wire_down_with_it() {
    for side in 0..2 {
        let mut r = Rig::new(WIRE, QpType::RC);
        r.host(side).configure(SetOption::LINK_DOWN, IP, 0).unwrap();
        let sent = r.start(WrType::RDMA_WRITE, 100);
        assert!(r.results(0).is_empty() && sent.0.area.is_blank());
        r.host(side).configure(SetOption::LINK_UP, IP, 0).unwrap();
        r.assert_done(0, &[100]);
    }
}

#[test]
fn a_corrupt_crc_costs_one_packet() {
    let mut r = Rig::new(WIRE, QpType::RC);
    r.host(0).inject("corrupt-crc");
    let sent = r.start(WrType::SEND, 3000);
    r.assert_done(0, &[3000]);
    sent.assert_arrived();
    assert_eq!(r.wire.lock().spoiled, 1);
    assert_eq!(r.counter(1, Counter::CRC_ERRORS), 1);
}

#[test]
fn a_reset_connection_fails_its_qp_and_spares_others() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        r.post_receive(0, &[]);
        let (h, qp) = r.side(0);
        let (a, b) = h.connected();
        let line = format!("reset-connection {}", qp.handle);
        h.inject(&line);
        assert_eq!((h.state(qp), h.events_of(qp).len()), (QpState::ERROR, 1));
        assert_eq!(h.outcome(qp), Err(Status::FLUSHED));
        assert!(h.device.control(line.parse().unwrap()).is_err());
        h.assert_carries(a, b);
        r.post(1, work(WrType::SEND), &[]);
        assert_eq!(r.await_statuses(1), [Status::RETRY_EXCEEDED]);
    }
}

#[test]
fn the_chosen_work_request_fails_and_the_rest_flush() {
    let services = [
        (QpType::RC, QpState::ERROR),
        (QpType::UC, QpState::SQE),
        (QpType::UD, QpState::SQE),
    ];
    for (link, (service, state)) in each(BOTH, services) {
        let mut r = Rig::new(link, service);
        r.host(0).inject("fail-work 2 REMOTE_ACCESS_ERROR");
        for _ in 0..3 {
            r.receive(1, 40);
            r.send(&[]);
        }
        let expected = [Status::OK, Status::REMOTE_ACCESS_ERROR, Status::FLUSHED];
        assert_eq!(r.results(0), expected.map(|status| (status, 0)));
        assert_eq!((r.state(0), r.results(1).len()), (state, 1));
    }
}

#[test]
fn each_work_request_waits_out_the_delay() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC, QpType::UD]) {
        let mut r = Rig::new(link, service);
        r.host(0).inject("delay 10000");
        for _ in 0..2 {
            r.receive(1, 40);
            r.send(&[]);
        }
        for _ in 0..2 {
            r.advance(9 * MILLISECOND);
            assert_eq!(r.statuses(1), []);
            r.advance(MILLISECOND * 11 / 10);
            assert_eq!(r.statuses(1), [Status::OK]);
        }
    }
}

#[test]
fn a_peer_that_stalls_for_a_while_gets_each_message_once() {
    let mut r = Rig::new(WIRE, QpType::RC);
    let sent = r.start(WrType::SEND, 3000);
    r.receive(1, 3000);
    r.host(1).inject("stall");
    r.advance(SECOND);
    r.host(1).inject("resume");
    (0..2).for_each(|side| r.assert_done(side, &[3000]));
    assert_eq!(r.results(1), []);
    sent.assert_arrived();
}

#[test]
fn the_guest_keeps_its_network_whatever_befalls_the_adapter() {
    for fault in ["link down", "stall", "fatal", "vanish"] {
        let mut p = Peer::new(QpType::RC);
        p.host.inject(fault);
        let frame = with!(p.packet(op::SEND_ONLY, 0, &[]), to_port = 53u16).frame();
        p.send_frame(frame.clone());
        assert_eq!(p.wire.lock().ports[0].passed, [frame], "{fault}");
    }
}

#[test]
fn the_list_has_a_line_for_each_qp() {
    let mut r = Rig::new(BOTH[1], QpType::UD);
    let (h, qp) = r.side(0);
    let list = h.device.control("list".parse().unwrap()).unwrap();
    assert_eq!(list.lines().count() as u64, h.counter(Counter::QPS));
    assert!(list.contains(&format!("qp {} RTS ", qp.handle)), "{list}");
}
