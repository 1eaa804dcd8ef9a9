// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Endpoints, their ports, and undecided connection requests. They share one space of handles.

use super::{network::Ends, tcp::SocketId};
use crate::{
    table::{SparseTable, Users},
    QpId, Result,
};
use rnic_transport::Depths;
use rnic_wr::{
    limits::{MAX_ENDPOINTS, MAX_QPS},
    status::Status,
};
use std::net::{IpAddr, SocketAddr};

const MAX_REQUESTS: usize = MAX_QPS as usize;
/// This bit sets the handles of requests apart.
pub const REQUEST_HANDLES: u32 = 1 << 24;
const FIRST_EPHEMERAL_PORT: u16 = 49152;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Unbound,
    Bound,
    Listening,
    Connected(QpId),
}

/// What moves an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Bind,
    Listen,
    Connect(QpId),
    Shutdown,
}

impl Phase {
    pub fn after(self, step: Step) -> Result<Self> {
        match (self, step) {
            (Self::Unbound, Step::Bind) | (Self::Listening, Step::Shutdown) => Ok(Self::Bound),
            (Self::Bound, Step::Listen) => Ok(Self::Listening),
            (Self::Unbound | Self::Bound, Step::Connect(qp)) => Ok(Self::Connected(qp)),
            (Self::Connected(_), Step::Shutdown) => Ok(self),
            (Self::Unbound, Step::Listen) => Err(Status::INVALID_ADDRESS),
            (Self::Unbound | Self::Bound, Step::Shutdown) => Err(Status::INVALID_MODE),
            _ => Err(Status::IN_USE),
        }
    }
}

/// Where to listen: on one of the adapter's addresses or on a wildcard, and never on port 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen {
    pub local: SocketAddr,
    pub v6_only: bool,
    pub tos: u8,
    pub backlog: u32,
}

impl Listen {
    pub fn at(local: SocketAddr) -> Self {
        Self {
            local,
            v6_only: false,
            tos: 0,
            backlog: 0,
        }
    }

    /// Whether a connection to the adapter's address `ip` reaches this listener.
    pub fn covers(&self, ip: IpAddr) -> bool {
        let own = self.local.ip();
        let family = own.is_ipv4() == ip.is_ipv4() || (own.is_ipv6() && !self.v6_only);
        own == ip || (own.is_unspecified() && family)
    }
}

#[derive(Debug)]
pub struct Endpoint {
    pub phase: Phase,
    pub user_context: u64,
    /// Its address and options, whether or not it listens. Port 0 means that it is not bound.
    pub place: Listen,
    undecided: Users,
}

/// Where a connection request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Local(QpId),
    Tcp(SocketId),
    /// From a QP of this adapter that has given up.
    Gone,
}

#[derive(Clone, Copy, Debug)]
pub struct Undecided {
    pub listener: u32,
    pub origin: Origin,
    pub ends: Ends,
    /// The peer's.
    pub depths: Depths,
}

#[derive(Default)]
pub struct Endpoints {
    pub table: SparseTable<Endpoint>,
    /// Each is one of its listener's `undecided`, even after that has gone.
    pub requests: SparseTable<(Undecided, Users)>,
    last_port: u16,
}

impl Endpoints {
    pub fn create(&mut self, user_context: u64) -> Result<u32> {
        if self.table.objects.len() == MAX_ENDPOINTS as usize {
            return Err(Status::INSUFFICIENT_RESOURCES);
        }
        Ok(self.table.insert(|_| Endpoint {
            phase: Phase::Unbound,
            user_context,
            place: Listen::at(([0; 4], 0).into()),
            undecided: Users::default(),
        }))
    }

    pub fn get(&mut self, handle: u32) -> Result<&mut Endpoint> {
        self.table.get_mut(handle).ok_or(Status::INVALID_EP)
    }

    pub fn listeners(&self) -> impl Iterator<Item = (u32, Listen)> + '_ {
        let listening = (self.table.objects.iter()).filter(|own| own.1.phase == Phase::Listening);
        listening.map(|(handle, own)| (*handle, own.place))
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = &Listen> {
        let places = self.table.objects.values().map(|own| &own.place);
        places.filter(move |place| place.local.port() == port)
    }

    /// A port that no endpoint has. There are fewer endpoints than such ports.
    pub fn free_port(&mut self) -> u16 {
        loop {
            self.last_port = self.last_port.wrapping_add(1).max(FIRST_EPHEMERAL_PORT);
            if self.on_port(self.last_port).next().is_none() {
                return self.last_port;
            }
        }
    }

    /// `owned` says whether the address is one of the adapter's.
    pub fn bind(&mut self, handle: u32, local: SocketAddr, owned: bool) -> Result {
        let endpoint = self.get(handle)?;
        let (phase, mut place) = (endpoint.phase.after(Step::Bind)?, endpoint.place);
        let ip = local.ip().to_canonical();
        if !(ip.is_unspecified() || ip.is_loopback() || owned) {
            return Err(Status::ADDR_NOT_AVAIL);
        }
        let port = Some(local.port()).filter(|port| *port != 0);
        let port = port.unwrap_or_else(|| self.free_port());
        place.local = (ip, port).into();
        let clash = |other: &Listen| other.covers(ip) || place.covers(other.local.ip());
        if self.on_port(port).any(clash) {
            return Err(Status::ADDR_IN_USE);
        }

        let endpoint = self.get(handle)?;
        (endpoint.phase, endpoint.place) = (phase, place);
        Ok(())
    }

    /// The listener that takes connections to one of the adapter's addresses.
    pub fn listener(&self, target: SocketAddr) -> Option<u32> {
        let takes = |own: &Listen| own.local.port() == target.port() && own.covers(target.ip());
        Some(self.listeners().find(|(_, place)| takes(place))?.0)
    }

    /// Adds a request if its listener has room. Returns its handle and the listener's context.
    pub fn add_request(&mut self, request: Undecided) -> Option<(u32, u64)> {
        let listener = self.table.get(request.listener)?;
        let full = listener.undecided.count() >= listener.place.backlog as usize;
        if full || listener.phase != Phase::Listening || self.requests.objects.len() == MAX_REQUESTS
        {
            return None;
        }
        let index = (self.requests).insert(|_| (request, listener.undecided.clone()));
        Some((index ^ REQUEST_HANDLES, listener.user_context))
    }

    pub fn request(&mut self, handle: u32) -> Result<&mut Undecided> {
        let found = self.requests.get_mut(handle ^ REQUEST_HANDLES);
        found.map(|own| &mut own.0).ok_or(Status::INVALID_EP)
    }

    pub fn take_request(&mut self, handle: u32) -> Result<Undecided> {
        let found = self.requests.objects.remove(&(handle ^ REQUEST_HANDLES));
        found.map(|own| own.0).ok_or(Status::INVALID_EP)
    }
}
