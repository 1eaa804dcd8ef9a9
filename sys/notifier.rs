// SPDX-License-Identifier: GPL-2.0

//! Entries on the kernel's notifier chains.

use super::c;
use kernel::{error::to_result, prelude::*, types::Opaque};

type Operation = unsafe extern "C" fn(*mut c::notifier_block) -> c_int;

/// # Invariants
///
/// The two functions add to and remove from one chain, and removal waits for calls in progress.
#[derive(Clone, Copy)]
pub(super) struct Chain(Operation, Operation);

impl Chain {
    pub(super) const INTERFACES: Self = Self(
        c::register_netdevice_notifier,
        c::unregister_netdevice_notifier,
    );
    pub(super) const IPV4_ADDRESSES: Self = Self(
        c::register_inetaddr_notifier,
        c::unregister_inetaddr_notifier,
    );
    /// Its handlers must not sleep.
    pub(super) const IPV6_ADDRESSES: Self = Self(
        c::register_inet6addr_notifier,
        c::unregister_inet6addr_notifier,
    );
    pub(super) const POWER: Self =
        Self(c::rnic_register_pm_notifier, c::rnic_unregister_pm_notifier);
}

#[repr(C)]
struct Block {
    raw: Opaque<c::notifier_block>,
    handler: KBox<dyn Fn(c_ulong) + Send + Sync>,
}

/// Calls a handler with the number of each event, until it is dropped.
///
/// # Invariants
///
/// `block` is on `chain`.
pub(crate) struct Notifier {
    block: Pin<KBox<Block>>,
    chain: Chain,
}

// SAFETY: A notifier may be unregistered from any thread, and its handler is `Send`.
unsafe impl Send for Notifier {}

impl Notifier {
    pub(super) fn new(
        chain: Chain,
        handler: impl Fn(c_ulong) + Send + Sync + 'static,
    ) -> Result<Self> {
        let raw = Opaque::new(c::notifier_block {
            notifier_call: Some(Self::call),
            ..Default::default()
        });
        let handler = KBox::new(handler, GFP_KERNEL)?;
        let block = KBox::pin(Block { raw, handler }, GFP_KERNEL)?;
        // SAFETY: The block is pinned, and `drop` takes it off the chain before it is freed.
        to_result(unsafe { (chain.0)(block.raw.get()) })?;
        Ok(Self { block, chain })
    }

    /// Calls `handler`, which may sleep, with `true` before the system suspends or hibernates, and
    /// with `false` afterwards. Tasks are not frozen at either time, and devices work.
    pub(crate) fn system_sleep(handler: impl Fn(bool) + Send + Sync + 'static) -> Result<Self> {
        Self::new(Chain::POWER, move |event| match event as u32 {
            c::PM_SUSPEND_PREPARE | c::PM_HIBERNATION_PREPARE | c::PM_RESTORE_PREPARE => {
                handler(true)
            }
            c::PM_POST_SUSPEND | c::PM_POST_HIBERNATION | c::PM_POST_RESTORE => handler(false),
            _ => {}
        })
    }

    /// # Safety
    ///
    /// `raw` must be the start of a live [`Block`].
    unsafe extern "C" fn call(
        raw: *mut c::notifier_block,
        event: c_ulong,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The caller promises it.
        let block = unsafe { &*raw.cast::<Block>() };
        (block.handler)(event);
        c::NOTIFY_DONE as c_int
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // SAFETY: The block is on the chain, by the invariant.
        unsafe { (self.chain.1)(self.block.raw.get()) };
    }
}
