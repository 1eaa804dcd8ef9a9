// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receiving half of a connected QP: carrying out requests once and in order, and answering.

use crate::{
    packets, Body, Discard, Extra, Nak, Packet, Payload, Psn, Reth, Service, Syndrome, Target,
};
use rnic_transport::{Atomic, Buffer, Delivery, QueuePair, Violation};
use std::collections::VecDeque;

const MAX_MESSAGE: u32 = 1 << 31;

/// Why a responder has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An unknown opcode, one out of its order, or a wrong length.
    Invalid,
    Refused(Violation),
}

impl From<Violation> for Fault {
    fn from(violation: Violation) -> Self {
        Self::Refused(violation)
    }
}

impl From<Fault> for Discard {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Invalid => Self::Invalid,
            Fault::Refused(violation) => Self::Refused(violation),
        }
    }
}

impl Fault {
    pub fn nak(self) -> Nak {
        use Violation::*;
        match self {
            Self::Refused(Denied { .. } | CannotInvalidate(_)) => Nak::Access,
            Self::Refused(BadReceive | BadSharedReceive | Local) => Nak::Operation,
            _ => Nak::InvalidRequest,
        }
    }
}

/// A send or a write that has begun to arrive.
#[derive(Clone, Copy)]
struct Message {
    /// A write's.
    target: Option<Reth>,
    received: u32,
}

/// What is still to be sent in answer to a request that needs more than an ACK.
struct Response {
    psn: Psn,
    /// The PSN after its last.
    end: Psn,
    data: Data,
    srq: u32,
    msn: u32,
    /// It answers a duplicate, which does not count towards IRD and cannot end the connection.
    replay: bool,
}

enum Data {
    Read {
        rest: Reth,
        first: bool,
    },
    Original(u64),
    /// A flush or an atomic write is answered as an empty read is.
    Empty,
}

pub struct Responder {
    service: Service,
    peer: u32,
    mtu: u32,
    pub ird: u16,
    pub min_rnr_timer: u8,
    expected: Psn,
    msn: u32,
    message: Option<Message>,
    /// The newest packet of a send or a write, which the ACK of a duplicate names. A read's PSN
    /// there would tell the peer that the read's response was lost.
    placed: Psn,
    /// A NAK has asked for `expected`, so later packets are dropped in silence.
    nak_sent: bool,
    /// In the order of their PSNs.
    responses: VecDeque<Response>,
    /// It follows those, and stands for every ACK before it.
    ack: Option<(Psn, Syndrome)>,
    /// The results of the last IRD atomics.
    saved: VecDeque<(Psn, u64)>,
    fault: Option<Fault>,
    /// The last call of `transmit` has met a missing page.
    lacks_source: bool,
}

/// After a packet has met a missing page, asks for those of the rest of its message.
#[cold]
fn prefetch(qp: &mut impl QueuePair, why: Violation, memory: Buffer, address: u64, length: u32) {
    if why == Violation::Absent {
        let _ = qp.check(memory, address, length);
    }
}

impl Responder {
    /// The most memory that it takes with this IRD. Replays can add twice that to the responses.
    pub const fn most_bytes(ird: usize) -> usize {
        let responses = (3 * ird).next_power_of_two() * size_of::<Response>();
        size_of::<Self>() + responses + ird.next_power_of_two() * size_of::<(Psn, u64)>()
    }

    pub fn new(service: Service, peer: u32, mtu: u32, psn: Psn) -> Self {
        Self {
            service,
            peer,
            mtu,
            ird: 0,
            min_rnr_timer: 0,
            expected: psn,
            msn: 0,
            message: None,
            placed: psn.previous(),
            nak_sent: false,
            responses: VecDeque::new(),
            ack: None,
            saved: VecDeque::new(),
            fault: None,
            lacks_source: false,
        }
    }

    /// The PSN that it expects.
    pub fn psn(&self) -> Psn {
        self.expected
    }

