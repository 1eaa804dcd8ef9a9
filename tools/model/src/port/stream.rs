// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames on a Unix stream socket, to one peer after another: QEMU, or another model.

use super::{
    queue::{Oversize, Queue},
    warnings::Warnings,
    BURST, MAX_FRAME, QUEUE,
};
use nix::{
    errno::Errno,
    poll::{ppoll, PollFd, PollFlags},
    sys::{
        epoll::{Epoll, EpollEvent, EpollFlags},
        socket::{recv, send, MsgFlags},
    },
};
use std::{
    fmt::Display,
    io::{self, ErrorKind},
    net::Shutdown,
    os::fd::{AsFd, AsRawFd as _},
    os::unix::net::{UnixListener, UnixStream},
    time::Duration,
};

/// The interval of [`Stream::tick`].
pub const TICK: Duration = Duration::from_millis(250);
/// A peer that has taken nothing for so many ticks is reported.
const STALL_TICKS: u32 = 12;

/// Where a stream's connections come from. It is readable when there is one, and never blocks.
pub trait Acceptor: AsFd + Send {
    fn accept(&self) -> io::Result<UnixStream>;
}

impl Acceptor for UnixListener {
    fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.accept()?.0)
    }
}

pub struct Stream {
    acceptor: Box<dyn Acceptor>,
    socket: Option<UnixStream>,
    /// The socket's token in the poller.
    token: u64,
    incoming: Queue,
    outgoing: Queue,
    /// If the socket is full, the ticks since it last took anything.
    blocked: Option<u32>,
    /// The peer is the guest, whose coming and going is no cause for a warning.
    quiet: bool,
    outages: Warnings,
    refusals: Warnings,
}

impl Stream {
    /// `name` says in the log which one it is.
    pub fn new(name: String, acceptor: Box<dyn Acceptor>, token: u64, quiet: bool) -> Self {
        Self {
            acceptor,
            socket: None,
            token,
            incoming: Queue::new(BURST + MAX_FRAME),
            outgoing: Queue::new(QUEUE),
            blocked: None,
            quiet,
            outages: Warnings::new(name.clone()),
            refusals: Warnings::new(name),
        }
    }

    pub fn acceptor(&self) -> &dyn Acceptor {
        &*self.acceptor
    }

    /// The queue towards the peer, unless frames are to be dropped as on a cable that is out.
    pub fn outgoing(&mut self) -> Option<&mut Queue> {
        if self.socket.is_none() {
            self.outage("nothing is connected, so frames are dropped");
            return None;
        }
        Some(&mut self.outgoing)
    }

    pub fn backlog(&self) -> usize {
        self.outgoing.bytes().len()
    }

    fn outage(&mut self, why: impl Display) {
        if !self.quiet {
            self.outages.warn(why);
        }
    }

    pub fn tick(&mut self, poller: &Epoll) {
        if let Some(ticks) = self.blocked {
            self.blocked = Some(ticks.saturating_add(1));
            // A slow peer makes room long before the socket is reported as writable.
            self.write(poller);
        }
        if self.blocked >= Some(STALL_TICKS) {
            let seconds = (TICK * STALL_TICKS).as_secs();
            self.outage(format_args!(
                "the peer has read nothing for {seconds} s, so frames are dropped"
            ));
        }
        // The acceptor is not watched for as long as it stays readable, since accepting may fail.
        self.accept(poller);
    }

    /// Takes a new peer, unless the present one is still there.
    pub fn accept(&mut self, poller: &Epoll) {
        let socket = match self.acceptor.accept() {
            Ok(socket) => socket,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(error) => return self.refusals.warn(format_args!("cannot connect: {error}")),
        };
        if self.socket.as_ref().is_some_and(|own| !has_hung_up(own)) {
            return self
                .refusals
                .warn("it is in use, so a second peer is refused");
        }
        self.disconnect(poller);
        match poller.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, self.token)) {
            Ok(()) => {
                self.socket = Some(socket);
                self.outages.over();
                self.refusals.over();
            }
            Err(error) => self.refusals.warn(format_args!("cannot connect: {error}")),
        }
    }

    fn disconnect(&mut self, poller: &Epoll) {
        if let Some(socket) = self.socket.take() {
            // Closing would do neither while the process that has connected it holds a copy.
            let _ = poller.delete(&socket);
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.incoming.clear();
        self.outgoing.clear();
        self.blocked = None;
    }

    /// Writes what is queued, unless the socket is known to be full.
    pub fn flush(&mut self, poller: &Epoll) {
        if self.blocked.is_none() && !self.outgoing.bytes().is_empty() {
            self.write(poller);
        }
    }

    pub fn write(&mut self, poller: &Epoll) {
        let Some(socket) = &self.socket else { return };
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        match send(socket.as_raw_fd(), self.outgoing.bytes(), flags) {
            Ok(count) => {
                self.outgoing.consume(count);
                self.outages.over();
            }
            Err(Errno::EAGAIN | Errno::EINTR) if self.blocked.is_some() => return,
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(_) => return self.lose_peer(poller),
        }
        let blocked = !self.outgoing.bytes().is_empty();
        if blocked != self.blocked.is_some() {
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, blocked);
            if poller
                .modify(socket, &mut EpollEvent::new(interest, self.token))
                .is_err()
            {
                return self.lose_peer(poller);
            }
        }
        self.blocked = blocked.then_some(0);
    }

    fn lose_peer(&mut self, poller: &Epoll) {
        self.outages.over();
        self.outage("the peer has gone, so frames are dropped until there is another");
        self.disconnect(poller);
    }

    /// Reads once, and passes on the frames that are whole.
    pub fn receive(&mut self, poller: &Epoll, mut deliver: impl FnMut(&[u8])) {
        let Some(socket) = &self.socket else { return };
        match recv(
            socket.as_raw_fd(),
            self.incoming.space(BURST),
            MsgFlags::MSG_DONTWAIT,
        ) {
            Ok(count @ 1..) => self.incoming.commit(count),
            Err(Errno::EAGAIN | Errno::EINTR) => return,
            _ => return self.lose_peer(poller),
        }
        loop {
            match self.incoming.pop() {
                Ok(Some(frame)) => deliver(frame),
                Ok(None) => return,
                // There is no telling where the next frame begins.
                Err(Oversize(length)) => {
                    self.outages.over();
                    self.outages.warn(format_args!(
                        "the peer is cut off for a frame of {length} bytes; the limit is {MAX_FRAME}"
                    ));
                    return self.disconnect(poller);
                }
            }
        }
    }
}

fn has_hung_up(socket: &UnixStream) -> bool {
    let mut fds = [PollFd::new(socket.as_fd(), PollFlags::empty())];
    ppoll(&mut fds, Some(Duration::ZERO.into()), None) == Ok(1)
}
