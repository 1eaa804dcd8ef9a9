// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Regions that are paged on demand: their page tables, and the faults that wait for the host.

use super::{
    keys::{Key, Keys, Kind, Owner},
    pages::Pages,
    regions::base,
    Unmapped,
};
use crate::{QpId, Result};
use rnic_wr::{
    cmd::{OdpRegister, PagesMap, PagesUnmap, StagReply, PAGE_READABLE, PAGE_WRITABLE},
    codes::MemFlags,
    limits::{BLOCK_PAGES, MAX_BLOCKS, MAX_FAULT_PAGES, MAX_ODP_MRS, PAGE_SIZE},
    status::Status,
};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

const PAGE: u64 = PAGE_SIZE as u64;
const BLOCK: u64 = BLOCK_PAGES as u64;

/// The faults that a region keeps in line. A QP that finds no place asks again later.
const MAX_FAULTS: usize = 16;

/// The most that page tables and faults take. A block is allowed as much again for its node.
pub const MOST_BYTES: usize = MAX_BLOCKS as usize * 2 * size_of::<Block>()
    + MAX_ODP_MRS as usize * (size_of::<PageTable>() + MAX_FAULTS * size_of::<Fault>());

type Block = [u64; BLOCK_PAGES];

/// Pages that a QP has asked for.
#[derive(Clone, Debug)]
pub struct Fault {
    pub qp: QpId,
    pub pages: Range<u64>,
    pub write: bool,
}

#[derive(Debug, Default)]
pub struct PageTable {
    /// Each has a page.
    blocks: BTreeMap<u64, Box<Block>>,
    /// The host has the first.
    pub faults: VecDeque<Fault>,
    /// Rises when pages go during a fault, and falls with each fault. The host may be losing pages
    /// as fast as it finds them, and then only short faults lead to progress.
    contention: u32,
    pub stag: u32,
    pub user_context: u64,
}

/// The pages that `length` bytes from `offset` on touch.
pub fn pages_of(offset: u64, length: u32) -> Range<u64> {
    offset / PAGE..offset.saturating_add(length.into()).div_ceil(PAGE)
}

impl PageTable {
    /// The bus address of each page, if it may be used.
    #[inline]
    fn lookup(&self, pages: Range<u64>, write: bool) -> impl Iterator<Item = Option<u64>> + '_ {
        let (first, right) = (
            pages.start,
            [PAGE_READABLE, PAGE_WRITABLE][usize::from(write)],
        );
        let mut block = None;
        pages.map(move |page| {
            if page == first || page % BLOCK == 0 {
                block = self.blocks.get(&(page / BLOCK));
            }
            let entry = block?[(page % BLOCK) as usize];
            (entry & right != 0).then_some(entry & !(PAGE - 1))
        })
    }

    /// For each page of a range in turn: the bus address of an offset in it, and the bytes left.
    #[inline]
    pub(super) fn locator(
        &self,
        (offset, length): (u64, usize),
        write: bool,
    ) -> impl FnMut(u64) -> Result<(u64, u64), Unmapped> + '_ {
        let mut pages = self.lookup(pages_of(offset, length as u32), write);
        move |at| {
            let page = pages.next().flatten().ok_or(Unmapped)?;
            Ok((page + at % PAGE, PAGE - at % PAGE))
        }
    }

    /// The most pages that a fault asks for. Two hold a packet.
    pub fn reach(&self) -> u32 {
        (MAX_FAULT_PAGES >> self.contention).max(2)
    }

    /// Takes the fault that the host is done with.
    pub fn end_fault(&mut self) -> Option<Fault> {
        self.contention = self.contention.saturating_sub(1);
        self.faults.pop_front()
    }

    pub fn first_missing(&self, pages: Range<u64>, write: bool) -> Option<u64> {
        let mut found = pages.clone().zip(self.lookup(pages, write));
        found.find_map(|(page, address)| address.is_none().then_some(page))
    }

    /// Whether its QP waits already for a fault that makes this one needless.
    pub fn has_asked(&self, new: &Fault) -> bool {
        self.faults.iter().any(|old| {
            (old.qp, old.write) == (new.qp, new.write)
                && old.pages.contains(&new.pages.start)
                && (old.pages.start < new.pages.start || old.pages.end >= new.pages.end)
        })
    }

    pub fn has_room(&self) -> bool {
        self.faults.len() < MAX_FAULTS
    }
}

impl Key {
    pub(super) fn page_table(&mut self) -> Option<&mut PageTable> {
        Arc::get_mut(&mut self.pages)?.table.as_deref_mut()
    }
}

