// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A connection that carries a QP's messages: its turns, its timers and its end.

use super::{
    endpoint::Qp,
    linger::Linger,
    socket::Socket,
    timing,
    transfer::{Break, Scratch, Transfer},
    Next,
};
use crate::engine::{
    link::{End, Fault, QpId, Ticket},
    Engine,
};
use rnic_iwarp::{startup::Terms, Stream, Terminate, Want};
use rnic_wr::codes::EventId;
use std::{
    io,
    time::{Duration, Instant},
};

/// How a channel's socket is to be closed.
#[derive(Clone, Copy)]
pub enum Parting {
    /// In order, after this message if there is one.
    Close(Option<Terminate>),
    /// With a reset, once the peer has all that was completed here.
    Abort,
    /// With a reset, at once.
    Drop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The QP wants to close, when all has been sent.
    Closing,
    /// The sending half is closed.
    Finished,
    /// The QP has left, and the engine's order is on its way.
    Abandoned,
}

pub struct Channel {
    pub qp: QpId,
    transfer: Transfer,
    phase: Phase,
    paired: bool,
    opened: Instant,
    /// How long after that the ready-to-receive message is next repeated.
    reminder: Duration,
    /// Why sending failed. The channel ends when what came before has been read.
    failure: Option<io::Error>,
    /// When the connection was first seen to be broken.
    broken: Option<Instant>,
    /// For a paired QP: since when it has waited for the peer, and for which request's receive.
    waiting: Option<(Instant, Option<u32>)>,
}

impl Channel {
    pub fn new(qp: QpId, socket: &Socket, terms: Terms, paired: bool, now: Instant) -> Box<Self> {
        let mut stream = Stream::new(terms, socket.mss());
        if paired {
            // Its peer may keep the window shut for as long as it lacks a receive.
            stream = stream.confirmed();
        } else {
            socket.set_patience(timing::SILENCE);
        }
        Box::new(Self {
            qp,
            transfer: Transfer::new(stream),
            phase: Phase::Open,
            paired,
            opened: now,
            reminder: timing::REMINDER,
            failure: None,
            broken: None,
            waiting: None,
        })
    }

    pub fn close(&mut self) {
        if self.phase == Phase::Open {
            self.phase = Phase::Closing;
        }
    }

    /// Takes a turn. An error means that the channel has ended, and that the engine knows.
    pub fn run(
        &mut self,
        socket: &mut Socket,
        engine: &mut Engine,
        scratch: &mut Scratch,
        now: Instant,
    ) -> Result<Next, Parting> {
        if self.phase == Phase::Abandoned {
            return Ok(Next::Event);
        }
        let ird = engine.depths(self.qp).ird;
        self.transfer.stream.set_ird(ird as u16);
        let qp = &mut Qp::new(engine, self.qp);
        let before = scratch.moved;
        let outcome = self.exchange(socket, qp, scratch);
        self.broken = self.broken.or(socket.broken.then_some(now));
        self.transfer.inbox.release(&mut scratch.pool);
        self.transfer.outbox.release(&mut scratch.pool);
        match outcome {
            Ok(more) => {
                let next = self.watch(qp.engine, scratch.moved != before, now)?;
                Ok(if more { Next::Turn } else { next })
            }
            Err(_) if qp.is_gone() => {
                self.phase = Phase::Abandoned;
                Ok(Next::Event)
            }
            Err(cause) => Err(self.end(cause, socket, qp, scratch)),
        }
    }

