// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The wake and arming protocols, on simulated CPUs that delay their stores as x86 may.

use crate::ram::Ram;
use rnic_wr::{
    codes::Notify,
    hint::{Hint, Hints},
    ring::{Arming, Consumer, Memory, Producer, Ring},
    shape::HINTS,
    Be32,
};
use std::cell::{Cell, RefCell};

/// More than either side of any race makes.
const ACCESSES: usize = 8;

/// The number of accesses after which the other side runs, and that side.
type Preemption<'a> = (usize, &'a dyn Fn());

/// One side of a race. Its stores reach memory only at a fence, or after the race.
struct Cpu<'a> {
    ram: &'a Ram,
    fences: bool,
    delayed: RefCell<Vec<(usize, Vec<u8>)>>,
    other: Cell<Option<Preemption<'a>>>,
}

impl<'a> Cpu<'a> {
    fn new(ram: &'a Ram, fences: bool, other: Option<Preemption<'a>>) -> Self {
        Self {
            ram,
            fences,
            delayed: RefCell::default(),
            other: other.into(),
        }
    }

    fn access(&self) {
        match self.other.take() {
            Some((0, other)) => other(),
            Some((left, other)) => self.other.set(Some((left - 1, other))),
            None => {}
        }
    }
}

impl Memory for Cpu<'_> {
    fn load(&self, offset: usize) -> u32 {
        self.access();
        self.ram.load(offset)
    }

    fn store(&self, offset: usize, value: u32) {
        self.write(offset, &value.to_be_bytes());
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.access();
        self.ram.read(offset, bytes);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.access();
        self.delayed.borrow_mut().push((offset, bytes.into()));
    }

    fn fence(&self) {
        self.access();
        if self.fences {
            for (offset, bytes) in self.delayed.take() {
                self.ram.write(offset, &bytes);
            }
        }
    }
}

/// Says whether it noticed the other side.
type Side<'a> = &'a dyn Fn(&Cpu) -> bool;

/// Runs each side between every two accesses of the other, and counts the runs where neither
/// noticed the other.
fn misses(ring: Ring, before: &dyn Fn(&Ram), fences: bool, a: Side, b: Side) -> usize {
    let missed = |outer: Side, inner: Side, after| {
        let ram = Ram::new(ring);
        before(&ram);
        let noticed = Cell::new(false);
        let run_inner = || noticed.set(inner(&Cpu::new(&ram, fences, None)));
        let cpu = Cpu::new(&ram, fences, Some((after, &run_inner)));
        let outer_noticed = outer(&cpu);
        (0..ACCESSES).for_each(|_| cpu.access());
        !outer_noticed && !noticed.get()
    };
    (0..ACCESSES)
        .filter(|&after| missed(a, b, after) || missed(b, a, after))
        .count()
}

fn assert_one_notices(ring: Ring, a: Side, b: Side) {
    assert_one_notices_after(ring, &|_| (), a, b);
}

fn assert_one_notices_after(ring: Ring, before: &dyn Fn(&Ram), a: Side, b: Side) {
    assert_eq!(misses(ring, before, true, a, b), 0);
    assert_ne!(
        misses(ring, before, false, a, b),
        0,
        "the fences must be what saves it"
    );
}

fn park(ring: Ring) -> impl Fn(&Cpu) -> bool {
    move |cpu| Consumer::new(ring).park(cpu) == Ok(1)
}

#[test]
fn a_post_is_seen_by_a_parking_adapter_or_wakes_it() {
    let ring = Ring::new(4, 4);
    assert_one_notices(ring, &park(ring), &|cpu| {
        let mut producer = Producer::new(ring);
        producer.push(cpu, &Be32::new(1));
        producer.submit(cpu)
    });
}

#[test]
fn a_hint_is_seen_by_a_parking_adapter_or_rings_the_doorbell() {
    assert_one_notices(HINTS, &park(HINTS), &|cpu| {
        Hints::default().send(cpu, Hint::Qp(2))
    });
}

#[test]
fn a_completion_is_seen_after_arming_or_notifies() {
    let ring = Ring::new(4, 64);
    for when in [Notify::NEXT, Notify::NEXT_SE] {
        let host = |cpu: &Cpu| {
            Arming::default().arm(&ring, cpu, when);
            Consumer::new(ring).pending(cpu) == Ok(1)
        };
        assert_one_notices(ring, &host, &|cpu| {
            let mut producer = Producer::new(ring);
            producer.push(cpu, &Be32::new(1));
            producer.publish(cpu);
            Arming::default().fire(&ring, cpu, when == Notify::NEXT_SE)
        });
    }
}

#[test]
fn a_reply_is_seen_by_a_host_that_stops_polling_or_interrupts_it() {
    let ring = Ring::new(4, 64);
    let host = |cpu: &Cpu| {
        ring.stop_polling(cpu);
        Consumer::new(ring).pending(cpu) == Ok(1)
    };
    let adapter = |cpu: &Cpu| {
        let mut producer = Producer::new(ring);
        producer.push(cpu, &Be32::new(1));
        producer.publish(cpu);
        !producer.is_polled(cpu)
    };
    let polling = |ram: &Ram| Consumer::new(ring).start_polling(ram);
    assert_one_notices_after(ring, &polling, &host, &adapter);
}
