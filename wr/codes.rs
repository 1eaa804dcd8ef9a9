// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ids, flags and small enumerations.

codes! {
    /// What a request asks for. 51 is the end marker of the original set.
    pub struct Verb(u8) {
        RNIC_OPEN = 1,
        RNIC_QUERY = 2,
        RNIC_SETCONFIG = 3,
        RNIC_GETCONFIG = 4,
        RNIC_CLOSE = 5,
        CQ_CREATE = 6,
        CQ_QUERY = 7,
        CQ_MODIFY = 8,
        CQ_DESTROY = 9,
        QP_CONNECT = 10,
        PD_ALLOC = 11,
        PD_DEALLOC = 12,
        SRQ_CREATE = 13,
        SRQ_QUERY = 14,
        SRQ_MODIFY = 15,
        SRQ_DESTROY = 16,
        QP_CREATE = 17,
        QP_QUERY = 18,
        QP_MODIFY = 19,
        QP_DESTROY = 20,
        NSMR_STAG_ALLOC = 21,
        NSMR_REGISTER = 22,
        NSMR_PBL = 23,
        STAG_DEALLOC = 24,
        NSMR_REREGISTER = 25,
        SMR_REGISTER = 26,
        MR_QUERY = 27,
        MW_ALLOC = 28,
        MW_QUERY = 29,
        EP_CREATE = 30,
        EP_GETOPT = 31,
        EP_SETOPT = 32,
        EP_DESTROY = 33,
        EP_BIND = 34,
        EP_CONNECT = 35,
        EP_LISTEN = 36,
        EP_SHUTDOWN = 37,
        EP_LISTEN_CREATE = 38,
        EP_LISTEN_DESTROY = 39,
        EP_QUERY = 40,
        CR_ACCEPT = 41,
        CR_REJECT = 42,
        CONSOLE = 43,
        TERM = 44,
        FLASH_INIT = 45,
        FLASH = 46,
        BUF_ALLOC = 47,
        BUF_FREE = 48,
        FLASH_WRITE = 49,
        INIT = 50,
        CONTEXT_CREATE = 52,
        CONTEXT_DESTROY = 53,
        QP_PAIR = 54,
        RNIC_STATS = 55,
        PORT_MODIFY = 56,
        GID_ADD = 57,
        GID_DELETE = 58,
        QP_SET_ATTRIBUTES = 59,
        QP_GET_ATTRIBUTES = 60,
        MCAST_ATTACH = 61,
        MCAST_DETACH = 62,
        QP_REPORT = 63,
        ODP_REGISTER = 64,
        PAGES_MAP = 65,
        PAGES_UNMAP = 66,
        PAGE_FAULT_RESUME = 67,
    }

    /// What a work request does. 13 is the end marker of the original set.
    pub struct WrType(u8) {
        SEND = 1,
        SEND_INV = 2,
        SEND_SE = 3,
        SEND_SE_INV = 4,
        RDMA_WRITE = 5,
        RDMA_READ = 6,
        RDMA_READ_INV = 7,
        MW_BIND = 8,
        NSMR_FASTREG = 9,
        STAG_INVALIDATE = 10,
        RECV = 11,
        NOP = 12,
        SEND_IMM = 14,
        RDMA_WRITE_IMM = 15,
        FETCH_ADD = 16,
        COMPARE_SWAP = 17,
        FLUSH = 18,
        ATOMIC_WRITE = 19,
    }

    /// What an event reports.
    pub struct EventId(u8) {
        REMOTE_SHUTDOWN = 0x80,
        ACTIVE_CONNECT_RESULTS = 0x81,
        CONNECTION_REQUEST = 0x82,
        LLP_CLOSE_COMPLETE = 0x83,
        TERMINATE_MESSAGE_RECEIVED = 0x84,
        LLP_CONNECTION_RESET = 0x85,
        LLP_CONNECTION_LOST = 0x86,
        LLP_SEGMENT_SIZE_INVALID = 0x87,
        LLP_INVALID_CRC = 0x88,
        LLP_BAD_FPDU = 0x89,
        INVALID_DDP_VERSION = 0x8a,
        INVALID_RDMA_VERSION = 0x8b,
        UNEXPECTED_OPCODE = 0x8c,
        INVALID_DDP_QUEUE_NUMBER = 0x8d,
        RDMA_READ_NOT_ENABLED = 0x8e,
        RDMA_WRITE_NOT_ENABLED = 0x8f,
        RDMA_READ_TOO_SMALL = 0x90,
        NO_L_BIT = 0x91,
        TAGGED_INVALID_STAG = 0x92,
        TAGGED_BASE_BOUNDS_VIOLATION = 0x93,
        TAGGED_ACCESS_RIGHTS_VIOLATION = 0x94,
        TAGGED_INVALID_PD = 0x95,
        WRAP_ERROR = 0x96,
        BAD_CLOSE = 0x97,
        BAD_LLP_CLOSE = 0x98,
        INVALID_MSN_RANGE = 0x99,
        INVALID_MSN_GAP = 0x9a,
        IRRQ_OVERFLOW = 0x9b,
        IRRQ_MSN_GAP = 0x9c,
        IRRQ_MSN_RANGE = 0x9d,
        IRRQ_INVALID_STAG = 0x9e,
        IRRQ_BASE_BOUNDS_VIOLATION = 0x9f,
        IRRQ_ACCESS_RIGHTS_VIOLATION = 0xa0,
        IRRQ_INVALID_PD = 0xa1,
        IRRQ_WRAP_ERROR = 0xa2,
        CQ_SQ_COMPLETION_OVERFLOW = 0xa3,
        CQ_RQ_COMPLETION_ERROR = 0xa4,
        QP_SRQ_WQE_ERROR = 0xa5,
        QP_LOCAL_CATASTROPHIC_ERROR = 0xa6,
        CQ_OVERFLOW = 0xa7,
        CQ_OPERATION_ERROR = 0xa8,
        SRQ_LIMIT_REACHED = 0xa9,
        QP_RQ_LIMIT_REACHED = 0xaa,
        SRQ_CATASTROPHIC_ERROR = 0xab,
        RNIC_CATASTROPHIC_ERROR = 0xac,
        /// A QP in ERROR will take no more receives from its SRQ.
        QP_LAST_WQE_REACHED = 0xad,
        /// The adapter's own link has gone down, and every connection with it. It counts as up
        /// after RNIC_OPEN.
        LINK_DOWN = 0xae,
        LINK_UP = 0xaf,
        /// A QP in SQD has completed the requests that it had begun.
        QP_SQ_DRAINED = 0xb0,
        /// A QP in RTR has received its first packet.
        QP_COMM_ESTABLISHED = 0xb1,
        /// A RoCE peer's request was invalid.
        QP_REQUEST_ERROR = 0xb2,
        /// A RoCE peer's request named memory that it may not use.
        QP_ACCESS_ERROR = 0xb3,
        /// An on-demand region lacks pages.
        PAGE_FAULT = 0xb4,
    }

    /// The state of a QP. Every iWARP connection, however it closes, leaves its QP in ERROR.
    ///
    /// RoCE has IDLE, which is its RESET, RTS, ERROR and those after ERROR.
    pub struct QpState(u32) {
        IDLE = 0x01,
        CONNECTING = 0x02,
        RTS = 0x04,
        CLOSING = 0x08,
        TERMINATE = 0x10,
        ERROR = 0x20,
        /// In QP_MODIFY: no change.
        KEEP = u32::MAX,
        INIT = 0x40,
        RTR = 0x80,
        /// Sends that have not begun are held.
        SQD = 0x100,
        /// A send of a UC, UD or GSI QP has failed. Sends are flushed, and receives go on.
        SQE = 0x200,
    }

    /// The service of a QP. iWARP has only RC.
    pub struct QpType(u32) {
        RC = 0,
        UC = 1,
        UD = 2,
        /// The UD QP whose number is 1. It must have ZERO_STAG.
        GSI = 3,
        /// It only sends, and each request names an SRQ of its peer's domain.
        XRC_INITIATOR = 4,
        /// It only receives. Its PD is its XRC domain, and it has no CQ.
        XRC_TARGET = 5,
    }

    /// The kind of object that an event is about. Zero is the adapter itself.
    pub struct Resource(u32) {
        QP = 1,
        EP = 2,
        CQ = 3,
        SRQ = 4,
        MR = 5,
    }

    /// When a CQ is to notify.
    pub struct Notify(u8) {
        NONE = 1,
        NEXT = 2,
        /// On the next solicited receive or failed work request.
        NEXT_SE = 3,
    }

    /// What RNIC_SETCONFIG changes.
    pub struct SetOption(u32) {
        ADD_ADDR = 1,
        DEL_ADDR = 2,
        ADD_ROUTE = 3,
        DEL_ROUTE = 4,
        /// The paired interface works. This is the state after RNIC_OPEN.
        LINK_UP = 5,
        /// Connections that leave the adapter are lost, and new ones fail with NET_DOWN.
        LINK_DOWN = 6,
    }

    /// What RNIC_GETCONFIG lists.
    pub struct GetOption(u32) {
        ROUTES = 1,
        ADDRS = 2,
    }

    /// A setting of an endpoint.
    pub struct EpOption(u32) {
        /// The IP type of service or traffic class.
        TOS = 1,
        /// Non-zero: a listen on `::` takes no IPv4 connection.
        V6_ONLY = 2,
    }

    /// A section of the flash.
    pub struct ImageType(u32) {
        BITFILE = 1,
        OPTION_ROM = 2,
        VPD = 3,
    }
}

