// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Listening sockets. A wildcard is one socket for each of the guest's addresses.

use super::{
    super::{endpoints::Listen, network, timing},
    setup::Exchange,
    socket::Socket,
    Next, State, Tcp,
};
use rnic_wr::status::Status;
use std::{
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    time::Instant,
};

/// The most peers that have connected but sent no whole request. The oldest makes way, so that
/// silent ones cannot keep others out.
pub const MAX_CALLERS: usize = 256;
const ACCEPTS_PER_TURN: usize = 16;

/// New connections, and when to look for more.
type Accepted = (Vec<Box<dyn network::Socket>>, Next);

pub fn accept(listening: &mut Socket, now: Instant) -> Accepted {
    let mut sockets = Vec::new();
    for _ in 0..ACCEPTS_PER_TURN {
        match listening.inner.accept().map_err(|error| error.kind()) {
            Ok(socket) => sockets.push(socket),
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
    pub fn listen(
        &mut self,
        listener: u32,
        place: &Listen,
        ip: IpAddr,
        warn: bool,
    ) -> Result<(), Status> {
        if place.covers(ip) && self.allows(ip) && !self.listening.contains_key(&(listener, ip)) {
            let local = SocketAddr::new(ip, place.local.port());
            let id = (self.network.listen(local, place.tos))
                .and_then(|socket| self.insert(socket, ip, State::Listening(listener)))
                .map_err(|error| self.refusal(local, &error, warn))?;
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
        self.link_up = up;
        self.remove_where(|entry| {
            !up && matches!(entry.state, State::Caller(..) | State::Undecided(..))
        });
    }

    /// Waits for the requests of the peers that may call.
    pub(super) fn admit(
        &mut self,
        listener: u32,
        local: IpAddr,
        (sockets, next): Accepted,
        now: Instant,
    ) -> Next {
        for mut socket in sockets {
            if !self.link_up
                || !socket
                    .ends()
                    .is_ok_and(|ends| self.allows(ends.remote.ip()))
            {
                socket.reset_on_drop();
                continue;
            }
            let state = State::Caller(listener, Exchange::new(now + timing::REQUEST));
            let id = self.insert(socket, local, state);
            self.callers.extend(id.ok());
            if let Some(&oldest) = self
                .callers
                .first()
                .filter(|_| self.callers.len() > MAX_CALLERS)
            {
                self.remove(oldest);
            }
        }
        next
    }
}
