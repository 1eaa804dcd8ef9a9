// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random work, splits and damage.

use crate::seeded;
use crate::side::{converse, pattern, request, Side, GUARD, REGION, STAG, WHOLE};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use rnic_iwarp::Mode;
use rnic_transport::{Atomic, Delivery, Op, Request};

/// Reads keep to the region's upper half, and writes and atomics to the lower, because without a
/// fence a read may see later writes.
const HALF: u64 = 1 << 16;

fn requests(longest: u32) -> impl Strategy<Value = Vec<Request>> {
    let op = prop_oneof![
        Just(Op::Send),
        Just(Op::SendInvalidate),
        Just(Op::Write),
        Just(Op::Read),
        any::<u64>().prop_map(|add| Op::Atomic(Atomic::fetch_add(add))),
        any::<u64>().prop_map(|swap| Op::Atomic(Atomic::compare_swap(0, swap))),
    ];
    let length = prop_oneof![4 => 0..9u32, 4 => 0..300u32, 1 => longest - 999..longest];
    let one = (op, length, 0..64u64, any::<(Option<[u8; 4]>, bool)>());
    let one = one.prop_map(|(op, length, offset, (immediate, solicited))| match op {
        Op::Read => request(op, HALF + offset, length),
        Op::Atomic(_) => request(op, offset & !7, 8),
        _ => Request {
            immediate,
            solicited,
            ..request(op, offset, length)
        },
    });
    vec(one, 0..24)
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..8usize, 1..200usize, 1..70_000usize], 1..8)
}

/// Posts `requests`, and a receive for each that could need one.
fn post(from: &mut Side, to: &mut Side, requests: &[Request]) {
    for &request in requests {
        from.qp.post(request);
        if expected_delivery(&request).is_some() {
            (to.qp.receives).push_back(vec![GUARD; request.length as usize + 3]);
        }
    }
}

fn expected_delivery(request: &Request) -> Option<Delivery> {
    let written = match request.op {
        Op::Send | Op::SendInvalidate => false,
        Op::Write if request.immediate.is_some() => true,
        _ => return None,
    };
    Some(Delivery {
        length: request.length,
        solicited: request.solicited,
        immediate: request.immediate,
        invalidate: (request.op == Op::SendInvalidate).then_some(STAG),
        written,
    })
}

/// Holds the outcome against carrying out `requests` one by one on `memory`.
fn judge(from: &Side, to: &Side, requests: &[Request], mut memory: Vec<u8>) {
    let mut delivered = Vec::new();
    for (wqe, request) in (0..).zip(requests) {
        let length = request.length as usize;
        let mut local = pattern(wqe, length);
        let remote = &mut memory[request.address as usize..][..length];
        let mut receive = vec![GUARD; length + 3];
        match request.op {
            Op::Write => remote.copy_from_slice(&local),
            Op::Read => local.copy_from_slice(remote),
            Op::Atomic(atomic) => {
                local.copy_from_slice(remote);
                let old = u64::from_ne_bytes(local[..].try_into().unwrap());
                remote.copy_from_slice(&atomic.apply(old).to_ne_bytes());
            }
            _ => receive[..length].copy_from_slice(&local),
        }
        delivered.extend(expected_delivery(request).map(|delivery| (delivery, receive)));
        assert!(from.qp.buffers[&wqe] == local, "the buffer of {request:?}");
    }
    assert_eq!(from.qp.completed.len(), requests.len());
    assert!(to.qp.delivered == delivered && to.qp.memory == memory);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_split_of_work_in_both_directions_has_the_right_result(
        there in requests(65_400),
        back in requests(65_400),
        sizes in sizes(),
        crc: bool,
        confirmed: bool,
    ) {
        let mut sides = Side::pair(crc, confirmed);
        let [a, b] = &mut sides;
        a.qp.memory[REGION][HALF as usize..].copy_from_slice(&pattern(99, HALF as usize));
        b.qp.memory.clone_from(&a.qp.memory);
        let memory = a.qp.memory.clone();
        post(a, b, &there);
        post(b, a, &back);
        converse(&mut sides, &sizes);
        let [a, b] = &sides;
        judge(a, b, &there, memory.clone());
        judge(b, a, &back, memory);
    }

    #[test]
    fn requests_that_were_dropped_for_want_of_a_receive_take_effect_once(
        there in requests(65_400),
        back in requests(65_400),
        sizes in sizes(),
        crc: bool,
    ) {
        let mut sides = Side::pair_in(crc, Mode::Retrying);
        let [a, b] = &mut sides;
        let memory = a.qp.memory.clone();
        post(a, b, &there);
        post(b, a, &back);
        let late = std::mem::take(&mut b.qp.receives);
        converse(&mut sides, &sizes);
        prop_assert_eq!(sides[1].qp.completed.len(), back.len(), "the other way is free");
        for receive in late {
            prop_assert!(sides[0].stream.unreceived().is_some());
            sides[1].qp.receives.push_back(receive);
            sides[1].stream.receive_posted();
            converse(&mut sides, &sizes);
        }
        let [a, b] = &sides;
        judge(a, b, &there, memory.clone());
        judge(b, a, &back, memory);
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    /// The QP asserts that each byte was checked before it was placed.
    #[test]
    fn no_damaged_stream_panics_or_leaves_its_region(
        there in requests(1000),
        back in requests(1000),
        damage in vec((any::<Index>(), 0..24usize, any::<u8>()), 1..4),
        noise in vec(any::<u8>(), 0..64),
        sizes in sizes(),
        mode in prop::sample::select(&[Mode::Standard, Mode::Confirmed, Mode::Retrying]),
        receives in 0..48usize,
    ) {
        let mut sides = Side::pair_in(false, mode);
        converse(&mut sides, WHOLE);
        let [mut a, mut b] = sides;
        post(&mut a, &mut b, &there);
        post(&mut b, &mut a, &back);
        b.qp.receives.truncate(receives);
        a.input(&b.output()).unwrap();
        let mut frames = a.frames().unwrap();
        frames.push(noise);
        for (frame, at, byte) in damage {
            if let Some(victim) = frame.get_mut(&mut frames).get_mut(at) {
                *victim = byte;
            }
        }
        let ending = b.input_split(&frames.concat(), &sizes).and_then(|()| b.frames()).err();
        let mut outside = b.qp.memory[..REGION.start].iter().chain(&b.qp.memory[REGION.end..]);
        prop_assert!(outside.all(|&byte| byte == GUARD));
        b.stream.farewell(ending.map(|ending| ending.message));
    }
}
