// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A tap's offloads: UDP segmentation in both directions, and checksums that are left to finish.
//!
//! A super-frame is one set of headers and the payloads of several datagrams. The kernel cuts it
//! into pieces of one size, but for a shorter last one, and counts the IPv4 ID up from the first.

use super::udp::{sum, word, Layout, IPV6_HEADER, UDP_HEADER};
use std::{io::IoSlice, iter::Peekable};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The oldest kernels with the offload take this many datagrams at once.
const MAX_SEGMENTS: usize = 64;
/// The longest headers of a super-frame. It leaves room for VLAN tags and IP options.
const MAX_HEADERS: usize = 256;
const UDP_CHECKSUM: usize = 6;

const NEEDS_CSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_UDP_L4: u8 = 5;

/// `struct virtio_net_hdr`, which precedes each frame on the tap.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct VnetHeader {
    flags: u8,
    gso_type: u8,
    hdr_len: u16,
    gso_size: u16,
    csum_start: u16,
    csum_offset: u16,
}

fn put(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..][..2].copy_from_slice(&value.to_be_bytes());
}

/// The headers of a run's first datagram, from which those of the others follow.
struct Template {
    bytes: [u8; MAX_HEADERS],
    at: Layout,
}

impl Template {
    fn of(frame: &[u8]) -> Option<Self> {
        let (at, mut bytes) = (Layout::of(frame)?, [0; MAX_HEADERS]);
        (bytes.get_mut(..at.payload())?).copy_from_slice(&frame[..at.payload()]);
        Some(Self { bytes, at })
    }

    /// Writes the headers of datagram number `index`, with a UDP checksum of zero.
    fn write(&self, headers: &mut [u8], index: usize, payload: usize) {
        let Layout { ip, udp, ipv6, .. } = self.at;
        let size = self.at.payload();
        headers[..size].copy_from_slice(&self.bytes[..size]);
        if ipv6 {
            put(headers, ip + 4, (size + payload - ip - IPV6_HEADER) as u16);
        } else {
            let id = u16::from_be_bytes([headers[ip + 4], headers[ip + 5]]);
            put(headers, ip + 2, (size + payload - ip) as u16);
            put(headers, ip + 4, id.wrapping_add(index as u16));
            put(headers, ip + 10, 0);
            put(headers, ip + 10, !sum(0, &headers[ip..udp]));
        }
        put(headers, udp + 4, (UDP_HEADER + payload) as u16);
        put(headers, udp + UDP_CHECKSUM, 0);
    }

    /// Whether segmentation would give exactly these headers to datagram number `index`.
    fn predicts(&self, frame: &[u8], index: usize) -> bool {
        let (size, mut headers) = (self.at.payload(), [0; MAX_HEADERS]);
        frame.len() > size && {
            self.write(&mut headers, index, frame.len() - size);
            headers[..size] == frame[..size]
        }
    }

    /// Puts the sum of the pseudo-header in the UDP checksum's place, as an offload expects.
    fn begin_checksum(&self, headers: &mut [u8]) {
        let Layout { ip, udp, ipv6, .. } = self.at;
        let addresses = if ipv6 { 8..40 } else { 12..20 };
        let addresses = sum(libc::IPPROTO_UDP as u16, &headers[ip..][addresses]);
        put(
            headers,
            udp + UDP_CHECKSUM,
            sum(addresses, &headers[udp + 4..][..2]),
        );
    }
}

/// Completes a checksum that covers all from `start` on, and lies `offset` bytes after that.
fn finish_checksum(frame: &mut [u8], start: usize, offset: usize) -> Option<()> {
    word(frame, start + offset)?;
    let checksum = !sum(0, &frame[start..]);
    // To UDP a zero means that there is none.
    put(
        frame,
        start + offset,
        if checksum == 0 { !0 } else { checksum },
    );
    Some(())
}

/// Has `write` send the next of the `frames`, as a super-frame with those after it if `batch`
/// allows and they are RoCE packets that segmentation restores. Returns `None` if there is none.
pub fn coalesce<'a, T>(
    frames: &mut Peekable<impl Iterator<Item = &'a [u8]>>,
    batch: bool,
    write: impl FnOnce(&[IoSlice<'_>]) -> T,
) -> Option<T> {
    let first = frames.next()?;
    let (mut vnet, mut headers) = (VnetHeader::default(), [0; MAX_HEADERS]);
    let mut pieces = [IoSlice::new(first); 2 + MAX_SEGMENTS];
    let mut used = 2;
    let template = (batch && frames.peek().is_some()).then(|| Template::of(first));
    let fits = |own: &Template| own.at.plain && own.at.is_roce(first) && own.predicts(first, 0);
    if let Some(template) = template.flatten().filter(fits) {
        let (at, size) = (template.at, template.at.payload());
        let segment = first.len() - size;
        let most = MAX_SEGMENTS.min((usize::from(u16::MAX) - size) / segment);
        let (mut count, mut total) = (1, segment);
        pieces[2] = IoSlice::new(&first[size..]);
        while count < most && total == count * segment {
            let follows =
                |next: &&[u8]| next.len() <= first.len() && template.predicts(next, count);
            let Some(next) = frames.next_if(follows) else {
                break;
            };
            pieces[2 + count] = IoSlice::new(&next[size..]);
            (count, total) = (count + 1, total + next.len() - size);
        }
        if count > 1 {
            template.write(&mut headers, 0, total);
            template.begin_checksum(&mut headers);
            vnet = VnetHeader {
                flags: NEEDS_CSUM,
                gso_type: GSO_UDP_L4,
                hdr_len: size as u16,
                gso_size: segment as u16,
                csum_start: at.udp as u16,
                csum_offset: UDP_CHECKSUM as u16,
            };
            pieces[1] = IoSlice::new(&headers[..size]);
            used += count;
        }
    }
    pieces[0] = IoSlice::new(vnet.as_bytes());
    Some(write(&pieces[..used]))
}

/// Shows `claim` each real frame of what the tap has given, and passes the others to `guest` with
/// finished checksums. It drops, and returns `None` for, what the tap was not asked to give.
///
/// A datagram's headers are written over the end of the one before it.
pub fn split(
    vnet: VnetHeader,
    frame: &mut [u8],
    claim: &mut impl FnMut(&[u8]) -> bool,
    guest: &mut impl FnMut(&[u8]),
) -> Option<()> {
    match (vnet.gso_type, usize::from(vnet.gso_size)) {
        (GSO_NONE, _) => {
            if vnet.flags & NEEDS_CSUM != 0 {
                finish_checksum(frame, vnet.csum_start.into(), vnet.csum_offset.into())?;
            }
            if !claim(frame) {
                guest(frame);
            }
        }
        (GSO_UDP_L4, segment @ 1..) => {
            let template = Template::of(frame)?;
            let (size, length) = (template.at.payload(), frame.len());
            for (index, start) in (0..length - size).step_by(segment).enumerate() {
                let datagram = &mut frame[start..length.min(start + size + segment)];
                template.write(datagram, index, datagram.len() - size);
                if !claim(datagram) {
                    template.begin_checksum(datagram);
                    finish_checksum(datagram, template.at.udp, UDP_CHECKSUM)?;
                    guest(datagram);
                }
            }
        }
        _ => return None,
    }
    Some(())
}
