// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the provider and the driver add to the uverbs commands, in the CPU's byte order.
//!
//! The provider allocates each ring as zeroed, page-aligned memory of the size that
//! [`shape`](super::shape) gives for the command's arguments, and the driver pins it. Structures
//! only ever grow at the end, and reserved fields are zero.

/// The `abi_version` of the device. It changes only if an older provider could not work.
pub const VERSION: u32 = 1;

/// Where to `mmap` the device memory with this uverbs handle: all its pages, shared. The command
/// that allocates it has no response of the driver's.
pub const fn device_memory_offset(handle: u32) -> u64 {
    ((1 << 32) + handle as u64) * super::limits::PAGE_SIZE as u64
}

layouts! {
    /// The request of alloc_context (the hint ring), create_cq, resize_cq, create_srq, and a
    /// modify_srq that resizes.
    pub struct UserRing {
        pub address: u64,
        pub length: u64,
    }

    /// The response of alloc_context.
    pub struct ContextResponse {
        /// Where to `mmap` the doorbell page: one page, shared, for writing.
        pub doorbell_offset: u64,
        /// Whether there are FLUSH and CLOCK, of the adapter's [`Features`](super::regs::Features).
        pub features: u32,
        pub reserved: u32,
    }

    /// The response of query_device.
    pub struct DeviceResponse {
        /// The clock of completion timestamps, or 0 if the adapter does not tell.
        pub clock: u64,
    }

    /// The request of create_qp, and of create_srq for XRC. A QP's number is its handle in hints.
    pub struct CreateQp {
        pub ring: UserRing,
        /// What the queue's completion entries are to carry.
        pub completion_context: u64,
    }

    /// The response of create_ah.
    pub struct AhResponse {
        /// As the adapter reads it, big-endian.
        pub path: super::address::Path,
    }

    /// The response of create_srq.
    pub struct SrqResponse {
        /// The SRQ's handle in hints.
        pub handle: u32,
        pub reserved: u32,
    }
}
