// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How streams open, stall and confirm.

use crate::hex;
use crate::side::{converse, pattern, request, Side, WHOLE};
use rnic_iwarp::startup::{ReadySignals, Role};
use rnic_iwarp::Want;
use rnic_transport::{Op, Request};

#[test]
fn tiny_frames_split_at_every_offset_complete_without_further_traffic() {
    for (crc, length) in [false, true]
        .into_iter()
        .flat_map(|crc| (0..=4).map(move |n| (crc, n)))
    {
        let new = || Side::towards_foreign(Role::Initiator(None), crc, false, 1460);
        let mut sender = new();
        sender.qp.post(request(Op::Write, 0, length));
        sender.qp.post(request(Op::Send, 0, length));
        let bytes = sender.output();
        for cut in 1..bytes.len() {
            let mut side = new();
            side.qp.receives.push_back(vec![0; length as usize]);
            side.input_split(&bytes, &[cut, usize::MAX]).unwrap();
            let [(delivery, data)] = &side.qp.delivered[..] else {
                panic!("no delivery of {length} bytes, cut at {cut}");
            };
            assert_eq!(
                (delivery.length, data),
                (length, &pattern(1, length as usize))
            );
            assert_eq!(
                side.qp.memory[64..][..length as usize],
                pattern(0, length as usize)
            );
            assert!(side.stream.is_between_messages());
        }
    }
}

#[test]
fn a_responder_waits_for_any_ready_signal_and_hides_it() {
    let send = "0012 4143 00000000 00000000 00000001 00000000 00000000";
    let write = "000e c140 00000001 0000000000000000 00000000";
    let read = format!(
        "002e 4141 00000000 00000001 00000001 00000000 {}",
        "00".repeat(32)
    );
    let response = "000e c142 00000000 0000000000000000 00000000";
    let ready = ReadySignals {
        send: true,
        write: true,
        read: true,
    };
    for (signal, answer) in [(send, ""), (write, ""), (&read, response)] {
        let mut side = Side::towards_foreign(Role::Responder(Some(ready)), false, false, 1460);
        side.stream.set_ird(0);
        side.qp.receives.push_back(Vec::new());
        side.qp.post(request(Op::Send, 0, 0));
        assert!(side.output().is_empty() && side.stream.is_opening());
        side.input(&hex(signal)).unwrap();
        assert_eq!(side.output(), hex(&format!("{answer} {send}")));
        assert!(side.qp.delivered.is_empty() && !side.stream.is_opening());
    }

    // Outside peer-to-peer mode, the first message is the consumer's.
    let mut side = Side::towards_foreign(Role::Responder(None), false, false, 1460);
    side.qp.receives.push_back(Vec::new());
    side.qp.post(request(Op::Send, 0, 0));
    assert!(side.output().is_empty() && !side.stream.is_opening());
    side.input(&hex(send)).unwrap();
    assert_eq!((side.qp.delivered.len(), side.output()), (1, hex(send)));
}

#[test]
fn two_adapters_greet_each_other_and_then_use_large_frames() {
    let greeting = hex("000e c140 726e6963 0000000100000001 00000000");
    let [mut a, mut b] = Side::pair(false, false);
    assert_eq!((a.output(), b.output()), (greeting.clone(), Vec::new()));
    b.input(&greeting).unwrap();
    assert_eq!(b.output(), greeting);
    a.input(&greeting).unwrap();
    assert!(a.output().is_empty());
    a.qp.post(request(Op::Write, 0, 1 << 17));
    assert_eq!(a.frames().unwrap().len(), 3);
}

#[test]
fn a_consumers_empty_write_cannot_pass_for_a_notice() {
    let mut sides = Side::pair(false, false);
    sides[1].qp.receives.push_back(Vec::new());
    sides[0].qp.post(Request {
        key: u32::from_be_bytes(*b"rnic"),
        address: 2 << 32,
        ..request(Op::Write, 0, 0)
    });
    sides[0].qp.post(request(Op::Send, 0, 0));
    converse(&mut sides, WHOLE);
    assert_eq!(sides[1].qp.delivered[0].0.immediate, None);
}

#[test]
fn a_confirmed_send_waits_for_its_receive_and_the_sender_knows() {
    for length in [0, 100] {
        let mut sides = Side::pair(true, true);
        let wqe = sides[0].qp.post(request(Op::Send, 0, length));
        converse(&mut sides, WHOLE);
        assert_eq!(sides[1].stream.want(), Want::Receive);
        assert_eq!(sides[0].stream.unreceived(), Some(wqe));
        assert!(sides[0].qp.completed.is_empty());

        sides[1].qp.receives.push_back(vec![0; 100]);
        sides[1].input(&[]).unwrap();
        converse(&mut sides, WHOLE);
        assert_eq!(sides[1].qp.delivered[0].0.length, length);
        assert_eq!(sides[0].qp.completed, [wqe]);
        assert!(!sides[0].stream.awaits_answer() && sides[0].stream.unreceived().is_none());
    }
}

#[test]
fn a_side_that_lacks_a_receive_still_completes_its_own_writes() {
    let mut sides = Side::pair(false, true);
    sides[0].qp.post(request(Op::Send, 0, 1));
    converse(&mut sides, WHOLE);
    let early = sides[1].qp.post(request(Op::Write, 0, 1));
    converse(&mut sides, WHOLE);
    assert_eq!(sides[1].qp.completed, [early]);

    sides[1].qp.receives.push_back(vec![0]);
    let late = sides[1].qp.post(request(Op::Write, 0, 1));
    sides[1].input(&[]).unwrap();
    converse(&mut sides, WHOLE);
    assert_eq!(sides[1].qp.completed, [early, late]);
}

#[test]
fn a_side_that_leaves_confirms_what_it_has_placed() {
    let mut sides = Side::pair(false, true);
    converse(&mut sides, WHOLE);
    let [mut writer, mut leaver] = sides;
    let wqe = writer.qp.post(request(Op::Write, 0, 1));
    leaver.input(&writer.output()).unwrap();
    writer.input(&leaver.stream.farewell(None)).unwrap();
    assert_eq!(writer.qp.completed, [wqe]);
}
