// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fuzz targets: requests that are nearly right, in random order.
//!
//! A case takes every choice from its [`Dice`]: a seed here, and libFuzzer's input in `tools/fuzz`.

mod commands;
mod dice;
#[cfg(test)]
mod flash;
mod roce;
#[cfg(test)]
mod seeded;
mod wire;
mod world;

use dice::Dice;

/// Returns the number of inputs that it gave the adapter.
type Case = fn(&mut Dice) -> u64;

const GUIDED: [(&str, Case); 4] = [
    ("commands", commands::case),
    ("work", world::case),
    ("wire", wire::case),
    ("roce", roce::case),
];

/// Runs the case of `target` that a fuzzer's input stands for.
pub fn guided(target: &str, input: &[u8]) -> u64 {
    let found = GUIDED.iter().find(|(name, _)| *name == target);
    let (_, case) = found.unwrap_or_else(|| panic!("there is no target '{target}'"));
    case(&mut Dice::Guided(Vec::from(input).into_iter()))
}
