// SPDX-License-Identifier: GPL-2.0

//! Registering a device, and the operations on it and its port.

use super::{
    context::{self, Owner, Udata},
    cq, dm, memory, mmap,
    object::{errno, Object},
    port_counters, qp, srq, Driver, Service,
};
use crate::sys::{c, netdev::NetDevice, pci::BoundDevice, raw_device};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{error::to_result, prelude::*, str::Formatter, sync::Arc};

const PORT: u32 = 1;

/// What the core needs to know before it can ask.
pub(crate) struct Identity<'a> {
    /// The device that does the DMA.
    pub(crate) parent: &'a BoundDevice,
    pub(crate) netdev: &'a NetDevice,
    /// Unique, and not zero.
    pub(crate) guid: [u8; 8],
    pub(crate) description: &'a str,
    /// At least one.
    pub(crate) vectors: u32,
}

/// What a device can report about itself.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum DeviceEvent {
    Fatal = c::IB_EVENT_DEVICE_FATAL,
    PortActive = c::IB_EVENT_PORT_ACTIVE,
    PortError = c::IB_EVENT_PORT_ERR,
    GidChange = c::IB_EVENT_GID_CHANGE,
}

impl DeviceEvent {
    /// The event for a port that has become active, or has ceased to be.
    pub(crate) fn port(active: bool) -> Self {
        match active {
            true => Self::PortActive,
            false => Self::PortError,
        }
    }
}

/// The part of a device that depends on its transport. Only this module's own types implement it.
///
/// # Safety
///
/// The operations that [`Self::prepare`] sets must be sound on a device of `T`.
pub(crate) unsafe trait Transport<T: Driver>: Send + Sync + Sized {
    const NODE_TYPE: u8;
    const PORT: c::ib_port_immutable;
    const PATH_TYPE: c::rdma_ah_attr_type;
    /// The kinds of QP that it has.
    const SERVICES: &'static [Service];

    fn new(netdev: &NetDevice) -> Result<Self>;
    /// Completes a device that is about to be registered.
    fn prepare(device: &mut c::ib_device, ops: &mut c::ib_device_ops, netdev: &NetDevice);
    /// Whether the core's own consumers, which fail unseen, have what they need after registration.
    fn is_served(&self) -> bool {
        true
    }
    /// A QP has been created. A kernel consumer's has no owner.
    fn add_qp(&self, device: *mut c::ib_device, qp: &Arc<T::Qp>, owner: Option<Owner>) -> Result;
    /// A QP that was added is about to be destroyed.
    fn remove_qp(&self, qp: &T::Qp);
}

pub(super) struct Data<T: Driver> {
    pub(super) driver: T,
    pub(super) transport: T::Transport,
    counters: KVec<c::rdma_stat_desc>,
}

/// The parent comes first, so that it can be found without knowing `T`.
#[repr(C)]
struct Parts<T>(BoundDevice, KBox<T>);

type Device<T> = Object<c::ib_device, Parts<Data<T>>>;

/// The device through which the core maps memory for DMA.
///
/// # Safety
///
/// `raw` must have been made by a [`Registration`] that still exists.
pub(super) unsafe fn parent(raw: *mut c::ib_device) -> BoundDevice {
    // SAFETY: Every `Device<T>` starts with this type, as `Parts` holds only pointers.
    unsafe { Object::<_, BoundDevice>::get(raw) }.clone()
}

/// # Safety
///
/// `raw` must have been made by a `Registration<T>` that lasts for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(raw: *mut c::ib_device) -> &'a Data<T> {
    // SAFETY: A registration sets the data first and takes it last.
    &unsafe { Device::<T>::get(raw) }.1
}

/// # Safety
///
/// As for [`data`].
pub(super) unsafe fn driver<'a, T: Driver>(raw: *mut c::ib_device) -> &'a T {
    // SAFETY: The caller promises it.
    unsafe { &data::<T>(raw).driver }
}

/// The `struct device` in an `ib_device`.
///
/// # Safety
///
/// `raw` must be valid.
pub(super) unsafe fn base(raw: *mut c::ib_device) -> *mut c::device {
    // SAFETY: The caller promises it. Every member of the union starts with the `struct device`.
    unsafe { &raw mut (*raw).__bindgen_anon_1 }.cast()
}

