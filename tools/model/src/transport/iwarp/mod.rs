// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The iWARP personality: listeners, and the life of each connection.
//!
//! A connection to one of the adapter's own addresses goes by the local link, and any other by
//! TCP. To the host they look alike.

mod addresses;
mod connect;
mod describe;
mod ending;
mod endpoints;
mod explain;
pub mod network;
mod paired;
mod slow;
mod tcp;
pub mod timing;

pub(crate) use {
    connect::{describe, Connect},
    endpoints::Phase,
};
pub use {paired::PAIRING_PORT, tcp::MAX_CALLERS};

use super::{loopback::Loopback, Parting, Transport as _};
use crate::{
    core::Core,
    qp::State,
    schedule::{Timer, Turn},
    table::{PerQp, Spare},
    Config, QpId, Result,
};
use addresses::Addresses;
use endpoints::Endpoints;
use network::{Ends, Network};
use paired::{Pairing, Seekers};
use rnic_iwarp::Ending;
use rnic_wr::status::Status;
use std::time::Instant;
use tcp::{Report, Tcp};

/// What carries a QP's messages, or is to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    #[default]
    None,
    /// This request to one of the adapter's own listeners is undecided.
    Requesting(u32),
    /// The QP is paired, and its peer has not come or has gone.
    Seeking,
    Local(QpId),
    /// A connection, made or in the making.
    Tcp,
}

/// What is known of a QP's connection until the QP is reset.
#[derive(Default)]
pub(crate) struct Connection {
    pub link: Link,
    pub pairing: Spare<Pairing>,
    pub ends: Option<Ends>,
    /// The Terminate message that ended it.
    pub ending: Option<Box<Ending>>,
    /// The endpoint that made it, or zero.
    endpoint: u32,
    /// When an orderly close is aborted.
    close_by: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Iwarp {
    pub addresses: Addresses,
    pub endpoints: Endpoints,
    pub connections: PerQp<Connection>,
    pub tcp: Tcp,
    pub loopback: Loopback,
    seekers: Seekers,
    gates: slow::Gates,
}

impl Iwarp {
    pub fn new(config: &Config, network: Box<dyn Network>) -> Self {
        Self {
            tcp: Tcp::new(config, network),
            ..Self::default()
        }
    }

    /// Drops every address, endpoint and connection.
    pub fn reset(&mut self) {
        self.tcp.reset();
        (self.addresses, self.endpoints, self.connections) = Default::default();
        (self.loopback, self.seekers, self.gates) = Default::default();
    }

    /// Gives a QP its turn.
    #[inline]
    pub fn kick(&mut self, core: &mut Core, id: QpId) -> Result<Turn> {
        let (mut qp, connection) = (core.qp(id)?, self.connections.of(id));
        if (connection.close_by).is_some_and(|due| qp.schedule.has_passed(id, due)) {
            return self.abort_close(core, id).and(Ok(Turn::Blocked));
        }
        match (qp.state, connection.link) {
            (State::Error, _) => Ok(qp.flush()),
            (_, Link::Seeking) => self.await_peer(core, id),
            (_, Link::Local(peer)) if qp.faults.wire.is_active() => {
                self.kick_slowly(core, id, peer)
            }
            (_, Link::Local(_)) => self.loopback.kick(core, id),
            (State::Rts | State::Closing, Link::Tcp) => self.tcp.kick(core, id),
            (_, Link::None | Link::Requesting(_) | Link::Tcp) => Ok(Turn::Blocked),
        }
    }

    /// Acts on a timer that is not the core's.
    pub fn expire(&mut self, core: &mut Core, timer: Timer) -> Result {
        match timer {
            Timer::Connection(socket) => self.tcp.wake(socket),
            Timer::Request(handle) => self.reject(core, handle, Status::CONN_TIMEDOUT, &[])?,
            _ => self.retry(core)?,
        }
        Ok(())
    }

    /// Acts on what the core and the transports have reported, so that no report outlives the
    /// connection that it is about. It follows each turn, poll, timer and verb.
    #[inline]
    pub fn settle(&mut self, core: &mut Core) -> Result {
        loop {
            if let Some(id) = core.schedule.failed.pop_front() {
                self.detach(core, id, Parting::Fail)?;
            } else if let Some((id, end)) = self.loopback.ends.pop_front() {
                self.ended(core, id, end.into())?;
            } else if let Some(report) = self.tcp.reports.pop_front() {
                self.take_report(core, report)?;
            } else {
                return Ok(());
            }
        }
    }

    fn take_report(&mut self, core: &mut Core, report: Report) -> Result {
        match report {
            Report::Requested(paired::LISTENER, frame) => self.answer_call(core, frame),
            Report::Requested(listener, frame) => self.requested(core, listener, frame),
            Report::Reached(id) => self.reached(core, id),
            Report::Replied(id, reply) => match self.connections.of(id).link {
                Link::Seeking => self.answered(core, id, reply),
                _ => self.replied(core, id, reply),
            },
            Report::Ended(id, end) => self.ended(core, id, end),
        }
    }
}
