// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CQs: their verbs, notification, resizing and overflow.

use crate::driver::*;

/// A connected QP whose CQ is `cq`, and its peer.
fn qp_on(h: &mut Host, cq: u32) -> (Qp, Qp) {
    let request = h.qp_request(cq);
    let (a, b) = (h.create_qp(request), h.qp());
    h.connect(a, b);
    (a, b)
}

fn nops(h: &mut Host, qp: Qp, count: usize) -> Vec<u64> {
    let ids = (0..count)
        .map(|_| h.post(qp, work(WrType::NOP), &[]))
        .collect();
    h.settle();
    ids
}

fn ids(h: &mut Host, cq: u32) -> Vec<u64> {
    h.poll(cq)
        .iter()
        .map(|completion| completion.wr_id)
        .collect()
}

fn unchanged(h: &Host, cq: u32) -> CqModify {
    request!(
        h,
        CqModify,
        cq_handle = cq,
        new_depth = KEEP,
        moderation_count = KEEP,
        moderation_usecs = KEEP
    )
}

fn resize(h: &mut Host, cq: u32, depth: u32) -> Result<(), Status> {
    let ring = completion_ring(depth).unwrap();
    let region = h.ring_region(ring.end());
    let CqRing {
        consumer, arming, ..
    } = &h.queues.cqs[&cq];
    let (mut consumer, mut arming) = (consumer.clone(), *arming);
    consumer.move_to(ring, &region.area);
    arming.arm(&ring, &region.area, Notify::NONE);
    h.call(with!(
        unchanged(h, cq),
        new_depth = depth,
        ring_stag = region.stag
    ))?;
    let cq = h.queues.cqs.get_mut(&cq).unwrap();
    cq.consumer = consumer;
    let old = std::mem::replace(&mut cq.region, region);
    h.dealloc(old.stag)
}

#[test]
fn a_cq_is_created_queried_and_destroyed() {
    let mut h = Host::new();
    let (good, _) = h.cq_request(4);
    refused! { h, good;
        INVALID_CQ_DEPTH: depth = 0;
        INVALID_CQ_DEPTH: depth = u32::MAX;
        INVALID_BUFFER_SIZE: msg_size = 32;
        INVALID_EH: vector = MAX_VECTORS as u32;
    }
    let cq = h.cq_on(3, 5);
    let (a, _) = qp_on(&mut h, cq);
    nops(&mut h, a, 3);
    let r = verb!(h, CqQuery, cq_handle = cq).unwrap();
    assert_eq!(
        [r.depth, r.pending, r.vector, r.failed].map(Be32::get),
        [8, 3, 3, 0]
    );

    let destroy = request!(h, CqDestroy, cq_handle = cq);
    refused! { h, destroy; IN_USE; }
    h.destroy(a);
    h.call(destroy).unwrap();
    refused! { h, destroy; INVALID_CQ; }
    refused! { h, request!(h, CqQuery, cq_handle = cq); INVALID_CQ; }
    refused! { h, unchanged(&h, cq); INVALID_CQ; }
}

#[test]
fn each_arming_gives_one_notification_on_the_cqs_vector() {
    let mut h = Host::new();
    for vector in [0, MAX_VECTORS - 1] {
        let cq = h.cq_on(vector as u32, 16);
        let ((a, _), context) = (qp_on(&mut h, cq), h.queues.cqs[&cq].user_context);
        h.arm(cq, Notify::NONE);
        nops(&mut h, a, 1);
        assert_eq!(h.notifications(vector), [0u64; 0]);
        for _ in 0..2 {
            h.arm(cq, Notify::NEXT);
            h.sleep();
            assert_eq!(
                h.notifications(vector),
                [0u64; 0],
                "for entries that were there already"
            );
            nops(&mut h, a, 2);
            assert_eq!(h.notifications(vector), [context]);
            nops(&mut h, a, 1);
            assert_eq!(h.notifications(vector), [0u64; 0]);
        }
    }
}

#[test]
fn solicited_arming_waits_for_a_solicited_message_or_a_failure() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let window = h.window(MemFlags::WINDOW_TYPE_2);
    let solicited = HeaderFlags::SIGNALED | HeaderFlags::SOLICITED;
    for (request, notifies) in [
        (work(WrType::SEND), false),
        (work(WrType::SEND_SE), true),
        (with!(work(WrType::SEND_INV), stag = window), false),
        (with!(work(WrType::SEND_SE_INV), stag = window), true),
        (work(WrType::SEND_IMM), false),
        (
            with!(work(WrType::SEND_IMM), header.flags = solicited),
            true,
        ),
        (work(WrType::RDMA_WRITE_IMM), false),
        (
            with!(work(WrType::RDMA_WRITE_IMM), header.flags = solicited),
            true,
        ),
    ] {
        h.arm(a.cq, Notify::NEXT_SE);
        h.arm(b.cq, Notify::NEXT_SE);
        h.post_receive(b, &[]);
        assert_eq!(h.run(a, request, &[]), Ok(0));
        let expected = Vec::from_iter(notifies.then_some(h.queues.cqs[&b.cq].user_context));
        assert_eq!(h.notifications(0), expected, "{:?}", request.kind());
    }
    assert!(h.run(a, work(WrType::new(0)), &[]).is_err());
    assert_eq!(h.notifications(0), [h.queues.cqs[&a.cq].user_context]);
}

