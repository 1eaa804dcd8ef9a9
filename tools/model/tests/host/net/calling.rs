// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter calls a scripted peer.

use super::rig::*;
use rnic_model::transport::iwarp::network::{Ends, HostNetwork, Network as _};
use std::{io::ErrorKind, thread};

const REQUEST: &str = "1002 0004 8004 8004";
const GREETING: &str = "c140 726e6963 0000000100000001";

/// An adapter whose QP has called, the peer that has heard its request, and the peer's listener.
fn called() -> (Host, Qp, Peer, TcpListener) {
    let subnet = Subnet::new();
    let (mut host, listener) = (subnet.adapter(1), TcpListener::bind(subnet.at(2)).unwrap());
    let qp = host.qp();
    host.dial(qp, &subnet.ip(2), PORT);
    let mut peer = Peer::answer(&mut host, &listener);
    assert_eq!(peer.0.peer_addr().unwrap().ip(), subnet.at(1).ip());
    peer.expect(&mut host, &mpa_request(REQUEST));
    (host, qp, peer, listener)
}

#[test]
fn each_bad_reply_has_its_status() {
    let terminate = |code| {
        frame(
            &format!("4147 00000000 00000002 00000001 00000000 {code} 0000"),
            &[],
        )
    };
    let verbose = format!("0001 0100 {}", "00".repeat(256));
    for (reply, status, last_words) in [
        (mpa_request("0001 0000"), Status::CONN_ABORTED, vec![]),
        (b"MPA ID Rep".to_vec(), Status::CONN_RESET, vec![]),
        (
            mpa_reply(&verbose),
            Status::INVALID_PRIVATE_DATA_LENGTH,
            vec![],
        ),
        (
            mpa_reply("1002 0004 8004 8081"),
            Status::CONN_ABORTED,
            terminate("2006"),
        ),
        (
            mpa_reply("1002 0004 c004 0004"),
            Status::CONN_ABORTED,
            terminate("2007"),
        ),
    ] {
        let (mut host, qp, mut peer, _listener) = called();
        peer.say(&mut host, &reply);
        let _ = peer.0.shutdown(std::net::Shutdown::Write);
        assert_eq!(
            (host.await_status(), host.state(qp)),
            (status, QpState::IDLE)
        );
        assert_eq!(peer.rest(&mut host).0, last_words);
        host.until(|host| (host.counter(Counter::CONNECTIONS) == 0).then_some(()));
    }
}

#[test]
fn a_reset_is_a_reset_whenever_it_comes() {
    let subnet = Subnet::new();
    let listener = TcpListener::bind(subnet.at(2)).unwrap();
    let mut network = HostNetwork::new(&rnic_model::Config::new([2; 6])).unwrap();
    let ends = Ends::new((subnet.at(1).ip(), 0), subnet.at(2));
    for _ in 0..100 {
        let socket = network.connect(ends, 0).unwrap();
        let peer = Peer(listener.accept().unwrap().0);
        let resetter = thread::spawn(|| peer.reset());
        let error = (0..10_000_000).find_map(|_| socket.ends().err());
        resetter.join().unwrap();
        for error in [error, socket.ends().err()] {
            assert_eq!(error.unwrap().kind(), ErrorKind::ConnectionReset);
        }
    }
}

#[test]
fn a_rejection_brings_its_private_data() {
    let (mut host, _, mut peer, _listener) = called();
    peer.say(&mut host, &mpa_reply("3002 0006 0000 0000 6e6f"));
    let results = host.await_results();
    assert_eq!(results.event.header.result, Status::CONN_REJECTED);
    assert_eq!(results.private_data.get(), Some(&b"no"[..]));
}

#[test]
fn a_peer_that_never_replies_times_out() {
    let (mut host, _, _peer, _listener) = called();
    host.advance(wire::REPLY - TICK);
    assert_eq!(host.events(), []);
    host.advance(2 * TICK);
    assert_eq!(host.await_status(), Status::CONN_TIMEDOUT);
}

#[test]
fn a_peer_that_never_completes_the_handshake_times_out() {
    let subnet = Subnet::new();
    // A listener with a full queue drops what comes next.
    let listener = socket2::Socket::from(TcpListener::bind(subnet.at(1)).unwrap());
    listener.listen(0).unwrap();
    let _queued = subnet.caller();
    let mut host = subnet.adapter(3);
    let qp = host.qp();
    host.dial(qp, &subnet.ip(1), PORT);
    host.advance(wire::CONNECT - TICK);
    assert_eq!(host.events(), []);
    host.advance(2 * TICK);
    assert_eq!(host.await_status(), Status::CONN_TIMEDOUT);
}

