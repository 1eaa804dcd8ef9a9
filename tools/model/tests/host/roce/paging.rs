// SPDX-License-Identifier: GPL-2.0 OR MIT

//! On-demand paging: the exchange of faults and invalidations, with the test as the driver.

use super::*;
use fastrand::Rng;

const LENGTH: usize = 5 * PAGE_SIZE;

/// Side 0's request to move [`LENGTH`] bytes, of which the `paged` side's end has no page.
struct Move {
    paged: Region,
    sink: Region,
}

impl Move {
    fn start(r: &mut Rig, kind: WrType, side: usize) -> Self {
        let paged = r.host(side).paged(LENGTH);
        let mut ends = [paged.clone(), r.host(1 - side).blank(LENGTH)];
        ends.rotate_left(side);
        let from = usize::from(kind.is_read());
        ends[from].area.put(0, &pattern(LENGTH));
        if kind.is_send() {
            r.post_receive(1, &[ends[1].whole()]);
        }
        r.post(0, work_on(kind, ends[1].whole()), &[ends[0].whole()]);
        let sink = ends[1 - from].clone();
        Self { paged, sink }
    }
}

fn is_sink(kind: WrType, side: usize) -> bool {
    kind.is_read() == (side == 0)
}

/// Every kind of transfer, with either end paged, on either link.
fn cases() -> impl Iterator<Item = ((Link, WrType), usize)> {
    let kinds = [WrType::SEND, WrType::RDMA_WRITE, WrType::RDMA_READ];
    each(each(BOTH, kinds), [0, 1]).inspect(|case| println!("{case:?}"))
}

#[test]
fn verbs_give_a_transfer_its_pages_one_by_one() {
    for ((link, kind), side) in cases() {
        let mut r = Rig::new(link, QpType::RC);
        let Move { paged, sink } = Move::start(&mut r, kind, side);
        let mut faults = 0;
        for page in 0..5 {
            // A fault that waited in line may name a page that has come since.
            let write = loop {
                let (pages, write) = r.until(|pair| pair.host(side).fault(&paged));
                faults += 1;
                if pages.start >= page {
                    assert_eq!(pages.start, page);
                    break write;
                }
                r.host(side).resume(paged.stag, false).unwrap();
            };
            assert_eq!(write, is_sink(kind, side));
            assert_eq!(r.results(0), []);
            let rights = if write { READ_WRITE } else { PAGE_READABLE };
            r.host(side).map(&paged, page..page + 1, rights).unwrap();
            r.host(side).resume(paged.stag, false).unwrap();
        }
        r.assert_done(0, &[LENGTH as u32]);
        sink.area.assert_holds(0, &pattern(LENGTH));
        faults += r.host(side).events().len() as u64;
        assert_eq!(r.counter(side, Counter::PAGE_FAULTS), faults);
        r.host(side).unmap(paged.stag, 1..u64::MAX).unwrap();
        assert_eq!(r.counter(side, Counter::PAGES_INVALIDATED), 4);
    }
}

#[test]
fn a_fault_holds_up_its_own_qp_only() {
    for ((link, kind), side) in cases() {
        let mut r = Rig::new(link, QpType::RC);
        let waiting = Move::start(&mut r, kind, side);
        r.until(|pair| pair.host(side).fault(&waiting.paged));

        // The neighbour even uses a page of the same region.
        let others = [0, 1].map(|side| r.host(side).qp());
        let first = std::mem::replace(&mut r.qps, others);
        let mut r = r.activated(|usual| usual);
        r.host(side).map(&waiting.paged, 4..5, READ_WRITE).unwrap();
        let mut ends = [
            waiting.paged.sge(4 * PAGE, 8),
            r.host(1 - side).blank(8).whole(),
        ];
        ends.rotate_left(side);
        let done = r.run(work_on(WrType::RDMA_WRITE, ends[1]), &ends[..1]);
        assert_eq!(done.status, Status::OK);
        r.assert_carries(0);

        r.qps = first;
        assert_eq!(r.results(0), []);
    }
}

#[test]
fn a_page_that_cannot_be_had_fails_the_request_in_words() {
    for ((link, kind), side) in cases() {
        let mut r = Rig::new(link, QpType::RC);
        let Move { paged, sink } = Move::start(&mut r, kind, side);
        r.until(|pair| pair.host(side).fault(&paged));
        r.host(side).resume(paged.stag, true).unwrap();
        assert_ne!(r.await_all(0, 1)[0].status, Status::OK);
        assert!(sink.area.is_blank());
        let why = r.host(side).why().join("\n");
        assert!(
            why.contains("is paged on demand, and its process has no such memory"),
            "{why}"
        );
    }
}

