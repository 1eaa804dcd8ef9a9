// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Races: with the adapter's going to sleep, with its check of a CQ's arming, and with the peer.
//!
//! One step at a time is in flight, and nothing else wakes the adapter, so a lost wake-up or
//! notification stops the test.

use crate::prelude::*;
use fastrand::Rng;
use std::{hint, slice};

tests! {
    both: [
        no_post_is_missed_by_an_adapter_going_to_sleep,
        no_late_receive_is_missed,
        no_notification_is_lost_to_arming,
        closing_races_destruction,
    ],
    alone: [],
}

const ROUNDS: usize = 600;
/// How long the adapter watches an idle queue.
const WATCH: Duration = Duration::from_millis(1);

/// Pauses for no time, for a moment, or until about when the adapter stops watching.
fn pause(random: &mut Rng) {
    let most = WATCH.as_nanos() as u64;
    let nanos = match random.u8(..8) {
        0 | 1 => 0,
        2 | 3 => random.u64(..most / 20),
        4 => random.u64(..3 * most),
        _ => random.u64(most * 3 / 4..most * 5 / 4),
    };
    let end = Instant::now() + Duration::from_nanos(nanos);
    while Instant::now() < end {
        hint::spin_loop();
    }
}

/// Waits by polling without rest, so that the next pause starts when the adapter's work ended.
#[track_caller]
fn spin(cq: &Cq) -> Wc {
    let polled = (0..2000).find_map(|_| cq.poll(1).pop());
    polled.unwrap_or_else(|| cq.wait())
}

fn no_post_is_missed_by_an_adapter_going_to_sleep(side: &Side) -> Outcome {
    let connections = [
        side.connect(&Setup::default())?,
        side.connect(&Setup::default())?,
    ];
    let mut random = Rng::with_seed(1);
    for _ in (0..2 * ROUNDS).filter(|_| side.active) {
        let c = &connections[usize::from(random.u8(..4) == 0)];
        let burst =
            (0..random.usize(1..4)).map(|_| c.start(Op::Write(c.remote), &[c.memory.sge(0, 8)]));
        for request in burst.collect::<Vec<_>>() {
            assert_eq!(spin(&c.send_cq), c.send_wc(&request, IBV_WC_SUCCESS));
        }
        pause(&mut random);
    }
    Ok(())
}

/// The messages wait in the adapter, so only the posting of a receive can move one.
fn no_late_receive_is_missed(side: &Side) -> Outcome {
    let srq = Srq::new(&Pd::new()?, 4, 1)?;
    let mut random = Rng::with_seed(2);
    for srq in [None, Some(srq)] {
        let c = side.connect(&Setup::with(|s| s.srq = srq.clone()).depth(ROUNDS as u32))?;
        if side.active {
            let requests = c.start_many(ROUNDS / 2, |_| Request::new(Op::Send, &[]));
            side.sync();
            c.all_complete(&requests);
            continue;
        }
        for _ in 0..ROUNDS / 2 {
            pause(&mut random);
            let receive = Receive::new(&[]);
            match &srq {
                Some(srq) => srq.post(slice::from_ref(&receive))?,
                None => c.qp.post_receives(slice::from_ref(&receive))?,
            }
            assert_eq!(spin(&c.recv_cq), c.recv_wc(&receive, 0));
        }
        side.sync();
    }
    Ok(())
}

/// Waits as an event-driven program does: arm, look once more, then sleep.
#[track_caller]
fn sleep_for(cq: &Cq, random: &mut Rng) -> Outcome<Wc> {
    loop {
        (0..random.u32(..2000) >> random.u32(..8)).for_each(|_| hint::spin_loop());
        cq.arm()?;
        if let Some(wc) = cq.poll(1).pop() {
            return Ok(wc);
        }
        assert!(
            cq.notified(TIMEOUT),
            "no notification, and then {:?}",
            cq.poll(1)
        );
        if let Some(wc) = cq.poll(1).pop() {
            return Ok(wc);
        }
    }
}

fn no_notification_is_lost_to_arming(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let mut random = Rng::with_seed(3 + u64::from(side.active));
    let mut receive = c.receive(&[]);
    side.sync();
    for turn in 0..2 * ROUNDS {
        if side.active == (turn % 2 == 0) {
            pause(&mut random);
            let request = c.start(Op::Send, &[]);
            assert_eq!(
                sleep_for(&c.send_cq, &mut random)?,
                c.send_wc(&request, IBV_WC_SUCCESS)
            );
        } else {
            assert_eq!(sleep_for(&c.recv_cq, &mut random)?, c.recv_wc(&receive, 0));
            receive = c.receive(&[]);
        }
    }
    Ok(())
}

fn closing_races_destruction(side: &Side) -> Outcome {
    crate::churn::race(side, 100)
}