impl Keys {
    pub fn page_table(&mut self, stag: u32) -> Result<&mut PageTable> {
        let key = self.table.get_mut(stag >> 8);
        let key = key.ok_or(Status::INVALID_STAG_INDEX)?;
        key.page_table().ok_or(Status::INVALID_REGION)
    }

    /// If a range is granted and paged: its region's table, and its offset from the first page.
    pub fn locate_paged(
        &mut self,
        owner: Owner,
        right: MemFlags,
        stag: u32,
        range: (u64, u64),
    ) -> Option<(&mut PageTable, u64)> {
        let (pages, offset) = self.grant(owner, right, stag, range).ok()?;
        let (region, offset) = (pages.table.as_ref()?.stag, pages.first + offset);
        Some((self.page_table(region).ok()?, offset))
    }

    pub fn register_paged(&mut self, request: &OdpRegister) -> Result<StagReply> {
        let (first, length) = (u64::from(request.fbo.get()), request.length.get());
        if first >= PAGE {
            return Err(Status::INVALID_FBO);
        }
        if length == 0 || first.checked_add(length).is_none() {
            return Err(Status::INVALID_LENGTH);
        }
        if self.paged == MAX_ODP_MRS {
            return Err(Status::INSUFFICIENT_RESOURCES);
        }
        let pages = Pages {
            first,
            table: Some(Box::default()),
            ..Pages::default()
        };
        let key = Key {
            kind: Kind::Paged,
            valid: true,
            base: base(request.flags, request.va.get(), length)?,
            length,
            pages: Arc::new(pages),
            ..self.region(request.pd_id, request.flags)?
        };
        let stag_index = self.add(key, request.stag_key)?;
        self.paged += 1;
        let table = self.page_table(stag_index.get())?;
        (table.stag, table.user_context) = (stag_index.get(), request.user_context.get());
        Ok(StagReply {
            stag_index,
            ..StagReply::default()
        })
    }

    /// Accounts for a region that has been destroyed, and returns its faults.
    pub(super) fn forget_paged(&mut self, key: &mut Key) -> VecDeque<Fault> {
        let Some(table) = key.page_table() else {
            return VecDeque::new();
        };
        self.paged -= 1;
        self.blocks -= table.blocks.len() as u32;
        std::mem::take(&mut table.faults)
    }

    pub fn map_pages(&mut self, request: &PagesMap) -> Result {
        let (is_full, index) = (self.blocks == MAX_BLOCKS, request.block.get());
        let table = self.page_table(request.stag_index.get())?;
        let entries = request.entries.map(|entry| entry.get());
        let unknown = (PAGE - 1) & !(PAGE_READABLE | PAGE_WRITABLE);
        if index > u64::MAX / PAGE / BLOCK || entries.iter().any(|entry| entry & unknown != 0) {
            return Err(Status::INVALID_PBE);
        }
        if entries.iter().all(|entry| entry & PAGE_READABLE == 0) {
            return Ok(());
        }
        let is_new = !table.blocks.contains_key(&index);
        if is_new && is_full {
            return Err(Status::INSUFFICIENT_RESOURCES);
        }
        let block = table.blocks.entry(index);
        let block = block.or_insert_with(|| Box::new([0; BLOCK_PAGES]));
        for (old, new) in block.iter_mut().zip(entries) {
            if new & PAGE_READABLE != 0 {
                *old = new;
            }
        }
        self.blocks += u32::from(is_new);
        Ok(())
    }

    /// Says how many pages there were in the range.
    pub fn unmap_pages(&mut self, request: &PagesUnmap) -> Result<u64> {
        let table = self.page_table(request.stag_index.get())?;
        let first = request.first_page.get();
        let pages = first..first.saturating_add(request.pages.get());
        let (mut removed, mut emptied) = (0, Vec::new());
        for (index, block) in (table.blocks).range_mut(first / BLOCK..pages.end.div_ceil(BLOCK)) {
            for (page, entry) in (index * BLOCK..).zip(block.iter_mut()) {
                removed += u64::from(pages.contains(&page) && std::mem::take(entry) != 0);
            }
            emptied.extend(block.iter().all(|entry| *entry == 0).then_some(*index));
        }
        for index in &emptied {
            table.blocks.remove(index);
        }
        if removed > 0 && !table.faults.is_empty() {
            table.contention = (table.contention + 2).min(MAX_FAULT_PAGES.ilog2());
        }
        self.blocks -= emptied.len() as u32;
        Ok(removed)
    }
}
