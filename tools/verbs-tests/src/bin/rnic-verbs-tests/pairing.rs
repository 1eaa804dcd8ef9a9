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
        send_waiting_for_a_receive_holds_up_no_read_by_the_peer,
        one_end_is_reset_and_paired_again_before_any_traffic,
        send_that_ran_out_of_rnr_retries_never_arrives,
        send_that_failed_while_the_receiver_was_stalled_never_arrives,
        query_reports_the_pairing,
    ],
    alone: [refused_move_changes_nothing],
}

/// Pairs two QPs, as `change` leaves the usual values.
pub fn paired(side: &Side, change: impl FnOnce(&mut Pairing)) -> Outcome<Connection<'_>> {
    paired_with(side, &Setup::default(), change)
}

pub fn paired_with<'a>(
    side: &'a Side,
    setup: &Setup,
    change: impl FnOnce(&mut Pairing),
) -> Outcome<Connection<'a>> {
    let (c, mut pairing) = side.exchange_qp_info(setup)?;
    change(&mut pairing);
    c.qp.pair(pairing)?;
    side.sync();
    Ok(c)
}

fn every_kind_of_request_works(side: &Side) -> Outcome {
    let c = paired(side, |_| {})?;
    c.ping_pong();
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
        let (c, mut pairing) = side.exchange_qp_info(&Setup::default())?;
        if Device::is_roce() {
            // The early message is dropped, and comes again after this: a second.
            pairing.timeout = 18;
        }
        if first {
            c.qp.pair(pairing)?;
            let request = c.start(Op::Send, &[c.memory.put(0, b"early")]);
            sleep(QUIET_TIME);
            c.assert_no_completion();
            side.sync();
            c.completes(&request);
        } else {
            let receive = c.receive(&[c.memory.sge(0, 8)]);
            side.sync();
            c.assert_no_completion();
            c.qp.pair(pairing)?;
            c.receives(&receive, 5);
            c.memory.assert_holds_only(&[(0, b"early")]);
        }
    }
    Ok(())
}

fn responder_needs_only_rtr(side: &Side) -> Outcome {
    let (c, pairing) = side.exchange_qp_info(&Setup::default())?;
    if side.active {
        c.qp.pair(pairing)?;
    } else {
        c.qp.pair_to_receive(pairing)?;
    }
    faults::granted(side, &c, c.memory.remote(0), &c.memory, 0, PAGE);
    Ok(())
}

fn qp_is_used_again_after_reset(side: &Side) -> Outcome {
    let (c, pairing) = side.exchange_qp_info(&Setup::default())?;
    for through_error in [true, false, true] {
        c.qp.pair(pairing)?;
        c.ping_pong();
        let receives = c.receive_many(3, &[]);
        if through_error {
            c.qp.move_to(IBV_QPS_ERR)?;
            c.all_flushed(&receives);
        }
        c.qp.move_to(IBV_QPS_RESET)?;
        assert_eq!(c.qp.state(), IBV_QPS_RESET);
        c.qp.initialise()?;
        side.sync();
    }
    c.qp.pair(pairing)?;
    c.ping_pong();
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
            let status = match Device::is_roce() {
                true => IBV_WC_REM_INV_REQ_ERR,
                false => IBV_WC_REM_ACCESS_ERR,
            };
            c.peer_refuses(&request, status);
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
    let c = paired(side, |pairing| pairing.min_rnr_timer = 1)?;
    let request = c.start(Op::Send, &[]);
    sleep(Duration::from_millis(500));
    c.receives(&c.receive(&[]), 0);
    c.completes(&request);
    Ok(())
}

/// Long enough for two adapters to have connected, and for a SEND to have reached the peer.
const IN_FLIGHT: Duration = Duration::from_millis(200);

fn send_waiting_for_a_receive_holds_up_no_read_by_the_peer(side: &Side) -> Outcome {
    for (sends, length) in [(side.active, 8), (!side.active, MIB)] {
        let (c, pairing) = side.exchange_qp_info(&Setup::with(|s| s.bytes = PAGE + MIB))?;
        c.qp.pair(pairing)?;
        if Device::is_roce() {
            side.sync();
        }
        let message = pattern(0, length);
        if sends {
            c.memory.write(0, &41u64.to_ne_bytes());
            let send = c.start(Op::Send, &[c.memory.put(PAGE, &message)]);
            sleep(IN_FLIGHT);
            side.sync();
            side.sync();
            c.assert_no_completion();
            side.sync();
            c.completes(&send);
        } else {
            side.sync();
            c.run(Op::FetchAdd(c.remote, 1), &[c.memory.sge(0, 8)]);
            c.run(Op::Read(c.remote), &[c.memory.sge(8, 8)]);
            c.memory
                .assert_holds(0, [41u64, 42].map(u64::to_ne_bytes).as_flattened());
            side.sync();
            side.sync();
            c.receives(&c.receive(&[c.memory.sge(PAGE, length)]), length);
            c.memory.assert_holds(PAGE, &message);
        }
    }
    Ok(())
}

