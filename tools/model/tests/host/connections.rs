// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Listening, connecting, accepting and rejecting, on the local link.

use crate::driver::*;

const IP6: &str = "2001:db8::1";

/// Whether a connection to this port of the adapter reaches a listener.
pub fn answers(h: &mut Host, ip: &str, port: u16) -> bool {
    let qp = h.qp();
    h.dial(qp, ip, port);
    let event: ConnectionRequest = h.event().unwrap();
    let reached = event.event.header.id == EventId::CONNECTION_REQUEST.get();
    if reached {
        verb!(h, CrReject, ep_handle = event.cr_handle).unwrap();
        h.connect_results();
    } else {
        assert_eq!(event.event.header.result, Status::CONN_REFUSED);
    }
    assert_eq!(h.state(qp), QpState::IDLE);
    reached
}

#[test]
fn both_sides_learn_the_addresses_and_the_private_data() {
    for (ip, ipv4) in [(IP, [192, 0, 2, 1]), (IP6, [0; 4])] {
        let mut h = Host::new();
        h.configure(SetOption::ADD_ADDR, IP6, 64).unwrap();
        let (a, b, (listener, _)) = (h.qp(), h.qp(), h.listen(ip, 7));
        let (near, far) = (address(ip, 99), address(ip, 7));
        let most = private(&pattern(MAX_PRIVATE_DATA));
        let connect = h.connecting(a, far);
        h.call(with!(
            connect,
            private_data = most,
            extension.connection.local = near
        ))
        .unwrap();
        assert_eq!(h.state(a), QpState::CONNECTING);

        let r = h.connection_request();
        assert_eq!(
            (r.event.resource_type, r.event.resource.get()),
            (Resource::EP, listener)
        );
        assert_eq!(
            (r.event.user_context.get(), r.private_data),
            (LISTENER_CONTEXT, most)
        );
        assert_eq!(
            (r.laddr, r.raddr, r.lport.get(), r.rport.get()),
            (ipv4, ipv4, 7, 99)
        );
        assert_eq!((r.extension.local, r.extension.remote), (far, near));
        assert!(r.event.header.flags.contains(HeaderFlags::EXTENDED));
        let q = verb!(h, EpQuery, ep_handle = r.cr_handle).unwrap();
        assert_eq!((q.local, q.remote), (far, near));

        h.call(with!(h.accepting(b, &r), private_data = private(b"yes")))
            .unwrap();
        let r = h.connect_results();
        assert_eq!(
            (r.event.header.result, r.event.qp_state),
            (Status::OK, QpState::RTS)
        );
        assert_eq!(
            (r.event.resource.get(), r.private_data),
            (a.handle, private(b"yes"))
        );
        assert_eq!(
            (r.laddr, r.raddr, r.lport.get(), r.rport.get()),
            (ipv4, ipv4, 99, 7)
        );
        assert_eq!((r.extension.local, r.extension.remote), (near, far));
        let q = h.query(b);
        assert_eq!(
            (q.local_addr, q.local_port.get(), q.remote_port.get()),
            (ipv4, 7, 99)
        );
        assert_eq!((q.extension.local, q.extension.remote), (far, near));

        assert_eq!([h.results(a), h.results(b)], [[]; 2]);
        h.assert_carries(b, a);
    }
}

#[test]
fn the_original_fields_are_enough_to_connect() {
    let mut h = Host::new();
    let (a, b) = (h.qp(), h.qp());
    verb!(
        h,
        EpListenCreate,
        local_addr = [192, 0, 2, 1],
        local_port = 7,
        backlog = 1
    )
    .unwrap();
    let junk = with!(ConnectExtension::default(), connection.ord = 999);
    verb!(
        h,
        QpConnect,
        qp_handle = a.handle,
        remote_addr = [192, 0, 2, 1],
        remote_port = 7,
        extension = junk
    )
    .unwrap();
    assert_ne!(h.accept(b).rport, 0);
    assert_eq!(h.query(a).ord, 4);
    h.assert_carries(a, b);
}

