// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keys that work requests change: fast registration, invalidation and windows.

use crate::{
    driver::*,
    regions::{flags_of, peer_reads, DENIED},
};

const READABLE: MemFlags = MemFlags::REMOTE_READ.union(MemFlags::VA_BASED);
const TYPE_2: MemFlags = MemFlags::WINDOW_TYPE_2;

fn invalidation(stag: u32) -> SendRequest {
    with!(work(WrType::STAG_INVALIDATE), stag = stag)
}

/// Memory with the pattern, and a key for it that has yet to be registered.
fn unregistered(h: &mut Host, length: usize) -> Region {
    let area = h.ram.scattered(length);
    area.put(0, &pattern(length));
    let stag = h.fast_region(4, MemFlags::REMOTE) | 0x11;
    Region { stag, area }
}

fn registered(h: &mut Host, qp: Qp, length: usize) -> Region {
    let region = unregistered(h, length);
    assert_eq!(
        h.run(qp, h.fast_registration(&region, ALL_RIGHTS), &[]),
        Ok(0)
    );
    region
}

/// Why a request fails on a new QP with these flags.
#[track_caller]
fn failure(h: &mut Host, flags: QpFlags, request: SendRequest) -> Status {
    let (a, _) = h.connected_with(|qp| with!(qp, flags = flags));
    let status = h.run(a, request, &[]).unwrap_err();
    assert_eq!(h.events_of(a), [EventId::QP_LOCAL_CATASTROPHIC_ERROR]);
    status
}

#[test]
fn a_fast_region_grants_access_from_registration_to_invalidation() {
    let mut h = Host::new();
    let (a, _) = h.privileged();
    let region = unregistered(&mut h, 10_000);
    assert_eq!(peer_reads(&mut h, PD, region.whole()), DENIED);
    assert_eq!(
        h.run(a, h.fast_registration(&region, ALL_RIGHTS), &[]),
        Ok(0)
    );
    assert_eq!(peer_reads(&mut h, PD, region.whole()), Ok(pattern(10_000)));
    assert_eq!(h.run(a, invalidation(region.stag), &[]), Ok(0));
    assert_eq!(peer_reads(&mut h, PD, region.whole()), DENIED);

    // Anew, with another key, and from the middle of its first page.
    let part = Sge::new(region.stag + 1, VA + 251, 9000);
    let again = with!(
        h.fast_registration(&region, ALL_RIGHTS),
        stag = part.stag,
        address = part.address,
        operand = 9000
    );
    assert_eq!(h.run(a, again, &[]), Ok(0));
    assert_eq!(peer_reads(&mut h, PD, part), Ok(pattern(9000)));
    assert_eq!(peer_reads(&mut h, PD, with!(part, length = 9001)), DENIED);
    assert_eq!(
        peer_reads(&mut h, PD, with!(part, stag = region.stag)),
        DENIED
    );
}

#[test]
fn a_bad_fast_registration_changes_nothing() {
    let mut h = Host::new();
    let region = unregistered(&mut h, 10_000);
    let good = h.fast_registration(&region, ALL_RIGHTS);
    let (plain, local) = (h.blank(1).stag, h.fast_region(4, MemFlags::NONE));
    for (request, status) in [
        (with!(good, page_count = 0), Status::INVALID_LENGTH),
        (with!(good, page_count = 5), Status::PBL_TOO_BIG),
        (with!(good, page_count = u32::MAX), Status::PBL_TOO_BIG),
        (with!(good, operand = 3 * PAGE + 1), Status::INVALID_LENGTH),
        (with!(good, page_shift = 11), Status::INVALID_PAGE_SIZE),
        (with!(good, page_shift = 255), Status::INVALID_PAGE_SIZE),
        (with!(good, page_shift = 13), Status::INVALID_PBE),
        (with!(good, argument = HOLE - 8), Status::INVALID_ADDRESS),
        (with!(good, stag = plain), Status::INVALID_REGION),
        (with!(good, stag = local), Status::INVALID_ACCESS_RIGHTS),
    ] {
        assert_eq!(failure(&mut h, KERNEL, request), status);
    }
    assert_eq!(failure(&mut h, USER, good), Status::QP_NOT_PRIVILEGED);
    assert!(!flags_of(&mut h, region.stag).contains(MemFlags::STAG_VALID));

    let (a, _) = h.privileged();
    assert_eq!(h.run(a, good, &[]), Ok(0));
    let twice = with!(good, stag = region.stag + 1, operand = 1);
    assert_eq!(
        failure(&mut h, KERNEL, twice),
        Status::STAG_STATE_NOT_INVALID
    );
    assert_eq!(
        failure(&mut h, KERNEL, invalidation(region.stag + 1)),
        Status::INVALID_STAG
    );
    assert_eq!(
        failure(&mut h, KERNEL, invalidation(plain)),
        Status::INV_STAG_ACCESS_ERROR
    );
    assert_eq!(peer_reads(&mut h, PD, region.whole()), Ok(pattern(10_000)));
}

