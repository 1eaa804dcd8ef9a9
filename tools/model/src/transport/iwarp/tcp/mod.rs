// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The transport to other adapters: iWARP on TCP.
//!
//! Every socket has an [`Entry`], whose [`State`] says what it is for. Readiness, a timer or a QP
//! only puts the entry in a queue; entries then take turns, each of which does a bounded amount of
//! work.

mod channel;
mod linger;
mod listen;
mod setup;
mod slow;
mod socket;
mod spool;
mod transfer;

pub use channel::End;
pub use listen::MAX_CALLERS;
pub use setup::{Frame, Reply};

use super::{addresses::is_link_local, network::Network};
use crate::{
    core::Core,
    schedule::{Timer, Turn},
    timing::RECEIVE_WAIT,
    transport::{Parting, Transport},
    Config, QpId, Result,
};
use channel::{Channel, Closing};
use ipnet::IpNet;
use linger::Linger;
use rnic_iwarp::{startup::Startup, Ending};
use rnic_transport::Violation;
use rnic_wr::status::Status;
use rustc_hash::FxHashMap;
use setup::{Call, Exchange};
use smart_default::SmartDefault;
use socket::Socket;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};
use transfer::{Io, Scratch, TURN_BYTES};

/// One poll gives no more than this many turns.
const POLL_TURNS: usize = 64;
/// The most sockets that linger. Any more are reset at once.
const MAX_LINGERING: usize = 1024;
/// Only so many failures to bind are logged, since a guest can cause them at will.
const MAX_WARNINGS: u32 = 8;

/// None is used twice, and a greater one is younger.
pub type SocketId = usize;

pub enum Report {
    /// A listener has a request, which awaits [`Tcp::accept`] or [`Tcp::reject`].
    Requested(u32, Frame),
    /// TCP's handshake has succeeded, and the request has gone.
    Reached(QpId),
    /// A reply awaits [`Tcp::open`] or [`Tcp::decline`].
    Replied(QpId, Result<Reply>),
    Ended(QpId, End),
}

enum State {
    Listening(u32),
    /// Accepted for this listener, and yet to send its request.
    Caller(u32, Exchange),
    /// Its request or reply has been reported. One that is held is rejected at this time.
    Undecided(Box<Startup>, Option<Instant>),
    Calling(Box<Call>),
    Open(Box<Channel>),
    Lingering(Linger),
}

/// When an entry wants its next turn, the soonest first. Readiness always gives it one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    Turn,
    Until(Instant),
    Readiness,
}

struct Entry {
    socket: Socket,
    local: IpAddr,
    state: State,
    queued: bool,
}

#[derive(SmartDefault)]
pub struct Tcp {
    pub reports: VecDeque<Report>,
    /// The time of the current step.
    #[default(Instant::now())]
    pub now: Instant,
    /// How long a message of a standard connection waits for a receive.
    pub receive_wait: Duration,
    /// `None` without a range of addresses to use.
    network: Option<Box<dyn Network>>,
    nets: Vec<IpNet>,
    crc: bool,
    link_down: bool,
    scratch: Scratch,
    held: slow::Budget,
    warnings: u32,

    entries: FxHashMap<SocketId, Entry>,
    next_id: SocketId,
    queue: VecDeque<SocketId>,
    listening: BTreeMap<(u32, IpAddr), SocketId>,
    callers: BTreeSet<SocketId>,
    lingering: BTreeSet<SocketId>,
    by_qp: FxHashMap<QpId, SocketId>,
}

impl Tcp {
    pub fn new(config: &Config, network: Box<dyn Network>) -> Self {
        Self {
            receive_wait: RECEIVE_WAIT * config.receive_wait.into(),
            network: (!config.nets.is_empty()).then_some(network),
            nets: config.nets.clone(),
            crc: config.crc,
            ..Self::default()
        }
    }

