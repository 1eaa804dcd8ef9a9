// SPDX-License-Identifier: GPL-2.0

//! Protection domains, regions and windows.

use super::{
    context,
    device::driver,
    object::{array, errno, Object},
    Details, Driver, Udata, UserRange,
};
use crate::sys::{c, mirror::Fetch};
use core::mem::MaybeUninit;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Access flags.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Access(pub(super) u32);

impl Access {
    pub(crate) const LOCAL_WRITE: Self = Self(c::IB_ACCESS_LOCAL_WRITE);
    pub(crate) const REMOTE_WRITE: Self = Self(c::IB_ACCESS_REMOTE_WRITE);
    pub(crate) const REMOTE_READ: Self = Self(c::IB_ACCESS_REMOTE_READ);
    pub(crate) const REMOTE_ATOMIC: Self = Self(c::IB_ACCESS_REMOTE_ATOMIC);
    pub(crate) const BIND: Self = Self(c::IB_ACCESS_MW_BIND);
    pub(crate) const ZERO_BASED: Self = Self(c::IB_ZERO_BASED);
    pub(crate) const ON_DEMAND: Self = Self(c::IB_ACCESS_ON_DEMAND);
    pub(crate) const FLUSH_GLOBAL: Self = Self(c::IB_ACCESS_FLUSH_GLOBAL);
    pub(crate) const FLUSH_PERSISTENT: Self = Self(c::IB_ACCESS_FLUSH_PERSISTENT);
    pub(crate) const REMOTE: Self =
        Self(Self::REMOTE_WRITE.0 | Self::REMOTE_READ.0 | Self::REMOTE_ATOMIC.0);
    /// The flags for which memory is pinned writable.
    pub(crate) const WRITING: Self =
        Self(Self::LOCAL_WRITE.0 | Self::REMOTE_WRITE.0 | Self::REMOTE_ATOMIC.0 | Self::BIND.0);

    pub(crate) const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether any of `flags` is set.
    pub(crate) fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WindowType {
    One,
    Two,
}

/// What a re-registration asks for. What is `None` stays.
pub(crate) struct MrChange<'a, Pd> {
    pub(crate) pd: &'a Pd,
    pub(crate) range: Option<UserRange>,
    pub(crate) access: Option<Access>,
}

/// A memory region.
pub(crate) trait MrOps: Send + Sync {
    type Pd;

    /// The key, both local and remote.
    fn key(&self) -> u32;
    /// Stores entry `index` of the page list for the next fast registration. For any context.
    fn set_page(&self, index: u32, address: u64) -> Result;
    /// Changes a process's region. The key stays.
    fn reregister(&self, change: MrChange<'_, Self::Pd>, user: &Udata<'_>) -> Result;
    fn describe(&self, details: &mut Details) -> Result;
    /// Revokes the key before the region is dropped. After an error the region stays.
    fn deregister(&self) -> Result;
}

pub(super) struct MrData<M> {
    pub(super) mr: M,
    /// The length of the page list last mapped.
    pub(super) pages: Atomic<u32>,
}

type Pd<T> = Object<c::ib_pd, <T as Driver>::Pd>;
pub(super) type Mr<M> = Object<c::ib_mr, MrData<M>>;
type Mw<T> = Object<c::ib_mw, <T as Driver>::Mw>;

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_pd = Pd::<T>::SIZE;
    ops.alloc_pd = Some(alloc_pd::<T>);
    ops.dealloc_pd = Some(dealloc_pd::<T>);
    ops.get_dma_mr = Some(get_dma_mr::<T>);
    ops.reg_user_mr = Some(reg_user_mr::<T>);
    ops.reg_user_mr_dmabuf = Some(reg_user_mr_dmabuf::<T>);
    ops.advise_mr = Some(advise_mr::<T>);
    ops.rereg_user_mr = Some(rereg_user_mr::<T>);
    ops.alloc_mr = Some(alloc_mr::<T>);
    ops.map_mr_sg = Some(map_mr_sg::<T::Mr>);
    ops.dereg_mr = Some(dereg_mr::<T::Mr>);
    ops.fill_res_mr_entry = Some(fill_res_mr_entry::<T::Mr>);
    ops.size_ib_mw = Mw::<T>::SIZE;
    ops.alloc_mw = Some(alloc_mw::<T>);
    ops.dealloc_mw = Some(dealloc_mw::<T>);
}

/// What an operation on a PD starts from.
pub(super) struct InPd<'a, T: Driver> {
    pub(super) driver: &'a T,
    pub(super) pd: &'a T::Pd,
    pub(super) user: Option<Udata<'a>>,
}

