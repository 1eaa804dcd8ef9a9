// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What each kind of bad frame draws, and who is blamed.

use crate::hex;
use crate::side::{converse, request, Side, DEPTHS, WHOLE};
use rnic_iwarp::startup::Role;
use rnic_iwarp::{Ending, Fault};
use rnic_transport::{Op, Request};

fn victim(crc: bool) -> Side {
    let mut side = Side::towards_foreign(Role::Initiator(None), crc, false, 1460);
    side.qp.receives.push_back(vec![0; 4]);
    side
}

/// Frames a segment, without a CRC.
fn frame(segment: &str) -> Vec<u8> {
    let segment = hex(segment);
    let mut frame = [&(segment.len() as u16).to_be_bytes(), &segment[..]].concat();
    frame.resize(frame.len().next_multiple_of(4) + 4, 0);
    frame
}

fn read_request(sequence: u16, stag: u32, length: u32) -> String {
    let sink = "00000001 0000000000000000";
    format!(
        "4141 00000000 00000001 {sequence:08x} 00000000 {sink} {length:08x} {stag:08x} {:016x}",
        64
    )
}

/// Has `side` send its Terminate message to `peer`.
fn tell(side: Side, ending: Ending, peer: &mut Side) -> Ending {
    let told = peer
        .input(&side.stream.farewell(Some(ending.message)))
        .unwrap_err();
    assert_eq!((told.fault, told.message), (None, ending.message));
    told
}

#[test]
fn each_bad_segment_draws_its_code_and_places_nothing() {
    let send = "00000000 00000000 00000001 00000000";
    let atomic = format!(
        "414a 00000000 00000001 00000001 00000000 00000001 {}",
        "00".repeat(48)
    );
    // The code, the flags of what is quoted, and the bytes of the frame that are.
    for (segment, code, flags, quoted) in [
        ("", 0x02ff, 0, 0),
        ("c140 00001234", 0x02ff, 0, 0),
        ("c240 00001234 0000000000000040 ff", 0x1104, 0xc0, 16),
        (&format!("4043 {send} ff"), 0x1206, 0xc0, 20),
        (&format!("4183 {send} ff"), 0x0205, 0xc0, 20),
        (&format!("414c {send} ff"), 0x0206, 0xc0, 20),
        (&format!("4140 {send} ff"), 0x0206, 0xc0, 20),
        ("c143 00001234 0000000000000040 ff", 0x0206, 0xc0, 16),
        (
            "4143 00000000 00000004 00000001 00000000 ff",
            0x1201,
            0xc0,
            20,
        ),
        (
            "4143 00000000 00000000 00000002 00000000 ff",
            0x1203,
            0xc0,
            20,
        ),
        (
            "4143 00000000 00000000 00000001 00000001 ff",
            0x1204,
            0xc0,
            20,
        ),
        (&format!("4143 {send} ffffffffff"), 0x1205, 0xc0, 20),
        (&format!("4148 {send} ffffffff"), 0x02ff, 0xc0, 20),
        (&format!("0148 {send} ffffffffffffffff"), 0x02ff, 0xc0, 20),
        ("c140 00001235 0000000000000040 ff", 0x1100, 0xc0, 16),
        ("c140 00001234 000000000002003f ffff", 0x1101, 0xc0, 16),
        ("c142 73696e6b 0000000000000000 ff", 0x0206, 0xc0, 16),
        (
            "414b 00000000 00000003 00000001 00000000 00000001 ffffffffffffffff",
            0x0206,
            0xc0,
            20,
        ),
        (&read_request(1, 0x1235, 1), 0x0100, 0xe0, 48),
        (&read_request(1, 0x1234, (1 << 17) + 1), 0x0101, 0xe0, 48),
        (&read_request(2, 0x1234, 1), 0x1203, 0xc0, 20),
        (&atomic, 0x0206, 0xc0, 20),
    ] {
        for sizes in [WHOLE, &[1]] {
            let (mut side, frame) = (victim(false), frame(segment));
            let ending = side.input_split(&frame, sizes).expect_err(segment);
            let expected = [&u16::to_be_bytes(code), &[flags, 0], &frame[..quoted]].concat();
            assert_eq!(ending.message.as_bytes(), expected, "{segment}");
            assert!(side.qp == victim(false).qp, "{segment}");
            tell(side, ending, &mut victim(false));
        }
    }
}

#[test]
fn no_byte_of_a_frame_with_a_wrong_crc_is_placed() {
    let mut sender = victim(true);
    sender.qp.post(request(Op::Write, 0, 33));
    let good = sender.output();
    for bit in 16..good.len() * 8 {
        let (mut side, mut bad) = (victim(true), good.clone());
        bad[bit / 8] ^= 1 << (bit % 8);
        let ending = side.input_split(&bad, &[7]).unwrap_err();
        assert_eq!(ending.message.as_bytes(), [0x20, 0x02, 0, 0]);
        assert!(side.qp == victim(true).qp);
    }
}

