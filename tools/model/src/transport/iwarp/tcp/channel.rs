// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A connection that carries a QP's messages: its turns, its deadlines and its end.

use super::{
    super::timing,
    linger::Linger,
    socket::Socket,
    transfer::{Break, Io, Transfer},
    Next,
};
use crate::{qp::QpView, QpId};
use rnic_iwarp::{Ending, Stream, Terminate, Want};
use rnic_transport::{Violation, WqeId};
use rnic_wr::codes::EventId;
use std::{
    io,
    mem::replace,
    time::{Duration, Instant},
};

/// How a connection has ended.
#[derive(Clone, Copy, Debug)]
pub enum End {
    /// In order, begun by either side.
    Closed,
    /// LLP_CONNECTION_RESET, LLP_CONNECTION_LOST or BAD_LLP_CLOSE.
    Broken(EventId),
    Terminated(Ending),
}

const LOST: End = End::Broken(EventId::LLP_CONNECTION_LOST);
const RESET: End = End::Broken(EventId::LLP_CONNECTION_RESET);

/// How a channel's socket is to be closed.
#[derive(Clone, Copy)]
pub enum Closing {
    /// After this message, if there is one.
    InOrder(Option<Terminate>),
    /// Once the peer has all that was completed here.
    Reset,
    ResetAtOnce,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The QP wants to close, when all has been sent.
    Closing,
    /// The sending half is closed.
    Finished,
}

/// Watches a peer that owes an acknowledgement or an answer.
struct Watchdog {
    /// The bytes received at the last look.
    received: u64,
    /// The peer's TCP has the request that awaits an answer, so taking more shows nothing.
    asked: bool,
    /// The last sign of life.
    since: Instant,
    next_look: Instant,
}

pub struct Channel {
    pub qp: QpId,
    transfer: Transfer,
    phase: Phase,
    receive_wait: Duration,
    opened: Instant,
    /// How long after that the ready-to-receive message is next repeated.
    reminder: Duration,
    /// When the peer was last shown that this side is alive.
    heartbeat: Instant,
    /// Why sending failed. The channel ends when what came before has been read.
    failure: Option<io::Error>,
    /// When the connection was first seen to be broken.
    broken: Option<Instant>,
    /// The latest request for which the peer lacked a receive, and since when.
    rnr: Option<(WqeId, Instant)>,
    /// The bytes that the peer's TCP had acknowledged at the watchdog's last look.
    acknowledged: u64,
    watchdog: Option<Watchdog>,
}

impl Channel {
    pub fn new(qp: QpId, stream: Stream, receive_wait: Duration, now: Instant) -> Self {
        Self {
            qp,
            transfer: Transfer::new(stream),
            phase: Phase::Open,
            receive_wait,
            opened: now,
            reminder: timing::REMINDER,
            heartbeat: now,
            failure: None,
            broken: None,
            rnr: None,
            acknowledged: 0,
            watchdog: None,
        }
    }

    /// Looks for a receive that was lacking, and for the end of a close's work. Says whether that
    /// calls for a turn.
    pub fn look(&mut self, qp: &mut QpView<'_>) -> bool {
        let posted = qp.receive_posted() && self.transfer.stream.receive_posted();
        let closes = self.phase == Phase::Open && qp.sq.is_drained();
        if closes {
            self.phase = Phase::Closing;
        }
        self.exchange_settings(qp) || posted || closes
    }

    /// Lets the two ends of a pair look for misuse. Says whether there is something to send.
    #[inline]
    fn exchange_settings(&mut self, qp: &mut QpView<'_>) -> bool {
        let (stream, Some(own)) = (&mut self.transfer.stream, qp.settings()) else {
            return false;
        };
        if let Some(peer) = stream.take_announcement() {
            qp.audit_settings(peer.into());
        }
        stream.announce(own.into())
    }