impl<T: Driver> InPd<'_, T> {
    /// # Safety
    ///
    /// `pd` must be a PD of `T`, and `udata` null or valid, in an operation that outlasts the result.
    pub(super) unsafe fn new(pd: *mut c::ib_pd, udata: *mut c::ib_udata) -> Self {
        // SAFETY: The caller promises that the PD is valid.
        let device = unsafe { (*pd).device };
        Self {
            // SAFETY: The PD is on a device of `T`.
            driver: unsafe { driver::<T>(device) },
            // SAFETY: `alloc_pd` has set the data.
            pd: unsafe { Pd::<T>::get(pd) },
            // SAFETY: The caller promises it.
            user: unsafe { Udata::new(device, udata) },
        }
    }
}

unsafe extern "C" fn alloc_pd<T: Driver>(raw: *mut c::ib_pd, udata: *mut c::ib_udata) -> c_int {
    errno(|| {
        // SAFETY: The core passes a new PD.
        let device = unsafe { (*raw).device };
        // SAFETY: The core passes null or valid udata.
        let user = unsafe { Udata::new(device, udata) };
        Udata::expect_none(user.as_ref())?;
        // SAFETY: The command is one of this driver's.
        let context = user.as_ref().map(|user| unsafe { context::of::<T>(user) });
        // SAFETY: The device is this driver's.
        let pd = unsafe { driver::<T>(device) }.create_pd(context)?;
        // SAFETY: The core has allocated a `Pd<T>`, whose data is not set.
        unsafe { Pd::<T>::set(raw, pd) };
        Ok(())
    })
}

unsafe extern "C" fn dealloc_pd<T: Driver>(pd: *mut c::ib_pd, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core is done with the PD.
    drop(unsafe { Pd::<T>::take(pd) });
    0
}

/// Allocates the region that `create` gives the data of. `dereg_mr` frees it.
pub(super) fn new_mr<M: MrOps>(create: impl FnOnce() -> Result<M>) -> *mut c::ib_mr {
    let allocate = || {
        let object = KBox::new(Mr::<M>::new(MaybeUninit::uninit()), GFP_KERNEL)?;
        let (mr, pages) = (create()?, Atomic::new(0));
        let raw = KBox::into_raw(object).cast::<c::ib_mr>();
        // SAFETY: `raw` is the start of an `Mr<M>` that nothing else knows of.
        let fresh = unsafe { &mut *raw };
        (fresh.lkey, fresh.rkey) = (mr.key(), mr.key());
        // SAFETY: As above.
        unsafe { Mr::set(raw, MrData { mr, pages }) };
        Ok(raw)
    };
    allocate().unwrap_or_else(Error::to_ptr)
}

unsafe extern "C" fn get_dma_mr<T: Driver>(pd: *mut c::ib_pd, access: c_int) -> *mut c::ib_mr {
    // SAFETY: The core passes a PD of this driver.
    let call = unsafe { InPd::<T>::new(pd, core::ptr::null_mut()) };
    new_mr(|| call.driver.dma_mr(Access(access as u32)))
}

unsafe extern "C" fn reg_user_mr<T: Driver>(
    pd: *mut c::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    handle: *mut c::ib_dmah,
    udata: *mut c::ib_udata,
) -> *mut c::ib_mr {
    // SAFETY: The core passes a PD of this driver, and null or valid udata.
    let call = unsafe { InPd::<T>::new(pd, udata) };
    new_mr(|| {
        let user = call.user.filter(|_| handle.is_null()).ok_or(EOPNOTSUPP)?;
        Udata::expect_none(Some(&user))?;
        let range = UserRange {
            start,
            length,
            iova,
        };
        call.driver
            .register_mr(call.pd, range, Access(access as u32), &user)
    })
}

unsafe extern "C" fn reg_user_mr_dmabuf<T: Driver>(
    pd: *mut c::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    handle: *mut c::ib_dmah,
    bundle: *mut c::uverbs_attr_bundle,
) -> *mut c::ib_mr {
    // SAFETY: The core passes null or a valid bundle.
    let udata = unsafe { c::rnic_bundle_udata(bundle) };
    // SAFETY: The core passes a PD of this driver, and the udata is null or this command's.
    let call = unsafe { InPd::<T>::new(pd, udata) };
    new_mr(|| {
        let user = call.user.filter(|_| handle.is_null()).ok_or(EOPNOTSUPP)?;
        let range = UserRange {
            start,
            length,
            iova,
        };
        (call.driver).register_dmabuf(call.pd, fd, range, Access(access as u32), &user)
    })
}

/// Does the work at once, even if the consumer would not wait for it.
unsafe extern "C" fn advise_mr<T: Driver>(
    pd: *mut c::ib_pd,
    advice: c::ib_uverbs_advise_mr_advice,
    flags: u32,
    list: *mut c::ib_sge,
    count: u32,
    _: *mut c::uverbs_attr_bundle,
) -> c_int {
    let how = match advice {
        c::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => Fetch::ForReading,
        c::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => Fetch::ForWriting,
        c::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Fetch::Skip,
        _ => return EOPNOTSUPP.to_errno(),
    };
    let waits = flags & c::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
    // SAFETY: The core passes a PD of this driver.
    let call = unsafe { InPd::<T>::new(pd, core::ptr::null_mut()) };
    // SAFETY: The core passes a list of this length.
    let mut list = unsafe { array(list, count as usize) }.iter();
    errno(|| {
        list.try_for_each(|range| match call.driver.prefetch(call.pd, range, how) {
            // One that does not wait is told only of its keys.
            Err(error) if !waits && error != ENOENT && error != EPERM => Ok(()),
            result => result,
        })
    })
}

