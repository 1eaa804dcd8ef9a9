// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests that fail: what each side is told, and that no byte is placed.

use crate::driver::*;

/// A request and its list, with a receive posted for it, if any.
struct Case {
    flags: QpFlags,
    request: SendRequest,
    list: Vec<Sge>,
    receive: Option<Sge>,
}

fn case(request: SendRequest, list: &[Sge]) -> Case {
    Case {
        flags: USER,
        request,
        list: list.into(),
        receive: None,
    }
}

/// Asserts that an unsignalled request fails, that what follows it is flushed, and that both QPs
/// end in ERROR. Returns them.
#[track_caller]
fn assert_fails(h: &mut Host, case: Case, status: Status, events: [EventId; 2]) -> (Qp, Qp) {
    let (a, b) = h.connected_with(|qp| with!(qp, flags = case.flags));
    if let Some(receive) = case.receive {
        h.post_receive(b, &[receive]);
    }
    h.post(
        a,
        with!(case.request, header.flags = HeaderFlags::NONE),
        &case.list,
    );
    h.post(a, work(WrType::NOP), &[]);
    assert_eq!(h.results(a), [(status, 0), (Status::FLUSHED, 0)]);
    let mut found = h.events();
    found.sort();
    assert_eq!(found, [(a.handle, events[0]), (b.handle, events[1])]);
    assert_eq!([h.state(a), h.state(b)], [QpState::ERROR; 2]);
    (a, b)
}

const TERMINATED: EventId = EventId::TERMINATE_MESSAGE_RECEIVED;

#[track_caller]
fn assert_local(h: &mut Host, case: Case, status: Status) {
    assert_fails(
        h,
        case,
        status,
        [EventId::QP_LOCAL_CATASTROPHIC_ERROR, TERMINATED],
    );
}

/// Also asserts that both QPs hold a Terminate message with this layer, type and code.
#[track_caller]
fn assert_remote(h: &mut Host, case: Case, status: Status, (event, code): (EventId, u16)) -> Qp {
    let (a, b) = assert_fails(h, case, status, [TERMINATED, event]);
    for qp in [a, b] {
        let reply = h.query(qp);
        let flags = QpFlags::new(reply.flags.get().into());
        assert_eq!(flags.contains(QpFlags::REMOTE_TERMINATION), qp == a);
        assert!((4..=72).contains(&reply.terminate_msg_length.get()));
        assert_eq!(reply.data[..2], code.to_be_bytes());
    }
    b
}

/// A good piece, and one for each way in which a key may fail to give `right`: a wrong key, bounds,
/// rights, PD, and an address that wraps. All lie in the same blank memory.
fn pieces(h: &mut Host, right: MemFlags) -> (Region, [Sge; 5]) {
    let (good, pd) = (h.blank(16), h.other_pd());
    let mut share = |pd: u32, flags: MemFlags| {
        let reply = verb!(
            h,
            SmrRegister,
            stag_index = good.stag,
            va = VA,
            pd_id = pd,
            flags = flags
        );
        Sge::new(reply.unwrap().stag_index.get(), VA, 8)
    };
    let bad = [
        Sge::new(good.stag + 1, VA, 8),
        good.sge(16, 8),
        share(PD, ALL_RIGHTS.without(right)),
        share(pd, ALL_RIGHTS),
        Sge::new(good.stag, u64::MAX - 3, 8),
    ];
    (good, bad)
}

const LOCAL_FAULTS: [Status; 5] = [
    Status::INVALID_STAG,
    Status::BASE_AND_BOUNDS_VIOLATION,
    Status::ACCESS_VIOLATION,
    Status::INVALID_PD_ID,
    Status::WRAP_ERROR,
];
const WRITING: MemFlags = MemFlags::LOCAL_WRITE
    .union(MemFlags::REMOTE_WRITE)
    .union(MemFlags::REMOTE_ATOMIC);

#[test]
fn a_bad_local_key_fails_before_any_byte_moves() {
    for (kind, right) in [
        (WrType::SEND, MemFlags::LOCAL_READ),
        (WrType::RDMA_WRITE, MemFlags::LOCAL_READ),
        (WrType::RDMA_READ, WRITING),
    ] {
        let mut h = Host::new();
        let ((near, bad), far) = (pieces(&mut h, right), h.filled(16));
        for (sge, status) in bad.into_iter().zip(LOCAL_FAULTS) {
            let case = Case {
                receive: Some(far.whole()),
                ..case(work_on(kind, far.whole()), &[near.sge(0, 8), sge])
            };
            assert_local(&mut h, case, status);
        }
        assert!(near.area.is_blank());
        far.area.assert_holds(0, &pattern(16));
    }
}

