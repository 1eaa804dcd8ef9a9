// SPDX-License-Identifier: GPL-2.0

//! Carries upcalls, from any context, to the task that waits for them.

use super::c;
use kernel::{
    bindings,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full},
    time::msecs_to_jiffies,
    types::Opaque,
};

/// How long a wait may last. Generous, because an emulated guest on a busy host stalls.
const PATIENCE_MS: u32 = 15_000;

/// More than there are kinds of `ib_event` or of `rdma_cm_event`.
pub(super) const KINDS: u32 = 32;

/// Counts one object's events by kind.
#[pin_data]
pub(crate) struct Events {
    counts: [Atomic<u32>; KINDS as usize],
    #[pin]
    arrived: Opaque<bindings::completion>,
}

impl Events {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            counts: [const { Atomic::new(0) }; KINDS as usize],
            // SAFETY: `slot` is valid for writes and pinned.
            arrived <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    pub(super) fn boxed() -> Result<Pin<KBox<Self>>> {
        KBox::pin_init(Self::new(), GFP_KERNEL)
    }

    /// The context to give with [`Events::handler`].
    pub(super) fn context(&self) -> *mut c_void {
        core::ptr::from_ref(self).cast_mut().cast()
    }

    /// The event handler of a QP or SRQ.
    ///
    /// # Safety
    ///
    /// `event` is valid, and `context` points to a live `Events`.
    pub(super) unsafe extern "C" fn handler(event: *mut c::ib_event, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        unsafe { (*context.cast::<Self>()).post((*event).event) }
    }

    pub(super) fn post(&self, kind: u32) {
        if let Some(count) = self.counts.get(kind as usize) {
            count.fetch_add(1, Full);
        }
        // SAFETY: `arrived` is initialised.
        unsafe { bindings::complete(self.arrived.get()) };
    }

    pub(crate) fn count(&self, kind: u32) -> u32 {
        self.counts
            .get(kind as usize)
            .map_or(0, |count| count.load(Acquire))
    }

    /// Waits until one of `kinds` has happened, now or earlier, and returns it.
    pub(crate) fn wait(&self, kinds: &[u32]) -> Result<u32> {
        self.wait_for(|| kinds.iter().copied().find(|&kind| self.count(kind) > 0))
    }

    /// Waits until `look` finds something. It looks again only after an event, so a lost interrupt
    /// is a timeout.
    pub(super) fn wait_for<T>(&self, look: impl Fn() -> Option<T>) -> Result<T> {
        let mut left = msecs_to_jiffies(PATIENCE_MS);
        while left > 0 {
            if let Some(found) = look() {
                return Ok(found);
            }
            // SAFETY: `arrived` is initialised.
            left = unsafe { bindings::wait_for_completion_timeout(self.arrived.get(), left) };
        }
        Err(ETIMEDOUT)
    }
}
