// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RC between two adapters, when chosen packets are lost or changed.

use super::*;
use op::*;

#[test]
fn an_ack_beyond_an_unanswered_read_has_the_read_sent_again() {
    let mut r = Rig::new(WIRE, QpType::RC);
    r.wire.lose(1, |p| p.opcode == READ_ONLY);
    let kinds = [WrType::RDMA_WRITE, WrType::RDMA_READ, WrType::RDMA_WRITE];
    let transfers = [0, 1, 2].map(|n| r.start(kinds[n], 10 + n as u32));
    r.assert_done(0, &[10, 11, 12]);
    transfers.iter().for_each(Transfer::assert_arrived);
    let first = [(WRITE_ONLY, 0), (READ, 1), (WRITE_ONLY, 2), (READ, 1)];
    assert_eq!(outline(&r.requests())[..4], first);
    assert_eq!(r.counter(0, Counter::ACK_TIMEOUTS), 0);
}

#[test]
fn a_retried_read_asks_only_for_the_rest() {
    let mut r = Rig::new(WIRE, QpType::RC);
    let mut reads = 0;
    r.wire.rule(move |p, flight| {
        reads += u32::from(p.opcode == READ);
        if p.is_response() && reads < 3 && p.psn == PSN + 1 + reads {
            flight.delays.clear();
        }
    });
    let length = 4 * MTU + 100;
    let read = r.start(WrType::RDMA_READ, length);
    r.assert_done(0, &[length]);
    read.assert_arrived();
    let asked = Vec::from_iter(r.requests().iter().map(|p| (p.psn, p.address, p.length)));
    let rest = |n| (PSN + n, VA + u64::from(n * MTU), length - n * MTU);
    assert_eq!(asked, [0, 2, 3].map(rest));
}

#[test]
fn a_read_is_replayed_in_the_middle_of_a_write() {
    let mut p = Peer::new(QpType::RC);
    let (source, sink, data) = (p.host.filled(3000), p.host.blank(3000), pattern(3000));
    let read = p.packet_on(READ, 0, source.whole(), &[]);
    let answer = p.send(read.clone());
    assert_eq!(
        outline(&answer),
        [(READ_FIRST, 0), (READ_MIDDLE, 1), (READ_LAST, 2)]
    );
    p.send(p.packet_on(WRITE_FIRST, 3, sink.whole(), &data[..1024]));

    let again = p.send(read);
    assert_eq!(outline(&again), outline(&answer));
    assert_eq!(
        Vec::from_iter(again.into_iter().flat_map(|p| p.payload)),
        data
    );
    p.send(p.packet(WRITE_MIDDLE, 4, &data[1024..2048]));
    let last = p.send(p.packet(WRITE_LAST, 5, &data[2048..]));
    assert_eq!(verdicts(&last), [(syndrome::ACK, 5)]);
    sink.area.assert_holds(0, &data);
}

#[test]
fn a_lost_first_response_delays_the_write_behind_it_without_a_nak() {
    let mut r = Rig::new(WIRE, QpType::RC);
    r.wire.lose(1, |p| p.opcode == READ_FIRST);
    let transfers = [WrType::RDMA_READ, WrType::RDMA_WRITE].map(|kind| r.start(kind, 3000));
    r.assert_done(0, &[3000, 3000]);
    transfers.iter().for_each(Transfer::assert_arrived);
    let log = r.wire.take();
    assert_eq!(log.iter().filter(|p| p.opcode == READ).count(), 2);
    assert!(log.iter().all(|p| p.syndrome <= syndrome::ACK));
}

#[test]
fn the_ack_of_a_duplicate_never_has_the_psn_of_a_read() {
    let mut p = Peer::new(QpType::RC);
    let region = p.host.blank(8);
    let write = p.packet_on(WRITE_ONLY, 0, region.whole(), &[7; 8]);
    p.send(write.clone());
    p.send(p.packet_on(READ, 1, region.whole(), &[]));
    region.area.put(0, &[0; 8]);
    assert_eq!(verdicts(&p.send(write)), [(syndrome::ACK, 0)]);
    assert!(region.area.is_blank());
    assert_eq!(p.host.counter(Counter::DUPLICATES), 1);
}

#[test]
fn empty_messages_take_one_psn_each_as_it_wraps() {
    const FIRST: u32 = 0xff_fffe;
    let psns = [FIRST, 0xff_ffff, 0, 1];
    let losses = each(psns, [false, true]).map(|loss| (WIRE, Some(loss)));
    for (link, loss) in losses.chain([(BOTH[1], None)]) {
        let mut r = Rig::with(link, QpType::RC, |a| {
            with!(a, sq_psn = FIRST, rq_psn = FIRST)
        });
        r.wire
            .lose(1, move |p| Some((p.psn, p.is_response())) == loss);
        for kind in [WrType::SEND, WrType::RDMA_WRITE, WrType::RDMA_READ] {
            r.start(kind, 0);
        }
        let last = r.start(WrType::SEND, 1);
        r.assert_done(0, &[0, 0, 0, 1]);
        r.assert_done(1, &[0, 1]);
        last.assert_arrived();
        let sent = r.requests().into_iter().map(|p| p.psn).take(4);
        assert!(loss.is_none() || sent.eq(psns));
        let (h, qp) = r.side(1);
        assert_eq!(h.attributes(qp).attributes.rq_psn, 2);
    }
}

