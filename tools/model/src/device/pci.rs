// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Configuration space: a PCI Express endpoint with two 64-bit BARs and MSI-X.

use rnic_wr::regs;

/// The size of configuration space.
pub const SIZE: usize = 4096;

const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 0x04;
const MSIX: usize = 0x40;
const EXPRESS: usize = 0x50;

pub struct ConfigSpace {
    bytes: [u8; 256],
    /// The bits that the host may change.
    writable: [u8; 256],
}

impl ConfigSpace {
    pub fn new() -> Self {
        let mut space = Self {
            bytes: [0; 256],
            writable: [0; 256],
        };
        let id = u32::from(regs::VENDOR_ID) | (u32::from(regs::DEVICE_ID) << 16);
        space.define(0x00, id, 0);
        // Status: has capabilities. Command: memory, bus master, parity, SERR#, no INTx.
        space.define(COMMAND, 0x0010_0000, 0x0546);
        space.define(0x08, (regs::CLASS << 8) | 1, 0);
        // The cache line size.
        space.define(0x0c, 0, 0xff);
        space.bar(regs::WINDOW_BAR, regs::WINDOW_SIZE);
        space.bar(regs::DOORBELL_BAR, regs::DOORBELL_SIZE);
        space.define(0x2c, id, 0);
        space.define(0x34, MSIX as u32, 0);
        // The interrupt line. There is no pin.
        space.define(0x3c, 0, 0xff);

        let table_size = (regs::MSIX_VECTORS as u32 - 1) << 16;
        space.define(MSIX, table_size | ((EXPRESS as u32) << 8) | 0x11, 3 << 30);
        space.define(MSIX + 4, regs::MSIX_TABLE as u32 | regs::WINDOW_BAR, 0);
        space.define(MSIX + 8, regs::MSIX_PBA as u32 | regs::WINDOW_BAR, 0);

        // Version 2; role-based errors and FLR; device control; a link of 8 GT/s and 16 lanes.
        space.define(EXPRESS, 0x0002_0010, 0);
        space.define(EXPRESS + 0x04, 0x1000_8000, 0);
        space.define(EXPRESS + 0x08, 0x2810, 0x78ff);
        space.define(EXPRESS + 0x0c, 0x0103, 0);
        space.define(EXPRESS + 0x10, 0x0103 << 16, 0);
        space
    }

    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
    }

    fn bar(&mut self, index: u32, size: usize) {
        let offset = 0x10 + 4 * index as usize;
        self.define(offset, 0x4, !(size as u32 - 1));
        self.define(offset + 4, 0, !0);
    }

    pub fn bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }

    /// Whether a write asks for a function-level reset, by bit 15 of the device control register.
    pub fn starts_reset(offset: usize, data: &[u8]) -> bool {
        let byte = (EXPRESS + 0x09)
            .checked_sub(offset)
            .and_then(|at| data.get(at));
        byte.is_some_and(|byte| byte & 0x80 != 0)
    }

    /// `data` must be zeroed.
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        copy_out(&self.bytes, offset, data);
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        let cells = self.bytes.iter_mut().zip(&self.writable).skip(offset);
        for ((byte, writable), new) in cells.zip(data) {
            *byte = (*byte & !writable) | (new & writable);
        }
    }
}

/// Fills `data` with as much as `bytes` has from `offset` on.
pub fn copy_out(bytes: &[u8], offset: usize, data: &mut [u8]) {
    for (to, from) in data.iter_mut().zip(bytes.iter().skip(offset)) {
        *to = *from;
    }
}
