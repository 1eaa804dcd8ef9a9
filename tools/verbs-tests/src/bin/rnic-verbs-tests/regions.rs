// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a region lies in its pages, and how it changes.

use crate::{faults::*, prelude::*};
use std::ops::Range;

tests! {
    both: [
        two_bytes_astride_a_page_boundary,
        region_astride_a_huge_page_boundary,
        iova_names_the_first_byte,
        iova_that_is_not_aligned_as_its_huge_page,
        page_lists_of_many_lengths,
        reregistration_moves_a_region,
        reregistration_changes_the_rights,
        reregistration_changes_the_pd,
        deregistration_stops_writes_in_flight,
    ],
    alone: [bad_registrations_are_refused],
}

const HUGE: usize = 2 * MIB;

/// The region works as a whole, from the peer and in local lists, and not for one byte more.
fn check_extent(side: &Side, buffer: &Buffer, part: Range<usize>, iova: Option<u64>) -> Outcome {
    let (start, length) = (part.start, part.len());
    let iova = iova.unwrap_or(buffer.address(start));
    let c = side.connect(&Setup::with(|s| s.bytes = length + 1))?;
    let region = Region::at(iova, &c.pd, buffer, part, ALL_RIGHTS)?;
    granted(side, &c, region.remote(start), buffer, start, length);

    let data = pattern(1, length);
    if side.active {
        c.run(Op::Send, &[region.put(start, &data)]);
    } else {
        c.receives(&c.receive(&[region.sge(start, length)]), length);
    }
    buffer.assert_holds_only(&[(start, &data)]);
    buffer.wipe();

    denied(side, &c, WRITE, region.remote(start + length - 1), 2);
    buffer.assert_untouched();
    Ok(())
}

fn two_bytes_astride_a_page_boundary(side: &Side) -> Outcome {
    check_extent(side, &Buffer::new(2 * PAGE)?, PAGE - 1..PAGE + 1, None)
}

fn region_astride_a_huge_page_boundary(side: &Side) -> Outcome {
    let buffer = Buffer::huge(2 * HUGE)?;
    check_extent(side, &buffer, HUGE - 1..HUGE + 1, None)?;
    check_extent(side, &buffer, MIB + 5..HUGE + PAGE + 9, None)
}

fn iova_names_the_first_byte(side: &Side) -> Outcome {
    let buffer = Buffer::new(4 * PAGE)?;
    check_extent(side, &buffer, PAGE..3 * PAGE + 1, Some(0))?;
    check_extent(side, &buffer, 0x123..3 * PAGE, Some(0xfedc_ba98_7654_3123))
}

fn iova_that_is_not_aligned_as_its_huge_page(side: &Side) -> Outcome {
    let buffer = Buffer::huge(2 * HUGE)?;
    check_extent(
        side,
        &buffer,
        HUGE - 0x8ff0..HUGE + 0x9000,
        Some(0x7_0000_2010),
    )
}

/// A page list goes to the adapter in messages of 16 entries, then 124 each.
fn page_lists_of_many_lengths(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = 266 * PAGE))?;
    for pages in [15, 16, 17, 139, 140, 141, 264, 265] {
        // An IOVA one page away from the address forces 4 KiB pages.
        let (iova, length) = (c.memory.address(PAGE + 1), pages * PAGE - 2);
        let region = Region::at(iova, &c.pd, &c.memory, 1..1 + length, ALL_RIGHTS)?;
        granted(side, &c, region.remote(1), &c.memory, 1, length);
    }
    Ok(())
}

fn reregistration_moves_a_region(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    let mut region = c.register(0..PAGE, ALL_RIGHTS)?;
    let old = region.remote(0);
    granted(side, &c, old, &c.memory, 0, PAGE);
    region.reregister(None, Some(PAGE + 1..MIB), None)?;
    granted(
        side,
        &c,
        region.remote(PAGE + 1),
        &c.memory,
        PAGE + 1,
        MIB - PAGE - 1,
    );
    denied(side, &c, WRITE, old, 8);
    Ok(())
}

fn reregistration_changes_the_rights(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let mut region = c.register(0..PAGE, IBV_ACCESS_REMOTE_READ)?;
    region.reregister(None, None, Some(ALL_RIGHTS))?;
    granted(side, &c, region.remote(0), &c.memory, 0, PAGE);
    region.reregister(
        None,
        None,
        Some(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ),
    )?;
    denied(side, &c, WRITE, region.remote(0), 8);
    Ok(())
}

fn reregistration_changes_the_pd(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let other = Pd::new()?;
    let mut region = Region::new(&other, &c.memory, 0..PAGE, ALL_RIGHTS)?;
    region.reregister(Some(&c.pd), None, None)?;
    granted(side, &c, region.remote(0), &c.memory, 0, PAGE);
    region.reregister(Some(&other), None, None)?;
    denied(side, &c, READ, region.remote(0), 8);
    Ok(())
}

fn deregistration_stops_writes_in_flight(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    if side.active {
        c.memory.write(0, &vec![0; MIB]);
        crate::closing::stream_until_failure(&c, Op::Write(side.recv_remote()));
        assert_failed(&c);
    } else {
        let region = c.register(0..MIB, ALL_RIGHTS)?;
        side.send_remote(region.remote(0));
        until("the first write", || {
            (c.memory.read(0) == [0]).then_some(())
        });
        drop(region);
        c.memory.wipe();
        assert_failed(&c);
        c.memory.assert_untouched();
    }
    Ok(())
}

fn bad_registrations_are_refused() -> Outcome {
    let (pd, buffer) = (Pd::new()?, Buffer::new(2 * PAGE)?);
    let refusal = |iova, rights| Region::at(iova, &pd, &buffer, 0..2 * PAGE, rights).err();
    assert_eq!(refusal(0, IBV_ACCESS_REMOTE_WRITE), Some(EINVAL));
    assert_eq!(refusal(0, IBV_ACCESS_REMOTE_ATOMIC), Some(EINVAL));
    assert_eq!(refusal(1, ALL_RIGHTS), Some(EINVAL));
    assert_eq!(
        refusal(0u64.wrapping_sub(PAGE as u64), ALL_RIGHTS),
        Some(EINVAL)
    );
    let paging = (!Device::is_roce()).then_some(EOPNOTSUPP);
    assert_eq!(refusal(0, IBV_ACCESS_ON_DEMAND), paging);
    assert_eq!(refusal(0, ALL_RIGHTS), None);
    Ok(())
}
