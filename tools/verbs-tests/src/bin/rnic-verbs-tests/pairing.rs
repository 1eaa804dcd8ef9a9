// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connections without rdma_cm: each side names the other's GID and QP number.

use crate::{faults, prelude::*};

tests! {
    both: [
        every_kind_of_request_works,
        either_side_may_be_ready_first,
        responder_needs_only_rtr,
        qp_is_used_again_after_reset,
        access_flags_bind_the_peer,
        send_waits_for_a_receive_while_retries_last,
        query_reports_the_pairing,
    ],
    alone: [],
}

/// Pairs two QPs, as `change` leaves the usual values.
pub fn paired(side: &Side, change: impl FnOnce(&mut Pairing)) -> Outcome<Connection<'_>> {
    let (c, mut pairing) = side.meet(&Setup::default())?;
    change(&mut pairing);
    c.pair(pairing)?;
    side.sync();
    Ok(c)
}

fn every_kind_of_request_works(side: &Side) -> Outcome {
    let c = paired(side, |_| {})?;
    c.exchange_greetings();
    faults::granted(side, &c, c.memory.remote(1), &c.memory, 1, 3 * PAGE);
    for op in [Op::SendImm(IMMEDIATE), Op::WriteImm(c.remote, IMMEDIATE)] {
        let receive = c.receive(&[c.memory.sge(0, 8)]);
        c.run(op.clone(), &[c.memory.put(8, &41u64.to_ne_bytes())]);
        c.receives_op(&receive, &op, 8);
    }
    c.run(Op::FetchAdd(c.remote, 1), &[c.memory.sge(16, 8)]);
    c.run(Op::CompareSwap(c.remote, 42, 0), &[c.memory.sge(24, 8)]);
    c.memory
        .assert_holds(16, [41u64, 42].map(u64::to_ne_bytes).as_flattened());
    Ok(())
}

fn either_side_may_be_ready_first(side: &Side) -> Outcome {
    for first in [side.active, !side.active] {
        let (c, pairing) = side.meet(&Setup::default())?;
        if first {
            c.pair(pairing)?;
            let request = c.start(Op::Send, &[c.memory.put(0, b"early")]);
            sleep(A_WHILE);
            c.assert_no_completion();
            side.sync();
            c.completes(&request);
        } else {
            let receive = c.receive(&[c.memory.sge(0, 8)]);
            side.sync();
            c.assert_no_completion();
            c.pair(pairing)?;
            c.receives(&receive, 5);
            c.memory.assert_holds_only(&[(0, b"early")]);
        }
    }
    Ok(())
}

fn responder_needs_only_rtr(side: &Side) -> Outcome {
    let (c, pairing) = side.meet(&Setup::default())?;
    if side.active {
        c.pair(pairing)?;
    } else {
        c.pair_to_receive(pairing)?;
    }
    faults::granted(side, &c, c.memory.remote(0), &c.memory, 0, PAGE);
    Ok(())
}

fn qp_is_used_again_after_reset(side: &Side) -> Outcome {
    let (c, pairing) = side.meet(&Setup::default())?;
    for through_error in [true, false, true] {
        c.pair(pairing)?;
        c.exchange_greetings();
        let receives = c.receive_many(3, &[]);
        if through_error {
            c.qp.move_to(IBV_QPS_ERR)?;
            c.all_flushed(&receives);
        }
        c.qp.move_to(IBV_QPS_RESET)?;
        assert_eq!(c.qp.state(), IBV_QPS_RESET);
        c.initialise()?;
        side.sync();
    }
    c.pair(pairing)?;
    c.exchange_greetings();
    Ok(())
}

fn access_flags_bind_the_peer(side: &Side) -> Outcome {
    for (op, right) in [
        (faults::WRITE, IBV_ACCESS_REMOTE_WRITE),
        (faults::READ, IBV_ACCESS_REMOTE_READ),
        (faults::ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
    ] {
        let c = paired(side, |pairing| pairing.rights &= !right)?;
        if side.active {
            let request = c.start(op(c.remote), &[c.memory.put(0, b"intruder")]);
            c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
            c.memory.wipe();
        }
        until("the error state", || {
            (c.qp.state() == IBV_QPS_ERR).then_some(())
        });
        c.memory.assert_untouched();
    }
    Ok(())
}

fn send_waits_for_a_receive_while_retries_last(side: &Side) -> Outcome {
    let c = paired(side, |pairing| pairing.rnr_timer = 1)?;
    let request = c.start(Op::Send, &[]);
    sleep(Duration::from_millis(500));
    c.receives(&c.receive(&[]), 0);
    c.completes(&request);
    Ok(())
}

fn query_reports_the_pairing(side: &Side) -> Outcome {
    let (c, usual) = side.meet(&Setup::default())?;
    assert_eq!(c.qp.state(), IBV_QPS_INIT);
    let pairing = Pairing {
        read_depth: 3,
        timeout: 19,
        retries: 6,
        rnr_retries: 5,
        ..usual
    };
    c.pair(pairing)?;
    c.exchange_greetings();
    let (a, _) = c.qp.query()?;
    assert_eq!((a.qp_state, a.dest_qp_num), (IBV_QPS_RTS, pairing.qp));
    assert_eq!(
        (a.qp_access_flags, a.path_mtu),
        (pairing.rights, IBV_MTU_1024)
    );
    assert_eq!((a.max_rd_atomic, a.max_dest_rd_atomic), (3, 3));
    assert_eq!(
        (a.timeout, a.retry_cnt, a.rnr_retry, a.min_rnr_timer),
        (19, 6, 5, 12)
    );
    Ok(())
}
