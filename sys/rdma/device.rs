// SPDX-License-Identifier: GPL-2.0

//! Registering a device, and the operations on it and its port.

use super::{
    cm, context, cq, memory,
    object::{errno, Object},
    qp, srq, Driver,
};
use crate::sys::{c, netdev::NetDevice, pci::BoundDevice, raw_device};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{error::to_result, prelude::*, str::Formatter};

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

#[pin_data]
pub(super) struct Data<T: Driver> {
    pub(super) driver: T,
    #[pin]
    pub(super) qps: qp::Numbers<T>,
    counters: KVec<c::rdma_stat_desc>,
    /// The core maps memory for DMA through it.
    _parent: BoundDevice,
}

type Device<T> = Object<c::ib_device, Pin<KBox<Data<T>>>>;

/// # Safety
///
/// `raw` must have been made by a `Registration<T>` that lasts for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(raw: *mut c::ib_device) -> &'a Data<T> {
    // SAFETY: A registration sets the data first and takes it last.
    unsafe { Device::<T>::get(raw) }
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
    // SAFETY: The caller promises it.
    unsafe { (&raw mut (*raw).__bindgen_anon_1.dev).cast() }
}

/// # Invariants
///
/// The pointer is to an allocated `Device<T>` with its data set.
struct Allocation<T: Driver>(NonNull<c::ib_device>, PhantomData<T>);

impl<T: Driver> Drop for Allocation<T> {
    fn drop(&mut self) {
        // SAFETY: The device is not registered, so no operation runs. The core reads the counters'
        // names no more, and the memory goes with the last reference.
        unsafe {
            drop(Device::<T>::take(self.0.as_ptr()));
            c::ib_dealloc_device(self.0.as_ptr());
        }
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
        for name in T::COUNTERS {
            let name = name.as_char_ptr();
            counters.push(
                c::rdma_stat_desc {
                    name,
                    ..Default::default()
                },
                GFP_KERNEL,
            )?;
        }
        let data = KBox::pin_init(
            pin_init!(Data { driver, qps <- qp::Numbers::new(), counters, _parent: identity.parent.clone() }),
            GFP_KERNEL,
        )?;
        let operations = Self::operations(module)?;

        // SAFETY: The size covers an `ib_device`.
        let raw = unsafe { c::_ib_alloc_device(Device::<T>::SIZE, &raw mut c::init_net) };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The allocation is a fresh `Device<T>`.
        unsafe { Device::<T>::set(raw, data) };
        let allocation = Allocation(device, PhantomData);

        let parent = raw_device(identity.parent.as_ref());
        // SAFETY: Nothing else knows of the device yet. The core copies the operations, and takes
        // its own references to the parent and the interface.
        unsafe {
            (*raw).node_type = c::RDMA_NODE_RNIC as u8;
            (*raw).node_guid = u64::from_ne_bytes(identity.guid);
            (*raw).phys_port_cnt = 1;
            (*raw).num_comp_vectors = identity.vectors as c_int;
            (*raw).iw_driver_flags = c::IW_F_NO_PORT_MAP;
            let (to, from) = ((&raw mut (*raw).iw_ifname).cast(), identity.netdev.as_raw());
            c::sized_strscpy(
                to,
                c::rnic_netdev_name(from),
                size_of_val(&(*raw).iw_ifname),
            );
            (*base(raw)).parent = parent;
            for (to, from) in (*raw)
                .node_desc
                .iter_mut()
                .zip(identity.description.bytes())
            {
                *to = from;
            }
            c::ib_set_device_ops(raw, &*operations);
            to_result(c::ib_device_set_netdev(raw, identity.netdev.as_raw(), PORT))?;
            to_result(c::ib_register_device(raw, T::NAME.as_char_ptr(), parent))?;
        }
        Ok(Self(allocation))
    }

