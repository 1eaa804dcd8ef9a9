// SPDX-License-Identifier: GPL-2.0

//! A device's copy of a part of a process's page table, which pins nothing.
//!
//! `ib_umem_odp` does this with an array that has an entry for every page of the range. Here memory
//! is taken only for pages that the device has been given, so a range of any size costs the same.

use super::{c, pci::BoundDevice, raw_device, task};
use core::ops::Range;
use kernel::{
    error::to_result,
    mm::{Mm, MmWithUser},
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        new_mutex, Mutex,
    },
    types::Opaque,
};

/// Pages are kept, and given to the device, in aligned blocks of this many.
pub(crate) const BLOCK_PAGES: usize = 64;
const BLOCK: u64 = BLOCK_PAGES as u64;

/// How often a block is looked up before its process is taken to be changing it all the time.
const TRIES: usize = 16;

pub(crate) type Block = [Option<Mapping>; BLOCK_PAGES];

/// The device's side. Memory reclaim may wait for these methods, so they must not allocate.
pub(crate) trait PageTable: Send + Unpin + 'static {
    /// Gives the device more pages of a block. After an error it has none of them.
    fn map(&mut self, block: u64, pages: &Block) -> Result;
    /// When this returns, the device must touch these pages no more.
    fn unmap(&mut self, pages: Range<u64>);
}

/// What to do about pages that the process does not have at the moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fetch {
    Skip,
    ForReading,
    ForWriting,
}

/// A page that is mapped for DMA. It has no reference to the page.
///
/// # Invariants
///
/// It is dropped under its mirror's lock, before the page's invalidation returns.
pub(crate) struct Mapping {
    page: *mut c::page,
    device: *mut c::device,
    address: u64,
    writable: bool,
}

// SAFETY: A page may be unmapped by any task.
unsafe impl Send for Mapping {}

impl Mapping {
    /// # Safety
    ///
    /// `pfn` must be a valid result of HMM's, and the caller must keep the invariant.
    unsafe fn new(device: &BoundDevice, pfn: usize, writable: bool) -> Result<Self> {
        // SAFETY: The caller promises that it names a page.
        let page = unsafe { c::rnic_hmm_pfn_to_page(pfn) };
        // SAFETY: As above.
        if unsafe { c::rnic_is_pci_p2pdma_page(page) } {
            return Err(EFAULT);
        }
        // SAFETY: As above.
        let physical = unsafe { c::rnic_page_to_phys(page) };
        let (device, mut address) = (raw_device(device.as_ref()), 0);
        // SAFETY: The device is bound, and the page is memory.
        to_result(unsafe { c::rnic_dma_map(device, physical, PAGE_SIZE, writable, &mut address) })?;
        Ok(Self {
            page,
            device,
            address,
            writable,
        })
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: This is the mapping that `new` made, and the mirror keeps the device bound.
        unsafe { c::rnic_dma_unmap(self.device, self.address, PAGE_SIZE, self.writable) };
        if self.writable {
            // SAFETY: The process still has the page, by the invariant.
            unsafe { c::set_page_dirty(self.page) };
        }
    }
}

struct State<T> {
    table: T,
    /// Each has a page.
    blocks: RBTree<u64, KBox<Block>>,
}

#[repr(C)]
#[pin_data]
struct Shared<T> {
    #[pin]
    notifier: Opaque<c::mmu_interval_notifier>,
    #[pin]
    state: Mutex<State<T>>,
    /// The number of the range's first page in the address space, and its length in pages.
    first: u64,
    pages: u64,
    writable: bool,
    blocks: Atomic<u32>,
    mm: ARef<Mm>,
    device: BoundDevice,
}

