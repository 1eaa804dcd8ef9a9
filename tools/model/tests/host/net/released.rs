// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The versions of pairing, against a scripted peer. Version 1 is what release 0.1.0 speaks.

use super::rig::*;

/// Not the model's constant, because a release has fixed it.
const PAIRING_PORT: u16 = 17471;
const PEER_QP: u32 = 77;
const GREETING: u32 = 1;
const PLACED: u32 = 3;
const WAITING: u32 = 4;

fn notice(kind: u32, value: u32) -> Vec<u8> {
    frame(&format!("c140 726e6963 {kind:08x} {value:08x}"), &[])
}

/// What follows the key of an MPA request or reply.
fn introduction(depths: &str, version: u8, from: u32, to: u32) -> String {
    format!("1002 0014 {depths} 726e69632d7170 {version:02x} {from:08x} {to:08x}")
}

fn pairing_port(subnet: Subnet) -> SocketAddr {
    SocketAddr::new(subnet.at(2).ip(), PAIRING_PORT)
}

/// In version 1 a message that finds no receive stays in the stream, and is sent only once.
fn assert_speaks_version_1(host: &mut Host, qp: Qp, peer: &mut Peer) {
    let buffer = host.blank(8);
    peer.say(host, &send_frame(1, &pattern(8)));
    peer.expect(host, &notice(WAITING, 0));
    host.post_receive(qp, &[buffer.whole()]);
    assert_eq!(host.await_completions(qp, 1), [(Status::OK, 8)]);
    peer.expect(host, &notice(PLACED, 1));

    for sequence in 1..=2 {
        host.post(qp, work(WrType::SEND), &[buffer.whole()]);
        peer.expect(host, &send_frame(sequence, &pattern(8)));
        peer.say(host, &notice(WAITING, 0));
    }
    assert_eq!(host.results(qp), []);
    peer.say(host, &notice(PLACED, 2));
    assert_eq!(host.await_completions(qp, 2), [(Status::OK, 8); 2]);
    assert!(peer.is_quiet());
}

#[test]
fn a_caller_of_version_1_is_served() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter(2);
    let qp = host.qp();
    host.pair_with(qp, &subnet.ip(1), PEER_QP);
    let mut peer = Peer::call(subnet.at(1), pairing_port(subnet)).unwrap();
    let request = introduction("8080 8080", 1, PEER_QP, qp.handle);
    peer.say(host, &mpa_request(&request));
    let reply = introduction("c080 8080", 1, qp.handle, PEER_QP);
    peer.expect(host, &mpa_reply(&reply));
    peer.say(host, &notice(GREETING, 1));
    peer.expect(host, &notice(GREETING, 1));
    assert_speaks_version_1(host, qp, &mut peer);
}

#[test]
fn a_listener_of_version_1_is_called_until_it_accepts() {
    let subnet = Subnet::new();
    let listener = TcpListener::bind(pairing_port(subnet)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let host = &mut subnet.adapter(1);
    let qp = host.qp();
    host.pair_with(qp, &subnet.ip(2), PEER_QP);
    let [_, mut peer] = [false, true].map(|accepts| {
        let mut peer = Peer(host.until(|host| {
            host.advance(TICK / 10);
            Some(listener.accept().ok()?.0)
        }));
        peer.0.set_nonblocking(true).unwrap();
        let request = peer.hear(host, 40).0;
        // It leaves unstated the depths that the caller has.
        let (asked, granted, none) = match request[21] {
            0xff => ("bfff bfff", "ffff bfff", "ffff bfff"),
            _ => ("8080 8080", "c080 8080", "c000 8000"),
        };
        assert_eq!(
            request,
            mpa_request(&introduction(asked, 1, qp.handle, PEER_QP))
        );
        let reply = match accepts {
            true => introduction(granted, 1, PEER_QP, qp.handle),
            false => format!("3002 0004 {none}"),
        };
        peer.say(host, &mpa_reply(&reply));
        peer
    });
    peer.expect(host, &notice(GREETING, 1));
    peer.say(host, &notice(GREETING, 1));
    assert_speaks_version_1(host, qp, &mut peer);
}

#[test]
fn a_caller_that_states_no_depths_is_held_until_it_is_named_and_gets_version_2() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter(2);
    let [other, late, never] = [(); 3].map(|()| host.qp());
    host.pair_with(other, &subnet.ip(1), 1);
    let [mut named, mut unnamed] = [late, never].map(|qp| {
        let mut peer = Peer::call(subnet.at(1), pairing_port(subnet)).unwrap();
        let request = introduction("bfff bfff", 1, PEER_QP, qp.handle);
        peer.say(host, &mpa_request(&request));
        host.pump(20);
        peer
    });
    host.advance(Duration::from_secs(29));
    assert!(named.is_quiet() && unnamed.is_quiet());
    host.pair_with(late, &subnet.ip(1), PEER_QP);
    let reply = introduction("ffff bfff", 2, late.handle, PEER_QP);
    named.expect(host, &mpa_reply(&reply));
    host.advance(Duration::from_secs(2));
    unnamed.expect(host, &mpa_reply("3002 0004 ffff bfff"));
}
