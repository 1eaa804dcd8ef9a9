// SPDX-License-Identifier: GPL-2.0

//! The iWARP personality: its port, and the device's side of the connection manager.

mod listener;
mod port;

pub(super) use self::port::Port;

use self::listener::Listener;
use super::{personality::Personality as _, Device};
use crate::{
    qp::{Iwarp, Qp},
    sys::rdma::{
        iwarp::{self, Incoming, ListenId, Outgoing},
        Gid,
    },
    wr::{address::PrivateData, cmd::CrReject},
};
use kernel::prelude::*;

impl iwarp::Driver for Device<Port> {
    type Listener = Listener;

    fn gid(&self) -> Gid {
        self.port.status().gid
    }

    fn connect(&self, qp: &Qp<Iwarp>, attempt: Outgoing<'_>) -> Result {
        // The address may be so new that the supervisor has not seen it yet.
        self.port.synchronize()?;
        qp.connect(attempt)
    }

    fn accept(&self, qp: &Qp<Iwarp>, attempt: Incoming<'_>) -> Result {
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