impl<T: PageTable> Shared<T> {
    const OPS: &'static c::mmu_interval_notifier_ops = &c::mmu_interval_notifier_ops {
        invalidate: Some(Self::invalidate),
        invalidate_start: None,
        invalidate_finish: None,
    };

    /// # Safety
    ///
    /// Only for the MMU notifier of a `Self`.
    unsafe extern "C" fn invalidate(
        notifier: *mut c::mmu_interval_notifier,
        range: *const c::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: The kernel passes a valid range.
        if !unsafe { c::rnic_range_blockable(range) } {
            return false;
        }
        // SAFETY: As above.
        let range = unsafe { &*range };
        // SAFETY: The notifier is the start of a `Self`, which outlives its removal.
        let this = unsafe { &*notifier.cast::<Self>() };
        let mut state = this.state.lock();
        // SAFETY: The lock is the one under which `fetch_block` checks the sequence number.
        unsafe { c::rnic_interval_set_seq(notifier, sequence) };
        let [start, end] = [range.start >> PAGE_SHIFT, range.end.div_ceil(PAGE_SIZE)]
            .map(|page| (page as u64).saturating_sub(this.first).min(this.pages));
        this.remove(&mut state, start..end);
        true
    }

    fn remove(&self, state: &mut State<T>, pages: Range<u64>) {
        let (mut next, mut told) = (pages.start / BLOCK, false);
        while let Some(mut cursor) = state.blocks.cursor_lower_bound_mut(&next) {
            let (&index, block) = cursor.current_mut();
            if index * BLOCK >= pages.end {
                break;
            }
            for (page, entry) in (index * BLOCK..).zip(block.iter_mut()) {
                if entry.is_some() && pages.contains(&page) {
                    if !core::mem::replace(&mut told, true) {
                        state.table.unmap(page..pages.end);
                    }
                    *entry = None;
                }
            }
            if block.iter().all(Option::is_none) {
                cursor.remove_current();
                self.blocks.fetch_sub(1, Relaxed);
            }
            next = index + 1;
        }
    }

    /// Fetches pages of one block. The address space must have a user meanwhile.
    fn fetch_block(&self, _: &MmWithUser, pages: Range<u64>, how: Fetch) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let fresh = KBox::new([const { None }; BLOCK_PAGES], GFP_KERNEL)?;
        let mut pfns = [0; BLOCK_PAGES];
        let pfns = &mut pfns[..(pages.end - pages.start) as usize];
        for _ in 0..TRIES {
            let mut range = c::hmm_range {
                notifier: self.notifier.get(),
                start: ((self.first + pages.start) << PAGE_SHIFT) as usize,
                end: ((self.first + pages.end) << PAGE_SHIFT) as usize,
                hmm_pfns: pfns.as_mut_ptr(),
                default_flags: match how {
                    Fetch::Skip => 0,
                    Fetch::ForReading => c::HMM_PFN_REQ_FAULT,
                    Fetch::ForWriting => c::HMM_PFN_REQ_FAULT | c::HMM_PFN_REQ_WRITE,
                },
                ..Default::default()
            };
            // SAFETY: The notifier is inserted and covers the range, its address space has a user,
            // and there is room for a result for each page.
            to_result(unsafe { c::rnic_hmm_range_fault(&mut range) })?;
            let mut state = self.state.lock();
            // SAFETY: The notifier is inserted, and the lock is the one that `invalidate` takes.
            if !unsafe { c::rnic_interval_read_retry(range.notifier, range.notifier_seq) } {
                // SAFETY: Nothing has been invalidated since the results were found.
                return unsafe { self.insert(&mut state, pages.start, pfns, fresh, node) };
            }
        }
        Err(EBUSY)
    }

    /// # Safety
    ///
    /// `pfns` must be HMM's results from the page `first` on, and still be current.
    unsafe fn insert(
        &self,
        state: &mut State<T>,
        first: u64,
        pfns: &[usize],
        mut fresh: KBox<Block>,
        node: RBTreeNodeReservation<u64, KBox<Block>>,
    ) -> Result {
        let (index, old) = (first / BLOCK, state.blocks.get_mut(&(first / BLOCK)));
        for (slot, &pfn) in ((first % BLOCK) as usize..).zip(pfns) {
            let writable = self.writable && pfn & c::HMM_PFN_WRITE != 0;
            let known = old.as_ref().and_then(|block| block[slot].as_ref());
            if pfn & c::HMM_PFN_VALID != 0 && known.is_none_or(|own| writable && !own.writable) {
                // SAFETY: The result is valid. The mapping goes to `state`, where `invalidate` finds
                // it, or is dropped before this returns.
                fresh[slot] = Some(unsafe { Mapping::new(&self.device, pfn, writable) }?);
            }
        }
        if fresh.iter().all(Option::is_none) {
            return Ok(());
        }
        state.table.map(index, &fresh)?;
        let Some(old) = old else {
            state.blocks.insert(node.into_node(index, fresh));
            self.blocks.fetch_add(1, Relaxed);
            return Ok(());
        };
        for (old, new) in old.iter_mut().zip(fresh.iter_mut()) {
            if new.is_some() {
                *old = new.take();
            }
        }
        Ok(())
    }
}

