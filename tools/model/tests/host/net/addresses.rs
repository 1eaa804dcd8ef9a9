// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the guest may bind and reach, and how that changes.

use super::rig::*;

fn is_open(from: SocketAddr, to: SocketAddr) -> bool {
    Peer::call(from, to).is_ok()
}

fn status_of_call(host: &mut Host, ip: &str) -> Status {
    let qp = host.qp();
    host.dial(qp, ip, PORT);
    host.await_status()
}

#[test]
fn without_a_range_nothing_is_bound_or_called() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter_with(1, |config| config.nets.clear());
    host.listen(&subnet.ip(1), PORT);
    assert!(!is_open(subnet.at(2), subnet.at(1)) && host.device.net_fd().is_none());
    let _listener = TcpListener::bind(subnet.at(2)).unwrap();
    assert_eq!(status_of_call(host, &subnet.ip(2)), Status::NET_UNREACHABLE);
}

#[test]
fn the_range_bounds_calls_binds_and_callers() {
    let subnet = Subnet::new();
    let _listeners = [2, 8].map(|index| TcpListener::bind(subnet.at(index)).unwrap());
    let host = &mut subnet.server();
    assert_eq!(status_of_call(host, &subnet.ip(8)), Status::NET_UNREACHABLE);
    assert_eq!(status_of_call(host, &subnet.ip(3)), Status::CONN_REFUSED);
    let mut outsider = Peer::call(subnet.at(9), subnet.at(1)).unwrap();
    assert_eq!(outsider.rest(host), (vec![], true));

    let outside = &mut subnet.adapter(10);
    outside.listen(&subnet.ip(10), PORT);
    assert!(!is_open(subnet.at(2), subnet.at(10)));
    assert_eq!(
        status_of_call(outside, &subnet.ip(2)),
        Status::ADDR_NOT_AVAIL
    );
}

#[test]
fn a_port_that_the_host_uses_is_refused_on_every_address() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter(1);
    host.configure(SetOption::ADD_ADDR, &subnet.ip(3), 28)
        .unwrap();
    let taken = TcpListener::bind(subnet.at(3)).unwrap();
    let baseline = host.objects();
    for ip in [&subnet.ip(3), "0.0.0.0"] {
        let refusal = host.call(host.listening(address(ip, PORT))).err();
        assert_eq!(
            (refusal, host.objects()),
            (Some(Status::ADDR_IN_USE), baseline)
        );
    }
    assert!(!is_open(subnet.at(2), subnet.at(1)));
    drop(taken);
    host.listen("0.0.0.0", PORT);
}

#[test]
fn a_wildcard_follows_the_guests_addresses_and_no_others() {
    let subnet = Subnet::new();
    let host = &mut subnet.adapter(3);
    let open = || [1, 3].map(|index| is_open(subnet.at(2), subnet.at(index)));
    let (listener, _) = host.listen("::", PORT);
    assert_eq!(open(), [false, true]);

    host.configure(SetOption::ADD_ADDR, &subnet.ip(1), 28)
        .unwrap();
    let (mut connected, _) = Peer::connect(subnet, host);
    let mut undecided = subnet.caller();
    undecided.say(host, &mpa_request("0001 0000"));
    let request = host.await_request();

    host.configure(SetOption::DEL_ADDR, &subnet.ip(1), 28)
        .unwrap();
    assert_eq!(open(), [false, true]);
    assert_eq!(host.await_end(), EventId::LLP_CONNECTION_LOST);
    assert_eq!([connected.rest(host).1, undecided.rest(host).1], [true; 2]);
    let qp = host.qp();
    if host.call(host.accepting(qp, &request)).is_ok() {
        host.await_end();
    }

    verb!(host, EpListenDestroy, ep_handle = listener).unwrap();
    assert_eq!(open(), [false, false]);
}

#[test]
fn a_link_that_is_down_carries_nothing_until_it_is_up() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let (mut peer, _) = Peer::connect(subnet, host);
    verb!(host, RnicSetConfig, option = SetOption::LINK_DOWN).unwrap();
    assert_eq!(host.await_end(), EventId::LLP_CONNECTION_LOST);
    assert_eq!([peer.rest(host).1, subnet.caller().rest(host).1], [true; 2]);
    assert_eq!(status_of_call(host, &subnet.ip(2)), Status::NET_DOWN);
    verb!(host, RnicSetConfig, option = SetOption::LINK_UP).unwrap();
    Peer::connect(subnet, host);
}

#[test]
fn a_reset_of_the_adapter_leaves_no_socket() {
    let subnet = Subnet::new();
    let host = &mut subnet.server();
    let (mut peer, _) = Peer::connect(subnet, host);
    host.bring_up(MODES);
    assert!(peer.rest(host).1 && !is_open(subnet.at(2), subnet.at(1)));
    assert_eq!(host.counter(Counter::CONNECTIONS), 0);
}
