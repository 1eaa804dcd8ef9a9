// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending half of a stream.
//!
//! [`Stream::frames`] shows what is to be sent without changing anything, so a caller can offer a
//! socket many frames and then [`Stream::advance`] over those that it took.

use super::message::{Body, Frame, Message, Sequel};
use super::notice::{self, Notice};
use super::{Awaited, Ending, Peer, Sequences, Stream, SINK_STAG};
use crate::segment::{Control, Opcode, Queue, Segment, Target};
use crate::{fpdu, Buffer, Endpoint, Fault, Operation, Refusal, Request, Terminate, Ticket};
use std::collections::VecDeque;
use std::iter;

/// No more requests are taken while this many messages or bytes are queued.
const BATCH_MESSAGES: usize = 32;
const BATCH_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Outbound {
    /// These two go ahead of the queue, even in the middle of a message.
    greeting: bool,
    report: Option<Notice>,
    queue: VecDeque<Message>,
    /// The data of the first message that has gone, and of all messages that has not.
    sent: u32,
    unsent: u64,
    sequences: Sequences,
    /// The responses in the queue.
    serving: u16,
    /// A request that cannot be queued before it is known what the peer is.
    held: Option<Request>,
    /// One entry for each message that the peer has yet to count, and whether it ends its request.
    unconfirmed: VecDeque<(Ticket, bool)>,
    confirmed: u32,
    peer_waiting: bool,
}

impl Outbound {
    pub fn new(greeting: bool) -> Self {
        Self {
            greeting,
            ..Self::default()
        }
    }

    pub fn greet(&mut self) {
        self.greeting = true;
    }

    /// Replaces any report that has not gone yet.
    pub fn report(&mut self, notice: Notice) {
        self.report = Some(notice);
    }

    pub fn serving(&self) -> u16 {
        self.serving
    }

    fn notices(&self) -> impl Iterator<Item = Message> {
        let greeting = self.greeting.then_some(Notice::Greeting);
        greeting.into_iter().chain(self.report).map(Message::notice)
    }

    fn push(&mut self, opcode: Opcode, target: Target, body: Body, sequel: Sequel) {
        let message = Message {
            opcode,
            target,
            body,
            sequel,
        };
        self.unsent += u64::from(message.data_length());
        self.serving += u16::from(matches!(sequel, Sequel::Served(_)));
        self.queue.push_back(message);
    }

    fn next_on(&mut self, queue: Queue, invalidate: u32) -> Target {
        Target::Untagged {
            queue,
            sequence: self.sequences.take(queue),
            offset: 0,
            invalidate,
        }
    }

    pub fn answer_read(&mut self, sequence: u32, sink: Target, stag: u32, offset: u64, len: u32) {
        let body = Body::Data(Buffer::Readable(stag), offset, len);
        self.push(Opcode::ReadResponse, sink, body, Sequel::Served(sequence));
    }

    pub fn answer_atomic(&mut self, sequence: u32, id: u32, value: u64) {
        let target = self.next_on(Queue::AtomicResponse, 0);
        let body = Body::Control(Control::AtomicResponse { id, value });
        self.push(
            Opcode::AtomicResponse,
            target,
            body,
            Sequel::Served(sequence),
        );
    }

    fn push_send(&mut self, request: Request) {
        if let Some(data) = request.immediate {
            self.queue
                .push_back(Message::notice(Notice::Immediate(data)));
        }
        let invalidates = request.operation == Operation::SendInvalidate;
        let (opcode, stag) = match (request.solicited, invalidates) {
            (false, false) => (Opcode::Send, 0),
            (true, false) => (Opcode::SendSolicited, 0),
            (false, true) => (Opcode::SendInvalidate, request.stag),
            (true, true) => (Opcode::SendSolicitedInvalidate, request.stag),
        };
        let ticket = request.ticket;
        let target = self.next_on(Queue::Send, stag);
        let body = Body::Data(Buffer::Source(ticket), 0, request.length);
        self.push(opcode, target, body, Sequel::Placed { ticket, last: true });
    }

    fn push_write(&mut self, request: Request) {
        let Request { ticket, offset, .. } = request;
        // The STag of an empty write means nothing, and must not make it look like a notice.
        let stag = match (request.length, request.stag) {
            (0, notice::STAG) => 0,
            (_, stag) => stag,
        };
        let body = Body::Data(Buffer::Source(ticket), 0, request.length);
        let last = request.immediate.is_none();
        let sequel = Sequel::Placed { ticket, last };
        self.push(Opcode::Write, Target::Tagged { stag, offset }, body, sequel);
        if let Some(data) = request.immediate {
            let opcode = match request.solicited {
                true => Opcode::ImmediateSolicited,
                false => Opcode::Immediate,
            };
            let target = self.next_on(Queue::Send, 0);
            let body = Body::Control(Control::Immediate(data));
            self.push(opcode, target, body, Sequel::Placed { ticket, last: true });
        }
    }

