// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks frames and places their data.
//!
//! No byte of a segment is placed before its header and whole range have been checked and, where
//! there is one, its CRC.

use super::notice::Notice;
use super::{Ending, Peer, Sequences, Stream, SINK_STAG};
use crate::segment::{self, Control, Opcode, Queue, Segment, Target};
use crate::startup::Role;
use crate::{fpdu, Fault, Terminate};
use rnic_transport::{Buffer, Delivery, QueuePair, Violation};
use std::mem;

/// Other implementations quote more in a Terminate message than the RFC asks for.
const MAX_TERMINATE: usize = 256;

/// What a stream needs in order to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// This many bytes, counting those that it was shown and did not consume.
    Bytes(usize),
    /// Data for a buffer, offset and length. The caller may put it there, and say so with
    /// [`Stream::placed`].
    Payload(Buffer, u64, u32),
    /// A receive. The same bytes are to be shown again when there may be one.
    Receive,
}

/// A segment whose header has been accepted.
#[derive(Clone, Copy, Debug)]
struct Placing {
    segment: Segment,
    buffer: Buffer,
    offset: u64,
    left: u32,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// At the start of a frame, of which this many bytes are needed.
    Header(usize),
    Placing(Placing),
}

impl Default for State {
    fn default() -> Self {
        Self::Header(fpdu::LENGTH)
    }
}

#[derive(Debug, Default)]
pub(super) struct Inbound {
    state: State,
    sequences: Sequences,
    stalled: bool,
    /// The stalled message has waited long enough.
    expired: bool,
    /// The bytes so far of the send in progress.
    received: Option<u32>,
    /// The bytes so far of the write and of the read response in progress.
    writing: u32,
    response: u32,
    /// The length of the latest write, which immediate data may follow.
    written: u32,
    /// Announced for the next send.
    immediate: Option<[u8; 4]>,
}

impl Inbound {
    pub fn is_stalled(&self) -> bool {
        self.stalled
    }
}

impl Stream {
    pub fn want(&self) -> Want {
        match self.inbound.state {
            _ if self.inbound.stalled => Want::Receive,
            State::Header(bytes) => Want::Bytes(bytes),
            State::Placing(placing) if placing.left == 0 => Want::Bytes(trailer(&placing.segment)),
            State::Placing(placing) => Want::Payload(placing.buffer, placing.offset, placing.left),
        }
    }

    /// Whether the peer could close now without cutting a frame or a message short.
    pub fn is_between_messages(&self) -> bool {
        let inbound = &self.inbound;
        matches!(inbound.state, State::Header(_))
            && inbound.received.is_none()
            && (inbound.writing, inbound.response) == (0, 0)
    }

    /// Consumes what it can from the start of `bytes`, and returns how much.
    pub fn receive(&mut self, qp: &mut impl QueuePair, bytes: &[u8]) -> Result<usize, Ending> {
        let mut consumed = 0;
        loop {
            let rest = &bytes[consumed..];
            let step = match self.inbound.state {
                State::Placing(placing) => self.place(qp, placing, rest)?,
                _ => self.begin(qp, rest)?,
            };
            if step == 0 {
                return Ok(consumed);
            }
            consumed += step;
        }
    }

    /// Makes it a fault if the stalled message lacks a receive once more.
    pub fn stop_waiting(&mut self) {
        self.inbound.expired = true;
    }

    /// Notes that the first `count` bytes of [`Want::Payload`] are in place.
    pub fn placed(&mut self, count: u32) {
        if let State::Placing(placing) = &mut self.inbound.state {
            placing.offset = placing.offset.wrapping_add(count.into());
            placing.left -= count;
        }
    }

    /// The ending for a [`Want::Payload`] that the QP refuses.
    pub fn unwritable(&self, violation: Violation) -> Ending {
        match &self.inbound.state {
            State::Placing(placing) => self.refuse(violation.into(), &placing.segment),
            State::Header(_) => Ending::local(violation.into()),
        }
    }

