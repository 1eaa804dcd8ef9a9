// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCE v2 frames, built and taken apart without the code that is under test.

use smart_default::SmartDefault;
use std::net::{IpAddr, Ipv4Addr};

/// Opcodes. Those of RC are also the low bits of the others.
pub mod op {
    pub const SEND_FIRST: u8 = 0x00;
    pub const SEND_MIDDLE: u8 = 0x01;
    pub const SEND_LAST: u8 = 0x02;
    pub const SEND_LAST_IMM: u8 = 0x03;
    pub const SEND_ONLY: u8 = 0x04;
    pub const SEND_ONLY_IMM: u8 = 0x05;
    pub const WRITE_FIRST: u8 = 0x06;
    pub const WRITE_MIDDLE: u8 = 0x07;
    pub const WRITE_LAST: u8 = 0x08;
    pub const WRITE_LAST_IMM: u8 = 0x09;
    pub const WRITE_ONLY: u8 = 0x0a;
    pub const WRITE_ONLY_IMM: u8 = 0x0b;
    pub const READ: u8 = 0x0c;
    pub const READ_FIRST: u8 = 0x0d;
    pub const READ_MIDDLE: u8 = 0x0e;
    pub const READ_LAST: u8 = 0x0f;
    pub const READ_ONLY: u8 = 0x10;
    pub const ACK: u8 = 0x11;
    pub const ATOMIC_ACK: u8 = 0x12;
    pub const COMPARE_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const SEND_LAST_INV: u8 = 0x16;
    pub const SEND_ONLY_INV: u8 = 0x17;
    pub const FLUSH: u8 = 0x1c;
    pub const ATOMIC_WRITE: u8 = 0x1d;
    pub const UC: u8 = 0x20;
    pub const UD: u8 = 0x60;
    pub const XRC: u8 = 0xa0;
}

/// The syndromes of an AETH.
pub mod syndrome {
    /// An ACK that counts no credits. Those below it count some.
    pub const ACK: u8 = 0x1f;
    /// Plus the timer's code.
    pub const RNR: u8 = 0x20;
    pub const SEQUENCE: u8 = 0x60;
    pub const INVALID: u8 = 0x61;
    pub const ACCESS: u8 = 0x62;
    pub const OPERATION: u8 = 0x63;
}

pub const ROCE_PORT: u16 = 4791;
const UDP: u8 = 17;

/// A field that the opcode has no header for is not sent, and reads as zero.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct Packet {
    pub to_mac: [u8; 6],
    pub from_mac: [u8; 6],
    /// The priority and the id.
    pub vlan: Option<u16>,

    #[default(Ipv4Addr::UNSPECIFIED.into())]
    pub from: IpAddr,
    #[default(Ipv4Addr::UNSPECIFIED.into())]
    pub to: IpAddr,
    pub class: u8,
    pub flow: u32,
    #[default(64)]
    pub hops: u8,
    pub id: u16,
    /// IPv4's flags and offset.
    #[default(0x4000)]
    pub fragment: u16,
    #[default(0xc000)]
    pub from_port: u16,
    #[default(ROCE_PORT)]
    pub to_port: u16,
    /// Whether the UDP checksum is filled in, rather than 0.
    pub checksum: bool,

    pub opcode: u8,
    pub solicited: bool,
    pub migrated: bool,
    pub version: u8,
    #[default(0xffff)]
    pub pkey: u16,
    /// The byte with FECN and BECN.
    pub congestion: u8,
    pub qp: u32,
    pub ack_request: bool,
    pub psn: u32,

    pub qkey: u32,
    pub source_qp: u32,
    pub srq: u32,
    /// An FETH: the selectivity, and in the low four bits the placement types.
    pub placement: u32,
    pub address: u64,
    pub key: u32,
    pub length: u32,
    /// What an atomic swaps in or adds, and in its answer what it found.
    pub operand: u64,
    pub compare: u64,
    pub syndrome: u8,
    pub messages: u32,
    /// Also the key to invalidate.
    pub immediate: u32,
    pub payload: Vec<u8>,
    /// Whether the ICRC also covers a second copy of all from the BTH on.
    pub rxe_icrc: bool,
}

