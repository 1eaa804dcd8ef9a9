// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moving a QP through the states of InfiniBand.

use super::{Endpoint, Outcome, Setup};
use crate::verbs::{sys::*, *};

/// What `ibv_modify_qp` is told of a peer, and how long to keep trying.
#[derive(Clone, Copy)]
pub struct Pairing {
    pub gid: [u8; 16],
    pub qp: u32,
    /// What the peer may do.
    pub rights: u32,
    pub read_depth: u8,
    pub timeout: u8,
    pub retry_count: u8,
    /// 7 means for ever.
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
}

impl Pairing {
    /// Every right, a long timeout and the most retries.
    pub fn new(gid: [u8; 16], qp: u32) -> Self {
        Self {
            gid,
            qp,
            rights: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
            read_depth: 4,
            timeout: 20,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
        }
    }
}

impl Endpoint {
    /// An endpoint whose QP is its own peer.
    pub fn looped(setup: &Setup) -> Outcome<Self> {
        let end = Self::new(setup, None)?;
        end.qp.initialise()?;
        end.qp
            .pair(Pairing::new(Device::get().gid()?, end.qp.number))?;
        Ok(end)
    }
}

impl Qp {
    /// Moves a QP that rdma_cm does not own to INIT.
    pub fn initialise(&self) -> Result {
        let attributes = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            port_num: 1,
            ..Default::default()
        };
        let mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        self.modify(mask, attributes)
    }

    /// Moves the QP from INIT to RTR, as a program written for InfiniBand does.
    pub fn pair_to_receive(&self, pairing: Pairing) -> Result {
        let mut attributes = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            qp_access_flags: pairing.rights,
            path_mtu: IBV_MTU_1024,
            dest_qp_num: pairing.qp,
            max_dest_rd_atomic: pairing.read_depth,
            min_rnr_timer: pairing.min_rnr_timer,
            ..Default::default()
        };
        attributes.ah_attr.is_global = 1;
        attributes.ah_attr.port_num = 1;
        attributes.ah_attr.grh.hop_limit = 1;
        attributes.ah_attr.grh.dgid.raw = pairing.gid;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let limits = IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.modify(IBV_QP_STATE | path | limits, attributes)
    }

    /// Moves the QP from INIT through RTR to RTS.
    pub fn pair(&self, pairing: Pairing) -> Result {
        self.pair_to_receive(pairing)?;
        let attributes = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            timeout: pairing.timeout,
            retry_cnt: pairing.retry_count,
            rnr_retry: pairing.rnr_retry,
            max_rd_atomic: pairing.read_depth,
            ..Default::default()
        };
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries;
        self.modify(mask, attributes)
    }
}
