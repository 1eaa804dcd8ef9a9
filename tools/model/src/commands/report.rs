// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP_REPORT, which only leaves something in the journal.

use super::Rnic;
use crate::{
    check::Check,
    qp::Belief,
    transitions::{breach, state_name},
    transport::Personality,
    QpId, Result,
};
use rnic_wr::{
    cmd::{Given, QpReport},
    codes::{QpState, QpType},
    status::Status,
};

impl Rnic {
    pub(super) fn qp_report(&mut self, request: &QpReport) -> Result {
        let id = self.core.qp(request.qp_handle.get())?.id();
        match self.personality {
            _ if request.refused != 0 => self.explain_refused_move(id, request),
            Personality::Iwarp(_) if self.core.journal.checks.any() => self.audit_move(id, request),
            _ => Ok(()),
        }
    }

    fn explain_refused_move(&mut self, id: QpId, request: &QpReport) -> Result {
        let is_roce = matches!(self.personality, Personality::Roce(_));
        let qp = self.core.qp(id)?;
        // The adapter knows of failures that the consumer does not.
        let from = if is_roce || qp.state.has_failed() {
            qp.state.into()
        } else {
            request.from
        };
        let to = if request.given.contains(Given::STATE) {
            request.to
        } else {
            from
        };
        let why = match qp.journal.labels.of(id).refusal.take() {
            Some(Status::INVALID_MTU) => "its path MTU exceeds the port's active MTU".into(),
            Some(Status::INVALID_ADDRESS) => {
                "its source GID is missing or of another IP version, or its destination is a group"
                    .into()
            }
            Some(status) => format!("the adapter has answered {status:?}"),
            None => breach(qp.kind, from, to, request.given).unwrap_or(
                "a value is out of range, or the QP's connection does not allow it".into(),
            ),
        };
        let [from, to] = [from, to].map(state_name);
        (qp.journal).note(
            Some(id),
            format_args!("refused the move from {from} to {to}: {why}"),
        );
        Ok(())
    }

    /// Holds a move that iWARP has accepted against InfiniBand's rules.
    fn audit_move(&mut self, id: QpId, request: &QpReport) -> Result {
        let qp = self.core.qp(id)?;
        let (belief, given) = (qp.audit.beliefs.of(id), request.given);
        let from = belief.state.unwrap_or(QpState::IDLE);
        let to = if given.contains(Given::STATE) {
            request.to
        } else {
            from
        };
        if let (None, Some(why)) = (&belief.breach, breach(QpType::RC, from, to, given)) {
            let [from, to] = [from, to].map(state_name);
            belief.breach = Some(format!(
                "a card would refuse its move from {from} to {to}: {why}"
            ));
        }
        let value =
            |bit, value: rnic_wr::Be32| given.contains(bit).then_some(value.get() & 0xff_ffff);
        belief.state = Some(to);
        belief.paired |= given.contains(Given::DEST_QPN);
        belief.rq_psn = value(Given::RQ_PSN, request.rq_psn).or(belief.rq_psn);
        belief.own.sq_psn = value(Given::SQ_PSN, request.sq_psn).or(belief.own.sq_psn);
        belief.own.mtu =
            value(Given::PATH_MTU, request.path_mtu).map_or(belief.own.mtu, |mtu| mtu as u8);
        if let (true, Some(text)) = (belief.paired, &belief.breach) {
            qp.journal.finding(id, Check::Attributes, text);
        }
        if to == QpState::IDLE {
            *belief = Belief::default();
        }

        // A peer elsewhere is told in the QP's turn.
        let (known, peer) = (belief.peer, self.personality.local_peer(id));
        qp.schedule.wake(id);
        let Some(peer) = peer else {
            let mut qp = self.core.qp(id)?;
            known.into_iter().for_each(|known| qp.audit_settings(known));
            return Ok(());
        };
        for (one, other) in [(id, peer), (peer, id)] {
            if let Some(settings) = self.core.qp(other)?.settings() {
                self.core.qp(one)?.audit_settings(settings);
            }
        }
        Ok(())
    }
}
