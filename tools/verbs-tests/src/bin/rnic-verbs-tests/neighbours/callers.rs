// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Neighbours that crowd the command queue, or leave it in the middle of a verb.

use super::Period;
use crate::prelude::*;
use fastrand::Rng;
use std::{collections::VecDeque, sync::OnceLock, thread};

/// Each has a QP of its own, as calls on one QP would queue for its lock instead.
pub fn two_thousand_threads_call_verbs() -> Outcome {
    let (pd, cq) = (Pd::new()?, Cq::new(1)?);
    let qps = (0..2000).map(|_| Qp::in_init(QpSetup::small(&pd, &cq)));
    let qps = qps.collect::<Result<Vec<_>>>()?;
    let period = &OnceLock::<Period>::new();
    thread::scope(|scope| {
        let spawn = |qp| {
            let state = Qp::state_reader(qp);
            let query = move || {
                assert_eq!(state(), Ok(IBV_QPS_INIT));
                Ok(())
            };
            let thread = thread::Builder::new().stack_size(64 << 10);
            let caller = thread.spawn_scoped(scope, move || {
                while period.get().is_none() {
                    thread::park();
                }
                period.get_or_init(Period::start).repeat(query)
            });
            caller.expect("a thread")
        };
        let callers = Vec::from_iter(qps.iter().map(spawn));
        period.get_or_init(Period::start);
        callers.iter().for_each(|caller| caller.thread().unpark());
        (callers.into_iter())
            .try_for_each(|caller| caller.join().expect("a panic ends the process"))
    })
}

/// Starts a process in which more threads than the request ring has slots make, use and destroy
/// objects without end. It returns when they are at work.
fn busy_process() -> Outcome<Child> {
    let (near, far) = Channel::pair()?;
    let work = || -> Outcome {
        let end = Endpoint::looped(&Setup::default())?;
        end.start(
            Op::Write(end.memory.remote(PAGE)),
            &[end.memory.sge(0, PAGE)],
        );
        assert_eq!(end.qp.state(), IBV_QPS_RTS);
        Ok(())
    };
    let child = Child::spawn(move || {
        work()?;
        for _ in 0..40 {
            thread::spawn(move || loop {
                work().expect("the verbs succeed");
            });
        }
        far.send([]);
        loop {
            thread::park();
        }
    })?;
    near.recv::<0>();
    Ok(child)
}

#[track_caller]
fn kill(child: Child) {
    child.kill();
    assert_eq!(child.wait().code(), None, "it had ended by itself");
}

pub fn callers_are_killed_in_verbs() -> Outcome {
    let mut random = Rng::with_seed(2);
    Period::start().repeat(|| {
        let child = busy_process()?;
        sleep(Duration::from_millis(random.u64(..200)));
        kill(child);
        Ok(())
    })
}

/// One process stays stopped, as under a debugger, and another stops and goes.
pub fn callers_are_stopped_in_verbs() -> Outcome {
    let mut random = Rng::with_seed(3);
    let stopped = busy_process()?;
    sleep(QUIET_TIME);
    stopped.signal(libc::SIGSTOP);
    let interrupted = busy_process()?;
    Period::start().repeat(|| {
        for signal in [libc::SIGSTOP, libc::SIGCONT] {
            interrupted.signal(signal);
            sleep(Duration::from_millis(random.u64(..50)));
        }
        Ok(())
    })?;
    stopped.signal(libc::SIGCONT);
    sleep(QUIET_TIME);
    kill(interrupted);
    kill(stopped);
    Ok(())
}

/// Threads call their own listeners and wait for no outcome. Half of the listeners never answer.
pub fn connection_storm() -> Outcome {
    let address = Device::address(false);
    Device::get();
    let period = Period::start();
    let storm = move |answers: bool| {
        let (pd, cq) = (Pd::new()?, Cq::new(1)?);
        let listener = Id::listening((address, 0).into())?;
        let qp_for = |id: &Id| {
            Qp::new(QpSetup {
                id: Some(id),
                ..QpSetup::small(&pd, &cq)
            })
        };
        let mut recent = VecDeque::new();
        period.repeat(|| {
            let id = Id::towards(listener.local())?;
            recent.push_front(qp_for(&id)?);
            id.connect(&ConnParam::default())?;
            if let Some(request) = answers.then(|| listener.event(Duration::ZERO)).flatten() {
                recent.push_front(qp_for(&request.id)?);
                // The caller may have gone already.
                let _ = request.id.accept(&ConnParam::default());
            }
            recent.truncate(12);
            Ok(())
        })
    };
    let threads = Vec::from_iter((0..16).map(|i| thread::spawn(move || storm(i % 2 == 0))));
    (threads.into_iter()).try_for_each(|thread| thread.join().expect("a panic ends the process"))
}
