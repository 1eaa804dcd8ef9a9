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
mod socket;
mod spool;
mod transfer;

pub use channel::End;
pub use listen::MAX_CALLERS;
pub use setup::{Frame, Reply};

use super::{
    addresses::is_link_local,
    network::{self, Network, Readiness},
};
use crate::{
    core::Core,
    schedule::{Timer, Turn},
    table::QpId,
    transport::{Parting, Transport},
    Config,
};
use channel::{Channel, Closing};
use ipnet::IpNet;
use linger::Linger;
use rnic_iwarp::{startup::Startup, Ending};
use rnic_transport::Violation;
use rnic_wr::status::Status;
use rustc_hash::FxHashMap;
use setup::{Call, Exchange};
use socket::Socket;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};
use transfer::{Scratch, TURN_BYTES};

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
    Requested(u32, SocketId, Frame),
    /// TCP's handshake has succeeded, and the request has gone.
    Reached(QpId),
    /// A reply awaits [`Tcp::open`] or [`Tcp::decline`].
    Replied(QpId, Result<Reply, Status>),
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

pub struct Tcp {
    pub reports: VecDeque<Report>,
    /// How long a message of a standard connection waits for a receive.
    pub receive_wait: Duration,
    network: Box<dyn Network>,
    nets: Vec<IpNet>,
    crc: bool,
    link_up: bool,
    scratch: Scratch,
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
    pub fn new(config: &Config, network: Box<dyn Network>, receive_wait: Duration) -> Self {
        Self {
            reports: VecDeque::new(),
            receive_wait,
            network,
            nets: config.nets.clone(),
            crc: config.crc,
            link_up: true,
            scratch: Scratch::default(),
            warnings: 0,
            entries: FxHashMap::default(),
            next_id: 0,
            queue: VecDeque::new(),
            listening: BTreeMap::new(),
            callers: BTreeSet::new(),
            lingering: BTreeSet::new(),
            by_qp: FxHashMap::default(),
        }
    }

