// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's TCP sockets.

use super::{super::timing, Ends, Network, Readiness, Socket};
use crate::{table::Users, Config};
use libc::iovec;
use mio::{unix::SourceFd, Events, Interest, Poll, Registry, Token};
use nix::sys::resource::{getrlimit, setrlimit, Resource::RLIMIT_NOFILE};
use socket2::{Domain, TcpKeepalive, Type};
use std::{
    io::{self, ErrorKind},
    net::{Shutdown, SocketAddr},
    os::fd::{AsRawFd as _, BorrowedFd},
    sync::{Arc, Once},
    time::Duration,
};

/// The host's queue only has to last until the next poll. The guest's backlog is the listener's.
const HOST_BACKLOG: i32 = 4096;
const KEEPALIVE_PROBES: u32 = 5;
/// The descriptors that are kept for QEMU, for rnic-ctl and for the flash.
const SPARE_DESCRIPTORS: u64 = 96;

/// The host lets a socket's buffers grow to megabytes. That is left to so many connections at a time,
/// of those that have moved more than a little. The others get a fixed size, which Linux doubles.
const LARGE_BUFFERS: usize = 16;
const A_LITTLE: usize = 16 << 10;
const SMALL_BUFFER: usize = 64 << 10;

nix::ioctl_read_bad!(output_queue, libc::TIOCOUTQ, libc::c_int);

/// Every socket holds one of these, which counts them.
struct Shared {
    registry: Registry,
    most_sockets: usize,
    large: Users,
    warning: Once,
}

pub struct HostNetwork {
    poller: Poll,
    events: Events,
    shared: Arc<Shared>,
}

impl HostNetwork {
    pub fn new(config: &Config) -> io::Result<Self> {
        // Each connection takes a descriptor.
        let (_, limit) = getrlimit(RLIMIT_NOFILE)?;
        if !config.nets.is_empty() {
            setrlimit(RLIMIT_NOFILE, limit, limit)?;
        }
        let poller = Poll::new()?;
        let shared = Arc::new(Shared {
            registry: poller.registry().try_clone()?,
            most_sockets: (limit - SPARE_DESCRIPTORS.min(limit / 2)) as usize,
            large: Users::default(),
            warning: Once::new(),
        });
        let events = Events::with_capacity(64);
        Ok(Self {
            poller,
            events,
            shared,
        })
    }

    /// Accepted sockets inherit these options.
    fn bind(&self, local: SocketAddr, tos: u8) -> io::Result<Box<HostSocket>> {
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
        HostSocket::new(socket, &self.shared).ok_or(io::Error::from_raw_os_error(libc::EMFILE))
    }
}

impl Network for HostNetwork {
    fn listen(&mut self, local: SocketAddr, tos: u8) -> io::Result<Box<dyn Socket>> {
        let socket = self.bind(local, tos)?;
        socket.inner.listen(HOST_BACKLOG)?;
        Ok(socket)
    }

    fn connect(&mut self, ends: Ends, tos: u8) -> io::Result<Box<dyn Socket>> {
        let socket = self.bind(ends.local, tos)?;
        match socket.inner.connect(&ends.remote.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    fn poll(&mut self, changed: &mut dyn FnMut(usize, Readiness)) {
        // The only possible failure is a signal, after which the next poll finds the events.
        let _ = self.poller.poll(&mut self.events, Some(Duration::ZERO));
        for event in &self.events {
            let hung_up = event.is_read_closed() || event.is_error();
            let readiness = Readiness {
                readable: event.is_readable() || hung_up,
                writable: event.is_writable() || event.is_write_closed(),
                hung_up,
                broken: event.is_error(),
            };
            changed(event.token().0, readiness);
        }
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: The poller keeps its descriptor open for as long as it is borrowed.
        Some(unsafe { BorrowedFd::borrow_raw(self.poller.as_raw_fd()) })
    }
}

struct HostSocket {
    inner: socket2::Socket,
    shared: Arc<Shared>,
    moved: usize,
    large: Option<Users>,
}

impl HostSocket {
    /// With too few descriptors left, the socket is reset instead.
    fn new(inner: socket2::Socket, shared: &Arc<Shared>) -> Option<Box<Self>> {
        let (most, shared) = (shared.most_sockets, shared.clone());
        let mut socket = Box::new(Self {
            inner,
            shared,
            moved: 0,
            large: None,
        });
        if Arc::strong_count(&socket.shared) > most + 1 {
            let warn = || tracing::warn!("out of file descriptors: no more than {most} sockets");
            socket.shared.warning.call_once(warn);
            socket.reset_on_drop();
            return None;
        }
        Some(socket)
    }

    /// Counts bytes, and settles the size of the buffers when they have become more than a little.
    fn count(&mut self, bytes: usize) -> io::Result<()> {
        if self.moved > A_LITTLE {
            return Ok(());
        }
        self.moved += bytes;
        if self.moved <= A_LITTLE {
            Ok(())
        } else if self.shared.large.count() < LARGE_BUFFERS {
            self.large = Some(self.shared.large.clone());
            Ok(())
        } else {
            self.inner.set_send_buffer_size(SMALL_BUFFER)?;
            self.inner.set_recv_buffer_size(SMALL_BUFFER)
        }
    }
}

impl Socket for HostSocket {
    fn watch(&mut self, token: usize) -> io::Result<()> {
        let fd = self.inner.as_raw_fd();
        let interest = Interest::READABLE | Interest::WRITABLE;
        (self.shared.registry).register(&mut SourceFd(&fd), Token(token), interest)
    }

    fn accept(&mut self) -> io::Result<Box<dyn Socket>> {
        let (socket, _) = (self.inner).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        Ok(Self::new(socket, &self.shared).ok_or(ErrorKind::ConnectionAborted)?)
    }

    fn ends(&self) -> io::Result<Ends> {
        // A connection that has ended has no peer. Its error is asked for only then, since a reset
        // could come between the two calls.
        let why = |_| match self.inner.take_error() {
            Ok(Some(error)) | Err(error) => error,
            Ok(None) => ErrorKind::ConnectionReset.into(),
        };
        let ip = |address: socket2::SockAddr| address.as_socket().ok_or(ErrorKind::InvalidData);
        Ok(Ends {
            local: ip(self.inner.local_addr()?)?,
            remote: ip(self.inner.peer_addr().map_err(why)?)?,
        })
    }

    fn mss(&self) -> usize {
        self.inner.tcp_mss().unwrap_or(0) as usize
    }

    // The wrappers of these two calls want slices, and guest memory must not be made into one.
    unsafe fn read(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        // SAFETY: The message is valid, and the caller vouches for its pieces.
        let count = unsafe { libc::recvmsg(self.inner.as_raw_fd(), &mut message(pieces), 0) };
        let count = nix::errno::Errno::result(count)? as usize;
        self.count(count).and(Ok(count))
    }

    unsafe fn write(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        self.count(pieces.iter().map(|piece| piece.iov_len).sum())?;
        // SAFETY: The message is valid, and the caller vouches for its pieces.
        let count =
            unsafe { libc::sendmsg(self.inner.as_raw_fd(), &message(pieces), libc::MSG_NOSIGNAL) };
        Ok(nix::errno::Errno::result(count)? as usize)
    }

    fn unacknowledged(&self) -> usize {
        let mut queued = 0;
        // SAFETY: The request stores one `int`.
        unsafe { output_queue(self.inner.as_raw_fd(), &mut queued) }.map_or(0, |_| queued as usize)
    }

    fn shutdown(&mut self) {
        let _ = self.inner.shutdown(Shutdown::Write);
    }

    fn reset_on_drop(&mut self) {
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
