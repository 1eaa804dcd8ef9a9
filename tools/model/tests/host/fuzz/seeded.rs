// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The targets as tests, which run a few seeds.
//!
//! `tools/tests/fuzz` sets `RNIC_FUZZ_SEED` and `RNIC_FUZZ_SECONDS` to run them from another seed,
//! and for longer.

use super::*;
use fastrand::Rng;
use std::{
    env, iter, thread,
    time::{Duration, Instant},
};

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

fn fuzz(cases: u64, case: Case) {
    let first = setting("RNIC_FUZZ_SEED").unwrap_or(0);
    let end = setting("RNIC_FUZZ_SECONDS").map(|s| Instant::now() + Duration::from_secs(s));
    let (mut done, mut inputs) = (0, 0);
    while done == 0 || end.map_or(done < cases, |end| Instant::now() < end) {
        let running = Running(first + done);
        inputs += case(&mut Dice::Seeded(Rng::with_seed(running.0)));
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
    fuzz(150, world::case);
}

#[test]
fn wire() {
    fuzz(300, wire::case);
}

#[test]
fn roce() {
    fuzz(150, roce::case);
}

#[test]
fn flash() {
    fuzz(20, flash::case);
}

#[test]
fn a_longer_input_of_a_fuzzer_goes_further() {
    let mut rng = Rng::with_seed(0);
    for (target, _) in GUIDED {
        let [short, long] = [0, 4096].map(|length| {
            let mut input = || Vec::from_iter(iter::repeat_with(|| rng.u8(..)).take(length));
            (0..4).map(|_| guided(target, &input())).sum::<u64>()
        });
        assert!(short < long, "{target}: {short} and {long} inputs");
    }
}
