// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending half of a stream.
//!
//! [`Stream::frames`] shows what is to be sent without changing anything, so a caller can offer a
//! socket many frames and then [`Stream::advance`] over those that it took.

use super::message::{Body, Frame, Message, Sequel};
use super::notice::{self, Notice};
use super::{Awaited, Ending, Peer, Sequences, Stream, SINK_STAG};
use crate::segment::{Control, Opcode, Queue, Segment, Target};
use crate::{fpdu, Fault, Terminate};
use rnic_transport::{Buffer, Op, QueuePair, Request, Violation, WqeId};
use std::collections::VecDeque;
use std::iter;

/// No more requests are taken while this many messages or bytes are queued.
const BATCH_MESSAGES: usize = 32;
const BATCH_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Outbound {
    /// These three go ahead of the queue, even in the middle of a message.
    greeting: bool,
    report: Option<Notice>,
    pub settings: Option<Notice>,
    queue: VecDeque<Message>,
    /// The data of the first message that has gone, and of all messages that has not.
    sent: u32,
    unsent: u64,
    sequences: Sequences,
    /// The responses in the queue.
    serving: u16,
    /// A request that has to wait for the peer's first frame.
    held: Option<Request>,
}

impl Outbound {
    /// Starts with the ready-to-receive message, which is a greeting, a read or neither.
    pub fn new(greeting: bool, read: bool) -> Self {
        let mut this = Self {
            greeting,
            ..Self::default()
        };
        if read {
            // Some cards give STag 0 a meaning of its own, even in an empty read.
            let body = Body::Control(read_request(1, 0, 0));
            let target = this.next_on(Queue::Request, 0);
            this.push(Opcode::ReadRequest, target, body, Sequel::Nothing);
        }
        this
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
        [greeting, self.report, self.settings]
            .into_iter()
            .flatten()
            .map(Message::notice)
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
        let sequel = Sequel::Served(sequence);
        self.push(Opcode::AtomicResponse, target, body, sequel);
    }

    fn push_send(&mut self, request: Request) {
        if let Some(data) = request.immediate {
            self.queue
                .push_back(Message::notice(Notice::Immediate(data)));
        }
        let invalidates = request.op == Op::SendInvalidate;
        let (opcode, stag) = match (request.solicited, invalidates) {
            (false, false) => (Opcode::Send, 0),
            (true, false) => (Opcode::SendSolicited, 0),
            (false, true) => (Opcode::SendInvalidate, request.key),
            (true, true) => (Opcode::SendSolicitedInvalidate, request.key),
        };
        let wqe = request.wqe;
        let target = self.next_on(Queue::Send, stag);
        let body = Body::Data(Buffer::Source(wqe), 0, request.length);
        self.push(opcode, target, body, Sequel::Placed { wqe, last: true });
    }

    fn push_write(&mut self, request: Request) {
        let (wqe, offset) = (request.wqe, request.address);
        // The STag of an empty write means nothing, and must not make it look like a notice.
        let stag = match (request.length, request.key) {
            (0, notice::STAG) => 0,
            (_, stag) => stag,
        };
        let body = Body::Data(Buffer::Source(wqe), 0, request.length);
        let last = request.immediate.is_none();
        let sequel = Sequel::Placed { wqe, last };
        self.push(Opcode::Write, Target::Tagged { stag, offset }, body, sequel);
        if let Some(data) = request.immediate {
            let opcode = match request.solicited {
                true => Opcode::ImmediateSolicited,
                false => Opcode::Immediate,
            };
            let target = self.next_on(Queue::Send, 0);
            let body = Body::Control(Control::Immediate(data));
            self.push(opcode, target, body, Sequel::Placed { wqe, last: true });
        }
    }

    /// Queues the messages of a request, and returns the response to await, if any.
    fn push_request(&mut self, request: Request) -> Result<Option<Awaited>, Fault> {
        let (stag, offset) = (request.key, request.address);
        let sequence = self.sequences.peek(Queue::Request);
        let (opcode, control, length) = match request.op {
            Op::Send | Op::SendInvalidate => {
                self.push_send(request);
                return Ok(None);
            }
            Op::Write => {
                self.push_write(request);
                return Ok(None);
            }
            Op::Read => {
                let control = read_request(stag, offset, request.length);
                (Opcode::ReadRequest, control, Some(request.length))
            }
            Op::Atomic(atomic) => {
                let control = Control::Atomic {
                    id: sequence,
                    stag,
                    offset,
                    atomic,
                };
                (Opcode::AtomicRequest, control, None)
            }
            Op::Flush(_) | Op::AtomicWrite(_) => return Err(Fault::Unsupported),
        };
        let target = self.next_on(Queue::Request, 0);
        self.push(opcode, target, Body::Control(control), Sequel::Nothing);
        Ok(Some(Awaited {
            wqe: request.wqe,
            sequence,
            length,
        }))
    }