#[test]
fn a_read_response_must_be_the_one_that_was_asked_for() {
    for (response, fault) in [
        ("c142 00001234 0000000000000000 ffff", Fault::ResponseStag),
        ("c142 73696e6b 0000000000000001 ffff", Fault::ResponseRange),
        ("c142 73696e6b 0000000000000000 ff", Fault::ResponseRange),
        (
            "8142 73696e6b 0000000000000000 ffffff",
            Fault::ResponseRange,
        ),
        (
            "414b 00000000 00000003 00000001 00000000 00000001 ffffffffffffffff",
            Fault::Opcode,
        ),
    ] {
        let mut side = victim(false);
        let wqe = side.qp.post(request(Op::Read, 0, 2));
        side.output();
        let before = side.qp.clone();
        let ending = side.input(&frame(response)).unwrap_err();
        assert_eq!((ending.fault, ending.culprit), (Some(fault), Some(wqe)));
        assert!(side.qp == before);
    }
}

#[test]
fn a_peer_that_never_reads_cannot_queue_more_than_ird() {
    let mut side = victim(false);
    let mut ask = |sequence| side.input(&frame(&read_request(sequence, 0x1234, 1 << 17)));
    (1..=DEPTHS.ird).for_each(|sequence| ask(sequence).unwrap());
    assert_eq!(
        ask(DEPTHS.ird + 1).unwrap_err().fault,
        Some(Fault::TooManyRequests)
    );
}

#[test]
fn memory_withdrawn_in_mid_frame_is_not_written() {
    let mut side = victim(false);
    let frame = frame("c140 00001234 0000000000000040 0102030405060708");
    side.input(&frame[..20]).unwrap();
    side.qp.withdrawn = true;
    assert_eq!(side.input(&frame[20..]).unwrap_err().message.code(), 0x1100);
    assert_eq!(side.qp.memory[64..72], [1, 2, 3, 4, 0, 0, 0, 0]);
}

#[test]
fn memory_withdrawn_in_mid_response_fails_that_read() {
    let (mut reader, mut side) = (victim(false), victim(false));
    let wqes = [10, 3000].map(|length| reader.qp.post(request(Op::Read, 0, length)));
    side.input(&reader.output()).unwrap();
    let mut room = [0; 1460];
    for _ in 0..2 {
        let size = side.stream.stage(&mut side.qp, &mut room).unwrap();
        reader.input(&room[..size]).unwrap();
    }
    side.qp.withdrawn = true;
    let ending = side.frames().unwrap_err();
    let rest = "0100e000 002e 4141 00000000 00000001 00000002 00000000
        73696e6b 00000000000005a0 00000618 00001234 00000000000005e0";
    assert_eq!(ending.message.as_bytes(), hex(rest));
    assert_eq!(tell(side, ending, &mut reader).culprit, Some(wqes[1]));
    assert_eq!(reader.qp.completed, wqes[..1]);
}

#[test]
fn a_write_is_blamed_only_while_it_is_being_sent() {
    for (length, blamed) in [(100, false), (3000, true)] {
        let (mut writer, mut side) = (victim(false), victim(false));
        let wqe = writer.qp.post(request(Op::Write, 1 << 17, length));
        let mut room = [0; 1460];
        writer.stream.fill(&mut writer.qp).unwrap();
        let size = writer.stream.stage(&mut writer.qp, &mut room).unwrap();
        let ending = side.input(&room[..size]).unwrap_err();
        assert_eq!(
            tell(side, ending, &mut writer).culprit,
            blamed.then_some(wqe)
        );
    }
}

#[test]
fn a_confirmed_stream_blames_the_very_request() {
    let mut sides = Side::pair(false, true);
    converse(&mut sides, WHOLE);
    let [mut writer, mut side] = sides;
    let wqes = [0, 1 << 17, 0].map(|at| writer.qp.post(request(Op::Write, at, 1)));
    let ending = side.input(&writer.output()).unwrap_err();
    assert_eq!(tell(side, ending, &mut writer).culprit, Some(wqes[1]));
    assert_eq!(writer.qp.completed, wqes[..1]);
}

#[test]
fn a_send_with_immediate_data_is_refused_towards_other_peers() {
    let [mut unanswered, _] = Side::pair(false, false);
    let with_data = Request {
        immediate: Some([1; 4]),
        ..request(Op::Send, 0, 1)
    };
    unanswered.qp.post(with_data);
    assert_eq!(unanswered.frames().unwrap().len(), 1, "only the greeting");
    assert!(unanswered.stream.give_up_opening());
    assert_eq!(
        unanswered.frames().unwrap_err().fault,
        Some(Fault::Unsupported)
    );

    let mut side = victim(false);
    let wqes = [request(Op::Send, 0, 1), with_data].map(|request| side.qp.post(request));
    assert_eq!(side.frames().unwrap_err().culprit, Some(wqes[1]));
    assert_eq!(side.qp.completed, wqes[..1]);
}
