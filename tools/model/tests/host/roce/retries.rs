// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ACK timer, the RNR timer and their retry counts.

use super::*;

fn timeout(code: u8) -> Duration {
    Duration::from_nanos(4096 << code)
}

#[test]
fn a_slow_wire_within_the_timeout_carries_no_duplicate() {
    let mut r = Rig::with(WIRE, QpType::RC, |a| with!(a, timeout = 18u8));
    r.wire.lock().latency = 40 * MILLISECOND;
    // Together these take longer than the timeout.
    for _ in 0..16 {
        r.start(WrType::SEND, 2 * MTU);
        r.assert_done(0, &[2 * MTU]);
    }
    r.advance(3 * SECOND);
    assert!(r.requests().iter().map(|p| p.psn).eq(PSN..PSN + 32));
    assert_eq!(r.counter(0, Counter::ACK_TIMEOUTS), 0);
}

#[test]
fn after_a_timeout_few_packets_are_repeated_until_they_prove_lost() {
    let mut peer = Peer::with(WIRE, QpType::RC, |a| with!(a, timeout = 19u8));
    let source = peer.host.filled(200 * MTU as usize);
    let numbers = |sent: Vec<Packet>| {
        assert!(sent.last().unwrap().ack_request);
        Vec::from_iter(outline(&sent).into_iter().map(|(_, n)| n))
    };
    let run = |numbers: std::ops::Range<u32>| Vec::from_iter(numbers);
    let first = peer.post(work(WrType::SEND), &[source.whole()]);
    assert_eq!(numbers(first), run(0..200));
    assert_eq!(numbers(peer.wait(timeout(19) * 3 / 2)), run(0..8));
    // The peer was only slow.
    assert_eq!(numbers(peer.acknowledge(syndrome::ACK, 31)), run(32..40));
    // From here on it needs the copies.
    assert_eq!(numbers(peer.acknowledge(syndrome::ACK, 39)), run(40..56));
    assert_eq!(numbers(peer.acknowledge(syndrome::ACK, 55)), run(56..88));
    assert_eq!(peer.acknowledge(syndrome::ACK, 199), []);
    assert_eq!(peer.results(), [(Status::OK, 200 * MTU)]);
}

#[test]
fn a_dead_peer_is_tried_as_often_as_the_retry_count_says() {
    for (link, retries) in each(BOTH, [0u8, 3, 7]) {
        let mut r = Rig::with(link, QpType::RC, |a| {
            with!(a, timeout = 19u8, retry_count = retries)
        });
        r.move_to(1, QpState::ERROR);
        r.receive(0, 1);
        (0..2).for_each(|_| _ = r.post(0, work(WrType::SEND), &[]));
        let (start, tries) = (r.now(), u32::from(retries) + 1);
        let expected = [Status::RETRY_EXCEEDED, Status::FLUSHED, Status::FLUSHED];
        assert_eq!(r.await_statuses(0), expected);
        let (took, least) = (r.now() - start, tries * timeout(19));
        assert!(
            (least..least.max(3 * SECOND) + SECOND).contains(&took),
            "{took:?}"
        );
        let sent = r.requests().iter().filter(|p| p.psn == PSN).count();
        assert_eq!(sent as u32, if link == WIRE { tries } else { 0 });
        assert_eq!(r.counter(0, Counter::ACK_TIMEOUTS), u64::from(tries));
        assert_eq!((r.state(0), r.events(0)), (QpState::ERROR, vec![]));
    }
}

#[test]
fn a_short_timeout_has_a_floor_and_zero_is_none() {
    for (link, (code, patience)) in each(BOTH, [(1u8, 2 * SECOND), (0, 3600 * SECOND)]) {
        let mut r = Rig::with(link, QpType::RC, |a| with!(a, timeout = code));
        r.move_to(1, QpState::ERROR);
        r.post(0, work(WrType::SEND), &[]);
        r.advance(patience);
        assert_eq!(r.results(0), []);
        assert_eq!(r.counter(0, Counter::RETRANSMITS) == 0, code == 0);
        r.advance(3 * SECOND);
        assert_eq!(r.results(0).is_empty(), code == 0);
    }
}

#[test]
fn a_peer_that_is_ready_late_gets_the_message() {
    for link in BOTH {
        let mut r = Rig::idle(link, Host::qp);
        r.activate(0, |a| a);
        let sent = r.start(WrType::RDMA_WRITE, 3000);
        r.advance(SECOND);
        r.activate(1, |a| a);
        r.assert_done(0, &[3000]);
        sent.assert_arrived();
    }
}

