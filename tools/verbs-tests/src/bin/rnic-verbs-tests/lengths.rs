// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `byte_len` of every kind of completion, through the classic and the extended interfaces.

use crate::prelude::*;

tests! {
    both: [
        send,
        send_with_immediate,
        send_with_invalidate,
        write,
        write_with_immediate,
        read,
        atomics_report_eight_bytes,
        bind_reports_the_window_and_invalidate_nothing,
        requests_without_pieces_report_zero,
        one_poll_gives_each_request_its_own_length,
    ],
    alone: [],
}

const SIZES: [usize; 7] = [0, 1, 13, 64, PAGE + 1, 70001, MIB + 3];
/// Where the data lies: from 7 bytes on it crosses a page.
const OFFSET: usize = PAGE - 6;

fn setups() -> [Setup; 2] {
    Setup::with(|s| s.bytes = MIB + 2 * PAGE).both_interfaces()
}

/// Moves `size` bytes from the active side to the passive one. `make` is given the place to write
/// to and a key to invalidate.
fn push(
    side: &Side,
    c: &Connection,
    make: fn(Remote, u32) -> Op,
    size: usize,
    flags: u32,
) -> Outcome {
    let data = pattern(size + flags as usize, size);
    if side.active {
        let [key] = side.recv();
        let op = make(c.remote.at(OFFSET), key as u32);
        let request = c.post(Request::new(op, &[c.memory.put(OFFSET, &data)]).with(flags));
        c.completes(&request);
        c.settle();
        side.sync();
        return Ok(());
    }
    let kind = make(Remote::default(), 0);
    let window =
        matches!(kind, Op::SendInv(_)).then(|| c.open_window(0..8, IBV_ACCESS_REMOTE_READ));
    let window = window.transpose()?;
    let key = window.as_ref().map_or(0, |(_, remote)| remote.key);
    let receive =
        (!matches!(kind, Op::Write(_))).then(|| c.receive(&[c.memory.sge(OFFSET, size + 100)]));
    side.send([key.into()]);
    side.sync();
    if let Some(receive) = receive {
        c.receives_op(&receive, &make(Remote::default(), key), size);
    }
    c.memory.assert_holds_only(&[(OFFSET, &data)]);
    c.memory.wipe();
    Ok(())
}

/// Runs [`push`] at every size, inline too where that fits, and solicited too.
fn push_all(side: &Side, make: fn(Remote, u32) -> Op) -> Outcome {
    for setup in setups() {
        let c = side.connect(&setup)?;
        for size in SIZES {
            push(side, &c, make, size, 0)?;
            if size <= c.qp.granted.max_inline_data as usize {
                push(side, &c, make, size, IBV_SEND_INLINE)?;
            }
        }
        push(side, &c, make, 13, IBV_SEND_SOLICITED | IBV_SEND_INLINE)?;
        push(side, &c, make, 70001, IBV_SEND_SOLICITED)?;
    }
    Ok(())
}

fn send(side: &Side) -> Outcome {
    push_all(side, |_, _| Op::Send)
}

fn send_with_immediate(side: &Side) -> Outcome {
    push_all(side, |_, _| Op::SendImm(IMMEDIATE))
}

fn send_with_invalidate(side: &Side) -> Outcome {
    push_all(side, |_, key| Op::SendInv(key))
}

fn write(side: &Side) -> Outcome {
    push_all(side, |to, _| Op::Write(to))
}

fn write_with_immediate(side: &Side) -> Outcome {
    push_all(side, |to, _| Op::WriteImm(to, IMMEDIATE))
}

fn read(side: &Side) -> Outcome {
    let data = pattern(0, MIB + 3);
    for setup in setups() {
        let c = side.connect(&setup)?;
        if !side.active {
            c.memory.write(OFFSET, &data);
            side.sync();
            continue;
        }
        side.sync();
        for size in SIZES {
            c.run(Op::Read(c.remote.at(OFFSET)), &[c.memory.sge(3, size)]);
            c.memory.assert_holds_only(&[(3, &data[..size])]);
            c.memory.wipe();
        }
    }
    Ok(())
}

/// Sees `request` succeed with this `byte_len`.
#[track_caller]
fn reports(c: &Connection, request: &Request, byte_len: usize) {
    let right = c.send_wc(request, IBV_WC_SUCCESS);
    assert_eq!(c.send_cq.wait(), Wc { byte_len, ..right });
}

fn atomics_report_eight_bytes(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        for op in [Op::FetchAdd(c.remote, 1), Op::CompareSwap(c.remote, 0, 1)] {
            reports(&c, &c.start(op, &[c.memory.sge(8, 8)]), 8);
        }
    }
    Ok(())
}

fn bind_reports_the_window_and_invalidate_nothing(side: &Side) -> Outcome {
    for setup in setups() {
        let c = side.connect(&setup)?;
        let first = Window::new(&c.pd, IBV_MW_TYPE_1)?;
        let second = Window::new(&c.pd, IBV_MW_TYPE_2)?;
        for size in SIZES {
            let part = OFFSET..OFFSET + size;
            let over =
                |window| Binding::new(window, &c.memory, part.clone(), IBV_ACCESS_REMOTE_READ);
            let request = Request::new(Op::Bind(over(&first)), &[]);
            c.qp.bind(&request)?;
            reports(&c, &request, size);
            // Only a type 1 window has a use for an empty bind.
            if size > 0 {
                let binding = over(&second);
                let key = binding.key;
                reports(&c, &c.start(Op::Bind(binding), &[]), size);
                reports(&c, &c.start(Op::Invalidate(key), &[]), 0);
            }
        }
    }
    Ok(())
}

fn requests_without_pieces_report_zero(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        // No byte is touched, so no key is needed.
        let nowhere = Remote::default();
        for op in [
            Op::Send,
            Op::SendImm(IMMEDIATE),
            Op::WriteImm(nowhere, IMMEDIATE),
        ] {
            let receive = c.receive(&[]);
            reports(&c, &c.start(op.clone(), &[]), 0);
            c.receives_op(&receive, &op, 0);
        }
        for op in [Op::Write(nowhere), Op::Read(nowhere)] {
            reports(&c, &c.start(op, &[]), 0);
        }
        c.memory.assert_untouched();
    }
    Ok(())
}

fn one_poll_gives_each_request_its_own_length(side: &Side) -> Outcome {
    for setup in setups() {
        let c = side.connect(&setup)?;
        if !side.active {
            let receives = c.receive_many(2, &[c.memory.sge(MIB, PAGE)]);
            c.receives(&receives[0], 13);
            c.receives(&receives[1], 0);
            side.sync();
            continue;
        }
        let requests = [
            Request::new(Op::Send, &[c.memory.sge(0, 13)]),
            Request::new(Op::Write(c.remote), &[c.memory.sge(0, 4097)]),
            Request::new(Op::Read(c.remote), &[c.memory.sge(8192, 70001)]),
            // Its arrival shows that the others have completed.
            Request::new(Op::Send, &[])
                .with(IBV_SEND_FENCE)
                .unsignalled(),
        ];
        c.qp.post(&requests)?;
        side.sync();
        sleep(QUIET_TIME);
        let polled = c.send_cq.poll(8);
        let lengths: Vec<_> = polled.iter().map(|wc| wc.byte_len).collect();
        assert_eq!(lengths, [13, 4097, 70001]);
        for (wc, request) in polled.iter().zip(&requests) {
            assert_eq!(*wc, c.send_wc(request, IBV_WC_SUCCESS));
        }
    }
    Ok(())
}