    /// Queues the messages of a request, and returns the response to await, if any.
    fn push_request(&mut self, request: Request) -> Option<Awaited> {
        let Request { stag, offset, .. } = request;
        let sequence = self.sequences.peek(Queue::Request);
        let (opcode, control, length) = match request.operation {
            Operation::Send | Operation::SendInvalidate => {
                self.push_send(request);
                return None;
            }
            Operation::Write => {
                self.push_write(request);
                return None;
            }
            Operation::Read => {
                let control = Control::Read {
                    sink_stag: SINK_STAG,
                    sink_offset: 0,
                    length: request.length,
                    stag,
                    offset,
                };
                (Opcode::ReadRequest, control, Some(request.length))
            }
            Operation::Atomic(atomic) => {
                let control = Control::Atomic {
                    id: sequence,
                    stag,
                    offset,
                    atomic,
                };
                (Opcode::AtomicRequest, control, None)
            }
        };
        let target = self.next_on(Queue::Request, 0);
        self.push(opcode, target, Body::Control(control), Sequel::Nothing);
        Some(Awaited {
            ticket: request.ticket,
            sequence,
            length,
        })
    }

    /// Completes what the peer says it has placed. A count that is not ahead says nothing new.
    pub fn confirm(&mut self, endpoint: &mut impl Endpoint, count: u32, waiting: bool) {
        let fresh = count.wrapping_sub(self.confirmed) as usize;
        if fresh <= self.unconfirmed.len() {
            self.complete_unconfirmed(endpoint, fresh);
            self.peer_waiting = waiting;
        }
    }

    /// Completes all that has been sent, as plain iWARP would have.
    pub fn presume_placed(&mut self, endpoint: &mut impl Endpoint) {
        if !self.peer_waiting {
            self.complete_unconfirmed(endpoint, self.unconfirmed.len());
        }
    }

    fn complete_unconfirmed(&mut self, endpoint: &mut impl Endpoint, count: usize) {
        self.confirmed = self.confirmed.wrapping_add(count as u32);
        for (ticket, last) in self.unconfirmed.drain(..count) {
            if last {
                endpoint.complete(ticket);
            }
        }
    }

    /// The send or write that has partly gone.
    fn in_progress(&self) -> Option<Ticket> {
        match self.queue.front()?.sequel {
            Sequel::Placed { ticket, .. } if self.sent > 0 => Some(ticket),
            _ => None,
        }
    }

    pub fn first_unconfirmed(&self) -> Option<Ticket> {
        let whole = self.unconfirmed.front().map(|&(ticket, _)| ticket);
        whole.or_else(|| self.in_progress())
    }

    pub fn unreceived(&self) -> Option<Ticket> {
        self.first_unconfirmed().filter(|_| self.peer_waiting)
    }

    /// The request that sent a segment to `quoted`, if it has not finished.
    pub fn still_sending(&self, quoted: Target) -> Option<Ticket> {
        let target = self.queue.front()?.target;
        let distance = match (quoted, target) {
            (Target::Tagged { offset, .. }, Target::Tagged { offset: start, .. }) => {
                u32::try_from(offset.wrapping_sub(start)).ok()?
            }
            (Target::Untagged { offset, .. }, _) => offset,
            _ => return None,
        };
        self.in_progress()
            .filter(|_| distance < self.sent && target.after(distance) == quoted)
    }
}

impl Stream {
    fn segment_limit(&self) -> usize {
        match self.peer {
            Peer::Rnic => fpdu::MAX_SEGMENT,
            _ => self.segment_limit,
        }
    }

    /// Takes a batch of requests from the endpoint.
    pub fn fill(&mut self, endpoint: &mut impl Endpoint) -> Result<(), Ending> {
        if !self.may_send() {
            // The endpoint's local work must not wait for the peer.
            let held = &mut self.outbound.held;
            *held = held.or_else(|| endpoint.next_request());
            return Ok(());
        }
        let out = &mut self.outbound;
        while out.queue.len() < BATCH_MESSAGES && out.unsent < BATCH_BYTES {
            let Some(request) = out.held.take().or_else(|| endpoint.next_request()) else {
                break;
            };
            let private = request.immediate.is_some() && request.operation != Operation::Write;
            if private && self.peer != Peer::Rnic {
                if self.peer == Peer::Foreign && out.queue.is_empty() {
                    return Err(Ending::local(Fault::Unsupported).blaming(Some(request.ticket)));
                }
                out.held = Some(request);
                break;
            }
            self.awaited.extend(out.push_request(request));
        }
        Ok(())
    }

    /// Repeats the ready-to-receive message, unless there is something else to send.
    pub fn remind(&mut self) {
        self.outbound.greeting |= !self.has_frames();
    }

    pub fn has_frames(&self) -> bool {
        self.outbound.notices().next().is_some() || !self.outbound.queue.is_empty()
    }

    /// The bytes of the endpoint's memory in [`Self::frames`].
    pub fn unsent(&self) -> u64 {
        self.outbound.unsent
    }

