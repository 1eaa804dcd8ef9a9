// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests that succeed: the data, and each completion's length.

use crate::driver::*;

const SIZES: [usize; 6] = [0, 1, 13, 4097, 70_001, (1 << 20) + 3];

/// Calls `transfer` with a source and a sink of each size, and checks the sink afterwards.
fn at_each_size(transfer: impl Fn(&mut Host, (Qp, Qp), Sge, Sge)) {
    let mut h = Host::new();
    let qps = h.connected();
    for size in SIZES {
        let (source, sink) = (h.filled(size + 251), h.blank(size + 4100));
        transfer(
            &mut h,
            qps,
            source.sge(251, size as u32),
            sink.sge(4095, size as u32),
        );
        sink.area.assert_holds(4095, &pattern(size));
    }
}

fn flagged(request: SendRequest, flags: HeaderFlags) -> SendRequest {
    with!(request, header.flags = request.header.flags | flags)
}

#[test]
fn sends() {
    for kind in [WrType::SEND, WrType::SEND_SE, WrType::SEND_IMM] {
        at_each_size(|h, (a, b), source, sink| {
            let id = h.post_receive(b, &[with!(sink, length = sink.length + 5)]);
            let send = with!(work(kind), immediate = [1, 2, 3, 4]);
            assert_eq!(h.run(a, send, &[source]), Ok(source.length.get()));
            let [entry] = h.entries(b.cq)[..] else {
                panic!("not one entry")
            };
            assert_eq!(
                entry.header.flags.contains(HeaderFlags::SOLICITED),
                kind == WrType::SEND_SE
            );
            assert_eq!(entry.qp_state, QpState::RTS);
            let received = h.retire(&entry);
            assert_eq!(
                (received.wr_id, received.byte_len),
                (id, source.length.get())
            );
            let extra = if kind == WrType::SEND_IMM {
                Extra::Immediate([1, 2, 3, 4])
            } else {
                Extra::None
            };
            assert_eq!(received.extra, extra);
        });
    }
}

#[test]
fn writes() {
    at_each_size(|h, (a, b), source, sink| {
        assert_eq!(
            h.run(a, work_on(WrType::RDMA_WRITE, sink), &[source]),
            Ok(source.length.get())
        );
        assert_eq!(h.results(b), []);
    });
}

#[test]
fn writes_with_immediate_data_leave_the_receive_untouched() {
    at_each_size(|h, (a, b), source, sink| {
        let receive = h.blank(16);
        h.post_receive(b, &[receive.whole()]);
        let write = with!(
            work_on(WrType::RDMA_WRITE_IMM, sink),
            immediate = [9, 8, 7, 6]
        );
        assert_eq!(h.run(a, write, &[source]), Ok(source.length.get()));
        let received = h.poll(b.cq)[0];
        assert_eq!(received.opcode, rnic_wr::completion::Opcode::ReceiveWrite);
        assert_eq!(received.byte_len, source.length.get());
        assert_eq!(received.extra, Extra::Immediate([9, 8, 7, 6]));
        assert!(receive.area.is_blank());
    });
}

#[test]
fn reads() {
    at_each_size(|h, (a, b), source, sink| {
        assert_eq!(
            h.run(a, work_on(WrType::RDMA_READ, source), &[sink]),
            Ok(source.length.get())
        );
        assert_eq!(h.results(b), []);
    });
}

#[test]
fn lists_are_gathered_and_scattered() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let (source, data) = (h.filled(200), pattern(200));
    let empty = Sge::new(0xdead_beef, u64::MAX, 0);
    let scatter = |sink: &Region| [sink.sge(50, 8), empty, sink.sge(4090, 100)];

    let sink = h.blank(8192);
    h.post_receive(b, &scatter(&sink));
    let gather = [
        source.sge(199, 1),
        source.sge(0, 100),
        empty,
        source.sge(150, 7),
    ];
    assert_eq!(h.run(a, work(WrType::SEND), &gather), Ok(108));
    assert_eq!(h.outcome(b), Ok(108));
    let message = [&data[199..], &data[..100], &data[150..157]].concat();
    sink.area
        .assert_holds(50, &[&message[..8], &[0; 4032], &message[8..]].concat());

    let sink = h.region_in(PD, 8192, LOCAL);
    assert_eq!(
        h.run(
            a,
            work_on(WrType::RDMA_READ, source.whole()),
            &scatter(&sink)
        ),
        Ok(108)
    );
    sink.area
        .assert_holds(50, &[&data[..8], &[0; 4032], &data[8..108]].concat());
}

#[test]
fn a_request_without_a_list_needs_no_key() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.post_receive(b, &[]);
    for kind in [
        WrType::SEND,
        WrType::RDMA_WRITE,
        WrType::RDMA_READ,
        WrType::NOP,
    ] {
        assert_eq!(h.run(a, work(kind), &[]), Ok(0), "{kind:?}");
    }
    assert_eq!(h.outcome(b), Ok(0));
}

