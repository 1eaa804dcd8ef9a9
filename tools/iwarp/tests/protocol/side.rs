// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A stream with a queue pair in ordinary memory.

use rnic_iwarp::startup::{Depths, Role, Startup, Terms};
use rnic_iwarp::{fpdu, Ending, Mode, Stream, Want};
use rnic_transport::{
    Access, Atomic, Buffer, Delivery, Denial, Op, QueuePair, Request, Violation, WqeId,
};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// The one region, which lies amid other memory.
pub const STAG: u32 = 0x1234;
pub const REGION: Range<usize> = 64..64 + (1 << 17);
pub const GUARD: u8 = 0xee;
pub const DEPTHS: Depths = Depths { ird: 4, ord: 4 };

pub fn pattern(seed: u32, length: usize) -> Vec<u8> {
    let byte = |at: u32| (at.wrapping_add(seed).wrapping_mul(0x9e37_79b1) >> 24) as u8;
    (0..length as u32).map(byte).collect()
}

pub fn request(op: Op, offset: u64, length: u32) -> Request {
    Request {
        srq: 0,
        wqe: 0,
        op,
        length,
        key: STAG,
        address: REGION.start as u64 + offset,
        immediate: None,
        solicited: false,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Qp {
    pub memory: Vec<u8>,
    /// The region has been deregistered.
    pub withdrawn: bool,
    pub posted: VecDeque<Request>,
    /// Each request's own memory.
    pub buffers: BTreeMap<WqeId, Vec<u8>>,
    pub completed: Vec<WqeId>,
    pub receives: VecDeque<Vec<u8>>,
    pub delivered: Vec<(Delivery, Vec<u8>)>,
    reading: Vec<WqeId>,
    /// The latest range that passed a check.
    checked: Option<(Buffer, Range<u64>)>,
}

impl Qp {
    pub fn post(&mut self, request: Request) -> WqeId {
        let wqe = self.buffers.len() as WqeId;
        (self.buffers).insert(wqe, pattern(wqe, request.length as usize));
        self.posted.push_back(Request { wqe, ..request });
        wqe
    }

    fn find(&mut self, buffer: Buffer, offset: u64, length: usize) -> Result<&mut [u8], Violation> {
        let range = offset as usize..(offset as usize).saturating_add(length);
        let inside = REGION.start <= range.start && range.end <= REGION.end;
        let (access, key) = match buffer {
            Buffer::Source(wqe) | Buffer::Sink(wqe) => {
                let memory = self.buffers.get_mut(&wqe);
                return memory
                    .and_then(|own| own.get_mut(range))
                    .ok_or(Violation::Local);
            }
            Buffer::Receive => {
                let memory = self.receives.front_mut().ok_or(Violation::NoReceive)?;
                return memory.get_mut(range).ok_or(Violation::TooLong);
            }
            Buffer::Readable(key) => (Access::Read, key),
            Buffer::Writable(key) => (Access::Write, key),
        };
        let denial = match (key == STAG && !self.withdrawn, inside) {
            (true, true) => return Ok(&mut self.memory[range]),
            (true, false) => Denial::Bounds,
            (false, _) => Denial::Key,
        };
        Err(Violation::Denied {
            access,
            key,
            address: offset,
            length: length as u32,
            denial,
        })
    }
}

impl QueuePair for Qp {
    fn next_request(&mut self) -> Option<Request> {
        let request = self.posted.front()?;
        if matches!(request.op, Op::Read | Op::Atomic(_)) {
            if self.reading.len() == DEPTHS.ord.into() {
                return None;
            }
            self.reading.push(request.wqe);
        }
        self.posted.pop_front()
    }

    fn complete(&mut self, wqe: WqeId) {
        assert!(!self.completed.contains(&wqe), "completed twice");
        self.reading.retain(|&reading| reading != wqe);
        self.completed.push(wqe);
    }

    fn deliver(&mut self, delivery: Delivery) -> Result<(), Violation> {
        let buffer = self.receives.pop_front().ok_or(Violation::NoReceive)?;
        assert!(delivery.written || delivery.length as usize <= buffer.len());
        self.delivered.push((delivery, buffer));
        Ok(())
    }

    fn check(&mut self, buffer: Buffer, offset: u64, length: u32) -> Result<(), Violation> {
        self.find(buffer, offset, length as usize)?;
        self.checked = Some((buffer, offset..offset + u64::from(length)));
        Ok(())
    }

    fn read(&mut self, buffer: Buffer, offset: u64, bytes: &mut [u8]) -> Result<(), Violation> {
        bytes.copy_from_slice(self.find(buffer, offset, bytes.len())?);
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, offset: u64, bytes: &[u8]) -> Result<(), Violation> {
        let covered = self.checked.as_ref().is_some_and(|(checked, range)| {
            *checked == buffer && range.start <= offset && offset + bytes.len() as u64 <= range.end
        });
        let atomic_result = matches!((buffer, offset, bytes.len()), (Buffer::Sink(_), 0, 8));
        assert!(covered || atomic_result, "placed before it was checked");
        self.find(buffer, offset, bytes.len())?
            .copy_from_slice(bytes);
        Ok(())
    }

    fn atomic(&mut self, stag: u32, offset: u64, atomic: Atomic) -> Result<u64, Violation> {
        let word = self.find(Buffer::Readable(stag), offset, 8)?;
        let old = u64::from_ne_bytes((&*word).try_into().unwrap());
        word.copy_from_slice(&atomic.apply(old).to_ne_bytes());
        Ok(old)
    }
}

pub struct Side {
    pub stream: Stream,
    pub qp: Qp,
    unconsumed: Vec<u8>,
}

impl Side {
    pub fn new(stream: Stream) -> Self {
        let mut memory = vec![GUARD; REGION.end + 64];
        memory[REGION].fill(0);
        Self {
            stream,
            qp: Qp {
                memory,
                ..Qp::default()
            },
            unconsumed: Vec::new(),
        }
    }

    /// Two rnic adapters, the initiator first. They have yet to greet each other.
    pub fn pair(crc: bool, confirmed: bool) -> [Self; 2] {
        Self::pair_in(
            crc,
            [Mode::Standard, Mode::Confirmed][usize::from(confirmed)],
        )
    }

    pub fn pair_in(crc: bool, mode: Mode) -> [Self; 2] {
        let request = Startup::request(crc, Some(DEPTHS), &[]);
        let (reply, responder) = request.accept(false, DEPTHS, &[]);
        [request.conclude(&reply, DEPTHS).0, responder]
            .map(|terms| Self::new(Stream::new(terms, 1460).with_mode(mode)))
    }

    /// A side whose peer is some other implementation.
    pub fn towards_foreign(role: Role, crc: bool, markers: bool, mss: usize) -> Self {
        let terms = Terms {
            role,
            crc,
            markers,
            depths: DEPTHS,
        };
        Self::new(Stream::new(terms, mss))
    }

    /// Each frame that can be sent now.
    pub fn frames(&mut self) -> Result<Vec<Vec<u8>>, Ending> {
        let mut frames = Vec::new();
        let mut room = [0; fpdu::MAX_FRAME];
        loop {
            self.stream.fill(&mut self.qp)?;
            match self.stream.stage(&mut self.qp, &mut room)? {
                0 => return Ok(frames),
                size => frames.push(room[..size].to_vec()),
            }
        }
    }

    pub fn output(&mut self) -> Vec<u8> {
        self.frames().unwrap().concat()
    }

    /// Takes one TCP segment as a socket's owner would, placing what it may by itself.
    pub fn input(&mut self, mut bytes: &[u8]) -> Result<(), Ending> {
        if let Want::Payload(buffer, offset, length) = self.stream.want() {
            let (direct, rest) = bytes.split_at(bytes.len().min(length as usize));
            let placed = self.qp.write(buffer, offset, direct);
            placed.map_err(|violation| self.stream.unwritable(violation))?;
            self.stream.placed(direct.len() as u32);
            bytes = rest;
        }
        self.unconsumed.extend(bytes);
        let count = self.stream.receive(&mut self.qp, &self.unconsumed)?;
        self.unconsumed.drain(..count);
        match self.stream.want() {
            Want::Bytes(count) => {
                assert!((self.unconsumed.len() + 1..=fpdu::MAX_FRAME).contains(&count))
            }
            Want::Payload(..) => assert!(self.unconsumed.is_empty()),
            Want::Receive => {}
        }
        Ok(())
    }

    /// Takes `bytes` in segments of the given sizes, over and over.
    pub fn input_split(&mut self, mut bytes: &[u8], sizes: &[usize]) -> Result<(), Ending> {
        for &size in sizes.iter().cycle() {
            if bytes.is_empty() {
                break;
            }
            let (segment, rest) = bytes.split_at(size.min(bytes.len()));
            self.input(segment)?;
            bytes = rest;
        }
        Ok(())
    }
}

/// Passes frames both ways until there are none.
pub fn converse([a, b]: &mut [Side; 2], sizes: &[usize]) {
    loop {
        let (there, back) = (a.output(), b.output());
        if there.is_empty() && back.is_empty() {
            return;
        }
        b.input_split(&there, sizes).unwrap();
        a.input_split(&back, sizes).unwrap();
    }
}

pub const WHOLE: &[usize] = &[usize::MAX];
