// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Boots QEMU guests that have an RDMA device each, and runs a command in them.
//!
//! The program starts itself again as the first process of new namespaces, so the kernel takes
//! away every process, mount and network device when it ends, however it ends.

mod cache;
mod cli;
mod guest;
mod kernel;
mod log;
mod net;
mod node;
mod parts;
mod process;
mod qemu;
mod root;
mod run;
mod sandbox;
mod tree;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use cache::Cache;
use cli::{Action, Cli, Place};
use kernel::Kernel;
use parts::Parts;
use root::Root;

/// The exit status when the lab itself fails, or a kernel or a model does.
const FAILED: u8 = 125;

fn main() -> ExitCode {
    let action = Cli::parse().action;
    let status = if sandbox::inside() {
        act(&action)
    } else {
        action.check().and_then(|()| sandbox::restart())
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        say!("{error:#}");
        FAILED
    }))
}

fn act(action: &Action) -> Result<u8> {
    let (place, lab, command) = match action {
        Action::Run { lab, command } => (&lab.place, Some(lab), Some(&command[..])),
        Action::Shell { lab } => (&lab.place, Some(lab), None),
        Action::Exec { place, command } => (place, None, Some(&command[..])),
        Action::Cache { clear: false } => return Cache::open()?.show().map(|()| 0),
        Action::Cache { clear: true } => return Cache::open()?.clear().map(|()| 0),
    };
    let cache = Cache::open()?;
    let root = Root::prepare(&cache, &place.package)?;
    let kernel = Kernel::prepare(&cache, &root, &place.kernel)?;
    let parts = Parts::open(&root, &kernel)?;
    if let Some(share) = &place.share {
        root.bind_writable(share, root::SHARE)?;
    }
    match lab {
        Some(lab) => run::run(&cache, &root, &kernel, parts, lab, command),
        None => exec(&root, parts, place, command.unwrap_or_default()),
    }
}

fn exec(root: &Root, parts: Parts, place: &Place, words: &[OsString]) -> Result<u8> {
    parts.vendor()?;
    drop(parts);
    sandbox::leave_network()?;
    let directory = place.share.as_ref().map_or(root::SOURCE, |_| root::SHARE);
    let status = root
        .command_in(directory, &words[0])
        .args(&words[1..])
        .status()?;
    Ok(process::code(status))
}
