// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RC responder, against a requester that the test plays.

use super::*;
use op::*;

#[test]
fn packets_from_the_future_draw_one_nak_for_each_gap() {
    let mut p = Peer::new(QpType::RC);
    for n in [0, 1] {
        let nak = p.send(p.packet(WRITE_ONLY, n + 1, &[]));
        assert_eq!(verdicts(&nak), [(syndrome::SEQUENCE, n)]);
        assert_eq!(p.send(p.packet(WRITE_ONLY, n + 0x7f_ffff, &[])), []);
        let ack = p.send(p.packet(WRITE_ONLY, n, &[]));
        assert_eq!(
            (verdicts(&ack), ack[0].messages),
            (vec![(syndrome::ACK, n)], n + 1)
        );
    }
    assert_eq!(p.host.counter(Counter::OUT_OF_SEQUENCE), 4);
}

#[test]
fn a_repeated_send_is_acknowledged_and_not_delivered() {
    let mut p = Peer::new(QpType::RC);
    let sinks = [p.receive(8), p.receive(8)];
    for _ in 0..3 {
        let ack = p.send(p.packet(SEND_ONLY, 0, &[5; 3]));
        assert_eq!(verdicts(&ack), [(syndrome::ACK, 0)]);
    }
    assert_eq!(p.results(), [(Status::OK, 3)]);
    assert!(sinks[1].area.is_blank());
    assert_eq!(p.host.counter(Counter::DUPLICATES), 2);
}

#[test]
fn a_repeated_read_is_executed_again_from_where_it_asks() {
    let mut p = Peer::new(QpType::RC);
    let source = p.host.blank(3000);
    p.send(p.packet_on(READ, 0, source.whole(), &[]));
    source.area.put(0, &pattern(3000));
    for (n, opcodes) in [(2, &[READ_ONLY][..]), (1, &[READ_FIRST, READ_LAST])] {
        let rest = source.sge((n * MTU).into(), 3000 - n * MTU);
        let answer = p.send(p.packet_on(READ, n, rest, &[]));
        assert_eq!(
            outline(&answer),
            Vec::from_iter(opcodes.iter().copied().zip(n..))
        );
        let data = Vec::from_iter(answer.into_iter().flat_map(|p| p.payload));
        assert_eq!(data, pattern(3000)[(n * MTU) as usize..]);
    }
    assert_eq!(
        verdicts(&p.send(p.packet(WRITE_ONLY, 3, &[]))),
        [(syndrome::ACK, 3)]
    );
}

#[test]
fn a_repeated_read_gets_no_memory_that_a_new_one_would_not() {
    let mut p = Peer::new(QpType::RC);
    let (source, secret) = (p.host.filled(8), p.host.region_in(PD, 8, LOCAL));
    p.send(p.packet_on(READ, 0, source.whole(), &[]));
    secret.area.put(0, b"a secret");
    let answer = p.send(p.packet_on(READ, 0, secret.whole(), &[]));
    assert!(answer.iter().all(|p| p.payload != b"a secret"));

    let mut p = Peer::with(WIRE, QpType::RC, |a| with!(a, flags = QpFlags::RDMA_WRITE));
    let source = p.host.filled(8);
    p.send(p.packet(WRITE_ONLY, 0, &[]));
    let answer = p.send(p.packet_on(READ, 0, source.whole(), &[]));
    assert!(answer.iter().all(|p| p.payload.is_empty()));
}

#[test]
fn repeated_atomics_get_the_saved_results_of_the_last_few() {
    for ird in [1, 4, MAX_READ_DEPTH] {
        let mut p = Peer::with(WIRE, QpType::RC, |a| with!(a, ird = ird));
        let target = p.host.blank(8);
        let mut add = |n| {
            let packet = p.packet_on(FETCH_ADD, n, target.whole(), &[]);
            p.send(with!(packet, operand = 3u64))
        };
        for n in (0..ird + 2).chain(2..ird + 2) {
            let answer = add(n);
            assert_eq!(outline(&answer), [(ATOMIC_ACK, n)]);
            assert_eq!(answer[0].operand, u64::from(3 * n));
        }
        assert!(add(0).iter().all(|p| p.operand == 0));
        target
            .area
            .assert_holds(0, u64::from(3 * (ird + 2)).as_bytes());
    }
}

#[test]
fn answers_leave_in_the_order_of_their_requests() {
    let mut p = Peer::new(QpType::RC);
    let (source, target) = (p.host.filled(2048), p.host.blank(8));
    for packet in [
        p.packet_on(READ, 0, source.whole(), &[]),
        p.packet_on(FETCH_ADD, 2, target.whole(), &[]),
        p.packet(READ, 3, &[]),
        p.packet(WRITE_ONLY, 4, &[]),
    ] {
        p.wire.deliver(0, packet.frame());
    }
    let expected = [
        (READ_FIRST, 0),
        (READ_LAST, 1),
        (ATOMIC_ACK, 2),
        (READ_ONLY, 3),
        (ACK, 4),
    ];
    assert_eq!(outline(&p.sent()), expected);
}

