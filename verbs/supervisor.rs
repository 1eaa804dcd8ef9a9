// SPDX-License-Identifier: GPL-2.0

//! Registering and unregistering the device as its interface and its adapter come and go.

use super::{attributes, iwarp, personality::Personality, roce, Device};
use crate::{
    adapter::Adapter,
    sys::{
        netdev::NetDevice,
        rdma::{DeviceEvent, Identity, Registration},
        work::{Task, Trigger, Worker},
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

/// Keeps the device registered while the worker lives, with the personality that the adapter has.
///
/// Also returns the handler for system sleep. The PCI core will clear bus mastering, which the
/// adapter does not survive, so the device goes beforehand.
pub(crate) fn supervise(
    module: &'static ThisModule,
    adapter: Arc<Adapter>,
    trigger: Trigger,
) -> Result<(Worker, impl Fn(bool) + Send + Sync + 'static)> {
    let suspended = Arc::new(Atomic::new(false), GFP_KERNEL)?;
    let start = match adapter.is_roce() {
        true => Supervisor::<roce::Port>::start,
        false => Supervisor::<iwarp::Port>::start,
    };
    let worker = start(module, adapter, trigger.clone(), suspended.clone())?;
    let on_sleep = move |sleeping| {
        suspended.store(sleeping, Relaxed);
        match sleeping {
            true => trigger.fire_and_wait(),
            false => trigger.fire(),
        }
    };
    Ok((worker, on_sleep))
}

struct Registered<P: Personality> {
    device: Registration<Device<P>>,
    netdev: NetDevice,
    /// As consumers last heard it.
    status: P::Status,
}

/// The task that alone registers and unregisters. Dropping it unregisters.
struct Supervisor<P: Personality> {
    module: &'static ThisModule,
    adapter: Arc<Adapter>,
    registered: Option<Registered<P>>,
    failing: bool,
    /// The system is about to sleep, or has not yet woken up.
    suspended: Arc<Atomic<bool>>,
}

impl<P: Personality> Supervisor<P> {
    fn start(
        module: &'static ThisModule,
        adapter: Arc<Adapter>,
        trigger: Trigger,
        suspended: Arc<Atomic<bool>>,
    ) -> Result<Worker> {
        let this = Self {
            module,
            adapter,
            registered: None,
            failing: false,
            suspended,
        };
        Worker::new(trigger, this)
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

        let netdev = P::find_interface(&self.adapter);
        self.registered
            .take_if(|old| Some(&old.netdev) != netdev.as_ref());
        match (&mut self.registered, netdev) {
            (Some(registered), _) => registered.refresh(),
            (None, Some(netdev)) => self.register(netdev),
            (None, None) => Ok(()),
        }
    }

    fn register(&mut self, netdev: NetDevice) -> Result {
        let device = Device::<P>::new(&self.adapter, netdev.clone())?;
        let status = device.port.status();
        let identity = Identity {
            parent: self.adapter.function().device(),
            netdev: &netdev,
            guid: attributes::guid(&self.adapter),
            description: P::DESCRIPTION,
            vectors: self.adapter.vectors(),
        };
        let device = Registration::new(self.module, identity, device)?;
        self.registered = Some(Registered {
            device,
            netdev,
            status,
        });
        Ok(())
    }
}

impl<P: Personality> Registered<P> {
    fn refresh(&mut self) -> Result {
        let port = &self.device.driver().port;
        port.synchronize()?;
        let old = core::mem::replace(&mut self.status, port.status());
        P::announce(old, self.status, |event| self.device.raise(event));
        Ok(())
    }
}

impl<P: Personality> Task for Supervisor<P> {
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
