// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fuzz targets: requests that are nearly right, in random order. Each case follows from its seed.
//!
//! As tests they run a few seeds. `tools/tests/fuzz` sets `RNIC_FUZZ_SEED` and `RNIC_FUZZ_SECONDS`
//! to run them from another seed, and for longer.

mod commands;
mod flash;
mod wire;
mod world;

use crate::driver::*;
use rnic_wr::Plain;
use std::{env, ops::Range, thread, time::Instant};
use world::World;

pub struct Dice(fastrand::Rng);

impl Dice {
    fn one_in(&mut self, n: u32) -> bool {
        self.0.u32(..n) == 0
    }

    fn within(&mut self, range: Range<u32>) -> u32 {
        self.0.u32(range)
    }

    /// One of `items`, or the default if there is none.
    fn pick<T: Copy + Default>(&mut self, items: &[T]) -> T {
        self.0.choice(items).copied().unwrap_or_default()
    }

    /// A number of the kind that finds edges.
    fn edge(&mut self) -> u32 {
        match self.within(0..4) {
            0 => self.within(0..10),
            1 => u32::MAX - self.within(0..10),
            2 => (1 << self.within(0..32)) + self.within(0..3) - 1,
            _ => self.0.u32(..),
        }
    }

    /// Changes a bit, a byte or a word.
    fn damage(&mut self, bytes: &mut [u8]) {
        if bytes.is_empty() {
            return;
        }
        // Most of what matters is near the start.
        let reach = bytes.len().min(self.pick(&[48, 128, usize::MAX]));
        let at = self.0.usize(..reach);
        match self.within(0..4) {
            0 => bytes[at] ^= 1 << self.within(0..8),
            1 => bytes[at] = self.0.u8(..),
            _ => {
                let word = self.edge().to_be_bytes();
                bytes[at / 4 * 4..]
                    .iter_mut()
                    .zip(word)
                    .for_each(|(byte, new)| *byte = new);
            }
        }
    }

    /// The message, damaged one time in `n`.
    fn mutate<T: Plain>(&mut self, n: u32, mut message: T) -> T {
        if self.one_in(n) {
            (0..self.within(1..4)).for_each(|_| self.damage(message.as_mut_bytes()));
        }
        message
    }
}

/// The seed of the case that is running.
struct Running(u64);

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("failed at seed {}", self.0);
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(env::var(name).ok()?.parse().expect(name))
}

/// `case` returns the number of inputs that it tried.
fn fuzz(cases: u64, case: impl Fn(&mut Dice) -> u64) {
    let first = setting("RNIC_FUZZ_SEED").unwrap_or(0);
    let end = setting("RNIC_FUZZ_SECONDS").map(|s| Instant::now() + Duration::from_secs(s));
    let (mut done, mut inputs) = (0, 0);
    while done == 0 || end.map_or(done < cases, |end| Instant::now() < end) {
        let running = Running(first + done);
        inputs += case(&mut Dice(fastrand::Rng::with_seed(running.0)));
        done += 1;
    }
    println!("passed {done} cases from seed {first}, with {inputs} inputs");
}

#[test]
fn commands() {
    fuzz(100, commands::case);
}

#[test]
fn work() {
    fuzz(150, |dice| {
        let mut world = World::new(Host::new(), dice);
        let steps = dice.within(10..400);
        (0..steps).for_each(|_| world.act(dice));
        world.finish();
        steps.into()
    });
}

#[test]
fn wire() {
    fuzz(300, wire::case);
}

#[test]
fn flash() {
    fuzz(20, flash::case);
}