/// Goes through the fields of a header, to write or to read them.
enum Fields<'a> {
    Write(&'a mut Vec<u8>),
    Read(&'a [u8]),
}

impl Fields<'_> {
    fn number<T: Copy + Into<u64> + TryFrom<u64>>(&mut self, width: usize, value: &mut T) {
        match self {
            Self::Write(out) => out.extend(&(*value).into().to_be_bytes()[8 - width..]),
            Self::Read(rest) => {
                let bytes = rest[..width].iter();
                let found = bytes.fold(0, |sum, &byte| (sum << 8) | u64::from(byte));
                (*value, *rest) = (found.try_into().ok().unwrap(), &rest[width..]);
            }
        }
    }

    /// One with a single right value. [`Packet::parse`] checks these by building the frame again.
    fn fixed(&mut self, width: usize, mut value: u64) {
        self.number(width, &mut value);
    }

    fn bytes<const N: usize>(&mut self, mut bytes: [u8; N]) -> [u8; N] {
        bytes.iter_mut().for_each(|byte| self.number(1, byte));
        bytes
    }

    fn address(&mut self, ip: &mut IpAddr) {
        *ip = match *ip {
            IpAddr::V4(ip) => self.bytes(ip.octets()).into(),
            IpAddr::V6(ip) => self.bytes(ip.octets()).into(),
        };
    }
}

impl Packet {
    pub fn is_response(&self) -> bool {
        (op::READ_FIRST..=op::ATOMIC_ACK).contains(&(self.opcode & 0x1f))
    }

    /// From the Ethernet header to the UDP header, before `rest` more bytes. Checksums are 0.
    fn network(&mut self, f: &mut Fields, rest: usize) {
        let udp = 8 + rest as u64;
        (self.to_mac, self.from_mac) = (f.bytes(self.to_mac), f.bytes(self.from_mac));
        if let Some(tag) = &mut self.vlan {
            f.fixed(2, 0x8100);
            f.number(2, tag);
        }
        if self.to.is_ipv4() {
            f.fixed(3, 0x08_0045);
            f.number(1, &mut self.class);
            f.fixed(2, 20 + udp);
            f.number(2, &mut self.id);
            f.number(2, &mut self.fragment);
            f.number(1, &mut self.hops);
            f.fixed(1, UDP.into());
            f.fixed(2, 0);
        } else {
            f.fixed(2, 0x86dd);
            let mut word = (6 << 28) | (u32::from(self.class) << 20) | self.flow;
            f.number(4, &mut word);
            (self.class, self.flow) = ((word >> 20) as u8, word & 0xf_ffff);
            f.fixed(2, udp);
            f.fixed(1, UDP.into());
            f.number(1, &mut self.hops);
        }
        f.address(&mut self.from);
        f.address(&mut self.to);
        f.number(2, &mut self.from_port);
        f.number(2, &mut self.to_port);
        f.fixed(2, udp);
        let mut checksum = 0u16;
        f.number(2, &mut checksum);
        self.checksum |= checksum != 0;
    }

    /// The BTH and the headers after it. Returns the length of the padding.
    fn transport(&mut self, f: &mut Fields) -> usize {
        let pad = self.payload.len().wrapping_neg() as u8 % 4;
        let mut flags = (u8::from(self.solicited) << 7) | (u8::from(self.migrated) << 6);
        flags |= (pad << 4) | self.version;
        let mut ack_request = u8::from(self.ack_request) << 7;
        f.number(1, &mut self.opcode);
        f.number(1, &mut flags);
        f.number(2, &mut self.pkey);
        f.number(1, &mut self.congestion);
        f.number(3, &mut self.qp);
        f.number(1, &mut ack_request);
        f.number(3, &mut self.psn);
        (self.solicited, self.migrated) = (flags & 0x80 != 0, flags & 0x40 != 0);
        (self.version, self.ack_request) = (flags & 0xf, ack_request & 0x80 != 0);

        use op::*;
        let operation = self.opcode & 0x1f;
        if self.opcode & 0xe0 == UD {
            f.number(4, &mut self.qkey);
            f.fixed(1, 0);
            f.number(3, &mut self.source_qp);
        }
        if self.opcode & 0xe0 == XRC && !self.is_response() {
            f.fixed(1, 0);
            f.number(3, &mut self.srq);
        }
        if operation == FLUSH {
            f.number(4, &mut self.placement);
        }
        match operation {
            WRITE_FIRST | WRITE_ONLY | WRITE_ONLY_IMM | READ | FLUSH | ATOMIC_WRITE => {
                f.number(8, &mut self.address);
                f.number(4, &mut self.key);
                f.number(4, &mut self.length);
            }
            COMPARE_SWAP | FETCH_ADD => {
                f.number(8, &mut self.address);
                f.number(4, &mut self.key);
                f.number(8, &mut self.operand);
                f.number(8, &mut self.compare);
            }
            READ_FIRST | READ_LAST | READ_ONLY | ACK | ATOMIC_ACK => {
                f.number(1, &mut self.syndrome);
                f.number(3, &mut self.messages);
            }
            _ => {}
        }
        match operation {
            ATOMIC_ACK => f.number(8, &mut self.operand),
            SEND_LAST_IMM | SEND_ONLY_IMM | WRITE_LAST_IMM | WRITE_ONLY_IMM | SEND_LAST_INV
            | SEND_ONLY_INV => f.number(4, &mut self.immediate),
            _ => {}
        }
        usize::from((flags >> 4) & 3)
    }

