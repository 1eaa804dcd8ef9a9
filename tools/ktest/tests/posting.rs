// SPDX-License-Identifier: GPL-2.0

//! What the queues take, and how they refuse the rest.

use super::prelude::*;

tests!("posting":
    inline_data_is_copied_at_once,
    too_much_inline_data_is_refused,
    overflowing_lengths_are_refused,
    too_many_pieces_are_refused,
    unknown_opcode_is_refused,
    chain_runs_up_to_the_bad_request,
    send_queue_holds_its_depth,
    receive_queue_holds_its_depth,
    indices_run_past_65536,
    more_reads_than_the_read_depth,
    read_depth_zero_allows_only_sends,
    message_longer_than_its_receive_fails,
);

fn inline_data_is_copied_at_once(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    t.requester(|| {
        t.fill(100, t.data(0, 3))?;
        t.fill(200, t.data(3, 5))?;
        t.fill(300, t.data(8, 9))?;
        // The key of inline data means nothing.
        let list = [piece(100, 3), piece(200, 5), piece(300, 9)].map(|piece| piece.under(0xbad00));
        // The first has no receive yet, so the second cannot start before its source is gone.
        qp.post(&[
            Work::new(1, Op::Send, &[]).unsignalled(),
            Work::new(2, Op::Read(Remote::default()), &[]).unsignalled(),
            Work::new(3, Op::Send, &list).with(IB_SEND_INLINE | IB_SEND_FENCE),
        ])?;
        Ok(t.memory.set(0, 400, 0)?)
    })?;
    t.responder(|| {
        qp.receive(&[(1, &[]), (3, &[piece(0, 100)])])?;
        qp.received(1, 0)?;
        qp.received(3, 17)?;
        t.holds_only(0, t.data(0, 17))
    })?;
    t.requester(|| qp.send_cq().yields(qp.done(3, IB_WC_SEND, 17)))
}

/// `post` is refused with `EINVAL`, leaves no completion, and does the connection no harm.
fn is_invalid(t: &Test<'_>, post: impl FnOnce(&Qp<'_>) -> Check) -> Check {
    let qp = t.connect()?;
    t.requester(|| {
        post(&qp)?;
        qp.settle()?;
        qp.recv_cq().stays_empty()
    })
}

fn too_much_inline_data_is_refused(t: &Test<'_>) -> Check {
    is_invalid(t, |qp| {
        let list = [piece(0, qp.cap.max_inline_data), piece(0, 1)];
        refused(
            qp.post(&[Work::new(1, Op::Send, &list).with(IB_SEND_INLINE)]),
            EINVAL,
            0,
        )
    })
}

fn overflowing_lengths_are_refused(t: &Test<'_>) -> Check {
    is_invalid(t, |qp| {
        let list = [piece(0, u32::MAX), piece(0, 2)];
        let send = Work::new(1, Op::Send, &list);
        refused(qp.post(&[send.with(IB_SEND_INLINE)]), EINVAL, 0)?;
        refused(qp.post(&[send]), EINVAL, 0)
    })
}

fn too_many_pieces_are_refused(t: &Test<'_>) -> Check {
    is_invalid(t, |qp| {
        let list = |most: u32| KVec::from_elem(piece(0, 1), most as usize + 1, GFP_KERNEL);
        refused(
            qp.post(&[Work::new(1, Op::Send, &list(qp.cap.max_send_sge)?)]),
            EINVAL,
            0,
        )?;
        refused(
            qp.receive(&[(1, &[]), (2, &list(qp.cap.max_recv_sge)?)]),
            EINVAL,
            1,
        )
    })
}

fn unknown_opcode_is_refused(t: &Test<'_>) -> Check {
    is_invalid(t, |qp| {
        refused(qp.post(&[Work::new(1, Op::Segment, &[])]), EINVAL, 0)
    })
}

/// A request that needs nothing of the peer.
fn empty_write(id: u64) -> Work<'static> {
    Work::new(id, Op::Write(Remote::default()), &[])
}

fn chain_runs_up_to_the_bad_request(t: &Test<'_>) -> Check {
    is_invalid(t, |qp| {
        let chain = [
            empty_write(1),
            Work::new(2, Op::Segment, &[]),
            empty_write(3),
        ];
        refused(qp.post(&chain), EINVAL, 1)?;
        qp.send_cq().yields(qp.done(1, IB_WC_RDMA_WRITE, 0))
    })
}

