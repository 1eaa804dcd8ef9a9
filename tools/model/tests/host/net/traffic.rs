// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An open connection to a scripted peer: odd streams, a peer that does not read, and endings.

use super::rig::*;

/// More than the host's sockets hold.
const HUGE: usize = 1 << 28;

fn connected() -> (Host, Peer, Qp) {
    let subnet = Subnet::new();
    let mut host = subnet.server();
    let (peer, qp) = Peer::connect(subnet, &mut host);
    (host, peer, qp)
}

#[test]
fn tiny_frames_split_at_every_offset_complete_without_further_traffic() {
    let (mut host, mut peer, qp) = connected();
    let (target, sink) = (host.blank(8), host.blank(8));
    let mut sequence = 0;
    for length in 1..=4 {
        for cut in 1..52 {
            sequence += 1;
            let data = vec![sequence as u8; length];
            let bytes = [
                write_frame(target.whole(), &data),
                send_frame(sequence, &data),
            ]
            .concat();
            host.post_receive(qp, &[sink.whole()]);
            peer.say(&mut host, &bytes[..cut]);
            assert_eq!(host.results(qp), []);
            peer.say(&mut host, &bytes[cut..]);
            assert_eq!(host.await_completions(qp, 1), [(Status::OK, length as u32)]);
            target.area.assert_holds(0, &data);
            sink.area.assert_holds(0, &data);
        }
    }
}

#[test]
fn a_message_waits_for_its_receive_even_if_the_peer_has_left() {
    let (mut host, mut peer, qp) = connected();
    let data = pattern(60_000);
    peer.say(&mut host, &send_frame(1, &data));
    peer.finish();
    host.advance(timing::RECEIVE_WAIT / 2);
    let sink = host.blank(70_000);
    host.post_receive(qp, &[sink.whole()]);
    assert_eq!(host.await_completions(qp, 1), [(Status::OK, 60_000)]);
    sink.area.assert_holds(0, &data);
    assert_eq!(host.await_end(), EventId::LLP_CLOSE_COMPLETE);
}

#[test]
fn after_a_reset_a_message_waits_only_briefly() {
    let (mut host, mut peer, qp) = connected();
    peer.say(
        &mut host,
        &[send_frame(1, &[]), send_frame(2, &[])].concat(),
    );
    host.until(|host| (host.counter(Counter::RECEIVE_WAITS) > 0).then_some(()));
    peer.reset();
    host.pump(10_000);
    host.advance(wire::AFTER_RESET - TICK);
    host.post_receive(qp, &[]);
    assert_eq!(host.outcome(qp), Ok(0));
    host.advance(2 * TICK);
    assert_eq!(host.await_end(), EventId::LLP_CONNECTION_RESET);
}

#[test]
fn a_fault_draws_a_terminate_message_after_the_answers_that_were_due() {
    let (mut host, mut peer, qp) = connected();
    let region = host.filled(8);
    let bad = write_frame(region.sge(7, 2), &[0; 2]);
    peer.say(
        &mut host,
        &[read_frame(1, region.whole()), bad.clone()].concat(),
    );
    assert_eq!(host.await_end(), EventId::TAGGED_BASE_BOUNDS_VIOLATION);
    let message = [&hex("1101c000"), &bad[..16]].concat();
    let response = frame("c142 00000007 0000000000000000", &pattern(8));
    let terminate = frame("4147 00000000 00000002 00000001 00000000", &message);
    assert_eq!(
        peer.rest(&mut host),
        ([response, terminate].concat(), false)
    );
    let query = host.query(qp);
    assert_eq!(
        query.data[..query.terminate_msg_length.get() as usize],
        message
    );
    region.area.assert_holds(0, &pattern(8));
}

#[test]
fn each_way_of_leaving_has_its_event() {
    let terminate = frame("4147 00000000 00000002 00000001 00000000 00000000", &[]);
    let unfinished = frame("8140 00000000 0000000000000000", &[]);
    for (last_words, event) in [
        (&[][..], EventId::LLP_CLOSE_COMPLETE),
        (&unfinished[..1], EventId::BAD_LLP_CLOSE),
        (&terminate, EventId::TERMINATE_MESSAGE_RECEIVED),
    ] {
        let (mut host, mut peer, _) = connected();
        peer.say(&mut host, last_words);
        peer.finish();
        assert_eq!((host.await_end(), peer.rest(&mut host).0), (event, vec![]));
        host.until(|host| (host.counter(Counter::CONNECTIONS) == 0).then_some(()));
    }
    let (mut host, peer, _) = connected();
    peer.reset();
    assert_eq!(host.await_end(), EventId::LLP_CONNECTION_RESET);
}

