// SPDX-License-Identifier: GPL-2.0

//! When a CQ's handler runs, and where.

use super::prelude::*;
use kernel::time::{Instant, Monotonic};

tests!("notification":
    every_vector_interrupts_its_own_cpu,
    one_notification_for_each_arming,
    missed_events_are_reported,
    solicited_arming_ignores_plain_messages,
    solicited_arming_reports_errors,
    moderation_holds_back_for_its_period,
    overrun_harms_no_other_cq,
    destroyed_qp_leaves_no_entries,
);

/// A connection with receives posted, and their CQ not yet armed.
fn listening<'t>(t: &'t Test<'_>) -> Check<Qp<'t>> {
    let qp = t.connect()?;
    qp.receive(&empty_receives(0..64)?)?;
    t.meet()?;
    Ok(qp)
}

/// Arms the responder's CQ.
fn arm(t: &Test<'_>, qp: &Qp<'_>, flags: u32) -> Check {
    t.responder(|| equal(qp.recv_cq().arm(flags)?, false))
}

/// The responder's handler has run just `count` times so far.
#[track_caller]
fn notified(t: &Test<'_>, qp: &Qp<'_>, count: u32) -> Check {
    if !t.is_requester() {
        if count > 0 {
            qp.recv_cq().notified_after(count - 1)?;
        }
        linger();
        equal(qp.recv_cq().notifications(), count)?;
    }
    t.meet()
}

fn every_vector_interrupts_its_own_cpu(t: &Test<'_>) -> Check {
    let vectors = t.device().vectors();
    let mut cpus = KVec::new();
    for vector in 0..vectors {
        let cq = Cq::new(t.device(), 4, vector)?;
        let qp = t.connect_with(&Shape {
            send_cq: Some(&cq),
            ..Shape::default()
        })?;
        qp.settle()?;
        let cpu = cq.notified_after(0)?;
        equal(cpus.contains(&cpu), false)?;
        cpus.push(cpu, GFP_KERNEL)?;
        t.meet()?;
    }
    equal(Cq::new(t.device(), 4, vectors).err(), Some(EINVAL))
}

fn one_notification_for_each_arming(t: &Test<'_>) -> Check {
    let qp = listening(t)?;
    t.requester(|| qp.knock(0))?;
    notified(t, &qp, 0)?;
    for count in 1..=2 {
        arm(t, &qp, IB_CQ_NEXT_COMP)?;
        notified(t, &qp, count - 1)?;
        t.requester(|| qp.knock(0).and_then(|()| qp.knock(0)))?;
        notified(t, &qp, count)?;
    }
    Ok(())
}

fn missed_events_are_reported(t: &Test<'_>) -> Check {
    let qp = listening(t)?;
    let flags = IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS;
    t.requester(|| qp.knock(0))?;
    t.responder(|| {
        equal(qp.recv_cq().arm(flags)?, true)?;
        equal(qp.recv_cq().arm(IB_CQ_NEXT_COMP)?, false)?;
        qp.received(0, 0)?;
        equal(qp.recv_cq().arm(flags)?, false)
    })?;
    t.requester(|| qp.knock(0))?;
    notified(t, &qp, 1)
}

fn solicited_arming_ignores_plain_messages(t: &Test<'_>) -> Check {
    let qp = listening(t)?;
    let (_region, peer) = t.expose(&qp, ALL_RIGHTS)?;
    let ops = [
        Op::Send,
        Op::SendImmediate([1; 4]),
        Op::WriteImmediate(peer, [1; 4]),
        Op::SendInvalidate(peer.key),
    ];
    for (count, op) in (1..).zip(ops) {
        arm(t, &qp, IB_CQ_SOLICITED)?;
        t.requester(|| qp.knock(0))?;
        notified(t, &qp, count - 1)?;
        t.requester(|| {
            Ok(qp.post(&[Work::new(1, op, &[]).unsignalled().with(IB_SEND_SOLICITED)])?)
        })?;
        notified(t, &qp, count)?;
    }
    Ok(())
}

fn solicited_arming_reports_errors(t: &Test<'_>) -> Check {
    let qp = listening(t)?;
    arm(t, &qp, IB_CQ_SOLICITED)?;
    t.responder(|| Ok(qp.move_to(IB_QPS_ERR)?))?;
    notified(t, &qp, 1)
}