#[test]
fn a_bad_remote_key_draws_a_terminate() {
    // The codes are those of RFC 5040, section 4.8, and RFC 5041, section 7.2.
    let writing = [
        (EventId::TAGGED_INVALID_STAG, 0x1100),
        (EventId::TAGGED_BASE_BOUNDS_VIOLATION, 0x1101),
        (EventId::TAGGED_ACCESS_RIGHTS_VIOLATION, 0x0102),
        (EventId::TAGGED_INVALID_PD, 0x1102),
        (EventId::WRAP_ERROR, 0x1103),
    ];
    let reading = [
        (EventId::IRRQ_INVALID_STAG, 0x0100),
        (EventId::IRRQ_BASE_BOUNDS_VIOLATION, 0x0101),
        (EventId::IRRQ_ACCESS_RIGHTS_VIOLATION, 0x0102),
        (EventId::IRRQ_INVALID_PD, 0x0103),
        (EventId::IRRQ_WRAP_ERROR, 0x0104),
    ];
    for (kind, right, causes) in [
        (WrType::RDMA_WRITE, MemFlags::REMOTE_WRITE, &writing[..]),
        (WrType::RDMA_READ, MemFlags::REMOTE_READ, &reading),
        // An aligned atomic cannot wrap.
        (WrType::FETCH_ADD, MemFlags::REMOTE_ATOMIC, &reading[..4]),
    ] {
        let mut h = Host::new();
        let ((far, bad), near) = (pieces(&mut h, right), h.filled(8));
        for (sge, &cause) in bad.into_iter().zip(causes) {
            let request = with!(work_on(kind, sge), operand = 1);
            assert_remote(
                &mut h,
                case(request, &[near.whole()]),
                Status::REMOTE_ACCESS_ERROR,
                cause,
            );
        }
        assert!(far.area.is_blank());
        near.area.assert_holds(0, &pattern(8));
        let counts = [Counter::TERMINATES_SENT, Counter::TERMINATES_RECEIVED].map(|c| h.counter(c));
        assert_eq!(counts, [causes.len() as u64; 2]);
    }
}

#[test]
fn a_long_write_that_ends_out_of_bounds_places_nothing() {
    let mut h = Host::new();
    let (source, sink) = (h.filled(2 << 20), h.blank(2 << 20));
    let write = case(
        work_on(WrType::RDMA_WRITE, sink.sge(1, 0)),
        &[source.whole()],
    );
    let cause = (EventId::TAGGED_BASE_BOUNDS_VIOLATION, 0x1101);
    assert_remote(&mut h, write, Status::REMOTE_ACCESS_ERROR, cause);
    assert!(sink.area.is_blank());
}

#[test]
fn a_bad_receive_fails_on_both_sides() {
    let mut h = Host::new();
    let ((sink, bad), source) = (pieces(&mut h, WRITING), h.filled(8));
    let send = |receive| Case {
        receive: Some(receive),
        ..case(work(WrType::SEND), &[source.whole()])
    };
    for (sge, status) in bad.into_iter().zip(LOCAL_FAULTS) {
        let cause = (EventId::CQ_RQ_COMPLETION_ERROR, 0x1000);
        let b = assert_remote(&mut h, send(sge), Status::REMOTE_OPERATION_ERROR, cause);
        assert_eq!(h.outcome(b), Err(status));
    }
    let cause = (EventId::CQ_RQ_COMPLETION_ERROR, 0x1205);
    let b = assert_remote(
        &mut h,
        send(sink.sge(0, 7)),
        Status::REMOTE_INVALID_REQUEST,
        cause,
    );
    assert_eq!(h.outcome(b), Err(Status::TOTAL_LENGTH_TOO_BIG));
    assert!(sink.area.is_blank());
}

