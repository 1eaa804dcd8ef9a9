// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The terms in which the engine and a link talk.
//!
//! A link carries messages; every rule about queues, keys and states is the engine's. A link names
//! memory by range at each use and keeps no pointer, so a key stops working the moment it is
//! invalidated. The calls are in [`send`](super::send) for the requester, in
//! [`respond`](super::respond) for the responder, and in [`connect`](super::connect) and
//! [`end`](super::end) for a connection's life.

use super::keys::Denial;
use rnic_wr::{codes::EventId, status::Status};
use std::net::SocketAddr;

/// A QP's handle, which is also its number.
pub type QpId = u32;

/// Names a work request that a link has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(crate) u32);

/// A work request that a link is to carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub ticket: Ticket,
    /// The bytes to move. For an atomic, 8.
    pub length: u32,
    pub op: Op,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Send(Notice),
    /// With immediate data, the notice takes one of the peer's receives.
    Write(Remote, Option<Notice>),
    Read(Remote),
    Atomic(Remote, Atomic),
}

/// A place in the responder's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub stag: u32,
    pub address: u64,
}

/// What a message brings to its receive besides data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    pub solicited: bool,
    pub invalidate: Option<u32>,
    pub immediate: Option<[u8; 4]>,
    /// The data went by RDMA Write, and the receive's buffer is not used.
    pub write: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    FetchAdd(u64),
    CompareSwap { compare: u64, swap: u64 },
}

impl Atomic {
    /// The value that replaces `old`.
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd(addend) => old.wrapping_add(addend),
            Self::CompareSwap { compare, swap } if old == compare => swap,
            Self::CompareSwap { .. } => old,
        }
    }
}

/// What a peer wants of a QP's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

/// Why a link cannot go on with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// There is no receive. Repeat the call after [`Order::Kick`]; the engine bounds the wait.
    Wait,
    /// Send a Terminate message, and report [`End::Fault`].
    Fault(Fault),
    /// The QP has left the connection. An [`Order`] says what is to become of that.
    Gone,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// A reason to terminate a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What the host is told.
    pub event: EventId,
    /// The start of the Terminate message: four bits of layer, four of type, eight of code.
    pub code: u16,
}

impl Fault {
    /// A failure on this side, for which the peer is not to blame.
    pub const LOCAL: Self = Self::new(EventId::QP_LOCAL_CATASTROPHIC_ERROR, 0x0000);
    pub const NO_RECEIVE: Self = Self::new(EventId::INVALID_MSN_RANGE, 0x1202);
    pub const TOO_LONG: Self = Self::new(EventId::CQ_RQ_COMPLETION_ERROR, 0x1205);
    pub const BAD_RECEIVE: Self = Self::new(EventId::CQ_RQ_COMPLETION_ERROR, 0x1000);
    pub const BAD_SHARED_RECEIVE: Self = Self::new(EventId::QP_SRQ_WQE_ERROR, 0x1000);
    pub const CANNOT_INVALIDATE: Self = Self::new(EventId::TAGGED_INVALID_STAG, 0x0109);
    pub const MISALIGNED: Self = Self::new(EventId::IRRQ_BASE_BOUNDS_VIOLATION, 0x0207);
    /// More reads and atomics at once than IRD allows.
    pub const TOO_MANY_READS: Self = Self::new(EventId::IRRQ_OVERFLOW, 0x1203);

    pub const fn new(event: EventId, code: u16) -> Self {
        Self { event, code }
    }

    /// The QP does not allow this kind of access.
    pub(super) fn not_enabled(access: Access) -> Self {
        match access {
            Access::Write => Self::new(EventId::RDMA_WRITE_NOT_ENABLED, 0x0102),
            Access::Read | Access::Atomic => Self::new(EventId::RDMA_READ_NOT_ENABLED, 0x0102),
        }
    }

