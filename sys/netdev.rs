// SPDX-License-Identifier: GPL-2.0

//! Network interfaces of the initial namespace, their addresses, and notice of changes to them.

use super::{c, work::Trigger};
use core::{net::IpAddr, ptr::NonNull};
use kernel::{container_of, error::to_result, prelude::*, sync::rcu, types::Opaque};

/// A reference to an interface. Its removal waits until the reference is dropped.
///
/// # Invariants
///
/// The pointer is to a `net_device` on which this holds a count.
#[derive(PartialEq, Eq)]
pub(crate) struct NetDevice(NonNull<c::net_device>);

// SAFETY: The count may be dropped on any thread.
unsafe impl Send for NetDevice {}
// SAFETY: The methods only read, under RCU where that is needed.
unsafe impl Sync for NetDevice {}

impl NetDevice {
    /// The Ethernet interface that has this address now.
    pub(crate) fn find(mac: &[u8; 6]) -> Option<Self> {
        let _rcu = rcu::read_lock();
        // SAFETY: RCU is held, and `mac` is as long as an Ethernet address.
        let raw = NonNull::new(unsafe {
            c::dev_getbyhwaddr_rcu(&raw mut c::init_net, c::ARPHRD_ETHER as u16, mac.as_ptr())
        })?;
        // SAFETY: RCU keeps the device alive.
        unsafe { c::rnic_dev_hold(raw.as_ptr()) };
        Some(Self(raw))
    }

    pub(super) fn as_raw(&self) -> *mut c::net_device {
        self.0.as_ptr()
    }

    /// Whether the interface is up and has a carrier.
    pub(crate) fn is_working(&self) -> bool {
        // SAFETY: The device is valid, by the invariant.
        unsafe { c::rnic_netif_running(self.as_raw()) && c::rnic_netif_carrier_ok(self.as_raw()) }
    }

    /// Calls `visit`, which must not sleep, with each address and its prefix length, IPv4 first.
    pub(crate) fn addresses(&self, mut visit: impl FnMut(IpAddr, u32)) {
        let rcu = rcu::read_lock();
        self.v4_addresses(&rcu, &mut visit);
        self.v6_addresses(&rcu, &mut visit);
    }

    fn v4_addresses(&self, _: &rcu::Guard, visit: &mut impl FnMut(IpAddr, u32)) {
        // SAFETY: RCU keeps the list and its elements alive, and the fields read do not change.
        unsafe {
            let v4 = c::rnic_in_dev_get_rcu(self.as_raw());
            if v4.is_null() {
                return;
            }
            let mut link = &raw const (*v4).ifa_list;
            while let Some(entry) = NonNull::new(link.read_volatile()) {
                let entry = entry.as_ptr();
                visit(
                    (*entry).ifa_local.to_ne_bytes().into(),
                    (*entry).ifa_prefixlen.into(),
                );
                link = &raw const (*entry).ifa_next;
            }
        }
    }

    fn v6_addresses(&self, _: &rcu::Guard, visit: &mut impl FnMut(IpAddr, u32)) {
        // SAFETY: As for IPv4. The list is changed only with the RCU list functions.
        unsafe {
            let v6 = c::rnic_in6_dev_get_rcu(self.as_raw());
            if v6.is_null() {
                return;
            }
            let head = &raw mut (*v6).addr_list;
            let mut link = (&raw const (*head).next).read_volatile();
            while link != head {
                let entry = container_of!(link, c::inet6_ifaddr, if_list);
                visit((*entry).addr.in6_u.u6_addr8.into(), (*entry).prefix_len);
                link = (&raw const (*link).next).read_volatile();
            }
        }
    }
}

impl Clone for NetDevice {
    fn clone(&self) -> Self {
        // SAFETY: The device is valid, by the invariant.
        unsafe { c::rnic_dev_hold(self.as_raw()) };
        Self(self.0)
    }
}

impl Drop for NetDevice {
    fn drop(&mut self) {
        // SAFETY: This holds a count, by the invariant.
        unsafe { c::rnic_dev_put(self.as_raw()) };
    }
}

type ChainOperation = unsafe extern "C" fn(*mut c::notifier_block) -> c_int;

#[repr(C)]
struct Block {
    raw: Opaque<c::notifier_block>,
    trigger: Trigger,
}

/// # Invariants
///
/// `block` is on the chain that `unregister` takes it off.
struct Notifier {
    block: Pin<KBox<Block>>,
    unregister: ChainOperation,
}

impl Notifier {
    /// # Safety
    ///
    /// The two functions must add to and remove from one notifier chain.
    unsafe fn new(
        trigger: &Trigger,
        register: ChainOperation,
        unregister: ChainOperation,
    ) -> Result<Self> {
        let raw = Opaque::new(c::notifier_block {
            notifier_call: Some(Self::call),
            ..Default::default()
        });
        let trigger = trigger.clone();
        let block = KBox::pin(Block { raw, trigger }, GFP_KERNEL)?;
        // SAFETY: The block is pinned, and `drop` takes it off the chain.
        to_result(unsafe { register(block.raw.get()) })?;
        Ok(Self { block, unregister })
    }

    /// # Safety
    ///
    /// `raw` must be the start of a live [`Block`].
    unsafe extern "C" fn call(raw: *mut c::notifier_block, _: c_ulong, _: *mut c_void) -> c_int {
        // SAFETY: The caller promises it.
        unsafe { &*raw.cast::<Block>() }.trigger.fire();
        c::NOTIFY_DONE as c_int
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // SAFETY: The block is on the chain. Removal waits for calls in progress.
        unsafe { (self.unregister)(self.block.raw.get()) };
    }
}

/// Fires a trigger whenever an interface or one of its addresses changes.
pub(crate) struct Watcher {
    _notifiers: [Notifier; 3],
}

// SAFETY: A notifier may be unregistered from any thread.
unsafe impl Send for Watcher {}

impl Watcher {
    pub(crate) fn new(trigger: &Trigger) -> Result<Self> {
        // SAFETY: Each pair belongs to one chain.
        let notifiers = unsafe {
            [
                Notifier::new(
                    trigger,
                    c::register_netdevice_notifier,
                    c::unregister_netdevice_notifier,
                )?,
                Notifier::new(
                    trigger,
                    c::register_inetaddr_notifier,
                    c::unregister_inetaddr_notifier,
                )?,
                Notifier::new(
                    trigger,
                    c::register_inet6addr_notifier,
                    c::unregister_inet6addr_notifier,
                )?,
            ]
        };
        // A change just before the notifiers were there would otherwise go unseen.
        trigger.fire();
        Ok(Self {
            _notifiers: notifiers,
        })
    }
}
