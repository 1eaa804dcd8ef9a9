// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What QPs share: a port with little room, and the model's memory.

use super::*;

/// What the port's interface lets an adapter send once it has been told of room, and a frame.
const BURST: usize = (256 << 10) + 4200;

fn narrow(wire: &Wire) {
    wire.lock().room = 16 << 10;
    wire.lock().pace = Duration::from_micros(20);
}

/// Connects two more QPs of the rig's adapters.
fn another_pair(r: &mut Rig, service: QpType) -> [Qp; 2] {
    let qps = [0, 1].map(|side| r.host(side).qp_of(service));
    for side in 0..2 {
        let to = attributes_for(WIRE[1 - side], qps[1 - side].handle);
        r.host(side).activate(qps[side], to);
    }
    qps
}

#[test]
fn qps_take_turns_at_a_port_that_has_no_room() {
    let mut r = Rig::new(WIRE, QpType::RC);
    narrow(&r.wire);
    let [near, far] = [0, 1].map(|side| r.host(side).repeated(1 << 30).sge(0, 1 << 30));
    let pairs = [QpType::RC, QpType::RC, QpType::UC].map(|service| another_pair(&mut r, service));
    let [writer, reader, unreliable] = pairs;
    r.host(0)
        .post(writer[0], work_on(WrType::RDMA_WRITE, far), &[near]);
    r.host(1)
        .post(reader[1], work_on(WrType::RDMA_READ, near), &[far]);
    r.host(0)
        .post(unreliable[0], work_on(WrType::RDMA_WRITE, far), &[near]);
    r.advance(40 * MILLISECOND);

    let log = r.wire.take();
    let shares = pairs.map(|qps| {
        let own = |p: &&Packet| p.to_mac == mac_of(1) && p.qp == qps[1].handle;
        log.iter().filter(own).count()
    });
    assert!(
        shares.iter().sum::<usize>() >= 1990,
        "the link was idle: {shares:?}"
    );
    assert!(shares.iter().all(|&share| share > 300), "{shares:?}");

    // A small message waits for no more than a burst of each.
    let start = r.now();
    r.assert_carries(0);
    assert!(r.now() - start < 2 * 4 * 256 * r.wire.lock().pace);
    assert!(r.wire.lock().ports[0].most_queued < (16 << 10) + BURST);
    assert_eq!(r.counter(0, Counter::RETRANSMITS), 0);
}

#[test]
fn many_senders_share_a_window_and_none_waits_for_its_timer() {
    const LENGTH: u32 = 40 * MTU;
    let mut r = Rig::new(WIRE, QpType::RC);
    let [near, far] = [0, 1].map(|side| r.host(side).repeated(1 << 20).sge(0, LENGTH));
    let pairs = [(); 100].map(|()| another_pair(&mut r, QpType::RC));
    for [qp, _] in pairs {
        r.host(0)
            .post(qp, work_on(WrType::RDMA_WRITE, far), &[near]);
    }
    r.advance(10 * MILLISECOND);
    assert_eq!(
        pairs.map(|[qp, _]| r.host(0).outcome(qp)),
        [Ok(LENGTH); 100]
    );
    assert_eq!(r.counter(0, Counter::RETRANSMITS), 0);
}

#[test]
fn full_ports_on_both_sides_do_not_deadlock() {
    let mut r = Rig::new(WIRE, QpType::RC);
    narrow(&r.wire);
    let regions = [0, 1].map(|side| r.host(side).repeated(1 << 19).sge(0, 1 << 19));
    for (side, kind) in each(0..2, [WrType::RDMA_READ, WrType::RDMA_WRITE]) {
        r.post(side, work_on(kind, regions[1 - side]), &[regions[side]]);
    }
    (0..2).for_each(|side| r.assert_done(side, &[1 << 19; 2]));
    assert_eq!(r.counter(0, Counter::ACK_TIMEOUTS), 0);
}

#[test]
fn datagrams_wait_for_room_and_none_is_lost() {
    let mut r = Rig::idle(WIRE, |h| {
        let cq = h.cq(512);
        let request = h.qp_request(cq);
        h.create_qp(with!(
            request,
            qp_type = QpType::UD,
            sq_depth = 512,
            rq_depth = 512
        ))
    })
    .activated(|a| a);
    narrow(&r.wire);
    let [source, sink] = [0, 1].map(|side| r.host(side).blank(2000));
    for _ in 0..512 {
        r.post_receive(1, &[sink.whole()]);
        r.send(&[source.sge(0, MTU)]);
    }
    r.assert_done(1, &[MTU + 40; 512]);
    assert!(r.wire.lock().ports[0].most_queued < (16 << 10) + BURST);
}

#[test]
fn a_link_that_takes_nothing_bounds_the_queue_and_ends_in_a_failure() {
    let mut p = Peer::new(QpType::RC);
    p.wire.lock().room = 1;
    p.wire.lock().pace = 3600 * SECOND;
    let (source, (a, b)) = (p.host.repeated(1 << 30).sge(0, 1 << 30), p.host.connected());
    p.post(work(WrType::RDMA_WRITE), &[source]);
    // Neither may the answers to a peer pile up.
    let queued = p.wire.lock().ports[0].most_queued;
    let frame = p.packet(op::WRITE_ONLY, 0, &[]).frame();
    for _ in 0..100 {
        p.send_frame(frame.clone());
    }
    p.host.assert_carries(a, b);
    p.wait(20 * SECOND);
    assert!(queued < BURST);
    assert_eq!(p.wire.lock().ports[0].most_queued, queued);
    assert_eq!(p.results(), [(Status::RETRY_EXCEEDED, 0)]);
}

#[test]
fn an_idle_qp_takes_under_5_kib() {
    const QPS: usize = 300;
    for service in [QpType::RC, QpType::UC, QpType::UD] {
        let mut p = Peer::new(service);
        let (cq, before) = (p.host.cq(64), p.host.heap);
        for _ in 0..QPS {
            let request = with!(
                p.host.qp_request(cq),
                qp_type = service,
                sq_depth = 256,
                rq_depth = 256
            );
            let qp = p.host.create_qp(request);
            let to = with!(
                attributes_for(IPV4[1], 2),
                ird = MAX_READ_DEPTH,
                ord = MAX_READ_DEPTH
            );
            p.host.activate(qp, to);
        }
        let each = (p.host.heap - before) as usize / QPS;
        println!("{service:?}: {each} bytes");
        assert!((1..5 << 10).contains(&each));
    }
}
