// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows of both types.

use crate::{faults::*, prelude::*};
use std::ops::Range;

tests! {
    both: [
        type_1_grants_its_range_until_bound_again,
        type_1_is_unbound_by_an_empty_bind,
        type_1_works_on_every_qp_of_its_pd,
        type_2_grants_its_range_until_invalidated,
        type_2_is_invalidated_by_a_send,
        type_2_works_only_on_the_qp_that_bound_it,
        type_2_must_be_invalidated_before_the_next_bind,
        type_2_cannot_be_bound_to_no_bytes,
        zero_based_window_counts_from_its_start,
        bind_takes_effect_before_the_next_request,
        window_grants_no_more_than_its_range,
        window_grants_no_more_than_its_rights,
        window_that_is_unbound_or_gone_grants_nothing,
        window_is_no_local_key,
        bind_needs_a_region_that_allows_it,
        bound_window_keeps_its_region,
        only_type_2_can_be_invalidated,
    ],
    alone: [],
}

const READ_WRITE: u32 = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

/// Binds a type 1 window, and returns the name of its first byte.
#[track_caller]
fn bind(c: &Connection, window: &Window, region: &Region, part: Range<usize>) -> Outcome<Remote> {
    let address = region.remote(part.start).address;
    let request = Request::new(
        Op::Bind(Binding::new(window, region, part, READ_WRITE)),
        &[],
    );
    c.qp.bind(&request)?;
    c.completes(&request);
    Ok(Remote {
        address,
        key: window.key(),
    })
}

fn type_1_grants_its_range_until_bound_again(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    // The window gives remote rights that its region does not have.
    let region = c.register(0..3 * PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)?;
    let window = Window::new(&c.pd, IBV_MW_TYPE_1)?;
    let old = bind(&c, &window, &region, 100..5100)?;
    granted(side, &c, old, &c.memory, 100, 5000);
    let new = bind(&c, &window, &region, 50..9050)?;
    granted(side, &c, new, &c.memory, 50, 9000);
    denied(side, &c, WRITE, old, 8);
    Ok(())
}

fn type_1_is_unbound_by_an_empty_bind(side: &Side) -> Outcome {
    refused_remotely(side, &[WRITE], |c| {
        let window = Window::new(&c.pd, IBV_MW_TYPE_1)?;
        let region = c.register(0..PAGE, ALL_RIGHTS)?;
        bind(c, &window, &region, 0..PAGE)?;
        // The region is free to go.
        bad_key(bind(c, &window, &region, 0..0)?, window)
    })
}

fn two_in_one_pd(side: &Side) -> Outcome<(Connection<'_>, Connection<'_>)> {
    let first = side.connect(&Setup::default())?;
    let second = side.connect(&Setup::with(|s| s.pd = Some(first.pd.clone())))?;
    Ok((first, second))
}

fn type_1_works_on_every_qp_of_its_pd(side: &Side) -> Outcome {
    let (first, second) = two_in_one_pd(side)?;
    let window = Window::new(&first.pd, IBV_MW_TYPE_1)?;
    let name = bind(&first, &window, &first.memory, 8..108)?;
    granted(side, &second, name, &first.memory, 8, 100);
    Ok(())
}

fn type_2_grants_its_range_until_invalidated(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        let (_window, name) = c.open_window(100..5100, READ_WRITE)?;
        granted(side, &c, name, &c.memory, 100, 5000);
        c.run(Op::Invalidate(name.key), &[]);
        side.sync();
        denied(side, &c, WRITE, name, 8);
    }
    Ok(())
}

fn type_2_is_invalidated_by_a_send(side: &Side) -> Outcome {
    for op in [WRITE, READ] {
        let c = side.connect(&Setup::default())?;
        let (_window, name) = c.open_window(0..100, READ_WRITE)?;
        granted(side, &c, name, &c.memory, 0, 100);
        let receive = c.receive(&[]);
        let [key] = side.swap([name.key.into()]);
        c.run(Op::SendInv(key as u32), &[]);
        c.receives_op(&receive, &Op::SendInv(name.key), 0);
        side.sync();
        denied(side, &c, op, name, 8);
    }
    Ok(())
}

