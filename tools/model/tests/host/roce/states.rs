// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand's QP states: the moves, and what a QP does in each.

use super::*;
use QpState as S;

const SERVICES: [QpType; 3] = [QpType::RC, QpType::UC, QpType::UD];

/// Has a send of side 0 fail.
fn fail_send(r: &mut Rig) {
    let done = r.run(r.message(WrType::SEND), &[Sge::new(0xdead_beef, VA, 1)]);
    assert_eq!(done.outcome, Outcome::LocalProtection);
}

#[test]
fn just_the_moves_of_the_specification_are_made() {
    let moves: [(S, &[S]); 7] = [
        (S::IDLE, &[S::IDLE, S::INIT]),
        (S::INIT, &[S::IDLE, S::ERROR, S::INIT, S::RTR]),
        (S::RTR, &[S::IDLE, S::ERROR, S::RTS]),
        (S::RTS, &[S::IDLE, S::ERROR, S::RTS, S::SQD]),
        (S::SQD, &[S::IDLE, S::ERROR, S::RTS, S::SQD]),
        (S::SQE, &[S::IDLE, S::ERROR, S::RTS]),
        (S::ERROR, &[S::IDLE, S::ERROR]),
    ];
    for (service, (from, allowed)) in each(SERVICES, moves) {
        if (service, from) == (QpType::RC, S::SQE) {
            continue;
        }
        let mut r = Rig::idle(BOTH[1], |h| h.qp_of(service));
        let targets = S::NAMED.iter().map(|named| named.0);
        for to in targets.chain([S::new(0), S::new(0x48)]) {
            r.move_to(0, S::IDLE);
            if from != S::IDLE {
                r.activate(0, |a| with!(a, state = from));
            }
            match from {
                S::SQD | S::ERROR => r.move_to(0, from),
                S::SQE => fail_send(&mut r),
                _ => {}
            }
            let (h, qp) = r.side(0);
            let first = matches!((from, to), (S::IDLE, _) | (S::INIT, S::RTR) | (S::RTR, _));
            let mask = AttributeMask::STATE | required(service, to).when(first);
            let result = h.change(qp, mask, with!(attributes_for(IP, 2), state = to));
            let expected = match allowed.contains(&to) {
                true => (Ok(()), to),
                false => (Err(Status::INVALID_QP_STATE), from),
            };
            assert_eq!(
                (result, h.state(qp)),
                expected,
                "{service:?}: {from:?} to {to:?}"
            );
        }
    }
}

#[test]
fn receives_wait_in_init_and_sends_until_rts() {
    for (link, service) in each(BOTH, SERVICES) {
        let mut r = Rig::idle(link, |h| h.qp_of(service));
        r.activate(0, |a| with!(a, timeout = 0u8));
        r.activate(1, |a| with!(a, state = S::INIT));
        r.receive(1, 40);
        r.send(&[]);
        assert_eq!(r.results(1), []);
        assert_eq!(r.counter(1, Counter::DROPS), 1);

        // The driver refuses this, but a process can write to its own ring.
        let mut r = Rig::idle(link, |h| h.qp_of(service));
        r.activate(0, |a| with!(a, state = S::RTR));
        r.activate(1, |a| a);
        r.receive(1, 40);
        r.send(&[]);
        assert_eq!((r.results(1), r.wire.take()), (vec![], vec![]));
    }
}

#[test]
fn a_connected_qp_in_rtr_responds_and_reports_its_first_packet() {
    for (link, service) in each(BOTH, SERVICES) {
        let mut r = Rig::idle(link, |h| h.qp_of(service));
        r.activate(0, |a| a);
        r.activate(1, |a| with!(a, state = S::RTR));
        for first in [true, false] {
            r.receive(1, 40);
            assert_eq!(r.run(r.message(WrType::SEND), &[]).status, Status::OK);
            assert_eq!(r.await_statuses(1), [Status::OK]);
            let event = (first && service != QpType::UD).then_some(EventId::QP_COMM_ESTABLISHED);
            assert_eq!(r.events(1), Vec::from_iter(event));
        }
        if service == QpType::RC {
            let read = r.start(WrType::RDMA_READ, 3000);
            r.assert_done(0, &[3000]);
            read.assert_arrived();
        }
        assert_eq!(r.state(1), S::RTR);
    }
}

#[test]
fn sqd_finishes_what_has_begun_and_holds_the_rest() {
    for (link, notify) in each(BOTH, [false, true]) {
        let mut r = Rig::new(link, QpType::RC);
        r.post(0, work(WrType::SEND), &[]);
        assert_eq!(r.results(0), []);
        let (h, qp) = r.side(0);
        let mask = AttributeMask::STATE | AttributeMask::NOTIFY_DRAINED.when(notify);
        h.change(qp, mask, with!(QpAttributes::default(), state = S::SQD))
            .unwrap();
        assert_ne!(h.attributes(qp).draining, 0);
        assert_eq!(h.move_to(qp, S::RTS), Err(Status::INVALID_QP_STATE));
        let held = r.start(WrType::RDMA_WRITE, 100);
        assert_eq!(r.events(0), []);

        r.post_receive(1, &[]);
        r.assert_done(0, &[0]);
        let event = notify.then_some(EventId::QP_SQ_DRAINED);
        assert_eq!(r.events(0), Vec::from_iter(event));
        let (h, qp) = r.side(0);
        assert_eq!(h.attributes(qp).draining, 0);

        r.post_receive(0, &[]);
        r.post(1, work(WrType::SEND), &[]);
        r.advance(10 * SECOND);
        assert_eq!((r.results(0), r.events(0)), (vec![(Status::OK, 0)], vec![]));
        assert!(held.0.area.is_blank());
        r.move_to(0, S::RTS);
        r.assert_done(0, &[100]);
        held.assert_arrived();
    }
}

