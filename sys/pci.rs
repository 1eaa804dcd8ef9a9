// SPDX-License-Identifier: GPL-2.0

//! Bus mastering and interrupt affinity.

use super::c;
use kernel::{irq::IrqRequest, pci};

/// Allows or forbids DMA by `device`.
pub(crate) fn set_bus_master(device: &pci::Device, enable: bool) {
    let raw = core::ptr::from_ref(device).cast_mut().cast::<c::pci_dev>();
    if enable {
        // SAFETY: `pci::Device` is a transparent wrapper of a valid `pci_dev`.
        unsafe { c::pci_set_master(raw) };
    } else {
        // SAFETY: As above.
        unsafe { c::pci_clear_master(raw) };
    }
}

/// Steers an interrupt to the `n`th online CPU. It stays where it is if that fails.
pub(crate) fn spread_interrupt(request: &IrqRequest<'_>, n: u32) {
    // SAFETY: `cpumask_local_spread` takes any index and returns a valid CPU, whose mask is static.
    // An `IrqRequest` has a valid interrupt number.
    unsafe {
        let cpu = c::cpumask_local_spread(n, c::NUMA_NO_NODE);
        c::irq_set_affinity(request.irq(), c::rnic_cpumask_of(cpu));
    }
}
