// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The link to other adapters: iWARP on the host's TCP sockets.
//!
//! Every socket has a [`Slot`], whose [`State`] says what it is for. An event, an alarm or an order
//! only puts the slot in a queue; slots then take turns, each of which does a bounded amount of
//! work.

mod channel;
mod endpoint;
mod linger;
mod listen;
mod pair;
mod setup;
mod socket;
mod spool;
pub mod timing;
mod transfer;

pub use listen::MAX_STRANGERS;
pub use pair::PAIRING_PORT;

use crate::{
    engine::{
        link::{End, Listen, Order, QpId},
        Engine,
    },
    Config,
};
use channel::{Channel, Parting};
use ipnet::IpNet;
use linger::Linger;
use listen::Owner;
use mio::{unix::SourceFd, Events, Interest, Poll, Token};
use pair::Seeker;
use rnic_iwarp::{startup::Startup, Terminate};
use rnic_wr::codes::EventId;
use setup::{Calling, Exchange};
use socket::Socket;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsRawFd as _, BorrowedFd},
    time::{Duration, Instant},
};
use transfer::{Scratch, TURN_BYTES};

/// One poll takes no more than this many events, alarms and turns.
const POLL_BATCH: usize = 64;
/// The most sockets that linger. Any more are reset at once.
const MAX_LINGERING: usize = 1024;
/// Only so many failures to bind are logged as warnings, since a guest can cause them at will.
const LOUD_COMPLAINTS: u32 = 8;

/// Names a slot. None is used twice, and a greater one is younger.
type Id = usize;

enum State {
    /// Listening.
    Door(Owner),
    /// Accepted at this door, and yet to send its request.
    Stranger(Id, Exchange),
    /// The guest has been told of this request.
    Undecided(Box<Startup>),
    Calling(Box<Calling>),
    Open(Box<Channel>),
    Lingering(Linger),
}

/// When a slot wants its next turn. An event on its socket always gives it one.
#[derive(Clone, Copy)]
enum Next {
    Turn,
    Until(Instant),
    Event,
}

struct Slot {
    socket: Socket,
    local: IpAddr,
    state: State,
    queued: bool,
    alarm: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Slot(Id),
    Seek(QpId),
}

pub struct Net {
    nets: Vec<IpNet>,
    crc: bool,
    poller: Poll,
    events: Events,
    scratch: Scratch,
    /// The time of the latest poll.
    now: Instant,
    complaints: u32,

    link_up: bool,
    /// Those of the guest's that lie in `nets`.
    addresses: BTreeSet<IpAddr>,
    listeners: BTreeMap<u32, Listen>,
    seekers: BTreeMap<QpId, Seeker>,
    /// QPs that have accepted a request whose socket was gone.
    orphans: Vec<QpId>,

    slots: HashMap<Id, Slot>,
    next_id: Id,
    queue: VecDeque<Id>,
    alarms: BTreeSet<(Instant, Alarm)>,
    doors: BTreeMap<(Owner, IpAddr), Id>,
    strangers: BTreeSet<Id>,
    lingering: BTreeSet<Id>,
    by_request: HashMap<u32, Id>,
    by_qp: HashMap<QpId, Id>,
}

impl Net {
    pub fn new(config: &Config) -> io::Result<Self> {
        if !config.nets.is_empty() {
            socket::raise_descriptor_limit();
        }
        Ok(Self {
            nets: config.nets.clone(),
            crc: config.crc,
            poller: Poll::new()?,
            events: Events::with_capacity(POLL_BATCH),
            scratch: Scratch::default(),
            now: Instant::now(),
            complaints: 0,
            link_up: true,
            addresses: BTreeSet::new(),
            listeners: BTreeMap::new(),
            seekers: BTreeMap::new(),
            orphans: Vec::new(),
            slots: HashMap::new(),
            next_id: 0,
            queue: VecDeque::new(),
            alarms: BTreeSet::new(),
            doors: BTreeMap::new(),
            strangers: BTreeSet::new(),
            lingering: BTreeSet::new(),
            by_request: HashMap::new(),
            by_qp: HashMap::new(),
        })
    }

