// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests and completion entries.
//!
//! A key (STag) is a 24-bit index that the adapter chooses, above 8 bits that the host chooses.

use super::{
    address::Path,
    codes::{HeaderFlags, MemFlags, QpState, WrType},
    Be16, Be32, Be64, Header,
};

/// The bytes of network header with which every received datagram starts.
pub const GRH_BYTES: u32 = 40;

layouts! {
    /// One piece of a work request's local memory. The key of an empty piece is not checked.
    pub struct Sge {
        pub stag: Be32,
        pub length: Be32,
        pub address: Be64,
    }

    /// The start of a send queue slot. `header.sge_count` [`Sge`]s or the inline data follow.
    ///
    /// A datagram has its [`Destination`] in the fields that a send does not need.
    ///
    /// A receive queue slot is a bare [`Header`] and its `Sge`s.
    pub struct SendRequest {
        pub header: Header,
        /// The length of the list or of the inline data.
        pub length: Be32,
        /// The peer's key for a write, read, atomic or invalidating send; the new key of a window
        /// or fast registration; or the key to invalidate.
        pub stag: Be32,
        /// The peer's address, or the address of a window's or region's first byte.
        pub address: Be64,
        /// What to add or swap in; the length of a window, region or flush; or an atomic write's
        /// bytes, in their order.
        pub operand: Be64,
        /// What to compare with, or the bus address of a fast registration's big-endian page list.
        /// If it is not zero in a flush, that covers the whole region.
        pub argument: Be64,
        /// Immediate data, in the order of the wire.
        pub immediate: [u8; 4],
        /// The key of the region to bind to.
        pub region: Be32,
        /// The rights of a window or region, and VA_BASED. A bind has WINDOW_TYPE_2 to match
        /// the window. A flush has its placement types.
        pub access: MemFlags,
        /// A fast registration's page size, as a power of two. Its first byte lies at `address`
        /// modulo that size.
        pub page_shift: u8,
        pub reserved: u8,
        /// The length of a fast registration's page list, or the number of the peer's XRC SRQ.
        pub page_count: Be32,
    }

    /// A completion entry.
    ///
    /// The header has the work request's ring index, type and context, and the result. Failed and
    /// flushed requests complete even if unsignalled. Flushes wait for room in the CQ; any other
    /// completion that finds none is an overflow.
    pub struct Cqe {
        pub header: Header,
        /// The `completion_context` given to QP_CREATE.
        pub qp_user_context: Be64,
        pub qp_state: QpState,
        /// The QP's handle.
        pub handle: Be32,
        /// The message's length for a receive, else [`SendRequest::byte_len`]; 0 on failure.
        pub bytes_rcvd: Be32,
        /// The key that a received message invalidated.
        pub stag: Be32,
        /// The adapter's clock, in nanoseconds.
        pub timestamp: Be64,
        pub immediate: [u8; 4],
        pub received: Received,
        /// The QP that sent a datagram.
        pub source_qp: Be32,
        /// A datagram's VLAN tag: the priority in the top 3 bits, and the id in the low 12.
        pub vlan: Be16,
        pub reserved: Be16,
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    pub path: Path,
    pub qp: u32,
    /// With the top bit set, the sending QP's own Q_Key is used.
    pub qkey: u32,
}

flags! {
    /// What came with a received message.
    pub struct Received(u32) {
        IMMEDIATE = 0x1,
        INVALIDATE = 0x2,
        /// It was a write with immediate data, and the receive's buffer is untouched.
        WRITE = 0x4,
        /// It was a datagram. The buffer and the length include [`GRH_BYTES`].
        DATAGRAM = 0x8,
        /// Those are 20 zeros and an IPv4 header, not an IPv6 header.
        IPV4 = 0x10,
        /// The frame had a VLAN tag.
        VLAN = 0x20,
    }
}

impl Sge {
    #[inline]
    pub fn new(stag: u32, address: u64, length: u32) -> Self {
        Self {
            stag: stag.into(),
            length: length.into(),
            address: address.into(),
        }
    }
}

impl WrType {
    /// The type of a send without immediate data.
    #[inline]
    pub const fn send(solicited: bool, invalidate: bool) -> Self {
        match (solicited, invalidate) {
            (false, false) => Self::SEND,
            (false, true) => Self::SEND_INV,
            (true, false) => Self::SEND_SE,
            (true, true) => Self::SEND_SE_INV,
        }
    }

    #[inline]
    pub const fn is_send(self) -> bool {
        matches!(
            self,
            Self::SEND | Self::SEND_INV | Self::SEND_SE | Self::SEND_SE_INV | Self::SEND_IMM
        )
    }

    #[inline]
    pub const fn is_write(self) -> bool {
        matches!(self, Self::RDMA_WRITE | Self::RDMA_WRITE_IMM)
    }

    /// RDMA_READ_INV invalidates the key of its first piece when the data has arrived.
    #[inline]
    pub const fn is_read(self) -> bool {
        matches!(self, Self::RDMA_READ | Self::RDMA_READ_INV)
    }

    #[inline]
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::FETCH_ADD | Self::COMPARE_SWAP)
    }

    /// Whether it needs [`Features::FLUSH`](super::regs::Features::FLUSH). Neither type has a list.
    #[inline]
    pub const fn is_placement(self) -> bool {
        matches!(self, Self::FLUSH | Self::ATOMIC_WRITE)
    }

    /// Whether the peer answers it with more than an ACK, so that it counts towards ORD.
    #[inline]
    pub const fn has_response(self) -> bool {
        self.is_read() || self.is_atomic() || self.is_placement()
    }
}

