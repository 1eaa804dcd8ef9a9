// SPDX-License-Identifier: GPL-2.0

//! A RoCE QP's attributes in the adapter's terms.

use crate::{
    qp::peer_rights,
    sys::rdma::{self, roce::Mtu, Access, Attributes, State},
    wr::{
        address::Path,
        cmd::{AttributeMask, QpAttributes, QpSetAttributes},
        codes::{QpFlags, QpState},
        limits::MAX_READ_DEPTH,
        regs::Features,
        Be32,
    },
};
use kernel::prelude::*;

pub(crate) fn encode_state(state: State) -> QpState {
    match state {
        State::Reset => QpState::IDLE,
        State::Init => QpState::INIT,
        State::ReadyToReceive => QpState::RTR,
        State::ReadyToSend => QpState::RTS,
        State::Drain => QpState::SQD,
        State::SendError => QpState::SQE,
        State::Error => QpState::ERROR,
    }
}

/// A state that makes no sense counts as an error.
pub(super) fn decode_state(state: QpState) -> State {
    let mut all = State::ALL.into_iter();
    all.find(|&known| encode_state(known) == state)
        .unwrap_or(State::Error)
}

#[inline]
pub(crate) fn encode_path(path: &rdma::Path) -> Path {
    Path {
        gid: path.remote,
        mac: path.mac,
        gid_index: path.gid_index,
        hop_limit: path.hop_limit,
        flow_label: path.flow_label.into(),
        traffic_class: path.traffic_class,
        sl: path.sl,
        reserved: [0; 2],
    }
}

/// Whether the values fit their fields in a packet, and a port with one P_Key and one path.
fn is_in_range(change: &Attributes) -> bool {
    let limits = [
        (change.peer, 0xff_ffff),
        (change.initiator_depth.map(u32::from), MAX_READ_DEPTH),
        (change.responder_resources.map(u32::from), MAX_READ_DEPTH),
        (change.timeout.map(u32::from), 31),
        (change.min_rnr_timer.map(u32::from), 31),
        (change.retry_count.map(u32::from), 7),
        (change.rnr_retry.map(u32::from), 7),
        (change.pkey_index.map(u32::from), 0),
        (change.migration, 0),
    ];
    limits
        .iter()
        .all(|&(value, most)| value.unwrap_or(0) <= most)
        && change.port.is_none_or(|port| port == 1)
}

/// The value of a field, which joins `mask` if it is being set.
fn field<T: Default>(
    mask: &mut AttributeMask,
    bit: AttributeMask,
    value: Option<impl Into<T>>,
) -> T {
    *mask |= bit.when(value.is_some());
    value.map(Into::into).unwrap_or_default()
}

/// The request for `change`, without its handles.
pub(super) fn encode(change: &Attributes, features: Features) -> Result<QpSetAttributes> {
    use AttributeMask as Bit;

    if !is_in_range(change) {
        return Err(EINVAL);
    }
    let mtu = change
        .mtu
        .map(|mtu| Mtu::new(mtu).ok_or(EINVAL))
        .transpose()?;
    let wide = |value: Option<u8>| value.map(|value| Be32::new(value.into()));
    // Programs give the rights to flush whether or not the device has the verb.
    let rights = |access: Access| {
        let flush = QpFlags::FLUSH_GLOBAL.when(access.has(Access::FLUSH_GLOBAL))
            | QpFlags::FLUSH_PERSISTENT.when(access.has(Access::FLUSH_PERSISTENT));
        peer_rights(access) | flush.when(features.contains(Features::FLUSH))
    };
    let mask = &mut Bit::NOTIFY_DRAINED.when(change.notify_drained.is_some_and(|on| on != 0));
    let attributes = QpAttributes {
        state: field(mask, Bit::STATE, change.state.map(encode_state)),
        flags: field(mask, Bit::FLAGS, change.access.map(rights)),
        qkey: field(mask, Bit::QKEY, change.qkey),
        path: field(mask, Bit::PATH, change.path.as_ref().map(encode_path)),
        path_mtu: field(mask, Bit::PATH_MTU, mtu.map(Mtu::bytes)),
        dest_qp: field(mask, Bit::DEST_QP, change.peer),
        rq_psn: field(mask, Bit::RQ_PSN, change.receive_psn),
        sq_psn: field(mask, Bit::SQ_PSN, change.send_psn),
        ird: field(mask, Bit::IRD, wide(change.responder_resources)),
        ord: field(mask, Bit::ORD, wide(change.initiator_depth)),
        timeout: field(mask, Bit::TIMEOUT, change.timeout),
        retry_count: field(mask, Bit::RETRY_COUNT, change.retry_count),
        rnr_retry: field(mask, Bit::RNR_RETRY, change.rnr_retry),
        min_rnr_timer: field(mask, Bit::MIN_RNR_TIMER, change.min_rnr_timer),
    };
    Ok(QpSetAttributes {
        mask: *mask,
        attributes,
        ..Default::default()
    })
}
