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
