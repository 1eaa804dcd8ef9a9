// SPDX-License-Identifier: GPL-2.0

//! User contexts, the private data of user commands, and registers mapped into a process.

use super::{
    device::driver,
    object::{errno, Object},
    Driver,
};
use crate::sys::{c, pci::BoundDevice};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    types::Opaque,
};
use zerocopy::Immutable;

/// The driver's part of a command from user space.
///
/// # Invariants
///
/// Both pointers are valid for `'a`, in the task that gave the command.
pub(crate) struct Udata<'a> {
    raw: NonNull<c::ib_udata>,
    pub(super) device: *mut c::ib_device,
    _call: PhantomData<&'a ()>,
}

impl Udata<'_> {
    /// Returns `None` for a kernel consumer's call.
    ///
    /// # Safety
    ///
    /// The arguments must be those of an operation that outlasts the result.
    pub(super) unsafe fn new(device: *mut c::ib_device, raw: *mut c::ib_udata) -> Option<Self> {
        Some(Self {
            raw: NonNull::new(raw)?,
            device,
            _call: PhantomData,
        })
    }

    /// Checks that a command which needs no private data has none. A kernel consumer's has none.
    pub(super) fn expect_none(user: Option<&Self>) -> Result {
        let raw = user.map_or(core::ptr::null_mut(), |user| user.raw.as_ptr());
        // SAFETY: The udata is null or valid.
        to_result(unsafe { c::rnic_no_udata_io(raw) })
    }

    /// Checks that the request of a command which needs none is empty, or all zeros.
    pub(super) fn expect_no_request(&self) -> Result {
        // SAFETY: The udata is valid.
        to_result(unsafe { c::rnic_is_udata_in_empty(self.raw.as_ptr()) })
    }

    /// Reads the request. One that is longer must end in zeros.
    pub(crate) fn request<R: FromBytes>(&self) -> Result<R> {
        let mut request = R::new_zeroed();
        let (to, size) = ((&raw mut request).cast(), size_of::<R>());
        // SAFETY: The udata is valid, and any `size` bytes make an `R`.
        to_result(unsafe { c::_ib_copy_validate_udata_in(self.raw.as_ptr(), to, size, size) })?;
        Ok(request)
    }

    /// Writes the response, cut or padded to the size that the process expects.
    pub(crate) fn respond(&self, response: &(impl IntoBytes + Immutable)) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: The udata is valid, and so are the bytes.
        to_result(unsafe {
            c::_ib_respond_udata(self.raw.as_ptr(), bytes.as_ptr().cast(), bytes.len())
        })
    }
}

/// The open device file through which a process created an object. It is only ever compared.
#[derive(Clone, Copy)]
pub(crate) struct Owner(usize);

impl Owner {
    pub(super) fn of(user: &Udata<'_>) -> Self {
        // SAFETY: The udata is valid, by its invariant.
        Self(unsafe { c::rnic_udata_file(user.raw.as_ptr()) }.addr())
    }

    /// Whether the current task has the file open, and so can use the object anyway.
    pub(super) fn is_current(self) -> bool {
        /// # Safety
        ///
        /// `file` must be valid.
        unsafe extern "C" fn matches(owner: *const c_void, file: *mut c::file, _: c_uint) -> c_int {
            // SAFETY: The caller promises it.
            (unsafe { c::rnic_chrdev_private_data(file) }.addr() == owner.addr()).into()
        }
        let owner = core::ptr::without_provenance(self.0);
        // SAFETY: It passes `matches` only files that the task's table holds.
        unsafe { c::rnic_iterate_current_fds(Some(matches), owner) != 0 }
    }
}

/// A process is opening the device.
pub(crate) struct NewContext<'a> {
    pub(crate) user: Udata<'a>,
    raw: *mut c::ib_ucontext,
    mapping: core::cell::Cell<Option<Mapping>>,
}

#[repr(C)]
struct Entry {
    raw: Opaque<c::rdma_user_mmap_entry>,
    pfn: c_ulong,
}

/// # Invariants
///
/// The pointer is to an inserted [`Entry`] of a context that outlives this.
struct Mapping {
    raw: *mut c::rdma_user_mmap_entry,
    /// The page is the driver's to give only while it is bound.
    _device: BoundDevice,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The entry is inserted. The core frees it once it is mapped no more.
        unsafe { c::rdma_user_mmap_entry_remove(self.raw) };
    }
}

