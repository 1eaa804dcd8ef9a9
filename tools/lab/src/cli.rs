// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{ensure, Context, Result};
use clap::{Parser, Subcommand};
use nix::unistd::{access, AccessFlags};

use crate::{
    kernel::Flavour,
    options::{CommonOptions, RunOptions},
};

/// Of the 2048 bytes of a kernel's command line, the lab takes the rest.
const MAX_APPEND: usize = 1700;

/// Boots QEMU guests that have an RDMA device each, and runs a command in them.
#[derive(Parser)]
#[command(name = "rnic-lab", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command as root on every node, once all have an active port
    Run {
        #[command(flatten)]
        options: RunOptions,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Open a shell on the first node; `rnic-node N` there opens one on another
    Shell {
        #[command(flatten)]
        options: RunOptions,
    },
    /// Run a command among the guests' programs and compilers, without booting a guest
    Exec {
        #[command(flatten)]
        options: CommonOptions,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Show what the cache holds
    Cache {
        /// Delete it all
        #[arg(long)]
        clear: bool,
        /// Save it in a file
        #[arg(long, value_name = "FILE", conflicts_with = "clear")]
        export: Option<PathBuf>,
        /// Add what --export has saved
        #[arg(long, value_name = "FILE", conflicts_with_all = ["clear", "export"])]
        import: Option<PathBuf>,
    },
}

impl Action {
    /// Finds the mistakes in the command line that clap cannot, before minutes of preparation.
    /// It leaves the user's files as they are.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Run { options, .. } => check_run(options),
            Self::Shell { options } => {
                ensure!(
                    io::stdin().is_terminal(),
                    "`shell` needs a terminal; `run` does not"
                );
                check_run(options)
            }
            Self::Exec { options, .. } => {
                ensure!(
                    !matches!(options.kernel, Flavour::Own(_)),
                    "`exec` has the lab's compilers, so its --kernel is stock, debug or none"
                );
                check_common(options)
            }
            Self::Cache {
                export: Some(path), ..
            } => {
                ensure!(
                    path.is_file() || !path.exists(),
                    "--export: {} is no file",
                    path.display()
                );
                check_writable_file(path).with_context(|| format!("--export: {}", path.display()))
            }
            Self::Cache {
                import: Some(path), ..
            } => access(path, AccessFlags::R_OK)
                .map_err(io::Error::from)
                .with_context(|| format!("--import: {}", path.display())),
            Self::Cache { .. } => Ok(()),
        }
    }
}

fn check_common(options: &CommonOptions) -> Result<()> {
    if let Some(path) = &options.share {
        check_folder(path, AccessFlags::X_OK).context("--share")?;
    }
    Ok(())
}

fn check_run(options: &RunOptions) -> Result<()> {
    check_common(&options.common)?;
    ensure!(
        !matches!(options.common.kernel, Flavour::None),
        "a guest needs a kernel; a folder called none is `--kernel ./none`"
    );
    ensure!(
        options.has_model()
            || !(options.check
                || options.chaos.is_some()
                || !options.fault.is_empty()
                || options.adapters > 1),
        "--adapters, --check, --chaos and --fault need a node of the kind rnic or rnic-roce"
    );
    let appended = options.append.iter().map(|text| text.len() + 1);
    ensure!(
        appended.sum::<usize>() <= MAX_APPEND,
        "--append: the kernel has room for {MAX_APPEND} bytes"
    );
    if let Some(path) = &options.control {
        check_folder(path, AccessFlags::X_OK | AccessFlags::W_OK).context("--control")?;
    }
    if let Some(path) = &options.pcap {
        check_writable_file(path).with_context(|| format!("--pcap: {}", path.display()))?;
    }
    Ok(())
}

fn check_folder(path: &Path, rights: AccessFlags) -> Result<()> {
    ensure!(path.is_dir(), "{} is no folder", path.display());
    let allowed = access(path, rights).map_err(io::Error::from);
    allowed.with_context(|| path.display().to_string())
}

fn check_writable_file(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "it is a folder");
    if path.exists() {
        // Opening and closing a named pipe would end its reader.
        access(path, AccessFlags::W_OK).map_err(io::Error::from)?;
    } else {
        File::create(path)?;
        fs::remove_file(path.canonicalize()?)?;
    }
    Ok(())
}
