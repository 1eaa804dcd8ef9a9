// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about QPs, and their states.

use crate::driver::*;

fn flushed(h: &mut Host, qp: Qp) -> Vec<u64> {
    let completions = h.poll(qp.cq);
    assert!(
        completions.iter().all(|c| c.status == Status::FLUSHED),
        "{completions:?}"
    );
    completions.iter().map(|c| c.wr_id).collect()
}

#[test]
fn a_qp_is_created_queried_and_destroyed() {
    let mut h = Host::new();
    let (cq, ring) = (h.cq(4), h.ring_region(2 * PAGE_SIZE));
    let good = with!(
        h.qp_request(cq),
        ring_stag = ring.stag,
        sq_depth = 5,
        recv_sgl_depth = 1,
        ord = 7
    );
    refused! { h, good;
        INVALID_CQ: sq_cq_handle = 0;
        INVALID_CQ: rq_cq_handle = cq + 1;
        INVALID_SRQ: srq_handle = 1;
        INVALID_PD: pd_id = 2;
        INVALID_MODIFIER: context_handle = 1;
        INVALID_MODIFIER: flags = QpFlags::new(0x80);
        INVALID_STAG: ring_stag = 0;
        INVALID_BUFFER_SIZE: sq_depth = 64;
        INVALID_SQ_DEPTH: sq_depth = MAX_QUEUE_DEPTH + 1;
        INVALID_RQ_DEPTH: rq_depth = MAX_QUEUE_DEPTH + 1;
        INVALID_SEND_SGL_DEPTH: send_sgl_depth = MAX_SGES + 1, rdma_write_sgl_depth = MAX_SGES + 1;
        INVALID_RDMA_WRITE_SGL_DEPTH: rdma_write_sgl_depth = MAX_SGES + 1;
        INVALID_RECV_SGL_DEPTH: recv_sgl_depth = MAX_SGES + 1;
        INVALID_BUFFER_SIZE: max_inline = MAX_INLINE + 1;
        INVALID_ORD: ord = MAX_READ_DEPTH + 1;
        INVALID_IRD: ird = MAX_READ_DEPTH + 1;
    }
    let r = h.call(good).unwrap();
    // The two replies have different types.
    macro_rules! assert_granted {
        ($r:ident) => {
            let queues = [
                $r.sq_depth,
                $r.rq_depth,
                $r.send_sgl_depth,
                $r.recv_sgl_depth,
            ];
            assert_eq!(queues.map(Be32::get), [8, 16, 4, 1]);
            assert_eq!(($r.ord.get(), $r.ird.get()), (7, 4));
        };
    }
    assert_granted!(r);
    let (handle, hint) = (r.qp_handle, Hint::Qp(r.qp_handle.get()).encode());
    let places =
        [r.sq, r.rq].map(|place| [place.msg_size, place.mq_index, place.mq_start].map(Be32::get));
    assert_eq!(places, [[128, hint, 0], [32, hint, 1280]]);

    let r = verb!(h, QpQuery, qp_handle = handle).unwrap();
    assert_granted!(r);
    assert_eq!(
        (r.user_context, r.qp_id, r.rnic_handle),
        (good.user_context, handle, h.rnic)
    );
    assert_eq!(
        (
            r.qp_state.get(),
            r.flags.get(),
            r.terminate_msg_length.get()
        ),
        (1, 0x67, 0)
    );

    let destroy = request!(h, QpDestroy, qp_handle = handle);
    h.call(destroy).unwrap();
    refused! { h, destroy; INVALID_QP; }
    refused! { h, request!(h, QpQuery, qp_handle = handle); INVALID_QP; }
    refused! { h, QpModify::unchanged(h.rnic, handle); INVALID_QP; }
    verb!(h, CqDestroy, cq_handle = cq).unwrap();
    h.dealloc(ring.stag).unwrap();
}

#[test]
fn each_queue_completes_to_its_own_cq() {
    let mut h = Host::new();
    let receives = h.cq(4);
    let (a, b) = h.connected_with(|qp| with!(qp, rq_cq_handle = receives));
    let id = h.post_receive(b, &[]);
    assert_eq!(h.run(a, work(WrType::SEND), &[]), Ok(0));
    assert_eq!((h.poll(receives)[0].wr_id, h.results(b)), (id, vec![]));
    refused! { h, request!(h, CqDestroy, cq_handle = receives); IN_USE; }
}

