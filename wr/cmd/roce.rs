// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs of an adapter with [`Features::ROCE`]: its port, QP attributes and multicast.
//!
//! Each personality answers NOT_IMPLEMENTED to the other's verbs. iWARP's are QP_MODIFY, QP_QUERY,
//! RNIC_GETCONFIG, those about endpoints and connections, and RNIC_SETCONFIG but for the link.

use super::*;

commands! {
    PORT_MODIFY: PortModify -> Header,
    GID_ADD: GidAdd -> Header,
    GID_DELETE: GidDelete -> Header,
    QP_SET_ATTRIBUTES: QpSetAttributes -> Header,
    QP_GET_ATTRIBUTES: QpGetAttributes -> QpGetAttributesReply,
    MCAST_ATTACH: McastAttach -> Header,
    MCAST_DETACH: McastDetach -> Header,
}

/// In [`GidAdd`]: frames have no tag.
pub const NO_VLAN: Be16 = Be16::MAX_VALUE;

flags! {
    /// Which of the [`QpAttributes`] are meant.
    pub struct AttributeMask(u32) {
        STATE = 0x1,
        FLAGS = 0x2,
        QKEY = 0x4,
        PATH = 0x8,
        PATH_MTU = 0x10,
        DEST_QP = 0x20,
        RQ_PSN = 0x40,
        SQ_PSN = 0x80,
        IRD = 0x100,
        ORD = 0x200,
        TIMEOUT = 0x400,
        RETRY_COUNT = 0x800,
        RNR_RETRY = 0x1000,
        MIN_RNR_TIMER = 0x2000,
        /// With a move from RTS to SQD: raise QP_SQ_DRAINED. It has no field.
        NOTIFY_DRAINED = 0x4000,
    }
}

layouts! {
    pub struct PortModify {
        pub header: Header,
        pub rnic_handle: Be32,
        /// The most payload in a packet: a power of two from 256 to 4096. It starts as 1024.
        pub mtu: Be32,
    }

    /// Fills an entry of the GID table, whatever it held.
    pub struct GidAdd {
        pub header: Header,
        pub rnic_handle: Be32,
        pub index: Be32,
        pub gid: Gid,
        pub mac: [u8; 6],
        /// The VLAN's id, or [`NO_VLAN`].
        pub vlan: Be16,
    }

    /// Empties an entry. What a QP or a datagram would send from it is dropped.
    pub struct GidDelete {
        pub header: Header,
        pub rnic_handle: Be32,
        pub index: Be32,
    }

    /// They mean what they do in InfiniBand.
    pub struct QpAttributes {
        pub state: QpState,
        /// The peer's rights: RDMA_WRITE, RDMA_READ_RESPONSE, ATOMIC and the two to flush.
        pub flags: QpFlags,
        pub qkey: Be32,
        pub path: Path,
        /// In bytes, up to the port's MTU.
        pub path_mtu: Be32,
        /// The low 24 bits of this and of the PSNs count.
        pub dest_qp: Be32,
        pub rq_psn: Be32,
        pub sq_psn: Be32,
        pub ird: Be32,
        pub ord: Be32,
        pub timeout: u8,
        pub retry_count: u8,
        pub rnr_retry: u8,
        pub min_rnr_timer: u8,
    }

    /// Changes a QP's attributes, and moves it along InfiniBand's state machine.
    ///
    /// The adapter checks the move and the values. Which attributes go with which move is for the
    /// host to check. A move to IDLE discards posted work, and restores the attributes of a new QP.
    pub struct QpSetAttributes {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        pub mask: AttributeMask,
        pub attributes: QpAttributes,
    }

    pub struct QpGetAttributes {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
    }

    pub struct QpGetAttributesReply {
        pub header: Header,
        /// The PSNs are the next to be expected and to be used.
        pub attributes: QpAttributes,
        /// Non-zero in SQD while requests that had begun are outstanding.
        pub draining: Be32,
    }

    /// Gives a UD QP a copy of each datagram for a group. Attaching twice is as attaching once.
    /// Destroying a QP detaches it.
    pub struct McastAttach {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        /// An IPv6 multicast address, or an IPv4 one as a GID.
        pub group: Gid,
    }

    /// Fails with NOT_FOUND if the QP is not attached.
    pub struct McastDetach {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        pub group: Gid,
    }
}
