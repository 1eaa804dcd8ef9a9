// SPDX-License-Identifier: GPL-2.0

//! Work that is cancelled on drop.

use super::c;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
    time::{msecs_to_jiffies, Msecs},
    types::Opaque,
};

/// What a [`Worker`] does. It may sleep, and never runs twice at once.
pub(crate) trait Task: Send + 'static {
    /// Returns how soon to run again even if nothing triggers it.
    fn run(&mut self) -> Option<Msecs>;
}

/// # Invariants
///
/// `task` is null or belongs to the one [`Worker`] of this item. `work` is disabled while it is null.
#[repr(C)]
#[pin_data]
struct Item {
    #[pin]
    work: Opaque<c::delayed_work>,
    task: Atomic<*mut KBox<dyn Task>>,
}

// SAFETY: The workqueue functions may be called from any thread, and the task is `Send`.
unsafe impl Send for Item {}
// SAFETY: As above; only the work function touches the task.
unsafe impl Sync for Item {}

impl Item {
    /// # Safety
    ///
    /// Only for the workqueue, with the work of an `Item`.
    unsafe extern "C" fn run(work: *mut c::work_struct) {
        // SAFETY: `work` is the start of an `Item`, which its `Worker` keeps until work has ended.
        let item = unsafe { &*work.cast::<Self>() };
        // SAFETY: The work is enabled, so there is a task. A work item is not re-entered.
        if let Some(delay) = unsafe { &mut *item.task.load(Acquire) }.run() {
            // SAFETY: The work is initialised. A trigger that came meanwhile is left pending.
            unsafe {
                let delay = msecs_to_jiffies(delay);
                c::queue_delayed_work_on(Self::ANY_CPU, c::system_long_wq, item.work.get(), delay);
            }
        }
    }

    const ANY_CPU: c_int = c::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
}

/// Makes a [`Worker`] run. It does nothing before that worker exists or after it is gone.
#[derive(Clone)]
pub(crate) struct Trigger(Arc<Item>);

impl Trigger {
    pub(crate) fn new() -> Result<Self> {
        let init = pin_init!(Item {
            // SAFETY: `slot` is valid for writing.
            work <- Opaque::ffi_init(|slot| unsafe {
                c::rnic_init_delayed_work(slot, Some(Item::run));
                c::disable_delayed_work(slot);
            }),
            task: Atomic::new(core::ptr::null_mut()),
        });
        Ok(Self(Arc::pin_init(init, GFP_KERNEL)?))
    }

    /// For any context.
    pub(crate) fn fire(&self) {
        // SAFETY: The work is initialised, and while it is enabled its `Worker` keeps it alive.
        unsafe { c::mod_delayed_work_on(Item::ANY_CPU, c::system_long_wq, self.0.work.get(), 0) };
    }
}

/// Runs a task once at the start and then whenever it is triggered.
///
/// Dropping it waits for a run in progress and then drops the task.
pub(crate) struct Worker(Trigger);

impl Worker {
    /// Fails with `EBUSY` if `trigger` has a worker already.
    pub(crate) fn new(trigger: Trigger, task: impl Task) -> Result<Self> {
        let task: KBox<dyn Task> = KBox::new(task, GFP_KERNEL)?;
        let mut task = KBox::new(task, GFP_KERNEL)?;
        let item = &trigger.0;
        if item
            .task
            .cmpxchg(core::ptr::null_mut(), &raw mut *task, Release)
            .is_err()
        {
            return Err(EBUSY);
        }
        core::mem::forget(task);
        // SAFETY: The work is initialised, and now has its task.
        unsafe { c::enable_delayed_work(item.work.get()) };
        trigger.fire();
        Ok(Self(trigger))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let item = &self.0 .0;
        // SAFETY: The work is initialised. Once it is disabled and idle, nothing else uses the
        // task, which `new` leaked from a box.
        unsafe {
            c::disable_delayed_work_sync(item.work.get());
            drop(KBox::from_raw(
                item.task.xchg(core::ptr::null_mut(), Release),
            ));
        }
    }
}
