// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device, its asynchronous events, and protection domains.

use super::{gid_of, sys::*, Errno, Gid, Object, Result};
use crate::wait::{readable, until};
use std::{
    cell::OnceCell,
    env,
    ffi::CStr,
    fs, io,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    ptr,
    rc::Rc,
    sync::OnceLock,
    time::Duration,
};

/// librdmacm's context for the device under test. It is never closed.
#[derive(Clone, Copy)]
pub struct Device(pub(super) *mut ibv_context);

/// An asynchronous event, with the address of the object that it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: ibv_event_type,
    pub object: usize,
}

impl Device {
    /// Loads the providers without opening a device, so that child processes need not.
    pub fn load_providers() {
        // SAFETY: The count is optional, and the list is freed once.
        unsafe {
            let list = ibv_get_device_list(ptr::null_mut());
            if !list.is_null() {
                ibv_free_device_list(list);
            }
        }
    }

    /// The device that `RNIC_DEV` names. Children that are forked later share the context.
    pub fn get() -> Self {
        thread_local!(static DEVICE: OnceCell<Device> = const { OnceCell::new() });
        DEVICE.with(|device| *device.get_or_init(Self::open))
    }

    pub fn name() -> String {
        env::var("RNIC_DEV").unwrap_or_else(|_| "rnic0".into())
    }

    fn open() -> Self {
        let wanted = Self::name();
        let mut count = 0;
        // SAFETY: The list has `count` open contexts, and is never freed.
        unsafe {
            let list = rdma_get_devices(&mut count);
            (0..count as usize)
                .map(|i| *list.add(i))
                .find(|&context| {
                    CStr::from_ptr(ibv_get_device_name((*context).device)).to_bytes()
                        == wanted.as_bytes()
                })
                .map(Self)
                .unwrap_or_else(|| panic!("there is no RDMA device named {wanted}"))
        }
    }

    /// The device's folder in sysfs.
    pub fn sysfs() -> PathBuf {
        Path::new("/sys/class/infiniband").join(Self::name())
    }

    /// Whether it speaks RoCE, and not iWARP. The answer outlasts the device.
    pub fn is_roce() -> bool {
        static ROCE: OnceLock<bool> = OnceLock::new();
        let read = || {
            let kind = fs::read_to_string(Self::sysfs().join("node_type")).ok()?;
            Some(ROCE.get_or_init(|| kind.trim_end().ends_with(": CA")))
        };
        ROCE.get().or_else(read) == Some(&true)
    }

    /// This node's address, from the lab's environment.
    pub fn address(ipv6: bool) -> IpAddr {
        let name = if ipv6 { "RNIC_ADDR6" } else { "RNIC_ADDR" };
        let address = env::var(name).ok().and_then(|text| text.parse().ok());
        address.unwrap_or_else(|| panic!("{name} must be an address, as it is under rnic-lab"))
    }

    /// The inode of the folder in sysfs, which changes when the device is registered again.
    pub fn inode() -> Option<u64> {
        Some(Self::sysfs().metadata().ok()?.ino())
    }

    /// The driver's folder for the device in debugfs.
    pub fn debugfs() -> io::Result<PathBuf> {
        let function = fs::canonicalize(Self::sysfs().join("device"))?;
        let address = function.file_name().unwrap_or_default();
        Ok(Path::new("/sys/kernel/debug/rnic").join(address))
    }

    /// Unbinds the driver from the device's PCI function, and binds it again.
    pub fn rebind() -> io::Result<()> {
        let function = fs::canonicalize(Self::sysfs().join("device"))?;
        let driver = fs::canonicalize(function.join("driver"))?;
        let address = function.file_name().unwrap_or_default().as_encoded_bytes();
        fs::write(driver.join("unbind"), address)?;
        assert!(!Self::sysfs().exists());
        fs::write(driver.join("bind"), address)
    }

    /// Waits until the device is there, with an active port, and programs can open it.
    #[track_caller]
    pub fn wait_until_active() {
        let state = Self::sysfs().join("ports/1/state");
        until("an active port", || {
            fs::read_to_string(&state)
                .ok()?
                .contains("ACTIVE")
                .then_some(())
        });
        // Renaming waits until ib_core has shown it to uverbs and rdma_cm.
        let name = Self::name();
        let mut rename = Command::new("rdma");
        rename.args(["dev", "set", &name, "name", &name]);
        until("a usable device", || {
            rename.status().ok()?.success().then_some(())
        });
    }

