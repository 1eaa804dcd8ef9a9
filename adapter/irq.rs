// SPDX-License-Identifier: GPL-2.0

//! MSI-X: one vector for replies and events, and a completion vector for each CPU.

#![allow(unsafe_code)]

use super::Adapter;
use crate::{
    sys::{
        self,
        pci::{BoundDevice, Held},
    },
    wr::limits::MAX_VECTORS,
};
use kernel::{
    cpu::nr_cpu_ids,
    irq::{self, Flags, IrqReturn, ThreadedIrqReturn},
    pci::{IrqType, IrqTypes, IrqVectorRegistration},
    prelude::*,
    sync::Arc,
    types::CovariantForLt,
};

/// Replies are taken in the interrupt itself, so that no flood of events delays them.
struct Control(Arc<Adapter>);

impl irq::ThreadedHandler for Control {
    fn handle(&self) -> ThreadedIrqReturn {
        self.0.check(self.0.commands.collect(&self.0.function));
        match self.0.has_events() {
            true => ThreadedIrqReturn::WakeThread,
            false => ThreadedIrqReturn::Handled,
        }
    }

    fn handle_threaded(&self) -> IrqReturn {
        self.0.check(self.0.deliver_events());
        IrqReturn::Handled
    }
}

struct Completion(Arc<Adapter>, usize);

impl irq::Handler for Completion {
    fn handle(&self) -> IrqReturn {
        self.0.check(self.0.deliver_notifications(self.1));
        IrqReturn::Handled
    }
}

type Allocation = CovariantForLt!(KBox<IrqVectorRegistration<'_>>);

/// The allocated vectors.
pub(crate) struct Vectors(Held<Allocation>);

impl Vectors {
    pub(crate) fn new(device: &BoundDevice) -> Result<Self> {
        let wanted = 1 + nr_cpu_ids().min(MAX_VECTORS as u32);
        let kinds = IrqTypes::default().with(IrqType::MsiX);
        Held::<Allocation>::new(device, |device| {
            Ok(KBox::new(
                device.alloc_irq_vectors(2, wanted, kinds)?,
                GFP_KERNEL,
            )?)
        })
        .map(Self)
    }

    /// The number of completion vectors.
    pub(crate) fn completions(&self) -> usize {
        self.0.get().len() - 1
    }

    /// Has the vectors serve `adapter`, which must have been made for as many.
    pub(crate) fn attach(self, adapter: &Arc<Adapter>) -> Result<Interrupts> {
        let vectors = core::ptr::from_ref::<IrqVectorRegistration<'_>>(self.0.get());
        // SAFETY: The box keeps the vectors in place, and outlives the registrations that borrow
        // them: as an argument here, and then as the last field of `Interrupts`.
        let vectors: &'static IrqVectorRegistration<'static> = unsafe { &*vectors.cast() };

        let (request, handler) = (vectors.index(0)?.into(), Ok(Control(adapter.clone())));
        // SAFETY: The registration is dropped before the device is unbound, because unbinding waits
        // for `self`, which goes after it. If both are leaked, that wait never ends.
        let control = unsafe {
            irq::ThreadedRegistration::new(request, Flags::TRIGGER_NONE, c"rnic", handler)
        };
        let control = KBox::pin_init(control, GFP_KERNEL)?;

        let mut completions = KVec::new();
        for n in 0..adapter.vectors() {
            let request = vectors.index(n as usize + 1)?.into();
            sys::pci::spread_interrupt(&request, n);
            let handler = Ok(Completion(adapter.clone(), n as usize));
            // SAFETY: As above.
            let completion = unsafe {
                irq::Registration::new(request, Flags::TRIGGER_NONE, c"rnic-comp", handler)
            };
            completions.push(KBox::pin_init(completion, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Interrupts {
            _control: control,
            _completions: completions,
            _vectors: self,
        })
    }
}

/// The registered handlers.
pub(crate) struct Interrupts {
    _control: Pin<KBox<irq::ThreadedRegistration<'static, Control>>>,
    _completions: KVec<Pin<KBox<irq::Registration<'static, Completion>>>>,
    _vectors: Vectors,
}
