// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ring rules, against a plain queue.

use crate::{ram::Ram, seeded};
use proptest::{collection::vec, prelude::*};
use rnic_wr::{
    codes::Notify,
    hint::{Hint, Hints},
    ring::{Arming, Consumer, Corrupt, Producer, Ring, Word},
    shape::HINTS,
    Be32,
};
use std::collections::VecDeque;

/// Both sides of an empty ring that has carried `start` entries.
fn ring_at(ring: Ring, start: u32) -> (Ram, Producer, Consumer) {
    let (ram, mut producer, mut consumer) =
        (Ram::new(ring), Producer::new(ring), Consumer::new(ring));
    producer.rewind(start);
    producer.publish(&ram);
    for _ in 0..start {
        consumer.advance();
    }
    consumer.release(&ram);
    (ram, producer, consumer)
}

fn starts() -> impl Strategy<Value = u32> {
    prop_oneof![Just(0), 65520..65536u32]
}

#[derive(Clone, Debug)]
enum Step {
    Push(u32),
    Pop,
    /// Keeps the entries that are not multiples of this.
    Retain(u32),
    Resize(u32),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        8 => any::<u32>().prop_map(Step::Push),
        4 => Just(Step::Pop),
        1 => (1..4u32).prop_map(Step::Retain),
        1 => (1..20u32).prop_map(Step::Resize),
    ];
    vec(step, 0..120)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_ring_is_a_bounded_queue(depth in 1..20u32, start in starts(), steps in steps()) {
        let (mut ram, mut producer, mut consumer) = ring_at(Ring::new(depth, 4), start);
        let mut expected = VecDeque::new();
        for step in steps {
            let waiting = expected.len() as u32;
            let room = producer.ring().depth() - waiting;
            prop_assert_eq!(producer.room(&ram), Ok(room));
            prop_assert_eq!(consumer.pending(&ram), Ok(waiting));
            match step {
                Step::Push(value) if room > 0 => {
                    producer.push(&ram, &Be32::new(value));
                    prop_assert_eq!(consumer.pending(&ram), Ok(waiting), "not yet published");
                    producer.publish(&ram);
                    expected.push_back(Be32::new(value));
                }
                Step::Pop => {
                    prop_assert_eq!(consumer.pop(&ram), Ok(expected.pop_front()));
                    prop_assert_eq!(producer.room(&ram), Ok(room), "not yet released");
                    consumer.release(&ram);
                }
                Step::Retain(divisor) => {
                    let keep = |entry: &Be32| entry.get() % divisor != 0;
                    consumer.retain(&ram, keep);
                    expected.retain(keep);
                }
                Step::Resize(depth) if depth >= waiting => {
                    let ring = Ring::new(depth, 4);
                    let old = std::mem::replace(&mut ram, Ram::new(ring));
                    consumer.move_to(ring, &ram);
                    producer.move_to(&old, ring, &ram, waiting);
                }
                _ => {}
            }
        }
    }

    #[test]
    fn an_impossible_index_is_noticed(start in starts(), lead in prop_oneof![9..12u32, 9u32..]) {
        let ring = Ring::new(8, 4);
        let (ram, producer, mut consumer) = ring_at(ring, start);
        ring.store(&ram, Word::Producer, start.wrapping_add(lead));
        ring.store(&ram, Word::Consumer, start.wrapping_sub(lead));
        prop_assert_eq!(producer.room(&ram), Err(Corrupt));
        prop_assert_eq!(consumer.pop::<Be32>(&ram), Err(Corrupt));
        prop_assert_eq!(consumer.park(&ram), Err(Corrupt));
        consumer.retain(&ram, |_: &Be32| false);
        prop_assert_eq!(consumer.index(), start);
    }

    #[test]
    fn only_the_first_post_after_parking_wakes(parks in vec(any::<bool>(), 0..40)) {
        let (ram, mut producer, mut consumer) = ring_at(Ring::new(1, 4), 0);
        let mut parked = false;
        for park in parks {
            if park {
                prop_assert_eq!(consumer.park(&ram), Ok(0));
            } else {
                prop_assert_eq!(producer.submit(&ram), parked);
            }
            parked = park;
        }
    }

    #[test]
    fn arming_gives_one_notification(steps in vec((0..4u8, any::<bool>()), 0..60)) {
        let ring = Ring::new(1, 64);
        let ram = Ram::new(ring);
        let (mut host, mut adapter) = (Arming::default(), Arming::default());
        let (mut next, mut solicited) = (false, false);
        for (step, urgent) in steps {
            if step == 0 {
                let due = next || (solicited && urgent);
                prop_assert_eq!(adapter.fire(&ring, &ram, urgent), due);
                (next, solicited) = (false, solicited && !due);
            } else {
                host.arm(&ring, &ram, Notify::new(step));
                next |= step == 2;
                solicited |= step == 3;
            }
        }
    }
}

#[test]
fn indices_wrap() {
    let ring = Ring::new(4, 4);
    let (ram, mut producer, mut consumer) = ring_at(ring, 0);
    producer.rewind(u32::MAX - 1);
    ring.store(&ram, Word::Consumer, u32::MAX - 1);
    for (value, room) in [(10, 4), (11, 3), (12, 2), (13, 1)] {
        assert_eq!(producer.room(&ram), Ok(room));
        producer.push(&ram, &Be32::new(value));
    }
    producer.publish(&ram);
    assert_eq!((producer.index(), producer.room(&ram)), (2, Ok(0)));
    assert_eq!(ring.read::<Be32>(&ram, u32::MAX), 11);
    assert_eq!(consumer.pop(&ram), Ok(Some(Be32::new(12))));
}

#[test]
fn a_request_to_be_woken_survives_a_move() {
    let (old, mut producer, mut consumer) = ring_at(Ring::new(2, 4), 0);
    assert_eq!(consumer.park(&old), Ok(0));
    let ring = Ring::new(4, 4);
    let new = Ram::new(ring);
    producer.move_to(&old, ring, &new, 0);
    consumer.move_to(ring, &new);
    assert_eq!(
        [producer.submit(&new), producer.submit(&new)],
        [true, false]
    );
}

#[test]
fn a_full_or_corrupt_hint_ring_falls_back_on_the_doorbell() {
    let (ram, mut hints) = (Ram::new(HINTS), Hints::default());
    assert!((0..1024).all(|qp| !hints.send(&ram, Hint::Qp(qp))));
    let full = ram.clone();
    assert!(hints.send(&ram, Hint::Requests));
    assert_eq!(ram, full);
    assert_eq!(HINTS.read::<Be32>(&ram, 1023), 0x0100_03ff);

    HINTS.store(&ram, Word::Consumer, 1025);
    assert!(hints.send(&ram, Hint::Requests));
}
