// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connects QPs that were each told the other's address and number, as on InfiniBand.
//!
//! The adapter with the lower address calls [`PAIRING_PORT`] of the other until it is accepted.
//! The other listens there only while it has a QP that waits. The private data of the request and
//! of the reply is [`MAGIC`], the sender's QP number and the receiver's.

use super::{
    channel::Channel,
    listen::Owner,
    setup::{dismiss, Call, Step},
    socket::Socket,
    timing, Alarm, Id, Net, Next, State,
};
use crate::engine::{
    link::{Ends, QpId},
    Engine,
};
use rnic_iwarp::startup::{Depths, Startup};
use rnic_wr::limits::MAX_READ_DEPTH;
use std::{
    net::{IpAddr, SocketAddr},
    time::Instant,
};

pub const PAIRING_PORT: u16 = 17471;
/// The last byte is the version.
const MAGIC: &[u8; 8] = b"rnic-qp\x01";

/// The owners set the real ones, and may do so after the QPs have met.
const DEPTHS: Depths = Depths {
    ird: MAX_READ_DEPTH as u16,
    ord: MAX_READ_DEPTH as u16,
};

/// A QP that has yet to meet its peer.
#[derive(Clone, Copy)]
pub struct Seeker {
    local: IpAddr,
    remote: IpAddr,
    remote_qp: QpId,
    since: Instant,
    /// When it tries again.
    due: Option<Instant>,
}

impl Seeker {
    fn listens(&self) -> bool {
        self.local > self.remote
    }
}

fn introduction(from: QpId, to: QpId) -> Vec<u8> {
    [&MAGIC[..], &from.to_be_bytes(), &to.to_be_bytes()].concat()
}

/// The sender's QP and the receiver's.
fn introduced(frame: &Startup) -> Option<(QpId, QpId)> {
    frame.enhancement?.ready?;
    let (from, to) = frame
        .private_data
        .strip_prefix(MAGIC)?
        .split_first_chunk()?;
    Some((
        u32::from_be_bytes(*from),
        u32::from_be_bytes(to.try_into().ok()?),
    ))
}

/// Whether `reply` comes from the QP that `request` asked for.
pub fn agrees(request: &Startup, reply: &Startup) -> bool {
    introduced(reply) == introduced(request).map(|(from, to)| (to, from))
}

impl Net {
    /// Seeks the peer until `Engine::paired` or an abort. The ports are 0.
    pub fn pair(&mut self, qp: QpId, remote_qp: QpId, ends: Ends, now: Instant) {
        let seeker = Seeker {
            local: ends.local.ip(),
            remote: ends.remote.ip(),
            remote_qp,
            since: now,
            due: None,
        };
        // A peer that may not be reached is one that never answers.
        if self.allows(seeker.local) && self.allows(seeker.remote) {
            self.seekers.insert(qp, seeker);
            self.seek(qp, now);
        }
    }

    pub(super) fn seek(&mut self, qp: QpId, now: Instant) {
        let Some(&seeker) = self.seekers.get(&qp) else {
            return;
        };
        let started = if !self.link_up || !self.addresses.contains(&seeker.local) {
            false
        } else if seeker.listens() {
            let local = SocketAddr::new(seeker.local, PAIRING_PORT);
            let opened = self.open_door(Owner::Pairing, local, 0);
            opened.map_err(|error| self.complain(local, &error)).is_ok()
        } else {
            let data = introduction(qp, seeker.remote_qp);
            let call = Call {
                qp,
                ends: Ends {
                    local: SocketAddr::new(seeker.local, 0),
                    remote: SocketAddr::new(seeker.remote, PAIRING_PORT),
                },
                tos: 0,
                depths: DEPTHS,
                request: Startup::request(self.crc, Some(DEPTHS), &data),
                paired: true,
            };
            self.dial(call, now).is_ok()
        };
        if !started {
            self.seek_later(qp, now);
        }
    }

    /// Plans another try. Returns whether the QP is seeking a peer at all.
    pub(super) fn seek_later(&mut self, qp: QpId, now: Instant) -> bool {
        let Some(seeker) = self.seekers.get_mut(&qp) else {
            return false;
        };
        let due = now + timing::pause(now - seeker.since);
        seeker.due = Some(due);
        self.alarms.insert((due, Alarm::Seek(qp)));
        true
    }

    pub(super) fn stop_seeking(&mut self, qp: QpId) {
        let Some(seeker) = self.seekers.remove(&qp) else {
            return;
        };
        if let Some(due) = seeker.due {
            self.alarms.remove(&(due, Alarm::Seek(qp)));
        }
        let shares_door = |other: &Seeker| other.listens() && other.local == seeker.local;
        if seeker.listens() && !self.seekers.values().any(shares_door) {
            self.close_door(Owner::Pairing, seeker.local);
        }
    }

    pub(super) fn met(&mut self, qp: QpId, engine: &mut Engine) {
        self.stop_seeking(qp);
        engine.paired(qp);
    }

    /// Accepts a request only if its QP has named the caller's address and number.
    pub(super) fn answer_pairing(
        &mut self,
        id: Id,
        socket: &mut Socket,
        request: &Startup,
        engine: &mut Engine,
        now: Instant,
    ) -> Step {
        let ends = socket.ends().ok()?;
        let expected = introduced(request).filter(|&(from, to)| {
            self.seekers.get(&to).is_some_and(|seeker| {
                let caller = (ends.local.ip(), ends.remote.ip(), from);
                seeker.listens() && (seeker.local, seeker.remote, seeker.remote_qp) == caller
            })
        });
        let Some((from, qp)) = expected else {
            return Some((dismiss(request.reject(&[]).encode(), now), Next::Turn));
        };
        let (reply, terms) = request.accept(self.crc, DEPTHS, &introduction(qp, from));
        socket.write_first(&reply.encode()).ok()?;
        self.by_qp.insert(qp, id);
        self.met(qp, engine);
        let channel = Channel::new(qp, socket, terms, true, now);
        Some((State::Open(channel), Next::Turn))
    }
}