    /// Takes a turn. An error means that the channel has ended.
    pub fn run(&mut self, io: &mut Io<'_>) -> Result<Next, Box<(End, Closing)>> {
        self.transfer.stream.set_ird(io.qp.depths.ird);
        let outcome = self.exchange(io);
        self.broken = self
            .broken
            .or(io.socket.is.broken.then_some(io.qp.schedule.now));
        self.transfer.inbox.release(&mut io.scratch.pool);
        self.transfer.outbox.release(&mut io.scratch.pool);
        match outcome {
            // The QP has failed by itself, and is about to be detached.
            _ if !io.qp.is_connected() => Ok(Next::Readiness),
            Ok(more) => match self.keep_deadlines(io.socket, &io.qp) {
                Ok(next) => Ok(if more { Next::Turn } else { next }),
                Err(end) => Err((end, Closing::ResetAtOnce).into()),
            },
            Err(cause) => Err(self.end(cause, io).into()),
        }
    }

    /// Returns whether there is more to do at once.
    fn exchange(&mut self, io: &mut Io<'_>) -> Result<bool, Break> {
        // A confirmed sender that gave up has failed the message, so it must not arrive later.
        if self.transfer.stream.is_confirmed() && io.socket.is.hung_up && self.is_stalled() {
            return Err(Break::Closed);
        }
        let more = self.transfer.receive(io)?;
        self.exchange_settings(&mut io.qp);
        if self.failure.is_some() && !io.socket.is.readable {
            return Err(Break::Closed);
        }
        if self.failure.is_some() || self.phase == Phase::Finished {
            return Ok(more);
        }
        let unsent = match self.transfer.transmit(io, true) {
            Err(Break::Failed(error)) => {
                self.failure = Some(error);
                (
                    io.socket.is.readable,
                    io.socket.is.hung_up,
                    io.socket.is.broken,
                ) = (true, true, true);
                return Ok(true);
            }
            other => other?,
        };
        if self.phase == Phase::Closing && !self.has_output() {
            io.socket.shutdown();
            self.phase = Phase::Finished;
        }
        Ok(more || unsent)
    }

    fn has_output(&self) -> bool {
        self.transfer.stream.has_frames() || !self.transfer.outbox.is_empty()
    }

    /// Whether a message that lacks a receive holds up all that follows.
    fn is_stalled(&self) -> bool {
        self.transfer.stream.want() == Want::Receive
    }

    /// Acts on the deadlines that have passed, and says when the next one is.
    fn keep_deadlines(&mut self, socket: &Socket, qp: &QpView<'_>) -> Result<Next, End> {
        let now = qp.schedule.now;
        let waiting = if self.is_stalled() {
            self.watchdog = None;
            self.await_receive(socket, qp)?
        } else if let Some(wqe) = self.transfer.stream.unreceived() {
            self.watchdog = None;
            self.await_peers_receive(wqe, qp)?
        } else {
            self.watch_peer(socket, now)?
        };
        Ok(waiting.min(self.await_first_frame(now)?))
    }

    fn await_first_frame(&mut self, now: Instant) -> Result<Next, End> {
        let stream = &mut self.transfer.stream;
        if stream.is_opening() {
            return match self.opened + timing::OPENING {
                due if now < due => Ok(Next::Until(due)),
                _ => stream.give_up_opening().then_some(Next::Turn).ok_or(LOST),
            };
        }
        // siw overlooks what arrives just after it has sent its MPA reply, until more arrives. Its
        // consumer would wait for ever, so a peer that stays silent gets more.
        if stream.is_confirmed() || !stream.is_unanswered() || self.reminder > timing::OPENING {
            return Ok(Next::Readiness);
        }
        if now < self.opened + self.reminder {
            return Ok(Next::Until(self.opened + self.reminder));
        }
        stream.remind();
        self.reminder = 2 * (now - self.opened);
        Ok(Next::Turn)
    }

    fn await_receive(&mut self, socket: &Socket, qp: &QpView<'_>) -> Result<Next, End> {
        let (stream, now) = (&mut self.transfer.stream, qp.schedule.now);
        let after_reset = self.broken.map(|since| since + timing::AFTER_RESET);
        if after_reset.is_some_and(|due| now >= due) {
            return Err(RESET);
        }
        // Here it is the requester that gives up, by hanging up.
        if stream.is_confirmed() {
            return Ok(if socket.is.hung_up {
                Next::Turn
            } else {
                Next::Readiness
            });
        }
        let due = qp.waiting.unwrap_or(now) + self.receive_wait;
        if now >= due {
            stream.stop_waiting();
        } else if now >= self.heartbeat + timing::HEARTBEAT && !socket.is.hung_up {
            self.heartbeat = now;
            stream.report_progress();
        } else {
            return Ok(Next::Until(after_reset.map_or(due, |other| other.min(due))));
        }
        Ok(Next::Turn)
    }

