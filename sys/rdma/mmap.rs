// SPDX-License-Identifier: GPL-2.0

//! What a process maps through its device file: a page of registers, and device memory.

use super::context;
use crate::sys::{c, dma::SharedPages, pci::BoundDevice};
use kernel::{
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// A process names device memory by this page offset plus its handle. No entry has such an offset.
const BY_HANDLE: usize = 1 << 32;

/// Memory that stays allocated for as long as a process has it mapped.
pub(crate) trait Mappable: Send + Sync + 'static {
    fn pages(&self) -> &SharedPages;
}

pub(super) enum Target {
    /// The physical address of a page, which is the driver's to give only while it is bound.
    Registers(u64, #[expect(dead_code)] BoundDevice),
    Memory(Arc<dyn Mappable>),
}

impl Target {
    fn extent(&self) -> (u64, usize) {
        match self {
            Self::Registers(address, _) => (*address, PAGE_SIZE),
            Self::Memory(memory) => (memory.pages().physical(), memory.pages().size()),
        }
    }
}

#[repr(C)]
struct Entry {
    raw: Opaque<c::rdma_user_mmap_entry>,
    target: Target,
}

/// Lets a process map a target, until this is dropped.
///
/// # Invariants
///
/// The pointer is to an inserted [`Entry`] of a context that outlives this.
pub(super) struct Offer(*mut c::rdma_user_mmap_entry);

impl Offer {
    /// # Safety
    ///
    /// `context` must be valid, and outlive the result.
    pub(super) unsafe fn new(context: *mut c::ib_ucontext, target: Target) -> Result<Self> {
        let (raw, (_, size)) = (Opaque::zeroed(), target.extent());
        let entry = KBox::new(Entry { raw, target }, GFP_KERNEL)?;
        // SAFETY: The context is valid, and the entry does not move: on success it is leaked here
        // and freed in `mmap_free`.
        to_result(unsafe { c::rdma_user_mmap_entry_insert(context, entry.raw.get(), size) })?;
        Ok(Self(KBox::into_raw(entry).cast()))
    }

    /// The offset to give to `mmap`, in pages.
    pub(super) fn page_offset(&self) -> usize {
        // SAFETY: The entry is inserted, and this field does not change.
        unsafe { (*self.0).start_pgoff }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: The entry is inserted. The core frees it once it is mapped no more.
        unsafe { c::rdma_user_mmap_entry_remove(self.0) };
    }
}

pub(super) fn install(ops: &mut c::ib_device_ops) {
    ops.mmap = Some(mmap);
    ops.mmap_free = Some(mmap_free);
}

unsafe extern "C" fn mmap(context: *mut c::ib_ucontext, vma: *mut c::vm_area_struct) -> c_int {
    // SAFETY: The core passes a valid area.
    let asked = unsafe { (*vma).vm_pgoff };
    let offset = match asked.checked_sub(BY_HANDLE) {
        // SAFETY: The core passes a context of this driver.
        Some(handle) => unsafe { context::handles(context) }
            .lock()
            .get(&handle)
            .copied(),
        None => Some(asked),
    };
    // SAFETY: The context is valid.
    let find = |offset| unsafe { c::rdma_user_mmap_entry_get_pgoff(context, offset) };
    let Some(entry) = offset.map(find).filter(|entry| !entry.is_null()) else {
        return EINVAL.to_errno();
    };
    // SAFETY: Every entry is the start of an `Entry`, and the lookup holds it until it is put.
    let target = unsafe { &(*entry.cast::<Entry>()).target };
    let protection = match target {
        // SAFETY: The area is valid.
        Target::Registers(..) => unsafe { c::rnic_vma_noncached(vma) },
        // SAFETY: As above.
        Target::Memory(_) => unsafe { c::rnic_vma_protection(vma) },
    };
    let (address, size) = target.extent();
    let pfn = (address >> PAGE_SHIFT) as usize;
    // SAFETY: All three are valid. The core refuses an area that is private or of another size,
    // and keeps the entry, and so the pages, while they are mapped.
    let result = unsafe { c::rdma_user_mmap_io(context, vma, pfn, size, protection, entry) };
    // SAFETY: This is the lookup's count.
    unsafe { c::rdma_user_mmap_entry_put(entry) };
    result
}

unsafe extern "C" fn mmap_free(entry: *mut c::rdma_user_mmap_entry) {
    // SAFETY: `Offer::new` leaked the box, and the core has dropped its last reference.
    drop(unsafe { KBox::from_raw(entry.cast::<Entry>()) });
}