#[test]
fn progress_refills_both_counts() {
    let mut r = Rig::with(WIRE, QpType::RC, |a| {
        with!(a, retry_count = 1u8, rnr_retry = 1u8, min_rnr_timer = 20u8)
    });
    for n in 0..4 {
        r.wire.lose(1, move |p| p.psn == PSN + 2 * n);
        assert_eq!(r.run(work(WrType::RDMA_WRITE), &[]).status, Status::OK);
        r.post(0, work(WrType::SEND), &[]);
        r.settle();
        r.post_receive(1, &[]);
        r.assert_done(0, &[0]);
    }
    assert_eq!(r.counter(0, Counter::RETRANSMITS), 8);
}

/// What each code of the RNR timer stands for, in units of 10 µs.
const RNR_TIMES: [u32; 32] = [
    65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,
    2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
];

#[test]
fn an_rnr_nak_is_waited_out_for_as_long_as_it_says() {
    let mut p = Peer::new(QpType::RC);
    p.post(work(WrType::SEND), &[]);
    for (code, time) in (0..).zip(RNR_TIMES) {
        let nak = with!(p.packet(op::ACK, 0, &[]), syndrome = syndrome::RNR + code);
        p.wire.deliver(0, nak.frame());
        let margin = Duration::from_micros(1);
        assert_eq!(
            p.wait(Duration::from_micros(10) * time - margin),
            [],
            "code {code}"
        );
        assert_eq!(
            outline(&p.wait(2 * margin)),
            [(op::SEND_ONLY, 0)],
            "code {code}"
        );
    }
    p.acknowledge(syndrome::ACK, 0);
    assert_eq!(p.results(), [(Status::OK, 0)]);
}

#[test]
fn a_late_receive_is_found_after_the_responders_time() {
    for (link, code) in each(BOTH, [0u8, 12]) {
        let mut r = Rig::idle(link, Host::qp);
        r.activate(0, |a| with!(a, min_rnr_timer = 25u8));
        r.activate(1, |a| with!(a, min_rnr_timer = code));
        let (source, start) = (r.host(0).filled(3000), r.now());
        r.post(0, work(WrType::SEND), &[source.whole()]);
        r.advance(5 * MILLISECOND);
        let sink = r.receive(1, 3001);
        r.receive(1, 3001);
        r.assert_done(0, &[3000]);
        let took = (r.now() - start).as_millis();
        assert!(took == if code == 0 { 655 } else { 5 }, "{took} ms");
        assert_eq!(r.results(1), [(Status::OK, 3000)]);
        sink.area.assert_holds(0, &pattern(3000));
        assert_ne!(r.counter(1, Counter::RECEIVE_WAITS), 0);

        let mut naks = r.wire.take();
        naks.retain(|p| p.syndrome > syndrome::ACK);
        assert_eq!(naks.is_empty(), link != WIRE);
        assert!(verdicts(&naks)
            .iter()
            .all(|&nak| nak == (syndrome::RNR + code, 0)));
    }
}

#[test]
fn rnr_retries_run_out_unless_they_are_seven() {
    for (link, retries) in each(BOTH, [0u8, 2, 6, 7]) {
        let mut r = Rig::with(link, QpType::RC, |a| {
            with!(a, rnr_retry = retries, min_rnr_timer = 0u8)
        });
        let start = r.now();
        (0..2).for_each(|_| _ = r.post(0, work(WrType::SEND), &[]));
        if retries == 7 {
            r.advance(60 * SECOND);
            (0..2).for_each(|_| _ = r.post_receive(1, &[]));
            r.assert_done(0, &[0, 0]);
            continue;
        }
        assert_eq!(
            r.await_statuses(0),
            [Status::RNR_RETRY_EXCEEDED, Status::FLUSHED]
        );
        assert_eq!((r.now() - start).as_millis() / 655, u128::from(retries));
        let sent = r.requests().iter().filter(|p| p.psn == PSN).count();
        assert_eq!(sent as u8, if link == WIRE { retries + 1 } else { 0 });
        assert_eq!([r.state(0), r.state(1)], [QpState::ERROR, QpState::RTS]);
    }
}

#[test]
fn a_write_with_immediate_data_is_refused_at_its_last_packet() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        let (source, sink) = (r.host(0).filled(3000), r.host(1).blank(3001));
        r.post(
            0,
            work_on(WrType::RDMA_WRITE_IMM, sink.whole()),
            &[source.whole()],
        );
        assert_eq!(r.results(0), []);
        r.post_receive(1, &[]);
        (0..2).for_each(|side| r.assert_done(side, &[3000]));
        sink.area.assert_holds(0, &pattern(3000));
        if link == WIRE {
            let log = r.wire.take();
            let nak = log.iter().position(|p| p.syndrome > syndrome::ACK).unwrap();
            assert_eq!(verdicts(&log[nak..=nak]), [(syndrome::RNR + 12, 2)]);
            assert_eq!(
                outline(&log[nak + 1..]),
                [(op::WRITE_LAST_IMM, 2), (op::ACK, 2)]
            );
        }
    }
}
