// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moves a stream's bytes between its socket and guest memory.
//!
//! Bulk data goes straight from and to guest memory, which is looked up anew for each system call.
//! Small frames, and all that have a CRC or markers, pass through a spool.

use super::{
    socket::{self, Socket, MAX_PIECES},
    spool::{Pool, Spool},
};
use crate::{journal::Phase, qp::QpView};
use libc::iovec;
use rnic_iwarp::{Ending, Frame, Stream, Want};
use rnic_wr::cmd::Counter;
use std::io;

/// A connection's turn ends, in each direction, after this many bytes or system calls.
pub const TURN_BYTES: usize = 512 << 10;
const TURN_CALLS: usize = 16;
/// From this size on, copying data costs more than listing its pieces.
const BULK: usize = 8 << 10;
/// How far a read goes past what is known to come. Amid bulk data it is to find little more than
/// the next header, and otherwise many small frames.
const READ_AHEAD_BULK: usize = 2 << 10;
const READ_AHEAD: usize = 32 << 10;

/// What all connections share, so that none allocates.
#[derive(Default)]
pub struct Scratch {
    pub pool: Pool,
    frames: Vec<Frame>,
    pieces: Pieces,
    /// The bytes that have been moved, in all.
    pub moved: usize,
}

#[derive(Default)]
struct Pieces(Vec<iovec>);

// SAFETY: The pointers are used only within the call that lists them.
unsafe impl Send for Pieces {}

/// What a connection works with during its turn.
pub struct Io<'a> {
    pub socket: &'a mut Socket,
    pub qp: QpView<'a>,
    pub scratch: &'a mut Scratch,
}

/// Why no more can be moved.
pub enum Break {
    Ended(Ending),
    /// The peer has closed its half.
    Closed,
    Failed(io::Error),
}

