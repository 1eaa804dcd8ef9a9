// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about PDs and regions.

use crate::driver::*;

/// The outcome of a peer's read of `target`, with the bytes that it got.
pub fn peer_reads(h: &mut Host, pd: u32, target: Sge) -> Result<Vec<u8>, Status> {
    let (a, b) = (h.qp(), h.qp_with(|request| with!(request, pd_id = pd)));
    h.connect(a, b);
    let sink = h.blank(target.length.get() as usize);
    let outcome = h.run(a, work_on(WrType::RDMA_READ, target), &[sink.whole()]);
    h.destroy(b);
    h.events();
    outcome.map(|_| sink.area.all())
}

pub const DENIED: Result<Vec<u8>, Status> = Err(Status::REMOTE_ACCESS_ERROR);

pub fn flags_of(h: &mut Host, stag: u32) -> MemFlags {
    MemFlags::from_wide(verb!(h, MrQuery, stag_index = stag).unwrap().flags).unwrap()
}

#[test]
fn a_pd_lasts_as_long_as_anything_in_it() {
    let mut h = Host::new();
    let dealloc = request!(h, PdDealloc, pd_id = PD);
    refused! { h, request!(h, PdAlloc, pd_id = PD); PD_IN_USE; }
    refused! { h, dealloc; INVALID_PD: pd_id = 2; }

    let makers: [fn(&mut Host) -> u32; 3] = [
        |h| h.blank(1).stag,
        |h| h.window(MemFlags::NONE),
        |h| h.fast_region(1, MemFlags::NONE),
    ];
    for make in makers {
        let stag = make(&mut h);
        refused! { h, dealloc; PD_IN_USE; }
        h.dealloc(stag).unwrap();
    }
    let qp = h.qp();
    refused! { h, dealloc; PD_IN_USE; }
    h.destroy(qp);
    let srq = h.srq(1);
    refused! { h, dealloc; PD_IN_USE; }
    verb!(h, SrqDestroy, srq_handle = srq).unwrap();
    h.call(dealloc).unwrap();
    refused! { h, dealloc; INVALID_PD; }
}

#[test]
fn a_region_is_described_and_freed() {
    let mut h = Host::new();
    let region = h.filled(5000);
    assert_eq!(region.stag & 0xff, 0x5a);
    let r = verb!(h, MrQuery, stag_index = region.stag ^ 0xff).unwrap();
    assert_eq!(
        (r.stag_key, r.pd_id.get(), r.pbl_depth.get()),
        (0x5a, PD, 2)
    );
    assert_eq!((r.va.get(), r.length.get()), (VA, 5000));
    assert_eq!(r.flags, (ALL_RIGHTS | MemFlags::STAG_VALID).wide());
    assert_eq!(peer_reads(&mut h, PD, region.whole()), Ok(pattern(5000)));

    h.dealloc(region.stag).unwrap();
    assert_eq!(h.dealloc(region.stag), Err(Status::INVALID_STAG_INDEX));
    assert_ne!(h.filled(5000).stag, region.stag);
    assert_eq!(peer_reads(&mut h, PD, region.whole()), DENIED);
}

#[test]
fn a_bad_registration_is_refused() {
    let mut h = Host::new();
    let good = h.registration(&[RAM, RAM + PAGE], 5000, ALL_RIGHTS);
    refused! { h, good;
        INVALID_PD: pd_id = 2;
        INVALID_LENGTH: pages.pbl_depth = 0;
        INVALID_LENGTH: pages.pbl_depth = 0, pages.length = 0, pages.addrs_length = 0;
        INVALID_LENGTH: pages.length = 8193;
        INVALID_LENGTH: extension.length_high = 1;
        PBL_TOO_BIG: pages.pbl_depth = u32::MAX;
        PBL_TOO_BIG: pages.addrs_length = 3;
        PBL_TOO_BIG: pages.addrs_length = u32::MAX;
        INVALID_PBE: pages.addrs_length = 0;
        INVALID_PBE: paddrs = addresses(&[RAM, RAM + 1]);
        INVALID_PAGE_SIZE: pages.pbe_size = 0;
        INVALID_PAGE_SIZE: pages.pbe_size = 4097;
        INVALID_FBO: pages.fbo = 4096;
        INVALID_VA: va = u64::MAX - 4998;
        INVALID_ACCESS_RIGHTS: flags = good.flags.without(MemFlags::LOCAL_WRITE);
        INVALID_ACCESS_RIGHTS: flags = good.flags | MemFlags::STAG_VALID;
        INVALID_ACCESS_RIGHTS: flags = good.flags | MemFlags::new(0x8000);
    }
    // Without EXTENDED, what follows the addresses is junk.
    let plain = with!(
        good,
        header.flags = HeaderFlags::NONE,
        extension.length_high = 1
    );
    let stag = h.register(plain, &[]);
    assert_eq!(verb!(h, MrQuery, stag_index = stag).unwrap().length, 5000);
}

