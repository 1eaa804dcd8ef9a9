// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP as an adapter sees it, without sockets: streams, windows, closes and resets.
//!
//! Packets are neither lost nor reordered, since TCP would hide that. A partition holds them up.

use fastrand::Rng;
use libc::{iovec, EADDRINUSE, EAGAIN, ECONNREFUSED, ECONNRESET, ENOTCONN, EPIPE};
use rnic_model::transport::iwarp::network::{Ends, Network, Readiness, Socket};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, Read as _},
    mem,
    net::SocketAddr,
    os::fd::BorrowedFd,
    slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// One way.
    pub latency: Duration,
    /// Of each socket, in each direction.
    pub buffer: usize,
    pub mss: usize,
    /// The stream is cut at random, and arrives in pieces.
    pub splits: bool,
}

enum Packet {
    Syn,
    SynAck,
    Data(Vec<u8>),
    Ack(usize),
    /// So many bytes have been read.
    Window(usize),
    Fin,
    Reset,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Closed,
    Listening,
    Connecting,
    Open,
}

/// A socket.
#[derive(Default)]
struct End {
    node: usize,
    token: Option<usize>,
    state: State,
    ends: Option<Ends>,
    peer: usize,
    /// It is reported once.
    error: Option<i32>,
    unaccepted: VecDeque<usize>,
    received: VecDeque<u8>,
    unsent: VecDeque<u8>,
    in_flight: usize,
    window: usize,
    /// A write was short, so room raises an edge.
    full: bool,
    shut: bool,
    fin_sent: bool,
    fin_received: bool,
    reset_on_drop: bool,
    dropped: bool,
}

impl End {
    fn unacknowledged(&self) -> usize {
        self.unsent.len() + self.in_flight
    }
}

pub struct Tcp {
    pub now: Instant,
    pub partitioned: bool,
    /// The attempts to connect so far.
    pub calls: usize,
    link: Link,
    rng: Rng,
    sockets: Vec<End>,
    listeners: BTreeMap<SocketAddr, usize>,
    /// In order, each with the time of its arrival and the socket that it is for.
    packets: VecDeque<(Instant, usize, Packet)>,
    /// By node, the sockets with an edge to report.
    pub edges: [BTreeSet<usize>; 2],
}

impl Tcp {
    pub fn next_arrival(&self) -> Option<Instant> {
        let first = self.packets.front().filter(|_| !self.partitioned);
        first.map(|packet| packet.0)
    }

    pub fn advance_to(&mut self, now: Instant) {
        self.now = now;
        while self.next_arrival().is_some_and(|time| time <= now) {
            let (_, id, packet) = self.packets.pop_front().unwrap();
            self.arrive(id, packet);
        }
    }

    /// Resets every connection at both ends, as a firewall might.
    pub fn reset_all(&mut self) {
        (0..self.sockets.len()).for_each(|id| self.send(id, Packet::Reset));
    }

    fn add(&mut self, node: usize, state: State, ends: Option<Ends>, peer: usize) -> usize {
        self.sockets.push(End {
            node,
            state,
            ends,
            peer,
            window: self.link.buffer,
            ..End::default()
        });
        self.sockets.len() - 1
    }

    fn send(&mut self, to: usize, packet: Packet) {
        let last = self.packets.back().map_or(self.now, |packet| packet.0);
        let apart = self.link.splits && matches!(packet, Packet::Data(_)) && self.rng.bool();
        let time = last.max(self.now + self.link.latency) + Duration::from_nanos(apart.into());
        self.packets.push_back((time, to, packet));
    }

    fn edge(&mut self, id: usize) {
        let end = &self.sockets[id];
        if end.token.is_some() {
            self.edges[end.node].insert(id);
        }
    }

