// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When the adapter needs a doorbell, and when the host needs an interrupt.

use crate::driver::*;
use fastrand::Rng;
use rnic_model::{Activity, Progress, Queue};
use rnic_wr::{hint::Hint, shape::REPLIES};

#[test]
fn an_idle_adapter_sleeps_until_one_doorbell() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    for _ in 0..3 {
        h.sleep();
        assert_eq!(h.activity, Activity::Asleep(None));
        let before = h.doorbells;
        h.post(a, work(WrType::NOP), &[]);
        h.post(a, work(WrType::NOP), &[]);
        assert_eq!((h.results(a).len(), h.doorbells - before), (2, 1));
    }
}

#[test]
fn a_post_is_noticed_however_long_the_adapter_has_been_idle() {
    let mut h = Host::new();
    let context = h.context();
    let (a, _) = h.connected_with(|request| with!(request, context_handle = context));
    for eighths in 0..=20 {
        h.advance(timing::WATCH * eighths / 8);
        assert_eq!(h.run(a, work(WrType::NOP), &[]), Ok(0));
    }
}

#[test]
fn a_busy_data_path_needs_no_doorbell_and_no_allocation() {
    let mut h = Host::new();
    let srq = h.srq(4);
    let a = h.qp_with(|request| with!(request, flags = KERNEL));
    let b = h.qp_with(|request| with!(request, srq_handle = srq));
    h.connect(a, b);
    let (near, far) = (h.filled(20_000), h.blank(20_000));
    let fast = Region {
        stag: h.fast_region(8, MemFlags::REMOTE),
        ..near.clone()
    };
    let registration = h.fast_registration(&fast, ALL_RIGHTS);
    let round = |h: &mut Host| {
        h.arm(a.cq, Notify::NEXT);
        h.post_shared(srq, &[far.whole()]);
        h.post_receive(a, &[near.whole()]);
        h.post(b, work(WrType::SEND), &[far.sge(0, 64)]);
        h.post(a, work(WrType::SEND), &[near.whole()]);
        h.post(a, work_on(WrType::RDMA_WRITE, far.whole()), &[near.whole()]);
        h.post(
            a,
            work_on(WrType::FETCH_ADD, far.whole()),
            &[near.sge(0, 8)],
        );
        h.post(a, registration, &[]);
        h.post(
            a,
            work_on(WrType::RDMA_READ_INV, far.whole()),
            &[fast.whole()],
        );
        let results = [h.results(a), h.results(b)].concat();
        assert_eq!(results.iter().filter(|r| r.0 == Status::OK).count(), 8);
        assert_eq!(h.notifications(0).len(), 1);
        h.advance(timing::QP_WATCH / 4);
    };
    (0..2).for_each(|_| round(&mut h));
    let before = (h.doorbells, h.allocations);
    (0..300).for_each(|_| round(&mut h));
    assert_eq!((h.doorbells, h.allocations), before);
    assert_ne!(
        h.allocations, 0,
        "setting up allocates, and must be counted"
    );
}

/// A connected QP in a context of its own.
fn process(h: &mut Host) -> (u32, Qp) {
    let context = h.context();
    let (qp, _) = h.connected_with(|request| with!(request, context_handle = context));
    (context, qp)
}

/// The doorbells that one request takes.
fn doorbells(h: &mut Host, qp: Qp) -> u64 {
    let before = h.doorbells;
    assert_eq!(h.run(qp, work(WrType::NOP), &[]), Ok(0));
    h.doorbells - before
}

/// Has the adapter sleep at once, and watch again when it is woken.
fn doze(h: &mut Host) {
    h.device.set_watching(false);
    h.settle();
    assert_eq!(h.activity, Activity::Asleep(None));
    h.device.set_watching(true);
}

#[test]
fn after_a_brief_sleep_one_doorbell_serves_every_busy_context() {
    let mut h = Host::new();
    let qps = [(); 2].map(|()| process(&mut h).1);
    h.sleep();
    assert_eq!(qps.map(|qp| doorbells(&mut h, qp)), [1, 1]);
    for _ in 0..100 {
        doze(&mut h);
        assert_eq!(qps.map(|qp| doorbells(&mut h, qp)), [1, 0]);
    }
    doze(&mut h);
    h.advance(timing::WATCH);
    assert_eq!(qps.map(|qp| doorbells(&mut h, qp)), [1, 1]);
}

