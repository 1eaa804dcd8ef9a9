// SPDX-License-Identifier: GPL-2.0

//! Once a QP has failed, each of its work requests completes once, and draining returns.

use super::prelude::*;

tests!("flushing":
    pending_reads_flush_in_order,
    every_opcode_flushes_after_the_error,
    disconnect_flushes_though_the_peer_is_stalled,
    idle_connection_completes_nothing,
    flushes_wait_for_room_in_the_cq,
    destroying_or_resetting_removes_only_that_qps_flushes,
    drain_before_connecting,
    drain_while_connecting,
    drain_while_connected,
    drain_while_closing,
    drain_after_the_peer_has_gone,
);

/// Posts a message for which the peer has no receive, so that it takes nothing more for a while.
fn stall(qp: &Qp<'_>) -> Check {
    Ok(qp.post(&[Work::new(0, Op::Send, &[])])?)
}

/// The message of [`stall`] is flushed, unless on TCP it had left already.
fn stall_ends(t: &Test<'_>, qp: &Qp<'_>) -> Check {
    let wc = qp.send_cq().next()?;
    t.rejected_by_peer(wc, qp.done(0, IB_WC_SEND, 0), IB_WC_WR_FLUSH_ERR)
}

fn pending_reads_flush_in_order(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    let ids = || 0xfedc_ba98_7654_3210..0xfedc_ba98_7654_3218;
    let list = [piece(0, 100)];
    t.requester(|| {
        stall(&qp)?;
        qp.post(&chain(ids(), |id| {
            Work::new(id, Op::Read(peer), &list).unsignalled()
        })?)?;
        linger();
        qp.move_to(IB_QPS_ERR)?;
        stall_ends(t, &qp)?;
        ids().try_for_each(|id| qp.send_cq().yields(qp.flushed(id, IB_WC_RDMA_READ)))?;
        qp.send_cq().stays_empty()
    })
}

fn every_opcode_flushes_after_the_error(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let (region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.requester(|| Ok(qp.move_to(IB_QPS_ERR)?))?;
    t.has_failed(&qp, t.is_requester())?;
    linger();
    let word = [piece(0, 8).under(region.key())];
    let requests = [
        (Op::Send, &word[..], IB_WC_SEND),
        (Op::SendImmediate([1; 4]), &word, IB_WC_SEND),
        (Op::SendInvalidate(peer.key), &word, IB_WC_SEND),
        (Op::Write(peer), &word, IB_WC_RDMA_WRITE),
        (Op::WriteImmediate(peer, [1; 4]), &word, IB_WC_RDMA_WRITE),
        (Op::Read(peer), &word, IB_WC_RDMA_READ),
        (
            Op::ReadInvalidate(peer, region.key()),
            &word,
            IB_WC_RDMA_READ,
        ),
        (Op::FetchAdd(peer, 1), &word, IB_WC_FETCH_ADD),
        (
            Op::CompareSwap {
                at: peer,
                compare: 1,
                swap: 2,
            },
            &word,
            IB_WC_COMP_SWAP,
        ),
        (Op::Register(&region, ALL_RIGHTS), &[], IB_WC_REG_MR),
        (Op::Invalidate(region.key()), &[], IB_WC_LOCAL_INV),
    ];
    for (id, (op, list, opcode)) in (1..).zip(requests) {
        qp.attempt(Work::new(id, op, list).unsignalled())?
            .is(qp.flushed(id, opcode))?;
    }
    qp.receive(&[(20, &word)])?;
    qp.recv_cq().yields(qp.flushed(20, IB_WC_RECV))?;
    qp.send_cq().stays_empty()?;
    qp.recv_cq().stays_empty()
}

fn disconnect_flushes_though_the_peer_is_stalled(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    t.requester(|| {
        qp.receive(&empty_receives(0..64)?)?;
        stall(&qp)?;
        linger();
        qp.id().disconnect()?;
        (0..64).try_for_each(|id| qp.recv_cq().yields(qp.flushed(id, IB_WC_RECV)))?;
        qp.recv_cq().stays_empty()?;
        // On RoCE the news comes with the answer of the peer's consumer.
        if t.is_roce() {
            Ok(())
        } else {
            qp.ends()
        }
    })
}

/// The ready-to-receive message is invisible, and an orderly close is no error.
fn idle_connection_completes_nothing(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    equal(qp.state()?, IB_QPS_RTS)?;
    t.meet()?;
    t.requester(|| Ok(qp.id().disconnect()?))?;
    qp.ends()?;
    qp.send_cq().stays_empty()?;
    qp.recv_cq().stays_empty()?;
    let errors = [
        IB_EVENT_QP_FATAL,
        IB_EVENT_QP_REQ_ERR,
        IB_EVENT_QP_ACCESS_ERR,
    ];
    equal(errors.map(|kind| qp.events().count(kind)), [0; 3])
}

/// The NVMe target sizes its CQs without its flushed registrations.
fn flushes_wait_for_room_in_the_cq(t: &Test<'_>) -> Check {
    let small = Cq::new(t.device(), 4, 0)?;
    let qp = t.lone_qp(&Shape {
        recv_cq: Some(&small),
        ..Shape::default()
    })?;
    qp.receive(&empty_receives(0..64)?)?;
    qp.move_to(IB_QPS_ERR)?;
    linger();
    (0..64).try_for_each(|id| small.yields(qp.flushed(id, IB_WC_RECV)))?;
    equal(small.events().count(IB_EVENT_CQ_ERR), 0)
}

/// There are so many that the driver takes them out of the ring to do so.
fn destroying_or_resetting_removes_only_that_qps_flushes(t: &Test<'_>) -> Check {
    let cq = Cq::new(t.device(), 256, 0)?;
    let shape = Shape {
        recv_cq: Some(&cq),
        depth: 70,
        ..Shape::default()
    };
    let lone = || t.lone_qp(&shape);
    let (gone, kept, reset) = (lone()?, lone()?, lone()?);
    for qp in [&gone, &kept, &reset] {
        qp.receive(&empty_receives(0..64)?)?;
        qp.move_to(IB_QPS_ERR)?;
    }
    linger();
    drop(gone);
    reset.move_to(IB_QPS_RESET)?;
    kept.receive(&empty_receives(64..70)?)?;
    (0..70).try_for_each(|id| cq.yields(kept.flushed(id, IB_WC_RECV)))?;
    cq.stays_empty()
}

/// Runs `test` with a CQ for each context in which `ib_core` polls.
fn in_every_context(t: &Test<'_>, test: impl Fn(&Shape<'_>) -> Check) -> Check {
    for context in [IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE, IB_POLL_DIRECT] {
        let cq = Cq::managed(t.device(), 64, context)?;
        test(&Shape {
            send_cq: Some(&cq),
            recv_cq: Some(&cq),
            ..Shape::default()
        })?;
        t.meet()?;
    }
    Ok(())
}

