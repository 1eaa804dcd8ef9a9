// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The headers of DDP and RDMAP. Offsets and sizes count from the start of the frame, so they
//! include MPA's length field.

use crate::{fpdu, Fault};
use rnic_transport::Atomic;

pub const TAGGED_HEADER: usize = fpdu::LENGTH + 14;
pub const UNTAGGED_HEADER: usize = fpdu::LENGTH + 18;

/// The sizes of the RDMAP headers that follow an untagged header.
pub const READ_REQUEST: usize = 28;
pub const IMMEDIATE: usize = 8;
pub const ATOMIC_REQUEST: usize = 52;
pub const ATOMIC_RESPONSE: usize = 12;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Write,
    ReadRequest,
    ReadResponse,
    Send,
    SendInvalidate,
    SendSolicited,
    SendSolicitedInvalidate,
    Terminate,
    Immediate,
    ImmediateSolicited,
    AtomicRequest,
    AtomicResponse,
}

impl Opcode {
    /// In the order of their numbers.
    pub const ALL: [Self; 12] = [
        Self::Write,
        Self::ReadRequest,
        Self::ReadResponse,
        Self::Send,
        Self::SendInvalidate,
        Self::SendSolicited,
        Self::SendSolicitedInvalidate,
        Self::Terminate,
        Self::Immediate,
        Self::ImmediateSolicited,
        Self::AtomicRequest,
        Self::AtomicResponse,
    ];

    /// The queue that it travels on, or `None` if it is tagged.
    pub fn queue(self) -> Option<Queue> {
        match self {
            Self::Write | Self::ReadResponse => None,
            Self::ReadRequest | Self::AtomicRequest => Some(Queue::Request),
            Self::Terminate => Some(Queue::Terminate),
            Self::AtomicResponse => Some(Queue::AtomicResponse),
            _ => Some(Queue::Send),
        }
    }

    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::AtomicResponse)
    }

    pub fn solicits(self) -> bool {
        matches!(
            self,
            Self::SendSolicited | Self::SendSolicitedInvalidate | Self::ImmediateSolicited
        )
    }

    pub fn invalidates(self) -> bool {
        matches!(self, Self::SendInvalidate | Self::SendSolicitedInvalidate)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Send,
    /// Reads and atomics.
    Request,
    Terminate,
    AtomicResponse,
}

impl Queue {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [
        Self::Send,
        Self::Request,
        Self::Terminate,
        Self::AtomicResponse,
    ];
}

/// Where a segment's payload goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Tagged {
        stag: u32,
        offset: u64,
    },
    Untagged {
        queue: Queue,
        sequence: u32,
        offset: u32,
        invalidate: u32,
    },
}

/// Reads big-endian fields, one after another.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Fault::SegmentLength)?;
        self.0 = rest;
        Ok(*field)
    }

    fn u32(&mut self) -> Result<u32, Fault> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, Fault> {
        self.take().map(u64::from_be_bytes)
    }
}

/// The size of the DDP header that `frame` starts with.
pub fn header_length(frame: &[u8]) -> usize {
    match frame.get(fpdu::LENGTH) {
        Some(control) if control & TAGGED != 0 => TAGGED_HEADER,
        _ => UNTAGGED_HEADER,
    }
}

impl Target {
    pub fn parse(frame: &[u8]) -> Result<Self, Fault> {
        let mut fields = Fields(frame);
        let [_, _, control, _] = fields.take()?;
        let stag = fields.u32()?;
        if control & TAGGED != 0 {
            let offset = fields.u64()?;
            return Ok(Self::Tagged { stag, offset });
        }
        let queue = fields.u32()? as usize;
        Ok(Self::Untagged {
            queue: *Queue::ALL.get(queue).ok_or(Fault::Queue)?,
            sequence: fields.u32()?,
            offset: fields.u32()?,
            invalidate: stag,
        })
    }

    /// The same target, `bytes` further into the message.
    pub fn after(mut self, bytes: u32) -> Self {
        match &mut self {
            Self::Tagged { offset, .. } => *offset = offset.wrapping_add(bytes.into()),
            Self::Untagged { offset, .. } => *offset += bytes,
        }
        self
    }
}

/// A DDP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub opcode: Opcode,
    pub target: Target,
    pub last: bool,
    /// The bytes after the DDP header.
    pub length: u32,
}

impl Segment {
    /// Checks all that can be known from the header alone.
    pub fn parse(frame: &[u8]) -> Result<Self, Fault> {
        let [high, low, ddp, rdmap] = Fields(frame).take()?;
        let tagged = ddp & TAGGED != 0;
        let length = (fpdu::LENGTH + usize::from(u16::from_be_bytes([high, low])))
            .checked_sub(header_length(frame))
            .ok_or(Fault::SegmentLength)?;
        if ddp & 3 != VERSION {
            return Err(Fault::DdpVersion { tagged });
        }
        let target = Target::parse(frame)?;
        if rdmap >> 6 != VERSION {
            return Err(Fault::RdmapVersion);
        }
        let opcode = *Opcode::ALL
            .get(usize::from(rdmap & 0xf))
            .ok_or(Fault::Opcode)?;
        let queue = match target {
            Target::Tagged { .. } => None,
            Target::Untagged { queue, .. } => Some(queue),
        };
        if queue != opcode.queue() {
            return Err(Fault::Opcode);
        }
        Ok(Self {
            opcode,
            target,
            last: ddp & LAST != 0,
            length: length as u32,
        })
    }

