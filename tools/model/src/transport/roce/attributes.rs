// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's attributes, and the moves that the host asks for.

use super::{
    check_mtu,
    gids::{is_multicast, Gids},
    service, Link, Roce,
};
use crate::{
    core::Core,
    qp::{Change, Qp, QpView, State},
    timing::RETRY_FLOOR,
    QpId, Result,
};
use rnic_roce::{Psn, Requester, Responder, Timers};
use rnic_transport::Depths;
use rnic_wr::{
    cmd::{
        AttributeMask as Mask, QpAttributes, QpGetAttributes, QpGetAttributesReply, QpSetAttributes,
    },
    codes::{QpFlags, QpState, QpType},
    limits::MAX_READ_DEPTH,
    status::Status,
    Header,
};

const PEER_RIGHTS: QpFlags = QpFlags::RDMA_WRITE
    .union(QpFlags::RDMA_READ_RESPONSE)
    .union(QpFlags::ATOMIC)
    .union(QpFlags::FLUSH_GLOBAL)
    .union(QpFlags::FLUSH_PERSISTENT);

/// `old`, with those of `new` that `mask` names.
fn merged(mut old: QpAttributes, new: &QpAttributes, mask: Mask) -> QpAttributes {
    macro_rules! take {
        ($($flag:ident $field:ident,)*) => {$(
            if mask.contains(Mask::$flag) {
                old.$field = new.$field;
            }
        )*};
    }
    take! {
        STATE state, FLAGS flags, QKEY qkey, PATH path, PATH_MTU path_mtu, DEST_QP dest_qp,
        RQ_PSN rq_psn, SQ_PSN sq_psn, IRD ird, ORD ord, TIMEOUT timeout, RETRY_COUNT retry_count,
        RNR_RETRY rnr_retry, MIN_RNR_TIMER min_rnr_timer,
    }
    for number in [&mut old.dest_qp, &mut old.rq_psn, &mut old.sq_psn] {
        *number &= 0xff_ffff;
    }
    old
}

fn check_ranges(own: &QpAttributes) -> Result {
    let (timer, count) = (
        own.timeout.max(own.min_rnr_timer),
        own.retry_count.max(own.rnr_retry),
    );
    if own.ird.get() > MAX_READ_DEPTH {
        Err(Status::INVALID_IRD)
    } else if own.ord.get() > MAX_READ_DEPTH {
        Err(Status::INVALID_ORD)
    } else if timer > 31 || count > 7 || !PEER_RIGHTS.contains(own.flags) {
        Err(Status::INVALID_MODIFIER)
    } else {
        Ok(())
    }
}

/// The change that takes a QP to `next`, if there is one.
fn change(qp: &Qp, next: QpState) -> Result<Change> {
    let enter = |state| Some(Change::Enter(state)).filter(|own| qp.state.after(*own).is_some());
    let change = match next {
        QpState::IDLE => Some(Change::Reset),
        QpState::ERROR => (qp.state != State::Idle).then_some(Change::Fail),
        QpState::INIT => enter(State::Init),
        QpState::RTR => enter(State::Rtr),
        QpState::RTS => enter(State::Rts),
        QpState::SQD => enter(State::Sqd),
        _ => None,
    };
    change.ok_or(Status::INVALID_QP_STATE)
}

impl Link {
    /// The attributes, with the PSNs as they have advanced.
    pub(super) fn current(&self) -> QpAttributes {
        let mut attributes = self.attributes;
        if let Some(responder) = &self.responder {
            attributes.rq_psn.set(responder.psn().get());
        }
        if let Some(requester) = &self.requester {
            attributes.sq_psn.set(requester.psn().get());
        }
        attributes
    }

    pub(super) fn reroute(&mut self, id: QpId, gids: &Gids) {
        let QpAttributes { path, dest_qp, .. } = &self.attributes;
        self.route = (self.responder.as_ref()).and_then(|_| gids.route(path, (id, dest_qp.get())));
    }

