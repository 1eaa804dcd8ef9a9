// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making connections through rdma_cm.

use crate::{faults, prelude::*};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

tests! {
    both: [
        private_data_arrives_with_request_and_reply,
        private_data_arrives_with_a_rejection,
        read_depths_are_exchanged_and_lowered,
        both_ends_learn_the_addresses,
        wildcard_listeners_take_requests,
        ipv6_carries_data,
        port_without_a_listener_refuses,
        port_in_use_is_refused_until_it_is_free,
        request_that_is_dropped_is_rejected,
        request_outlives_its_listener,
        request_whose_sender_has_gone_does_no_harm,
        query_reports_what_the_qp_was_given,
    ],
    alone: [],
    iwarp: [access_flags_that_query_reports_are_enforced],
}

// The room for private data in the messages of InfiniBand's connection manager.
const REQUEST: usize = 56;
const REPLY: usize = 196;
const REJECTION: usize = 148;

// Its reasons for a rejection.
const TIMED_OUT: i32 = 4;
const NO_LISTENER: i32 = 8;
const BY_CONSUMER: i32 = 28;

/// No private data, the least and the most, for a message that on RoCE has this much room.
fn private_data(room: usize) -> [Vec<u8>; 3] {
    [0, 1, if Device::is_roce() { room } else { 255 }].map(|size| pattern(room, size))
}

/// What arrives of `data`. RoCE does not tell the length, and fills the room with zeros.
fn as_received(mut data: Vec<u8>, room: usize) -> Vec<u8> {
    if Device::is_roce() {
        data.resize(room, 0);
    }
    data
}

fn with_private_data(data: Vec<u8>) -> ConnParam {
    ConnParam {
        data,
        ..ConnParam::default()
    }
}

fn listener(side: &Side) -> Outcome<Id> {
    side.listen(side.passive_address(false)?)
}

fn next_request(listener: &Id) -> CmEvent {
    listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST)
}

/// Active side: asks for a connection, and leaves the answer to the caller.
fn ask(id: &Id) -> Outcome<Endpoint> {
    let end = Endpoint::new(&Setup::default(), Some(id))?;
    id.connect(&ConnParam::default())?;
    Ok(end)
}

/// Active side: asks for a connection in vain. Only RoCE tells the reason.
#[track_caller]
fn be_rejected(id: &Id, reason: i32, data: Vec<u8>) -> Outcome {
    let end = Endpoint::new(&Setup::default(), Some(id))?;
    let receive = end.receive(&[]);
    id.connect(&ConnParam::default())?;
    let event = id.expect(RDMA_CM_EVENT_REJECTED);
    let status = if Device::is_roce() {
        reason
    } else {
        -libc::ECONNREFUSED
    };
    assert_eq!(event.status, status);
    assert_eq!(event.param.data, as_received(data, REJECTION));
    end.all_flushed(&[receive]);
    Ok(())
}

fn private_data_arrives_with_request_and_reply(side: &Side) -> Outcome {
    let setup = Setup::default();
    for (question, answer) in private_data(REQUEST).into_iter().zip(private_data(REPLY)) {
        if side.active {
            let (_c, event) =
                side.establish(side.resolve(false)?, &setup, &with_private_data(question))?;
            assert_eq!(event.param.data, as_received(answer, REPLY));
        } else {
            let request = next_request(&listener(side)?);
            assert_eq!(request.param.data, as_received(question, REQUEST));
            let (_c, event) = side.establish(request.id, &setup, &with_private_data(answer))?;
            assert_eq!(event.param.data, []);
        }
    }
    Ok(())
}

fn private_data_arrives_with_a_rejection(side: &Side) -> Outcome {
    for data in private_data(REJECTION) {
        if side.active {
            be_rejected(&side.resolve(false)?, BY_CONSUMER, data)?;
        } else {
            next_request(&listener(side)?).id.reject(&data)?;
        }
    }
    Ok(())
}

