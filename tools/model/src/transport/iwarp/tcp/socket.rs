// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A socket, and what is known of its readiness, since the network reports only changes.

use super::{
    super::network::{self, Readiness},
    slow::{Budget, Slow},
};
use crate::{impairments::Impairments, QpId, Result};
use libc::iovec;
use rnic_wr::status::Status;
use std::{
    io::{self, ErrorKind},
    time::Instant,
};
use vm_memory::VolatileSlice;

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

/// # Safety
///
/// The piece must be memory that may be accessed as the slice will be.
unsafe fn slice(piece: &iovec) -> VolatileSlice<'_> {
    // SAFETY: The caller promises it.
    unsafe { VolatileSlice::new(piece.iov_base.cast(), piece.iov_len) }
}

pub struct Socket {
    pub inner: Box<dyn network::Socket>,
    pub is: Readiness,
    /// While the network is bad, all bytes pass through this.
    slow: Option<Box<Slow>>,
}

impl Socket {
    pub fn new(inner: Box<dyn network::Socket>) -> Self {
        let is = Readiness::default();
        Self {
            inner,
            is,
            slow: None,
        }
    }

    pub fn note(&mut self, now: Readiness) {
        let is = self
            .slow
            .as_mut()
            .map_or(&mut self.is, |slow| &mut slow.real);
        is.readable |= now.readable;
        is.writable |= now.writable;
        is.hung_up |= now.hung_up;
        is.broken |= now.broken;
    }

    #[inline]
    pub fn is_slow(&self) -> bool {
        self.slow.is_some()
    }

    /// Moves the bytes that a bad network holds, and says when that is next to be done.
    #[cold]
    pub fn pump(
        &mut self,
        wire: &mut Impairments,
        budget: &Budget,
        qp: QpId,
        now: Instant,
    ) -> Option<Instant> {
        if self.slow.is_none() {
            // A connection that has been reset has no peer, and nothing to delay.
            let peer = self.inner.ends().ok()?.remote.ip().to_canonical();
            self.slow = Some(Box::new(Slow::new(self.is, peer, budget)));
        }
        let slow = self.slow.as_mut()?;
        let next = slow.pump(&mut *self.inner, wire, qp, now);
        self.is = slow.readiness();
        if let Some(slow) = self.slow.take_if(|slow| slow.is_over()) {
            self.is = slow.real;
        }
        next
    }

    /// The bytes written that have not left this process.
    pub fn held(&self) -> usize {
        self.slow.as_ref().map_or(0, |slow| slow.unsent())
    }

    pub fn unacknowledged(&self) -> usize {
        self.inner.unacknowledged() + self.held()
    }

    pub fn shutdown(&mut self) {
        match &mut self.slow {
            Some(slow) => slow.shutdown(),
            None => self.inner.shutdown(),
        }
    }

    /// `None` means that there is nothing yet, and 0 that the peer has closed.
    ///
    /// # Safety
    ///
    /// The pieces must be memory that may be written.
    pub unsafe fn read_pieces(&mut self, pieces: &[iovec]) -> io::Result<Option<usize>> {
        let count = unless_blocked(match &mut self.slow {
            // SAFETY: The caller vouches for the pieces.
            None => unsafe { self.inner.read(pieces) },
            // SAFETY: The same.
            Some(slow) => slow.read(pieces.iter().map(|piece| unsafe { slice(piece) })),
        })?;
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
        let count = unless_blocked(match &mut self.slow {
            // SAFETY: The caller vouches for the pieces.
            None => unsafe { self.inner.write(pieces) },
            // SAFETY: The same.
            Some(slow) => slow.write(pieces.iter().map(|piece| unsafe { slice(piece) })),
        })?;
        let count = count.unwrap_or(0);
        self.is.writable = count == total(pieces);
        Ok(count)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: `bytes` can be read.
        unsafe { self.write_pieces(&[piece(bytes)]) }
    }

    /// Sends a connection's first bytes, for which there is always room.
    pub fn write_first(&mut self, bytes: &[u8]) -> Result {
        self.slow
            .iter_mut()
            .for_each(|slow| slow.allow(bytes.len()));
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
