// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asynchronous events.
//!
//! When the adapter itself moves a QP to ERROR, it posts one event that names the cause and has
//! ERROR as its `qp_state`; a failed ACTIVE_CONNECT_RESULTS has IDLE. A move that the host asks
//! for is reported by the reply alone. No event is lost: a full ring only delays them.
//!
//! A RoCE QP posts none for a failure that the completion of its own send reports.

use super::{
    address::{Address, PrivateData},
    codes::{QpState, Resource},
    Be16, Be32, Be64, Header,
};

layouts! {
    /// Any event. `header.context` is the `user_context` given to RNIC_OPEN.
    pub struct Event {
        pub header: Header,
        /// Given when the object was created.
        pub user_context: Be64,
        pub resource_type: Resource,
        /// The object's handle.
        pub resource: Be32,
        pub qp_state: QpState,
    }

    /// ACTIVE_CONNECT_RESULTS: the outcome of QP_CONNECT or EP_CONNECT. A rejection has private
    /// data too.
    pub struct ConnectResults {
        pub event: Event,
        pub laddr: [u8; 4],
        pub raddr: [u8; 4],
        pub lport: Be16,
        pub rport: Be16,
        pub private_data: PrivateData,
        /// The read depths are those now in force for this QP.
        pub extension: Connection,
    }

    /// CONNECTION_REQUEST, for a listener. A request that gets neither CR_ACCEPT nor CR_REJECT
    /// expires. It outlives its listener until then.
    pub struct ConnectionRequest {
        pub event: Event,
        pub cr_handle: Be32,
        pub laddr: [u8; 4],
        pub raddr: [u8; 4],
        pub lport: Be16,
        pub rport: Be16,
        pub private_data: PrivateData,
        /// The read depths are the peer's, or the greatest possible if it stated none.
        pub extension: Connection,
    }

    /// PAGE_FAULT. A region raises the next only after PAGE_FAULT_RESUME.
    pub struct PageFault {
        pub event: Event,
        /// Non-zero if the pages are to be written.
        pub write: Be32,
        /// A QP waits for this page. It is going to need the others, but can go on without them.
        pub first_page: Be64,
        pub pages: Be32,
        pub reserved: Be32,
    }

    /// The two ends of a connection and their read depths.
    pub struct Connection {
        pub local: Address,
        pub remote: Address,
        pub ird: Be32,
        pub ord: Be32,
    }
}
