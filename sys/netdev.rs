// SPDX-License-Identifier: GPL-2.0

//! Network interfaces of the initial namespace, their addresses, and notice of changes to them.

use super::{
    c,
    notifier::{Chain, Notifier},
    work::Trigger,
};
use core::{marker::PhantomData, net::IpAddr, ptr::NonNull};
use kernel::{prelude::*, sync::rcu};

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
        let rcu = rcu::read_lock();
        let (net, kind) = (&raw mut c::init_net, c::ARPHRD_ETHER as u16);
        // SAFETY: RCU is held, and `mac` is as long as an Ethernet address.
        let raw = unsafe { c::dev_getbyhwaddr_rcu(net, kind, mac.as_ptr()) };
        // SAFETY: It was found under this guard.
        unsafe { RcuDevice::new(raw, &rcu) }.map(RcuDevice::hold)
    }

    /// The bridge of which this interface is a port.
    pub(crate) fn bridge(&self) -> Option<Self> {
        let rcu = rcu::read_lock();
        // SAFETY: The device is valid, by the invariant, and RCU is held.
        let raw = unsafe { c::rnic_netdev_bridge_rcu(self.as_raw()) };
        // SAFETY: It was found under this guard.
        unsafe { RcuDevice::new(raw, &rcu) }.map(RcuDevice::hold)
    }

    pub(super) fn as_raw(&self) -> *mut c::net_device {
        self.0.as_ptr()
    }

    pub(super) fn index(&self) -> u32 {
        // SAFETY: The device is valid, by the invariant.
        unsafe { c::rnic_netdev_index(self.as_raw()) as u32 }
    }

    pub(super) fn copy_name(&self, to: &mut [c_char]) {
        // SAFETY: The device is valid, by the invariant.
        let name = unsafe { c::rnic_netdev_name(self.as_raw()) };
        // SAFETY: The name ends in a zero, and at most `to.len()` bytes are written.
        unsafe { c::sized_strscpy(to.as_mut_ptr(), name, to.len()) };
    }

    /// Whether the interface is up and has a carrier.
    pub(crate) fn is_working(&self) -> bool {
        // SAFETY: The device is valid, by the invariant.
        unsafe { c::rnic_netif_working(self.as_raw()) }
    }

    /// Calls `visit`, which must not sleep, with each address and its prefix length: those of the
    /// interface, IPv4 first, and then those of its VLANs.
    pub(crate) fn addresses(&self, mut visit: impl FnMut(IpAddr, u32)) {
        let _rcu = rcu::read_lock();
        RcuDevice(self.0, PhantomData).addresses(&mut visit);
    }
}

impl Clone for NetDevice {
    fn clone(&self) -> Self {
        let _rcu = rcu::read_lock();
        RcuDevice(self.0, PhantomData).hold()
    }
}

impl Drop for NetDevice {
    fn drop(&mut self) {
        // SAFETY: This holds a count, by the invariant.
        unsafe { c::rnic_dev_put(self.as_raw()) };
    }
}

/// # Invariants
///
/// The pointer is valid, and RCU is held, for `'a`.
#[derive(Clone, Copy)]
struct RcuDevice<'a>(NonNull<c::net_device>, PhantomData<&'a rcu::Guard>);

impl<'a> RcuDevice<'a> {
    /// # Safety
    ///
    /// `raw` must be null, or have been looked up while the guard was held.
    unsafe fn new(raw: *mut c::net_device, _: &'a rcu::Guard) -> Option<Self> {
        Some(Self(NonNull::new(raw)?, PhantomData))
    }

    fn hold(self) -> NetDevice {
        // SAFETY: The device is valid, by the invariant.
        unsafe { c::rnic_dev_hold(self.0.as_ptr()) };
        NetDevice(self.0)
    }

    /// The kernel stacks at most eight interfaces, which bounds the recursion.
    fn addresses(self, visit: &mut dyn FnMut(IpAddr, u32)) {
        let raw = self.0.as_ptr();
        // SAFETY: The device is valid, and RCU is held.
        if unsafe { c::rnic_dev_in_init_net(raw) } {
            self.v4_addresses(visit);
            self.v6_addresses(visit);
        }
        // SAFETY: The device is valid.
        let mut cursor = unsafe { c::rnic_netdev_uppers(raw) };
        while let Some(upper) =
            // SAFETY: RCU is held, and the cursor is in this device's list.
            NonNull::new(unsafe { c::netdev_upper_get_next_dev_rcu(raw, &mut cursor) })
        {
            // SAFETY: RCU keeps the upper device alive.
            if unsafe { c::rnic_is_vlan_dev(upper.as_ptr()) } {
                Self(upper, PhantomData).addresses(visit);
            }
        }
    }

    fn v4_addresses(self, visit: &mut dyn FnMut(IpAddr, u32)) {
        // SAFETY: The device is valid, and RCU is held.
        let list = unsafe { c::rnic_in_dev_get_rcu(self.0.as_ptr()) };
        if list.is_null() {
            return;
        }
        let mut entry = core::ptr::null();
        loop {
            // SAFETY: RCU is held, and `entry` is null or the one last returned.
            entry = unsafe { c::rnic_next_ifaddr_rcu(list, entry) };
            if entry.is_null() {
                return;
            }
            // SAFETY: RCU keeps the entry alive, and this field does not change.
            let address = unsafe { (*entry).ifa_local };
            // SAFETY: As above.
            let prefix = unsafe { (*entry).ifa_prefixlen };
            visit(address.to_ne_bytes().into(), prefix.into());
        }
    }

    fn v6_addresses(self, visit: &mut dyn FnMut(IpAddr, u32)) {
        // SAFETY: The device is valid, and RCU is held.
        let list = unsafe { c::rnic_in6_dev_get_rcu(self.0.as_ptr()) };
        if list.is_null() {
            return;
        }
        let mut entry = core::ptr::null_mut();
        loop {
            // SAFETY: RCU is held, and `entry` is null or the one last returned.
            entry = unsafe { c::rnic_next_ifaddr6_rcu(list, entry) };
            if entry.is_null() {
                return;
            }
            // SAFETY: RCU keeps the entry alive, and this field does not change.
            let address = unsafe { (*entry).addr };
            // SAFETY: As above.
            let prefix = unsafe { (*entry).prefix_len };
            // SAFETY: Every member of the union is the same 16 bytes.
            visit(unsafe { address.in6_u.u6_addr8 }.into(), prefix);
        }
    }
}

/// Fires a trigger whenever an interface or one of its addresses changes.
pub(crate) struct Watcher {
    _notifiers: [Notifier; 3],
}

impl Watcher {
    pub(crate) fn new(trigger: &Trigger) -> Result<Self> {
        let watch = |chain| {
            let trigger = trigger.clone();
            Notifier::new(chain, move |_| trigger.fire())
        };
        let notifiers = [
            watch(Chain::INTERFACES)?,
            watch(Chain::IPV4_ADDRESSES)?,
            watch(Chain::IPV6_ADDRESSES)?,
        ];
        // A change just before the notifiers were there would otherwise go unseen.
        trigger.fire();
        Ok(Self {
            _notifiers: notifiers,
        })
    }
}
