// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand's QP states, and how strict `ibv_modify_qp` is.

use super::of_kind;
use crate::{events::assert_no_event, pairing::paired, prelude::*};

tests! {
    both: [
        sqd_finishes_what_has_begun_and_holds_the_rest,
        first_packet_in_rtr_raises_comm_est,
        rights_can_be_taken_back_in_rts,
    ],
    alone: [
        each_move_needs_all_its_attributes_and_no_others,
        no_state_can_be_skipped,
        values_out_of_range_are_refused,
        posting_follows_the_state,
        idle_qp_of_each_type_drains_at_once,
    ],
}

const KINDS: [ibv_qp_type; 3] = [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD];
const STEPS: [ibv_qp_state; 3] = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS];

/// A QP as creation leaves it, and what makes it its own peer.
fn new_qp(kind: ibv_qp_type) -> Outcome<(Qp, Pairing)> {
    let (pd, cq) = (Pd::new()?, Cq::new(4)?);
    let mut setup = QpSetup::small(&pd, &cq);
    (setup.kind, setup.capacity.max_recv_wr) = (kind, 4);
    let qp = Qp::new(setup)?;
    assert_eq!(qp.state(), IBV_QPS_RESET);
    let pairing = Pairing::new(Device::get().gid(false)?, qp.number);
    Ok((qp, pairing))
}

fn step(qp: &Qp, state: ibv_qp_state, pairing: &Pairing) -> Result {
    let (mask, attributes) = qp.step(state, pairing);
    qp.modify(mask, attributes)
}

fn each_move_needs_all_its_attributes_and_no_others() -> Outcome {
    for kind in KINDS {
        let (qp, pairing) = new_qp(kind)?;
        for state in STEPS {
            let (before, (mask, attributes)) = (qp.state(), qp.step(state, &pairing));
            let required = (1..u32::BITS).map(|bit| mask & (1 << bit));
            for missing in required.filter(|&bit| bit != 0) {
                let outcome = qp.modify(mask & !missing, attributes);
                assert_eq!(outcome, Err(EINVAL), "type {kind} without {missing:#x}");
            }
            let foreign = match state {
                IBV_QPS_RTS => IBV_QP_RQ_PSN,
                _ => IBV_QP_SQ_PSN,
            };
            assert_eq!(qp.modify(mask | foreign, attributes), Err(EINVAL));
            assert_eq!(qp.state(), before);
            qp.modify(mask, attributes)?;
            assert_eq!(qp.state(), state);
        }
        let (_, attributes) = qp.step(IBV_QPS_RTS, &pairing);
        for mask in [IBV_QP_TIMEOUT, IBV_QP_STATE | IBV_QP_TIMEOUT] {
            assert_eq!(qp.modify(mask, attributes), Err(EINVAL));
        }
    }
    Ok(())
}

fn no_state_can_be_skipped() -> Outcome {
    for kind in KINDS {
        let (qp, pairing) = new_qp(kind)?;
        assert_eq!(qp.move_to(IBV_QPS_ERR), Err(EINVAL));
        for (i, state) in STEPS.into_iter().enumerate() {
            for &later in &STEPS[i + 1..] {
                assert_eq!(step(&qp, later, &pairing), Err(EINVAL));
            }
            assert_eq!(qp.move_to(IBV_QPS_SQD), Err(EINVAL));
            step(&qp, state, &pairing)?;
        }
        assert_eq!(qp.move_to(IBV_QPS_SQE), Err(EINVAL));
        qp.move_to(IBV_QPS_ERR)?;
        for state in STEPS {
            assert_eq!(step(&qp, state, &pairing), Err(EINVAL));
        }
        qp.reset()?;
        qp.pair(pairing)?;
    }
    Ok(())
}

fn values_out_of_range_are_refused() -> Outcome {
    type Spoil = fn(&mut ibv_qp_attr);
    let cases: [&[Spoil]; 3] = [
        &[|a| a.port_num = 2, |a| a.pkey_index = 1],
        &[
            |a| a.path_mtu = 0,
            |a| a.path_mtu = IBV_MTU_4096 + 1,
            |a| a.min_rnr_timer = 32,
            |a| a.ah_attr.is_global = 0,
            |a| a.ah_attr.grh.sgid_index = u8::MAX,
        ],
        &[|a| a.timeout = 32, |a| a.retry_cnt = 8, |a| a.rnr_retry = 8],
    ];
    let (qp, pairing) = new_qp(IBV_QPT_RC)?;
    for (state, cases) in STEPS.into_iter().zip(cases) {
        for (i, spoil) in cases.iter().enumerate() {
            let (mask, mut attributes) = qp.step(state, &pairing);
            spoil(&mut attributes);
            let outcome = qp.modify(mask, attributes);
            assert_eq!(outcome, Err(EINVAL), "case {i} of state {state}");
        }
        step(&qp, state, &pairing)?;
    }
    Ok(())
}

