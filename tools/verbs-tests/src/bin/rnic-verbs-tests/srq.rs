// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use crate::prelude::*;

tests! {
    both: [
        messages_take_receives_in_order_of_arrival,
        message_waits_for_a_late_receive,
        limit_event_comes_once,
        resizing_keeps_the_pending_receives,
        failed_qp_leaves_the_receives_to_the_others,
        receives_outlast_a_destroyed_qp,
    ],
    alone: [
        queue_takes_its_depth_and_no_more,
        bad_changes_are_refused,
        qp_with_an_srq_has_no_receive_queue,
    ],
}

/// An SRQ with memory in a PD of its own, which is the PD that its keys are checked against.
pub struct Shared {
    pub srq: Srq,
    memory: Region,
}

impl Shared {
    pub fn new(depth: u32) -> Outcome<Self> {
        let pd = Pd::new()?;
        Ok(Self {
            srq: Srq::new(&pd, depth, 2)?,
            memory: Region::allocate(&pd, PAGE)?,
        })
    }

    pub fn setup(&self) -> Setup {
        Setup::with(|s| s.srq = Some(self.srq.clone()))
    }

    /// Posts receives of 8 bytes each, at consecutive places.
    pub fn post(&self, places: std::ops::Range<usize>) -> Outcome<Vec<Receive>> {
        let halves = |i| [self.memory.sge(8 * i, 3), self.memory.sge(8 * i + 3, 5)];
        let receives: Vec<_> = places.map(|i| Receive::new(&halves(i))).collect();
        self.srq.post(&receives)?;
        Ok(receives)
    }

    /// Both sides: the active one sends a message, which must take `receives[place]`.
    #[track_caller]
    pub fn deliver(&self, side: &Side, c: &Connection, receives: &[Receive], place: usize) {
        let data = pattern(place, 7);
        if side.active {
            c.run(Op::Send, &[c.memory.put(0, &data)]);
        } else {
            c.receives(&receives[place], 7);
            self.memory.assert_holds(8 * place, &data);
        }
        side.sync();
    }
}

fn messages_take_receives_in_order_of_arrival(side: &Side) -> Outcome {
    let shared = Shared::new(8)?;
    let [classic, extended] = shared.setup().both_interfaces();
    let connections = [side.connect(&classic)?, side.connect(&extended)?];
    // The passive side's queue wraps twice.
    for _ in 0..3 {
        let receives = if side.active {
            Vec::new()
        } else {
            shared.post(0..6)?
        };
        for (place, which) in [0, 1, 1, 0, 1, 0].into_iter().enumerate() {
            shared.deliver(side, &connections[which], &receives, place);
        }
    }
    Ok(())
}

fn message_waits_for_a_late_receive(side: &Side) -> Outcome {
    let shared = Shared::new(8)?;
    let connections = [
        side.connect(&shared.setup())?,
        side.connect(&shared.setup())?,
    ];
    let requests = connections
        .each_ref()
        .map(|c| c.start(Op::Send, &[c.memory.sge(0, 8)]));
    side.sync();
    sleep(QUIET_TIME);
    let receives = shared.post(0..2)?;
    let mut taken = connections.each_ref().map(|c| c.recv_cq.wait().id);
    taken.sort_unstable();
    assert_eq!(taken, [receives[0].id, receives[1].id]);
    for (c, request) in connections.iter().zip(&requests) {
        c.completes(request);
    }
    Ok(())
}

fn limit_event_comes_once(side: &Side) -> Outcome {
    let shared = Shared::new(8)?;
    let c = side.connect(&shared.setup())?;
    let receives = shared.post(0..6)?;
    shared.srq.set_limit(4)?;
    assert_eq!(shared.srq.query()?.srq_limit, 4);
    side.sync();
    for place in 0..6 {
        shared.deliver(side, &c, &receives, place);
        if side.active {
            // Nothing arrives on this side.
        } else if place == 2 || place == 5 {
            let event = shared.srq.event(IBV_EVENT_SRQ_LIMIT_REACHED);
            assert_eq!(Device::get().event(TIMEOUT), Some(event));
            assert_eq!(shared.srq.query()?.srq_limit, 0);
        } else {
            assert_eq!(Device::get().event(QUIET_TIME), None);
            if place == 3 {
                shared.srq.set_limit(1)?;
            }
        }
        side.sync();
    }
    Ok(())
}

