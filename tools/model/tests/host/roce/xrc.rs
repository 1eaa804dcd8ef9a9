// SPDX-License-Identifier: GPL-2.0 OR MIT

//! XRC: its header on the wire, and what a target takes from the SRQ that a request names.

use super::*;
use op::*;

/// A target, whose domain is [`PD`].
fn target() -> Peer {
    let create = |host: &mut Host| {
        let request = with!(host.qp_request(0), qp_type = QpType::XRC_TARGET);
        host.create_qp(request)
    };
    Peer::of(WIRE, create, |usual| usual)
}

/// An SRQ of `pd` in `domain`, and its CQ.
fn srq(h: &mut Host, domain: u32, pd: u32) -> (u32, u32) {
    let cq = h.cq(8);
    let xrc = |srq| {
        with!(
            srq as SrqCreate,
            cq_handle = cq,
            xrc_domain = domain,
            pd_id = pd
        )
    };
    (
        h.srq_with(8, |srq| with!(xrc(srq), completion_context = u64::from(cq))),
        cq,
    )
}

#[test]
fn each_packet_of_a_request_names_the_srq() {
    let mut p = Peer::new(QpType::XRC_INITIATOR);
    let region = p.host.filled(3000);
    for (kind, length) in [
        (WrType::SEND, 3000),
        (WrType::RDMA_WRITE_IMM, 1025),
        (WrType::FETCH_ADD, 8),
        (WrType::RDMA_READ, 5),
    ] {
        let request = with!(work(kind), page_count = 0x12_3456);
        p.host.post(p.qp, request, &[region.sge(0, length)]);
    }
    let sent = p.sent();
    let opcodes = [
        SEND_FIRST,
        SEND_MIDDLE,
        SEND_LAST,
        WRITE_FIRST,
        WRITE_LAST_IMM,
        FETCH_ADD,
        READ,
    ];
    let found = Vec::from_iter(sent.iter().map(|p| (p.opcode, p.srq)));
    assert_eq!(found, opcodes.map(|opcode| (XRC | opcode, 0x12_3456)));

    p.send(p.packet(ATOMIC_ACK, 5, &[]));
    assert_eq!(p.results(), [], "the answer is RC's");
    p.send(p.packet(XRC | ATOMIC_ACK, 5, &[]));
    p.send(p.packet(XRC | READ_ONLY, 6, &[1; 5]));
    assert_eq!(p.results(), [3000, 1025, 8, 5].map(|n| (Status::OK, n)));
}

#[test]
fn a_message_completes_to_the_cq_of_its_srq() {
    let mut p = target();
    let other = p.host.other_pd();
    for (n, pd) in (0..).zip([PD, other]) {
        let ((srq, cq), sink) = (srq(&mut p.host, PD, pd), p.host.region_in(pd, 16, LOCAL));
        p.host.post_shared(srq, &[sink.whole()]);
        let answer = p.send(with!(p.packet(XRC | SEND_ONLY, n, b"hello"), srq = srq));
        assert_eq!(outline(&answer), [(XRC | ACK, n)]);
        let facts = |e: &Cqe| (e.handle.get(), e.qp_user_context.get(), e.bytes_rcvd.get());
        let entries = Vec::from_iter(p.host.entries(cq).iter().map(facts));
        assert_eq!(entries, [(p.qp.handle, cq.into(), 5)]);
        sink.area.assert_holds(0, b"hello");
    }
}

#[test]
fn a_remote_key_must_be_of_the_srqs_pd() {
    let mut p = target();
    let other = p.host.other_pd();
    let (srq, _) = srq(&mut p.host, PD, other);
    for (n, (pd, granted)) in (0..).zip([(other, true), (PD, false)]) {
        let sink = p.host.region_in(pd, 4, ALL_RIGHTS);
        let write = p.packet_on(XRC | WRITE_ONLY, n, sink.whole(), b"data");
        let refused = p.send(with!(write, srq = srq))[0].syndrome == syndrome::ACCESS;
        assert_eq!([refused, sink.area.is_blank()], [!granted; 2]);
    }
}

#[test]
fn an_srq_outside_the_domain_is_an_invalid_request() {
    for choice in 0..3 {
        let mut p = target();
        let other = p.host.other_pd();
        let number = [srq(&mut p.host, other, PD).0, p.host.srq(8), 999][choice];
        let answer = p.send(with!(p.packet(XRC | SEND_ONLY, 0, &[]), srq = number));
        assert_eq!(
            (answer[0].syndrome, p.state()),
            (syndrome::INVALID, QpState::ERROR)
        );
        let why = p.host.why().join("\n");
        assert!(
            why.contains(&format!("XRC domain has no SRQ {number}")),
            "{why}"
        );
    }
}

#[test]
fn an_srq_may_go_in_the_middle_of_a_message() {
    let mut p = target();
    let ((srq, cq), sink) = (srq(&mut p.host, PD, PD), p.host.blank(2048));
    p.host.post_shared(srq, &[sink.whole()]);
    p.send(with!(
        p.packet(XRC | SEND_FIRST, 0, &pattern(1024)),
        srq = srq
    ));
    verb!(p.host, SrqDestroy, srq_handle = srq).unwrap();
    verb!(p.host, CqDestroy, cq_handle = cq).unwrap();
    p.send(with!(p.packet(XRC | SEND_LAST, 1, &[9; 4]), srq = srq));
    assert_eq!(p.state(), QpState::ERROR);
    sink.area.assert_holds(0, &pattern(1024));
}

#[test]
fn iwarp_has_none() {
    let mut h = Host::new();
    let (cq, (srq, _)) = (h.cq(1), h.srq_request(1));
    refused!(h, srq; NOT_IMPLEMENTED: cq_handle = cq, xrc_domain = PD;);
}
