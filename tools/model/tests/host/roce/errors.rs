// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RC work that fails, as both sides see it.

use super::*;

/// Runs a request between two good ones, and checks that it ends both QPs.
#[track_caller]
fn assert_fails(r: &mut Rig, request: SendRequest, list: &[Sge], status: Status) -> Vec<EventId> {
    let unsignalled = with!(request, header.flags = HeaderFlags::NONE);
    r.post(0, work(WrType::NOP), &[]);
    r.post(0, unsignalled, list);
    r.post(0, work(WrType::RDMA_WRITE), &[]);
    let expected = [Status::OK, status, Status::FLUSHED];
    assert_eq!(r.results(0), expected.map(|status| (status, 0)));
    assert_eq!([r.state(0), r.state(1)], [QpState::ERROR; 2]);
    let (events, peer) = (r.host(1).events(), r.qps[1].handle);
    assert!(events.iter().all(|event| event.0 == peer), "{events:?}");
    assert_eq!(r.host(0).events(), []);
    events.iter().map(|event| event.1).collect()
}

const ACCESSES: [(WrType, MemFlags, QpFlags); 4] = [
    (
        WrType::RDMA_WRITE,
        MemFlags::REMOTE_WRITE,
        QpFlags::RDMA_WRITE,
    ),
    (
        WrType::RDMA_READ,
        MemFlags::REMOTE_READ,
        QpFlags::RDMA_READ_RESPONSE,
    ),
    (WrType::FETCH_ADD, MemFlags::REMOTE_ATOMIC, QpFlags::ATOMIC),
    (
        WrType::COMPARE_SWAP,
        MemFlags::REMOTE_ATOMIC,
        QpFlags::ATOMIC,
    ),
];

#[test]
fn memory_that_the_peer_may_not_use_is_an_access_error() {
    for (link, (kind, right, _)) in each(BOTH, ACCESSES) {
        for fault in ["key", "range", "right", "domain"] {
            println!("{kind:?} with the wrong {fault}");
            let mut r = Rig::new(link, QpType::RC);
            let length = if kind.is_atomic() { 8 } else { 3000 };
            let (local, h) = (r.host(0).filled(length), r.host(1));
            let pd = if fault == "domain" { h.other_pd() } else { PD };
            let rights = ALL_RIGHTS.without(right.when(fault == "right"));
            let target = h.region_in(pd, length - usize::from(fault == "range"), rights);
            let stag = target.stag ^ u32::from(fault == "key");
            let request = with!(work_on(kind, target.whole()), stag = stag, operand = 1);
            let events = assert_fails(
                &mut r,
                request,
                &[local.whole()],
                Status::REMOTE_ACCESS_ERROR,
            );
            assert_eq!(events, [EventId::QP_ACCESS_ERROR]);
            assert!(target.area.is_blank());
            local.area.assert_holds(0, &pattern(length));
        }
    }
}

#[test]
fn an_operation_that_the_qp_does_not_allow_is_an_invalid_request() {
    for (link, (kind, _, right)) in each(BOTH, ACCESSES) {
        let mut r = Rig::with(link, QpType::RC, |a| {
            with!(a, flags = a.flags.without(right))
        });
        let (local, target) = (r.host(0).filled(8), r.host(1).blank(8));
        let request = with!(work_on(kind, target.whole()), operand = 1);
        let events = assert_fails(
            &mut r,
            request,
            &[local.whole()],
            Status::REMOTE_INVALID_REQUEST,
        );
        assert_eq!(events, [EventId::QP_REQUEST_ERROR]);
        assert!(target.area.is_blank());
    }
}

#[test]
fn an_atomic_that_is_not_aligned_is_an_invalid_request() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        let (local, target) = (r.host(0).blank(8), r.host(1).blank(16));
        let add = with!(work_on(WrType::FETCH_ADD, target.sge(4, 8)), operand = 1);
        let events = assert_fails(
            &mut r,
            add,
            &[local.whole()],
            Status::REMOTE_INVALID_REQUEST,
        );
        assert_eq!(events, [EventId::QP_REQUEST_ERROR]);
        assert!(target.area.is_blank());
    }
}

#[test]
fn a_faulty_receive_fails_on_both_sides() {
    for link in BOTH {
        for (length, key, status, outcome) in [
            (
                2999,
                0,
                Status::REMOTE_INVALID_REQUEST,
                Outcome::LocalLength,
            ),
            (
                3000,
                1,
                Status::REMOTE_OPERATION_ERROR,
                Outcome::LocalProtection,
            ),
        ] {
            let mut r = Rig::new(link, QpType::RC);
            let (source, sink) = (r.host(0).filled(3000), r.host(1).blank(3000));
            r.post_receive(1, &[Sge::new(sink.stag ^ key, VA, length)]);
            r.post_receive(1, &[]);
            assert_fails(&mut r, work(WrType::SEND), &[source.whole()], status);
            let outcomes = Vec::from_iter(r.poll(1).iter().map(|c| c.outcome));
            assert_eq!(outcomes, [outcome, Outcome::Flushed]);
            assert_eq!(sink.area.get(2999, 1), [0]);
        }
    }
}