#[test]
fn a_region_is_valid_only_when_its_list_is_complete() {
    let mut h = Host::new();
    let (area, length) = (h.ram.scattered(300 * PAGE_SIZE), 300 * PAGE_SIZE);
    area.put(0, &pattern(length));
    let pages = area.pages();
    let stag = h.register(h.registration(&pages, length as u64, ALL_RIGHTS), &[]);
    assert_eq!(flags_of(&mut h, stag), ALL_RIGHTS);
    assert_eq!(peer_reads(&mut h, PD, Sge::new(stag, VA, 1)), DENIED);
    h.finish_list(stag, &pages);
    assert!(peer_reads(&mut h, PD, Sge::new(stag, VA, length as u32)) == Ok(pattern(length)));
    refused! { h, h.continuation(stag, &[], true); INVALID_REGION; }
}

#[test]
fn a_list_that_fails_half_way_leaves_only_a_key_to_free() {
    let mut h = Host::new();
    let empty = h.objects();
    for (pages, count, status) in [
        (&[RAM; 3][..], 3, Status::INVALID_PBE),
        (&[RAM; 5], 5, Status::PBL_TOO_BIG),
        (&[RAM; 4], u32::MAX, Status::PBL_TOO_BIG),
        (&[RAM, RAM, RAM, RAM + 8], 4, Status::INVALID_PBE),
    ] {
        let stag = h.register(h.registration(&[RAM; 20], 20 * PAGE, ALL_RIGHTS), &[]);
        let bad = with!(h.continuation(stag, pages, true), addrs_length = count);
        assert_eq!(h.call(bad), Err(status));
        refused! { h, h.continuation(stag, &[RAM; 4], true); INVALID_REGION; }
        assert!(!flags_of(&mut h, stag).contains(MemFlags::STAG_VALID));
        h.dealloc(stag).unwrap();
    }
    assert_eq!(h.objects(), empty);
}

#[test]
fn addresses_count_from_va_or_from_zero() {
    let mut h = Host::new();
    let area = h.ram.scattered(2 * PAGE_SIZE);
    area.put(4094, &[1, 2, 3, 4]);
    let two_bytes = with!(
        h.registration(&area.pages(), 2, ALL_RIGHTS),
        pages.fbo = 4095
    );
    let zero_based = with!(
        two_bytes,
        flags = two_bytes.flags.without(MemFlags::VA_BASED)
    );
    let at_the_top = with!(two_bytes, va = u64::MAX - 1);
    for (request, first) in [(two_bytes, VA), (zero_based, 0), (at_the_top, u64::MAX - 1)] {
        let stag = h.register(request, &[]);
        assert_eq!(
            peer_reads(&mut h, PD, Sge::new(stag, first, 2)),
            Ok(vec![2, 3])
        );
        assert_eq!(peer_reads(&mut h, PD, Sge::new(stag, first, 3)), DENIED);
        assert_eq!(
            peer_reads(&mut h, PD, Sge::new(stag, first.wrapping_sub(1), 1)),
            DENIED
        );
    }
}

