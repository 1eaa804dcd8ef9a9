// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connects QPs that were each told the other's address and number, as on InfiniBand.
//!
//! The adapter with the lower address calls [`PAIRING_PORT`] of the other, which listens only while
//! it has a QP that waits. The private data of the request and of the reply is [`MAGIC`], a version,
//! the sender's QP number and the receiver's. A QP that loses its peer seeks it again.
//!
//! Waiting costs little. Of the QPs whose peers' port is closed, one calls for all. A call that comes
//! before its QP is held.

use super::{
    endpoints::Listen,
    network::Ends,
    tcp::{Frame, Reply, SocketId},
    timing, Connect, Iwarp, Link,
};
use crate::{
    core::Core,
    qp::{Change, State},
    schedule::{Timer, Turn},
    table::QpId,
    transport::{Parting, Transport as _},
};
use rnic_iwarp::{
    startup::{Startup, MAX_IRD, UNSTATED},
    Mode,
};
use rnic_transport::Depths;
use rnic_wr::{codes::EventId, limits::MAX_QPS, status::Status};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Instant,
};

pub const PAIRING_PORT: u16 = 17471;
/// Stands for pairing where TCP wants a listener's handle. No endpoint has it.
pub const LISTENER: u32 = 0;
const MAGIC: &[u8; 7] = b"rnic-qp";

/// The local and the remote address.
type Route = (IpAddr, IpAddr);

/// The peer that QP_PAIR named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Here(QpId),
    Elsewhere(QpId),
}

#[derive(Clone, Copy)]
pub struct Pairing {
    pub peer: Peer,
    /// `None` if the peer is here, or cannot be reached.
    route: Option<Route>,
    /// Since when a request has waited for the peer.
    waiting: Option<Instant>,
    /// Its call is for the others on its route too.
    probes: bool,
}

#[derive(Default)]
pub struct Seekers {
    /// The QPs that wait for a call, or for their turn to make one.
    waiting: BTreeMap<Route, BTreeSet<QpId>>,
    /// The calls that came before their QPs, with the sender's QP number and the receiver's.
    held: BTreeMap<(Route, QpId, QpId), SocketId>,
    /// When a QP last began to seek. Tries grow rarer from then on.
    since: Option<Instant>,
}

fn introduction(version: u8, from: QpId, to: QpId) -> Vec<u8> {
    [
        &MAGIC[..],
        &[version],
        &from.to_be_bytes(),
        &to.to_be_bytes(),
    ]
    .concat()
}

/// The version, the sender's QP and the receiver's.
fn introduced(frame: &Startup) -> Option<(u8, QpId, QpId)> {
    frame.enhancement?.ready?;
    let (version, numbers) = frame.private_data.strip_prefix(MAGIC)?.split_first()?;
    let numbers = u64::from_be_bytes(numbers.try_into().ok()?);
    Some((*version, (numbers >> 32) as u32, numbers as u32))
}

fn mode(version: u8) -> Option<Mode> {
    match version {
        1 => Some(Mode::Confirmed),
        2 => Some(Mode::Retrying),
        _ => None,
    }
}

fn listens((local, remote): Route) -> bool {
    local > remote
}

impl Iwarp {
    /// QP_PAIR. Without a remote address, the peer is on this adapter.
    pub fn pair(
        &mut self,
        core: &mut Core,
        (id, peer): (QpId, QpId),
        local: Option<IpAddr>,
        remote: Option<IpAddr>,
    ) -> Result<(), Status> {
        core.qp(id)?.change(Change::Connect)?;
        let remote = remote.filter(|ip| Some(*ip) != local && !self.addresses.owns(*ip));
        let wanted = local.filter(|ip| self.addresses.owns(*ip));
        let route = remote.and_then(|remote| {
            match self
                .addresses
                .source(wanted.unwrap_or([0; 4].into()), remote)
            {
                Err(Status::NET_DOWN) => wanted.zip(Some(remote)),
                source => source.ok().zip(Some(remote)),
            }
        });
        let connection = self.connections.of(id);
        connection.ends = route.map(|(local, remote)| Ends {
            local: (local, 0).into(),
            remote: (remote, 0).into(),
        });
        connection.pairing = Some(Pairing {
            peer: remote.map_or(Peer::Here(peer), |_| Peer::Elsewhere(peer)),
            // A peer that may not be reached is one that never comes.
            route: route
                .filter(|&(local, remote)| self.tcp.allows(local) && self.tcp.allows(remote)),
            waiting: None,
            probes: false,
        });
        self.seek(core, id)
    }

    /// A paired QP goes on without its peer, unless a request was under way.
    pub(super) fn lose_peer(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        self.detach(core, id, Parting::Silent)?;
        match core.qp(id)?.is_sending() {
            true => self.give_up(core, id),
            false => self.seek(core, id),
        }
    }

    fn give_up(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        core.qp(id)?.blame(None, Status::RETRY_EXCEEDED);
        self.enter_error(core, id, Some(EventId::LLP_CONNECTION_LOST), Parting::Abort)
    }

