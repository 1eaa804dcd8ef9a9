// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Paired QPs try again: after a missing receive, a lost peer or a closed port.

use super::rig::*;
use fastrand::Rng;

/// The host's sockets, with clocks that run no faster than the host's while nothing happens.
struct Sockets;

impl Medium for Sockets {
    fn run(&mut self, hosts: &mut [Host], most: Duration) {
        for host in hosts {
            host.pump(1);
            host.advance(most.min(Duration::from_millis(2)));
        }
    }
}

/// Paired QPs at these addresses, which are on one adapter if they are the same.
fn paired(addresses: [u32; 2], shared: bool) -> Pair {
    let (subnet, mut distinct) = (Subnet::new(), addresses.to_vec());
    distinct.dedup();
    let hosts = distinct.iter().map(|&at| subnet.adapter(at)).collect();
    Pair::new(Sockets, hosts, addresses.map(|at| subnet.ip(at)), shared).paired()
}

#[test]
fn a_refused_message_holds_up_nothing_of_the_responders_and_arrives_once() {
    let every_kind = REMOTE_WORK.map(|kind| (kind, 9000));
    for (addresses, shared) in [([1, 2], false), ([2, 1], true)] {
        let mut pair = paired(addresses, shared);
        for kind in [WrType::SEND, WrType::RDMA_WRITE_IMM] {
            for length in [0, 100, 1 << 20] {
                let refused = [&[(kind, length)], &every_kind[..]].concat();
                let rng = &mut Rng::with_seed(length.into());
                pair.check_work(&[refused, every_kind.into()], true, rng);
            }
        }
    }
}

#[test]
fn a_message_that_failed_for_want_of_a_receive_never_arrives() {
    for addresses in [[1, 2], [2, 1]] {
        let mut pair = paired(addresses, false);
        pair.assert_carries(0);
        let target = pair.host(1).blank(8);
        let (host, qp) = pair.side(0);
        let source = host.filled(8).whole();
        host.call(with!(host.unchanged(qp), rnr_retry = 0)).unwrap();
        host.post(qp, work(WrType::SEND), &[]);
        host.post(qp, work_on(WrType::RDMA_WRITE, target.whole()), &[source]);
        host.settle();
        (pair.host(1)).until(|host| (host.counter(Counter::RECEIVE_WAITS) > 0).then_some(()));
        let failed = [(Status::RNR_RETRY_EXCEEDED, 0), (Status::FLUSHED, 0)];
        assert_eq!(pair.host(0).await_completions(qp, 2), failed);

        // The responder has yet to hear of that.
        pair.post_receive(1, &[]);
        pair.until(|pair| (pair.host(0).counter(Counter::CONNECTIONS) == 0).then_some(()));
        pair.advance(TICK);
        assert_eq!(pair.statuses(1), []);
        assert!(target.area.is_blank());
    }
}

fn assert_finds_a_lost_peer(addresses: [u32; 2]) {
    let mut pair = paired(addresses, false);
    for loss in LOSSES {
        println!("{loss:?} at {addresses:?}");
        pair.lose_peer(0, loss);
        pair.assert_carries(0);
    }
}

#[test]
fn a_qp_finds_its_lost_peer_on_another_adapter_again() {
    assert_finds_a_lost_peer([1, 2]);
    assert_finds_a_lost_peer([2, 1]);
}

#[test]
fn a_qp_finds_its_lost_peer_on_the_same_adapter_again() {
    assert_finds_a_lost_peer([1, 1]);
}

#[test]
fn many_qps_wait_at_a_closed_port_as_cheaply_as_one() {
    // Nobody sees a call to a closed port, but each one allocates.
    let [one, many] = [1, 1000].map(|count| {
        let subnet = Subnet::new();
        let mut host = subnet.adapter(1);
        for peer in 0..count {
            let qp = host.qp();
            host.pair_with(qp, &subnet.ip(2), peer);
            host.advance(timing::QP_WATCH / 2);
        }
        let [before, after] = [(); 2].map(|()| {
            for _ in 0..100 {
                host.pump(0);
                host.advance(10 * TICK);
            }
            host.allocations
        });
        after - before
    });
    assert!(many < 3 * one, "{many} allocations against {one}");
}
