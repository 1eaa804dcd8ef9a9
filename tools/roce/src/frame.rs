// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What surrounds a packet: Ethernet, IP and UDP before it, and the ICRC after.

use crate::packet::{Headers, Packet, BTH_BYTES};
use std::net::{Ipv4Addr, Ipv6Addr};

pub const UDP_PORT: u16 = 4791;

const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;
const ETHERTYPE_VLAN: u16 = 0x8100;
const PROTOCOL_UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;

const IPV4_BYTES: usize = 20;
const IPV6_BYTES: usize = 40;
const UDP_BYTES: usize = 8;
const ICRC_BYTES: usize = 4;
const RC_FLUSH: u8 = 0x1c;

/// The fields of a frame's Ethernet, IP and UDP headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    /// The tag: a priority in the top 3 bits, and an id in the low 12.
    pub vlan: Option<u16>,
    /// The GIDs. The frame is IPv4 if both are of the form `::ffff:a.b.c.d`.
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    /// IPv4's identification, which the ICRC covers.
    pub id: u16,
    pub source_port: u16,
}

/// What is wrong with a frame that is meant to be RoCE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// IP's or UDP's length does not fit the frame.
    Length,
    Icrc,
    Headers,
}

/// A frame to RoCE's UDP port, of which only the envelope has been read.
pub struct Frame<'a> {
    pub envelope: Envelope,
    /// From the IP header on. Ethernet may have padded it.
    bytes: &'a [u8],
    ip_header: usize,
    /// The IP packet's length, as it says itself.
    length: usize,
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn be16(bytes: &[u8], offset: usize) -> Option<u16> {
    field(bytes, offset).map(u16::from_be_bytes)
}

/// Appends to what `out` has left.
fn put(out: &mut &mut [u8], bytes: &[u8]) {
    let (head, rest) = std::mem::take(out).split_at_mut(bytes.len());
    head.copy_from_slice(bytes);
    *out = rest;
}

/// The CRC of an IP packet up to its padding, with ones for the fields that a router may change.
fn icrc(packet: &[u8], ip_header: usize, as_rxe: bool) -> [u8; ICRC_BYTES] {
    let (headers, rest) = packet.split_at(ip_header + UDP_BYTES + BTH_BYTES);
    // The first eight stand for InfiniBand's local route header.
    let mut masked = [0xff; 8 + IPV6_BYTES + UDP_BYTES + BTH_BYTES];
    let masked = &mut masked[..8 + headers.len()];
    let ip = &mut masked[8..];
    ip.copy_from_slice(headers);
    let variant: &[usize] = match ip_header {
        // The type of service, the time to live and the checksum.
        IPV4_BYTES => &[1, 8, 10, 11],
        // The class, the flow label and the hop limit.
        _ => &[1, 2, 3, 7],
    };
    ip[0] |= 0x0f * u8::from(ip_header == IPV6_BYTES);
    // UDP's checksum, and the BTH's congestion bits.
    let transport = [6, 7, UDP_BYTES + 4].map(|offset| ip_header + offset);
    for offset in variant.iter().chain(&transport) {
        ip[*offset] = 0xff;
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(rest);
    if as_rxe {
        crc.update(&packet[ip_header + UDP_BYTES..]);
    }
    crc.finalize().to_le_bytes()
}

impl Envelope {
    fn ipv4(&self) -> Option<(Ipv4Addr, Ipv4Addr)> {
        (self.source.to_ipv4_mapped()).zip(self.destination.to_ipv4_mapped())
    }

    pub fn is_ipv4(&self) -> bool {
        self.ipv4().is_some()
    }

    /// `None` also for a tag that only gives a priority.
    pub fn vlan_id(&self) -> Option<u16> {
        self.vlan.map(|tag| tag & 0xfff).filter(|id| *id != 0)
    }

    fn ip_header(&self) -> usize {
        match self.is_ipv4() {
            true => IPV4_BYTES,
            false => IPV6_BYTES,
        }
    }

    /// What precedes `packet` in a datagram's receive: the IPv6 header, or zeros and the IPv4 one.
    pub fn grh(&self, packet: &Packet) -> [u8; IPV6_BYTES] {
        self.network_header(udp_length(packet, &packet.encode()))
    }

    fn network_header(&self, udp_length: usize) -> [u8; IPV6_BYTES] {
        let mut header = [0; IPV6_BYTES];
        let Some((source, destination)) = self.ipv4() else {
            let first = (6 << 28) | (u32::from(self.traffic_class) << 20) | self.flow_label;
            let out = &mut &mut header[..];
            put(out, &first.to_be_bytes());
            put(out, &(udp_length as u16).to_be_bytes());
            put(out, &[PROTOCOL_UDP, self.hop_limit]);
            put(out, &self.source.octets());
            put(out, &self.destination.octets());
            return header;
        };
        let (source, destination) = (source.to_bits(), destination.to_bits());
        let mut words = [
            0x4500 | u16::from(self.traffic_class),
            (IPV4_BYTES + udp_length) as u16,
            self.id,
            DONT_FRAGMENT,
            u16::from_be_bytes([self.hop_limit, PROTOCOL_UDP]),
            0,
            (source >> 16) as u16,
            source as u16,
            (destination >> 16) as u16,
            destination as u16,
        ];
        let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
        words[5] = !fold(fold(words.into_iter().map(u32::from).sum())) as u16;
        let out = &mut &mut header[IPV6_BYTES - IPV4_BYTES..];
        words.iter().for_each(|word| put(out, &word.to_be_bytes()));
        header
    }

    /// The length of the frame for `packet`, and a function that writes it. That calls `payload`
    /// for the bytes in the middle.
    pub fn seal<'a>(
        &'a self,
        packet: &'a Packet,
        payload: impl Fn(&mut [u8]) + 'a,
    ) -> (usize, impl Fn(&mut [u8]) + 'a) {
        let (headers, ip_header) = (packet.encode(), self.ip_header());
        let (ethernet, udp) = (self.vlan.map_or(14, |_| 18), udp_length(packet, &headers));
        let write = move |frame: &mut [u8]| {
            let out = &mut &mut frame[..];
            put(out, &self.destination_mac);
            put(out, &self.source_mac);
            if let Some(tag) = self.vlan {
                put(out, &ETHERTYPE_VLAN.to_be_bytes());
                put(out, &tag.to_be_bytes());
            }
            let ethertype = [ETHERTYPE_IPV6, ETHERTYPE_IPV4][usize::from(ip_header == IPV4_BYTES)];
            put(out, &ethertype.to_be_bytes());
            put(out, &self.network_header(udp)[IPV6_BYTES - ip_header..]);
            // The ICRC stands in for UDP's checksum.
            for word in [self.source_port, UDP_PORT, udp as u16, 0] {
                put(out, &word.to_be_bytes());
            }
            put(out, headers.as_bytes());
            let (data, tail) = out.split_at_mut(packet.length as usize);
            payload(data);
            tail.fill(0);
            let (covered, crc) = frame[ethernet..].split_at_mut(ip_header + udp - ICRC_BYTES);
            crc.copy_from_slice(&icrc(covered, ip_header, packet.rxe_icrc));
        };
        (ethernet + ip_header + udp, write)
    }
}