#[test]
fn a_refused_modification_changes_nothing() {
    let mut h = Host::new();
    let qp = h.qp();
    let before = h.query(qp);
    let good = with!(
        h.unchanged(qp),
        ord = 1,
        ird = 2,
        flags = 0,
        next_qp_state = QpState::ERROR
    );
    refused! { h, good;
        INVALID_ORD: ord = MAX_READ_DEPTH + 1;
        INVALID_IRD: ird = MAX_READ_DEPTH + 1;
        INVALID_MODIFIER: flags = 0x80;
        INVALID_MODIFIER: timeout = 32;
        INVALID_MODIFIER: retry_count = 8;
        INVALID_MODIFIER: rnr_retry = 8;
        INVALID_MODIFIER: min_rnr_timer = 32;
        INVALID_QP_STATE: next_qp_state = QpState::CONNECTING;
        INVALID_QP_STATE: next_qp_state = QpState::RTS;
        INVALID_QP_STATE: next_qp_state = QpState::TERMINATE;
        INVALID_QP_STATE: next_qp_state = QpState::new(3);
    }
    assert_eq!(with!(h.query(qp), header = before.header), before);
    let r = h.call(good).unwrap();
    assert_eq!(
        (r.ord.get(), r.ird.get(), r.qp_state),
        (1, 2, QpState::ERROR)
    );
}

#[test]
fn rights_can_be_withdrawn_from_a_connected_qp() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let region = h.blank(8);
    let write = work_on(WrType::RDMA_WRITE, region.whole());
    assert_eq!(h.run(a, write, &[region.whole()]), Ok(8));
    h.call(with!(h.unchanged(b), flags = 0)).unwrap();
    assert_eq!(
        h.run(a, write, &[region.whole()]),
        Err(Status::REMOTE_ACCESS_ERROR)
    );
}

#[test]
fn error_flushes_work_posted_before_and_after() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let unsignalled = |kind| SendRequest::new(kind, HeaderFlags::NONE);
    let posted = [WrType::SEND, WrType::RDMA_READ].map(|kind| h.post(a, unsignalled(kind), &[]));
    assert_eq!(h.move_to(a, QpState::ERROR), Ok(QpState::ERROR));
    assert_eq!(flushed(&mut h, a), posted);
    assert_eq!(h.events(), [(b.handle, EventId::LLP_CONNECTION_RESET)]);

    for &(kind, _) in WrType::NAMED {
        h.sleep();
        let id = match kind {
            WrType::RECV => h.post_receive(a, &[]),
            _ => h.post(a, unsignalled(kind), &[]),
        };
        assert_eq!(flushed(&mut h, a), [id], "{kind:?}");
    }
    for state in [QpState::ERROR, QpState::CLOSING] {
        assert_eq!(h.move_to(a, state), Ok(QpState::ERROR));
    }
}

#[test]
fn a_qp_that_never_connected_can_be_drained() {
    let mut h = Host::new();
    for state in [QpState::ERROR, QpState::CLOSING] {
        let qp = h.qp();
        let id = h.post_receive(qp, &[]);
        assert_eq!((h.state(qp), h.results(qp)), (QpState::IDLE, vec![]));
        assert_eq!(h.move_to(qp, state), Ok(QpState::ERROR));
        assert_eq!((flushed(&mut h, qp), h.events()), (vec![id], vec![]));
    }
}

#[test]
fn an_orderly_close_finishes_the_sends_and_flushes_the_receives() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.post(a, work(WrType::SEND), &[]);
    h.settle();
    assert_eq!(h.move_to(a, QpState::CLOSING), Ok(QpState::CLOSING));
    assert_eq!((h.state(a), h.events()), (QpState::CLOSING, vec![]));

    (0..2).for_each(|_| _ = h.post_receive(b, &[]));
    assert_eq!(h.outcome(a), Ok(0));
    assert_eq!(h.results(b), [(Status::OK, 0), (Status::FLUSHED, 0)]);
    let mut events = h.events();
    events.sort_by_key(|&(handle, _)| handle);
    let closed = EventId::LLP_CLOSE_COMPLETE;
    assert_eq!(
        events,
        [
            (a.handle, closed),
            (b.handle, EventId::REMOTE_SHUTDOWN),
            (b.handle, closed)
        ]
    );
    assert_eq!([h.state(a), h.state(b)], [QpState::ERROR; 2]);
    assert_eq!(h.counter(Counter::CONNECTIONS), 0);
}