/// A range of a process's address space. Its pages are counted from the one with its first byte.
///
/// # Invariants
///
/// The notifier is inserted.
pub(crate) struct Mirror<T: PageTable>(Pin<KBox<Shared<T>>>);

// SAFETY: A notifier may be used and removed by any task, and the table is `Send`.
unsafe impl<T: PageTable> Send for Mirror<T> {}
// SAFETY: As above; all that changes is under the lock or atomic.
unsafe impl<T: PageTable> Sync for Mirror<T> {}

impl<T: PageTable> Mirror<T> {
    /// Whether the kernel has what this needs.
    pub(crate) const IS_AVAILABLE: bool = cfg!(CONFIG_INFINIBAND_ON_DEMAND_PAGING);

    /// Mirrors `bytes` of the current process, which need not be mapped, for `device`.
    pub(crate) fn new(
        device: &BoundDevice,
        bytes: Range<u64>,
        writable: bool,
        table: T,
    ) -> Result<Self> {
        let end = bytes.end.checked_next_multiple_of(PAGE_SIZE as u64);
        let end = end.filter(|_| !bytes.is_empty()).ok_or(EINVAL)? >> PAGE_SHIFT;
        let first = bytes.start >> PAGE_SHIFT;
        let mm = ARef::<Mm>::from(&**current!().mm().ok_or(EINVAL)?);
        let blocks = RBTree::new();
        let init = pin_init!(Shared {
            notifier <- Opaque::zeroed(),
            state <- new_mutex!(State { table, blocks }),
            first: first,
            pages: end - *first,
            writable,
            blocks: Atomic::new(0),
            mm,
            device: device.clone(),
        });
        let shared = KBox::pin_init(init, GFP_KERNEL)?;
        let [start, length] = [first, end - first].map(|pages| (pages << PAGE_SHIFT) as usize);
        // SAFETY: The current task has an address space. The notifier is pinned, is the start of
        // what the operations expect, and is removed on drop.
        to_result(unsafe {
            c::rnic_interval_insert(shared.notifier.get(), start, length, Shared::<T>::OPS)
        })?;
        Ok(Self(shared))
    }

    /// Gives the device a range of pages, up to the first block that has a bad one.
    ///
    /// Fails with `EBUSY` if the process keeps changing them.
    pub(crate) fn fetch(&self, pages: Range<u64>, how: Fetch) -> Result {
        let shared = &*self.0;
        if pages.end > shared.pages {
            return Err(EFAULT);
        }
        if how == Fetch::ForWriting && !shared.writable {
            return Err(EPERM);
        }
        // This may become the last user, and the caller may not be able to tear the space down.
        let mm = MmWithUser::into_mmput_async(shared.mm.mmget_not_zero().ok_or(EFAULT)?);
        let mut next = pages.start;
        while next < pages.end {
            if task::is_killed() {
                return Err(EINTR);
            }
            let end = pages.end.min((next + 1).next_multiple_of(BLOCK));
            shared.fetch_block(&mm, next..end, how)?;
            next = end;
        }
        Ok(())
    }

    /// Takes all its pages from the device.
    pub(crate) fn clear(&self) {
        self.0.remove(&mut self.0.state.lock(), 0..self.0.pages);
    }

    /// The blocks of which the device has a page.
    pub(crate) fn blocks(&self) -> u32 {
        self.0.blocks.load(Relaxed)
    }

    /// Holds up invalidations while `act` runs, so that must not allocate.
    pub(crate) fn with_table<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        act(&mut self.0.state.lock().table)
    }
}

impl<T: PageTable> Drop for Mirror<T> {
    fn drop(&mut self) {
        // First, since only the notifier keeps the pages from going.
        self.clear();
        // SAFETY: The notifier is inserted, and the lock is not held.
        unsafe { c::rnic_interval_remove(self.0.notifier.get()) };
    }
}