#[test]
fn each_qp_flag_gates_its_operation() {
    let mut h = Host::new();
    let (near, far) = (h.filled(8), h.blank(8));
    let without = |flag, kind| Case {
        flags: USER.without(flag),
        ..case(
            with!(work_on(kind, far.whole()), operand = 1),
            &[near.whole()],
        )
    };
    for (flag, kind, event) in [
        (
            QpFlags::RDMA_WRITE,
            WrType::RDMA_WRITE,
            EventId::RDMA_WRITE_NOT_ENABLED,
        ),
        (
            QpFlags::RDMA_READ_RESPONSE,
            WrType::RDMA_READ,
            EventId::RDMA_READ_NOT_ENABLED,
        ),
        (
            QpFlags::ATOMIC,
            WrType::FETCH_ADD,
            EventId::RDMA_READ_NOT_ENABLED,
        ),
    ] {
        assert_remote(
            &mut h,
            without(flag, kind),
            Status::REMOTE_ACCESS_ERROR,
            (event, 0x0102),
        );
    }
    assert_local(
        &mut h,
        without(QpFlags::RDMA_READ, WrType::RDMA_READ),
        Status::QP_NOT_PRIVILEGED,
    );
    assert!(far.area.is_blank());
    near.area.assert_holds(0, &pattern(8));
}

#[test]
fn malformed_requests_are_refused() {
    let mut h = Host::new();
    let region = h.blank(32);
    for kind in [0, WrType::RECV.get(), 13, 18, 255] {
        assert_local(
            &mut h,
            case(work(WrType::new(kind)), &[]),
            Status::INVALID_WR_TYPE,
        );
    }
    let add = |offset| {
        with!(
            work_on(WrType::FETCH_ADD, region.sge(offset, 8)),
            operand = 1
        )
    };
    for length in [0, 7] {
        assert_local(
            &mut h,
            case(add(0), &[region.sge(16, length)]),
            Status::INVALID_LENGTH,
        );
    }
    let cause = (EventId::IRRQ_BASE_BOUNDS_VIOLATION, 0x0207);
    assert_remote(
        &mut h,
        case(add(4), &[region.sge(16, 8)]),
        Status::REMOTE_INVALID_REQUEST,
        cause,
    );
    assert!(region.area.is_blank());
}

#[test]
fn pages_outside_guest_memory_fail_when_used() {
    let mut h = Host::new();
    let stag = h.register(h.registration(&[HOLE], 8, ALL_RIGHTS), &[]);
    let (missing, present) = (Sge::new(stag, VA, 8), h.blank(8).whole());
    let write = |to, from| case(work_on(WrType::RDMA_WRITE, to), &[from]);
    assert_local(&mut h, write(present, missing), Status::INVALID_ADDRESS);
    let cause = (EventId::TAGGED_INVALID_STAG, 0x1100);
    assert_remote(
        &mut h,
        write(missing, present),
        Status::REMOTE_ACCESS_ERROR,
        cause,
    );
}

#[test]
fn a_send_that_finds_no_receive_terminates_in_time() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.post(a, work(WrType::SEND), &[]);
    h.advance(timing::RECEIVE_WAIT - Duration::from_millis(1));
    assert_eq!(h.results(a), []);
    h.advance(Duration::from_millis(2));
    assert_eq!(h.outcome(a), Err(Status::REMOTE_OPERATION_ERROR));
    assert_eq!(h.events_of(b), [EventId::INVALID_MSN_RANGE]);

    let mut h = Host::with(&with!(Config::new(MAC), receive_wait = false), MODES);
    let cause = (EventId::INVALID_MSN_RANGE, 0x1202);
    assert_remote(
        &mut h,
        case(work(WrType::SEND), &[]),
        Status::REMOTE_OPERATION_ERROR,
        cause,
    );
}

#[test]
fn a_key_stops_working_in_the_middle_of_a_transfer() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let (source, sink) = (h.repeated(1 << 30), h.repeated(1 << 30));
    h.post(
        a,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.sge(0, 1 << 30)],
    );
    h.step();
    let request = request!(h, StagDealloc, stag_index = sink.stag);
    let dealloc = h.submit(Verb::STAG_DEALLOC, request.as_bytes());
    (0..2).for_each(|_| h.step());
    h.reply::<Header>(dealloc).unwrap();
    source.area.put(0, b"too late");
    assert_eq!(h.outcome(a), Err(Status::REMOTE_ACCESS_ERROR));
    assert_eq!(sink.area.get(0, 8), [0; 8]);
}