    fn arrive(&mut self, id: usize, packet: Packet) {
        let end = &mut self.sockets[id];
        let peer = end.peer;
        match (packet, end.state) {
            // Until then, this socket has only been set aside for the caller.
            (Packet::Syn, _) => {
                let Some(&listener) = self.listeners.get(&end.ends.unwrap().local) else {
                    return self.send(peer, Packet::Reset);
                };
                end.state = State::Open;
                self.sockets[id].node = self.sockets[listener].node;
                self.sockets[listener].unaccepted.push_back(id);
                self.send(peer, Packet::SynAck);
                return self.edge(listener);
            }
            (Packet::SynAck | Packet::Data(_), _) if end.dropped => return self.abort(id),
            (_, State::Closed | State::Listening) => return,
            (Packet::Reset, State::Open) => {
                (end.state, end.error) = (State::Closed, Some(ECONNRESET))
            }
            (Packet::Reset, _) => (end.state, end.error) = (State::Closed, Some(ECONNREFUSED)),
            (Packet::SynAck, _) => end.state = State::Open,
            (Packet::Fin, _) => end.fin_received = true,
            (Packet::Data(bytes), _) => {
                end.received.extend(&bytes);
                self.send(peer, Packet::Ack(bytes.len()));
            }
            (Packet::Ack(count), _) => {
                end.in_flight -= count;
                // Like Linux, it wakes a writer only when a third of the buffer is free.
                if !end.full || end.unacknowledged() > self.link.buffer * 2 / 3 {
                    return;
                }
                end.full = false;
            }
            (Packet::Window(count), _) => {
                end.window += count;
                return self.transmit(id);
            }
        }
        self.edge(id);
    }

    fn transmit(&mut self, id: usize) {
        loop {
            let end = &mut self.sockets[id];
            let (peer, mut count) = (end.peer, end.window.min(end.unsent.len()));
            if count == 0 {
                if end.shut && end.unsent.is_empty() && !mem::replace(&mut end.fin_sent, true) {
                    self.send(peer, Packet::Fin);
                }
                return;
            }
            if self.link.splits {
                let most = 2 << self.rng.u32(..17);
                count = count.min(self.rng.usize(1..most));
            }
            let mut bytes = vec![0; count];
            end.unsent.read_exact(&mut bytes).unwrap();
            (end.window, end.in_flight) = (end.window - count, end.in_flight + count);
            self.send(peer, Packet::Data(bytes));
        }
    }

    fn abort(&mut self, id: usize) {
        self.sockets[id].state = State::Closed;
        self.send(self.sockets[id].peer, Packet::Reset);
    }

    fn readiness(&self, id: usize) -> Readiness {
        let end = &self.sockets[id];
        let broken = end.state == State::Closed;
        let hung_up = broken || end.fin_received;
        Readiness {
            readable: hung_up || !end.received.is_empty() || !end.unaccepted.is_empty(),
            writable: broken || (end.state == State::Open && !end.full),
            hung_up,
            broken,
        }
    }
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Tcp>>);