    pub fn header_length(&self) -> usize {
        match self.target {
            Target::Tagged { .. } => TAGGED_HEADER,
            Target::Untagged { .. } => UNTAGGED_HEADER,
        }
    }

    /// The value of the frame's length field.
    pub fn size(&self) -> usize {
        self.header_length() - fpdu::LENGTH + self.length as usize
    }

    pub fn encode(&self) -> Header {
        let mut header = Header::default();
        let ddp = VERSION | if self.last { LAST } else { 0 };
        let rdmap = (VERSION << 6) | self.opcode as u8;
        header.put(&(self.size() as u16).to_be_bytes());
        match self.target {
            Target::Tagged { stag, offset } => {
                header.put(&[ddp | TAGGED, rdmap]).u32(stag).u64(offset)
            }
            Target::Untagged {
                queue,
                sequence,
                offset,
                invalidate,
            } => {
                header.put(&[ddp, rdmap]).u32(invalidate);
                header.u32(queue as u32).u32(sequence).u32(offset)
            }
        };
        header
    }
}

/// The start of a frame: its length field, and its DDP and RDMAP headers.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    bytes: [u8; UNTAGGED_HEADER + ATOMIC_REQUEST],
    length: u8,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            bytes: [0; UNTAGGED_HEADER + ATOMIC_REQUEST],
            length: 0,
        }
    }
}

impl Header {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes[self.length.into()..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len() as u8;
        self
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.put(&value.to_be_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.put(&value.to_be_bytes())
    }
}

/// The body of a message that carries no data of the consumer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Read {
        sink_stag: u32,
        sink_offset: u64,
        length: u32,
        stag: u32,
        offset: u64,
    },
    Atomic {
        id: u32,
        stag: u32,
        offset: u64,
        atomic: Atomic,
    },
    AtomicResponse {
        id: u32,
        value: u64,
    },
    /// Verbs have four bytes of immediate data. They are the last of the wire's eight.
    Immediate([u8; 4]),
}

const FETCH_ADD: u32 = 0;
const COMPARE_SWAP: u32 = 2;

impl Control {
    /// The size of the body that goes with `opcode`, if it has one.
    pub fn size(opcode: Opcode) -> Option<usize> {
        match opcode {
            Opcode::ReadRequest => Some(READ_REQUEST),
            Opcode::AtomicRequest => Some(ATOMIC_REQUEST),
            Opcode::AtomicResponse => Some(ATOMIC_RESPONSE),
            Opcode::Immediate | Opcode::ImmediateSolicited => Some(IMMEDIATE),
            _ => None,
        }
    }

    pub fn parse(opcode: Opcode, body: &[u8]) -> Result<Self, Fault> {
        let mut fields = Fields(body);
        Ok(match opcode {
            Opcode::ReadRequest => Self::Read {
                sink_stag: fields.u32()?,
                sink_offset: fields.u64()?,
                length: fields.u32()?,
                stag: fields.u32()?,
                offset: fields.u64()?,
            },
            Opcode::AtomicRequest => {
                let code = fields.u32()? & 0xf;
                Self::Atomic {
                    id: fields.u32()?,
                    stag: fields.u32()?,
                    offset: fields.u64()?,
                    atomic: match code {
                        FETCH_ADD => Atomic::FetchAdd {
                            add: fields.u64()?,
                            boundaries: fields.u64()?,
                        },
                        COMPARE_SWAP => Atomic::CompareSwap {
                            swap: fields.u64()?,
                            swap_mask: fields.u64()?,
                            compare: fields.u64()?,
                            compare_mask: fields.u64()?,
                        },
                        _ => return Err(Fault::Opcode),
                    },
                }
            }
            Opcode::AtomicResponse => Self::AtomicResponse {
                id: fields.u32()?,
                value: fields.u64()?,
            },
            Opcode::Immediate | Opcode::ImmediateSolicited => {
                fields.u32()?;
                Self::Immediate(fields.take()?)
            }
            _ => return Err(Fault::Opcode),
        })
    }

    /// Appends the body to a DDP header.
    pub fn encode(&self, header: &mut Header) {
        match *self {
            Self::Read {
                sink_stag,
                sink_offset,
                length,
                stag,
                offset,
            } => {
                header.u32(sink_stag).u64(sink_offset).u32(length);
                header.u32(stag).u64(offset)
            }
            Self::Atomic {
                id,
                stag,
                offset,
                atomic,
            } => {
                let (code, operands) = match atomic {
                    Atomic::FetchAdd { add, boundaries } => {
                        (FETCH_ADD, [add, boundaries, 0, u64::MAX])
                    }
                    Atomic::CompareSwap {
                        compare,
                        compare_mask,
                        swap,
                        swap_mask,
                    } => (COMPARE_SWAP, [swap, swap_mask, compare, compare_mask]),
                };
                header.u32(code).u32(id).u32(stag).u64(offset);
                operands.into_iter().fold(header, Header::u64)
            }
            Self::AtomicResponse { id, value } => header.u32(id).u64(value),
            Self::Immediate(data) => header.u32(0).put(&data),
        };
    }
}
