// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QPs on two adapters that are given each other's address and number.

use super::rig::*;
use rnic_model::transport::iwarp::PAIRING_PORT;

fn name_peer(host: &mut Host, qp: Qp, ip: &str, remote_qp: u32) {
    let remote = address(ip, 0);
    verb!(
        host,
        QpPair,
        qp_handle = qp.handle,
        remote_qp = remote_qp,
        remote = remote
    )
    .unwrap();
}

fn call_pairing_port(subnet: Subnet, from: u32) -> std::io::Result<Peer> {
    Peer::call(
        subnet.at(from),
        SocketAddr::new(subnet.at(4).ip(), PAIRING_PORT),
    )
}

/// Two adapters whose QPs have met. The one with address `first` was ready long before the other.
fn paired(first: u32) -> (Subnet, [(Host, Qp); 2]) {
    let (subnet, second) = (Subnet::new(), 5 - first);
    let (mut a, mut b) = (subnet.adapter(first), subnet.adapter(second));
    let (early, late) = (a.qp(), b.qp());
    name_peer(&mut a, early, &subnet.ip(second), late.handle);
    for _ in 0..20 {
        a.pump(1);
        a.advance(Duration::from_secs(10));
    }
    name_peer(&mut b, late, &subnet.ip(first), early.handle);
    together(&mut a, &mut b, |a, b| {
        a.advance(TICK);
        b.advance(TICK);
        (a.state(early) == QpState::RTS && b.state(late) == QpState::RTS).then_some(())
    });
    (subnet, [(a, early), (b, late)])
}

#[test]
fn either_side_may_be_ready_and_send_first_and_the_port_closes_again() {
    for first in [1, 4] {
        let (subnet, [(mut a, early), (mut b, late)]) = paired(first);
        assert!(call_pairing_port(subnet, 1).is_err());
        b.post_receive(late, &[]);
        a.post(early, work(WrType::SEND), &[]);
        assert_eq!(a.results(early), [], "it completes only once it is placed");
        assert_eq!(completions(&mut a, &mut b, early, 1), [(Status::OK, 0)]);
        assert_eq!(
            (b.outcome(late), a.events(), b.events()),
            (Ok(0), vec![], vec![])
        );
    }
}

#[test]
fn a_qp_accepts_only_the_peer_that_was_named() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter(4);
    let (qp, idle) = (host.qp(), host.qp());
    assert!(call_pairing_port(subnet, 1).is_err());
    name_peer(host, qp, &subnet.ip(1), 77);
    let names = |from: u32, to: u32| format!("726e69632d717001 {from:08x} {to:08x}");
    let mut introduce = |address, from, to| {
        let mut peer = call_pairing_port(subnet, address).unwrap();
        peer.say(
            host,
            &mpa_request(&format!("1002 0014 8080 8080 {}", names(from, to))),
        );
        peer.hear(host, 40).0
    };
    for (address, from, to) in [(2, 77, qp.handle), (1, 78, qp.handle), (1, 77, idle.handle)] {
        assert_eq!(
            introduce(address, from, to),
            mpa_reply("3002 0004 c000 8000")
        );
    }
    let welcome = format!("1002 0014 c080 8080 {}", names(qp.handle, 77));
    assert_eq!(introduce(1, 77, qp.handle), mpa_reply(&welcome));
}

#[test]
fn a_peer_may_leave_right_after_its_last_completion() {
    let (_, [(mut a, sender), (mut b, receiver)]) = paired(1);
    b.post_receive(receiver, &[]);
    a.post(sender, work(WrType::SEND), &[]);
    completions(&mut b, &mut a, receiver, 1);
    b.destroy(receiver);
    assert_eq!(completions(&mut a, &mut b, sender, 1), [(Status::OK, 0)]);
    together(&mut a, &mut b, |a, b| {
        b.advance(TICK);
        (a.counter(Counter::CONNECTIONS) + b.counter(Counter::CONNECTIONS) == 0).then_some(())
    });
    assert_eq!((a.events(), a.state(sender)), (vec![], QpState::RTS));

    a.post(sender, work(WrType::SEND), &[]);
    a.advance(wire::SILENCE);
    assert_eq!(a.outcome(sender), Err(Status::RETRY_EXCEEDED));
}

#[test]
fn a_remote_fault_shows_in_the_completion() {
    let (_, [(mut a, writer), (mut b, _)]) = paired(4);
    let (source, target) = (a.filled(8), b.blank(8));
    for offset in [0, 1, 0] {
        a.post(
            writer,
            work_on(WrType::RDMA_WRITE, target.sge(offset, 0)),
            &[source.whole()],
        );
    }
    let expected = [
        (Status::OK, 8),
        (Status::REMOTE_ACCESS_ERROR, 0),
        (Status::FLUSHED, 0),
    ];
    assert_eq!(completions(&mut a, &mut b, writer, 3), expected);
}

#[test]
fn the_senders_retry_count_bounds_the_wait_for_a_receive() {
    for (retries, expected) in [(7u32, Status::OK), (1, Status::RNR_RETRY_EXCEEDED)] {
        let (_, [(mut a, sender), (mut b, receiver)]) = paired(1);
        a.call(with!(a.unchanged(sender), rnr_retry = retries))
            .unwrap();
        b.call(with!(b.unchanged(receiver), rnr_retry = 0u32))
            .unwrap();
        a.post(sender, work(WrType::SEND), &[]);
        together(&mut a, &mut b, |_, b| {
            (b.counter(Counter::RECEIVE_WAITS) > 0).then_some(())
        });
        a.pump(100);
        a.advance(wire::SILENCE * 3);
        b.pump(100);
        b.advance(wire::SILENCE * 3);
        b.post_receive(receiver, &[]);
        assert_eq!(completions(&mut a, &mut b, sender, 1), [(expected, 0)]);
        assert_eq!(
            b.results(receiver).len(),
            usize::from(expected == Status::OK)
        );
    }
}

#[test]
fn work_for_a_frozen_peer_runs_out_of_retries() {
    let (_, [(mut a, sender), _frozen]) = paired(1);
    a.post(sender, work(WrType::RDMA_WRITE), &[]);
    a.advance(wire::SILENCE * 2);
    assert_eq!(a.outcome(sender), Err(Status::RETRY_EXCEEDED));
}
