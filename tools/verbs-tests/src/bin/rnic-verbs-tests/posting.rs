// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What posting refuses, and what a refusal leaves behind.

use crate::prelude::*;
use std::os::unix::process::ExitStatusExt;

tests! {
    both: [
        send_queue_takes_its_depth_and_no_more,
        queues_run_past_index_65536,
        refusal_posts_only_the_requests_before_it,
        refused_batch_posts_nothing,
        aborted_batch_posts_nothing,
        aborted_batch_spares_the_request_of_another_thread,
        posting_and_polling_may_nest,
        inline_batch_may_have_more_pieces_than_a_list,
    ],
    alone: [
        receive_queue_takes_its_depth_and_no_more,
        receive_with_too_many_pieces_is_refused,
        send_before_connecting_is_refused,
        data_path_makes_no_system_call,
    ],
}

fn empty_writes(c: &Connection, count: usize) -> Vec<Request> {
    (0..count)
        .map(|_| Request::new(Op::Write(c.remote), &[]))
        .collect()
}

fn send_queue_takes_its_depth_and_no_more(side: &Side) -> Outcome {
    for asked in [1, 5, 64] {
        let setup = Setup::with(|s| s.send_cq = Cq::new(128).ok()).depth(asked);
        let c = side.connect(&setup)?;
        let depth = c.qp.granted.max_send_wr as usize;
        assert!(depth >= asked as usize);
        for _ in 0..2 {
            let requests = empty_writes(&c, depth + 1);
            assert_eq!(c.qp.post(&requests), PostError::at(depth, ENOMEM));
            assert_eq!(c.qp.post(&requests[depth..]), PostError::at(0, ENOMEM));
            c.all_complete(&requests[..depth]);
        }
    }
    Ok(())
}

fn receive_queue_takes_its_depth_and_no_more() -> Outcome {
    for asked in [1, 5, 64] {
        let end = Endpoint::new(&Setup::default().depth(asked), None)?;
        let depth = end.qp.granted.max_recv_wr as usize;
        assert!(depth >= asked as usize);
        let receives: Vec<_> = (0..=depth).map(|_| Receive::new(&[])).collect();
        assert_eq!(
            end.qp.post_receives(&receives),
            PostError::at(depth, ENOMEM)
        );
        end.qp.move_to(IBV_QPS_ERR)?;
        end.all_flushed(&receives[..depth]);
        end.all_flushed(&[end.receive(&[])]);
    }
    Ok(())
}

fn queues_run_past_index_65536(side: &Side) -> Outcome {
    const BATCH: usize = 1000;
    let c = side.connect(&Setup::default().depth(BATCH as u32))?;
    for round in 0..67 {
        let piece = [c.memory.sge(0, round)];
        if side.active {
            c.all_complete(&c.start_many(BATCH, |_| Request::new(Op::Send, &piece)));
        } else {
            c.all_receive(&c.receive_many(BATCH, &piece), round);
        }
    }
    Ok(())
}

/// Requests that the QP cannot take.
fn invalid_requests(c: &Connection) -> [Request; 6] {
    let Capacity {
        max_send_sge,
        max_inline_data,
        ..
    } = c.qp.granted;
    let send = |lengths: &[usize]| {
        let list: Vec<_> = lengths.iter().map(|&n| c.memory.sge(0, n)).collect();
        Request::new(Op::Send, &list)
    };
    [
        send(&vec![1; max_send_sge as usize + 1]),
        send(&[max_inline_data as usize + 1]).with(IBV_SEND_INLINE),
        send(&[max_inline_data as usize, 1]).with(IBV_SEND_INLINE),
        // In 32 bits these add up to 1.
        send(&[0xffff_ffff, 2]).with(IBV_SEND_INLINE),
        send(&[0xffff_ffff, 2]),
        // One byte more than a message can have.
        send(&[1 << 31, 1]),
    ]
}

fn refusal_posts_only_the_requests_before_it(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let inline_read = Request::new(Op::Read(c.remote), &[c.memory.sge(0, 8)]).with(IBV_SEND_INLINE);
    for invalid in invalid_requests(&c).into_iter().chain([inline_read]) {
        let mut requests = empty_writes(&c, 3);
        requests[1] = invalid;
        assert_eq!(c.qp.post(&requests), PostError::at(1, EINVAL));
        c.completes(&requests[0]);
    }
    c.ping_pong();
    Ok(())
}

fn refused_batch_posts_nothing(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.extended = true))?;
    let refusal = |requests: &[Request]| c.qp.post(requests).map_err(|refusal| refusal.errno);
    for invalid in invalid_requests(&c) {
        let mut requests = empty_writes(&c, 3);
        requests[1] = invalid;
        assert_eq!(refusal(&requests), Err(EINVAL));
    }
    let depth = c.qp.granted.max_send_wr as usize;
    let requests = empty_writes(&c, depth + 1);
    assert_eq!(refusal(&requests), Err(ENOMEM));
    c.qp.post(&requests[1..])?;
    c.all_complete(&requests[1..]);
    Ok(())
}

