// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use crate::driver::*;

/// A sender, and its peer that takes receives from `srq`.
fn sharing(h: &mut Host, srq: u32) -> (Qp, Qp) {
    let context = h.queues.srqs[&srq].created.context_handle;
    let a = h.qp();
    let b = h.qp_with(|qp| with!(qp, srq_handle = srq, rq_depth = 0, context_handle = context));
    h.connect(a, b);
    (a, b)
}

/// Sends an empty message, and returns the id of the receive that it took.
fn take(h: &mut Host, (a, b): (Qp, Qp)) -> u64 {
    assert_eq!(h.run(a, work(WrType::SEND), &[]), Ok(0));
    h.poll(b.cq)[0].wr_id
}

fn unchanged(h: &Host, srq: u32) -> SrqModify {
    request!(
        h,
        SrqModify,
        srq_handle = srq,
        srq_limit = KEEP,
        srq_depth = KEEP
    )
}

fn query(h: &mut Host, srq: u32) -> [u32; 4] {
    let r = verb!(h, SrqQuery, srq_handle = srq).unwrap();
    [r.srq_depth, r.sgl_depth, r.srq_limit, r.pending].map(Be32::get)
}

#[test]
fn an_srq_is_created_queried_and_destroyed() {
    let mut h = Host::new();
    let (good, _) = h.srq_request(4);
    refused! { h, good;
        INVALID_RQ_DEPTH: srq_depth = MAX_QUEUE_DEPTH + 1;
        INVALID_RECV_SGL_DEPTH: sgl_depth = MAX_SGES + 1;
        INVALID_MODIFIER: srq_limit = 5;
        INVALID_PD: pd_id = 2;
        INVALID_STAG: ring_stag = 0;
        INVALID_MODIFIER: context_handle = 1;
    }
    let r = h.call(good).unwrap();
    assert_eq!(
        [r.srq_depth, r.sgl_depth, r.place.msg_size].map(Be32::get),
        [4, 2, 64]
    );
    assert_eq!(r.place.mq_index, Hint::Srq(r.srq_handle.get()).encode());

    let srq = h.srq_with(5, |srq| with!(srq, srq_limit = 3));
    h.post_shared(srq, &[]);
    assert_eq!(query(&mut h, srq), [8, 2, 3, 1]);
    let ((_, b), destroy) = (
        sharing(&mut h, srq),
        request!(h, SrqDestroy, srq_handle = srq),
    );
    refused! { h, destroy; IN_USE; }
    h.destroy(b);
    h.call(destroy).unwrap();
    refused! { h, destroy; INVALID_SRQ; }
    refused! { h, request!(h, SrqQuery, srq_handle = srq); INVALID_SRQ; }
    refused! { h, unchanged(&h, srq); INVALID_SRQ; }
}

#[test]
fn receives_go_to_messages_in_the_order_they_arrive() {
    let mut h = Host::new();
    let srq = h.srq(4);
    let links = [sharing(&mut h, srq), sharing(&mut h, srq)];
    let posted = [(); 4].map(|()| h.post_shared(srq, &[]));
    assert_eq!([1, 0, 0, 1].map(|i| take(&mut h, links[i])), posted);
}

#[test]
fn waiting_senders_are_served_as_receives_come() {
    let mut h = Host::new();
    let context = h.context();
    let srq = h.srq_with(4, |srq| with!(srq, context_handle = context));
    let links = [
        sharing(&mut h, srq),
        sharing(&mut h, srq),
        sharing(&mut h, srq),
    ];
    for (a, _) in links {
        h.post(a, work(WrType::SEND), &[]);
    }
    for _ in links {
        h.sleep();
        h.post_shared(srq, &[]);
        assert_eq!(links.map(|(_, b)| h.results(b)).concat(), [(Status::OK, 0)]);
    }
}