const PERIOD_US: u16 = 60_000;

/// The microseconds from posting `count` requests to the notification for them.
fn delay(qp: &Qp<'_>, count: u64) -> Check<i64> {
    let cq = qp.send_cq();
    let seen = cq.notifications();
    let reads = chain(0..count, |id| {
        Work::new(id, Op::Read(Remote::default()), &[])
    })?;
    cq.arm(IB_CQ_NEXT_COMP)?;
    let start = Instant::<Monotonic>::now();
    qp.post(&reads)?;
    cq.notified_after(seen)?;
    let delay = start.elapsed().as_micros_ceil();
    (0..count).try_for_each(|id| cq.yields(qp.done(id, IB_WC_RDMA_READ, 0)))?;
    Ok(delay)
}

/// `count` completions do not wait for the period. A busy host can delay any one try, but only
/// moderation delays them all.
#[track_caller]
fn is_prompt(qp: &Qp<'_>, count: u64) -> Check {
    for _ in 0..50 {
        if delay(qp, count)? < i64::from(PERIOD_US) * 9 / 10 {
            return Ok(());
        }
    }
    Err(fail(fmt!("every notification waited for the period")))
}

fn moderation_holds_back_for_its_period(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    t.requester(|| {
        qp.send_cq().moderate(4, PERIOD_US)?;
        // The margin is for the difference between the guest's clock and the adapter's.
        at_least(delay(&qp, 3)?, i64::from(PERIOD_US) * 9 / 10)?;
        qp.send_cq().moderate(0, 0)?;
        is_prompt(&qp, 1)
    })
}

fn overrun_harms_no_other_cq(t: &Test<'_>) -> Check {
    let small = Cq::new(t.device(), 5, 0)?;
    let qp = t.connect_with(&Shape {
        recv_cq: Some(&small),
        ..Shape::default()
    })?;
    let other = t.connect()?;
    at_least(small.depth(), 5)?;
    t.responder(|| Ok(qp.receive(&empty_receives(0..64)?)?))?;
    t.requester(|| (0..small.depth()).try_for_each(|_| qp.knock(0)))?;
    t.responder(|| {
        linger();
        equal(small.events().count(IB_EVENT_CQ_ERR), 0)
    })?;
    t.requester(|| Ok(qp.post(&[Work::new(1, Op::Send, &[]).unsignalled()])?))?;
    t.responder(|| Ok(small.events().wait(&[IB_EVENT_CQ_ERR]).map(drop)?))?;
    other.settle()?;
    equal(other.send_cq().events().count(IB_EVENT_CQ_ERR), 0)?;
    t.meet()
}

fn destroyed_qp_leaves_no_entries(t: &Test<'_>) -> Check {
    let cq = Cq::new(t.device(), 16, 0)?;
    let shape = Shape {
        recv_cq: Some(&cq),
        ..Shape::default()
    };
    let (doomed, survivor) = (t.connect_with(&shape)?, t.connect_with(&shape)?);
    t.responder(|| {
        doomed.receive(&empty_receives(100..103)?)?;
        Ok(survivor.receive(&empty_receives(0..3)?)?)
    })?;
    t.requester(|| (0..3).try_for_each(|_| doomed.knock(0).and_then(|()| survivor.knock(0))))?;
    t.responder(|| {
        let number = doomed.number();
        drop(doomed);
        // On RoCE a number comes again only after all the others.
        let heir = match t.is_roce() {
            true => t.lone_qp(&shape)?,
            false => numbered(t, &shape, number)?,
        };
        heir.receive(&[(200, &[])])?;
        (0..3).try_for_each(|id| survivor.received(id, 0))?;
        cq.stays_empty()?;
        heir.move_to(IB_QPS_ERR)?;
        cq.yields(heir.flushed(200, IB_WC_RECV))?;
        cq.stays_empty()
    })
}

/// Creates QPs until one has `number`.
fn numbered<'q>(t: &'q Test<'_>, shape: &Shape<'q>, number: u32) -> Check<Qp<'q>> {
    let mut others = KVec::new();
    for _ in 0..t.device().attributes().max_qp {
        let qp = t.lone_qp(shape)?;
        if qp.number() == number {
            return Ok(qp);
        }
        others.push(qp, GFP_KERNEL)?;
    }
    Err(fail(fmt!("QP number {number} was never reused")))
}
