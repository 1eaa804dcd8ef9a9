// SPDX-License-Identifier: GPL-2.0

//! An uninterruptible wait with a timeout.

use super::c;
use kernel::{
    prelude::*,
    static_lock_class,
    time::{msecs_to_jiffies, Msecs},
    types::Opaque,
};

/// Tasks that wait for conditions of their own.
#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    head: Opaque<c::wait_queue_head>,
}

// SAFETY: A wait queue has its own lock and belongs to no thread.
unsafe impl Send for WaitQueue {}
// SAFETY: As above.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    pub(crate) fn new() -> impl PinInit<Self> {
        let (name, key) = (c"WaitQueue".as_char_ptr(), static_lock_class!().as_ptr());
        pin_init!(Self {
            // SAFETY: `slot` is valid for writing, and the name and key are static.
            head <- Opaque::ffi_init(|slot| unsafe { c::__init_waitqueue_head(slot, name, key) }),
        })
    }

    /// Sleeps until `ready`, which must not sleep, gives a value, or for `timeout` at most.
    pub(crate) fn wait<T>(
        &self,
        timeout: Msecs,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let entry = Opaque::<c::wait_queue_entry>::uninit();
        let mut left = msecs_to_jiffies(timeout) as c_long;
        // SAFETY: `entry` is valid for writing.
        unsafe { c::init_wait_entry(entry.get(), 0) };
        let value = loop {
            // SAFETY: Both are initialised, and `entry` does not move before `finish_wait`.
            unsafe {
                c::prepare_to_wait(
                    self.head.get(),
                    entry.get(),
                    c::TASK_UNINTERRUPTIBLE as c_int,
                );
            }
            let value = ready();
            if value.is_some() || left == 0 {
                break value;
            }
            // SAFETY: It only needs a context that may sleep.
            left = unsafe { c::schedule_timeout(left) };
        };
        // SAFETY: Both are initialised.
        unsafe { c::finish_wait(self.head.get(), entry.get()) };
        value
    }

    /// Has every waiter look again. For any context.
    pub(crate) fn wake(&self) {
        // SAFETY: The queue is initialised.
        unsafe { c::__wake_up(self.head.get(), c::TASK_NORMAL, 0, core::ptr::null_mut()) };
    }
}
