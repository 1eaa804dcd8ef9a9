// SPDX-License-Identifier: GPL-2.0

//! The `ib_device`.

mod attributes;
mod context;
mod debugfs;
mod iwarp;
mod personality;
mod roce;
mod supervisor;

pub(crate) use self::{debugfs::Debugfs, supervisor::supervise};

use self::{context::Context, personality::Personality};
use crate::{
    adapter::{Adapter, Object},
    cq::Cq,
    mm::{self, DeviceMemory, DevicePool, FastRegion, Mr, PagedRegion, Pager, Pd, UserRegion},
    qp::{Qp, Srq},
    sys::{
        mirror::Fetch,
        netdev::NetDevice,
        rdma::{self, abi, Access, NewContext, NewCq, NewQp, NewSrq, Udata, UserRange, WindowType},
        table::Table,
    },
    wr::{cmd::Counter, limits::MAX_MESSAGE, regs::KERNEL_CONTEXT, uabi},
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// The counters of either personality.
const COUNTERS: &[(Counter, &CStr)] = &[
    (Counter::COMMANDS, c"commands"),
    (Counter::DOORBELLS, c"doorbells"),
    (Counter::INTERRUPTS, c"interrupts"),
    (Counter::WORK_REQUESTS, c"work_requests"),
    (Counter::COMPLETIONS, c"completions"),
    (Counter::TX_BYTES, c"tx_bytes"),
    (Counter::RX_BYTES, c"rx_bytes"),
];

/// A running adapter together with its network interface.
struct Device<P> {
    adapter: Arc<Adapter>,
    attributes: abi::ib_device_attr,
    port: Pin<KBox<P>>,
    pd_numbers: Arc<Table<()>>,
    pager: Option<Arc<Pager>>,
    device_memory: DevicePool,
}

impl<P: Personality> Device<P> {
    fn new(adapter: &Arc<Adapter>, netdev: NetDevice) -> Result<Self> {
        let port = P::new(adapter, netdev)?;
        port.synchronize()?;
        let mut attributes = attributes::of(&adapter.query()?, attributes::guid(adapter));
        P::advertise(&mut attributes);
        let pager = Pager::new(adapter)?;
        attributes::add_features(&mut attributes, adapter.features(), pager.is_some());
        Ok(Self {
            adapter: adapter.clone(),
            attributes,
            port,
            pd_numbers: Table::new(attributes.max_pd)?,
            pager,
            device_memory: DevicePool::new()?,
        })
    }

    fn pager(&self) -> Result<&Arc<Pager>> {
        self.pager.as_ref().ok_or(EOPNOTSUPP)
    }

    fn all_counters() -> impl Iterator<Item = &'static (Counter, &'static CStr)> {
        [COUNTERS, P::COUNTERS].into_iter().flatten()
    }
}

impl<P: Personality> rdma::Driver for Device<P> {
    type Context = Context;
    type Pd = Pd;
    type Cq = Cq;
    type Qp = Qp<P::Protocol>;
    type Srq = Srq;
    type Mr = Mr;
    type Mw = Object;
    type Dm = DeviceMemory;
    type Transport = P::Transport;

    const NAME: &'static CStr = c"rnic%d";
    const ABI_VERSION: u32 = uabi::VERSION;

    fn attributes(&self) -> abi::ib_device_attr {
        self.attributes
    }

    fn export_device(&self, user: &Udata<'_>) -> Result {
        let clock = self.adapter.query()?.clock.get();
        user.respond(&uabi::DeviceResponse { clock })
    }

    fn query_port(&self, attributes: &mut abi::ib_port_attr) {
        self.port.query(attributes);
        attributes.max_msg_sz = MAX_MESSAGE;
        // There is no wire to have a speed, but programs need one.
        attributes.active_speed = abi::IB_SPEED_EDR as u16;
        attributes.active_width = abi::IB_WIDTH_4X as u8;
    }

    fn counter_names(&self) -> impl Iterator<Item = &'static CStr> {
        Self::all_counters().map(|&(_, name)| name)
    }

    fn counters(&self, values: &mut [u64]) -> Result {
        let totals = self.adapter.statistics()?.counters;
        for (value, (counter, _)) in values.iter_mut().zip(Self::all_counters()) {
            *value = totals[usize::from(counter.get())].get();
        }
        Ok(())
    }

    fn port_counters(&self) -> Result<rdma::PortCounters> {
        let totals = self.adapter.statistics()?.counters;
        let total = |counter: Counter| totals[usize::from(counter.get())].get();
        Ok(rdma::PortCounters {
            sent_bytes: total(Counter::TX_BYTES),
            received_bytes: total(Counter::RX_BYTES),
            sent_packets: total(Counter::TX_PACKETS),
            received_packets: total(Counter::RX_PACKETS),
            receive_errors: total(Counter::CRC_ERRORS),
        })
    }

    fn create_context(&self, request: &NewContext<'_>) -> Result<Context> {
        Context::new(&self.adapter, request)
    }

    fn create_pd(&self, context: Option<&Context>) -> Result<Pd> {
        let context = context.map_or(KERNEL_CONTEXT.into(), Context::handle);
        Pd::new(&self.adapter, self.pd_numbers.reserve()?, context)
    }

    fn create_cq(&self, request: NewCq<'_>) -> Result<Cq> {
        Cq::new(&self.adapter, request)
    }

    fn create_qp(&self, pd: &Pd, request: NewQp<'_, Cq, Srq>) -> Result<Arc<Self::Qp>> {
        Qp::new(pd, request)
    }

    fn create_srq(&self, pd: &Pd, request: NewSrq<'_, Pd, Cq>) -> Result<Srq> {
        Srq::new(pd, request)
    }

    fn create_dm(&self, length: u64) -> Result<Arc<DeviceMemory>> {
        self.device_memory.allocate(&self.adapter, length)
    }

    fn register_mr(
        &self,
        pd: &Pd,
        range: UserRange,
        access: Access,
        user: &Udata<'_>,
    ) -> Result<Mr> {
        match access.has(Access::ON_DEMAND) {
            true => PagedRegion::new(self.pager()?, pd, range, access).map(Mr::Paged),
            false => UserRegion::new(pd, range, access, user).map(Mr::User),
        }
    }

    fn register_dmabuf(
        &self,
        pd: &Pd,
        fd: i32,
        range: UserRange,
        access: Access,
        user: &Udata<'_>,
    ) -> Result<Mr> {
        mm::register_dmabuf(pd, fd, range, access, user).map(Mr::Dmabuf)
    }

    fn register_dm(
        &self,
        pd: &Pd,
        memory: &Arc<DeviceMemory>,
        range: Range<u64>,
        access: Access,
    ) -> Result<Mr> {
        memory.register(pd, range, access).map(Mr::Device)
    }

    fn prefetch(&self, pd: &Pd, range: &abi::ib_sge, how: Fetch) -> Result {
        self.pager()?.prefetch(pd, range, how)
    }

    fn allocate_mr(&self, pd: &Pd, pages: u32) -> Result<Mr> {
        FastRegion::new(pd, pages).map(Mr::Fast)
    }

    fn dma_mr(&self, access: Access) -> Result<Mr> {
        (!access.has(Access::REMOTE))
            .then_some(Mr::Dma)
            .ok_or(EOPNOTSUPP)
    }

    fn create_mw(&self, pd: &Pd, kind: WindowType) -> Result<(Object, u32)> {
        let window = pd.create_window(kind)?;
        let key = window.handle().get();
        Ok((window, key))
    }
}