/// Each is the opcodes and payloads of some packets, of which the last breaks a rule. A write or a
/// read says that it has 2048 bytes.
const INVALID: [&[(u8, usize)]; 18] = [
    &[(0x15, 0)],
    &[(0x1f, 4)],
    &[(SEND_MIDDLE, 1024)],
    &[(SEND_LAST, 4)],
    &[(WRITE_LAST_IMM, 4)],
    &[(SEND_FIRST, 1020)],
    &[(SEND_ONLY, 1025)],
    &[(SEND_FIRST, 1024), (SEND_FIRST, 1024)],
    &[(SEND_FIRST, 1024), (SEND_MIDDLE, 4)],
    &[(SEND_FIRST, 1024), (SEND_LAST, 0)],
    &[(SEND_FIRST, 1024), (WRITE_LAST, 4)],
    &[(SEND_FIRST, 1024), (READ, 0)],
    &[(WRITE_ONLY, 1024)],
    &[(WRITE_FIRST, 1024), (SEND_LAST, 1024)],
    &[(WRITE_FIRST, 1024), (WRITE_LAST, 1020)],
    &[(WRITE_FIRST, 1024), (WRITE_LAST, 1028)],
    &[(WRITE_FIRST, 1024), (FETCH_ADD, 0)],
    &[(WRITE_FIRST, 1024), (WRITE_MIDDLE, 1024), (WRITE_LAST, 4)],
];

#[test]
fn an_invalid_request_draws_a_nak_and_ends_only_its_qp() {
    for packets in INVALID {
        println!("{packets:?}");
        let mut p = Peer::new(QpType::RC);
        let (others, target) = (p.host.connected(), p.host.blank(4096));
        p.receive(4096);
        let mut answers = Vec::new();
        for (n, &(opcode, length)) in (0..).zip(packets) {
            answers.extend(p.send(p.packet_on(opcode, n, target.sge(0, 2048), &pattern(length))));
        }
        answers.retain(|p| p.syndrome > syndrome::ACK);
        let [(syndrome::INVALID, n)] = verdicts(&answers)[..] else {
            panic!("{answers:?}");
        };
        assert_eq!(n as usize, packets.len().min(2) - 1);
        assert_eq!(p.state(), QpState::ERROR);
        assert_eq!(p.host.events(), [(p.qp.handle, EventId::QP_REQUEST_ERROR)]);
        assert!(matches!(p.results()[..], [(status, 0)] if status != Status::OK));
        assert_eq!(target.area.get(2048, 2048), [0; 2048]);
        p.host.assert_carries(others.0, others.1);
    }
}

#[test]
fn a_length_beyond_the_largest_message_is_refused() {
    for (opcode, payload) in [(READ, 0), (WRITE_FIRST, 1024)] {
        let mut p = Peer::new(QpType::RC);
        let target = p.host.repeated(1 << 32).sge(0, MAX_MESSAGE + 1);
        p.wire.lock().room = 1;
        p.wire.lock().pace = MILLISECOND / 10;
        let answer = p.send(p.packet_on(opcode, 0, target, &pattern(payload)));
        assert_eq!(verdicts(&answer), [(syndrome::INVALID, 0)]);
    }
}

#[test]
fn more_reads_at_once_than_the_ird_do_not_pile_up() {
    let mut p = Peer::new(QpType::RC);
    let source = p.host.repeated(1 << 20).whole();
    p.wire.lock().room = 1;
    p.wire.lock().pace = MILLISECOND / 100;
    for n in 0..100 {
        p.wire
            .deliver(0, p.packet_on(READ, n << 10, source, &[]).frame());
    }
    let sent = p.wait(SECOND);
    assert!(sent.len() <= 4 * 1024 + 1, "{} packets", sent.len());
    assert_eq!(
        verdicts(&sent[sent.len() - 1..]),
        [(syndrome::INVALID, 4 << 10)]
    );
}

#[test]
fn a_key_that_cannot_be_invalidated_is_not_acknowledged() {
    let mut p = Peer::new(QpType::RC);
    let sink = p.receive(8);
    let answer = p.send(with!(
        p.packet(SEND_ONLY_INV, 0, &[]),
        immediate = sink.stag
    ));
    assert!(matches!(
        verdicts(&answer)[..],
        [(syndrome::INVALID..=syndrome::OPERATION, 0)]
    ));
    assert!(matches!(p.results()[..], [(status, 0)] if status != Status::OK));
    assert_eq!(p.state(), QpState::ERROR);
}

#[test]
fn the_largest_read_is_a_duplicate_when_it_comes_again() {
    let mut p = Peer::with(WIRE, QpType::RC, |a| with!(a, path_mtu = 256));
    let source = p.host.repeated(MAX_MESSAGE as usize).sge(0, MAX_MESSAGE);
    p.wire.lock().room = 1;
    p.wire.lock().pace = MILLISECOND / 100;
    for _ in 0..2 {
        let mut sent = p.send(p.packet_on(READ, 0, source, &[]));
        sent.extend(p.wait(4 * MILLISECOND));
        assert!(outline(&sent).contains(&(READ_FIRST, 0)));
    }
    assert_eq!(p.host.counter(Counter::DUPLICATES), 1);
}
