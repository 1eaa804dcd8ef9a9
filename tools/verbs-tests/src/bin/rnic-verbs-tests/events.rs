// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asynchronous events reach the live object that they are about, and no other.

use crate::{cq, faults, prelude::*, srq::Shared};

tests! {
    both: [
        orderly_close_raises_none,
        destroyed_qp_raises_none,
        destroyed_cq_raises_none,
        destroyed_srq_raises_none,
    ],
    alone: [
        unconnected_qp_reaches_its_last_receive,
        event_racing_destruction_does_not_reach_the_next_qp,
    ],
    iwarp: [fault_raises_one_event_where_it_is_found],
}

#[track_caller]
pub fn assert_no_event() {
    assert_eq!(Device::get().event(QUIET_TIME), None);
}

fn fault_raises_one_event_where_it_is_found(side: &Side) -> Outcome {
    type Provoke = fn(&Connection) -> Request;
    let cases: [(Provoke, bool, ibv_event_type); 4] = [
        (
            |c| c.start(Op::Write(c.remote), &[Remote::default().sge(8)]),
            true,
            IBV_EVENT_QP_FATAL,
        ),
        (
            |c| c.start(Op::Read(Remote::default()), &[c.memory.sge(0, 8)]),
            false,
            IBV_EVENT_QP_ACCESS_ERR,
        ),
        (
            |c| c.start(Op::FetchAdd(c.remote.at(1), 1), &[c.memory.sge(0, 8)]),
            false,
            IBV_EVENT_QP_ACCESS_ERR,
        ),
        (
            |c| c.start(Op::Send, &[c.memory.sge(0, 8)]),
            false,
            IBV_EVENT_QP_FATAL,
        ),
    ];
    for (provoke, found_by_requester, kind) in cases {
        let c = side.connect(&Setup::default())?;
        c.receive(&[]);
        side.sync();
        if side.active {
            provoke(&c);
        }
        c.ends();
        if side.active == found_by_requester {
            assert_eq!(Device::get().event(TIMEOUT), Some(c.qp.event(kind)));
        } else {
            let event = Device::get().event(TIMEOUT);
            assert_eq!(event, Some(c.qp.event(IBV_EVENT_QP_FATAL)));
        }
        assert_no_event();
        c.abandon();
    }
    Ok(())
}

fn orderly_close_raises_none(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    c.ping_pong();
    if side.active {
        c.id().disconnect()?;
    }
    c.ends();
    assert_no_event();
    Ok(())
}

fn destroyed_qp_raises_none(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    faults::denied(side, &c, faults::READ, Remote::default(), 8);
    assert!(side.active || Device::get().has_event(TIMEOUT));
    drop(c);
    assert_no_event();
    Ok(())
}

fn destroyed_cq_raises_none(side: &Side) -> Outcome {
    let c = cq::small_cq(side, false)?;
    let count = c.recv_cq.entries() + 1;
    if side.active {
        c.start_many(count, |_| Request::new(Op::Send, &[]));
    } else {
        c.receive_many(count, &[]);
        assert!(Device::get().has_event(TIMEOUT));
    }
    side.sync();
    c.abandon();
    assert_no_event();
    Ok(())
}

fn destroyed_srq_raises_none(side: &Side) -> Outcome {
    let shared = Shared::new(4)?;
    let c = side.connect(&shared.setup())?;
    let receives = shared.post(0..1)?;
    shared.srq.set_limit(1)?;
    side.sync();
    shared.deliver(side, &c, &receives, 0);
    assert!(side.active || Device::get().has_event(TIMEOUT));
    drop((c, shared));
    assert_no_event();
    Ok(())
}

fn unconnected_qp_reaches_its_last_receive() -> Outcome {
    let plain = Endpoint::new(&Setup::default(), None)?;
    plain.qp.move_to(IBV_QPS_ERR)?;
    assert_no_event();
    let end = Endpoint::new(&Shared::new(4)?.setup(), None)?;
    for _ in 0..2 {
        end.qp.move_to(IBV_QPS_ERR)?;
        let event = end.qp.event(IBV_EVENT_QP_LAST_WQE_REACHED);
        assert_eq!(Device::get().event(TIMEOUT), Some(event));
        end.qp.reset()?;
    }
    assert_no_event();
    Ok(())
}

fn event_racing_destruction_does_not_reach_the_next_qp() -> Outcome {
    let setup = Shared::new(4)?.setup();
    for _ in 0..10 {
        let end = Endpoint::new(&setup, None)?;
        assert_eq!(Device::get().event(Duration::ZERO), None);
        end.qp.move_to(IBV_QPS_ERR)?;
    }
    assert_no_event();
    Ok(())
}