impl From<Ending> for Break {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Transfer {
    pub stream: Stream,
    /// Read, but not yet consumed.
    pub inbox: Spool,
    /// Whole frames or the end of one, which the stream counts as gone.
    pub outbox: Spool,
    /// The bytes that the socket has given and taken.
    pub received: u64,
    pub sent: u64,
    bulk: bool,
}

#[inline]
fn trace(qp: &mut QpView<'_>, name: &str, bytes: usize) {
    if qp.journal.is_tracing() && bytes > 0 {
        let facts = || serde_json::json!({ "bytes": bytes });
        qp.journal
            .trace(Some(qp.qp.id()), Phase::Instant, name, facts);
    }
}

impl Transfer {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            inbox: Spool::default(),
            outbox: Spool::default(),
            received: 0,
            sent: 0,
            bulk: false,
        }
    }

    /// Returns whether the turn ended with more to do.
    pub fn receive(&mut self, io: &mut Io<'_>) -> Result<bool, Break> {
        if self.stream.want() == Want::Receive {
            self.consume(&mut io.qp)?;
        }
        let (mut bytes, mut calls) = (0, 0);
        while io.socket.is.readable && self.stream.want() != Want::Receive {
            if bytes >= TURN_BYTES || calls == TURN_CALLS {
                return Ok(true);
            }
            let count = self.read(io, calls > 0)?;
            io.qp.counters.add(Counter::RX_BYTES, count as u64);
            trace(&mut io.qp, "received from TCP", count);
            self.received += count as u64;
            io.scratch.moved += count;
            (bytes, calls) = (bytes + count, calls + 1);
            self.consume(&mut io.qp)?;
        }
        Ok(false)
    }

    fn consume(&mut self, qp: &mut QpView<'_>) -> Result<(), Ending> {
        let count = self.stream.receive(qp, self.inbox.bytes())?;
        self.inbox.consume(count);
        Ok(())
    }

    /// Reads once. `again` says that the read before this one got all that it asked for.
    fn read(&mut self, io: &mut Io<'_>, again: bool) -> Result<usize, Break> {
        let pieces = &mut io.scratch.pieces.0;
        pieces.clear();
        let missing = match self.stream.want() {
            Want::Payload(buffer, offset, length) => {
                let spans = io.qp.gather(buffer, offset, length, length);
                let spans = spans.map_err(|violation| self.stream.unwritable(violation))?;
                pieces.extend(spans.iovecs());
                0
            }
            Want::Bytes(count) => count.saturating_sub(self.inbox.bytes().len()),
            Want::Receive => 0,
        };
        let direct = socket::total(pieces);
        self.bulk = direct + missing >= BULK || (self.bulk && !again);
        let ahead = [READ_AHEAD, READ_AHEAD_BULK][usize::from(self.bulk)];
        let room = self.inbox.room(&mut io.scratch.pool);
        pieces.push(socket::piece(&raw mut room[..missing + ahead]));
        pieces.truncate(MAX_PIECES);

        // SAFETY: The pieces are the inbox's room, and guest memory that the QP has just found
        // writable. Nothing has been unmapped since, because `qp` borrows the memory.
        let count = match unsafe { io.socket.read_pieces(pieces) }? {
            Some(0) => return Err(Break::Closed),
            count => count.unwrap_or(0),
        };
        self.stream.placed(count.min(direct) as u32);
        self.inbox.grow(count.saturating_sub(direct));
        Ok(count)
    }

    /// Sends what is queued and, if `fill` is set, takes new requests. Returns whether the turn
    /// ended with more to do.
    pub fn transmit(&mut self, io: &mut Io<'_>, fill: bool) -> Result<bool, Break> {
        let (mut bytes, mut calls) = (0, 0);
        while io.socket.is.writable {
            if self.outbox.is_empty() {
                if fill {
                    self.stream.fill(&mut io.qp)?;
                }
                if !self.stream.has_frames() {
                    break;
                }
            }
            if bytes >= TURN_BYTES || calls == TURN_CALLS {
                return Ok(true);
            }
            let bulk = self.stream.is_plain() && self.stream.unsent() >= BULK as u64;
            let count = match bulk && self.outbox.is_empty() {
                true => self.write_direct(io)?,
                false => self.write_staged(io)?,
            };
            io.qp.counters.add(Counter::TX_BYTES, count as u64);
            trace(&mut io.qp, "sent to TCP", count);
            self.sent += count as u64;
            io.scratch.moved += count;
            (bytes, calls) = (bytes + count, calls + 1);
        }
        Ok(false)
    }

    /// Copies the first frame to the outbox. Returns whether there was one, and room for it.
    fn stage(&mut self, qp: &mut QpView<'_>, pool: &mut Pool) -> Result<bool, Ending> {
        let room = self.outbox.room(pool);
        let size = self.stream.stage(qp, room)?;
        if size > 0 && self.stream.has_crc() && std::mem::take(&mut qp.faults.corrupt_crc) {
            room[size - 1] ^= 1;
        }
        self.outbox.grow(size);
        Ok(size > 0)
    }

    fn write_staged(&mut self, io: &mut Io<'_>) -> Result<usize, Break> {
        if self.outbox.is_empty() {
            while self.stage(&mut io.qp, &mut io.scratch.pool)? {}
        }
        let count = io.socket.write(self.outbox.bytes())?;
        self.outbox.consume(count);
        Ok(count)
    }

    fn write_direct(&mut self, io: &mut Io<'_>) -> Result<usize, Break> {
        let (frames, pieces) = (&mut io.scratch.frames, &mut io.scratch.pieces.0);
        let mut size = 0;
        frames.clear();
        frames.extend(self.stream.frames().take_while(|frame| {
            size += frame.size();
            size - frame.size() < TURN_BYTES + BULK
        }));
        pieces.clear();
        for frame in frames.iter() {
            let spans = (frame.payload).map(|(buffer, at, n)| io.qp.gather(buffer, at, n, n));
            let spans = match spans.transpose() {
                Ok(spans) => spans,
                Err(violation) if pieces.is_empty() => {
                    return Err(self.stream.unreadable(violation).into());
                }
                // What comes before it still goes.
                Err(_) => break,
            };
            pieces.push(socket::piece(frame.header.as_bytes()));
            pieces.extend(spans.iter().flat_map(|spans| spans.iovecs()));
            pieces.push(socket::piece(frame.trailer()));
            if pieces.len() >= MAX_PIECES {
                break;
            }
        }
        pieces.truncate(MAX_PIECES);

        // SAFETY: The pieces are parts of `frames`, and guest memory that the QP has just
        // granted. Nothing has been unmapped since, because `qp` borrows the memory.
        let count = unsafe { io.socket.write_pieces(pieces) }?;
        let mut left = count;
        for frame in frames.iter() {
            if left < frame.size() {
                break;
            }
            left -= frame.size();
            self.stream.advance(&mut io.qp);
        }
        // A frame that has begun must end, whatever becomes of its memory, so the rest is copied.
        if left > 0 && self.stage(&mut io.qp, &mut io.scratch.pool)? {
            self.outbox.consume(left);
        }
        Ok(count)
    }
}
