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
    timing, Connect, Iwarp, Link, MAX_CALLERS,
};
use crate::{
    core::Core,
    qp::{Change, State},
    schedule::{Timer, Turn},
    transport::{Parting, Transport as _},
    QpId, Result,
};
use rnic_iwarp::{
    startup::{Startup, MAX_IRD, UNSTATED},
    Mode,
};
use rnic_transport::Depths;
use rnic_wr::{codes::EventId, limits::MAX_QPS, status::Status};
use std::{
    collections::{btree_map::Entry, BTreeMap, BTreeSet},
    net::IpAddr,
    time::Instant,
};

pub const PAIRING_PORT: u16 = 17471;
/// Stands for pairing where TCP wants a listener's handle. No endpoint has it.
pub const LISTENER: u32 = 0;
const MAGIC: &[u8; 7] = b"rnic-qp";

/// The local and the remote address.
type Route = (IpAddr, IpAddr);

/// The same, as far as the host has given them.
type Wanted = (Option<IpAddr>, Option<IpAddr>);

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
    let numbers = [from, to].map(u32::to_be_bytes);
    [MAGIC, &[version][..], numbers.as_flattened()].concat()
}

/// The version, the sender's QP and the receiver's.
fn introduced(frame: &Startup) -> Option<(u8, QpId, QpId)> {
    frame.enhancement?.ready?;
    let (version, numbers) = frame.private_data.strip_prefix(MAGIC)?.split_first()?;
    let numbers = u64::from_be_bytes(numbers.try_into().ok()?);
    Some((*version, (numbers >> 32) as u32, numbers as u32))
}

fn mode(version: u8) -> Mode {
    match version {
        1 => Mode::Confirmed,
        _ => Mode::Retrying,
    }
}

fn listens((local, remote): Route) -> bool {
    local > remote
}

impl Iwarp {
    /// QP_PAIR. Without a remote address, the peer is on this adapter.
    pub fn pair(&mut self, core: &mut Core, id: QpId, peer: QpId, ips: Wanted) -> Result {
        let (local, remote) = ips;
        core.qp(id)?.change(Change::Connect)?;
        let remote = remote.filter(|ip| Some(*ip) != local && !self.addresses.owns(*ip));
        let wanted = local.filter(|ip| self.addresses.owns(*ip));
        let any = IpAddr::from([0; 4]);
        let source = |remote| match self.addresses.source(wanted.unwrap_or(any), remote) {
            Err(Status::NET_DOWN) => wanted,
            source => source.ok(),
        };
        let route = remote.and_then(source).zip(remote);
        let allowed = |&(local, remote): &Route| self.tcp.allows(local) && self.tcp.allows(remote);
        let connection = self.connections.of(id);
        connection.ends = route.map(|(local, remote)| Ends::new((local, 0), (remote, 0)));
        *connection.pairing = Some(Pairing {
            peer: remote.map_or(Peer::Here(peer), |_| Peer::Elsewhere(peer)),
            // A peer that may not be reached is one that never comes.
            route: route.filter(allowed),
            waiting: None,
            probes: false,
        });
        self.seek(core, id)
    }

    /// A paired QP goes on without its peer, unless a request was under way.
    pub(super) fn lose_peer(&mut self, core: &mut Core, id: QpId) -> Result {
        self.detach(core, id, Parting::Silent)?;
        match core.qp(id)?.is_sending() {
            true => self.give_up(core, id),
            false => self.seek(core, id),
        }
    }

    pub(super) fn give_up(&mut self, core: &mut Core, id: QpId) -> Result {
        core.qp(id)?.blame(None, Status::RETRY_EXCEEDED);
        self.end(core, id, Some(EventId::LLP_CONNECTION_LOST), Parting::Abort)
    }

