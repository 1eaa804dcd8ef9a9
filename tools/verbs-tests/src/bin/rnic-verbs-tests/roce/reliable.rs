// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a program sees of RC's sequence numbers, retries and NAKs.

use super::Counter;
use crate::{events::assert_no_event, pairing::paired, prelude::*};

tests! {
    both: [
        psn_wraps,
        dead_peer_gets_each_packet_as_often_as_retry_count_says,
        rnr_timer_is_the_responders,
        different_path_mtus_are_an_invalid_request,
        only_a_responders_fault_raises_an_event,
        disconnect_leaves_the_peers_qp_to_the_peer,
    ],
    alone: [],
}

fn psn_wraps(side: &Side) -> Outcome {
    const START: u32 = 0xff_fffe;
    let c = paired(side, |p| (p.send_psn, p.receive_psn) = (START, START))?;
    let receives = c.receive_many(2, &[c.memory.sge(0, 1)]);
    side.sync();
    let requests = [
        Request::new(Op::Send, &[]),
        Request::new(Op::Write(c.remote), &[]),
        Request::new(Op::Read(c.remote), &[]),
        Request::new(Op::Send, &[c.memory.put(8, b"!")]),
    ];
    c.qp.post(&requests)?;
    c.all_complete(&requests);
    c.receives(&receives[0], 0);
    c.receives(&receives[1], 1);
    c.memory.assert_holds(0, b"!");
    let (attributes, _) = c.qp.query()?;
    assert_eq!((attributes.sq_psn, attributes.rq_psn), (2, 2));
    Ok(())
}

/// Ends that disagree on the PSN fail in the same way.
fn dead_peer_gets_each_packet_as_often_as_retry_count_says(side: &Side) -> Outcome {
    let impatient = |p: &mut Pairing| (p.timeout, p.retry_count) = (14, 3);
    let dead = paired(side, impatient)?;
    let ahead = paired(side, |p| {
        impatient(p);
        p.send_psn = 100;
    })?;
    let unused = ahead.receive(&[]);
    if !side.active {
        dead.qp.move_to(IBV_QPS_ERR)?;
    }
    side.sync();
    if side.active {
        let fails = |c: &Connection| {
            let receive = c.receive(&[]);
            let sent = c.start(Op::Send, &[]);
            c.ends_with(&sent, IBV_WC_RETRY_EXC_ERR);
            assert_eq!(c.qp.state(), IBV_QPS_ERR);
            c.ends_with(&c.start(Op::Send, &[]), IBV_WC_WR_FLUSH_ERR);
            receive
        };
        let packets = Counter::start("tx_packets");
        dead.all_flushed(&[fails(&dead)]);
        assert_eq!(packets.gain(), 4);
        ahead.all_flushed(&[unused, fails(&ahead)]);
        assert_no_event();
    }
    side.sync();
    assert!(side.active || ahead.qp.state() == IBV_QPS_RTS);
    Ok(())
}

/// A busy host can only make a retry later, so the short timer shows in the number of retries.
fn rnr_timer_is_the_responders(side: &Side) -> Outcome {
    const LONGEST: Duration = Duration::from_millis(655);
    let timers = |requester, responder| if side.active { requester } else { responder };
    let c = paired(side, |p| {
        (p.rnr_retry, p.min_rnr_timer) = (1, timers(12, 0))
    })?;
    if side.active {
        let start = Instant::now();
        c.ends_with(&c.start(Op::Send, &[]), IBV_WC_RNR_RETRY_EXC_ERR);
        assert!(start.elapsed() > LONGEST * 9 / 10);
    }

    let c = paired(side, |p| p.min_rnr_timer = timers(0, 12))?;
    if side.active {
        let retries = Counter::start("retransmits");
        let send = c.start(Op::Send, &[c.memory.put(0, b"once")]);
        // With the requester's own timer, these would outlast the wait.
        retries.reaches(2 * TIMEOUT.div_duration_f32(LONGEST) as u64);
        side.sync();
        c.completes(&send);
    } else {
        side.sync();
        let receives = c.receive_many(2, &[c.memory.sge(0, 8)]);
        c.receives(&receives[0], 4);
        sleep(QUIET_TIME);
    }
    Ok(())
}

fn different_path_mtus_are_an_invalid_request(side: &Side) -> Outcome {
    for larger in [side.active, !side.active] {
        let c = paired(side, |p| {
            p.path_mtu = if larger { IBV_MTU_1024 } else { IBV_MTU_512 }
        })?;
        if side.active {
            let write = c.start(Op::Write(c.remote), &[c.memory.sge(0, PAGE)]);
            c.ends_with(&write, IBV_WC_REM_INV_REQ_ERR);
        } else {
            let event = c.qp.event(IBV_EVENT_QP_REQ_ERR);
            assert_eq!(Device::get().event(TIMEOUT), Some(event));
        }
        assert_eq!(c.qp.state(), IBV_QPS_ERR);
    }
    Ok(())
}

fn only_a_responders_fault_raises_an_event(side: &Side) -> Outcome {
    type Provoke = fn(&Connection) -> Request;
    let cases: [(Provoke, ibv_wc_status, Option<ibv_event_type>); 4] = [
        (
            |c| c.start(Op::Write(c.remote), &[Remote::default().sge(8)]),
            IBV_WC_LOC_PROT_ERR,
            None,
        ),
        (
            |c| c.start(Op::Read(Remote::default()), &[c.memory.sge(0, 8)]),
            IBV_WC_REM_ACCESS_ERR,
            Some(IBV_EVENT_QP_ACCESS_ERR),
        ),
        (
            |c| c.start(Op::FetchAdd(c.remote.at(1), 1), &[c.memory.sge(0, 8)]),
            IBV_WC_REM_INV_REQ_ERR,
            Some(IBV_EVENT_QP_REQ_ERR),
        ),
        (
            |c| c.start(Op::Send, &[c.memory.sge(0, 8)]),
            IBV_WC_REM_INV_REQ_ERR,
            Some(IBV_EVENT_QP_REQ_ERR),
        ),
    ];
    for (provoke, status, event) in cases {
        let c = paired(side, |_| {})?;
        c.receive(&[]);
        side.sync();
        if side.active {
            c.ends_with(&provoke(&c), status);
        }
        side.sync();
        if let Some(kind) = event.filter(|_| !side.active) {
            assert_eq!(Device::get().event(TIMEOUT), Some(c.qp.event(kind)));
        }
        assert_no_event();
        // The responder knows nothing of the requester's own fault.
        let failed = side.active || event.is_some();
        assert_eq!(c.qp.state(), if failed { IBV_QPS_ERR } else { IBV_QPS_RTS });
        c.abandon();
    }
    Ok(())
}

fn disconnect_leaves_the_peers_qp_to_the_peer(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    let receive = c.receive(&[]);
    side.sync();
    if !side.active {
        c.id().expect(RDMA_CM_EVENT_DISCONNECTED);
        assert_eq!(c.qp.state(), IBV_QPS_RTS);
        c.assert_no_completion();
    }
    c.id().disconnect()?;
    c.all_flushed(&[receive]);
    if side.active {
        assert_eq!(c.id().expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
    }
    Ok(())
}
