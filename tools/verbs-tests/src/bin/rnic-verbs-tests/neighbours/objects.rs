// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Neighbours whose objects are very many, very large, or left unattended.

use super::{looped_qp, Period};
use crate::prelude::*;
use std::{collections::VecDeque, thread};

/// Every QP that the adapter has left waits with a SEND for one SRQ. A list of receives that are too
/// short then fails them all, and they are queried and destroyed while their events are queued.
pub fn every_qp_fails_and_is_destroyed_at_once() -> Outcome {
    // The two sides may both be on this adapter.
    let count = Device::get().limits()?.max_qp as u32 - 2;
    let (pd, cq) = (Pd::new()?, Cq::new(4 * count)?);
    let memory = Region::allocate(&pd, PAGE)?;
    let send = [Request::new(Op::Send, &[memory.sge(0, 8)])];
    let receives = Vec::from_iter((0..count).map(|_| Receive::new(&[])));
    Period::start().repeat(|| {
        let srq = Srq::new(&pd, count, 1)?;
        let setup = || QpSetup {
            srq: Some(&srq),
            ..QpSetup::small(&pd, &cq)
        };
        let qps = (0..count).map(|_| looped_qp(setup(), |pairing| pairing.min_rnr_timer = 0));
        let mut qps = qps.collect::<Outcome<VecDeque<_>>>()?;
        for qp in &qps {
            qp.post(&send)?;
        }
        // Wherever the driver has got to in the events, some QP ahead of it is then in a verb.
        let watched = Vec::from_iter((0..16).filter_map(|i| qps.remove(i * qps.len() / 16)));
        thread::scope(|scope| {
            for state in watched.iter().map(Qp::state_reader) {
                scope.spawn(move || {
                    let failed = || state().expect("querying a QP") == IBV_QPS_ERR;
                    let start = Instant::now();
                    while !failed() {
                        assert!(start.elapsed() < TIMEOUT, "a QP did not fail");
                    }
                });
            }
            srq.post(&receives)?;
            assert_ne!(cq.wait().status, IBV_WC_SUCCESS);
            qps.rotate_left(count as usize / 4);
            drop(qps);
            Ok(())
        })
    })
}

/// An IOVA that is one page off forces pages of 4 KiB, 65,536 for each region.
pub fn huge_registrations() -> Outcome {
    let (pd, buffer) = (Pd::new()?, Buffer::new(256 * MIB)?);
    let mut regions = VecDeque::new();
    Period::start().repeat(|| {
        let iova = buffer.address(PAGE);
        regions.push_front(Region::at(
            iova,
            &pd,
            &buffer,
            0..buffer.size(),
            ALL_RIGHTS,
        )?);
        regions.truncate(16);
        Ok(())
    })
}

/// Many QPs have minutes of copying queued, and are destroyed in the middle of it.
pub fn huge_messages() -> Outcome {
    const BYTES: usize = 32 * MIB;
    let (pd, cq) = (Pd::new()?, Cq::new(1)?);
    let memory = Region::allocate(&pd, 2 * BYTES)?;
    let write = || Request::new(Op::Write(memory.remote(BYTES)), &[memory.sge(0, BYTES)]);
    let writes = Vec::from_iter((0..64).map(|_| write().unsignalled()));
    let qps = (0..256).map(|_| {
        let mut setup = QpSetup::small(&pd, &cq);
        setup.capacity.max_send_wr = writes.len() as u32;
        looped_qp(setup, |_| {})
    });
    let qps = qps.collect::<Outcome<Vec<_>>>()?;
    memory.write(0, b"copied");
    for qp in &qps {
        qp.post(&writes)?;
    }
    Period::start().repeat(|| {
        sleep(QUIET_TIME);
        Ok(())
    })?;
    memory.assert_holds(BYTES, b"copied");
    Ok(())
}

