// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the provider and the driver add to the uverbs commands, in the CPU's byte order.
//!
//! The provider allocates each ring as zeroed, page-aligned memory of the size that
//! [`shape`](super::shape) gives for the command's arguments, and the driver pins it. Structures
//! only ever grow at the end, and reserved fields are zero.

/// The `abi_version` of the device. It changes only if an older provider could not work.
pub const VERSION: u32 = 1;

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
    }

    /// The request of create_qp. The QP's number is its handle in hints.
    pub struct CreateQp {
        pub ring: UserRing,
        /// What the QP's completion entries are to carry.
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
