// SPDX-License-Identifier: GPL-2.0 OR MIT

//! FLUSH and ATOMIC WRITE, packet by packet.

use super::*;
use op::*;

const GLOBAL: MemFlags = MemFlags::FLUSH_GLOBAL;
const PERSISTENT: MemFlags = MemFlags::FLUSH_PERSISTENT;

fn flush(target: Sge, types: MemFlags) -> SendRequest {
    let length = u64::from(target.length.get());
    with!(
        work_on(WrType::FLUSH, target),
        access = types,
        operand = length
    )
}

fn atomic_write(target: Sge, bytes: [u8; 8]) -> SendRequest {
    let operand = u64::from_be_bytes(bytes);
    with!(work_on(WrType::ATOMIC_WRITE, target), operand = operand)
}

fn may_flush(usual: QpAttributes) -> QpAttributes {
    with!(
        usual,
        flags = PEER_RIGHTS | QpFlags::FLUSH_GLOBAL | QpFlags::FLUSH_PERSISTENT
    )
}

#[test]
fn each_is_one_packet_that_only_an_empty_response_completes() {
    let target = Sge::new(0x1234, VA, 5000);
    let whole = with!(flush(target, GLOBAL | PERSISTENT), argument = 1u64);
    for (request, expected, byte_len) in [
        (flush(target, GLOBAL), (FLUSH, 0x01, 5000, &b""[..]), 0),
        (flush(target, PERSISTENT), (FLUSH, 0x02, 5000, b""), 0),
        (whole, (FLUSH, 0x13, 0, b""), 0),
        (
            atomic_write(target, *b"in order"),
            (ATOMIC_WRITE, 0, 8, b"in order"),
            8,
        ),
    ] {
        let mut p = Peer::new(QpType::RC);
        let [sent] = &p.post(request, &[])[..] else {
            panic!("not one packet");
        };
        assert_eq!(
            (sent.opcode, sent.placement, sent.length, &sent.payload[..]),
            expected
        );
        assert_eq!((sent.key, sent.address), (0x1234, VA));
        p.acknowledge(syndrome::ACK, 0);
        assert_eq!(p.results(), []);
        p.send(p.packet(READ_ONLY, 0, &[]));
        assert_eq!(p.results(), [(Status::OK, byte_len)]);
    }
}

#[test]
fn a_repeated_atomic_write_is_answered_and_not_placed() {
    let mut p = Peer::new(QpType::RC);
    let sink = p.host.blank(24);
    let write = p.packet_on(ATOMIC_WRITE, 0, sink.sge(8, 8), b"the data");
    assert_eq!(outline(&p.send(write.clone())), [(READ_ONLY, 0)]);
    sink.area.assert_holds(8, b"the data");
    sink.area.put(8, &[0; 8]);
    assert_eq!(outline(&p.send(write)), [(READ_ONLY, 0)]);
    assert!(sink.area.is_blank());
}

#[test]
fn a_misaligned_or_short_atomic_write_places_nothing() {
    for (offset, length) in [(4, 8), (8, 4), (8, 16)] {
        let mut p = Peer::new(QpType::RC);
        let sink = p.host.blank(32);
        let data = pattern(length as usize);
        let answer = p.send(p.packet_on(ATOMIC_WRITE, 0, sink.sge(offset, length), &data));
        assert!(answer.iter().all(|p| p.syndrome == syndrome::INVALID));
        assert!(sink.area.is_blank());
    }
}

#[test]
fn a_flush_needs_the_right_to_each_of_its_types_and_says_which_is_missing() {
    for (link, (granted, lacking)) in each(BOTH, [(GLOBAL, "PERSISTENT"), (PERSISTENT, "GLOBAL")]) {
        let mut r = Rig::with(link, QpType::RC, may_flush);
        let region = r.host(1).region_in(PD, 64, ALL_RIGHTS | granted);
        assert_eq!(
            r.run(flush(region.whole(), granted), &[]).status,
            Status::OK
        );
        let refused = r.run(flush(region.whole(), GLOBAL | PERSISTENT), &[]);
        assert_eq!(refused.status, Status::REMOTE_ACCESS_ERROR);
        let why = r.host(1).why().join("\n");
        assert!(
            why.contains(&format!("lacks IBV_ACCESS_FLUSH_{lacking}")),
            "{why}"
        );
    }
}

#[test]
fn both_outlast_a_lost_answer() {
    let mut r = Rig::with(WIRE, QpType::RC, may_flush);
    let region = r.host(1).region_in(PD, 8, ALL_RIGHTS | GLOBAL);
    r.wire.lose(3, |p| p.opcode == READ_ONLY);
    r.post(0, flush(region.whole(), GLOBAL), &[]);
    r.post(0, atomic_write(region.whole(), [7; 8]), &[]);
    r.assert_done(0, &[0, 8]);
    region.area.assert_holds(0, &[7; 8]);
}

#[test]
fn an_unanswered_flush_tries_each_form_of_icrc_and_keeps_the_one_that_works() {
    let mut p = Peer::with(WIRE, QpType::RC, may_flush);
    let region = p.host.region_in(PD, 8, ALL_RIGHTS | GLOBAL);
    let mut sent = p.post(flush(region.whole(), GLOBAL), &[]);
    while sent.len() < 4 {
        sent.extend(p.wait(MILLISECOND));
    }
    p.send(p.packet(READ_ONLY, 0, &[]));
    sent.extend(p.post(flush(region.whole(), GLOBAL), &[]));
    let forms = Vec::from_iter(sent.iter().map(|p| p.rxe_icrc));
    assert_eq!(forms, [false, true, false, true, true]);

    let from_rxe = |packet: Packet| with!(packet, placement = 1u32, rxe_icrc = true);
    assert_eq!(
        p.send(from_rxe(p.packet_on(READ, 0, region.whole(), &[]))),
        []
    );
    let answer = p.send(from_rxe(p.packet_on(FLUSH, 0, region.whole(), &[])));
    assert_eq!(outline(&answer), [(READ_ONLY, 0)]);
}

#[test]
fn iwarp_has_neither() {
    for kind in [WrType::FLUSH, WrType::ATOMIC_WRITE] {
        let mut h = Host::new();
        let ((qp, _), region) = (h.connected(), h.blank(8));
        let request = with!(work_on(kind, region.whole()), access = GLOBAL);
        assert_eq!(h.run(qp, request, &[]), Err(Status::INVALID_WR_TYPE));
    }
}
