// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RC work that succeeds: the data, and each completion.

use super::*;
use rnic_wr::completion::Opcode;

#[test]
fn each_completion_has_its_length_and_the_data_is_exact() {
    for link in LINKS {
        let mut r = Rig::new(link, QpType::RC);
        let transfers = [
            r.start(WrType::SEND, 13),
            r.start(WrType::RDMA_WRITE, 4097),
            r.start(WrType::RDMA_READ, 70_001),
        ];
        r.assert_done(0, &[13, 4097, 70_001]);
        r.assert_done(1, &[13]);
        transfers.iter().for_each(Transfer::assert_arrived);
        assert_eq!(r.wire.take().is_empty(), link[0] == link[1]);
    }
}

#[test]
fn lists_are_gathered_and_scattered_across_packets() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        let (source, data) = (r.host(0).filled(3000), pattern(3000));
        let empty = Sge::new(0xdead_beef, u64::MAX, 0);
        let scatter = |sink: &Region| [sink.sge(50, 8), empty, sink.sge(4090, 2100)];
        let scattered = |bytes: &[u8]| [&bytes[..8], &[0; 4032], &bytes[8..2108]].concat();

        let sink = r.host(1).blank(8192);
        r.post_receive(1, &scatter(&sink));
        let gather = [source.sge(2999, 1), source.sge(0, 2100), source.sge(150, 7)];
        assert_eq!(r.run(work(WrType::SEND), &gather).byte_len, 2108);
        r.assert_done(1, &[2108]);
        let message = [&data[2999..], &data[..2100], &data[150..157]].concat();
        sink.area.assert_holds(50, &scattered(&message));

        let (source, sink) = (r.host(1).filled(3000), r.host(0).region_in(PD, 8192, LOCAL));
        let read = work_on(WrType::RDMA_READ, source.whole());
        assert_eq!(r.run(read, &scatter(&sink)).byte_len, 2108);
        sink.area.assert_holds(50, &scattered(&data));
    }
}

#[test]
fn a_write_with_immediate_data_leaves_its_receive_untouched() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC]) {
        let mut r = Rig::new(link, service);
        let (source, sink) = (r.host(0).filled(5000), r.host(1).blank(5001));
        let receive = r.receive(1, 16);
        let write = work_on(WrType::RDMA_WRITE_IMM, sink.whole());
        r.run(with!(write, immediate = [9, 8, 7, 6]), &[source.whole()]);
        let done = r.poll(1)[0];
        assert_eq!((done.opcode, done.byte_len), (Opcode::ReceiveWrite, 5000));
        assert_eq!(
            (done.extra, done.sender),
            (Extra::Immediate([9, 8, 7, 6]), None)
        );
        assert!(receive.area.is_blank());
        sink.area.assert_holds(0, &pattern(5000));
    }
}

#[test]
fn each_kind_of_send_brings_what_it_should() {
    for (link, length) in each(BOTH, [0, 2 * MTU + 1]) {
        let mut r = Rig::idle(link, |h| h.qp_with(|qp| with!(qp, flags = KERNEL))).activated(|a| a);
        let source = r.host(0).filled(3000).sge(0, length);
        for &(kind, _) in WrType::NAMED.iter().filter(|(kind, _)| kind.is_send()) {
            let (h, qp) = r.side(1);
            let stag = h.fast_region(1, MemFlags::REMOTE);
            let area = h.ram.scattered(100);
            let registration = h.fast_registration(&Region { stag, area }, ALL_RIGHTS);
            h.run(qp, registration, &[]).unwrap();

            let sink = r.receive(1, 3000);
            let send = with!(work(kind), stag = stag, immediate = [1, 2, 3, 4]);
            assert_eq!(r.run(send, &[source]).byte_len, length);
            let (h, qp) = r.side(1);
            let entry = h.entries(qp.cq)[0];
            let extra = match kind {
                WrType::SEND_IMM => Extra::Immediate([1, 2, 3, 4]),
                WrType::SEND_INV | WrType::SEND_SE_INV => Extra::Invalidated(stag),
                _ => Extra::None,
            };
            let done = h.retire(&entry);
            assert_eq!((done.byte_len, done.extra), (length, extra), "{kind:?}");
            let solicited = matches!(kind, WrType::SEND_SE | WrType::SEND_SE_INV);
            assert_eq!(
                entry.header.flags.contains(HeaderFlags::SOLICITED),
                solicited
            );
            let flags = verb!(h, MrQuery, stag_index = stag).unwrap().flags;
            let valid = MemFlags::from_wide(flags)
                .unwrap()
                .contains(MemFlags::STAG_VALID);
            assert_eq!(valid, extra != Extra::Invalidated(stag));
            sink.area.assert_holds(0, &pattern(length as usize));
        }
    }
}

