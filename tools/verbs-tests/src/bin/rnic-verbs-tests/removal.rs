// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device goes while a process uses it.

use crate::prelude::*;
use std::{iter, mem};

tests! {
    both: [process_is_told_and_a_new_probe_works],
    alone: [],
}

/// Keeps writes in flight, for as long as they are taken, until rdma_cm has an event.
fn use_until_removed(side: &Side, parent: &Channel) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    let write = || [Request::new(Op::Write(c.remote), &[c.memory.sge(0, MIB)])];
    c.qp.post(&write())?;
    c.send_cq.wait();
    side.sync();
    parent.send([]);
    let first = until("the end of the connection", || {
        c.send_cq.poll(64);
        let _ = (c.qp.post(&write()), c.send_cq.arm());
        c.id().event(Duration::ZERO)
    });
    if side.active && side.link != Link::Local {
        assert_eq!(first.kind, RDMA_CM_EVENT_DISCONNECTED);
        c.abandon();
        return Ok(());
    }
    if first.kind != RDMA_CM_EVENT_DEVICE_REMOVAL {
        assert_eq!(first.kind, RDMA_CM_EVENT_DISCONNECTED);
        c.id().expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
    }
    let mut events = iter::from_fn(|| Device::get().event(TIMEOUT));
    assert!(events.any(|event| event.kind == IBV_EVENT_DEVICE_FATAL));

    // Removal has returned with this context still open, and there is a new device.
    parent.sync();
    assert_eq!(Pd::new().err(), Some(EIO));
    let _ = (c.qp.post(&write()), c.send_cq.poll(64));
    // The kernel has destroyed the objects, and the verbs that would do so fail.
    mem::forget((c, first));
    Ok(())
}

fn process_is_told_and_a_new_probe_works(side: &Side) -> Outcome {
    let (near, far) = Channel::pair()?;
    let user = Child::spawn(move || use_until_removed(side, &far))?;
    near.recv::<0>();
    if !side.active {
        Device::rebind()?;
        Device::wait_until_active();
    }
    side.sync();
    if !side.active || side.link == Link::Local {
        near.sync();
    }
    assert!(user.wait().success());
    side.connect(&Setup::default())?.ping_pong();
    Ok(())
}
