// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MPA's request and reply.

use crate::{hex, seeded};
use proptest::prelude::*;
use rnic_iwarp::startup::{Depths, Kind, Parsed, Role, Startup};
use rnic_iwarp::Fault;

const OURS: Depths = Depths { ird: 8, ord: 9 };

fn bytes(kind: Kind, rest: &str) -> Vec<u8> {
    let key = match kind {
        Kind::Request => b"MPA ID Req Frame",
        Kind::Reply => b"MPA ID Rep Frame",
    };
    [key, &hex(rest)[..]].concat()
}

fn frame(kind: Kind, rest: &str) -> Startup {
    match Startup::parse(kind, &bytes(kind, rest)) {
        Parsed::Whole(frame) => frame,
        other => panic!("{rest}: {other:?}"),
    }
}

#[test]
fn a_request_asks_for_peer_to_peer_mode_with_a_write() {
    let request = Startup::request(true, Some(OURS), b"hi").encode();
    assert_eq!(request, bytes(Kind::Request, "5002 0006 8008 8009 6869"));
    let old = Startup::request(false, None, b"hi").encode();
    assert_eq!(old, bytes(Kind::Request, "0001 0002 6869"));
}

#[test]
fn each_request_gets_the_reply_that_suits_it() {
    for (request, reply, ord) in [
        ("0001 0000", "0001 0000", 9),
        // In revision 1 the flag of the read depths is reserved.
        ("d001 0000", "4001 0000", 9),
        ("0002 0000", "0002 0000", 9),
        ("1002 0004 0002 0003", "1002 0004 0008 0002", 2),
        // Outside peer-to-peer mode the signals mean nothing.
        ("1002 0004 4002 c003", "1002 0004 0008 0002", 2),
        ("1002 0004 3fff 3fff", "1002 0004 3fff 3fff", 9),
        ("1002 0004 8020 8003", "1002 0004 c008 8009", 9),
        ("1002 0004 8020 4003", "1002 0004 8008 4009", 9),
        ("1002 0004 c020 0003", "1002 0004 c008 0009", 9),
        ("1002 0004 8020 0003", "1002 0004 c008 8009", 9),
    ] {
        let request = frame(Kind::Request, request);
        let (answer, terms) = request.accept(false, OURS, &[]);
        assert_eq!(answer.encode(), bytes(Kind::Reply, reply), "{request:?}");
        assert_eq!(terms.depths, Depths { ird: 8, ord });
        assert_eq!((terms.crc, terms.markers), (request.crc, request.markers));
    }
}

#[test]
fn either_side_turns_the_crc_on() {
    for (initiator, responder) in [(false, false), (false, true), (true, false), (true, true)] {
        let request = Startup::request(initiator, Some(OURS), &[]);
        let (reply, terms) = request.accept(responder, OURS, &[]);
        let crcs = [request.conclude(&reply, OURS).0.crc, terms.crc];
        assert_eq!(crcs, [initiator || responder; 2]);
    }
}

#[test]
fn a_rejection_carries_private_data() {
    let reply = frame(Kind::Request, "1002 0004 0002 0003").reject(b"no");
    assert_eq!(
        reply.encode(),
        bytes(Kind::Reply, "3002 0006 0000 0000 6e6f")
    );
}

#[test]
fn an_initiator_takes_what_it_can_of_a_reply() {
    let request = Startup::request(false, Some(OURS), &[]);
    for (reply, peer_to_peer, ord, fault) in [
        ("0001 0000", false, 9, None),
        ("1002 0004 0001 0008", false, 1, None),
        ("1002 0004 bfff bfff", true, 9, None),
        ("1002 0004 8009 8009", true, 9, None),
        ("1002 0004 8009 4001", true, 9, None),
        (
            "1002 0004 8009 8081",
            false,
            9,
            Some(Fault::InsufficientIrd),
        ),
        (
            "1002 0004 c009 0001",
            false,
            9,
            Some(Fault::NoMatchingReadySignal),
        ),
    ] {
        let (terms, found) = request.conclude(&frame(Kind::Reply, reply), OURS);
        let outcome = (terms.role != Role::Initiator(None), terms.depths.ord, found);
        assert_eq!(outcome, (peer_to_peer, ord, fault), "{reply}");
    }
}

#[test]
fn malformed_frames_are_refused_as_soon_as_they_show() {
    let request = |rest| bytes(Kind::Request, rest);
    for bad in [
        b"G".to_vec(),
        b"MPA ID Rep".to_vec(),
        request("0000 0000"),
        request("0003 0000"),
        request("0001 0201"),
        request("1002 0003 000000"),
    ] {
        assert_eq!(
            Startup::parse(Kind::Request, &bad),
            Parsed::Invalid,
            "{bad:x?}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_frame_is_never_read_past_its_end(
        flags: u8,
        revision in 1..=2u8,
        data in prop::collection::vec(any::<u8>(), 4..=512),
    ) {
        let mut whole = bytes(Kind::Request, &format!("{flags:02x}{revision:02x}{:04x}", data.len()));
        whole.extend(&data);
        for cut in 0..whole.len() {
            let parsed = Startup::parse(Kind::Request, &whole[..cut]);
            prop_assert!(matches!(parsed, Parsed::Short(more @ 1..) if cut + more <= whole.len()));
        }
        let parsed = Startup::parse(Kind::Request, &whole);
        prop_assert!(matches!(parsed, Parsed::Whole(frame) if data.ends_with(&frame.private_data)));
    }
}
