// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A socket's bytes on their way through a slow or broken network. TCP loses none.

use super::super::network::{self, Readiness};
use crate::{
    impairments::{Facts, Impairments},
    QpId,
};
use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    net::IpAddr,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        Arc,
    },
    time::Instant,
};
use vm_memory::VolatileSlice;

/// Beyond this for all sockets, each holds only one piece in each direction.
const MAX_BYTES: usize = 64 << 20;
const CROWDED_PIECE: usize = 1 << 10;
/// The most that is read or written in a turn.
const TURN_BYTES: usize = 512 << 10;

/// The bytes that all sockets hold.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

/// What is under way in one direction. An empty piece is the end of the stream.
struct Lane {
    pieces: VecDeque<(Instant, Vec<u8>)>,
    bytes: usize,
    budget: Budget,
}

impl Lane {
    /// The size of the next piece, if there is room for one.
    fn room(&self, stride: usize) -> Option<usize> {
        match self.budget.0.load(Relaxed) < MAX_BYTES {
            true => Some(stride),
            false => self.pieces.is_empty().then_some(stride.min(CROWDED_PIECE)),
        }
    }

    fn push(&mut self, due: Instant, piece: Vec<u8>) {
        self.bytes += piece.len();
        self.budget.0.fetch_add(piece.len(), Relaxed);
        self.pieces.push_back((due, piece));
    }

    fn front(&self, now: Option<Instant>) -> Option<&[u8]> {
        let (due, piece) = self.pieces.front()?;
        now.is_none_or(|now| *due <= now).then_some(piece)
    }

    fn consume(&mut self, count: usize) {
        self.bytes -= count;
        self.budget.0.fetch_sub(count, Relaxed);
        if let Some((_, piece)) = self.pieces.front_mut() {
            piece.drain(..count);
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.bytes, Relaxed);
    }
}

pub struct Slow {
    /// The readiness of the real socket.
    pub real: Readiness,
    peer: IpAddr,
    inbound: Lane,
    outbound: Lane,
    /// What the socket's user has written in this turn, and may still write.
    written: Vec<u8>,
    allowance: usize,
    closing: bool,
    /// The peer's end has been read, or this failure.
    ended: Option<Option<ErrorKind>>,
    failure: Option<ErrorKind>,
    /// `None` once the network is good again, and so everything is due.
    now: Option<Instant>,
    cut_off: bool,
}

/// Whose socket it is. One without a QP counts as that of QP 0, which no fault can be narrowed to.
#[derive(Clone, Copy)]
struct Ends {
    qp: QpId,
    peer: IpAddr,
}

impl Ends {
    fn facts(self, inbound: bool, bytes: usize) -> Facts {
        Facts {
            from: (!inbound).then_some(self.qp),
            to: inbound.then_some(self.qp),
            peer: self.peer,
            kind: None,
            psn: 0,
            bytes,
        }
    }

    /// When the rates let more pass, unless they do now.
    fn busy_until(self, wire: &Impairments, inbound: bool, now: Instant) -> Option<Instant> {
        let Facts { from, to, .. } = self.facts(inbound, 0);
        wire.free_at(from, to, Some(self.peer))
            .filter(|free| now < *free)
    }
}

impl Slow {
    pub fn new(real: Readiness, peer: IpAddr, budget: &Budget) -> Self {
        let lane = || Lane {
            pieces: VecDeque::new(),
            bytes: 0,
            budget: budget.clone(),
        };
        Self {
            real,
            peer,
            inbound: lane(),
            outbound: lane(),
            written: Vec::new(),
            allowance: 0,
            closing: false,
            ended: None,
            failure: None,
            now: None,
            cut_off: false,
        }
    }

    /// Moves what is due. It comes before and after each turn, and says when the next one is.
    pub fn pump(
        &mut self,
        socket: &mut dyn network::Socket,
        wire: &mut Impairments,
        qp: QpId,
        now: Instant,
    ) -> Option<Instant> {
        let ends = Ends {
            qp,
            peer: self.peer,
        };
        (self.now, self.cut_off) = (wire.is_active().then_some(now), wire.cuts_off(ends.peer));
        let stride = wire.stride();
        for piece in std::mem::take(&mut self.written).chunks(stride) {
            let due = wire.judge(&ends.facts(false, piece.len()), now).due;
            self.outbound.push(due, piece.into());
        }
        if std::mem::take(&mut self.closing) {
            let due = wire.judge(&ends.facts(false, 0), now).due;
            self.outbound.push(due, Vec::new());
        }
        let busy = ends.busy_until(wire, false, now);
        // With a rate, a turn adds one piece.
        let most = if wire.limits_rate() {
            stride
        } else {
            TURN_BYTES
        };
        let open = busy.is_none() && self.real.writable;
        self.allowance = self.outbound.room(most).filter(|_| open).unwrap_or(0);
        if self.cut_off {
            self.allowance *= usize::from(self.outbound.bytes < TURN_BYTES);
            return None;
        }
        let sending = self.send(socket);
        let receiving = self.receive(socket, wire, ends, now);
        let arriving = self.inbound.pieces.front().map(|(due, _)| *due);
        [busy, sending, receiving, arriving.filter(|due| now < *due)]
            .into_iter()
            .flatten()
            .min()
    }

