// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about the adapter as a whole.

use super::{Rnic, Stage};
use crate::{transport::Transport as _, Result};
use ipnet::IpNet;
use rnic_wr::{
    cmd::*,
    codes::{EventId, GetOption, Resource, RnicFlags, SetOption},
    limits::*,
    regs,
    status::Status,
    Be32, Be64, Header,
};
use zerocopy::IntoBytes as _;

/// The handle of the one RNIC.
pub const RNIC_HANDLE: Be32 = Be32::new(1);

/// The adapter has every mode.
fn modes() -> RnicFlags {
    let named = RnicFlags::NAMED.iter();
    named.fold(RnicFlags::NONE, |all, (mode, _)| all | *mode)
}

fn prefix(request: &RnicSetConfig) -> Result<IpNet> {
    let prefix = match request.extension.address.get() {
        Some(address) => {
            let length = u8::try_from(request.extension.length.get());
            IpNet::new(address.ip(), length.unwrap_or(u8::MAX))
        }
        None => IpNet::with_netmask(request.address.into(), request.netmask.into()),
    };
    prefix.or(Err(Status::INVALID_NETMASK))
}

impl Rnic {
    pub(super) fn init(&mut self, request: &Init) -> Result {
        if self.stage != Stage::Started {
            return Err(Status::IN_USE);
        }
        if request.ivn != self.interface_version {
            return Err(Status::INVALID_VERSION);
        }
        if !self.service.features().contains(request.features) {
            return Err(Status::INVALID_MODE);
        }
        self.core.queues.init(&self.core.memory.dma, request)?;
        self.stage = Stage::Initialised;
        Ok(())
    }

    pub(super) fn term(&mut self, _: &Term) -> Result {
        self.stage = Stage::Terminated;
        Ok(())
    }

    pub(super) fn open(&mut self, request: &RnicOpen) -> Result<RnicOpenReply> {
        if matches!(self.stage, Stage::Open(_)) {
            return Err(Status::IN_USE);
        }
        if !modes().contains(request.flags) {
            return Err(Status::INVALID_MODE);
        }
        self.core.queues.events.context = request.user_context.get();
        self.core.memory.keys.block_mode = request.flags.contains(RnicFlags::PBL_BLOCK_MODE);
        self.stage = Stage::Open(request.flags);
        if self.core.faults.link_down {
            self.report_own_link()?;
        }
        Ok(RnicOpenReply {
            header: Header::default(),
            rnic_handle: RNIC_HANDLE,
        })
    }

    pub(super) fn close(&mut self, _: &RnicClose) -> Result {
        // Connections that are still closing are no longer the host's concern.
        let mut objects = (0..Counter::CONNECTIONS.get()).map(Counter::new);
        if objects.any(|counter| self.counter(counter) > 0) || self.service.in_use() {
            return Err(Status::IN_USE);
        }
        self.iwarp.reset();
        self.stage = Stage::Initialised;
        Ok(())
    }

