// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every number of the interface.

use rnic_wr::{
    cmd::{AttributeMask, Counter, KEEP},
    codes::*,
    completion::Outcome,
    flash,
    hint::Hint,
    limits,
    regs::{self, Features, Health},
    ring::{Word, ABANDONED},
    status::Status,
    uabi,
    work::Received,
};

/// Asserts that each type has just these values: the AMSO1100's, then after `+` this revision's.
macro_rules! numbers {
    ($($type:ident { $($old:literal $was:ident),* $(+ $($new:literal $is:ident),+)? })*) => {$(
        let named = $type::NAMED.iter().map(|(code, name)| (u64::from(code.get()), *name));
        let pinned = [$(($old, stringify!($was)),)* $($(($new, stringify!($is)),)+)?];
        assert_eq!(named.collect::<Vec<_>>(), pinned, stringify!($type));
    )*};
}

#[test]
fn ids_flags_and_codes() {
    numbers! {
        Verb {
            1 RNIC_OPEN, 2 RNIC_QUERY, 3 RNIC_SETCONFIG, 4 RNIC_GETCONFIG, 5 RNIC_CLOSE,
            6 CQ_CREATE, 7 CQ_QUERY, 8 CQ_MODIFY, 9 CQ_DESTROY, 10 QP_CONNECT, 11 PD_ALLOC,
            12 PD_DEALLOC, 13 SRQ_CREATE, 14 SRQ_QUERY, 15 SRQ_MODIFY, 16 SRQ_DESTROY, 17 QP_CREATE,
            18 QP_QUERY, 19 QP_MODIFY, 20 QP_DESTROY, 21 NSMR_STAG_ALLOC, 22 NSMR_REGISTER,
            23 NSMR_PBL, 24 STAG_DEALLOC, 25 NSMR_REREGISTER, 26 SMR_REGISTER, 27 MR_QUERY,
            28 MW_ALLOC, 29 MW_QUERY, 30 EP_CREATE, 31 EP_GETOPT, 32 EP_SETOPT, 33 EP_DESTROY,
            34 EP_BIND, 35 EP_CONNECT, 36 EP_LISTEN, 37 EP_SHUTDOWN, 38 EP_LISTEN_CREATE,
            39 EP_LISTEN_DESTROY, 40 EP_QUERY, 41 CR_ACCEPT, 42 CR_REJECT, 43 CONSOLE, 44 TERM,
            45 FLASH_INIT, 46 FLASH, 47 BUF_ALLOC, 48 BUF_FREE, 49 FLASH_WRITE, 50 INIT
            + 52 CONTEXT_CREATE, 53 CONTEXT_DESTROY, 54 QP_PAIR, 55 RNIC_STATS, 56 PORT_MODIFY,
            57 GID_ADD, 58 GID_DELETE, 59 QP_SET_ATTRIBUTES, 60 QP_GET_ATTRIBUTES, 61 MCAST_ATTACH,
            62 MCAST_DETACH, 63 QP_REPORT, 64 ODP_REGISTER, 65 PAGES_MAP, 66 PAGES_UNMAP,
            67 PAGE_FAULT_RESUME
        }
        WrType {
            1 SEND, 2 SEND_INV, 3 SEND_SE, 4 SEND_SE_INV, 5 RDMA_WRITE, 6 RDMA_READ,
            7 RDMA_READ_INV, 8 MW_BIND, 9 NSMR_FASTREG, 10 STAG_INVALIDATE, 11 RECV, 12 NOP
            + 14 SEND_IMM, 15 RDMA_WRITE_IMM, 16 FETCH_ADD, 17 COMPARE_SWAP, 18 FLUSH,
            19 ATOMIC_WRITE
        }
        EventId {
            0x80 REMOTE_SHUTDOWN, 0x81 ACTIVE_CONNECT_RESULTS, 0x82 CONNECTION_REQUEST,
            0x83 LLP_CLOSE_COMPLETE, 0x84 TERMINATE_MESSAGE_RECEIVED, 0x85 LLP_CONNECTION_RESET,
            0x86 LLP_CONNECTION_LOST, 0x87 LLP_SEGMENT_SIZE_INVALID, 0x88 LLP_INVALID_CRC,
            0x89 LLP_BAD_FPDU, 0x8a INVALID_DDP_VERSION, 0x8b INVALID_RDMA_VERSION,
            0x8c UNEXPECTED_OPCODE, 0x8d INVALID_DDP_QUEUE_NUMBER, 0x8e RDMA_READ_NOT_ENABLED,
            0x8f RDMA_WRITE_NOT_ENABLED, 0x90 RDMA_READ_TOO_SMALL, 0x91 NO_L_BIT,
            0x92 TAGGED_INVALID_STAG, 0x93 TAGGED_BASE_BOUNDS_VIOLATION,
            0x94 TAGGED_ACCESS_RIGHTS_VIOLATION, 0x95 TAGGED_INVALID_PD, 0x96 WRAP_ERROR,
            0x97 BAD_CLOSE, 0x98 BAD_LLP_CLOSE, 0x99 INVALID_MSN_RANGE, 0x9a INVALID_MSN_GAP,
            0x9b IRRQ_OVERFLOW, 0x9c IRRQ_MSN_GAP, 0x9d IRRQ_MSN_RANGE, 0x9e IRRQ_INVALID_STAG,
            0x9f IRRQ_BASE_BOUNDS_VIOLATION, 0xa0 IRRQ_ACCESS_RIGHTS_VIOLATION,
            0xa1 IRRQ_INVALID_PD, 0xa2 IRRQ_WRAP_ERROR, 0xa3 CQ_SQ_COMPLETION_OVERFLOW,
            0xa4 CQ_RQ_COMPLETION_ERROR, 0xa5 QP_SRQ_WQE_ERROR, 0xa6 QP_LOCAL_CATASTROPHIC_ERROR,
            0xa7 CQ_OVERFLOW, 0xa8 CQ_OPERATION_ERROR, 0xa9 SRQ_LIMIT_REACHED,
            0xaa QP_RQ_LIMIT_REACHED, 0xab SRQ_CATASTROPHIC_ERROR, 0xac RNIC_CATASTROPHIC_ERROR
            + 0xad QP_LAST_WQE_REACHED, 0xae LINK_DOWN, 0xaf LINK_UP, 0xb0 QP_SQ_DRAINED,
            0xb1 QP_COMM_ESTABLISHED, 0xb2 QP_REQUEST_ERROR, 0xb3 QP_ACCESS_ERROR, 0xb4 PAGE_FAULT
        }
        Status {
            0 OK, 1 INSUFFICIENT_RESOURCES, 2 INVALID_MODIFIER, 3 INVALID_MODE, 4 IN_USE,
            5 INVALID_RNIC, 6 INTERRUPTED_OPERATION, 7 INVALID_EH, 8 INVALID_CQ, 9 CQ_EMPTY,
            10 NOT_IMPLEMENTED, 11 CQ_DEPTH_TOO_SMALL, 12 PD_IN_USE, 13 INVALID_PD, 14 INVALID_SRQ,
            15 INVALID_ADDRESS, 16 INVALID_NETMASK, 17 INVALID_QP, 18 INVALID_QP_STATE,
            19 TOO_MANY_WRS_POSTED, 20 INVALID_WR_TYPE, 21 INVALID_SGL_LENGTH, 22 INVALID_SQ_DEPTH,
            23 INVALID_RQ_DEPTH, 24 INVALID_ORD, 25 INVALID_IRD, 26 QP_ATTR_CANNOT_CHANGE,
            27 INVALID_STAG, 28 QP_IN_USE, 29 OUTSTANDING_WRS, 30 STAG_IN_USE,
            31 INVALID_STAG_INDEX, 32 INVALID_SGL_FORMAT, 33 ADAPTER_TIMEOUT, 34 INVALID_CQ_DEPTH,
            35 INVALID_PRIVATE_DATA_LENGTH, 36 INVALID_EP, 38 FLUSHED, 39 INVALID_WQE,
            40 LOCAL_QP_CATASTROPHIC_ERROR, 41 REMOTE_TERMINATION_ERROR,
            42 BASE_AND_BOUNDS_VIOLATION, 43 ACCESS_VIOLATION, 44 INVALID_PD_ID, 45 WRAP_ERROR,
            46 INV_STAG_ACCESS_ERROR, 47 ZERO_RDMA_READ_RESOURCES, 48 QP_NOT_PRIVILEGED,
            49 STAG_STATE_NOT_INVALID, 50 INVALID_PAGE_SIZE, 51 INVALID_BUFFER_SIZE, 52 INVALID_PBE,
            53 INVALID_FBO, 54 INVALID_LENGTH, 55 INVALID_ACCESS_RIGHTS, 56 PBL_TOO_BIG,
            57 INVALID_VA, 58 INVALID_REGION, 59 INVALID_WINDOW, 60 TOTAL_LENGTH_TOO_BIG,
            61 INVALID_QP_ID, 62 ADDR_IN_USE, 63 ADDR_NOT_AVAIL, 64 NET_DOWN, 65 NET_UNREACHABLE,
            66 CONN_ABORTED, 67 CONN_RESET, 68 NO_BUFS, 69 CONN_TIMEDOUT, 70 CONN_REFUSED,
            71 HOST_UNREACHABLE, 72 INVALID_SEND_SGL_DEPTH, 73 INVALID_RECV_SGL_DEPTH,
            74 INVALID_RDMA_WRITE_SGL_DEPTH, 75 INSUFFICIENT_PRIVILEGES, 76 STACK_ERROR,
            77 INVALID_VERSION, 78 INVALID_MTU, 79 INVALID_IMAGE, 98 PENDING, 99 DEFER,
            100 FAILED_WRITE, 101 FAILED_ERASE, 102 FAILED_VERIFICATION, 103 NOT_FOUND
            + 104 REMOTE_ACCESS_ERROR, 105 REMOTE_OPERATION_ERROR, 106 REMOTE_INVALID_REQUEST,
            107 RETRY_EXCEEDED, 108 RNR_RETRY_EXCEEDED, 109 CONN_REJECTED
        }
        HeaderFlags {
            0x01 SIGNALED, 0x02 READ_FENCE, 0x04 FENCE
            + 0x08 INLINE, 0x10 SOLICITED, 0x80 EXTENDED
        }
        RnicFlags {
            0x01 IRD_STATIC, 0x02 ORD_STATIC, 0x04 QP_STATIC, 0x08 SRQ_SUPPORTED,
            0x10 PBL_BLOCK_MODE, 0x20 SRQ_MODEL_ARRIVAL, 0x40 CQ_OVF_DETECTED, 0x80 PRIV_MODE
        }
        QpFlags {
            0x01 RDMA_READ, 0x02 RDMA_WRITE, 0x04 MW_BIND, 0x08 ZERO_STAG, 0x10 REMOTE_TERMINATION,
            0x20 RDMA_READ_RESPONSE
            + 0x40 ATOMIC, 0x80 FLUSH_GLOBAL, 0x100 FLUSH_PERSISTENT
        }
        QpState {
            0x01 IDLE, 0x02 CONNECTING, 0x04 RTS, 0x08 CLOSING, 0x10 TERMINATE, 0x20 ERROR,
            0xffffffff KEEP
            + 0x40 INIT, 0x80 RTR, 0x100 SQD, 0x200 SQE
        }
        QpType {
            + 0 RC, 1 UC, 2 UD, 3 GSI, 4 XRC_INITIATOR, 5 XRC_TARGET
        }
        AttributeMask {
            + 0x1 STATE, 0x2 FLAGS, 0x4 QKEY, 0x8 PATH, 0x10 PATH_MTU, 0x20 DEST_QP, 0x40 RQ_PSN,
            0x80 SQ_PSN, 0x100 IRD, 0x200 ORD, 0x400 TIMEOUT, 0x800 RETRY_COUNT, 0x1000 RNR_RETRY,
            0x2000 MIN_RNR_TIMER, 0x4000 NOTIFY_DRAINED
        }
        MemFlags {
            0x001 REMOTE, 0x002 VA_BASED, 0x004 PBL_COMPLETE, 0x008 LOCAL_READ, 0x010 LOCAL_WRITE,
            0x020 REMOTE_READ, 0x040 REMOTE_WRITE, 0x080 WINDOW_BIND, 0x100 SHARED, 0x200 STAG_VALID
            + 0x400 REMOTE_ATOMIC, 0x800 RING, 0x1000 WINDOW_TYPE_2, 0x2000 FLUSH_GLOBAL,
            0x4000 FLUSH_PERSISTENT
        }
        SetOption {
            1 ADD_ADDR, 2 DEL_ADDR, 3 ADD_ROUTE, 4 DEL_ROUTE
            + 5 LINK_UP, 6 LINK_DOWN
        }
        GetOption {
            1 ROUTES, 2 ADDRS
        }
        Resource {
            1 QP, 2 EP, 3 CQ, 4 SRQ
            + 5 MR
        }
        ImageType {
            1 BITFILE, 2 OPTION_ROM, 3 VPD
        }
        FlashStatus {
            0x0002 VERIFY_ERR, 0x0004 IMAGE_ERR, 0x0400 ECLBS, 0x0800 PSLBS, 0x1000 VPENS
        }
        ConsoleFlags {
            0x1 TRUNCATED
        }
        Notify {
            1 NONE, 2 NEXT, 3 NEXT_SE
        }
        EpOption {
            + 1 TOS, 2 V6_ONLY
        }
        Received {
            + 0x1 IMMEDIATE, 0x2 INVALIDATE, 0x4 WRITE, 0x8 DATAGRAM, 0x10 IPV4, 0x20 VLAN
        }
        Features {
            + 0x1 FLASH, 0x2 ROCE, 0x4 REPORTS, 0x8 CHECKS, 0x10 FLUSH, 0x20 PAGING, 0x40 XRC,
            0x80 CLOCK
        }
        Health {
            + 1 RESETTING, 2 RESET, 3 RUNNING, 4 FAILED, 0xffffffff GONE
        }
        Counter {
            + 0 CONTEXTS, 1 PDS, 2 CQS, 3 QPS, 4 SRQS, 5 STAGS, 6 ENDPOINTS, 7 CONNECTIONS,
            8 COMMANDS, 9 DOORBELLS, 10 INTERRUPTS, 11 WORK_REQUESTS, 12 COMPLETIONS, 13 TX_BYTES,
            14 RX_BYTES, 15 TERMINATES_SENT, 16 TERMINATES_RECEIVED, 17 CRC_ERRORS,
            18 RECEIVE_WAITS, 19 TX_PACKETS, 20 RX_PACKETS, 21 RETRANSMITS, 22 OUT_OF_SEQUENCE,
            23 DUPLICATES, 24 ACK_TIMEOUTS, 25 DROPS, 26 HARMED, 27 PAGE_FAULTS,
            28 PAGES_INVALIDATED
        }
    }
}