    /// Readable when `poll` has work. It stays the same for good, resets included.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: The poller keeps its descriptor open for as long as it is borrowed.
        let fd = unsafe { BorrowedFd::borrow_raw(self.poller.as_raw_fd()) };
        (!self.nets.is_empty()).then_some(fd)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        match self.queue.is_empty() && self.orphans.is_empty() {
            true => self.alarms.first().map(|&(due, _)| due),
            false => Some(self.now),
        }
    }

    /// Those that a QP holds, and those still closing.
    pub fn connections(&self) -> usize {
        self.by_qp.len() + self.lingering.len()
    }

    /// Drops every socket and address.
    pub fn reset(&mut self) {
        self.drop_where(|_| true);
        self.link_up = true;
        self.addresses.clear();
        self.listeners.clear();
        self.seekers.clear();
        self.orphans.clear();
        self.queue.clear();
        self.alarms.clear();
        self.doors.clear();
        self.by_request.clear();
        self.by_qp.clear();
    }

    pub fn order(&mut self, order: Order, now: Instant) {
        match order {
            Order::Kick(qp) | Order::Close(qp) => {
                let Some(&id) = self.by_qp.get(&qp) else {
                    return;
                };
                let state = self.slots.get_mut(&id).map(|slot| &mut slot.state);
                if let (Order::Close(_), Some(State::Open(channel))) = (order, state) {
                    channel.close();
                }
                self.wake(id);
            }
            // A peer that was merely cut off would take that for revision 1, and call again.
            Order::Expire(request) => self.reject(request, &[], now),
            Order::Abort(qp) => self.part(qp, Parting::Abort, now),
            Order::Terminate(qp, fault) => {
                let message = Terminate::from_bytes(&fault.message());
                self.part(qp, Parting::Close(Some(message)), now);
            }
        }
    }

    /// Does a bounded amount of work, and says whether there was any.
    pub fn poll(&mut self, engine: &mut Engine, now: Instant) -> bool {
        self.now = now;
        let busy = !self.orphans.is_empty();
        while let Some(qp) = self.orphans.pop() {
            engine.ended(qp, End::Broken(EventId::LLP_CONNECTION_RESET));
        }
        self.take_events();
        self.take_alarms(now);
        let turns = self.queue.len().min(POLL_BATCH);
        self.scratch.moved = 0;
        for _ in 0..turns {
            if self.scratch.moved >= TURN_BYTES {
                break;
            }
            if let Some(id) = self.queue.pop_front() {
                self.turn(id, engine, now);
            }
        }
        busy || turns > 0
    }

    fn take_events(&mut self) {
        // The only possible failure is a signal, after which the events are still there.
        if self.slots.is_empty()
            || self
                .poller
                .poll(&mut self.events, Some(Duration::ZERO))
                .is_err()
        {
            return;
        }
        for event in &self.events {
            let Token(id) = event.token();
            if let Some(slot) = self.slots.get_mut(&id) {
                let socket = &mut slot.socket;
                socket.broken |= event.is_error();
                socket.hung_up |= event.is_read_closed() || socket.broken;
                socket.readable |= event.is_readable() || socket.hung_up;
                socket.writable |= event.is_writable() || event.is_write_closed();
                slot.enqueue(id, &mut self.queue);
            }
        }
    }

    fn take_alarms(&mut self, now: Instant) {
        for _ in 0..POLL_BATCH {
            let Some(&(due, alarm)) = self.alarms.first().filter(|(due, _)| *due <= now) else {
                return;
            };
            self.alarms.remove(&(due, alarm));
            match alarm {
                Alarm::Seek(qp) => self.seek(qp, now),
                Alarm::Slot(id) => {
                    if let Some(slot) = self.slots.get_mut(&id) {
                        slot.alarm = None;
                        slot.enqueue(id, &mut self.queue);
                    }
                }
            }
        }
    }

    fn turn(&mut self, id: Id, engine: &mut Engine, now: Instant) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        slot.queued = false;
        let State::Open(channel) = &mut slot.state else {
            return self.transition(id, engine, now);
        };
        let qp = channel.qp;
        match channel.run(&mut slot.socket, engine, &mut self.scratch, now) {
            Ok(next) => self.schedule(id, next),
            Err(parting) => self.part(qp, parting, now),
        }
    }

    /// The turn of a slot that is not open. It leaves the table meanwhile, so that it may change
    /// other slots.
    fn transition(&mut self, id: Id, engine: &mut Engine, now: Instant) {
        let Some(mut slot) = self.slots.remove(&id) else {
            return;
        };
        let socket = &mut slot.socket;
        let step = match slot.state {
            State::Door(owner) => Some((State::Door(owner), self.admit(id, &slot, now))),
            State::Stranger(door, request) => self.screen(id, socket, (door, request), engine, now),
            State::Calling(calling) => self.call(socket, calling, engine, now),
            State::Lingering(mut linger) => {
                let room = self.lingering.len() < MAX_LINGERING || self.lingering.contains(&id);
                self.lingering.insert(id);
                let next = linger.run(socket, &mut self.scratch.pool, now);
                if next.is_some() && !room {
                    socket.reset_on_drop();
                }
                next.filter(|_| room)
                    .map(|next| (State::Lingering(linger), next))
            }
            state @ (State::Undecided(_) | State::Open(_)) => Some((state, Next::Event)),
        };
        match step {
            Some((state, next)) => {
                self.slots.insert(id, Slot { state, ..slot });
                self.schedule(id, next);
            }
            None => self.forget(id, slot.alarm),
        }
    }

    fn wake(&mut self, id: Id) {
        self.schedule(id, Next::Turn);
    }

    fn schedule(&mut self, id: Id, next: Next) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        match next {
            Next::Turn => slot.enqueue(id, &mut self.queue),
            // An alarm that comes too early only costs a turn, so a busy slot seldom sets one.
            Next::Until(due) if slot.alarm.is_none_or(|set| due < set) => {
                if let Some(later) = slot.alarm.replace(due) {
                    self.alarms.remove(&(later, Alarm::Slot(id)));
                }
                self.alarms.insert((due, Alarm::Slot(id)));
            }
            _ => {}
        }
    }

    /// Takes a QP off its connection, or off the attempt at one.
    fn part(&mut self, qp: QpId, parting: Parting, now: Instant) {
        self.stop_seeking(qp);
        self.orphans.retain(|&orphan| orphan != qp);
        let Some((id, slot)) = self
            .by_qp
            .remove(&qp)
            .and_then(|id| self.slots.remove_entry(&id))
        else {
            return;
        };
        let linger = match slot.state {
            State::Open(channel) => channel.part(parting, now),
            _ => None,
        };
        let Some(linger) = linger else {
            slot.socket.reset_on_drop();
            return self.forget(id, slot.alarm);
        };
        let state = State::Lingering(linger);
        self.slots.insert(id, Slot { state, ..slot });
        self.wake(id);
    }

    fn insert(&mut self, socket: Socket, local: IpAddr, state: State) -> io::Result<Id> {
        let id = self.next_id;
        self.next_id += 1;
        let interest = Interest::READABLE | Interest::WRITABLE;
        (self.poller.registry()).register(&mut SourceFd(&socket.fd()), Token(id), interest)?;
        let slot = Slot {
            socket,
            local,
            state,
            queued: false,
            alarm: None,
        };
        self.slots.insert(id, slot);
        self.wake(id);
        Ok(id)
    }

    /// Drops a socket. The host still delivers what a lingering one has written.
    fn remove(&mut self, id: Id) {
        if let Some(slot) = self.slots.remove(&id) {
            if !matches!(slot.state, State::Lingering(_)) {
                slot.socket.reset_on_drop();
            }
            self.forget(id, slot.alarm);
        }
    }

    fn drop_where(&mut self, doomed: impl Fn(&Slot) -> bool) {
        let slots = self.slots.iter().filter(|(_, slot)| doomed(slot));
        for id in slots.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.remove(id);
        }
    }

    fn forget(&mut self, id: Id, alarm: Option<Instant>) {
        self.strangers.remove(&id);
        self.lingering.remove(&id);
        if let Some(due) = alarm {
            self.alarms.remove(&(due, Alarm::Slot(id)));
        }
    }

    /// Whether the guest may bind or reach `ip`. The host gives some addresses another meaning.
    fn allows(&self, ip: IpAddr) -> bool {
        let plain = !ip.is_unspecified() && !ip.is_multicast() && ip.to_canonical() == ip;
        plain && self.nets.iter().any(|net| net.contains(&ip))
    }

    fn complain(&mut self, local: SocketAddr, error: &io::Error) {
        self.complaints = self.complaints.saturating_add(1);
        if self.complaints <= LOUD_COMPLAINTS {
            tracing::warn!("cannot use the guest's address {local} on this host: {error}");
        }
    }
}

impl Slot {
    fn enqueue(&mut self, id: Id, queue: &mut VecDeque<Id>) {
        if !std::mem::replace(&mut self.queued, true) {
            queue.push_back(id);
        }
    }
}