flags! {
    /// The flags of a [`Header`](super::Header).
    pub struct HeaderFlags(u8) {
        /// Send queue: complete even on success.
        SIGNALED = 0x01,
        /// Send queue: start only when earlier reads and atomics have completed.
        READ_FENCE = 0x02,
        /// Send queue: start only when all earlier work has completed.
        FENCE = 0x04,
        /// Send queue: the data is in the slot, in place of a list.
        INLINE = 0x08,
        /// SEND_IMM, RDMA_WRITE_IMM and receive completions: a solicited event.
        SOLICITED = 0x10,
        /// Verbs and events that end in an array: the `extension` after the array is present.
        /// Without the flag it counts as zeros.
        EXTENDED = 0x80,
    }

    /// Modes of the adapter. RNIC_QUERY reports those it has; RNIC_OPEN refuses the others.
    pub struct RnicFlags(u16) {
        /// QP_MODIFY cannot change IRD.
        IRD_STATIC = 0x01,
        /// QP_MODIFY cannot change ORD.
        ORD_STATIC = 0x02,
        /// QP_MODIFY cannot change the depth of a queue. Always in force.
        QP_STATIC = 0x04,
        /// SRQs may be created.
        SRQ_SUPPORTED = 0x08,
        /// The entries of a page list may have any size and alignment.
        PBL_BLOCK_MODE = 0x10,
        /// An SRQ's receives are taken in the order that messages arrive. Always in force.
        SRQ_MODEL_ARRIVAL = 0x20,
        /// A full CQ raises CQ_OVERFLOW. Always in force.
        CQ_OVF_DETECTED = 0x40,
        /// QPs may have ZERO_STAG.
        PRIV_MODE = 0x80,
    }

    /// What a QP and its peer may do.
    pub struct QpFlags(u32) {
        /// The QP may read.
        RDMA_READ = 0x01,
        /// The peer may write.
        RDMA_WRITE = 0x02,
        MW_BIND = 0x04,
        /// STag 0 in a local list means bus addresses, and NSMR_FASTREG is allowed. Only for the
        /// kernel's context, and only at creation.
        ZERO_STAG = 0x08,
        /// In QP_QUERY: the terminate message came from the peer.
        REMOTE_TERMINATION = 0x10,
        /// The peer may read.
        RDMA_READ_RESPONSE = 0x20,
        /// The peer may run atomics.
        ATOMIC = 0x40,
        /// The peer may flush, with this placement type.
        FLUSH_GLOBAL = 0x80,
        FLUSH_PERSISTENT = 0x100,
    }

    /// Rights and properties of a region or window.
    pub struct MemFlags(u16) {
        /// Windows with remote rights may be bound to it.
        REMOTE = 0x001,
        /// Its first byte has the address `va`, rather than 0.
        VA_BASED = 0x002,
        /// The page list ends in this message.
        PBL_COMPLETE = 0x004,
        LOCAL_READ = 0x008,
        LOCAL_WRITE = 0x010,
        REMOTE_READ = 0x020,
        REMOTE_WRITE = 0x040,
        WINDOW_BIND = 0x080,
        /// In MR_QUERY: another region has the same page list.
        SHARED = 0x100,
        /// In MR_QUERY and MW_QUERY: the key grants access.
        STAG_VALID = 0x200,
        REMOTE_ATOMIC = 0x400,
        /// The region holds rings. It has no PD, its key grants nothing, and it does not count
        /// towards `max_mrs`.
        RING = 0x800,
        /// A type 2 window: tied to the QP that binds it, and invalidated before it is bound again.
        WINDOW_TYPE_2 = 0x1000,
        /// A peer may flush it, with this placement type.
        FLUSH_GLOBAL = 0x2000,
        FLUSH_PERSISTENT = 0x4000,
    }

    /// Why a flash write failed. No flag means success.
    pub struct FlashStatus(u32) {
        /// The checksum is wrong.
        VERIFY_ERR = 0x0002,
        /// The image is malformed.
        IMAGE_ERR = 0x0004,
        /// The new contents could not replace the old.
        ECLBS = 0x0400,
        /// The new contents could not be written.
        PSLBS = 0x0800,
        /// There is no flash to write to.
        VPENS = 0x1000,
    }

    /// The flags of a CONSOLE reply.
    pub struct ConsoleFlags(u32) {
        TRUNCATED = 0x1,
    }
}