    fn refuse(&self, fault: Fault, segment: &Segment) -> Ending {
        self.refuse_frame(fault, segment, segment.encode().as_bytes())
    }

    fn refuse_frame(&self, fault: Fault, segment: &Segment, frame: &[u8]) -> Ending {
        let awaited = self
            .awaited
            .front()
            .filter(|_| segment.opcode.is_response());
        Ending::found(fault, frame).blaming(awaited.map(|awaited| awaited.wqe))
    }

    fn short(&mut self, bytes: usize) -> Result<usize, Ending> {
        self.inbound.state = State::Header(bytes);
        Ok(0)
    }

    /// Takes a frame's header, or all of a frame that has no data to place.
    fn begin(&mut self, qp: &mut impl QueuePair, bytes: &[u8]) -> Result<usize, Ending> {
        let Some(length) = fpdu::segment_length(bytes) else {
            return self.short(fpdu::LENGTH);
        };
        let size = fpdu::size(length);
        let needed = match self.terms.crc {
            true => size,
            false => size.min(segment::UNTAGGED_HEADER),
        };
        let Some(start) = bytes.get(..needed) else {
            return self.short(needed);
        };
        if self.terms.crc && !fpdu::crc_matches(start) {
            return Err(Ending::local(Fault::Crc));
        }
        let start = &start[..needed.min(fpdu::LENGTH + length)];
        let segment = Segment::parse(start).map_err(|fault| Ending::found(fault, start))?;
        if self.drops(&segment) {
            self.inbound.state = State::default();
            return (bytes.get(..size)).map_or_else(|| self.short(size), |_| Ok(size));
        }
        let whole = (self.check_form(&segment)).map_err(|fault| self.refuse(fault, &segment))?;
        let taken = if whole { size } else { segment.header_length() };
        let Some(frame) = bytes.get(..taken) else {
            return self.short(taken);
        };
        let body = frame.get(segment.header_length()..fpdu::LENGTH + length);
        let body = body.unwrap_or_default();
        if segment.opcode == Opcode::Terminate {
            return Err(self.terminated(Terminate::from_bytes(body)));
        }

        let ready_signal = self.hear(&segment);
        self.inbound.state = State::default();
        let outcome = match segment.opcode {
            Opcode::Write if whole => self.empty_write(qp, &segment, ready_signal),
            Opcode::Send if ready_signal => {
                self.inbound.sequences.take(Queue::Send);
                Ok(())
            }
            Opcode::ReadResponse if whole && segment.last && mem::take(&mut self.awaits_rtr) => {
                Ok(())
            }
            opcode if Control::size(opcode).is_some() => self.control(qp, opcode, body),
            _ => self.admit(qp, &segment).and_then(|(buffer, offset)| {
                if whole {
                    return self.finish(qp, &segment);
                }
                self.inbound.state = State::Placing(Placing {
                    segment,
                    buffer,
                    offset,
                    left: segment.length,
                });
                Ok(())
            }),
        };
        let expired = mem::take(&mut self.inbound.expired);
        let lacks = match outcome {
            Ok(()) => false,
            Err(Fault::Refused(Violation::NoReceive)) if !expired => true,
            Err(fault) => return Err(self.refuse_frame(fault, &segment, frame)),
        };
        if lacks != self.inbound.stalled {
            self.inbound.stalled = self.lacks_receive(qp, lacks);
        }
        match (lacks, self.drops(&segment)) {
            (false, _) => Ok(taken),
            (true, false) => Ok(0),
            (true, true) => self.begin(qp, bytes),
        }
    }

