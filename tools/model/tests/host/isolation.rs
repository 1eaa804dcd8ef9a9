// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What one process cannot do to another, or to the kernel.

use crate::driver::*;

fn connected_in(h: &mut Host, context: u32) -> (Qp, Qp) {
    h.connected_with(|qp| with!(qp, context_handle = context))
}

#[test]
fn a_context_lasts_as_long_as_its_queues() {
    let mut h = Host::new();
    let small = h.ring_region(HINTS.end() - 1).stag;
    refused! { h, request!(h, ContextCreate);
        INVALID_STAG;
        INVALID_BUFFER_SIZE: ring_stag = small;
    }
    let context = h.context();
    let destroy = request!(h, ContextDestroy, context_handle = context);
    let qp = h.qp_with(|qp| with!(qp, context_handle = context));
    refused! { h, destroy; IN_USE; }
    h.destroy(qp);
    let srq = h.srq_with(1, |srq| with!(srq, context_handle = context));
    refused! { h, destroy; IN_USE; }
    verb!(h, SrqDestroy, srq_handle = srq).unwrap();
    h.call(destroy).unwrap();

    let ring = h.rings.hints[&context].0.clone();
    let before = ring.all();
    h.doorbell(context, Hint::Requests);
    h.sleep();
    assert!(ring.all() == before);
    refused! { h, destroy;
        INVALID_MODIFIER;
        INVALID_MODIFIER: context_handle = regs::KERNEL_CONTEXT;
    }
}

#[test]
fn a_context_rings_only_its_own_queues() {
    let mut h = Host::new();
    let (owner, stranger) = (h.context(), h.context());
    let (a, _) = connected_in(&mut h, owner);
    h.sleep();
    assert!(h.post_quietly(a, work(WrType::NOP), &[]).1);
    for context in [stranger, regs::KERNEL_CONTEXT] {
        h.hint(context, Hint::Qp(a.handle));
        h.doorbell(context, Hint::Qp(a.handle));
    }
    h.doorbell(MAX_CONTEXTS - 1, Hint::Qp(a.handle));
    h.sleep();
    assert_eq!(h.results(a), []);
    h.doorbell(owner, Hint::Qp(a.handle));
    assert_eq!(h.outcome(a), Ok(0));
}

#[test]
fn stag_0_is_bus_addresses_for_a_kernel_qp() {
    let mut h = Host::new();
    let (a, b) = h.privileged();
    let (source, sink) = (h.ram.contiguous(9000), h.ram.contiguous(9000));
    source.put(0, &pattern(9000));
    h.post_receive(b, &[Sge::new(0, sink.bus(3), 8997)]);
    assert_eq!(
        h.run(a, work(WrType::SEND), &[Sge::new(0, source.bus(0), 8000)]),
        Ok(8000)
    );
    sink.assert_holds(3, &pattern(8000));

    let write = work_on(WrType::RDMA_WRITE, h.blank(2).whole());
    assert_eq!(
        h.run(a, write, &[Sge::new(0, HOLE - 1, 2)]),
        Err(Status::INVALID_ADDRESS)
    );
}

#[test]
fn stag_0_is_nothing_to_a_process_or_a_peer() {
    let mut h = Host::new();
    let (secret, own, context) = (h.ram.contiguous(8), h.filled(8), h.context());
    let bus = Sge::new(0, secret.bus(0), 8);

    let (cq, ring) = (h.cq(4), h.ring_region(2 * PAGE_SIZE));
    let request = with!(
        h.qp_request(cq),
        ring_stag = ring.stag,
        context_handle = context
    );
    refused! { h, request; INSUFFICIENT_PRIVILEGES: flags = KERNEL; }
    for kind in [WrType::RDMA_WRITE, WrType::RDMA_READ] {
        let (a, _) = connected_in(&mut h, context);
        h.call(with!(h.unchanged(a), flags = KERNEL.get())).unwrap();
        assert_eq!(
            h.run(a, work_on(kind, own.whole()), &[bus]),
            Err(Status::INVALID_STAG)
        );
        h.events();
    }

    // Nor by way of a kernel QP that takes receives from a process's SRQ.
    let srq = h.srq_with(1, |srq| with!(srq, context_handle = context));
    refused! { h, request; INVALID_SRQ: flags = KERNEL, context_handle = 0, srq_handle = srq; }

    for kind in [WrType::RDMA_WRITE, WrType::RDMA_READ, WrType::FETCH_ADD] {
        h.events();
        let (a, _) = h.privileged();
        let request = with!(work_on(kind, bus), operand = 1);
        assert_eq!(
            h.run(a, request, &[own.whole()]),
            Err(Status::REMOTE_ACCESS_ERROR)
        );
    }
    assert!(secret.is_blank());
    own.area.assert_holds(0, &pattern(8));
}

