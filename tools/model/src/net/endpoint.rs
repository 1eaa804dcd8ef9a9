// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One of the engine's QPs, in the terms of the wire protocol.

use crate::{
    dma::Spans,
    engine::{
        link::{self, Access, End, Notice, Op, QpId, Remote, Stop, Ticket},
        Engine,
    },
};
use rnic_iwarp::{
    segment::Queue, Atomic, Buffer, Delivery, Ending, Endpoint, Fault, Operation, Refusal, Request,
};
use rnic_wr::{cmd::Counter, codes::EventId, status::Status};

pub struct Qp<'a> {
    pub engine: &'a mut Engine,
    pub id: QpId,
    /// The engine's latest refusal, which says more than a Terminate code.
    stop: Option<Stop>,
}

/// Notes the engine's refusal, and translates it.
fn refuse(latest: &mut Option<Stop>, stop: Stop) -> Refusal {
    *latest = Some(stop);
    match stop {
        Stop::Wait => Refusal::Wait,
        Stop::Fault(fault) => Refusal::Terminate(fault.code),
        Stop::Gone => Refusal::Terminate(link::Fault::LOCAL.code),
    }
}

impl<'a> Qp<'a> {
    pub fn new(engine: &'a mut Engine, id: QpId) -> Self {
        Self {
            engine,
            id,
            stop: None,
        }
    }

    /// Whether the QP has left the connection, and an order for that is on its way.
    pub fn is_gone(&self) -> bool {
        self.stop == Some(Stop::Gone)
    }

    /// Checks a range, and finds its memory.
    pub fn spans(
        &mut self,
        buffer: Buffer,
        offset: u64,
        length: u32,
    ) -> Result<Spans<'_>, Refusal> {
        let Self { engine, id, stop } = self;
        let remote = |stag| Remote {
            stag,
            address: offset,
        };
        // Offsets into a message are below its length, which has 32 bits.
        let spans = match buffer {
            Buffer::Source(ticket) | Buffer::Sink(ticket) => {
                engine.local(*id, Ticket(ticket), offset as u32, length)
            }
            Buffer::Receive => engine.receive_buffer(*id, offset as u32, length),
            Buffer::Readable(stag) => engine.remote(*id, Access::Read, remote(stag), length),
            Buffer::Writable(stag) => engine.remote(*id, Access::Write, remote(stag), length),
        };
        spans.map_err(|why| refuse(stop, why))
    }

    /// Tells the engine that a Terminate message has ended the stream.
    pub fn report(&mut self, ending: &Ending) {
        let message = ending.message.as_bytes();
        let culprit = ending.culprit.map(Ticket);
        let Some(fault) = ending.fault else {
            return self
                .engine
                .ended(self.id, End::Terminated(message, culprit));
        };
        match (fault, culprit) {
            (Fault::Crc, _) => self.engine.count(Counter::CRC_ERRORS, 1),
            (Fault::Unsupported, Some(ticket)) => {
                self.engine.fail(self.id, ticket, Status::NOT_IMPLEMENTED);
            }
            _ => {}
        }
        let event = self.event(fault);
        self.engine.ended(self.id, End::Fault(event, message));
    }

    fn event(&self, fault: Fault) -> EventId {
        match fault {
            Fault::Crc => EventId::LLP_INVALID_CRC,
            Fault::SegmentLength => EventId::LLP_SEGMENT_SIZE_INVALID,
            Fault::MessageOffset | Fault::InsufficientIrd | Fault::NoMatchingReadySignal => {
                EventId::LLP_BAD_FPDU
            }
            Fault::DdpVersion { .. } => EventId::INVALID_DDP_VERSION,
            Fault::RdmapVersion => EventId::INVALID_RDMA_VERSION,
            Fault::Opcode => EventId::UNEXPECTED_OPCODE,
            Fault::Queue => EventId::INVALID_DDP_QUEUE_NUMBER,
            Fault::Sequence(Queue::Request) => EventId::IRRQ_MSN_GAP,
            Fault::Sequence(_) => EventId::INVALID_MSN_GAP,
            Fault::Segmented => EventId::NO_L_BIT,
            Fault::TooManyRequests => EventId::IRRQ_OVERFLOW,
            Fault::ResponseStag => EventId::TAGGED_INVALID_STAG,
            Fault::ResponseRange => EventId::TAGGED_BASE_BOUNDS_VIOLATION,
            Fault::Refused(_) | Fault::Unsupported => match self.stop {
                Some(Stop::Fault(fault)) => fault.event,
                _ => link::Fault::LOCAL.event,
            },
        }
    }
}

impl Endpoint for Qp<'_> {
    fn next_request(&mut self) -> Option<Request> {
        let request = self.engine.next_request(self.id)?;
        let (operation, remote, notice) = match request.op {
            Op::Send(notice) => {
                let operation = match notice.invalidate {
                    Some(_) => Operation::SendInvalidate,
                    None => Operation::Send,
                };
                let stag = notice.invalidate.unwrap_or(0);
                (operation, Remote { stag, address: 0 }, Some(notice))
            }
            Op::Write(remote, notice) => (Operation::Write, remote, notice),
            Op::Read(remote) => (Operation::Read, remote, None),
            Op::Atomic(remote, atomic) => {
                let atomic = match atomic {
                    link::Atomic::FetchAdd(add) => Atomic::fetch_add(add),
                    link::Atomic::CompareSwap { compare, swap } => {
                        Atomic::compare_swap(compare, swap)
                    }
                };
                (Operation::Atomic(atomic), remote, None)
            }
        };
        let notice = notice.unwrap_or_default();
        Some(Request {
            ticket: request.ticket.0,
            operation,
            length: request.length,
            stag: remote.stag,
            offset: remote.address,
            immediate: notice.immediate,
            solicited: notice.solicited,
        })
    }

    fn complete(&mut self, ticket: u32) {
        self.engine.done(self.id, Ticket(ticket));
    }

    fn deliver(&mut self, delivery: Delivery) -> Result<(), Refusal> {
        let notice = Notice {
            solicited: delivery.solicited,
            invalidate: delivery.invalidate,
            immediate: delivery.immediate,
            write: delivery.written,
        };
        let outcome = self.engine.received(self.id, delivery.length, notice);
        outcome.map_err(|why| refuse(&mut self.stop, why))
    }

    fn check(&mut self, buffer: Buffer, offset: u64, length: u32) -> Result<(), Refusal> {
        let (access, stag) = match buffer {
            Buffer::Readable(stag) => (Access::Read, stag),
            Buffer::Writable(stag) => (Access::Write, stag),
            _ => return self.spans(buffer, offset, length).map(|_| ()),
        };
        let remote = Remote {
            stag,
            address: offset,
        };
        let outcome = self.engine.check_remote(self.id, access, remote, length);
        outcome.map_err(|why| refuse(&mut self.stop, why))
    }

    fn read(&mut self, buffer: Buffer, offset: u64, bytes: &mut [u8]) -> Result<(), Refusal> {
        self.spans(buffer, offset, bytes.len() as u32)?.read(bytes);
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, offset: u64, bytes: &[u8]) -> Result<(), Refusal> {
        self.spans(buffer, offset, bytes.len() as u32)?.write(bytes);
        Ok(())
    }

    fn atomic(&mut self, stag: u32, address: u64, atomic: Atomic) -> Result<u64, Refusal> {
        let remote = Remote { stag, address };
        let outcome = self.engine.atomic(self.id, remote, |old| atomic.apply(old));
        outcome.map_err(|why| refuse(&mut self.stop, why))
    }
}
