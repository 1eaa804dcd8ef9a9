// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults injected by the commands of the control socket.

use crate::driver::*;

fn control(h: &mut Host, line: &str) -> String {
    let answer = h.device.control(line.parse().unwrap()).unwrap();
    h.wake();
    answer
}

fn alloc_pd(h: &mut Host, pd: u32) -> Result<(), Status> {
    verb!(h, PdAlloc, pd_id = pd).map(drop)
}

fn replies(h: &Host) -> u32 {
    let (area, consumer) = &h.rings.replies;
    consumer.pending(area).unwrap()
}

#[test]
fn the_list_has_a_line_for_each_qp() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let list = control(&mut h, "list");
    assert_eq!(list.lines().count(), 2);
    assert!(list.starts_with(&format!("qp {} RTS link Local({})", a.handle, b.handle)));
    assert!(control(&mut h, "counters").contains("\nqps 2\n"));
}

#[test]
fn a_link_that_is_down_carries_nothing_until_it_is_up() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let (c, d, e) = (h.qp(), h.qp(), h.qp());
    h.pair(c, d);
    h.pair(d, c);
    control(&mut h, "link down");
    control(&mut h, "link down");
    let lost = EventId::LLP_CONNECTION_LOST;
    let expected = [(a.handle, lost), (b.handle, lost), (0, EventId::LINK_DOWN)];
    assert_eq!(h.events(), expected);
    let (_, port) = h.listen(IP, 0);
    h.dial(e, IP, port);
    assert_eq!(h.connect_results().event.header.result, Status::NET_DOWN);
    h.post(c, work(WrType::RDMA_WRITE), &[]);
    assert_eq!(h.results(c), []);

    control(&mut h, "link up");
    assert_eq!(h.events(), [(0, EventId::LINK_UP)]);
    assert_eq!(h.outcome(c), Ok(0));
    let (a, b) = h.connected();
    h.assert_carries(a, b);
}

#[test]
fn faults_outlast_a_reset_until_they_are_cleared() {
    let mut h = Host::new();
    let faults = "link down\ndelay 7\nfail-command 9 --verb FLASH IN_USE\nfail-work 2 FLUSHED\n\
        late-reply 3 --verb FLASH\ncorrupt-crc\n";
    for line in faults.lines() {
        control(&mut h, line);
    }
    h.bring_up(MODES);
    assert_eq!(h.events(), [(0, EventId::LINK_DOWN)]);
    assert_eq!(control(&mut h, "faults"), faults);
    control(&mut h, "clear");
    assert_eq!(h.events(), [(0, EventId::LINK_UP)]);
    assert_eq!(control(&mut h, "faults"), "");
}

#[test]
fn a_reset_connection_ends_on_both_sides_and_spares_others() {
    let mut h = Host::new();
    let ((a, b), (c, d)) = (h.connected(), h.connected());
    let line = format!("reset-connection {}", a.handle);
    control(&mut h, &line);
    let reset = EventId::LLP_CONNECTION_RESET;
    assert_eq!(h.events(), [(b.handle, reset), (a.handle, reset)]);
    assert!(h.device.control(line.parse().unwrap()).is_err());
    h.assert_carries(c, d);
}

#[test]
fn each_work_request_waits_out_the_delay() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    control(&mut h, "delay 10000");
    for _ in 0..2 {
        h.post(a, work(WrType::RDMA_WRITE), &[]);
    }
    for _ in 0..2 {
        h.advance(Duration::from_millis(9));
        assert_eq!(h.results(a), []);
        h.advance(Duration::from_millis(1));
        assert_eq!(h.outcome(a), Ok(0));
    }
}

#[test]
fn just_the_chosen_command_fails_and_does_nothing() {
    let mut h = Host::new();
    control(&mut h, "fail-command 2 NO_BUFS");
    assert_eq!(alloc_pd(&mut h, 7), Ok(()));
    verb!(h, RnicQuery).unwrap();
    assert_eq!(alloc_pd(&mut h, 8), Err(Status::NO_BUFS));
    assert_eq!(alloc_pd(&mut h, 8), Ok(()));

    control(&mut h, "fail-command 1 NO_BUFS --verb RNIC_QUERY");
    assert_eq!(alloc_pd(&mut h, 9), Ok(()));
    assert_eq!(verb!(h, RnicQuery).err(), Some(Status::NO_BUFS));
}