    pub(super) fn query(&self, _: &RnicQuery) -> Result<RnicQueryReply> {
        let number = |text: &str| text.parse().unwrap_or(0).into();
        let name = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));
        let mut build = [0; 64];
        build[..name.len()].copy_from_slice(name.as_bytes());
        Ok(RnicQueryReply {
            header: Header::default(),
            user_context: self.core.queues.events.context.into(),
            vendor_id: u32::from(regs::VENDOR_ID).into(),
            part_number: u32::from(regs::DEVICE_ID).into(),
            hw_version: 1.into(),
            fw_ver_major: number(env!("CARGO_PKG_VERSION_MAJOR")),
            fw_ver_minor: number(env!("CARGO_PKG_VERSION_MINOR")),
            fw_ver_patch: number(env!("CARGO_PKG_VERSION_PATCH")),
            fw_ver_build_str: build,
            max_qps: MAX_QPS.into(),
            max_qp_depth: MAX_QUEUE_DEPTH.into(),
            max_srq_depth: MAX_QUEUE_DEPTH.into(),
            max_send_sgl_depth: MAX_SGES.into(),
            max_rdma_sgl_depth: MAX_SGES.into(),
            max_cqs: MAX_CQS.into(),
            max_cq_depth: MAX_CQ_DEPTH.into(),
            max_cq_event_handlers: (self.core.queues.cqs.vectors.len() as u32).into(),
            max_mrs: MAX_MRS.into(),
            max_pbl_depth: MAX_PAGES.into(),
            max_pds: MAX_PDS.into(),
            max_global_ird: (MAX_QPS * MAX_READ_DEPTH).into(),
            max_global_ord: (MAX_QPS * MAX_READ_DEPTH).into(),
            max_qp_ird: MAX_READ_DEPTH.into(),
            max_qp_ord: MAX_READ_DEPTH.into(),
            flags: u32::from(modes().get()).into(),
            max_mws: MAX_MWS.into(),
            pbe_range_low: (1 << PAGE_SIZES.trailing_zeros()).into(),
            pbe_range_high: (1 << PAGE_SIZES.ilog2()).into(),
            max_srqs: MAX_SRQS.into(),
            page_size: (PAGE_SIZE as u32).into(),
            serial: self.service.serial(),
        })
    }

    pub(super) fn set_config(&mut self, request: &RnicSetConfig) -> Result {
        let Self { core, iwarp, .. } = self;
        match request.option {
            SetOption::ADD_ADDR => iwarp.add_address(core, prefix(request)?),
            SetOption::DEL_ADDR => iwarp.del_address(core, prefix(request)?.addr()),
            SetOption::ADD_ROUTE => iwarp.addresses.add_route(prefix(request)?),
            SetOption::DEL_ROUTE => iwarp.addresses.del_route(prefix(request)?),
            SetOption::LINK_UP | SetOption::LINK_DOWN => {
                iwarp.addresses.link_down = request.option == SetOption::LINK_DOWN;
                iwarp.update_link(core)
            }
            _ => Err(Status::INVALID_MODIFIER),
        }
    }

    /// Acts on a change of the adapter's own link, which is an injected fault.
    pub fn report_own_link(&mut self) -> Result {
        self.iwarp.update_link(&mut self.core)?;
        if matches!(self.stage, Stage::Open(_)) {
            let id =
                [EventId::LINK_UP, EventId::LINK_DOWN][usize::from(self.core.faults.link_down)];
            self.core.queues.events.raise(id, Resource::default(), 0, 0);
        }
        Ok(())
    }

    pub(super) fn get_config(&self, request: &RnicGetConfig) -> Result<RnicGetConfigReply> {
        let list = match request.option {
            GetOption::ADDRS => &self.iwarp.addresses.own,
            GetOption::ROUTES => &self.iwarp.addresses.routes,
            _ => return Err(Status::INVALID_MODIFIER),
        };
        let record = |prefix: &IpNet| Prefix {
            address: prefix.addr().into(),
            length: u32::from(prefix.prefix_len()).into(),
        };
        let records: Vec<_> = list.iter().map(record).collect();
        if records.as_bytes().len() > request.reply_buf_len.get() as usize {
            return Err(Status::INVALID_BUFFER_SIZE);
        }
        self.write_buffer(request.reply_buf, records.as_bytes())?;
        Ok(RnicGetConfigReply {
            header: Header::default(),
            option: request.option,
            count_len: (records.len() as u32).into(),
        })
    }

    /// Writes all of `bytes` to host memory, or none.
    pub(super) fn write_buffer(&self, address: Be64, bytes: &[u8]) -> Result {
        let (dma, address) = (&self.core.memory.dma, address.get());
        dma.check(address, bytes.len())
            .and_then(|()| dma.write(address, bytes))
            .or(Err(Status::INVALID_ADDRESS))
    }

    pub(super) fn counter(&self, counter: Counter) -> u64 {
        let (core, iwarp, endpoints) = (&self.core, &self.iwarp, &self.iwarp.endpoints);
        let objects = match counter {
            Counter::CONTEXTS => core.queues.contexts.table.len().saturating_sub(1),
            Counter::PDS => core.memory.keys.pds.len(),
            Counter::CQS => core.queues.cqs.table.len(),
            Counter::QPS => core.qps.len(),
            Counter::SRQS => core.queues.srqs.len(),
            Counter::STAGS => core.memory.keys.table.objects.len(),
            Counter::ENDPOINTS => endpoints.table.objects.len() + endpoints.requests.objects.len(),
            Counter::CONNECTIONS => iwarp.loopback.connections() + iwarp.tcp.connections(),
            _ => return core.counters.get(counter),
        };
        objects as u64
    }

    pub(super) fn stats(&self, _: &RnicStats) -> Result<RnicStatsReply> {
        let mut reply = RnicStatsReply::default();
        for (counter, _) in Counter::NAMED {
            reply.counters[usize::from(counter.get())].set(self.counter(*counter));
        }
        Ok(reply)
    }
}
