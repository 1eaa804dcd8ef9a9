// SPDX-License-Identifier: GPL-2.0

//! Registering and unregistering the device as its interface and its adapter come and go.

use super::{
    port::{find_interface, Status},
    Device,
};
use crate::{
    adapter::Adapter,
    sys::{
        netdev::NetDevice,
        rdma::{DeviceEvent, Identity, Registration},
        work::{Task, Trigger},
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::Msecs,
};

/// How soon a failed start or registration is tried again.
const RETRY: Msecs = 2000;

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
    /// The system is about to sleep, or has not yet woken up.
    suspended: Arc<Atomic<bool>>,
}

impl Supervisor {
    pub(crate) fn new(module: &'static ThisModule, adapter: Arc<Adapter>) -> Result<Self> {
        Ok(Self {
            module,
            adapter,
            registered: None,
            failing: false,
            suspended: Arc::new(Atomic::new(false), GFP_KERNEL)?,
        })
    }

    /// The handler for system sleep, given this task's trigger. The PCI core will clear bus
    /// mastering, which the adapter does not survive, so the device goes beforehand.
    pub(crate) fn sleep_handler(&self, trigger: Trigger) -> impl Fn(bool) + Send + Sync + 'static {
        let suspended = self.suspended.clone();
        move |sleeping| {
            suspended.store(sleeping, Relaxed);
            match sleeping {
                true => trigger.fire_and_wait(),
                false => trigger.fire(),
            }
        }
    }

    /// Takes the device of a halted adapter from its consumers.
    fn unregister_lost(&mut self) {
        if let Some(registered) = self.registered.take() {
            self.adapter.deliver_loss();
            registered.device.raise(DeviceEvent::Fatal);
            // Once nvme-rdma is being removed it ignores flushes, and waits out the timeouts of its
            // requests instead. Removed during its error recovery, it reads freed memory.
            self.adapter.await_consumers();
        }
    }

    fn reconcile(&mut self) -> Result {
        let halted = self.adapter.is_halted();
        if halted {
            self.unregister_lost();
        }
        if self.suspended.load(Relaxed) {
            self.registered = None;
            self.adapter.suspend();
            return Ok(());
        }
        if halted {
            self.adapter.start()?;
            dev_info!(
                self.adapter.function().device(),
                "the adapter has been restarted\n"
            );
        }

        let netdev = find_interface(&self.adapter);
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
            parent: self.adapter.function().device(),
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