    /// Whether it has something to [`transmit`](Self::transmit).
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.ack.is_some() || !self.responses.is_empty()
    }

    /// Whether that is a single ACK or NAK.
    #[inline]
    pub fn owes_only_ack(&self) -> bool {
        self.ack.is_some() && self.responses.is_empty()
    }

    /// Whether it could not transmit for lack of a page.
    #[inline]
    pub fn lacks_source(&self) -> bool {
        self.lacks_source
    }

    /// Once there is one, the QP must go to ERROR. Earlier requests and the NAK go out first.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        self.fault.filter(|_| !self.is_pending())
    }

    /// Keeps room for no more than this many responses.
    pub fn shrink_to(&mut self, responses: usize) {
        self.responses.shrink_to(responses);
    }

    /// Takes a request. `place` stores its payload.
    #[inline]
    pub fn receive<Q: Target>(
        &mut self,
        qp: &mut Q,
        packet: &Packet,
        place: impl Payload<Q>,
    ) -> Result<(), Discard> {
        if self.fault.is_some() {
            return Err(Discard::Invalid);
        }
        if self.service == Service::Uc {
            return self.receive_unreliable(qp, packet, place);
        }
        if packet.psn.is_before(self.expected) {
            self.repeat(packet);
            return Err(Discard::Duplicate);
        }
        if packet.psn != self.expected {
            if !self.nak_sent {
                self.refuse(Syndrome::Nak(Nak::Sequence));
            }
            return Err(Discard::OutOfSequence);
        }
        // A NAK that has not left would now ask for a packet that has come.
        if std::mem::take(&mut self.nak_sent) && self.ack.is_some() {
            self.ack = Some((self.placed, Syndrome::Ack));
        }
        let executed = self.execute(qp, packet, place);
        match executed {
            Ok(()) => {}
            Err(Fault::Refused(Violation::NoReceive | Violation::Absent)) => {
                self.refuse(Syndrome::Rnr(self.min_rnr_timer));
            }
            Err(fault) => {
                self.refuse(Syndrome::Nak(fault.nak()));
                self.fault = Some(fault);
            }
        }
        Ok(executed?)
    }

    /// Carries out the packet that is due. If it has to be sent again, nothing changes.
    #[inline]
    fn execute<Q: Target>(
        &mut self,
        qp: &mut Q,
        packet: &Packet,
        place: impl Payload<Q>,
    ) -> Result<(), Fault> {
        if self.service == Service::Xrc {
            qp.select(packet.srq)?;
        }
        if !packet.body.has_response() {
            return self.store(qp, packet, place);
        }
        if self.message.is_some() {
            return Err(Fault::Invalid);
        }
        let data = match packet.body {
            Body::Read(reth) if reth.length <= MAX_MESSAGE => self.read(qp, reth)?,
            Body::Atomic {
                key,
                address,
                atomic,
            } => self.atomic(qp, key, address, atomic)?,
            Body::Flush {
                key,
                address,
                flush,
            } => {
                self.admit()?;
                qp.check_flush(key, address, flush)?;
                Data::Empty
            }
            Body::AtomicWrite(reth, data) if reth.length == 8 => {
                self.admit()?;
                if reth.address % 8 != 0 {
                    return Err(Violation::Misaligned.into());
                }
                qp.write(Buffer::Writable(reth.key), reth.address, &data)?;
                Data::Empty
            }
            _ => return Err(Fault::Invalid),
        };
        self.respond(packet.srq, data);
        Ok(())
    }

    fn refuse(&mut self, syndrome: Syndrome) {
        (self.ack, self.nak_sent) = (Some((self.expected, syndrome)), true);
    }

    /// UC gives up a message at any gap or fault, and starts again at the next first packet.
    fn receive_unreliable<Q: QueuePair>(
        &mut self,
        qp: &mut Q,
        packet: &Packet,
        place: impl Payload<Q>,
    ) -> Result<(), Discard> {
        let first = match packet.body {
            Body::Send { first, .. } => first,
            Body::Write { target, .. } => target.is_some(),
            _ => return Err(Discard::Invalid),
        };
        if first {
            (self.expected, self.message) = (packet.psn, None);
        } else if packet.psn != self.expected || self.message.is_none() {
            self.message = None;
            return Err(Discard::OutOfSequence);
        }
        let stored = self.store(qp, packet, place);
        if let Err(fault) = stored {
            self.message = None;
            self.fault = (fault.nak() == Nak::Operation).then_some(fault);
        }
        Ok(stored?)
    }

    /// Carries out a packet of a send or a write. If there is no receive, nothing changes.
    #[inline]
    fn store<Q: QueuePair>(
        &mut self,
        qp: &mut Q,
        packet: &Packet,
        place: impl Payload<Q>,
    ) -> Result<(), Fault> {
        let start = |target| Message {
            target,
            received: 0,
        };
        let (begun, writes, last, extra) = match packet.body {
            Body::Send { first, last, extra } => (first.then(|| start(None)), false, last, extra),
            Body::Write {
                target,
                last,
                immediate,
            } => {
                let extra = immediate.map_or(Extra::None, Extra::Immediate);
                (target.map(|_| start(target)), true, last, extra)
            }
            _ => return Err(Fault::Invalid),
        };
        let Message { target, received } = (self.message.xor(begun))
            .filter(|message| message.target.is_some() == writes)
            .ok_or(Fault::Invalid)?;
        let (length, total) = (packet.length, received + packet.length);
        let fits = match last {
            true => packets(length, self.mtu) == packet.count && (length > 0 || begun.is_some()),
            false => length == packet.count * self.mtu,
        };
        let adds_up = target.is_none_or(|target| match last {
            true => total == target.length,
            false => total < target.length && target.length <= MAX_MESSAGE,
        });
        if !fits || !adds_up || total > MAX_MESSAGE {
            return Err(Fault::Invalid);
        }

        let delivers = last && (!writes || extra != Extra::None);
        if let Some(target) = target {
            let memory = Buffer::Writable(target.key);
            // All of a write is checked before any of it is placed.
            if begun.is_some() && (!last || delivers) {
                qp.check(memory, target.address, target.length)?;
            }
            if delivers {
                qp.check(Buffer::Receive, 0, 0)?;
            }
            let address = target.address.wrapping_add(received.into());
            place(qp, memory, address, length)
                .inspect_err(|why| prefetch(qp, *why, memory, address, target.length - received))?;
        } else {
            place(qp, Buffer::Receive, received.into(), length)?;
        }
        if delivers {
            let mut delivery = Delivery {
                length: total,
                solicited: packet.solicited,
                written: writes,
                ..Delivery::default()
            };
            match extra {
                Extra::None => {}
                Extra::Immediate(data) => delivery.immediate = Some(data),
                Extra::Invalidate(key) => delivery.invalidate = Some(key),
            }
            qp.deliver(delivery)?;
        }

        self.message = (!last).then_some(Message {
            target,
            received: total,
        });
        self.msn = self.msn.wrapping_add(last.into());
        self.expected = self.expected + packet.count;
        self.placed = self.expected.previous();
        if self.service.is_reliable() && (last || packet.ack_request) {
            self.ack = Some((self.placed, Syndrome::Ack));
        }
        Ok(())
    }

    fn read(&mut self, qp: &mut impl QueuePair, reth: Reth) -> Result<Data, Fault> {
        self.admit()?;
        qp.check(Buffer::Readable(reth.key), reth.address, reth.length)?;
        let (rest, first) = (reth, true);
        Ok(Data::Read { rest, first })
    }

    fn atomic(
        &mut self,
        qp: &mut impl QueuePair,
        key: u32,
        address: u64,
        atomic: Atomic,
    ) -> Result<Data, Fault> {
        self.admit()?;
        let original = qp.atomic(key, address, atomic)?;
        let excess = (self.saved.len() + 1).saturating_sub(self.ird.into());
        self.saved.drain(..excess);
        self.saved.push_back((self.expected, original));
        Ok(Data::Original(original))
    }

    /// Whether IRD allows another read or atomic.
    fn admit(&self) -> Result<(), Violation> {
        let owed = self.responses.iter().filter(|own| !own.replay).count();
        (owed < self.ird.into())
            .then_some(())
            .ok_or(Violation::TooManyReads)
    }

    /// The PSNs that a response takes.
    fn count(&self, data: &Data) -> u32 {
        match data {
            Data::Read { rest, .. } => packets(rest.length, self.mtu),
            Data::Original(_) | Data::Empty => 1,
        }
    }

    fn respond(&mut self, srq: u32, data: Data) {
        let (psn, count) = (self.expected, self.count(&data));
        // The response acknowledges all that came before it.
        (self.expected, self.msn, self.ack) = (psn + count, self.msn.wrapping_add(1), None);
        self.responses.push_back(Response {
            psn,
            end: self.expected,
            data,
            srq,
            msn: self.msn,
            replay: false,
        });
    }

    /// Answers a duplicate: only a read is carried out again, and an atomic gets its saved result.
    #[cold]
    fn repeat(&mut self, packet: &Packet) {
        let psn = packet.psn;
        let data = match packet.body {
            Body::Read(rest) => Data::Read { rest, first: true },
            Body::Flush { .. } | Body::AtomicWrite(..) => Data::Empty,
            Body::Atomic { .. } => match self.saved.iter().rfind(|(own, _)| *own == psn) {
                Some((_, original)) => Data::Original(*original),
                None => return,
            },
            _ => {
                self.ack.get_or_insert((self.placed, Syndrome::Ack));
                return;
            }
        };
        let count = self.count(&data);
        if count > self.expected - psn {
            return;
        }
        let replay = Response {
            psn,
            end: psn + count,
            data,
            srq: packet.srq,
            msn: self.msn,
            replay: true,
        };
        let age = |psn| self.expected - psn;
        let index = (self.responses).partition_point(|own| age(own.end) > age(replay.end));
        let has_room = self.responses.len() < 2 * usize::from(self.ird);
        match self.responses.get_mut(index) {
            // What has yet to go will answer this one too.
            Some(own) if own.end == replay.end && age(own.psn) >= age(psn) => {}
            Some(own) if own.end == replay.end => *own = replay,
            _ if has_room => self.responses.insert(index, replay),
            _ => {}
        }
    }

    /// The next response, which stands for at most `count` packets.
    #[inline]
    pub fn transmit<Q: Target>(
        &mut self,
        qp: &mut Q,
        count: u32,
        fetch: impl Payload<Q>,
    ) -> Option<Packet> {
        self.lacks_source = false;
        let Some(response) = self.responses.front_mut() else {
            let ((psn, syndrome), msn) = (self.ack.take()?, self.msn);
            let body = Body::Ack { syndrome, msn };
            return Some(Packet::new(self.service, self.peer, psn, body));
        };
        let (psn, msn) = (response.psn, response.msn);
        let (body, length) = match &mut response.data {
            &mut Data::Original(original) => (Body::AtomicAck { msn, original }, 0),
            Data::Empty => {
                let (first, last) = (true, true);
                (Body::ReadResponse { first, last, msn }, 0)
            }
            Data::Read { rest, first } => {
                let (memory, length) = (
                    Buffer::Readable(rest.key),
                    rest.length.min(count * self.mtu),
                );
                let selected = match self.service {
                    Service::Xrc => qp.select(response.srq),
                    _ => Ok(()),
                };
                if let Err(why) = selected.and_then(|()| fetch(qp, memory, rest.address, length)) {
                    prefetch(qp, why, memory, rest.address, rest.length);
                    match why {
                        Violation::Absent => self.lacks_source = true,
                        _ => self.withdraw(why.into()),
                    }
                    return None;
                }
                rest.address = rest.address.wrapping_add(length.into());
                rest.length -= length;
                let (first, last) = (std::mem::take(first), rest.length == 0);
                (Body::ReadResponse { first, last, msn }, length)
            }
        };
        let count = packets(length, self.mtu);
        response.psn = psn + count;
        if response.psn == response.end {
            self.responses.pop_front();
        }
        Some(Packet {
            length,
            count,
            ..Packet::new(self.service, self.peer, psn, body)
        })
    }

    /// The memory of the oldest read has gone. A duplicate may well arrive after its key's end.
    #[cold]
    fn withdraw(&mut self, fault: Fault) {
        if let Some(read) = self.responses.pop_front().filter(|read| !read.replay) {
            self.responses.clear();
            (self.ack, self.fault) = (Some((read.psn, Syndrome::Nak(fault.nak()))), Some(fault));
        }
    }
}