    fn operations(module: &'static ThisModule) -> Result<KBox<c::ib_device_ops>> {
        let mut ops = KBox::new(c::ib_device_ops::default(), GFP_KERNEL)?;
        ops.owner = module.as_ptr();
        ops.uverbs_abi_ver = T::ABI_VERSION;
        ops.query_device = Some(query_device::<T>);
        ops.get_dev_fw_str = Some(get_dev_fw_str);
        ops.query_port = Some(query_port::<T>);
        ops.get_port_immutable = Some(get_port_immutable);
        ops.query_gid = Some(query_gid::<T>);
        ops.alloc_hw_port_stats = Some(alloc_hw_port_stats::<T>);
        ops.get_hw_stats = Some(get_hw_stats::<T>);
        context::install::<T>(&mut ops);
        memory::install::<T>(&mut ops);
        cq::install::<T>(&mut ops);
        srq::install::<T>(&mut ops);
        qp::install::<T>(&mut ops);
        cm::install::<T>(&mut ops);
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
    }
}

unsafe extern "C" fn query_device<T: Driver>(
    device: *mut c::ib_device,
    attributes: *mut c::ib_device_attr,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes this driver's device, room for the result, and null or valid udata.
    unsafe {
        attributes.write(driver::<T>(device).attributes());
        c::rnic_no_udata_io(udata)
    }
}

unsafe extern "C" fn get_dev_fw_str(device: *mut c::ib_device, text: *mut c_char) {
    use kernel::fmt::Write as _;

    // SAFETY: The core passes a registered device and a buffer of this size.
    let (version, text) = unsafe {
        let size = c::ETHTOOL_FWVERS_LEN as usize;
        (
            (*device).attrs.fw_ver,
            core::slice::from_raw_parts_mut(text, size),
        )
    };
    let (major, minor, patch) = (version >> 32, (version >> 16) as u16, version as u16);
    // The longest version takes 23 bytes of 32.
    let _ = write!(Formatter::new(text), "{major}.{minor}.{patch}\0");
}

unsafe extern "C" fn query_port<T: Driver>(
    device: *mut c::ib_device,
    _: u32,
    attributes: *mut c::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes this driver's device and attributes that it has initialised.
    let (driver, attributes) = unsafe { (driver::<T>(device), &mut *attributes) };
    attributes.gid_tbl_len = 1;
    attributes.port_cap_flags = c::IB_PORT_CM_SUP;
    driver.query_port(attributes);
    0
}

unsafe extern "C" fn get_port_immutable(
    _: *mut c::ib_device,
    _: u32,
    port: *mut c::ib_port_immutable,
) -> c_int {
    let immutable = c::ib_port_immutable {
        gid_tbl_len: 1,
        core_cap_flags: c::RDMA_CORE_PORT_IWARP,
        ..Default::default()
    };
    // SAFETY: The core passes room for the result.
    unsafe { port.write(immutable) };
    0
}

unsafe extern "C" fn query_gid<T: Driver>(
    device: *mut c::ib_device,
    _: u32,
    _: c_int,
    gid: *mut c::ib_gid,
) -> c_int {
    // SAFETY: The core passes this driver's device and room for the result.
    unsafe { (*gid).raw = driver::<T>(device).gid() };
    0
}

unsafe extern "C" fn alloc_hw_port_stats<T: Driver>(
    device: *mut c::ib_device,
    _: u32,
) -> *mut c::rdma_hw_stats {
    // SAFETY: The core passes this driver's device, and is done with the names once it has been
    // unregistered.
    unsafe {
        let names = &data::<T>(device).counters;
        let lifespan = c::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
        c::rdma_alloc_hw_stats_struct(names.as_ptr(), names.len() as c_int, lifespan)
    }
}

unsafe extern "C" fn get_hw_stats<T: Driver>(
    device: *mut c::ib_device,
    stats: *mut c::rdma_hw_stats,
    _: u32,
    _: c_int,
) -> c_int {
    let count = T::COUNTERS.len();
    // SAFETY: The core passes this driver's device and, locked, what `alloc_hw_port_stats` made.
    let (driver, values) = unsafe {
        let values = (&raw mut (*stats).value).cast();
        (
            driver::<T>(device),
            core::slice::from_raw_parts_mut(values, count),
        )
    };
    match errno(|| driver.counters(values)) {
        0 => count as c_int,
        error => error,
    }
}