/// The adapter copies every waiting entry within the one command.
pub fn full_cq_is_resized() -> Outcome {
    let limits = Device::get().limits()?;
    let (pd, cq) = (Pd::new()?, Cq::new(limits.max_cqe as u32)?);
    let receives = Vec::from_iter((0..limits.max_qp_wr).map(|_| Receive::new(&[])));
    let qps = (0..limits.max_cqe / limits.max_qp_wr).map(|_| {
        let mut setup = QpSetup::small(&pd, &cq);
        setup.capacity.max_recv_wr = receives.len() as u32;
        let qp = Qp::in_init(setup)?;
        qp.post_receives(&receives)?;
        qp.move_to(IBV_QPS_ERR)?;
        Ok(qp)
    });
    let _qps = qps.collect::<Outcome<Vec<_>>>()?;
    Period::start().repeat(|| Ok(cq.resize(cq.entries())?))?;
    assert_eq!(cq.wait().status, IBV_WC_WR_FLUSH_ERR);
    Ok(())
}

/// Both completion events, from more CQs than a vector's ring has slots, and asynchronous ones.
pub fn events_go_unread() -> Outcome {
    let pd = Pd::new()?;
    let cqs = (0..300).map(|_| Cq::new(1)).collect::<Result<Vec<_>>>()?;
    let qps = cqs
        .iter()
        .map(|cq| looped_qp(QpSetup::small(&pd, cq), |_| {}));
    let qps = qps.collect::<Outcome<Vec<_>>>()?;
    let srq = Srq::new(&pd, 1, 1)?;
    let failing = Qp::in_init(QpSetup {
        srq: Some(&srq),
        ..QpSetup::small(&pd, &cqs[0])
    })?;
    let write = [Request::new(Op::Write(Remote::default()), &[])];
    Period::start().repeat(|| {
        for (qp, cq) in qps.iter().zip(&cqs) {
            cq.arm()?;
            qp.post(&write)?;
        }
        for _ in 0..10 {
            failing.move_to(IBV_QPS_ERR)?;
            failing.reset()?;
        }
        for cq in &cqs {
            assert_eq!(cq.wait().status, IBV_WC_SUCCESS);
        }
        Ok(())
    })?;
    assert!(Device::get().has_event(TIMEOUT) && cqs[0].notified(TIMEOUT));
    Ok(())
}

/// Each CQ takes several QPs down with it.
pub fn cqs_overrun() -> Outcome {
    let pd = Pd::new()?;
    let write = |_| Request::new(Op::Write(Remote::default()), &[]);
    let writes = Vec::from_iter((0..64).map(write));
    Period::start().repeat(|| {
        let cq = Cq::new(1)?;
        let qps = (0..8).map(|_| {
            let mut setup = QpSetup::small(&pd, &cq);
            setup.capacity.max_send_wr = writes.len() as u32;
            looped_qp(setup, |_| {})
        });
        let qps = qps.collect::<Outcome<Vec<_>>>()?;
        for qp in &qps {
            qp.post(&writes)?;
        }
        let overrun = cq.event(IBV_EVENT_CQ_ERR);
        while Device::get().event(TIMEOUT).expect("CQ_ERR") != overrun {}
        Ok(())
    })
}

/// SENDs retry with the shortest RNR timer, and flushes wait for a CQ that nobody polls.
pub fn requests_wait_for_ever() -> Outcome {
    let (pd, idle, full) = (Pd::new()?, Cq::new(1)?, Cq::new(1)?);
    let mut qps = Vec::new();
    for _ in 0..500 {
        let sender = looped_qp(QpSetup::small(&pd, &idle), |pairing| {
            pairing.min_rnr_timer = 1
        })?;
        let failed = Qp::in_init(QpSetup::small(&pd, &full))?;
        failed.move_to(IBV_QPS_ERR)?;
        qps.push((sender, failed));
    }
    for (sender, failed) in &qps {
        sender.post(&[Request::new(Op::Send, &[])])?;
        failed.post_receives(&[Receive::new(&[])])?;
    }
    Period::start().repeat(|| {
        sleep(QUIET_TIME);
        Ok(())
    })?;
    assert_eq!(idle.poll(1), []);
    assert_eq!(full.wait().status, IBV_WC_WR_FLUSH_ERR);
    Ok(())
}