    /// Checks a segment's place in its queue and its length. Returns whether it has no data to
    /// place, and is therefore taken as a whole.
    fn check_form(&self, segment: &Segment) -> Result<bool, Fault> {
        let length = segment.length as usize;
        let lengths = match segment.opcode {
            Opcode::Terminate => Some(Terminate::MIN..=MAX_TERMINATE),
            opcode => Control::size(opcode).map(|size| size..=size),
        };
        if let Target::Untagged {
            queue,
            sequence,
            offset,
            ..
        } = segment.target
        {
            let filled = match (queue, self.inbound.received) {
                (Queue::Send, Some(_)) if lengths.is_some() => return Err(Fault::Opcode),
                (Queue::Send, Some(filled)) => filled,
                _ => 0,
            };
            if sequence != self.inbound.sequences.peek(queue) {
                return Err(Fault::Sequence(queue));
            }
            if offset != filled {
                return Err(Fault::MessageOffset);
            }
        }
        match lengths {
            None => Ok(length == 0),
            Some(_) if !segment.last => Err(Fault::Segmented),
            Some(lengths) if lengths.contains(&length) => Ok(true),
            Some(_) => Err(Fault::SegmentLength),
        }
    }

    /// Learns from the first segment what the peer is. Returns whether that segment is a write or
    /// send that only opens the stream. A read that does so is answered like any other.
    fn hear(&mut self, segment: &Segment) -> bool {
        if mem::replace(&mut self.heard, true) {
            return false;
        }
        let empty = segment.length == 0 && segment.last;
        let greeted = empty
            && segment.opcode == Opcode::Write
            && Notice::parse(segment.target) == Some(Notice::Greeting);
        self.peer = if greeted { Peer::Rnic } else { Peer::Foreign };
        match self.terms.role {
            Role::Responder(Some(ready)) if empty => {
                if greeted {
                    self.outbound.greet();
                }
                segment.opcode == Opcode::Write || (segment.opcode == Opcode::Send && ready.send)
            }
            _ => greeted,
        }
    }

    fn empty_write(
        &mut self,
        qp: &mut impl QueuePair,
        segment: &Segment,
        ready_signal: bool,
    ) -> Result<(), Fault> {
        match Notice::parse(segment.target).filter(|_| self.peer == Peer::Rnic) {
            Some(Notice::Immediate(data)) => self.inbound.immediate = Some(data),
            Some(Notice::Settings(bits)) => self.acks.peer_settings = Some(bits),
            Some(notice) => self.acknowledged(qp, notice),
            None if ready_signal => {}
            None => return self.finish(qp, segment),
        }
        Ok(())
    }

    /// Decides where a segment's data goes, and checks all of that range.
    fn admit(&self, qp: &mut impl QueuePair, segment: &Segment) -> Result<(Buffer, u64), Fault> {
        let length = segment.length;
        let (buffer, offset) = match (segment.opcode, segment.target) {
            (Opcode::Write, Target::Tagged { stag, offset }) => (Buffer::Writable(stag), offset),
            (_, Target::Untagged { offset, .. }) => {
                offset.checked_add(length).ok_or(Fault::MessageOffset)?;
                (Buffer::Receive, offset.into())
            }
            (_, Target::Tagged { stag, offset }) => {
                let awaited = self.awaited.front().ok_or(Fault::Opcode)?;
                let have = self.inbound.response;
                let left = awaited.length.ok_or(Fault::Opcode)? - have;
                if length > 0 && stag != SINK_STAG {
                    return Err(Fault::ResponseStag);
                }
                let misplaced = length > 0 && offset != u64::from(have);
                if misplaced || length > left || (segment.last && length < left) {
                    return Err(Fault::ResponseRange);
                }
                (Buffer::Sink(awaited.wqe), have.into())
            }
        };
        if length > 0 {
            qp.check(buffer, offset, length)?;
        }
        Ok((buffer, offset))
    }

    fn place(
        &mut self,
        qp: &mut impl QueuePair,
        placing: Placing,
        bytes: &[u8],
    ) -> Result<usize, Ending> {
        let segment = &placing.segment;
        let count = bytes.len().min(placing.left as usize);
        if count > 0 {
            (qp.write(placing.buffer, placing.offset, &bytes[..count]))
                .map_err(|violation| self.unwritable(violation))?;
            self.placed(count as u32);
            return Ok(count);
        }
        if bytes.len() < trailer(segment) {
            return Ok(0);
        }
        (self.finish(qp, segment)).map_err(|fault| self.refuse(fault, segment))?;
        self.inbound.state = State::default();
        Ok(trailer(segment))
    }

