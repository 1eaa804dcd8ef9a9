// SPDX-License-Identifier: GPL-2.0

//! What the adapter is told about a QP only so that it can explain failures and misuse.

use super::{roce::encode_state, Protocol, Qp};
use crate::{
    sys::{
        rdma::{Attributes, State},
        task::process_name,
    },
    wr::{
        cmd::{Given, Process, QpReport},
        regs::Features,
    },
};
use kernel::prelude::*;

pub(super) fn current_process() -> Process {
    Process {
        pid: (current!().tgid() as u32).into(),
        name: process_name(),
    }
}

impl<P: Protocol> Qp<P> {
    /// Follows a call of `modify_qp` on a QP that its consumer had left in the state `from`.
    pub(super) fn report(&self, from: State, change: &Attributes, refused: bool) {
        let wanted = Features::CHECKS | Features::REPORTS.when(refused);
        if !self.adapter.features().intersects(wanted) {
            return;
        }
        // The call's outcome stands, whatever becomes of this.
        let _ = self.adapter.send(&QpReport {
            rnic_handle: self.adapter.rnic(),
            qp_handle: self.number.into(),
            given: Given::new(change.mask()),
            refused: u32::from(refused).into(),
            from: encode_state(from),
            to: encode_state(change.state.unwrap_or(from)),
            path_mtu: change.mtu.unwrap_or(0).into(),
            rq_psn: change.receive_psn.unwrap_or(0).into(),
            sq_psn: change.send_psn.unwrap_or(0).into(),
            ..Default::default()
        });
    }
}
