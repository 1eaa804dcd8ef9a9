// SPDX-License-Identifier: GPL-2.0

//! RoCE's routes and address handles.

use super::{c, Domain, Id};
use core::{marker::PhantomData, net::IpAddr, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::new_spinlock_irq,
};
use pin_init::stack_pin_init;

/// Every field of an address vector that RoCE uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Route {
    pub(crate) gid: [u8; 16],
    pub(crate) mac: [u8; 6],
    pub(crate) gid_index: u8,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
    pub(crate) sl: u8,
}

impl Route {
    /// The way to `peer` as `rdma_cm` finds it, and the VLAN that it lies on.
    pub(crate) fn to(peer: IpAddr) -> Result<(Self, Option<u16>)> {
        let id = Id::resolve((peer, 1).into())?;
        // SAFETY: The identifier is valid, and nothing changes it once it is resolved.
        let found = unsafe { &(*id.raw()).route.addr.dev_addr };
        let mut vlan = 0;
        // SAFETY: A resolved identifier holds its source GID.
        to_result(unsafe {
            c::rdma_read_gid_l2_fields(found.sgid_attr, &mut vlan, ptr::null_mut())
        })?;
        let route = Self {
            gid: match peer {
                IpAddr::V4(peer) => peer.to_ipv6_mapped().octets(),
                IpAddr::V6(peer) => peer.octets(),
            },
            mac: *found.dst_dev_addr.first_chunk().ok_or(EINVAL)?,
            // SAFETY: As above.
            gid_index: unsafe { (*found.sgid_attr).index }.try_into()?,
            hop_limit: 64,
            traffic_class: 0,
            flow_label: 0,
            sl: 0,
        };
        Ok((route, (vlan != u16::MAX).then_some(vlan)))
    }

    pub(super) fn to_raw(self) -> c::rdma_ah_attr {
        let mut raw = c::rdma_ah_attr {
            grh: c::ib_global_route {
                sgid_attr: ptr::null(),
                dgid: c::ib_gid { raw: self.gid },
                flow_label: self.flow_label,
                sgid_index: self.gid_index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
            },
            sl: self.sl,
            port_num: 1,
            ah_flags: c::IB_AH_GRH as u8,
            type_: c::RDMA_AH_ATTR_TYPE_ROCE,
            ..Default::default()
        };
        raw.__bindgen_anon_1.roce.dmac = self.mac;
        raw
    }
}

/// Runs `f` as `ib_cm` does its address handles. The debug kernel reports it if `f` may sleep.
fn under_spinlock<T>(f: impl FnOnce() -> T) -> T {
    stack_pin_init!(let lock = new_spinlock_irq!(()));
    let _guard = lock.lock();
    f()
}

/// A `struct ib_ah`, made and destroyed under a spinlock.
///
/// # Invariants
///
/// It owns the handle.
pub(crate) struct Ah<'a>(*mut c::ib_ah, PhantomData<&'a Domain<'a>>);

impl<'a> Ah<'a> {
    pub(crate) fn new(domain: &'a Domain<'a>, route: Route) -> Result<Self> {
        let mut vector = route.to_raw();
        // SAFETY: The PD and the vector are valid.
        let raw = under_spinlock(|| unsafe { c::rdma_create_ah(domain.raw(), &mut vector, 0) });
        Ok(Self(from_err_ptr(raw)?, PhantomData))
    }

    pub(super) fn raw(&self) -> *mut c::ib_ah {
        self.0
    }

    pub(crate) fn query(&self) -> Result<Route> {
        let mut raw = Default::default();
        // SAFETY: The arguments are valid.
        to_result(unsafe { c::rdma_query_ah(self.0, &mut raw) })?;
        Ok(Route {
            // SAFETY: Any bits make bytes.
            gid: unsafe { raw.grh.dgid.raw },
            // SAFETY: As above.
            mac: unsafe { raw.__bindgen_anon_1.roce.dmac },
            gid_index: raw.grh.sgid_index,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            flow_label: raw.grh.flow_label,
            sl: raw.sl,
        })
    }
}

impl Drop for Ah<'_> {
    fn drop(&mut self) {
        // SAFETY: The handle is ours.
        under_spinlock(|| unsafe { c::ktest_destroy_ah(self.0) });
    }
}
