// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Regions that are paged on demand.

use super::Counter;
use crate::prelude::*;

tests! {
    both: [each_operation_meets_missing_pages, any_device_is_served, datagrams_wait_for_their_source],
    alone: [
        only_what_is_used_is_taken,
        prefetching_spares_the_faults,
        bad_prefetches_are_refused,
        bad_pages_fail_their_requests,
        windows_and_shared_receives_are_paged,
        what_cannot_be_paged_is_refused,
    ],
}

pub const PAGED: u32 = ALL_RIGHTS | IBV_ACCESS_ON_DEMAND;
const FOR_READING: u32 = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH;
pub const FOR_WRITING: u32 = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE;
const IF_PRESENT: u32 = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT;

/// A region that starts within a page, and has none yet.
fn paged(pd: &Pd, length: usize) -> Result<Region> {
    Region::new(pd, &Buffer::untouched(length)?, 8..length, PAGED)
}

fn each_operation_meets_missing_pages(side: &Side) -> Outcome {
    const SLOT: usize = 2 * MIB;
    let c = side.connect(&Setup::default())?;
    // Longer than one fault is.
    let (data, at) = (pattern(0, MIB + 5 * PAGE + 1), |slot| slot * SLOT + 104);
    for implicit in [false, true] {
        let region = match implicit {
            true => Region::implicit(&c.pd, &Buffer::untouched(4 * SLOT)?, ALL_RIGHTS)?,
            false => paged(&c.pd, 4 * SLOT)?,
        };
        let (source, faults) = (region.put(at(0), &data), Counter::start("page_faults"));
        let (head, tail) = (region.sge(at(1), 7), region.sge(at(1) + 7, SLOT / 4 * 3));
        let receive = (!side.active).then(|| c.receive(&[head, tail]));
        side.send_remote(region.remote(0));
        let remote = side.recv_remote();
        if let Some(receive) = receive {
            c.receives(&receive, data.len());
            side.sync();
            region.assert_holds(at(2), &data);
            region.assert_holds(at(3), &5u64.to_ne_bytes());
        } else {
            c.all_complete(&[
                c.start(Op::Read(remote.at(at(0))), &[region.sge(at(1), data.len())]),
                c.start(Op::FetchAdd(remote.at(at(3)), 5), &[region.sge(at(2), 8)]),
                c.start(Op::Send, &[source]),
                c.start(Op::Write(remote.at(at(2))), &[source]),
                c.start(Op::FetchAdd(remote.at(at(3)), 0), &[region.sge(at(3), 8)]),
            ]);
            side.sync();
            region.assert_holds(at(3), &5u64.to_ne_bytes());
        }
        region.assert_holds(at(1), &data);
        assert!(faults.gain() >= 4);
        side.sync();
    }
    Ok(())
}

/// The peer may be rxe, so this relies on no field of a completion but its status.
fn any_device_is_served(side: &Side) -> Outcome {
    const SLOT: usize = 32 * PAGE;
    let c = side.pair(&Setup::default(), 0)?;
    // rxe's own paging misplaces data: see Documentation/other-software.rst.
    let pages = Device::get().limits()?.vendor_id == 0x1af4;
    let rights = if pages { PAGED } else { ALL_RIGHTS } & !IBV_ACCESS_MW_BIND;
    let region = Region::new(&c.pd, &Buffer::untouched(5 * SLOT)?, 0..5 * SLOT, rights)?;
    side.send_remote(region.remote(0));
    let remote = side.recv_remote();
    for round in 0..3 {
        region.put(4 * SLOT, &[0; 8]);
        if pages {
            region.pages(0..5 * SLOT).discard()?;
        }
        let [ours, theirs] =
            [side.active, !side.active].map(|own| pattern(2 * round + usize::from(own), SLOT - 1));
        let source = region.put(0, &ours);
        c.receive(&[region.sge(SLOT, SLOT)]);
        side.sync();
        let requests = [
            Request::new(Op::Send, &[source]),
            Request::new(Op::Write(remote.at(2 * SLOT)), &[source]),
            Request::new(Op::Read(remote), &[region.sge(3 * SLOT, ours.len())]),
            Request::new(
                Op::FetchAdd(remote.at(4 * SLOT), 7),
                &[region.sge(4 * SLOT + PAGE, 8)],
            ),
        ];
        c.qp.post(&requests)?;
        assert_eq!(
            requests.map(|_| c.send_cq.wait_for_status()),
            [IBV_WC_SUCCESS; 4]
        );
        assert_eq!(c.recv_cq.wait_for_status(), IBV_WC_SUCCESS);
        side.sync();
        (1..4).for_each(|slot| region.assert_holds(slot * SLOT, &theirs));
        region.assert_holds(4 * SLOT, &7u64.to_ne_bytes());
    }
    Ok(())
}