fn type_2_works_only_on_the_qp_that_bound_it(side: &Side) -> Outcome {
    let (first, second) = two_in_one_pd(side)?;
    let (_window, name) = first.open_window(0..100, READ_WRITE)?;
    denied(side, &second, WRITE, name, 8);
    granted(side, &first, name, &first.memory, 0, 100);
    Ok(())
}

fn type_2_must_be_invalidated_before_the_next_bind(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let (window, old) = c.open_window(0..100, READ_WRITE)?;
    c.run(Op::Invalidate(old.key), &[]);
    let mut binding = Binding::new(&window, &c.memory, 200..300, READ_WRITE);
    binding.key ^= 0x80;
    let new = Remote {
        key: binding.key,
        ..old.at(200)
    };
    c.run(Op::Bind(binding.clone()), &[]);
    granted(side, &c, new, &c.memory, 200, 100);
    if side.active {
        binding.key ^= 0x40;
        c.ends_with(&c.start(Op::Bind(binding), &[]), IBV_WC_MW_BIND_ERR);
    }
    assert_failed(&c);
    Ok(())
}

fn type_2_cannot_be_bound_to_no_bytes(side: &Side) -> Outcome {
    for setup in Setup::default().both_interfaces() {
        let c = side.connect(&setup)?;
        if side.active {
            let window = Window::new(&c.pd, IBV_MW_TYPE_2)?;
            let binding = Binding::new(&window, &c.memory, 8..8, READ_WRITE);
            c.ends_with(&c.start(Op::Bind(binding), &[]), IBV_WC_MW_BIND_ERR);
        }
        assert_failed(&c);
    }
    Ok(())
}

fn zero_based_window_counts_from_its_start(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let (_window, name) = c.open_window(PAGE - 9..PAGE + 91, READ_WRITE | IBV_ACCESS_ZERO_BASED)?;
    granted(
        side,
        &c,
        Remote { address: 5, ..name },
        &c.memory,
        PAGE - 4,
        95,
    );
    denied(side, &c, WRITE, name, 8);
    Ok(())
}

fn bind_takes_effect_before_the_next_request(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        c.receives(&c.receive(&[c.memory.sge(0, 4)]), 4);
        let key = u32::from_ne_bytes(c.memory.read(0));
        c.run(Op::Read(Remote { key, ..c.remote }), &[c.memory.sge(8, 4)]);
        c.memory.assert_holds(8, &key.to_ne_bytes());
        side.sync();
    } else {
        let window = Window::new(&c.pd, IBV_MW_TYPE_2)?;
        let binding = Binding::new(&window, &c.memory, 0..4, READ_WRITE);
        let send = Request::new(Op::Send, &[c.memory.put(0, &binding.key.to_ne_bytes())]);
        let requests = [Request::new(Op::Bind(binding), &[]).unsignalled(), send];
        c.qp.post(&requests)?;
        c.completes(&requests[1]);
        side.sync();
    }
    Ok(())
}

/// A window over `part`, and the name of the 8 bytes from offset 64.
fn window_key(c: &Connection, part: Range<usize>, rights: u32) -> Outcome<BadKey> {
    let (window, Remote { key, .. }) = c.open_window(part, rights)?;
    bad_key(
        Remote {
            key,
            ..c.memory.remote(64)
        },
        window,
    )
}

fn window_grants_no_more_than_its_range(side: &Side) -> Outcome {
    refused_remotely(side, &[WRITE, READ], |c| window_key(c, 65..128, READ_WRITE))?;
    refused_remotely(side, &[WRITE, READ], |c| window_key(c, 0..71, READ_WRITE))
}

