// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults, and the Terminate message that reports one (RFC 5040, section 4.8).

use crate::segment::{self, Queue, Segment, Target};
use rnic_transport::{Access, Denial, Violation};

/// A reason to end a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crc,
    /// A segment is too short for its header, or its length does not suit its opcode.
    SegmentLength,
    InsufficientIrd,
    NoMatchingReadySignal,
    DdpVersion {
        tagged: bool,
    },
    RdmapVersion,
    /// The opcode is unknown, or does not belong here.
    Opcode,
    Queue,
    Sequence(Queue),
    MessageOffset,
    /// A message that must be one segment is not.
    Segmented,
    /// More reads and atomics than IRD.
    TooManyRequests,
    /// A read response has another STag, or another range, than its request.
    ResponseStag,
    ResponseRange,
    /// The peer would not understand the request.
    Unsupported,
    Refused(Violation),
}

/// What a Terminate message means to the requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Access,
    InvalidRequest,
    NoReceive,
    /// The peer has failed by itself.
    Local,
    Other,
}

const RDMAP_LOCAL: u8 = 0x00;
const RDMAP_PROTECTION: u8 = 0x01;
const MPA: u8 = 0x20;

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_RDMAP_HEADER: u8 = 0x20;

impl Fault {
    /// Four bits of layer, four of error type and eight of error code.
    pub fn code(self) -> u16 {
        match self {
            Self::Unsupported => 0x0000,
            Self::RdmapVersion => 0x0205,
            Self::Opcode => 0x0206,
            Self::SegmentLength | Self::Segmented => 0x02ff,
            Self::ResponseStag => 0x1100,
            Self::ResponseRange => 0x1101,
            Self::DdpVersion { tagged: true } => 0x1104,
            Self::Queue => 0x1201,
            Self::Sequence(_) | Self::TooManyRequests => 0x1203,
            Self::MessageOffset => 0x1204,
            Self::DdpVersion { tagged: false } => 0x1206,
            Self::Crc => 0x2002,
            Self::InsufficientIrd => 0x2006,
            Self::NoMatchingReadySignal => 0x2007,
            Self::Refused(violation) => match violation {
                Violation::Local | Violation::Absent | Violation::NoSuchSrq(_) => 0x0000,
                Violation::NotEnabled(_) => 0x0102,
                Violation::CannotInvalidate(_) => 0x0109,
                Violation::Misaligned => 0x0207,
                Violation::BadReceive | Violation::BadSharedReceive => 0x1000,
                Violation::NoReceive => 0x1202,
                Violation::TooManyReads => 0x1203,
                Violation::TooLong => 0x1205,
                // DDP checks where a write goes. RDMAP checks rights, reads and atomics.
                Violation::Denied { access, denial, .. } => match (access, denial) {
                    (_, Denial::Rights) => 0x0102,
                    (Access::Write, Denial::Key | Denial::Unmapped) => 0x1100,
                    (Access::Write, Denial::Bounds) => 0x1101,
                    (Access::Write, Denial::Owner) => 0x1102,
                    (Access::Write, Denial::Wrap) => 0x1103,
                    (_, Denial::Key | Denial::Unmapped) => 0x0100,
                    (_, Denial::Bounds) => 0x0101,
                    (_, Denial::Owner) => 0x0103,
                    (_, Denial::Wrap) => 0x0104,
                },
            },
        }
    }
}

impl From<Violation> for Fault {
    fn from(violation: Violation) -> Self {
        Self::Refused(violation)
    }
}

/// The payload of a Terminate message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminate {
    bytes: [u8; Self::MAX],
    length: u8,
}

impl Terminate {
    /// The control word.
    pub const MIN: usize = 4;
    /// The control word, and the start of the frame that holds a read request.
    pub const MAX: usize = Self::MIN + segment::UNTAGGED_HEADER + segment::READ_REQUEST;

    /// Reports `fault`, quoting what the RFC asks for from the start of the offending `frame`.
    pub fn new(fault: Fault, frame: &[u8]) -> Self {
        let [kind, code] = fault.code().to_be_bytes();
        let header = segment::header_length(frame);
        let is_read = Segment::parse(frame).is_ok_and(|s| s.opcode == segment::Opcode::ReadRequest);
        let (flags, quoted) = match kind {
            RDMAP_LOCAL | MPA => (0, 0),
            RDMAP_PROTECTION if is_read => (
                HAS_LENGTH | HAS_DDP_HEADER | HAS_RDMAP_HEADER,
                header + segment::READ_REQUEST,
            ),
            _ => (HAS_LENGTH | HAS_DDP_HEADER, header),
        };
        let (flags, quote) = frame.get(..quoted).map_or((0, &[][..]), |q| (flags, q));
        let mut this = Self::from_bytes(&[kind, code, flags, 0]);
        this.bytes[Self::MIN..][..quote.len()].copy_from_slice(quote);
        this.length += quote.len() as u8;
        this
    }

    /// Keeps at most [`Self::MAX`] bytes.
    pub fn from_bytes(payload: &[u8]) -> Self {
        let length = payload.len().min(Self::MAX);
        let mut bytes = [0; Self::MAX];
        bytes[..length].copy_from_slice(&payload[..length]);
        Self {
            bytes,
            length: length as u8,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    /// As [`Fault::code`] has it.
    pub fn code(&self) -> u16 {
        u16::from_be_bytes([self.bytes[0], self.bytes[1]])
    }

    pub fn cause(&self) -> Cause {
        match self.code() {
            0x0000 => Cause::Local,
            0x0100..=0x01ff | 0x1100..=0x1103 => Cause::Access,
            0x1202 => Cause::NoReceive,
            0x0206 | 0x0207 | 0x1203 | 0x1205 => Cause::InvalidRequest,
            _ => Cause::Other,
        }
    }

    /// Where the offending segment was headed, if the message says.
    pub fn target(&self) -> Option<Target> {
        let quote = self.as_bytes().get(Self::MIN..)?;
        let target = Target::parse(quote).ok()?;
        (self.bytes[2] & HAS_DDP_HEADER != 0).then_some(target)
    }
}
