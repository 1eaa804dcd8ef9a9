// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that take pages away, end page faults, and destroy regions that may have some.

use super::Rnic;
use crate::{memory::Fault, Result};
use rnic_wr::{
    cmd::{Counter, PageFaultResume, PagesUnmap, StagDealloc},
    status::Status,
};

impl Rnic {
    /// Transports name memory anew at each use, so none has anything to give back.
    pub(super) fn pages_unmap(&mut self, request: &PagesUnmap) -> Result {
        let pages = self.core.memory.keys.unmap_pages(request)?;
        self.core.counters.add(Counter::PAGES_INVALIDATED, pages);
        Ok(())
    }

    pub(super) fn page_fault_resume(&mut self, request: &PageFaultResume) -> Result {
        let core = &mut self.core;
        let table = core.memory.keys.page_table(request.stag_index.get())?;
        let (stag, fault) = (table.stag, table.end_fault().ok_or(Status::NOT_FOUND)?);
        // This verb must not be refused, so it leads to no event while those are congested.
        let dropped = match core.queues.events.is_congested() {
            true => std::mem::take(&mut table.faults),
            false => Default::default(),
        };
        if core.queues.events.raise_fault(table) {
            core.counters.add(Counter::PAGE_FAULTS, 1);
        }
        self.resume(stag, [fault], request.failed != 0);
        self.resume(stag, dropped, false);
        Ok(())
    }

    pub(super) fn stag_dealloc(&mut self, request: &StagDealloc) -> Result {
        let (stag, faults) = (
            request.stag_index.get(),
            self.core.memory.keys.dealloc(request)?,
        );
        self.core.journal.retire(stag);
        self.resume(stag, faults, false);
        Ok(())
    }

    /// A fault may outlive its QP.
    fn resume(&mut self, stag: u32, faults: impl IntoIterator<Item = Fault>, failed: bool) {
        for fault in faults {
            if let Ok(mut qp) = self.core.qp(fault.qp) {
                qp.resume(stag, &fault, failed);
            }
        }
    }
}
