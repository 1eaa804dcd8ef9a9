// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order in which requests take effect and complete.

use crate::prelude::*;

tests! {
    both: [
        fence_holds_a_request_until_reads_have_ended,
        write_is_placed_before_the_next_message_arrives,
        read_sees_the_write_before_it,
        requests_complete_in_the_order_posted,
        unsignalled_requests_take_effect_silently,
        signal_all_overrides_the_request,
        reads_beyond_the_read_depth_wait_their_turn,
        reads_in_both_directions_do_not_deadlock,
    ],
    alone: [],
}

fn large() -> Setup {
    Setup::with(|s| s.bytes = 2 * MIB)
}

fn fence_holds_a_request_until_reads_have_ended(side: &Side) -> Outcome {
    let c = side.connect(&large())?;
    let data = pattern(0, MIB);
    if side.active {
        side.sync();
        let requests = [
            Request::new(Op::Read(c.remote), &[c.memory.sge(0, MIB)]),
            Request::new(Op::Send, &[c.memory.sge(MIB - 100, 100)]).with(IBV_SEND_FENCE),
        ];
        c.qp.post(&requests)?;
        c.all_complete(&requests);
    } else {
        c.memory.write(0, &data);
        let receive = c.receive(&[c.memory.sge(MIB, 100)]);
        side.sync();
        c.receives(&receive, 100);
        c.memory.assert_holds(MIB, &data[MIB - 100..]);
    }
    Ok(())
}

fn write_is_placed_before_the_next_message_arrives(side: &Side) -> Outcome {
    let c = side.connect(&large())?;
    let data = pattern(0, 2 * MIB);
    if side.active {
        let write = Request::new(Op::Write(c.remote), &[c.memory.put(0, &data)]);
        let requests = [write, Request::new(Op::Send, &[])];
        side.sync();
        c.qp.post(&requests)?;
        c.all_complete(&requests);
    } else {
        let receive = c.receive(&[]);
        side.sync();
        c.receives(&receive, 0);
        c.memory.assert_holds(2 * MIB - 8, &data[2 * MIB - 8..]);
        c.memory.assert_holds(0, &data);
    }
    Ok(())
}

fn read_sees_the_write_before_it(side: &Side) -> Outcome {
    let c = side.connect(&large())?;
    if side.active {
        let data = pattern(0, MIB);
        let requests = [
            Request::new(Op::Write(c.remote), &[c.memory.put(0, &data)]),
            Request::new(Op::Read(c.remote.at(MIB - 100)), &[c.memory.sge(MIB, 100)]),
        ];
        c.qp.post(&requests)?;
        c.all_complete(&requests);
        c.memory.assert_holds(MIB, &data[MIB - 100..]);
    }
    Ok(())
}

fn requests_complete_in_the_order_posted(side: &Side) -> Outcome {
    let c = side.connect(&large())?;
    let receives = c.receive_many(16, &[c.memory.sge(MIB, 1)]);
    let requests = c.start_many(64, |i| match i % 4 {
        0 => Request::new(Op::Read(c.remote), &[c.memory.sge(0, MIB / 4)]),
        1 => Request::new(Op::Send, &[c.memory.sge(0, 1)]),
        2 => Request::new(Op::FetchAdd(c.remote, 0), &[c.memory.sge(0, 8)]),
        _ => Request::new(Op::Write(c.remote), &[c.memory.sge(0, i)]),
    });
    c.all_complete(&requests);
    c.all_receive(&receives, 1);
    Ok(())
}

fn unsignalled_requests_take_effect_silently(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        let depth = c.qp.granted.max_send_wr as usize;
        // One completion frees the slots of all the requests before it, so each round fits.
        for round in (0..3).filter(|_| side.active) {
            let data = pattern(round, depth / 2);
            c.memory.write(0, &data);
            let requests = c.start_many(depth, |i| {
                let (at, sink) = (c.remote.at(i / 2), c.memory.sge(PAGE + i / 2, 1));
                let request = match i % 2 {
                    0 => Request::new(Op::Write(at), &[c.memory.sge(i / 2, 1)]),
                    _ => Request::new(Op::Read(at), &[sink]),
                };
                if i + 1 < depth {
                    request.unsignalled()
                } else {
                    request
                }
            });
            c.completes(&requests[depth - 1]);
            c.memory.assert_holds(PAGE, &data);
        }
    }
    Ok(())
}

fn signal_all_overrides_the_request(side: &Side) -> Outcome {
    for setup in Setup::with(|s| s.signal_all = true).both_interfaces() {
        let c = side.connect(&setup)?;
        let write = |i| Request::new(Op::Write(c.remote), &[c.memory.sge(0, i)]).unsignalled();
        c.all_complete(&c.start_many(3, write));
    }
    Ok(())
}

/// Reads the first half of the peer's memory into the second half of this side's, in 64 parts.
fn read_half(side: &Side, c: &Connection, reading: bool) {
    let half = c.memory.size() / 2;
    let part = half / 64;
    c.memory.write(0, &pattern(side.active.into(), half));
    side.sync();
    if reading {
        c.all_complete(&c.start_many(64, |i| {
            let sink = c.memory.sge(half + i * part, part);
            Request::new(Op::Read(c.remote.at(i * part)), &[sink])
        }));
        c.memory
            .assert_holds(half, &pattern((!side.active).into(), half));
    }
}

fn reads_beyond_the_read_depth_wait_their_turn(side: &Side) -> Outcome {
    for depth in [1, 3] {
        let c = side.connect(&Setup {
            ird: depth,
            ord: depth,
            ..large()
        })?;
        read_half(side, &c, side.active);
    }
    Ok(())
}

fn reads_in_both_directions_do_not_deadlock(side: &Side) -> Outcome {
    // More is asked for at once than the sockets of a TCP link can buffer.
    let c = side.connect(&Setup::with(|s| {
        (s.bytes, s.ird, s.ord) = (8 * MIB, 64, 64)
    }))?;
    read_half(side, &c, true);
    let sink = c.memory.sge(4 * MIB, 4 * MIB);
    side.sync();
    c.all_complete(&c.start_many(16, |_| Request::new(Op::Read(c.remote), &[sink])));
    Ok(())
}