    /// The turn of a QP without its peer.
    pub(super) fn await_peer(&mut self, core: &mut Core, id: QpId) -> Result<Turn, Status> {
        let (mut qp, pairing) = (core.qp(id)?, self.pairing(id)?);
        if qp.sq.is_drained() {
            self.enter_error(core, id, Some(EventId::LLP_CLOSE_COMPLETE), Parting::Abort)?;
        } else if qp.peek_request().is_none() {
            return Ok(qp.rest());
        } else if let Some(limit) = qp.retries.for_peer() {
            let since = *pairing.waiting.get_or_insert(qp.schedule.now);
            if qp.schedule.has_passed(id, since + limit) {
                self.give_up(core, id)?;
            }
        }
        Ok(Turn::Blocked)
    }

    fn pairing(&mut self, id: QpId) -> Result<&mut Pairing, Status> {
        (self.connections.of(id).pairing.as_mut()).ok_or(Status::INVALID_QP_STATE)
    }

    /// The peer and route of a QP that seeks its peer. `id` may be any number.
    fn sought(&self, id: QpId) -> Option<(Peer, Option<Route>)> {
        let connection = self
            .connections
            .get(id)
            .filter(|own| own.link == Link::Seeking)?;
        connection.pairing.map(|own| (own.peer, own.route))
    }

    fn seek(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        self.connections.of(id).link = Link::Seeking;
        self.seekers.since = Some(core.schedule.now);
        core.schedule.wake(id);
        let Some((Peer::Elsewhere(peer), Some(route))) = self.sought(id) else {
            return self.meet_here(core, id);
        };
        if listens(route) {
            let held = self.seekers.held.remove(&(route, peer, id));
            if !held.map_or(Ok(false), |socket| {
                self.accept_call(core, (id, peer), socket, 2)
            })? {
                self.seekers.waiting.entry(route).or_default().insert(id);
                self.open_port(core, route);
            }
        } else {
            self.call(core, id, route, false)?;
        }
        Ok(())
    }

    /// Has every QP that lacks its peer try again, after a change of the link.
    pub(super) fn seek_all(&mut self, core: &mut Core) -> Result<(), Status> {
        self.seekers.since = Some(core.schedule.now);
        self.retry_later(core);
        let ids: Vec<_> = self.connections.iter().map(|(id, _)| id).collect();
        ids.into_iter().try_for_each(|id| self.meet_here(core, id))
    }

    /// Joins a QP that seeks a peer on this adapter, if that one seeks it too.
    fn meet_here(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        if let Some((Peer::Here(peer), _)) = self.sought(id).filter(|_| !core.faults.link_down) {
            if self.sought(peer) == Some((Peer::Here(id), None)) {
                self.join(id, peer, true);
                self.met(core, id)?;
                self.met(core, peer)?;
            }
        }
        Ok(())
    }

    fn met(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        self.pairing(id)?.waiting = None;
        let mut qp = core.qp(id)?;
        qp.wake();
        match qp.state {
            State::Connecting => qp.change(Change::Establish),
            // It has met a peer before.
            _ => Ok(()),
        }
    }

    fn met_by_tcp(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        self.stop_waiting(id);
        self.connections.of(id).link = Link::Tcp;
        self.met(core, id)
    }

    pub(super) fn stop_seeking(&mut self, core: &mut Core, id: QpId) {
        self.tcp.detach(core, id, Parting::Abort);
        self.stop_waiting(id);
    }

    fn stop_waiting(&mut self, id: QpId) {
        let route = self.connections.of(id).pairing.and_then(|own| own.route);
        let waiting = &mut self.seekers.waiting;
        let emptied = |route: &Route| {
            waiting
                .get_mut(route)
                .is_some_and(|qps| qps.remove(&id) && qps.is_empty())
        };
        if let Some(route @ (local, _)) = route.filter(emptied) {
            waiting.remove(&route);
            if !waiting
                .keys()
                .any(|&other| other.0 == local && listens(other))
            {
                self.tcp
                    .unlisten(|listener, ip| (listener, ip) == (LISTENER, local));
            }
        }
    }

    fn retry_later(&mut self, core: &mut Core) {
        let now = core.schedule.now;
        let pause = timing::pause(now - self.seekers.since.unwrap_or(now));
        core.schedule.start(Timer::Retry, now + pause);
    }

    /// Makes one more try on each route.
    pub(super) fn retry(&mut self, core: &mut Core) -> Result<(), Status> {
        let first = |(route, qps): (&Route, &BTreeSet<QpId>)| Some((*route, *qps.first()?));
        for (route, id) in self
            .seekers
            .waiting
            .iter()
            .filter_map(first)
            .collect::<Vec<_>>()
        {
            if listens(route) {
                self.open_port(core, route);
            } else {
                self.stop_waiting(id);
                self.call(core, id, route, true)?;
                self.retry_later(core);
            }
        }
        Ok(())
    }