#[test]
fn deregistering_ends_the_wait() {
    for ((link, kind), side) in cases() {
        let mut r = Rig::new(link, QpType::RC);
        let Move { paged, .. } = Move::start(&mut r, kind, side);
        r.until(|pair| pair.host(side).fault(&paged));
        r.host(side).dealloc(paged.stag).unwrap();
        assert_ne!(r.await_all(0, 1)[0].status, Status::OK);
    }
}

#[test]
fn a_page_that_may_only_be_read_faults_when_it_is_to_be_written() {
    let mut p = Peer::new(QpType::RC);
    let region = p.host.paged(8);
    p.host.map(&region, 0..1, PAGE_READABLE).unwrap();
    let add = with!(
        p.packet_on(op::FETCH_ADD, 0, region.whole(), &[]),
        operand = 1u64
    );
    assert_eq!(verdicts(&p.send(add.clone())), [(syndrome::RNR + 12, 0)]);
    assert_eq!(p.host.fault(&region), Some((0..1, true)));
    assert!(region.area.is_blank());
    p.host.map(&region, 0..1, READ_WRITE).unwrap();
    p.host.resume(region.stag, false).unwrap();
    assert_eq!(outline(&p.send(add)), [(op::ATOMIC_ACK, 0)]);
    region.area.assert_holds(0, &1u64.to_le_bytes());
}

/// Pages move elsewhere at random moments. The old ones are wiped, and must stay so.
#[test]
fn no_page_is_touched_once_it_is_taken_away_even_under_loss() {
    let mut moves = 0;
    for (((link, kind), side), seed) in each(cases(), [1, 2, 3, 4]) {
        let (mut r, mut random) = (Rig::new(link, QpType::RC), Rng::with_seed(seed));
        let mut losses = random.fork();
        r.wire.lock().pace = Duration::from_micros(20);
        r.wire
            .rule(move |_, flight| flight.delays.retain(|_| losses.u8(..20) != 0));
        let Move { mut paged, sink } = Move::start(&mut r, kind, side);
        let mut old = Vec::new();
        let statuses = r.until(|pair| {
            let host = pair.host(side);
            if let Some((pages, _)) = host.fault(&paged) {
                host.map(&paged, pages, READ_WRITE).unwrap();
                host.resume(paged.stag, false).unwrap();
            } else if old.len() < 6 && random.u8(..4) == 0 {
                host.unmap(paged.stag, 0..5).unwrap();
                let new = host.ram.scattered(LENGTH);
                new.put(0, &paged.area.all());
                paged.area.put(0, &[0; LENGTH]);
                old.push(std::mem::replace(&mut paged.area, new));
            }
            Some(pair.statuses(0)).filter(|found| !found.is_empty())
        });
        assert_eq!(statuses, [Status::OK]);
        [sink, paged][usize::from(is_sink(kind, side))]
            .area
            .assert_holds(0, &pattern(LENGTH));
        assert!(old.iter().all(Area::is_blank));
        moves += old.len();
    }
    assert!(moves > 50, "{moves}");
}

/// The host loses every page each time that it has found three more.
#[test]
fn a_transfer_ends_although_its_pages_are_never_all_there() {
    for ((link, kind), side) in cases() {
        let mut r = Rig::new(link, QpType::RC);
        let (Move { paged, sink }, mut found) = (Move::start(&mut r, kind, side), 0);
        let statuses = r.until(|pair| {
            let host = pair.host(side);
            if let Some((pages, _)) = host.fault(&paged) {
                for page in pages {
                    if found % 3 == 0 {
                        host.unmap(paged.stag, 0..5).unwrap();
                    }
                    host.map(&paged, page..page + 1, READ_WRITE).unwrap();
                    found += 1;
                }
                host.resume(paged.stag, false).unwrap();
            }
            assert!(found < 1000, "no progress");
            Some(pair.statuses(0)).filter(|found| !found.is_empty())
        });
        assert_eq!(statuses, [Status::OK]);
        sink.area.assert_holds(0, &pattern(LENGTH));
    }
}

#[test]
fn bad_requests_are_refused() {
    let mut h = Wire::new().host();
    refused!(h, h.paged_registration(1);
        INVALID_LENGTH: length = 0u64;
        INVALID_LENGTH: length = u64::MAX, fbo = 1;
        INVALID_FBO: fbo = PAGE as u32;
    );
    let (paged, pinned) = (h.paged(1), h.blank(1));
    refused!(h, request!(h, PagesMap, stag_index = paged.stag);
        INVALID_REGION: stag_index = pinned.stag;
        INVALID_PBE: block = u64::MAX;
        INVALID_PBE: entries = addresses::<BLOCK_PAGES>(&[RAM | 4]);
    );
    assert_eq!(h.unmap(pinned.stag, 0..1), Err(Status::INVALID_REGION));
    assert_eq!(h.resume(paged.stag, false), Err(Status::NOT_FOUND));

    let mut iwarp = Host::new();
    refused!(iwarp, iwarp.paged_registration(1); NOT_IMPLEMENTED;);
}
