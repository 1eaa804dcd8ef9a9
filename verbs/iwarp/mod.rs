// SPDX-License-Identifier: GPL-2.0

//! The device's side of the iWARP connection manager.

mod listener;

use self::listener::Listener;
use super::Device;
use crate::{
    qp::Qp,
    sys::rdma::iwarp::{self, Incoming, ListenId, Outgoing},
    wr::{address::PrivateData, cmd::CrReject},
};
use kernel::prelude::*;

impl iwarp::Driver for Device {
    type Listener = Listener;

    fn connect(&self, qp: &Qp, attempt: Outgoing<'_>) -> Result {
        // The address may be so new that the supervisor has not seen it yet.
        self.port.synchronize()?;
        qp.connect(attempt)
    }

    fn accept(&self, qp: &Qp, attempt: Incoming<'_>) -> Result {
        qp.accept(attempt)
    }

    fn reject(&self, request: u32, private_data: &[u8]) -> Result {
        let request = CrReject {
            rnic_handle: self.adapter.rnic(),
            ep_handle: request.into(),
            private_data: PrivateData::new(private_data).ok_or(EINVAL)?,
            ..Default::default()
        };
        self.adapter.send(&request).map(drop)
    }

    fn listen(&self, id: ListenId, backlog: u32) -> Result<Listener> {
        self.port.synchronize()?;
        Listener::new(&self.adapter, id, backlog)
    }
}
