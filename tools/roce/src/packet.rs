// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand's transport headers: the BTH, and those that its opcode calls for.

use crate::Psn;
use rnic_transport::{Atomic, Flush};

pub const MULTICAST_QP: u32 = 0xff_ffff;
pub(crate) const BTH_BYTES: usize = 12;
/// The one partition, with full membership.
const PKEY: u16 = 0xffff;
/// In an ACK: receives are not counted.
const NO_CREDITS: u8 = 0x1f;

/// The top three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Xrc = 0xa0,
}

impl Service {
    #[inline]
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

/// The FETH: two placement types, and the selectivity level of a whole region.
const GLOBAL: u32 = 0x1;
const PERSISTENT: u32 = 0x2;
const WHOLE_REGION: u32 = 0x10;

/// The low five bits of an opcode. Sends and writes have six each, in the order of [`position`].
mod op {
    pub const SEND: u8 = 0x00;
    pub const SEND_ONLY: u8 = 0x04;
    pub const SEND_ONLY_IMMEDIATE: u8 = 0x05;
    pub const WRITE: u8 = 0x06;
    pub const READ: u8 = 0x0c;
    pub const RESPONSE_FIRST: u8 = 0x0d;
    pub const RESPONSE_MIDDLE: u8 = 0x0e;
    pub const RESPONSE_LAST: u8 = 0x0f;
    pub const RESPONSE_ONLY: u8 = 0x10;
    pub const ACK: u8 = 0x11;
    pub const ATOMIC_ACK: u8 = 0x12;
    pub const COMPARE_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const RESERVED: u8 = 0x15;
    pub const SEND_LAST_INVALIDATE: u8 = 0x16;
    pub const SEND_ONLY_INVALIDATE: u8 = 0x17;
    pub const FLUSH: u8 = 0x1c;
    pub const ATOMIC_WRITE: u8 = 0x1d;
}

/// Which of a send's or a write's six opcodes a packet has.
fn position(first: bool, last: bool, immediate: bool) -> u8 {
    match (first, last) {
        (true, false) => 0,
        (false, false) => 1,
        (false, true) => 2 + u8::from(immediate),
        (true, true) => 4 + u8::from(immediate),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub service: Service,
    /// The QP that it is for.
    pub qp: u32,
    pub psn: Psn,
    /// In an XRC request, the SRQ that it is for.
    pub srq: u32,
    pub solicited: bool,
    pub ack_request: bool,
    /// Of a FLUSH: its ICRC goes over its transport headers a second time, which is rxe's mistake.
    pub rxe_icrc: bool,
    /// The bytes of payload, without padding.
    pub length: u32,
    /// The consecutive packets of one message that it stands for. On a wire it is 1.
    pub count: u32,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Send {
        first: bool,
        last: bool,
        extra: Extra,
    },
    Write {
        /// The first packet has it.
        target: Option<Reth>,
        last: bool,
        immediate: Option<[u8; 4]>,
    },
    Read(Reth),
    Atomic {
        key: u32,
        address: u64,
        atomic: Atomic,
    },
    Flush {
        key: u32,
        address: u64,
        flush: Flush,
    },
    AtomicWrite(Reth, [u8; 8]),
    Datagram {
        qkey: u32,
        source_qp: u32,
        immediate: Option<[u8; 4]>,
    },
    /// A reliable request of a kind that this crate does not know.
    Unsupported,
    ReadResponse {
        first: bool,
        last: bool,
        msn: u32,
    },
    AtomicAck {
        msn: u32,
        original: u64,
    },
    Ack {
        syndrome: Syndrome,
        /// The messages that the responder has completed.
        msn: u32,
    },
}

/// What the last packet of a send may carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    None,
    Immediate([u8; 4]),
    Invalidate(u32),
}

/// The responder's memory, for a whole message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack,
    /// There was no receive. It has the code of the time to wait.
    Rnr(u8),
    Nak(Nak),
}

/// All but the first end the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    Sequence = 0x60,
    InvalidRequest = 0x61,
    Access = 0x62,
    Operation = 0x63,
}

