// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Listening sockets. A wildcard is one socket for each of the guest's addresses.

use super::{
    super::{endpoints::Listen, timing},
    setup::Exchange,
    socket::Socket,
    Next, State, Tcp,
};
use crate::Result;
use rnic_iwarp::startup::Kind;
use std::{
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    time::Instant,
};

/// The most peers that have connected but sent no whole request. The oldest makes way, so that
/// silent ones cannot keep others out.
pub const MAX_CALLERS: usize = 256;
const ACCEPTS_PER_TURN: usize = 16;

/// Returns new connections, and when to look for more.
pub fn accept(listening: &mut Socket, now: Instant) -> (Vec<Socket>, Next) {
    let mut sockets = Vec::new();
    for _ in 0..ACCEPTS_PER_TURN {
        match listening.inner.accept().map_err(|error| error.kind()) {
            Ok(socket) => sockets.push(Socket::new(socket)),
            Err(ErrorKind::ConnectionAborted) => {}
            Err(ErrorKind::WouldBlock) => return (sockets, Next::Readiness),
            // The host is out of memory, and will not say when that is over.
            Err(_) => return (sockets, Next::Until(now + timing::pause(timing::REQUEST))),
        }
    }
    (sockets, Next::Turn)
}

impl Tcp {
    /// Makes a listener reachable at one of the guest's addresses, if it covers that one.
    pub fn listen(&mut self, listener: u32, place: &Listen, ip: IpAddr, warn: bool) -> Result {
        if place.covers(ip) && self.allows(ip) && !self.listening.contains_key(&(listener, ip)) {
            let local = SocketAddr::new(ip, place.local.port());
            let id = (self.network().and_then(|own| own.listen(local, place.tos)))
                .and_then(|new| self.insert(Socket::new(new), ip, State::Listening(listener)))
                .map_err(|error| self.refusal(local, error, warn))?;
            self.listening.insert((listener, ip), id);
        }
        Ok(())
    }

    /// Closes the listening sockets that `unwanted` picks by listener and address.
    pub fn unlisten(&mut self, unwanted: impl Fn(u32, IpAddr) -> bool) {
        self.listening.retain(|&(listener, ip), id| {
            !(unwanted(listener, ip) && self.entries.remove(id).is_some())
        });
    }

    /// The QPs at that address must have left.
    pub fn del_address(&mut self, ip: IpAddr) {
        self.unlisten(|_, own| own == ip);
        self.remove_where(|entry| entry.local == ip && !matches!(entry.state, State::Lingering(_)));
    }

    pub fn set_link(&mut self, up: bool) {
        self.link_down = !up;
        self.remove_where(|own| {
            !up && matches!(own.state, State::Caller(..) | State::Undecided(..))
        });
    }

    /// Waits for the request of a peer, if it may call.
    pub(super) fn admit(&mut self, listener: u32, local: IpAddr, mut socket: Socket) {
        let remote = socket.inner.ends().map(|ends| ends.remote.ip());
        if self.link_down || !remote.is_ok_and(|ip| self.allows(ip)) {
            return socket.inner.reset_on_drop();
        }
        (socket.is.readable, socket.is.writable) = (true, true);
        let exchange = Exchange::new(Kind::Request, self.now + timing::REQUEST);
        let id = self.insert(socket, local, State::Caller(listener, exchange));
        self.callers.extend(id.ok());
        if let Some(&oldest) = self.callers.iter().nth_back(MAX_CALLERS) {
            self.remove(oldest);
        }
    }
}
