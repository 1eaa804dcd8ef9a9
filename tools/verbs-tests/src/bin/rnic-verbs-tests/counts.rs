// SPDX-License-Identifier: GPL-2.0 OR MIT

//! As many objects of each kind as the device advertises, and no more.

use crate::prelude::*;

tests! {
    both: [],
    alone: [contexts, pds, cqs, qps, srqs, regions, windows],
}

/// Makes `most` objects, sees one more refused, and then makes one in the place of another.
#[track_caller]
fn exhaust<T>(most: i32, make: impl Fn() -> Result<T>) -> Outcome {
    let mut objects: Vec<_> = (0..most).map_while(|_| make().ok()).collect();
    assert_eq!(objects.len(), most as usize);
    assert_eq!(make().err(), Some(ENOMEM));
    objects.swap_remove(0);
    make()?;
    Ok(())
}

/// Of the adapter's 256, one is the kernel's and one is open already.
fn contexts() -> Outcome {
    exhaust(254, || Device::get().open_again())
}

fn pds() -> Outcome {
    exhaust(Device::get().limits()?.max_pd, Pd::new)
}

fn cqs() -> Outcome {
    exhaust(Device::get().limits()?.max_cq, || Cq::without_channel(1))
}

fn qps() -> Outcome {
    let (pd, cq) = (Pd::new()?, Cq::new(1)?);
    exhaust(Device::get().limits()?.max_qp, || {
        Qp::new(QpSetup::small(&pd, &cq))
    })
}

fn srqs() -> Outcome {
    let pd = Pd::new()?;
    exhaust(Device::get().limits()?.max_srq, || Srq::new(&pd, 1, 1))
}

fn regions() -> Outcome {
    let (pd, buffer) = (Pd::new()?, Buffer::new(PAGE)?);
    exhaust(Device::get().limits()?.max_mr, || {
        Region::new(&pd, &buffer, 0..1, 0)
    })
}

fn windows() -> Outcome {
    let pd = Pd::new()?;
    exhaust(Device::get().limits()?.max_mw, || {
        Window::new(&pd, IBV_MW_TYPE_2)
    })
}
