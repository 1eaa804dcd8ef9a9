// SPDX-License-Identifier: GPL-2.0

//! Registering and unregistering the device as its interface and its adapter come and go.

use super::{port::Status, Device};
use crate::{
    adapter::Adapter,
    sys::{
        netdev::NetDevice,
        rdma::{DeviceEvent, Identity, Registration},
        work::Task,
    },
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Msecs},
};

/// How soon a failed start or registration is tried again.
const RETRY: Msecs = 2000;

/// Lets consumers see their flushes before they are removed. Once nvme-rdma is being removed it
/// ignores them, and waits out the timeouts of its requests instead.
const GRACE: Delta = Delta::from_millis(250);

struct Registered {
    device: Registration<Device>,
    /// As consumers last heard it.
    status: Status,
}

/// The task that alone registers and unregisters. Dropping it unregisters.
pub(crate) struct Supervisor {
    module: &'static ThisModule,
    adapter: Arc<Adapter>,
    registered: Option<Registered>,
    failing: bool,
}

impl Supervisor {
    pub(crate) fn new(module: &'static ThisModule, adapter: Arc<Adapter>) -> Self {
        Self {
            module,
            adapter,
            registered: None,
            failing: false,
        }
    }

    fn reconcile(&mut self) -> Result {
        if self.adapter.is_halted() {
            if let Some(registered) = self.registered.take() {
                self.adapter.deliver_loss();
                registered.device.raise(DeviceEvent::Fatal);
                fsleep(GRACE);
            }
            self.adapter.start()?;
            dev_info!(
                self.adapter.function().device(),
                "the adapter has been restarted\n"
            );
        }

        let netdev = NetDevice::find(&self.adapter.mac());
        self.registered
            .take_if(|old| Some(&old.device.driver().port.netdev) != netdev.as_ref());
        match (&mut self.registered, netdev) {
            (Some(registered), _) => registered.refresh(),
            (None, Some(netdev)) => self.register(netdev),
            (None, None) => Ok(()),
        }
    }

    fn register(&mut self, netdev: NetDevice) -> Result {
        let device = Device::new(&self.adapter, netdev.clone())?;
        let status = device.port.status();
        let identity = Identity {
            parent: self.adapter.function().device().as_ref(),
            netdev: &netdev,
            guid: device.port.guid(),
            description: "rnic virtual iWARP adapter",
            vectors: self.adapter.vectors(),
        };
        let device = Registration::new(self.module, identity, device)?;
        self.registered = Some(Registered { device, status });
        Ok(())
    }
}

impl Registered {
    fn refresh(&mut self) -> Result {
        let port = &self.device.driver().port;
        port.synchronize()?;
        let old = core::mem::replace(&mut self.status, port.status());
        // The core rebuilds its GID table on this event, which disturbs connections being made.
        if self.status.gid != old.gid {
            self.device.raise(DeviceEvent::GidChange);
        }
        // The core reports a change of the interface's link itself, but no other.
        if self.status.link_up == old.link_up && self.status.active != old.active {
            self.device.raise(if self.status.active {
                DeviceEvent::PortActive
            } else {
                DeviceEvent::PortError
            });
        }
        Ok(())
    }
}

impl Task for Supervisor {
    fn run(&mut self) -> Option<Msecs> {
        let error = self.reconcile().err();
        if let (Some(error), false) = (error, self.failing) {
            dev_err!(
                self.adapter.function().device(),
                "not working, will keep trying: {:?}\n",
                error
            );
        }
        self.failing = error.is_some();
        self.failing.then_some(RETRY)
    }
}
