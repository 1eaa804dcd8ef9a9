// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the host interface.
//!
//! Driver, provider and model share one definition, so a wrong number there is wrong on every side
//! and still works. `numbers` and `layouts` therefore state each one again, as a literal. With
//! `shapes` they also hold what has been released: add to their literals, and change none.

mod completions;
mod layouts;
mod numbers;
mod queues;
mod races;
mod ram;
mod rings;
mod shapes;

use proptest::test_runner::{Config, RngSeed};

/// Makes every run of a property test the same.
fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