#[test]
fn inline_data_is_cut_into_packets_and_sent_again_from_the_slot() {
    for link in BOTH {
        let create = |h: &mut Host| h.qp_with(|qp| with!(qp, max_inline = MAX_INLINE));
        let mut r = Rig::idle(link, create).activated(|a| with!(a, path_mtu = 256));
        r.wire.lose(1, |p| p.opcode == op::SEND_LAST);
        let sink = r.receive(1, 500);
        let flags = HeaderFlags::SIGNALED | HeaderFlags::INLINE;
        let pieces = [3, 5, 440].map(|length| Sge::new(0xdead_beef, HOLE, length));
        let send = SendRequest::new(WrType::SEND, flags);
        assert_eq!(r.run(send, &pieces).byte_len, MAX_INLINE);
        sink.area
            .assert_holds(0, &[3, 5, 440].map(pattern).concat());
    }
}

#[test]
fn empty_requests_need_no_key() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::RC);
        for kind in [WrType::RDMA_WRITE, WrType::RDMA_READ, WrType::NOP] {
            let done = r.run(with!(work(kind), stag = 0xdead_beef, address = HOLE), &[]);
            assert_eq!((done.status, done.byte_len), (Status::OK, 0), "{kind:?}");
        }
    }
}

#[test]
fn a_fenced_write_forwards_what_a_read_brought() {
    for (link, fence) in each(BOTH, [HeaderFlags::READ_FENCE, HeaderFlags::FENCE]) {
        let mut r = Rig::new(link, QpType::RC);
        let (read, sink) = (r.start(WrType::RDMA_READ, 5000), r.host(1).blank(5001));
        let mut write = work_on(WrType::RDMA_WRITE, sink.whole());
        write.header.flags |= fence;
        r.post(0, write, &[read.0.sge(0, 5000)]);
        r.assert_done(0, &[5000, 5000]);
        sink.area.assert_holds(0, &pattern(5000));
    }
}

#[test]
fn a_window_serves_until_it_is_invalidated() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC]) {
        let mut r = Rig::new(link, service);
        let source = r.host(0).filled(100);
        let (h, qp) = r.side(1);
        let (sink, window) = (h.blank(300), h.window(MemFlags::WINDOW_TYPE_2));
        let rights = MemFlags::REMOTE_WRITE | MemFlags::VA_BASED | MemFlags::WINDOW_TYPE_2;
        assert_eq!(
            h.run(qp, binding(window, sink.sge(100, 200), rights), &[]),
            Ok(200)
        );
        let write = |offset: u64| {
            with!(
                work(WrType::RDMA_WRITE),
                stag = window,
                address = VA + offset
            )
        };
        assert_eq!(r.run(write(100), &[source.whole()]).status, Status::OK);
        r.settle();

        let (h, qp) = r.side(1);
        h.run(qp, with!(work(WrType::STAG_INVALIDATE), stag = window), &[])
            .unwrap();
        let refused = r.run(write(200), &[source.whole()]).status == Status::REMOTE_ACCESS_ERROR;
        assert_eq!(refused, service == QpType::RC);
        r.settle();
        sink.area.assert_holds(100, &pattern(100));
    }
}

#[test]
fn a_read_invalidates_its_sink_when_asked() {
    for link in BOTH {
        let mut r = Rig::idle(link, |h| h.qp_with(|qp| with!(qp, flags = KERNEL))).activated(|a| a);
        let source = r.host(1).filled(3000);
        let h = r.host(0);
        let (stag, area) = (h.fast_region(1, MemFlags::REMOTE), h.ram.scattered(3000));
        let sink = Region { stag, area };
        let registration = h.fast_registration(&sink, ALL_RIGHTS);
        r.post(0, registration, &[]);
        r.post(
            0,
            work_on(WrType::RDMA_READ_INV, source.whole()),
            &[sink.whole()],
        );
        r.assert_done(0, &[0, 3000]);
        sink.area.assert_holds(0, &pattern(3000));
        let again = r.run(work_on(WrType::RDMA_READ, source.whole()), &[sink.whole()]);
        assert_eq!(again.outcome, Outcome::LocalProtection);
    }
}