/// # Invariants
///
/// The pointer is to an allocated `Device<T>` with its data set.
struct Allocation<T: Driver>(NonNull<c::ib_device>, PhantomData<T>);

impl<T: Driver> Drop for Allocation<T> {
    fn drop(&mut self) {
        // SAFETY: The device is not registered, so no operation runs, and the core reads the
        // counters' names no more.
        drop(unsafe { Device::<T>::take(self.0.as_ptr()) });
        // SAFETY: This is the allocation's reference.
        unsafe { c::ib_dealloc_device(self.0.as_ptr()) };
    }
}

/// A registered device. Dropping it makes every consumer destroy its objects, and waits for that.
pub(crate) struct Registration<T: Driver>(Allocation<T>);

// SAFETY: A device may be unregistered on any thread, and `T` is `Send` and `Sync`.
unsafe impl<T: Driver> Send for Registration<T> {}

impl<T: Driver> Registration<T> {
    pub(crate) fn new(
        module: &'static ThisModule,
        identity: Identity<'_>,
        driver: T,
    ) -> Result<Self> {
        let mut counters = KVec::new();
        for name in driver.counter_names() {
            let name = name.as_char_ptr();
            counters.push(
                c::rdma_stat_desc {
                    name,
                    ..Default::default()
                },
                GFP_KERNEL,
            )?;
        }
        let data = Data {
            driver,
            transport: T::Transport::new(identity.netdev)?,
            counters,
        };
        let data = KBox::new(data, GFP_KERNEL)?;
        let mut operations = Self::operations(module)?;

        let net = &raw mut c::init_net;
        // SAFETY: The size covers an `ib_device`.
        let raw = unsafe { c::_ib_alloc_device(Device::<T>::SIZE, net) };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The allocation is a fresh `Device<T>`.
        unsafe { Device::<T>::set(raw, Parts(identity.parent.clone(), data)) };
        let allocation = Allocation(device, PhantomData);

        let parent = raw_device(identity.parent.as_ref());
        // SAFETY: Nothing else knows of the device yet.
        let fresh = unsafe { &mut *raw };
        fresh.node_type = T::Transport::NODE_TYPE;
        fresh.node_guid = u64::from_ne_bytes(identity.guid);
        fresh.phys_port_cnt = 1;
        fresh.num_comp_vectors = identity.vectors as c_int;
        for (to, from) in fresh.node_desc.iter_mut().zip(identity.description.bytes()) {
            *to = from;
        }
        T::Transport::prepare(fresh, &mut operations, identity.netdev);
        // SAFETY: The device is valid.
        let base = unsafe { base(raw) };
        // SAFETY: Nothing else knows of it yet, and the data keeps the parent.
        unsafe { (*base).parent = parent };
        // SAFETY: The core copies the operations, which are written for a `Device<T>`.
        unsafe { c::ib_set_device_ops(raw, &*operations) };
        // SAFETY: Both are valid, and the core takes its own reference to the interface.
        to_result(unsafe { c::ib_device_set_netdev(raw, identity.netdev.as_raw(), PORT) })?;
        // SAFETY: The device is complete, and `drop` unregisters it before its data goes.
        to_result(unsafe { c::ib_register_device(raw, T::NAME.as_char_ptr(), parent) })?;
        let this = Self(allocation);
        // SAFETY: This registration made the device.
        let transport = &unsafe { self::data::<T>(raw) }.transport;
        transport.is_served().then_some(this).ok_or(EIO)
    }

    fn operations(module: &'static ThisModule) -> Result<KBox<c::ib_device_ops>> {
        let mut ops = KBox::new(c::ib_device_ops::default(), GFP_KERNEL)?;
        ops.owner = module.as_ptr();
        ops.uverbs_abi_ver = T::ABI_VERSION;
        ops.query_device = Some(query_device::<T>);
        ops.get_dev_fw_str = Some(get_dev_fw_str);
        ops.query_port = Some(query_port::<T>);
        ops.get_port_immutable = Some(get_port_immutable::<T>);
        ops.alloc_hw_port_stats = Some(alloc_hw_port_stats::<T>);
        ops.get_hw_stats = Some(get_hw_stats::<T>);
        port_counters::install::<T>(&mut ops);
        context::install::<T>(&mut ops);
        mmap::install(&mut ops);
        memory::install::<T>(&mut ops);
        dm::install::<T>(&mut ops);
        cq::install::<T>(&mut ops);
        srq::install::<T>(&mut ops);
        qp::install::<T>(&mut ops);
        Ok(ops)
    }

