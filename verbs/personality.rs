// SPDX-License-Identifier: GPL-2.0

//! What differs between an iWARP device and a RoCE one.

use super::Device;
use crate::{
    adapter::Adapter,
    qp::Protocol,
    sys::{
        netdev::NetDevice,
        rdma::{abi, DeviceEvent, Transport},
    },
    wr::{cmd::Counter, codes::SetOption},
};
use kernel::{prelude::*, sync::Arc};

/// A device's port, whose type settles all else.
pub(super) trait Personality: Send + Sync + Sized + 'static {
    type Protocol: Protocol;
    type Transport: Transport<Device<Self>>;
    /// What consumers are told about when it changes.
    type Status: Copy + Send;

    const DESCRIPTION: &'static str;
    /// The counters that follow the common ones.
    const COUNTERS: &'static [(Counter, &'static CStr)];

    /// The interface to pair with.
    fn find_interface(adapter: &Adapter) -> Option<NetDevice> {
        NetDevice::find(&adapter.mac())
    }

    /// Adds to the limits and capabilities that every device has.
    fn advertise(_attributes: &mut abi::ib_device_attr) {}

    fn new(adapter: &Arc<Adapter>, netdev: NetDevice) -> Result<Pin<KBox<Self>>>;
    /// Tells the adapter what has changed on the interface.
    fn synchronize(&self) -> Result;
    fn status(&self) -> Self::Status;
    /// Raises the events for a change of status.
    fn announce(old: Self::Status, new: Self::Status, raise: impl Fn(DeviceEvent));
    fn query(&self, attributes: &mut abi::ib_port_attr);
}

/// What the adapter has been told of the interface's link.
#[derive(Default)]
pub(super) struct Link(Option<bool>);

impl Link {
    pub(super) fn set(&mut self, adapter: &Adapter, up: bool) -> Result {
        if self.0 != Some(up) {
            let option = match up {
                true => SetOption::LINK_UP,
                false => SetOption::LINK_DOWN,
            };
            adapter.configure(option, Default::default())?;
            self.0 = Some(up);
        }
        Ok(())
    }
}
