// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The most that the interface allows. RNIC_QUERY may report less.

pub const MAX_QPS: u32 = 8192;
pub const MAX_CQS: u32 = 8192;
pub const MAX_SRQS: u32 = 1024;
pub const MAX_PDS: u32 = 4096;
pub const MAX_MRS: u32 = 65536;
pub const MAX_MWS: u32 = 4096;
/// Listeners and other endpoints that the host creates.
pub const MAX_ENDPOINTS: u32 = 1024;
/// Contexts, the kernel's included.
pub const MAX_CONTEXTS: u32 = 256;
/// Completion vectors.
pub const MAX_VECTORS: usize = 32;
/// Addresses, and also routes.
pub const MAX_ADDRESSES: usize = 64;
/// The length of the GID table.
pub const MAX_GIDS: usize = 64;
/// Multicast groups, and the QPs in each.
pub const MAX_GROUPS: usize = 256;
pub const MAX_GROUP_QPS: usize = 64;

/// Work requests in a send, receive or shared receive queue.
pub const MAX_QUEUE_DEPTH: u32 = 16384;
/// libfabric makes CQs as deep as this.
pub const MAX_CQ_DEPTH: u32 = 1 << 18;
pub const MAX_SGES: u32 = 8;
pub const MAX_INLINE: u32 = 448;
/// IRD and ORD.
pub const MAX_READ_DEPTH: u32 = 128;
pub const MAX_MESSAGE: u32 = 1 << 31;
pub const MAX_PRIVATE_DATA: usize = 255;

/// The smallest page, and the size of a doorbell page.
pub const PAGE_SIZE: usize = 4096;
/// The page sizes of regions, one bit each: 4 KiB to 1 GiB.
pub const PAGE_SIZES: u32 = 0x7fff_f000;
pub const MAX_REGION_BYTES: u64 = 1 << 36;
/// Page list entries in all regions together.
pub const MAX_PAGES: u32 = 1 << 24;
/// Page list entries in a fast registration.
pub const MAX_FASTREG_PAGES: u32 = 512;

/// Regions that are paged on demand. They count as regions too.
pub const MAX_ODP_MRS: u32 = 8192;
/// Their page tables come in aligned blocks of this many pages.
pub const BLOCK_PAGES: usize = 64;
/// The blocks that hold a page, in all regions together.
pub const MAX_BLOCKS: u32 = 1 << 14;
/// The most pages that one fault asks for.
pub const MAX_FAULT_PAGES: u32 = 256;
/// Device memory, in all. It is given out in pages.
pub const MAX_DEVICE_MEMORY: usize = 256 << 10;
