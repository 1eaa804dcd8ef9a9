// SPDX-License-Identifier: GPL-2.0

//! The driver of rnic, an iWARP or RoCE v2 adapter that speaks the c2wr command set.

#![deny(unsafe_code, clippy::multiple_unsafe_ops_per_block)]

mod adapter;
mod cq;
mod mm;
mod qp;
mod sys;
mod verbs;
// The provider and the model use the parts that the driver does not.
#[allow(dead_code, unreachable_pub, unused_imports)]
mod wr;

use adapter::{Adapter, Function, Interrupts, Started, Vectors};
use kernel::{device::Core, pci, prelude::*};
use sys::{
    netdev::Watcher,
    notifier::Notifier,
    pci::BoundDevice,
    work::{Trigger, Worker},
};
use verbs::Debugfs;

/// A bound adapter. Its parts come up from the last to the first, and go down in this order.
struct Rnic {
    _system_sleep: Notifier,
    _watcher: Watcher,
    _supervisor: Worker,
    _debugfs: Debugfs,
    _monitor: Worker,
    _started: Started,
    _interrupts: Interrupts,
}

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(
        pci::DeviceId::from_id(pci::Vendor::REDHAT_QUMRANET, wr::regs::DEVICE_ID as u32),
        ()
    )]
);

impl sys::pci::Driver for Rnic {
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(core: &pci::Device<Core<'_>>, device: BoundDevice) -> Result<Self> {
        let module = kernel::module::this_module::<RnicModule>();
        let timeout = module_parameters::command_timeout_ms.value().max(100);
        let changed = Trigger::new()?;

        let function = Function::new(core, &device)?;
        let vectors = Vectors::new(&device)?;
        let adapter = Adapter::new(function, vectors.completions(), timeout, changed.clone())?;
        let interrupts = vectors.attach(&adapter)?;
        let started = Started::new(&adapter)?;
        let monitor = adapter.monitor()?;
        let debugfs = Debugfs::new(&adapter)?;
        let (supervisor, on_sleep) = verbs::supervise(module, adapter, changed.clone())?;
        let watcher = Watcher::new(&changed)?;

        Ok(Self {
            _system_sleep: Notifier::system_sleep(on_sleep)?,
            _watcher: watcher,
            _supervisor: supervisor,
            _debugfs: debugfs,
            _monitor: monitor,
            _started: started,
            _interrupts: interrupts,
        })
    }
}

#[pin_data]
struct RnicModule {
    #[pin]
    _driver: sys::pci::Registration<Rnic>,
    _debugfs: sys::debugfs::Root,
}

impl kernel::InPlaceModule for RnicModule {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _debugfs: sys::debugfs::Root::new(c"rnic")?,
            _driver <- sys::pci::Registration::new(c"rnic", module),
        })
    }
}

module! {
    type: RnicModule,
    name: "rnic",
    description: "rnic virtual RDMA adapter",
    license: "GPL v2",
    params: {
        command_timeout_ms: u32 {
            default: 10000,
            description: "How long the adapter may leave a command unanswered before it is reset (at least 100)",
        },
    },
}