    /// All from the BTH to the padding.
    pub fn body(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let pad = self.clone().transport(&mut Fields::Write(&mut body));
        [&body[..], &self.payload, &[0; 3][..pad]].concat()
    }

    /// A frame with the packet's addresses, and with any bytes from the BTH to the padding.
    pub fn frame_around(&self, body: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        (self.clone()).network(&mut Fields::Write(&mut frame), body.len() + 4);
        let udp = frame.len() - 8;
        frame.extend_from_slice(body);
        frame.extend([0; 4]);
        seal_with(&mut frame, if self.rxe_icrc { body } else { &[] });
        if self.checksum {
            let addresses = &frame[udp - if self.to.is_ipv4() { 8 } else { 32 }..];
            let sum = ip_checksum(&[&[0, UDP], &frame[udp + 4..][..2], addresses].concat());
            let sum = if sum == 0 { 0xffff } else { sum };
            frame[udp + 6..][..2].copy_from_slice(&sum.to_be_bytes());
        }
        frame
    }

    pub fn frame(&self) -> Vec<u8> {
        self.frame_around(&self.body())
    }

    /// Panics unless every length, checksum and spare bit is right. Says whether the ICRC is too.
    pub fn parse(frame: &[u8]) -> (Self, bool) {
        let (ip, ipv4) = find_ip(frame).expect("not an IP packet");
        let any = match ipv4 {
            true => IpAddr::from([0u8; 4]),
            false => IpAddr::from([0u8; 16]),
        };
        let mut packet = Self {
            vlan: (ip > 14).then_some(0),
            from: any,
            to: any,
            ..Self::default()
        };
        let mut fields = Fields::Read(frame);
        packet.network(&mut fields, 0);
        let pad = packet.transport(&mut fields);
        if let Fields::Read(rest) = fields {
            packet.payload = rest[..rest.len() - 4 - pad].to_vec();
        }
        let (built, end) = (packet.frame(), frame.len() - 4);
        assert_eq!(frame[..end], built[..built.len() - 4], "{packet:x?}");
        let as_rxe = || with!(packet.clone(), rxe_icrc = true).frame();
        packet.rxe_icrc = packet.opcode == op::FLUSH && frame == as_rxe();
        let intact = packet.rxe_icrc || frame == built;
        (packet, intact)
    }
}

/// Where the IP header starts, and whether it is IPv4's.
pub fn find_ip(frame: &[u8]) -> Option<(usize, bool)> {
    match frame.get(12..18)? {
        [0x08, 0x00, ..] => Some((14, true)),
        [0x86, 0xdd, ..] => Some((14, false)),
        [0x81, 0x00, _, _, 0x08, 0x00] => Some((18, true)),
        [0x81, 0x00, _, _, 0x86, 0xdd] => Some((18, false)),
        _ => None,
    }
}

/// The Internet checksum, which is 0 for bytes that include a right one.
pub fn ip_checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u32::from(pair[0]) * 256 + u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = bytes.chunks(2).map(word).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !(sum + (sum >> 16)) as u16
}

/// What Ethernet's CRC-32 makes of each byte, worked out a bit at a time.
static CRC: [u32; 256] = {
    let (mut table, mut step) = ([0; 256], 0);
    while step < 256 * 8 {
        let byte = step / 8;
        let crc = if step % 8 == 0 {
            byte as u32
        } else {
            table[byte]
        };
        table[byte] = (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
        step += 1;
    }
    table
};

/// Repairs the IPv4 checksum and the ICRC of a frame, if it is long enough to have them.
pub fn seal(frame: &mut [u8]) {
    seal_with(frame, &[]);
}

fn seal_with(frame: &mut [u8], more: &[u8]) {
    let Some((ip, ipv4)) = find_ip(frame) else {
        return;
    };
    let udp = if ipv4 { 20 } else { 40 };
    let Some((packet, icrc)) = frame[ip..].split_last_chunk_mut() else {
        return;
    };
    if packet.len() < udp + 8 {
        return;
    }
    let mut covered = [&[0xff; 8][..], packet, more].concat();
    if ipv4 {
        packet[10..12].fill(0);
        let sum = ip_checksum(&packet[..20]);
        packet[10..12].copy_from_slice(&sum.to_be_bytes());
    } else {
        covered[8] |= 0x0f;
    }
    let changing = if ipv4 { [1, 8, 10, 11] } else { [1, 2, 3, 7] };
    for at in changing.into_iter().chain([udp + 6, udp + 7, udp + 12]) {
        if let Some(byte) = covered.get_mut(8 + at) {
            *byte = 0xff;
        }
    }
    let mut crc = u32::MAX;
    for byte in covered {
        crc = (crc >> 8) ^ CRC[(crc as u8 ^ byte) as usize];
    }
    *icrc = (!crc).to_le_bytes();
}