#[test]
fn a_close_that_cannot_finish_ends_in_time() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let id = h.post(a, work(WrType::SEND), &[]);
    h.move_to(a, QpState::CLOSING).unwrap();
    h.advance(timing::CLOSE + timing::WATCH);
    assert_eq!((flushed(&mut h, a), h.events().len()), (vec![id], 2));
    assert_eq!([h.state(a), h.state(b)], [QpState::ERROR; 2]);
}

#[test]
fn terminate_tells_the_peer() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.move_to(a, QpState::TERMINATE).unwrap();
    let event: Event = h.event().unwrap();
    assert_eq!(event.header.id, EventId::TERMINATE_MESSAGE_RECEIVED.get());
    assert_eq!(
        (event.resource_type, event.resource.get()),
        (Resource::QP, b.handle)
    );
    assert_eq!(event.user_context, h.rings_of(b).created.user_context);
    assert_eq!(
        (event.qp_state, h.state(a), h.events()),
        (QpState::ERROR, QpState::ERROR, vec![])
    );
    assert_eq!(h.query(b).terminate_msg_length, 4);

    h.move_to(b, QpState::IDLE).unwrap();
    let r = h.query(b);
    assert_eq!(
        (r.terminate_msg_length.get(), u32::from(r.flags.get())),
        (0, USER.get())
    );
}

#[test]
fn idle_discards_work_and_makes_the_qp_new() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    for resets in 0..3 {
        h.post_receive(a, &[]);
        h.post(a, work(WrType::SEND), &[]);
        assert_eq!(h.move_to(a, QpState::IDLE), Ok(QpState::IDLE));
        let event: Event = h.event().unwrap();
        assert_eq!(
            (event.resource.get(), event.header.wqe_count.get()),
            (b.handle, resets)
        );
        h.move_to(b, QpState::IDLE).unwrap();
        h.connect(a, b);
        h.assert_carries(b, a);
        h.assert_carries(a, b);
    }
}

#[test]
fn a_destroyed_qp_is_not_flushed_or_touched() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.post_receive(a, &[]);
    h.post(a, work(WrType::SEND), &[]);
    h.destroy(a);
    assert_eq!(h.events(), [(b.handle, EventId::LLP_CONNECTION_RESET)]);
    let ring = h.rings_of(a).region.area.clone();
    let before = ring.all();
    h.doorbell(regs::KERNEL_CONTEXT, Hint::Qp(a.handle));

    // The next QP may have its number, and must not inherit its wait for a receive.
    let (c, d) = h.connected();
    h.advance(timing::RECEIVE_WAIT * 2);
    assert!(ring.all() == before && h.entries(a.cq).is_empty());
    h.assert_carries(c, d);
}

#[test]
fn the_receive_limit_fires_once() {
    let mut h = Host::new();
    let (a, b) = h.connected_with(|qp| with!(qp, srq_limit = 2));
    (0..3).for_each(|_| _ = h.post_receive(b, &[]));
    for events in [
        vec![],
        vec![(b.handle, EventId::QP_RQ_LIMIT_REACHED)],
        vec![],
    ] {
        assert_eq!(
            (h.run(a, work(WrType::SEND), &[]), h.events()),
            (Ok(0), events)
        );
    }
}

#[test]
fn a_full_event_ring_loses_nothing() {
    let mut h = Host::new();
    let links: Vec<_> = (0..EVENTS.depth() + 10).map(|_| h.connected()).collect();
    links.iter().for_each(|&(a, _)| h.destroy(a));
    let mut events = h.events();
    h.advance(timing::FULL_RING.1);
    events.extend(h.events());
    let expected = links
        .iter()
        .map(|(_, b)| (b.handle, EventId::LLP_CONNECTION_RESET));
    assert_eq!(events, Vec::from_iter(expected));
}