    /// Readable when [`Self::poll`] has work.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.network.as_ref()?.fd()
    }

    /// Drops every socket.
    pub fn reset(&mut self) {
        self.remove_where(|_| true);
        (self.reports, self.queue, self.listening, self.by_qp) = Default::default();
        self.link_down = false;
    }

    /// Whether the guest may bind or reach `ip`. The host gives some addresses another meaning.
    pub fn allows(&self, ip: IpAddr) -> bool {
        let special = ip.is_unspecified() || ip.is_multicast() || is_link_local(ip);
        !special && ip.to_canonical() == ip && self.nets.iter().any(|net| net.contains(&ip))
    }

    /// Does a bounded amount of work, and says whether there was any.
    pub fn poll(&mut self, core: &mut Core) -> Result<bool> {
        if let Some(network) = self.network.as_mut().filter(|_| !self.entries.is_empty()) {
            network.poll(&mut |id, readiness| {
                if let Some(entry) = self.entries.get_mut(&id) {
                    entry.socket.note(readiness);
                    entry.enqueue(id, &mut self.queue);
                }
            });
        }
        let turns = self.queue.len().min(POLL_TURNS);
        self.scratch.moved = 0;
        for _ in 0..turns {
            let more = self.scratch.moved < TURN_BYTES;
            let Some(id) = more.then(|| self.queue.pop_front()).flatten() else {
                break;
            };
            let is_slow = |entry: &Entry| core.faults.wire.is_active() || entry.socket.is_slow();
            let next = match self.entries.get(&id).is_some_and(is_slow) {
                true => self.slow_turn(core, id)?,
                false => self.turn(core, id)?,
            };
            match next {
                Next::Turn => self.wake(id),
                // A timer that comes too early only costs a turn, so a busy socket seldom moves it.
                Next::Until(due) => core.schedule.start(Timer::Connection(id), due),
                Next::Readiness => core.schedule.cancel(Timer::Connection(id)),
            }
        }
        Ok(turns > 0)
    }

    /// A turn while the network is bad.
    #[cold]
    fn slow_turn(&mut self, core: &mut Core, id: SocketId) -> Result<Next> {
        self.pump(core, id);
        let next = self.turn(core, id)?;
        Ok(next.min(self.pump(core, id)))
    }

    fn pump(&mut self, core: &mut Core, id: SocketId) -> Next {
        let Some(Entry { socket, state, .. }) = self.entries.get_mut(&id) else {
            return Next::Readiness;
        };
        let qp = match state {
            State::Open(channel) => channel.qp,
            State::Listening(_) => return Next::Readiness,
            State::Calling(call) if call.ends.is_none() => return Next::Readiness,
            _ => 0,
        };
        let (before, held) = (socket.is, socket.held());
        let due = socket.pump(&mut core.faults.wire, &self.held, qp, self.now);
        let is = socket.is;
        // No event of the network tells of what the pump has made possible.
        let has_news = (is.readable && !before.readable)
            || (is.writable && !before.writable)
            || (held > 0 && socket.held() == 0);
        match due {
            Some(due) if due > self.now && !has_news => Next::Until(due),
            None if !has_news => Next::Readiness,
            _ => Next::Turn,
        }
    }

    /// Gives every socket a turn.
    pub fn wake_all(&mut self) {
        for (id, entry) in &mut self.entries {
            entry.enqueue(*id, &mut self.queue);
        }
    }

    fn turn(&mut self, core: &mut Core, id: SocketId) -> Result<Next> {
        // A socket that has been dropped gets this last turn, which ends its timer.
        let Some(entry) = self.entries.get_mut(&id) else {
            return Ok(Next::Readiness);
        };
        entry.queued = false;
        let (socket, now) = (&mut entry.socket, self.now);
        match &mut entry.state {
            State::Open(channel) => {
                let (qp, scratch) = (core.qp(channel.qp)?, &mut self.scratch);
                let (qp, outcome) = (
                    qp.id(),
                    channel.run(&mut Io {
                        socket,
                        qp,
                        scratch,
                    }),
                );
                let (end, closing) = match outcome {
                    Ok(next) => return Ok(next),
                    Err(ended) => *ended,
                };
                self.reports.push_back(Report::Ended(qp, end));
                self.part(qp, closing);
            }
            State::Lingering(linger) => match linger.run(socket, &mut self.scratch.pool, now) {
                Some(next) => return Ok(next),
                None => self.remove(id),
            },
            &mut State::Listening(listener) => {
                let (sockets, next) = listen::accept(socket, now);
                let local = entry.local;
                sockets
                    .into_iter()
                    .for_each(|new| self.admit(listener, local, new));
                return Ok(next);
            }
            State::Caller(listener, exchange) => {
                match (*listener, exchange.read(socket, id, now)) {
                    (_, Ok(None)) => return Ok(Next::Until(exchange.deadline)),
                    (listener, request) => self.requested(listener, id, request.ok().flatten()),
                }
            }
            State::Calling(call) => {
                let reply = call.progress(socket, id, &core.faults.wire, &mut self.reports, now);
                match (Call::clone(call), reply.transpose()) {
                    (call, None) => return Ok(Next::Until(call.reply.deadline)),
                    (call, Some(reply)) => self.replied(id, call, reply),
                }
            }
            State::Undecided(_, None) => {}
            State::Undecided(_, Some(due)) if now >= *due || socket.is.hung_up => {
                self.reject(id, &[])
            }
            State::Undecided(_, Some(due)) => return Ok(Next::Until(*due)),
        }
        Ok(Next::Readiness)
    }

    /// Gives a socket a turn, if it is still there.
    pub fn wake(&mut self, id: SocketId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.enqueue(id, &mut self.queue);
        }
    }

    /// Takes a QP off its socket, if it still has one.
    fn part(&mut self, qp: QpId, closing: Closing) {
        let Some(id) = self.by_qp.remove(&qp) else {
            return;
        };
        let now = self.now;
        let linger = match self.state(id) {
            Some(State::Open(channel)) => channel.part(closing, now),
            _ => None,
        };
        match linger {
            Some(linger) => self.linger(id, linger),
            None => self.remove(id),
        }
    }

    /// Even a socket that cannot stay gets one turn, in which its last bytes mostly go.
    fn linger(&mut self, id: SocketId, mut linger: Linger) {
        linger.may_stay = self.lingering.len() < MAX_LINGERING;
        self.lingering.insert(id);
        self.change(id, State::Lingering(linger));
    }

    fn state(&mut self, id: SocketId) -> Option<&mut State> {
        self.entries.get_mut(&id).map(|entry| &mut entry.state)
    }

    fn change(&mut self, id: SocketId, state: State) {
        (self.entries.entry(id)).and_modify(|entry| entry.state = state);
        self.wake(id);
    }

    fn insert(&mut self, mut socket: Socket, local: IpAddr, state: State) -> io::Result<SocketId> {
        let (id, queued) = (self.next_id, false);
        self.next_id += 1;
        socket.inner.watch(id)?;
        let entry = Entry {
            socket,
            local,
            state,
            queued,
        };
        self.entries.insert(id, entry);
        self.wake(id);
        Ok(id)
    }

    fn network(&mut self) -> io::Result<&mut Box<dyn Network>> {
        (self.network.as_mut()).ok_or(io::ErrorKind::NetworkUnreachable.into())
    }

    /// Drops a socket. The host still delivers what a lingering one has written.
    fn remove(&mut self, id: SocketId) {
        self.queue.push_back(id);
        self.callers.remove(&id);
        let lingered = self.lingering.remove(&id);
        if let Some(mut entry) = self.entries.remove(&id).filter(|_| !lingered) {
            entry.socket.inner.reset_on_drop();
        }
    }

    fn remove_where(&mut self, unwanted: impl Fn(&Entry) -> bool) {
        let entries = self.entries.iter().filter(|(_, entry)| unwanted(entry));
        for id in entries.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.remove(id);
        }
    }

    /// What the guest is told of a failure to bind or to connect. The host's user hears of one
    /// that is for them to mend.
    fn refusal(&mut self, local: SocketAddr, error: io::Error, warn: bool) -> Status {
        let missing = error.kind() == io::ErrorKind::AddrNotAvailable;
        if (warn || missing) && self.warnings < MAX_WARNINGS {
            self.warnings += 1;
            tracing::warn!("cannot use the guest's address {local} on this host: {error}");
        }
        socket::status(error)
    }
}