#[test]
fn a_slot_cannot_claim_more_than_it_holds() {
    let inline = HeaderFlags::INLINE;
    let send = work(WrType::SEND);
    for request in [
        with!(send, header.sge_count = 5),
        with!(send, header.sge_count = 255),
        with!(send, header.flags = inline, length = 65),
        with!(send, header.flags = inline, length = u32::MAX),
        with!(work(WrType::RDMA_READ), header.flags = inline, length = 8),
    ] {
        let mut h = Host::new();
        let ((a, b), sink) = (h.connected(), h.blank(PAGE_SIZE));
        h.post_receive(b, &[sink.whole()]);
        h.post(a, send, &[]);
        let rings = h.rings_of(a);
        rings
            .region
            .area
            .put(rings.send.shape().ring.slot(0), request.as_bytes());
        assert!(
            h.outcome(a)
                .is_err_and(|status| status != Status::STACK_ERROR),
            "{request:?}"
        );
        assert_eq!(
            (h.outcome(b), h.state(a)),
            (Err(Status::FLUSHED), QpState::ERROR)
        );
    }
}

#[test]
fn a_scribbled_ring_hurts_only_its_owner() {
    type Pick = fn(&Host, Qp, u32) -> &Area;
    let rings: [(Pick, Option<EventId>); 4] = [
        (
            |h, qp, _| &h.queues.qps[&qp.handle].region.area,
            Some(EventId::QP_LOCAL_CATASTROPHIC_ERROR),
        ),
        (
            |h, qp, _| &h.queues.cqs[&qp.cq].region.area,
            Some(EventId::CQ_OPERATION_ERROR),
        ),
        (
            |h, _, _| &h.queues.srqs.values().next().unwrap().region.area,
            Some(EventId::SRQ_CATASTROPHIC_ERROR),
        ),
        (|h, _, context| &h.rings.hints[&context].0, None),
    ];
    for (pick, expected) in rings {
        let mut h = Host::new();
        let (context, neighbour) = (h.context(), h.context());
        let srq = h.srq_with(4, |srq| with!(srq, context_handle = context));
        let (a, b) = h.connected_with(|qp| with!(qp, context_handle = context, srq_handle = srq));
        let others = [connected_in(&mut h, neighbour), h.privileged()];
        h.post_shared(srq, &[]);
        h.post(a, work(WrType::SEND), &[]);

        let area = pick(&h, b, context);
        area.put(0, &pattern(area.length));
        for hint in [Hint::Qp(a.handle), Hint::Qp(b.handle), Hint::Srq(srq)] {
            h.doorbell(context, hint);
        }
        h.sleep();
        let events: Vec<_> = h.events().into_iter().map(|(_, id)| id).collect();
        assert!(expected.is_none_or(|id| events.contains(&id)), "{events:?}");
        for (c, d) in others {
            h.assert_carries(c, d);
        }
        [a, b].into_iter().for_each(|qp| h.destroy(qp));
        verb!(h, SrqDestroy, srq_handle = srq).unwrap();
        verb!(h, ContextDestroy, context_handle = context).unwrap();
    }
}

/// The rings share their indices: a completion posts a request, and taking hints empties the CQ.
#[test]
fn rings_that_feed_each_other_for_ever_hold_up_nobody() {
    let mut h = Host::new();
    let bystander = h.connected().0;
    let page = h.ram.contiguous(PAGE_SIZE).bus(0);
    let [hints, completions, requests] =
        [(); 3].map(|()| h.register(h.registration(&[page; 3], 3 * PAGE, MemFlags::RING), &[]));
    let context = verb!(h, ContextCreate, ring_stag = hints).unwrap();
    let cq = with!(h.cq_request(16).0, ring_stag = completions);
    let cq = h.call(cq).unwrap().cq_handle.get();
    let request = h.qp_request(cq);
    let starter = h.create_qp(request);
    let handle = h.call(with!(request, ring_stag = requests)).unwrap();
    let handle = handle.qp_handle.get();
    for qp in [starter, Qp { handle, cq }] {
        h.move_to(qp, QpState::ERROR).unwrap();
    }
    let before = h.counter(Counter::COMPLETIONS);
    h.doorbell(context.context_handle.get(), Hint::Requests);
    h.post(starter, work(WrType::NOP), &[]);
    (0..1000).for_each(|_| h.step());

    h.post(bystander, work(WrType::NOP), &[]);
    let destroy = request!(h, QpDestroy, qp_handle = handle);
    (0..3).for_each(|_| h.step());
    assert_eq!(h.activity, rnic_model::Activity::Busy);
    let ring = &h.queues.cqs[&bystander.cq];
    assert_eq!(ring.consumer.pending(&ring.region.area), Ok(1));
    h.call(destroy).unwrap();
    assert!(h.counter(Counter::COMPLETIONS) > before + 900);
    h.sleep();
}