/// A depth that is no power of two.
fn odd_shape<'a>() -> Shape<'a> {
    Shape {
        depth: 100,
        ..Shape::default()
    }
}

fn send_queue_holds_its_depth(t: &Test<'_>) -> Check {
    let qp = t.connect_with(&odd_shape())?;
    let depth = u64::from(qp.cap.max_send_wr);
    at_least(depth, 100)?;
    t.requester(|| {
        refused(
            qp.post(&chain(0..depth + 1, empty_write)?),
            ENOMEM,
            depth as usize,
        )?;
        (0..depth).try_for_each(|id| qp.send_cq().yields(qp.done(id, IB_WC_RDMA_WRITE, 0)))?;
        qp.settle()
    })
}

fn receive_queue_holds_its_depth(t: &Test<'_>) -> Check {
    let qp = t.connect_with(&odd_shape())?;
    let depth = u64::from(qp.cap.max_recv_wr);
    at_least(depth, 100)?;
    t.responder(|| {
        refused(
            qp.receive(&empty_receives(0..depth + 1)?),
            ENOMEM,
            depth as usize,
        )
    })?;
    t.requester(|| qp.knock(0))?;
    t.responder(|| {
        qp.received(0, 0)?;
        refused(qp.receive(&empty_receives(depth..depth + 2)?), ENOMEM, 1)
    })
}

fn indices_run_past_65536(t: &Test<'_>) -> Check {
    const DEPTH: u64 = 4000;
    let qp = t.connect_with(&Shape {
        depth: DEPTH as u32,
        ..Shape::default()
    })?;
    for first in (0..=65536).step_by(DEPTH as usize) {
        let ids = || first..first + DEPTH;
        t.responder(|| Ok(qp.receive(&empty_receives(ids())?)?))?;
        if t.is_requester() {
            qp.post(&chain(ids(), |id| Work::new(id, Op::Send, &[]))?)?;
            ids().try_for_each(|id| qp.send_cq().yields(qp.done(id, IB_WC_SEND, 0)))?;
        } else {
            ids().try_for_each(|id| qp.received(id, 0))?;
        }
    }
    t.meet()
}

fn more_reads_than_the_read_depth(t: &Test<'_>) -> Check {
    let qp = t.connect_with(&Shape {
        read_depth: 2,
        ..Shape::default()
    })?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.responder(|| t.fill(0, t.data(0, 32 * 1000)))?;
    t.requester(|| {
        let lists = chain(0..32, |i| [piece(i as usize * 1000, 1000)])?;
        let read = |i| Work::new(i, Op::Read(peer.at(i as usize * 1000)), &lists[i as usize]);
        qp.post(&chain(0..32, read)?)?;
        (0..32).try_for_each(|id| qp.send_cq().yields(qp.done(id, IB_WC_RDMA_READ, 1000)))?;
        t.holds_only(0, t.data(0, 32 * 1000))
    })
}

fn read_depth_zero_allows_only_sends(t: &Test<'_>) -> Check {
    let qp = t.connect_with(&Shape {
        read_depth: 0,
        ..Shape::default()
    })?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    t.responder(|| Ok(qp.receive(&[(2, &[piece(0, 8)])])?))?;
    t.requester(|| qp.completes(Work::new(1, Op::Send, &[piece(0, 8)]), IB_WC_SEND, 8))?;
    t.responder(|| qp.received(2, 8))?;
    t.requester(|| {
        let wc = qp.attempt(Work::new(3, Op::Read(peer), &[piece(0, 8)]))?;
        wc.is(qp.failed(3, IB_WC_RDMA_READ, IB_WC_LOC_QP_OP_ERR))
    })?;
    t.has_failed(&qp, t.is_requester())
}

fn message_longer_than_its_receive_fails(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    t.responder(|| Ok(qp.receive(&[(2, &[piece(0, 16)])])?))?;
    t.requester(|| {
        t.fill(0, t.data(0, 17))?;
        let wc = qp.attempt(Work::new(1, Op::Send, &[piece(0, 17)]))?;
        t.rejected_by_peer(wc, qp.done(1, IB_WC_SEND, 17), IB_WC_REM_INV_REQ_ERR)
    })?;
    t.responder(|| {
        qp.recv_cq()
            .yields(qp.failed(2, IB_WC_RECV, IB_WC_LOC_LEN_ERR))?;
        t.is_blank(16, 100)
    })?;
    t.has_failed(&qp, true)
}
