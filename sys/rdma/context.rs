// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the private data of user commands.

use super::{
    device::driver,
    mmap::{Offer, Target},
    object::{errno, Object},
    Driver,
};
use crate::sys::{c, pci::BoundDevice};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Mutex},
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

    /// Whether the process has room for a response.
    pub(super) fn wants_response(&self) -> bool {
        // SAFETY: The udata is valid.
        unsafe { (*self.raw.as_ptr()).outlen > 0 }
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
    registers: core::cell::Cell<Option<Offer>>,
}

impl NewContext<'_> {
    /// Lets the process map the page at `offset` in a BAR for as long as the context exists, and
    /// returns the offset to give to `mmap`. A context has one such page.
    pub(crate) fn expose(&self, device: &BoundDevice, bar: u32, offset: u64) -> Result<u64> {
        if offset % PAGE_SIZE as u64 != 0 || offset >= device.resource_len(bar)? {
            return Err(EINVAL);
        }
        let target = Target::Registers(device.resource_start(bar)? + offset, device.clone());
        // SAFETY: The context is valid, and keeps the offer in its data.
        let offer = unsafe { Offer::new(self.raw, target) }?;
        let offset = (offer.page_offset() as u64) << PAGE_SHIFT;
        self.registers.set(Some(offer));
        Ok(offset)
    }
}

/// The page offset of each piece of device memory, by its handle.
type Handles = Pin<KBox<Mutex<RBTree<usize, usize>>>>;

/// The handles come first, so that they can be found without knowing `C`.
#[repr(C)]
struct Parts<C>(Handles, Option<Offer>, KBox<C>);

type Context<T> = Object<c::ib_ucontext, Parts<<T as Driver>::Context>>;

/// # Safety
///
/// `raw` must be a context that `alloc_ucontext` has set up, and last for `'a`.
pub(super) unsafe fn handles<'a>(raw: *mut c::ib_ucontext) -> &'a Handles {
    // SAFETY: Every `Context<T>` starts with this type, as `Parts` holds only words.
    unsafe { Object::<_, Handles>::get(raw) }
}

/// The context of a user command.
///
/// # Safety
///
/// `user` must be that of an operation of `T`, other than `alloc_ucontext`.
pub(super) unsafe fn of<'a, T: Driver>(user: &Udata<'a>) -> &'a T::Context {
    // SAFETY: The udata is valid, by its invariant.
    let raw = unsafe { c::rnic_udata_context(user.raw.as_ptr()) };
    // SAFETY: The command runs in a context of `T` that has been set up.
    &unsafe { Context::<T>::get(raw) }.2
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_ucontext = Context::<T>::SIZE;
    ops.alloc_ucontext = Some(alloc_ucontext::<T>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<T>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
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
            registers: None.into(),
        };
        // SAFETY: The device is this driver's.
        let context = unsafe { driver::<T>(device) }.create_context(&request)?;
        let context = KBox::new(context, GFP_KERNEL)?;
        let handles = KBox::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?;
        // SAFETY: The core has allocated a `Context<T>`, whose data is not set.
        unsafe { Context::<T>::set(raw, Parts(handles, request.registers.take(), context)) };
        Ok(())
    })
}

unsafe extern "C" fn dealloc_ucontext<T: Driver>(raw: *mut c::ib_ucontext) {
    // SAFETY: The core is done with the context.
    drop(unsafe { Context::<T>::take(raw) });
}

/// Its presence lets the core take a device from processes that have it open.
extern "C" fn disassociate_ucontext(_: *mut c::ib_ucontext) {}
