// SPDX-License-Identifier: GPL-2.0

//! Datagram QPs, as the management layer uses them. Only RoCE has these tests.

use super::prelude::*;
use core::net::IpAddr;

tests!("datagrams":
    completion_names_the_sender,
    immediate_and_inline_data_arrive,
    only_addressed_sends_are_taken,
    send_error_stops_only_the_send_queue,
    group_is_left_with_the_last_attachment,
    handle_keeps_its_route,
    handles_run_out_at_the_limit,
);

/// What `rdma_cm` gives its datagram QPs.
const QKEY: u32 = 0x0123_4567;
const GRH: u32 = 40;
/// Where a message is sent from. It is received at 0.
const SOURCE: usize = 2 * PAGE as usize;

/// A QP at each end, and the way to the other.
struct Pair<'t> {
    t: &'t Test<'t>,
    qp: Qp<'t>,
    ah: Ah<'t>,
    route: Route,
    vlan: Option<u16>,
    peer: u32,
}

impl<'t> Pair<'t> {
    fn new(t: &'t Test<'t>) -> Check<Self> {
        let qp = t.lone_qp_of(IB_QPT_UD, &Shape::default())?;
        let (route, vlan) = Route::to(t.peer())?;
        let route = Route { sl: 5, ..route };
        Ok(Self {
            t,
            ah: Ah::new(t.memory, route)?,
            peer: t.introduce(&qp)?,
            qp,
            route,
            vlan,
        })
    }

    fn work<'w>(&'w self, id: u64, op: Op<'w>, list: &'w [Piece]) -> Work<'w> {
        Work::new(id, op, list).to(&self.ah, self.peer, QKEY)
    }

    fn offer(&self, id: u64) -> Check {
        Ok(self.qp.receive(&[(id, &[piece(0, GRH + 200)])])?)
    }

    /// The completion of a datagram from the peer.
    fn arrival(&self, id: u64, length: u32) -> Wc {
        let header = match self.t.peer() {
            IpAddr::V4(_) => RDMA_NETWORK_IPV4,
            IpAddr::V6(_) => RDMA_NETWORK_IPV6,
        };
        // Only a tag carries the priority.
        let (tagged, vlan, sl) = match self.vlan {
            Some(vlan) => (IB_WC_WITH_VLAN, vlan, self.route.sl),
            None => (0, u16::MAX, 0),
        };
        Wc {
            flags: IB_WC_GRH | IB_WC_WITH_NETWORK_HDR_TYPE | tagged,
            path: [self.peer, 0, 0, sl.into(), 0, vlan.into(), header],
            ..self.qp.done(id, IB_WC_RECV, GRH + length)
        }
    }

    /// An empty datagram goes one way.
    #[track_caller]
    fn passes(&self, from_here: bool) -> Check {
        if !from_here {
            self.offer(7)?;
        }
        self.t.meet()?;
        match from_here {
            true => self
                .qp
                .completes(self.work(8, Op::Send, &[]), IB_WC_SEND, 0)?,
            false => self.qp.recv_cq().yields(self.arrival(7, 0))?,
        }
        self.t.meet()
    }
}

fn completion_names_the_sender(t: &Test<'_>) -> Check {
    let pair = Pair::new(t)?;
    t.responder(|| pair.offer(2))?;
    t.requester(|| {
        t.fill(SOURCE, t.data(0, 100))?;
        pair.qp.completes(
            pair.work(1, Op::Send, &[piece(SOURCE, 100)]),
            IB_WC_SEND,
            100,
        )
    })?;
    t.responder(|| {
        pair.qp.recv_cq().yields(pair.arrival(2, 100))?;
        match t.peer() {
            IpAddr::V4(sender) => {
                t.holds(0, &[0; 20])?;
                t.holds(32, &sender.octets())?
            }
            IpAddr::V6(sender) => t.holds(8, &sender.octets())?,
        }
        t.holds(GRH as usize, t.data(0, 100))?;
        t.is_blank(GRH as usize + 100, SOURCE)
    })
}

fn immediate_and_inline_data_arrive(t: &Test<'_>) -> Check {
    const IMMEDIATE: [u8; 4] = [1, 2, 3, 4];
    let pair = Pair::new(t)?;
    t.responder(|| pair.offer(2))?;
    t.requester(|| {
        t.fill(SOURCE, t.data(0, 64))?;
        let list = [piece(SOURCE, 64)];
        let send = pair.work(1, Op::SendImmediate(IMMEDIATE), &list);
        pair.qp.completes(send.with(IB_SEND_INLINE), IB_WC_SEND, 64)
    })?;
    t.responder(|| {
        let plain = pair.arrival(2, 64);
        pair.qp.recv_cq().yields(Wc {
            flags: plain.flags | IB_WC_WITH_IMM,
            ex: IMMEDIATE,
            ..plain
        })?;
        t.holds(GRH as usize, t.data(0, 64))
    })
}