#[test]
fn the_pci_function() {
    assert_eq!((regs::VENDOR_ID, regs::DEVICE_ID), (0x1af4, 0x10f0));
    assert_eq!(regs::CLASS, 0x028000);
    assert_eq!((regs::WINDOW_BAR, regs::WINDOW_SIZE), (0, 0x20000));
    assert_eq!((regs::DOORBELL_BAR, regs::DOORBELL_SIZE), (2, 0x100000));
    assert_eq!(
        (regs::RESET, regs::HEALTH, regs::START),
        (0x100, 0x104, 0x118)
    );
    assert_eq!((regs::REQUEST_RING, regs::REPLY_RING), (0x108, 0x110));
    assert_eq!((regs::MSIX_TABLE, regs::MSIX_PBA), (0x2000, 0x3000));
    assert_eq!((regs::MSIX_VECTORS, regs::BUFFERS), (33, 0x10000));
    assert_eq!(regs::KERNEL_CONTEXT, 0);
}

#[test]
fn magics_and_versions() {
    assert_eq!(regs::MAGIC, [0x43, 0x45, 0x50, 0x48, 0x45, 0x55, 0x53, 0]);
    assert_eq!((regs::VERSION, regs::IVN, uabi::VERSION), (4, 19, 1));
    assert_eq!((&flash::IMAGE_MAGIC, flash::IMAGE_VERSION), (b"RNIM", 1));
    assert_eq!((flash::MAX_IMAGE, flash::MAX_SERIAL), (16384, 32));
    // The check value of CRC32c.
    assert_eq!(flash::checksum(b"123456789"), 0xe306_9283);
}