    fn await_peers_receive(&mut self, wqe: WqeId, qp: &QpView<'_>) -> Result<Next, End> {
        let earlier = self.rnr.filter(|(earlier, _)| *earlier == wqe);
        let (_, since) = *self.rnr.insert(earlier.unwrap_or((wqe, qp.schedule.now)));
        // The wire does not carry the responder's RNR timer, and programs set both ends alike.
        let limit = qp.retries.for_receive(&qp.retries);
        let ending = Ending::remote(Violation::NoReceive.into(), Some(wqe));
        match limit.map(|limit| since + limit) {
            Some(due) if qp.schedule.now >= due => Err(End::Terminated(ending)),
            due => Ok(due.map_or(Next::Readiness, Next::Until)),
        }
    }

    /// TCP's own timeouts cannot tell a slow reader from a stopped one, and do not miss a response.
    fn watch_peer(&mut self, socket: &Socket, now: Instant) -> Result<Next, End> {
        let (stream, sent) = (&self.transfer.stream, self.transfer.sent);
        let (received, idle) = (self.transfer.received, !self.has_output());
        if sent == self.acknowledged && idle && !stream.awaits_answer() {
            self.watchdog = None;
            return Ok(Next::Readiness);
        }
        let watchdog = self.watchdog.get_or_insert(Watchdog {
            received,
            asked: false,
            since: now,
            next_look: now + timing::PROBE,
        });
        if now >= watchdog.next_look {
            let acknowledged = sent.saturating_sub(socket.unacknowledged() as u64);
            let taken = replace(&mut self.acknowledged, acknowledged) != acknowledged;
            if replace(&mut watchdog.received, received) != received || (taken && !watchdog.asked) {
                (watchdog.since, watchdog.asked) = (now, false);
            } else if now + 3 * timing::PROBE >= watchdog.since + timing::SILENCE {
                return Err(LOST);
            }
            watchdog.asked |= stream.awaits_answer() && idle && acknowledged == sent;
            watchdog.next_look = now + timing::PROBE;
        }
        Ok(Next::Until(watchdog.next_look))
    }

    fn end(&mut self, cause: Break, io: &mut Io<'_>) -> (End, Closing) {
        let error = match cause {
            Break::Ended(ending) => {
                if ending.fault.is_some() && self.phase != Phase::Finished {
                    // The peer's earlier requests were good, so their answers go if there is room.
                    let _ = self.transfer.transmit(io, false);
                }
                let message = ending.fault.map(|_| ending.message);
                return (End::Terminated(ending), Closing::InOrder(message));
            }
            Break::Closed => self.failure.take(),
            Break::Failed(error) => Some(error),
        };
        let whole = self.transfer.stream.is_between_messages() && self.transfer.inbox.is_empty();
        let end = match error.map(|error| error.kind()) {
            // A peer that was still sending cannot answer a close any better.
            _ if self.phase == Phase::Finished => return (End::Closed, Closing::InOrder(None)),
            None if whole => return (End::Closed, Closing::InOrder(None)),
            None => End::Broken(EventId::BAD_LLP_CLOSE),
            Some(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) => RESET,
            Some(_) => LOST,
        };
        (end, Closing::ResetAtOnce)
    }

    /// What is left to do for the socket, if anything.
    pub fn part(&self, closing: Closing, now: Instant) -> Option<Linger> {
        let Transfer { stream, outbox, .. } = &self.transfer;
        let (terminate, reset) = match closing {
            Closing::InOrder(terminate) => (terminate, false),
            Closing::Reset if stream.unreceived().is_none() => (None, true),
            _ => return None,
        };
        let bytes = match self.phase {
            Phase::Finished => Vec::new(),
            _ => [outbox.bytes(), &stream.farewell(terminate)].concat(),
        };
        Some(Linger::new(bytes, reset, now))
    }
}