    pub(crate) fn driver(&self) -> &T {
        // SAFETY: This registration made the device.
        unsafe { driver(self.0 .0.as_ptr()) }
    }

    /// Tells every consumer.
    pub(crate) fn raise(&self, event: DeviceEvent) {
        let event = c::ib_event {
            device: self.0 .0.as_ptr(),
            element: c::ib_event__bindgen_ty_1 { port_num: PORT },
            event: event as u32,
        };
        // SAFETY: The device is registered, and the core copies the event.
        unsafe { c::ib_dispatch_event(&event) };
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The device is registered.
        unsafe { c::ib_unregister_device(self.0 .0.as_ptr()) };
        // SAFETY: It only needs a context that may sleep, as the call above does.
        unsafe { c::rnic_await_gid_releases() };
    }
}

unsafe extern "C" fn query_device<T: Driver>(
    device: *mut c::ib_device,
    attributes: *mut c::ib_device_attr,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes this driver's device.
    let driver = unsafe { driver::<T>(device) };
    // SAFETY: The core passes room for the result.
    unsafe { attributes.write(driver.attributes()) };
    // SAFETY: The core passes null or valid udata.
    errno(|| match unsafe { Udata::new(device, udata) } {
        Some(user) if user.wants_response() => {
            user.expect_no_request()?;
            driver.export_device(&user)
        }
        user => Udata::expect_none(user.as_ref()),
    })
}

unsafe extern "C" fn get_dev_fw_str(device: *mut c::ib_device, text: *mut c_char) {
    use kernel::fmt::Write as _;

    // SAFETY: The core passes a registered device.
    let version = unsafe { (*device).attrs.fw_ver };
    // SAFETY: The core passes a buffer of this size.
    let text = unsafe { core::slice::from_raw_parts_mut(text, c::ETHTOOL_FWVERS_LEN as usize) };
    let (major, minor, patch) = (version >> 32, (version >> 16) as u16, version as u16);
    // The longest version takes 23 bytes of 32.
    let _ = write!(Formatter::new(text), "{major}.{minor}.{patch}\0");
}

unsafe extern "C" fn query_port<T: Driver>(
    device: *mut c::ib_device,
    _: u32,
    attributes: *mut c::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes this driver's device.
    let driver = unsafe { driver::<T>(device) };
    // SAFETY: The core passes attributes that it has initialised.
    let attributes = unsafe { &mut *attributes };
    attributes.gid_tbl_len = T::Transport::PORT.gid_tbl_len;
    attributes.pkey_tbl_len = T::Transport::PORT.pkey_tbl_len as u16;
    attributes.port_cap_flags = c::IB_PORT_CM_SUP;
    driver.query_port(attributes);
    0
}

unsafe extern "C" fn get_port_immutable<T: Driver>(
    _: *mut c::ib_device,
    _: u32,
    port: *mut c::ib_port_immutable,
) -> c_int {
    // SAFETY: The core passes room for the result.
    unsafe { port.write(T::Transport::PORT) };
    0
}

unsafe extern "C" fn alloc_hw_port_stats<T: Driver>(
    device: *mut c::ib_device,
    _: u32,
) -> *mut c::rdma_hw_stats {
    // SAFETY: The core passes this driver's device.
    let names = &unsafe { data::<T>(device) }.counters;
    let lifespan = c::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
    // SAFETY: The core is done with the names once the device has been unregistered.
    unsafe { c::rdma_alloc_hw_stats_struct(names.as_ptr(), names.len() as c_int, lifespan) }
}

unsafe extern "C" fn get_hw_stats<T: Driver>(
    device: *mut c::ib_device,
    stats: *mut c::rdma_hw_stats,
    _: u32,
    _: c_int,
) -> c_int {
    // SAFETY: The core passes this driver's device.
    let Data {
        driver, counters, ..
    } = unsafe { data::<T>(device) };
    let count = counters.len();
    // SAFETY: The core passes what `alloc_hw_port_stats` made.
    let values = unsafe { &raw mut (*stats).value }.cast();
    // SAFETY: That has `count` values, and the core has locked it.
    let values = unsafe { core::slice::from_raw_parts_mut(values, count) };
    match errno(|| driver.counters(values)) {
        0 => count as c_int,
        error => error,
    }
}