/// A limit may grow. A released provider asks for as much as it was built with.
#[test]
fn no_limit_is_below_its_released_value() {
    macro_rules! at_least {
        ($($least:literal $name:ident),*) => {
            for (name, limit, least) in [$((stringify!($name), limits::$name as u64, $least)),*] {
                assert!(limit >= least, "{name}");
            }
        };
    }
    at_least! {
        8192 MAX_QPS, 8192 MAX_CQS, 1024 MAX_SRQS, 4096 MAX_PDS, 65536 MAX_MRS, 4096 MAX_MWS,
        1024 MAX_ENDPOINTS, 256 MAX_CONTEXTS, 32 MAX_VECTORS, 64 MAX_ADDRESSES,
        16384 MAX_QUEUE_DEPTH, 262_144 MAX_CQ_DEPTH, 8 MAX_SGES, 448 MAX_INLINE,
        128 MAX_READ_DEPTH, 0x8000_0000 MAX_MESSAGE, 255 MAX_PRIVATE_DATA,
        0x10_0000_0000 MAX_REGION_BYTES, 0x100_0000 MAX_PAGES, 512 MAX_FASTREG_PAGES
    }
    assert_eq!((limits::PAGE_SIZE, limits::PAGE_SIZES), (4096, 0x7fff_f000));
}