    /// Returns whether there is more to do at once.
    fn exchange(
        &mut self,
        socket: &mut Socket,
        qp: &mut Qp<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool, Break> {
        let more = self.transfer.receive(socket, qp, scratch)?;
        // A paired sender that gave up has failed the message, so it must not arrive later.
        if self.paired && socket.hung_up && self.transfer.stream.want() == Want::Receive {
            return Err(Break::Closed);
        }
        if self.failure.is_some() && !socket.readable {
            return Err(Break::Closed);
        }
        if self.failure.is_some() || self.phase == Phase::Finished {
            return Ok(more);
        }
        let unsent = match self.transfer.transmit(socket, qp, scratch, true) {
            Err(Break::Failed(error)) => {
                self.failure = Some(error);
                (socket.readable, socket.hung_up, socket.broken) = (true, true, true);
                return Ok(true);
            }
            other => other?,
        };
        if self.phase == Phase::Closing && !self.has_output() {
            socket.finish();
            self.phase = Phase::Finished;
        }
        Ok(more || unsent)
    }

    fn has_output(&self) -> bool {
        self.transfer.stream.has_frames() || !self.transfer.outbox.is_empty()
    }

    /// siw overlooks what arrives just after it has sent its MPA reply, until more arrives. Its
    /// consumer would wait for ever, so a peer that stays silent gets more.
    fn remind(&mut self, now: Instant) -> Option<Next> {
        let stream = &mut self.transfer.stream;
        if self.paired || !stream.is_unanswered() || self.reminder > timing::OPENING {
            return None;
        }
        let due = self.opened + self.reminder;
        if now < due {
            return Some(Next::Until(due));
        }
        stream.remind();
        self.reminder = 2 * (now - self.opened);
        Some(Next::Turn)
    }

    /// Acts on the timer that is due, or says when one will be.
    fn watch(&mut self, engine: &mut Engine, moved: bool, now: Instant) -> Result<Next, Parting> {
        if let Some(next) = self.remind(now) {
            return Ok(next);
        }
        let lost = End::Broken(EventId::LLP_CONNECTION_LOST);
        let no_receive = Fault::NO_RECEIVE.message();
        let has_output = self.has_output();
        let stream = &mut self.transfer.stream;
        let stalled = stream.want() == Want::Receive;
        let (deadline, end) = if let (true, Some(since)) = (stalled, self.broken) {
            let reset = End::Broken(EventId::LLP_CONNECTION_RESET);
            (Some(since + timing::AFTER_RESET), reset)
        } else if stream.is_opening() {
            let deadline = self.opened + timing::OPENING;
            if now >= deadline && stream.give_up_opening() {
                return Ok(Next::Turn);
            }
            (Some(deadline), lost)
        } else if self.paired && !stalled && (has_output || stream.awaits_answer()) {
            let unreceived = stream.unreceived();
            let since = match self.waiting {
                Some((since, earlier))
                    if earlier == unreceived && (earlier.is_some() || !moved) =>
                {
                    since
                }
                _ => now,
            };
            self.waiting = Some((since, unreceived));
            match unreceived {
                Some(ticket) => (
                    engine.rnr_patience(self.qp).map(|limit| since + limit),
                    End::Terminated(&no_receive, Some(Ticket(ticket))),
                ),
                None => (Some(since + timing::SILENCE), lost),
            }
        } else {
            self.waiting = None;
            (None, lost)
        };
        match deadline {
            Some(deadline) if now >= deadline => {
                engine.ended(self.qp, end);
                Err(Parting::Drop)
            }
            _ => Ok(deadline.map_or(Next::Event, Next::Until)),
        }
    }

    fn end(
        &mut self,
        cause: Break,
        socket: &mut Socket,
        qp: &mut Qp<'_>,
        scratch: &mut Scratch,
    ) -> Parting {
        let error = match cause {
            Break::Ended(ending) => {
                tracing::debug!("QP {} terminates: {ending:x?}", self.qp);
                if ending.fault.is_some() && self.phase != Phase::Finished {
                    // The peer's earlier requests were good, so their answers go if there is room.
                    let qp = &mut Qp::new(qp.engine, self.qp);
                    let _ = self.transfer.transmit(socket, qp, scratch, false);
                }
                qp.report(&ending);
                return Parting::Close(ending.fault.map(|_| ending.message));
            }
            Break::Closed => self.failure.take(),
            Break::Failed(error) => Some(error),
        };
        let whole = self.transfer.stream.is_between_messages() && self.transfer.inbox.is_empty();
        let (end, parting) = match error.map(|error| error.kind()) {
            // A peer that was still sending cannot answer a close any better.
            _ if self.phase == Phase::Finished => (End::Closed, Parting::Close(None)),
            None if whole => (End::Closed, Parting::Close(None)),
            None => (End::Broken(EventId::BAD_LLP_CLOSE), Parting::Drop),
            Some(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) => {
                (End::Broken(EventId::LLP_CONNECTION_RESET), Parting::Drop)
            }
            Some(_) => (End::Broken(EventId::LLP_CONNECTION_LOST), Parting::Drop),
        };
        tracing::debug!("QP {} has lost its connection: {end:?}", self.qp);
        qp.engine.ended(self.qp, end);
        parting
    }

    /// What is left to do for the socket, if anything.
    pub fn part(self, parting: Parting, now: Instant) -> Option<Linger> {
        let Transfer { stream, outbox, .. } = self.transfer;
        let (terminate, reset) = match parting {
            Parting::Close(terminate) => (terminate, false),
            Parting::Abort if stream.unreceived().is_none() => (None, true),
            _ => return None,
        };
        let bytes = match self.phase {
            Phase::Finished => Vec::new(),
            _ => [outbox.bytes(), &stream.farewell(terminate)].concat(),
        };
        Some(Linger::new(bytes, reset, now))
    }
}
