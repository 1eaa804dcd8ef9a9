// SPDX-License-Identifier: GPL-2.0

//! The `ib_device`.

mod attributes;
mod context;
mod debugfs;
mod iwarp;
mod port;
mod supervisor;

pub(crate) use self::{debugfs::Debugfs, supervisor::Supervisor};

use self::{context::Context, port::Port};
use crate::{
    adapter::{Adapter, Object},
    cq::Cq,
    mm::{FastRegion, Mr, Pd, UserRegion},
    qp::{Qp, Srq},
    sys::{
        netdev::NetDevice,
        rdma::{
            self, abi, iwarp::Iwarp, Access, NewContext, NewCq, NewQp, NewSrq, Udata, UserRange,
            WindowType,
        },
        table::Table,
    },
    wr::{cmd::Counter, regs::KERNEL_CONTEXT, uabi},
};
use kernel::{prelude::*, sync::Arc};

/// A running adapter together with its network interface.
struct Device {
    adapter: Arc<Adapter>,
    attributes: abi::ib_device_attr,
    port: Pin<KBox<Port>>,
    pd_numbers: Arc<Table<()>>,
}

impl Device {
    fn new(adapter: &Arc<Adapter>, netdev: NetDevice) -> Result<Self> {
        let port = Port::new(adapter, netdev)?;
        let attributes = attributes::of(&adapter.query()?, port.guid());
        Ok(Self {
            adapter: adapter.clone(),
            attributes,
            port,
            pd_numbers: Table::new(attributes.max_pd)?,
        })
    }
}

impl rdma::Driver for Device {
    type Context = Context;
    type Pd = Pd;
    type Cq = Cq;
    type Qp = Qp;
    type Srq = Srq;
    type Mr = Mr;
    type Mw = Object;
    type Transport = Iwarp<Self>;

    const NAME: &'static CStr = c"rnic%d";
    const ABI_VERSION: u32 = uabi::VERSION;
    /// The adapter's totals, from [`Counter::COMMANDS`] on.
    const COUNTERS: &'static [&'static CStr] = &[
        c"commands",
        c"doorbells",
        c"interrupts",
        c"work_requests",
        c"completions",
        c"tx_bytes",
        c"rx_bytes",
        c"terminates_sent",
        c"terminates_received",
        c"crc_errors",
        c"receive_waits",
    ];

    fn attributes(&self) -> abi::ib_device_attr {
        self.attributes
    }

    fn query_port(&self, attributes: &mut abi::ib_port_attr) {
        self.port.query(attributes);
    }

    fn gid(&self) -> [u8; 16] {
        self.port.status().gid
    }

    fn counters(&self, values: &mut [u64]) -> Result {
        let totals = &self.adapter.statistics()?.counters[Counter::COMMANDS.get().into()..];
        values
            .iter_mut()
            .zip(totals)
            .for_each(|(value, total)| *value = total.get());
        Ok(())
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

    fn create_qp(&self, pd: &Pd, request: NewQp<'_, Cq, Srq>) -> Result<Arc<Qp>> {
        Qp::new(pd, request)
    }

    fn create_srq(&self, pd: &Pd, request: NewSrq<'_>) -> Result<Srq> {
        Srq::new(pd, request)
    }

    fn register_mr(
        &self,
        pd: &Pd,
        range: UserRange,
        access: Access,
        user: &Udata<'_>,
    ) -> Result<Mr> {
        UserRegion::new(pd, range, access, user).map(Mr::User)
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
