// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's port, between the guest's network interface, the adapter and a link.

use super::{
    queue::Queue,
    stream::{Acceptor, Stream, TICK},
    tap::Tap,
    udp::{Layout, ETHERNET_HEADER},
    Claim, Ethernet, BURST, MAX_FRAME,
};
use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
    timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
};
use std::{
    io,
    os::fd::{AsFd as _, BorrowedFd},
    path::Path,
};

/// The poller's tokens.
const GUEST: u64 = 0;
const LINK: u64 = 1;
const NEW_GUEST: u64 = 2;
const NEW_LINK: u64 = 3;
const TIMER: u64 = 4;

/// Frames that only pass through are dropped while this much is queued. It is above what QPs
/// queue, so that they cannot shut the guest out.
const TRANSIT_LIMIT: usize = 3 * BURST;

/// A socket's path, and the source of its connections.
pub struct Socket<'a>(pub &'a Path, pub Box<dyn Acceptor>);

/// What the port is plugged into.
pub enum Link<'a> {
    None,
    Tap(Tap),
    Cable(Socket<'a>),
}

enum Medium {
    None,
    Tap(Tap),
    Cable(Stream),
}

impl Medium {
    fn outgoing(&mut self) -> Option<&mut Queue> {
        match self {
            Self::None => None,
            Self::Tap(tap) => Some(&mut tap.outgoing),
            Self::Cable(cable) => cable.outgoing(),
        }
    }
}

pub struct HostPort {
    poller: Epoll,
    timer: TimerFd,
    guest: Stream,
    link: Medium,
}

impl HostPort {
    /// QEMU connects the guest's network interface to `netdev`.
    pub fn new(netdev: Socket<'_>, link: Link<'_>) -> io::Result<Self> {
        let poller = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let readable = |token| EpollEvent::new(EpollFlags::EPOLLIN, token);
        let stream = |role, Socket(path, acceptor), token, new| {
            let name = format!("the {role} {}", path.display());
            let stream = Stream::new(name, acceptor, token, token == GUEST);
            let event = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, new);
            poller.add(stream.acceptor().as_fd(), event).and(Ok(stream))
        };
        let guest = stream("netdev", netdev, GUEST, NEW_GUEST)?;
        let link = match link {
            Link::None => Medium::None,
            Link::Cable(socket) => Medium::Cable(stream("link", socket, LINK, NEW_LINK)?),
            Link::Tap(tap) => {
                tap.fd()
                    .map(|fd| poller.add(fd, readable(LINK)))
                    .transpose()?;
                Medium::Tap(tap)
            }
        };
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        timer.set(
            Expiration::Interval(TICK.into()),
            TimerSetTimeFlags::empty(),
        )?;
        poller.add(&timer, readable(TIMER))?;
        Ok(Self {
            poller,
            timer,
            guest,
            link,
        })
    }

    fn serve_guest(&mut self, claimed: bool) {
        let is_roce = |frame: &[u8]| Layout::of(frame).is_some_and(|at| at.is_roce(frame));
        self.guest.receive(&self.poller, |frame| {
            // Any user of the guest could otherwise forge RDMA packets with a UDP socket.
            if !(claimed && is_roce(frame)) {
                forward(frame, self.link.outgoing());
            }
        });
        self.flush();
    }

    fn serve_link(&mut self, claim: &mut Option<Claim<'_>>) {
        let mut claim = |frame: &[u8]| claim.as_mut().is_some_and(|claim| claim(frame));
        let mut guest = |frame: &[u8]| forward(frame, self.guest.outgoing());
        match &mut self.link {
            Medium::None => {}
            Medium::Tap(tap) => tap.receive(&mut claim, &mut guest, &self.poller),
            Medium::Cable(cable) => cable.receive(&self.poller, |frame| {
                if !claim(frame) {
                    guest(frame);
                }
            }),
        }
        self.guest.flush(&self.poller);
    }

    fn on_stream(&mut self, token: u64, action: fn(&mut Stream, &Epoll)) {
        match (token, &mut self.link) {
            (GUEST | NEW_GUEST, _) => action(&mut self.guest, &self.poller),
            (_, Medium::Cable(cable)) => action(cable, &self.poller),
            _ => {}
        }
    }
}

fn forward(frame: &[u8], queue: Option<&mut Queue>) {
    let takes = |queue: &&mut Queue| queue.bytes().len() < TRANSIT_LIMIT;
    if let Some(queue) = queue
        .filter(takes)
        .filter(|_| frame.len() >= ETHERNET_HEADER)
    {
        queue.push(frame.len(), |space| space.copy_from_slice(frame));
    }
}

impl Ethernet for HostPort {
    fn has_room(&self) -> bool {
        match &self.link {
            Medium::None => true,
            Medium::Tap(tap) => tap.outgoing.bytes().len() < BURST,
            Medium::Cable(cable) => cable.backlog() < BURST,
        }
    }

    fn send(&mut self, length: usize, fill: &mut dyn FnMut(&mut [u8])) {
        if !(ETHERNET_HEADER..=MAX_FRAME).contains(&length) {
            return;
        }
        if let Some(queue) = self.link.outgoing() {
            queue.push(length, fill);
        }
    }

    fn flush(&mut self) {
        match &mut self.link {
            Medium::None => {}
            Medium::Tap(tap) => tap.flush(),
            Medium::Cable(cable) => cable.flush(&self.poller),
        }
    }

    fn poll(&mut self, mut claim: Option<Claim<'_>>) -> bool {
        let mut events = [EpollEvent::empty(); TIMER as usize + 1];
        // The only possible failure is a signal, after which the next poll finds the events.
        let count = self.poller.wait(&mut events, EpollTimeout::ZERO);
        let mut moved = false;
        for event in &events[..count.unwrap_or(0)] {
            let (token, ready) = (event.data(), event.events());
            if ready.contains(EpollFlags::EPOLLOUT) {
                self.on_stream(token, Stream::write);
            }
            match token {
                GUEST | LINK if ready == EpollFlags::EPOLLOUT => {}
                GUEST => self.serve_guest(claim.is_some()),
                LINK => self.serve_link(&mut claim),
                NEW_GUEST | NEW_LINK => self.on_stream(token, Stream::accept),
                _ => {
                    let _ = self.timer.wait();
                    self.on_stream(GUEST, Stream::tick);
                    self.on_stream(LINK, Stream::tick);
                }
            }
            moved |= matches!(token, GUEST | LINK);
        }
        moved
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.0.as_fd())
    }
}
