// SPDX-License-Identifier: GPL-2.0

//! The RoCE v2 personality: its port, the GID table, address handles, multicast and XRC domains.

mod port;

pub(super) use self::port::Port;

use super::Device;
use crate::{
    mm::Pd,
    qp::{encode_path, Qp, Roce},
    sys::rdma::{
        roce::{self, Source},
        Driver as _, Gid, Path, Udata,
    },
    wr::{
        cmd::{GidAdd, GidDelete, NO_VLAN},
        limits::MAX_GIDS,
        regs::Features,
        uabi::AhResponse,
    },
};
use kernel::prelude::*;

impl roce::Driver for Device<Port> {
    const GIDS: u8 = MAX_GIDS as u8;

    fn add_gid(&self, index: u16, source: &Source) -> Result {
        let request = GidAdd {
            rnic_handle: self.adapter.rnic(),
            index: u32::from(index).into(),
            gid: source.gid,
            mac: source.mac,
            vlan: source.vlan.map_or(NO_VLAN, Into::into),
            ..Default::default()
        };
        self.adapter.send(&request).map(drop)
    }

    /// An adapter that kept the entry would go on answering for an address that has gone.
    fn delete_gid(&self, index: u16) {
        self.adapter.send_or_halt(&GidDelete {
            rnic_handle: self.adapter.rnic(),
            index: u32::from(index).into(),
            ..Default::default()
        });
    }

    fn export_ah(&self, path: &Path, user: &Udata<'_>) -> Result {
        user.respond(&AhResponse {
            path: encode_path(path),
        })
    }

    fn create_xrcd(&self) -> Result<Pd> {
        if !self.adapter.features().contains(Features::XRC) {
            return Err(EOPNOTSUPP);
        }
        self.create_pd(None).inspect(Pd::mark_resident)
    }

    fn attach(&self, qp: &Qp<Roce>, group: Gid) -> Result {
        qp.attach(group)
    }

    fn detach(&self, qp: &Qp<Roce>, group: Gid) -> Result {
        qp.detach(group)
    }
}