fn window_grants_no_more_than_its_rights(side: &Side) -> Outcome {
    refused_remotely(side, &[WRITE, ATOMIC], |c| {
        window_key(c, 0..PAGE, IBV_ACCESS_REMOTE_READ)
    })?;
    refused_remotely(side, &[READ], |c| {
        window_key(c, 0..PAGE, IBV_ACCESS_REMOTE_WRITE)
    })
}

fn window_that_is_unbound_or_gone_grants_nothing(side: &Side) -> Outcome {
    for kind in [IBV_MW_TYPE_1, IBV_MW_TYPE_2] {
        refused_remotely(side, &[READ], |c| {
            let window = Window::new(&c.pd, kind)?;
            bad_key(
                Remote {
                    key: window.key(),
                    ..c.memory.remote(0)
                },
                window,
            )
        })?;
    }
    refused_remotely(side, &[READ], |c| {
        bad_key(c.open_window(0..PAGE, READ_WRITE)?.1, ())
    })
}

fn window_is_no_local_key(side: &Side) -> Outcome {
    refused_in_requests(side, &[WRITE, READ], |c| window_key(c, 0..PAGE, READ_WRITE))
}

fn bind_needs_a_region_that_allows_it(side: &Side) -> Outcome {
    for (same_pd, part, rights) in [
        (true, 1..100, ALL_RIGHTS),
        (true, 0..99, ALL_RIGHTS),
        (true, 0..100, ALL_RIGHTS & !IBV_ACCESS_MW_BIND),
        (true, 0..100, IBV_ACCESS_MW_BIND),
        (false, 0..100, ALL_RIGHTS),
    ] {
        let c = side.connect(&Setup::default())?;
        if side.active {
            let pd = if same_pd { c.pd.clone() } else { Pd::new()? };
            let region = Region::new(&pd, &c.memory, part, rights)?;
            let window = Window::new(&pd, IBV_MW_TYPE_2)?;
            let binding = Binding::new(&window, &region, 0..100, READ_WRITE);
            c.ends_with(&c.start(Op::Bind(binding), &[]), IBV_WC_MW_BIND_ERR);
        }
        assert_failed(&c);
    }
    Ok(())
}

fn bound_window_keeps_its_region(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let mut region = c.register(0..PAGE, ALL_RIGHTS)?;
    let window = Window::new(&c.pd, IBV_MW_TYPE_1)?;
    let name = bind(&c, &window, &region, 0..100)?;
    assert_eq!(region.refuse_destruction(), EBUSY);
    assert_eq!(
        region.reregister(None, Some(PAGE..2 * PAGE), None),
        Err(EBUSY)
    );
    granted(side, &c, name, &c.memory, 0, 100);
    Ok(())
}

fn only_type_2_can_be_invalidated(side: &Side) -> Outcome {
    for (of_window, by_peer) in [(false, false), (false, true), (true, false), (true, true)] {
        let (first, second) = two_in_one_pd(side)?;
        let window = Window::new(&first.pd, IBV_MW_TYPE_1)?;
        let bound = bind(&first, &window, &first.memory, 0..100)?;
        let name = if of_window {
            bound
        } else {
            first.memory.remote(0)
        };
        let [theirs] = side.swap([name.key.into()]);
        match (side.active, by_peer) {
            (true, true) => {
                let request = second.start(Op::SendInv(theirs as u32), &[]);
                second.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
            }
            (false, true) => {
                second.receive(&[]);
                assert_ne!(second.recv_cq.wait().status, IBV_WC_SUCCESS);
            }
            (false, false) => {
                let request = second.start(Op::Invalidate(name.key), &[]);
                second.ends_with(&request, IBV_WC_LOC_PROT_ERR);
            }
            (true, false) => {}
        }
        assert_failed(&second);
        granted(side, &first, name, &first.memory, 0, 100);
    }
    Ok(())
}