fn posting_follows_the_state() -> Outcome {
    for kind in KINDS {
        let (qp, pairing) = new_qp(kind)?;
        let to = Destination {
            ah: Ah::new(&Pd::new()?, pairing.path)?,
            qp: qp.number,
            qkey: QKEY,
        };
        let send = || qp.post(&[Request::new(Op::Send, &[]).to(&to)]);
        let receive = || qp.post_receives(&[Receive::new(&[])]);
        // The second time, the QP has been reset.
        for _ in 0..2 {
            assert_eq!(receive(), PostError::at(0, EINVAL));
            for state in STEPS {
                assert_eq!(send(), PostError::at(0, EINVAL));
                step(&qp, state, &pairing)?;
                receive()?;
            }
            send()?;
            qp.move_to(IBV_QPS_RESET)?;
        }
    }
    Ok(())
}

fn drain(qp: &Qp, notify: bool) -> Result {
    let attributes = ibv_qp_attr {
        qp_state: IBV_QPS_SQD,
        en_sqd_async_notify: notify.into(),
        ..Default::default()
    };
    qp.modify(IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY, attributes)
}

#[track_caller]
fn expect_event(qp: &Qp, kind: ibv_event_type) {
    assert_eq!(Device::get().event(TIMEOUT), Some(qp.event(kind)));
}

fn idle_qp_of_each_type_drains_at_once() -> Outcome {
    for kind in KINDS {
        let end = Endpoint::looped(&of_kind(kind))?;
        for notify in [true, false] {
            drain(&end.qp, notify)?;
            if notify {
                expect_event(&end.qp, IBV_EVENT_SQ_DRAINED);
            }
            assert_no_event();
            assert_eq!(end.qp.state(), IBV_QPS_SQD);
            end.qp.move_to(IBV_QPS_RTS)?;
        }
    }
    Ok(())
}

fn sqd_finishes_what_has_begun_and_holds_the_rest(side: &Side) -> Outcome {
    let c = paired(side, |_| {})?;
    if !side.active {
        let waits = super::Counter::start("receive_waits");
        side.sync();
        waits.reaches(1);
        side.sync();
        side.sync();
        let receives = c.receive_many(2, &[c.memory.sge(0, 8)]);
        c.receives(&receives[0], 5);
        // A QP in SQD goes on responding.
        c.run(Op::Read(c.remote), &[c.memory.sge(8, 5)]);
        c.memory.assert_holds(8, b"begun");
        sleep(QUIET_TIME);
        c.assert_no_completion();
        side.sync();
        c.receives(&receives[1], 4);
        return Ok(());
    }
    side.sync();
    let begun = c.start(Op::Send, &[c.memory.put(0, b"begun")]);
    side.sync();
    drain(&c.qp, true)?;
    let held = c.start(Op::Send, &[c.memory.put(8, b"held")]);
    assert_no_event();
    assert_eq!(c.qp.query()?.0.sq_draining, 1);
    assert_eq!(c.qp.move_to(IBV_QPS_RTS), Err(EINVAL));
    side.sync();
    expect_event(&c.qp, IBV_EVENT_SQ_DRAINED);
    c.completes(&begun);
    side.sync();
    let (attributes, _) = c.qp.query()?;
    assert_eq!(
        (attributes.qp_state, attributes.sq_draining),
        (IBV_QPS_SQD, 0)
    );
    c.assert_no_completion();
    c.qp.move_to(IBV_QPS_RTS)?;
    c.completes(&held);
    Ok(())
}

fn first_packet_in_rtr_raises_comm_est(side: &Side) -> Outcome {
    for kind in [IBV_QPT_RC, IBV_QPT_UC] {
        let (c, pairing) = side.exchange_qp_info(&of_kind(kind))?;
        c.qp.pair_to_receive(pairing)?;
        if side.active {
            c.qp.pair_to_send(pairing)?;
            side.sync();
            c.send_empty(2);
        } else {
            let receives = c.receive_many(2, &[]);
            assert_no_event();
            side.sync();
            c.all_receive(&receives, 0);
            expect_event(&c.qp, IBV_EVENT_COMM_EST);
            c.qp.pair_to_send(pairing)?;
        }
        // Neither the second packet raises it, nor a first one in RTS.
        c.ping_pong();
        assert_no_event();
    }
    Ok(())
}

fn rights_can_be_taken_back_in_rts(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    c.run(Op::Read(c.remote), &[c.memory.sge(0, 8)]);
    side.sync();
    let attributes = ibv_qp_attr {
        qp_access_flags: IBV_ACCESS_REMOTE_WRITE,
        ..Default::default()
    };
    c.qp.modify(IBV_QP_ACCESS_FLAGS, attributes)?;
    assert_eq!(c.qp.query()?.0.qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
    side.sync();
    if side.active {
        c.run(Op::Write(c.remote), &[c.memory.sge(0, 8)]);
        let read = c.start(Op::Read(c.remote), &[c.memory.sge(0, 8)]);
        c.ends_with(&read, IBV_WC_REM_INV_REQ_ERR);
    }
    c.ends();
    Ok(())
}