#[test]
fn a_close_ends_in_time_whether_or_not_the_peer_answers() {
    for answers in [true, false] {
        let (mut host, mut peer, qp) = connected();
        host.move_to(qp, QpState::CLOSING).unwrap();
        assert_eq!(peer.rest(&mut host), (vec![], false));
        assert_eq!(host.state(qp), QpState::CLOSING);
        if answers {
            peer.finish();
            assert_eq!(host.await_end(), EventId::LLP_CLOSE_COMPLETE);
        } else {
            host.advance(timing::CLOSE + TICK);
            assert_eq!(host.state(qp), QpState::ERROR);
        }
        host.advance(wire::LINGER);
        assert_eq!(host.counter(Counter::CONNECTIONS), 0);
    }
}

#[test]
fn a_peer_that_never_reads_costs_no_memory() {
    let (mut host, mut peer, _) = connected();
    let (source, target) = (host.repeated(HUGE), host.blank(60_000));
    for sequence in 1..=4 {
        peer.say(&mut host, &read_frame(sequence, source.sge(0, HUGE as u32)));
    }
    let write = write_frame(target.whole(), &pattern(60_000));
    peer.say(&mut host, &write);
    host.until(|_| (!target.area.is_blank()).then_some(()));
    // The adapter goes on receiving, and holds nothing new for it.
    let before = host.allocations;
    (0..200).for_each(|_| peer.say(&mut host, &write));
    assert!(host.allocations <= before + 1, "more than the outbox");
    assert!(host.counter(Counter::TX_BYTES) < HUGE as u64 / 4);

    peer.say(&mut host, &read_frame(5, source.sge(0, 1)));
    assert_eq!(host.await_end(), EventId::IRRQ_OVERFLOW);
    host.advance(wire::LINGER + TICK);
    assert_eq!(host.counter(Counter::CONNECTIONS), 0);
}

#[test]
fn memory_withdrawn_while_a_frame_is_half_sent_leaves_the_stream_whole() {
    let (mut host, mut peer, _) = connected();
    let source = host.repeated(HUGE);
    peer.say(&mut host, &read_frame(1, source.sge(0, HUGE as u32)));
    host.until(|_| (!peer.is_quiet()).then_some(()));
    host.dealloc(source.stag).unwrap();
    source.area.put(0, &vec![0xff; source.area.length]);
    let (bytes, reset) = peer.rest(&mut host);
    let segments = segments(&bytes);
    let (terminate, responses) = segments.split_last().unwrap();
    assert!(!reset && terminate[1] == 0x47 && terminate[18..20] == [1, 0]);
    assert!(responses
        .iter()
        .all(|segment| segment[1] == 0x42 && !segment[14..].contains(&0xff)));
    assert_eq!(host.await_end(), EventId::IRRQ_INVALID_STAG);
}

#[test]
fn what_has_completed_is_delivered_although_the_qp_is_destroyed() {
    let (mut host, mut peer, qp) = connected();
    let source = host.filled(50_000);
    let mut completed = 0;
    loop {
        host.post(qp, work(WrType::SEND), &[source.whole()]);
        host.pump(0);
        match host.results(qp)[..] {
            [(Status::OK, _)] => completed += 1,
            _ => break,
        }
    }
    host.destroy(qp);
    let mut bytes = Vec::new();
    host.until(|host| {
        host.advance(Duration::from_micros(100));
        let outcome = std::io::Read::read_to_end(&mut peer.0, &mut bytes);
        (outcome.unwrap_err().kind() == std::io::ErrorKind::ConnectionReset).then_some(())
    });
    let ends = segments(&bytes)
        .iter()
        .filter(|segment| segment[0] & 0x40 != 0)
        .count();
    assert!(completed > 0 && ends == completed, "{ends} of {completed}");
}
