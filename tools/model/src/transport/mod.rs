// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What carries a QP's messages.
//!
//! The core never calls a transport, and a transport never calls another. Each queues what it has
//! to report, and the adapter's personality, iWARP or RoCE, acts on that.
//!
//! An `Err` from any of them is a fault of the model's own, such as a link to a QP that is gone.

pub mod iwarp;
mod loopback;
mod personality;
pub(crate) mod roce;

pub(crate) use personality::Personality;

use crate::{core::Core, schedule::Turn, QpId, Result};

/// What the peer learns when a QP leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    Abort,
    /// That the QP has failed by itself.
    Fail,
    /// Nothing: it was the transport that reported the end.
    Silent,
}

pub(crate) trait Transport {
    /// Gives a connected QP its turn. It may have work, or the receive that a message waits for.
    fn kick(&mut self, core: &mut Core, id: QpId) -> Result<Turn>;

    /// Takes a QP off its connection, or off the attempt at one.
    fn detach(&mut self, id: QpId, parting: Parting);

    fn connections(&self) -> usize;
}
