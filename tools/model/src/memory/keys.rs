// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PDs and keys, and the one check that every access to a region or window passes.

use super::{pages::Pages, paging, Dma, SpanList, Unmapped};
use crate::{
    table::{SparseTable, Users},
    QpId, Result,
};
use rnic_transport::Denial;
use rnic_wr::{codes::MemFlags, limits::MAX_PAGES, status::Status, work::Sge};
use smart_default::SmartDefault;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// The most that keys and their page lists take. A table of 2^17 holds every region, window and
/// ring, and may be half empty.
#[allow(dead_code)] // Rust 1.85 overlooks the assertion that uses it.
pub const MOST_BYTES: usize = (2 << 17) * (size_of::<Key>() + size_of::<Pages>())
    + MAX_PAGES as usize * size_of::<u64>()
    + paging::MOST_BYTES;

pub const REMOTE_RIGHTS: MemFlags = MemFlags::REMOTE_READ
    .union(MemFlags::REMOTE_WRITE)
    .union(MemFlags::REMOTE_ATOMIC);

impl From<Unmapped> for Denial {
    fn from(_: Unmapped) -> Self {
        Self::Unmapped
    }
}

/// The status of a WQE whose own key is denied.
pub fn status_of(denial: Denial) -> Status {
    match denial {
        Denial::Key => Status::INVALID_STAG,
        Denial::Owner => Status::INVALID_PD_ID,
        Denial::Rights => Status::ACCESS_VIOLATION,
        Denial::Bounds => Status::BASE_AND_BOUNDS_VIOLATION,
        Denial::Wrap => Status::WRAP_ERROR,
        Denial::Unmapped => Status::INVALID_ADDRESS,
    }
}

/// On whose behalf a key is used.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub pd: u32,
    pub qp: QpId,
    /// STag 0 means bus addresses.
    pub privileged: bool,
}

#[derive(Clone, Copy, Debug, SmartDefault, PartialEq, Eq)]
pub enum Kind {
    /// Registered by verbs. `loading` is whether NSMR_PBL may go on.
    #[default]
    Region { loading: bool },
    /// It gets its pages on demand.
    Paged,
    /// Registered by work requests. `remote` is whether they may give remote rights.
    Fast { remote: bool },
    /// `region` is zero while it is not bound. `qp` is the one that bound a type 2 window.
    Window { region: u32, qp: Option<QpId> },
}

/// A region or a window.
#[derive(Debug, Default)]
pub struct Key {
    pub stag: u32,
    pub kind: Kind,
    pub valid: bool,
    pub pd: u32,
    pub _pd_use: Users,
    /// Rights, REMOTE, VA_BASED, RING and WINDOW_TYPE_2.
    pub flags: MemFlags,
    /// The address of its first byte.
    pub base: u64,
    pub length: u64,
    pub pages: Arc<Pages>,
    /// Where a window starts in its region.
    pub offset: u64,
    /// The entries that its page list has, or may have.
    pub depth: u32,
    /// Those that are bound to it.
    pub windows: u32,
}

impl Key {
    /// Whether windows are bound to it, or a queue lies in it.
    pub fn is_in_use(&self) -> bool {
        self.windows > 0 || (self.is_ring() && Arc::strong_count(&self.pages) > 1)
    }

    pub fn is_window(&self) -> bool {
        matches!(self.kind, Kind::Window { .. })
    }

    pub fn is_ring(&self) -> bool {
        self.flags.contains(MemFlags::RING)
    }

    /// Whether another region has the same page list.
    pub fn is_shared(&self) -> bool {
        !self.is_window() && !self.is_ring() && Arc::strong_count(&self.pages) > 1
    }

    /// The offset of a range from the first byte.
    #[inline]
    pub fn locate(&self, address: u64, length: u64) -> Result<u64, Denial> {
        let last = address.checked_add(length.saturating_sub(1));
        last.ok_or(Denial::Wrap)?;
        let offset = address.checked_sub(self.base).ok_or(Denial::Bounds)?;
        let room = self.length.checked_sub(offset).ok_or(Denial::Bounds)?;
        (length <= room).then_some(offset).ok_or(Denial::Bounds)
    }
}