#[test]
fn each_ord_is_lowered_to_the_peers_ird() {
    let mut h = Host::new();
    let (a, b, _) = (h.qp(), h.qp(), h.listen(IP, 7));
    let connect = h.connecting(a, address(IP, 7));
    h.call(with!(
        connect,
        extension.connection.ird = 3,
        extension.connection.ord = 9
    ))
    .unwrap();
    let request = h.connection_request();
    assert_eq!(
        (request.extension.ird.get(), request.extension.ord.get()),
        (3, 9)
    );
    let accept = with!(
        h.accepting(b, &request),
        header.flags = HeaderFlags::EXTENDED,
        extension.ird = 0,
        extension.ord = 5
    );
    let depths = h.call(accept).unwrap().depths;
    assert_eq!((depths.ird.get(), depths.ord.get()), (0, 3));
    let depths = h.connect_results().extension;
    assert_eq!((depths.ird.get(), depths.ord.get()), (3, 0));

    h.assert_carries(a, b);
    let region = h.blank(8);
    let read = work_on(WrType::RDMA_READ, region.whole());
    (0..16).for_each(|_| _ = h.post(b, read, &[region.whole()]));
    assert_eq!(h.results(b), [(Status::OK, 8); 16]);
    assert_eq!(
        h.run(a, read, &[region.whole()]),
        Err(Status::ZERO_RDMA_READ_RESOURCES)
    );
}

#[test]
fn a_rejection_carries_private_data_and_leaves_the_qp_usable() {
    let mut h = Host::new();
    let (a, b, _) = (h.qp(), h.qp(), h.listen(IP, 7));
    h.dial(a, IP, 7);
    let handle = h.connection_request().cr_handle;
    let good = request!(
        h,
        CrReject,
        ep_handle = handle,
        private_data = private(b"no")
    );
    refused! { h, good; INVALID_PRIVATE_DATA_LENGTH: private_data.length = 256; }
    h.call(good).unwrap();
    refused! { h, good; INVALID_EP; }
    let r = h.connect_results();
    assert_eq!(
        (r.event.header.result, r.event.qp_state),
        (Status::CONN_REJECTED, QpState::IDLE)
    );
    assert_eq!(r.private_data, private(b"no"));
    h.connect(a, b);
    h.assert_carries(a, b);
}

#[test]
fn bad_connects_and_accepts_are_refused() {
    let mut h = Host::new();
    let (a, b, (listener, _)) = (h.qp(), h.qp(), h.listen(IP, 7));
    let good = h.connecting(a, address(IP, 7));
    refused! { h, good;
        INVALID_QP: qp_handle = 0;
        INVALID_PRIVATE_DATA_LENGTH: private_data.length = 256;
        INVALID_IRD: extension.connection.ird = MAX_READ_DEPTH + 1;
        INVALID_ORD: extension.connection.ord = MAX_READ_DEPTH + 1;
    }
    h.call(with!(
        good,
        extension.connection.local = address("192.0.2.2", 0)
    ))
    .unwrap();
    assert_eq!(
        h.connect_results().event.header.result,
        Status::ADDR_NOT_AVAIL
    );
    h.call(good).unwrap();
    refused! { h, good; INVALID_QP_STATE; }

    let request = h.connection_request();
    let good = with!(
        h.accepting(b, &request),
        header.flags = HeaderFlags::EXTENDED
    );
    refused! { h, good;
        INVALID_QP: qp_handle = 0;
        INVALID_QP_STATE: qp_handle = a.handle;
        INVALID_EP: ep_handle = listener;
        INVALID_PRIVATE_DATA_LENGTH: private_data.length = u32::MAX;
        INVALID_IRD: extension.ird = MAX_READ_DEPTH + 1;
        INVALID_ORD: extension.ord = MAX_READ_DEPTH + 1;
    }
    h.call(good).unwrap();
    let other = h.qp();
    refused! { h, good; INVALID_EP: qp_handle = other.handle; }
}

