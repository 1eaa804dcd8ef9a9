// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about the adapter as a whole.

use super::{iwarp::IwarpVerbs, Rnic, Stage};
use crate::{transport::Personality, Result};
use rnic_wr::{
    cmd::*,
    codes::{EventId, Resource, RnicFlags, SetOption},
    limits::*,
    regs::{self, Features},
    status::Status,
    Be32, Header,
};

/// The handle of the one RNIC.
pub const RNIC_HANDLE: Be32 = Be32::new(1);

/// The adapter has every mode.
fn modes() -> RnicFlags {
    let named = RnicFlags::NAMED.iter();
    named.fold(RnicFlags::NONE, |all, (mode, _)| all | *mode)
}

impl Rnic {
    pub fn features(&self) -> Features {
        let roce = matches!(self.personality, Personality::Roce(_));
        let checks = Features::CHECKS.when(!roce && self.core.journal.checks.any());
        let of_roce = Features::ROCE | Features::FLUSH | Features::PAGING | Features::XRC;
        self.service.features() | of_roce.when(roce) | Features::REPORTS | Features::CLOCK | checks
    }

    pub(super) fn init(&mut self, request: &Init) -> Result {
        if self.stage != Stage::Started {
            return Err(Status::IN_USE);
        }
        if request.ivn != self.interface_version {
            return Err(Status::INVALID_VERSION);
        }
        // A host that does not know RoCE would take the adapter for iWARP.
        let features = self.features();
        if !features.contains(request.features)
            || !request.features.contains(features & Features::ROCE)
        {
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
        self.personality.reset();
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
            clock: self.core.schedule.clock.into(),
        })
    }

    pub(super) fn set_config(&mut self, request: &RnicSetConfig) -> Result {
        let core = &mut self.core;
        match (request.option, &mut self.personality) {
            (SetOption::LINK_UP | SetOption::LINK_DOWN, personality) => {
                *personality.link_down() = request.option == SetOption::LINK_DOWN;
                personality.update_link(core)
            }
            (_, Personality::Iwarp(iwarp)) => IwarpVerbs { core, iwarp }.set_config(request),
            (_, Personality::Roce(_)) => Err(Status::NOT_IMPLEMENTED),
        }
    }

    /// Acts on a change of the adapter's own link, which is an injected fault.
    pub fn report_own_link(&mut self) -> Result {
        self.personality.update_link(&mut self.core)?;
        if matches!(self.stage, Stage::Open(_)) {
            let id =
                [EventId::LINK_UP, EventId::LINK_DOWN][usize::from(self.core.faults.link_down)];
            self.core.queues.events.raise(id, Resource::default(), 0, 0);
        }
        Ok(())
    }

    pub(super) fn counter(&self, counter: Counter) -> u64 {
        let core = &self.core;
        let objects = match counter {
            Counter::CONTEXTS => core.queues.contexts.table.len().saturating_sub(1),
            Counter::PDS => core.memory.keys.pds.len(),
            Counter::CQS => core.queues.cqs.table.len(),
            Counter::QPS => core.qps.len(),
            Counter::SRQS => core.queues.srqs.len(),
            Counter::STAGS => core.memory.keys.table.objects.len(),
            Counter::ENDPOINTS => self.personality.endpoints(),
            Counter::CONNECTIONS => self.personality.connections(),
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
