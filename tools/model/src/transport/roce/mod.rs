// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RoCE v2 personality: InfiniBand's QPs on an Ethernet port.
//!
//! A packet for one of the adapter's own GIDs takes the local link. It passes through the same
//! requester and responder as on the wire, but is never encoded, may stand for many packets, and
//! has its payload copied once, from region to region.

mod attributes;
mod datagram;
mod describe;
mod explain;
mod gids;
mod groups;
mod held;
mod inbound;
mod outbound;
mod wire;

use crate::{
    core::Core,
    port::Ethernet,
    qp::{QpView, State},
    queues::WINDOW,
    schedule::Timer,
    table::PerQp,
    QpId, Result,
};
use gids::{Gids, Route};
use groups::Groups;
use rnic_roce::{Cause, Fault, Nak, Requester, Responder, Service, Target};
use rnic_transport::{Flush, Violation};
use rnic_wr::{
    cmd::{Counter, PortModify, QpAttributes},
    codes::{EventId, QpType},
    limits::{MAX_QPS, MAX_READ_DEPTH},
    status::Status,
};
use std::time::Instant;
use wire::Wire;

const DEFAULT_MTU: u32 = 1024;

// What the manual says that RoCE adds to the model's memory. 32 MiB are left for the small things.
const _: () = {
    let qp = Requester::most_bytes(WINDOW) + Responder::most_bytes(MAX_READ_DEPTH as usize);
    assert!(MAX_QPS as usize * qp + held::MAX_BYTES <= (512 - 32) << 20);
};

/// What RoCE adds to a QP that has left RESET.
#[derive(Default)]
struct Link {
    /// As the host has set them. A UD QP counts its packets in `sq_psn`.
    attributes: QpAttributes,
    /// Where the path leads, while its source GID exists.
    route: Option<Route>,
    /// A connected QP has this from RTR on until it fails, and a requester from RTS on unless it is
    /// an XRC target.
    responder: Option<Responder>,
    requester: Option<Requester>,
    /// QP_COMM_ESTABLISHED has been raised.
    established: bool,
    /// QP_SQ_DRAINED is to be raised.
    owes_drained: bool,
    /// It counts towards [`Qps::senders`].
    sending: bool,
}

/// All but the port, so that a frame can be served while the port lends it out.
#[derive(Default)]
struct Qps {
    links: PerQp<Option<Box<Link>>>,
    gids: Gids,
    groups: Groups,
    /// The QPs that wait for an ACK.
    senders: u32,
}

pub(crate) struct Roce {
    pub wire: Wire,
    qps: Qps,
    mtu: u32,
    /// The QPs that the current batch of frames has given something to answer.
    answering: Vec<QpId>,
    /// When the port was last polled.
    polled: Option<Instant>,
}

fn service(kind: QpType) -> Service {
    match kind {
        QpType::RC => Service::Rc,
        QpType::UC => Service::Uc,
        QpType::XRC_INITIATOR | QpType::XRC_TARGET => Service::Xrc,
        _ => Service::Ud,
    }
}

fn check_mtu(mtu: u32, most: u32) -> Result<u32> {
    let valid = mtu.is_power_of_two() && (256..=most).contains(&mtu);
    valid.then_some(mtu).ok_or(Status::INVALID_MTU)
}

/// What the host is told when its QP has refused a request.
fn event(fault: Fault) -> EventId {
    match fault.nak() {
        Nak::Access => EventId::QP_ACCESS_ERROR,
        Nak::Operation => EventId::QP_LOCAL_CATASTROPHIC_ERROR,
        _ => EventId::QP_REQUEST_ERROR,
    }
}

fn status(cause: Cause) -> Status {
    match cause {
        Cause::RetryExceeded => Status::RETRY_EXCEEDED,
        Cause::RnrRetryExceeded => Status::RNR_RETRY_EXCEEDED,
        Cause::Nak(Nak::Access) => Status::REMOTE_ACCESS_ERROR,
        Cause::Nak(Nak::InvalidRequest) => Status::REMOTE_INVALID_REQUEST,
        Cause::Nak(_) => Status::REMOTE_OPERATION_ERROR,
        Cause::BadResponse => Status::STACK_ERROR,
    }
}

impl Target for QpView<'_> {
    fn select(&mut self, srq: u32) -> Result<(), Violation> {
        self.select_srq(srq)
    }

    fn check_flush(&mut self, key: u32, address: u64, flush: Flush) -> Result<(), Violation> {
        self.grant_flush(key, address, flush)
    }
}

