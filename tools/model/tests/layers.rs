// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The model's layers: imports point one way, and the core names no protocol.

use std::{fs, path::Path};

/// Each uses only those before it, and the modules that are not in this list.
const LAYERS: [&str; 8] = [
    "memory",
    "queues",
    "qp",
    "core",
    "transport",
    "commands",
    "adapter",
    "device",
];

fn read(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(folder) => folder.map(|entry| read(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

fn source(module: &str) -> String {
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src")
            .join(module),
    )
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric())
}

/// The layers that a module's `use crate::...;` and `crate::...` paths name.
fn imports(module: &str) -> Vec<usize> {
    let text = source(module);
    let paths = text.split("crate::").skip(1);
    let paths = paths.map(|rest| rest.split([';', ')', '(']).next().unwrap());
    let position = |word| LAYERS.iter().position(|layer| *layer == word);
    paths.flat_map(words).filter_map(position).collect()
}

#[test]
fn imports_point_one_way() {
    for (level, layer) in LAYERS.iter().enumerate() {
        let highest = imports(layer).into_iter().max();
        assert!(
            highest <= Some(level),
            "{layer} uses {}",
            LAYERS[highest.unwrap()]
        );
        assert!(
            level == 0 || highest.is_some(),
            "{layer} was not understood"
        );
    }
    for shared in [
        "chaos",
        "check",
        "config",
        "control",
        "counters",
        "faults",
        "impairments",
        "journal",
        "schedule",
        "service",
        "table",
        "transitions",
    ] {
        assert_eq!(imports(shared), [0; 0], "{shared}");
    }
}

#[test]
fn the_core_names_no_protocol() {
    let protocols = ["tcp", "mpa", "ddp", "terminate", "iwarp", "socket"];
    let named =
        |module| words(&source(module).to_lowercase()).any(|word| protocols.contains(&word));
    for module in ["memory", "queues", "qp", "core", "schedule"] {
        assert!(!named(module), "{module}");
    }
    assert!(named("transport"));
}