    /// Puts the attributes in force for a QP that has entered its state.
    fn apply(&mut self, qp: &mut QpView<'_>) {
        let own = &self.attributes;
        let (ird, ord) = (own.ird.get() as u16, own.ord.get() as u16);
        qp.qp.depths = Depths { ird, ord };
        qp.qp.flags = qp.flags.without(PEER_RIGHTS) | own.flags;
        if qp.kind.is_datagram() || qp.state == State::Init {
            return;
        }
        let (service, peer, mtu) = (service(qp.kind), own.dest_qp.get(), own.path_mtu.get());
        let new = || Responder::new(service, peer, mtu, Psn::new(own.rq_psn.get()));
        let responder = self.responder.get_or_insert_with(new);
        (responder.ird, responder.min_rnr_timer) = (ird, own.min_rnr_timer);
        if qp.state != State::Rtr && qp.kind != QpType::XRC_TARGET {
            let (psn, now) = (Psn::new(own.sq_psn.get()), qp.schedule.now);
            let new = || Requester::new(service, peer, mtu, psn, now);
            self.requester.get_or_insert_with(new).timers = Timers {
                timeout: own.timeout,
                retry_count: own.retry_count,
                rnr_retry: own.rnr_retry,
                floor: RETRY_FLOOR,
            };
        }
    }
}

impl Roce {
    pub fn attributes(
        &mut self,
        core: &mut Core,
        request: &QpGetAttributes,
    ) -> Result<QpGetAttributesReply> {
        let qp = core.qp(request.qp_handle.get())?;
        Ok(QpGetAttributesReply {
            header: Header::default(),
            attributes: self.attributes_of(&qp),
            draining: u32::from(qp.state == State::Sqd && qp.is_sending()).into(),
        })
    }

    fn attributes_of(&mut self, qp: &Qp) -> QpAttributes {
        let link = self.qps.link(qp.id());
        QpAttributes {
            state: qp.state.into(),
            ..link.map(|link| link.current()).unwrap_or_default()
        }
    }

    pub fn set_attributes(&mut self, core: &mut Core, request: &QpSetAttributes) -> Result {
        let (id, mask) = (request.qp_handle.get(), request.mask);
        let mut qp = core.qp(id)?;
        let known = Mask::NAMED.iter().fold(Mask::NONE, |all, own| all | own.0);
        if !known.contains(mask) {
            return Err(Status::INVALID_MODIFIER);
        }
        let attributes = merged(self.attributes_of(&qp), &request.attributes, mask);
        match change(&qp, attributes.state)? {
            Change::Reset => {
                qp.reset()?;
                self.unlink(core, id);
                Ok(())
            }
            Change::Fail => {
                qp.enter_error(None);
                self.stop(core, id)
            }
            change => {
                self.check(&qp, &attributes, mask)?;
                if qp.state == State::Sqe {
                    qp.finish_flush()?;
                }
                let link = self.qps.links.of(id).get_or_insert_default();
                link.owes_drained |= mask.contains(Mask::NOTIFY_DRAINED);
                link.owes_drained &= attributes.state == QpState::SQD;
                link.attributes = attributes;
                qp.change(change)?;
                link.apply(&mut qp);
                link.reroute(id, &self.qps.gids);
                qp.wake();
                Ok(())
            }
        }
    }

    fn check(&self, qp: &QpView<'_>, new: &QpAttributes, mask: Mask) -> Result {
        check_ranges(new)?;
        let fixed = match qp.state {
            State::Idle | State::Init => Mask::NONE,
            State::Rtr => Mask::PATH_MTU | Mask::DEST_QP | Mask::RQ_PSN,
            _ => Mask::PATH_MTU | Mask::DEST_QP | Mask::RQ_PSN | Mask::SQ_PSN,
        };
        if mask.intersects(fixed) {
            return Err(Status::QP_ATTR_CANNOT_CHANGE);
        }
        if qp.state == State::Sqd && new.state == QpState::RTS && qp.is_sending() {
            return Err(Status::INVALID_QP_STATE);
        }
        // As each such move can lead to an event.
        if mask.contains(Mask::NOTIFY_DRAINED) || new.state == QpState::RTR {
            (!qp.queues.events.is_congested())
                .then_some(())
                .ok_or(Status::NO_BUFS)?;
        }
        let connects = !qp.kind.is_datagram() && new.state == QpState::RTR;
        if connects || mask.contains(Mask::PATH_MTU) {
            check_mtu(new.path_mtu.get(), self.mtu)?;
        }
        if connects || mask.contains(Mask::PATH) {
            let route = self.qps.gids.route(&new.path, (0, 0));
            let unicast = route.filter(|route| !is_multicast(route.envelope.destination));
            unicast.ok_or(Status::INVALID_ADDRESS)?;
        }
        Ok(())
    }
}
