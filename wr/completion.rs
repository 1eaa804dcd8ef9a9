// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a consumer is told of a work request, in the kernel and in user space alike.

use super::{
    codes::WrType,
    limits::MAX_MESSAGE,
    status::Status,
    work::{Cqe, Received, GRH_BYTES},
};

/// What the host remembers of a work request, so that it need not trust the adapter with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shadow {
    pub wr_id: u64,
    /// The `byte_len` to expect, or the size of a receive.
    pub length: u32,
    pub kind: WrType,
    /// It completes even on success.
    pub signalled: bool,
}

/// The opcode of a work completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    Flush,
    AtomicWrite,
    Bind,
    Invalidate,
    Register,
    Receive,
    ReceiveWrite,
}

/// The status of a work completion, numbered as the verbs ABI numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Outcome {
    Success = 0,
    LocalLength = 1,
    LocalQpOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
    General = 21,
}

impl Outcome {
    fn of(status: Status, kind: WrType) -> Self {
        match status {
            Status::OK => Self::Success,
            Status::FLUSHED => Self::Flushed,
            Status::REMOTE_ACCESS_ERROR => Self::RemoteAccess,
            Status::REMOTE_INVALID_REQUEST => Self::RemoteInvalidRequest,
            Status::REMOTE_OPERATION_ERROR | Status::REMOTE_TERMINATION_ERROR => {
                Self::RemoteOperation
            }
            Status::RETRY_EXCEEDED => Self::RetryExceeded,
            Status::RNR_RETRY_EXCEEDED => Self::RnrRetryExceeded,
            Status::STACK_ERROR => Self::BadResponse,
            _ if matches!(kind, WrType::MW_BIND | WrType::NSMR_FASTREG) => Self::WindowBind,
            Status::TOTAL_LENGTH_TOO_BIG | Status::INVALID_LENGTH | Status::INVALID_SGL_LENGTH => {
                Self::LocalLength
            }
            Status::INVALID_STAG
            | Status::INVALID_PD_ID
            | Status::INVALID_ADDRESS
            | Status::ACCESS_VIOLATION
            | Status::BASE_AND_BOUNDS_VIOLATION
            | Status::WRAP_ERROR
            | Status::INV_STAG_ACCESS_ERROR
            | Status::STAG_IN_USE
            | Status::QP_NOT_PRIVILEGED => Self::LocalProtection,
            Status::INVALID_WQE
            | Status::INVALID_WR_TYPE
            | Status::INVALID_SGL_FORMAT
            | Status::NOT_IMPLEMENTED
            | Status::ZERO_RDMA_READ_RESOURCES => Self::LocalQpOperation,
            _ => Self::General,
        }
    }
}

/// What else a receive completion carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    None,
    /// In the order of the wire.
    Immediate([u8; 4]),
    Invalidated(u32),
}

/// Where a datagram came from. Its network header is in the receive's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub qp: u32,
    pub ipv4: bool,
    /// The VLAN's id, if the frame had a tag.
    pub vlan: Option<u16>,
    /// The tag's priority, or 0.
    pub sl: u8,
}

/// A work completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub outcome: Outcome,
    /// The adapter's own word for the outcome, for `vendor_err`.
    pub status: Status,
    pub byte_len: u32,
    pub extra: Extra,
    pub sender: Option<Sender>,
}

impl Shadow {
    /// The completion with this status and no data.
    #[inline]
    pub fn ended(&self, status: Status) -> Completion {
        let opcode = match self.kind {
            WrType::RECV => Opcode::Receive,
            WrType::RDMA_WRITE | WrType::RDMA_WRITE_IMM => Opcode::Write,
            WrType::RDMA_READ | WrType::RDMA_READ_INV => Opcode::Read,
            WrType::COMPARE_SWAP => Opcode::CompareSwap,
            WrType::FETCH_ADD => Opcode::FetchAdd,
            WrType::FLUSH => Opcode::Flush,
            WrType::ATOMIC_WRITE => Opcode::AtomicWrite,
            WrType::MW_BIND => Opcode::Bind,
            WrType::STAG_INVALIDATE => Opcode::Invalidate,
            WrType::NSMR_FASTREG => Opcode::Register,
            _ => Opcode::Send,
        };
        Completion {
            wr_id: self.wr_id,
            opcode,
            outcome: Outcome::of(status, self.kind),
            status,
            byte_len: 0,
            extra: Extra::None,
            sender: None,
        }
    }

    /// The completion that `cqe` reports. One that does not fit the request is a bad response.
    #[inline]
    pub fn complete(&self, cqe: &Cqe) -> Completion {
        let mut completion = self.ended(cqe.header.result);
        if completion.outcome != Outcome::Success {
            return completion;
        }
        let length = cqe.bytes_rcvd.get();
        let fits = if self.kind != WrType::RECV {
            length == self.length
        } else if cqe.received.contains(Received::WRITE | Received::IMMEDIATE) {
            completion.opcode = Opcode::ReceiveWrite;
            length <= MAX_MESSAGE
        } else if cqe.received.contains(Received::DATAGRAM) {
            let tag = cqe
                .received
                .contains(Received::VLAN)
                .then(|| cqe.vlan.get());
            completion.sender = Some(Sender {
                qp: cqe.source_qp.get() & 0xff_ffff,
                ipv4: cqe.received.contains(Received::IPV4),
                vlan: tag.map(|tag| tag & 0xfff),
                sl: tag.map_or(0, |tag| (tag >> 13) as u8),
            });
            (GRH_BYTES..=self.length).contains(&length)
        } else {
            length <= self.length
        };
        if !fits || cqe.header.id != self.kind.get() {
            return self.ended(Status::STACK_ERROR);
        }
        completion.byte_len = length;
        if self.kind == WrType::RECV {
            if cqe.received.contains(Received::IMMEDIATE) {
                completion.extra = Extra::Immediate(cqe.immediate);
            } else if cqe.received.contains(Received::INVALIDATE) {
                completion.extra = Extra::Invalidated(cqe.stag.get());
            }
        }
        completion
    }
}
