// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UC QPs, and what they share with UD: fewer operations, and the state SQE.

use super::{dropped, of_kind};
use crate::{events::assert_no_event, pairing::paired_with, prelude::*};

tests! {
    both: [
        sends_and_writes_arrive_with_their_lengths,
        message_that_cannot_be_placed_is_dropped,
        failed_send_stops_only_the_send_queue,
    ],
    alone: [operations_of_other_types_are_refused],
}

fn sends_and_writes_arrive_with_their_lengths(side: &Side) -> Outcome {
    for mut setup in of_kind(IBV_QPT_UC).both_interfaces() {
        setup.ipv6 = setup.extended;
        let c = paired_with(side, &setup, |_| {})?;
        let (_window, ours) = c.open_window(0..3 * PAGE, IBV_ACCESS_REMOTE_WRITE)?;
        side.send_remote(ours);
        let window = side.recv_remote();
        for size in [0, 13, 2 * PAGE + 1] {
            let data = pattern(size, size);
            for op in [
                Op::Send,
                Op::SendImm(IMMEDIATE),
                Op::WriteImm(window, IMMEDIATE),
            ] {
                if side.active {
                    side.sync();
                    c.run(
                        Op::Write(c.remote.at(3 * PAGE)),
                        &[c.memory.put(0, b"first")],
                    );
                    c.run(op, &[c.memory.put(0, &data)]);
                } else {
                    let receive = c.receive(&[c.memory.sge(0, 3 * PAGE)]);
                    side.sync();
                    c.receives_op(&receive, &op, size);
                    c.memory
                        .assert_holds_only(&[(0, &data), (3 * PAGE, b"first")]);
                    c.memory.wipe();
                }
            }
        }
        c.run(Op::Invalidate(ours.key), &[]);
    }
    Ok(())
}

/// The sender succeeds all the same, and both QPs go on.
fn message_that_cannot_be_placed_is_dropped(side: &Side) -> Outcome {
    let c = paired_with(side, &of_kind(IBV_QPT_UC), |_| {})?;
    dropped(side, || c.run(Op::Send, &[c.memory.put(0, b"no receive")]));
    let receive = (!side.active).then(|| c.receive(&[c.memory.sge(0, 2000)]));
    let nowhere = Op::WriteImm(Remote::default(), IMMEDIATE);
    dropped(side, || c.run(nowhere, &[c.memory.put(0, b"no key")]));
    if !side.active {
        c.memory.assert_untouched();
    }
    // Its first packet fits.
    dropped(side, || c.run(Op::Send, &[c.memory.sge(0, 2001)]));
    match receive {
        None => c.run(Op::Send, &[c.memory.put(0, b"whole")]),
        Some(receive) => c.receives(&receive, 5),
    }
    c.memory.assert_holds(0, b"whole");
    assert_eq!(c.qp.state(), IBV_QPS_RTS);
    assert_no_event();
    Ok(())
}

fn failed_send_stops_only_the_send_queue(side: &Side) -> Outcome {
    let c = paired_with(side, &of_kind(IBV_QPT_UC), |_| {})?;
    fail_and_recover(side, &c, None)?;
    let (end, peer) = side.datagrams(&Setup::default())?;
    fail_and_recover(side, &end, Some(&peer))
}

/// The active side's QP goes to SQE, receives there, and returns to RTS.
fn fail_and_recover(side: &Side, end: &Endpoint, peer: Option<&Destination>) -> Outcome {
    let send = |piece| match peer {
        Some(peer) => Request::new(Op::Send, &[piece]).to(peer),
        None => Request::new(Op::Send, &[piece]),
    };
    let receive = end.receive_datagram(8);
    let arrives = |length| match peer {
        Some(peer) => end.datagram_wc(&receive, peer.qp, &Op::Send, length),
        None => end.recv_wc(&receive, length),
    };
    let piece = |length| end.memory.sge(PAGE, length);
    side.sync();
    if !side.active {
        side.sync();
        end.completes(&end.post(send(piece(3))));
        assert_eq!(end.recv_cq.wait(), arrives(4));
        return Ok(());
    }
    let requests = [Remote::default().sge(8), piece(1)].map(|piece| send(piece).unsignalled());
    end.qp.post(&requests)?;
    end.ends_with(&requests[0], IBV_WC_LOC_PROT_ERR);
    end.ends_with(&requests[1], IBV_WC_WR_FLUSH_ERR);
    assert_eq!(end.qp.state(), IBV_QPS_SQE);
    end.ends_with(&end.post(send(piece(2))), IBV_WC_WR_FLUSH_ERR);
    side.sync();
    assert_eq!(end.recv_cq.wait(), arrives(3));
    end.qp.move_to(IBV_QPS_RTS)?;
    end.completes(&end.post(send(piece(4))));
    assert_no_event();
    Ok(())
}

fn operations_of_other_types_are_refused() -> Outcome {
    let at = Remote::default();
    let operations = [
        (Op::Read(at), IBV_QP_EX_WITH_RDMA_READ),
        (Op::FetchAdd(at, 1), IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD),
        (Op::CompareSwap(at, 0, 1), IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP),
        (Op::SendInv(0), IBV_QP_EX_WITH_SEND_WITH_INV),
        // A provider that took this address for an address handle would crash.
        (Op::Write(at.at(8)), IBV_QP_EX_WITH_RDMA_WRITE),
        (
            Op::WriteImm(at, IMMEDIATE),
            IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
        ),
        (Op::Invalidate(0), IBV_QP_EX_WITH_LOCAL_INV),
    ];
    for (kind, refused) in [(IBV_QPT_UC, &operations[..4]), (IBV_QPT_UD, &operations)] {
        for setup in of_kind(kind).both_interfaces() {
            let end = Endpoint::looped(&setup)?;
            for (op, flag) in refused {
                let refusal = end.qp.post(&[Request::new(op.clone(), &[])]);
                assert_eq!(refusal.map_err(|refusal| refusal.errno), Err(EINVAL));
                let asking = QpSetup {
                    kind,
                    extended: true,
                    more_operations: *flag,
                    ..QpSetup::small(&end.pd, &end.send_cq)
                };
                assert_eq!(Qp::new(asking).err(), Some(EOPNOTSUPP));
            }
            assert_eq!(end.qp.state(), IBV_QPS_RTS);
            end.assert_no_completion();
        }
    }
    Ok(())
}
