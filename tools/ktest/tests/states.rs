// SPDX-License-Identifier: GPL-2.0

//! What a kernel consumer may post in each state of InfiniBand's machine. Only RoCE has these tests.

use super::prelude::*;

tests!("states":
    queues_open_one_after_the_other,
    unreliable_qp_writes_and_does_not_read,
    drained_qp_holds_its_sends,
);

/// Takes a UC QP from RESET to RTS, calling `in_state` on the way.
fn bring_up(t: &Test<'_>, qp: &Qp<'_>, in_state: impl Fn(u32) -> Check) -> Check {
    let (route, peer) = (Route::to(t.peer())?.0, t.introduce(qp)?);
    qp.move_to(IB_QPS_RESET)?;
    in_state(IB_QPS_RESET)?;
    let mask = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS;
    qp.modify(IB_QPS_INIT, mask, |attr| {
        attr.qp_access_flags = IB_ACCESS_REMOTE_WRITE as c_int
    })?;
    in_state(IB_QPS_INIT)?;
    qp.name_peer(route, peer)?;
    in_state(IB_QPS_RTR)?;
    qp.modify(IB_QPS_RTS, IB_QP_SQ_PSN, |_| {})?;
    t.meet()
}

fn queues_open_one_after_the_other(t: &Test<'_>) -> Check {
    let qp = t.lone_qp_of(IB_QPT_UC, &Shape::default())?;
    let send = Work::new(1, Op::Send, &[]);
    bring_up(t, &qp, |state| {
        equal(qp.state()?, state)?;
        refused(qp.post(&[send]), EINVAL, 0)?;
        // No move goes without its attributes.
        for next in [IB_QPS_RTR, IB_QPS_RTS, IB_QPS_SQD, IB_QPS_SQE] {
            equal(qp.move_to(next), Err(EINVAL))?;
        }
        if state != IB_QPS_RESET {
            return Ok(qp.receive(&[(state.into(), &[])])?);
        }
        equal(qp.move_to(IB_QPS_ERR), Err(EINVAL))?;
        refused(qp.receive(&[(0, &[])]), EINVAL, 0)
    })?;
    for state in [IB_QPS_INIT, IB_QPS_RTR] {
        qp.completes(send, IB_WC_SEND, 0)?;
        qp.received(state.into(), 0)?;
    }
    t.meet()
}

fn unreliable_qp_writes_and_does_not_read(t: &Test<'_>) -> Check {
    let qp = t.lone_qp_of(IB_QPT_UC, &Shape::default())?;
    bring_up(t, &qp, |_| Ok(()))?;
    qp.receive(&[(2, &[])])?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.requester(|| {
        for op in [
            Op::Read(peer),
            Op::FetchAdd(peer, 1),
            Op::SendInvalidate(peer.key),
        ] {
            refused(qp.post(&[Work::new(1, op, &[piece(0, 8)])]), EINVAL, 0)?;
        }
        t.fill(0, t.data(0, 3000))?;
        let (write, list) = (Op::WriteImmediate(peer.at(100), [7; 4]), [piece(0, 3000)]);
        qp.completes(Work::new(1, write, &list), IB_WC_RDMA_WRITE, 3000)
    })?;
    t.responder(|| {
        qp.recv_cq()
            .yields(qp.done(2, IB_WC_RECV_RDMA_WITH_IMM, 3000).immediate([7; 4]))?;
        t.holds_only(100, t.data(0, 3000))
    })
}

fn drained_qp_holds_its_sends(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    t.requester(|| {
        qp.modify(IB_QPS_SQD, IB_QP_EN_SQD_ASYNC_NOTIFY, |attr| {
            attr.en_sqd_async_notify = 1
        })?;
        qp.events().wait(&[IB_EVENT_SQ_DRAINED])?;
        qp.post(&[Work::new(1, Op::Write(Remote::default()), &[])])?;
        qp.send_cq().stays_empty()?;
        qp.move_to(IB_QPS_RTS)?;
        qp.send_cq().yields(qp.done(1, IB_WC_RDMA_WRITE, 0))
    })
}
