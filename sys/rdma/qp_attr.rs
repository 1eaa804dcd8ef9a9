// SPDX-License-Identifier: GPL-2.0

//! The attributes of a QP.

use super::{Access, Path, Service};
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
    pub(crate) const ALL: [Self; 7] = [
        Self::Reset,
        Self::Init,
        Self::ReadyToReceive,
        Self::ReadyToSend,
        Self::Drain,
        Self::SendError,
        Self::Error,
    ];

    fn new(raw: u32) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|&state| state as u32 == raw)
            .ok_or(EINVAL)
    }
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
            /// The state that the consumer believes it is changing.
            pub(crate) assumed_state: Option<State>,
            /// Only in the answer to a query: the state is [`State::Drain`], with sends under way.
            pub(crate) draining: bool,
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

            /// Their bits in `ib_qp_attr_mask`.
            pub(crate) fn mask(&self) -> u32 {
                let bit = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
                bit(self.state.is_some(), c::IB_QP_STATE)
                    | bit(self.access.is_some(), c::IB_QP_ACCESS_FLAGS)
                    | bit(self.path.is_some(), c::IB_QP_AV)
                    | bit(self.assumed_state.is_some(), c::IB_QP_CUR_STATE)
                    $(| bit(self.$name.is_some(), c::$bit))*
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
    /// An `ib_mtu`.
    mtu: u32 = path_mtu if IB_QP_PATH_MTU,
    send_psn: u32 = sq_psn if IB_QP_SQ_PSN,
    receive_psn: u32 = rq_psn if IB_QP_RQ_PSN,
    qkey: u32 = qkey if IB_QP_QKEY,
    pkey_index: u16 = pkey_index if IB_QP_PKEY_INDEX,
    port: u32 = port_num if IB_QP_PORT,
    /// Non-zero for an event at the end of [`State::Drain`].
    notify_drained: u8 = en_sqd_async_notify if IB_QP_EN_SQD_ASYNC_NOTIFY,
    /// Zero for a QP that has no alternate path armed.
    migration: u32 = path_mig_state if IB_QP_PATH_MIG_STATE,
}

impl Attributes {
    /// # Safety
    ///
    /// The arguments must be those of `modify_qp`. Fields outside the mask may be uninitialised.
    pub(super) unsafe fn read(raw: *const c::ib_qp_attr, mask: u32) -> Result<Self> {
        let refused = c::IB_QP_ALT_PATH | c::IB_QP_CAP | c::IB_QP_RATE_LIMIT;
        if mask & refused != 0 || mask >= c::IB_QP_RESERVED1 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The caller promises it.
        let mut this = unsafe { Self::read_plain(raw, mask) };
        if mask & c::IB_QP_STATE != 0 {
            // SAFETY: The field is in the mask.
            this.state = Some(State::new(unsafe { (*raw).qp_state })?);
        }
        if mask & c::IB_QP_CUR_STATE != 0 {
            // SAFETY: The field is in the mask.
            this.assumed_state = Some(State::new(unsafe { (*raw).cur_qp_state })?);
        }
        if mask & c::IB_QP_ACCESS_FLAGS != 0 {
            // SAFETY: The field is in the mask.
            this.access = Some(Access(unsafe { (*raw).qp_access_flags } as u32));
        }
        if mask & c::IB_QP_AV != 0 {
            // SAFETY: The field is in the mask.
            let vector = unsafe { &(*raw).ah_attr };
            // SAFETY: It is the operation's argument.
            this.path = Some(unsafe { Path::read(vector) }?);
        }
        Ok(this)
    }

    /// Whether InfiniBand lets a QP in the state `from` take this change: the move, if there is
    /// one, with all the attributes that it requires and none that it forbids.
    pub(crate) fn is_allowed(&self, from: State, service: Service) -> bool {
        let to = self.state.unwrap_or(from);
        // SAFETY: The states and the type index the core's table, and all are within it.
        unsafe { c::ib_modify_qp_is_ok(from as u32, to as u32, service as u32, self.mask()) }
    }

    /// The result of `query_qp`, with zeros for what is not known.
    pub(super) fn to_raw(
        self,
        cap: c::ib_qp_cap,
        path_type: c::rdma_ah_attr_type,
    ) -> c::ib_qp_attr {
        let state = self.state.unwrap_or(State::Reset) as u32;
        let mut raw = c::ib_qp_attr {
            qp_state: state,
            cur_qp_state: state,
            qp_access_flags: self.access.unwrap_or_default().0 as c_int,
            cap,
            sq_draining: self.draining.into(),
            ..Default::default()
        };
        self.write_plain(&mut raw);
        (raw.port_num, raw.pkey_index) = (1, 0);
        if let Some(path) = self.path {
            raw.ah_attr = path.to_raw(path_type);
        }
        raw
    }
}
