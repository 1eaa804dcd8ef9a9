// SPDX-License-Identifier: GPL-2.0

//! Fast registration: which bytes a region covers, and bad lists.

use super::prelude::*;

tests!("regions":
    scattered_pages_are_one_range,
    start_offset_is_skipped,
    bounds_are_exact,
    registration_takes_effect_for_the_next_request,
    too_many_pages_change_nothing,
    gap_in_the_list_changes_nothing,
    registering_a_valid_key_changes_nothing,
);

const fn page(number: usize) -> usize {
    number * PAGE as usize
}

/// The longest list, with the pages in reverse order.
fn scattered_pages_are_one_range(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let region = Region::new(t.memory, PAGES)?;
    let place = |i: usize| page(PAGES as usize - 1 - i);
    let pages = chain(0..PAGES.into(), |i| piece(place(i as usize), PAGE))?;
    t.register(&qp, &region, &pages, ALL_RIGHTS)?;
    let peer = t.exchange(region.remote())?;
    let all = MEMORY as u32;
    t.requester(|| {
        t.fill(0, t.data(0, all))?;
        qp.completes(
            Work::new(1, Op::Write(peer), &[piece(0, all)]),
            IB_WC_RDMA_WRITE,
            all,
        )?;
        t.clear()?;
        qp.completes(
            Work::new(2, Op::Read(peer), &[piece(0, all)]),
            IB_WC_RDMA_READ,
            all,
        )?;
        t.holds(0, t.data(0, all))
    })?;
    t.responder(|| (0..pages.len()).try_for_each(|i| t.holds(place(i), t.data(page(i), PAGE))))
}

fn start_offset_is_skipped(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let region = Region::new(t.memory, 2)?;
    // Of the first entry's two pages only the second is left, so the list fits.
    equal(
        region.map(
            &[piece(page(8), 2 * PAGE), piece(page(3), 500)],
            PAGE + 1001,
        )?,
        2,
    )?;
    equal(region.length(), u64::from(PAGE - 1001 + 500))?;
    qp.completes(
        Work::new(1, Op::Register(&region, ALL_RIGHTS), &[]),
        IB_WC_REG_MR,
        0,
    )?;
    let peer = t.exchange(region.remote())?;
    t.reaches(&qp, peer, page(9) + 1001)?;
    t.reaches(&qp, peer.at(page(1) - 1001), page(3))?;
    t.denies(
        &qp,
        Op::Write(Remote {
            address: peer.address - 1,
            ..peer
        }),
    )
}

fn bounds_are_exact(t: &Test<'_>) -> Check {
    for op in [Op::Write, Op::Read] {
        let qp = t.connect()?;
        let region = Region::new(t.memory, 2)?;
        t.register(&qp, &region, &[piece(page(1) - 1, PROBE)], ALL_RIGHTS)?;
        let peer = t.exchange(region.remote())?;
        t.reaches(&qp, peer, page(1) - 1)?;
        t.denies(&qp, op(peer.at(1)))?;
    }
    Ok(())
}

/// No fence is needed between a registration, its use, its invalidation and the next one.
fn registration_takes_effect_for_the_next_request(t: &Test<'_>) -> Check {
    let qp = t.connect()?;
    let region = Region::new(t.memory, 1)?;
    t.responder(|| Ok(qp.receive(&[(1, &[piece(0, 99)]), (2, &[piece(99, 99)])])?))?;
    t.requester(|| {
        for round in 0..2 {
            let source = piece(page(round), 99);
            t.fill(page(round), t.data(99 * round, 99))?;
            equal(region.map(&[source], 0)?, 1)?;
            region.advance_key();
            qp.post(&[
                Work::new(1, Op::Register(&region, 0), &[]).unsignalled(),
                Work::new(2, Op::Send, &[source.under(region.key())]).unsignalled(),
                Work::new(3, Op::Invalidate(region.key()), &[]),
            ])?;
            qp.send_cq().yields(qp.done(3, IB_WC_LOCAL_INV, 0))?;
        }
        Ok(())
    })?;
    t.responder(|| {
        qp.received(1, 99)?;
        qp.received(2, 99)?;
        t.holds_only(0, t.data(0, 2 * 99))
    })
}

/// Of `list`, a region of two pages maps only `fit` entries, which is how `ib_map_mr_sg` reports
/// an error. The registration in force is untouched, and the region can be used again.
fn maps_short(t: &Test<'_>, list: &[Piece], fit: usize) -> Check {
    let qp = t.connect()?;
    let region = Region::new(t.memory, 2)?;
    t.register(&qp, &region, &[piece(page(20), 2 * PAGE)], ALL_RIGHTS)?;
    let peer = t.exchange(region.remote())?;
    let key = region.key();
    equal(region.map(list, 0)?, fit)?;
    t.reaches(&qp, peer.at(page(1)), page(21))?;
    qp.completes(Work::new(1, Op::Invalidate(key), &[]), IB_WC_LOCAL_INV, 0)?;
    t.register(&qp, &region, &[piece(page(30), 2 * PAGE)], ALL_RIGHTS)?;
    t.reaches(&qp, t.exchange(region.remote())?, page(30))
}

fn too_many_pages_change_nothing(t: &Test<'_>) -> Check {
    maps_short(t, &[1, 3, 5].map(|number| piece(page(number), PAGE)), 2)?;
    maps_short(t, &[piece(0, 3 * PAGE)], 0)
}

fn gap_in_the_list_changes_nothing(t: &Test<'_>) -> Check {
    maps_short(t, &[piece(0, PAGE - 1), piece(page(2), PAGE)], 1)?;
    maps_short(t, &[piece(0, PAGE), piece(page(2) + 1, 100)], 1)
}

/// The failure ends that QP. Another one shows that the old key, and only it, has the old page.
fn registering_a_valid_key_changes_nothing(t: &Test<'_>) -> Check {
    let (qp, other) = (t.connect()?, t.connect()?);
    let region = Region::new(t.memory, 1)?;
    t.register(&qp, &region, &[piece(page(1), PAGE)], ALL_RIGHTS)?;
    let old = t.exchange(region.remote())?;
    t.responder(|| {
        equal(region.map(&[piece(page(2), PAGE)], 0)?, 1)?;
        region.advance_key();
        let wc = qp.attempt(Work::new(1, Op::Register(&region, ALL_RIGHTS), &[]))?;
        wc.is(qp.failed(1, IB_WC_REG_MR, IB_WC_MW_BIND_ERR))
    })?;
    t.has_failed(&qp, !t.is_requester())?;
    let new = t.exchange(region.remote())?;
    t.reaches(&other, old, page(1))?;
    t.denies(&other, Op::Write(new))
}
