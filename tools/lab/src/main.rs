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
    let place = action.place();
    let cache = Cache::open()?;
    let root = Root::prepare(&cache)?;
    let kernel = Kernel::prepare(&cache, &root, place.kernel)?;
    let parts = Parts::open(&root, &kernel)?;
    match action {
        Action::Run { lab, command } => run::run(&cache, &root, &kernel, parts, lab, Some(command)),
        Action::Shell { lab } => run::run(&cache, &root, &kernel, parts, lab, None),
        Action::Exec { command, .. } => exec(&root, parts, place, command),
    }
}

fn exec(root: &Root, parts: Parts, place: &Place, words: &[OsString]) -> Result<u8> {
    parts.vendor()?;
    drop(parts);
    sandbox::leave_network()?;
    let directory = match &place.share {
        Some(share) => root
            .bind_writable(share, root::SHARE)
            .map(|()| root::SHARE)?,
        None => root::SOURCE,
    };
    let status = root
        .command_in(directory, &words[0])
        .args(&words[1..])
        .status()?;
    Ok(process::code(status))
}