unsafe extern "C" fn rereg_user_mr<T: Driver>(
    raw: *mut c::ib_mr,
    flags: c_int,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut c::ib_pd,
    udata: *mut c::ib_udata,
) -> *mut c::ib_mr {
    let asked = |flag| flags as u32 & flag != 0;
    // SAFETY: The core passes a PD of this driver, and valid udata.
    let call = unsafe { InPd::<T>::new(pd, udata) };
    // SAFETY: The core passes a region of this driver, which it has locked.
    let mr = &unsafe { Mr::<T::Mr>::get(raw) }.mr;
    let reregister = || {
        let user = call.user.ok_or(EINVAL)?;
        let change = MrChange {
            pd: call.pd,
            range: asked(c::IB_MR_REREG_TRANS).then_some(UserRange {
                start,
                length,
                iova,
            }),
            access: asked(c::IB_MR_REREG_ACCESS).then_some(Access(access as u32)),
        };
        mr.reregister(change, &user)?;
        // Null says that the region was changed in place.
        Ok(core::ptr::null_mut())
    };
    reregister().unwrap_or_else(Error::to_ptr)
}

unsafe extern "C" fn alloc_mr<T: Driver>(
    pd: *mut c::ib_pd,
    kind: c::ib_mr_type,
    pages: u32,
) -> *mut c::ib_mr {
    // SAFETY: The core passes a PD of this driver.
    let call = unsafe { InPd::<T>::new(pd, core::ptr::null_mut()) };
    new_mr(|| match kind {
        c::IB_MR_TYPE_MEM_REG => call.driver.allocate_mr(call.pd, pages),
        _ => Err(EOPNOTSUPP),
    })
}

unsafe extern "C" fn map_mr_sg<M: MrOps>(
    raw: *mut c::ib_mr,
    list: *mut c::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The core passes a region of this driver.
    unsafe { Mr::<M>::get(raw) }.pages.store(0, Relaxed);
    // SAFETY: The core passes a mapped list, and `set_page` is for this kind of region.
    unsafe { c::ib_sg_to_pages(raw, list, entries, offset, Some(set_page::<M>)) }
}

unsafe extern "C" fn set_page<M: MrOps>(raw: *mut c::ib_mr, address: u64) -> c_int {
    // SAFETY: This is the region that `map_mr_sg` passed on.
    let data = unsafe { Mr::<M>::get(raw) };
    let index = data.pages.load(Relaxed);
    errno(|| {
        data.mr
            .set_page(index, address)
            .map(|()| data.pages.store(index + 1, Relaxed))
    })
}

unsafe extern "C" fn dereg_mr<M: MrOps>(raw: *mut c::ib_mr, _: *mut c::ib_udata) -> c_int {
    errno(|| {
        // SAFETY: The core passes a region of this driver.
        unsafe { Mr::<M>::get(raw) }.mr.deregister()?;
        // SAFETY: The core is done with the region, now that this succeeds.
        drop(unsafe { Mr::<M>::take(raw) });
        // SAFETY: `new_mr` leaked the box.
        drop(unsafe { KBox::from_raw(raw.cast::<Mr<M>>()) });
        Ok(())
    })
}

unsafe extern "C" fn fill_res_mr_entry<M: MrOps>(
    message: *mut c::sk_buff,
    raw: *mut c::ib_mr,
) -> c_int {
    // SAFETY: The core holds the region.
    let mr = &unsafe { Mr::<M>::get(raw) }.mr;
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| mr.describe(details)) }
}

unsafe extern "C" fn alloc_mw<T: Driver>(raw: *mut c::ib_mw, udata: *mut c::ib_udata) -> c_int {
    errno(|| {
        // SAFETY: The core passes a new window, which nothing else knows of.
        let fresh = unsafe { &mut *raw };
        // SAFETY: Its PD is this driver's, and the core passes null or valid udata.
        let call = unsafe { InPd::<T>::new(fresh.pd, udata) };
        Udata::expect_none(call.user.as_ref())?;
        let kind = match fresh.type_ {
            c::IB_MW_TYPE_1 => WindowType::One,
            _ => WindowType::Two,
        };
        let (window, key) = call.driver.create_mw(call.pd, kind)?;
        fresh.rkey = key;
        // SAFETY: The core has allocated an `Mw<T>`, whose data is not set.
        unsafe { Mw::<T>::set(raw, window) };
        Ok(())
    })
}

unsafe extern "C" fn dealloc_mw<T: Driver>(raw: *mut c::ib_mw) -> c_int {
    // SAFETY: The core is done with the window.
    drop(unsafe { Mw::<T>::take(raw) });
    0
}
