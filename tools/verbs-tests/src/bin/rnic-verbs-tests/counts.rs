// SPDX-License-Identifier: GPL-2.0 OR MIT

//! As many objects of each kind, and bytes in a message, as the device advertises, and no more.

use crate::prelude::*;

tests! {
    both: [message_bytes],
    alone: [contexts, pds, cqs, qps, srqs, regions, windows],
}

pub mod roce {
    use super::exhaust;
    use crate::{
        prelude::*,
        roce::{
            paging::{FOR_WRITING, PAGED},
            Counter,
        },
    };

    tests! {
        both: [],
        alone: [address_handles, attachments, xrc_domains, paged_regions, resident_blocks],
    }

    /// Each counts as a PD.
    fn xrc_domains() -> Outcome {
        exhaust(Device::get().limits()?.max_pd - 1, || XrcDomain::open(None))
    }

    fn paged_regions() -> Outcome {
        let (pd, buffer) = (Pd::new()?, Buffer::new(PAGE)?);
        exhaust(8192, || Region::new(&pd, &buffer, 0..1, PAGED))
    }

    /// The region that has filled the adapter's page tables is the one that starts anew.
    fn resident_blocks() -> Outcome {
        const BLOCKS: usize = 16384;
        const BLOCK: usize = 64 * PAGE;
        let (pd, buffer) = (Pd::new()?, Buffer::untouched(BLOCKS * BLOCK)?);
        let register = || Region::new(&pd, &buffer, 0..buffer.size(), PAGED);
        let (small, large, invalidated) = (
            register()?,
            register()?,
            Counter::start("pages_invalidated"),
        );
        let fetch =
            |region: &Region, block| pd.prefetch(FOR_WRITING, true, region.sge(block * BLOCK, 1));
        fetch(&small, 0)?;
        (1..BLOCKS).try_for_each(|block| fetch(&large, block))?;
        assert_eq!(invalidated.gain(), 0);
        fetch(&small, 1)?;
        assert_eq!(invalidated.gain(), BLOCKS as u64 - 1);
        Ok(())
    }

    fn address_handles() -> Outcome {
        let (pd, path) = (Pd::new()?, path_to(Device::get().gid(false)?));
        exhaust(Device::get().limits()?.max_ah, || Ah::new(&pd, path))
    }

    /// Every group is full at once. They end with the process.
    fn attachments() -> Outcome {
        let limits = Device::get().limits()?;
        let (groups, members) = (limits.max_mcast_grp, limits.max_mcast_qp_attach);
        assert_eq!(limits.max_total_mcast_qp_attach, groups * members);
        for _ in 0..members {
            let end = Endpoint::for_datagrams(&Setup::default())?;
            (0..groups as u16).try_for_each(|number| end.qp.attach(group(false, number)))?;
            std::mem::forget(end);
        }
        Ok(())
    }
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

/// Each of the eight pieces is the same memory.
fn message_bytes(side: &Side) -> Outcome {
    const PIECE: usize = 256 * MIB;
    let c = side.connect(&Setup::with(|s| {
        s.bytes = PIECE + 1;
        (s.capacity.max_send_sge, s.capacity.max_recv_sge) = (8, 8);
    }))?;
    let (mut list, ending) = ([c.memory.sge(0, PIECE); 8], pattern(0, PAGE));
    if side.active {
        c.memory.write(PIECE - PAGE, &ending);
        side.sync();
        c.all_complete(&[c.start(Op::Send, &list)]);
        list[7] = c.memory.sge(0, PIECE + 1);
        assert!(c.qp.post(&[Request::new(Op::Send, &list)]).is_err());
    } else {
        let receive = c.receive(&list);
        side.sync();
        c.receives(&receive, 8 * PIECE);
        c.memory.assert_holds(PIECE - PAGE, &ending);
    }
    Ok(())
}

/// Of the adapter's 256, one is the kernel's and one is open already.
fn contexts() -> Outcome {
    exhaust(254, || Device::get().open_again())
}

/// On RoCE, the kernel has a PD and a CQ for QP 1.
fn kernels_share() -> i32 {
    Device::is_roce().into()
}

fn pds() -> Outcome {
    exhaust(Device::get().limits()?.max_pd - kernels_share(), Pd::new)
}

fn cqs() -> Outcome {
    exhaust(Device::get().limits()?.max_cq - kernels_share(), || {
        Cq::without_channel(1)
    })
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
