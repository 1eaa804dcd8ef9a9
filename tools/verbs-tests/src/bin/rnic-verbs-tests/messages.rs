// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the bytes of a message come from and go to.

use crate::{faults, prelude::*};

tests! {
    both: [
        send_gathers_its_pieces,
        receive_fills_its_pieces_in_order,
        write_gathers_and_read_scatters,
        key_of_an_empty_piece_is_not_checked,
        inline_data_is_copied_when_posted,
        write_with_immediate_leaves_the_receive_untouched,
        immediate_counts_only_its_own_write,
        send_waits_for_a_late_receive,
        send_longer_than_the_receive_fails,
        passive_side_may_send_first,
        read_needs_only_local_write_in_its_sink,
        read_fails_cleanly_at_depth_zero,
    ],
    alone: [],
}

fn send_gathers_its_pieces(side: &Side) -> Outcome {
    let data = pattern(0, 108);
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        if side.active {
            let pieces = [
                (9000, &data[..1]),
                (PAGE - 50, &data[1..101]),
                (3, &data[101..]),
            ];
            c.run(Op::Send, &pieces.map(|(at, data)| c.memory.put(at, data)));
        } else {
            c.receives(&c.receive(&[c.memory.sge(5, 8192)]), 108);
            c.memory.assert_holds_only(&[(5, &data)]);
        }
    }
    Ok(())
}

fn receive_fills_its_pieces_in_order(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let data = pattern(0, 5000);
    if side.active {
        c.run(Op::Send, &[c.memory.put(0, &data)]);
    } else {
        let pieces = [(10000, 3), (100, 4500), (8000, 1000), (12000, 9)];
        c.receives(&c.receive(&pieces.map(|(at, n)| c.memory.sge(at, n))), 5000);
        let filled = [
            (100, &data[3..4503]),
            (8000, &data[4503..]),
            (10000, &data[..3]),
        ];
        c.memory.assert_holds_only(&filled);
    }
    Ok(())
}

fn write_gathers_and_read_scatters(side: &Side) -> Outcome {
    let sges = Device::get().limits()?.max_sge_rd as usize;
    let c = side.connect(&Setup::with(|s| s.capacity.max_send_sge = sges as u32))?;
    let data = pattern(0, 333 * sges);
    let pieces: Vec<_> = (1..).step_by(1001).zip(data.chunks(333)).collect();
    if side.active {
        let list: Vec<_> = pieces
            .iter()
            .map(|&(at, data)| c.memory.put(at, data))
            .collect();
        c.run(Op::Write(c.remote.at(7)), &list);
        c.memory.wipe();
        c.run(Op::Read(c.remote.at(7)), &list);
        c.memory.assert_holds_only(&pieces);
        side.sync();
    } else {
        side.sync();
        c.memory.assert_holds_only(&[(7, &data)]);
    }
    Ok(())
}

fn key_of_an_empty_piece_is_not_checked(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let empty = Remote::default().sge(0);
    if side.active {
        c.run(
            Op::Send,
            &[empty, c.memory.put(0, b"ab"), empty, c.memory.put(9, b"cd")],
        );
    } else {
        c.receives(
            &c.receive(&[c.memory.sge(0, 1), empty, c.memory.sge(1, 3)]),
            4,
        );
        c.memory.assert_holds_only(&[(0, b"abcd")]);
    }
    Ok(())
}

fn inline_data_is_copied_when_posted(side: &Side) -> Outcome {
    let data = pattern(0, 17);
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        if side.active {
            let pieces = [(0, &data[..3]), (100, &data[3..8]), (200, &data[8..])];
            // Inline data needs no key.
            let list = pieces.map(|(at, data)| Sge {
                lkey: 0,
                ..c.memory.put(at, data)
            });
            // The read cannot end before the first message is received, and it holds the second.
            let first = [c.start(Op::Send, &[]), c.start(Op::Read(c.remote), &[])];
            let second =
                c.post(Request::new(Op::Send, &list).with(IBV_SEND_INLINE | IBV_SEND_FENCE));
            c.memory.wipe();
            side.sync();
            c.all_complete(&first);
            c.completes(&second);
        } else {
            side.sync();
            c.receives(&c.receive(&[]), 0);
            c.receives(&c.receive(&[c.memory.sge(0, 100)]), 17);
            c.memory.assert_holds_only(&[(0, &data)]);
        }
    }
    Ok(())
}

