// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each of the kernel's allocations in each verb fails in turn, and nothing is left behind.
//!
//! This needs the fault injection of the debug kernel.

use crate::prelude::*;
use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::fs::FileExt},
};

tests! {
    both: [listener],
    alone: [context_and_pd, queues, regions_and_windows, other_memory, resizing],
}

pub mod roce {
    use super::fail_each;
    use crate::{
        prelude::*,
        roce::paging::{FOR_WRITING, PAGED},
    };

    tests! {
        both: [],
        alone: [paging, xrc],
    }

    fn paging() -> Outcome {
        let (pd, buffer) = (Pd::new()?, Buffer::new(MIB)?);
        fail_each(|| {
            let region = Region::new(&pd, &buffer, 0..MIB, PAGED)?;
            pd.prefetch(FOR_WRITING, true, region.sge(0, MIB))
        })
    }

    /// Not a target, for which ib_core leaks: see Documentation/other-software.rst.
    fn xrc() -> Outcome {
        let (domain, pd, cq) = (XrcDomain::open(None)?, Pd::new()?, Cq::new(1)?);
        fail_each(|| XrcDomain::open(None))?;
        fail_each(|| domain.srq(&pd, &cq, 100))
    }
}

/// Runs `verb` with its first allocation failing, then its second, until it makes no more.
#[track_caller]
fn fail_each<T>(mut verb: impl FnMut() -> Result<T>) -> Outcome {
    for (setting, value) in [
        ("failslab/ignore-gfp-wait", "N"),
        ("fail_page_alloc/ignore-gfp-wait", "N"),
        ("fail_page_alloc/min-order", "0"),
    ] {
        fs::write(format!("/sys/kernel/debug/{setting}"), value)?;
    }
    let countdown = File::options()
        .read(true)
        .write(true)
        .open("/proc/thread-self/fail-nth")?;
    let objects = Device::debugfs()?.join("objects");
    let before = fs::read_to_string(&objects)?;
    let mut refusals = 0;
    for nth in 1.. {
        let mut left = [0];
        countdown.write_at(nth.to_string().as_bytes(), 0)?;
        let outcome = verb();
        countdown.read_at(&mut left, 0)?;
        countdown.write_at(b"0", 0)?;
        let refusal = outcome.err();
        assert_eq!(fs::read_to_string(&objects)?, before, "allocation {nth}");
        if left != *b"0" {
            assert_eq!(refusal, None);
            break;
        }
        refusals += usize::from(refusal.is_some());
    }
    assert!(refusals > 0, "no allocation was made to fail");
    Ok(())
}

fn context_and_pd() -> Outcome {
    let device = Device::get();
    fail_each(|| device.open_again())?;
    fail_each(Pd::new)
}

fn queues() -> Outcome {
    let (pd, cq) = (Pd::new()?, Cq::new(1)?);
    fail_each(|| Cq::new(100))?;
    fail_each(|| Srq::new(&pd, 100, 1))?;
    fail_each(|| Qp::new(QpSetup::small(&pd, &cq)))
}

fn regions_and_windows() -> Outcome {
    let (pd, buffer) = (Pd::new()?, Buffer::new(MIB)?);
    let register = || Region::new(&pd, &buffer, 0..MIB, ALL_RIGHTS);
    fail_each(register)?;
    // Again, beside a region over the same pages.
    let mut region = register()?;
    fail_each(register)?;
    fail_each(|| region.reregister(None, Some(1..MIB), None))?;
    fail_each(|| Window::new(&pd, IBV_MW_TYPE_2))
}

fn other_memory() -> Outcome {
    let (pd, file) = (Pd::new()?, MemoryFile::new(MIB)?);
    fail_each(|| DeviceMemory::new(PAGE)?.register(&pd, 0..PAGE, 0))?;
    let (dmabuf, view) = (file.export()?, Buffer::of(&file, MIB)?);
    fail_each(|| Region::of_dmabuf(&pd, (dmabuf.as_fd(), &view), 0, 0..MIB, 0))
}

fn resizing() -> Outcome {
    let end = crate::notifying::flusher(&Cq::new(4)?)?;
    let receives = end.receive_many(2, &[]);
    fail_each(|| {
        end.recv_cq
            .resize(if end.recv_cq.entries() < 100 { 100 } else { 4 })
    })?;
    end.all_flushed(&receives);

    // A resize may succeed in spite of a failure, and an SRQ cannot shrink again.
    let srqs: Vec<_> = (0..64)
        .map(|_| Srq::new(&end.pd, 1, 1))
        .collect::<Result<_>>()?;
    let mut grown = 0;
    fail_each(|| srqs[grown].resize(2).map(|()| grown += 1))
}

fn listener(side: &Side) -> Outcome {
    if side.active {
        return Ok(());
    }
    Device::get();
    let address = (side.passive_address(false)?, 0).into();
    // librdmacm keeps a PD while it has an id on the device.
    let _first = Id::listening(address)?;
    fail_each(|| Id::listening(address))
}