    /// DDP checks where a write goes; RDMAP checks rights, reads and atomics.
    pub(super) fn denied(access: Access, denial: Denial) -> Self {
        use {Denial::*, EventId as E};
        let (event, code) = match (access == Access::Write, denial) {
            (true, Key | Unmapped) => (E::TAGGED_INVALID_STAG, 0x1100),
            (true, Bounds) => (E::TAGGED_BASE_BOUNDS_VIOLATION, 0x1101),
            (true, Owner) => (E::TAGGED_INVALID_PD, 0x1102),
            (true, Wrap) => (E::WRAP_ERROR, 0x1103),
            (true, Rights) => (E::TAGGED_ACCESS_RIGHTS_VIOLATION, 0x0102),
            (false, Key | Unmapped) => (E::IRRQ_INVALID_STAG, 0x0100),
            (false, Bounds) => (E::IRRQ_BASE_BOUNDS_VIOLATION, 0x0101),
            (false, Rights) => (E::IRRQ_ACCESS_RIGHTS_VIOLATION, 0x0102),
            (false, Owner) => (E::IRRQ_INVALID_PD, 0x0103),
            (false, Wrap) => (E::IRRQ_WRAP_ERROR, 0x0104),
        };
        Self::new(event, code)
    }

    /// The Terminate message that quotes no header.
    pub fn message(self) -> [u8; 4] {
        let [high, low] = self.code.to_be_bytes();
        [high, low, 0, 0]
    }

    /// The status of the request that drew a Terminate message with this code.
    pub(super) fn status(code: u16, paired: bool) -> Status {
        match code {
            0x0100..=0x01ff | 0x1100..=0x1103 => Status::REMOTE_ACCESS_ERROR,
            0x1202 if paired => Status::RNR_RETRY_EXCEEDED,
            0x0206 | 0x0207 | 0x1203 | 0x1205 => Status::REMOTE_INVALID_REQUEST,
            _ => Status::REMOTE_OPERATION_ERROR,
        }
    }
}

/// How a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End<'a> {
    /// In order, begun by either side.
    Closed,
    /// With no Terminate message: LLP_CONNECTION_RESET, LLP_CONNECTION_LOST or BAD_LLP_CLOSE.
    Broken(EventId),
    /// This side sent this Terminate message.
    Fault(EventId, &'a [u8]),
    /// The peer sent this Terminate message, because of this request if that is known.
    Terminated(&'a [u8], Option<Ticket>),
}

/// What the engine asks of TCP. After the last three, the QP is no longer on the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// There is a request to take, or a stalled message may go on.
    Kick(QpId),
    /// Every request is done. Close in order, and report the end.
    Close(QpId),
    /// Drop the undecided request with this handle.
    Expire(u32),
    /// Reset the connection, or give up making it.
    Abort(QpId),
    Terminate(QpId, Fault),
}

/// IRD and ORD.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    pub ird: u32,
    pub ord: u32,
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// What the other side of a new connection said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting<'a> {
    pub ends: Ends,
    /// The peer's own, if it stated them.
    pub depths: Option<Depths>,
    /// At most `MAX_PRIVATE_DATA` bytes.
    pub private_data: &'a [u8],
}

/// A connection to make. The local address is one of the adapter's; its port may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connect<'a> {
    pub ends: Ends,
    pub depths: Depths,
    pub tos: u8,
    pub private_data: &'a [u8],
}

/// Where to listen: on one of the adapter's addresses or on a wildcard, and never on port 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen {
    pub local: SocketAddr,
    pub v6_only: bool,
    pub tos: u8,
    pub backlog: u32,
}

impl Listen {
    /// Whether a connection to the adapter's address `ip` reaches this listener.
    pub fn covers(&self, ip: std::net::IpAddr) -> bool {
        let own = self.local.ip();
        let family = own.is_ipv4() == ip.is_ipv4() || (own.is_ipv6() && !self.v6_only);
        own == ip || (own.is_unspecified() && family)
    }
}
