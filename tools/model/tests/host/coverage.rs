// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every verb and every type of work request is carried out for some test.

use crate::driver::*;
use std::{collections::BTreeSet, env, process};

/// The modules whose tests check the effect of each thing that they ask for.
const MODULES: [&str; 15] = [
    "connections::",
    "cqs::",
    "device::",
    "endpoints::",
    "flash::verbs",
    "keys::",
    "pairing::",
    "regions::",
    "rnic::",
    "roce::groups::",
    "roce::paging::verbs",
    "roce::placement::",
    "roce::verbs::",
    "srqs::",
    "transfers::",
];

#[test]
fn every_id_is_executed() {
    // Tests run in no order, so this one runs the others again and reads what they print.
    let mut tests = process::Command::new(env::current_exe().unwrap());
    let output = tests
        .env(EXECUTED, "1")
        .arg("--show-output")
        .args(MODULES)
        .output()
        .unwrap();
    let passed = output.status.success();
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(passed, "what a failing test executed counts for nothing");
    for module in MODULES {
        let ran = output.contains(&format!("\ntest {module}"));
        assert!(ran, "there is no test {module}");
    }
    let lines = output
        .lines()
        .filter_map(|line| line.strip_prefix(EXECUTED));
    let executed: BTreeSet<_> = lines.flat_map(str::split_whitespace).collect();

    let verbs = Verb::NAMED.iter().map(|(_, name)| name);
    let work = WrType::NAMED.iter().map(|(_, name)| name);
    let missed: Vec<_> = verbs
        .chain(work)
        .filter(|name| !executed.contains(*name))
        .collect();
    assert!(missed.is_empty(), "no test executed {missed:?}");
}
