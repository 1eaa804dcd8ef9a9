// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs about PDs, regions and windows.
//!
//! A `stag_index` is a whole key, of which requests need only the upper 24 bits right.

use super::*;

/// The addresses that fit in NSMR_REGISTER and NSMR_REREGISTER.
pub const FIRST_PAGES: usize = 16;
/// The addresses that fit in NSMR_PBL.
pub const MORE_PAGES: usize = 124;

commands! {
    PD_ALLOC: PdAlloc -> Header,
    PD_DEALLOC: PdDealloc -> Header,
    NSMR_STAG_ALLOC: NsmrStagAlloc -> RegionReply,
    NSMR_REGISTER: NsmrRegister -> RegionReply,
    NSMR_PBL: NsmrPbl -> Header,
    NSMR_REREGISTER: NsmrReregister -> RegionReply,
    SMR_REGISTER: SmrRegister -> StagReply,
    STAG_DEALLOC: StagDealloc -> Header,
    MR_QUERY: MrQuery -> MrQueryReply,
    MW_ALLOC: MwAlloc -> StagReply,
    MW_QUERY: MwQuery -> MwQueryReply,
}

layouts! {
    pub struct PdAlloc {
        pub header: Header,
        pub rnic_handle: Be32,
        /// The host chooses it, below `max_pds`.
        pub pd_id: Be32,
    }

    pub struct PdDealloc {
        pub header: Header,
        pub rnic_handle: Be32,
        pub pd_id: Be32,
    }

    /// Creates an invalid region for NSMR_FASTREG. Only such regions and type 2 windows can be
    /// invalidated.
    pub struct NsmrStagAlloc {
        pub header: Header,
        pub rnic_handle: Be32,
        pub pbl_depth: Be32,
        pub pd_id: Be32,
        /// [`MemFlags`]. Without REMOTE, a registration cannot give remote rights.
        pub flags: Be32,
    }

    pub struct RegionReply {
        pub header: Header,
        pub pbl_depth: Be32,
        pub stag_index: Be32,
    }

    pub struct StagReply {
        pub header: Header,
        pub stag_index: Be32,
    }

    /// Creates a region. It is valid once its page list is complete, here or by NSMR_PBL.
    pub struct NsmrRegister {
        pub header: Header,
        pub va: Be64,
        pub rnic_handle: Be32,
        pub flags: MemFlags,
        pub stag_key: u8,
        pub pad: u8,
        pub pd_id: Be32,
        pub pages: PageList,
        pub paddrs: [Be64; FIRST_PAGES],
        pub extension: LongLength,
    }

    /// How a region lies in its pages.
    pub struct PageList {
        /// The entries in the whole list: just as many as the region touches.
        pub pbl_depth: Be32,
        /// The page size. Every address is a multiple of it.
        pub pbe_size: Be32,
        /// The offset of the first byte in the first page.
        pub fbo: Be32,
        /// The low half of the region's length.
        pub length: Be32,
        /// The entries in this message.
        pub addrs_length: Be32,
    }

    pub struct LongLength {
        /// The high half of the region's length.
        pub length_high: Be32,
    }

    /// Continues a page list. After a failure the region stays, invalid, until STAG_DEALLOC.
    pub struct NsmrPbl {
        pub header: Header,
        pub rnic_handle: Be32,
        /// [`MemFlags::PBL_COMPLETE`] or none.
        pub flags: Be32,
        pub stag_index: Be32,
        pub addrs_length: Be32,
        pub paddrs: [Be64; MORE_PAGES],
    }

    /// Gives a region without windows a new PD, key byte and rights and, unless `pbl_depth` is
    /// zero, a new address, length and page list.
    pub struct NsmrReregister {
        pub header: Header,
        pub va: Be64,
        pub rnic_handle: Be32,
        pub flags: MemFlags,
        pub stag_key: u8,
        pub pad: u8,
        pub stag_index: Be32,
        pub pd_id: Be32,
        pub pages: PageList,
        pub pad1: Be32,
        pub paddrs: [Be64; FIRST_PAGES],
        pub extension: LongLength,
    }

    /// Creates a region with the pages and length of a valid one. Either may outlive the other.
    pub struct SmrRegister {
        pub header: Header,
        pub va: Be64,
        pub rnic_handle: Be32,
        pub flags: MemFlags,
        pub stag_key: u8,
        pub pad: u8,
        pub stag_index: Be32,
        pub pd_id: Be32,
    }

    /// Destroys a region or window, even one that work requests name: they fail. Only a bound
    /// window or a queue keeps a region IN_USE (STAG_IN_USE).
    pub struct StagDealloc {
        pub header: Header,
        pub rnic_handle: Be32,
        pub stag_index: Be32,
    }

    pub struct MrQuery {
        pub header: Header,
        pub rnic_handle: Be32,
        pub stag_index: Be32,
    }

    pub struct MrQueryReply {
        pub header: Header,
        pub stag_key: u8,
        pub pad: [u8; 3],
        pub pd_id: Be32,
        /// [`MemFlags`].
        pub flags: Be32,
        pub pbl_depth: Be32,
        pub va: Be64,
        pub length: Be64,
    }

    /// Creates an unbound window. Destroying a QP unbinds the type 2 windows that it bound.
    pub struct MwAlloc {
        pub header: Header,
        pub rnic_handle: Be32,
        pub pd_id: Be32,
        /// [`MemFlags::WINDOW_TYPE_2`] or none.
        pub flags: Be32,
    }

    pub struct MwQuery {
        pub header: Header,
        pub rnic_handle: Be32,
        pub stag_index: Be32,
    }

    pub struct MwQueryReply {
        pub header: Header,
        pub stag_key: u8,
        pub pad: [u8; 3],
        pub pd_id: Be32,
        /// [`MemFlags`].
        pub flags: Be32,
        /// The key of the region that it is bound to.
        pub region: Be32,
        pub va: Be64,
        pub length: Be64,
    }
}