impl NewContext<'_> {
    /// Lets the process map the page at `offset` in a BAR for as long as the context exists, and
    /// returns the offset to give to `mmap`. A context has one such page.
    pub(crate) fn expose(&self, device: &BoundDevice, bar: u32, offset: u64) -> Result<u64> {
        if offset % PAGE_SIZE as u64 != 0 || offset >= device.resource_len(bar)? {
            return Err(EINVAL);
        }
        let pfn = ((device.resource_start(bar)? + offset) >> PAGE_SHIFT) as c_ulong;
        let entry = KBox::new(
            Entry {
                raw: Opaque::zeroed(),
                pfn,
            },
            GFP_KERNEL,
        )?;
        // SAFETY: The context is valid, and the entry does not move: on success it is leaked here
        // and freed in `mmap_free`.
        to_result(unsafe { c::rdma_user_mmap_entry_insert(self.raw, entry.raw.get(), PAGE_SIZE) })?;
        let raw = KBox::into_raw(entry).cast::<c::rdma_user_mmap_entry>();
        self.mapping.set(Some(Mapping {
            raw,
            _device: device.clone(),
        }));
        // SAFETY: The entry has just been inserted.
        Ok((unsafe { (*raw).start_pgoff } as u64) << PAGE_SHIFT)
    }
}

type Context<T> = Object<c::ib_ucontext, (Option<Mapping>, <T as Driver>::Context)>;

/// The context of a user command.
///
/// # Safety
///
/// `user` must be that of an operation of `T`, other than `alloc_ucontext`.
pub(super) unsafe fn of<'a, T: Driver>(user: &Udata<'a>) -> &'a T::Context {
    // SAFETY: The udata is valid, by its invariant.
    let raw = unsafe { c::rnic_udata_context(user.raw.as_ptr()) };
    // SAFETY: The command runs in a context of `T` that has been set up.
    &unsafe { Context::<T>::get(raw) }.1
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_ucontext = Context::<T>::SIZE;
    ops.alloc_ucontext = Some(alloc_ucontext::<T>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<T>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
    ops.mmap = Some(mmap);
    ops.mmap_free = Some(mmap_free);
}

unsafe extern "C" fn alloc_ucontext<T: Driver>(
    raw: *mut c::ib_ucontext,
    udata: *mut c::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes a new context.
        let device = unsafe { (*raw).device };
        let request = NewContext {
            // SAFETY: The core passes the command's udata.
            user: unsafe { Udata::new(device, udata) }.ok_or(EINVAL)?,
            raw,
            mapping: None.into(),
        };
        // SAFETY: The device is this driver's.
        let context = unsafe { driver::<T>(device) }.create_context(&request)?;
        // SAFETY: The core has allocated a `Context<T>`, whose data is not set.
        unsafe { Context::<T>::set(raw, (request.mapping.take(), context)) };
        Ok(())
    })
}

unsafe extern "C" fn dealloc_ucontext<T: Driver>(raw: *mut c::ib_ucontext) {
    // SAFETY: The core is done with the context.
    drop(unsafe { Context::<T>::take(raw) });
}

/// Its presence lets the core take a device from processes that have it open.
extern "C" fn disassociate_ucontext(_: *mut c::ib_ucontext) {}

unsafe extern "C" fn mmap(context: *mut c::ib_ucontext, vma: *mut c::vm_area_struct) -> c_int {
    // SAFETY: The core passes a valid context and area.
    let entry = unsafe { c::rdma_user_mmap_entry_get(context, vma) };
    if entry.is_null() {
        return EINVAL.to_errno();
    }
    // SAFETY: Every entry is the start of an `Entry`, and the lookup holds it until it is put.
    let pfn = unsafe { (*entry.cast::<Entry>()).pfn };
    // SAFETY: The area is valid.
    let protection = unsafe { c::rnic_vma_noncached(vma) };
    // SAFETY: All three are valid, and the page is the one that `expose` checked.
    let result = unsafe { c::rdma_user_mmap_io(context, vma, pfn, PAGE_SIZE, protection, entry) };
    // SAFETY: This is the lookup's count.
    unsafe { c::rdma_user_mmap_entry_put(entry) };
    result
}

unsafe extern "C" fn mmap_free(entry: *mut c::rdma_user_mmap_entry) {
    // SAFETY: `expose` leaked the box, and the core has dropped its last reference.
    drop(unsafe { KBox::from_raw(entry.cast::<Entry>()) });
}
