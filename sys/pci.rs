// SPDX-License-Identifier: GPL-2.0

//! A bound PCI device whose resources may be shared by reference count.
//!
//! The `kernel` crate ties a device's resources to the lifetime of its binding. RDMA objects are
//! created and destroyed by consumers, at any time, so they cannot borrow from the probe. Here the
//! binding is counted instead, and unbinding waits for the count: a leak is a hang, and no worse.

use super::c;
use core::{marker::PhantomData, mem::ManuallyDrop, ops::Deref};
use kernel::{
    device::{Bound, Core},
    driver,
    irq::IrqRequest,
    pci,
    prelude::*,
    sync::{aref::ARef, Arc, Completion},
    types::CovariantForLt,
};

/// A PCI driver whose data owns its share of the binding.
pub(crate) trait Driver: Send + Sized + 'static {
    const ID_TABLE: pci::IdTable<()>;

    /// The result is dropped on unbinding. `core` and `device` are the same device.
    fn probe(core: &pci::Device<Core<'_>>, device: BoundDevice) -> Result<Self>;
}

/// A [`Driver`]'s place on the PCI bus.
#[pin_data]
pub(crate) struct Registration<T: Driver> {
    #[pin]
    inner: driver::Registration<pci::Adapter<Counted<T>>>,
}

impl<T: Driver> Registration<T> {
    pub(crate) fn new(
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self { inner <- driver::Registration::new(name, module) })
    }
}

/// Private, so that only the driver core can probe, and no [`Binding`] can be leaked.
struct Counted<T>(PhantomData<T>);

/// A driver's data, and then the wait for whatever else holds its device.
struct Binding<T> {
    _driver: T,
    _wait: Unbinding,
}

struct Unbinding(Arc<Completion>);

impl Drop for Unbinding {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

impl<T: Driver> pci::Driver for Counted<T> {
    type IdInfo = ();
    type Data<'bound> = Binding<T>;
    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn probe<'bound>(
        core: &'bound pci::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Binding<T>, Error> + 'bound {
        let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let shared = Shared {
            device: core.into(),
            released: released.clone(),
        };
        let wait = Unbinding(released);
        // INVARIANT: `wait` is dropped below on failure, and otherwise by the driver core.
        let device = BoundDevice(Arc::new(shared, GFP_KERNEL)?);
        Ok(Binding {
            _driver: T::probe(core, device)?,
            _wait: wait,
        })
    }
}

struct Shared {
    device: ARef<pci::Device>,
    released: Arc<Completion>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.released.complete_all();
    }
}

/// A device that stays bound to its driver for as long as this exists.
///
/// # Invariants
///
/// Unbinding waits for `released`.
#[derive(Clone)]
pub(crate) struct BoundDevice(Arc<Shared>);

impl Deref for BoundDevice {
    type Target = pci::Device<Bound>;

    fn deref(&self) -> &pci::Device<Bound> {
        let device: *const pci::Device = &*self.0.device;
        // SAFETY: The two types differ only in their marker, and the device is bound, by the
        // invariant.
        unsafe { &*device.cast() }
    }
}

/// A resource that borrows a bound device, together with the count that keeps it so.
///
/// # Invariants
///
/// `value` borrows from `_device` and not for `'static`. It is dropped first.
pub(crate) struct Held<F: CovariantForLt> {
    value: F::Of<'static>,
    _device: BoundDevice,
}

impl<F: CovariantForLt> Held<F> {
    pub(crate) fn new(
        device: &BoundDevice,
        make: impl for<'a> FnOnce(&'a pci::Device<Bound>) -> Result<F::Of<'a>>,
    ) -> Result<Self> {
        let value = ManuallyDrop::new(make(device)?);
        // SAFETY: Lifetimes do not affect layout, and the original is not dropped. `make` works for
        // any lifetime, so it borrows only the device, which the clone keeps bound and in place.
        let value = unsafe { core::mem::transmute_copy(&*value) };
        Ok(Self {
            value,
            _device: device.clone(),
        })
    }

    #[inline]
    pub(crate) fn get(&self) -> &F::Of<'_> {
        F::cast_ref(&self.value)
    }
}

/// Allows or forbids DMA by `device`.
pub(crate) fn set_bus_master(device: &pci::Device<Bound>, enable: bool) {
    let raw = core::ptr::from_ref(device).cast_mut().cast::<c::pci_dev>();
    if enable {
        // SAFETY: `pci::Device` is a transparent wrapper of a valid `pci_dev`, and it is ours.
        unsafe { c::pci_set_master(raw) };
    } else {
        // SAFETY: As above.
        unsafe { c::pci_clear_master(raw) };
    }
}

/// Steers an interrupt to the `n`th online CPU. It stays where it is if that fails.
pub(crate) fn spread_interrupt(request: &IrqRequest<'_>, n: u32) {
    // SAFETY: It takes any index, and returns a static mask.
    let mask = unsafe { c::rnic_cpumask_spread(n) };
    // SAFETY: An `IrqRequest` has a valid interrupt number.
    unsafe { c::irq_set_affinity(request.irq(), mask) };
}
