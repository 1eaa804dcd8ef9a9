// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fetch-and-add and compare-and-swap.

use crate::{faults, prelude::*};

tests! {
    both: [
        each_returns_the_old_value_and_leaves_the_new,
        result_needs_no_alignment,
        misaligned_target_is_an_invalid_request,
        result_must_have_room_for_eight_bytes,
        two_connections_never_draw_the_same_number,
    ],
    alone: [],
}

/// A value whose byte order shows.
const START: u64 = 0x0102_0304_ffff_ffff;

fn each_returns_the_old_value_and_leaves_the_new(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        let at = c.remote.at(8);
        c.memory.write(8, &START.to_ne_bytes());
        side.sync();
        let mut old = START;
        for (op, new) in [
            (Op::FetchAdd(at, 0), START),
            (Op::FetchAdd(at, 1), 0x0102_0305_0000_0000),
            (
                Op::CompareSwap(at, 0x0102_0305_0000_0001, 7),
                0x0102_0305_0000_0000,
            ),
            (
                Op::CompareSwap(at, 0x0002_0305_0000_0000, 7),
                0x0102_0305_0000_0000,
            ),
            (
                Op::CompareSwap(at, 0x0102_0305_0000_0000, u64::MAX - 1),
                u64::MAX - 1,
            ),
            (Op::FetchAdd(at, START), START - 2),
        ] {
            if side.active {
                c.run(op, &[c.memory.sge(8, 8)]);
            }
            side.sync();
            let value = if side.active { old } else { new };
            c.memory.assert_holds_only(&[(8, &value.to_ne_bytes())]);
            side.sync();
            old = new;
        }
    }
    Ok(())
}

fn result_needs_no_alignment(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let value = START.to_ne_bytes();
    c.memory.write(0, &value);
    side.sync();
    c.run(Op::FetchAdd(c.remote, 0), &[c.memory.sge(PAGE - 3, 8)]);
    c.memory
        .assert_holds_only(&[(0, &value), (PAGE - 3, &value)]);
    Ok(())
}

fn misaligned_target_is_an_invalid_request(side: &Side) -> Outcome {
    for offset in [1, 4, PAGE - 1] {
        let c = side.connect(&Setup::default())?;
        if side.active {
            let request = c.start(Op::FetchAdd(c.remote.at(offset), 1), &[c.memory.sge(0, 8)]);
            c.peer_refuses(&request, IBV_WC_REM_INV_REQ_ERR);
        }
        faults::assert_failed(&c);
        c.memory.assert_untouched();
    }
    Ok(())
}

fn result_must_have_room_for_eight_bytes(side: &Side) -> Outcome {
    for room in [0, 7] {
        let c = side.connect(&Setup::default())?;
        if side.active {
            let request = c.start(Op::FetchAdd(c.remote, 1), &[c.memory.sge(0, room)]);
            c.ends_with(&request, IBV_WC_LOC_LEN_ERR);
        }
        faults::assert_failed(&c);
        c.memory.assert_untouched();
    }
    Ok(())
}

fn two_connections_never_draw_the_same_number(side: &Side) -> Outcome {
    const EACH: usize = 64;
    let first = side.connect(&Setup::default())?;
    let second = side.connect(&Setup::with(|s| s.pd = Some(first.pd.clone())))?;
    first.memory.write(0, &[0; 8]);
    side.sync();
    if side.active {
        let started = [&first, &second].map(|c| {
            let draw = |i| Request::new(Op::FetchAdd(first.remote, 1), &[c.memory.sge(8 * i, 8)]);
            (c, c.start_many(EACH, draw))
        });
        let mut drawn = Vec::new();
        for (c, requests) in started {
            c.all_complete(&requests);
            drawn.extend((0..EACH).map(|i| usize::from_ne_bytes(c.memory.read(8 * i))));
        }
        drawn.sort_unstable();
        assert_eq!(drawn, Vec::from_iter(0..2 * EACH));
    }
    Ok(())
}