#[derive(Default)]
pub struct Keys {
    /// By the upper 24 bits of the STag.
    pub table: SparseTable<Key>,
    pub pds: BTreeMap<u32, Users>,
    /// The type 2 windows that each QP has bound.
    pub tied: BTreeSet<(QpId, u32)>,
    pub regions: u32,
    pub windows: u32,
    /// Page list entries, in all.
    pub entries: u32,
    pub block_mode: bool,
    /// The regions that are paged on demand, and the blocks of their page tables.
    pub paged: u32,
    pub blocks: u32,
}

/// The pieces of a list that hold `length` bytes from `offset` on, each with the bytes to skip in it
/// and to take from it.
#[inline]
pub fn pieces(
    sges: &[Sge],
    (mut offset, mut length): (u32, u32),
) -> impl Iterator<Item = (&Sge, u32, u32)> {
    sges.iter().filter_map(move |sge| {
        let skipped = offset.min(sge.length.get());
        let part = length.min(sge.length.get() - skipped);
        (offset, length) = (offset - skipped, length - part);
        (part > 0).then_some((sge, skipped, part))
    })
}

impl Keys {
    pub fn use_pd(&self, pd: u32) -> Result<Users> {
        self.pds.get(&pd).cloned().ok_or(Status::INVALID_PD)
    }

    /// The pages and offset of a range, if its key gives `owner` this `right` to it.
    #[inline]
    pub fn grant(
        &self,
        owner: Owner,
        right: MemFlags,
        stag: u32,
        (address, length): (u64, u64),
    ) -> Result<(&Pages, u64), Denial> {
        let key = self.table.get(stag >> 8);
        let key = key.filter(|key| key.valid && key.stag == stag && !key.is_ring());
        let key = key.ok_or(Denial::Key)?;
        if key.pd != owner.pd {
            return Err(Denial::Owner);
        }
        let (pages, tied) = match key.kind {
            Kind::Window { region, qp } => {
                let region = self.table.get(region >> 8).ok_or(Denial::Key)?;
                (&region.pages, qp)
            }
            _ => (&key.pages, None),
        };
        if tied.is_some_and(|qp| qp != owner.qp) {
            return Err(Denial::Owner);
        }
        if !key.flags.contains(right) {
            return Err(Denial::Rights);
        }
        Ok((pages, key.offset + key.locate(address, length)?))
    }

    /// Checks all of a work request's list.
    #[inline]
    pub fn check_list(&self, owner: Owner, write: bool, sges: &[Sge]) -> Result<(), Denial> {
        let mut sges = sges.iter().filter(|sge| sge.length != 0);
        sges.try_for_each(|sge| self.grant_local(owner, write, sge).map(drop))
    }

    /// Gives `None` for bus addresses.
    #[inline]
    fn grant_local(
        &self,
        owner: Owner,
        write: bool,
        sge: &Sge,
    ) -> Result<Option<(&Pages, u64)>, Denial> {
        let (address, length) = (sge.address.get(), u64::from(sge.length.get()));
        if sge.stag == 0 && owner.privileged {
            let end = address.checked_add(length);
            return end.and(Some(None)).ok_or(Denial::Wrap);
        }
        let right = [MemFlags::LOCAL_READ, MemFlags::LOCAL_WRITE][usize::from(write)];
        (self.grant(owner, right, sge.stag.get(), (address, length))).map(Some)
    }

    /// Appends `length` bytes of a work request's list, from `offset` on, to `list`.
    #[inline]
    pub fn gather_list(
        &self,
        dma: &Dma,
        owner: Owner,
        (sges, write): (&[Sge], bool),
        (offset, mut length): (u32, u32),
        list: &mut SpanList,
    ) -> Result<(), Denial> {
        for (sge, skipped, part) in pieces(sges, (offset, length)) {
            length -= part;
            let (skipped, part) = (u64::from(skipped), part as usize);
            match self.grant_local(owner, write, sge)? {
                Some((pages, start)) => pages.gather(dma, (start + skipped, part), write, list)?,
                None => dma.gather(sge.address.get() + skipped, part, write, list)?,
            }
        }
        (length == 0).then_some(()).ok_or(Denial::Bounds)
    }
}
