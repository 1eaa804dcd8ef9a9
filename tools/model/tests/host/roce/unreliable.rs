// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UC QPs.

use super::*;
use op::*;

#[test]
fn a_message_with_a_gap_is_dropped_and_leaves_its_receive_to_the_next() {
    for (kind, lost) in each([WrType::RDMA_WRITE_IMM, WrType::SEND_IMM], [0, 1, 2]) {
        let mut r = Rig::new(WIRE, QpType::UC);
        r.wire.lose(1, move |p| p.psn == PSN + lost);
        let (source, sink) = (r.host(0).filled(4000), r.host(1).blank(3001));
        let first = r.post_receive(1, &[sink.whole()]);
        r.post_receive(1, &[]);
        for (offset, immediate) in [(7, [1; 4]), (0, [2; 4])] {
            let request = with!(work_on(kind, sink.whole()), immediate = immediate);
            r.post(0, request, &[source.sge(offset, 3000)]);
        }
        r.assert_done(0, &[3000, 3000]);
        let found = Vec::from_iter(r.poll(1).iter().map(|c| (c.wr_id, c.byte_len, c.extra)));
        assert_eq!(found, [(first, 3000, Extra::Immediate([2; 4]))]);
        sink.area.assert_holds(0, &pattern(3000));
        assert_eq!((r.state(1), r.events(1)), (QpState::RTS, vec![]));
        r.advance(10 * SECOND);
        let log = r.wire.take();
        assert!(log.len() == 6 && log.iter().all(|p| p.opcode & 0xe0 == UC));
    }
}

#[test]
fn what_the_responder_cannot_take_is_dropped_silently_and_counted() {
    for link in BOTH {
        let mut r = Rig::new(link, QpType::UC);
        let (source, sink) = (r.host(0).filled(3000), r.host(1).blank(3000));
        let assert_dropped = |r: &mut Rig, request| {
            let before = r.counter(1, Counter::DROPS);
            assert_eq!(r.run(request, &[source.whole()]).status, Status::OK);
            assert_eq!((r.results(1), r.state(1)), (vec![], QpState::RTS));
            assert!(r.counter(1, Counter::DROPS) > before);
        };
        assert_dropped(&mut r, work(WrType::SEND));
        assert_dropped(&mut r, work_on(WrType::RDMA_WRITE_IMM, sink.whole()));
        let receive = r.receive(1, 2999);
        assert_dropped(&mut r, work(WrType::SEND));
        assert_dropped(&mut r, work(WrType::RDMA_WRITE));
        assert_dropped(&mut r, work_on(WrType::RDMA_WRITE_IMM, sink.sge(1, 0)));
        r.run(work(WrType::SEND), &[source.sge(0, 2999)]);
        r.assert_done(1, &[2999]);
        receive.area.assert_holds(0, &pattern(2999));
    }
}

#[test]
fn a_new_message_is_taken_at_any_psn() {
    for link in BOTH {
        let mut r = Rig::with(link, QpType::UC, |a| with!(a, sq_psn = PSN + 100));
        let sent = r.start(WrType::SEND, 3000);
        r.assert_done(1, &[3000]);
        sent.assert_arrived();
    }
}

#[test]
fn reads_atomics_and_acks_are_not_of_this_service() {
    let mut p = Peer::new(QpType::UC);
    let target = p.host.blank(8);
    p.receive(8);
    let opcodes = [READ, FETCH_ADD, COMPARE_SWAP, ACK, SEND_ONLY_INV];
    for (opcode, service) in each(opcodes, [0, UC]) {
        let packet = p.packet_on(service | opcode, 0, target.whole(), &[]);
        assert_eq!(p.send(with!(packet, operand = 1u64)), []);
    }
    assert!(target.area.is_blank());
    assert_eq!(p.host.counter(Counter::DROPS), 10);
    assert_eq!(p.send(p.packet(UC | SEND_ONLY, 0, &[1; 8])), []);
    assert_eq!(p.results(), [(Status::OK, 8)]);
}
