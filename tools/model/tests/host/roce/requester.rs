// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RC requester, against a responder that the test plays.

use super::*;
use op::*;

#[test]
fn an_ack_covers_all_up_to_its_psn_and_a_nak_all_before() {
    for (nak, status) in [
        (syndrome::INVALID, Status::REMOTE_INVALID_REQUEST),
        (syndrome::ACCESS, Status::REMOTE_ACCESS_ERROR),
        (syndrome::OPERATION, Status::REMOTE_OPERATION_ERROR),
    ] {
        let mut p = Peer::new(QpType::RC);
        (0..5).for_each(|_| _ = p.post(work(WrType::SEND), &[]));
        // This one counts no credit, which must hold nothing up for good.
        p.acknowledge(0, 1);
        assert_eq!(p.results(), [(Status::OK, 0); 2]);
        assert_eq!(p.acknowledge(nak, 3), []);
        assert_eq!(
            p.results(),
            [Status::OK, status, Status::FLUSHED].map(|status| (status, 0))
        );
        assert_eq!((p.state(), p.host.events()), (QpState::ERROR, vec![]));
    }
}

#[test]
fn answers_to_nothing_that_is_outstanding_are_ignored() {
    let mut p = Peer::new(QpType::RC);
    p.post(work(WrType::SEND), &[]);
    p.acknowledge(syndrome::ACK, 0);
    assert_eq!(p.results(), [(Status::OK, 0)]);
    p.post(work(WrType::SEND), &[]);
    for (n, verdict) in each(
        [0, 3, 0x80_0000, u32::MAX],
        [syndrome::ACK, syndrome::ACCESS, syndrome::RNR + 1],
    ) {
        assert_eq!(p.acknowledge(verdict, n), [], "{verdict:#x} for {n}");
        assert_eq!(p.send(p.packet(READ_ONLY, n, &[1; 4])), []);
        assert_eq!(p.send(p.packet(ATOMIC_ACK, n, &[])), []);
        assert_eq!(p.results(), [], "{verdict:#x} for {n}");
    }
    p.acknowledge(syndrome::ACK, 1);
    assert_eq!(p.results(), [(Status::OK, 0)]);
}

#[test]
fn a_resumed_read_may_be_answered_as_a_new_one_or_as_the_rest_of_the_old() {
    let data = pattern(3000);
    for rest in [
        &[READ_FIRST, READ_LAST][..],
        &[READ_MIDDLE, READ_LAST],
        &[READ_ONLY],
        &[READ_LAST],
    ] {
        let mut p = Peer::new(QpType::RC);
        let (sink, arrived) = (p.host.blank(3001), 3 - rest.len());
        p.post(work(WrType::RDMA_READ), &[sink.sge(0, 3000)]);
        let opcodes = [&[READ_FIRST, READ_MIDDLE][..arrived], rest].concat();
        for (n, (opcode, part)) in (0..).zip(opcodes.into_iter().zip(data.chunks(1024))) {
            if n == arrived as u32 {
                let again = p.wait(SECOND);
                assert_eq!(outline(&again)[0], (READ, n));
            }
            assert_eq!(p.send(p.packet(opcode, n, part)), []);
        }
        assert_eq!(p.results(), [(Status::OK, 3000)]);
        sink.area.assert_holds(0, &data);
    }
}

#[test]
fn a_response_of_the_wrong_kind_or_size_places_nothing() {
    for (kind, opcode, length) in [
        (WrType::RDMA_READ, READ_ONLY, 7),
        (WrType::RDMA_READ, READ_ONLY, 9),
        (WrType::RDMA_READ, READ_FIRST, 1024),
        (WrType::RDMA_READ, ATOMIC_ACK, 0),
        (WrType::FETCH_ADD, READ_ONLY, 8),
        (WrType::SEND, READ_ONLY, 8),
        (WrType::RDMA_WRITE, ATOMIC_ACK, 0),
    ] {
        let mut p = Peer::new(QpType::RC);
        let sink = p.host.blank(2000);
        p.post(work(kind), &[sink.sge(0, 8)]);
        p.send(with!(
            p.packet(opcode, 0, &pattern(length)),
            operand = u64::MAX
        ));
        let outcomes = Vec::from_iter(p.host.poll(p.qp.cq).iter().map(|c| c.outcome));
        assert_eq!(
            outcomes,
            [Outcome::BadResponse],
            "{kind:?}, {opcode:#x}, {length}"
        );
        assert!(sink.area.is_blank());
    }
}

#[test]
fn no_more_reads_and_atomics_are_outstanding_than_the_ord() {
    let mut p = Peer::with(WIRE, QpType::RC, |a| with!(a, ord = 2));
    let sink = p.host.blank(8);
    for kind in [
        WrType::RDMA_READ,
        WrType::FETCH_ADD,
        WrType::RDMA_READ,
        WrType::SEND,
    ] {
        p.host.post(p.qp, work(kind), &[sink.whole()]);
    }
    assert_eq!(outline(&p.sent()), [(READ, 0), (FETCH_ADD, 1)]);
    let next = p.send(p.packet(READ_ONLY, 0, &[1; 8]));
    assert_eq!(outline(&next), [(READ, 2), (SEND_ONLY, 3)]);
}

#[test]
fn a_responder_that_acknowledges_only_on_request_never_makes_it_wait() {
    const PACKETS: u32 = 6000;
    let mut p = Peer::with(WIRE, QpType::RC, |a| with!(a, path_mtu = 256));
    let source = p.host.repeated(256 * PACKETS as usize);
    let mut sent = p.post(work(WrType::RDMA_WRITE), &[source.sge(0, 256 * PACKETS)]);
    let mut next = PSN;
    while !sent.is_empty() {
        assert!(sent
            .iter()
            .map(|p| p.psn)
            .eq(next..next + sent.len() as u32));
        next += sent.len() as u32;
        let asking = sent
            .iter()
            .rfind(|p| p.ack_request)
            .expect("no request for an ACK");
        sent = p.acknowledge(syndrome::ACK, asking.psn - PSN);
    }
    assert_eq!(p.results(), [(Status::OK, 256 * PACKETS)]);
}

#[test]
fn an_unsignalled_message_is_not_sent_again_for_want_of_asking() {
    let mut p = Peer::new(QpType::RC);
    let sent = p.post(SendRequest::new(WrType::SEND, HeaderFlags::NONE), &[]);
    assert!(sent[0].ack_request);
    p.acknowledge(syndrome::ACK, 0);
    assert_eq!((p.wait(10 * SECOND), p.results()), (vec![], vec![]));
}

#[test]
fn sequence_naks_without_progress_use_up_the_retries() {
    let mut p = Peer::with(WIRE, QpType::RC, |a| with!(a, retry_count = 2u8));
    let mut sent = p.post(work(WrType::SEND), &[]);
    for _ in 0..100 {
        sent.extend(p.acknowledge(syndrome::SEQUENCE, 0));
    }
    sent.extend(p.wait(10 * SECOND));
    assert_eq!(outline(&sent), [(SEND_ONLY, 0); 3]);
    assert_eq!(p.results(), [(Status::RETRY_EXCEEDED, 0)]);
}
