// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parent domains, with their allocators and thread domains.

use crate::prelude::*;
use std::{
    cell::RefCell,
    iter,
    rc::Rc,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

tests! {
    both: [rings_come_from_the_programs_allocator],
    alone: [
        an_allocator_may_decline_or_fail,
        domains_outlast_what_is_in_them,
        single_threaded_queues_take_no_lock,
        threads_share_a_qp_and_a_cq_outside_a_domain,
        another_thread_polls_for_a_thread_domain,
        qps_come_and_go_while_a_single_threaded_cq_is_polled,
    ],
}

/// The `resource_type` of each kind of ring.
const QP: u64 = 1;
const SRQ: u64 = 2;
const CQ: u64 = 3;

/// Lends buffers that are full of guard bytes, unless it has another answer.
#[derive(Default)]
struct Pool {
    answer: Option<fn(usize) -> usize>,
    lent: RefCell<Vec<(usize, u64, Buffer)>>,
}

impl Lender for Pool {
    fn lend(&self, size: usize, alignment: usize, resource: u64) -> usize {
        assert_eq!((size % PAGE, alignment), (0, PAGE));
        let buffer = Buffer::new(size + PAGE).expect("memory");
        let address = self.answer.unwrap_or(|own| own)(buffer.address(0) as usize);
        if ![0, usize::MAX].contains(&address) {
            self.lent.borrow_mut().push((address, resource, buffer));
        }
        address
    }

    fn take_back(&self, address: usize, resource: u64) {
        let mut lent = self.lent.borrow_mut();
        let index = lent
            .iter()
            .position(|own| (own.0, own.1) == (address, resource));
        lent.remove(index.expect("it was lent"));
    }
}

impl Pool {
    fn resources(&self) -> Vec<u64> {
        self.lent.borrow().iter().map(|own| own.1).collect()
    }
}

/// An endpoint whose QP and CQs are all in `parent`.
fn within(parent: &Pd) -> Result<Setup> {
    Ok(Setup {
        pd: Some(parent.clone()),
        send_cq: Some(Cq::in_domain(64, Some(parent))?),
        recv_cq: Some(Cq::in_domain(64, Some(parent))?),
        ..Setup::default()
    })
}

fn rings_come_from_the_programs_allocator(side: &Side) -> Outcome {
    let pool = Rc::new(Pool::default());
    let parent = Pd::new()?.lent_by(&pool)?;
    let (srq, c) = (Srq::new(&parent, 1, 1)?, side.pair(&within(&parent)?, 0)?);
    assert_eq!(pool.resources(), [SRQ, CQ, CQ, QP]);
    c.ping_pong();
    c.recv_cq.resize(1000)?;
    srq.resize(1000)?;
    assert_eq!(pool.resources(), [CQ, QP, CQ, SRQ]);
    c.ping_pong();
    drop((c, srq));
    assert_eq!(pool.resources(), []);
    Ok(())
}

fn an_allocator_may_decline_or_fail() -> Outcome {
    type Case = (fn(usize) -> usize, Option<Errno>);
    let cases: [Case; 3] = [
        (|_| usize::MAX, None),
        (|_| 0, Some(ENOMEM)),
        (|own| own + 64, Some(EINVAL)),
    ];
    for (answer, refusal) in cases {
        let pool = Rc::new(Pool {
            answer: Some(answer),
            ..Pool::default()
        });
        let (parent, cq) = (Pd::new()?.lent_by(&pool)?, Cq::new(1)?);
        assert_eq!(Cq::in_domain(1, Some(&parent)).err(), refusal);
        assert_eq!(Srq::new(&parent, 1, 1).err(), refusal);
        assert_eq!(Qp::new(QpSetup::small(&parent, &cq)).err(), refusal);
        assert_eq!(pool.resources(), []);
    }
    Ok(())
}

fn domains_outlast_what_is_in_them() -> Outcome {
    let (pd, td) = (Pd::new()?, ThreadDomain::new()?);
    let parent = pd.in_thread(&td)?;
    assert_eq!(
        [pd.refuse_destruction(), td.refuse_destruction()],
        [EBUSY; 2]
    );
    assert_eq!(parent.in_thread(&td).err(), Some(EINVAL));
    assert_eq!(Cq::in_domain(1, Some(&pd)).err(), Some(EINVAL));
    let cq = Cq::new(1)?;
    assert_eq!(
        Qp::new(QpSetup::small(&parent, &cq)).map(|_qp| parent.refuse_destruction()),
        Ok(EBUSY)
    );
    assert_eq!(
        Srq::new(&parent, 1, 1).map(|_srq| parent.refuse_destruction()),
        Ok(EBUSY)
    );
    assert_eq!(
        Cq::in_domain(1, Some(&parent)).map(|_cq| parent.refuse_destruction()),
        Ok(EBUSY)
    );
    Ok(())
}

/// A receive is posted and another completes. A send would also tell an adapter that sleeps.
fn single_threaded_queues_take_no_lock() -> Outcome {
    let count = |setup: &Setup| {
        let end = Endpoint::looped(setup)?;
        let first = end.receive(&[]);
        end.run(Op::Send, &[]);
        atomic_instructions(|| {
            end.receive(&[]);
            end.receives(&first, 0);
        })
    };
    let parent = Pd::new()?.in_thread(&ThreadDomain::new()?)?;
    let flagged = Setup {
        recv_cq: Some(Cq::in_domain(64, None)?),
        ..within(&parent)?
    };
    assert_eq!(count(&Setup::default())?, 0);
    thread::spawn(|| ()).join().expect("a second thread");
    assert_eq!(count(&Setup::default())?, 2);
    assert_eq!([count(&within(&parent)?)?, count(&flagged)?], [0, 0]);
    Ok(())
}

/// A lock that let two in would lose a request, or give a completion to both.
fn threads_share_a_qp_and_a_cq_outside_a_domain() -> Outcome {
    const THREADS: u64 = 4;
    const COUNT: u64 = 5000;
    let end = Endpoint::looped(&Setup::default())?;
    end.memory.write(0, &[0; 8]);
    let add = Op::FetchAdd(end.memory.remote(0), 1);
    let add = Request::new(add, &[end.memory.sge(8, 8)]);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            let (post, poll) = (end.qp.poster(&add), end.send_cq.poller());
            scope.spawn(move || {
                for _ in 0..COUNT {
                    post().expect("room for each thread's request");
                    until("a completion", || (poll() == 1).then_some(()));
                }
            });
        }
    });
    assert_eq!(u64::from_ne_bytes(end.memory.read(0)), THREADS * COUNT);
    assert_eq!(end.send_cq.poll(1), []);
    Ok(())
}

