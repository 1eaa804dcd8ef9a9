// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making connections through rdma_cm.

use crate::prelude::*;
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
}

const PRIVATE_SIZES: [usize; 3] = [0, 1, 255];

fn offering(data: Vec<u8>) -> Offer {
    Offer {
        data,
        ..Offer::default()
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
    id.connect(&Offer::default())?;
    Ok(end)
}

/// Active side: asks for a connection in vain, and returns the private data of the refusal.
#[track_caller]
fn be_rejected(id: &Id) -> Outcome<Vec<u8>> {
    let end = Endpoint::new(&Setup::default(), Some(id))?;
    let receive = end.receive(&[]);
    id.connect(&Offer::default())?;
    let event = id.expect(RDMA_CM_EVENT_REJECTED);
    assert_eq!(event.status, -libc::ECONNREFUSED);
    end.all_flushed(&[receive]);
    Ok(event.offer.data)
}

fn private_data_arrives_with_request_and_reply(side: &Side) -> Outcome {
    let setup = Setup::default();
    for size in PRIVATE_SIZES {
        let (question, answer) = (pattern(1, size), pattern(2, size));
        if side.active {
            let (_c, event) = side.establish(side.dial(false)?, &setup, &offering(question))?;
            assert_eq!(event.offer.data, answer);
        } else {
            let request = next_request(&listener(side)?);
            assert_eq!(request.offer.data, question);
            let (_c, event) = side.establish(request.id, &setup, &offering(answer))?;
            assert_eq!(event.offer.data, []);
        }
    }
    Ok(())
}

fn private_data_arrives_with_a_rejection(side: &Side) -> Outcome {
    for size in PRIVATE_SIZES {
        if side.active {
            assert_eq!(be_rejected(&side.dial(false)?)?, pattern(3, size));
        } else {
            next_request(&listener(side)?)
                .id
                .reject(&pattern(3, size))?;
        }
    }
    Ok(())
}

fn read_depths_are_exchanged_and_lowered(side: &Side) -> Outcome {
    let depths = |ird, ord| Offer {
        ird,
        ord,
        ..Offer::default()
    };
    let (id, offer, in_force) = if side.active {
        (side.dial(false)?, depths(5, 9), (5, 4))
    } else {
        let request = next_request(&listener(side)?);
        // rdma_cm puts the peer's depths as this side would have to match them.
        assert_eq!(request.offer, depths(9, 5));
        (request.id, depths(4, 7), (4, 5))
    };
    let (c, _) = side.establish(id, &Setup::default(), &offer)?;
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
            true => side.dial(ipv6)?,
            false => next_request(&side.listen(wildcard)?).id,
        };
        let (c, _) = side.establish(id, &Setup::default(), &Offer::default())?;
        check_addresses(side, &c, ipv6)?;
        c.exchange_greetings();
    }
    Ok(())
}

fn ipv6_carries_data(side: &Side) -> Outcome {
    let c = side.connect(&Setup::with(|s| (s.ipv6, s.bytes) = (true, MIB)))?;
    c.exchange_greetings();
    crate::faults::granted(side, &c, c.memory.remote(0), &c.memory, 0, MIB);
    Ok(())
}

fn port_without_a_listener_refuses(side: &Side) -> Outcome {
    for ipv6 in [false, true] {
        if side.active {
            assert_eq!(be_rejected(&side.dial(ipv6)?)?, []);
        } else {
            let address = Id::listening((side.passive_address(ipv6)?, 0).into())?.local();
            side.tell([address.port().into()]);
        }
        side.sync();
    }
    Ok(())
}

fn port_in_use_is_refused_until_it_is_free(side: &Side) -> Outcome {
    let setup = Setup::default();
    if side.active {
        for _ in 0..2 {
            side.establish(side.dial(false)?, &setup, &setup.offer())?
                .0
                .exchange_greetings();
        }
        return Ok(());
    }
    let mut address = (side.passive_address(false)?, 0).into();
    // The second listener takes the port just after a connection to it has closed.
    for _ in 0..2 {
        let listener = Id::listening(address)?;
        address = listener.local();
        assert_eq!(Id::listening(address).err(), Some(EADDRINUSE));
        side.tell([address.port().into()]);
        side.establish(next_request(&listener).id, &setup, &setup.offer())?
            .0
            .exchange_greetings();
    }
    Ok(())
}

fn request_that_is_dropped_is_rejected(side: &Side) -> Outcome {
    if side.active {
        assert_eq!(be_rejected(&side.dial(false)?)?, []);
    } else {
        drop(next_request(&listener(side)?));
    }
    Ok(())
}

fn request_outlives_its_listener(side: &Side) -> Outcome {
    let id = match side.active {
        true => side.dial(false)?,
        false => {
            let id = next_request(&listener(side)?).id;
            sleep(A_WHILE);
            id
        }
    };
    side.establish(id, &Setup::default(), &Offer::default())?
        .0
        .exchange_greetings();
    Ok(())
}

fn request_whose_sender_has_gone_does_no_harm(side: &Side) -> Outcome {
    if side.active {
        let id = side.dial(false)?;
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
        if id.accept(&Offer::default()).is_ok() {
            id.expect(RDMA_CM_EVENT_ESTABLISHED);
            id.expect(RDMA_CM_EVENT_DISCONNECTED);
            assert_eq!(end.qp.state(), IBV_QPS_ERR);
        }
    }
    side.connect(&Setup::default())?.exchange_greetings();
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
