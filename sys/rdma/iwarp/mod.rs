// SPDX-License-Identifier: GPL-2.0

//! iWARP: what a device of this transport adds, which is its side of `iw_cm`.
//!
//! A driver names [`Iwarp`] as its transport and implements [`Driver`]. A connection goes from
//! [`Outgoing`] through [`Connecting`], or from [`ListenId::request`] through [`Incoming`], to
//! [`Established`]. Keep the latest of these with the QP, and drop it when the connection ends.
//!
//! On iWARP the QP state [`Drain`](super::State::Drain) is an orderly close, and
//! [`SendError`](super::State::SendError) a Terminate message.

mod cm;
mod stand_in;

pub(crate) use self::cm::{Connecting, Established, Incoming, ListenId, Outgoing, Terms};

use self::stand_in::StandIns;
use super::{context::Owner, device::driver, Gid, Service, Transport};
use crate::sys::{c, netdev::NetDevice};
use kernel::{prelude::*, sync::Arc};

/// An iWARP device.
pub(crate) trait Driver: super::Driver<Transport = Iwarp<Self>> {
    /// Holds a [`ListenId`]. It is dropped when the consumer stops listening.
    type Listener: Send;

    /// The port's one GID, which must not be zero.
    fn gid(&self) -> Gid;
    /// Starts to connect. The result counts only if [`Outgoing::start`] was not called.
    fn connect(&self, qp: &Self::Qp, attempt: Outgoing<'_>) -> Result;
    /// Accepts a request. The result counts only if [`Incoming::establish`] was not called, and
    /// [`Self::reject`] then follows.
    fn accept(&self, qp: &Self::Qp, attempt: Incoming<'_>) -> Result;
    /// Rejects the request that [`ListenId::request`] announced as `request`.
    fn reject(&self, request: u32, private_data: &[u8]) -> Result;
    /// Starts to listen, with up to `backlog` requests undecided at once.
    fn listen(&self, id: ListenId, backlog: u32) -> Result<Self::Listener>;
}

/// The iWARP part of a device.
pub(crate) struct Iwarp<T: super::Driver> {
    stand_ins: Pin<KBox<StandIns<T::Qp>>>,
    /// The scope of a link-local address.
    interface_index: u32,
}

// SAFETY: The operations that `prepare` sets are written for a device of `T`.
unsafe impl<T: Driver> Transport<T> for Iwarp<T> {
    const NODE_TYPE: u8 = c::RDMA_NODE_RNIC as u8;
    const PORT: c::ib_port_immutable = c::ib_port_immutable {
        pkey_tbl_len: 0,
        gid_tbl_len: 1,
        core_cap_flags: c::RDMA_CORE_PORT_IWARP,
        max_mad_size: 0,
    };
    const PATH_TYPE: c::rdma_ah_attr_type = c::RDMA_AH_ATTR_TYPE_UNDEFINED;
    const SERVICES: &'static [Service] = &[Service::Reliable];

    fn new(netdev: &NetDevice) -> Result<Self> {
        Ok(Self {
            stand_ins: KBox::pin_init(StandIns::new(), GFP_KERNEL)?,
            interface_index: netdev.index(),
        })
    }

    fn prepare(device: &mut c::ib_device, ops: &mut c::ib_device_ops, netdev: &NetDevice) {
        device.iw_driver_flags = c::IW_F_NO_PORT_MAP;
        netdev.copy_name(&mut device.iw_ifname);
        ops.query_gid = Some(query_gid::<T>);
        cm::install::<T>(ops);
        stand_in::install::<T>(ops);
    }

    fn add_qp(&self, device: *mut c::ib_device, qp: &Arc<T::Qp>, owner: Option<Owner>) -> Result {
        self.stand_ins.add(device, qp, owner)
    }

    fn remove_qp(&self, qp: &T::Qp) {
        self.stand_ins.remove(qp);
    }
}

unsafe extern "C" fn query_gid<T: Driver>(
    device: *mut c::ib_device,
    _: u32,
    _: c_int,
    gid: *mut c::ib_gid,
) -> c_int {
    // SAFETY: The core passes this driver's device.
    let raw = unsafe { driver::<T>(device) }.gid();
    // SAFETY: The core passes room for the result.
    unsafe { gid.write(c::ib_gid { raw }) };
    0
}
