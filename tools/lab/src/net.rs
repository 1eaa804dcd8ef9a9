// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lab's network: the guests' taps on one bridge, in a namespace with no route out.
//!
//! An rnic node's address is in two places. Its kernel has it, for plain traffic, and so has the
//! namespace, where its model's sockets are. The namespace answers no ARP; static neighbours
//! decide which of the two a peer reaches.
//!
//! An rnic-roce node needs none of that. Its model holds the tap, and stands between it and QEMU.

use std::{
    fs::{self, File},
    path::Path,
    process::Stdio,
    thread,
    time::Duration,
};

use anyhow::{ensure, Context, Result};

use crate::{
    node::{Adapter, Kind, Node, Nodes},
    options::RunOptions,
    process::{step, wait_until, Daemon},
    root::Root,
    sandbox, say,
};

const BRIDGE_MAC: &str = "02:00:00:00:01:00";
const MTU: u32 = 9000;

/// Leaves the host's network for a new one.
pub fn create(root: &Root, options: &RunOptions) -> Result<()> {
    sandbox::leave_network()?;
    fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "8")?;
    fs::write(root.path("/run/network"), namespace_setup(options))?;
    step(
        "making the network",
        root.command("ip").args(["-batch", "/run/network"]),
    )
}

/// Commands for `ip` in the namespace.
fn namespace_setup(options: &RunOptions) -> String {
    let mut lines = vec![
        "link set lo up".to_owned(),
        format!("link add br0 address {BRIDGE_MAC} mtu {MTU} type bridge mcast_snooping 0"),
        "link set br0 up".to_owned(),
    ];
    for adapter in options.all_adapters() {
        let tap = adapter.tap();
        lines.extend(
            adapter
                .subnets()
                .map(|range| format!("route replace {range} dev br0")),
        );
        lines.push(format!("tuntap add {tap} mode tap vnet_hdr"));
        lines.push(format!("link set {tap} mtu {MTU} master br0 up"));
        lines.extend(match adapter.node.kind {
            Kind::Rnic => adapter
                .ranges()
                .map(|r| format!("route add local {r} dev lo")),
            Kind::RnicRoce | Kind::Siw | Kind::Rxe => neighbours(adapter, &adapter.mac(), "br0"),
        });
    }
    lines.join("\n") + "\n"
}

/// Commands for `ip` in a guest.
pub fn guest_setup(options: &RunOptions, node: Node) -> String {
    let mut lines = vec!["link set lo up".to_owned()];
    for own in options.adapters_of(node) {
        let ([address, address6], netdev) = (own.addresses(), own.netdev());
        let length = if own.index == 0 { 16 } else { 24 };
        lines.push(format!("link set {netdev} mtu {MTU} up"));
        lines.push(format!("address add {address}/{length} dev {netdev}"));
        lines.push(format!("address add {address6}/64 dev {netdev} nodad"));
        for peer in options
            .all_adapters()
            .filter(|&peer| peer.index == own.index && peer != own)
        {
            let to_model = node.kind == Kind::Siw && peer.node.kind == Kind::Rnic;
            let mac = if to_model { BRIDGE_MAC } else { &peer.mac() };
            lines.extend(neighbours(peer, mac, &netdev));
        }
    }
    lines.join("\n") + "\n"
}

/// The guests' `/etc/hosts`. With IPv6 addresses too, a client that is given a name would miss a
/// server that is bound to `RNIC_ADDR`.
pub fn hosts(nodes: &Nodes) -> String {
    let line = |node: &Node| format!("{} {}\n", node.addresses()[0], node.name());
    "127.0.0.1 localhost\n".to_owned() + &String::from_iter(nodes.0.iter().map(line))
}

fn neighbours(adapter: Adapter, mac: &str, device: &str) -> [String; 2] {
    adapter
        .addresses()
        .map(|address| format!("neighbour replace {address} lladdr {mac} dev {device}"))
}

/// Records the bridge, and the loopback, over which one model reaches another.
pub struct Capture(Daemon);

impl Capture {
    const LOG: &str = "/run/capture.log";

    pub fn start(root: &Root, path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("--pcap: {}", path.display()))?;
        let mut dumpcap = root.command("dumpcap");
        // Room for bursts: 64 MiB in the kernel for each device, and 256 MiB in the program.
        dumpcap.args(["-q", "-B", "64", "-C", "268435456", "-N", "1000000"]);
        dumpcap.args(["-i", "br0", "-i", "lo", "-w", "-"]);
        let log = root.path(Self::LOG);
        dumpcap
            .stdin(Stdio::null())
            .stdout(file)
            .stderr(File::create(&log)?);
        let mut daemon = Daemon::start(&mut dumpcap)?;

        let started = || Ok::<_, anyhow::Error>(fs::read_to_string(&log)?.contains("File: "));
        wait_until(Duration::from_secs(60), || {
            Ok(started()? || daemon.ended()?.is_some())
        })?;
        ensure!(
            started()?,
            "the capture did not start: {}",
            fs::read_to_string(&log)?
        );
        Ok(Self(daemon))
    }

    pub fn finish(mut self, root: &Root) -> Result<()> {
        // The kernel hands dumpcap a block that is not full only after a quarter of a second.
        thread::sleep(Duration::from_millis(750));
        let early = self.0.ended()?;
        drop(self);
        let log = fs::read_to_string(root.path(Self::LOG))?;
        ensure!(early.is_none(), "the capture ended early: {log}");
        let counts = log.lines().filter(|line| line.contains("received/dropped"));
        for line in counts.filter(|line| !line.contains("/0 (")) {
            say!("the capture is incomplete: {line}");
        }
        Ok(())
    }
}