impl Syndrome {
    fn encode(self) -> u8 {
        match self {
            Self::Ack => NO_CREDITS,
            Self::Rnr(timer) => 0x20 | (timer & 0x1f),
            Self::Nak(nak) => nak as u8,
        }
    }

    fn decode(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..0x20 => Self::Ack,
            0x20..0x40 => Self::Rnr(byte & 0x1f),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::Access),
            0x63 => Self::Nak(Nak::Operation),
            _ => return None,
        })
    }
}

/// Encoded transport headers. The longest are those of an atomic on XRC.
pub(crate) struct Headers {
    bytes: [u8; BTH_BYTES + 32],
    length: usize,
}

impl Headers {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn put<const N: usize>(&mut self, field: [u8; N]) {
        self.bytes[self.length..][..N].copy_from_slice(&field);
        self.length += N;
    }

    /// A byte, and a number of 24 bits.
    fn put_pair(&mut self, byte: u8, number: u32) {
        let [_, a, b, c] = number.to_be_bytes();
        self.put([byte, a, b, c]);
    }

    fn put_reth(&mut self, reth: Reth) {
        self.put(reth.address.to_be_bytes());
        self.put(reth.key.to_be_bytes());
        self.put(reth.length.to_be_bytes());
    }
}

/// What is left to parse.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let field;
        (field, self.0) = self.0.split_first_chunk()?;
        Some(*field)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn pair(&mut self) -> Option<(u8, u32)> {
        let word = self.u32()?;
        Some(((word >> 24) as u8, word & 0xff_ffff))
    }

    fn reth(&mut self) -> Option<Reth> {
        Some(Reth {
            address: self.u64()?,
            key: self.u32()?,
            length: self.u32()?,
        })
    }

    /// The AETH of a response that carries data, which cannot be a NAK.
    fn positive_aeth(&mut self) -> Option<u32> {
        let (syndrome, msn) = self.pair()?;
        (Syndrome::decode(syndrome)? == Syndrome::Ack).then_some(msn)
    }

    /// Reads a header that only some opcodes have.
    fn when<T>(&mut self, present: bool, read: fn(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match present {
            true => read(self).map(Some),
            false => Some(None),
        }
    }
}

impl Body {
    /// Whether it goes from a responder to a requester.
    #[inline]
    pub fn is_response(&self) -> bool {
        matches!(
            self,
            Self::ReadResponse { .. } | Self::AtomicAck { .. } | Self::Ack { .. }
        )
    }

    fn has_payload(&self) -> bool {
        !self.has_response() && !matches!(self, Self::AtomicAck { .. } | Self::Ack { .. })
    }

    /// Whether it is a request that is answered with more than an ACK.
    #[inline]
    pub fn has_response(&self) -> bool {
        matches!(
            self,
            Self::Read(_) | Self::Atomic { .. } | Self::Flush { .. } | Self::AtomicWrite(..)
        )
    }

