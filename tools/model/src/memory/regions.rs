// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about PDs, regions and windows.

use super::{
    keys::{Key, Keys, Kind, REMOTE_RIGHTS},
    pages::Pages,
    paging::Fault,
};
use crate::Result;
use rnic_wr::{
    cmd::*,
    codes::{HeaderFlags, MemFlags},
    limits::*,
    status::Status,
    Be32, Be64,
};
use std::{collections::VecDeque, sync::Arc};

/// What a host may choose about any region.
pub const REGION_FLAGS: MemFlags = REMOTE_RIGHTS
    .union(MemFlags::LOCAL_READ)
    .union(MemFlags::LOCAL_WRITE)
    .union(MemFlags::WINDOW_BIND)
    .union(MemFlags::REMOTE)
    .union(MemFlags::VA_BASED)
    .union(MemFlags::FLUSH_GLOBAL)
    .union(MemFlags::FLUSH_PERSISTENT);

/// Whether a peer could change what `local` does not let the owner change.
pub fn exceeds(remote: MemFlags, local: MemFlags) -> bool {
    remote.intersects(MemFlags::REMOTE_WRITE | MemFlags::REMOTE_ATOMIC)
        && !local.contains(MemFlags::LOCAL_WRITE)
}

pub fn region_flags(flags: MemFlags) -> Result<MemFlags> {
    let valid = REGION_FLAGS.contains(flags) && !exceeds(flags, flags);
    valid.then_some(flags).ok_or(Status::INVALID_ACCESS_RIGHTS)
}

/// The address of the first of `length` bytes.
pub fn base(flags: MemFlags, va: u64, length: u64) -> Result<u64> {
    let base = u64::from(flags.contains(MemFlags::VA_BASED)) * va;
    let last = base.checked_add(length.saturating_sub(1));
    last.and(Some(base)).ok_or(Status::INVALID_VA)
}

/// Appends the first `count` of `addresses` to a list that is to have `depth` in the end.
fn extend(
    pages: &mut Pages,
    (depth, blocks): (u32, bool),
    (addresses, count): (&[Be64], Be32),
    complete: bool,
) -> Result {
    let addresses = addresses.get(..count.get() as usize);
    let addresses = addresses.ok_or(Status::PBL_TOO_BIG)?;
    let total = pages.list.len() + addresses.len();
    if total > depth as usize {
        return Err(Status::PBL_TOO_BIG);
    }
    if complete && total < depth as usize {
        return Err(Status::INVALID_PBE);
    }
    for address in addresses.iter().map(|address| address.get()) {
        if address.checked_add(pages.size - 1).is_none() || (!blocks && address % pages.size != 0) {
            return Err(Status::INVALID_PBE);
        }
        pages.list.push(address);
    }
    Ok(())
}

fn region_reply(depth: u32, stag_index: Be32) -> RegionReply {
    RegionReply {
        pbl_depth: depth.into(),
        stag_index,
        ..RegionReply::default()
    }
}

impl Keys {
    pub fn pd_alloc(&mut self, request: &PdAlloc) -> Result {
        let pd = request.pd_id.get();
        if pd >= MAX_PDS {
            return Err(Status::INVALID_PD);
        }
        if self.pds.contains_key(&pd) {
            return Err(Status::PD_IN_USE);
        }
        self.pds.insert(pd, Default::default());
        Ok(())
    }

    pub fn pd_dealloc(&mut self, request: &PdDealloc) -> Result {
        let pd = request.pd_id.get();
        if self.pds.get(&pd).ok_or(Status::INVALID_PD)?.count() > 0 {
            return Err(Status::PD_IN_USE);
        }
        self.pds.remove(&pd);
        Ok(())
    }

    /// Checks that `depth` more entries fit once `freed` have gone.
    fn check_room(&self, depth: u32, freed: u32) -> Result {
        if depth > MAX_PAGES {
            return Err(Status::PBL_TOO_BIG);
        }
        let fits = self.entries - freed + depth <= MAX_PAGES;
        fits.then_some(()).ok_or(Status::INSUFFICIENT_RESOURCES)
    }

    /// The entries that go when `key` does.
    fn own_entries(key: &Key) -> u32 {
        u32::from(!key.is_shared()) * key.depth
    }

    fn count_of(&mut self, key: &Key) -> Option<(&mut u32, u32)> {
        match key.kind {
            _ if key.is_ring() => None,
            Kind::Window { .. } => Some((&mut self.windows, MAX_MWS)),
            _ => Some((&mut self.regions, MAX_MRS)),
        }
    }

