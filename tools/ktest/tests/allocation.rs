// SPDX-License-Identifier: GPL-2.0

//! Each allocation of each create verb fails in turn. What that leaks shows in the driver's
//! object counts and in kmemleak. Only a kernel with fault injection has these tests.

use super::prelude::*;

tests!("allocation": pd, cq, qp, srq, region, listener);

/// Fails the first allocation of `create`, then the second, until it runs to its end undisturbed.
fn fails_cleanly<T>(t: &Test<'_>, create: impl Fn() -> Result<T>) -> Check {
    t.requester(|| {
        let mut refusals = 0;
        for nth in 1..1000 {
            match failing_allocation(nth, &create) {
                (Ok(_), false) => return at_least(refusals, 1),
                (Err(error), false) => return Err(error.into()),
                // Some allocations have a fallback.
                (result, true) => refusals += u32::from(result.is_err()),
            }
        }
        Err(fail(fmt!("the allocations never end")))
    })
}

fn pd(t: &Test<'_>) -> Check {
    fails_cleanly(t, || Domain::new(t.device(), PAGE as usize))
}

fn cq(t: &Test<'_>) -> Check {
    fails_cleanly(t, || Cq::new(t.device(), 100, 0))
}

fn qp(t: &Test<'_>) -> Check {
    let cq = Cq::new(t.device(), 16, 0)?;
    let shape = Shape {
        send_cq: Some(&cq),
        recv_cq: Some(&cq),
        ..Shape::default()
    };
    fails_cleanly(t, || t.lone_qp(&shape))
}

fn srq(t: &Test<'_>) -> Check {
    let cq = Cq::new(t.device(), 16, 0)?;
    fails_cleanly(t, || Srq::new(t.memory, cq.clone(), 100))
}

fn region(t: &Test<'_>) -> Check {
    fails_cleanly(t, || Region::new(t.memory, PAGES))
}

fn listener(t: &Test<'_>) -> Check {
    fails_cleanly(t, || Id::listen((t.address(), 0).into()))
}
