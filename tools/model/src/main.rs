// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rnic-model`: serves one adapter to one QEMU at a time.

mod front;

use clap::{error::ErrorKind, CommandFactory as _, Parser};
use ipnet::IpNet;
use rnic_model::Config;
use std::{
    collections::HashSet,
    io::{self, Write as _},
    net::IpAddr,
    path::PathBuf,
    process::ExitCode,
};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

const AFTER_HELP: &str = "RUST_LOG sets the level of the log: warn (the default), info or debug.";

/// An iWARP RDMA adapter for QEMU, served as a vfio-user PCI device.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Options {
    /// The Unix socket to create, to which QEMU connects
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The MAC address of the guest's network interface to pair with
    #[arg(long, value_parser = mac)]
    mac: [u8; 6],
    /// An address or range that the guest may bind and reach; repeatable. Without any, it reaches
    /// only itself
    #[arg(long, value_name = "CIDR", value_parser = net)]
    net: Vec<IpNet>,
    /// The file that holds the adapter's flash. It is created at the first write
    #[arg(long, value_name = "FILE")]
    flash: Option<PathBuf>,
    /// A Unix socket to create for rnic-ctl
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Ask peers for MPA's CRC32c
    #[arg(long)]
    crc: bool,
    /// End a connection at once when a message finds no receive, as most iWARP cards do
    #[arg(long)]
    no_receive_wait: bool,
    /// Report another version of the host interface, to test drivers
    #[arg(long, value_name = "N", default_value_t = rnic_wr::regs::IVN)]
    interface_version: u32,
    /// Print the arguments for a QEMU with this much memory, one a line, and exit. Add a
    /// `-netdev` whose id is `rnic`
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    print_qemu_args: Option<u32>,
}

impl Options {
    fn qemu_args(&self, memory: u32) -> io::Result<String> {
        let path = self.socket.to_str();
        let path = path.ok_or(io::Error::other("QEMU needs a path in UTF-8"))?;
        // With QEMU's own 5 s, a model that stops in a debugger is lost for good.
        let device = serde_json::json!({
            "driver": "vfio-user-pci",
            "socket": {"type": "unix", "path": path},
            "x-msg-timeout": 600_000,
        });
        let mac = self.mac.map(|octet| format!("{octet:02x}")).join(":");
        Ok(format!(
            "-m\n{memory}M\n\
            -object\nmemory-backend-memfd,id=ram,size={memory}M,share=on\n\
            -machine\nq35,memory-backend=ram\n\
            -device\n{device}\n\
            -device\nvirtio-net-pci,mac={mac},netdev=rnic\n"
        ))
    }

    /// Whether two options name the same file, which need not exist yet.
    fn paths_clash(&self) -> bool {
        let resolve = |path: &PathBuf| {
            let path = std::path::absolute(path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        };
        let paths = self.control.iter().chain(&self.flash).chain([&self.socket]);
        let mut seen = HashSet::new();
        paths.filter_map(resolve).any(|path| !seen.insert(path))
    }

    fn run(self) -> io::Result<()> {
        if self.paths_clash() {
            let why = "--socket, --control and --flash must name different files";
            Self::command()
                .error(ErrorKind::ArgumentConflict, why)
                .exit();
        }
        if let Some(memory) = self.print_qemu_args {
            return io::stdout().write_all(self.qemu_args(memory)?.as_bytes());
        }
        let config = Config {
            protocol: rnic_model::Protocol::Iwarp,
            mac: self.mac,
            nets: self.net,
            flash: self.flash,
            crc: self.crc,
            receive_wait: !self.no_receive_wait,
            interface_version: self.interface_version,
        };
        front::serve(&config, &self.socket, self.control.as_deref())
    }
}

fn net(text: &str) -> Result<IpNet, &'static str> {
    let single = text.trim().parse::<IpAddr>().map(IpNet::from);
    let net = single.or_else(|_| text.trim().parse());
    net.or(Err("expected an address, or a range such as 192.0.2.0/24"))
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
