// SPDX-License-Identifier: GPL-2.0

//! The PCI function: its registers, and its right to DMA.

#![allow(unsafe_code)]

use crate::{
    sys::{
        self,
        pci::{BoundDevice, Held},
    },
    wr::{
        hint::Hint,
        limits::PAGE_SIZE,
        regs::{self, Health, InfoBlock},
    },
};
use kernel::{
    device::Core,
    dma::{Device as _, DmaMask},
    io::{register, Io},
    pci::{self, Bar},
    prelude::*,
    time::{delay::fsleep, Delta},
};

register! {
    RESET(u32) @ 0x100 { 0:0 go => bool; }
    HEALTH(u32) @ 0x104 { 31:0 state; }
    START(u32) @ 0x118 { 0:0 go => bool; }
}

static_assert!(regs::RESET == 0x100 && regs::HEALTH == 0x104 && regs::START == 0x118);

/// How often a reset is looked at, a millisecond apart. Unlike a deadline, a count does not run out
/// while the guest or the adapter is stopped.
const RESET_POLLS: u32 = 5000;

pub(crate) struct Function {
    device: BoundDevice,
    window: Held<Bar<'static, { regs::WINDOW_SIZE }>>,
    doorbells: Held<Bar<'static, { regs::DOORBELL_SIZE }>>,
}

impl Function {
    /// The first step of the probe.
    pub(crate) fn new(core: &pci::Device<Core<'_>>, device: &BoundDevice) -> Result<Self> {
        core.enable_device_mem()?;
        // SAFETY: Memory is allocated and mapped only through the `Function` that is made here.
        unsafe { core.dma_set_mask_and_coherent(DmaMask::new::<64>()) }?;
        // SAFETY: As above.
        unsafe { core.dma_set_max_seg_size(u32::MAX) };
        Ok(Self {
            window: Held::new(device, |device| {
                device.iomap_region_sized(regs::WINDOW_BAR, c"rnic")
            })?,
            doorbells: Held::new(device, |device| {
                device.iomap_region_sized(regs::DOORBELL_BAR, c"rnic")
            })?,
            device: device.clone(),
        })
    }

    pub(crate) fn device(&self) -> &BoundDevice {
        &self.device
    }

    /// Reads the information block, and checks that this driver can work with the adapter.
    pub(super) fn identify(&self) -> Result<InfoBlock> {
        let mut info = InfoBlock::default();
        for (i, word) in info.as_mut_bytes().chunks_exact_mut(4).enumerate() {
            word.copy_from_slice(&self.window.get().try_read32(4 * i)?.to_le_bytes());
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
        Health::new(self.window.get().read(HEALTH).into_raw())
    }

    /// Empties the adapter. Whatever the result, it does no DMA afterwards.
    pub(super) fn reset(&self) -> Result {
        self.window.get().write_reg(RESET::zeroed().with_go(true));
        let result = self.await_reset();
        sys::pci::set_bus_master(&self.device, false);
        result
    }

    fn await_reset(&self) -> Result {
        for _ in 0..RESET_POLLS {
            match self.health() {
                Health::RESET => return Ok(()),
                Health::GONE => return Err(ENODEV),
                _ => fsleep(Delta::from_millis(1)),
            }
        }
        Err(ETIMEDOUT)
    }

    /// Has an empty adapter serve the request and reply rings at these addresses.
    pub(super) fn start(&self, requests: u64, replies: u64) -> Result {
        sys::pci::set_bus_master(&self.device, true);
        let bar = self.window.get();
        for (register, address) in [(regs::REQUEST_RING, requests), (regs::REPLY_RING, replies)] {
            bar.try_write32(address as u32, register)?;
            bar.try_write32((address >> 32) as u32, register + 4)?;
        }
        bar.write_reg(START::zeroed().with_go(true));
        Ok(())
    }

    /// Rings the kernel context's doorbell. For any context.
    pub(super) fn ring(&self, hint: Hint) {
        const DOORBELL: usize = regs::KERNEL_CONTEXT as usize * PAGE_SIZE;
        self.doorbells.get().write32(hint.encode(), DOORBELL);
    }

    /// Copies `bytes`, padded to whole words, into the adapter's buffer memory.
    pub(super) fn upload(&self, offset: usize, bytes: &[u8]) -> Result {
        if offset < regs::BUFFERS {
            return Err(EIO);
        }
        bytes.chunks(4).enumerate().try_for_each(|(i, chunk)| {
            let mut word = [0; 4];
            word[..chunk.len()].copy_from_slice(chunk);
            self.window
                .get()
                .try_write32(u32::from_le_bytes(word), offset + 4 * i)
        })
    }
}