    /// Whether frames may be sent as they are. Otherwise they must be staged: a CRC has to cover
    /// a copy, since memory may change while it is being sent.
    pub fn is_plain(&self) -> bool {
        self.sealer.is_plain()
    }

    /// The frames that are ready, in order.
    pub fn frames(&self) -> impl Iterator<Item = Frame> + '_ {
        let out = &self.outbound;
        let starts = iter::once(out.sent).chain(iter::repeat(0));
        (out.notices().map(|notice| (notice, 0)))
            .chain(out.queue.iter().copied().zip(starts))
            .flat_map(|(message, sent)| message.frames(sent, self.segment_limit()))
    }

    /// Notes that the first of [`Self::frames`] has gone.
    pub fn advance(&mut self, endpoint: &mut impl Endpoint) {
        let limit = self.segment_limit();
        let out = &mut self.outbound;
        if std::mem::take(&mut out.greeting) || out.report.take().is_some() {
            return;
        }
        let Some(&message) = out.queue.front() else {
            return;
        };
        let segment = message.segment(out.sent, limit);
        if let Body::Data(..) = message.body {
            out.sent += segment.length;
            out.unsent -= u64::from(segment.length);
        }
        if !segment.last {
            return;
        }
        out.queue.pop_front();
        out.sent = 0;
        match message.sequel {
            Sequel::Placed { ticket, last } if self.confirmed => {
                out.unconfirmed.push_back((ticket, last));
                if self.inbound.is_stalled() {
                    out.presume_placed(endpoint);
                }
            }
            Sequel::Placed { ticket, last: true } => endpoint.complete(ticket),
            Sequel::Served(_) => out.serving -= 1,
            _ => {}
        }
    }

    /// Copies the first frame to `out` and advances. Returns its size, or 0 if there is no frame
    /// or no room.
    pub fn stage(&mut self, endpoint: &mut impl Endpoint, out: &mut [u8]) -> Result<usize, Ending> {
        let Some(frame) = self.frames().next() else {
            return Ok(0);
        };
        let Some(out) = out.get_mut(..self.sealer.size(frame.segment_size())) else {
            return Ok(0);
        };
        let header = frame.header.as_bytes();
        out[..header.len()].copy_from_slice(header);
        if let Some((buffer, offset, length)) = frame.payload {
            let data = &mut out[header.len()..][..length as usize];
            (endpoint.read(buffer, offset, data)).map_err(|refusal| self.unreadable(refusal))?;
        }
        self.sealer.seal(out, frame.segment_size());
        self.advance(endpoint);
        Ok(out.len())
    }

    /// The ending for a first frame whose payload the endpoint refuses.
    pub fn unreadable(&self, refusal: Refusal) -> Ending {
        let fault = refusal.into();
        let sent = self.outbound.sent;
        match self.outbound.queue.front() {
            Some(&Message {
                target: Target::Tagged { stag, offset },
                body: Body::Data(Buffer::Readable(source), start, length),
                sequel: Sequel::Served(sequence),
                ..
            }) => {
                // The RFC wants the request quoted as if it asked for what is left.
                let request = Message {
                    opcode: Opcode::ReadRequest,
                    target: whole(Queue::Request, sequence),
                    body: Body::Control(Control::Read {
                        sink_stag: stag,
                        sink_offset: offset.wrapping_add(sent.into()),
                        length: length - sent,
                        stag: source,
                        offset: start.wrapping_add(sent.into()),
                    }),
                    sequel: Sequel::Nothing,
                };
                let frame = request.frames(0, fpdu::MIN_SEGMENT).next();
                let header = frame.map(|frame| frame.header).unwrap_or_default();
                Ending::found(fault, header.as_bytes())
            }
            Some(&Message {
                sequel: Sequel::Placed { ticket, .. },
                ..
            }) => Ending::local(fault).blaming(Some(ticket)),
            _ => Ending::local(fault),
        }
    }

    /// Drops all messages, and returns the last frames: the notices that are due, and `terminate`.
    pub fn farewell(mut self, terminate: Option<Terminate>) -> Vec<u8> {
        let notices =
            (self.outbound.notices()).map(|notice| notice.segment(0, fpdu::MIN_SEGMENT).encode());
        let terminate = terminate.map(|message| {
            let segment = Segment {
                opcode: Opcode::Terminate,
                target: whole(Queue::Terminate, 1),
                last: true,
                length: message.as_bytes().len() as u32,
            };
            *segment.encode().put(message.as_bytes())
        });
        let mut bytes = Vec::new();
        for header in notices.chain(terminate) {
            let start = bytes.len();
            let size = header.as_bytes().len() - fpdu::LENGTH;
            bytes.extend(header.as_bytes());
            bytes.resize(start + self.sealer.size(size), 0);
            self.sealer.seal(&mut bytes[start..], size);
        }
        bytes
    }
}

/// The target of an untagged message's first segment.
fn whole(queue: Queue, sequence: u32) -> Target {
    Target::Untagged {
        queue,
        sequence,
        offset: 0,
        invalidate: 0,
    }
}