#[test]
fn a_bad_local_key_fails_in_its_turn_and_spares_the_peer() {
    for (link, kind) in each(BOTH, [WrType::SEND, WrType::RDMA_READ, WrType::FETCH_ADD]) {
        let mut r = Rig::new(link, QpType::RC);
        let (good, target) = (r.start(WrType::RDMA_WRITE, 3000), r.receive(1, 8));
        r.post(
            0,
            work_on(kind, target.whole()),
            &[Sge::new(0xdead_beef, VA, 8)],
        );
        r.post(0, work(WrType::NOP), &[]);
        let outcomes = Vec::from_iter(r.poll(0).iter().map(|c| c.outcome));
        assert_eq!(
            outcomes,
            [Outcome::Success, Outcome::LocalProtection, Outcome::Flushed]
        );
        good.assert_arrived();
        assert_eq!([r.state(0), r.state(1)], [QpState::ERROR, QpState::RTS]);
        assert_eq!(r.results(1), []);
    }
}

#[test]
fn without_read_resources_sends_work_and_reads_fail() {
    for link in BOTH {
        let mut r = Rig::with(link, QpType::RC, |a| with!(a, ird = 0, ord = 0));
        r.assert_carries(0);
        assert_eq!(
            r.run(work(WrType::RDMA_READ), &[]).outcome,
            Outcome::LocalQpOperation
        );

        let mut r = Rig::with(link, QpType::RC, |a| with!(a, ird = 0));
        assert_fails(
            &mut r,
            work(WrType::RDMA_READ),
            &[],
            Status::REMOTE_INVALID_REQUEST,
        );
    }
}

#[test]
fn ends_that_disagree_on_the_psn_exceed_their_retries() {
    for link in BOTH {
        let mut r = Rig::with(link, QpType::RC, |a| with!(a, sq_psn = PSN + 1));
        let sent = r.start(WrType::SEND, 100);
        assert_eq!(r.await_statuses(0), [Status::RETRY_EXCEEDED]);
        assert_eq!((r.results(1), r.state(1)), (vec![], QpState::RTS));
        assert!(sent.0.area.is_blank());
        assert_ne!(r.counter(1, Counter::OUT_OF_SEQUENCE), 0);
    }
}

#[test]
fn ends_that_disagree_on_the_path_mtu_make_an_invalid_request() {
    for (link, mtus) in each(BOTH, [[512, 1024], [1024, 512]]) {
        let mut r = Rig::idle(link, Host::qp);
        (0..2).for_each(|side| r.activate(side, |a| with!(a, path_mtu = mtus[side])));
        r.start(WrType::RDMA_WRITE, 512);
        r.assert_done(0, &[512]);
        let (source, sink) = (r.host(0).filled(1000), r.host(1).blank(1000));
        let write = work_on(WrType::RDMA_WRITE, sink.whole());
        let events = assert_fails(
            &mut r,
            write,
            &[source.whole()],
            Status::REMOTE_INVALID_REQUEST,
        );
        assert_eq!(events, [EventId::QP_REQUEST_ERROR]);
    }
}

#[test]
fn a_region_that_goes_during_a_transfer_is_not_touched_again() {
    for (kind, side) in each([WrType::RDMA_WRITE, WrType::RDMA_READ], [0, 1]) {
        let mut r = Rig::new(WIRE, QpType::RC);
        let regions = [0, 1].map(|side| r.host(side).filled(3000));
        let lost = if kind.is_read() {
            op::READ_MIDDLE
        } else {
            op::WRITE_MIDDLE
        };
        r.wire
            .lose(usize::MAX, move |p| p.opcode == lost || p.psn == PSN + 2);
        r.post(0, work_on(kind, regions[1].whole()), &[regions[0].whole()]);
        r.settle();
        r.host(side).dealloc(regions[side].stag).unwrap();
        regions[side].area.put(0, &[0; 3000]);
        r.wire.heal();
        let outcome = match side {
            0 => Outcome::LocalProtection,
            // A repeated read that fails is dropped in silence.
            _ if kind.is_read() => Outcome::RetryExceeded,
            _ => Outcome::RemoteAccess,
        };
        assert_eq!(r.await_all(0, 1)[0].outcome, outcome, "{kind:?}");
        assert!(regions[side].area.is_blank());
        regions[1 - side].area.assert_holds(0, &pattern(3000));
    }
}

#[test]
fn a_receiver_that_overruns_its_cq_harms_no_other() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC, QpType::UD]) {
        let mut r = Rig::idle(link, |h| h.qp_of(service));
        let h = r.host(1);
        let cq = h.cq(2);
        let request = with!(h.qp_request(cq), qp_type = service);
        r.qps[1] = h.create_qp(request);
        let mut r = r.activated(|a| a);
        let (a, b) = r.host(0).connected();
        for _ in 0..8 {
            r.receive(1, 40);
            r.send(&[]);
        }
        r.settle();
        assert!(r.host(1).events().contains(&(cq, EventId::CQ_OVERFLOW)));
        assert_eq!(r.state(1), QpState::ERROR);
        let lost = r.await_all(0, 8).iter().any(|c| c.status != Status::OK);
        assert_eq!(lost, service == QpType::RC);
        r.host(0).assert_carries(a, b);
    }
}