    /// Readable when [`Self::poll`] has work.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.network.fd().filter(|_| !self.nets.is_empty())
    }

    /// Drops every socket.
    pub fn reset(&mut self) {
        self.remove_where(|_| true);
        (self.reports, self.queue, self.listening, self.by_qp) = Default::default();
        self.link_up = true;
    }

    /// Whether the guest may bind or reach `ip`. The host gives some addresses another meaning.
    pub fn allows(&self, ip: IpAddr) -> bool {
        let special = ip.is_unspecified() || ip.is_multicast() || is_link_local(ip);
        !special && ip.to_canonical() == ip && self.nets.iter().any(|net| net.contains(&ip))
    }

    /// Does a bounded amount of work, and says whether there was any.
    pub fn poll(&mut self, core: &mut Core) -> Result<bool, Status> {
        if self.entries.is_empty() {
            return Ok(false);
        }
        self.network.poll(&mut |id, now| {
            if let Some(entry) = self.entries.get_mut(&id) {
                let is = &mut entry.socket.is;
                (is.readable, is.writable) =
                    (is.readable | now.readable, is.writable | now.writable);
                (is.hung_up, is.broken) = (is.hung_up | now.hung_up, is.broken | now.broken);
                entry.enqueue(id, &mut self.queue);
            }
        });
        let turns = self.queue.len().min(POLL_TURNS);
        self.scratch.moved = 0;
        for _ in 0..turns {
            if let Some(id) = (self.scratch.moved < TURN_BYTES)
                .then(|| self.queue.pop_front())
                .flatten()
            {
                self.turn(core, id)?;
            }
        }
        Ok(turns > 0)
    }

    fn turn(&mut self, core: &mut Core, id: SocketId) -> Result<(), Status> {
        // The socket may have been dropped since it was queued.
        let Some(Entry {
            socket,
            state,
            queued,
            local,
        }) = self.entries.get_mut(&id)
        else {
            return Ok(());
        };
        *queued = false;
        let (now, local) = (core.schedule.now, *local);
        let next = match state {
            State::Open(channel) => {
                let qp = channel.qp;
                match channel.run(socket, &mut core.qp(qp)?, &mut self.scratch) {
                    Ok(next) => next,
                    Err((end, closing)) => {
                        tracing::debug!("QP {qp} has lost its connection: {end:x?}");
                        self.reports.push_back(Report::Ended(qp, end));
                        self.part(qp, closing, now);
                        Next::Readiness
                    }
                }
            }
            State::Lingering(linger) => linger
                .run(socket, &mut self.scratch.pool, now)
                .unwrap_or_else(|| {
                    self.remove(id);
                    Next::Readiness
                }),
            &mut State::Listening(listener) => {
                let accepted = listen::accept(socket, now);
                self.admit(listener, local, accepted, now)
            }
            State::Caller(listener, exchange) => match exchange.request(socket, now).transpose() {
                None => Next::Until(exchange.deadline),
                Some(request) => {
                    let listener = *listener;
                    self.requested(listener, id, request)
                }
            },
            State::Calling(call) => match call.progress(socket, &mut self.reports, now).transpose()
            {
                None => Next::Until(call.reply.deadline),
                Some(reply) => {
                    let call = Call::clone(call);
                    self.replied(id, call, reply, now)
                }
            },
            State::Undecided(_, Some(deadline)) if now < *deadline && !socket.is.hung_up => {
                Next::Until(*deadline)
            }
            State::Undecided(_, held) => {
                if held.is_some() {
                    self.reject(core, id, &[]);
                }
                Next::Readiness
            }
        };
        match next {
            Next::Turn => self.wake(id),
            // A timer that comes too early only costs a turn, so a busy socket seldom moves it.
            Next::Until(due) => core.schedule.start(Timer::Connection(id), due),
            Next::Readiness if self.entries.contains_key(&id) => {}
            Next::Readiness => core.schedule.cancel(Timer::Connection(id)),
        }
        Ok(())
    }

    /// Gives a socket a turn, if it is still there.
    pub fn wake(&mut self, id: SocketId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.enqueue(id, &mut self.queue);
        }
    }

    /// Takes a QP off its socket, if it still has one.
    fn part(&mut self, qp: QpId, closing: Closing, now: Instant) {
        let Some(id) = self.by_qp.remove(&qp) else {
            return;
        };
        let linger = match self.entries.get_mut(&id).map(|entry| &mut entry.state) {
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

    fn change(&mut self, id: SocketId, state: State) {
        (self.entries.entry(id)).and_modify(|entry| entry.state = state);
        self.wake(id);
    }

    fn insert(
        &mut self,
        mut inner: Box<dyn network::Socket>,
        local: IpAddr,
        state: State,
    ) -> io::Result<SocketId> {
        let id = self.next_id;
        self.next_id += 1;
        inner.watch(id)?;
        let ready = matches!(state, State::Caller(..));
        let is = Readiness {
            readable: ready,
            writable: ready,
            ..Readiness::default()
        };
        let (socket, queued) = (Socket { inner, is }, false);
        self.entries.insert(
            id,
            Entry {
                socket,
                local,
                state,
                queued,
            },
        );
        self.wake(id);
        Ok(id)
    }

    /// Drops a socket. The host still delivers what a lingering one has written.
    fn remove(&mut self, id: SocketId) {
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
    fn refusal(&mut self, local: SocketAddr, error: &io::Error, warn: bool) -> Status {
        if (warn || error.kind() == io::ErrorKind::AddrNotAvailable) && self.warnings < MAX_WARNINGS
        {
            self.warnings += 1;
            tracing::warn!("cannot use the guest's address {local} on this host: {error}");
        }
        socket::status(error)
    }
}

impl Transport for Tcp {
    fn kick(&mut self, core: &mut Core, qp: QpId) -> Result<Turn, Status> {
        let id = *self.by_qp.get(&qp).ok_or(Status::INVALID_QP_STATE)?;
        let Some(State::Open(channel)) = self.entries.get_mut(&id).map(|entry| &mut entry.state)
        else {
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

    fn detach(&mut self, core: &mut Core, qp: QpId, parting: Parting) {
        let closing = match parting {
            Parting::Fail => Closing::InOrder(Some(Ending::local(Violation::Local.into()).message)),
            Parting::Abort | Parting::Silent => Closing::Reset,
        };
        self.part(qp, closing, core.schedule.now);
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
