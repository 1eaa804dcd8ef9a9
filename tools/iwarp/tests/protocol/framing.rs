// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes on the wire, as literals.

use crate::side::{request, Side};
use crate::{hex, seeded};
use proptest::prelude::*;
use rnic_iwarp::fpdu;
use rnic_iwarp::startup::Role;
use rnic_transport::{Atomic, Op, Request};

fn sender(crc: bool, markers: bool, mss: usize) -> Side {
    Side::towards_foreign(Role::Initiator(None), crc, markers, mss)
}

/// The frames of sends that hold only zeros, with markers and CRC.
fn marked_zeros(lengths: &[u32]) -> Vec<Vec<u8>> {
    let mut side = sender(true, true, 1460);
    for &length in lengths {
        let wqe = side.qp.post(request(Op::Send, 0, length));
        side.qp.buffers.insert(wqe, vec![0; length as usize]);
    }
    side.frames().unwrap()
}

#[test]
fn the_examples_of_rfc_5044() {
    let zeros = "00".repeat(24);
    let first = format!("00000000 002a 4143 00000000 00000000 00000001 00000000 {zeros} 52239983");
    assert_eq!(marked_zeros(&[24]), [hex(&first)]);
    let second = format!("002a 4143 00000000 00000000 00000002 00000000 00000014 {zeros} 84925898");
    assert_eq!(marked_zeros(&[464, 24])[1], hex(&second));
}

#[test]
fn each_request_has_the_layout_of_its_rfc() {
    let solicited = |request| Request {
        solicited: true,
        ..request
    };
    let with_data = Request {
        immediate: Some([1, 2, 3, 4]),
        ..request(Op::Write, 0, 0)
    };
    let write = "000e c140 00001234 0000000000000040 00000000";
    let cases = [
        (
            request(Op::Write, 1, 1),
            "000f c140 00001234 0000000000000041 00 000000",
        ),
        (
            solicited(request(Op::Send, 0, 0)),
            "0012 4145 00000000 00000000 00000001 00000000",
        ),
        (
            request(Op::SendInvalidate, 0, 0),
            "0012 4144 00001234 00000000 00000001 00000000",
        ),
        (
            solicited(request(Op::SendInvalidate, 0, 0)),
            "0012 4146 00001234 00000000 00000001 00000000",
        ),
        (
            request(Op::Read, 2, 7),
            "002e 4141 00000000 00000001 00000001 00000000
             73696e6b 0000000000000000 00000007 00001234 0000000000000042",
        ),
        (
            with_data,
            &format!("{write} 001a 4148 00000000 00000000 00000001 00000000 00000000 01020304"),
        ),
        (
            solicited(with_data),
            &format!("{write} 001a 4149 00000000 00000000 00000001 00000000 00000000 01020304"),
        ),
        (
            request(Op::Atomic(Atomic::fetch_add(5)), 0, 8),
            "0046 414a 00000000 00000001 00000001 00000000 00000000 00000001 00001234
             0000000000000040 0000000000000005 0000000000000000 0000000000000000 ffffffffffffffff",
        ),
        (
            request(Op::Atomic(Atomic::compare_swap(6, 7)), 0, 8),
            "0046 414a 00000000 00000001 00000001 00000000 00000002 00000001 00001234
             0000000000000040 0000000000000007 ffffffffffffffff 0000000000000006 ffffffffffffffff",
        ),
    ];
    for (request, expected) in cases {
        let mut side = sender(false, false, 1460);
        side.qp.post(request);
        assert_eq!(
            side.output(),
            hex(&format!("{expected} 00000000")),
            "{request:?}"
        );
    }
}

#[test]
fn each_response_has_the_layout_of_its_rfc() {
    let mut side = sender(false, false, 1460);
    side.qp.memory[64..72].copy_from_slice(&9u64.to_ne_bytes());
    side.qp.memory[72..74].copy_from_slice(b"hi");
    let requests = "002e 4141 00000000 00000001 00000001 00000000
         000000aa 00000000000000bb 00000002 00001234 0000000000000048 00000000
         0046 414a 00000000 00000001 00000002 00000000 00000000 000000cc 00001234 0000000000000040
         0000000000000005 0000000000000000 0000000000000000 ffffffffffffffff 00000000";
    side.input(&hex(requests)).unwrap();
    let responses = "0010 c142 000000aa 00000000000000bb 6869 0000 00000000
         001e 414b 00000000 00000003 00000001 00000000 000000cc 0000000000000009 00000000";
    assert_eq!(side.output(), hex(responses));
    assert_eq!(side.qp.memory[64..72], 14u64.to_ne_bytes());
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn markers_point_to_their_frames_and_frames_fit_a_tcp_segment(
        lengths in prop::collection::vec(0..3000u32, 1..12),
        mss in 200..4000usize,
    ) {
        let mut side = sender(true, true, mss);
        let mut peer = sender(false, false, mss);
        for &length in &lengths {
            side.qp.post(request(Op::Send, 0, length));
            peer.qp.receives.push_back(vec![0; length as usize]);
        }
        let mut position = 0;
        for frame in side.frames().unwrap() {
            prop_assert!(frame.len() <= mss && fpdu::crc_matches(&frame));
            let start = position + if position % 512 == 0 { 4 } else { 0 };
            for word in frame.chunks(4) {
                if position % 512 == 0 {
                    prop_assert_eq!(word, u32::saturating_sub(position, start).to_be_bytes());
                } else {
                    peer.input(word).unwrap();
                }
                position += 4;
            }
        }
        let received = peer.qp.delivered.iter().map(|(_, bytes)| bytes);
        prop_assert!(received.eq(side.qp.buffers.values()));
    }

    #[test]
    fn a_masked_addition_carries_only_within_its_fields(old: u64, add: u64, boundaries: u64) {
        let (mut sum, mut carry) = (0, 0);
        for bit in 0..64 {
            let column = ((old >> bit) & 1) + ((add >> bit) & 1) + carry;
            sum |= (column & 1) << bit;
            carry = (column >> 1) & !(boundaries >> bit);
        }
        prop_assert_eq!(Atomic::FetchAdd { add, boundaries }.apply(old), sum);
    }
}

#[test]
fn a_masked_swap_compares_and_changes_only_its_bits() {
    let atomic = Atomic::CompareSwap {
        compare: 0xf1,
        compare_mask: 0x0f,
        swap: 0xabff,
        swap_mask: 0xff00,
    };
    assert_eq!(
        [0x1221, 0x1222].map(|old| atomic.apply(old)),
        [0xab21, 0x1222]
    );
}