#[test]
fn reregistration_changes_rights_key_pd_and_pages() {
    let mut h = Host::new();
    let (old, pd) = (h.region_in(PD, 100, LOCAL), h.other_pd());
    old.area.put(0, &pattern(100));
    assert_eq!(peer_reads(&mut h, PD, old.whole()), DENIED);

    let same_pages = request!(
        h,
        NsmrReregister,
        stag_index = old.stag,
        stag_key = 0x5a,
        pd_id = PD,
        flags = ALL_RIGHTS
    );
    assert_eq!(h.call(same_pages).unwrap().stag_index, old.stag);
    assert_eq!(peer_reads(&mut h, PD, old.whole()), Ok(pattern(100)));

    let area = h.ram.scattered(20 * PAGE_SIZE);
    area.put(19 * PAGE_SIZE, b"new");
    let list = h.registration(&area.pages(), 20 * PAGE, ALL_RIGHTS);
    let moved = with!(
        same_pages,
        stag_key = 7,
        pd_id = pd,
        va = 0x1000,
        pages = list.pages,
        paddrs = list.paddrs
    );
    refused! { h, moved;
        INVALID_PD: pd_id = 9;
        INVALID_FBO: pages.fbo = 4096;
        INVALID_PBE: paddrs = addresses(&[1]);
        INVALID_STAG_INDEX: stag_index = 0;
    }
    assert_eq!(peer_reads(&mut h, PD, old.whole()), Ok(pattern(100)));

    let stag = h.call(moved).unwrap().stag_index.get();
    h.finish_list(stag, &area.pages());
    assert_eq!(stag, (old.stag & !0xff) | 7);
    let last = Sge::new(stag, 0x1000 + 19 * PAGE, 3);
    assert_eq!(peer_reads(&mut h, pd, last), Ok(b"new".into()));
    assert_eq!(peer_reads(&mut h, PD, last), DENIED);
    assert_eq!(peer_reads(&mut h, pd, with!(last, stag = old.stag)), DENIED);
    refused! { h, request!(h, PdDealloc, pd_id = pd); PD_IN_USE; }
}

#[test]
fn a_shared_region_has_its_own_address_rights_and_life() {
    let mut h = Host::new();
    let (first, pd) = (h.region_in(PD, 5000, LOCAL), h.other_pd());
    first.area.put(0, &pattern(5000));
    let good = request!(
        h,
        SmrRegister,
        stag_index = first.stag,
        stag_key = 9,
        pd_id = pd,
        va = 0x77,
        flags = ALL_RIGHTS
    );
    let (ring, window) = (h.ring_region(1).stag, h.window(MemFlags::NONE));
    refused! { h, good;
        INVALID_PD: pd_id = 9;
        INVALID_STAG_INDEX: stag_index = 0;
        INVALID_REGION: stag_index = ring;
        INVALID_REGION: stag_index = window;
        INVALID_VA: va = u64::MAX;
    }
    assert!(!flags_of(&mut h, first.stag).contains(MemFlags::SHARED));

    let second = h.call(good).unwrap().stag_index.get();
    assert_eq!(second & 0xff, 9);
    assert!(flags_of(&mut h, first.stag).contains(MemFlags::SHARED));
    assert!(flags_of(&mut h, second).contains(MemFlags::SHARED));
    assert_eq!(peer_reads(&mut h, PD, first.whole()), DENIED);

    h.dealloc(first.stag).unwrap();
    assert_eq!(
        peer_reads(&mut h, pd, Sge::new(second, 0x77, 5000)),
        Ok(pattern(5000))
    );
    assert!(!flags_of(&mut h, second).contains(MemFlags::SHARED));
}

#[test]
fn a_ring_region_holds_one_queue_and_grants_nothing() {
    let mut h = Host::new();
    let (good, _) = h.cq_request(4);
    let outside = h.register(h.registration(&[HOLE], PAGE, MemFlags::RING), &[]);
    let plain = h.blank(PAGE_SIZE).stag;
    refused! { h, good;
        INVALID_ADDRESS: ring_stag = outside;
        INVALID_STAG: ring_stag = plain;
        INVALID_STAG: ring_stag = 0;
        INVALID_BUFFER_SIZE: depth = 5;
    }
    let cq = h.call(good).unwrap().cq_handle;
    refused! { h, good; STAG_IN_USE; }
    assert_eq!(h.dealloc(good.ring_stag.get()), Err(Status::STAG_IN_USE));
    verb!(h, CqDestroy, cq_handle = cq).unwrap();
    h.dealloc(good.ring_stag.get()).unwrap();

    verb!(h, PdAlloc, pd_id = 0).unwrap();
    let ring = h.region_in(0, 8, MemFlags::RING | ALL_RIGHTS);
    for first in [0, VA] {
        assert_eq!(peer_reads(&mut h, 0, Sge::new(ring.stag, first, 8)), DENIED);
    }
}
