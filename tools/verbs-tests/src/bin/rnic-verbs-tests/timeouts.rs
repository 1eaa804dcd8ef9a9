// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Waits that the adapter gives up.

use crate::{faults, pairing::paired, prelude::*};

tests! {
    both: [
        paired_send_without_a_receive_runs_out_of_retries,
        paired_qp_that_nobody_answers_runs_out_of_retries,
    ],
    alone: [],
    iwarp: [send_that_never_finds_a_receive_ends_the_connection],
}

fn send_that_never_finds_a_receive_ends_the_connection(side: &Side) -> Outcome {
    let (other, c) = (
        side.connect(&Setup::default())?,
        side.connect(&Setup::default())?,
    );
    let request = side
        .active
        .then(|| c.start(Op::Send, &[c.memory.sge(0, 8)]));
    other.ping_pong();
    if let Some(request) = request {
        c.peer_refuses(&request, IBV_WC_REM_OP_ERR);
    }
    faults::assert_failed(&c);
    other.ping_pong();
    Ok(())
}

fn paired_send_without_a_receive_runs_out_of_retries(side: &Side) -> Outcome {
    for retries in [0, 2] {
        let c = paired(side, |pairing| {
            (pairing.rnr_retry, pairing.min_rnr_timer) = (retries, 1)
        })?;
        if side.active {
            let send = c.start(Op::Send, &[]);
            c.peer_refuses(&send, IBV_WC_RNR_RETRY_EXC_ERR);
            until("the error state", || {
                (c.qp.state() == IBV_QPS_ERR).then_some(())
            });
        }
    }
    Ok(())
}

/// The cases share one test so that their timers run together.
fn paired_qp_that_nobody_answers_runs_out_of_retries(side: &Side) -> Outcome {
    let short_timeout = |pairing| Pairing {
        timeout: 8,
        retry_count: 1,
        ..pairing
    };
    let exchange = || side.exchange_qp_info(&Setup::default());
    let (owner, named) = exchange()?;
    let (intruder, _) = exchange()?;
    let (unanswered, absent) = exchange()?;
    let (orphaned, late) = exchange()?;

    orphaned.qp.pair(short_timeout(late))?;
    orphaned.ping_pong();
    if !side.active {
        orphaned.qp.move_to(IBV_QPS_ERR)?;
        owner.qp.pair(named)?;
    }
    side.sync();
    if side.active {
        // One names a QP that has named another, and one a QP that stays in INIT.
        // A RoCE packet does not name its sender's QP, so only its PSN gives the intruder away.
        let send_psn = 1000;
        intruder
            .qp
            .pair(short_timeout(Pairing { send_psn, ..named }))?;
        unanswered.qp.pair(short_timeout(absent))?;
        let started = [&intruder, &unanswered, &orphaned].map(|c| {
            let read = |_| Request::new(Op::Read(owner.remote), &[c.memory.sge(0, 8)]);
            (c, c.start_many(2, read))
        });
        for (c, requests) in started {
            c.ends_with(&requests[0], IBV_WC_RETRY_EXC_ERR);
            c.ends_with(&requests[1], IBV_WC_WR_FLUSH_ERR);
            assert_eq!(c.qp.state(), IBV_QPS_ERR);
        }
        owner.qp.pair(named)?;
    }
    owner.ping_pong();
    Ok(())
}
