// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The nodes, and their names and addresses.

use std::{fmt, str::FromStr};

use crate::root::RUN;

/// The subnets of the first adapters. All the lab's are set aside for tests and documentation.
const RANGES: [&str; 2] = ["198.18.0.0/16", "2001:db8::/64"];
pub const MAX_ADAPTERS: u8 = 4;
/// With no more than nine, a node's number reads the same in decimal and in hexadecimal.
const MAX_NODES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The adapter with its iWARP personality.
    Rnic,
    RnicRoce,
    Siw,
    Rxe,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Rnic, Self::RnicRoce, Self::Siw, Self::Rxe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rnic => "rnic",
            Self::RnicRoce => "rnic-roce",
            Self::Siw => "siw",
            Self::Rxe => "rxe",
        }
    }

    pub fn has_model(self) -> bool {
        matches!(self, Self::Rnic | Self::RnicRoce)
    }

    fn device(self) -> &'static str {
        match self {
            Self::Rnic | Self::RnicRoce => "rnic0",
            Self::Siw => "siw0",
            Self::Rxe => "rxe0",
        }
    }

    /// The index of the GID for the node's IPv4 address. An iWARP port has one GID. A RoCE port
    /// starts with its link-local one, and then gets the netdev's addresses, IPv4 first.
    fn gid_index(self) -> u8 {
        match self {
            Self::Rnic | Self::Siw => 0,
            Self::RnicRoce | Self::Rxe => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub index: usize,
    pub kind: Kind,
}

impl Node {
    /// Its host name.
    pub fn name(self) -> String {
        format!("node{}", self.index)
    }

    /// The folder through which the lab and this node's guest talk, as a path in the root.
    pub fn folder(self) -> String {
        format!("{RUN}/{}", self.name())
    }

    /// The IPv4 and the IPv6 address of its first adapter.
    pub fn addresses(self) -> [String; 2] {
        Adapter {
            node: self,
            index: 0,
        }
        .addresses()
    }

    /// The address that its kernel makes from the MAC.
    pub fn link_local(self) -> String {
        format!("fe80::ff:fe00:{}", self.index + 1)
    }
}

/// An RDMA device with its network device. Those with the same index share a subnet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adapter {
    pub node: Node,
    pub index: u8,
}

impl Adapter {
    /// `name`, with the index for all but the first.
    pub fn numbered(self, name: &str) -> String {
        match self.index {
            0 => name.into(),
            index => format!("{name}.{index}"),
        }
    }

    pub fn mac(self) -> String {
        format!("02:00:00:00:00:{}{}", self.index, self.node.index + 1)
    }

    pub fn tap(self) -> String {
        self.numbered(&format!("tap{}", self.node.index))
    }

    pub fn netdev(self) -> String {
        format!("eth{}", self.index)
    }

    /// Its IPv4 and its IPv6 address.
    pub fn addresses(self) -> [String; 2] {
        match (self.index, self.node.index + 1) {
            (0, n) => [format!("198.18.{n}.1"), format!("2001:db8::{n}:1")],
            (k, n) => [format!("198.19.{k}.{n}"), format!("2001:db8:{k}::{n}")],
        }
    }

    pub fn subnets(self) -> [String; 2] {
        match self.index {
            0 => RANGES.map(String::from),
            k => [format!("198.19.{k}.0/24"), format!("2001:db8:{k}::/64")],
        }
    }

    /// The addresses that its guest may give it.
    pub fn ranges(self) -> [String; 2] {
        match (self.index, self.node.index + 1) {
            (0, n) => [format!("198.18.{n}.0/24"), format!("2001:db8::{n}:0/112")],
            _ => self.addresses(),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} ({})", self.index, self.kind.name())
    }
}

#[derive(Clone, Debug)]
pub struct Nodes(pub Vec<Node>);

impl Nodes {
    /// What a command on `node` is told about the lab.
    pub fn environment(&self, node: Node) -> Vec<(&'static str, String)> {
        let all = |f: fn(&Node) -> String| self.0.iter().map(f).collect::<Vec<_>>().join(" ");
        let [address, address6] = node.addresses();
        vec![
            ("RNIC_NODE", node.index.to_string()),
            ("RNIC_KIND", node.kind.name().into()),
            ("RNIC_KINDS", all(|node| node.kind.name().into())),
            ("RNIC_DEV", node.kind.device().into()),
            ("RNIC_GID", node.kind.gid_index().to_string()),
            ("RNIC_NETDEV", "eth0".into()),
            ("RNIC_ADDR", address),
            ("RNIC_ADDR6", address6),
            ("RNIC_PEERS", all(|node| node.addresses()[0].clone())),
            ("RNIC_PEERS6", all(|node| node.addresses()[1].clone())),
        ]
    }
}

impl FromStr for Nodes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let node = |(index, name)| {
            let mut kinds = Kind::ALL.into_iter();
            match kinds.find(|kind| kind.name() == name) {
                Some(kind) if index < MAX_NODES => Ok(Node { index, kind }),
                Some(_) => Err(format!("a lab has at most {MAX_NODES} nodes")),
                None => Err(format!("'{name}' is none of rnic, rnic-roce, siw and rxe")),
            }
        };
        let nodes: Result<_, _> = list.split(',').enumerate().map(node).collect();
        nodes.map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_one_to_nine_known_kinds() {
        assert!(["rxe"; 9].join(",").parse::<Nodes>().is_ok());
        for bad in ["", "rnic,", "rnic siw", "mlx5", &["rxe"; 10].join(",")] {
            assert!(bad.parse::<Nodes>().is_err(), "{bad}");
        }
    }
}