/// Posts receives and drains. By then they have been flushed.
#[track_caller]
fn drains(qp: &Qp<'_>) -> Check {
    let before = qp.recv_cq().flushes();
    qp.receive(&empty_receives(0..5)?)?;
    qp.drain()?;
    equal(qp.recv_cq().flushes() - before, 5)?;
    equal(qp.state()?, IB_QPS_ERR)
}

fn drain_before_connecting(t: &Test<'_>) -> Check {
    in_every_context(t, |shape| {
        for state in [IB_QPS_INIT, IB_QPS_ERR] {
            let qp = t.lone_qp(shape)?;
            qp.move_to(state)?;
            drains(&qp)?;
        }
        // RoCE has no RTR without a peer, and no way from RESET to ERR. It has other types.
        if t.is_roce() {
            drains(&t.lone_qp_of(IB_QPT_UC, shape)?)?;
            return drains(&t.lone_qp_of(IB_QPT_UD, shape)?);
        }
        let qp = t.lone_qp(shape)?;
        qp.move_to(IB_QPS_RTR)?;
        drains(&qp)?;
        // In RESET nothing can be posted.
        let qp = t.lone_qp(shape)?;
        qp.move_to(IB_QPS_RESET)?;
        qp.drain()?;
        drains(&qp)
    })
}

fn drain_while_connecting(t: &Test<'_>) -> Check {
    in_every_context(t, |shape| {
        let qp = Qp::new(t.next_id()?, t.memory, shape)?;
        if t.is_requester() {
            qp.id().join(true, 1)?;
        }
        // The responder now has the request, and never answers it.
        t.meet()?;
        t.requester(|| {
            drains(&qp)?;
            if t.is_roce() {
                return Ok(());
            }
            // The attempt must end in an event, or destroying the identifier would hang.
            match qp.id().established() {
                Err(ECONNREFUSED | ECONNABORTED) => Ok(()),
                other => Err(fail(fmt!("the connection attempt ended in {other:?}"))),
            }
        })
    })
}

fn drain_while_connected(t: &Test<'_>) -> Check {
    in_every_context(t, |shape| {
        let qp = t.connect_with(shape)?;
        t.requester(|| {
            // On either link the READs wait behind the message, which may or may not be flushed.
            stall(&qp)?;
            qp.post(&[Work::new(1, Op::Read(Remote::default()), &[]).unsignalled(); 3])?;
            qp.drain()?;
            at_least(qp.send_cq().flushes(), 3)?;
            drains(&qp)
        })?;
        t.has_failed(&qp, t.is_requester())
    })
}

fn drain_while_closing(t: &Test<'_>) -> Check {
    in_every_context(t, |shape| {
        let qp = t.connect_with(shape)?;
        t.requester(|| {
            qp.id().disconnect()?;
            drains(&qp)
        })?;
        qp.ends()
    })
}

fn drain_after_the_peer_has_gone(t: &Test<'_>) -> Check {
    in_every_context(t, |shape| {
        let qp = t.connect_with(shape)?;
        if t.is_requester() {
            qp.ends()?;
            drains(&qp)?;
        }
        Ok(())
    })
}
