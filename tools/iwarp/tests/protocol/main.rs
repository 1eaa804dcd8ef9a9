// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The protocol against the RFCs' own bytes, against itself, and against hostile streams.

mod faults;
mod framing;
mod properties;
mod side;
mod startup;
mod streams;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config {
        rng_seed: RngSeed::Fixed(5040),
        failure_persistence: None,
        ..Config::with_cases(cases)
    }
}

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}
