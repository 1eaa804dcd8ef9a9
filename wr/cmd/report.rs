// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an adapter with [`Features::REPORTS`] is told, only so that it can explain.

use super::*;

commands! {
    QP_REPORT: QpReport -> Header,
}

flags! {
    /// The attributes that a consumer has given, with the bits of `ibv_qp_attr_mask`.
    pub struct Given(u32) {
        STATE = 0x1,
        CUR_STATE = 0x2,
        EN_SQD_ASYNC_NOTIFY = 0x4,
        ACCESS_FLAGS = 0x8,
        PKEY_INDEX = 0x10,
        PORT = 0x20,
        QKEY = 0x40,
        AV = 0x80,
        PATH_MTU = 0x100,
        TIMEOUT = 0x200,
        RETRY_CNT = 0x400,
        RNR_RETRY = 0x800,
        RQ_PSN = 0x1000,
        MAX_QP_RD_ATOMIC = 0x2000,
        MIN_RNR_TIMER = 0x8000,
        SQ_PSN = 0x1_0000,
        MAX_DEST_RD_ATOMIC = 0x2_0000,
        PATH_MIG_STATE = 0x4_0000,
        DEST_QPN = 0x10_0000,
    }
}

layouts! {
    pub struct Process {
        pub pid: Be32,
        /// Any bytes, up to the first zero.
        pub name: [u8; 16],
    }

    /// Describes a call of `modify_qp`, once it is over. It changes nothing.
    pub struct QpReport {
        pub header: Header,
        pub rnic_handle: Be32,
        pub qp_handle: Be32,
        pub given: Given,
        /// Non-zero if the call has failed.
        pub refused: Be32,
        /// The states before the call and asked for, as on RoCE. They are the same without a move.
        pub from: QpState,
        pub to: QpState,
        /// These three count if they are given. The MTU is an `ibv_mtu`.
        pub path_mtu: Be32,
        pub rq_psn: Be32,
        pub sq_psn: Be32,
    }
}