    /// Opens another context, which lasts until the result is dropped.
    pub fn open_again(self) -> Result<impl Sized> {
        // SAFETY: The open context keeps its device valid.
        unsafe { Object::adopt(ibv_open_device((*self.0).device), ibv_close_device, vec![]) }
    }

    pub fn limits(self) -> Result<ibv_device_attr> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: The context is open.
        Errno::returned(unsafe { ibv_query_device(self.0, &mut limits) })?;
        Ok(limits)
    }

    pub fn extended_limits(self) -> Result<ibv_device_attr_ex> {
        let mut limits = ibv_device_attr_ex::default();
        // SAFETY: The context is open, and the input is optional.
        Errno::returned(unsafe { ibv_query_device_ex(self.0, ptr::null(), &mut limits) })?;
        Ok(limits)
    }

    /// The clock of completion timestamps.
    pub fn clock(self) -> Result<u64> {
        let mut values = ibv_values_ex {
            comp_mask: IBV_VALUES_MASK_RAW_CLOCK,
            ..Default::default()
        };
        // SAFETY: The context is open.
        Errno::returned(unsafe { ibv_query_rt_values_ex(self.0, &mut values) })?;
        Ok(values.raw_clock.tv_nsec as u64)
    }

    pub fn vectors(self) -> u32 {
        // SAFETY: The context is open.
        unsafe { (*self.0).num_comp_vectors as u32 }
    }

    pub fn port(self) -> Result<ibv_port_attr> {
        let mut port = ibv_port_attr::default();
        // SAFETY: The context is open.
        Errno::returned(unsafe { ibv_query_port(self.0, 1, ptr::from_mut(&mut port).cast()) })?;
        Ok(port)
    }

    /// The GID by which a peer names this port.
    pub fn gid(self, ipv6: bool) -> Result<Gid> {
        match Self::is_roce() {
            true => Ok(gid_of(Self::address(ipv6))),
            false => self.gid_at(0),
        }
    }

    /// Where RoCE's GID table has `address`.
    pub fn gid_index(self, address: IpAddr) -> Option<u8> {
        let mut entries = (0..=u8::MAX).map_while(|index| self.gid_at(index).ok());
        let index = entries.position(|gid| gid == gid_of(address))?;
        index.try_into().ok()
    }

    /// An empty entry is all zeros.
    pub fn gid_at(self, index: u8) -> Result<Gid> {
        let mut gid = ibv_gid::default();
        // SAFETY: The context is open, and a GID is plain bytes.
        unsafe {
            Errno::left(ibv_query_gid(self.0, 1, index.into(), &mut gid))?;
            Ok(gid.raw)
        }
    }

    /// Takes and acknowledges the next event.
    pub fn event(self, timeout: Duration) -> Option<Event> {
        let mut event = ibv_async_event::default();
        // SAFETY: The context is open, and the zeroed union can be read as an address.
        unsafe {
            if readable([(*self.0).async_fd], timeout) == [false] {
                return None;
            }
            Errno::left(ibv_get_async_event(self.0, &mut event)).expect("reading an event");
            ibv_ack_async_event(&mut event);
            Some(Event {
                kind: event.event_type,
                object: event.element.qp as usize,
            })
        }
    }

    /// Waits until there is an event, and leaves it unread.
    pub fn has_event(self, timeout: Duration) -> bool {
        // SAFETY: The context is open.
        readable([unsafe { (*self.0).async_fd }], timeout) == [true]
    }
}

/// A protection domain.
#[derive(Clone)]
pub struct Pd(pub(super) Rc<Object<ibv_pd>>);

impl Pd {
    pub fn new() -> Result<Self> {
        // SAFETY: The context is open, and a PD needs nothing else.
        unsafe { Object::adopt(ibv_alloc_pd(Device::get().0), ibv_dealloc_pd, vec![]) }.map(Self)
    }

    /// `ibv_advise_mr`, with or without the flag to wait.
    pub fn prefetch(&self, advice: u32, waits: bool, mut range: ibv_sge) -> Result {
        // SAFETY: The PD is valid, and the list has one piece.
        Errno::returned(unsafe { ibv_advise_mr(self.0.raw, advice, waits.into(), &mut range, 1) })
    }

    /// Tries to free a domain that is in use.
    pub fn refuse_destruction(&self) -> Errno {
        self.0.refuse_destruction()
    }
}