impl SendRequest {
    #[inline]
    pub fn new(kind: WrType, flags: HeaderFlags) -> Self {
        let mut request = Self::default();
        request.header.id = kind.get();
        request.header.flags = flags;
        request
    }

    #[inline]
    pub fn kind(&self) -> WrType {
        WrType::new(self.header.id)
    }

    /// Makes a send a datagram. `stag` takes the QP and `region` the Q_Key; `address`, `operand`
    /// and `argument` the first 24 bytes of the path; `page_count` its SL, class and flow label.
    #[inline]
    pub fn set_destination(&mut self, to: &Destination) {
        let Path {
            mac: [a, b, c, d, e, f],
            gid_index,
            hop_limit,
            ..
        } = to.path;
        let gid = u128::from_be_bytes(to.path.gid);
        self.stag.set(to.qp);
        self.region.set(to.qkey);
        self.address.set((gid >> 64) as u64);
        self.operand.set(gid as u64);
        self.argument = Be64::from_bytes([a, b, c, d, e, f, gid_index, hop_limit]);
        self.page_count.set(
            (u32::from(to.path.sl) << 28)
                | (u32::from(to.path.traffic_class) << 20)
                | (to.path.flow_label.get() & 0xf_ffff),
        );
    }

    /// What [`set_destination`](Self::set_destination) has stored.
    #[inline]
    pub fn destination(&self) -> Destination {
        let [mac @ .., gid_index, hop_limit] = self.argument.to_bytes();
        let gid = (u128::from(self.address.get()) << 64) | u128::from(self.operand.get());
        let flow = self.page_count.get();
        Destination {
            path: Path {
                gid: gid.to_be_bytes(),
                mac,
                gid_index,
                hop_limit,
                flow_label: (flow & 0xf_ffff).into(),
                traffic_class: (flow >> 20) as u8,
                sl: (flow >> 28) as u8,
                reserved: [0; 2],
            },
            qp: self.stag.get() & 0xff_ffff,
            qkey: self.region.get(),
        }
    }

    /// The `byte_len` of this request's successful completion.
    #[inline]
    pub fn byte_len(&self) -> u32 {
        match self.kind() {
            WrType::MW_BIND => u32::try_from(self.operand.get()).unwrap_or(u32::MAX),
            WrType::NSMR_FASTREG | WrType::STAG_INVALIDATE | WrType::NOP | WrType::FLUSH => 0,
            WrType::FETCH_ADD | WrType::COMPARE_SWAP | WrType::ATOMIC_WRITE => 8,
            _ => self.length.get(),
        }
    }
}
