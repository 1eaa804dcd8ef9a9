// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The EP verbs.

use crate::{connections::answers, driver::*};

fn endpoint(h: &mut Host) -> Be32 {
    verb!(h, EpCreate, user_context = 77).unwrap().ep_handle
}

#[test]
fn options_are_kept() {
    let mut h = Host::new();
    let ep = endpoint(&mut h);
    for (option, value) in [(EpOption::TOS, 0xb8), (EpOption::V6_ONLY, 1)] {
        let get = request!(h, EpGetOpt, ep_handle = ep, option = option);
        assert_eq!(h.call(get).unwrap().value, 0);
        verb!(h, EpSetOpt, ep_handle = ep, option = option, value = value).unwrap();
        assert_eq!(h.call(get).unwrap().value, value);
        refused! { h, get;
            INVALID_MODIFIER: option = EpOption::new(3);
            INVALID_EP: ep_handle = 0;
        }
    }
    refused! { h, request!(h, EpSetOpt, ep_handle = ep, option = EpOption::TOS);
        INVALID_MODIFIER: value = 256;
        INVALID_MODIFIER: option = EpOption::new(0);
        INVALID_EP: ep_handle = 0;
    }

    verb!(h, EpBind, ep_handle = ep, local = address("::", 7)).unwrap();
    verb!(h, EpListen, ep_handle = ep, backlog = 1).unwrap();
    assert!(!answers(&mut h, IP, 7), "V6_ONLY is in force");
}

#[test]
fn an_endpoint_binds_listens_and_shuts_down() {
    let mut h = Host::new();
    let (ep, other) = (endpoint(&mut h), endpoint(&mut h));
    let query = request!(h, EpQuery, ep_handle = ep);
    assert_eq!(h.call(query).unwrap().local, Address::default());

    let bind = request!(h, EpBind, ep_handle = ep, local = address(IP, 0));
    refused! { h, bind;
        INVALID_EP: ep_handle = 0;
        INVALID_ADDRESS: local = Address::default();
        ADDR_NOT_AVAIL: local = address("192.0.2.2", 0);
    }
    h.call(bind).unwrap();
    let r = h.call(query).unwrap();
    let port = r.local_port.get();
    assert!(port != 0 && r.local == address(IP, port) && r.local_addr == [192, 0, 2, 1]);
    refused! { h, bind;
        IN_USE;
        ADDR_IN_USE: ep_handle = other, local = r.local;
    }
    assert!(!answers(&mut h, IP, port));

    verb!(h, EpListen, ep_handle = ep, backlog = 1).unwrap();
    let (a, b) = (h.qp(), h.qp());
    h.dial(a, IP, port);
    assert_eq!(h.accept(b).event.user_context, 77);
    verb!(h, EpShutdown, ep_handle = ep).unwrap();
    assert!(!answers(&mut h, IP, port));

    verb!(h, EpDestroy, ep_handle = ep).unwrap();
    refused! { h, query; INVALID_EP; }
    refused! { h, request!(h, EpListen, ep_handle = ep); INVALID_EP; }
    refused! { h, request!(h, EpShutdown, ep_handle = ep); INVALID_EP; }
    refused! { h, request!(h, EpDestroy, ep_handle = ep); INVALID_EP; }
    verb!(h, EpBind, ep_handle = other, local = r.local).unwrap();
    h.assert_carries(a, b);
}

/// An endpoint on port 99 that has connected a QP to port 7, that QP, and its peer.
fn connected_endpoint(h: &mut Host) -> (Be32, Qp, Qp) {
    let (ep, a, b, (listener, _)) = (endpoint(h), h.qp(), h.qp(), h.listen(IP, 7));
    verb!(h, EpBind, ep_handle = ep, local = address(IP, 99)).unwrap();
    let good = request!(
        h,
        EpConnect,
        ep_handle = ep,
        qp_handle = a.handle,
        remote = address(IP, 7),
        private_data = private(b"hi")
    );
    refused! { h, good;
        INVALID_EP: ep_handle = 0;
        IN_USE: ep_handle = listener;
        INVALID_QP: qp_handle = 0;
        INVALID_ADDRESS: remote = Address::default();
        INVALID_PRIVATE_DATA_LENGTH: private_data.length = 256;
    }
    h.call(good).unwrap();
    let request = h.accept(b);
    assert_eq!(
        (request.rport.get(), request.private_data),
        (99, private(b"hi"))
    );
    (ep, a, b)
}

#[test]
fn an_endpoint_connects_from_its_address_and_closes_in_order() {
    let mut h = Host::new();
    let (ep, a, b) = connected_endpoint(&mut h);
    let r = verb!(h, EpQuery, ep_handle = ep).unwrap();
    assert_eq!((r.local, r.remote), (address(IP, 99), address(IP, 7)));
    assert_eq!((r.remote_addr, r.remote_port.get()), ([192, 0, 2, 1], 7));
    h.assert_carries(a, b);
    verb!(h, EpShutdown, ep_handle = ep).unwrap();
    assert_eq!(h.events_of(a), [EventId::LLP_CLOSE_COMPLETE]);
    assert_eq!(h.state(b), QpState::ERROR);
}

#[test]
fn a_connection_outlives_its_endpoint() {
    let mut h = Host::new();
    let (ep, a, b) = connected_endpoint(&mut h);
    verb!(h, EpDestroy, ep_handle = ep).unwrap();
    h.assert_carries(a, b);
}

#[test]
fn an_endpoint_has_no_hold_on_its_qps_next_connection() {
    let mut h = Host::new();
    let (ep, a, b) = connected_endpoint(&mut h);
    [a, b].into_iter().for_each(|qp| h.destroy(qp));
    h.events();
    let (a, b) = h.connected();
    let _ = verb!(h, EpShutdown, ep_handle = ep);
    h.assert_carries(a, b);
}
