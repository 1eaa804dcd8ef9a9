// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rnic-model`: serves one adapter to one QEMU at a time.

mod front;

use clap::{error::ErrorKind, CommandFactory as _, Parser, ValueEnum as _};
use front::{Link, Wiring};
use ipnet::IpNet;
use rnic_model::{control::Command, Check, Checks, Config, Protocol};
use std::{
    collections::HashSet,
    io::{self, Write as _},
    net::IpAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

const AFTER_HELP: &str = "RUST_LOG sets the level of the log: warn (the default), info or debug.";

const IWARP: &str = "With iWARP";
const ROCE: &str = "With RoCE";

/// An iWARP or RoCE v2 RDMA adapter for QEMU, served as a vfio-user PCI device.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Options {
    /// The Unix socket to create, to which QEMU connects
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The MAC address of the guest's network interface to pair with
    #[arg(long, value_parser = mac)]
    mac: [u8; 6],
    /// The adapter's personality
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    protocol: Protocol,
    /// An address or range that the guest may bind and reach; repeatable. Without any, it reaches
    /// only itself
    #[arg(long, value_name = "CIDR", value_parser = net, help_heading = IWARP)]
    net: Vec<IpNet>,
    /// The file that holds the adapter's flash. It is created at the first write
    #[arg(long, value_name = "FILE")]
    flash: Option<PathBuf>,
    /// A Unix socket to create for rnic-ctl
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Look for misuse that works here and fails on some card; `rnic-ctl why` shows it
    #[arg(long)]
    check: bool,
    /// Kinds of misuse to overlook, separated by commas
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = check, requires = "check")]
    no_check: Vec<Check>,
    /// Use the freedom that verbs give a card, as `rnic-ctl chaos SEED` does
    #[arg(long, value_name = "SEED")]
    chaos: Option<u64>,
    /// A command of rnic-ctl to start with, such as "wire loss 3%"; repeatable
    #[arg(long, value_name = "COMMAND")]
    fault: Vec<Command>,
    /// Ask peers for MPA's CRC32c
    #[arg(long, help_heading = IWARP)]
    crc: bool,
    /// End a connection at once when a message finds no receive, as most iWARP cards do
    #[arg(long, help_heading = IWARP)]
    no_receive_wait: bool,
    /// The Unix socket to create as the backend of the guest's network interface; required
    #[arg(long, value_name = "PATH", help_heading = ROCE)]
    netdev: Option<PathBuf>,
    /// What the port is plugged into: tap:NAME, listen:PATH or connect:PATH. Without it, the guest
    /// reaches only itself
    #[arg(long, help_heading = ROCE)]
    link: Option<Link>,
    /// Pass single packets on the tap, so that a capture shows them as they are on a wire
    #[arg(long, help_heading = ROCE)]
    no_offload: bool,
    /// Report another version of the host interface, to test drivers
    #[arg(long, value_name = "N", default_value_t = rnic_wr::regs::IVN)]
    interface_version: u32,
    /// Print the arguments for a QEMU with this much memory, one a line, and exit. With iWARP, add
    /// a `-netdev` whose id is `rnic`
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    print_qemu_args: Option<u32>,
}

impl Options {
    fn qemu_args(&self, memory: u32) -> io::Result<String> {
        let address = |path: &Path| {
            let path = path
                .to_str()
                .ok_or(io::Error::other("QEMU needs a path in UTF-8"))?;
            io::Result::Ok(serde_json::json!({"type": "unix", "path": path}))
        };
        // With QEMU's own 5 s, a model that stops in a debugger is lost for good.
        let device = serde_json::json!({
            "driver": "vfio-user-pci",
            "socket": address(&self.socket)?,
            "x-msg-timeout": 600_000,
        });
        let mac = self.mac.map(|octet| format!("{octet:02x}")).join(":");
        let mut arguments = format!(
            "-m\n{memory}M\n\
            -object\nmemory-backend-memfd,id=ram,size={memory}M,share=on\n\
            -machine\nq35,memory-backend=ram\n\
            -device\n{device}\n\
            -device\nvirtio-net-pci,mac={mac},netdev=rnic\n"
        );
        if let Some(path) = &self.netdev {
            let netdev = serde_json::json!({
                "type": "stream",
                "id": "rnic",
                "server": false,
                "addr": address(path)?,
            });
            arguments += &format!("-netdev\n{netdev}\n");
        }
        Ok(arguments)
    }