#[test]
fn inline_data_comes_from_the_slot() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let pieces = [3, 5, 9].map(|length| Sge::new(0xdead_beef, HOLE, length));
    for kind in [WrType::SEND, WrType::RDMA_WRITE] {
        let sink = h.blank(64);
        h.post_receive(b, &[sink.whole()]);
        let request = flagged(work_on(kind, sink.whole()), HeaderFlags::INLINE);
        assert_eq!(h.run(a, request, &pieces), Ok(17));
        sink.area.assert_holds(0, &[3, 5, 9].map(pattern).concat());
    }
}

#[test]
fn atomics_return_the_old_value() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let (target, result) = (h.blank(24), h.blank(16));
    for (kind, operand, compare, old, new) in [
        (WrType::FETCH_ADD, 0x1_0000_0005, 0, 0, 0x1_0000_0005),
        (WrType::COMPARE_SWAP, 1, 5, 0x1_0000_0005, 0x1_0000_0005),
        (
            WrType::COMPARE_SWAP,
            u64::MAX,
            0x1_0000_0005,
            0x1_0000_0005,
            u64::MAX,
        ),
        (WrType::FETCH_ADD, 3, 0, u64::MAX, 2u64),
    ] {
        let request = with!(
            work_on(kind, target.sge(8, 8)),
            operand = operand,
            argument = compare
        );
        assert_eq!(h.run(a, request, &[result.whole()]), Ok(8));
        result.area.assert_holds(0, &u64::to_ne_bytes(old));
        target.area.assert_holds(8, &new.to_ne_bytes());
    }
}

#[test]
fn unsignalled_requests_are_done_and_retired_by_a_later_one() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let (source, sink) = (h.filled(15), h.blank(15));
    for i in 0..15 {
        let write = with!(
            work_on(WrType::RDMA_WRITE, sink.sge(i, 1)),
            header.flags = HeaderFlags::NONE
        );
        h.post(a, write, &[source.sge(i, 1)]);
    }
    assert_eq!(h.results(a), []);
    sink.area.assert_holds(0, &pattern(15));
    assert_eq!(h.run(a, work(WrType::NOP), &[]), Ok(0));
    assert_eq!(h.rings_of(a).send.ledger.outstanding(), 0);
}

#[test]
fn a_fenced_write_forwards_what_a_read_brought() {
    const SIZE: usize = 3 << 20;
    let mut h = Host::new();
    let ((a, _), source) = (h.connected(), h.filled(SIZE));
    for fence in [HeaderFlags::READ_FENCE, HeaderFlags::FENCE] {
        let (middle, sink) = (h.blank(SIZE), h.blank(100));
        h.post(
            a,
            work_on(WrType::RDMA_READ, source.whole()),
            &[middle.whole()],
        );
        let write = flagged(work_on(WrType::RDMA_WRITE, sink.whole()), fence);
        h.post(a, write, &[middle.sge(SIZE as u64 - 100, 100)]);
        assert_eq!(h.results(a), [(Status::OK, SIZE as u32), (Status::OK, 100)]);
        sink.area.assert_holds(0, &source.area.get(SIZE - 100, 100));
    }
}

#[test]
fn a_send_waits_for_a_receive_and_holds_back_what_follows() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let (source, sink) = (h.filled(13), h.blank(13));
    h.post(a, work(WrType::SEND), &[source.sge(0, 5)]);
    h.post(
        a,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.whole()],
    );
    h.post(a, work(WrType::NOP), &[]);
    h.advance(timing::RECEIVE_WAIT / 2);
    assert!(h.results(a).is_empty() && sink.area.is_blank());

    h.post_receive(b, &[sink.whole()]);
    assert_eq!(h.results(a), [5, 13, 0].map(|length| (Status::OK, length)));
    assert_eq!(h.counter(Counter::RECEIVE_WAITS), 1);
    h.advance(timing::RECEIVE_WAIT);
    assert_eq!(h.events(), []);
}

#[test]
fn a_small_message_passes_another_qps_large_one() {
    let mut h = Host::new();
    let ((large, _), (small, _)) = (h.connected(), h.connected());
    let [source, sink] = [(); 2].map(|()| h.repeated(1 << 28));
    h.post(
        large,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.sge(0, 1 << 28)],
    );
    h.step();
    h.post(
        small,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.sge(0, 1)],
    );
    (0..4).for_each(|_| h.step());
    let done = [large, small]
        .map(|qp| &h.queues.cqs[&qp.cq])
        .map(|cq| cq.consumer.pending(&cq.region.area));
    assert_eq!(done, [Ok(0), Ok(1)]);
    assert_eq!(h.outcome(large), Ok(1 << 28));
}

#[test]
fn queues_run_past_index_65536() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    for _ in 0..65536 / 16 + 1 {
        for _ in 0..16 {
            h.post_receive(b, &[]);
            h.post(a, work(WrType::SEND), &[]);
        }
        assert_eq!([h.results(a), h.results(b)], [[(Status::OK, 0); 16]; 2]);
    }
}
