// SPDX-License-Identifier: GPL-2.0

//! Regions that are paged on demand.
//!
//! The adapter raises a fault, a worker of the region gives it the pages, and it goes on. Before
//! the process loses a page, the adapter is made to drop it.

use super::{request, Pd};
use crate::{
    adapter::{view, Adapter, Kind, Object, Sink},
    sys::{
        mirror::{self, Block, Fetch, Mirror, PageTable},
        rdma::{abi::ib_sge, Access, UserRange},
        table::Slot,
        work::{Queue, Task, Trigger, Worker},
    },
    wr::{
        cmd::{OdpRegister, PageFaultResume, PagesMap, PagesUnmap, PAGE_READABLE, PAGE_WRITABLE},
        codes::EventId,
        event::{Event, PageFault},
        limits::{BLOCK_PAGES, MAX_FAULT_PAGES, MAX_REGION_BYTES, PAGE_SIZE},
        regs::Features,
        Be32,
    },
};
use core::ops::Range;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock},
    time::Msecs,
};

static_assert!(mirror::BLOCK_PAGES == BLOCK_PAGES);

const PAGE: u64 = PAGE_SIZE as u64;

/// All that a process can have, with five levels of page tables.
const ADDRESS_SPACE: Range<u64> = 0..1 << 56;

/// How many regions are made to give up their pages for the sake of one block.
const EVICTIONS: usize = 4;

/// The adapter's region, until it is destroyed. Then its key may become another's.
struct Translation(Option<Object>);

impl PageTable for Translation {
    fn map(&mut self, block: u64, pages: &Block) -> Result {
        let region = self.0.as_ref().ok_or(EFAULT)?;
        let entries = pages.each_ref().map(|page| {
            let entry = page.as_ref().map_or(0, |page| {
                page.address() | PAGE_READABLE | (PAGE_WRITABLE * u64::from(page.is_writable()))
            });
            entry.into()
        });
        let sent = region.adapter().send(&PagesMap {
            header: Default::default(),
            rnic_handle: region.adapter().rnic(),
            stag_index: region.handle(),
            block: block.into(),
            entries,
        });
        sent.map(drop)
            .map_err(|error| if error == ENOMEM { ENOSPC } else { error })
    }

    fn unmap(&mut self, pages: Range<u64>) {
        if let Some(region) = &self.0 {
            region.adapter().send_or_halt(&PagesUnmap {
                header: Default::default(),
                rnic_handle: region.adapter().rnic(),
                stag_index: region.handle(),
                first_page: pages.start.into(),
                pages: (pages.end - pages.start).into(),
            });
        }
    }
}

/// What faults and prefetches need of a region.
struct Memory {
    mirror: Mirror<Translation>,
    pd_id: Be32,
    /// The addresses by which work requests know it, and where the first lies in its page.
    addresses: Range<u64>,
    offset: u64,
}

/// A device's on-demand regions.
#[pin_data]
pub(crate) struct Pager {
    queue: Arc<Queue>,
    /// By their keys.
    #[pin]
    regions: Mutex<RBTree<u32, Arc<Memory>>>,
}

impl Pager {
    /// Gives `None` if the adapter or the kernel cannot page.
    pub(crate) fn new(adapter: &Adapter) -> Result<Option<Arc<Self>>> {
        if !adapter.features().contains(Features::PAGING) || !Mirror::<Translation>::IS_AVAILABLE {
            return Ok(None);
        }
        let init = try_pin_init!(Self {
            queue: Queue::new(c"rnic-paging")?,
            regions <- new_mutex!(RBTree::new()),
        });
        Arc::pin_init(init, GFP_KERNEL).map(Some)
    }

    /// The adapter's page tables are only a cache. When they are full, the region with the most in
    /// them starts anew, so that none can keep the others out.
    fn fetch(&self, memory: &Memory, pages: Range<u64>, how: Fetch) -> Result {
        for _ in 0..EVICTIONS {
            match memory.mirror.fetch(pages.clone(), how) {
                Err(error) if error == ENOSPC => {}
                result => return result,
            }
            let regions = self.regions.lock();
            let largest = regions
                .values()
                .max_by_key(|own| own.mirror.blocks())
                .cloned();
            drop(regions);
            largest.inspect(|memory| memory.mirror.clear());
        }
        Err(ENOMEM)
    }

    pub(crate) fn prefetch(&self, pd: &Pd, range: &ib_sge, how: Fetch) -> Result {
        let memory = self.regions.lock().get(&range.lkey).cloned();
        let memory = memory.filter(|own| own.pd_id == pd.id()).ok_or(ENOENT)?;
        let end = range.addr.checked_add(range.length.into()).ok_or(EFAULT)?;
        if range.addr < memory.addresses.start || end > memory.addresses.end {
            return Err(EFAULT);
        }
        let [start, end] =
            [range.addr, end].map(|own| own - memory.addresses.start + memory.offset);
        match range.length {
            0 => Ok(()),
            _ => self.fetch(&memory, start / PAGE..end.div_ceil(PAGE), how),
        }
    }
}

