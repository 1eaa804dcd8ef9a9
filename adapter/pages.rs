// SPDX-License-Identifier: GPL-2.0

//! Page lists, and the regions that hold rings.

use super::{Adapter, DmaMemory, Handle, Kind, Object};
use crate::{
    sys::rdma::{Access, Pages, Udata, Umem, UserRange},
    wr::{
        cmd::{LongLength, NsmrPbl, NsmrRegister, PageList, FIRST_PAGES},
        codes::MemFlags,
        limits::{MAX_PAGES, PAGE_SIZE},
        uabi::UserRing,
        Be32, Be64,
    },
};
use kernel::{prelude::*, sync::Arc};

/// A page list on its way to the adapter: a first message's worth, then NSMR_PBL for the rest.
pub(crate) struct PageSource<I> {
    addresses: I,
    left: u32,
    pub(crate) list: PageList,
    pub(crate) first: [Be64; FIRST_PAGES],
    pub(crate) extension: LongLength,
}

impl<'a> PageSource<Pages<'a>> {
    pub(crate) fn of(umem: &'a Umem) -> Result<Self> {
        Self::new(
            umem.pages(),
            umem.page_size(),
            umem.offset(),
            umem.range().length,
        )
    }
}

impl<I: Iterator<Item = u64>> PageSource<I> {
    /// `length` bytes, from `offset` in the first of these pages on.
    pub(crate) fn new(addresses: I, page_size: u64, offset: u64, length: u64) -> Result<Self> {
        let pages = offset.saturating_add(length).saturating_add(page_size - 1)
            >> page_size.trailing_zeros();
        let pages = u32::try_from(pages)
            .ok()
            .filter(|&pages| pages <= MAX_PAGES)
            .ok_or(EINVAL)?;
        let mut this = Self {
            addresses,
            left: pages,
            list: PageList {
                pbl_depth: pages.into(),
                pbe_size: u32::try_from(page_size)?.into(),
                fbo: u32::try_from(offset)?.into(),
                length: (length as u32).into(),
                addrs_length: 0.into(),
            },
            first: Default::default(),
            extension: LongLength {
                length_high: ((length >> 32) as u32).into(),
            },
        };
        let mut first = this.first;
        this.list.addrs_length = this.take(&mut first)?;
        this.first = first;
        Ok(this)
    }

    fn take(&mut self, fields: &mut [Be64]) -> Result<Be32> {
        let count = self.left.min(fields.len() as u32);
        for field in &mut fields[..count as usize] {
            field.set(self.addresses.next().ok_or(EINVAL)?);
        }
        self.left -= count;
        Ok(count.into())
    }

    /// Whether the message last filled ends the list.
    pub(crate) fn is_complete(&self) -> bool {
        self.left == 0
    }

    /// The flag for the message last filled.
    pub(crate) fn completeness(&self) -> MemFlags {
        MemFlags::PBL_COMPLETE.when(self.is_complete())
    }

    /// Sends what did not fit in the first message.
    pub(crate) fn finish(mut self, region: &Handle) -> Result {
        let adapter = region.adapter();
        let mut request = NsmrPbl {
            rnic_handle: adapter.rnic(),
            stag_index: region.handle(),
            ..Default::default()
        };
        while self.left > 0 {
            request.addrs_length = self.take(&mut request.paddrs)?;
            request.flags = self.completeness().wide();
            adapter.send(&request)?;
        }
        Ok(())
    }

    /// Creates a region of these pages, which `memory` keeps. `request` has the rest.
    pub(crate) fn register<M>(
        self,
        adapter: &Arc<Adapter>,
        request: NsmrRegister,
        memory: M,
    ) -> Result<Object<M>> {
        let reply = adapter.send(&NsmrRegister {
            rnic_handle: adapter.rnic(),
            flags: request.flags | self.completeness(),
            pages: self.list,
            paddrs: self.first,
            extension: self.extension,
            ..request
        })?;
        let region = adapter.own(Kind::Stag, reply.stag_index, memory);
        self.finish(&region)?;
        Ok(region)
    }
}

/// The memory of a queue, and the region by which the adapter knows it.
pub(crate) struct QueueMemory(Object<Backing>);

enum Backing {
    Kernel(Arc<DmaMemory>),
    User(Arc<Umem>),
}

impl QueueMemory {
    fn request() -> NsmrRegister {
        NsmrRegister {
            flags: MemFlags::RING,
            ..Default::default()
        }
    }

    /// Pins the ring that the whole of a user command names, or else allocates one.
    pub(crate) fn new(
        adapter: &Arc<Adapter>,
        bytes: usize,
        user: Option<&Udata<'_>>,
    ) -> Result<Self> {
        match user {
            Some(user) => Self::pin(adapter, bytes, user, user.request()?),
            None => Self::allocate(adapter, bytes),
        }
    }

    pub(crate) fn allocate(adapter: &Arc<Adapter>, bytes: usize) -> Result<Self> {
        let memory = Arc::new(DmaMemory::paged(&adapter.function, bytes)?, GFP_KERNEL)?;
        let pages = PageSource::new(memory.addresses(), PAGE_SIZE as u64, 0, bytes as u64)?;
        let backing = Backing::Kernel(memory.clone());
        pages.register(adapter, Self::request(), backing).map(Self)
    }

    pub(crate) fn pin(
        adapter: &Arc<Adapter>,
        bytes: usize,
        user: &Udata<'_>,
        ring: UserRing,
    ) -> Result<Self> {
        let (page_size, length) = (PAGE_SIZE as u64, bytes as u64);
        if ring.address % page_size != 0 || ring.length < length {
            return Err(EINVAL);
        }
        let range = UserRange {
            start: ring.address,
            length,
            iova: 0,
        };
        let umem = Umem::pin(user, range, Access::LOCAL_WRITE, page_size)?;
        let umem = Arc::new(umem, GFP_KERNEL)?;
        let (pages, backing) = (PageSource::of(&umem)?, Backing::User(umem.clone()));
        pages.register(adapter, Self::request(), backing).map(Self)
    }

    /// The `ring_stag` of a request.
    pub(crate) fn stag(&self) -> Be32 {
        self.0.handle()
    }

    /// The memory, unless it is a process's.
    pub(crate) fn kernel(&self) -> Option<&Arc<DmaMemory>> {
        match self.0.memory() {
            Backing::Kernel(memory) => Some(memory),
            Backing::User(_) => None,
        }
    }

    /// The memory, if it is a process's.
    pub(crate) fn user(&self) -> Option<&Arc<Umem>> {
        match self.0.memory() {
            Backing::Kernel(_) => None,
            Backing::User(umem) => Some(umem),
        }
    }
}
