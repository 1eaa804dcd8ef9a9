// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Callers, good and bad.

use super::rig::*;
use rnic_model::transport::iwarp::MAX_CALLERS;

#[test]
fn no_bad_caller_reaches_the_consumer_and_a_good_one_follows() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let baseline = host.objects();
    let good = mpa_request("1002 0006 8001 8001 6869");

    let malformed = [
        mpa_reply("0001 0000"),
        mpa_request("0003 0000"),
        mpa_request("0001 0201"),
    ];
    for bytes in malformed {
        let mut peer = subnet.caller();
        peer.say(host, &bytes);
        assert_eq!(peer.rest(host).0, b"");
    }
    for cut in 0..good.len() {
        let mut peer = subnet.caller();
        peer.say(host, &good[..cut]);
        peer.finish();
        assert_eq!(peer.rest(host).0, b"");
    }
    subnet.caller().reset();

    let (mut silent, mut slow) = (subnet.caller(), subnet.caller());
    slow.say(host, &good[..21]);
    host.pump(50);
    host.advance(wire::REQUEST - TICK);
    assert!(silent.is_quiet() && slow.is_quiet());
    host.advance(2 * TICK);
    assert_eq!((silent.rest(host).0, slow.rest(host).0), (vec![], vec![]));

    let mut verbose = subnet.caller();
    verbose.say(
        host,
        &mpa_request(&format!("0001 0100 {}", "00".repeat(256))),
    );
    assert_eq!(verbose.rest(host).0, mpa_reply("2001 0000"));
    drop(verbose);

    host.until(|host| (host.objects() == baseline).then_some(()));
    assert_eq!(host.events(), []);
    let mut peer = subnet.caller();
    good.chunks(1).for_each(|byte| peer.say(host, byte));
    assert_eq!(host.await_request().private_data.get(), Some(&b"hi"[..]));
}

#[test]
fn silent_callers_are_bounded_and_keep_nobody_out() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let mut silent: Vec<_> = (0..MAX_CALLERS + 10).map(|_| subnet.caller()).collect();
    Peer::connect(subnet, host);
    for peer in &mut silent[..11] {
        assert_eq!(peer.rest(host), (vec![], true));
    }
    assert!(silent[11..].iter().all(Peer::is_quiet));
}

#[test]
fn a_request_shows_what_the_caller_said_and_the_reply_what_the_consumer_did() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let mut peer = subnet.caller();
    peer.say(
        host,
        &mpa_request(&format!("1002 0103 0002 0003 {}", "ab".repeat(255))),
    );
    let request = host.await_request();
    assert_eq!(request.private_data.get(), Some(&[0xab; 255][..]));
    let Connection {
        local,
        remote,
        ird,
        ord,
    } = request.extension;
    assert_eq!(
        (local.get(), remote.get()),
        (Some(subnet.at(1)), peer.0.local_addr().ok())
    );
    assert_eq!((ird.get(), ord.get()), (2, 3));
    let qp = host.qp();
    let accept = with!(host.accepting(qp, &request), private_data = private(b"ok"));
    host.call(accept).unwrap();
    peer.expect(host, &mpa_reply("1002 0006 0004 0002 6f6b"));
}

#[test]
fn a_request_is_rejected_by_its_consumer_by_its_age_or_by_a_full_backlog() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter(1);
    host.call(with!(host.listening(subnet.at(1).into()), backlog = 2u32))
        .unwrap();
    let mut peers = [(); 3].map(|()| subnet.caller());
    let requests = [0, 1].map(|index| {
        peers[index].say(host, &mpa_request("0001 0000"));
        host.await_request().cr_handle
    });
    peers[2].say(host, &mpa_request("0001 0000"));
    assert_eq!(peers[2].rest(host), (mpa_reply("2001 0000"), false));
    verb!(
        host,
        CrReject,
        ep_handle = requests[0],
        private_data = private(b"no")
    )
    .unwrap();
    assert_eq!(peers[0].rest(host), (mpa_reply("2001 0002 6e6f"), false));
    host.advance(timing::REQUEST + TICK);
    assert_eq!(peers[1].rest(host), (mpa_reply("2001 0000"), false));
    host.advance(wire::LINGER + TICK);
    assert_eq!(host.counter(Counter::CONNECTIONS), 0);
}

#[test]
fn a_caller_that_leaves_before_the_accept_ends_the_connection_after_it() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let baseline = host.counter(Counter::ENDPOINTS);
    for (leave, end) in [
        (drop as fn(Peer), None),
        (Peer::reset, Some(EventId::LLP_CONNECTION_RESET)),
    ] {
        let mut peer = subnet.caller();
        peer.say(host, &mpa_request("0001 0000"));
        let (request, qp) = (host.await_request(), host.qp());
        leave(peer);
        host.pump(50);
        assert_eq!(host.events(), []);
        host.call(host.accepting(qp, &request)).unwrap();
        let found = host.await_end();
        assert!(end.is_none_or(|end| end == found), "{found:?}");
    }
    host.until(|host| (host.counter(Counter::CONNECTIONS) == 0).then_some(()));
    assert_eq!(host.counter(Counter::ENDPOINTS), baseline);
}

#[test]
fn sends_wait_for_the_ready_signal_and_that_has_a_deadline() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let ready_read = (
        read_frame(1, Sge::default()),
        frame("c142 00000007 0000000000000000", &[]),
    );
    for (request, signal) in [
        (
            "8001 8001",
            Some((write_frame(Sge::default(), &[]), vec![])),
        ),
        ("8001 4001", Some(ready_read)),
        ("c001 0001", Some((send_frame(1, &[]), vec![]))),
        ("8001 8001", None),
    ] {
        let mut peer = subnet.caller();
        peer.say(host, &mpa_request(&format!("1002 0004 {request}")));
        let qp = host.take_call();
        peer.hear(host, 24);
        host.post(qp, work(WrType::SEND), &[]);
        host.post_receive(qp, &[]);
        host.advance(wire::OPENING - TICK);
        assert!(peer.is_quiet() && host.results(qp).is_empty());
        let Some((signal, answer)) = signal else {
            host.advance(2 * TICK);
            assert_eq!(host.await_end(), EventId::LLP_CONNECTION_LOST);
            continue;
        };
        peer.say(host, &signal);
        peer.expect(host, &[answer, send_frame(1, &[])].concat());
        host.advance(wire::OPENING);
        assert_eq!(
            (host.results(qp), host.state(qp)),
            (vec![(Status::OK, 0)], QpState::RTS)
        );
        host.destroy(qp);
    }
}
