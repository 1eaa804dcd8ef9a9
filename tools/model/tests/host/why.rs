// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Failures in words, findings and the trace. `tools/examples/mistakes` has a case for each kind.

use crate::driver::*;
use rnic_model::Checks;

fn checked() -> Host {
    let mut config = Config::new(MAC);
    config.checks = Checks::all_but(&[]);
    Host::with(&config, MODES)
}

/// Two connected QPs of a process with this name.
fn of_process(h: &mut Host, name: &[u8]) -> (Qp, Qp, u32) {
    let (context, mut process) = (h.context(), with!(Process::default(), pid = 345));
    process.name[..name.len()].copy_from_slice(name);
    let (a, b) = h.connected_with(|qp| with!(qp, context_handle = context, process = process));
    (a, b, context)
}

#[test]
fn a_name_stays_text() {
    let mut h = Host::new();
    let (a, ..) = of_process(&mut h, b"a\x1b[2J\nok\n\xff\"");
    h.inject("fail-work 1 INVALID_WQE");
    h.run(a, work(WrType::SEND), &[]).unwrap_err();
    assert_eq!(
        h.why()[0],
        "QP 2 (a\\x1b[2J\\nok\\n\\xff\\\", pid 345): its SEND of 0 bytes failed with INVALID_WQE: \
        rnic-ctl fail-work has asked for that"
    );
}

#[test]
fn a_stale_key_says_when_it_was_deregistered() {
    let mut h = Host::new();
    let ((a, _), region) = (h.connected(), h.blank(64));
    h.dealloc(region.stag).unwrap();
    h.advance(Duration::from_millis(1500));
    h.run(a, work(WrType::SEND), &[region.whole()]).unwrap_err();
    let expected = format!("key {:#x} was deregistered 1.500 s ago", region.stag);
    assert!(h.why()[0].ends_with(&expected));
}

#[test]
fn an_overflow_a_reset_and_a_fatal_error_are_told() {
    let mut h = Host::new();
    let cq = h.cq(1);
    let (a, _) = h.connected_with(|qp| with!(qp, sq_cq_handle = cq));
    for _ in 0..2 {
        h.post(a, work(WrType::NOP), &[]);
    }
    let overflow =
        format!("QP 2 (kernel): has failed: CQ {cq} has overflowed: it holds 1 completions");
    assert_eq!(h.why()[0], overflow);
    h.events();

    let (a, b) = h.connected();
    h.inject(&format!("reset-connection {}", a.handle));
    let reset = |one: Qp, other: Qp| {
        format!(
            "QP {} (kernel): its connection to QP {} was reset",
            one.handle, other.handle
        )
    };
    assert_eq!(h.why(), [reset(b, a), reset(a, b)]);

    // It outlasts the reset.
    h.inject("fatal");
    h.bring_up(MODES);
    assert_eq!(
        h.why(),
        ["adapter: has stopped: rnic-ctl fatal has asked for that"]
    );
}

#[test]
fn a_refused_move_names_the_attributes() {
    let mut h = Wire::new().host();
    let qp = h.qp_of(QpType::UD);
    let all = Given::STATE | Given::PKEY_INDEX | Given::PORT | Given::QKEY;
    for (to, given, why) in [
        (
            QpState::INIT,
            Given::STATE | Given::PORT,
            "INIT: it lacks IBV_QP_PKEY_INDEX, IBV_QP_QKEY",
        ),
        (
            QpState::INIT,
            all | Given::AV,
            "INIT: it must not have IBV_QP_AV",
        ),
        (QpState::RTS, all, "RTS: there is no such move"),
    ] {
        verb!(
            h,
            QpReport,
            qp_handle = qp.handle,
            given = given,
            refused = 1,
            to = to
        )
        .unwrap();
        assert_eq!(
            h.why(),
            [format!(
                "QP {} (kernel): refused the move from RESET to {why}",
                qp.handle
            )]
        );
    }
    assert_eq!(
        verb!(h, QpReport, qp_handle = 99).err(),
        Some(Status::INVALID_QP)
    );
}

#[test]
fn a_flood_is_counted_and_bounded_and_leaves_the_failures() {
    let mut h = Host::new();
    let (a, b) = h.connected();
    h.inject(&format!("reset-connection {}", a.handle));
    for _ in 0..300 {
        (0..3).for_each(|_| _ = h.run(b, work(WrType::SEND), &[]));
        h.advance(Duration::from_secs(1));
    }
    let lines = h.why();
    assert_eq!(lines.len(), 2 + 128);
    assert!(lines[0].ends_with("was reset") && lines[129].ends_with("error state (and 2 more)"));
}

/// What is found if `meanwhile` comes between a write's completion and the change of its source.
fn change_source(meanwhile: fn(&mut Host, Qp, Qp)) -> Vec<String> {
    let mut h = checked();
    let (a, b, context) = of_process(&mut h, b"client");
    let (source, sink) = (h.filled(9000), h.blank(9000));
    for _ in 0..2 {
        h.post(
            a,
            work_on(WrType::RDMA_WRITE, sink.whole()),
            &[source.whole()],
        );
        h.settle();
        meanwhile(&mut h, a, b);
        source.area.put(8999, &[source.area.get(8999, 1)[0] ^ 1]);
        h.hint(context, Hint::Polling);
        h.settle();
    }
    h.why()
}

#[test]
fn a_source_is_the_programs_again_after_a_poll_or_an_answer() {
    let found = change_source(|_, _, _| ());
    assert!(
        found.len() == 1 && found[0].ends_with("[buffer-changed]"),
        "{found:?}"
    );
    assert_eq!(change_source(|h, a, _| _ = h.poll(a.cq)), [""; 0]);
    let answer = |h: &mut Host, a, b| {
        h.post_receive(a, &[]);
        h.run(b, work(WrType::SEND), &[]).unwrap();
    };
    assert_eq!(change_source(answer), [""; 0]);
}

#[test]
fn a_process_audits_only_its_own_qps() {
    let mut h = checked();
    let ((a, _, own), other, region) = (of_process(&mut h, b"client"), h.context(), h.blank(64));
    h.post_receive(a, &[region.whole()]);
    for (context, count) in [(other, 0), (own, 1)] {
        h.hint(context, Hint::Deregistering(region.stag >> 8));
        assert_eq!(h.why().len(), count);
    }
}

#[test]
fn a_trace_that_is_not_read_says_how_much_it_has_lost() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    h.ask("trace-events start");
    let requests = 50_000;
    for _ in 0..requests / 10 {
        (0..10).for_each(|_| _ = h.post(a, work(WrType::NOP), &[]));
        h.poll(a.cq);
    }
    let text = h.ask("trace-events stop");
    let last: serde_json::Value = text.lines().last().unwrap().parse().unwrap();
    let lost = last["name"]
        .as_str()
        .unwrap()
        .strip_suffix(" events were lost")
        .unwrap();
    // A name, the note, and three events for each request.
    assert_eq!(
        text.lines().count() + lost.parse::<usize>().unwrap(),
        2 + 3 * requests
    );
    assert!(text.len() < 17 << 20);
}
