// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles.

use super::{sys::*, Buffer, Device, Object, Pd, Result};
use std::{net::IpAddr, rc::Rc};

/// The bytes of network header with which a received datagram starts.
pub const GRH: usize = 40;

/// The QP number of every multicast datagram.
pub const MULTICAST_QP: u32 = 0xff_ffff;

/// An IPv6 address, or an IPv4 address as `::ffff:a.b.c.d`.
pub type Gid = [u8; 16];

pub fn gid_of(address: IpAddr) -> Gid {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

/// The way to `gid`, from this node's address of the same family.
pub fn path_to(gid: Gid) -> ibv_ah_attr {
    let mut path = ibv_ah_attr {
        is_global: 1,
        port_num: 1,
        ..Default::default()
    };
    path.grh.hop_limit = 1;
    path.grh.dgid.raw = gid;
    if Device::is_roce() {
        let ipv6 = IpAddr::from(gid).to_canonical().is_ipv6();
        let index = Device::get().gid_index(Device::address(ipv6));
        path.grh.sgid_index = index.expect("the node's address is a GID");
    }
    path
}

#[derive(Clone)]
pub struct Ah(pub(super) Rc<Object<ibv_ah>>);

impl Ah {
    pub fn new(pd: &Pd, mut path: ibv_ah_attr) -> Result<Self> {
        // SAFETY: The PD is the handle's parent.
        unsafe {
            let raw = ibv_create_ah(pd.0.raw, &mut path);
            Object::adopt(raw, ibv_destroy_ah, vec![pd.0.clone()]).map(Self)
        }
    }

    /// The way back to the sender of a datagram that was received at the start of `buffer`.
    pub fn for_reply(pd: &Pd, buffer: &Buffer) -> Result<Self> {
        let mut wc = ibv_wc {
            wc_flags: IBV_WC_GRH,
            ..Default::default()
        };
        // SAFETY: The PD is the handle's parent. A buffer has a page, which any bytes make a GRH.
        unsafe {
            let raw = ibv_create_ah_from_wc(pd.0.raw, &mut wc, buffer.address(0) as _, 1);
            Object::adopt(raw, ibv_destroy_ah, vec![pd.0.clone()]).map(Self)
        }
    }
}

/// Where a datagram goes.
#[derive(Clone)]
pub struct Destination {
    pub ah: Ah,
    pub qp: u32,
    pub qkey: u32,
}

impl Destination {
    /// # Safety
    ///
    /// `qp` is between `ibv_wr_start` and the batch's end.
    pub(super) unsafe fn set(&self, qp: *mut ibv_qp_ex) {
        // SAFETY: By this function's contract, and the handle is valid.
        unsafe { ibv_wr_set_ud_addr(qp, self.ah.0.raw, self.qp, self.qkey) };
    }
}
