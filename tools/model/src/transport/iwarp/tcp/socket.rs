// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A socket, and what is known of its readiness, since the network reports only changes.

use super::super::network::{self, Readiness};
use crate::Result;
use libc::iovec;
use rnic_wr::status::Status;
use std::io::{self, ErrorKind};

/// The most pieces in one system call.
pub const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;

/// What the guest is told of a failure to listen or to connect.
pub fn status(error: io::Error) -> Status {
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

pub fn piece(bytes: *const [u8]) -> iovec {
    iovec {
        iov_base: bytes.cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

pub fn total(pieces: &[iovec]) -> usize {
    pieces.iter().map(|piece| piece.iov_len).sum()
}

pub struct Socket {
    pub inner: Box<dyn network::Socket>,
    pub is: Readiness,
}

impl Socket {
    pub fn new(inner: Box<dyn network::Socket>) -> Self {
        let is = Readiness::default();
        Self { inner, is }
    }

    pub fn note(&mut self, now: Readiness) {
        self.is.readable |= now.readable;
        self.is.writable |= now.writable;
        self.is.hung_up |= now.hung_up;
        self.is.broken |= now.broken;
    }

    /// `None` means that there is nothing yet, and 0 that the peer has closed.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that may be written.
    pub unsafe fn read_pieces(&mut self, pieces: &[iovec]) -> io::Result<Option<usize>> {
        // SAFETY: The caller vouches for the pieces.
        let count = unless_blocked(unsafe { self.inner.read(pieces) })?;
        // A short read has emptied the socket, but its end is yet to be seen.
        self.is.readable = count.is_some_and(|count| self.is.hung_up || count == total(pieces));
        Ok(count)
    }

    pub fn read(&mut self, bytes: &mut [u8]) -> io::Result<Option<usize>> {
        // SAFETY: `bytes` is ours to write.
        unsafe { self.read_pieces(&[piece(&raw mut *bytes)]) }
    }

    /// Returns how many bytes the socket took.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that may be read.
    pub unsafe fn write_pieces(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        // SAFETY: The caller vouches for the pieces.
        let count = unless_blocked(unsafe { self.inner.write(pieces) })?.unwrap_or(0);
        self.is.writable = count == total(pieces);
        Ok(count)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: `bytes` can be read.
        unsafe { self.write_pieces(&[piece(bytes)]) }
    }

    /// Sends a connection's first bytes, for which there is always room.
    pub fn write_first(&mut self, bytes: &[u8]) -> Result {
        let count = self.write(bytes).map_err(status)?;
        (count == bytes.len()).then_some(()).ok_or(Status::NO_BUFS)
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
