// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The last moments of a socket whose QP has left.
//!
//! A program may exit as soon as it has seen a completion, when the data has only reached this
//! host's socket. A reset would discard that data, and so would closing with input unread.

use super::{
    socket::Socket,
    spool::{Pool, Spool},
    timing, Next,
};
use std::{io, time::Instant};

pub struct Linger {
    unsent: Vec<u8>,
    /// End with a reset, rather than in order.
    reset: bool,
    finished: bool,
    since: Instant,
}

impl Linger {
    pub fn new(unsent: Vec<u8>, reset: bool, now: Instant) -> Self {
        Self {
            unsent,
            reset,
            finished: false,
            since: now,
        }
    }

    /// Returns `None` when the socket is to be dropped.
    pub fn run(&mut self, socket: &mut Socket, pool: &mut Pool, now: Instant) -> Option<Next> {
        let closed = self.exchange(socket, pool).ok()?;
        let deadline = self.since + timing::LINGER;
        let sent = self.unsent.is_empty();
        if now >= deadline || (self.reset && sent && socket.is_drained()) {
            socket.reset_on_drop();
            return None;
        }
        if closed && sent {
            return None;
        }
        Some(if socket.readable && !closed {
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
            socket.finish();
            self.finished = true;
        }
        let mut bin = Spool::default();
        let count = socket.read(bin.room(pool));
        bin.release(pool);
        Ok(count? == Some(0))
    }
}
