// SPDX-License-Identifier: GPL-2.0

//! RDMA devices: `ib_core` and `ib_umem` for a driver with one port. What depends on the transport
//! is behind [`Transport`], in a module of its own.
//!
//! A driver implements [`Driver`], which creates objects, and one trait for each kind of object.
//! An object is destroyed by being dropped, unless its trait says otherwise. It calls its consumer
//! through a handle, such as [`CqHandle`], that falls silent once the object is destroyed.
//!
//! Every method may sleep unless it says that it is for any context.
//!
//! # Writing a driver
//!
//! 1. Find the port's [`NetDevice`](super::netdev::NetDevice), and keep a [`Registration`] for as
//!    long as the device works. Consumers call the driver before [`Registration::new`] returns, and
//!    have destroyed all their objects when its drop does.
//! 2. A request that has a [`Udata`] comes from a process. It carries the provider's part of the
//!    command, and lets [`Umem::pin`] pin that process's rings and regions.
//!    [`NewContext::expose`] gives the process a doorbell page.
//! 3. Only kernel consumers post and poll through the driver: [`QpOps::post_send`] takes
//!    [`SendWr`]s, [`CqOps::poll`] fills a [`WcArray`], and an interrupt calls
//!    [`CqHandle::notify`]. A QP in the error state must go on completing what is posted, as
//!    flushed, or `ib_drain_qp` never returns.
//! 4. Name a [`Driver::Transport`], and implement the trait that it asks for.
//!
//! # Safety
//!
//! The private `extern "C"` functions in these modules are only for `ib_core`, as the operation of
//! the same name on a device that a [`Registration`] of the same driver made. Their safety comments
//! rest on what the core then guarantees: that pointers are valid for the call, that objects were
//! created by this driver, and that an object is not used during or after its destruction.

#![allow(clippy::missing_safety_doc)]

mod ah;
mod context;
mod cq;
mod details;
mod device;
mod dm;
pub(crate) mod iwarp;
mod memory;
mod mmap;
mod object;
mod path;
mod port_counters;
mod qp;
mod qp_attr;
pub(crate) mod roce;
mod srq;
mod umem;
mod wr;
mod xrcd;

pub(crate) use self::{
    context::*, cq::*, details::*, device::*, memory::*, mmap::Mappable, path::*,
    port_counters::PortCounters, qp::*, qp_attr::*, srq::*, umem::*, wr::*,
};

use crate::sys::mirror::Fetch;
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// The plain structures and constants of `ib_verbs.h` that a driver fills in or reads.
pub(crate) mod abi {
    pub(crate) use crate::sys::c::{
        ib_device_attr, ib_port_attr, ib_qp_cap, ib_sge, ib_srq_attr, IBK_LOCAL_DMA_LKEY,
        IBK_ON_DEMAND_PAGING, IB_ATOMIC_HCA, IB_DEVICE_ATOMIC_WRITE, IB_DEVICE_CURR_QP_STATE_MOD,
        IB_DEVICE_FLUSH_GLOBAL, IB_DEVICE_FLUSH_PERSISTENT, IB_DEVICE_MEM_MGT_EXTENSIONS,
        IB_DEVICE_MEM_WINDOW, IB_DEVICE_MEM_WINDOW_TYPE_2B, IB_DEVICE_PORT_ACTIVE_EVENT,
        IB_DEVICE_RC_RNR_NAK_GEN, IB_DEVICE_SRQ_RESIZE, IB_DEVICE_XRC, IB_ODP_SUPPORT,
        IB_ODP_SUPPORT_ATOMIC, IB_ODP_SUPPORT_ATOMIC_WRITE, IB_ODP_SUPPORT_FLUSH,
        IB_ODP_SUPPORT_IMPLICIT, IB_ODP_SUPPORT_READ, IB_ODP_SUPPORT_RECV, IB_ODP_SUPPORT_SEND,
        IB_ODP_SUPPORT_SRQ_RECV, IB_ODP_SUPPORT_WRITE, IB_PORT_ACTIVE, IB_PORT_DOWN,
        IB_PORT_PHYS_STATE_DISABLED, IB_PORT_PHYS_STATE_LINK_UP, IB_PORT_PHYS_STATE_POLLING,
        IB_SPEED_EDR, IB_WIDTH_4X,
    };
}

