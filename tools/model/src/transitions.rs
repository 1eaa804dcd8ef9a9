// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand's rules on which attributes go with which move of a QP. The driver enforces them on
//! RoCE; they are here to say which one was broken.

use rnic_wr::{
    cmd::Given,
    codes::{QpState, QpType},
};

/// The name that verbs programs know.
pub fn state_name(state: QpState) -> String {
    match state {
        QpState::IDLE => "RESET".into(),
        QpState::ERROR => "ERR".into(),
        other => format!("{other:?}"),
    }
}

/// The attributes that a move requires and those that it allows besides, if there is such a move.
fn rule(kind: QpType, from: QpState, to: QpState) -> Option<(Given, Given)> {
    use {Given as G, QpState as S};
    let (connected, reliable) = (!kind.is_datagram(), kind.is_reliable());
    let responds = reliable && kind != QpType::XRC_INITIATOR;
    let rights = G::ACCESS_FLAGS.when(connected) | G::QKEY.when(!connected);
    let port = G::PORT.when(kind != QpType::GSI);
    let inbound = (G::MAX_DEST_RD_ATOMIC | G::MIN_RNR_TIMER).when(responds);
    let retries = G::RETRY_CNT | G::RNR_RETRY | G::MAX_QP_RD_ATOMIC;
    let outbound = (G::TIMEOUT | retries.when(kind != QpType::XRC_TARGET)).when(reliable);
    let migration = G::PATH_MIG_STATE.when(connected);
    let running = G::CUR_STATE | rights | migration | G::MIN_RNR_TIMER.when(responds);
    Some(match (from, to) {
        (_, S::IDLE) => (G::NONE, G::NONE),
        (S::IDLE, S::INIT) => (G::PKEY_INDEX | port | rights, G::NONE),
        (S::IDLE, _) => return None,
        (_, S::ERROR) => (G::NONE, G::NONE),
        (S::INIT, S::INIT) => (G::NONE, G::PKEY_INDEX | port | rights),
        (S::INIT, S::RTR) => {
            let peer = (G::AV | G::PATH_MTU | G::DEST_QPN | G::RQ_PSN).when(connected);
            (peer | inbound, G::PKEY_INDEX | rights)
        }
        (S::RTR, S::RTS) => (G::SQ_PSN | outbound, running),
        (S::RTS | S::SQD, S::RTS) => (G::NONE, running),
        (S::SQE, S::RTS) => (G::NONE, G::CUR_STATE | rights),
        (S::RTS, S::SQD) => (G::NONE, G::EN_SQD_ASYNC_NOTIFY),
        (S::SQD, S::SQD) => {
            let path = G::AV.when(connected) | G::PORT.when(reliable) | migration;
            (G::NONE, G::PKEY_INDEX | rights | path | inbound | outbound)
        }
        _ => return None,
    })
}

fn names(attributes: Given) -> String {
    Vec::from_iter(attributes.names().map(|name| format!("IBV_QP_{name}"))).join(", ")
}

/// What is wrong with a move, if the rules forbid it.
pub fn breach(kind: QpType, from: QpState, to: QpState, given: Given) -> Option<String> {
    let Some((required, optional)) = rule(kind, from, to) else {
        return Some("there is no such move".into());
    };
    let missing = required.without(given);
    let forbidden = given.without(required | optional | Given::STATE);
    match (missing, forbidden) {
        (Given::NONE, Given::NONE) => None,
        (Given::NONE, _) => Some(format!("it must not have {}", names(forbidden))),
        _ => Some(format!("it lacks {}", names(missing))),
    }
}