/// Between two adapters only one end dials, so each end takes each role.
fn one_end_is_reset_and_paired_again_before_any_traffic(side: &Side) -> Outcome {
    for resets in [side.active, !side.active] {
        for sends in [resets, !resets] {
            let (c, pairing) = side.exchange_qp_info(&Setup::default())?;
            c.qp.pair(pairing)?;
            side.sync();
            sleep(IN_FLIGHT);
            if resets {
                c.qp.move_to(IBV_QPS_RESET)?;
                c.qp.initialise()?;
                c.qp.pair(pairing)?;
            }
            if sends {
                side.sync();
                c.run(Op::Send, &[c.memory.put(0, b"again")]);
            } else {
                let receive = c.receive(&[c.memory.sge(0, 8)]);
                side.sync();
                c.receives(&receive, 5);
                c.memory.assert_holds_only(&[(0, b"again")]);
            }
            c.ping_pong();
        }
    }
    Ok(())
}

/// Sees that the receive, posted after the peer's SEND has failed, takes no message.
#[track_caller]
fn stays_unused(c: &Connection, receive: Receive) -> Outcome {
    sleep(2 * QUIET_TIME);
    c.qp.move_to(IBV_QPS_ERR)?;
    c.all_flushed(&[receive]);
    c.memory.assert_untouched();
    Ok(())
}

/// On TCP, news of the failure may be queued behind a long message.
fn send_that_ran_out_of_rnr_retries_never_arrives(side: &Side) -> Outcome {
    for (round, length) in [8, 8, 100 << 10, 200 << 10, MIB].into_iter().enumerate() {
        let (c, mut pairing) = side.exchange_qp_info(&Setup::with(|s| s.bytes = length))?;
        (pairing.rnr_retry, pairing.min_rnr_timer) = (0, 1);
        c.qp.pair(pairing)?;
        side.sync();
        if side.active == (round % 2 == 0) {
            let op = [Op::Send, Op::SendImm(IMMEDIATE)][round / 2 % 2].clone();
            let send = c.start(op, &[c.memory.put(0, &pattern(0, length))]);
            c.ends_with(&send, IBV_WC_RNR_RETRY_EXC_ERR);
            side.send([]);
        } else {
            side.recv::<0>();
            stays_unused(&c, c.receive(&[c.memory.sge(0, length)]))?;
        }
    }
    Ok(())
}

/// The receiver's adapter is stalled, so that it finds the failure and the receive at once.
fn send_that_failed_while_the_receiver_was_stalled_never_arrives(side: &Side) -> Outcome {
    // These make 1.3 s.
    let c = paired(side, |pairing| {
        (pairing.rnr_retry, pairing.min_rnr_timer) = (2, 0)
    })?;
    if side.active {
        let send = c.start(Op::Send, &[c.memory.put(0, b"too late")]);
        side.sync();
        c.ends_with(&send, IBV_WC_RNR_RETRY_EXC_ERR);
        side.send([]);
        return Ok(());
    }
    let post = || {
        side.recv::<0>();
        c.receive(&[c.memory.sge(0, 8)])
    };
    side.sync();
    sleep(IN_FLIGHT);
    output_of("rnic-ctl", &["stall"])?;
    // The sender may need this adapter in order to fail, and on the local link it does.
    let deadline = Instant::now() + Duration::from_secs(2);
    while !side.has_message() && Instant::now() < deadline {
        sleep(QUIET_TIME);
    }
    let early = side.has_message().then(post);
    output_of("rnic-ctl", &["resume"])?;
    stays_unused(&c, early.unwrap_or_else(post))
}

fn query_reports_the_pairing(side: &Side) -> Outcome {
    let (c, usual) = side.exchange_qp_info(&Setup::default())?;
    assert_eq!(c.qp.state(), IBV_QPS_INIT);
    let pairing = Pairing {
        read_depth: 3,
        timeout: 19,
        retry_count: 6,
        rnr_retry: 5,
        ..usual
    };
    c.qp.pair(pairing)?;
    c.ping_pong();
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

fn refused_move_changes_nothing() -> Outcome {
    let end = Endpoint::looped(&Setup::default())?;
    assert_eq!(end.qp.move_to(IBV_QPS_RTR), Err(EINVAL));
    assert_eq!(end.qp.state(), IBV_QPS_RTS);
    Ok(())
}