#[test]
fn special_values() {
    assert_eq!((KEEP.get(), ABANDONED), (0xffff_ffff, 0x8000_0000));
}

#[test]
fn ring_words() {
    use Word::*;
    let words = [
        Producer,
        Consumer,
        Wake,
        State,
        ArmNext,
        ArmSolicited,
        Polled,
    ];
    assert_eq!(
        words.map(|word| word as usize),
        [0, 64, 128, 132, 192, 196, 200]
    );
}

#[test]
fn hints() {
    for (hint, word) in [
        (Hint::Requests, 0),
        (Hint::Qp(0xab_cdef), 0x01ab_cdef),
        (Hint::Srq(7), 0x0200_0007),
        (Hint::Polling, 0x1000_0000),
        (Hint::Deregistering(7), 0x1100_0007),
    ] {
        assert_eq!((hint.encode(), Hint::decode(word)), (word, Some(hint)));
    }
    for word in [1, 0x0300_0001, u32::MAX] {
        assert_eq!(Hint::decode(word), None);
    }
}

#[test]
fn outcomes_are_the_values_of_ibv_wc_status() {
    use Outcome::*;
    let local = [
        Success,
        LocalLength,
        LocalQpOperation,
        LocalProtection,
        Flushed,
        WindowBind,
    ];
    assert_eq!(local.map(|outcome| outcome as u32), [0, 1, 2, 4, 5, 6]);
    let remote = [
        BadResponse,
        RemoteInvalidRequest,
        RemoteAccess,
        RemoteOperation,
    ];
    assert_eq!(remote.map(|outcome| outcome as u32), [7, 9, 10, 11]);
    let other = [RetryExceeded, RnrRetryExceeded, General];
    assert_eq!(other.map(|outcome| outcome as u32), [12, 13, 21]);
}

#[test]
fn the_manual_lists_every_id() {
    let page = include_str!("../../../../Documentation/interface.rst");
    let verbs = Verb::NAMED
        .iter()
        .map(|(id, name)| format!("\n{:<5} {name} ", id.get()));
    let work = WrType::NAMED
        .iter()
        .map(|(id, name)| format!("\nWR {:<2} {name} ", id.get()));
    for row in verbs.chain(work) {
        assert!(page.contains(&row), "{row}");
    }
}