fn datagrams_wait_for_their_source(side: &Side) -> Outcome {
    let (end, peer) = side.datagrams(&Setup::default())?;
    let (region, data) = (paged(&end.pd, 2 * PAGE)?, pattern(0, 500));
    let receive = end.receive_datagram(data.len());
    side.sync();
    end.completes(&end.post(Request::new(Op::Send, &[region.put(PAGE - 9, &data)]).to(&peer)));
    end.receives_from(&receive, peer.qp, &data);
    side.sync();
    Ok(())
}

fn only_what_is_used_is_taken() -> Outcome {
    let most = Device::get().limits()?.max_mr_size as usize;
    let end = Endpoint::looped(&Setup::default())?;
    let pinned = || {
        Ok::<_, std::io::Error>(
            std::fs::read_to_string("/proc/self/status")?
                .lines()
                .find(|line| line.starts_with("VmPin"))
                .map(String::from),
        )
    };
    let before = pinned()?;
    let region = Region::new(&end.pd, &Buffer::untouched(most)?, 0..most, PAGED)?;
    let (data, last) = (pattern(0, 3 * PAGE), most - 3 * PAGE);
    end.run(Op::Write(region.remote(last)), &[end.memory.put(0, &data)]);
    region.assert_holds(last, &data);
    assert_eq!(region.pages(most - 4 * MIB..most).resident()?, 3);
    assert_eq!(pinned()?, before);

    let invalidated = Counter::start("pages_invalidated");
    region.pages(0..most).discard()?;
    assert_eq!(invalidated.gain(), 3);
    end.run(
        Op::Read(region.remote(last)),
        &[end.memory.sge(0, data.len())],
    );
    end.memory.assert_holds(0, &[0; 3 * PAGE]);
    Ok(())
}

fn prefetching_spares_the_faults() -> Outcome {
    let end = Endpoint::looped(&Setup::with(|s| s.bytes = MIB))?;
    let (all, bytes) = (0..MIB, MIB - 8);
    // Whether the process has written the pages, and whether a read and a write then fault.
    for (advice, written, faults) in [
        (FOR_WRITING, false, [false, false]),
        (FOR_READING, false, [false, true]),
        (IF_PRESENT, false, [true, true]),
        (IF_PRESENT, true, [false, false]),
    ] {
        for waits in [true, false] {
            let region = paged(&end.pd, MIB)?;
            if written {
                region.wipe();
            }
            end.pd.prefetch(advice, waits, region.sge(8, bytes))?;
            assert_eq!(region.pages(all.clone()).resident()? == 0, faults[0]);
            for (op, faults) in [Op::Read, Op::Write].into_iter().zip(faults) {
                let counter = Counter::start("page_faults");
                end.run(op(region.remote(8)), &[end.memory.sge(0, bytes)]);
                assert_eq!(counter.gain() > 0, faults, "advice {advice}");
            }
        }
    }
    Ok(())
}

fn bad_prefetches_are_refused() -> Outcome {
    let (pd, buffer) = (Pd::new()?, Buffer::untouched(2 * PAGE)?);
    let register = |rights| Region::new(&pd, &buffer, 8..2 * PAGE, rights);
    let (region, pinned, read_only) = (
        register(PAGED)?,
        register(0)?,
        register(IBV_ACCESS_ON_DEMAND)?,
    );
    let prefetch = |range| pd.prefetch(FOR_WRITING, true, range);
    assert_eq!(prefetch(region.sge(7, 2)), Err(EFAULT));
    assert_eq!(prefetch(region.sge(PAGE, PAGE + 1)), Err(EFAULT));
    assert_eq!(prefetch(pinned.sge(8, 1)), Err(ENOENT));
    assert_eq!(prefetch(read_only.sge(8, 1)), Err(EPERM));
    assert_eq!(
        Pd::new()?.prefetch(FOR_READING, false, region.sge(8, 1)),
        Err(ENOENT)
    );
    buffer.pages(PAGE..2 * PAGE).protect(libc::PROT_NONE)?;
    assert_eq!(prefetch(region.sge(PAGE, 1)), Err(EFAULT));
    assert_eq!(pd.prefetch(FOR_WRITING, false, region.sge(PAGE, 1)), Ok(()));
    Ok(())
}

