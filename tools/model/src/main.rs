// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rnic-model`: serves one adapter to one QEMU at a time.

mod front;

use clap::Parser;
use ipnet::IpNet;
use rnic_model::Config;
use std::{
    io::{self, Write as _},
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
    /// Addresses that the guest may bind and reach; repeatable. Without any, it reaches only itself
    #[arg(long, value_name = "CIDR")]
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
        let path = self
            .socket
            .to_str()
            .ok_or(io::Error::other("QEMU needs a path in UTF-8"))?;
        let device = serde_json::json!({"driver": "vfio-user-pci", "socket": {"type": "unix", "path": path}});
        let mac = self.mac.map(|octet| format!("{octet:02x}")).join(":");
        Ok(format!(
            "-m\n{memory}M\n\
            -object\nmemory-backend-memfd,id=ram,size={memory}M,share=on\n\
            -machine\nq35,memory-backend=ram\n\
            -device\n{device}\n\
            -device\nvirtio-net-pci,mac={mac},netdev=rnic\n"
        ))
    }

    fn run(self) -> io::Result<()> {
        if let Some(memory) = self.print_qemu_args {
            return io::stdout().write_all(self.qemu_args(memory)?.as_bytes());
        }
        let config = Config {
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

fn mac(text: &str) -> Result<[u8; 6], &'static str> {
    let octet = |part: &str| {
        let digits = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        u8::from_str_radix(part, 16).ok().filter(|_| digits)
    };
    let octets: Option<Vec<_>> = text.split(':').map(octet).collect();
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
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rnic-model: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::mac;

    #[test]
    fn only_a_whole_unicast_mac_is_taken() {
        assert_eq!(
            mac("52:54:00:aB:0c:ff"),
            Ok([0x52, 0x54, 0, 0xab, 0xc, 0xff])
        );
        let short = [
            "",
            "52:54:00:12:34",
            "52:54:00:12:34:5",
            "52:54:00:12:34:+5",
        ];
        let wrong = [
            "52:54:00:12:34:56:78",
            "01:00:5e:00:00:01",
            "00:00:00:00:00:00",
        ];
        for text in short.into_iter().chain(wrong) {
            assert!(mac(text).is_err(), "{text}");
        }
    }
}
