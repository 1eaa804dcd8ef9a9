// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Resizing, overflow and timestamps.

use crate::{notifying::flusher, prelude::*};

tests! {
    both: [
        resizing_keeps_the_pending_entries,
        resizing_loses_nothing_under_traffic,
        overflow_harms_no_other_cq,
        timestamps_follow_the_clock,
    ],
    alone: [
        arming_survives_resizing,
        cq_in_use_cannot_be_destroyed,
    ],
}

/// Both sides: leaves `count` completions in the passive side's receive CQ.
pub fn fill(side: &Side, c: &Connection, count: usize) -> Vec<Receive> {
    let mut receives = Vec::new();
    if side.active {
        c.send_empty(count);
        c.settle();
    } else {
        receives = c.receive_many(count, &[]);
    }
    side.sync();
    receives
}

/// A connection whose receive CQ is much smaller than its queues.
pub fn small_cq(side: &Side, extended: bool) -> Outcome<Connection<'_>> {
    let cq = Cq::with(CqSetup {
        entries: 16,
        vector: 0,
        extended,
    })?;
    side.connect(&Setup::with(|s| s.recv_cq = Some(cq)))
}

fn resizing_keeps_the_pending_entries(side: &Side) -> Outcome {
    for extended in [false, true] {
        let c = small_cq(side, extended)?;
        // The pending entries wrap around the end of the ring.
        c.all_receive(&fill(side, &c, 11), 0);
        let mut receives = fill(side, &c, 12);
        if !side.active {
            let before = c.recv_cq.entries();
            assert_eq!(c.recv_cq.resize(8), Err(EINVAL));
            assert_eq!(c.recv_cq.entries(), before);
        }
        c.recv_cq.resize(60)?;
        assert!(c.recv_cq.entries() >= 60);
        receives.extend(fill(side, &c, 48));
        let (early, late) = receives.split_at(receives.len() * 14 / 15);
        c.all_receive(early, 0);
        c.recv_cq.resize(4)?;
        assert!((4..60).contains(&c.recv_cq.entries()));
        c.all_receive(late, 0);
        c.ping_pong();
    }
    Ok(())
}

fn resizing_loses_nothing_under_traffic(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    for entries in [64, 500, 100, 1000].repeat(4) {
        let read = |_| Request::new(Op::Read(c.remote), &[c.memory.sge(0, MIB / 4)]);
        let requests = c.start_many(64, read);
        c.send_cq.resize(entries)?;
        c.all_complete(&requests);
    }
    Ok(())
}

fn overflow_harms_no_other_cq(side: &Side) -> Outcome {
    let other = side.connect(&Setup::default())?;
    let c = small_cq(side, false)?;
    let entries = c.recv_cq.entries();
    let receives = fill(side, &c, entries);
    assert_eq!(Device::get().event(QUIET_TIME), None);
    side.sync();
    if side.active {
        c.start(Op::Send, &[]);
    } else {
        c.receive(&[]);
        let mut events = [(); 2].map(|()| Device::get().event(TIMEOUT));
        events.sort_by_key(|event| event.map(|event| event.kind));
        let expected = [
            c.recv_cq.event(IBV_EVENT_CQ_ERR),
            c.qp.event(IBV_EVENT_QP_FATAL),
        ];
        assert_eq!(events, expected.map(Some));
        c.all_receive(&receives, 0);
    }
    c.ends();
    c.abandon();
    other.ping_pong();
    Ok(())
}

fn timestamps_follow_the_clock(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.extended = true))?;
    let stamp = || {
        c.run(Op::Read(c.remote), &[]);
        Duration::from_nanos(c.send_cq.timestamp())
    };
    let start = Instant::now();
    let first = stamp();
    sleep(QUIET_TIME);
    let between = stamp() - first;
    assert!(
        between > QUIET_TIME * 9 / 10 && between < start.elapsed() * 11 / 10,
        "{between:?}"
    );
    Ok(())
}

fn arming_survives_resizing() -> Outcome {
    let end = flusher(&Cq::new(4)?)?;
    for (armed, entries) in [(true, 100), (false, 8), (true, 1)] {
        if armed {
            end.recv_cq.arm()?;
        }
        end.recv_cq.resize(entries)?;
        end.all_flushed(&[end.receive(&[])]);
        assert_eq!(
            end.recv_cq
                .notified(if armed { TIMEOUT } else { QUIET_TIME }),
            armed
        );
    }
    Ok(())
}

fn cq_in_use_cannot_be_destroyed() -> Outcome {
    let end = flusher(&Cq::new(4)?)?;
    assert_eq!(end.recv_cq.refuse_destruction(), EBUSY);
    end.all_flushed(&[end.receive(&[])]);
    Ok(())
}
