// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One side of a test, and its channel to the other.

use crate::{
    verbs::Remote,
    wait::{readable, TIMEOUT},
};
use std::{
    env,
    io::{self, Read, Write},
    net::{IpAddr, TcpListener, TcpStream},
    ops::Deref,
    os::fd::{AsRawFd, RawFd},
    time::Duration,
};

/// What carries a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Both ends are on one adapter. A request completes after placement.
    Local,
    /// A SEND or WRITE may complete before the peer has seen it.
    Tcp,
    /// RoCE between two adapters. A reliable request completes after placement.
    Ethernet,
}

/// Messages between two processes.
pub struct Channel(TcpStream);

impl Channel {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(2 * TIMEOUT))?;
        stream.set_write_timeout(Some(2 * TIMEOUT))?;
        Ok(Self(stream))
    }

    /// Both ends of a channel, to be shared with a child.
    pub fn pair() -> io::Result<(Self, Self)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let near = TcpStream::connect(listener.local_addr()?)?;
        Ok((Self::new(near)?, Self::new(listener.accept()?.0)?))
    }

    pub(super) fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Sends as much of `message` as fits a 16-bit length.
    pub(super) fn send_bytes(&self, message: &[u8]) -> io::Result<()> {
        let length = u16::try_from(message.len()).unwrap_or(u16::MAX);
        (&self.0).write_all(&[&length.to_be_bytes(), &message[..length.into()]].concat())
    }

    pub(super) fn receive_bytes(&self) -> io::Result<Vec<u8>> {
        let mut length = [0; 2];
        (&self.0).read_exact(&mut length)?;
        let mut message = vec![0; u16::from_be_bytes(length).into()];
        (&self.0).read_exact(&mut message)?;
        Ok(message)
    }

    #[track_caller]
    pub fn send<const N: usize>(&self, words: [u64; N]) {
        self.send_bytes(words.map(u64::to_be_bytes).as_flattened())
            .expect("the other side has gone");
    }

    #[track_caller]
    pub fn recv<const N: usize>(&self) -> [u64; N] {
        let mut words = [[0; 8]; N];
        let message = self.receive_bytes().expect("the other side has gone");
        assert_eq!(message.len(), 8 * N, "the sides are out of step");
        words.as_flattened_mut().copy_from_slice(&message);
        words.map(u64::from_be_bytes)
    }

    /// Whether there is a message to receive, or the other side has gone.
    pub fn has_message(&self) -> bool {
        readable([self.fd()], Duration::ZERO) == [true]
    }

    /// Gives the other side `words` in return for its own.
    #[track_caller]
    pub fn swap<const N: usize>(&self, words: [u64; N]) -> [u64; N] {
        self.send(words);
        self.recv()
    }

    /// Waits until the other side has called this too.
    #[track_caller]
    pub fn sync(&self) {
        self.swap([]);
    }

    #[track_caller]
    pub fn send_remote(&self, remote: Remote) {
        self.send([remote.address, remote.key.into()]);
    }

    #[track_caller]
    pub fn recv_remote(&self) -> Remote {
        let [address, key] = self.recv();
        let key = key as u32;
        Remote { address, key }
    }
}

/// What a test knows of its own place.
pub struct Side {
    /// The active side connects and, in most tests, makes the requests.
    pub active: bool,
    pub link: Link,
    pub(super) channel: Channel,
}

/// Every node's address, from the lab's environment.
pub(super) fn addresses(ipv6: bool) -> io::Result<Vec<IpAddr>> {
    let name = if ipv6 { "RNIC_PEERS6" } else { "RNIC_PEERS" };
    let list = env::var(name).unwrap_or_default();
    let parsed: Result<Vec<_>, _> = list.split_whitespace().map(str::parse).collect();
    parsed
        .ok()
        .filter(|addresses| matches!(addresses.len(), 1 | 2))
        .ok_or_else(|| {
            io::Error::other(format!(
                "{name} must list one or two addresses, as it does under rnic-lab"
            ))
        })
}

impl Side {
    /// The RDMA address of the passive side.
    pub fn passive_address(&self, ipv6: bool) -> io::Result<IpAddr> {
        addresses(ipv6).map(|all| all[all.len() - 1])
    }

    /// The RDMA address of the active side.
    pub fn active_address(&self, ipv6: bool) -> io::Result<IpAddr> {
        addresses(ipv6).map(|all| all[0])
    }
}

impl Deref for Side {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}
