// SPDX-License-Identifier: GPL-2.0

//! RoCE v2: what a device of this transport adds, which is a GID table, address handles,
//! multicast and XRC domains.
//!
//! A driver names [`Roce`] as its transport and implements [`Driver`]. It has no part in making
//! connections: `ib_cm` sends datagrams through QP1, which the core creates during registration.
//! The driver raises all port events itself, those for the interface's link too.

use super::{
    ah, context::Owner, device::driver, object::errno, path::gid, qp, xrcd, Gid, Path, QpOps as _,
    Service, Transport, Udata,
};
use crate::sys::{c, netdev::NetDevice};
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_mutex, Arc, Mutex},
};

/// The one P_Key: full membership of the default partition.
const PKEY: u16 = 0xffff;

/// The size of a management datagram.
const MAD_SIZE: u32 = 256;

/// An entry of the GID table: an address of the interface, or of one above it in any namespace.
pub(crate) struct Source {
    pub(crate) gid: Gid,
    pub(crate) mac: [u8; 6],
    pub(crate) vlan: Option<u16>,
}

/// The most payload in a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mtu(c::ib_mtu);

impl Mtu {
    pub(crate) const LEAST: Self = Self(c::IB_MTU_256);
    const MOST: Self = Self(c::IB_MTU_4096);

    /// Checks an `ib_mtu`.
    pub(crate) fn new(raw: u32) -> Option<Self> {
        (Self::LEAST.0..=Self::MOST.0)
            .contains(&raw)
            .then_some(Self(raw))
    }

    /// The largest that fits the frames of `netdev`, if any does.
    pub(crate) fn of(netdev: &NetDevice) -> Option<Self> {
        // SAFETY: The interface is held.
        Self::new(unsafe { c::rnic_netdev_roce_mtu(netdev.as_raw()) })
    }

    pub(crate) fn bytes(self) -> u32 {
        128 << self.0
    }

    /// Fills in what RoCE adds to the attributes of a port that has this MTU.
    pub(crate) fn describe_port(self, attributes: &mut c::ib_port_attr) {
        (attributes.active_mtu, attributes.max_mtu) = (self.0, Self::MOST.0);
        attributes.set_ip_gids(1);
    }
}

/// A RoCE v2 device.
pub(crate) trait Driver: super::Driver<Transport = Roce<Self>> {
    /// The length of the GID table.
    const GIDS: u8;

    /// Fills an entry. This and the next may run under RTNL, and during (un)registration.
    fn add_gid(&self, index: u16, source: &Source) -> Result;
    /// Empties an entry, which QPs and address handles may still name.
    fn delete_gid(&self, index: u16);
    /// Tells a process's provider what it needs of a new address handle.
    fn export_ah(&self, path: &Path, user: &Udata<'_>) -> Result;
    /// An XRC domain belongs to no context, as processes share it.
    fn create_xrcd(&self) -> Result<Self::Pd>;
    /// Attaches a datagram QP to a multicast group. Each call has a [`Self::detach`] of its own.
    fn attach(&self, qp: &Self::Qp, group: Gid) -> Result;
    /// This must not fail for a QP that is attached, or the core will never destroy that QP.
    fn detach(&self, qp: &Self::Qp, group: Gid) -> Result;
}

/// The RoCE part of a device.
pub(crate) struct Roce<T> {
    pub(super) handles: ah::Counts,
    /// The numbers of the QPs, by which the core tracks them.
    numbers: Pin<KBox<Mutex<RBTree<u32, ()>>>>,
    _driver: PhantomData<T>,
}

// SAFETY: The operations that `prepare` sets are written for a device of `T`.
unsafe impl<T: Driver> Transport<T> for Roce<T> {
    const NODE_TYPE: u8 = c::RDMA_NODE_IB_CA as u8;
    const PORT: c::ib_port_immutable = c::ib_port_immutable {
        pkey_tbl_len: 1,
        gid_tbl_len: T::GIDS as c_int,
        core_cap_flags: c::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
        max_mad_size: MAD_SIZE,
    };
    const PATH_TYPE: c::rdma_ah_attr_type = c::RDMA_AH_ATTR_TYPE_ROCE;
    const SERVICES: &'static [Service] = &[
        Service::Reliable,
        Service::Unreliable,
        Service::Datagram,
        Service::General,
        Service::XrcInitiator,
        Service::XrcTarget,
    ];

