// SPDX-License-Identifier: GPL-2.0

//! The PCI function: its registers, and its right to DMA.

#![allow(unsafe_code)]

use crate::{
    sys,
    wr::{
        hint::Hint,
        limits::PAGE_SIZE,
        regs::{self, Health, InfoBlock},
    },
};
use core::marker::PhantomData;
use kernel::{
    device::{Bound, Core},
    dma::{Coherent, Device as _, DmaMask},
    io::{poll::read_poll_timeout, register, Io},
    pci,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
    time::Delta,
};

register! {
    RESET(u32) @ 0x100 { 0:0 go => bool; }
    HEALTH(u32) @ 0x104 { 31:0 state; }
    START(u32) @ 0x118 { 0:0 go => bool; }
}

static_assert!(regs::RESET == 0x100 && regs::HEALTH == 0x104 && regs::START == 0x118);

type Window<'a> = pci::Bar<'a, { regs::WINDOW_SIZE }>;

const RESET_TIMEOUT: Delta = Delta::from_secs(5);

/// # Invariants
///
/// While `bound` is true, the driver is bound to `device`.
#[pin_data]
pub(crate) struct Function {
    device: ARef<pci::Device>,
    window: pci::DevresBar<{ regs::WINDOW_SIZE }>,
    doorbells: pci::DevresBar<{ regs::DOORBELL_SIZE }>,
    #[pin]
    bound: Mutex<bool>,
}

/// Ties a [`Function`] to the time for which the driver is bound. It must not be leaked.
pub(crate) struct Binding<'bound>(Arc<Function>, PhantomData<&'bound pci::Device<Bound>>);

impl<'bound> Binding<'bound> {
    pub(crate) fn new(device: &'bound pci::Device<Core<'_>>) -> Result<Self> {
        device.enable_device_mem()?;
        // SAFETY: Nothing has been allocated or mapped for the device yet.
        unsafe {
            device.dma_set_mask_and_coherent(DmaMask::new::<64>())?;
            device.dma_set_max_seg_size(u32::MAX);
        }
        let function = try_pin_init!(Function {
            window: device.iomap_region_sized(regs::WINDOW_BAR, c"rnic")?.into_devres()?,
            doorbells: device.iomap_region_sized(regs::DOORBELL_BAR, c"rnic")?.into_devres()?,
            device: device.into(),
            bound <- new_mutex!(true),
        });
        Ok(Self(Arc::pin_init(function, GFP_KERNEL)?, PhantomData))
    }

    pub(crate) fn function(&self) -> Arc<Function> {
        self.0.clone()
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        *self.0.bound.lock() = false;
    }
}

impl Function {
    pub(crate) fn device(&self) -> &pci::Device {
        &self.device
    }

    /// Allocates zeroed memory that the adapter can reach.
    pub(super) fn allocate(&self, bytes: usize) -> Result<Coherent<[u8]>> {
        let bound = self.bound.lock();
        if !*bound {
            return Err(ENODEV);
        }
        // SAFETY: The driver is bound, by the invariant, and stays so while the lock is held.
        let device = unsafe { self.device.as_ref().as_bound() };
        Coherent::zeroed_slice(device, bytes, GFP_KERNEL)
    }

    fn with_window<T>(&self, access: impl FnOnce(&Window<'_>) -> Result<T>) -> Result<T> {
        self.window.try_access_with(access).ok_or(ENODEV)?
    }

    /// Reads the information block, and checks that this driver can work with the adapter.
    pub(super) fn identify(&self) -> Result<InfoBlock> {
        let mut info = InfoBlock::default();
        for (i, word) in info.as_mut_bytes().chunks_exact_mut(4).enumerate() {
            word.copy_from_slice(&self.with_window(|bar| bar.try_read32(4 * i))?.to_le_bytes());
        }
        if info.magic != regs::MAGIC {
            dev_err!(
                self.device,
                "not an rnic adapter: its magic is {:x?}\n",
                info.magic
            );
            return Err(ENODEV);
        }
        let (version, ivn) = (info.version.get(), info.ivn.get());
        if (version, ivn) != (regs::VERSION, regs::IVN) {
            dev_err!(
                self.device,
                "the adapter has interface version {}.{}, but this driver needs {}.{}\n",
                version,
                ivn,
                regs::VERSION,
                regs::IVN
            );
            return Err(ENODEV);
        }
        Ok(info)
    }

    pub(super) fn health(&self) -> Health {
        let state = self.with_window(|bar| Ok(bar.read(HEALTH).into_raw()));
        state.map_or(Health::GONE, Health::new)
    }

    /// Empties the adapter. Whatever the result, it does no DMA afterwards.
    pub(super) fn reset(&self) -> Result {
        let reset = || {
            self.with_window(|bar| {
                bar.write_reg(RESET::zeroed().with_go(true));
                Ok(())
            })?;
            let settled = |health: &_| matches!(*health, Health::RESET | Health::GONE);
            match read_poll_timeout(
                || Ok(self.health()),
                settled,
                Delta::from_millis(1),
                RESET_TIMEOUT,
            )? {
                Health::RESET => Ok(()),
                _ => Err(ENODEV),
            }
        };
        let result = reset();
        sys::pci::set_bus_master(&self.device, false);
        result
    }

    /// Has an empty adapter serve the request and reply rings at these addresses.
    pub(super) fn start(&self, requests: u64, replies: u64) -> Result {
        sys::pci::set_bus_master(&self.device, true);
        self.with_window(|bar| {
            for (register, address) in [(regs::REQUEST_RING, requests), (regs::REPLY_RING, replies)]
            {
                bar.try_write32(address as u32, register)?;
                bar.try_write32((address >> 32) as u32, register + 4)?;
            }
            bar.write_reg(START::zeroed().with_go(true));
            Ok(())
        })
    }

    /// Rings the kernel context's doorbell. For any context.
    pub(super) fn ring(&self, hint: Hint) {
        const DOORBELL: usize = regs::KERNEL_CONTEXT as usize * PAGE_SIZE;
        self.doorbells
            .try_access_with(|bar| bar.write32(hint.encode(), DOORBELL));
    }

    /// Copies `bytes`, padded to whole words, into the adapter's buffer memory.
    pub(super) fn upload(&self, offset: usize, bytes: &[u8]) -> Result {
        if offset < regs::BUFFERS {
            return Err(EIO);
        }
        bytes.chunks(4).enumerate().try_for_each(|(i, chunk)| {
            let mut word = [0; 4];
            word[..chunk.len()].copy_from_slice(chunk);
            self.with_window(|bar| bar.try_write32(u32::from_le_bytes(word), offset + 4 * i))
        })
    }
}
