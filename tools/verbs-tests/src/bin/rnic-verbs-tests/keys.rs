// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A key grants its own region, in its own PD, with its own rights, and nothing else.

use crate::{faults::*, prelude::*};

tests! {
    both: [
        key_zero_grants_nothing,
        key_never_issued_grants_nothing,
        key_with_a_wrong_low_byte_grants_nothing,
        key_of_another_pd_grants_nothing,
        key_of_another_process_grants_nothing,
        deregistered_key_grants_nothing,
        deregistered_key_does_not_open_the_next_region,
        byte_before_the_region_is_refused,
        byte_after_the_region_is_refused,
        range_that_wraps_is_refused,
        each_remote_right_is_needed,
        local_write_is_needed_only_to_write,
        fault_in_a_later_piece_sends_nothing,
    ],
    alone: [],
}

fn with_key(c: &Connection, change: impl Fn(u32) -> u32) -> Outcome<BadKey> {
    let Remote { address, key } = c.memory.remote(0);
    bad_key(
        Remote {
            address,
            key: change(key),
        },
        (),
    )
}

/// In the kernel's QPs, key 0 makes an address a bus address.
fn key_zero_grants_nothing(side: &Side) -> Outcome {
    refused_everywhere(side, |_| {
        bad_key(
            Remote {
                address: 0x1000,
                key: 0,
            },
            (),
        )
    })
}

fn key_never_issued_grants_nothing(side: &Side) -> Outcome {
    refused_everywhere(side, |c| with_key(c, |key| key | 0xffff_ff00))
}

fn key_with_a_wrong_low_byte_grants_nothing(side: &Side) -> Outcome {
    refused_everywhere(side, |c| with_key(c, |key| key ^ 1))
}

fn key_of_another_pd_grants_nothing(side: &Side) -> Outcome {
    refused_everywhere(side, |c| {
        let region = Region::new(&Pd::new()?, &c.memory, 0..PAGE, ALL_RIGHTS)?;
        bad_key(region.remote(0), region)
    })
}

fn key_of_another_process_grants_nothing(side: &Side) -> Outcome {
    let (near, far) = Channel::pair()?;
    let owner = Child::spawn(move || {
        let region = Region::allocate(&Pd::new()?, PAGE)?;
        far.send_remote(region.remote(0));
        far.sync();
        region.assert_untouched();
        Ok(())
    })?;
    let name = near.recv_remote();
    refused_everywhere(side, |_| bad_key(name, ()))?;
    near.sync();
    assert!(owner.wait().success());
    Ok(())
}

fn deregistered_key_grants_nothing(side: &Side) -> Outcome {
    refused_everywhere(side, |c| {
        bad_key(c.register(0..PAGE, ALL_RIGHTS)?.remote(0), ())
    })
}

fn deregistered_key_does_not_open_the_next_region(side: &Side) -> Outcome {
    refused_remotely(side, &[WRITE], |c| {
        let old = c.register(0..PAGE, ALL_RIGHTS)?.remote(0);
        let regions = (0..8).map(|_| c.register(0..PAGE, ALL_RIGHTS));
        bad_key(old, regions.collect::<Result<Vec<_>>>()?)
    })
}

fn part_of_memory(c: &Connection, part: std::ops::Range<usize>, rights: u32) -> Outcome<BadKey> {
    let region = c.register(part, rights)?;
    bad_key(region.remote(64), region)
}

fn byte_before_the_region_is_refused(side: &Side) -> Outcome {
    refused_everywhere(side, |c| part_of_memory(c, 65..128, ALL_RIGHTS))
}

fn byte_after_the_region_is_refused(side: &Side) -> Outcome {
    refused_everywhere(side, |c| part_of_memory(c, 0..71, ALL_RIGHTS))
}

fn range_that_wraps_is_refused(side: &Side) -> Outcome {
    let make_key = |c: &Connection| {
        let region = Region::at(0, &c.pd, &c.memory, 0..PAGE, ALL_RIGHTS)?;
        let address = u64::MAX - 3;
        bad_key(
            Remote {
                address,
                ..region.remote(0)
            },
            region,
        )
    };
    refused_remotely(side, &[WRITE, READ], make_key)?;
    refused_in_requests(side, &[WRITE, READ], make_key)
}

fn each_remote_right_is_needed(side: &Side) -> Outcome {
    for (op, right) in [
        (WRITE, IBV_ACCESS_REMOTE_WRITE),
        (|to| Op::WriteImm(to, IMMEDIATE), IBV_ACCESS_REMOTE_WRITE),
        (READ, IBV_ACCESS_REMOTE_READ),
        (ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
        (|at| Op::CompareSwap(at, 0, 1), IBV_ACCESS_REMOTE_ATOMIC),
    ] {
        refused_remotely(side, &[op], |c| {
            part_of_memory(c, 0..PAGE, ALL_RIGHTS & !right)
        })?;
    }
    Ok(())
}

fn local_write_is_needed_only_to_write(side: &Side) -> Outcome {
    let make_key = |c: &Connection| part_of_memory(c, 0..PAGE, IBV_ACCESS_REMOTE_READ);
    refused_in_requests(side, &[READ, ATOMIC], make_key)?;
    refused_in_receives(side, make_key)?;

    let c = side.connect(&Setup::default())?;
    let source = c.register(0..PAGE, 0)?;
    let receive = c.receive(&[c.memory.sge(PAGE, 8)]);
    c.run(Op::Send, &[source.put(0, b"readable")]);
    c.receives(&receive, 8);
    c.memory.assert_holds(PAGE, b"readable");
    Ok(())
}

fn fault_in_a_later_piece_sends_nothing(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    if side.active {
        let list = [c.memory.put(0, &pattern(0, MIB - 1)), c.memory.sge(MIB, 1)];
        c.ends_with(&c.start(Op::Write(c.remote), &list), IBV_WC_LOC_PROT_ERR);
        c.memory.wipe();
    }
    assert_failed(&c);
    c.memory.assert_untouched();
    Ok(())
}