/// An RDMA device.
pub(crate) trait Driver: Send + Sync + Sized + 'static {
    /// A process's use of the device.
    type Context: Send + Sync;
    /// A protection domain. It outlives the objects in it.
    type Pd: Send + Sync;
    type Cq: CqOps;
    type Qp: QpOps<Mr = Self::Mr>;
    type Srq: SrqOps;
    type Mr: MrOps<Pd = Self::Pd>;
    /// A memory window. Binding it is a work request of the provider's.
    type Mw: Send + Sync;
    /// Device memory. A process maps it at the page offset 2^32 plus its uverbs handle.
    type Dm: Mappable;
    type Transport: Transport<Self>;

    /// The name of the device, with `%d` for its number.
    const NAME: &'static CStr;
    /// The version of the driver's part of the user ABI.
    const ABI_VERSION: u32;

    /// The device's limits and capabilities, which must not change.
    fn attributes(&self) -> abi::ib_device_attr;
    /// Answers a process that has room for more than the attributes.
    fn export_device(&self, user: &Udata<'_>) -> Result;
    /// Fills in the port's attributes. On iWARP the core has taken state and MTU from the interface.
    fn query_port(&self, attributes: &mut abi::ib_port_attr);
    /// The names of the port's counters.
    fn counter_names(&self) -> impl Iterator<Item = &'static CStr>;
    /// Reads the counters, in the order of their names.
    fn counters(&self, values: &mut [u64]) -> Result;
    fn port_counters(&self) -> Result<PortCounters>;

    fn create_context(&self, request: &NewContext<'_>) -> Result<Self::Context>;
    /// There is no context for a kernel consumer. A context outlives its PDs.
    fn create_pd(&self, context: Option<&Self::Context>) -> Result<Self::Pd>;
    fn create_cq(&self, request: NewCq<'_>) -> Result<Self::Cq>;
    /// The PD of an XRC target is its domain.
    fn create_qp(
        &self,
        pd: &Self::Pd,
        request: NewQp<'_, Self::Cq, Self::Srq>,
    ) -> Result<Arc<Self::Qp>>;
    fn create_srq(
        &self,
        pd: &Self::Pd,
        request: NewSrq<'_, Self::Pd, Self::Cq>,
    ) -> Result<Self::Srq>;
    fn create_dm(&self, length: u64) -> Result<Arc<Self::Dm>>;

    /// Registers a process's memory.
    fn register_mr(
        &self,
        pd: &Self::Pd,
        range: UserRange,
        access: Access,
        user: &Udata<'_>,
    ) -> Result<Self::Mr>;
    /// Registers a part of the dma-buf `fd`, which `range.start` counts from.
    fn register_dmabuf(
        &self,
        pd: &Self::Pd,
        fd: i32,
        range: UserRange,
        access: Access,
        user: &Udata<'_>,
    ) -> Result<Self::Mr>;
    fn register_dm(
        &self,
        pd: &Self::Pd,
        memory: &Arc<Self::Dm>,
        range: Range<u64>,
        access: Access,
    ) -> Result<Self::Mr>;
    /// Gives the device the pages of a range of an on-demand region.
    fn prefetch(&self, pd: &Self::Pd, range: &abi::ib_sge, how: Fetch) -> Result;
    /// Creates a region for fast registrations of up to `pages` pages.
    fn allocate_mr(&self, pd: &Self::Pd, pages: u32) -> Result<Self::Mr>;
    /// Creates a region that covers all bus addresses.
    fn dma_mr(&self, access: Access) -> Result<Self::Mr>;
    /// Returns the window and its key.
    fn create_mw(&self, pd: &Self::Pd, kind: WindowType) -> Result<(Self::Mw, u32)>;
}