#[test]
fn a_qp_can_be_its_own_peer() {
    let mut h = Wire::new().host();
    let qp = h.qp();
    h.activate(qp, attributes_for(IP, qp.handle));
    let (source, sink) = (h.filled(3000), h.blank(3001));
    h.post_receive(qp, &[sink.whole()]);
    h.post(qp, work(WrType::SEND), &[source.whole()]);
    assert_eq!(h.results(qp), [(Status::OK, 3000); 2]);
    sink.area.assert_holds(0, &pattern(3000));
}

#[test]
fn messages_take_a_packet_for_each_path_mtu_and_both_links_count_alike() {
    for (link, service) in each(BOTH, [QpType::RC, QpType::UC]) {
        for mtu in [256, 1024, 4096] {
            let mut r = Rig::idle(link, |h| {
                verb!(h, PortModify, mtu = 4096).unwrap();
                h.qp_of(service)
            })
            .activated(|a| with!(a, path_mtu = mtu));
            let mut psn = PSN;
            for (length, packets) in [(mtu - 1, 1), (mtu, 1), (mtu + 1, 2)] {
                let sent = r.start(WrType::SEND, length);
                r.assert_done(0, &[length]);
                r.assert_done(1, &[length]);
                sent.assert_arrived();
                psn += packets;
                let [from, to] = [0, 1].map(|side| {
                    let (h, qp) = r.side(side);
                    h.attributes(qp).attributes
                });
                assert_eq!([from.sq_psn, to.rq_psn], [psn; 2]);
                let on_the_wire = if link == WIRE { packets } else { 0 };
                assert_eq!(r.requests().len(), on_the_wire as usize);
            }
            if service == QpType::UC {
                assert_eq!(r.counter(0, Counter::TX_PACKETS), 4);
                assert_eq!(r.counter(1, Counter::RX_PACKETS), 4);
            }
            assert_eq!(r.counter(0, Counter::TX_BYTES), u64::from(3 * mtu));
            assert_eq!(r.counter(1, Counter::RX_BYTES), u64::from(3 * mtu));
        }
    }
}

#[test]
fn steady_traffic_on_the_local_link_allocates_nothing() {
    let mut r = Rig::new(BOTH[1], QpType::RC);
    let mut round = || {
        for kind in [WrType::SEND, WrType::RDMA_WRITE, WrType::RDMA_READ] {
            let (h, _) = r.side(0);
            let (region, before) = (h.filled(5000), h.allocations);
            r.post_receive(1, &[region.whole()]);
            r.post(0, work_on(kind, region.whole()), &[region.sge(0, 3000)]);
            assert_eq!(r.statuses(0), [Status::OK]);
            r.statuses(1);
            if r.host(0).allocations != before {
                return false;
            }
        }
        true
    };
    (0..3).for_each(|_| _ = round());
    assert!(round());
}

#[test]
fn a_region_that_straddles_two_pages_ends_at_its_last_byte() {
    for (link, length) in each(BOTH, [2, 3]) {
        let mut r = Rig::new(link, QpType::RC);
        let (source, h) = (r.host(0).filled(length), r.host(1));
        let area = h.ram.scattered(2 * PAGE_SIZE);
        let request = with!(
            h.registration(&area.pages(), 2, ALL_RIGHTS),
            pages.fbo = 4095
        );
        let target = Sge::new(h.register(request, &[]), VA, 0);
        let done = r.run(work_on(WrType::RDMA_WRITE, target), &[source.whole()]);
        assert_eq!(done.status == Status::OK, length == 2);
        area.assert_holds(4095, &pattern(if length == 2 { 2 } else { 0 }));
    }
}

/// At the smallest MTU it takes half of all PSNs.
#[test]
fn the_largest_message_crosses_the_local_link() {
    let mut r = Rig::with(BOTH[1], QpType::RC, |a| with!(a, path_mtu = 256));
    let [source, sink] = [(); 2].map(|()| r.host(0).repeated(MAX_MESSAGE as usize));
    let (from, to) = (source.sge(0, MAX_MESSAGE), sink.sge(0, MAX_MESSAGE));
    r.post_receive(1, &[to]);
    r.post(0, work(WrType::SEND), &[from]);
    r.post(0, work_on(WrType::RDMA_READ, from), &[to]);
    r.assert_done(0, &[MAX_MESSAGE; 2]);
    r.assert_done(1, &[MAX_MESSAGE]);
    r.assert_carries(0);
}
