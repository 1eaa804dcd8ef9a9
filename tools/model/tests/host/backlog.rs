// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs, while events pile up that the host does not read.

use crate::driver::*;

/// With more events than this waiting for room in the ring, verbs that could add to them fail.
const BACKLOG: u32 = 65_536;

/// The resource and id of every event, those that wait included.
fn drain(h: &mut Host) -> Vec<(u32, EventId)> {
    let mut events = Vec::new();
    loop {
        let before = events.len();
        h.wake();
        h.settle();
        let ring = std::iter::from_fn(|| pop::<Event>(&mut h.rings.events));
        events.extend(ring.map(|event| (event.resource.get(), EventId::new(event.header.id))));
        if events.len() == before {
            return events;
        }
    }
}

/// Prepares one of each verb that a backlog refuses. The result sends them, and gives each status.
fn refusable(h: &mut Host) -> impl Fn(&mut Host) -> [Option<Status>; 8] {
    let (cq, srq, shared) = (h.cq_request(1).0, h.srq_request(1).0, h.srq(1));
    let [caller, passive, active, bound, single] = [(); 5].map(|()| h.qp());
    let ring = h.ring_region(4 * PAGE_SIZE).stag;
    let qp = with!(h.qp_request(caller.cq), ring_stag = ring);
    let (_, port) = h.listen(IP, 0);
    h.dial(caller, IP, port);
    let request = h.connection_request();
    let endpoint = verb!(h, EpCreate).unwrap().ep_handle;
    let remote = address(IP, 1);
    let connect = h.connecting(active, remote);
    let from = request!(h, EpConnect, ep_handle = endpoint, remote = remote);
    let limit = request!(h, SrqModify, srq_handle = shared, srq_depth = KEEP);
    move |h| {
        [
            h.call(qp).err(),
            h.call(cq).err(),
            h.call(srq).err(),
            h.call(with!(limit, srq_limit = 1)).err(),
            h.call(connect).err(),
            h.call(with!(from, qp_handle = bound.handle)).err(),
            h.call(h.accepting(passive, &request)).err(),
            verb!(h, QpPair, qp_handle = single.handle, remote_qp = 2).err(),
        ]
    }
}

#[test]
fn every_qp_can_fail_at_once_and_be_destroyed_before_its_event_is_read() {
    let h = &mut Host::new();
    let (cq, (_, port)) = (h.cq(1), h.listen(IP, 0));
    let request = with!(h.qp_request(cq), sq_depth = 1, rq_depth = 1);
    let qps = Vec::from_iter((0..MAX_QPS).map(|_| h.create_qp(request)));
    for two in qps.chunks(2) {
        h.dial(two[0], IP, port);
        h.accept(two[1]);
        // Otherwise the device goes on watching them all, as its clock stands still.
        h.advance(timing::QP_WATCH / 2);
    }
    h.inject("link down");
    h.advance(timing::WATCH * 8);
    assert_eq!(h.state(qps[0]), QpState::ERROR);
    qps.iter().for_each(|&qp| h.destroy(qp));

    let mut events = drain(h);
    assert_eq!(events.pop(), Some((0, EventId::LINK_DOWN)));
    events.sort_by_key(|event| event.0);
    let lost = |qp: &Qp| (qp.handle, EventId::LLP_CONNECTION_LOST);
    assert!(events.into_iter().eq(qps.iter().map(lost)));
}

#[test]
fn a_full_backlog_refuses_only_what_would_add_to_it_and_loses_nothing() {
    let h = &mut Host::new();
    let (early, late) = (refusable(h), refusable(h));
    let (srq, spare_srq, (listener, port)) = (h.srq(1), h.srq(1), h.listen(IP, 0));
    let sharing = h.qp_with(|qp| with!(qp, srq_handle = srq));
    let (caller, filler) = (h.qp(), h.qp());
    h.dial(caller, IP, port);
    let request = h.connection_request();

    // Each refused connection is an event. They go a ring at a time, which is quicker.
    let dial = h.connecting(filler, address(IP, 1));
    let (depth, full) = (REQUESTS.depth(), BACKLOG + EVENTS.depth());
    for _ in 0..full / depth - 1 {
        let batch = (0..depth).map(|_| h.submit(Verb::QP_CONNECT, dial.as_bytes()));
        let batch = Vec::from_iter(batch);
        h.settle();
        (batch.into_iter()).for_each(|request| _ = h.reply::<Header>(request).unwrap());
    }
    assert_eq!(early(h), [None; 8]);
    let more = (0..2 * depth).take_while(|_| h.call(dial).is_ok()).count() as u32;
    let dialled = (full / depth - 1) * depth + more;
    assert_eq!(dialled + 3, full + 1, "with the 3 of the other verbs");
    assert_eq!(late(h), [Some(Status::NO_BUFS); 8]);

    verb!(h, CrReject, ep_handle = request.cr_handle).unwrap();
    assert_eq!(h.state(caller), QpState::IDLE);
    for _ in 0..100 {
        for state in [
            QpState::ERROR,
            QpState::IDLE,
            QpState::CLOSING,
            QpState::IDLE,
        ] {
            h.move_to(sharing, state).unwrap();
        }
        for option in [SetOption::LINK_DOWN, SetOption::LINK_UP] {
            h.configure(option, IP, 0).unwrap();
        }
    }
    h.move_to(sharing, QpState::ERROR).unwrap();
    h.sleep();
    let stag = h.blank(1).stag;
    h.dealloc(stag).unwrap();
    h.destroy(filler);
    verb!(h, CqDestroy, cq_handle = filler.cq).unwrap();
    verb!(h, SrqQuery, srq_handle = spare_srq).unwrap();
    verb!(h, SrqDestroy, srq_handle = spare_srq).unwrap();
    verb!(h, EpListenDestroy, ep_handle = listener).unwrap();

    let mut events = drain(h);
    h.advance(timing::FULL_RING.1);
    events.extend(drain(h));
    let all = events.len();
    events.retain(|&event| event != (filler.handle, EventId::ACTIVE_CONNECT_RESULTS));
    assert_eq!(all - events.len(), dialled as usize);
    assert!(events.contains(&(caller.handle, EventId::ACTIVE_CONNECT_RESULTS)));
    assert!(events.contains(&(sharing.handle, EventId::QP_LAST_WQE_REACHED)));
    assert!(events.len() < 10, "the backlog grew by {}", events.len());
    assert_eq!(late(h), [None; 8]);
}
