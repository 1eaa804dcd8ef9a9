// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding a UDP header in a frame, and the Internet checksum.

pub const ETHERNET_HEADER: usize = 14;
pub const IPV4_HEADER: usize = 20;
pub const IPV6_HEADER: usize = 40;
pub const UDP_HEADER: usize = 8;
pub const ROCE_PORT: u16 = 4791;

const UDP: u8 = libc::IPPROTO_UDP as u8;

/// The big-endian field at `offset`.
pub fn word(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Where a frame's headers begin. Each lies wholly inside the frame.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub ip: usize,
    pub udp: usize,
    pub ipv6: bool,
    /// There are no IP options or extension headers, and this is no fragment.
    pub plain: bool,
}

impl Layout {
    /// Looks past VLAN tags, options and extension headers. Of fragments, only the first has one.
    pub fn of(frame: &[u8]) -> Option<Self> {
        let mut ip = ETHERNET_HEADER;
        let layout = loop {
            match word(frame, ip - 2)?.into() {
                libc::ETH_P_8021Q | libc::ETH_P_8021AD => ip += 4,
                libc::ETH_P_IP => break Self::ipv4(frame, ip)?,
                libc::ETH_P_IPV6 => break Self::ipv6(frame, ip)?,
                _ => return None,
            }
        };
        (layout.payload() <= frame.len()).then_some(layout)
    }

    fn ipv4(frame: &[u8], ip: usize) -> Option<Self> {
        let header: &[u8; IPV4_HEADER] = frame[ip..].first_chunk()?;
        let (length, fragment) = (usize::from(header[0] & 0xf) * 4, word(header, 6)?);
        let (more, offset) = (fragment & 0x2000 != 0, fragment & 0x1fff);
        (header[9] == UDP && length >= IPV4_HEADER && offset == 0).then_some(Self {
            ip,
            udp: ip + length,
            ipv6: false,
            plain: length == IPV4_HEADER && !more,
        })
    }

    fn ipv6(frame: &[u8], ip: usize) -> Option<Self> {
        let (mut next, mut udp) = (*frame.get(ip + 6)?, ip + IPV6_HEADER);
        while next != UDP {
            let header: &[u8; 8] = frame.get(udp..)?.first_chunk()?;
            udp += match next.into() {
                libc::IPPROTO_HOPOPTS | libc::IPPROTO_ROUTING | libc::IPPROTO_DSTOPTS => {
                    (usize::from(header[1]) + 1) * 8
                }
                libc::IPPROTO_FRAGMENT if word(header, 2)? >> 3 == 0 => header.len(),
                _ => return None,
            };
            next = header[0];
        }
        Some(Self {
            ip,
            udp,
            ipv6: true,
            plain: udp == ip + IPV6_HEADER,
        })
    }

    pub fn payload(self) -> usize {
        self.udp + UDP_HEADER
    }

    pub fn is_roce(self, frame: &[u8]) -> bool {
        word(frame, self.udp + 2) == Some(ROCE_PORT)
    }
}

/// The ones' complement sum of RFC 1071, with `initial` added.
pub fn sum(initial: u16, bytes: &[u8]) -> u16 {
    let words = bytes.chunks_exact(2);
    let odd = words
        .remainder()
        .first()
        .map_or(0, |&last| u64::from(last) << 8);
    let words = words.map(|pair| u64::from(u16::from_be_bytes([pair[0], pair[1]])));
    let mut sum = u64::from(initial) + odd + words.sum::<u64>();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}
