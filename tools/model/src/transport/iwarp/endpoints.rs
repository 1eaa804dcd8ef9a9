// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Endpoints, their ports, and undecided connection requests. They share one space of handles.

use super::{network::Ends, tcp::SocketId};
use crate::{table::SparseTable, QpId, Result};
use rnic_transport::Depths;
use rnic_wr::{
    limits::{MAX_ENDPOINTS, MAX_QPS},
    status::Status,
};
use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

const MAX_REQUESTS: usize = MAX_QPS as usize;
/// What a backlog of zero stands for.
const DEFAULT_BACKLOG: u32 = 256;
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
    undecided: u32,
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

#[derive(Debug)]
pub enum Entry {
    Endpoint(Endpoint),
    Request(Undecided),
}

#[derive(Default)]
pub struct Endpoints {
    pub table: SparseTable<Entry>,
    /// The bound endpoints, by port.
    ports: BTreeSet<(u16, u32)>,
    requests: usize,
    last_port: u16,
}

impl Endpoints {
    pub fn len(&self) -> usize {
        self.table.objects.len()
    }

    pub fn create(&mut self, user_context: u64) -> Result<u32> {
        if self.len() - self.requests == MAX_ENDPOINTS as usize {
            return Err(Status::INSUFFICIENT_RESOURCES);
        }
        let endpoint = Endpoint {
            phase: Phase::Unbound,
            user_context,
            place: Listen::at(([0; 4], 0).into()),
            undecided: 0,
        };
        Ok(self.table.insert(|_| Entry::Endpoint(endpoint)))
    }

    pub fn get(&mut self, handle: u32) -> Result<&mut Endpoint> {
        match self.table.get_mut(handle) {
            Some(Entry::Endpoint(endpoint)) => Ok(endpoint),
            _ => Err(Status::INVALID_EP),
        }
    }

    pub fn destroy(&mut self, handle: u32) -> Result {
        let port = self.get(handle)?.place.local.port();
        self.ports.remove(&(port, handle));
        self.table.objects.remove(&handle);
        Ok(())
    }

    pub fn listeners(&self) -> impl Iterator<Item = (u32, Listen)> + '_ {
        let entries = self.table.objects.iter();
        entries.filter_map(|(&handle, entry)| match entry {
            Entry::Endpoint(own) if own.phase == Phase::Listening => Some((handle, own.place)),
            _ => None,
        })
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = (u32, &Endpoint)> {
        let bound = self.ports.range((port, 0)..=(port, u32::MAX));
        bound.filter_map(|&(_, handle)| match self.table.get(handle)? {
            Entry::Endpoint(endpoint) => Some((handle, endpoint)),
            Entry::Request(_) => None,
        })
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
        if self.on_port(port).any(|(_, other)| clash(&other.place)) {
            return Err(Status::ADDR_IN_USE);
        }
        self.ports.insert((port, handle));
        let endpoint = self.get(handle)?;
        (endpoint.phase, endpoint.place) = (phase, place);
        Ok(())
    }

    /// Makes an endpoint listen, if `open` agrees.
    pub fn listen(
        &mut self,
        handle: u32,
        backlog: u32,
        open: impl FnOnce(&Listen) -> Result,
    ) -> Result {
        let endpoint = self.get(handle)?;
        let phase = endpoint.phase.after(Step::Listen)?;
        endpoint.place.backlog = match backlog {
            0 => DEFAULT_BACKLOG,
            _ => backlog.min(MAX_REQUESTS as u32),
        };
        open(&endpoint.place)?;
        endpoint.phase = phase;
        Ok(())
    }

    /// The listener that takes connections to one of the adapter's addresses.
    pub fn listener(&self, ip: IpAddr, port: u16) -> Option<u32> {
        self.on_port(port)
            .find(|(_, own)| own.phase == Phase::Listening && own.place.covers(ip))
            .map(|(handle, _)| handle)
    }

    /// Adds a request if its listener has room. Returns its handle and the listener's context.
    pub fn add_request(&mut self, request: Undecided) -> Option<(u32, u64)> {
        let full = self.requests == MAX_REQUESTS;
        let listener = self.get(request.listener).ok()?;
        let listening = listener.phase == Phase::Listening;
        if full || !listening || listener.undecided >= listener.place.backlog {
            return None;
        }
        listener.undecided += 1;
        let context = listener.user_context;
        self.requests += 1;
        Some((self.table.insert(|_| Entry::Request(request)), context))
    }

    pub fn request(&self, handle: u32) -> Result<Undecided> {
        match self.table.get(handle) {
            Some(Entry::Request(request)) => Ok(*request),
            _ => Err(Status::INVALID_EP),
        }
    }

    pub fn take_request(&mut self, handle: u32) -> Result<Undecided> {
        let request = self.request(handle)?;
        self.table.objects.remove(&handle);
        self.requests -= 1;
        if let Ok(listener) = self.get(request.listener) {
            listener.undecided = listener.undecided.saturating_sub(1);
        }
        Ok(request)
    }

    /// The QP that made a request has given up.
    pub fn orphan(&mut self, handle: u32) {
        if let Some(Entry::Request(request)) = self.table.get_mut(handle) {
            request.origin = Origin::Gone;
        }
    }
}
