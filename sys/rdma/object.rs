// SPDX-License-Identifier: GPL-2.0

//! What all kinds of object have in common: the driver's data, and the way back to the consumer.

use crate::sys::c;
use core::mem::MaybeUninit;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_spinlock_irq, Arc, SpinLockIrq,
    },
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
/// `raw` is valid while `live` is true, and that changes only under `lock`.
#[pin_data]
pub(super) struct Upcalls<R> {
    raw: *mut R,
    live: Atomic<bool>,
    #[pin]
    lock: SpinLockIrq<()>,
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
        let init = pin_init!(Self { raw, live: Atomic::new(true), lock <- new_spinlock_irq!(()) });
        let this = Arc::pin_init(init, GFP_KERNEL)?;
        let value = create(this.clone()).inspect_err(|_| this.silence())?;
        Ok((this, value))
    }

    /// The structure's address, unless its destruction has begun.
    pub(super) fn raw(&self) -> Option<*mut R> {
        self.live.load(Relaxed).then_some(self.raw)
    }

    /// Runs `upcall` with the structure if it still exists, and never twice at once.
    pub(super) fn call(&self, upcall: impl FnOnce(*mut R)) {
        let _one_at_a_time = self.lock.lock();
        if let Some(raw) = self.raw() {
            upcall(raw);
        }
    }

    /// Waits for an upcall in progress and prevents further ones.
    pub(super) fn silence(&self) {
        let _no_upcall = self.lock.lock();
        self.live.store(false, Relaxed);
    }
}

/// Gives the upcalls of a kind of object their `raise`. The core's structures have the same fields.
macro_rules! raise_events {
    ($type:ident, $member:ident, $context:ident) => {
        impl Upcalls<c::$type> {
            /// Passes an event to the consumer's handler, if it has one.
            pub(super) fn raise(&self, event: c::ib_event_type) {
                self.call(|raw| {
                    // SAFETY: The object is live during the call.
                    let Some(handler) = (unsafe { (*raw).event_handler }) else {
                        return;
                    };
                    let mut event = c::ib_event {
                        // SAFETY: As above.
                        device: unsafe { (*raw).device },
                        element: c::ib_event__bindgen_ty_1 { $member: raw },
                        event,
                    };
                    // SAFETY: As above.
                    let context = unsafe { (*raw).$context };
                    // SAFETY: The handler and the context are the object's own.
                    unsafe { handler(&mut event, context) };
                });
            }
        }
    };
}

raise_events!(ib_cq, cq, cq_context);
raise_events!(ib_qp, qp, qp_context);
raise_events!(ib_srq, srq, srq_context);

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
