// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every limit is reached, and one more is refused.
//!
//! Requests that ask for too much of one thing are with the tests of their verbs.

use crate::{
    driver::*,
    regions::{flags_of, peer_reads},
};

/// Asserts that `create` works just `limit` times, and once more after `destroy`.
fn assert_limit<H: Copy>(
    h: &mut Host,
    limit: u32,
    mut create: impl FnMut(&mut Host) -> Result<H, Status>,
    destroy: impl FnOnce(&mut Host, H) -> Result<Header, Status>,
) -> Vec<H> {
    let handles: Vec<_> = (0..limit).map(|_| create(h).unwrap()).collect();
    assert_eq!(create(h).err(), Some(Status::INSUFFICIENT_RESOURCES));
    destroy(h, handles[0]).unwrap();
    create(h).unwrap();
    handles
}

/// Makes RING regions that share their memory, for queues that are never used.
fn rings(h: &Host) -> impl Fn(&mut Host) -> u32 {
    let request = h.registration(
        &h.ram.contiguous(2 * PAGE_SIZE).pages(),
        2 * PAGE,
        MemFlags::RING,
    );
    move |h| h.register(request, &[])
}

#[test]
fn rnic_query_reports_the_limits() {
    let mut h = Host::new();
    let r = verb!(h, RnicQuery).unwrap();
    for (reported, limit) in [
        (r.max_qps, MAX_QPS),
        (r.max_qp_depth, MAX_QUEUE_DEPTH),
        (r.max_srq_depth, MAX_QUEUE_DEPTH),
        (r.max_send_sgl_depth, MAX_SGES),
        (r.max_rdma_sgl_depth, MAX_SGES),
        (r.max_cqs, MAX_CQS),
        (r.max_cq_depth, MAX_CQ_DEPTH),
        (r.max_cq_event_handlers, MAX_VECTORS as u32),
        (r.max_mrs, MAX_MRS),
        (r.max_pbl_depth, MAX_PAGES),
        (r.max_pds, MAX_PDS),
        (r.max_global_ird, MAX_QPS * MAX_READ_DEPTH),
        (r.max_global_ord, MAX_QPS * MAX_READ_DEPTH),
        (r.max_qp_ird, MAX_READ_DEPTH),
        (r.max_qp_ord, MAX_READ_DEPTH),
        (r.max_mws, MAX_MWS),
        (r.pbe_range_low, 1 << 12),
        (r.pbe_range_high, 1 << 30),
        (r.max_srqs, MAX_SRQS),
        (r.page_size, PAGE as u32),
        (r.flags, 0xff),
        (r.vendor_id, 0x1af4),
    ] {
        assert_eq!(reported, limit);
    }
}

#[test]
fn every_kind_of_object_reaches_its_limit_at_once() {
    let h = &mut Host::new();
    for pd in (0..MAX_PDS).filter(|&pd| pd != PD) {
        verb!(h, PdAlloc, pd_id = pd).unwrap();
    }
    refused! { h, request!(h, PdAlloc, pd_id = MAX_PDS); INVALID_PD; }

    let region = h.registration(&[RAM], 1, LOCAL);
    let dealloc = |h: &mut Host, stag: Be32| verb!(h, StagDealloc, stag_index = stag);
    assert_limit(h, MAX_MRS, |h| Ok(h.call(region)?.stag_index), dealloc);
    refused! { h, request!(h, NsmrStagAlloc, pd_id = PD, pbl_depth = 1); INSUFFICIENT_RESOURCES; }
    assert_limit(
        h,
        MAX_MWS,
        |h| Ok(verb!(h, MwAlloc, pd_id = PD)?.stag_index),
        dealloc,
    );

    let ring = rings(h);
    let create = |h: &mut Host| Ok(verb!(h, ContextCreate, ring_stag = ring(h))?.context_handle);
    let contexts = assert_limit(h, MAX_CONTEXTS - 1, create, |h, handle| {
        verb!(h, ContextDestroy, context_handle = handle)
    });
    assert!(contexts
        .iter()
        .all(|c| (1..MAX_CONTEXTS).contains(&c.get())));

    let (cq, _) = h.cq_request(1);
    let create = |h: &mut Host| {
        let request = with!(cq, ring_stag = ring(h));
        Ok(h.call(request)?.cq_handle)
    };
    let cqs = assert_limit(h, MAX_CQS, create, |h, cq| {
        verb!(h, CqDestroy, cq_handle = cq)
    });

    let (srq, _) = h.srq_request(1);
    let create = |h: &mut Host| {
        let request = with!(srq, ring_stag = ring(h));
        Ok(h.call(request)?.srq_handle)
    };
    assert_limit(h, MAX_SRQS, create, |h, srq| {
        verb!(h, SrqDestroy, srq_handle = srq)
    });

    let qp = with!(
        h.qp_request(cqs[1].get()),
        ird = MAX_READ_DEPTH,
        ord = MAX_READ_DEPTH
    );
    let create = |h: &mut Host| {
        let request = with!(qp, ring_stag = ring(h));
        Ok(h.call(request)?.qp_handle)
    };
    let qps = assert_limit(h, MAX_QPS, create, |h, qp| {
        verb!(h, QpDestroy, qp_handle = qp)
    });
    assert!(qps.iter().all(|qp| (2..MAX_QPS + 2).contains(&qp.get())));

    let create = |h: &mut Host| Ok(h.call(h.listening(address(IP, 0)))?.ep_handle);
    assert_limit(h, MAX_ENDPOINTS, create, |h, ep| {
        verb!(h, EpListenDestroy, ep_handle = ep)
    });
    refused! { h, request!(h, EpCreate); INSUFFICIENT_RESOURCES; }
}