#[test]
fn keys_are_checked_against_the_srqs_pd() {
    let mut h = Host::new();
    let pd = h.other_pd();
    let srq = h.srq_with(4, |srq| with!(srq, pd_id = pd));
    let ((a, b), other) = (sharing(&mut h, srq), sharing(&mut h, srq));
    let (source, sink) = (h.filled(13), h.region_in(pd, 64, LOCAL));
    h.post_shared(srq, &[sink.sge(0, 6), sink.sge(6, 58)]);
    h.post_shared(srq, &[source.whole()]);
    let last = h.post_shared(srq, &[]);
    (0..2).for_each(|_| _ = h.post(a, work(WrType::SEND), &[source.whole()]));
    assert_eq!(h.results(b), [(Status::OK, 13), (Status::INVALID_PD_ID, 0)]);
    sink.area.assert_holds(0, &pattern(13));
    assert_eq!(
        h.events_of(b),
        [EventId::QP_SRQ_WQE_ERROR, EventId::QP_LAST_WQE_REACHED]
    );
    assert_eq!(take(&mut h, other), last);
}

#[test]
fn the_limit_fires_once_until_it_is_set_again() {
    let mut h = Host::new();
    let srq = h.srq_with(8, |srq| with!(srq, srq_limit = 5));
    let link = sharing(&mut h, srq);
    (0..6).for_each(|_| _ = h.post_shared(srq, &[]));
    for left in (0..6).rev() {
        take(&mut h, link);
        let event = h
            .event::<Event>()
            .map(|e| (e.header.id, e.resource_type, e.user_context));
        let context = h.queues.srqs[&srq].created.user_context;
        let expected = (EventId::SRQ_LIMIT_REACHED.get(), Resource::SRQ, context);
        assert_eq!(
            event,
            [4, 1].contains(&left).then_some(expected),
            "{left} left"
        );
        if left == 3 {
            assert_eq!(query(&mut h, srq), [8, 2, 0, 3]);
            h.call(with!(unchanged(&h, srq), srq_limit = 2)).unwrap();
        }
    }
}

#[test]
fn an_srq_grows_with_receives_in_it() {
    let mut h = Host::new();
    let srq = h.srq(2);
    let link = sharing(&mut h, srq);
    assert_eq!(h.post_shared(srq, &[]), take(&mut h, link));
    let mut posted = vec![h.post_shared(srq, &[]), h.post_shared(srq, &[])];

    let shape = QueueShape::receive(8, 2).unwrap();
    let region = h.ring_region(shape.ring.end());
    let old = &h.queues.srqs[&srq];
    let queue = old
        .queue
        .grown(&old.region.area, shape, slots(shape), &region.area);
    let (created, old_stag) = (old.created, old.region.stag);
    let good = with!(
        unchanged(&h, srq),
        srq_depth = 8,
        srq_limit = 1,
        ring_stag = region.stag
    );
    refused! { h, good;
        INVALID_RQ_DEPTH: srq_depth = 1;
        INVALID_BUFFER_SIZE: srq_depth = 9;
        INVALID_MODIFIER: srq_limit = 9;
    }
    assert_eq!(query(&mut h, srq), [2, 2, 0, 2]);
    h.call(good).unwrap();
    h.queues.srqs.insert(
        srq,
        SrqRing {
            region,
            queue,
            created,
        },
    );
    h.dealloc(old_stag).unwrap();

    posted.extend((0..6).map(|_| h.post_shared(srq, &[])));
    assert_eq!(query(&mut h, srq), [8, 2, 1, 8]);
    assert_eq!(Vec::from_iter((0..8).map(|_| take(&mut h, link))), posted);
}

#[test]
fn a_failed_qp_says_that_it_is_done_and_leaves_the_receives() {
    let mut h = Host::new();
    let srq = h.srq(4);
    let (_, b) = sharing(&mut h, srq);
    h.post_shared(srq, &[]);
    for events in [vec![EventId::QP_LAST_WQE_REACHED], vec![]] {
        h.move_to(b, QpState::ERROR).unwrap();
        assert_eq!(h.events_of(b), events);
    }
    assert_eq!((h.results(b), query(&mut h, srq)[3]), (vec![], 1));
}

#[test]
fn a_receive_taken_by_a_destroyed_qp_is_flushed() {
    let mut h = Host::new();
    let srq = h.srq(4);
    let ((a, b), large) = (sharing(&mut h, srq), h.repeated(1 << 30).sge(0, 1 << 30));
    h.post_shared(srq, &[large]);
    h.post(a, work(WrType::SEND), &[large]);
    (0..2).for_each(|_| h.step());
    h.destroy(b);
    assert_eq!(h.outcome(b), Err(Status::FLUSHED));
}