    /// The turn of a QP without its peer.
    pub(super) fn await_peer(&mut self, core: &mut Core, id: QpId) -> Result<Turn> {
        let (mut qp, pairing) = (core.qp(id)?, self.pairing(id)?);
        if qp.sq.is_drained() {
            self.end(core, id, Some(EventId::LLP_CLOSE_COMPLETE), Parting::Abort)?;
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

    fn pairing(&mut self, id: QpId) -> Result<&mut Pairing> {
        (self.connections.of(id).pairing.as_mut()).ok_or(Status::INVALID_QP_STATE)
    }

    /// The peer and route of a QP that seeks its peer. `id` may be any number.
    fn sought(&self, id: QpId) -> Option<(Peer, Option<Route>)> {
        let connection = (self.connections.get(id)).filter(|own| own.link == Link::Seeking)?;
        connection.pairing.map(|own| (own.peer, own.route))
    }

    fn seek(&mut self, core: &mut Core, id: QpId) -> Result {
        self.connections.of(id).link = Link::Seeking;
        self.seekers.since = Some(core.schedule.now);
        core.schedule.wake(id);
        let Some((Peer::Elsewhere(peer), Some(route))) = self.sought(id) else {
            return self.meet_here(core, id);
        };
        if !listens(route) {
            return self.call(core, id, route, false);
        }
        self.seekers.waiting.entry(route).or_default().insert(id);
        if let Some(socket) = self.seekers.held.remove(&(route, peer, id)) {
            self.take_call(core, (id, peer), socket, 2)?;
        }
        if self.sought(id).is_some() {
            self.open_port(core, route);
        }
        Ok(())
    }

    /// Has every QP that lacks its peer try again, after a change of the link.
    pub(super) fn seek_all(&mut self, core: &mut Core) -> Result {
        self.seekers.since = Some(core.schedule.now);
        self.retry_later(core);
        let ids: Vec<_> = self.connections.iter().map(|(id, _)| id).collect();
        ids.into_iter().try_for_each(|id| self.meet_here(core, id))
    }

    /// Joins a QP that seeks a peer on this adapter, if that one seeks it too.
    fn meet_here(&mut self, core: &mut Core, id: QpId) -> Result {
        if let Some((Peer::Here(peer), _)) = self.sought(id).filter(|_| !core.faults.link_down) {
            if self.sought(peer) == Some((Peer::Here(id), None)) {
                self.join(id, peer, true);
                self.met(core, id)?;
                self.met(core, peer)?;
            }
        }
        Ok(())
    }

    fn met(&mut self, core: &mut Core, id: QpId) -> Result {
        self.pairing(id)?.waiting = None;
        let mut qp = core.qp(id)?;
        qp.wake();
        match qp.state {
            State::Connecting => qp.change(Change::Establish),
            // It has met a peer before.
            _ => Ok(()),
        }
    }

    fn met_by_tcp(&mut self, core: &mut Core, id: QpId) -> Result {
        self.stop_waiting(id);
        self.connections.of(id).link = Link::Tcp;
        self.met(core, id)
    }

    pub(super) fn stop_seeking(&mut self, id: QpId) {
        self.tcp.detach(id, Parting::Abort);
        self.stop_waiting(id);
    }

    fn stop_waiting(&mut self, id: QpId) {
        let route = self.connections.of(id).pairing.and_then(|own| own.route);
        let Some(Entry::Occupied(mut qps)) = route.map(|own| self.seekers.waiting.entry(own))
        else {
            return;
        };
        if qps.get_mut().remove(&id) && qps.get().is_empty() {
            let ((local, _), _) = qps.remove_entry();
            let mut routes = self.seekers.waiting.keys();
            if !routes.any(|&other| other.0 == local && listens(other)) {
                self.tcp.unlisten(|own, ip| (own, ip) == (LISTENER, local));
            }
        }
    }

    fn retry_later(&mut self, core: &mut Core) {
        let now = core.schedule.now;
        let pause = timing::pause(now - self.seekers.since.unwrap_or(now));
        core.schedule.start(Timer::Retry, now + pause);
    }

    /// Makes one more try on each route.
    pub(super) fn retry(&mut self, core: &mut Core) -> Result {
        let first = |(route, qps): (&Route, &BTreeSet<QpId>)| Some((*route, *qps.first()?));
        let firsts: Vec<_> = self.seekers.waiting.iter().filter_map(first).collect();
        for (route, id) in firsts {
            if listens(route) {
                self.open_port(core, route);
            } else {
                self.call(core, id, route, true)?;
                self.retry_later(core);
            }
        }
        Ok(())
    }

    fn open_port(&mut self, core: &mut Core, (local, _): Route) {
        let place = Listen::at((local, PAIRING_PORT).into());
        if self.addresses.owns(local) && self.tcp.listen(LISTENER, &place, local, true).is_err() {
            self.retry_later(core);
        }
    }

    fn call(&mut self, core: &mut Core, id: QpId, route: Route, probes: bool) -> Result {
        let ((local, remote), pairing) = (route, self.pairing(id)?);
        let (Peer::Here(peer) | Peer::Elsewhere(peer)) = pairing.peer;
        pairing.probes = probes;
        self.stop_waiting(id);
        // Leaving the depths to the QPs' owners also says that the caller knows version 2.
        let connect = Connect {
            ends: Ends::new((local, 0), (remote, PAIRING_PORT)),
            depths: Depths::both(UNSTATED),
            tos: 0,
            private_data: &introduction(1, id, peer),
        };
        if !self.addresses.owns(local) || self.tcp.connect(id, &connect, false).is_err() {
            self.hang_up(core, id);
        }
        Ok(())
    }

    /// Gives up a QP's call, if it is making one, until the next try.
    pub(super) fn hang_up(&mut self, core: &mut Core, id: QpId) {
        if let Some((_, Some(route))) = self.sought(id) {
            self.tcp.detach(id, Parting::Abort);
            self.seekers.waiting.entry(route).or_default().insert(id);
            self.retry_later(core);
        }
    }

    /// A call has found its port open. If it was a probe, the QPs behind it call too: as many as
    /// the peer will wait for at once, and the last of those is the next probe.
    pub(super) fn reached(&mut self, core: &mut Core, id: QpId) -> Result {
        let pairing = *self.connections.of(id).pairing;
        let Some(route) = pairing.filter(|own| own.probes).and_then(|own| own.route) else {
            return Ok(());
        };
        let behind =
            (self.seekers.waiting.get(&route).into_iter()).flat_map(|qps| qps.range(id + 1..));
        let batch: Vec<_> = behind.take(MAX_CALLERS / 2).copied().collect();
        for &other in &batch {
            self.call(core, other, route, batch.last() == Some(&other))?;
        }
        Ok(())
    }

    pub(super) fn answered(&mut self, core: &mut Core, id: QpId, reply: Result<Reply>) -> Result {
        if let Ok(reply) = reply {
            let (socket, startup) = (reply.frame.socket, &reply.frame.startup);
            let peer = self.pairing(id)?.peer;
            let good = |from, to| !startup.reject && (peer, id) == (Peer::Elsewhere(from), to);
            match introduced(startup) {
                Some((version @ (1 | 2), from, to)) if good(from, to) && reply.fault.is_none() => {
                    self.tcp.open(id, socket, reply.terms, mode(version));
                    return self.met_by_tcp(core, id);
                }
                _ => self.tcp.decline(&reply, false),
            }
        }
        self.hang_up(core, id);
        Ok(())
    }

    /// Accepts a call only if its QP has named the caller's address and number.
    pub(super) fn answer_call(&mut self, core: &mut Core, frame: Frame) -> Result {
        let (socket, startup) = (frame.socket, &frame.startup);
        let route = (frame.ends.local.ip(), frame.ends.remote.ip());
        let version = 1 + u8::from(startup.depths(UNSTATED) == Some(Depths::both(UNSTATED)));
        let Some((1, from, to)) = introduced(startup).filter(|_| listens(route)) else {
            self.tcp.reject(socket, &[]);
            return Ok(());
        };
        if self.sought(to) == Some((Peer::Elsewhere(from), Some(route))) {
            return self.take_call(core, (to, from), socket, version);
        }
        let held = &mut self.seekers.held;
        if held.len() >= MAX_QPS as usize {
            held.retain(|_, socket| self.tcp.is_undecided(*socket));
        }
        let unwanted = match version == 2 && held.len() < MAX_QPS as usize {
            true => held.insert((route, from, to), self.tcp.hold(socket)),
            false => Some(socket),
        };
        unwanted.inspect(|socket| self.tcp.reject(*socket, &[]));
        Ok(())
    }

    /// If the caller has gone meanwhile, the QP waits on.
    fn take_call(
        &mut self,
        core: &mut Core,
        qps: (QpId, QpId),
        call: SocketId,
        version: u8,
    ) -> Result {
        // The owners set the real depths, and may do so after the QPs have met.
        let (depths, data) = (Depths::both(MAX_IRD), introduction(version, qps.0, qps.1));
        match self.tcp.accept(qps.0, call, (depths, &data, mode(version))) {
            true => self.met_by_tcp(core, qps.0),
            false => Ok(()),
        }
    }
}