#[test]
fn addresses_and_routes() {
    let h = &mut Host::new();
    h.configure(SetOption::DEL_ADDR, IP, 24).unwrap();
    for (add, delete) in [
        (SetOption::ADD_ADDR, SetOption::DEL_ADDR),
        (SetOption::ADD_ROUTE, SetOption::DEL_ROUTE),
    ] {
        let setting = |h: &Host, option, n: u8| h.setting(option, &format!("198.51.100.{n}"), 32);
        let mut n = 0;
        let create = |h: &mut Host| {
            n += 1;
            h.call(setting(h, add, n)).map(|_| n)
        };
        assert_limit(h, MAX_ADDRESSES as u32, create, |h, n| {
            h.call(setting(h, delete, n))
        });
    }
}

#[test]
fn the_deepest_and_widest_queues_fill() {
    let mut h = Host::new();
    let (good, _) = h.cq_request(MAX_CQ_DEPTH);
    refused! { h, good; INVALID_CQ_DEPTH: depth = MAX_CQ_DEPTH + 1; }
    let (cq, srq) = (h.cq(MAX_CQ_DEPTH), h.srq(MAX_QUEUE_DEPTH));
    let request = with!(
        h.qp_request(cq),
        sq_depth = MAX_QUEUE_DEPTH,
        rq_depth = MAX_QUEUE_DEPTH,
        send_sgl_depth = MAX_SGES,
        rdma_write_sgl_depth = MAX_SGES,
        recv_sgl_depth = MAX_SGES,
        max_inline = MAX_INLINE,
    );
    let (a, b) = (
        h.create_qp(request),
        h.create_qp(with!(request, srq_handle = srq)),
    );
    h.connect(a, b);

    let (source, sink) = (h.filled(448), h.blank(448));
    let eighths = |region: &Region| Vec::from_iter((0..8).map(|i| region.sge(i * 56, 56)));
    let inline = with!(
        work(WrType::SEND),
        header.flags = HeaderFlags::INLINE | HeaderFlags::SIGNALED
    );
    for (send, list) in [
        (work(WrType::SEND), eighths(&source)),
        (inline, vec![source.whole()]),
    ] {
        sink.area.put(0, &[0; 448]);
        h.post_receive(a, &eighths(&sink));
        h.post(b, send, &list);
        assert_eq!(h.results(a), [(Status::OK, MAX_INLINE); 2]);
        sink.area.assert_holds(0, &pattern(448));
    }

    // Each round fills all four work queues. The entries stay in the CQ until it is full.
    let mut entries = 0;
    while entries < MAX_CQ_DEPTH {
        for _ in 0..MAX_QUEUE_DEPTH {
            h.post_receive(a, &[]);
            h.post_shared(srq, &[]);
            h.post(a, work(WrType::SEND), &[]);
            h.post(b, work(WrType::SEND), &[]);
        }
        h.settle();
        let CqRing {
            consumer, region, ..
        } = h.queues.cqs.get_mut(&cq).unwrap();
        let round: Vec<Cqe> = std::iter::from_fn(|| consumer.pop(&region.area).unwrap()).collect();
        assert_eq!(round.len() as u32, 4 * MAX_QUEUE_DEPTH);
        assert!(round
            .iter()
            .all(|entry| h.retire(entry).status == Status::OK));
        entries += round.len() as u32;
    }
    assert_eq!(h.events(), []);
    h.post(a, work(WrType::NOP), &[]);
    assert!(h.events().contains(&(cq, EventId::CQ_OVERFLOW)));
}