/// The bad page is the second, and the adapter has had it before.
fn bad_pages_fail_their_requests() -> Outcome {
    type Case = (i32, fn(&Endpoint, &Region) -> Request, ibv_wc_status);
    const BYTES: usize = 2 * PAGE;
    let (none, read) = (libc::PROT_NONE, libc::PROT_READ);
    let cases: [Case; 6] = [
        (
            none,
            |e, r| e.start(Op::Write(e.memory.remote(0)), &[r.sge(8, BYTES)]),
            IBV_WC_LOC_PROT_ERR,
        ),
        (
            read,
            |e, r| e.start(Op::Read(e.memory.remote(0)), &[r.sge(8, BYTES)]),
            IBV_WC_LOC_PROT_ERR,
        ),
        (
            read,
            |e, r| e.start(Op::Write(r.remote(8)), &[e.memory.sge(0, BYTES)]),
            IBV_WC_REM_ACCESS_ERR,
        ),
        (
            none,
            |e, r| e.start(Op::Read(r.remote(8)), &[e.memory.sge(0, BYTES)]),
            IBV_WC_REM_ACCESS_ERR,
        ),
        (
            read,
            |e, r| e.start(Op::FetchAdd(r.remote(PAGE), 1), &[e.memory.sge(0, 8)]),
            IBV_WC_REM_ACCESS_ERR,
        ),
        (
            read,
            |e, r| e.start(Op::Read(r.remote(8)), &[e.memory.sge(0, BYTES)]),
            IBV_WC_SUCCESS,
        ),
    ];
    for (protection, start, status) in cases {
        let end = Endpoint::looped(&Setup::default())?;
        let region = paged(&end.pd, 3 * PAGE)?;
        end.pd.prefetch(FOR_WRITING, true, region.sge(8, BYTES))?;
        region.pages(PAGE..2 * PAGE).protect(protection)?;
        end.ends_with(&start(&end, &region), status);
        region.pages(PAGE..2 * PAGE).protect(read)?;
        region.assert_holds(PAGE, &[0; PAGE]);
    }

    let end = Endpoint::looped(&Setup::default())?;
    let everything = Region::implicit(&end.pd, &end.memory, ALL_RIGHTS)?;
    let nowhere = Remote {
        address: 8,
        ..everything.remote(0)
    };
    let receive = end.receive(&[nowhere.sge(8)]);
    end.ends_with(
        &end.start(Op::Send, &[end.memory.sge(0, 8)]),
        IBV_WC_REM_OP_ERR,
    );
    end.receive_fails(&receive, IBV_WC_LOC_PROT_ERR);
    Ok(())
}

fn windows_and_shared_receives_are_paged() -> Outcome {
    let pd = Pd::new()?;
    let (srq, region) = (Srq::new(&pd, 1, 1)?, paged(&pd, 8 * PAGE)?);
    let end = Endpoint::looped(&Setup::with(|s| {
        (s.pd, s.srq) = (Some(pd.clone()), Some(srq.clone()))
    }))?;
    let data = pattern(0, 2 * PAGE);
    let (source, receive) = (
        end.memory.put(0, &data),
        [Receive::new(&[region.sge(8, data.len())])],
    );
    srq.post(&receive)?;
    end.run(Op::Send, &[source]);
    end.receives(&receive[0], data.len());
    region.assert_holds(8, &data);

    let (window, start) = (Window::new(&pd, IBV_MW_TYPE_2)?, 4 * PAGE + 1);
    let binding = Binding::new(
        &window,
        &region,
        start..8 * PAGE,
        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED,
    );
    let key = binding.key;
    end.run(Op::Bind(binding), &[]);
    assert_eq!(region.refuse_destruction(), EBUSY);
    end.run(Op::Write(Remote { address: 2, key }), &[source]);
    region.assert_holds(start + 2, &data);
    Ok(())
}

fn what_cannot_be_paged_is_refused() -> Outcome {
    let (pd, most) = (Pd::new()?, Device::get().limits()?.max_mr_size as usize);
    let buffer = Buffer::untouched(most + PAGE)?;
    for length in [0, most + 1] {
        assert_eq!(
            Region::new(&pd, &buffer, 0..length, PAGED).err(),
            Some(EINVAL)
        );
    }
    let (mut region, mut pinned) = (paged(&pd, PAGE)?, Region::allocate(&pd, PAGE)?);
    assert_eq!(
        region.reregister(None, None, Some(ALL_RIGHTS)),
        Err(EOPNOTSUPP)
    );
    assert_eq!(pinned.reregister(None, None, Some(PAGED)), Err(EOPNOTSUPP));
    Ok(())
}