fn read_depths_are_exchanged_and_lowered(side: &Side) -> Outcome {
    let depths = |ird, ord| ConnParam {
        ird,
        ord,
        ..ConnParam::default()
    };
    // On RoCE, rdma_cm lowers nothing, and both sides take the depths of the reply.
    let agreed = if Device::is_roce() { 7 } else { 5 };
    let (id, param, in_force) = if side.active {
        (side.resolve(false)?, depths(5, 9), (agreed, 4))
    } else {
        let request = next_request(&listener(side)?);
        // rdma_cm puts the peer's depths as this side would have to match them.
        assert_eq!((request.param.ird, request.param.ord), (9, 5));
        assert_eq!(request.param.data, as_received(Vec::new(), REQUEST));
        (request.id, depths(4, 7), (4, agreed))
    };
    let (c, _) = side.establish(id, &Setup::default(), &param)?;
    let (attributes, _) = c.qp.query()?;
    assert_eq!(
        (attributes.max_dest_rd_atomic, attributes.max_rd_atomic),
        in_force
    );
    let read = |_| Request::new(Op::Read(c.remote), &[c.memory.sge(0, PAGE)]);
    c.all_complete(&c.start_many(32, read));
    Ok(())
}

#[track_caller]
fn check_addresses(side: &Side, c: &Connection, ipv6: bool) -> Outcome {
    let (local, peer) = (c.id().local(), c.id().peer());
    let mut expected = [side.active_address(ipv6)?, side.passive_address(ipv6)?];
    if !side.active {
        expected.reverse();
    }
    assert_eq!([local.ip(), peer.ip()], expected);
    assert_eq!(side.swap([local.port().into()]), [peer.port().into()]);
    Ok(())
}

fn both_ends_learn_the_addresses(side: &Side) -> Outcome {
    for ipv6 in [false, true] {
        check_addresses(side, &side.connect(&Setup::with(|s| s.ipv6 = ipv6))?, ipv6)?;
    }
    Ok(())
}

fn wildcard_listeners_take_requests(side: &Side) -> Outcome {
    let (any4, any6) = (
        IpAddr::from(Ipv4Addr::UNSPECIFIED),
        Ipv6Addr::UNSPECIFIED.into(),
    );
    for (wildcard, ipv6) in [(any4, false), (any6, true), (any6, false)] {
        let id = match side.active {
            true => side.resolve(ipv6)?,
            false => next_request(&side.listen(wildcard)?).id,
        };
        let (c, _) = side.establish(id, &Setup::default(), &ConnParam::default())?;
        check_addresses(side, &c, ipv6)?;
        c.ping_pong();
    }
    Ok(())
}

fn ipv6_carries_data(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| (s.ipv6, s.bytes) = (true, MIB)))?;
    c.ping_pong();
    faults::granted(side, &c, c.memory.remote(0), &c.memory, 0, MIB);
    Ok(())
}

fn port_without_a_listener_refuses(side: &Side) -> Outcome {
    for ipv6 in [false, true] {
        if side.active {
            be_rejected(&side.resolve(ipv6)?, NO_LISTENER, Vec::new())?;
        } else {
            let address = Id::listening((side.passive_address(ipv6)?, 0).into())?.local();
            side.send([address.port().into()]);
        }
        side.sync();
    }
    Ok(())
}

fn port_in_use_is_refused_until_it_is_free(side: &Side) -> Outcome {
    let setup = Setup::default();
    if side.active {
        for _ in 0..2 {
            side.establish(side.resolve(false)?, &setup, &setup.conn_param())?
                .0
                .ping_pong();
        }
        return Ok(());
    }
    let mut address = (side.passive_address(false)?, 0).into();
    // The second listener takes the port just after a connection to it has closed.
    for _ in 0..2 {
        let listener = Id::listening(address)?;
        address = listener.local();
        assert_eq!(Id::listening(address).err(), Some(EADDRINUSE));
        side.send([address.port().into()]);
        side.establish(next_request(&listener).id, &setup, &setup.conn_param())?
            .0
            .ping_pong();
    }
    Ok(())
}

fn request_that_is_dropped_is_rejected(side: &Side) -> Outcome {
    if side.active {
        be_rejected(&side.resolve(false)?, BY_CONSUMER, Vec::new())?;
    } else {
        drop(next_request(&listener(side)?));
    }
    Ok(())
}