    pub(super) fn add(&mut self, key: Key, byte: u8) -> Result<Be32> {
        // Rings take what the table has beyond regions and windows.
        let rings = self.table.objects.len() as u32 - self.regions - self.windows;
        let entries = Self::own_entries(&key);
        match self.count_of(&key) {
            Some((count, limit)) if *count < limit => *count += 1,
            None if rings < 2 * (MAX_QPS + MAX_CQS + MAX_SRQS + MAX_CONTEXTS) => {}
            _ => return Err(Status::INSUFFICIENT_RESOURCES),
        }
        let stag = |index| (index << 8) | u32::from(byte);
        let index = self.table.insert(|index| Key {
            stag: stag(index),
            ..key
        });
        self.entries += entries;
        Ok(stag(index).into())
    }

    fn find(&self, stag: Be32) -> Result<&Key> {
        let key = self.table.get(stag.get() >> 8);
        key.ok_or(Status::INVALID_STAG_INDEX)
    }

    /// A valid region that NSMR_REGISTER or SMR_REGISTER made, with no rings in it.
    fn plain_region(&self, stag: Be32) -> Result<&Key> {
        Some(self.find(stag)?)
            .filter(|key| matches!(key.kind, Kind::Region { .. }) && key.valid && !key.is_ring())
            .ok_or(Status::INVALID_REGION)
    }

    /// Gives `key` its length and the start of its page list.
    fn load(&self, key: &mut Key, start: &NsmrRegister, freed: u32) -> Result {
        let list = &start.pages;
        let extended = start.header.flags.contains(HeaderFlags::EXTENDED);
        let high = u64::from(extended) * u64::from(start.extension.length_high.get());
        let length = (high << 32) | u64::from(list.length.get());
        let (size, first, depth) = (list.pbe_size.get(), list.fbo.get(), list.pbl_depth.get());
        let blocks = self.block_mode && !key.is_ring();
        if size == 0 || (!blocks && (!size.is_power_of_two() || size & PAGE_SIZES == 0)) {
            return Err(Status::INVALID_PAGE_SIZE);
        }
        if first >= size || (key.is_ring() && first as usize % PAGE_SIZE != 0) {
            return Err(Status::INVALID_FBO);
        }
        if !(1..=MAX_REGION_BYTES).contains(&length) {
            return Err(Status::INVALID_LENGTH);
        }
        self.check_room(depth, freed)?;
        if (u64::from(first) + length).div_ceil(size.into()) != u64::from(depth) {
            return Err(Status::INVALID_LENGTH);
        }
        let mut pages = Pages {
            list: Vec::with_capacity(depth as usize),
            size: size.into(),
            first: first.into(),
            table: None,
        };
        let complete = start.flags.contains(MemFlags::PBL_COMPLETE);
        let addresses = (&start.paddrs[..], list.addrs_length);
        extend(&mut pages, (depth, blocks), addresses, complete)?;
        key.kind = Kind::Region { loading: !complete };
        (key.valid, key.length, key.depth) = (complete, length, depth);
        key.pages = Arc::new(pages);
        Ok(())
    }

    /// A region that has no memory yet.
    pub(super) fn region(&self, pd: Be32, flags: MemFlags) -> Result<Key> {
        self.key(pd, region_flags(flags.without(MemFlags::PBL_COMPLETE))?)
    }

    fn key(&self, pd: Be32, flags: MemFlags) -> Result<Key> {
        Ok(Key {
            pd: pd.get(),
            _pd_use: self.use_pd(pd.get())?,
            flags,
            ..Key::default()
        })
    }

    /// A region with the memory of `other`.
    fn region_like(&self, other: &Key, pd: Be32, flags: MemFlags) -> Result<Key> {
        Ok(Key {
            valid: true,
            length: other.length,
            pages: other.pages.clone(),
            depth: other.depth,
            ..self.region(pd, flags)?
        })
    }

    pub fn register(&mut self, request: &NsmrRegister) -> Result<RegionReply> {
        let mut key = Key::default();
        match request.flags.contains(MemFlags::RING) {
            true => key.flags = MemFlags::RING,
            false => key = self.region(request.pd_id, request.flags)?,
        }
        self.load(&mut key, request, 0)?;
        key.base = base(key.flags, request.va.get(), key.length)?;
        Ok(region_reply(key.depth, self.add(key, request.stag_key)?))
    }

    pub fn continue_list(&mut self, request: &NsmrPbl) -> Result {
        let key = self.table.get_mut(request.stag_index.get() >> 8);
        let key = key.ok_or(Status::INVALID_STAG_INDEX)?;
        let limits = (key.depth, self.block_mode && !key.is_ring());
        let (Kind::Region { loading: true }, Some(pages)) =
            (key.kind, Arc::get_mut(&mut key.pages))
        else {
            return Err(Status::INVALID_REGION);
        };
        key.kind = Kind::Region { loading: false };
        let complete = match MemFlags::from_wide(request.flags) {
            Some(MemFlags::PBL_COMPLETE) => true,
            Some(MemFlags::NONE) => false,
            _ => return Err(Status::INVALID_MODIFIER),
        };
        let addresses = (&request.paddrs[..], request.addrs_length);
        extend(pages, limits, addresses, complete)?;
        key.kind = Kind::Region { loading: !complete };
        key.valid = complete;
        Ok(())
    }