/// The CQ is not in the domain, so any thread may poll it. It is no deeper than the send queue.
fn another_thread_polls_for_a_thread_domain() -> Outcome {
    const COUNT: usize = 5000;
    let parent = Pd::new()?.in_thread(&ThreadDomain::new()?)?;
    let end = Endpoint::looped(&Setup::with(|s| s.pd = Some(parent.clone())))?;
    let poll = end.send_cq.poller();
    thread::scope(|scope| {
        scope.spawn(move || {
            (0..COUNT).for_each(|_| until("a completion", || (poll() == 1).then_some(())))
        });
        for _ in 0..COUNT {
            let write = [Request::new(Op::Write(end.memory.remote(0)), &[])];
            until("room in the queue", || end.qp.post(&write).ok());
        }
    });
    end.run(Op::Write(end.memory.remote(0)), &[]);
    Ok(())
}

fn qps_come_and_go_while_a_single_threaded_cq_is_polled() -> Outcome {
    let cq = Cq::in_domain(1024, None)?;
    let setup = Setup::with(|s| s.send_cq = Some(cq.clone()));
    let (poll, done) = (cq.poller(), AtomicBool::new(false));
    let polls = thread::scope(|scope| {
        let done = &done;
        let poller = scope.spawn(move || {
            let polls = iter::from_fn(|| (!done.load(Relaxed)).then(&poll));
            polls.inspect(|count| assert!(*count >= 0)).sum::<i32>()
        });
        let ends = (0..24).map(|_| {
            let end = Endpoint::looped(&setup)?;
            end.start_many(8, |_| Request::new(Op::Write(end.memory.remote(0)), &[]));
            Ok(end)
        });
        let made = ends.collect::<Outcome<Vec<_>>>().map(drop);
        done.store(true, Relaxed);
        made.map(|()| poller.join().expect("polling"))
    })?;
    assert!((1..=24 * 8).contains(&polls));
    assert_eq!(cq.poll(1), []);
    Ok(())
}
