// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{ensure, Context, Result};
use clap::{
    builder::{PathBufValueParser, TypedValueParser},
    value_parser, Args, Parser, Subcommand,
};

use crate::{kernel::Flavour, node, qemu::Accel};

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
        lab: Lab,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Open a shell on the first node; `rnic-node N` there opens one on another
    Shell {
        #[command(flatten)]
        lab: Lab,
    },
    /// Run a command among the guests' programs and compilers, without booting a guest
    Exec {
        #[command(flatten)]
        place: Place,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Show what the cache holds
    Cache {
        /// Delete it all
        #[arg(long)]
        clear: bool,
    },
}

/// What a command finds around it, in a guest or not.
#[derive(Args)]
pub struct Place {
    /// The guests' kernel: stock, debug, or a folder in which you have built Linux 7.3
    #[arg(long, default_value = "stock")]
    #[arg(value_parser = PathBufValueParser::new().try_map(Flavour::parse))]
    pub kernel: Flavour,
    /// A folder to work in, shared and writable
    #[arg(long, value_name = "DIR")]
    pub share: Option<PathBuf>,
    /// One more Debian package to install; may be repeated
    #[arg(long, value_name = "NAME", value_parser = package_name)]
    pub package: Vec<String>,
}

#[derive(Args)]
pub struct Lab {
    /// The guests, separated by commas: rnic, siw or rxe
    #[arg(long, value_name = "LIST", default_value = "rnic")]
    pub nodes: node::Nodes,
    #[command(flatten)]
    pub place: Place,
    /// A shell command to run first, in the shared folder, as `exec` would
    #[arg(long, value_name = "COMMAND", requires = "share")]
    pub build: Option<OsString>,
    /// Put each model's socket for rnic-ctl in this folder, as node0, node1 and so on
    #[arg(long, value_name = "DIR")]
    pub control: Option<PathBuf>,
    /// Leave it to the command to load /opt/rnic/rnic.ko
    #[arg(long)]
    pub no_driver: bool,
    /// Capture the traffic between the nodes in a file for Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Fail if the command runs for longer than this
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// Each guest's CPUs [default: 2 for a lone guest, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    pub cpus: Option<u8>,
    /// Each guest's memory
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(256..))]
    pub memory: u32,
    /// Lower QEMU's priority by this much, so that the models get a core whenever they have work
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u8).range(..=19))]
    pub nice: u8,
    /// One more argument for each rnic-model; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub model_arg: Vec<OsString>,
    /// One more argument for each QEMU; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_arg: Vec<OsString>,
    /// How QEMU runs the guests [default: kvm if a trial boot works, else tcg]
    #[arg(long, value_enum, env = "RNIC_LAB_ACCEL")]
    pub accel: Option<Accel>,
    /// Show the logs of the kernels, the models and QEMU as they are written
    #[arg(long, short)]
    pub verbose: bool,
}

impl Action {
    /// Refuses now what would otherwise fail after minutes of preparation.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Run { lab, .. } => lab.check(),
            Self::Shell { lab } => {
                ensure!(
                    io::stdin().is_terminal(),
                    "`shell` needs a terminal; `run` does not"
                );
                lab.check()
            }
            Self::Exec { place, .. } => {
                ensure!(
                    !matches!(place.kernel, Flavour::Own(_)),
                    "`exec` has the lab's compilers, so its --kernel is stock or debug"
                );
                check_folder("--share", &place.share)
            }
            Self::Cache { .. } => Ok(()),
        }
    }
}

impl Lab {
    fn check(&self) -> Result<()> {
        check_folder("--share", &self.place.share)?;
        check_folder("--control", &self.control)?;
        if let Some(path) = &self.pcap {
            File::create(path).with_context(|| format!("--pcap: {}", path.display()))?;
        }
        let tun = File::options().read(true).write(true).open("/dev/net/tun");
        tun.map(drop)
            .context("the guests' network needs /dev/net/tun")
    }
}

fn check_folder(option: &str, path: &Option<PathBuf>) -> Result<()> {
    if let Some(path) = path {
        ensure!(path.is_dir(), "{option}: {} is no folder", path.display());
    }
    Ok(())
}

/// Keeps apt from taking a name for an option, a pattern or a removal.
fn package_name(name: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = name.starts_with(plain)
        && !name.ends_with('-')
        && name.chars().all(|c| plain(c) || "+-.".contains(c));
    valid
        .then(|| name.to_owned())
        .ok_or("not the name of a Debian package")
}
