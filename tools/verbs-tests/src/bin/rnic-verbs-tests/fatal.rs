// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A process that reads no asynchronous events learns from its CQs that the adapter is gone.

use crate::{prelude::*, srq::Shared};
use std::mem;

tests! {
    both: [],
    alone: [
        work_is_flushed_after_a_fatal_error,
        work_is_flushed_after_the_driver_is_unbound,
        sleeper_is_woken_by_a_fatal_error,
        polling_for_shared_receives_fails_after_a_fatal_error,
    ],
}

/// Runs `disrupt`, and waits for the device that takes the old one's place.
fn replace_device(disrupt: impl FnOnce() -> Outcome) -> Outcome {
    let before = Device::inode();
    disrupt()?;
    until("a new device", || {
        Device::inode().filter(|&now| Some(now) != before)
    });
    Device::wait_until_active();
    // Renaming waits until uverbs and rdma_cm have the device too.
    let name = Device::name();
    output_of("rdma", &["dev", "set", &name, "name", &name])?;
    Ok(())
}

fn fatal_error() -> Outcome {
    output_of("rnic-ctl", &["fatal"])?;
    Ok(())
}

fn work_is_flushed(disrupt: impl FnOnce() -> Outcome) -> Outcome {
    let mut pending = Vec::new();
    for setup in Setup::default().both_interfaces() {
        let (sender, receiver) = (Endpoint::looped(&setup)?, Endpoint::looped(&setup)?);
        sender.send_cq.arm()?;
        let done = sender.start(
            Op::Write(sender.memory.remote(8)),
            &[sender.memory.sge(0, 8)],
        );
        assert!(sender.send_cq.notified(TIMEOUT));
        // These wait for a receive, for ever.
        let sends = sender.start_many(3, |_| Request::new(Op::Send, &[]).unsignalled());
        let receives = receiver.receive_many(5, &[]);
        pending.push((sender, done, sends, receiver, receives));
    }
    replace_device(disrupt)?;
    for (sender, done, sends, receiver, receives) in &pending {
        sender.completes(done);
        for send in sends {
            sender.ends_with(send, IBV_WC_WR_FLUSH_ERR);
        }
        receiver.all_flushed(receives);
        sender.ends_with(&sender.start(Op::Send, &[]), IBV_WC_WR_FLUSH_ERR);
        receiver.all_flushed(&[receiver.receive(&[])]);
        sender.assert_no_completion();
        receiver.assert_no_completion();
    }
    // The kernel has destroyed the objects, and the verbs that would do so fail.
    mem::forget(pending);
    Ok(())
}

fn work_is_flushed_after_a_fatal_error() -> Outcome {
    work_is_flushed(fatal_error)
}

fn work_is_flushed_after_the_driver_is_unbound() -> Outcome {
    work_is_flushed(|| Ok(Device::rebind()?))
}

fn sleeper_is_woken_by_a_fatal_error() -> Outcome {
    let end = Endpoint::looped(&Setup::default())?;
    let receive = end.receive(&[]);
    end.recv_cq.arm()?;
    replace_device(|| {
        let sleeper = Child::spawn(|| {
            assert!(end.recv_cq.notified(TIMEOUT));
            end.all_flushed(std::slice::from_ref(&receive));
            Ok(())
        })?;
        fatal_error()?;
        assert!(sleeper.wait().success());
        Ok(())
    })?;
    mem::forget(end);
    Ok(())
}

/// A receive in an SRQ belongs to no QP yet, so it cannot be flushed.
fn polling_for_shared_receives_fails_after_a_fatal_error() -> Outcome {
    let shared = Shared::new(4)?;
    let end = Endpoint::looped(&shared.setup())?;
    let receives = shared.post(0..2)?;
    end.run(Op::Send, &[]);
    replace_device(fatal_error)?;
    end.receives(&receives[0], 0);
    assert_eq!(end.recv_cq.poller()(), -libc::EIO);
    mem::forget((end, shared));
    Ok(())
}
