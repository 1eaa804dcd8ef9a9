// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a responder may ask of a caller (RFC 6581): a read as its ready-to-receive message, and a
//! greater IRD.

use super::rig::*;

/// The adapter has called with depths of 4, and had this answer.
fn answered(depths: &str) -> (Host, Qp, Peer, ConnectResults) {
    let subnet = Subnet::new();
    let (listener, mut host) = (TcpListener::bind(subnet.at(1)).unwrap(), subnet.adapter(2));
    let qp = host.qp();
    host.dial(qp, &subnet.ip(1), PORT);
    let mut peer = Peer::answer(&mut host, &listener);
    peer.hear(&mut host, 24);
    peer.say(&mut host, &mpa_reply(&format!("1002 0004 {depths}")));
    let results = host.await_results();
    (host, qp, peer, results)
}

/// Takes a read request with this sequence number, for as much as `data`. Returns its response.
#[track_caller]
fn read_response(host: &mut Host, peer: &mut Peer, sequence: u32, data: &[u8]) -> Vec<u8> {
    let request = peer.hear(host, 52).0;
    let header = format!("002e 4141 00000000 00000001 {sequence:08x} 00000000");
    assert_eq!(request[..20], hex(&header));
    assert_eq!(request[32..36], (data.len() as u32).to_be_bytes());
    frame("c142", &[&request[20..32], data].concat())
}

#[test]
fn a_responder_that_wants_a_read_gets_an_empty_one_that_the_consumer_never_sees() {
    let (mut host, qp, mut peer, results) = answered("8001 4004");
    assert_eq!(results.event.header.result, Status::OK);
    let sink = host.blank(8);
    host.post(qp, work(WrType::RDMA_READ), &[sink.whole()]);
    let response = read_response(&mut host, &mut peer, 1, &[]);
    host.advance(wire::OPENING / 2);
    assert!(peer.is_quiet(), "the responder takes one read at a time");

    peer.say(&mut host, &response);
    let response = read_response(&mut host, &mut peer, 2, &pattern(8));
    assert_eq!(host.results(qp), []);
    peer.say(&mut host, &response);
    assert_eq!(host.await_completions(qp, 1), [(Status::OK, 8)]);
    sink.area.assert_holds(0, &pattern(8));
    assert_eq!(host.run(qp, work(WrType::SEND), &[]), Ok(0));
    peer.expect(&mut host, &send_frame(1, &[]));
}

#[test]
fn the_ird_rises_to_the_responders_ord_up_to_128() {
    let (mut host, qp, mut peer, results) = answered("8004 8080");
    assert_eq!(results.event.header.result, Status::OK);
    assert_eq!([results.extension.ird, host.query(qp).ird], [128; 2]);
    peer.hear(&mut host, frame("c140", &[0; 12]).len());
    let source = host.filled(8).whole();
    let reads = Vec::from_iter((1..=128).flat_map(|sequence| read_frame(sequence, source)));
    peer.say(&mut host, &reads);
    let response = frame("c142 00000007 0000000000000000", &pattern(8));
    peer.expect(&mut host, &response.repeat(128));

    let (mut host, _, mut peer, results) = answered("8004 8081");
    assert_eq!(results.event.header.result, Status::CONN_ABORTED);
    assert_eq!(segments(&peer.rest(&mut host).0)[0][18..20], [0x20, 0x06]);
}
