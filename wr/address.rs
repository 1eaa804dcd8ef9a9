// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Network addresses and private data.

use super::{limits::MAX_PRIVATE_DATA, Be16, Be32};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// An IPv6 address, or an IPv4 address as `::ffff:a.b.c.d`.
pub type Gid = [u8; 16];

layouts! {
    /// The way to a RoCE peer: an address vector. It is all that an address handle holds.
    pub struct Path {
        pub gid: Gid,
        pub mac: [u8; 6],
        /// The entry of the GID table that gives the source's GID, MAC and VLAN.
        pub gid_index: u8,
        pub hop_limit: u8,
        /// The low 20 bits count.
        pub flow_label: Be32,
        pub traffic_class: u8,
        /// The low 3 bits are the priority in a VLAN tag.
        pub sl: u8,
        pub reserved: [u8; 2],
    }

    /// An IP address and a TCP port.
    pub struct Address {
        /// 4 or 6, or 0 for no address.
        pub family: Be16,
        pub port: Be16,
        /// An IPv4 address takes the first four bytes.
        pub ip: [u8; 16],
    }

    /// What a consumer sends along with a connection request, acceptance or rejection.
    pub struct PrivateData {
        pub length: Be32,
        pub bytes: [u8; MAX_PRIVATE_DATA + 1],
    }
}

impl Address {
    pub fn get(&self) -> Option<SocketAddr> {
        let [a, b, c, d, ..] = self.ip;
        let ip = match self.family.get() {
            4 => IpAddr::V4(Ipv4Addr::new(a, b, c, d)),
            6 => IpAddr::V6(Ipv6Addr::from(self.ip)),
            _ => return None,
        };
        Some(SocketAddr::new(ip, self.port.get()))
    }

    /// This address or, if there is none, the one in a message's original IPv4 fields.
    pub fn or_ipv4(&self, ip: [u8; 4], port: Be16) -> SocketAddr {
        self.get().unwrap_or((ip, port.get()).into())
    }

    /// The value for a message's original IPv4 field: zeros for an IPv6 address.
    pub fn ipv4(&self) -> [u8; 4] {
        match self.get() {
            Some(SocketAddr::V4(address)) => address.ip().octets(),
            _ => [0; 4],
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let (family, ip) = match address.ip() {
            IpAddr::V4(ip) => (4, (u128::from(ip.to_bits()) << 96).to_be_bytes()),
            IpAddr::V6(ip) => (6, ip.octets()),
        };
        Self {
            family: family.into(),
            port: address.port().into(),
            ip,
        }
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        SocketAddr::new(ip, 0).into()
    }
}

impl PrivateData {
    /// Returns `None` if `data` is too long.
    pub fn new(data: &[u8]) -> Option<Self> {
        let mut this = Self::default();
        this.bytes[..MAX_PRIVATE_DATA]
            .get_mut(..data.len())?
            .copy_from_slice(data);
        this.length.set(data.len() as u32);
        Some(this)
    }

    /// Returns `None` if the length is too great.
    pub fn get(&self) -> Option<&[u8]> {
        self.bytes[..MAX_PRIVATE_DATA].get(..self.length.get() as usize)
    }
}