    /// Appends the extended headers, and returns the operation.
    fn encode(&self, out: &mut Headers) -> u8 {
        match *self {
            Self::Send { first, last, extra } => match extra {
                Extra::None => op::SEND + position(first, last, false),
                Extra::Immediate(data) => {
                    out.put(data);
                    op::SEND + position(first, true, true)
                }
                Extra::Invalidate(key) => {
                    out.put(key.to_be_bytes());
                    op::SEND_LAST_INVALIDATE + u8::from(first)
                }
            },
            Self::Write {
                target,
                last,
                immediate,
            } => {
                target.into_iter().for_each(|reth| out.put_reth(reth));
                immediate.into_iter().for_each(|data| out.put(data));
                op::WRITE + position(target.is_some(), last, immediate.is_some())
            }
            Self::Read(reth) => {
                out.put_reth(reth);
                op::READ
            }
            Self::Atomic {
                key,
                address,
                atomic,
            } => {
                let (operation, operand, compare) = match atomic {
                    Atomic::FetchAdd { add, .. } => (op::FETCH_ADD, add, 0),
                    Atomic::CompareSwap { compare, swap, .. } => (op::COMPARE_SWAP, swap, compare),
                };
                out.put(address.to_be_bytes());
                out.put(key.to_be_bytes());
                out.put(operand.to_be_bytes());
                out.put(compare.to_be_bytes());
                operation
            }
            Self::Flush {
                key,
                address,
                flush,
            } => {
                let feth = (GLOBAL * u32::from(flush.global))
                    | (PERSISTENT * u32::from(flush.persistent))
                    | flush.length.map_or(WHOLE_REGION, |_| 0);
                out.put(feth.to_be_bytes());
                out.put_reth(Reth {
                    address,
                    key,
                    length: flush.length.unwrap_or(0),
                });
                op::FLUSH
            }
            Self::AtomicWrite(reth, data) => {
                out.put_reth(reth);
                out.put(data);
                op::ATOMIC_WRITE
            }
            Self::Datagram {
                qkey,
                source_qp,
                immediate,
            } => {
                out.put(qkey.to_be_bytes());
                out.put_pair(0, source_qp);
                immediate.into_iter().for_each(|data| out.put(data));
                op::SEND + position(true, true, immediate.is_some())
            }
            Self::Unsupported => op::RESERVED,
            Self::ReadResponse { first, last, msn } => {
                if first || last {
                    out.put_pair(NO_CREDITS, msn);
                }
                match (first, last) {
                    (true, false) => op::RESPONSE_FIRST,
                    (false, false) => op::RESPONSE_MIDDLE,
                    (false, true) => op::RESPONSE_LAST,
                    (true, true) => op::RESPONSE_ONLY,
                }
            }
            Self::AtomicAck { msn, original } => {
                out.put_pair(NO_CREDITS, msn);
                out.put(original.to_be_bytes());
                op::ATOMIC_ACK
            }
            Self::Ack { syndrome, msn } => {
                out.put_pair(syndrome.encode(), msn);
                op::ACK
            }
        }
    }

    fn decode(service: Service, operation: u8, from: &mut Reader<'_>) -> Option<Self> {
        let place = operation % op::WRITE;
        let (first, last, immediate) = (
            matches!(place, 0 | 4 | 5),
            place > 1,
            matches!(place, 3 | 5),
        );
        Some(match (service, operation) {
            (Service::Ud, op::SEND_ONLY | op::SEND_ONLY_IMMEDIATE) => Self::Datagram {
                qkey: from.u32()?,
                source_qp: from.pair()?.1,
                immediate: from.when(immediate, Reader::take)?,
            },
            (Service::Ud, _) | (Service::Uc, op::READ..) => return None,
            (_, op::SEND..op::WRITE) => Self::Send {
                first,
                last,
                extra: (from.when(immediate, Reader::take)?).map_or(Extra::None, Extra::Immediate),
            },
            (_, op::SEND_LAST_INVALIDATE | op::SEND_ONLY_INVALIDATE) => Self::Send {
                first: operation == op::SEND_ONLY_INVALIDATE,
                last: true,
                extra: Extra::Invalidate(from.u32()?),
            },
            (_, op::WRITE..op::READ) => Self::Write {
                target: from.when(first, Reader::reth)?,
                last,
                immediate: from.when(immediate, Reader::take)?,
            },
            (_, op::READ) => Self::Read(from.reth()?),
            (_, op::COMPARE_SWAP | op::FETCH_ADD) => {
                let (address, key) = (from.u64()?, from.u32()?);
                let (operand, compare) = (from.u64()?, from.u64()?);
                let atomic = match operation {
                    op::FETCH_ADD => Atomic::fetch_add(operand),
                    _ => Atomic::compare_swap(compare, operand),
                };
                Self::Atomic {
                    key,
                    address,
                    atomic,
                }
            }
            (_, op::FLUSH) => match (from.u32()? & 0x3f, from.reth()?) {
                (feth, reth) if (1..=GLOBAL | PERSISTENT).contains(&(feth & !WHOLE_REGION)) => {
                    Self::Flush {
                        key: reth.key,
                        address: reth.address,
                        flush: Flush {
                            global: feth & GLOBAL != 0,
                            persistent: feth & PERSISTENT != 0,
                            length: (feth & WHOLE_REGION == 0).then_some(reth.length),
                        },
                    }
                }
                _ => Self::Unsupported,
            },
            (_, op::ATOMIC_WRITE) => Self::AtomicWrite(from.reth()?, from.take()?),
            (_, op::RESPONSE_FIRST..=op::RESPONSE_ONLY) => {
                let msn = from.when(operation != op::RESPONSE_MIDDLE, Reader::positive_aeth)?;
                Self::ReadResponse {
                    first: matches!(operation, op::RESPONSE_FIRST | op::RESPONSE_ONLY),
                    last: matches!(operation, op::RESPONSE_LAST | op::RESPONSE_ONLY),
                    msn: msn.unwrap_or(0),
                }
            }
            (_, op::ATOMIC_ACK) => Self::AtomicAck {
                msn: from.positive_aeth()?,
                original: from.u64()?,
            },
            (_, op::ACK) => {
                let (syndrome, msn) = from.pair()?;
                let syndrome = Syndrome::decode(syndrome)?;
                Self::Ack { syndrome, msn }
            }
            _ => Self::Unsupported,
        })
    }
}

