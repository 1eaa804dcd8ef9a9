// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs of an adapter with [`Features::PAGING`]: regions that get their pages on demand.
//!
//! Pages have 4 KiB, and are counted from the one with the region's first byte. STAG_DEALLOC
//! destroys such a region, and windows may be bound to it. It cannot be re-registered or shared.

use super::*;

commands! {
    ODP_REGISTER: OdpRegister -> StagReply,
    PAGES_MAP: PagesMap -> Header,
    PAGES_UNMAP: PagesUnmap -> Header,
    PAGE_FAULT_RESUME: PageFaultResume -> Header,
}

/// In the low bits of a page's bus address: the adapter may read it, and write it.
pub const PAGE_READABLE: u64 = 0x1;
pub const PAGE_WRITABLE: u64 = 0x2;

layouts! {
    /// Creates a valid region that has no pages.
    pub struct OdpRegister {
        pub header: Header,
        pub va: Be64,
        pub rnic_handle: Be32,
        pub flags: MemFlags,
        pub stag_key: u8,
        pub pad: u8,
        pub pd_id: Be32,
        /// The offset of the first byte in the first page.
        pub fbo: Be32,
        /// Any but zero.
        pub length: Be64,
        /// Returned in page faults.
        pub user_context: Be64,
    }

    /// Adds or replaces pages of one block. Without room for another block, it fails with
    /// INSUFFICIENT_RESOURCES.
    pub struct PagesMap {
        pub header: Header,
        pub rnic_handle: Be32,
        pub stag_index: Be32,
        pub block: Be64,
        /// An entry without [`PAGE_READABLE`] leaves its page as it is.
        pub entries: [Be64; BLOCK_PAGES],
    }

    /// Takes away the pages of a range. After the reply the adapter touches them no more.
    pub struct PagesUnmap {
        pub header: Header,
        pub rnic_handle: Be32,
        pub stag_index: Be32,
        pub first_page: Be64,
        pub pages: Be64,
    }

    /// Ends a page fault. The access is tried again, and faults again if its page is missing.
    pub struct PageFaultResume {
        pub header: Header,
        pub rnic_handle: Be32,
        pub stag_index: Be32,
        /// Non-zero if the fault's first page cannot be had: the access fails instead.
        pub failed: Be32,
    }
}
