// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{ensure, Context, Result};
use clap::{value_parser, Args, Parser, Subcommand};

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
}

/// What a command finds around it, in a guest or not.
#[derive(Args)]
pub struct Place {
    /// The guests' kernel
    #[arg(long, value_enum, default_value = "stock")]
    pub kernel: Flavour,
    /// A folder to work in, shared and writable
    #[arg(long, value_name = "DIR")]
    pub share: Option<PathBuf>,
}

#[derive(Args)]
pub struct Lab {
    /// The guests, separated by commas: rnic, siw or rxe
    #[arg(long, value_name = "LIST", default_value = "rnic")]
    pub nodes: node::Nodes,
    #[command(flatten)]
    pub place: Place,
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
    pub fn place(&self) -> &Place {
        match self {
            Self::Run { lab, .. } | Self::Shell { lab } => &lab.place,
            Self::Exec { place, .. } => place,
        }
    }

    /// Refuses now what would otherwise fail after minutes of preparation.
    pub fn check(&self) -> Result<()> {
        if let Some(share) = &self.place().share {
            ensure!(share.is_dir(), "--share: {} is no folder", share.display());
        }
        if let Self::Shell { .. } = self {
            ensure!(
                io::stdin().is_terminal(),
                "`shell` needs a terminal; `run` does not"
            );
        }
        if let Self::Run { lab, .. } | Self::Shell { lab } = self {
            if let Some(path) = &lab.pcap {
                File::create(path).with_context(|| format!("--pcap: {}", path.display()))?;
            }
            let tun = File::options().read(true).write(true).open("/dev/net/tun");
            tun.context("the guests' network needs /dev/net/tun")?;
        }
        Ok(())
    }
}
