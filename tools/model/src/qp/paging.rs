// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a QP does about a page that its memory lacks. It asks the host, and only it waits.

use super::{Qp, QpView};
use crate::{
    journal::Phase,
    memory::{pages_of, pieces, Fault, Owner},
    schedule::Timer,
    timing::{FULL_RING, SHORT_BURSTS},
};
use rnic_wr::{cmd::Counter, codes::MemFlags, limits::PAGE_SIZE, work::Sge};
use serde_json::json;
use std::time::Instant;

/// What a QP keeps of its page faults.
#[derive(Default)]
pub struct Faulted {
    /// A region's key and a page of it that the host has said cannot be had.
    bad_page: Option<(u32, u64)>,
    /// The bytes that its last fault's pages are sure to hold, and until when that counts.
    burst: Option<(u32, Instant)>,
}

impl Qp {
    /// The most bytes whose pages a transport should need at once.
    #[inline]
    pub fn longest_burst(&self, now: Instant) -> u32 {
        match self.faulted.as_ref().and_then(|own| own.burst) {
            Some((bytes, until)) if now < until => bytes,
            _ => u32::MAX,
        }
    }
}

/// The state of the pages that an access needs now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    /// None is missing, or the region is not paged.
    Present,
    Asked,
    /// The host has said that one cannot be had.
    Unavailable,
}

impl QpView<'_> {
    /// Asks for what `range` lacks, of which the first `needed` bytes cannot wait.
    #[cold]
    pub(super) fn page_in(
        &mut self,
        owner: Owner,
        right: MemFlags,
        range: &Sge,
        needed: u32,
    ) -> Presence {
        let (id, length) = (self.qp.id(), range.length.get());
        let write = !right.intersects(MemFlags::LOCAL_READ | MemFlags::REMOTE_READ);
        let (stag, extent) = (range.stag.get(), (range.address.get(), length.into()));
        let Some((table, offset)) = self.memory.keys.locate_paged(owner, right, stag, extent)
        else {
            return Presence::Present;
        };
        let (wanted, needed) = (pages_of(offset, length), pages_of(offset, needed));
        let reach = table.reach();
        let within_reach = |first: u64| first..wanted.end.min(first + u64::from(reach));
        let near = needed.start..needed.end.max(within_reach(needed.start).end);
        let Some(page) = table.first_missing(near, write) else {
            return Presence::Present;
        };
        let fault = Fault {
            qp: id,
            pages: within_reach(page),
            write,
        };
        let is_needed = needed.contains(&page);
        let faulted = self.qp.faulted.get_or_insert_default();
        let until = self.schedule.now + SHORT_BURSTS;
        faulted.burst = Some(((reach - 1) * PAGE_SIZE as u32, until));
        if faulted.bad_page == Some((table.stag, page)) {
            if is_needed {
                faulted.bad_page = None;
                return Presence::Unavailable;
            }
        } else if !table.has_room() || self.queues.events.is_congested() {
            let due = self.schedule.now + FULL_RING.0;
            self.schedule.start(Timer::Qp(id), due);
        } else if !table.has_asked(&fault) {
            let count = fault.pages.end - page;
            let facts = || json!({"key": table.stag, "page": page, "pages": count, "write": write});
            self.journal
                .trace(Some(id), Phase::Instant, "page fault", facts);
            table.faults.push_back(fault);
            if table.faults.len() == 1 && self.queues.events.raise_fault(table) {
                self.counters.add(Counter::PAGE_FAULTS, 1);
            }
        }
        match is_needed {
            true => Presence::Asked,
            false => Presence::Present,
        }
    }

    /// The same for a part of a list. It also asks for up to `ahead` bytes more of each piece.
    #[cold]
    pub(super) fn page_in_list(
        &mut self,
        owner: Owner,
        (sges, write): (&[Sge], bool),
        range: (u32, u32),
        ahead: u32,
    ) -> Presence {
        let right = [MemFlags::LOCAL_READ, MemFlags::LOCAL_WRITE][usize::from(write)];
        let mut outcomes = pieces(sges, range).map(|(sge, skipped, part)| {
            let length = (sge.length.get() - skipped).min(part.saturating_add(ahead));
            let address = sge.address.get().wrapping_add(skipped.into());
            self.page_in(
                owner,
                right,
                &Sge::new(sge.stag.get(), address, length),
                part,
            )
        });
        let lacking = outcomes.find(|own| *own != Presence::Present);
        lacking.unwrap_or(Presence::Present)
    }

    /// The host is done with a fault of this QP's in the region `stag`.
    pub fn resume(&mut self, stag: u32, fault: &Fault, failed: bool) {
        if failed && self.is_connected() {
            self.qp.faulted.get_or_insert_default().bad_page = Some((stag, fault.pages.start));
        }
        self.wake();
    }
}
