// SPDX-License-Identifier: GPL-2.0

//! Work that is cancelled on drop.

use super::c;
use core::ptr::NonNull;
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

/// A workqueue for tasks that may block for as long as a process likes, so that they hold up no other.
///
/// # Invariants
///
/// This owns the workqueue.
pub(crate) struct Queue(NonNull<c::workqueue_struct>);

// SAFETY: A workqueue has its own locks and belongs to no thread.
unsafe impl Send for Queue {}
// SAFETY: As above.
unsafe impl Sync for Queue {}

impl Queue {
    pub(crate) fn new(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The name is a string, which is copied.
        let raw = unsafe { c::rnic_alloc_unbound_workqueue(name.as_char_ptr()) };
        Ok(Arc::new(
            Self(NonNull::new(raw).ok_or(ENOMEM)?),
            GFP_KERNEL,
        )?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: This owns the workqueue, and every item that used it has gone.
        unsafe { c::destroy_workqueue(self.0.as_ptr()) };
    }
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
    queue: Option<Arc<Queue>>,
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
            item.queue(delay);
        }
    }

    /// Leaves alone a run that is pending already.
    fn queue(&self, delay: Msecs) {
        let (work, delay) = (self.work.get(), msecs_to_jiffies(delay));
        // SAFETY: The work is initialised, and while it is enabled its `Worker` keeps it alive.
        unsafe { c::queue_delayed_work_on(ANY_CPU, self.workqueue(), work, delay) };
    }

    fn workqueue(&self) -> *mut c::workqueue_struct {
        match &self.queue {
            Some(queue) => queue.0.as_ptr(),
            // SAFETY: It is set once, at boot.
            None => unsafe { c::system_long_wq },
        }
    }
}

const ANY_CPU: c_int = c::wq_misc_consts_WORK_CPU_UNBOUND as c_int;

/// Makes a [`Worker`] run. It does nothing before that worker exists or after it is gone.
#[derive(Clone)]
pub(crate) struct Trigger(Arc<Item>);

impl Trigger {
    pub(crate) fn new() -> Result<Self> {
        Self::on(None)
    }

    /// With a queue, dropping the last clone may sleep.
    pub(crate) fn on(queue: Option<Arc<Queue>>) -> Result<Self> {
        let init_work = match queue {
            Some(_) => c::rnic_init_own_queue_work,
            None => c::rnic_init_delayed_work,
        };
        let init = pin_init!(Item {
            work <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is valid for writing.
                unsafe { init_work(slot, Some(Item::run)) };
                // SAFETY: It has just been initialised.
                unsafe { c::disable_delayed_work(slot) };
            }),
            task: Atomic::new(core::ptr::null_mut()),
            queue,
        });
        Ok(Self(Arc::pin_init(init, GFP_KERNEL)?))
    }

    /// For any context.
    pub(crate) fn fire(&self) {
        let queue = self.0.workqueue();
        // SAFETY: The work is initialised, and while it is enabled its `Worker` keeps it alive.
        unsafe { c::mod_delayed_work_on(ANY_CPU, queue, self.0.work.get(), 0) };
    }

    /// Fires after `delay`, unless a run is pending already. For any context.
    pub(crate) fn fire_after(&self, delay: Msecs) {
        self.0.queue(delay);
    }

    /// Fires, and waits for the end of that run.
    pub(crate) fn fire_and_wait(&self) {
        self.fire();
        // SAFETY: The work is initialised.
        unsafe { c::flush_delayed_work(self.0.work.get()) };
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
        // SAFETY: The work is initialised.
        unsafe { c::disable_delayed_work_sync(item.work.get()) };
        let task = item.task.xchg(core::ptr::null_mut(), Release);
        // SAFETY: `new` leaked the box, and the work, which alone uses it, is disabled and idle.
        drop(unsafe { KBox::from_raw(task) });
    }
}
