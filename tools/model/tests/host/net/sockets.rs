// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's sockets, for an adapter whose clock runs far ahead of the host's.
//!
//! The host delays an acknowledgement by 40 ms or more. A test lets half a minute pass meanwhile,
//! and the adapter would take its peer for lost. So these sockets wait for the acknowledgement.

use libc::iovec;
use rnic_model::transport::iwarp::network::{Ends, HostNetwork, Network, Readiness, Socket};
use std::{
    cell::Cell,
    io,
    net::SocketAddr,
    os::fd::BorrowedFd,
    thread,
    time::{Duration, Instant},
};

/// More than this stays unacknowledged only because the peer does not read.
const DELAYED_BYTES: usize = 16 << 10;
/// In real time. Linux delays for 200 ms at most.
const TIMEOUT: Duration = Duration::from_millis(500);

pub struct AwaitsAcks(pub HostNetwork);

struct Wrapped {
    inner: Box<dyn Socket>,
    /// There was a write since the last wait.
    written: Cell<bool>,
}

fn wrap(inner: Box<dyn Socket>) -> Box<dyn Socket> {
    let written = Cell::new(false);
    Box::new(Wrapped { inner, written })
}

impl Network for AwaitsAcks {
    fn listen(&mut self, local: SocketAddr, tos: u8) -> io::Result<Box<dyn Socket>> {
        self.0.listen(local, tos).map(wrap)
    }

    fn connect(&mut self, ends: Ends, tos: u8) -> io::Result<Box<dyn Socket>> {
        self.0.connect(ends, tos).map(wrap)
    }

    fn poll(&mut self, changed: &mut dyn FnMut(usize, Readiness)) {
        self.0.poll(changed);
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.fd()
    }
}

impl Socket for Wrapped {
    fn unacknowledged(&self) -> usize {
        let (written, start) = (self.written.take(), Instant::now());
        loop {
            match self.inner.unacknowledged() {
                1..=DELAYED_BYTES if written && start.elapsed() < TIMEOUT => {
                    thread::sleep(Duration::from_millis(1));
                }
                count => return count,
            }
        }
    }

    unsafe fn write(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        self.written.set(true);
        // SAFETY: The caller's promises are the same.
        unsafe { self.inner.write(pieces) }
    }

    unsafe fn read(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        // SAFETY: The caller's promises are the same.
        unsafe { self.inner.read(pieces) }
    }

    fn watch(&mut self, token: usize) -> io::Result<()> {
        self.inner.watch(token)
    }

    fn accept(&mut self) -> io::Result<Box<dyn Socket>> {
        self.inner.accept().map(wrap)
    }

    fn ends(&self) -> io::Result<Ends> {
        self.inner.ends()
    }

    fn mss(&self) -> usize {
        self.inner.mss()
    }

    fn shutdown(&mut self) {
        self.inner.shutdown();
    }

    fn reset_on_drop(&mut self) {
        self.inner.reset_on_drop();
    }
}