    fn new(_: &NetDevice) -> Result<Self> {
        Ok(Self {
            handles: ah::Counts::new(),
            numbers: KBox::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            _driver: PhantomData,
        })
    }

    fn prepare(_: &mut c::ib_device, ops: &mut c::ib_device_ops, _: &NetDevice) {
        ops.get_link_layer = Some(get_link_layer);
        ops.query_pkey = Some(query_pkey);
        ops.report_port_event = Some(report_port_event);
        ops.add_gid = Some(add_gid::<T>);
        ops.del_gid = Some(del_gid::<T>);
        ops.attach_mcast = Some(attach_mcast::<T>);
        ops.detach_mcast = Some(detach_mcast::<T>);
        ah::install::<T>(ops);
        xrcd::install::<T>(ops);
    }

    /// Without QP1 there is no connection manager.
    fn is_served(&self) -> bool {
        self.numbers.lock().get(&1).is_some()
    }

    fn add_qp(&self, _: *mut c::ib_device, qp: &Arc<T::Qp>, _: Option<Owner>) -> Result {
        let node = RBTreeNode::new(qp.number(), (), GFP_KERNEL)?;
        let same_number = self.numbers.lock().insert(node);
        same_number.map_or(Ok(()), |_| Err(EIO))
    }

    fn remove_qp(&self, qp: &T::Qp) {
        self.numbers.lock().remove(&qp.number());
    }
}

extern "C" fn get_link_layer(_: *mut c::ib_device, _: u32) -> c::rdma_link_layer {
    c::IB_LINK_LAYER_ETHERNET
}

unsafe extern "C" fn query_pkey(_: *mut c::ib_device, _: u32, index: u16, pkey: *mut u16) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: The core passes room for the result.
    unsafe { pkey.write(PKEY) };
    0
}

/// Its presence keeps the core from calling a port active just because its interface is.
extern "C" fn report_port_event(_: *mut c::ib_device, _: *mut c::net_device, _: c_ulong) {}

unsafe extern "C" fn add_gid<T: Driver>(
    entry: *const c::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    errno(|| {
        let (mut vlan, mut mac) = (0, [0; 6]);
        // SAFETY: The core passes a valid entry, and both results have room.
        to_result(unsafe { c::rdma_read_gid_l2_fields(entry, &mut vlan, mac.as_mut_ptr()) })?;
        // SAFETY: The entry is valid, and the core has locked its table.
        let entry = unsafe { &*entry };
        let source = Source {
            gid: gid(entry.gid),
            mac,
            vlan: (vlan != u16::MAX).then_some(vlan),
        };
        // SAFETY: The device is this driver's.
        unsafe { driver::<T>(entry.device) }.add_gid(entry.index, &source)
    })
}

unsafe extern "C" fn del_gid<T: Driver>(
    entry: *const c::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes a valid entry, and has locked its table.
    let entry = unsafe { &*entry };
    // SAFETY: The device is this driver's.
    unsafe { driver::<T>(entry.device) }.delete_gid(entry.index);
    0
}

/// Runs a multicast operation.
///
/// # Safety
///
/// `raw` and `group` must be its arguments.
unsafe fn multicast<T: Driver>(
    raw: *mut c::ib_qp,
    group: *mut c::ib_gid,
    operation: fn(&T, &T::Qp, Gid) -> Result,
) -> c_int {
    // SAFETY: The core passes a QP of this driver.
    let device = unsafe { (*raw).device };
    // SAFETY: As above.
    let qp = unsafe { qp::get(raw) };
    // SAFETY: The core passes a valid GID.
    let group = gid(unsafe { *group });
    // SAFETY: The device is this driver's.
    errno(|| operation(unsafe { driver::<T>(device) }, qp, group))
}

unsafe extern "C" fn attach_mcast<T: Driver>(
    qp: *mut c::ib_qp,
    group: *mut c::ib_gid,
    _: u16,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    unsafe { multicast(qp, group, T::attach) }
}

unsafe extern "C" fn detach_mcast<T: Driver>(
    qp: *mut c::ib_qp,
    group: *mut c::ib_gid,
    _: u16,
) -> c_int {
    // SAFETY: These are the operation's arguments.
    unsafe { multicast(qp, group, T::detach) }
}
