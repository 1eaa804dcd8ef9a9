// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A peer that is slow is waited for. One that has stopped or vanished is not.

use super::*;
use rnic_model::transport::iwarp::timing::SILENCE;

#[test]
fn a_sender_is_not_cut_off_while_its_peer_takes_ten_messages_a_second() {
    for join in [Pair::connected, Pair::paired] {
        let sim = Sim::new(LAN, 0);
        let mut pair = join(sim.pair([0, 1]));
        let [source, sink] = [0, 1].map(|side| pair.host(side).blank(64).whole());
        let mut room = 32;
        for _ in 0..25 * SILENCE.as_secs() {
            // The sender goes on until neither its socket nor its queue takes more.
            loop {
                (0..room).for_each(|_| _ = pair.post(0, work(WrType::SEND), &[source]));
                let statuses = pair.statuses(0);
                room = statuses.len();
                assert_eq!(statuses, vec![Status::OK; room]);
                if room == 0 {
                    break;
                }
            }
            pair.post_receive(1, &[sink]);
            pair.advance(SECOND / 10);
            assert_eq!(pair.statuses(1), [Status::OK]);
        }
    }
}

#[test]
fn work_for_a_frozen_or_vanished_peer_fails_in_time() {
    let joins = [
        (Pair::connected as fn(_) -> _, Status::FLUSHED),
        (Pair::paired, Status::RETRY_EXCEEDED),
    ];
    for ((join, status), vanishes) in joins.into_iter().flat_map(|j| [(j, false), (j, true)]) {
        for (kind, length) in [
            (WrType::RDMA_READ, 8),
            (WrType::FETCH_ADD, 8),
            (WrType::RDMA_WRITE, 1 << 20),
            (WrType::SEND, 1 << 20),
        ] {
            println!("{kind:?}, {status:?}, vanishes: {vanishes}");
            let sim = Sim::new(LAN, 0);
            let mut pair = join(sim.pair([0, 1]));
            // Time in which nothing is awaited does not count.
            pair.advance(2 * SILENCE);
            let [here, there] = [0, 1].map(|side| pair.host(side).repeated(1 << 20).sge(0, length));
            sim.tcp.lock().partitioned = vanishes;
            sim.frozen.set(!vanishes);
            pair.post(0, work_on(kind, there), &[here]);
            pair.advance(SILENCE * 9 / 10);
            assert_eq!(pair.statuses(0), []);
            pair.advance(SILENCE / 10);
            assert_eq!(pair.statuses(0), [status]);
            let (host, qp) = pair.side(0);
            assert_eq!(host.events_of(qp), [EventId::LLP_CONNECTION_LOST]);
        }
    }
}

#[test]
fn a_frozen_peer_is_noticed_although_its_host_acknowledges_further_requests() {
    let sim = Sim::new(LAN, 0);
    let mut pair = sim.pair([0, 1]).connected();
    pair.advance(SILENCE);
    let [here, there] = [0, 1].map(|side| pair.host(side).blank(8).whole());
    sim.frozen.set(true);
    for _ in 0..3 {
        pair.post(0, work_on(WrType::RDMA_READ, there), &[here]);
        pair.advance(SILENCE / 3);
    }
    assert_eq!(pair.statuses(0), [Status::FLUSHED; 3]);
}

#[test]
fn a_vanished_peer_is_noticed_although_the_socket_takes_every_write() {
    let sim = Sim::new(LAN, 0);
    let mut pair = sim.pair([0, 1]).connected();
    pair.advance(SILENCE);
    sim.tcp.lock().partitioned = true;
    for _ in 0..SILENCE.as_secs() * 9 / 10 {
        pair.post(0, work(WrType::RDMA_WRITE), &[]);
        assert_eq!(pair.statuses(0), [Status::OK]);
        pair.advance(SECOND);
    }
    pair.advance(SILENCE / 10);
    let (host, qp) = pair.side(0);
    assert_eq!(host.events_of(qp), [EventId::LLP_CONNECTION_LOST]);
}

#[test]
fn a_short_partition_or_a_slow_link_only_delays_work() {
    for join in [Pair::connected, Pair::paired] {
        let latency = SECOND;
        let sim = Sim::new(Link { latency, ..LAN }, 0);
        let mut pair = join(sim.pair([0, 1]));
        pair.assert_carries(0);
        let [here, there] = [0, 1].map(|side| pair.host(side).repeated(2 << 20).sge(0, 2 << 20));
        for kind in [WrType::RDMA_WRITE, WrType::RDMA_READ] {
            pair.post(0, work_on(kind, there), &[here]);
        }
        sim.tcp.lock().partitioned = true;
        pair.advance(SILENCE / 2);
        sim.tcp.lock().partitioned = false;
        // Each takes a minute, at a window for each round trip.
        pair.advance(3 * SILENCE);
        assert_eq!(pair.statuses(0), [Status::OK]);
        pair.advance(2 * SILENCE);
        assert_eq!(pair.statuses(0), [Status::OK]);
    }
}

#[test]
fn a_reset_from_the_network_ends_a_standard_connection_at_both_ends() {
    let sim = Sim::new(LAN, 0);
    let mut pair = sim.pair([0, 1]).connected();
    pair.assert_carries(0);
    sim.tcp.lock().reset_all();
    pair.advance(2 * LAN.latency);
    for side in 0..2 {
        let (host, qp) = pair.side(side);
        assert_eq!(host.events_of(qp), [EventId::LLP_CONNECTION_RESET]);
    }
}