    pub fn reregister(&mut self, request: &NsmrReregister) -> Result<RegionReply> {
        let old = self.plain_region(request.stag_index)?;
        if old.is_in_use() {
            return Err(Status::STAG_IN_USE);
        }
        let mut freed = Self::own_entries(old);
        let mut key = self.region_like(old, request.pd_id, request.flags)?;
        let mut va = old.base;
        if request.pages.pbl_depth == 0 {
            freed = key.depth;
        } else {
            let start = NsmrRegister {
                header: request.header,
                flags: request.flags,
                pages: request.pages,
                paddrs: request.paddrs,
                extension: request.extension,
                ..NsmrRegister::default()
            };
            self.load(&mut key, &start, freed)?;
            va = request.va.get();
        }
        key.base = base(key.flags, va, key.length)?;
        key.stag = (old.stag & !0xff) | u32::from(request.stag_key);

        self.entries = self.entries - freed + key.depth;
        let reply = region_reply(key.depth, key.stag.into());
        self.table.objects.insert(key.stag >> 8, key);
        Ok(reply)
    }

    pub fn share(&mut self, request: &SmrRegister) -> Result<StagReply> {
        let other = self.plain_region(request.stag_index)?;
        let mut key = self.region_like(other, request.pd_id, request.flags)?;
        key.base = base(key.flags, request.va.get(), key.length)?;
        Ok(StagReply {
            stag_index: self.add(key, request.stag_key)?,
            ..StagReply::default()
        })
    }

    pub fn stag_alloc(&mut self, request: &NsmrStagAlloc) -> Result<RegionReply> {
        let flags = MemFlags::from_wide(request.flags).ok_or(Status::INVALID_ACCESS_RIGHTS)?;
        let mut key = self.region(request.pd_id, flags)?;
        let remote = flags.contains(MemFlags::REMOTE);
        key.kind = Kind::Fast { remote };
        key.depth = match request.pbl_depth.get() {
            0 => return Err(Status::INVALID_LENGTH),
            depth @ ..=MAX_FASTREG_PAGES => depth,
            _ => return Err(Status::PBL_TOO_BIG),
        };
        self.check_room(key.depth, 0)?;
        key.pages = Arc::new(Pages {
            list: Vec::with_capacity(key.depth as usize),
            ..Pages::default()
        });
        Ok(region_reply(key.depth, self.add(key, 0)?))
    }

    pub fn window_alloc(&mut self, request: &MwAlloc) -> Result<StagReply> {
        let flags = MemFlags::from_wide(request.flags)
            .filter(|flags| MemFlags::WINDOW_TYPE_2.contains(*flags))
            .ok_or(Status::INVALID_MODIFIER)?;
        let (mut key, qp) = (self.key(request.pd_id, flags)?, None);
        key.kind = Kind::Window { region: 0, qp };
        Ok(StagReply {
            stag_index: self.add(key, 0)?,
            ..StagReply::default()
        })
    }

    /// Returns the page faults that the region had.
    pub fn dealloc(&mut self, request: &StagDealloc) -> Result<VecDeque<Fault>> {
        if self.find(request.stag_index)?.is_in_use() {
            return Err(Status::STAG_IN_USE);
        }
        let index = request.stag_index.get() >> 8;
        self.unbind(index);
        let key = self.table.objects.remove(&index);
        let mut key = key.ok_or(Status::INVALID_STAG_INDEX)?;
        self.entries -= Self::own_entries(&key);
        if let Some((count, _)) = self.count_of(&key) {
            *count -= 1;
        }
        Ok(self.forget_paged(&mut key))
    }

    fn reported_flags(key: &Key) -> Be32 {
        let state = MemFlags::STAG_VALID.when(key.valid) | MemFlags::SHARED.when(key.is_shared());
        (key.flags | state).wide()
    }

    pub fn region_query(&self, request: &MrQuery) -> Result<MrQueryReply> {
        let key = self.find(request.stag_index)?;
        if key.is_window() {
            return Err(Status::INVALID_REGION);
        }
        Ok(MrQueryReply {
            stag_key: key.stag as u8,
            pd_id: key.pd.into(),
            flags: Self::reported_flags(key),
            pbl_depth: key.depth.into(),
            va: key.base.into(),
            length: key.length.into(),
            ..MrQueryReply::default()
        })
    }

    pub fn window_query(&self, request: &MwQuery) -> Result<MwQueryReply> {
        let key = self.find(request.stag_index)?;
        let Kind::Window { region, .. } = key.kind else {
            return Err(Status::INVALID_WINDOW);
        };
        Ok(MwQueryReply {
            stag_key: key.stag as u8,
            pd_id: key.pd.into(),
            flags: Self::reported_flags(key),
            region: region.into(),
            va: key.base.into(),
            length: key.length.into(),
            ..MwQueryReply::default()
        })
    }
}
