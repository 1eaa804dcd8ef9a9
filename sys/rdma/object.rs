// SPDX-License-Identifier: GPL-2.0

//! What all kinds of object have in common: the driver's data, and the way back to the consumer.

use crate::sys::c;
use core::mem::MaybeUninit;
use kernel::{
    prelude::*,
    sync::{new_spinlock_irq, Arc, SpinLockIrq},
    types::Opaque,
};

/// One of the core's structures, `R`, with the driver's data behind it. The core allocates most
/// kinds itself, given their size.
#[repr(C)]
pub(super) struct Object<R, D> {
    raw: Opaque<R>,
    data: MaybeUninit<D>,
}

impl<R, D> Object<R, D> {
    pub(super) const SIZE: usize = size_of::<Self>();

    /// An object for the kinds that the driver allocates, with the core's part all zeros.
    pub(super) fn new(data: MaybeUninit<D>) -> Self {
        Self {
            raw: Opaque::zeroed(),
            data,
        }
    }

    pub(super) fn raw(&self) -> *mut R {
        self.raw.get()
    }

    fn data(raw: *mut R) -> *mut D {
        raw.wrapping_byte_add(core::mem::offset_of!(Self, data))
            .cast()
    }

    /// # Safety
    ///
    /// `raw` must be the start of a `Self` whose data nothing uses.
    pub(super) unsafe fn set(raw: *mut R, data: D) {
        // SAFETY: The caller promises it.
        unsafe { Self::data(raw).write(data) }
    }

    /// # Safety
    ///
    /// `raw` must be the start of a `Self` whose data is set, and stays so for `'a`.
    pub(super) unsafe fn get<'a>(raw: *mut R) -> &'a D {
        // SAFETY: The caller promises it.
        unsafe { &*Self::data(raw) }
    }

    /// # Safety
    ///
    /// `raw` must be the start of a `Self` whose data is set, and will not be used again.
    pub(super) unsafe fn take(raw: *mut R) -> D {
        // SAFETY: The caller promises it.
        unsafe { Self::data(raw).read() }
    }
}

/// A pointer to a core structure that may outlive it.
///
/// # Invariants
///
/// `raw` is valid while `live` is true.
#[pin_data]
pub(super) struct Upcalls<R> {
    raw: *mut R,
    #[pin]
    live: SpinLockIrq<bool>,
}

// SAFETY: The pointer is used only under the lock, and consumers' handlers run on any thread.
unsafe impl<R> Send for Upcalls<R> {}
// SAFETY: As above.
unsafe impl<R> Sync for Upcalls<R> {}

impl<R> Upcalls<R> {
    /// Runs `create` with the upcalls of `raw`, and silences them if it fails.
    ///
    /// # Safety
    ///
    /// `raw` must be valid, and on success stay so until [`Self::silence`].
    pub(super) unsafe fn create<T>(
        raw: *mut R,
        create: impl FnOnce(Arc<Self>) -> Result<T>,
    ) -> Result<(Arc<Self>, T)> {
        let init = pin_init!(Self { raw, live <- new_spinlock_irq!(true) });
        let this = Arc::pin_init(init, GFP_KERNEL)?;
        let value = create(this.clone()).inspect_err(|_| this.silence())?;
        Ok((this, value))
    }

    pub(super) fn raw(&self) -> *mut R {
        self.raw
    }

    /// Runs `upcall` with the structure if it still exists, and never twice at once.
    pub(super) fn call(&self, upcall: impl FnOnce(*mut R)) {
        let live = self.live.lock();
        if *live {
            upcall(self.raw);
        }
    }

    /// Waits for an upcall in progress and prevents further ones.
    pub(super) fn silence(&self) {
        *self.live.lock() = false;
    }
}

/// Passes an event to a consumer's handler, if it has one.
///
/// # Safety
///
/// The arguments must be the handler, context, device and address of one live object.
pub(super) unsafe fn raise(
    handler: Option<unsafe extern "C" fn(*mut c::ib_event, *mut c_void)>,
    context: *mut c_void,
    device: *mut c::ib_device,
    element: c::ib_event__bindgen_ty_1,
    event: c::ib_event_type,
) {
    if let Some(handler) = handler {
        // SAFETY: The caller promises that the handler goes with the rest.
        unsafe {
            handler(
                &mut c::ib_event {
                    device,
                    element,
                    event,
                },
                context,
            )
        };
    }
}

/// The return value of an operation.
pub(super) fn errno(operation: impl FnOnce() -> Result) -> c_int {
    operation().map_or_else(Error::to_errno, |()| 0)
}

/// A C array, which may be null if it is empty.
///
/// # Safety
///
/// Unless `len` is zero, `start` must point to `len` elements that do not change for `'a`.
pub(super) unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 {
        return &[];
    }
    // SAFETY: The caller promises it.
    unsafe { core::slice::from_raw_parts(start, len) }
}