fn aborted_batch_posts_nothing(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.extended = true))?;
    let send = || Request::new(Op::Send, &[c.memory.sge(0, 1)]);
    c.qp.batch(&[send(), send()]).abort();
    c.ping_pong();
    Ok(())
}

fn aborted_batch_spares_the_request_of_another_thread(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.extended = true))?;
    let batch = c.qp.batch(&empty_writes(&c, 2));
    let request = Request::new(Op::Read(c.remote), &[c.memory.sge(0, 9)]);
    c.qp.post_from_thread(&request, || {
        sleep(QUIET_TIME);
        batch.abort();
    })?;
    c.completes(&request);
    Ok(())
}

fn posting_and_polling_may_nest(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.extended = true))?;
    let requests = empty_writes(&c, 3);
    c.qp.post(&requests[..1])?;
    let batch = c.qp.batch(&requests[1..2]);
    c.completes(&requests[0]);
    batch.complete()?;
    let post_the_last = || {
        c.send_cq.arm().expect("arming");
        c.qp.post(&requests[2..]).expect("posting");
    };
    let wc = until("a completion", || {
        c.send_cq.poll_extended(1, post_the_last).pop()
    });
    assert_eq!(wc, c.send_wc(&requests[1], IBV_WC_SUCCESS));
    assert!(c.send_cq.notified(TIMEOUT));
    c.completes(&requests[2]);
    Ok(())
}

fn inline_batch_may_have_more_pieces_than_a_list(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.extended = true))?;
    let data = pattern(0, 3 * c.qp.granted.max_send_sge as usize);
    let list: Vec<_> = (0..data.len())
        .map(|i| c.memory.put(2 * i, &data[i..=i]))
        .collect();
    let receive = c.receive(&[c.memory.sge(PAGE, PAGE)]);
    c.completes(&c.post(Request::new(Op::Send, &list).with(IBV_SEND_INLINE)));
    c.receives(&receive, data.len());
    c.memory.assert_holds(PAGE, &data);
    Ok(())
}

fn receive_with_too_many_pieces_is_refused() -> Outcome {
    let end = Endpoint::new(&Setup::default(), None)?;
    let most = end.qp.granted.max_recv_sge as usize;
    let receives = [most, most + 1, 1].map(|n| Receive::new(&vec![end.memory.sge(0, 1); n]));
    assert_eq!(end.qp.post_receives(&receives), PostError::at(1, EINVAL));
    end.qp.move_to(IBV_QPS_ERR)?;
    end.all_flushed(&receives[..1]);
    end.all_flushed(&[end.receive(&[])]);
    Ok(())
}

fn send_before_connecting_is_refused() -> Outcome {
    let end = Endpoint::new(&Setup::default(), None)?;
    let requests = [Request::new(Op::Send, &[])];
    assert_eq!(end.qp.post(&requests), PostError::at(0, EINVAL));
    end.qp.move_to(IBV_QPS_ERR)?;
    end.ends_with(&end.start(Op::Send, &[]), IBV_WC_WR_FLUSH_ERR);
    Ok(())
}

fn data_path_makes_no_system_call() -> Outcome {
    let kinds = [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD];
    for &kind in &kinds[..if Device::is_roce() { 3 } else { 1 }] {
        for setup in Setup::with(|s| s.kind = kind).both_interfaces() {
            let end = Endpoint::looped(&setup)?;
            let gid = Device::get().gid(false)?;
            let to = (kind == IBV_QPT_UD).then(|| end.destination(gid, end.qp.number));
            let to = to.transpose()?;
            let child = Child::spawn(|| {
                forbid_system_calls();
                // After the pauses, the adapter needs its doorbell.
                for pause in [0, 0, 5, 0, 5] {
                    sleep(Duration::from_millis(pause));
                    end.recv_cq.arm()?;
                    end.receive_datagram(8);
                    let send = Request::new(Op::Send, &[end.memory.sge(PAGE, 8)]);
                    end.completes(&end.post(to.iter().fold(send, Request::to)));
                    assert_eq!(end.recv_cq.wait().status, IBV_WC_SUCCESS);
                }
                Ok(())
            })?;
            assert_eq!(child.wait().code(), Some(0), "type {kind}");
        }
    }
    let control = Child::spawn(|| {
        forbid_system_calls();
        Ok(Pd::new().map(drop)?)
    })?;
    assert_eq!(control.wait().signal(), Some(libc::SIGSYS));
    Ok(())
}
