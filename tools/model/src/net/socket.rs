// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's TCP sockets. None of them blocks.

use super::timing;
use crate::engine::link::Ends;
use libc::iovec;
use rnic_wr::status::Status;
use socket2::{Domain, TcpKeepalive, Type};
use std::{
    io::{self, ErrorKind},
    net::{Shutdown, SocketAddr},
    os::fd::{AsRawFd, RawFd},
    time::Duration,
};

/// The most pieces in one system call.
pub const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;
/// The host's queue only has to last until the next poll. The guest's backlog is the engine's.
const HOST_BACKLOG: i32 = 4096;
const KEEPALIVE_PROBES: u32 = 5;

/// Lets the process have as many descriptors as it may ask for, since each connection takes one.
pub fn raise_descriptor_limit() {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: Both calls get a valid `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// What the guest is told of a failure to listen or to connect.
pub fn status(error: &io::Error) -> Status {
    match error.raw_os_error().unwrap_or(libc::ECONNRESET) {
        libc::EADDRINUSE => Status::ADDR_IN_USE,
        libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT | libc::EINVAL => Status::ADDR_NOT_AVAIL,
        libc::EACCES | libc::EPERM => Status::INSUFFICIENT_PRIVILEGES,
        libc::ECONNREFUSED => Status::CONN_REFUSED,
        libc::ECONNRESET | libc::EPIPE => Status::CONN_RESET,
        libc::ETIMEDOUT => Status::CONN_TIMEDOUT,
        libc::ENETDOWN => Status::NET_DOWN,
        libc::ENETUNREACH => Status::NET_UNREACHABLE,
        libc::EHOSTUNREACH | libc::EHOSTDOWN => Status::HOST_UNREACHABLE,
        libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM | libc::ENOSPC => {
            Status::NO_BUFS
        }
        _ => Status::CONN_ABORTED,
    }
}

pub fn piece(bytes: &[u8]) -> iovec {
    iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

pub fn piece_mut(bytes: &mut [u8]) -> iovec {
    iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    }
}

pub fn total(pieces: &[iovec]) -> usize {
    pieces.iter().map(|piece| piece.iov_len).sum()
}

/// A socket, and what is known of its readiness, since the poller reports only changes.
pub struct Socket {
    inner: socket2::Socket,
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed or reset. There may still be data to read.
    pub hung_up: bool,
    /// It was no orderly close.
    pub broken: bool,
}

impl Socket {
    fn new(inner: socket2::Socket, ready: bool) -> Self {
        Self {
            inner,
            readable: ready,
            writable: ready,
            hung_up: false,
            broken: false,
        }
    }

    /// Accepted sockets inherit these options.
    fn bind(local: SocketAddr, tos: u8) -> io::Result<socket2::Socket> {
        let domain = Domain::for_address(local);
        let socket = socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)?;
        // The guest chooses ports without knowing which are in TIME-WAIT here.
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        let pause = timing::SILENCE / (KEEPALIVE_PROBES + 1);
        let keepalive = TcpKeepalive::new().with_time(pause).with_interval(pause);
        socket.set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_PROBES))?;
        if local.is_ipv6() {
            // Unlike IPv4, IPv6 does not count a local route as having the address.
            socket.set_freebind_v6(true)?;
            socket.set_tclass_v6(tos.into())?;
        } else {
            socket.set_tos_v4(tos.into())?;
        }
        socket.bind(&local.into())?;
        Ok(socket)
    }

    pub fn listen(local: SocketAddr, tos: u8) -> io::Result<Self> {
        let socket = Self::bind(local, tos)?;
        socket.listen(HOST_BACKLOG)?;
        Ok(Self::new(socket, false))
    }

    /// The socket becomes writable when the attempt has an outcome.
    pub fn connect(ends: Ends, tos: u8) -> io::Result<Self> {
        let socket = Self::bind(ends.local, tos)?;
        match socket.connect(&ends.remote.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(Self::new(socket, false)),
        }
    }

    /// The outcome of [`Self::connect`].
    pub fn connected(&self) -> io::Result<Ends> {
        match self.inner.take_error()? {
            Some(error) => Err(error),
            None => self.ends(),
        }
    }

    pub fn accept(&self) -> io::Result<Self> {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        Ok(Self::new(self.inner.accept4(flags)?.0, true))
    }

    pub fn ends(&self) -> io::Result<Ends> {
        let ip = |address: socket2::SockAddr| address.as_socket().ok_or(ErrorKind::InvalidData);
        Ok(Ends {
            local: ip(self.inner.local_addr()?)?,
            remote: ip(self.inner.peer_addr()?)?,
        })
    }

    pub fn fd(&self) -> RawFd {
        self.inner.as_raw_fd()
    }

    pub fn mss(&self) -> usize {
        self.inner.tcp_mss().unwrap_or(0) as usize
    }

    /// Gives up on a peer that acknowledges nothing, or keeps its window shut, for this long.
    pub fn set_patience(&self, limit: Duration) {
        // Without the option, the host's own and longer limit applies.
        let _ = self.inner.set_tcp_user_timeout(Some(limit));
    }

    /// Reads into memory that may change meanwhile. `None` means that there is nothing yet, and 0
    /// that the peer has closed.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that may be written.
    pub unsafe fn read_pieces(&mut self, pieces: &[iovec]) -> io::Result<Option<usize>> {
        // SAFETY: The message is valid, and the caller vouches for its pieces.
        let count = outcome(unsafe { libc::recvmsg(self.fd(), &mut message(pieces), 0) })?;
        // A short read has emptied the socket, but its end is yet to be seen.
        self.readable = count.is_some_and(|count| self.hung_up || count == total(pieces));
        Ok(count)
    }

    /// As [`Self::read_pieces`].
    pub fn read(&mut self, bytes: &mut [u8]) -> io::Result<Option<usize>> {
        // SAFETY: `bytes` is ours to write.
        unsafe { self.read_pieces(&[piece_mut(bytes)]) }
    }

    /// Returns how many bytes the socket took.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that the peer may see.
    pub unsafe fn write_pieces(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        // SAFETY: The message is valid, and the caller vouches for its pieces.
        let sent = unsafe { libc::sendmsg(self.fd(), &message(pieces), libc::MSG_NOSIGNAL) };
        let count = outcome(sent)?.unwrap_or(0);
        self.writable = count == total(pieces);
        Ok(count)
    }

    /// As [`Self::write_pieces`].
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: `bytes` is what the caller wants the peer to see.
        unsafe { self.write_pieces(&[piece(bytes)]) }
    }

    /// Sends a connection's first bytes, for which there is always room.
    pub fn write_first(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self.write(bytes)? == bytes.len() {
            true => Ok(()),
            false => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
        }
    }

    /// Whether the peer has acknowledged all that was written.
    pub fn is_drained(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: The request stores one `int`.
        let result = unsafe { libc::ioctl(self.fd(), libc::TIOCOUTQ, &mut queued) };
        result != 0 || queued == 0
    }

    /// Closes the sending half. If the connection is broken, the next read says so.
    pub fn finish(&self) {
        let _ = self.inner.shutdown(Shutdown::Write);
    }

    /// Makes dropping the socket reset its connection, rather than close it in order.
    pub fn reset_on_drop(&self) {
        let _ = self.inner.set_linger(Some(Duration::ZERO));
    }
}

fn message(pieces: &[iovec]) -> libc::msghdr {
    // SAFETY: Zeros are a valid `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = pieces.as_ptr().cast_mut();
    message.msg_iovlen = pieces.len() as _;
    message
}

/// A call that does not block is not interrupted either.
fn outcome(result: isize) -> io::Result<Option<usize>> {
    match usize::try_from(result).map_err(|_| io::Error::last_os_error()) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
