// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Delay, rate and partition on iWARP, over TCP and on the local link.

use super::*;

/// The addresses of the two QPs, and the side whose adapter has the fault.
const PLACES: [([usize; 2], usize); 3] = [([0, 1], 0), ([0, 1], 1), ([0, 0], 0)];
const FAST: Link = Link {
    latency: Duration::from_micros(1),
    buffer: 1 << 20,
    ..LAN
};

/// The seconds until a message of side 0 has been received.
fn seconds(pair: &mut Pair, length: usize) -> f64 {
    let (source, sink) = (pair.host(0).filled(length), pair.host(1).blank(length));
    pair.post_receive(1, &[sink.whole()]);
    let start = pair.now();
    pair.post(0, work(WrType::SEND), &[source.whole()]);
    assert_eq!(pair.await_statuses(1), [Status::OK]);
    sink.area.assert_holds(0, &pattern(length));
    (pair.now() - start).as_secs_f64()
}

#[test]
fn a_delay_and_a_rate_are_met() {
    for (at, side) in PLACES {
        for (fault, length, expected) in [
            ("wire delay 20ms", 64, 0.02),
            ("wire delay 50ms", 1 << 20, 0.05),
            ("wire rate 8mbit", 1_000_000, 1.0),
            ("wire rate 1Gbit", 12_500_000, 0.1),
        ] {
            let mut pair = Sim::new(FAST, 0).pair(at).connected();
            pair.advance(SECOND);
            pair.host(side).inject(fault);
            let ratio = seconds(&mut pair, length) / expected;
            assert!(
                (0.9..1.1).contains(&ratio),
                "{at:?} {side} {fault}: {ratio}"
            );
            pair.host(side).inject("wire clear");
            assert!(seconds(&mut pair, length) < expected / 4.0);
        }
    }
}

#[test]
fn a_fault_keeps_to_its_peer_qp_and_direction() {
    for (scope, is_hit) in [
        ("--direction out --qp 2 --peer 192.0.2.2", true),
        ("--direction in", false),
        ("--qp 9", false),
        ("--peer 192.0.2.9", false),
    ] {
        let mut pair = Sim::new(FAST, 0).pair([0, 1]).connected();
        pair.advance(SECOND);
        pair.host(0).inject(&format!("wire delay 20ms {scope}"));
        assert_eq!(seconds(&mut pair, 64) >= 0.02, is_hit, "{scope}");
    }
}

#[test]
fn a_connection_outlasts_a_short_partition_and_not_a_long_one() {
    for (at, side) in PLACES {
        let mut pair = Sim::new(FAST, 0).pair(at).paired();
        let partition = format!("partition {}", pair.ips[1 - side]);
        pair.host(side).inject(&partition);
        pair.post_receive(1, &[]);
        pair.post(0, work(WrType::SEND), &[]);
        pair.advance(2 * SECOND);
        assert_eq!((pair.statuses(0), pair.statuses(1)), (vec![], vec![]));
        pair.host(side).inject("wire clear");
        assert_eq!(pair.await_statuses(0), [Status::OK]);
        assert_eq!(pair.await_statuses(1), [Status::OK]);

        pair.host(side).inject(&partition);
        pair.post_receive(1, &[]);
        pair.post(0, work(WrType::SEND), &[]);
        pair.advance(31 * SECOND);
        assert_eq!(pair.statuses(0), [Status::RETRY_EXCEEDED], "{at:?} {side}");
        assert_eq!(pair.statuses(1), []);
    }
}

#[test]
fn no_connection_is_made_across_a_partition() {
    for side in 0..2 {
        let mut pair = Sim::new(FAST, 0).pair([0, 1]);
        pair.host(side)
            .inject(&format!("partition {}", IPS[1 - side]));
        pair.host(1).listen(IPS[1], 7);
        let (host, qp) = pair.side(0);
        host.dial(qp, IPS[1], 7);
        let results: Event = pair.until_within(60 * SECOND, |pair| pair.host(0).event());
        assert_ne!(results.header.result, Status::OK);
        assert_eq!(pair.host(1).events(), []);
    }
}

#[test]
fn what_is_held_arrives_before_the_close() {
    for (at, side) in PLACES {
        let mut pair = Sim::new(FAST, 0).pair(at).connected();
        pair.host(side).inject("wire delay 100ms");
        pair.post_receive(1, &[]);
        pair.post(0, work(WrType::SEND), &[]);
        let (host, qp) = pair.side(0);
        host.move_to(qp, QpState::CLOSING).unwrap();
        assert_eq!(pair.await_statuses(1), [Status::OK]);
        pair.advance(SECOND);
        let (host, qp) = pair.side(1);
        assert_eq!(
            host.events_of(qp).last(),
            Some(&EventId::LLP_CLOSE_COMPLETE)
        );
    }
}
