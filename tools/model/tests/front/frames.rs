// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ethernet frames, built with no help from the model, and QEMU's stream of them.

use std::{
    io::{Read as _, Write as _},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

pub const ROCE: u16 = 4791;

fn checksum(pieces: &[&[u8]]) -> [u8; 2] {
    let bytes = pieces.concat();
    let word = |pair: &[u8]| (u32::from(pair[0]) << 8) | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = bytes
        .chunks(2)
        .map(word)
        .fold(0, |sum, word| (sum + word) % 0xffff);
    (!(sum as u16)).to_be_bytes()
}

/// A UDP datagram, whose payload follows from its `id` and `size`.
#[derive(Clone, Copy, Debug)]
pub struct Datagram {
    pub ipv6: bool,
    pub vlan: bool,
    pub id: u16,
    pub ttl: u8,
    pub port: u16,
    pub size: usize,
    pub checksum: bool,
}

impl Datagram {
    pub const fn new(id: u16, port: u16, size: usize) -> Self {
        Self {
            ipv6: false,
            vlan: false,
            id,
            ttl: 64,
            port,
            size,
            checksum: false,
        }
    }

    pub fn frame(self) -> Vec<u8> {
        let mut payload = vec![0; self.size];
        fastrand::Rng::with_seed(self.id.into()).fill(&mut payload);
        let length = (8 + self.size as u16).to_be_bytes();
        let mut udp = [[0xc0, 1], self.port.to_be_bytes(), length, [0; 2]];
        let (kind, ip, addresses);
        if self.ipv6 {
            let prefix = [0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
            addresses = [&prefix[..], &[1], &prefix, &[2]].concat();
            (kind, ip) = (
                [0x86, 0xdd],
                vec![[0x60, 0], [0; 2], length, [17, self.ttl]],
            );
        } else {
            addresses = vec![192, 0, 2, 1, 192, 0, 2, 2];
            let total = (28 + self.size as u16).to_be_bytes();
            let mut words = vec![
                [0x45, 0],
                total,
                self.id.to_be_bytes(),
                [0x40, 0],
                [self.ttl, 17],
            ];
            words.push(checksum(&[words.as_flattened(), &addresses]));
            (kind, ip) = ([8, 0], words);
        }
        if self.checksum {
            udp[3] = checksum(&[&addresses, &[0, 17], &length, udp.as_flattened(), &payload]);
        }
        let macs = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];
        let tag: &[u8] = if self.vlan { &[0x81, 0, 0, 7] } else { &[] };
        let (ip, udp) = (ip.as_flattened(), udp.as_flattened());
        [&macs, tag, &kind, ip, &addresses, udp, &payload].concat()
    }
}

/// A frame of a protocol for experiments.
pub fn plain(mark: u8, length: usize) -> Vec<u8> {
    let mut frame = vec![mark; length];
    frame[..14].copy_from_slice(&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5]);
    frame
}

pub fn framed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

/// QEMU's end of a `-netdev stream`.
pub struct Peer(pub UnixStream);

impl Peer {
    pub fn new(socket: UnixStream) -> Self {
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        socket
            .set_write_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        Self(socket)
    }

    pub fn connect(path: impl AsRef<Path>) -> Self {
        Self::new(UnixStream::connect(path).unwrap())
    }

    pub fn send(&self, frame: &[u8]) {
        (&self.0).write_all(&framed(frame)).unwrap();
    }

    pub fn receive(&self) -> Vec<u8> {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        (&self.0).read_exact(&mut frame).unwrap();
        frame
    }

    /// Whether there is something to read, or the stream has ended.
    pub fn is_readable(&self) -> bool {
        is_readable(std::os::fd::AsFd::as_fd(&self.0))
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_readable() && !matches!((&self.0).read(&mut [0]), Ok(1))
    }
}

pub fn is_readable(fd: std::os::fd::BorrowedFd<'_>) -> bool {
    use nix::poll::{poll, PollFd, PollFlags};
    poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], 0u8) == Ok(1)
}