fn resizing_keeps_the_pending_receives(side: &Side) -> Outcome {
    let shared = Shared::new(4)?;
    let c = side.connect(&shared.setup())?;
    let mut receives = shared.post(0..4)?;
    for place in 0..3 {
        shared.deliver(side, &c, &receives, place);
    }
    if !side.active {
        // These wrap around the end of the old ring.
        receives.extend(shared.post(4..7)?);
        shared.srq.resize(30)?;
        assert!(shared.srq.query()?.max_wr >= 30);
        receives.extend(shared.post(7..33)?);
    }
    for place in 3..33 {
        shared.deliver(side, &c, &receives, place);
    }
    Ok(())
}

fn failed_qp_leaves_the_receives_to_the_others(side: &Side) -> Outcome {
    let shared = Shared::new(8)?;
    let (kept, failed) = (
        side.connect(&shared.setup())?,
        side.connect(&shared.setup())?,
    );
    let receives = shared.post(0..2)?;
    shared.deliver(side, &failed, &receives, 0);
    if side.active {
        failed.id().disconnect()?;
    }
    failed.ends();
    let event = failed.qp.event(IBV_EVENT_QP_LAST_WQE_REACHED);
    assert_eq!(Device::get().event(TIMEOUT), Some(event));
    // The QP is in the error state already.
    failed.qp.move_to(IBV_QPS_ERR)?;
    assert_eq!(Device::get().event(QUIET_TIME), None);
    shared.deliver(side, &kept, &receives, 1);
    Ok(())
}

/// A receive whose completion goes with its QP must give its place in the SRQ back.
fn receives_outlast_a_destroyed_qp(side: &Side) -> Outcome {
    let shared = Shared::new(4)?;
    let depth = shared.srq.granted.max_wr as usize;
    let (kept, doomed) = (
        side.connect(&shared.setup())?,
        side.connect(&shared.setup())?,
    );
    if side.active {
        doomed.send_empty(depth);
        doomed.settle();
    } else {
        shared.post(0..depth)?;
    }
    side.sync();
    doomed.abandon();
    let receives = shared.post(0..depth)?;
    shared.deliver(side, &kept, &receives, 0);
    Ok(())
}

fn queue_takes_its_depth_and_no_more() -> Outcome {
    let Shared { srq, memory } = Shared::new(5)?;
    let ibv_srq_attr {
        max_wr,
        max_sge,
        srq_limit,
    } = srq.query()?;
    assert_eq!(
        (max_wr, max_sge, srq_limit),
        (srq.granted.max_wr, srq.granted.max_sge, 0)
    );
    assert!(max_wr >= 5 && max_sge >= 2);
    let too_many = vec![memory.sge(0, 1); max_sge as usize + 1];
    assert_eq!(
        srq.post(&[Receive::new(&too_many)]),
        PostError::at(0, EINVAL)
    );
    let receives: Vec<_> = (0..=max_wr).map(|_| Receive::new(&too_many[1..])).collect();
    assert_eq!(srq.post(&receives), PostError::at(max_wr as usize, ENOMEM));
    Ok(())
}

fn bad_changes_are_refused() -> Outcome {
    let shared = Shared::new(8)?;
    let depth = shared.srq.granted.max_wr;
    let most = Device::get().limits()?.max_srq_wr as u32;
    shared.post(0..8)?;
    assert_eq!(shared.srq.set_limit(depth + 1), Err(EINVAL));
    assert_eq!(shared.srq.resize(most + 1), Err(EINVAL));
    // An SRQ only grows: it has at least this depth already.
    shared.srq.resize(4)?;
    let after = shared.srq.query()?;
    assert_eq!((after.max_wr, after.srq_limit), (depth, 0));
    Ok(())
}

fn qp_with_an_srq_has_no_receive_queue() -> Outcome {
    let shared = Shared::new(8)?;
    let end = Endpoint::new(&shared.setup(), None)?;
    assert_eq!(
        end.qp.post_receives(&[Receive::new(&[])]),
        PostError::at(0, EINVAL)
    );
    assert_eq!(shared.srq.refuse_destruction(), EBUSY);
    Ok(())
}