    fn send(&mut self, socket: &mut dyn network::Socket) -> Option<Instant> {
        while self.real.writable {
            let Some(piece) = self.outbound.front(self.now) else {
                return self.outbound.pieces.front().map(|(due, _)| *due);
            };
            if piece.is_empty() {
                socket.shutdown();
                self.outbound.consume(0);
                continue;
            }
            // SAFETY: The piece is this lane's own memory.
            match unsafe { socket.write(&[super::socket::piece(piece)]) }.map_err(|own| own.kind())
            {
                Ok(count) => {
                    self.real.writable = count == piece.len();
                    self.outbound.consume(count);
                }
                Err(ErrorKind::WouldBlock) => self.real.writable = false,
                Err(kind) => {
                    self.failure = Some(kind);
                    self.outbound.consume(piece.len());
                }
            }
        }
        None
    }

    fn receive(
        &mut self,
        socket: &mut dyn network::Socket,
        wire: &mut Impairments,
        ends: Ends,
        now: Instant,
    ) -> Option<Instant> {
        let limit = self.inbound.bytes + TURN_BYTES;
        while wire.is_active() && self.real.readable && self.ended.is_none() {
            let full = (self.inbound.bytes >= limit).then_some(now);
            if let Some(later) = ends.busy_until(wire, true, now).or(full) {
                return Some(later);
            }
            // What is due and has not been taken holds the peer back, as a full buffer would.
            let is_taken =
                self.inbound.front(self.now).is_none() || self.inbound.bytes < TURN_BYTES;
            let mut piece = vec![0; self.inbound.room(wire.stride()).filter(|_| is_taken)?];
            // SAFETY: The piece is this function's own memory.
            let read = unsafe { socket.read(&[super::socket::piece(&raw mut piece[..])]) };
            match read.map_err(|own| own.kind()) {
                Err(ErrorKind::WouldBlock) => self.real.readable = false,
                read => {
                    piece.truncate(read.unwrap_or(0));
                    piece.shrink_to_fit();
                    self.ended = piece.is_empty().then_some(read.err());
                    self.inbound
                        .push(wire.judge(&ends.facts(true, piece.len()), now).due, piece);
                }
            }
        }
        None
    }

    /// What the socket's user is to see.
    pub fn readiness(&self) -> Readiness {
        let has_come = self.arrived();
        let last = self.inbound.pieces.back().map(|(due, _)| *due);
        let is_over = self.ended.is_some()
            && has_come.is_some()
            && self.now.is_none_or(|now| last <= Some(now));
        Readiness {
            readable: has_come.is_some(),
            writable: self.allowance > 0,
            hung_up: is_over,
            broken: is_over && self.real.broken,
        }
    }

    /// The bytes that have yet to reach the real socket.
    pub fn unsent(&self) -> usize {
        self.outbound.bytes + self.written.len()
    }

    /// Whether the real socket can be used again. It will show its end once more.
    pub fn is_over(&self) -> bool {
        let is_read = self.inbound.bytes == 0 && self.ended.flatten().is_none();
        self.now.is_none() && is_read && self.outbound.pieces.is_empty() && self.failure.is_none()
    }

    pub fn read<'a>(
        &mut self,
        targets: impl Iterator<Item = VolatileSlice<'a>>,
    ) -> io::Result<usize> {
        match (self.arrived(), self.ended.flatten()) {
            (None, _) => return Err(ErrorKind::WouldBlock.into()),
            (Some([]), Some(kind)) => return Err(kind.into()),
            _ => {}
        }
        let mut total = 0;
        for mut target in targets {
            while let Some(piece @ [_, ..]) = self.arrived().filter(|_| !target.is_empty()) {
                let count = piece.len().min(target.len());
                target.copy_from(piece);
                target = target.offset(count).map_err(io::Error::other)?;
                self.inbound.consume(count);
                total += count;
            }
        }
        Ok(total)
    }

    fn arrived(&self) -> Option<&[u8]> {
        self.inbound.front(self.now).filter(|_| !self.cut_off)
    }

    pub fn write<'a>(
        &mut self,
        sources: impl Iterator<Item = VolatileSlice<'a>>,
    ) -> io::Result<usize> {
        if let Some(kind) = self.failure {
            return Err(kind.into());
        }
        let before = self.written.len();
        for source in sources {
            let (start, count) = (self.written.len(), source.len().min(self.allowance));
            self.allowance -= count;
            self.written.resize(start + count, 0);
            source.copy_to(&mut self.written[start..]);
        }
        Ok(self.written.len() - before)
    }

    /// Makes room for so many bytes, whatever the rate.
    pub fn allow(&mut self, bytes: usize) {
        self.allowance = self.allowance.max(bytes);
    }

    pub fn shutdown(&mut self) {
        self.closing = true;
    }
}
