// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moving a QP through the states of InfiniBand.

use super::{Endpoint, Outcome, Setup, QKEY};
use crate::verbs::{sys::*, *};

/// What `ibv_modify_qp` is told of a peer, and how long to keep trying.
#[derive(Clone, Copy, Default)]
pub struct Pairing {
    pub path: ibv_ah_attr,
    pub path_mtu: ibv_mtu,
    pub qp: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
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
    pub fn new(gid: Gid, qp: u32) -> Self {
        Self {
            path: path_to(gid),
            path_mtu: IBV_MTU_1024,
            qp,
            send_psn: 0,
            receive_psn: 0,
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
            .pair(Pairing::new(Device::get().gid(setup.ipv6)?, end.qp.number))?;
        Ok(end)
    }
}

/// The arguments of `ibv_modify_qp`.
pub type Modification = (ibv_qp_attr_mask, ibv_qp_attr);

impl Qp {
    /// A QP in INIT, which is where a new one is on iWARP or with an rdma_cm id.
    pub fn in_init(setup: QpSetup) -> Result<Self> {
        let in_reset = Device::is_roce() && setup.id.is_none();
        let qp = Self::new(setup)?;
        if in_reset {
            qp.initialise()?;
        }
        Ok(qp)
    }

    /// Moves the QP through RESET to where it can be moved to ERR: on RoCE, to INIT.
    pub fn reset(&self) -> Result {
        self.move_to(IBV_QPS_RESET)?;
        if Device::is_roce() {
            self.initialise()?;
        }
        Ok(())
    }

    /// The move to INIT, RTR or RTS, with the attributes that InfiniBand requires of this type.
    pub fn step(&self, qp_state: ibv_qp_state, pairing: &Pairing) -> Modification {
        let port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let mask = match (qp_state, self.kind) {
            (IBV_QPS_INIT, IBV_QPT_UD) => port | IBV_QP_QKEY,
            (IBV_QPS_INIT, _) => port | IBV_QP_ACCESS_FLAGS,
            (IBV_QPS_RTR, IBV_QPT_UD) => 0,
            (IBV_QPS_RTR, IBV_QPT_UC | IBV_QPT_XRC_SEND) => path,
            (IBV_QPS_RTR, _) => path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
            (_, IBV_QPT_XRC_RECV) => IBV_QP_SQ_PSN | IBV_QP_TIMEOUT,
            (_, IBV_QPT_RC | IBV_QPT_XRC_SEND) => IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries,
            _ => IBV_QP_SQ_PSN,
        };
        let attributes = ibv_qp_attr {
            qp_state,
            port_num: 1,
            qkey: QKEY,
            qp_access_flags: pairing.rights,
            ah_attr: pairing.path,
            path_mtu: pairing.path_mtu,
            dest_qp_num: pairing.qp,
            rq_psn: pairing.receive_psn,
            sq_psn: pairing.send_psn,
            max_dest_rd_atomic: pairing.read_depth,
            max_rd_atomic: pairing.read_depth,
            min_rnr_timer: pairing.min_rnr_timer,
            timeout: pairing.timeout,
            retry_cnt: pairing.retry_count,
            rnr_retry: pairing.rnr_retry,
            ..Default::default()
        };
        (IBV_QP_STATE | mask, attributes)
    }

    /// Moves a QP that rdma_cm does not own to INIT.
    pub fn initialise(&self) -> Result {
        let (mask, attributes) = self.step(IBV_QPS_INIT, &Pairing::default());
        self.modify(mask, attributes)
    }

    /// Moves the QP from INIT to RTR, as a program written for InfiniBand does.
    pub fn pair_to_receive(&self, pairing: Pairing) -> Result {
        let (mask, attributes) = self.step(IBV_QPS_RTR, &pairing);
        let connected = self.kind != IBV_QPT_UD;
        self.modify(
            mask | if connected { IBV_QP_ACCESS_FLAGS } else { 0 },
            attributes,
        )
    }

    /// Moves the QP from RTR to RTS.
    pub fn pair_to_send(&self, pairing: Pairing) -> Result {
        let (mask, attributes) = self.step(IBV_QPS_RTS, &pairing);
        self.modify(mask, attributes)
    }

    pub fn set_rnr_timer(&self, min_rnr_timer: u8) -> Result {
        let attributes = ibv_qp_attr {
            min_rnr_timer,
            ..Default::default()
        };
        self.modify(IBV_QP_MIN_RNR_TIMER, attributes)
    }

    /// Moves the QP from INIT through RTR to RTS.
    pub fn pair(&self, pairing: Pairing) -> Result {
        self.pair_to_receive(pairing)?;
        self.pair_to_send(pairing)
    }
}
