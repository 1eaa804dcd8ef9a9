// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::prelude::*;

tests!("srq":
    qps_take_receives_in_order,
    holds_its_depth,
    failed_qp_reaches_its_last_receive,
    drain_returns,
);

fn new_srq<'t>(t: &'t Test<'_>) -> Result<Srq<'t>> {
    Srq::new(t.memory, Cq::new(t.device(), 64, 0)?, 10)
}

fn connect<'t>(t: &'t Test<'_>, srq: &'t Srq<'t>) -> Check<Qp<'t>> {
    t.connect_with(&Shape {
        srq: Some(srq),
        ..Shape::default()
    })
}

fn qps_take_receives_in_order(t: &Test<'_>) -> Check {
    let srq = new_srq(t)?;
    let qps = [connect(t, &srq)?, connect(t, &srq)?];
    let place = |id: u64| id as usize * 10_000;
    t.responder(|| (0..4).try_for_each(|id| Ok(srq.receive(&[(id, &[piece(place(id), 9000)])])?)))?;
    for (id, (which, size)) in (0..).zip([(1, 13), (0, 0), (0, 4097), (1, 9000)]) {
        let (qp, data) = (&qps[which], t.data(which, size));
        t.requester(|| {
            t.fill(0, data)?;
            qp.completes(Work::new(1, Op::Send, &[piece(0, size)]), IB_WC_SEND, size)
        })?;
        t.responder(|| {
            qp.received(id, size)
                .and_then(|()| t.holds_only(place(id), data))
        })?;
    }
    Ok(())
}

fn holds_its_depth(t: &Test<'_>) -> Check {
    let srq = new_srq(t)?;
    let attr = srq.query()?;
    at_least(attr.max_wr, 10)?;
    let list = KVec::from_elem(piece(0, 1), attr.max_sge as usize + 1, GFP_KERNEL)?;
    refused(srq.receive(&[(1, &list)]), EINVAL, 0)?;
    let receives = empty_receives(0..u64::from(attr.max_wr) + 1)?;
    refused(srq.receive(&receives), ENOMEM, attr.max_wr as usize)
}

/// One end moves its QP to the error state, and the other's follows. The receives stay.
fn failed_qp_reaches_its_last_receive(t: &Test<'_>) -> Check {
    let srq = new_srq(t)?;
    let (failing, other) = (connect(t, &srq)?, connect(t, &srq)?);
    srq.receive(&empty_receives(0..2)?)?;
    t.requester(|| Ok(failing.move_to(IB_QPS_ERR)?))?;
    t.has_failed(&failing, t.is_requester())?;
    failing.events().wait(&[IB_EVENT_QP_LAST_WQE_REACHED])?;
    srq.cq().stays_empty()?;
    equal(failing.events().count(IB_EVENT_QP_LAST_WQE_REACHED), 1)?;
    equal(other.events().count(IB_EVENT_QP_LAST_WQE_REACHED), 0)?;
    t.meet()?;
    t.requester(|| other.knock(0))?;
    t.responder(|| other.received(0, 0))
}

/// Without the last-WQE event, `ib_drain_qp` would give up after a minute and say nothing.
fn drain_returns(t: &Test<'_>) -> Check {
    let cq = Cq::managed(t.device(), 64, IB_POLL_WORKQUEUE)?;
    let srq = Srq::new(t.memory, cq.clone(), 10)?;
    srq.receive(&empty_receives(0..4)?)?;
    let shape = Shape {
        send_cq: Some(&cq),
        srq: Some(&srq),
        ..Shape::default()
    };
    for qp in [t.lone_qp(&shape)?, t.connect_with(&shape)?] {
        qp.drain()?;
        qp.events().wait(&[IB_EVENT_QP_LAST_WQE_REACHED])?;
    }
    equal(cq.flushes(), 0)
}
