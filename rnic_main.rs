// SPDX-License-Identifier: GPL-2.0

//! The driver of rnic, an iWARP adapter that speaks the c2wr command set.

#![deny(unsafe_code)]

mod adapter;
mod cq;
mod mm;
mod qp;
mod sys;
mod verbs;
// The provider and the model use the parts that the driver does not.
#[allow(dead_code, unreachable_pub, unused_imports)]
mod wr;

use adapter::{Adapter, Binding, Interrupts, Started, Vectors};
use kernel::{device::Core, driver, pci, prelude::*};
use sys::{
    netdev::Watcher,
    work::{Trigger, Worker},
};
use verbs::{Debugfs, Supervisor};

/// A bound adapter. Its parts come up from the last to the first, and go down in this order.
struct Rnic<'bound> {
    _watcher: Watcher,
    _supervisor: Worker,
    _debugfs: Debugfs,
    _monitor: Worker,
    _started: Started,
    _interrupts: Interrupts<'bound>,
    _binding: Binding<'bound>,
}

struct RnicDriver;

kernel::pci_device_table!(
    PCI_TABLE,
    <RnicDriver as pci::Driver>::IdInfo,
    [(
        pci::DeviceId::from_id(pci::Vendor::REDHAT_QUMRANET, wr::regs::DEVICE_ID as u32),
        ()
    )]
);

impl pci::Driver for RnicDriver {
    type IdInfo = ();
    type Data<'bound> = Rnic<'bound>;
    const ID_TABLE: pci::IdTable<Self::IdInfo> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _info: Option<&'bound Self::IdInfo>,
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        let module = kernel::module::this_module::<RnicModule>();
        let timeout = module_parameters::command_timeout_ms.value().max(100);
        let changed = Trigger::new()?;

        let binding = Binding::new(pdev)?;
        let vectors = Vectors::new(pdev)?;
        let adapter = Adapter::new(
            binding.function(),
            vectors.completions(),
            timeout,
            changed.clone(),
        )?;
        let interrupts = vectors.attach(&adapter)?;
        let started = Started::new(&adapter)?;
        let monitor = adapter.monitor()?;
        let debugfs = Debugfs::new(&adapter)?;
        let supervisor = Worker::new(changed.clone(), Supervisor::new(module, adapter))?;
        let watcher = Watcher::new(&changed)?;

        Ok(Rnic {
            _watcher: watcher,
            _supervisor: supervisor,
            _debugfs: debugfs,
            _monitor: monitor,
            _started: started,
            _interrupts: interrupts,
            _binding: binding,
        })
    }
}

#[pin_data]
struct RnicModule {
    #[pin]
    _driver: driver::Registration<pci::Adapter<RnicDriver>>,
    _debugfs: sys::debugfs::Root,
}

impl kernel::InPlaceModule for RnicModule {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _debugfs: sys::debugfs::Root::new(c"rnic")?,
            _driver <- driver::Registration::new(c"rnic", module),
        })
    }
}

module! {
    type: RnicModule,
    name: "rnic",
    description: "rnic virtual iWARP adapter",
    license: "GPL v2",
    params: {
        command_timeout_ms: u32 {
            default: 10000,
            description: "How long a command may take before the adapter is reset (at least 100)",
        },
    },
}
