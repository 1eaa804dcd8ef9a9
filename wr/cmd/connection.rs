// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs about endpoints and connections.
//!
//! A listen on a wildcard covers the adapter's addresses as they come and go. A listen on a
//! loopback address succeeds and never matches.

use super::*;

commands! {
    QP_CONNECT: QpConnect -> Header,
    QP_PAIR: QpPair -> Header,
    EP_LISTEN_CREATE: EpListenCreate -> EpListenCreateReply,
    EP_LISTEN_DESTROY: EpListenDestroy -> Header,
    CR_ACCEPT: CrAccept -> CrAcceptReply,
    CR_REJECT: CrReject -> Header,
    EP_CREATE: EpCreate -> EpCreateReply,
    EP_GETOPT: EpGetOpt -> EpGetOptReply,
    EP_SETOPT: EpSetOpt -> Header,
    EP_DESTROY: EpDestroy -> Header,
    EP_BIND: EpBind -> Header,
    EP_CONNECT: EpConnect -> Header,
    EP_LISTEN: EpListen -> Header,
    EP_SHUTDOWN: EpShutdown -> Header,
    EP_QUERY: EpQuery -> EpQueryReply,
}

layouts! {
    /// Connects an IDLE QP. The reply refuses only a malformed request or a wrong state. After a
    /// good one, ACTIVE_CONNECT_RESULTS follows within a bounded time, unless the host aborts.
    pub struct QpConnect {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        pub remote_addr: [u8; 4],
        pub remote_port: Be16,
        pub pad: Be16,
        pub private_data: PrivateData,
        pub extension: ConnectExtension,
    }

    pub struct ConnectExtension {
        /// The adapter chooses a local address or port that is left out. Without the extension,
        /// the QP keeps its read depths.
        pub connection: Connection,
        pub tos: Be32,
    }

    /// Connects an IDLE QP to the one QP that is paired with it in turn, without listeners or
    /// connection events. The QP is CONNECTING, and holds its sends, until the two have met.
    ///
    /// A `remote` that is the adapter's own, or has no address, means this adapter. Losing the peer
    /// is no error until there is work for it, which then fails with RETRY_EXCEEDED.
    pub struct QpPair {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        pub remote_qp: Be32,
        pub local: Address,
        pub remote: Address,
    }

    /// EP_CREATE, EP_SETOPT, EP_BIND and EP_LISTEN in one.
    pub struct EpListenCreate {
        pub header: Header,
        pub user_context: Be64,
        pub rnic_handle: Be32,
        pub local_addr: [u8; 4],
        pub local_port: Be16,
        pub pad: Be16,
        /// The most undecided requests.
        pub backlog: Be32,
        /// If given, it stands for `local_addr` and `local_port`.
        pub local: Address,
        pub tos: Be32,
        pub v6_only: Be32,
    }

    pub struct EpListenCreateReply {
        pub header: Header,
        pub ep_handle: Be32,
        pub local_port: Be16,
        pub pad: Be16,
    }

    pub struct EpListenDestroy {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
    }

    /// Gives a requested connection to an IDLE QP. A good reply means RTS. After a bad one the
    /// request is still there, if it was.
    pub struct CrAccept {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        /// The event's `cr_handle`.
        pub ep_handle: Be32,
        pub private_data: PrivateData,
        /// Without it, the QP keeps its read depths. ORD is lowered to the peer's IRD.
        pub extension: ReadDepths,
    }

    pub struct ReadDepths {
        pub ird: Be32,
        pub ord: Be32,
    }

    pub struct CrAcceptReply {
        pub header: Header,
        /// As now in force.
        pub depths: ReadDepths,
    }

    pub struct CrReject {
        pub header: Header,
        pub rnic_handle: Be32,
        /// The event's `cr_handle`.
        pub ep_handle: Be32,
        pub private_data: PrivateData,
    }

    /// Creates an endpoint with no address.
    pub struct EpCreate {
        pub header: Header,
        /// Returned in CONNECTION_REQUEST.
        pub user_context: Be64,
        pub rnic_handle: Be32,
    }

    pub struct EpCreateReply {
        pub header: Header,
        pub ep_handle: Be32,
    }

    pub struct EpGetOpt {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
        pub option: EpOption,
    }

    pub struct EpGetOptReply {
        pub header: Header,
        pub value: Be32,
    }

    pub struct EpSetOpt {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
        pub option: EpOption,
        pub value: Be32,
    }

    /// Destroys an endpoint. A connection that it made stays with its QP.
    pub struct EpDestroy {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
    }

    /// Gives an endpoint its local address. For port 0 the adapter chooses one.
    pub struct EpBind {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
        pub local: Address,
    }

    /// QP_CONNECT from this endpoint's address and with its options.
    pub struct EpConnect {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
        pub qp_handle: Be32,
        pub remote: Address,
        pub private_data: PrivateData,
    }

    pub struct EpListen {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
        pub backlog: Be32,
    }

    /// Stops an endpoint's listening, or closes its connection in order.
    pub struct EpShutdown {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
    }

    /// Asks for the addresses of an endpoint or of an undecided request.
    pub struct EpQuery {
        pub header: Header,
        pub rnic_handle: Be32,
        pub ep_handle: Be32,
    }

    pub struct EpQueryReply {
        pub header: Header,
        pub rnic_handle: Be32,
        pub local_addr: [u8; 4],
        pub remote_addr: [u8; 4],
        pub local_port: Be16,
        pub remote_port: Be16,
        pub local: Address,
        pub remote: Address,
    }
}