#[test]
fn a_sequence_nak_resumes_in_the_middle_of_a_message() {
    let mut r = Rig::new(WIRE, QpType::RC);
    r.wire.lose(1, |p| p.psn == PSN + 2);
    let sent = r.start(WrType::SEND, 5 * MTU);
    r.assert_done(0, &[5 * MTU]);
    r.assert_done(1, &[5 * MTU]);
    sent.assert_arrived();
    let (mut answers, requests): (Vec<_>, Vec<_>) =
        r.wire.take().into_iter().partition(Packet::is_response);
    assert_eq!(
        outline(&requests)[5..],
        [(SEND_MIDDLE, 2), (SEND_MIDDLE, 3), (SEND_LAST, 4)]
    );
    answers.retain(|p| p.syndrome > syndrome::ACK);
    assert_eq!(verdicts(&answers), [(syndrome::SEQUENCE, 2)]);
    assert_eq!(r.counter(0, Counter::RETRANSMITS), 3);
    assert_eq!(r.counter(0, Counter::ACK_TIMEOUTS), 0);
    assert_eq!(r.counter(1, Counter::OUT_OF_SEQUENCE), 2);
}

/// A rig whose requester has recovered from a loss.
fn lossy() -> Rig {
    let mut r = Rig::with(WIRE, QpType::RC, |a| {
        with!(a, timeout = 18u8, retry_count = 7u8)
    });
    r.wire.lose(1, |p| p.psn == PSN);
    r.start(WrType::RDMA_WRITE, 2 * MTU);
    r.assert_done(0, &[2 * MTU]);
    r.wire.take();
    r
}

#[test]
fn after_a_loss_one_that_no_nak_shows_is_soon_made_up_for() {
    // A NAK, the packet that it has asked for, and a last packet.
    for (psn, times, nak) in [(3, 1, true), (3, 2, false), (5, 1, false)] {
        let (mut r, mut left) = (lossy(), times);
        r.wire.rule(move |p, flight| {
            if p.is_response() && nak && p.syndrome == syndrome::SEQUENCE {
                flight.delays.clear();
            } else if !p.is_response() && p.psn == PSN + psn && left > 0 {
                (flight.delays, left) = (vec![], left - 1);
            }
        });
        let written = r.start(WrType::RDMA_WRITE, 4 * MTU);
        (0..20).for_each(|_| r.advance(Duration::from_millis(1)));
        assert_eq!(r.results(0), [(Status::OK, 4 * MTU)]);
        written.assert_arrived();
        assert_eq!(r.counter(0, Counter::ACK_TIMEOUTS), 1);
    }
}

#[test]
fn after_a_loss_five_tries_still_wait_in_full() {
    let mut r = lossy();
    r.wire.rule(|_, flight| flight.delays.clear());
    r.start(WrType::RDMA_WRITE, 8);
    // Each is 1.07 s, but for the last, which has half of the floor of 3 s.
    (0..570).for_each(|_| r.advance(Duration::from_millis(10)));
    assert_eq!(r.results(0), []);
    (0..30).for_each(|_| r.advance(Duration::from_millis(10)));
    assert_eq!(r.statuses(0), [Status::RETRY_EXCEEDED]);
    assert_eq!(r.requests().len(), 8);
}

#[test]
fn a_loss_narrows_the_window() {
    let mut r = lossy();
    r.wire.rule(|_, flight| flight.delays.clear());
    r.start(WrType::RDMA_WRITE, 200 * MTU);
    r.settle();
    let newest = r.requests().iter().map(|p| p.psn - (PSN + 2)).max();
    assert_eq!(newest, Some(64));
}

#[test]
fn an_atomic_whose_answer_is_lost_runs_once() {
    let mut r = Rig::new(WIRE, QpType::RC);
    r.wire.lose(6, |p| p.opcode == ATOMIC_ACK);
    let (results, target) = (r.host(0).blank(32), r.host(1).blank(8));
    let add = with!(work_on(WrType::FETCH_ADD, target.whole()), operand = 5);
    (0..4).for_each(|n| _ = r.post(0, add, &[results.sge(8 * n, 8)]));
    r.assert_done(0, &[8; 4]);
    results.area.assert_holds(0, [0u64, 5, 10, 15].as_bytes());
    target.area.assert_holds(0, 20u64.as_bytes());
}

#[test]
fn what_routers_change_does_no_harm() {
    for link in WIRES {
        let mut r = Rig::new(link, QpType::RC);
        r.wire.rule(|p, flight| {
            let icrc = flight.frame.split_off(flight.frame.len() - 4);
            let routed = Packet {
                hops: 3,
                class: 0xbb,
                flow: 0xf_1234,
                congestion: 0xc0,
                checksum: false,
                ..p.clone()
            };
            flight.frame = routed.frame();
            assert!(flight.frame.ends_with(&icrc));
            flight.frame = with!(routed, migrated = !p.migrated).frame();
        });
        for length in 0..=4 {
            let sent = r.start(WrType::SEND, length);
            (0..2).for_each(|side| r.assert_done(side, &[length]));
            sent.assert_arrived();
        }
        assert_eq!(r.requests().len(), 5);
    }
}

#[test]
fn a_flipped_bit_is_dropped_silently_and_sent_again() {
    for (link, length) in each(WIRES, [1, 2, 3, 4]) {
        let mut r = Rig::new(link, QpType::RC);
        let mut flip = 1;
        r.wire.rule(move |_, flight| {
            *flight.frame.iter_mut().nth_back(7).unwrap() ^= std::mem::take(&mut flip);
        });
        let sent = r.start(WrType::SEND, length);
        assert_eq!(r.results(1), []);
        assert!(sent.0.area.is_blank());
        (0..2).for_each(|side| r.assert_done(side, &[length]));
        sent.assert_arrived();
        assert_eq!(
            outline(&r.wire.take()),
            [(SEND_ONLY, 0), (SEND_ONLY, 0), (ACK, 0)]
        );
        assert_eq!(r.counter(1, Counter::CRC_ERRORS), 1);
    }
}
