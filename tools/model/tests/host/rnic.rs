// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about the adapter as a whole, and its modes.

use crate::driver::*;
use std::net::TcpListener;

fn with_modes(modes: RnicFlags) -> Host {
    Host::with(&Config::new(MAC), modes)
}

#[test]
fn the_rnic_opens_once_and_closes_when_empty() {
    let mut h = Host::new();
    assert_eq!(h.open(MODES), Err(Status::IN_USE));
    refused! { h, request!(h, RnicClose); IN_USE; }
    verb!(h, PdDealloc, pd_id = PD).unwrap();

    let (listener, _) = h.listen(IP, 0);
    refused! { h, request!(h, RnicClose); IN_USE; }
    verb!(h, EpListenDestroy, ep_handle = listener).unwrap();
    let buffer = verb!(h, BufAlloc, size = 4).unwrap();
    refused! { h, request!(h, RnicClose); IN_USE; }
    verb!(h, BufFree, offset = buffer.offset, size = buffer.size).unwrap();

    verb!(h, RnicClose).unwrap();
    refused! { h, request!(h, RnicQuery); INVALID_RNIC; }
    assert_eq!(h.open(RnicFlags::new(0x100)), Err(Status::INVALID_MODE));
    h.open(MODES).unwrap();
    assert_eq!(verb!(h, RnicQuery).unwrap().user_context, RNIC_CONTEXT);
}

#[test]
fn every_verb_checks_the_rnic_handle() {
    let mut hosts = [Host::new(), Wire::new().host()];
    let exempt = [Verb::INIT, Verb::TERM, Verb::RNIC_OPEN, Verb::CONSOLE];
    for (verb, name) in Verb::NAMED
        .iter()
        .filter(|(verb, _)| !exempt.contains(verb))
    {
        for filler in [0, 0x7f] {
            let call = |h: &mut Host| h.call_raw::<Header>(*verb, &[filler; 1024]);
            let mut replies = Vec::from_iter(hosts.iter_mut().map(call));
            // One personality may lack it.
            replies.retain(|reply| *reply != Err(Status::NOT_IMPLEMENTED));
            replies.dedup();
            assert_eq!(replies, [Err(Status::INVALID_RNIC)], "{name}");
        }
    }
}

#[test]
fn each_static_mode_fixes_its_own_depth() {
    for (modes, ird, ord) in [
        (RnicFlags::NONE, Ok(9), Ok(9)),
        (
            RnicFlags::IRD_STATIC,
            Err(Status::QP_ATTR_CANNOT_CHANGE),
            Ok(9),
        ),
        (
            RnicFlags::ORD_STATIC,
            Ok(9),
            Err(Status::QP_ATTR_CANNOT_CHANGE),
        ),
        (RnicFlags::QP_STATIC, Ok(9), Ok(9)),
    ] {
        let mut h = with_modes(modes);
        let qp = h.qp();
        let unchanged = h.unchanged(qp);
        assert_eq!(h.call(with!(unchanged, ird = 9)).map(|r| r.ird.get()), ird);
        assert_eq!(h.call(with!(unchanged, ord = 9)).map(|r| r.ord.get()), ord);
        refused! { h, unchanged;
            QP_ATTR_CANNOT_CHANGE: sq_depth = 32;
            QP_ATTR_CANNOT_CHANGE: rq_depth = 32;
        }
    }
}

#[test]
fn srqs_and_privileged_qps_need_their_modes() {
    let mut h = with_modes(RnicFlags::PRIV_MODE);
    let (srq, _) = h.srq_request(4);
    refused! { h, srq; INVALID_MODE; }
    h.privileged();

    let mut h = with_modes(RnicFlags::SRQ_SUPPORTED);
    h.srq(4);
    let (cq, ring) = (h.cq(4), h.ring_region(2 * PAGE_SIZE));
    let qp = with!(h.qp_request(cq), ring_stag = ring.stag);
    refused! { h, qp; INSUFFICIENT_PRIVILEGES: flags = KERNEL; }
    h.call(qp).unwrap();
}

