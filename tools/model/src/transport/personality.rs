// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's protocol, which is chosen when it is made.

use super::{iwarp::Iwarp, roce::Roce, Transport as _};
use crate::{
    core::Core,
    qp::Qp,
    schedule::{Timer, Turn},
    QpId, Result,
};
use std::{
    fmt::{self, Write},
    os::fd::BorrowedFd,
    time::Instant,
};

pub(crate) enum Personality {
    Iwarp(Iwarp),
    Roce(Roce),
}

/// Calls a method that both have.
macro_rules! either {
    ($this:ident.$($call:tt)*) => {
        match $this {
            Personality::Iwarp(iwarp) => iwarp.$($call)*,
            Personality::Roce(roce) => roce.$($call)*,
        }
    };
}

impl Personality {
    /// Drops every address and connection.
    pub fn reset(&mut self) {
        either!(self.reset())
    }

    /// Gives a QP its turn.
    #[inline]
    pub fn kick(&mut self, core: &mut Core, id: QpId) -> Result<Turn> {
        either!(self.kick(core, id))
    }

    /// Serves the network, and says whether it had anything.
    #[inline]
    pub fn poll(&mut self, core: &mut Core) -> Result<bool> {
        match self {
            Self::Iwarp(iwarp) => iwarp.tcp.poll(core),
            Self::Roce(roce) => roce.poll(core),
        }
    }

    /// The same for an adapter that is not running. The guest's own frames still have to pass.
    pub fn relay(&mut self) -> bool {
        match self {
            Self::Iwarp(_) => false,
            Self::Roce(roce) => roce.wire.port.poll(None),
        }
    }

    /// Readable when one of those two has something to do.
    pub fn fd(&self, running: bool) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Iwarp(iwarp) => iwarp.tcp.fd().filter(|_| running),
            Self::Roce(roce) => roce.wire.port.fd(),
        }
    }

    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        if let Self::Iwarp(iwarp) = self {
            iwarp.tcp.now = now;
        }
    }

    /// Acts on a timer that is not the core's.
    pub fn expire(&mut self, core: &mut Core, timer: Timer) -> Result {
        either!(self.expire(core, timer))
    }

    /// Acts on what has been reported. It follows each turn, poll, timer and verb.
    #[inline]
    pub fn settle(&mut self, core: &mut Core) -> Result {
        either!(self.settle(core))
    }

    /// Forgets all about a QP.
    pub fn release(&mut self, core: &mut Core, id: QpId) -> Result {
        either!(self.release(core, id))
    }

    /// Injects the loss of a QP's connection. Fails if there is none.
    pub fn reset_connection(&mut self, core: &mut Core, id: QpId) -> Result {
        either!(self.reset_connection(core, id))
    }

    /// Whether the host has said that its interface is down.
    pub fn link_down(&mut self) -> &mut bool {
        match self {
            Self::Iwarp(iwarp) => &mut iwarp.addresses.link_down,
            Self::Roce(roce) => &mut roce.wire.link_down,
        }
    }

    /// Acts on a change of that, or of the adapter's own link. RoCE's QPs find out by timeouts.
    pub fn update_link(&mut self, core: &mut Core) -> Result {
        match self {
            Self::Iwarp(iwarp) => iwarp.update_link(core),
            Self::Roce(_) => Ok(()),
        }
    }

    pub fn endpoints(&self) -> usize {
        match self {
            Self::Iwarp(Iwarp { endpoints, .. }) => {
                endpoints.table.objects.len() + endpoints.requests.objects.len()
            }
            Self::Roce(_) => 0,
        }
    }

    pub fn connections(&self) -> usize {
        match self {
            Self::Iwarp(iwarp) => iwarp.loopback.connections() + iwarp.tcp.connections(),
            Self::Roce(roce) => roce.connections(),
        }
    }

    /// Whether the work comes from another machine too.
    pub fn has_peers(&self) -> bool {
        match self {
            Self::Iwarp(iwarp) => iwarp.tcp.connections() > 0,
            Self::Roce(roce) => roce.wire.has_peers(),
        }
    }

    /// Writes a line for the link, and for each address and the like.
    pub fn describe(&self, out: &mut impl Write) -> fmt::Result {
        either!(self.describe(out))
    }

    /// The QP of this adapter to which a QP sends, if its peer is here.
    pub fn local_peer(&self, id: QpId) -> Option<QpId> {
        either!(self.local_peer(id))
    }

    pub fn link_name(&self, id: QpId) -> String {
        either!(self.link_name(id))
    }

    /// Writes the end of a QP's line.
    pub fn describe_qp(&self, qp: &Qp, out: &mut impl Write) -> fmt::Result {
        match self {
            Self::Iwarp(iwarp) => iwarp.describe_qp(qp.id(), out),
            Self::Roce(roce) => roce.describe_qp(qp, out),
        }
    }
}