#[test]
fn the_longest_message() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let [source, sink] = [(); 2].map(|()| h.repeated(1 << 32));
    source.area.put(0, &pattern(1 << 20));
    h.post_receive(b, &[sink.sge(0, u32::MAX)]);
    assert_eq!(
        h.run(a, work(WrType::SEND), &[source.sge(0, MAX_MESSAGE)]),
        Ok(MAX_MESSAGE)
    );
    assert_eq!(h.outcome(b), Ok(MAX_MESSAGE));
    sink.area.assert_holds(0, &pattern(1 << 20));

    // The host's own check is bypassed by lengthening the request in its slot.
    h.post(
        a,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.whole()],
    );
    let rings = h.rings_of(a);
    let (area, slot) = (&rings.region.area, rings.send.shape().ring.slot(1));
    area.store(
        slot + std::mem::offset_of!(SendRequest, length),
        MAX_MESSAGE + 1,
    );
    area.put(
        slot + size_of::<SendRequest>(),
        source.sge(0, MAX_MESSAGE + 1).as_bytes(),
    );
    assert_eq!(h.outcome(a), Err(Status::TOTAL_LENGTH_TOO_BIG));
}

#[test]
fn every_page_size() {
    let mut h = Host::new();
    h.ram.put(HOLE - 1, &[7]);
    for size in (0..32).map(|shift| 1u32 << shift) {
        let length = u64::from(size);
        let request = h.registration(&[HOLE - length], length, ALL_RIGHTS);
        let reply = h.call(with!(request, pages.pbe_size = size));
        if size & PAGE_SIZES == 0 {
            assert_eq!(reply, Err(Status::INVALID_PAGE_SIZE));
        } else {
            let last = Sge::new(reply.unwrap().stag_index.get(), VA + length - 1, 1);
            assert_eq!(peer_reads(&mut h, PD, last), Ok(vec![7]));
        }
    }
}

#[test]
fn the_largest_region() {
    let mut h = Host::new();
    h.ram.put(HOLE - 1, &[7]);
    let mut pages = vec![HOLE; (MAX_REGION_BYTES / RAM_SIZE) as usize];
    *pages.last_mut().unwrap() = RAM;
    let good = with!(
        h.registration(&pages, MAX_REGION_BYTES, ALL_RIGHTS),
        pages.pbe_size = RAM_SIZE as u32
    );
    refused! { h, good; INVALID_LENGTH: pages.length = 1, pages.pbl_depth = good.pages.pbl_depth + 1; }
    let end = Sge::new(h.register(good, &pages), VA + MAX_REGION_BYTES - 1, 1);
    assert_eq!(peer_reads(&mut h, PD, end), Ok(vec![7]));
}

#[test]
fn the_most_pages() {
    let mut h = Host::new();
    let pages = vec![0; MAX_PAGES as usize];
    let good = h.registration(&pages, u64::from(MAX_PAGES) * PAGE, LOCAL);
    refused! { h, good; PBL_TOO_BIG: pages.pbl_depth = MAX_PAGES + 1, pages.fbo = 1; }
    let (stag, another) = (h.register(good, &pages), h.registration(&[RAM], 1, LOCAL));
    assert!(flags_of(&mut h, stag).contains(MemFlags::STAG_VALID));
    refused! { h, another; INSUFFICIENT_RESOURCES; }
    h.dealloc(stag).unwrap();
    h.call(another).unwrap();
}

#[test]
fn the_longest_fast_registration() {
    let mut h = Host::new();
    refused! { h, request!(h, NsmrStagAlloc, pd_id = PD);
        INVALID_LENGTH: pbl_depth = 0;
        PBL_TOO_BIG: pbl_depth = MAX_FASTREG_PAGES + 1;
        PBL_TOO_BIG: pbl_depth = u32::MAX;
    }
    let length = MAX_FASTREG_PAGES as usize * PAGE_SIZE;
    let stag = h.fast_region(MAX_FASTREG_PAGES, MemFlags::REMOTE);
    let (region, (a, _)) = (with!(h.filled(length), stag = stag), h.privileged());
    assert_eq!(
        h.run(a, h.fast_registration(&region, ALL_RIGHTS), &[]),
        Ok(0)
    );
    assert!(peer_reads(&mut h, PD, region.whole()) == Ok(pattern(length)));
}