impl QpState {
    /// Whether sends may be posted.
    #[inline]
    pub const fn takes_sends(self) -> bool {
        self.get() & (Self::IDLE.get() | Self::INIT.get() | Self::RTR.get()) == 0
    }
}

impl QpType {
    #[inline]
    pub const fn is_datagram(self) -> bool {
        matches!(self, Self::UD | Self::GSI)
    }

    /// Whether its messages are acknowledged.
    #[inline]
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::RC | Self::XRC_INITIATOR | Self::XRC_TARGET)
    }

    /// Whether its send queue takes this type of work request.
    #[inline]
    pub const fn allows(self, kind: WrType) -> bool {
        let sends = matches!(kind, WrType::SEND | WrType::SEND_SE | WrType::SEND_IMM);
        match self {
            Self::RC | Self::XRC_INITIATOR => true,
            Self::XRC_TARGET => false,
            Self::UC => sends || !(kind.is_send() || kind.has_response()),
            _ => sends,
        }
    }
}

impl MemFlags {
    /// Reads a 32-bit field, unless it has bits that no flag can be.
    pub fn from_wide(field: super::Be32) -> Option<Self> {
        u16::try_from(field.get()).ok().map(Self::new)
    }

    /// The flags as a 32-bit field.
    pub fn wide(self) -> super::Be32 {
        u32::from(self.get()).into()
    }
}
