// SPDX-License-Identifier: GPL-2.0

//! The attributes of a QP.

use super::Access;
use crate::sys::c;
use kernel::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum State {
    Reset = c::IB_QPS_RESET,
    Init = c::IB_QPS_INIT,
    ReadyToReceive = c::IB_QPS_RTR,
    ReadyToSend = c::IB_QPS_RTS,
    Drain = c::IB_QPS_SQD,
    SendError = c::IB_QPS_SQE,
    Error = c::IB_QPS_ERR,
}

impl State {
    fn new(raw: u32) -> Result<Self> {
        use State::*;
        [
            Reset,
            Init,
            ReadyToReceive,
            ReadyToSend,
            Drain,
            SendError,
            Error,
        ]
        .into_iter()
        .find(|&state| state as u32 == raw)
        .ok_or(EINVAL)
    }
}

/// The way to a peer, from an address vector.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub(crate) local: [u8; 16],
    pub(crate) remote: [u8; 16],
}

/// Declares [`Attributes`] with its plain fields, each with its C name and its bit in the mask.
macro_rules! attributes {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $field:ident if $bit:ident,)*) => {
        /// Those attributes of a QP that are being set, or that are known.
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Attributes {
            pub(crate) state: Option<State>,
            pub(crate) access: Option<Access>,
            pub(crate) path: Option<Path>,
            $($(#[$doc])* pub(crate) $name: Option<$type>,)*
        }

        impl Attributes {
            /// Takes over those that `newer` has.
            pub(crate) fn update(&mut self, newer: &Self) {
                self.state = newer.state.or(self.state);
                self.access = newer.access.or(self.access);
                self.path = newer.path.or(self.path);
                $(self.$name = newer.$name.or(self.$name);)*
            }

            /// # Safety
            ///
            /// The fields of `raw` that `mask` names must be valid.
            unsafe fn read_plain(raw: *const c::ib_qp_attr, mask: u32) -> Self {
                Self {
                    // SAFETY: The caller promises it.
                    $($name: (mask & c::$bit != 0).then(|| unsafe { (*raw).$field }),)*
                    ..Self::default()
                }
            }

            fn write_plain(&self, raw: &mut c::ib_qp_attr) {
                $(raw.$field = self.$name.unwrap_or(0);)*
            }
        }
    };
}

attributes! {
    peer: u32 = dest_qp_num if IB_QP_DEST_QPN,
    /// Reads and atomics in flight to the peer.
    initiator_depth: u8 = max_rd_atomic if IB_QP_MAX_QP_RD_ATOMIC,
    /// The same from the peer.
    responder_resources: u8 = max_dest_rd_atomic if IB_QP_MAX_DEST_RD_ATOMIC,
    timeout: u8 = timeout if IB_QP_TIMEOUT,
    retry_count: u8 = retry_cnt if IB_QP_RETRY_CNT,
    rnr_retry: u8 = rnr_retry if IB_QP_RNR_RETRY,
    min_rnr_timer: u8 = min_rnr_timer if IB_QP_MIN_RNR_TIMER,
    mtu: u32 = path_mtu if IB_QP_PATH_MTU,
    send_psn: u32 = sq_psn if IB_QP_SQ_PSN,
    receive_psn: u32 = rq_psn if IB_QP_RQ_PSN,
}

impl Attributes {
    /// # Safety
    ///
    /// The arguments must be those of `modify_qp`. Fields outside the mask may be uninitialised.
    pub(super) unsafe fn read(raw: *const c::ib_qp_attr, mask: u32) -> Result<Self> {
        let refused = c::IB_QP_QKEY | c::IB_QP_ALT_PATH | c::IB_QP_PATH_MIG_STATE | c::IB_QP_CAP;
        if mask & (refused | c::IB_QP_RATE_LIMIT) != 0 || mask >= c::IB_QP_RESERVED1 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The caller promises it.
        let mut this = unsafe { Self::read_plain(raw, mask) };
        if mask & c::IB_QP_STATE != 0 {
            // SAFETY: The field is in the mask.
            this.state = Some(State::new(unsafe { (*raw).qp_state })?);
        }
        if mask & c::IB_QP_ACCESS_FLAGS != 0 {
            // SAFETY: The field is in the mask.
            this.access = Some(Access(unsafe { (*raw).qp_access_flags } as u32));
        }
        if mask & c::IB_QP_AV != 0 {
            // SAFETY: The field is in the mask.
            let vector = unsafe { &(*raw).ah_attr };
            if u32::from(vector.ah_flags) & c::IB_AH_GRH == 0 {
                return Err(EINVAL);
            }
            // SAFETY: The core has resolved and holds the source GID of a global route.
            let source = unsafe { vector.grh.sgid_attr.as_ref() }.ok_or(EINVAL)?;
            // SAFETY: Every member of the union is the same 16 bytes.
            let [local, remote] = [source.gid, vector.grh.dgid].map(|gid| unsafe { gid.raw });
            this.path = Some(Path { local, remote });
        }
        Ok(this)
    }

    /// The result of `query_qp`, with zeros for what is not known.
    pub(super) fn to_raw(self, cap: c::ib_qp_cap) -> c::ib_qp_attr {
        let state = self.state.unwrap_or(State::Reset) as u32;
        let mut raw = c::ib_qp_attr {
            qp_state: state,
            cur_qp_state: state,
            qp_access_flags: self.access.unwrap_or_default().0 as c_int,
            cap,
            port_num: 1,
            ..Default::default()
        };
        self.write_plain(&mut raw);
        if let Some(path) = self.path {
            raw.ah_attr.port_num = 1;
            raw.ah_attr.ah_flags = c::IB_AH_GRH as u8;
            raw.ah_attr.grh.dgid.raw = path.remote;
        }
        raw
    }
}