#[test]
fn the_chosen_work_request_fails_and_the_rest_flush() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    control(&mut h, "fail-work 2 REMOTE_ACCESS_ERROR");
    for _ in 0..3 {
        h.post(a, work(WrType::RDMA_WRITE), &[]);
    }
    let expected = [Status::OK, Status::REMOTE_ACCESS_ERROR, Status::FLUSHED];
    assert_eq!(h.results(a), expected.map(|status| (status, 0)));
    assert_eq!(h.state(a), QpState::ERROR);
}

#[test]
fn a_stalled_adapter_looks_healthy_and_does_nothing() {
    let mut h = Host::new();
    control(&mut h, "stall");
    let request = h.submit(Verb::RNIC_QUERY, request!(h, RnicQuery).as_bytes());
    h.sleep();
    assert_eq!((h.health(), replies(&h)), (Health::RUNNING, 0));
    control(&mut h, "resume");
    h.settle();
    h.reply::<Header>(request).unwrap();
}

#[test]
fn a_fatal_error_is_reported_and_lasts_until_a_reset() {
    let mut h = Host::new();
    control(&mut h, "fatal");
    assert_eq!(h.events(), [(0, EventId::RNIC_CATASTROPHIC_ERROR)]);
    assert_eq!(h.health(), Health::FAILED);
    h.bring_up(MODES);
    assert_eq!(h.health(), Health::RUNNING);
}

#[test]
fn a_vanished_adapter_reads_as_ones_and_returns_empty() {
    let mut h = Host::new();
    h.connected();
    control(&mut h, "vanish");
    h.set_register(regs::START, 1);
    assert_eq!(h.health(), Health::GONE);
    assert_eq!(h.read::<u32>(Space::Config, 0), u32::MAX);
    control(&mut h, "return");
    assert_eq!(h.health(), Health::RESET);
    h.bring_up(MODES);
    assert_eq!(h.counter(Counter::QPS), 0);
}

#[test]
fn a_late_reply_comes_with_the_reset() {
    for verb in [Verb::PD_ALLOC, Verb::TERM] {
        let mut h = Host::new();
        control(&mut h, "late-reply 1");
        let request = h.submit(verb, request!(h, PdAlloc, pd_id = 7u32).as_bytes());
        h.sleep();
        assert_eq!(replies(&h), 0);
        let executed = match verb {
            Verb::TERM => Status::INVALID_RNIC,
            _ => Status::PD_IN_USE,
        };
        // TERM has taken the hint ring with it.
        h.doorbell(regs::KERNEL_CONTEXT, rnic_wr::hint::Hint::Requests);
        assert_eq!(alloc_pd(&mut h, 7), Err(executed));
        h.set_register(regs::RESET, 1);
        h.reply::<Header>(request).unwrap();
    }
}

/// What is in the reply ring, and its index, after each of many equal requests.
fn answers(seed: Option<u64>) -> Vec<(Vec<u8>, u32)> {
    let mut h = Host::new();
    if let Some(seed) = seed {
        control(&mut h, &format!("lie {seed}"));
    }
    let request = request!(h, RnicQuery);
    let answer = |_| {
        let (area, consumer) = &h.rings.replies;
        let next = REPLIES.load(area, Word::Producer);
        // Whatever the adapter claims, the ring must not fill up.
        let taken = consumer.index();
        h.submit(Verb::RNIC_QUERY, request.as_bytes());
        h.settle();
        let (area, consumer) = &mut h.rings.replies;
        // The clock differs from run to run.
        let slot = area.get(
            REPLIES.slot(taken),
            std::mem::offset_of!(RnicQueryReply, clock),
        );
        let step = REPLIES.load(area, Word::Producer).wrapping_sub(next);
        for _ in 0..consumer.pending(area).unwrap_or(1).clamp(1, 2) {
            consumer.advance();
        }
        consumer.release(area);
        (slot, step)
    };
    (0..500).map(answer).collect()
}

#[test]
fn lies_are_occasional_and_follow_their_seed() {
    let (truth, lies) = (answers(None), answers(Some(1)));
    let same = truth.iter().zip(&lies).filter(|(a, b)| a == b).count();
    assert!((1..truth.len()).contains(&same), "{same} are the same");
    assert!(lies == answers(Some(1)) && lies != answers(Some(2)));
}
