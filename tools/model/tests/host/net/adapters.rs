// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two adapters, with and without a CRC.

use super::rig::*;

fn adapters(crc: bool) -> (Subnet, Host, Host) {
    let subnet = Subnet::new();
    (
        subnet,
        subnet.adapter_with(2, |config| config.crc = crc),
        subnet.server(),
    )
}

fn connect(subnet: Subnet, a: &mut Host, b: &mut Host) -> (Qp, Qp) {
    let (active, passive) = (a.qp(), b.qp());
    a.dial(active, &subnet.ip(1), PORT);
    let request: ConnectionRequest = together(a, b, |_, b| b.event());
    b.call(b.accepting(passive, &request)).unwrap();
    assert_eq!(a.await_status(), Status::OK);
    (active, passive)
}

#[test]
fn every_size_arrives_intact() {
    for crc in [false, true] {
        let (subnet, mut a, mut b) = adapters(crc);
        let (active, passive) = connect(subnet, &mut a, &mut b);
        for length in [1, 8191, 8192, 64_752, 64_753, (3 << 20) + 5] {
            let (source, back) = (a.filled(length), a.blank(length + 1));
            let (sink, target) = (b.blank(length + 1), b.blank(length + 2));
            let length = length as u32;
            b.post_receive(passive, &[sink.whole()]);
            a.post(active, work(WrType::SEND), &[source.whole()]);
            a.post(
                active,
                work_on(WrType::RDMA_WRITE, target.sge(1, 0)),
                &[source.whole()],
            );
            a.post(
                active,
                work_on(WrType::RDMA_READ, target.sge(1, 0)),
                &[back.sge(0, length)],
            );
            assert_eq!(
                completions(&mut a, &mut b, active, 3),
                [(Status::OK, length); 3]
            );
            assert_eq!(b.outcome(passive), Ok(length));
            for (region, offset) in [(sink, 0), (target, 1), (back, 0)] {
                region.area.assert_holds(offset, &pattern(length as usize));
            }
        }
    }
}

#[test]
fn reads_in_both_directions_neither_deadlock_nor_allocate() {
    const SIZE: u32 = 4 << 20;
    for crc in [false, true] {
        let (subnet, mut a, mut b) = adapters(crc);
        let (active, passive) = connect(subnet, &mut a, &mut b);
        let (here, there) = (a.repeated(SIZE as usize), b.repeated(SIZE as usize));
        let mut round = || {
            let before = a.allocations + b.allocations;
            for _ in 0..6 {
                a.post(
                    active,
                    work_on(WrType::RDMA_READ, there.whole()),
                    &[here.sge(0, SIZE)],
                );
                b.post(
                    passive,
                    work_on(WrType::RDMA_READ, here.whole()),
                    &[there.sge(0, SIZE)],
                );
            }
            assert_eq!(
                completions(&mut a, &mut b, active, 6),
                [(Status::OK, SIZE); 6]
            );
            assert_eq!(
                completions(&mut b, &mut a, passive, 6),
                [(Status::OK, SIZE); 6]
            );
            a.allocations + b.allocations - before
        };
        // Buffers and lists grow to their working size, which depends a little on timing.
        assert!((0..4).any(|_| round() == 0));
    }
}

#[test]
fn a_small_message_is_not_stuck_behind_another_qps_transfer() {
    const SIZE: u32 = 1 << 30;
    let (subnet, mut a, mut b) = adapters(false);
    let ((bulk, _), (small, receiver)) = (
        connect(subnet, &mut a, &mut b),
        connect(subnet, &mut a, &mut b),
    );
    let (here, there) = (a.repeated(SIZE as usize), b.repeated(SIZE as usize));
    a.post(
        bulk,
        work_on(WrType::RDMA_WRITE, there.whole()),
        &[here.sge(0, SIZE)],
    );
    b.post_receive(receiver, &[]);
    a.post(small, work(WrType::SEND), &[]);
    assert_eq!(completions(&mut b, &mut a, receiver, 1), [(Status::OK, 0)]);
    assert!(b.counter(Counter::RX_BYTES) < u64::from(SIZE) / 8);
}

#[test]
fn an_injected_crc_error_ends_a_connection_that_has_crcs() {
    for crc in [false, true] {
        let (subnet, mut a, mut b) = adapters(crc);
        let (active, passive) = connect(subnet, &mut a, &mut b);
        a.device.control("corrupt-crc".parse().unwrap()).unwrap();
        b.post_receive(passive, &[]);
        a.post(active, work(WrType::SEND), &[]);
        let status = if crc { Status::FLUSHED } else { Status::OK };
        assert_eq!(completions(&mut b, &mut a, passive, 1), [(status, 0)]);
        assert_eq!(b.counter(Counter::CRC_ERRORS), u64::from(crc));
        if crc {
            assert_eq!(a.await_end(), EventId::TERMINATE_MESSAGE_RECEIVED);
        }
    }
}