#[test]
fn an_idle_qp_drains_at_once() {
    for (link, service) in each(BOTH, SERVICES) {
        let mut r = Rig::new(link, service);
        let (h, qp) = r.side(0);
        let mask = AttributeMask::STATE | AttributeMask::NOTIFY_DRAINED;
        h.change(qp, mask, with!(QpAttributes::default(), state = S::SQD))
            .unwrap();
        assert_eq!(r.events(0), [EventId::QP_SQ_DRAINED]);
        r.receive(1, 40);
        r.send(&[]);
        assert_eq!([r.results(0), r.results(1)], [[], []]);
        r.move_to(0, S::RTS);
        assert_eq!(
            [r.await_statuses(0), r.await_statuses(1)],
            [[Status::OK]; 2]
        );
    }
}

#[test]
fn sqe_flushes_sends_keeps_receives_and_ends_with_a_move_to_rts() {
    for (link, service) in each(BOTH, [QpType::UC, QpType::UD]) {
        let mut r = Rig::new(link, service);
        (0..2).for_each(|side| _ = r.receive(side, 40));
        fail_send(&mut r);
        assert_eq!((r.state(0), r.events(0)), (S::SQE, vec![]));
        r.advance(SECOND);
        assert_eq!(r.run(r.message(WrType::SEND), &[]).status, Status::FLUSHED);

        let back = datagram(WrType::SEND, path(link[0]), r.qps[0].handle, QKEY);
        r.post(1, back, &[]);
        assert_eq!(
            [r.await_statuses(1), r.await_statuses(0)],
            [[Status::OK]; 2]
        );
        r.move_to(0, S::RTS);
        assert_eq!(r.run(r.message(WrType::SEND), &[]).status, Status::OK);
        assert_eq!(r.await_statuses(1), [Status::OK]);
    }
}

#[test]
fn work_that_the_service_lacks_fails_and_sends_nothing() {
    for (link, service) in each(BOTH, [QpType::UC, QpType::UD]) {
        let mut r = Rig::new(link, service);
        for &(kind, _) in WrType::NAMED
            .iter()
            .filter(|(kind, _)| !service.allows(*kind))
        {
            assert_eq!(
                r.run(r.message(kind), &[]).status,
                Status::INVALID_WR_TYPE,
                "{kind:?}"
            );
            assert_eq!(r.state(0), S::SQE);
            r.move_to(0, S::RTS);
        }
        assert_eq!(r.counter(0, Counter::TX_PACKETS), 0);
    }
}

#[test]
fn error_flushes_all_that_is_pending_or_posted_later_in_order() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        r.move_to(1, S::ERROR);
        let read = SendRequest::new(WrType::RDMA_READ, HeaderFlags::NONE);
        let mut ids = Vec::from_iter((0..8).map(|_| r.post(0, read, &[])));
        r.settle();
        r.move_to(0, S::ERROR);
        r.advance(SECOND);
        ids.extend(REMOTE_WORK.map(|kind| r.post(0, work(kind), &[])));
        r.settle();
        ids.push(r.post_receive(0, &[]));
        r.wire.take();
        let found = r.poll(0).into_iter().map(|c| (c.wr_id, c.status));
        assert!(found.eq(ids.into_iter().map(|id| (id, Status::FLUSHED))));
        r.advance(10 * SECOND);
        assert_eq!(
            (r.results(0), r.events(0), r.wire.take()),
            (vec![], vec![], vec![])
        );
    }
}

#[test]
fn error_flushes_a_shared_receive_that_is_half_filled_and_then_says_so() {
    let mut r = Rig::idle(WIRE, |h| {
        let srq = h.srq(4);
        h.qp_with(|qp| with!(qp, srq_handle = srq))
    })
    .activated(|a| a);
    r.wire.lose(1, |p| p.opcode == op::SEND_LAST);
    r.start(WrType::SEND, 3000);
    r.receive(1, 3000);
    assert_eq!(r.results(1), []);
    r.move_to(1, S::ERROR);
    assert_eq!(r.results(1), [(Status::FLUSHED, 0)]);
    assert_eq!(r.events(1), [EventId::QP_LAST_WQE_REACHED]);
}

#[test]
fn a_qp_that_is_reset_in_mid_message_starts_afresh() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC]) {
        let mut r = Rig::new(link, service);
        r.wire.lose(1, |p| p.psn == PSN + 2);
        r.start(WrType::SEND, 3000);
        r.post(0, work(WrType::SEND), &[]);
        (0..2).for_each(|side| _ = r.results(side));
        (0..2).for_each(|side| r.move_to(side, S::IDLE));
        r.wire.take();
        r.advance(10 * SECOND);
        assert_eq!(r.wire.take(), []);
        let mut r = r.activated(|a| with!(a, sq_psn = 7, rq_psn = 7));
        let sent = r.start(WrType::SEND, 2000);
        (0..2).for_each(|side| r.assert_done(side, &[2000]));
        sent.assert_arrived();
    }
}

#[test]
fn a_qp_that_is_destroyed_with_work_under_way_leaves_nothing() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        (0..2).for_each(|side| _ = r.post(side, work(WrType::SEND), &[]));
        r.settle();
        let (h, qp) = r.side(0);
        h.destroy(qp);
        r.wire.take();
        assert_eq!(r.await_statuses(1), [Status::RETRY_EXCEEDED]);
        assert!(r.wire.take().iter().all(|p| p.qp == qp.handle));
        assert_eq!(r.results(0), []);
        r.advance(SECOND);
        assert_eq!(r.host(0).activity, rnic_model::Activity::Asleep(None));
    }
}
