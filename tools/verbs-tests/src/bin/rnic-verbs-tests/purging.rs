// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Destroying or resetting a QP takes its completions out of a shared CQ, at a linear cost.

use crate::prelude::*;
use fastrand::Rng;
use std::{
    arch::asm,
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

tests! {
    both: [],
    alone: [
        other_completions_keep_their_order_and_their_room,
        ten_times_the_qps_take_at_most_twelve_times_the_instructions,
    ],
}

/// Random steps on a CQ, held against a plain queue.
fn other_completions_keep_their_order_and_their_room() -> Outcome {
    let mut random = Rng::with_seed(1);
    let cq = Cq::new(16)?;
    let setup = Setup::with(|s| s.recv_cq = Some(cq.clone()));
    let failed_qp = || -> Outcome<Endpoint> {
        let end = Endpoint::new(&setup, None)?;
        end.qp.move_to(IBV_QPS_ERR)?;
        Ok(end)
    };
    let mut ends = (0..5).map(|_| failed_qp()).collect::<Outcome<Vec<_>>>()?;
    let mut expected = VecDeque::new();
    let poll = |expected: &mut VecDeque<(u32, u64)>, most: usize| {
        let polled = Vec::from_iter(cq.poll(most).iter().map(|wc| (wc.qp, wc.id)));
        let count = most.min(expected.len());
        assert_eq!(polled, Vec::from_iter(expected.drain(..count)));
    };
    let mut times_full = 0;
    for _ in 0..800 {
        let end = &mut ends[random.usize(..5)];
        let number = end.qp.number;
        match random.u8(..32) {
            0 => {
                *end = failed_qp()?;
                expected.retain(|&(qp, _)| qp != number);
            }
            1 | 2 => {
                end.qp.reset()?;
                end.qp.move_to(IBV_QPS_ERR)?;
                expected.retain(|&(qp, _)| qp != number);
            }
            3 | 4 => {
                let entries = 16 << random.u8(..3);
                assert_eq!(cq.resize(entries).is_ok(), expected.len() <= entries);
            }
            5..=9 => poll(&mut expected, random.usize(1..6)),
            _ => {
                cq.arm()?;
                let receive = end.receive(&[]);
                if expected.len() == cq.entries() {
                    assert!(!cq.notified(QUIET_TIME / 4), "a full CQ took an entry");
                    poll(&mut expected, 8);
                    times_full += 1;
                }
                assert!(cq.notified(TIMEOUT), "a CQ with room took no entry");
                expected.push_back((number, receive.id));
            }
        }
    }
    assert!(times_full > 0);
    poll(&mut expected, 65);
    Ok(())
}

/// The instructions that `work` executes in user space, counted with the processor's trap flag.
fn instructions(work: impl FnOnce()) -> u64 {
    static STEPS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: libc::c_int) {
        STEPS.fetch_add(1, Relaxed);
    }
    // SAFETY: The handler touches only an atomic.
    unsafe { libc::signal(libc::SIGTRAP, count as *const () as libc::sighandler_t) };
    // SAFETY: This changes only the trap flag, whose signal has a handler.
    let toggle = || unsafe { asm!("pushfq", "xor qword ptr [rsp], 0x100", "popfq") };
    toggle();
    work();
    toggle();
    STEPS.swap(0, Relaxed)
}

fn ten_times_the_qps_take_at_most_twelve_times_the_instructions() -> Outcome {
    let cost = |count| flushed_qps(count).map(|qps| instructions(|| drop(qps)));
    // The first pass also pays for binding the libraries' symbols.
    cost(1)?;
    let (few, many) = (cost(2)?, cost(20)?);
    println!("# instructions to destroy 2 QPs: {few}, and 20 QPs: {many}");
    assert!(few < many && many <= 12 * few);
    Ok(())
}
