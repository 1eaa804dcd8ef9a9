// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process `rnic-connect`, which keeps `--link connect:PATH` connected.
//!
//! A filter cannot limit `connect` to one path, and a model that could reach every Unix socket of
//! its user would hardly be confined. So this process connects, and passes the socket on. It reads
//! nothing from the model or from the peer, and ends when the model has.

use super::{message, sandbox};
use nix::{
    poll::{ppoll, PollFd, PollFlags},
    sys::{prctl, signal::SigSet},
    unistd::{fork, ForkResult},
};
use rnic_model::port::{Acceptor, Warnings};
use socket2::{Domain, SockAddr, Socket, Type};
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    os::unix::net::UnixStream,
    path::Path,
    process,
    time::Duration,
};

const PAUSE: Duration = Duration::from_millis(250);

/// The model's end of the channel, on which each connection comes with one byte.
pub struct Dialer(UnixStream);

impl Dialer {
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn start(path: &Path) -> io::Result<Self> {
        let subject = format!("the link {}", path.display());
        let explain = |error| io::Error::other(format!("{subject}: {error}"));
        let address = SockAddr::unix(path).map_err(explain)?;
        let (channel, dialers_end) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        // SAFETY: There is no other thread, which could have left a lock held.
        if let ForkResult::Child = unsafe { fork() }? {
            drop(channel);
            dial(&dialers_end, &address, Warnings::new(subject));
            process::exit(0);
        }
        Ok(Self(channel))
    }
}

impl AsFd for Dialer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Acceptor for Dialer {
    fn accept(&self) -> io::Result<UnixStream> {
        let socket = message::receive(&self.0, &mut [0])?.1.pop();
        let socket = socket.ok_or(io::Error::other("rnic-connect has ended"))?;
        Ok(OwnedFd::from(socket).into())
    }
}

fn dial(channel: &UnixStream, address: &SockAddr, mut warnings: Warnings) {
    let _ = SigSet::all().thread_block();
    let _ = prctl::set_name(c"rnic-connect");
    if sandbox::confine_dialer().is_err() {
        // The model fails likewise, and reports it.
        return;
    }
    loop {
        match connect(address) {
            Ok(socket) if message::send(channel, socket.as_fd()).is_ok() => {
                warnings.over();
                await_hangup([channel.as_fd(), socket.as_fd()], None);
            }
            Ok(_) => {}
            Err(error) => warnings.warn(format_args!("cannot connect yet: {error}")),
        }
        if await_hangup([channel.as_fd()], Some(PAUSE)) {
            return;
        }
    }
}

/// It does not wait for a listener whose queue is full.
fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(address).and(Ok(socket))
}

fn await_hangup<const N: usize>(sockets: [BorrowedFd<'_>; N], timeout: Option<Duration>) -> bool {
    let mut fds = sockets.map(|fd| PollFd::new(fd, PollFlags::empty()));
    matches!(ppoll(&mut fds, timeout.map(Into::into), None), Ok(1..))
}
