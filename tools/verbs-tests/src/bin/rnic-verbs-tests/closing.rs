// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways in which a connection ends.

use crate::prelude::*;
use std::collections::VecDeque;

tests! {
    both: [
        either_side_or_both_may_disconnect,
        idle_connection_ends_without_a_completion,
        messages_sent_before_a_disconnect_arrive,
        destroying_one_end_disconnects_the_other,
        disconnect_needs_nothing_of_a_frozen_peer,
        killed_process_takes_only_its_own_connection,
    ],
    alone: [],
}

fn either_side_or_both_may_disconnect(side: &Side) -> Outcome {
    for disconnects in [side.active, !side.active, true] {
        let c = side.connect(&Setup::default())?;
        c.ping_pong();
        let receives = c.receive_many(3, &[c.memory.sge(0, 8)]);
        side.sync();
        if disconnects {
            c.id().disconnect()?;
        }
        c.ends();
        c.all_flushed(&receives);
        // Programs answer the event with a disconnect of their own.
        c.id().disconnect()?;
        let later = c.id().event(QUIET_TIME).map(|event| event.kind);
        assert!(later.is_none() || Device::is_roce() && later == Some(RDMA_CM_EVENT_TIMEWAIT_EXIT));
    }
    Ok(())
}

/// The message that opens a peer-to-peer MPA connection is not the consumer's.
fn idle_connection_ends_without_a_completion(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    c.send_cq.arm()?;
    c.recv_cq.arm()?;
    if side.active {
        c.id().disconnect()?;
    }
    c.ends();
    assert!(!c.send_cq.notified(QUIET_TIME) && !c.recv_cq.notified(Duration::ZERO));
    c.memory.assert_untouched();
    Ok(())
}

fn messages_sent_before_a_disconnect_arrive(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    let data = pattern(0, MIB);
    if side.active {
        let piece = [c.memory.put(0, &data)];
        c.all_complete(&c.start_many(8, |_| Request::new(Op::Send, &piece)));
        c.id().disconnect()?;
        c.ends();
    } else {
        let receives = c.receive_many(9, &[c.memory.sge(0, MIB)]);
        c.ends();
        c.all_receive(&receives[..8], MIB);
        c.all_flushed(&receives[8..]);
        c.memory.assert_holds(0, &data);
    }
    Ok(())
}

fn destroying_one_end_disconnects_the_other(side: &Side) -> Outcome {
    for survives in [side.active, !side.active] {
        let c = side.connect(&Setup::default())?;
        let receives = c.receive_many(3, &[]);
        side.sync();
        if survives {
            c.ends();
            c.all_flushed(&receives);
        }
        c.abandon();
    }
    Ok(())
}

fn disconnect_needs_nothing_of_a_frozen_peer(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let receives = c.receive_many(64, &[c.memory.sge(0, 8)]);
    if side.active {
        side.sync();
        c.id().disconnect()?;
        c.all_flushed(&receives);
        // On RoCE the event waits for the peer's own disconnect.
        if Device::is_roce() {
            side.sync();
            c.ends();
        } else {
            c.ends();
            side.sync();
        }
    } else {
        freeze(|| {
            side.sync();
            side.sync();
        })?;
        c.ends();
        c.all_flushed(&receives);
    }
    Ok(())
}

/// Keeps requests over all of the endpoint's memory in flight until one fails, and sees the rest
/// flushed.
pub fn stream_until_failure(c: &Connection, op: Op) {
    let start = || c.start(op.clone(), &[c.memory.sge(0, c.memory.size())]);
    let mut pending: VecDeque<_> = (0..8).map(|_| start()).collect();
    let deadline = Instant::now() + TIMEOUT;
    while let Some(request) = pending.pop_front() {
        let wc = c.send_cq.wait();
        assert_eq!(wc, c.send_wc(&request, wc.status));
        if wc.status != IBV_WC_SUCCESS {
            break;
        }
        assert!(Instant::now() < deadline, "the requests go on succeeding");
        pending.push_back(start());
    }
    for request in &pending {
        c.ends_with(request, IBV_WC_WR_FLUSH_ERR);
    }
}

fn killed_process_takes_only_its_own_connection(side: &Side) -> Outcome {
    let setup = Setup::with(|s| s.bytes = MIB);
    if side.active {
        let doomed = side.connect(&setup)?;
        let receives = doomed.receive_many(8, &[]);
        let other = side.connect(&setup)?;
        doomed.memory.write(0, &vec![0; MIB]);
        stream_until_failure(&doomed, Op::Write(doomed.remote));
        doomed.ends();
        doomed.all_flushed(&receives);
        doomed.abandon();
        other.ping_pong();
        return Ok(());
    }
    let (near, far) = Channel::pair()?;
    let victim = Child::spawn(|| {
        let c = side.connect(&setup)?;
        far.send([]);
        until("the peer's writes", || {
            (c.memory.read(0) == [0]).then_some(())
        });
        far.send([]);
        stream_until_failure(&c, Op::Read(c.remote));
        Ok(())
    })?;
    near.recv::<0>();
    let other = side.connect(&setup)?;
    near.recv::<0>();
    sleep(QUIET_TIME);
    victim.kill();
    assert_eq!(victim.wait().code(), None);
    other.ping_pong();
    Ok(())
}
