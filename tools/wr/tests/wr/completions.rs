// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a consumer is told, whatever the adapter says.

use crate::seeded;
use proptest::{prelude::*, sample::select};
use rnic_wr::{
    codes::{HeaderFlags, WrType},
    completion::{Completion, Extra, Opcode, Outcome, Shadow},
    status::Status,
    work::{Cqe, Received, SendRequest},
};

const WR_ID: u64 = 0xfeed_0000_0000_0001;

fn shadow(kind: WrType, length: u32) -> Shadow {
    Shadow {
        wr_id: WR_ID,
        length,
        kind,
        signalled: true,
    }
}

pub fn cqe(kind: WrType, length: u32) -> Cqe {
    let mut cqe = Cqe::default();
    cqe.header.id = kind.get();
    cqe.bytes_rcvd.set(length);
    cqe
}

fn summary(completion: Completion) -> (Outcome, Opcode, u32, Extra) {
    assert_eq!(completion.wr_id, WR_ID);
    let c = completion;
    (c.outcome, c.opcode, c.byte_len, c.extra)
}

#[test]
fn each_send_queue_type_has_its_opcode_and_length() {
    let table = [
        (WrType::SEND, Opcode::Send, 13),
        (WrType::SEND_INV, Opcode::Send, 13),
        (WrType::SEND_SE, Opcode::Send, 13),
        (WrType::SEND_SE_INV, Opcode::Send, 13),
        (WrType::SEND_IMM, Opcode::Send, 13),
        (WrType::RDMA_WRITE, Opcode::Write, 13),
        (WrType::RDMA_WRITE_IMM, Opcode::Write, 13),
        (WrType::RDMA_READ, Opcode::Read, 13),
        (WrType::RDMA_READ_INV, Opcode::Read, 13),
        (WrType::FETCH_ADD, Opcode::FetchAdd, 8),
        (WrType::COMPARE_SWAP, Opcode::CompareSwap, 8),
        (WrType::FLUSH, Opcode::Flush, 0),
        (WrType::ATOMIC_WRITE, Opcode::AtomicWrite, 8),
        (WrType::MW_BIND, Opcode::Bind, 5000),
        (WrType::NSMR_FASTREG, Opcode::Register, 0),
        (WrType::STAG_INVALIDATE, Opcode::Invalidate, 0),
        (WrType::NOP, Opcode::Send, 0),
    ];
    assert_eq!(table.len() + 1, WrType::NAMED.len(), "all but RECV");
    for (kind, opcode, byte_len) in table {
        let mut request = SendRequest::new(kind, HeaderFlags::NONE);
        request.length.set(13);
        request.operand.set(5000);
        let complete =
            |length| summary(shadow(kind, request.byte_len()).complete(&cqe(kind, length)));
        assert_eq!(
            complete(byte_len),
            (Outcome::Success, opcode, byte_len, Extra::None)
        );
        for wrong in [byte_len + 1, byte_len.wrapping_sub(1)] {
            assert_eq!(
                complete(wrong),
                (Outcome::BadResponse, opcode, 0, Extra::None)
            );
        }
    }
}

#[test]
fn a_receive_reports_the_message() {
    let receive = |length, received| {
        let entry = Cqe {
            received,
            immediate: [1, 2, 3, 4],
            stag: 0x1234.into(),
            ..cqe(WrType::RECV, length)
        };
        summary(shadow(WrType::RECV, 16).complete(&entry))
    };
    let (immediate, key) = (Extra::Immediate([1, 2, 3, 4]), Extra::Invalidated(0x1234));
    let write = Received::WRITE | Received::IMMEDIATE;
    for (length, received, opcode, extra) in [
        (0, Received::NONE, Opcode::Receive, Extra::None),
        (16, Received::IMMEDIATE, Opcode::Receive, immediate),
        (5, Received::INVALIDATE, Opcode::Receive, key),
        (1 << 31, write, Opcode::ReceiveWrite, immediate),
    ] {
        assert_eq!(
            receive(length, received),
            (Outcome::Success, opcode, length, extra)
        );
    }
    let refused = (Outcome::BadResponse, Opcode::Receive, 0, Extra::None);
    assert_eq!(receive(17, Received::IMMEDIATE), refused);
    assert_eq!(receive(17, Received::WRITE), refused);
    assert_eq!(receive((1 << 31) + 1, write), refused);
}

#[test]
fn statuses_become_outcomes() {
    for (status, outcome) in [
        (Status::FLUSHED, Outcome::Flushed),
        (Status::INVALID_STAG, Outcome::LocalProtection),
        (Status::BASE_AND_BOUNDS_VIOLATION, Outcome::LocalProtection),
        (Status::TOTAL_LENGTH_TOO_BIG, Outcome::LocalLength),
        (Status::INVALID_WR_TYPE, Outcome::LocalQpOperation),
        (Status::REMOTE_ACCESS_ERROR, Outcome::RemoteAccess),
        (Status::REMOTE_OPERATION_ERROR, Outcome::RemoteOperation),
        (
            Status::REMOTE_INVALID_REQUEST,
            Outcome::RemoteInvalidRequest,
        ),
        (Status::RETRY_EXCEEDED, Outcome::RetryExceeded),
        (Status::RNR_RETRY_EXCEEDED, Outcome::RnrRetryExceeded),
        (Status::new(255), Outcome::General),
    ] {
        let ended = shadow(WrType::SEND, 13).ended(status);
        assert_eq!((ended.outcome, ended.status), (outcome, status));
    }
    let bind = |status| shadow(WrType::MW_BIND, 13).ended(status).outcome;
    assert_eq!(bind(Status::INVALID_STAG), Outcome::WindowBind);
    assert_eq!(bind(Status::FLUSHED), Outcome::Flushed);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_lie_is_never_passed_on(
        (kind, _) in select(WrType::NAMED),
        lie in prop_oneof![Just(0), any::<u8>()],
        result in prop_oneof![Just(0), any::<u8>()],
        length in prop_oneof![Just(100), 0..200u32, any::<u32>()],
        received: u32,
    ) {
        let mut entry = cqe(WrType::new(kind.get() ^ lie), length);
        entry.header.result = Status::new(result);
        entry.header.context.set(1);
        entry.received = Received::new(received);
        let (outcome, opcode, byte_len, extra) = summary(shadow(kind, 100).complete(&entry));
        if outcome == Outcome::Success {
            prop_assert_eq!((lie, result), (0, 0));
            prop_assert!(byte_len <= 100 || opcode == Opcode::ReceiveWrite);
            prop_assert!(kind == WrType::RECV || (byte_len, extra) == (100, Extra::None));
        } else {
            prop_assert_eq!((byte_len, extra), (0, Extra::None));
        }
    }
}
