// SPDX-License-Identifier: GPL-2.0

//! MSI-X: one vector for replies and events, and a completion vector for each CPU.

#![allow(unsafe_code)]

use super::Adapter;
use crate::{sys, wr::limits::MAX_VECTORS};
use kernel::{
    cpu::nr_cpu_ids,
    device::Bound,
    irq::{self, Flags, IrqReturn, ThreadedIrqReturn},
    pci::{self, IrqType, IrqTypes, IrqVectorRegistration},
    prelude::*,
    sync::Arc,
};

/// Replies are taken in the interrupt itself, so that an event's sink can wait for one.
struct Control(Arc<Adapter>);

impl irq::ThreadedHandler for Control {
    fn handle(&self) -> ThreadedIrqReturn {
        self.0.check(self.0.commands.collect());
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

/// The allocated vectors.
pub(crate) struct Vectors<'bound>(KBox<IrqVectorRegistration<'bound>>);

impl<'bound> Vectors<'bound> {
    pub(crate) fn new(device: &'bound pci::Device<Bound>) -> Result<Self> {
        let wanted = 1 + nr_cpu_ids().min(MAX_VECTORS as u32);
        let vectors =
            device.alloc_irq_vectors(2, wanted, IrqTypes::default().with(IrqType::MsiX))?;
        Ok(Self(KBox::new(vectors, GFP_KERNEL)?))
    }

    /// The number of completion vectors.
    pub(crate) fn completions(&self) -> usize {
        self.0.len() - 1
    }

    /// Has the vectors serve `adapter`, which must have been made for as many.
    pub(crate) fn attach(self, adapter: &Arc<Adapter>) -> Result<Interrupts<'bound>> {
        // SAFETY: The box keeps the vectors in place, and outlives the registrations that borrow
        // them: as an argument here, and then as the last field of `Interrupts`.
        let vectors: &'bound IrqVectorRegistration<'bound> =
            unsafe { &*core::ptr::from_ref(&*self.0) };

        let (request, handler) = (vectors.index(0)?.into(), Ok(Control(adapter.clone())));
        // SAFETY: The registration is dropped with `Interrupts`, which is not leaked.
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

/// The registered handlers. It must not be leaked.
pub(crate) struct Interrupts<'bound> {
    _control: Pin<KBox<irq::ThreadedRegistration<'bound, Control>>>,
    _completions: KVec<Pin<KBox<irq::Registration<'bound, Completion>>>>,
    _vectors: Vectors<'bound>,
}
