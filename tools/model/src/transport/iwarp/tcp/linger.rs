// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The last moments of a socket whose QP has left.
//!
//! A program may exit as soon as it has seen a completion, when the data has only reached this
//! host's socket. A reset would discard that data, and so would closing with input unread.

use super::{
    super::timing,
    socket::Socket,
    spool::{Pool, Spool},
    Next,
};
use std::{io, time::Instant};

pub struct Linger {
    unsent: Vec<u8>,
    /// End with a reset, rather than in order.
    reset: bool,
    finished: bool,
    since: Instant,
    /// Whether there is room for it after its first turn.
    pub may_stay: bool,
}

impl Linger {
    pub fn new(unsent: Vec<u8>, reset: bool, now: Instant) -> Self {
        Self {
            unsent,
            reset,
            finished: false,
            since: now,
            may_stay: true,
        }
    }

    /// Returns `None` when the socket is to be dropped.
    pub fn run(&mut self, socket: &mut Socket, pool: &mut Pool, now: Instant) -> Option<Next> {
        let closed = self.exchange(socket, pool).ok()?;
        let deadline = self.since + timing::LINGER;
        let sent = self.unsent.is_empty() && socket.held() == 0;
        let drained = self.reset && sent && socket.unacknowledged() == 0;
        if closed && sent && !drained && now < deadline {
            return None;
        }
        if drained || now >= deadline || !self.may_stay {
            socket.inner.reset_on_drop();
            return None;
        }
        Some(if socket.is.readable && !closed {
            Next::Turn
        } else if self.reset {
            Next::Until(deadline.min(now + timing::pause(now - self.since)))
        } else {
            Next::Until(deadline)
        })
    }

    /// Sends, and discards what comes. Returns whether the peer has closed.
    fn exchange(&mut self, socket: &mut Socket, pool: &mut Pool) -> io::Result<bool> {
        if !self.unsent.is_empty() {
            let count = socket.write(&self.unsent)?;
            self.unsent.drain(..count);
        }
        if self.unsent.is_empty() && !self.reset && !self.finished {
            socket.shutdown();
            self.finished = true;
        }
        let mut bin = Spool::default();
        let count = socket.read(bin.room(pool));
        bin.release(pool);
        Ok(count? == Some(0))
    }
}
