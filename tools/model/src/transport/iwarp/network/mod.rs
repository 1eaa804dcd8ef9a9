// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the TCP transport needs of a network: the host's, or a simulated one.

mod host;

pub use host::HostNetwork;

use libc::iovec;
use std::{io, net::SocketAddr, os::fd::BorrowedFd};

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    pub fn new(local: impl Into<SocketAddr>, remote: impl Into<SocketAddr>) -> Self {
        let (local, remote) = (local.into(), remote.into());
        Self { local, remote }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Readiness {
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed or reset. There may still be data to read.
    pub hung_up: bool,
    /// It was no orderly close.
    pub broken: bool,
}

pub trait Network: Send {
    fn listen(&mut self, local: SocketAddr, tos: u8) -> io::Result<Box<dyn Socket>>;

    /// The local port may be 0. The socket becomes writable when the attempt has an outcome.
    fn connect(&mut self, ends: Ends, tos: u8) -> io::Result<Box<dyn Socket>>;

    /// Names by their tokens the sockets that have become ready. It does not wait.
    fn poll(&mut self, changed: &mut dyn FnMut(usize, Readiness));

    /// Readable when [`poll`](Self::poll) has something. It stays the same for good.
    fn fd(&self) -> Option<BorrowedFd<'_>>;
}

/// No call blocks, and dropping it closes it.
pub trait Socket: Send {
    fn watch(&mut self, token: usize) -> io::Result<()>;

    fn accept(&mut self) -> io::Result<Box<dyn Socket>>;

    /// Or why the connection could not be made.
    fn ends(&self) -> io::Result<Ends>;

    fn mss(&self) -> usize;

    /// Returns 0 once the peer has closed. A short read has emptied the socket.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that may be written. It may be changing meanwhile.
    unsafe fn read(&mut self, pieces: &[iovec]) -> io::Result<usize>;

    /// A short write has filled the socket.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that may be read. It may be changing meanwhile.
    unsafe fn write(&mut self, pieces: &[iovec]) -> io::Result<usize>;

    /// The bytes written that the peer's TCP has yet to acknowledge.
    fn unacknowledged(&self) -> usize;

    /// Closes the sending half. If the connection is broken, the next read says so.
    fn shutdown(&mut self);

    /// Makes dropping the socket reset its connection, rather than close it in order.
    fn reset_on_drop(&mut self);
}