impl Transport for Tcp {
    fn kick(&mut self, core: &mut Core, qp: QpId) -> Result<Turn> {
        let id = *self.by_qp.get(&qp).ok_or(Status::INVALID_QP_STATE)?;
        let Some(State::Open(channel)) = self.state(id) else {
            return Err(Status::INVALID_QP_STATE);
        };
        let mut qp = core.qp(qp)?;
        let has_work = qp.has_work();
        if channel.look(&mut qp) || has_work {
            self.wake(id);
        }
        // With work, the channel takes over until it finds the send queue empty.
        Ok(if has_work { Turn::Blocked } else { qp.rest() })
    }

    fn detach(&mut self, qp: QpId, parting: Parting) {
        let closing = match parting {
            Parting::Fail => Closing::InOrder(Some(Ending::local(Violation::Local.into()).message)),
            Parting::Abort | Parting::Silent => Closing::Reset,
        };
        self.part(qp, closing);
    }

    /// Those that a QP holds, and those still closing.
    fn connections(&self) -> usize {
        self.by_qp.len() + self.lingering.len()
    }
}

impl Entry {
    fn enqueue(&mut self, id: SocketId, queue: &mut VecDeque<SocketId>) {
        if !std::mem::replace(&mut self.queued, true) {
            queue.push_back(id);
        }
    }
}