#[test]
fn a_port_has_one_listener_at_a_time() {
    let mut h = Host::new();
    let (listener, port) = h.listen(IP, 0);
    assert!(port != 0 && h.listen(IP, 0).1 != port);
    refused! { h, h.listening(address(IP, port));
        ADDR_IN_USE;
        ADDR_IN_USE: local = address("0.0.0.0", port);
        ADDR_NOT_AVAIL: local = address("192.0.2.2", port);
    }
    assert!(answers(&mut h, IP, port));
    let destroy = request!(h, EpListenDestroy, ep_handle = listener);
    h.call(destroy).unwrap();
    refused! { h, destroy; INVALID_EP; }
    assert!(!answers(&mut h, IP, port));
    h.listen(IP, port);
}

#[test]
fn a_wildcard_covers_addresses_that_come_later() {
    for (ip, v6_only, reached) in [
        ("0.0.0.0", 0, [true, false]),
        ("::", 0, [true, true]),
        ("::", 1, [false, true]),
        ("127.0.0.1", 0, [false, false]),
    ] {
        let mut h = Host::new();
        h.call(with!(h.listening(address(ip, 7)), v6_only = v6_only))
            .unwrap();
        h.configure(SetOption::ADD_ADDR, IP6, 64).unwrap();
        assert_eq!([IP, IP6].map(|ip| answers(&mut h, ip, 7)), reached, "{ip}");
    }
}

#[test]
fn the_backlog_bounds_undecided_requests() {
    let mut h = Host::new();
    h.call(with!(h.listening(address(IP, 7)), backlog = 2))
        .unwrap();
    let requests = [h.qp(), h.qp()].map(|qp| {
        h.dial(qp, IP, 7);
        h.connection_request()
    });
    assert!(!answers(&mut h, IP, 7));
    verb!(h, CrReject, ep_handle = requests[0].cr_handle).unwrap();
    h.connect_results();
    assert!(answers(&mut h, IP, 7));
}

#[test]
fn a_request_outlives_its_listener_and_then_expires() {
    let mut h = Host::new();
    let (listener, _) = h.listen(IP, 7);
    let [a, b, c, d] = [(); 4].map(|()| h.qp());
    let [first, second] = [a, c].map(|qp| {
        h.dial(qp, IP, 7);
        h.connection_request()
    });
    verb!(h, EpListenDestroy, ep_handle = listener).unwrap();
    h.advance(timing::REQUEST - timing::WATCH);
    h.call(h.accepting(b, &first)).unwrap();
    assert_eq!(h.connect_results().event.header.result, Status::OK);

    h.advance(timing::WATCH * 2);
    assert_eq!(
        h.connect_results().event.header.result,
        Status::CONN_TIMEDOUT
    );
    refused! { h, h.accepting(d, &second); INVALID_EP; }
    assert_eq!(
        (h.state(c), h.counter(Counter::ENDPOINTS)),
        (QpState::IDLE, 0)
    );
    h.assert_carries(a, b);
}

#[test]
fn an_abandoned_request_does_not_reach_the_qps_next_owner() {
    let mut h = Host::new();
    let (a, b, _) = (h.qp(), h.qp(), h.listen(IP, 7));
    h.dial(a, IP, 7);
    let abandoned = h.connection_request();
    h.destroy(a);
    let next = h.qp();
    h.dial(next, IP, 7);
    h.connection_request();
    h.call(h.accepting(b, &abandoned)).unwrap();
    assert_eq!(
        [h.state(next), h.state(b)],
        [QpState::CONNECTING, QpState::ERROR]
    );
    assert_eq!(h.events(), [(b.handle, EventId::LLP_CONNECTION_RESET)]);
}
