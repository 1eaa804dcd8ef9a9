// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's part in on-demand paging.

use super::*;
use std::ops::Range;

pub const READ_WRITE: u64 = PAGE_READABLE | PAGE_WRITABLE;

impl Host {
    pub fn paged_registration(&self, length: u64) -> OdpRegister {
        let request = request!(self, OdpRegister, va = VA, flags = ALL_RIGHTS, pd_id = PD);
        with!(
            request,
            length = length,
            stag_key = 0x5a,
            user_context = !length
        )
    }

    /// A region of zeros with every right, of which the adapter has no page.
    pub fn paged(&mut self, length: usize) -> Region {
        let reply = self.call(self.paged_registration(length as u64)).unwrap();
        Region {
            stag: reply.stag_index.get(),
            area: self.ram.scattered(length),
        }
    }

    pub fn map(&mut self, region: &Region, pages: Range<u64>, rights: u64) -> Result<(), Status> {
        for page in pages {
            let block = page / BLOCK_PAGES as u64;
            let mut request = request!(self, PagesMap, stag_index = region.stag, block = block);
            let bus = region.area.bus((page * PAGE) as usize);
            request.entries[page as usize % BLOCK_PAGES].set(bus | rights);
            self.call(request)?;
        }
        Ok(())
    }

    pub fn unmap(&mut self, stag: u32, pages: Range<u64>) -> Result<(), Status> {
        let (first, count) = (pages.start, pages.end - pages.start);
        verb!(
            self,
            PagesUnmap,
            stag_index = stag,
            first_page = first,
            pages = count
        )
        .map(drop)
    }

    pub fn resume(&mut self, stag: u32, failed: bool) -> Result<(), Status> {
        verb!(
            self,
            PageFaultResume,
            stag_index = stag,
            failed = u32::from(failed)
        )
        .map(drop)
    }

    /// The next event, which must be a fault in `region`: its pages, and whether it is to write.
    #[track_caller]
    pub fn fault(&mut self, region: &Region) -> Option<(Range<u64>, bool)> {
        let fault: PageFault = self.event()?;
        let Event {
            header,
            resource,
            resource_type,
            user_context,
            ..
        } = fault.event;
        assert_eq!(EventId::new(header.id), EventId::PAGE_FAULT);
        assert_eq!((resource_type, resource.get()), (Resource::MR, region.stag));
        assert_eq!(user_context, !(region.area.length as u64));
        let first = fault.first_page.get();
        Some((
            first..first + u64::from(fault.pages.get()),
            fault.write != 0,
        ))
    }
}
