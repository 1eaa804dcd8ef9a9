// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How paired QPs find each other, and what that costs.

use super::*;

#[test]
fn an_idle_qp_finds_its_lost_peer_again_whichever_side_sends_first() {
    for (addresses, first) in [([0, 1], 0), ([0, 1], 1), ([1, 0], 0), ([1, 0], 1)] {
        let sim = Sim::new(LAN, 0);
        let mut pair = sim.pair(addresses).paired();
        for loss in LOSSES.map(Some).into_iter().chain([None]) {
            println!("{loss:?} at {addresses:?}, then side {first} sends");
            match loss {
                Some(loss) => pair.lose_peer(0, loss),
                None => sim.tcp.lock().reset_all(),
            }
            pair.advance(SECOND / 100);
            pair.assert_carries(first);
        }
    }
}

#[test]
fn a_message_arrives_if_and_only_if_it_succeeds_however_late_its_receive() {
    let latency = timing::RNR_FLOOR / 10;
    let mut outcomes = Vec::new();
    for halves in 0..28 {
        let sim = Sim::new(Link { latency, ..LAN }, 0);
        let mut pair = sim.pair([0, 1]).paired();
        let (host, qp) = pair.side(0);
        host.call(with!(host.unchanged(qp), rnr_retry = 1)).unwrap();
        pair.post(0, work(WrType::SEND), &[]);
        pair.advance(latency * halves / 2 + latency / 4);
        pair.post_receive(1, &[]);
        pair.advance(SECOND);
        outcomes.push((pair.statuses(0), pair.statuses(1)));
    }
    outcomes.dedup();
    let failed = (vec![Status::RNR_RETRY_EXCEEDED], vec![]);
    assert_eq!(outcomes, [(vec![Status::OK], vec![Status::OK]), failed]);
}

#[test]
fn a_thousand_qps_call_a_late_peer_seldom_and_meet_it_soon() {
    const QPS: usize = 1000;
    for (open, most_calls) in [(false, 70), (true, 2 * QPS + 70)] {
        let sim = Sim::new(LAN, 0);
        let mut pair = sim.pair([0, 1]);
        let qps = [0, 1].map(|side| {
            let (host, first) = pair.side(side);
            let request = host.qp_request(first.cq);
            Vec::from_iter((0..QPS).map(|_| host.create_qp(request)))
        });
        let name_peers = |pair: &mut Pair, side: usize| {
            for (qp, peer) in qps[side].iter().zip(&qps[1 - side]) {
                pair.host(side).pair_with(*qp, IPS[1 - side], peer.handle);
                pair.advance(timing::QP_WATCH / 16);
            }
        };
        if open {
            pair.name_peer(1);
        }
        name_peers(&mut pair, 0);
        pair.advance(10 * SECOND);
        let before = sim.tcp.lock().calls;
        pair.advance(60 * SECOND);
        let calls = sim.tcp.lock().calls - before;
        assert!(calls <= most_calls, "{calls} calls in a minute");

        name_peers(&mut pair, 1);
        pair.advance(2 * SECOND);
        for (side, qps) in qps.iter().enumerate() {
            let met = |qp: &&Qp| pair.host(side).state(**qp) == QpState::RTS;
            assert_eq!(qps.iter().filter(met).count(), QPS, "open: {open}");
        }
    }
}
