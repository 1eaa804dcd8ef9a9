// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connections without listeners: QP_PAIR.

use crate::driver::*;

fn paired(h: &mut Host) -> (Qp, Qp) {
    let (a, b) = (h.qp(), h.qp());
    h.pair(a, b);
    h.pair(b, a);
    (a, b)
}

fn retrying(h: &mut Host, qp: Qp, rnr_retry: u32) {
    let request = with!(
        h.unchanged(qp),
        timeout = 14,
        retry_count = 1,
        rnr_retry = rnr_retry
    );
    h.call(request).unwrap();
}

#[test]
fn a_qp_holds_its_sends_until_its_peer_names_it() {
    let mut h = Host::new();
    let (a, b) = (h.qp(), h.qp());
    h.post_receive(b, &[]);
    h.pair(a, b);
    h.post(a, work(WrType::SEND), &[]);
    h.sleep();
    assert_eq!((h.state(a), h.results(a)), (QpState::CONNECTING, vec![]));

    let good = request!(
        h,
        QpPair,
        qp_handle = b.handle,
        remote_qp = a.handle,
        local = address(IP, 0),
        remote = address(IP, 0)
    );
    refused! { h, good;
        INVALID_QP: qp_handle = 0;
        INVALID_QP_STATE: qp_handle = a.handle;
    }
    h.call(good).unwrap();
    assert_eq!([h.outcome(a), h.outcome(b)], [Ok(0); 2]);
    assert_eq!((h.state(a), h.events()), (QpState::RTS, vec![]));
    h.assert_carries(b, a);
}

#[test]
fn a_qp_may_be_its_own_peer() {
    let mut h = Host::new();
    let qp = h.qp();
    h.pair(qp, qp);
    h.post_receive(qp, &[]);
    h.post(qp, work(WrType::SEND), &[]);
    assert_eq!(h.results(qp), [(Status::OK, 0); 2]);
}

#[test]
fn a_qp_that_was_not_named_gets_nowhere() {
    let mut h = Host::new();
    let [a, b, stranger] = [(); 3].map(|()| h.qp());
    let (source, sink) = (h.filled(8), h.blank(8));
    h.pair(b, a);
    h.pair(stranger, b);
    retrying(&mut h, stranger, 7);
    h.post(
        stranger,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.whole()],
    );
    h.advance(timing::RETRY_FLOOR - timing::WATCH);
    assert_eq!(h.results(stranger), []);
    h.advance(timing::WATCH * 2);
    assert_eq!(h.outcome(stranger), Err(Status::RETRY_EXCEEDED));
    assert!(sink.area.is_blank());
    h.pair(a, b);
    h.assert_carries(a, b);
}

#[test]
fn a_lost_peer_is_an_error_only_for_work() {
    let mut h = Host::new();
    let (a, b) = paired(&mut h);
    retrying(&mut h, a, 7);
    h.destroy(b);
    h.advance(timing::RETRY_FLOOR * 10);
    assert_eq!(h.events(), []);
    (0..2).for_each(|_| _ = h.post(a, work(WrType::RDMA_WRITE), &[]));
    h.advance(timing::RETRY_FLOOR + timing::WATCH);
    assert_eq!(
        h.results(a),
        [(Status::RETRY_EXCEEDED, 0), (Status::FLUSHED, 0)]
    );
    assert_eq!(h.events(), [(a.handle, EventId::LLP_CONNECTION_LOST)]);
}

#[test]
fn rnr_retry_decides_how_long_a_send_waits() {
    let exceeded = vec![(Status::RNR_RETRY_EXCEEDED, 0)];
    for (rnr_retry, early, late) in [
        (0, exceeded.clone(), vec![]),
        (1, vec![], exceeded),
        (7, vec![], vec![]),
    ] {
        let mut h = Host::new();
        let (a, _) = paired(&mut h);
        retrying(&mut h, a, rnr_retry);
        h.post(a, work(WrType::SEND), &[]);
        h.sleep();
        assert_eq!(h.results(a), early);
        h.advance(Duration::from_secs(3600));
        assert_eq!(h.results(a), late);
    }
}

#[test]
fn the_two_sides_recover_one_after_the_other() {
    let mut h = Host::new();
    let (a, b) = paired(&mut h);
    for _ in 0..2 {
        assert!(h.run(a, work(WrType::new(0)), &[]).is_err());
        for (qp, peer) in [(a, b), (b, a)] {
            h.move_to(qp, QpState::IDLE).unwrap();
            h.pair(qp, peer);
        }
        h.assert_carries(a, b);
        h.assert_carries(b, a);
    }
}
