// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The work requests that change keys: fast registration, binding and invalidation.

use super::{
    keys::{status_of, Key, Keys, Kind, Owner, REMOTE_RIGHTS},
    regions::{base, exceeds, region_flags},
    Dma,
};
use crate::{QpId, Result};
use rnic_wr::{codes::MemFlags, limits::PAGE_SIZES, status::Status, work::SendRequest};
use std::sync::Arc;
use zerocopy::IntoBytes as _;

impl Keys {
    fn owned(&mut self, owner: Owner, stag: u32) -> Result<&mut Key> {
        let key = self.table.get_mut(stag >> 8).filter(|key| !key.is_ring());
        let key = key.ok_or(Status::INVALID_STAG)?;
        let own = key.pd == owner.pd;
        own.then_some(key).ok_or(Status::INVALID_PD_ID)
    }

    pub fn fast_register(&mut self, dma: &Dma, owner: Owner, request: &SendRequest) -> Result {
        if !owner.privileged {
            return Err(Status::QP_NOT_PRIVILEGED);
        }
        let key = self.owned(owner, request.stag.get())?;
        let Kind::Fast { remote } = key.kind else {
            return Err(Status::INVALID_REGION);
        };
        if key.valid {
            return Err(Status::STAG_STATE_NOT_INVALID);
        }
        let flags = region_flags(request.access)?;
        if !remote && flags.intersects(REMOTE_RIGHTS | MemFlags::REMOTE) {
            return Err(Status::INVALID_ACCESS_RIGHTS);
        }
        let size = 1u32.checked_shl(request.page_shift.into());
        let size = size.filter(|size| size & PAGE_SIZES != 0);
        let size = u64::from(size.ok_or(Status::INVALID_PAGE_SIZE)?);
        let (count, length) = (request.page_count.get(), request.operand.get());
        if count > key.depth {
            return Err(Status::PBL_TOO_BIG);
        }
        let first = request.address.get() % size;
        if count == 0 || length > u64::from(count) * size - first {
            return Err(Status::INVALID_LENGTH);
        }
        let base = base(flags, request.address.get(), length)?;

        // The list of an invalid key means nothing, so it can be checked in its place.
        let pages = Arc::get_mut(&mut key.pages).ok_or(Status::STAG_IN_USE)?;
        pages.list.resize(count as usize, 0);
        dma.read(request.argument.get(), pages.list.as_mut_bytes())
            .map_err(|_| Status::INVALID_ADDRESS)?;
        for address in &mut pages.list {
            *address = u64::from_be(*address);
            if *address & (size - 1) != 0 {
                return Err(Status::INVALID_PBE);
            }
        }
        (pages.size, pages.first) = (size, first);
        key.stag = request.stag.get();
        key.flags = flags | MemFlags::REMOTE.when(remote);
        (key.base, key.length, key.valid) = (base, length, true);
        Ok(())
    }

    /// Binding a type 1 window to no bytes unbinds it.
    pub fn bind(&mut self, owner: Owner, request: &SendRequest) -> Result {
        let (stag, flags, length) = (request.stag.get(), request.access, request.operand.get());
        let type_2 = flags.contains(MemFlags::WINDOW_TYPE_2);
        let window = self.owned(owner, stag)?;
        if !window.is_window() || window.flags.contains(MemFlags::WINDOW_TYPE_2) != type_2 {
            return Err(Status::INVALID_WINDOW);
        }
        if type_2 && window.valid {
            return Err(Status::STAG_STATE_NOT_INVALID);
        }
        // Local rights mean nothing in a window, and programs pass them all the same.
        let flags = flags.without(MemFlags::LOCAL_READ | MemFlags::LOCAL_WRITE);
        if !(REMOTE_RIGHTS | MemFlags::VA_BASED | MemFlags::WINDOW_TYPE_2).contains(flags) {
            return Err(Status::INVALID_ACCESS_RIGHTS);
        }
        if length == 0 && type_2 {
            return Err(Status::INVALID_LENGTH);
        }
        if length == 0 {
            window.stag = stag;
            self.unbind(stag >> 8);
            return Ok(());
        }

        let region = self.owned(owner, request.region.get())?;
        if !region.valid || region.is_window() || region.stag != request.region.get() {
            return Err(Status::INVALID_REGION);
        }
        let needed = MemFlags::WINDOW_BIND | MemFlags::REMOTE.when(flags.intersects(REMOTE_RIGHTS));
        if !region.flags.contains(needed) || exceeds(flags, region.flags) {
            return Err(Status::ACCESS_VIOLATION);
        }
        let offset = region
            .locate(request.address.get(), length)
            .map_err(status_of)?;
        let base = base(flags, request.address.get(), length)?;
        region.windows += 1;

        self.unbind(stag >> 8);
        if type_2 {
            self.tied.insert((owner.qp, stag >> 8));
        }
        let window = self.owned(owner, stag)?;
        window.kind = Kind::Window {
            region: request.region.get(),
            qp: type_2.then_some(owner.qp),
        };
        (window.stag, window.flags, window.valid) = (stag, flags, true);
        (window.base, window.length, window.offset) = (base, length, offset);
        Ok(())
    }

    /// Does nothing unless `index` is that of a window.
    pub fn unbind(&mut self, index: u32) {
        let Some(window) = self.table.get_mut(index) else {
            return;
        };
        let Kind::Window { region, qp } = &mut window.kind else {
            return;
        };
        let (region, qp) = (std::mem::take(region), qp.take());
        window.flags = window.flags & MemFlags::WINDOW_TYPE_2;
        (window.valid, window.base, window.length) = (false, 0, 0);
        if let Some(qp) = qp {
            self.tied.remove(&(qp, index));
        }
        if let Some(region) = self.table.get_mut(region >> 8) {
            region.windows -= 1;
        }
    }

    /// Unbinds the type 2 windows that a QP bound.
    pub fn unbind_all(&mut self, qp: QpId) {
        while let Some(&(_, index)) = self.tied.range((qp, 0)..=(qp, u32::MAX)).next() {
            self.unbind(index);
        }
    }

    /// Invalidates a key, for the QP itself or for its peer. One that is invalid already stays so.
    pub fn invalidate(&mut self, owner: Owner, stag: u32, by_peer: bool) -> Result {
        let key = self.owned(owner, stag)?;
        let allowed = match key.kind {
            Kind::Fast { remote } => remote || !by_peer,
            Kind::Window { qp, .. } => {
                let foreign = by_peer && qp.is_some_and(|qp| qp != owner.qp);
                key.flags.contains(MemFlags::WINDOW_TYPE_2) && !foreign
            }
            Kind::Region { .. } | Kind::Paged => false,
        };
        if !allowed {
            return Err(Status::INV_STAG_ACCESS_ERROR);
        }
        if key.valid && key.stag != stag {
            return Err(Status::INVALID_STAG);
        }
        if key.is_in_use() {
            return Err(Status::STAG_IN_USE);
        }
        key.valid = false;
        self.unbind(stag >> 8);
        Ok(())
    }
}