    /// Whether two options name the same file, which need not exist yet.
    fn paths_clash(&self) -> bool {
        let resolve = |path: &PathBuf| {
            let path = std::path::absolute(path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        };
        let paths = self.control.iter().chain(&self.flash).chain([&self.socket]);
        let paths = paths
            .chain(&self.netdev)
            .chain(self.link.iter().filter_map(Link::path));
        let mut seen = HashSet::new();
        paths.filter_map(resolve).any(|path| !seen.insert(path))
    }

    /// Why the options do not go together.
    fn conflict(&self) -> Option<String> {
        let flags = [
            ("--net", !self.net.is_empty(), Protocol::Iwarp),
            ("--crc", self.crc, Protocol::Iwarp),
            ("--no-receive-wait", self.no_receive_wait, Protocol::Iwarp),
            ("--netdev", self.netdev.is_some(), Protocol::Roce),
            ("--link", self.link.is_some(), Protocol::Roce),
            ("--no-offload", self.no_offload, Protocol::Roce),
        ];
        let foreign = flags
            .iter()
            .find(|(_, given, own)| *given && *own != self.protocol);
        Some(match (foreign, self.protocol) {
            (Some((flag, ..)), Protocol::Iwarp) => format!("{flag} needs --protocol roce"),
            (Some((flag, ..)), Protocol::Roce) => {
                format!("{flag} is for iWARP, and cannot go with --protocol roce")
            }
            (None, Protocol::Roce) if self.netdev.is_none() => {
                "--protocol roce needs --netdev PATH, for the guest's network interface".into()
            }
            _ if self.no_offload && !matches!(self.link, Some(Link::Tap(_))) => {
                "--no-offload needs --link tap:NAME".into()
            }
            _ if self.paths_clash() => {
                "--socket, --control, --flash, --netdev and --link must name different files".into()
            }
            _ => return None,
        })
    }

    fn run(self) -> io::Result<()> {
        if let Some(why) = self.conflict() {
            Self::command()
                .error(ErrorKind::ArgumentConflict, why)
                .exit();
        }
        if let Some(memory) = self.print_qemu_args {
            return io::stdout().write_all(self.qemu_args(memory)?.as_bytes());
        }
        let config = Config {
            protocol: self.protocol,
            mac: self.mac,
            nets: self.net,
            flash: self.flash,
            crc: self.crc,
            receive_wait: !self.no_receive_wait,
            interface_version: self.interface_version,
            checks: self
                .check
                .then(|| Checks::all_but(&self.no_check))
                .unwrap_or_default(),
        };
        let chaos = self.chaos.map(|seed| Command::Chaos { seed });
        let faults = Vec::from_iter(self.fault.into_iter().chain(chaos));
        let wiring = self.netdev.map(|netdev| Wiring {
            netdev,
            link: self.link,
            offload: !self.no_offload,
        });
        front::serve(
            &config,
            &self.socket,
            self.control.as_deref(),
            wiring,
            &faults,
        )
    }
}

fn net(text: &str) -> Result<IpNet, &'static str> {
    let single = text.trim().parse::<IpAddr>().map(IpNet::from);
    let net = single.or_else(|_| text.trim().parse());
    net.or(Err("expected an address, or a range such as 192.0.2.0/24"))
}

fn check(text: &str) -> Result<Check, String> {
    Check::from_str(text.trim(), true).map_err(|_| {
        let names = Vec::from_iter(Check::value_variants().iter().map(Check::to_string));
        format!("expected one of {}", names.join(", "))
    })
}

fn mac(text: &str) -> Result<[u8; 6], &'static str> {
    let octet = |part: &str| {
        let digits = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        u8::from_str_radix(part, 16).ok().filter(|_| digits)
    };
    let octets: Option<Vec<_>> = text.trim().split(':').map(octet).collect();
    match octets.and_then(|octets| <[u8; 6]>::try_from(octets).ok()) {
        None => Err("expected six pairs of hex digits, such as 52:54:00:12:34:56"),
        Some(mac) if mac[0] & 1 != 0 || mac == [0; 6] => Err("expected a unicast address"),
        Some(mac) => Ok(mac),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let filter = std::env::var("RUST_LOG").ok().filter(|own| !own.is_empty());
    let filter = filter.and_then(|filter| filter.parse().ok());
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(filter.unwrap_or_else(|| Targets::new().with_default(Level::WARN)))
        .init();

    match options.run() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ = writeln!(io::stderr(), "rnic-model: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