#[test]
fn block_mode_takes_blocks_of_any_size() {
    let blocks = |h: &Host, area: &Area| {
        let request = h.registration(&[area.bus(1001), area.bus(7)], 150, ALL_RIGHTS);
        with!(request, pages.pbe_size = 100, pages.fbo = 30)
    };
    let mut h = Host::new();
    refused! { h, blocks(&h, &h.ram.contiguous(PAGE_SIZE)); INVALID_PAGE_SIZE; }

    let mut h = with_modes(RnicFlags::PBL_BLOCK_MODE);
    let area = h.ram.contiguous(PAGE_SIZE);
    let stag = h.register(blocks(&h, &area), &[]);
    let ((a, _), source) = (h.connected(), h.filled(150));
    let write = work_on(WrType::RDMA_WRITE, Sge::new(stag, VA, 0));
    assert_eq!(h.run(a, write, &[source.whole()]), Ok(150));
    let data = pattern(150);
    area.assert_holds(7, &[&data[70..], &[0; 944], &data[..70]].concat());
}

/// What RNIC_GETCONFIG lists, sorted.
fn listed(h: &mut Host, option: GetOption) -> Vec<String> {
    let area = h.ram.contiguous(PAGE_SIZE);
    let reply = verb!(
        h,
        RnicGetConfig,
        option = option,
        reply_buf = area.bus(0),
        reply_buf_len = 4096
    )
    .unwrap();
    assert_eq!(reply.option, option);
    let bytes = area.get(0, reply.count_len.get() as usize * size_of::<Prefix>());
    area.assert_holds(0, &bytes);
    let mut list: Vec<_> = bytes
        .chunks(size_of::<Prefix>())
        .map(|record| Prefix::read_from_bytes(record).unwrap())
        .map(|prefix| format!("{}/{}", prefix.address.get().unwrap().ip(), prefix.length))
        .collect();
    list.sort();
    list
}

#[test]
fn addresses_and_routes_are_added_listed_and_removed() {
    let mut h = Host::new();
    h.configure(SetOption::ADD_ADDR, "2001:db8::1", 64).unwrap();
    h.configure(SetOption::ADD_ROUTE, "203.0.113.0", 24)
        .unwrap();
    let original = request!(
        h,
        RnicSetConfig,
        address = [198, 51, 100, 1],
        netmask = [255, 255, 240, 0]
    );
    h.call(with!(original, option = SetOption::ADD_ADDR))
        .unwrap();
    let all = ["192.0.2.1/24", "198.51.100.1/20", "2001:db8::1/64"];
    assert_eq!(listed(&mut h, GetOption::ADDRS), all);
    assert_eq!(listed(&mut h, GetOption::ROUTES), ["203.0.113.0/24"]);

    refused! { h, original;
        INVALID_MODIFIER: option = SetOption::new(7);
        INVALID_NETMASK: option = SetOption::ADD_ADDR, netmask = [255, 0, 255, 0];
        NOT_FOUND: option = SetOption::DEL_ROUTE;
        NOT_FOUND: option = SetOption::DEL_ADDR, address = [198, 51, 100, 2];
    }
    refused! { h, h.setting(SetOption::ADD_ADDR, "192.0.2.9", 33); INVALID_NETMASK; }
    refused! { h, h.setting(SetOption::ADD_ADDR, "0.0.0.0", 0); INVALID_ADDRESS; }

    h.call(with!(original, option = SetOption::DEL_ADDR))
        .unwrap();
    h.configure(SetOption::DEL_ROUTE, "203.0.113.0", 24)
        .unwrap();
    assert_eq!(listed(&mut h, GetOption::ADDRS), [all[0], all[2]]);
    assert_eq!(listed(&mut h, GetOption::ROUTES), [""; 0]);
}

#[test]
fn getconfig_keeps_to_its_buffer() {
    let mut h = Host::new();
    let area = h.ram.contiguous(PAGE_SIZE);
    let good = request!(
        h,
        RnicGetConfig,
        option = GetOption::ADDRS,
        reply_buf = area.bus(0),
        reply_buf_len = 24
    );
    refused! { h, good;
        INVALID_BUFFER_SIZE: reply_buf_len = 23;
        INVALID_ADDRESS: reply_buf = HOLE - 1;
        INVALID_MODIFIER: option = GetOption::new(3);
    }
    assert!(area.is_blank());
    assert_eq!(h.call(good).unwrap().count_len, 1);
}