impl Packet {
    /// A packet with no payload and no flag.
    #[inline]
    pub fn new(service: Service, qp: u32, psn: Psn, body: Body) -> Self {
        Self {
            service,
            qp,
            psn,
            srq: 0,
            solicited: false,
            ack_request: false,
            rxe_icrc: false,
            length: 0,
            count: 1,
            body,
        }
    }

    /// The zeros after the payload.
    pub(crate) fn padding(&self) -> usize {
        self.length.wrapping_neg() as usize % 4
    }

    pub(crate) fn encode(&self) -> Headers {
        let mut out = Headers {
            bytes: [0; BTH_BYTES + 32],
            length: 0,
        };
        // A QP without an alternate path is in the migrated state.
        let flags = (u8::from(self.solicited) << 7) | 0x40 | ((self.padding() as u8) << 4);
        out.put([0, flags]);
        out.put(PKEY.to_be_bytes());
        out.put_pair(0, self.qp);
        out.put_pair(u8::from(self.ack_request) << 7, self.psn.get());
        if self.service == Service::Xrc && !self.body.is_response() {
            out.put_pair(0, self.srq);
        }
        out.bytes[0] = self.service as u8 | self.body.encode(&mut out);
        out
    }

    /// Takes the bytes from the BTH to the padding, and gives the payload too.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut from = Reader(bytes);
        let [opcode, flags] = from.take()?;
        let pkey = u16::from_be_bytes(from.take()?);
        let ((_, qp), (request, psn)) = (from.pair()?, from.pair()?);
        let services = [Service::Rc, Service::Uc, Service::Ud, Service::Xrc];
        let service = services
            .into_iter()
            .find(|own| *own as u8 == opcode & 0xe0)?;
        let operation = opcode & 0x1f;
        let is_request = !(op::RESPONSE_FIRST..=op::ATOMIC_ACK).contains(&operation);
        let xrceth = from.when(service == Service::Xrc && is_request, Reader::pair)?;
        let body = Body::decode(service, operation, &mut from)?;
        let (version, padding) = (flags & 0xf, usize::from((flags >> 4) & 3));
        let payload = &from.0[..from.0.len().checked_sub(padding)?];
        let packet = Self {
            srq: xrceth.map_or(0, |(_, srq)| srq),
            solicited: flags & 0x80 != 0,
            ack_request: request & 0x80 != 0,
            length: payload.len() as u32,
            ..Self::new(service, qp, Psn::new(psn), body)
        };
        // A limited member of the partition may talk to a full one.
        let valid = version == 0 && pkey | 0x8000 == PKEY && bytes.len() % 4 == 0;
        (valid && (body.has_payload() || from.0.is_empty())).then_some((packet, payload))
    }
}
