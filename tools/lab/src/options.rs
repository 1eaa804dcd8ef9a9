// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that say what to build and boot.

use std::{ffi::OsString, path::PathBuf};

use clap::{
    builder::{PathBufValueParser, TypedValueParser},
    value_parser, Args, ValueEnum,
};

use crate::{
    kernel::Flavour,
    node::{Adapter, Node, Nodes, MAX_ADAPTERS},
};

/// The options that `exec` has too.
#[derive(Args)]
pub struct CommonOptions {
    /// The guests' kernel: stock, debug, or a folder in which you have built Linux; `exec` also
    /// takes none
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

/// The options of `run` and `shell`.
#[derive(Args)]
pub struct RunOptions {
    /// The guests, separated by commas: rnic, rnic-roce, siw or rxe
    #[arg(long, value_name = "LIST", default_value = "rnic")]
    pub nodes: Nodes,
    #[command(flatten)]
    pub common: CommonOptions,
    /// The adapters in each rnic or rnic-roce guest, each with a network device of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..=MAX_ADAPTERS.into()))]
    pub adapters: u8,
    /// Give the guests an IOMMU, which translates the adapters' DMA
    #[arg(long)]
    pub iommu: bool,
    /// More of the kernel's command line; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = kernel_options)]
    pub append: Vec<String>,
    /// A shell command to run first, in the shared folder, as `exec` would
    #[arg(long, value_name = "COMMAND", requires = "share")]
    pub build: Option<OsString>,
    /// Put each model's socket for rnic-ctl in this folder, as node0, node1 and so on
    #[arg(long, value_name = "DIR")]
    pub control: Option<PathBuf>,
    /// Leave it to the command to load /opt/rnic/rnic.ko
    #[arg(long)]
    pub no_driver: bool,
    /// Let root reach every node by `ssh nodeN`; this installs openssh-server
    #[arg(long)]
    pub ssh: bool,
    /// Report misuse that the adapter forgives; the status is 123 if the command succeeds and there
    /// is any
    #[arg(long)]
    pub check: bool,
    /// Kinds of misuse to overlook, separated by commas
    #[arg(long, value_name = "KINDS", requires = "check")]
    pub no_check: Vec<String>,
    /// Have the adapters use the freedom that verbs give a card; a correct program passes
    #[arg(long, value_name = "SEED")]
    pub chaos: Option<u64>,
    /// A command of rnic-ctl that each adapter starts with, such as "wire loss 3%"; may be repeated
    #[arg(long, value_name = "COMMAND")]
    pub fault: Vec<String>,
    /// Capture the traffic between the nodes in a file for Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Fail if the command runs for longer than this
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// Each guest's CPUs [default: 2 for a lone guest, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    cpus: Option<u8>,
    /// Each guest's memory
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(256..))]
    pub memory: u32,
    /// Lower QEMU's priority by this much, so that the models get a core whenever they have work
    /// [default: 5 if the guests' CPUs and the models outnumber the host's cores, else 0]
    #[arg(long, value_name = "N", env = "RNIC_LAB_NICE")]
    #[arg(value_parser = value_parser!(u8).range(..=19))]
    nice: Option<u8>,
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

impl RunOptions {
    pub fn has_model(&self) -> bool {
        self.nodes.0.iter().any(|node| node.kind.has_model())
    }

    /// Of each guest.
    pub fn cpus(&self) -> u8 {
        self.cpus
            .unwrap_or(if self.nodes.0.len() == 1 { 2 } else { 1 })
    }

    /// How far QEMU's priority is lowered on a host with so many cores. A model that has to share one
    /// with a polling guest then gets three quarters, and so does any other program of the host.
    pub fn nice(&self, cores: usize) -> u8 {
        let models = self
            .all_adapters()
            .filter(|own| own.node.kind.has_model())
            .count();
        let threads = models + self.nodes.0.len() * usize::from(self.cpus());
        self.nice
            .unwrap_or(if models > 0 && threads > cores { 5 } else { 0 })
    }

    /// A node with siw or rxe has one.
    pub fn adapters_of(&self, node: Node) -> impl Iterator<Item = Adapter> {
        let count = if node.kind.has_model() {
            self.adapters
        } else {
            1
        };
        (0..count).map(move |index| Adapter { node, index })
    }

    /// Those of every node.
    pub fn all_adapters(&self) -> impl Iterator<Item = Adapter> + '_ {
        self.nodes.0.iter().flat_map(|&node| self.adapters_of(node))
    }

    /// The arguments that every model gets.
    pub fn model_args(&self) -> impl Iterator<Item = OsString> + '_ {
        let own = (self.check.then(|| "--check".to_owned()).into_iter())
            .chain(
                self.no_check
                    .iter()
                    .map(|kinds| format!("--no-check={kinds}")),
            )
            .chain(self.chaos.map(|seed| format!("--chaos={seed}")))
            .chain(
                self.fault
                    .iter()
                    .map(|command| format!("--fault={command}")),
            );
        own.map(OsString::from)
            .chain(self.model_arg.iter().cloned())
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Accel {
    /// The host's hypervisor
    Kvm,
    /// Emulation
    Tcg,
}

impl Accel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Tcg => "tcg",
        }
    }
}

/// The kernel takes a quote that is not closed to run to the end of its command line.
fn kernel_options(text: &str) -> Result<String, &'static str> {
    let closed = text.matches('"').count() % 2 == 0;
    closed
        .then(|| text.trim().to_owned())
        .ok_or("a quote is not closed")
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

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Command, FromArgMatches as _};

    #[test]
    fn guests_yield_only_to_models_that_lack_a_core() {
        let nice = |words: &str, cores| {
            let command = RunOptions::augment_args(Command::new("lab")).no_binary_name(true);
            let matches = command
                .mut_arg("nice", |own| own.env(None))
                .get_matches_from(words.split(' '));
            RunOptions::from_arg_matches(&matches).unwrap().nice(cores)
        };
        assert_eq!([2, 3].map(|cores| nice("--nodes=rnic", cores)), [5, 0]);
        assert_eq!(
            [4, 5].map(|cores| nice("--nodes=rnic-roce,rxe --adapters=3", cores)),
            [5, 0]
        );
        assert_eq!(
            [
                nice("--nodes=siw,rxe", 1),
                nice("--nice=0", 1),
                nice("--nice=9", 64)
            ],
            [0, 0, 9]
        );
    }
}
