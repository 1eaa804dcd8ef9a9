// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A process forks after it has opened the device. None of these has privilege.

use crate::{prelude::*, srq::Shared};
use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

tests! {
    both: [
        daemon_connects_a_qp_of_its_own,
    ],
    alone: [
        child_destroys_every_inherited_object,
        child_destroys_a_qp_whose_cq_the_parent_goes_on_using,
        child_destroys_a_qp_whose_cq_a_thread_was_polling,
        daemon_uses_inherited_queues,
        parent_and_child_post_through_one_context,
    ],
    iwarp: [child_connects_an_inherited_qp],
}

const LOCKED: usize = 8 * MIB;

#[track_caller]
fn succeeds(child: Child) {
    let status = child.wait();
    assert!(status.success(), "the child ended with {status}");
}

/// Has a child destroy `objects` after `first`. They are then gone for the parent too.
fn destroy_in_child<T>(objects: T, first: impl FnOnce()) -> Outcome<Child> {
    let mut objects = mem::ManuallyDrop::new(Some(objects));
    Ok(Child::spawn(|| {
        first();
        drop(objects.take());
        Ok(())
    })?)
}

/// Runs `body` in a process that is to call [`daemonise`], and waits for the daemon to finish.
fn run_daemon(body: impl FnOnce() -> Outcome) -> Outcome {
    let (starter, channel) = spawn_unprivileged(LOCKED, |parent| {
        body()?;
        parent.send([]);
        Ok(())
    })?;
    succeeds(starter);
    channel.recv::<0>();
    Ok(())
}

/// Checked writes into new memory, with pauses in which the adapter stops watching the QP.
fn write_with_pauses(end: &Endpoint, rounds: usize) -> Outcome {
    let memory = Region::allocate(&end.pd, PAGE)?;
    for round in 0..rounds {
        let data = pattern(round, 64);
        end.run(Op::Write(memory.remote(64)), &[memory.put(0, &data)]);
        memory.assert_holds(64, &data);
        sleep(Duration::from_millis(round as u64 % 4));
    }
    Ok(())
}

/// The child needs an id of its own: the kernel refuses it the use of its parent's event channel.
fn child_connects_an_inherited_qp(side: &Side) -> Outcome {
    become_unprivileged(LOCKED);
    let end = Endpoint::new(&Setup::default(), None)?;
    end.qp.initialise()?;
    let receive = end.receive(&[end.memory.sge(0, 8)]);
    let (near, far) = Channel::pair()?;
    let number = end.qp.number;
    let child = Child::spawn(move || {
        let id = side.pending_id(false)?;
        match side.active {
            true => id.connect_number(number)?,
            false => id.accept_number(number)?,
        }
        id.expect(RDMA_CM_EVENT_ESTABLISHED);
        far.send([]);
        far.recv::<0>();
        Ok(())
    })?;
    near.recv::<0>();
    end.run(Op::Send, &[end.memory.put(8, b"forked")]);
    end.receives(&receive, 6);
    end.memory.assert_holds(0, b"forked");
    side.sync();
    near.send([]);
    succeeds(child);
    Ok(())
}

fn daemon_connects_a_qp_of_its_own(side: &Side) -> Outcome {
    run_daemon(|| {
        let pd = Pd::new()?;
        daemonise();
        let c = side.connect(&Setup::with(|s| s.pd = Some(pd)))?;
        for _ in 0..20 {
            c.ping_pong();
        }
        Ok(())
    })
}

fn child_destroys_every_inherited_object() -> Outcome {
    become_unprivileged(LOCKED);
    let shared = Shared::new(8)?;
    let ends = [shared.setup(), Setup::default()].map(|setup| Endpoint::looped(&setup));
    let ends = ends.into_iter().collect::<Outcome<Vec<_>>>()?;
    shared.post(0..1)?;
    ends[1].receive(&[]);
    for end in &ends {
        end.run(Op::Send, &[]);
    }
    succeeds(destroy_in_child((ends, shared), || {})?);
    write_with_pauses(&Endpoint::looped(&Setup::default())?, 8)
}

/// The child's idea of the CQ's consumer index is out of date, and must not reach the adapter.
fn child_destroys_a_qp_whose_cq_the_parent_goes_on_using() -> Outcome {
    become_unprivileged(LOCKED);
    let cq = Cq::new(16)?;
    let setup = Setup::with(|s| s.send_cq = Some(cq.clone()));
    let (kept, doomed) = (Endpoint::looped(&setup)?, Endpoint::looped(&setup)?);
    let (near, far) = Channel::pair()?;
    let child = destroy_in_child(doomed, || far.sync())?;
    write_with_pauses(&kept, 10)?;
    near.sync();
    succeeds(child);
    let write = |_| Request::new(Op::Write(kept.memory.remote(0)), &[]);
    let writes = kept.start_many(cq.entries(), write);
    assert_eq!(Device::get().event(QUIET_TIME), None);
    kept.all_complete(&writes);
    Ok(())
}

/// The thread does not exist in the child, so a lock that it held is never released there.
fn child_destroys_a_qp_whose_cq_a_thread_was_polling() -> Outcome {
    become_unprivileged(LOCKED);
    let (pd, cq) = (Pd::new()?, Cq::new(1)?);
    let (poll, stop) = (cq.poller(), &AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(move || {
            while !stop.load(Relaxed) {
                assert_eq!(poll(), 0);
            }
        });
        let children = (0..12).map(|_| destroy_in_child(Qp::new(QpSetup::small(&pd, &cq))?, || {}));
        let children: Outcome<Vec<_>> = children.collect();
        stop.store(true, Relaxed);
        children.map(|children| children.into_iter().for_each(succeeds))
    })
}

fn daemon_uses_inherited_queues() -> Outcome {
    run_daemon(|| {
        let cq = Cq::new(4)?;
        let setup = Setup::with(|s| (s.send_cq, s.recv_cq) = (Some(cq.clone()), Some(cq.clone())));
        let (kept, doomed) = (Endpoint::looped(&setup)?, Endpoint::new(&setup, None)?);
        write_with_pauses(&kept, 3)?;
        doomed.receive_many(cq.entries(), &[]);
        cq.arm()?;
        doomed.qp.move_to(IBV_QPS_ERR)?;
        assert!(cq.notified(TIMEOUT));
        daemonise();
        drop(doomed);
        assert_eq!(cq.poll(4), []);
        write_with_pauses(&kept, 40)
    })
}

fn parent_and_child_post_through_one_context() -> Outcome {
    become_unprivileged(LOCKED);
    let own = Endpoint::looped(&Setup::default())?;
    write_with_pauses(&own, 4)?;
    let child = Child::spawn(|| write_with_pauses(&Endpoint::looped(&Setup::default())?, 200))?;
    write_with_pauses(&own, 200)?;
    succeeds(child);
    // A child that is killed while it posts must not silence the context.
    for _ in 0..4 {
        let _killed =
            Child::spawn(|| write_with_pauses(&Endpoint::looped(&Setup::default())?, usize::MAX))?;
        write_with_pauses(&own, 20)?;
    }
    write_with_pauses(&own, 20)
}