fn request_outlives_its_listener(side: &Side) -> Outcome {
    let id = match side.active {
        true => side.resolve(false)?,
        false => {
            let id = next_request(&listener(side)?).id;
            sleep(QUIET_TIME);
            id
        }
    };
    side.establish(id, &Setup::default(), &ConnParam::default())?
        .0
        .ping_pong();
    Ok(())
}

fn request_whose_sender_has_gone_does_no_harm(side: &Side) -> Outcome {
    if side.active {
        let id = side.resolve(false)?;
        let end = ask(&id)?;
        side.sync();
        drop((end, id));
        side.sync();
    } else {
        let id = next_request(&listener(side)?).id;
        let end = Endpoint::new(&Setup::default(), Some(&id))?;
        side.sync();
        side.sync();
        // The adapter may or may not know yet.
        let accepted = id.accept(&ConnParam::default()).is_ok();
        if accepted && Device::is_roce() {
            assert_eq!(id.expect(RDMA_CM_EVENT_REJECTED).status, TIMED_OUT);
        } else if accepted {
            id.expect(RDMA_CM_EVENT_ESTABLISHED);
            id.expect(RDMA_CM_EVENT_DISCONNECTED);
            assert_eq!(end.qp.state(), IBV_QPS_ERR);
        }
    }
    side.connect(&Setup::default())?.ping_pong();
    Ok(())
}

fn query_reports_what_the_qp_was_given(side: &Side) -> Outcome {
    let numbers = |c: Capacity| {
        [
            c.max_send_wr,
            c.max_recv_wr,
            c.max_send_sge,
            c.max_recv_sge,
            c.max_inline_data,
        ]
    };
    for signal_all in [false, true] {
        let setup = Setup::with(|s| s.signal_all = signal_all).depth(20);
        let c = side.connect(&setup)?;
        let granted = numbers(c.qp.granted);
        assert!(granted
            .iter()
            .zip(numbers(setup.capacity))
            .all(|(&got, asked)| got >= asked));
        let (attributes, init) = c.qp.query()?;
        assert_eq!(
            (numbers(attributes.cap), numbers(init.cap)),
            (granted, granted)
        );
        assert_eq!((attributes.qp_state, attributes.port_num), (IBV_QPS_RTS, 1));
        assert_eq!(
            (init.qp_type, init.sq_sig_all),
            (IBV_QPT_RC, signal_all.into())
        );
    }
    Ok(())
}

/// One side takes a right from its QP before it connects or accepts, and the other tries to use it.
/// `rdma_accept` sets the flags again, so there the right may be back.
fn access_flags_that_query_reports_are_enforced(side: &Side) -> Outcome {
    let all = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    for narrows in [side.active, !side.active] {
        for (op, right) in [
            (faults::WRITE, IBV_ACCESS_REMOTE_WRITE),
            (faults::READ, IBV_ACCESS_REMOTE_READ),
            (faults::ATOMIC, IBV_ACCESS_REMOTE_ATOMIC),
        ] {
            let id = side.pending_id(false)?;
            let end = Endpoint::new(&Setup::default(), Some(&id))?;
            if narrows {
                let attributes = ibv_qp_attr {
                    qp_access_flags: all & !right,
                    ..Default::default()
                };
                end.qp.modify(IBV_QP_ACCESS_FLAGS, attributes)?;
            }
            let (c, _) = side.establish_with(id, end, &Setup::default().conn_param())?;
            let reported = c.qp.query()?.0.qp_access_flags & right;
            let [peer_reported] = side.swap([reported.into()]);
            if narrows {
                assert!(!side.active || reported == 0, "right {right} is back");
                if reported == 0 {
                    c.ends();
                    c.memory.assert_untouched();
                } else {
                    c.receives(&c.receive(&[]), 0);
                }
                continue;
            }
            let request = c.start(op(c.remote), &[c.memory.put(0, b"intruder")]);
            if peer_reported == 0 {
                c.peer_refuses(&request, IBV_WC_REM_ACCESS_ERR);
                c.ends();
            } else {
                c.completes(&request);
                c.run(Op::Send, &[]);
            }
        }
    }
    Ok(())
}