impl Shared {
    pub fn new(link: Link, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Tcp {
            now: Instant::now(),
            partitioned: false,
            calls: 0,
            link,
            rng: Rng::with_seed(seed),
            sockets: Vec::new(),
            listeners: BTreeMap::new(),
            packets: VecDeque::new(),
            edges: Default::default(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Tcp> {
        // Sockets are dropped while a test fails, too.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The network of the adapter with this index.
pub struct Node(pub Shared, pub usize);

fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

impl Network for Node {
    fn listen(&mut self, local: SocketAddr, _tos: u8) -> io::Result<Box<dyn Socket>> {
        let mut tcp = self.0.lock();
        if tcp.listeners.contains_key(&local) {
            return error(EADDRINUSE);
        }
        let id = tcp.add(self.1, State::Listening, None, 0);
        tcp.listeners.insert(local, id);
        Ok(Box::new(Handle(self.0.clone(), id)))
    }

    fn connect(&mut self, mut ends: Ends, _tos: u8) -> io::Result<Box<dyn Socket>> {
        let mut tcp = self.0.lock();
        tcp.calls += 1;
        if ends.local.port() == 0 {
            ends.local.set_port(0x8000 | tcp.calls as u16);
        }
        let (local, remote, peer) = (ends.remote, ends.local, tcp.sockets.len() + 1);
        let id = tcp.add(self.1, State::Connecting, Some(ends), peer);
        tcp.add(0, State::Closed, Some(Ends { local, remote }), id);
        tcp.send(peer, Packet::Syn);
        Ok(Box::new(Handle(self.0.clone(), id)))
    }

    fn poll(&mut self, changed: &mut dyn FnMut(usize, Readiness)) {
        let mut tcp = self.0.lock();
        let edges = mem::take(&mut tcp.edges[self.1]).into_iter();
        let edges = Vec::from_iter(edges.map(|id| (tcp.sockets[id].token, tcp.readiness(id))));
        drop(tcp);
        for (token, readiness) in edges {
            if let Some(token) = token.filter(|_| readiness.readable || readiness.writable) {
                changed(token, readiness);
            }
        }
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

struct Handle(Shared, usize);

impl Socket for Handle {
    fn watch(&mut self, token: usize) -> io::Result<()> {
        let mut tcp = self.0.lock();
        tcp.sockets[self.1].token = Some(token);
        tcp.edge(self.1);
        Ok(())
    }

    fn accept(&mut self) -> io::Result<Box<dyn Socket>> {
        match self.0.lock().sockets[self.1].unaccepted.pop_front() {
            Some(id) => Ok(Box::new(Handle(self.0.clone(), id))),
            None => error(EAGAIN),
        }
    }

    fn ends(&self) -> io::Result<Ends> {
        let end = &mut self.0.lock().sockets[self.1];
        match (end.state, end.ends) {
            (State::Open, Some(ends)) => Ok(ends),
            _ => error(end.error.take().unwrap_or(ENOTCONN)),
        }
    }

    fn mss(&self) -> usize {
        self.0.lock().link.mss
    }

    unsafe fn read(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        let mut tcp = self.0.lock();
        let end = &mut tcp.sockets[self.1];
        if end.received.is_empty() {
            let open = end.state != State::Closed && !end.fin_received;
            return (end.error.take().or(open.then_some(EAGAIN))).map_or(Ok(0), error);
        }
        let (peer, mut total) = (end.peer, 0);
        for piece in pieces.iter().filter(|piece| piece.iov_len > 0) {
            let count = piece.iov_len.min(end.received.len());
            // SAFETY: The caller lets us write the piece. The guest is this thread, so it rests.
            let bytes = unsafe { slice::from_raw_parts_mut(piece.iov_base.cast(), count) };
            end.received.read_exact(bytes)?;
            total += count;
        }
        tcp.send(peer, Packet::Window(total));
        Ok(total)
    }

    unsafe fn write(&mut self, pieces: &[iovec]) -> io::Result<usize> {
        let mut tcp = self.0.lock();
        let (buffer, end) = (tcp.link.buffer, &mut tcp.sockets[self.1]);
        if end.state == State::Closed || end.shut {
            return error(end.error.take().unwrap_or(EPIPE));
        }
        let mut total = 0;
        for piece in pieces.iter().filter(|piece| piece.iov_len > 0) {
            let count = piece.iov_len.min(buffer - end.unacknowledged());
            // SAFETY: The caller lets us read the piece. The guest is this thread, so it rests.
            let bytes = unsafe { slice::from_raw_parts(piece.iov_base.cast::<u8>(), count) };
            end.unsent.extend(bytes);
            end.full |= count < piece.iov_len;
            total += count;
        }
        if total == 0 && end.full {
            return error(EAGAIN);
        }
        tcp.transmit(self.1);
        Ok(total)
    }

    fn unacknowledged(&self) -> usize {
        let end = &self.0.lock().sockets[self.1];
        usize::from(end.state == State::Open) * end.unacknowledged()
    }

    fn shutdown(&mut self) {
        let mut tcp = self.0.lock();
        tcp.sockets[self.1].shut = true;
        if tcp.sockets[self.1].state == State::Open {
            tcp.transmit(self.1);
        }
    }

    fn reset_on_drop(&mut self) {
        self.0.lock().sockets[self.1].reset_on_drop = true;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut tcp = self.0.lock();
        let end = &mut tcp.sockets[self.1];
        (end.token, end.dropped, end.shut) = (None, true, true);
        match end.state {
            State::Listening => {
                for id in mem::take(&mut end.unaccepted) {
                    tcp.abort(id);
                }
                tcp.listeners.retain(|_, id| *id != self.1);
            }
            State::Open if end.reset_on_drop || !end.received.is_empty() => tcp.abort(self.1),
            State::Open => tcp.transmit(self.1),
            State::Connecting | State::Closed => {}
        }
    }
}