fn write_with_immediate_leaves_the_receive_untouched(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let data = pattern(0, 5000);
    let op = Op::WriteImm(c.remote.at(PAGE), IMMEDIATE);
    if side.active {
        c.run(op, &[c.memory.put(0, &data)]);
    } else {
        c.receives_op(&c.receive(&[c.memory.sge(0, 16)]), &op, 5000);
        c.memory.assert_holds_only(&[(PAGE, &data)]);
    }
    Ok(())
}

fn immediate_counts_only_its_own_write(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    for op in [Op::WriteImm(c.remote, IMMEDIATE), Op::SendImm(IMMEDIATE)] {
        for size in [0, 7] {
            if side.active {
                c.run(Op::Write(c.remote), &[c.memory.sge(0, 1000)]);
                c.run(op.clone(), &[c.memory.sge(0, size)]);
            } else {
                c.receives_op(&c.receive(&[c.memory.sge(0, 16)]), &op, size);
            }
        }
    }
    Ok(())
}

fn send_waits_for_a_late_receive(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    for (op, size) in [
        (Op::Send, 9),
        (Op::Send, MIB),
        (Op::WriteImm(c.remote, IMMEDIATE), 9),
    ] {
        let data = pattern(size, size);
        if side.active {
            let request = c.start(op, &[c.memory.put(0, &data)]);
            sleep(QUIET_TIME);
            if side.link != Link::Tcp {
                c.assert_no_completion();
            }
            side.sync();
            c.completes(&request);
        } else {
            side.sync();
            c.receives_op(&c.receive(&[c.memory.sge(0, size)]), &op, size);
            c.memory.assert_holds_only(&[(0, &data)]);
            c.memory.wipe();
        }
        side.sync();
    }
    Ok(())
}

fn send_longer_than_the_receive_fails(side: &Side) -> Outcome {
    for room in [0, 100, 2 * PAGE] {
        let c = side.connect(&Setup::default())?;
        if side.active {
            let request = c.start(Op::Send, &[c.memory.put(0, &pattern(0, room + 1))]);
            c.peer_refuses(&request, IBV_WC_REM_INV_REQ_ERR);
        } else {
            c.receive_fails(&c.receive(&[c.memory.sge(0, room)]), IBV_WC_LOC_LEN_ERR);
            // What fits may have been placed.
            c.memory.write(0, &vec![0; room]);
            c.memory.assert_holds_only(&[(0, &vec![0; room])]);
        }
        faults::assert_failed(&c);
    }
    Ok(())
}

fn passive_side_may_send_first(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        c.receives(&c.receive(&[c.memory.sge(0, 100)]), 5);
        c.memory.assert_holds_only(&[(0, b"first")]);
    } else {
        c.run(Op::Send, &[c.memory.put(0, b"first")]);
    }
    Ok(())
}

fn read_needs_only_local_write_in_its_sink(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let data = pattern(0, 5000);
    if side.active {
        let sink = c.register(0..5000, IBV_ACCESS_LOCAL_WRITE)?;
        side.sync();
        c.run(Op::Read(c.remote), &[sink.sge(0, 5000)]);
        // Being the sink of a READ gives the peer no access to the region.
        side.send_remote(sink.remote(0));
        faults::assert_failed(&c);
        c.memory.assert_holds_only(&[(0, &data)]);
    } else {
        c.memory.write(0, &data);
        side.sync();
        let request = c.start(Op::Write(side.recv_remote()), &[c.memory.sge(1, 100)]);
        c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
        faults::assert_failed(&c);
    }
    Ok(())
}

fn read_fails_cleanly_at_depth_zero(side: &Side) -> Outcome {
    let ops: [fn(Remote) -> Op; 2] = [Op::Read, |at| Op::FetchAdd(at, 1)];
    for op in ops {
        let c = side.connect(&Setup::with(|s| (s.ird, s.ord) = (0, 0)))?;
        c.ping_pong();
        c.run(Op::Write(c.remote), &[]);
        side.sync();
        if side.active {
            let request = c.start(op(c.remote), &[c.memory.sge(0, 8)]);
            c.ends_with(&request, IBV_WC_LOC_QP_OP_ERR);
        }
        faults::assert_failed(&c);
        c.memory.assert_untouched();
    }
    Ok(())
}
