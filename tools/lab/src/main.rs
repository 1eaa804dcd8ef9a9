// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Boots QEMU guests that have an RDMA device each, and runs a command in them.
//!
//! The program starts itself again as the first process of new namespaces, so the kernel takes
//! away every process, mount and network device when it ends, however it ends.
//!
//! Imports point one way. Each line uses only itself and the lines below it:
//!
//! - `cli`, `run`: the command line, and one run from the boot to the exit status
//! - `guest`, then `model`, then `qemu`, `relay`, `stops`, `why`: one running guest
//! - `options`, `net`, `ssh`, `stage`: what to boot, its network, and what is built from the checkout
//! - `node`, `kernel`, `tree`, then `root`: the guests' addresses, kernel and file system
//! - `archive`, `cache`, `sandbox`, `host`, then `process`, `log`, `output`, `status`: the host

mod archive;
mod cache;
mod cli;
mod guest;
mod host;
mod kernel;
mod log;
mod model;
mod net;
mod node;
mod options;
mod output;
mod process;
mod qemu;
mod relay;
mod root;
mod run;
mod sandbox;
mod ssh;
mod stage;
mod status;
mod stops;
mod tree;
mod why;

use std::{ffi::OsString, panic::resume_unwind, process::ExitCode, thread};

use anyhow::Result;
use clap::Parser;

use cache::Cache;
use cli::{Action, Cli};
use kernel::Kernel;
use options::{CommonOptions, RunOptions};
use output::ClosedPipe;
use root::Root;
use stage::Builder;

fn main() -> ExitCode {
    let action = Cli::parse().action;
    let result = if sandbox::inside() {
        act(&action)
    } else {
        enter_sandbox(&action)
    };
    // A run has not succeeded if its output is lost.
    let result = result.and_then(|status| {
        if status == 0 {
            output::flush();
            output::check()?;
        }
        Ok(status)
    });
    let status = result.unwrap_or_else(|error| {
        if error.is::<ClosedPipe>() {
            return status::CLOSED_PIPE;
        }
        say!("{error:#}");
        status::FAILED
    });
    output::flush();
    ExitCode::from(status)
}

fn enter_sandbox(action: &Action) -> Result<u8> {
    if let Err(error) = action.check() {
        say!("{error:#}");
        return Ok(status::USAGE);
    }
    sandbox::restart()
}

fn act(action: &Action) -> Result<u8> {
    let (common, options, command) = match action {
        Action::Run { options, command } => (&options.common, Some(options), Some(&command[..])),
        Action::Shell { options } => (&options.common, Some(options), None),
        Action::Exec { options, command } => (options, None, Some(&command[..])),
        Action::Cache {
            clear,
            export,
            import,
        } => {
            let cache = Cache::open()?;
            match (export, import) {
                (Some(file), _) => archive::export(&cache, &Root::id(), file)?,
                (_, Some(file)) => archive::import(&cache, &Root::id(), file)?,
                _ if *clear => cache.clear()?,
                _ => cache.show()?,
            }
            return Ok(0);
        }
    };
    if options.is_some() {
        host::check_network()?;
    }
    let cache = Cache::open()?;
    let mut packages = common.package.clone();
    if options.is_some_and(|options| options.ssh) {
        packages.push(ssh::PACKAGE.into());
    }
    // Installing Debian leaves a core idle.
    let rnic = options.is_some_and(RunOptions::has_model);
    let model = rnic.then(|| thread::spawn(stage::build_model));
    let root = Root::prepare(&cache, &packages)?;
    let builder = Builder::open(&root)?;
    if let Some(share) = &common.share {
        root.bind_writable(share, root::SHARE)?;
    }
    let Some(options) = options else {
        Kernel::prepare(&cache, &root, &common.kernel)?;
        return exec(&root, &builder, common, command.unwrap_or_default());
    };
    // So does much of preparing the kernel.
    let modules = || {
        let kernel = Kernel::prepare(&cache, &root, &common.kernel)?;
        let boot = || kernel.prepare_boot(&cache, &root);
        process::both(boot, || builder.stage_modules(&kernel, rnic))
    };
    process::both(modules, || {
        kernel::prepare_disks(&cache, &root)?;
        builder.stage_programs(rnic)
    })?;
    let model = model.map(|model| model.join().unwrap_or_else(|panic| resume_unwind(panic)));
    let model = model.transpose()?;
    if let Some(model) = &model {
        builder.stage_control(model)?;
    }
    run::run(&cache, &root, model, options, command)
}

fn exec(root: &Root, builder: &Builder, options: &CommonOptions, words: &[OsString]) -> Result<u8> {
    builder.vendor()?;
    sandbox::leave_network()?;
    output::flush();
    let directory = options.share.as_ref().map_or(root::SOURCE, |_| root::SHARE);
    let status = root
        .command_in(directory, &words[0])
        .args(&words[1..])
        .status()?;
    Ok(status::of(status))
}