/// The fault that a region's worker is to resolve.
#[pin_data]
struct Inbox {
    #[pin]
    fault: SpinLock<Option<PageFault>>,
    trigger: Trigger,
}

impl Sink for Inbox {
    fn event(&self, event: &Event, bytes: &[u8]) {
        if EventId::new(event.header.id) == EventId::PAGE_FAULT {
            *self.fault.lock() = Some(view(bytes));
            self.trigger.fire();
        }
    }
}

struct Resolver {
    inbox: Arc<Inbox>,
    pager: Arc<Pager>,
    memory: Arc<Memory>,
}

impl Task for Resolver {
    fn run(&mut self) -> Option<Msecs> {
        let fault = self.inbox.fault.lock().take()?;
        let how = match fault.write.get() {
            0 => Fetch::ForReading,
            _ => Fetch::ForWriting,
        };
        let first = fault.first_page.get();
        let fetch = |count: u32| {
            let pages = first..first.saturating_add(count.into());
            self.pager.fetch(&self.memory, pages, how)
        };
        // A bad page after the first is for a later fault to find.
        let result = fetch(fault.pages.get().clamp(1, MAX_FAULT_PAGES)).or_else(|_| fetch(1));
        self.memory.mirror.with_table(|Translation(region)| {
            let region = region.as_ref()?;
            region.adapter().send_or_halt(&PageFaultResume {
                header: Default::default(),
                rnic_handle: region.adapter().rnic(),
                stag_index: region.handle(),
                failed: u32::from(result.is_err_and(|error| error != EBUSY)).into(),
            })
        });
        None
    }
}

pub(crate) struct PagedRegion {
    _worker: Worker,
    _slot: Slot<Arc<dyn Sink>>,
    memory: Arc<Memory>,
    pager: Arc<Pager>,
    pub(super) adapter: Arc<Adapter>,
    pub(super) stag: Be32,
}

impl PagedRegion {
    /// The longest range from address 0 on stands for the whole address space.
    pub(crate) fn new(
        pager: &Arc<Pager>,
        pd: &Pd,
        range: UserRange,
        access: Access,
    ) -> Result<Self> {
        let bytes = match (range.start, range.length) {
            (0, u64::MAX) => ADDRESS_SPACE,
            (start, length @ 1..=MAX_REGION_BYTES) => {
                start..start.checked_add(length).ok_or(EINVAL)?
            }
            _ => return Err(EINVAL),
        };
        let (adapter, length) = (pd.adapter(), bytes.end - bytes.start);
        let (device, writable) = (adapter.function().device(), access.has(Access::WRITING));
        let va = if access.has(Access::ZERO_BASED) {
            0
        } else {
            range.iova
        };
        let memory = Memory {
            pd_id: pd.id(),
            addresses: va..va.checked_add(length).ok_or(EINVAL)?,
            offset: bytes.start % PAGE,
            mirror: Mirror::new(device, bytes, writable, Translation(None))?,
        };
        let memory = Arc::new(memory, GFP_KERNEL)?;
        let trigger = Trigger::on(Some(pager.queue.clone()))?;
        let inbox = pin_init!(Inbox {
            fault <- new_spinlock!(None),
            trigger,
        });
        let (inbox, slot) = (Arc::pin_init(inbox, GFP_KERNEL)?, adapter.sink_slot()?);
        slot.fill(inbox.clone());

        let common = request(pd, va, access);
        let reply = adapter.send(&OdpRegister {
            va: common.va,
            rnic_handle: adapter.rnic(),
            flags: common.flags,
            stag_key: common.stag_key,
            pd_id: common.pd_id,
            fbo: (memory.offset as u32).into(),
            length: length.into(),
            user_context: slot.key().into(),
            ..Default::default()
        })?;
        let region = adapter.own(Kind::Stag, reply.stag_index, ());
        memory.mirror.with_table(|table| table.0 = Some(region));
        let resolver = Resolver {
            inbox: inbox.clone(),
            pager: pager.clone(),
            memory: memory.clone(),
        };
        let this = Self {
            _worker: Worker::new(inbox.trigger.clone(), resolver)?,
            _slot: slot,
            memory: memory.clone(),
            pager: pager.clone(),
            adapter: adapter.clone(),
            stag: reply.stag_index,
        };
        (pager.regions.lock()).try_create_and_insert(this.stag.get(), memory, GFP_KERNEL)?;
        Ok(this)
    }

    pub(super) fn deregister(&self) -> Result {
        self.memory.mirror.with_table(|Translation(region)| {
            region.as_ref().map_or(Ok(()), |own| own.try_destroy())?;
            *region = None;
            Ok(())
        })
    }
}

impl Drop for PagedRegion {
    fn drop(&mut self) {
        self.pager.regions.lock().remove(&self.stag.get());
    }
}