#[test]
fn a_read_with_invalidate_follows_its_registration_without_a_fence() {
    let mut h = Host::new();
    let (a, _) = h.privileged();
    let (source, area) = (h.filled(5000), h.ram.scattered(5000));
    let stag = h.fast_region(2, MemFlags::NONE);
    let sink = Region { stag, area };
    h.post(a, h.fast_registration(&sink, LOCAL), &[]);
    h.post(
        a,
        work_on(WrType::RDMA_READ_INV, source.whole()),
        &[sink.whole()],
    );
    assert_eq!(h.results(a), [(Status::OK, 0), (Status::OK, 5000)]);
    sink.area.assert_holds(0, &pattern(5000));
    assert!(!flags_of(&mut h, stag).contains(MemFlags::STAG_VALID));
}

#[test]
fn a_send_invalidates_the_peers_key() {
    let mut h = Host::new();
    let (a, b) = h.privileged();
    for kind in [WrType::SEND_INV, WrType::SEND_SE_INV] {
        let region = registered(&mut h, b, 100);
        h.post_receive(b, &[region.whole()]);
        assert_eq!(
            h.run(a, work_on(kind, region.whole()), &[region.sge(50, 7)]),
            Ok(7)
        );
        let received = h.poll(b.cq)[0];
        assert_eq!(
            (received.byte_len, received.extra),
            (7, Extra::Invalidated(region.stag))
        );
        assert_eq!(peer_reads(&mut h, PD, region.whole()), DENIED);
    }

    let plain = h.filled(100);
    h.post_receive(b, &[]);
    let outcome = h.run(a, work_on(WrType::SEND_INV, plain.whole()), &[]);
    assert_eq!(outcome, Err(Status::REMOTE_ACCESS_ERROR));
    assert_eq!(h.events_of(b), [EventId::TAGGED_INVALID_STAG]);
    assert_ne!(h.results(b)[0].0, Status::OK);
    assert_eq!(peer_reads(&mut h, PD, plain.whole()), Ok(pattern(100)));
}

#[test]
fn a_type_1_window_opens_part_of_a_region() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let region = h.region_in(PD, 9000, LOCAL | MemFlags::WINDOW_BIND | MemFlags::REMOTE);
    region.area.put(4000, &pattern(200));
    let (stag, part) = (h.window(MemFlags::NONE) | 1, region.sge(4000, 200));
    let through = with!(part, stag = stag);
    assert_eq!(peer_reads(&mut h, PD, through), DENIED);

    assert_eq!(h.run(a, binding(stag, part, READABLE), &[]), Ok(200));
    assert_eq!(peer_reads(&mut h, PD, through), Ok(pattern(200)));
    assert_eq!(peer_reads(&mut h, PD, with!(through, length = 201)), DENIED);
    assert_eq!(
        peer_reads(&mut h, PD, with!(through, address = VA + 3999)),
        DENIED
    );
    assert_eq!(peer_reads(&mut h, PD, part), DENIED);
    let r = verb!(h, MwQuery, stag_index = stag).unwrap();
    assert_eq!(
        (r.stag_key, r.pd_id.get(), r.region.get()),
        (1, PD, region.stag)
    );
    assert_eq!((r.va.get(), r.length.get()), (VA + 4000, 200));
    assert_eq!(r.flags, (READABLE | MemFlags::STAG_VALID).wide());

    assert_eq!(h.dealloc(region.stag), Err(Status::STAG_IN_USE));
    refused! { h, request!(h, NsmrReregister, stag_index = region.stag, pd_id = PD); STAG_IN_USE; }
    refused! { h, request!(h, MwQuery, stag_index = region.stag); INVALID_WINDOW; }
    refused! { h, request!(h, MrQuery, stag_index = stag); INVALID_REGION; }

    // Bound again, it counts from zero and has a new key.
    assert_eq!(
        h.run(a, binding(stag + 1, part, MemFlags::REMOTE_READ), &[]),
        Ok(200)
    );
    assert_eq!(
        peer_reads(&mut h, PD, Sge::new(stag + 1, 0, 200)),
        Ok(pattern(200))
    );
    assert_eq!(peer_reads(&mut h, PD, Sge::new(stag, 0, 200)), DENIED);

    assert_eq!(
        h.run(a, binding(stag + 1, region.sge(0, 0), READABLE), &[]),
        Ok(0)
    );
    assert_eq!(peer_reads(&mut h, PD, Sge::new(stag + 1, 0, 200)), DENIED);
    h.dealloc(region.stag).unwrap();
}