fn udp_length(packet: &Packet, headers: &Headers) -> usize {
    UDP_BYTES + headers.as_bytes().len() + packet.length as usize + packet.padding() + ICRC_BYTES
}

impl<'a> Frame<'a> {
    /// Gives `None` for any other frame, and for IP with options or in fragments.
    pub fn recognise(frame: &'a [u8]) -> Option<Self> {
        let vlan = (be16(frame, 12)? == ETHERTYPE_VLAN).then_some(be16(frame, 14)?);
        let start = vlan.map_or(14, |_| 18);
        let (ethertype, ip) = (be16(frame, start - 2)?, &frame[start..]);
        let first = u32::from_be_bytes(field(ip, 0)?);
        let mut envelope = Envelope {
            destination_mac: field(frame, 0)?,
            source_mac: field(frame, 6)?,
            vlan,
            source: Ipv6Addr::UNSPECIFIED,
            destination: Ipv6Addr::UNSPECIFIED,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 0,
            id: 0,
            source_port: 0,
        };
        let (protocol, ip_header, length);
        if ethertype == ETHERTYPE_IPV4 && ip[0] == 0x45 && be16(ip, 6)? & !DONT_FRAGMENT == 0 {
            let gid = |offset| Some(Ipv4Addr::from(field(ip, offset)?).to_ipv6_mapped());
            (envelope.source, envelope.destination) = (gid(12)?, gid(16)?);
            (envelope.traffic_class, envelope.id) = (ip[1], be16(ip, 4)?);
            [envelope.hop_limit, protocol] = field(ip, 8)?;
            (ip_header, length) = (IPV4_BYTES, usize::from(be16(ip, 2)?));
        } else if ethertype == ETHERTYPE_IPV6 && ip[0] >> 4 == 6 {
            // An IPv6 packet must not pass for an IPv4 peer's.
            let gid = |offset| {
                field::<16>(ip, offset)
                    .map(Ipv6Addr::from)
                    .filter(|gid| gid.to_ipv4_mapped().is_none())
            };
            (envelope.source, envelope.destination) = (gid(8)?, gid(24)?);
            (envelope.traffic_class, envelope.flow_label) = ((first >> 20) as u8, first & 0xf_ffff);
            [protocol, envelope.hop_limit] = field(ip, 6)?;
            (ip_header, length) = (IPV6_BYTES, IPV6_BYTES + usize::from(be16(ip, 4)?));
        } else {
            return None;
        }
        envelope.source_port = be16(ip, ip_header)?;
        (protocol == PROTOCOL_UDP && be16(ip, ip_header + 2)? == UDP_PORT).then_some(Self {
            envelope,
            bytes: ip,
            ip_header,
            length,
        })
    }

    /// Checks the frame, and gives its packet and payload.
    pub fn open(&self) -> Result<(Packet, &'a [u8]), Malformed> {
        let bth = self.ip_header + UDP_BYTES;
        let udp_length = be16(self.bytes, self.ip_header + 4).map(usize::from);
        let packet = self.bytes.get(..self.length).filter(|packet| {
            packet.len() >= bth + BTH_BYTES + ICRC_BYTES
                && udp_length == Some(packet.len() - self.ip_header)
        });
        let parts = packet.and_then(<[u8]>::split_last_chunk);
        let (covered, crc) = parts.ok_or(Malformed::Length)?;
        let matches = |as_rxe| icrc(covered, self.ip_header, as_rxe) == *crc;
        if !(matches(false) || (covered[bth] == RC_FLUSH && matches(true))) {
            return Err(Malformed::Icrc);
        }
        Packet::decode(&covered[bth..]).ok_or(Malformed::Headers)
    }
}
