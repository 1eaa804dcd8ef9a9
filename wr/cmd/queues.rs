// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs about CQs, QPs and SRQs.
//!
//! Each lies at the start of a zeroed RING region, in the geometry that [`shape`] gives for the
//! request's numbers. The original's addresses and offsets of queue memory are zero.
//!
//! [`shape`]: super::super::shape

use super::*;

commands! {
    CQ_CREATE: CqCreate -> CqCreateReply,
    CQ_QUERY: CqQuery -> CqQueryReply,
    CQ_MODIFY: CqModify -> Header,
    CQ_DESTROY: CqDestroy -> Header,
    QP_CREATE: QpCreate -> QpCreateReply,
    QP_QUERY: QpQuery -> QpQueryReply,
    QP_MODIFY: QpModify -> QpModifyReply,
    QP_DESTROY: QpDestroy -> Header,
    SRQ_CREATE: SrqCreate -> SrqCreateReply,
    SRQ_QUERY: SrqQuery -> SrqQueryReply,
    SRQ_MODIFY: SrqModify -> Header,
    SRQ_DESTROY: SrqDestroy -> Header,
}

layouts! {
    pub struct CqCreate {
        pub header: Header,
        pub shared_ht: Be64,
        /// Returned in notifications and events.
        pub user_context: Be64,
        pub msg_pool: Be64,
        pub rnic_handle: Be32,
        /// 64.
        pub msg_size: Be32,
        pub depth: Be32,
        pub ring_stag: Be32,
        /// The completion vector, from 0.
        pub vector: Be32,
    }

    pub struct CqCreateReply {
        pub header: Header,
        pub mq_index: Be32,
        pub adapter_shared: Be32,
        pub cq_handle: Be32,
    }

    pub struct CqQuery {
        pub header: Header,
        pub rnic_handle: Be32,
        pub cq_handle: Be32,
    }

    pub struct CqQueryReply {
        pub header: Header,
        pub depth: Be32,
        /// Entries that the host has not consumed.
        pub pending: Be32,
        pub vector: Be32,
        pub moderation_count: Be32,
        pub moderation_usecs: Be32,
        /// Non-zero after an overflow.
        pub failed: Be32,
    }

    /// Resizes a CQ, sets its moderation, or both. Each number may be [`KEEP`].
    ///
    /// To resize, the host stops polling and arming, and prepares the new ring's consumer and
    /// arming words. The adapter copies the waiting entries to the same indices there, or fails
    /// with CQ_DEPTH_TOO_SMALL.
    pub struct CqModify {
        pub header: Header,
        pub rnic_handle: Be32,
        pub cq_handle: Be32,
        pub new_depth: Be32,
        pub new_msg_pool: Be64,
        pub ring_stag: Be32,
        /// A notification is held until this many completions have been added, if non-zero, or
        /// for `moderation_usecs`, whichever is sooner. Both fit 16 bits.
        pub moderation_count: Be32,
        pub moderation_usecs: Be32,
    }

    pub struct CqDestroy {
        pub header: Header,
        pub rnic_handle: Be32,
        pub cq_handle: Be32,
    }

    pub struct QpCreate {
        pub header: Header,
        pub shared_sq_ht: Be64,
        pub shared_rq_ht: Be64,
        /// Returned in events.
        pub user_context: Be64,
        pub rnic_handle: Be32,
        pub sq_cq_handle: Be32,
        pub rq_cq_handle: Be32,
        pub sq_depth: Be32,
        pub rq_depth: Be32,
        /// Zero for none.
        pub srq_handle: Be32,
        /// If non-zero, QP_RQ_LIMIT_REACHED is raised once when fewer receives than this are left.
        pub srq_limit: Be32,
        pub flags: QpFlags,
        /// For every type of work request.
        pub send_sgl_depth: Be32,
        pub recv_sgl_depth: Be32,
        /// The same as `send_sgl_depth`.
        pub rdma_write_sgl_depth: Be32,
        pub ord: Be32,
        pub ird: Be32,
        pub pd_id: Be32,
        /// Returned in completion entries.
        pub completion_context: Be64,
        pub ring_stag: Be32,
        /// The context whose hints may name the QP.
        pub context_handle: Be32,
        pub max_inline: Be32,
        pub qp_type: QpType,
        /// With [`Features::REPORTS`], who creates it. Zero for the kernel.
        pub process: Process,
    }

    pub struct QpCreateReply {
        pub header: Header,
        pub sq_depth: Be32,
        pub rq_depth: Be32,
        pub send_sgl_depth: Be32,
        pub recv_sgl_depth: Be32,
        pub rdma_write_sgl_depth: Be32,
        pub ord: Be32,
        pub ird: Be32,
        pub sq: QueuePlace,
        pub rq: QueuePlace,
        /// Also the QP's number, from 2 to `MAX_QPS + 1`. The GSI QP has 1.
        pub qp_handle: Be32,
    }

    pub struct QueuePlace {
        pub msg_size: Be32,
        /// The queue's hint.
        pub mq_index: Be32,
        /// The ring's offset in its region.
        pub mq_start: Be32,
    }

    pub struct QpQuery {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
    }

    pub struct QpQueryReply {
        pub header: Header,
        pub user_context: Be64,
        pub rnic_handle: Be32,
        pub sq_depth: Be32,
        pub rq_depth: Be32,
        pub send_sgl_depth: Be32,
        pub rdma_write_sgl_depth: Be32,
        pub recv_sgl_depth: Be32,
        pub ord: Be32,
        pub ird: Be32,
        /// A [`QpState`].
        pub qp_state: Be16,
        /// [`QpFlags`].
        pub flags: Be16,
        pub qp_id: Be32,
        pub local_addr: [u8; 4],
        pub remote_addr: [u8; 4],
        pub local_port: Be16,
        pub remote_port: Be16,
        pub terminate_msg_length: Be32,
        /// The payload of the Terminate message sent or received, as RFC 5040 has it.
        pub data: [u8; 72],
        pub extension: Connection,
    }

    /// Changes an iWARP QP. Each number may be [`KEEP`], as in [`QpModify::unchanged`].
    ///
    /// - To IDLE, from any state: aborts, and discards posted work without completing it.
    /// - To CLOSING: from RTS, an orderly close that ends in an event within a bounded time; from
    ///   IDLE and CONNECTING, the same as ERROR; otherwise nothing.
    /// - To TERMINATE, from RTS: sends a Terminate message, then the same as ERROR.
    /// - To ERROR, from any state: aborts. Work posted before or after is flushed.
    pub struct QpModify {
        pub header: Header,
        pub stream_msg: Be64,
        pub stream_msg_length: Be32,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        pub next_qp_state: QpState,
        pub ord: Be32,
        pub ird: Be32,
        pub sq_depth: Be32,
        pub rq_depth: Be32,
        pub llp_ep_handle: Be32,
        /// [`QpFlags`]. ZERO_STAG stays as it was created.
        pub flags: Be32,
        /// This and the next three are for paired QPs, and mean what they do in InfiniBand.
        pub timeout: Be32,
        pub retry_count: Be32,
        pub rnr_retry: Be32,
        pub min_rnr_timer: Be32,
    }

    pub struct QpModifyReply {
        pub header: Header,
        pub ord: Be32,
        pub ird: Be32,
        pub sq_depth: Be32,
        pub rq_depth: Be32,
        pub sq: QueuePlace,
        pub rq: QueuePlace,
        /// The state after the change.
        pub qp_state: QpState,
    }

    /// Destroys a QP in any state, and aborts its connection. Work is not flushed, except a receive
    /// that it has taken from an SRQ.
    pub struct QpDestroy {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
    }

    pub struct SrqCreate {
        pub header: Header,
        pub shared_ht: Be64,
        pub user_context: Be64,
        pub rnic_handle: Be32,
        pub srq_depth: Be32,
        /// If non-zero, SRQ_LIMIT_REACHED is raised when a message leaves fewer receives than
        /// this, and the limit goes back to zero.
        pub srq_limit: Be32,
        pub sgl_depth: Be32,
        /// The keys in its receives are checked against this PD.
        pub pd_id: Be32,
        pub ring_stag: Be32,
        pub context_handle: Be32,
        /// If non-zero, it is an XRC SRQ, whose receives complete to this CQ. Its handle is then
        /// its number on the wire, and its PD also serves the remote keys of requests that name it.
        pub cq_handle: Be32,
        /// The PD of the XRC targets that may use it.
        pub xrc_domain: Be32,
        /// Returned in its completion entries.
        pub completion_context: Be64,
    }

    pub struct SrqCreateReply {
        pub header: Header,
        pub srq_depth: Be32,
        pub sgl_depth: Be32,
        pub place: QueuePlace,
        pub srq_handle: Be32,
    }

    pub struct SrqQuery {
        pub header: Header,
        pub rnic_handle: Be32,
        pub srq_handle: Be32,
    }

    pub struct SrqQueryReply {
        pub header: Header,
        pub srq_depth: Be32,
        pub sgl_depth: Be32,
        pub srq_limit: Be32,
        /// Receives that no message has taken.
        pub pending: Be32,
    }

    /// Sets an SRQ's limit, moves it to a deeper ring, or both. Each number may be [`KEEP`].
    ///
    /// For a move, the host stops posting and copies its entries to the same indices first.
    pub struct SrqModify {
        pub header: Header,
        pub rnic_handle: Be32,
        pub srq_handle: Be32,
        pub srq_limit: Be32,
        pub srq_depth: Be32,
        pub ring_stag: Be32,
    }

    pub struct SrqDestroy {
        pub header: Header,
        pub rnic_handle: Be32,
        pub srq_handle: Be32,
    }
}

impl QpModify {
    /// The request that changes nothing.
    pub fn unchanged(rnic_handle: Be32, qp_handle: Be32) -> Self {
        Self {
            rnic_handle,
            qp_handle,
            next_qp_state: QpState::KEEP,
            ord: KEEP,
            ird: KEEP,
            sq_depth: KEEP,
            rq_depth: KEEP,
            flags: KEEP,
            timeout: KEEP,
            retry_count: KEEP,
            rnr_retry: KEEP,
            min_rnr_timer: KEEP,
            ..Self::default()
        }
    }
}