#[test]
fn a_full_notification_ring_loses_nothing() {
    let mut h = Host::new();
    let mut expected = Vec::new();
    for _ in 0..NOTIFICATIONS.depth() + 10 {
        let qp = h.qp();
        h.arm(qp.cq, Notify::NEXT);
        h.post_receive(qp, &[]);
        h.move_to(qp, QpState::ERROR).unwrap();
        expected.push(h.queues.cqs[&qp.cq].user_context);
    }
    let mut found = h.notifications(0);
    h.advance(timing::FULL_RING.1);
    found.extend(h.notifications(0));
    assert_eq!(found, expected);
}

#[test]
fn moderation_holds_a_notification_for_a_count_or_a_time() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let good = with!(
        unchanged(&h, a.cq),
        moderation_count = 3,
        moderation_usecs = 5000
    );
    refused! { h, good;
        INVALID_MODIFIER: moderation_count = 65536;
        INVALID_MODIFIER: moderation_usecs = 65536;
    }
    h.call(good).unwrap();
    let r = verb!(h, CqQuery, cq_handle = a.cq).unwrap();
    assert_eq!(
        (r.moderation_count.get(), r.moderation_usecs.get()),
        (3, 5000)
    );

    h.arm(a.cq, Notify::NEXT);
    for notifications in [0, 0, 1] {
        nops(&mut h, a, 1);
        assert_eq!(h.notifications(0).len(), notifications);
    }
    h.advance(Duration::from_millis(2));
    h.arm(a.cq, Notify::NEXT);
    nops(&mut h, a, 1);
    for (micros, notifications) in [(4999, 0), (2, 1), (100_000, 0)] {
        h.advance(Duration::from_micros(micros));
        assert_eq!(h.notifications(0).len(), notifications);
    }
}

#[test]
fn timestamps_follow_the_clock() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    nops(&mut h, a, 1);
    h.advance(Duration::from_secs(5));
    nops(&mut h, a, 1);
    let entries = h.entries(a.cq);
    assert_eq!(entries[1].timestamp - entries[0].timestamp, 5_000_000_000);
}

#[test]
fn resizing_keeps_waiting_entries_and_arming() {
    let mut h = Host::new();
    let cq = h.cq(4);
    let (a, _) = qp_on(&mut h, cq);
    assert_eq!(nops(&mut h, a, 3), ids(&mut h, cq));
    let mut waiting = nops(&mut h, a, 3);
    h.arm(cq, Notify::NEXT);
    assert_eq!(resize(&mut h, cq, 2), Err(Status::CQ_DEPTH_TOO_SMALL));
    assert_eq!(resize(&mut h, cq, 16), Ok(()));
    assert_eq!(h.notifications(0), [0u64; 0]);
    waiting.extend(nops(&mut h, a, 13));
    assert_eq!(h.notifications(0).len(), 1);
    assert_eq!(ids(&mut h, cq), waiting);

    let waiting = nops(&mut h, a, 2);
    assert_eq!(resize(&mut h, cq, 2), Ok(()));
    assert_eq!(verb!(h, CqQuery, cq_handle = cq).unwrap().depth, 2);
    assert_eq!((ids(&mut h, cq), h.events()), (waiting, vec![]));
}

#[test]
fn an_overflow_fails_that_cq_and_its_qp_alone() {
    let mut h = Host::new();
    let (cq, (c, d)) = (h.cq(2), h.connected());
    let (a, _) = qp_on(&mut h, cq);
    let posted = nops(&mut h, a, 3);
    let events: Vec<Event> = std::iter::from_fn(|| h.event()).collect();
    let about = |kind, handle| {
        let found = events
            .iter()
            .filter(|e| e.resource_type == kind && e.resource == handle);
        Vec::from_iter(found.map(|e| (EventId::new(e.header.id), e.user_context.get())))
    };
    assert_eq!(
        about(Resource::CQ, cq),
        [(EventId::CQ_OVERFLOW, h.queues.cqs[&cq].user_context)]
    );
    let context = h.rings_of(a).created.user_context.get();
    assert_eq!(
        about(Resource::QP, a.handle),
        [(EventId::CQ_SQ_COMPLETION_OVERFLOW, context)]
    );
    assert_eq!(h.state(a), QpState::ERROR);
    assert_ne!(verb!(h, CqQuery, cq_handle = cq).unwrap().failed, 0);
    assert_eq!(ids(&mut h, cq), posted[..2]);
    h.assert_carries(c, d);
}

#[test]
fn flushes_wait_for_room() {
    let mut h = Host::new();
    let cq = h.cq(1);
    let (a, _) = qp_on(&mut h, cq);
    let posted: Vec<_> = (0..16).map(|_| h.post_receive(a, &[])).collect();
    h.move_to(a, QpState::ERROR).unwrap();
    for id in posted {
        h.advance(timing::FULL_RING.1);
        assert_eq!(ids(&mut h, cq), [id]);
    }
    assert_eq!(verb!(h, CqQuery, cq_handle = cq).unwrap().failed, 0);
}