#[test]
fn routes_and_the_link_decide_what_is_tried() {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = peer.local_addr().unwrap().port();
    let config = with!(
        Config::new(MAC),
        nets = vec!["127.0.0.0/8".parse().unwrap()]
    );
    let mut h = Host::attached(&config);
    h.bring_up(MODES);
    let qp = h.qp();
    let unreachable = Some(Status::NET_UNREACHABLE);
    for (option, ip, length, refusal) in [
        (SetOption::ADD_ADDR, "127.1.0.1", 24, None),
        (SetOption::ADD_ROUTE, "127.2.0.0", 16, unreachable),
        (SetOption::ADD_ROUTE, "0.0.0.0", 0, None),
        (SetOption::DEL_ROUTE, "0.0.0.0", 0, unreachable),
        (SetOption::ADD_ADDR, "127.0.0.2", 24, None),
        (SetOption::LINK_DOWN, "0.0.0.0", 0, Some(Status::NET_DOWN)),
        (SetOption::LINK_UP, "0.0.0.0", 0, None),
    ] {
        h.configure(option, ip, length).unwrap();
        h.dial(qp, "127.0.0.1", port);
        let failure = h.event::<Event>().map(|event| event.header.result);
        assert_eq!(failure, refusal, "after {option:?} {ip}");
        h.move_to(qp, QpState::IDLE).unwrap();
    }
    // The attempts that were not refused have reached the peer.
    peer.set_nonblocking(true).unwrap();
    assert!(peer.accept().is_ok());
}

#[test]
fn a_local_connection_outlives_the_link_but_not_its_address() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.configure(SetOption::LINK_DOWN, IP, 0).unwrap();
    h.assert_carries(a, b);
    h.configure(SetOption::DEL_ADDR, IP, 24).unwrap();
    assert_eq!([h.state(a), h.state(b)], [QpState::ERROR; 2]);
    assert_eq!(h.events().len(), 2);
}

#[test]
fn the_console_dumps_the_state() {
    let mut h = Host::new();
    h.connected();
    let console = |area: &Area, command: &[u8]| {
        let mut request = with!(
            Console::default(),
            reply_buf = area.bus(0),
            reply_buf_len = area.length as u32
        );
        request.command[..command.len()].copy_from_slice(command);
        request
    };
    let area = h.ram.contiguous(4 * PAGE_SIZE);
    let reply = h.call(console(&area, b"dump\0junk")).unwrap();
    let text = String::from_utf8(area.get(0, reply.length.get() as usize)).unwrap();
    area.assert_holds(0, text.as_bytes());
    assert_eq!(
        (reply.flags, text.matches("RTS").count()),
        (ConsoleFlags::NONE, 2),
        "{text}"
    );
    assert!(text.contains(IP), "{text}");

    let area = h.ram.contiguous(PAGE_SIZE);
    let reply = h
        .call(with!(console(&area, b"dump"), reply_buf_len = 10))
        .unwrap();
    assert_eq!(
        (reply.flags, reply.length.get()),
        (ConsoleFlags::TRUNCATED, 10)
    );
    area.assert_holds(0, &text.as_bytes()[..10]);

    refused! { h, console(&area, b"dump");
        INVALID_ADDRESS: reply_buf = HOLE;
        NOT_FOUND: command = [b'x'; 128];
    }
}

#[test]
fn counters_follow_objects_and_traffic() {
    let mut h = Host::new();
    let (context, srq, (listener, _)) = (h.context(), h.srq(4), h.listen(IP, 0));
    let (a, b) = h.connected();
    // Each context and queue has a region for its ring.
    assert_eq!(h.objects(), Some([1, 1, 2, 2, 1, 6, 1, 2]));

    let before = verb!(h, RnicStats).unwrap().counters;
    h.assert_carries(a, b);
    let after = verb!(h, RnicStats).unwrap().counters;
    for (counter, change) in [
        (Counter::COMMANDS, 3),
        (Counter::WORK_REQUESTS, 2),
        (Counter::COMPLETIONS, 2),
        (Counter::TX_BYTES, 13),
        (Counter::RX_BYTES, 13),
    ] {
        let i = usize::from(counter.get());
        assert_eq!(after[i].get() - before[i].get(), change, "{counter:?}");
    }
    assert_eq!(h.counter(Counter::DOORBELLS), h.doorbells);

    for qp in [a, b] {
        h.destroy(qp);
        verb!(h, CqDestroy, cq_handle = qp.cq).unwrap();
    }
    verb!(h, SrqDestroy, srq_handle = srq).unwrap();
    verb!(h, ContextDestroy, context_handle = context).unwrap();
    verb!(h, EpListenDestroy, ep_handle = listener).unwrap();
    assert_eq!(h.objects(), Some([0, 1, 0, 0, 0, 8, 0, 0]));
}