#[test]
fn an_attempt_that_is_aborted_leaves_nothing() {
    let (mut host, qp, mut peer, _listener) = called();
    host.move_to(qp, QpState::ERROR).unwrap();
    assert_eq!(peer.rest(&mut host), (vec![], true));
    host.advance(wire::REPLY * 2);
    assert_eq!(
        (host.events(), host.counter(Counter::CONNECTIONS)),
        (vec![], 0)
    );
}

#[test]
fn a_peer_that_hangs_up_is_called_once_more_with_revision_1() {
    for answers in [true, false] {
        let (mut host, qp, peer, listener) = called();
        drop(peer);
        let mut peer = Peer::answer(&mut host, &listener);
        peer.expect(&mut host, &mpa_request("0001 0000"));
        if !answers {
            drop(peer);
            assert_eq!(host.await_status(), Status::CONN_RESET);
            continue;
        }
        peer.say(&mut host, &mpa_reply("0001 0000"));
        assert_eq!(host.await_status(), Status::OK);
        assert_eq!(host.run(qp, work(WrType::SEND), &[]), Ok(0));
        peer.expect(&mut host, &send_frame(1, &[]));
    }
}

#[test]
fn the_ready_signal_is_repeated_for_a_while_until_a_foreign_peer_speaks() {
    for (speaks, signals) in [(true, 2), (false, 13)] {
        let (mut host, qp, mut peer, _listener) = called();
        peer.say(&mut host, &mpa_reply("1002 0004 8004 8004"));
        assert_eq!(host.await_status(), Status::OK);
        host.advance(wire::REMINDER);
        if speaks {
            host.post_receive(qp, &[]);
            peer.say(&mut host, &send_frame(1, &[]));
            host.await_completions(qp, 1);
        }
        host.advance(wire::OPENING * 10);
        host.move_to(qp, QpState::CLOSING).unwrap();
        assert_eq!(peer.rest(&mut host).0, frame(GREETING, &[]).repeat(signals));
    }
}

#[test]
fn a_send_with_immediate_data_is_refused_unless_the_peer_greets() {
    let send = with!(work(WrType::SEND_IMM), immediate = [1, 2, 3, 4]);
    // The second reply is what an rnic adapter would send.
    for (reply, wait) in [
        ("8004 8004", Duration::ZERO),
        ("c004 8004", wire::OPENING + TICK),
    ] {
        let (mut host, qp, mut peer, _listener) = called();
        peer.say(&mut host, &mpa_reply(&format!("1002 0004 {reply}")));
        assert_eq!(host.await_status(), Status::OK);
        peer.expect(&mut host, &frame(GREETING, &[]));
        host.post(qp, send, &[]);
        host.advance(wait);
        assert_eq!(host.outcome(qp), Err(Status::NOT_IMPLEMENTED));
    }

    let (mut host, qp, mut peer, _listener) = called();
    peer.say(&mut host, &mpa_reply("1002 0004 c004 8004"));
    assert_eq!(host.await_status(), Status::OK);
    host.post(qp, send, &[]);
    peer.expect(&mut host, &frame(GREETING, &[]));
    peer.say(&mut host, &frame(GREETING, &[]));
    let notice = frame("c140 726e6963 0000000201020304", &[]);
    peer.expect(&mut host, &[notice, send_frame(1, &[])].concat());
}

#[test]
fn a_peer_that_asks_for_markers_and_a_crc_gets_the_example_of_rfc_5044() {
    let (mut host, qp, mut peer, _listener) = called();
    peer.say(&mut host, &mpa_reply("c001 0000"));
    assert_eq!(host.await_status(), Status::OK);
    let zeros = host.blank(24);
    assert_eq!(host.run(qp, work(WrType::SEND), &[zeros.whole()]), Ok(24));
    let header = hex("00000000 002a 4143 00000000 00000000 00000001 00000000");
    peer.expect(&mut host, &[header, vec![0; 24], hex("52239983")].concat());

    peer.say(&mut host, &write_frame(zeros.whole(), &[1; 24]));
    assert_eq!(host.await_end(), EventId::LLP_INVALID_CRC);
    assert!(zeros.area.is_blank() && host.counter(Counter::CRC_ERRORS) == 1);
}