    /// Accounts for a segment whose data is in place.
    fn finish(&mut self, qp: &mut impl QueuePair, segment: &Segment) -> Result<(), Fault> {
        let inbound = &mut self.inbound;
        match (segment.opcode, segment.target) {
            (Opcode::Write, _) => {
                inbound.writing = inbound.writing.saturating_add(segment.length);
                if segment.last {
                    inbound.written = mem::take(&mut inbound.writing);
                    self.count_placed();
                }
            }
            (_, Target::Tagged { .. }) if segment.last => {
                inbound.response = 0;
                if let Some(awaited) = self.awaited.pop_front() {
                    qp.complete(awaited.wqe);
                }
            }
            (_, Target::Tagged { .. }) => inbound.response += segment.length,
            (
                opcode,
                Target::Untagged {
                    offset, invalidate, ..
                },
            ) if segment.last => {
                let delivery = Delivery {
                    length: offset + segment.length,
                    solicited: opcode.solicits(),
                    immediate: inbound.immediate,
                    invalidate: opcode.invalidates().then_some(invalidate),
                    written: false,
                };
                self.deliver(qp, delivery)?;
            }
            (_, Target::Untagged { offset, .. }) => {
                inbound.received = Some(offset + segment.length)
            }
        }
        Ok(())
    }

    fn deliver(&mut self, qp: &mut impl QueuePair, delivery: Delivery) -> Result<(), Fault> {
        qp.deliver(delivery)?;
        self.inbound.received = None;
        self.inbound.immediate = None;
        self.inbound.written = 0;
        self.inbound.sequences.take(Queue::Send);
        self.count_placed();
        Ok(())
    }

    /// Makes room for a read or an atomic, and returns its sequence number.
    fn admit_request(&mut self) -> Result<u32, Fault> {
        if self.outbound.serving() >= self.terms.depths.ird {
            return Err(Fault::TooManyRequests);
        }
        Ok(self.inbound.sequences.take(Queue::Request))
    }

    fn control(
        &mut self,
        qp: &mut impl QueuePair,
        opcode: Opcode,
        body: &[u8],
    ) -> Result<(), Fault> {
        match Control::parse(opcode, body)? {
            Control::Immediate(data) => {
                let delivery = Delivery {
                    length: self.inbound.written,
                    solicited: opcode.solicits(),
                    immediate: Some(data),
                    invalidate: None,
                    written: true,
                };
                self.deliver(qp, delivery)?;
            }
            Control::Read {
                sink_stag,
                sink_offset,
                length,
                stag,
                offset,
            } => {
                let sequence = self.admit_request()?;
                if length > 0 {
                    qp.check(Buffer::Readable(stag), offset, length)?;
                }
                let sink = Target::Tagged {
                    stag: sink_stag,
                    offset: sink_offset,
                };
                (self.outbound).answer_read(sequence, sink, stag, offset, length);
            }
            Control::Atomic {
                id,
                stag,
                offset,
                atomic,
            } => {
                let sequence = self.admit_request()?;
                let value = qp.atomic(stag, offset, atomic)?;
                self.outbound.answer_atomic(sequence, id, value);
            }
            Control::AtomicResponse { id, value } => {
                let awaited = (self.awaited.front())
                    .filter(|awaited| awaited.length.is_none() && awaited.sequence == id);
                let wqe = awaited.ok_or(Fault::Opcode)?.wqe;
                qp.write(Buffer::Sink(wqe), 0, &value.to_ne_bytes())?;
                self.inbound.sequences.take(Queue::AtomicResponse);
                self.awaited.pop_front();
                qp.complete(wqe);
            }
        }
        Ok(())
    }
}

/// The size of a segment's padding and CRC field.
fn trailer(segment: &Segment) -> usize {
    fpdu::size(segment.size()) - fpdu::LENGTH - segment.size()
}