#[test]
fn a_type_2_window_belongs_to_the_qp_that_bound_it() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let (region, sink, stag) = (h.filled(100), h.blank(100), h.window(TYPE_2));
    let bind = binding(stag, region.whole(), READABLE | TYPE_2);
    let through = with!(region.whole(), stag = stag);
    assert_eq!(h.run(b, bind, &[]), Ok(100));
    assert_eq!(
        h.run(a, work_on(WrType::RDMA_READ, through), &[sink.whole()]),
        Ok(100)
    );
    sink.area.assert_holds(0, &pattern(100));
    assert_eq!(peer_reads(&mut h, PD, through), DENIED);
    assert_eq!(failure(&mut h, USER, bind), Status::STAG_STATE_NOT_INVALID);

    // Each way of unbinding it lets it be bound again.
    assert_eq!(h.run(b, invalidation(stag), &[]), Ok(0));
    assert_eq!(h.run(b, bind, &[]), Ok(100));
    h.post_receive(b, &[]);
    assert_eq!(h.run(a, work_on(WrType::SEND_INV, through), &[]), Ok(0));
    assert_eq!(h.poll(b.cq)[0].extra, Extra::Invalidated(stag));
    assert_eq!(h.run(b, bind, &[]), Ok(100));
    h.destroy(b);
    assert_eq!(
        verb!(h, MwQuery, stag_index = stag).unwrap().flags,
        TYPE_2.wide()
    );
    h.dealloc(region.stag).unwrap();
}

#[test]
fn a_bad_bind_leaves_the_window_as_it_was() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let (region, stag, pd) = (h.filled(100), h.window(MemFlags::NONE), h.other_pd());
    assert_eq!(
        h.run(a, binding(stag, region.whole(), READABLE), &[]),
        Ok(100)
    );

    let writable = READABLE | MemFlags::REMOTE_WRITE;
    let good = binding(stag + 1, region.whole(), writable);
    let mut lacking = |flags| {
        h.region_in(
            PD,
            100,
            (LOCAL | MemFlags::WINDOW_BIND | MemFlags::REMOTE).without(flags),
        )
        .stag
    };
    let lacks = [
        MemFlags::WINDOW_BIND,
        MemFlags::REMOTE,
        MemFlags::LOCAL_WRITE,
    ]
    .map(&mut lacking);
    let foreign = h.region_in(pd, 100, ALL_RIGHTS).stag;
    for (request, status) in [
        (with!(good, region = lacks[0]), Status::ACCESS_VIOLATION),
        (with!(good, region = lacks[1]), Status::ACCESS_VIOLATION),
        (with!(good, region = lacks[2]), Status::ACCESS_VIOLATION),
        (with!(good, region = foreign), Status::INVALID_PD_ID),
        (
            with!(good, region = region.stag + 1),
            Status::INVALID_REGION,
        ),
        (with!(good, region = stag), Status::INVALID_REGION),
        (
            with!(good, operand = 101),
            Status::BASE_AND_BOUNDS_VIOLATION,
        ),
        (with!(good, operand = u64::MAX), Status::WRAP_ERROR),
        (with!(good, stag = region.stag), Status::INVALID_WINDOW),
        (
            with!(good, access = writable | TYPE_2),
            Status::INVALID_WINDOW,
        ),
        (invalidation(stag), Status::INV_STAG_ACCESS_ERROR),
    ] {
        assert_eq!(failure(&mut h, USER, request), status);
    }
    assert_eq!(
        failure(&mut h, USER.without(QpFlags::MW_BIND), good),
        Status::QP_NOT_PRIVILEGED
    );
    let through = with!(region.whole(), stag = stag);
    assert_eq!(peer_reads(&mut h, PD, through), Ok(pattern(100)));

    h.dealloc(stag).unwrap();
    assert_eq!(peer_reads(&mut h, PD, through), DENIED);
    h.dealloc(region.stag).unwrap();
}
