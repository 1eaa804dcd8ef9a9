// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI function: identity, BARs and registers. Registers are 32 bits wide and little-endian.
//!
//! To start the adapter: check the [`InfoBlock`], write [`RESET`], wait for [`Health::RESET`],
//! enable bus mastering, write the two ring addresses, write [`START`], then send INIT.

use super::{limits, Be32};

pub const VENDOR_ID: u16 = 0x1af4;
pub const DEVICE_ID: u16 = 0x10f0;
/// "Other network controller".
pub const CLASS: u32 = 0x02_80_00;

/// The BAR of the window: the information block at offset 0, then registers and buffers.
pub const WINDOW_BAR: u32 = 0;
pub const WINDOW_SIZE: usize = 0x2_0000;

/// Write 1: the adapter drops every object and connection and stops all DMA, in any state.
pub const RESET: usize = 0x100;
/// Read: a [`Health`].
pub const HEALTH: usize = 0x104;
/// The bus address of the request ring: the low half, then the high half.
pub const REQUEST_RING: usize = 0x108;
/// The bus address of the reply ring: the low half, then the high half.
pub const REPLY_RING: usize = 0x110;
/// Write 1: the adapter takes the two addresses and serves requests.
pub const START: usize = 0x118;

pub const MSIX_TABLE: usize = 0x2000;
pub const MSIX_PBA: usize = 0x3000;
/// Vector 0 announces replies and events. Completion vector `n` is vector `n + 1`.
pub const MSIX_VECTORS: usize = limits::MAX_VECTORS + 1;

/// Adapter memory for BUF_ALLOC and FLASH_INIT, up to the end of the window.
pub const BUFFERS: usize = 0x1_0000;

/// The BAR of the doorbells. The first word of page `n` takes a [`Hint`](super::hint::Hint) for a
/// queue of context `n`.
pub const DOORBELL_BAR: u32 = 2;
pub const DOORBELL_SIZE: usize = limits::MAX_CONTEXTS as usize * limits::PAGE_SIZE;
/// The context of the driver and of kernel consumers.
pub const KERNEL_CONTEXT: u32 = 0;

pub const MAGIC: [u8; 8] = *b"CEPHEUS\0";
/// The version of the information block.
pub const VERSION: u32 = 4;
/// The version of the interface; the original card's was 18. It changes only when the two sides
/// can no longer work together. Additions get a bit in [`Features`].
pub const IVN: u32 = 19;

codes! {
    /// The state of the adapter.
    pub struct Health(u32) {
        /// A reset is under way, and DMA may not have stopped.
        RESETTING = 1,
        /// Stopped and empty.
        RESET = 2,
        RUNNING = 3,
        /// Stopped by an error, until the next reset.
        FAILED = 4,
        /// What a read gives when nothing answers.
        GONE = u32::MAX,
    }
}

flags! {
    /// Optional parts of the interface.
    pub struct Features(u32) {
        /// There is a flash to write to.
        FLASH = 0x1,
        /// The adapter speaks RoCE v2, and not iWARP. INIT fails without it.
        ROCE = 0x2,
        /// The adapter explains failures. It wants to know each QP's process, and to be sent
        /// QP_REPORT for each change that is refused.
        REPORTS = 0x4,
        /// It looks for misuse, and wants QP_REPORT for the other changes too.
        CHECKS = 0x8,
        /// The work requests FLUSH and ATOMIC_WRITE, and the rights to flush.
        FLUSH = 0x10,
        /// Regions that are paged on demand.
        PAGING = 0x20,
        /// XRC QPs and SRQs.
        XRC = 0x40,
        /// RNIC_QUERY reads the clock of completion entries.
        CLOCK = 0x80,
    }
}

layouts! {
    /// What the adapter says about itself before it is started.
    pub struct InfoBlock {
        pub magic: [u8; 8],
        pub version: Be32,
        pub ivn: Be32,
        pub pci_window_size: Be32,
        /// The request, reply and event queues.
        pub queues: [QueueInfo; 3],
        pub unused_log: [u8; 8],
        /// The MAC address of the network interface to pair with, in the first six bytes.
        pub host_enaddr: [u8; 8],
        /// The same address: the adapter has none of its own.
        pub rdma_enaddr: [u8; 8],
        pub unused_firmware: [u8; 24],
        pub features: Features,
    }

    pub struct QueueInfo {
        pub q_size: Be32,
        pub msg_size: Be32,
        pub unused: [u8; 8],
    }
}