fn only_addressed_sends_are_taken(t: &Test<'_>) -> Check {
    let pair = Pair::new(t)?;
    let nowhere = Remote::default();
    for op in [
        Op::SendInvalidate(1),
        Op::Write(nowhere),
        Op::Read(nowhere),
        Op::FetchAdd(nowhere, 1),
        Op::Invalidate(1),
        Op::Segment,
    ] {
        refused(pair.qp.post(&[pair.work(1, op, &[])]), EINVAL, 0)?;
    }
    refused(pair.qp.post(&[Work::new(1, Op::Send, &[])]), EINVAL, 0)?;
    pair.passes(t.is_requester())
}

/// The way back to RTS is the one that the management layer takes.
fn send_error_stops_only_the_send_queue(t: &Test<'_>) -> Check {
    let pair = Pair::new(t)?;
    let qp = &pair.qp;
    t.requester(|| {
        let too_long = [piece(SOURCE, 4097)];
        qp.post(&[
            pair.work(1, Op::Send, &too_long),
            pair.work(2, Op::Send, &[]),
        ])?;
        qp.send_cq()
            .yields(qp.failed(1, IB_WC_SEND, IB_WC_LOC_LEN_ERR))?;
        qp.send_cq().yields(qp.flushed(2, IB_WC_SEND))?;
        equal(qp.state()?, IB_QPS_SQE)
    })?;
    pair.passes(!t.is_requester())?;
    t.requester(|| {
        let resume = |from| qp.modify(IB_QPS_RTS, IB_QP_CUR_STATE, |attr| attr.cur_qp_state = from);
        equal(resume(IB_QPS_RTS), Err(EINVAL))?;
        Ok(resume(IB_QPS_SQE)?)
    })?;
    pair.passes(t.is_requester())
}

fn group_is_left_with_the_last_attachment(t: &Test<'_>) -> Check {
    const EVERY_MEMBER: u32 = 0xff_ffff;
    let pair = Pair::new(t)?;
    let (gid, mac) = match t.peer() {
        IpAddr::V4(_) => (0xffff_ef01_0203_u128, [1, 0, 0x5e, 1, 2, 3]),
        IpAddr::V6(_) => ((0xff0e << 112) | 0x0102_0304, [0x33, 0x33, 1, 2, 3, 4]),
    };
    let gid = gid.to_be_bytes();
    let group = Ah::new(
        t.memory,
        Route {
            gid,
            mac,
            ..pair.route
        },
    )?;
    let send = Work::new(1, Op::Send, &[]).to(&group, EVERY_MEMBER, QKEY);
    let join = || (!t.is_requester()).then(|| pair.qp.attach(gid)).transpose();

    // Twice attached, then once: one copy each time.
    let attachments = [join()?, join()?];
    t.responder(|| pair.offer(2).and_then(|()| pair.offer(3)))?;
    for (id, attachment) in (2..).zip(attachments) {
        t.requester(|| pair.qp.completes(send, IB_WC_SEND, 0))?;
        t.responder(|| {
            pair.qp.recv_cq().yields(pair.arrival(id, 0))?;
            pair.qp.recv_cq().stays_empty()?;
            drop(attachment);
            pair.offer(id + 2)
        })?;
    }
    t.requester(|| pair.qp.completes(send, IB_WC_SEND, 0))?;
    pair.qp.recv_cq().stays_empty()
}

fn handle_keeps_its_route(t: &Test<'_>) -> Check {
    let route = Route {
        hop_limit: 9,
        traffic_class: 0xb8,
        flow_label: 0xf_ffff,
        sl: 3,
        ..Route::to(t.peer())?.0
    };
    let given = Route {
        flow_label: u32::MAX,
        ..route
    };
    equal(Ah::new(t.memory, given)?.query()?, route)
}

/// The connection manager may hold a few of the kernel's share.
fn handles_run_out_at_the_limit(t: &Test<'_>) -> Check {
    t.requester(|| {
        let (route, limit) = (
            Route::to(t.peer())?.0,
            t.device().attributes().max_ah as usize,
        );
        let mut handles = KVVec::with_capacity(limit, GFP_KERNEL)?;
        while let Ok(ah) = Ah::new(t.memory, route) {
            at_least(limit, handles.len() + 1)?;
            handles.push(ah, GFP_KERNEL)?;
        }
        at_least(handles.len(), limit - 16)?;
        handles.clear();
        Ok(Ah::new(t.memory, route).map(drop)?)
    })
}