impl Link {
    /// Ends the QP if either half has failed.
    #[inline]
    fn check(&self, qp: &mut QpView<'_>) {
        if let Some(failure) = self.requester.as_ref().and_then(Requester::failure) {
            qp.blame(Some(failure.wqe), status(failure.cause));
            qp.fail_send();
        } else if let Some(fault) = self.responder.as_ref().and_then(Responder::fault) {
            self.fail(qp, fault);
        }
    }

    #[cold]
    fn fail(&self, qp: &mut QpView<'_>, fault: Fault) {
        // The memory of a read may have gone while it was being answered.
        if let (Fault::Refused(violation), Some(route)) = (fault, self.route) {
            if !qp.journal.labels.of(qp.qp.id()).explained {
                qp.explain_refusal(violation, route.envelope.destination.to_canonical());
            }
        }
        qp.fail(event(fault));
    }
}

impl Qps {
    #[inline]
    fn link(&mut self, id: QpId) -> Result<&mut Link> {
        (self.links.of(id).as_deref_mut()).ok_or(Status::INVALID_QP_STATE)
    }

    #[inline]
    fn set_sending(&mut self, id: QpId, sending: bool) {
        if let Some(link) = self.links.of(id) {
            self.senders -= u32::from(std::mem::replace(&mut link.sending, sending));
            self.senders += u32::from(sending);
        }
    }
}

impl Roce {
    pub fn new(port: Box<dyn Ethernet>) -> Self {
        Self {
            wire: Wire::new(port),
            qps: Qps::default(),
            mtu: DEFAULT_MTU,
            answering: Vec::new(),
            polled: None,
        }
    }

    pub fn reset(&mut self) {
        self.wire.reset();
        (self.qps, self.mtu) = (Qps::default(), DEFAULT_MTU);
    }

    pub fn modify_port(&mut self, request: &PortModify) -> Result {
        self.mtu = check_mtu(request.mtu.get(), 4096)?;
        Ok(())
    }

    pub fn expire(&mut self, core: &mut Core, timer: Timer) -> Result {
        // If the model has been kept from its core, the ACK may be waiting in the port.
        if self.polled != Some(core.schedule.now) {
            self.poll(core)?;
            self.settle(core)?;
        }
        let Timer::Connection(id) = timer else {
            if timer == Timer::Retry {
                self.wire.wake_waiters(&mut core.schedule);
            }
            return Ok(());
        };
        let (mut qp, link) = (core.qp(id as QpId)?, self.qps.link(id as QpId)?);
        if let Some(requester) = &mut link.requester {
            let unanswered = requester.expire(qp.schedule.now);
            qp.counters.add(Counter::ACK_TIMEOUTS, unanswered.into());
            link.check(&mut qp);
            qp.wake();
        }
        Ok(())
    }

    /// Takes the QPs that have failed off their work.
    #[inline]
    pub fn settle(&mut self, core: &mut Core) -> Result {
        while let Some(id) = core.schedule.failed.pop_front() {
            self.stop(core, id)?;
        }
        Ok(())
    }

    /// A QP has entered ERROR or SQE.
    fn stop(&mut self, core: &mut Core, id: QpId) -> Result {
        self.qps.set_sending(id, false);
        let (state, link) = (core.qp(id)?.state, self.qps.link(id)?);
        link.owes_drained = false;
        link.requester.iter_mut().for_each(Requester::abandon);
        if state == State::Error {
            link.attributes = link.current();
            (link.requester, link.responder) = (None, None);
        }
        Ok(())
    }

    /// Forgets a QP's attributes and packets.
    fn unlink(&mut self, core: &mut Core, id: QpId) {
        self.qps.set_sending(id, false);
        *self.qps.links.of(id) = None;
        self.wire.forget(id);
        core.schedule.cancel(Timer::Connection(id as usize));
    }

    pub fn release(&mut self, core: &mut Core, id: QpId) -> Result {
        if core.qp(id)?.kind == QpType::UD {
            self.qps.groups.leave_all(id);
        }
        self.unlink(core, id);
        Ok(())
    }

    /// RoCE has no connection to reset, so the QP fails as if by itself.
    pub fn reset_connection(&mut self, core: &mut Core, id: QpId) -> Result {
        let mut qp = core.qp(id)?;
        if qp.kind.is_datagram() || !qp.is_connected() {
            return Err(Status::INVALID_QP_STATE);
        }
        qp.journal.failure(
            id,
            "has failed: rnic-ctl reset-connection has asked for that",
        );
        qp.fail(EventId::QP_LOCAL_CATASTROPHIC_ERROR);
        Ok(())
    }

    /// The QPs that have a peer.
    pub fn connections(&self) -> usize {
        let links = self.qps.links.iter().filter_map(|(_, link)| link.as_ref());
        links.filter(|link| link.responder.is_some()).count()
    }
}
