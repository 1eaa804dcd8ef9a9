// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Listening sockets. A wildcard is one socket for each of the guest's addresses.

use super::{
    socket::{self, Socket},
    timing, Id, Net, Next, Slot, State,
};
use crate::engine::link::Listen;
use rnic_wr::status::Status;
use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    time::Instant,
};

/// The most peers that have connected but sent no whole request. The oldest makes way, so that
/// silent ones cannot keep others out.
pub const MAX_STRANGERS: usize = 256;
const ACCEPTS_PER_TURN: usize = 16;

/// Whom a listening socket serves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Listener(u32),
    Pairing,
}

impl Net {
    pub fn listen(&mut self, listener: u32, listen: &Listen) -> Result<(), Status> {
        for ip in self.addresses.clone() {
            if let Err(error) = self.cover(listener, listen, ip) {
                self.unlisten(listener);
                return Err(socket::status(&error));
            }
        }
        self.listeners.insert(listener, *listen);
        Ok(())
    }

    pub fn unlisten(&mut self, listener: u32) {
        self.listeners.remove(&listener);
        for ip in self.addresses.clone() {
            self.close_door(Owner::Listener(listener), ip);
        }
    }

    pub fn add_address(&mut self, ip: IpAddr) {
        if !self.allows(ip) || !self.addresses.insert(ip) {
            return;
        }
        for (listener, listen) in self.listeners.clone() {
            if let Err(error) = self.cover(listener, &listen, ip) {
                self.complain(SocketAddr::new(ip, listen.local.port()), &error);
            }
        }
    }

    /// The engine has aborted the connections of QPs.
    pub fn del_address(&mut self, ip: IpAddr) {
        self.addresses.remove(&ip);
        self.doors.retain(|&(_, door), _| door != ip);
        self.drop_where(|slot| slot.local == ip && !matches!(slot.state, State::Lingering(_)));
    }

    /// The engine has aborted the connections of QPs.
    pub fn set_link(&mut self, up: bool) {
        self.link_up = up;
        if !up {
            self.drop_where(|slot| {
                matches!(slot.state, State::Stranger(..) | State::Undecided(..))
            });
        }
    }

    /// Makes a listener reachable at `ip`, if it covers that address.
    fn cover(&mut self, listener: u32, listen: &Listen, ip: IpAddr) -> io::Result<()> {
        if !listen.covers(ip) {
            return Ok(());
        }
        let local = SocketAddr::new(ip, listen.local.port());
        match self.open_door(Owner::Listener(listener), local, listen.tos) {
            // The listener still serves the other addresses, and the local link.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                self.complain(local, &error);
                Ok(())
            }
            other => other,
        }
    }

    pub(super) fn open_door(&mut self, owner: Owner, local: SocketAddr, tos: u8) -> io::Result<()> {
        let key = (owner, local.ip());
        if self.doors.contains_key(&key) {
            return Ok(());
        }
        let id = self.insert(Socket::listen(local, tos)?, local.ip(), State::Door(owner))?;
        self.doors.insert(key, id);
        Ok(())
    }

    pub(super) fn close_door(&mut self, owner: Owner, ip: IpAddr) {
        if let Some(id) = self.doors.remove(&(owner, ip)) {
            self.remove(id);
        }
    }

    /// Accepts connections, and waits for their requests.
    pub(super) fn admit(&mut self, door: Id, slot: &Slot, now: Instant) -> Next {
        for _ in 0..ACCEPTS_PER_TURN {
            let socket = match slot.socket.accept() {
                Ok(socket) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Next::Event,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                // Out of descriptors or memory. No event says when that is over.
                Err(_) => return Next::Until(now + timing::pause(timing::REQUEST)),
            };
            let allowed = socket
                .ends()
                .is_ok_and(|ends| self.allows(ends.remote.ip()));
            if !allowed || !self.link_up {
                socket.reset_on_drop();
                continue;
            }
            if self.strangers.len() == MAX_STRANGERS {
                if let Some(oldest) = self.strangers.pop_first() {
                    self.remove(oldest);
                }
            }
            let state = State::Stranger(door, super::setup::Exchange::new(now + timing::REQUEST));
            if let Ok(id) = self.insert(socket, slot.local, state) {
                self.strangers.insert(id);
            }
        }
        Next::Turn
    }
}