    /// Moves the queued requests to `withdrawn`, even one that has partly gone. Responses stay.
    pub fn withdraw(&mut self, withdrawn: &mut VecDeque<Message>) {
        let is_response = |message: &Message| message.opcode.is_response();
        self.sent *= u32::from(self.queue.front().is_some_and(is_response));
        let retry = Notice::Retry.target();
        let is_retry = |message: &Message| message.target == retry && message.wqe().is_none();
        let requests = self.queue.iter().filter(|m| !is_response(m));
        withdrawn.extend(requests.filter(|m| !is_retry(m)));
        self.queue.retain(is_response);
        let lengths = self.queue.iter().map(|m| u64::from(m.data_length()));
        self.unsent = lengths.sum::<u64>() - u64::from(self.sent);
    }

    pub fn retry(&mut self, messages: impl Iterator<Item = Message>) {
        for m in iter::once(Message::notice(Notice::Retry)).chain(messages) {
            self.push(m.opcode, m.target, m.body, m.sequel);
        }
    }

    /// The send or write that has partly gone.
    pub fn in_progress(&self) -> Option<WqeId> {
        self.queue.front()?.wqe().filter(|_| self.sent > 0)
    }

    /// The request that sent a segment to `quoted`, if it has not finished.
    pub fn still_sending(&self, quoted: Target) -> Option<WqeId> {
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

    /// Takes a batch of requests from the QP.
    pub fn fill(&mut self, qp: &mut impl QueuePair) -> Result<(), Ending> {
        if !self.may_send() {
            // The QP's local work must not wait for the peer.
            let held = &mut self.outbound.held;
            *held = held.or_else(|| qp.next_request());
            return Ok(());
        }
        let (paused, out) = (self.is_paused(), &mut self.outbound);
        while !paused && out.queue.len() < BATCH_MESSAGES && out.unsent < BATCH_BYTES {
            let Some(request) = out.held.take().or_else(|| qp.next_request()) else {
                break;
            };
            let private = request.immediate.is_some() && request.op != Op::Write;
            if private && self.peer == Peer::Foreign && out.queue.is_empty() {
                return Err(Ending::local(Fault::Unsupported).blaming(Some(request.wqe)));
            }
            // The ready-to-receive read takes a place in the peer's IRD, of which ORD knows nothing.
            if (private && self.peer != Peer::Rnic)
                || (self.awaits_rtr && request.op.has_response())
            {
                out.held = Some(request);
                break;
            }
            let refuse = |fault| Ending::local(fault).blaming(Some(request.wqe));
            self.awaited
                .extend(out.push_request(request).map_err(refuse)?);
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

    /// The bytes of the QP's memory in [`Self::frames`].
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
    pub fn advance(&mut self, qp: &mut impl QueuePair) {
        let limit = self.segment_limit();
        let out = &mut self.outbound;
        if std::mem::take(&mut out.greeting)
            || out.report.take().is_some()
            || out.settings.take().is_some()
        {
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
            Sequel::Served(_) => out.serving -= 1,
            _ => self.sent(qp, message),
        }
    }

    /// Copies the first frame to `out` and advances. Returns its size, or 0 if there is no frame
    /// or no room.
    pub fn stage(&mut self, qp: &mut impl QueuePair, out: &mut [u8]) -> Result<usize, Ending> {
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
            (qp.read(buffer, offset, data)).map_err(|violation| self.unreadable(violation))?;
        }
        self.sealer.seal(out, frame.segment_size());
        self.advance(qp);
        Ok(out.len())
    }

    /// The ending for a first frame whose payload the QP refuses.
    pub fn unreadable(&self, violation: Violation) -> Ending {
        let fault = violation.into();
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
            message => Ending::local(fault).blaming(message.and_then(Message::wqe)),
        }
    }

    /// The last frames, in place of all messages: the notices that are due, and `terminate`.
    pub fn farewell(&self, terminate: Option<Terminate>) -> Vec<u8> {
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
        let (mut bytes, mut sealer) = (Vec::new(), self.sealer);
        for header in notices.chain(terminate) {
            let start = bytes.len();
            let size = header.as_bytes().len() - fpdu::LENGTH;
            bytes.extend(header.as_bytes());
            bytes.resize(start + sealer.size(size), 0);
            sealer.seal(&mut bytes[start..], size);
        }
        bytes
    }
}

fn read_request(stag: u32, offset: u64, length: u32) -> Control {
    Control::Read {
        sink_stag: SINK_STAG,
        sink_offset: 0,
        length,
        stag,
        offset,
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
