// SPDX-License-Identifier: GPL-2.0

//! The way to a peer.

use crate::sys::c;
use kernel::prelude::*;

/// An IPv6 address, or an IPv4 address mapped to one.
pub(crate) type Gid = [u8; 16];

pub(super) fn gid(raw: c::ib_gid) -> Gid {
    // SAFETY: Every member of the union is the same 16 bytes.
    unsafe { raw.raw }
}

/// An address vector with a global route.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub(crate) local: Gid,
    /// The entry of the GID table that `local` is from.
    pub(crate) gid_index: u8,
    pub(crate) remote: Gid,
    /// The next hop's, on RoCE.
    pub(crate) mac: [u8; 6],
    /// Below 2^20.
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    /// Below 16.
    pub(crate) sl: u8,
}

impl Path {
    /// # Safety
    ///
    /// `vector` must be an operation's argument, so that the core holds its source GID.
    pub(super) unsafe fn read(vector: &c::rdma_ah_attr) -> Result<Self> {
        if u32::from(vector.ah_flags) & c::IB_AH_GRH == 0 {
            return Err(EINVAL);
        }
        let route = &vector.grh;
        if route.sgid_attr.is_null() {
            return Err(EINVAL);
        }
        Ok(Self {
            // SAFETY: The caller promises that the entry is held, and this field does not change.
            local: gid(unsafe { (*route.sgid_attr).gid }),
            gid_index: route.sgid_index,
            remote: gid(route.dgid),
            mac: match vector.type_ {
                // SAFETY: The type says which member of the union is set.
                c::RDMA_AH_ATTR_TYPE_ROCE => unsafe { vector.__bindgen_anon_1.roce.dmac },
                _ => [0; 6],
            },
            // The core checks neither, and UCX gives a label of all ones.
            flow_label: route.flow_label & 0xf_ffff,
            sl: vector.sl & 0xf,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        })
    }

    /// The answer to a query, which holds no source GID.
    pub(super) fn to_raw(self, type_: c::rdma_ah_attr_type) -> c::rdma_ah_attr {
        let mut raw = c::rdma_ah_attr {
            grh: c::ib_global_route {
                sgid_attr: core::ptr::null(),
                dgid: c::ib_gid { raw: self.remote },
                flow_label: self.flow_label,
                sgid_index: self.gid_index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
            },
            sl: self.sl,
            port_num: 1,
            ah_flags: c::IB_AH_GRH as u8,
            type_,
            ..Default::default()
        };
        raw.__bindgen_anon_1.roce = c::roce_ah_attr { dmac: self.mac };
        raw
    }
}
