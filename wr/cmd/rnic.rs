// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs about the adapter as a whole.

use super::*;

commands! {
    INIT: Init -> Header,
    TERM: Term -> Header,
    RNIC_OPEN: RnicOpen -> RnicOpenReply,
    RNIC_QUERY: RnicQuery -> RnicQueryReply,
    RNIC_SETCONFIG: RnicSetConfig -> Header,
    RNIC_GETCONFIG: RnicGetConfig -> RnicGetConfigReply,
    RNIC_CLOSE: RnicClose -> Header,
    RNIC_STATS: RnicStats -> RnicStatsReply,
    CONTEXT_CREATE: ContextCreate -> ContextCreateReply,
    CONTEXT_DESTROY: ContextDestroy -> Header,
}

layouts! {
    /// Gives the adapter its other rings, zeroed. Until then every verb fails with INVALID_RNIC.
    pub struct Init {
        pub header: Header,
        /// The bus address of the kernel context's hint ring.
        pub hint_count: Be64,
        /// Zero. These were the addresses of the rings that registers now give, and of indices
        /// that now lie in the rings.
        pub unused: [Be64; 4],
        /// The bus address of the event ring.
        pub q2_host_msg_pool: Be64,
        /// The host's interface version.
        pub ivn: Be32,
        /// The optional parts that the host will use.
        pub features: Features,
        pub vectors: Be32,
        pub reserved: Be32,
        /// The bus address of each completion vector's ring.
        pub notification_rings: [Be64; MAX_VECTORS],
    }

    /// Resets the adapter. The reply is its last access to host memory.
    pub struct Term {
        pub header: Header,
    }

    /// Opens the one RNIC.
    pub struct RnicOpen {
        pub header: Header,
        pub user_context: Be64,
        pub flags: RnicFlags,
        pub port_num: Be16,
    }

    pub struct RnicOpenReply {
        pub header: Header,
        pub rnic_handle: Be32,
    }

    pub struct RnicQuery {
        pub header: Header,
        pub rnic_handle: Be32,
    }

    pub struct RnicQueryReply {
        pub header: Header,
        pub user_context: Be64,
        pub vendor_id: Be32,
        pub part_number: Be32,
        pub hw_version: Be32,
        pub fw_ver_major: Be32,
        pub fw_ver_minor: Be32,
        pub fw_ver_patch: Be32,
        pub fw_ver_build_str: [u8; 64],
        pub max_qps: Be32,
        pub max_qp_depth: Be32,
        pub max_srq_depth: Be32,
        pub max_send_sgl_depth: Be32,
        pub max_rdma_sgl_depth: Be32,
        pub max_cqs: Be32,
        pub max_cq_depth: Be32,
        /// Completion vectors.
        pub max_cq_event_handlers: Be32,
        pub max_mrs: Be32,
        pub max_pbl_depth: Be32,
        pub max_pds: Be32,
        pub max_global_ird: Be32,
        pub max_global_ord: Be32,
        pub max_qp_ird: Be32,
        pub max_qp_ord: Be32,
        /// The [`RnicFlags`] that the adapter has.
        pub flags: Be32,
        pub max_mws: Be32,
        /// The smallest page size.
        pub pbe_range_low: Be32,
        /// The largest page size.
        pub pbe_range_high: Be32,
        pub max_srqs: Be32,
        pub page_size: Be32,
        /// From the flash, padded with zeros.
        pub serial: [u8; MAX_SERIAL],
        /// With [`Features::CLOCK`], what a completion entry would have as its timestamp now.
        pub clock: Be64,
    }

    /// Adds or removes an address or a route, or reports the link's state.
    ///
    /// Without routes, the adapter tries any destination. With some, it tries only those that are
    /// on an address's subnet or match a route. Removing an address ends its connections.
    pub struct RnicSetConfig {
        pub header: Header,
        pub rnic_handle: Be32,
        pub option: SetOption,
        /// The original record: an IPv4 address, its netmask, and fields that are not used. It
        /// counts when the extension has no address.
        pub address: [u8; 4],
        pub netmask: [u8; 4],
        pub unused: [u8; 12],
        pub extension: Prefix,
    }

    /// An address with its subnet, or the destination of a route.
    pub struct Prefix {
        pub address: Address,
        pub length: Be32,
    }

    /// Writes a list of [`Prefix`]es to host memory, or fails with INVALID_BUFFER_SIZE.
    pub struct RnicGetConfig {
        pub header: Header,
        pub rnic_handle: Be32,
        pub option: GetOption,
        pub reply_buf: Be64,
        pub reply_buf_len: Be32,
    }

    pub struct RnicGetConfigReply {
        pub header: Header,
        pub option: GetOption,
        /// The number of records.
        pub count_len: Be32,
    }

    /// Closes the RNIC. It fails with IN_USE while any object is left.
    pub struct RnicClose {
        pub header: Header,
        pub rnic_handle: Be32,
    }

    pub struct RnicStats {
        pub header: Header,
        pub rnic_handle: Be32,
    }

    pub struct RnicStatsReply {
        pub header: Header,
        /// Indexed by [`Counter`].
        pub counters: [Be64; 48],
    }

    /// Gives a process a doorbell page and a hint ring.
    pub struct ContextCreate {
        pub header: Header,
        pub rnic_handle: Be32,
        /// The RING region with the hint ring.
        pub ring_stag: Be32,
    }

    pub struct ContextCreateReply {
        pub header: Header,
        /// Also the number of the doorbell page.
        pub context_handle: Be32,
    }

    pub struct ContextDestroy {
        pub header: Header,
        pub rnic_handle: Be32,
        pub context_handle: Be32,
    }
}

codes! {
    /// What RNIC_STATS reports: the objects that exist now, then totals since the last reset.
    pub struct Counter(u8) {
        /// Not counting the kernel's.
        CONTEXTS = 0,
        PDS = 1,
        CQS = 2,
        QPS = 3,
        SRQS = 4,
        /// Regions of all kinds, and windows.
        STAGS = 5,
        /// Listeners and undecided requests.
        ENDPOINTS = 6,
        /// Those that a QP holds, and those still closing.
        CONNECTIONS = 7,
        COMMANDS = 8,
        DOORBELLS = 9,
        INTERRUPTS = 10,
        WORK_REQUESTS = 11,
        COMPLETIONS = 12,
        TX_BYTES = 13,
        RX_BYTES = 14,
        TERMINATES_SENT = 15,
        TERMINATES_RECEIVED = 16,
        CRC_ERRORS = 17,
        /// Messages that found no receive at first.
        RECEIVE_WAITS = 18,
        /// These and the rest are RoCE's. The local link counts as the wire would.
        TX_PACKETS = 19,
        RX_PACKETS = 20,
        /// Request packets that were sent again.
        RETRANSMITS = 21,
        /// Requests that arrived ahead of their turn.
        OUT_OF_SEQUENCE = 22,
        /// Requests that had arrived before.
        DUPLICATES = 23,
        /// Times that no acknowledgement came in time.
        ACK_TIMEOUTS = 24,
        /// Packets that were malformed, or that no QP would take.
        DROPS = 25,
        /// Packets that an injected fault has lost, reordered, duplicated or corrupted.
        HARMED = 26,
        /// PAGE_FAULT events.
        PAGE_FAULTS = 27,
        /// Pages that PAGES_UNMAP has taken away.
        PAGES_INVALIDATED = 28,
    }
}
