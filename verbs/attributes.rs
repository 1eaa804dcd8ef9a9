// SPDX-License-Identifier: GPL-2.0

//! What the device advertises: the adapter's limits, held to those of the interface.

use crate::{
    adapter::Adapter,
    sys::rdma::abi::*,
    wr::{
        cmd::RnicQueryReply,
        limits::*,
        regs::{self, Features},
        Be32,
    },
};

/// The modified EUI-64 of the MAC address.
pub(super) fn guid(adapter: &Adapter) -> [u8; 8] {
    let [a, b, c, d, e, f] = adapter.mac();
    [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
}

pub(super) fn of(adapter: &RnicQueryReply, guid: [u8; 8]) -> ib_device_attr {
    let limit = |reported: Be32, most: u32| reported.get().min(most);
    let part = |field: Be32| u64::from(field.get() as u16);
    let sges = limit(adapter.max_send_sgl_depth, MAX_SGES);
    let qps = limit(adapter.max_qps, MAX_QPS);
    let read_depth = limit(adapter.max_qp_ird.min(adapter.max_qp_ord), MAX_READ_DEPTH);

    let mut attributes = ib_device_attr {
        fw_ver: (u64::from(adapter.fw_ver_major.get()) << 32)
            | (part(adapter.fw_ver_minor) << 16)
            | part(adapter.fw_ver_patch),
        sys_image_guid: u64::from_ne_bytes(guid),
        vendor_id: regs::VENDOR_ID.into(),
        vendor_part_id: regs::DEVICE_ID.into(),
        hw_ver: adapter.hw_version.get(),
        device_cap_flags: (IB_DEVICE_MEM_MGT_EXTENSIONS
            | IB_DEVICE_MEM_WINDOW
            | IB_DEVICE_MEM_WINDOW_TYPE_2B
            | IB_DEVICE_SRQ_RESIZE) as u64,
        kernel_cap_flags: IBK_LOCAL_DMA_LKEY.into(),
        atomic_cap: IB_ATOMIC_HCA,

        max_pd: limit(adapter.max_pds, MAX_PDS),
        max_mr: limit(adapter.max_mrs, MAX_MRS),
        max_mw: limit(adapter.max_mws, MAX_MWS),
        max_mr_size: MAX_REGION_BYTES,
        page_size_cap: PAGE_SIZES.into(),
        max_fast_reg_page_list_len: MAX_FASTREG_PAGES,
        max_dm_size: MAX_DEVICE_MEMORY as u64,

        max_cq: limit(adapter.max_cqs, MAX_CQS),
        max_cqe: limit(adapter.max_cq_depth, MAX_CQ_DEPTH),
        timestamp_mask: u64::MAX,
        // In kHz: timestamps count nanoseconds.
        hca_core_clock: 1_000_000,

        max_qp: qps,
        max_qp_wr: limit(adapter.max_qp_depth, MAX_QUEUE_DEPTH),
        max_send_sge: sges,
        max_recv_sge: sges,
        max_sge_rd: sges,
        max_qp_rd_atom: read_depth,
        max_qp_init_rd_atom: read_depth,
        max_res_rd_atom: qps * read_depth,

        max_srq: limit(adapter.max_srqs, MAX_SRQS),
        max_srq_wr: limit(adapter.max_srq_depth, MAX_QUEUE_DEPTH),
        max_srq_sge: sges,
        ..Default::default()
    };
    attributes.cq_caps.max_cq_moderation_count = u16::MAX;
    attributes.cq_caps.max_cq_moderation_period = u16::MAX;
    attributes
}

/// Adds what depends on the adapter's optional parts.
pub(super) fn add_features(attributes: &mut ib_device_attr, features: Features, pages: bool) {
    let (flush, xrc) = (
        features.contains(Features::FLUSH),
        features.contains(Features::XRC),
    );
    if flush {
        attributes.device_cap_flags |=
            (IB_DEVICE_FLUSH_GLOBAL | IB_DEVICE_FLUSH_PERSISTENT | IB_DEVICE_ATOMIC_WRITE) as u64;
    }
    if xrc {
        attributes.device_cap_flags |= IB_DEVICE_XRC as u64;
    }
    if pages {
        attributes.kernel_cap_flags |= u64::from(IBK_ON_DEMAND_PAGING);
        attributes.odp_caps.general_caps = (IB_ODP_SUPPORT | IB_ODP_SUPPORT_IMPLICIT).into();
        let reliable = IB_ODP_SUPPORT_SEND
            | IB_ODP_SUPPORT_WRITE
            | IB_ODP_SUPPORT_READ
            | IB_ODP_SUPPORT_ATOMIC
            | IB_ODP_SUPPORT_SRQ_RECV;
        let placement = IB_ODP_SUPPORT_FLUSH | IB_ODP_SUPPORT_ATOMIC_WRITE;
        let caps = &mut attributes.odp_caps.per_transport_caps;
        caps.rc_odp_caps = reliable | IB_ODP_SUPPORT_RECV | (u32::from(flush) * placement);
        caps.xrc_odp_caps = u32::from(xrc) * reliable;
        // A datagram that meets a missing page is lost, as nothing has it sent again.
        caps.ud_odp_caps = IB_ODP_SUPPORT_SEND;
    }
}
