// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What becomes of work when its QP fails, is reset or is destroyed.

use crate::{faults, prelude::*};

tests! {
    both: [
        pending_reads_are_flushed_in_order,
        work_posted_long_after_the_error_is_flushed,
        requests_behind_a_failed_one_are_flushed,
        destroying_a_qp_removes_only_its_completions,
    ],
    alone: [
        flushes_wait_for_room_in_the_cq,
        reset_discards_work_and_completions,
    ],
}

fn pending_reads_are_flushed_in_order(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        if side.active {
            // The peer posts no receive, so nothing gets past this.
            let send = c.start(Op::Send, &[]);
            if side.link == Link::Tcp {
                c.completes(&send);
            }
            let read = |_| Request::new(Op::Read(c.remote), &[c.memory.sge(0, 100)]).unsignalled();
            let reads = c.start_many(8, read);
            sleep(QUIET_TIME);
            c.qp.move_to(IBV_QPS_ERR)?;
            if side.link != Link::Tcp {
                c.ends_with(&send, IBV_WC_WR_FLUSH_ERR);
            }
            for read in &reads {
                c.ends_with(read, IBV_WC_WR_FLUSH_ERR);
            }
        }
        faults::assert_failed(&c);
        // The abort ended the peer's connection, and not its wait for a receive.
        assert_eq!(Device::get().event(Duration::ZERO), None);
    }
    Ok(())
}

fn work_posted_long_after_the_error_is_flushed(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        let window = Window::new(&c.pd, IBV_MW_TYPE_2)?;
        if side.active {
            c.qp.move_to(IBV_QPS_ERR)?;
        }
        c.ends();
        sleep(QUIET_TIME);
        let piece = [c.memory.sge(0, 8)];
        for (op, list) in [
            (Op::Send, &piece[..]),
            (Op::SendImm(IMMEDIATE), &piece),
            (Op::SendInv(window.key()), &piece),
            (Op::Write(c.remote), &piece),
            (Op::WriteImm(c.remote, IMMEDIATE), &piece),
            (Op::Read(c.remote), &piece),
            (Op::FetchAdd(c.remote, 1), &piece),
            (Op::CompareSwap(c.remote, 0, 1), &piece),
            (Op::Bind(Binding::new(&window, &c.memory, 0..8, 0)), &[]),
            (Op::Invalidate(window.key()), &[]),
        ] {
            let request = c.post(Request::new(op, list).unsignalled());
            c.ends_with(&request, IBV_WC_WR_FLUSH_ERR);
        }
        sleep(QUIET_TIME);
        c.all_flushed(&[c.receive(&piece)]);
        c.memory.assert_untouched();
    }
    Ok(())
}

fn requests_behind_a_failed_one_are_flushed(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        let write = |piece| Request::new(Op::Write(c.remote), &[piece]);
        let requests = [
            Request::new(Op::Read(c.remote), &[c.memory.sge(PAGE, PAGE)]),
            write(Remote::default().sge(8)),
            write(c.memory.put(0, b"too late")).unsignalled(),
            write(c.memory.sge(0, 8)),
        ];
        c.qp.post(&requests)?;
        c.completes(&requests[0]);
        c.ends_with(&requests[1], IBV_WC_LOC_PROT_ERR);
        c.ends_with(&requests[2], IBV_WC_WR_FLUSH_ERR);
        c.ends_with(&requests[3], IBV_WC_WR_FLUSH_ERR);
        c.memory.wipe();
    }
    faults::assert_failed(&c);
    c.memory.assert_untouched();
    Ok(())
}

/// Makes QPs until one has this number. That can take long, so the other side hears of the progress.
fn qp_numbered(side: &Side, number: u32, setup: &Setup) -> Outcome<Endpoint> {
    let (end, mut others) = (Endpoint::new(setup, None)?, Vec::new());
    if end.qp.number == number {
        return Ok(end);
    }
    for made in 1..=Device::get().limits()?.max_qp {
        if made % 256 == 0 {
            side.send([made as u64]);
        }
        let qp = Qp::new(QpSetup::small(&end.pd, &end.recv_cq))?;
        if qp.number == number {
            qp.initialise()?;
            return Ok(Endpoint { qp, ..end });
        }
        // RoCE goes through all numbers, free or not.
        others.extend((!Device::is_roce()).then_some(qp));
    }
    panic!("QP number {number} was not used again")
}

fn destroying_a_qp_removes_only_its_completions(side: &Side) -> Outcome {
    let cq = Cq::new(64)?;
    let setup = Setup::with(|s| (s.send_cq, s.recv_cq) = (Some(cq.clone()), Some(cq.clone())));
    let setup = if side.active {
        setup.depth(8)
    } else {
        Setup::default()
    };
    let (kept, doomed) = (side.connect(&setup)?, side.connect(&setup)?);
    if !side.active {
        while side.recv() != [0] {}
        doomed.abandon();
        return Ok(());
    }
    let mut expected = Vec::new();
    for i in 0..8 {
        for c in [&doomed, &kept] {
            cq.arm()?;
            let request = c.start(Op::Write(c.remote), &[c.memory.sge(0, i)]);
            assert!(cq.notified(TIMEOUT));
            expected.push(c.send_wc(&request, IBV_WC_SUCCESS));
        }
    }
    let number = doomed.qp.number;
    expected.retain(|wc| wc.qp != number);
    doomed.abandon();

    let successor = qp_numbered(side, number, &setup)?;
    successor.qp.move_to(IBV_QPS_ERR)?;
    let receive = successor.receive(&[]);
    assert_eq!(cq.poll(expected.len()), expected);
    successor.all_flushed(&[receive]);
    side.send([0]);
    Ok(())
}

fn flushes_wait_for_room_in_the_cq() -> Outcome {
    let cq = Cq::new(1)?;
    let end = Endpoint::new(&Setup::with(|s| s.recv_cq = Some(cq)), None)?;
    let receives = end.receive_many(64, &[]);
    end.qp.move_to(IBV_QPS_ERR)?;
    assert_eq!(Device::get().event(QUIET_TIME), None);
    end.all_flushed(&receives);
    Ok(())
}

fn reset_discards_work_and_completions() -> Outcome {
    let end = Endpoint::new(&Setup::default(), None)?;
    for flushed_first in [false, true] {
        end.receive_many(64, &[]);
        if flushed_first {
            end.recv_cq.arm()?;
            end.qp.move_to(IBV_QPS_ERR)?;
            assert!(end.recv_cq.notified(TIMEOUT));
        }
        end.qp.move_to(IBV_QPS_RESET)?;
        end.assert_no_completion();
        end.qp.initialise()?;
    }
    let receives = end.receive_many(64, &[]);
    end.qp.move_to(IBV_QPS_ERR)?;
    end.all_flushed(&receives);
    Ok(())
}