    fn open_port(&mut self, core: &mut Core, (local, _): Route) {
        let place = Listen {
            local: (local, PAIRING_PORT).into(),
            v6_only: false,
            tos: 0,
            backlog: 0,
        };
        if self.addresses.owns(local) && self.tcp.listen(LISTENER, &place, local, true).is_err() {
            self.retry_later(core);
        }
    }

    fn call(
        &mut self,
        core: &mut Core,
        id: QpId,
        (local, remote): Route,
        probes: bool,
    ) -> Result<(), Status> {
        let pairing = self.pairing(id)?;
        let (Peer::Here(peer) | Peer::Elsewhere(peer)) = pairing.peer;
        pairing.probes = probes;
        // Leaving the depths to the QPs' owners also says that the caller knows version 2.
        let connect = Connect {
            ends: Ends {
                local: (local, 0).into(),
                remote: (remote, PAIRING_PORT).into(),
            },
            depths: Depths {
                ird: UNSTATED,
                ord: UNSTATED,
            },
            tos: 0,
            private_data: &introduction(1, id, peer),
        };
        if !self.addresses.owns(local) || self.tcp.connect(core, id, &connect, false).is_err() {
            self.hang_up(core, id);
        }
        Ok(())
    }

    /// Gives up a QP's call, if it is making one, until the next try.
    pub(super) fn hang_up(&mut self, core: &mut Core, id: QpId) {
        if let Some((_, Some(route))) = self.sought(id) {
            self.tcp.detach(core, id, Parting::Abort);
            self.seekers.waiting.entry(route).or_default().insert(id);
            self.retry_later(core);
        }
    }

    /// A call has found its port open. If it was a probe, the QPs behind it call too.
    pub(super) fn reached(&mut self, core: &mut Core, id: QpId) -> Result<(), Status> {
        if let Some(Pairing {
            probes: true,
            route: Some(route),
            ..
        }) = self.connections.of(id).pairing
        {
            for other in self.seekers.waiting.remove(&route).unwrap_or_default() {
                self.call(core, other, route, false)?;
            }
        }
        Ok(())
    }

    pub(super) fn call_answered(
        &mut self,
        core: &mut Core,
        id: QpId,
        reply: Result<Reply, Status>,
    ) -> Result<(), Status> {
        if let Ok(reply) = reply {
            let named = |&(_, from, to): &_| {
                to == id
                    && self
                        .sought(id)
                        .is_some_and(|own| own.0 == Peer::Elsewhere(from))
            };
            let agreed = introduced(&reply.frame.startup)
                .filter(named)
                .and_then(|(version, ..)| mode(version));
            if let Some(mode) =
                agreed.filter(|_| !reply.frame.startup.reject && reply.fault.is_none())
            {
                self.tcp.open(core, id, reply.socket, reply.terms, mode);
                return self.met_by_tcp(core, id);
            }
            self.tcp.decline(core, &reply, false);
        }
        self.hang_up(core, id);
        Ok(())
    }

    /// Accepts a call only if its QP has named the caller's address and number.
    pub(super) fn answer_call(
        &mut self,
        core: &mut Core,
        socket: SocketId,
        frame: Frame,
    ) -> Result<(), Status> {
        let route = (frame.ends.local.ip(), frame.ends.remote.ip());
        let unstated = frame
            .startup
            .depths(UNSTATED)
            .is_some_and(|own| own.ord == UNSTATED);
        let held = &mut self.seekers.held;
        if held.len() >= MAX_QPS as usize {
            held.retain(|_, socket| self.tcp.is_undecided(*socket));
        }
        let has_room = held.len() < MAX_QPS as usize;
        match introduced(&frame.startup).filter(|_| listens(route)) {
            Some((1, from, to))
                if self.sought(to) == Some((Peer::Elsewhere(from), Some(route))) =>
            {
                self.accept_call(core, (to, from), socket, 1 + u8::from(unstated))?;
            }
            Some((1, from, to)) if unstated && has_room => {
                self.tcp.hold(core, socket);
                if let Some(earlier) = self.seekers.held.insert((route, from, to), socket) {
                    self.tcp.reject(core, earlier, &[]);
                }
            }
            _ => self.tcp.reject(core, socket, &[]),
        }
        Ok(())
    }

    /// Says whether the caller was still there.
    fn accept_call(
        &mut self,
        core: &mut Core,
        (id, peer): (QpId, QpId),
        socket: SocketId,
        version: u8,
    ) -> Result<bool, Status> {
        // The owners set the real depths, and may do so after the QPs have met.
        let depths = Depths {
            ird: MAX_IRD,
            ord: MAX_IRD,
        };
        let reply = (depths, &introduction(version, id, peer)[..]);
        let accepted =
            mode(version).is_some_and(|mode| self.tcp.accept(core, id, socket, reply, mode));
        if accepted {
            self.met_by_tcp(core, id)?;
        }
        Ok(accepted)
    }
}