#[test]
fn a_context_that_has_fallen_idle_is_not_watched_for_ever() {
    let mut h = Host::new();
    let [busy, idle] = [(); 2].map(|()| process(&mut h).1);
    doorbells(&mut h, idle);
    for _ in 0..1100 {
        doorbells(&mut h, busy);
        doze(&mut h);
    }
    assert_eq!([busy, idle].map(|qp| doorbells(&mut h, qp)), [1, 1]);
}

/// Hints lag behind their posts and doorbells behind their hints, while the adapter parks and
/// watches as it pleases. It is stepped only when it has asked to be, or has had a doorbell.
#[test]
fn no_order_of_posts_parks_and_late_doorbells_loses_a_request() {
    let mut h = Host::new();
    let processes = [(); 3].map(|()| process(&mut h));
    let mut rng = Rng::with_seed(1);
    for round in 0..3000 {
        let (mut hints, mut rung, mut posted) = (Vec::new(), Vec::new(), [0; 3]);
        let mut left = rng.usize(1..6);
        while left + hints.len() + rung.len() > 0 {
            match rng.u8(..6) {
                0 if left > 0 => {
                    let which = rng.usize(..3);
                    let (context, qp) = processes[which];
                    let (_, wake) = h.post_quietly(qp, work(WrType::NOP), &[]);
                    hints.extend(wake.then_some((context, Hint::Qp(qp.handle))));
                    (left, posted[which]) = (left - 1, posted[which] + 1);
                }
                1 if !hints.is_empty() => {
                    let (context, hint) = hints.swap_remove(rng.usize(..hints.len()));
                    let (area, ring) = h.rings.hints.get_mut(&context).unwrap();
                    rung.extend(ring.send(area, hint).then_some((context, hint)));
                }
                2 if !rung.is_empty() => {
                    let (context, hint) = rung.swap_remove(rng.usize(..rung.len()));
                    h.doorbell(context, hint);
                }
                3 => h.now += timing::WATCH / rng.u32(1..32),
                _ if h.activity != Activity::Asleep(None) => {
                    h.device.set_watching(rng.bool());
                    h.step();
                }
                _ => {}
            }
        }
        let completed = processes.map(|(_, qp)| h.results(qp).len());
        assert_eq!(completed, posted, "round {round}");
    }
}

#[test]
fn a_verb_rings_the_doorbell_even_while_queues_are_watched() {
    let mut h = Host::new();
    let (_, qp) = process(&mut h);
    doorbells(&mut h, qp);
    let (area, requests) = &mut h.rings.requests;
    assert!(h.activity == Activity::Polling && requests.submit(area));
}

#[test]
fn only_the_reply_that_is_polled_for_comes_without_an_interrupt() {
    let mut h = Host::new();
    let request = with!(RnicQuery::default(), rnic_handle = h.rnic);
    for (polls, stops, verbs, interrupts) in [
        (true, false, 1, 0),
        // The promise was for the reply before.
        (false, false, 1, 1),
        (true, false, 2, 1),
        (true, true, 1, 1),
    ] {
        let (area, replies) = &h.rings.replies;
        if polls {
            replies.start_polling(area);
        }
        if stops {
            REPLIES.stop_polling(area);
        }
        let submit = |_| h.submit(Verb::RNIC_QUERY, request.as_bytes());
        let headers = Vec::from_iter((0..verbs).map(submit));
        h.interrupts = 0;
        h.settle();
        assert_eq!(h.interrupts, interrupts);
        for header in headers {
            h.reply::<RnicQueryReply>(header).unwrap();
        }
    }
}

#[test]
fn progress_is_told_once_and_tells_the_two_ends_apart() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let buffer = h.filled(100);
    h.device.take_progress();
    for (from, to) in [(a, b), (b, a)] {
        h.post_receive(to, &[buffer.whole()]);
        h.run(from, work(WrType::SEND), &[buffer.whole()]).unwrap();
        h.outcome(to).unwrap();
        let told = Progress {
            completions: 2,
            bytes: 200,
            served: Some(Queue::Send(from.handle)),
        };
        assert_eq!(h.device.take_progress(), told);
        assert_eq!(h.device.take_progress(), Progress::default());
    }
}
