// SPDX-License-Identifier: GPL-2.0

//! A QP's connection, and what the adapter's events do to it.

use super::{Control, Qp};
use crate::{
    adapter::{view, Sink},
    sys::rdma::{Connecting, Established, Incoming, Outgoing, QpEvent, Terms},
    wr::{
        address::{Address, PrivateData},
        cmd::{ConnectExtension, CrAccept, QpConnect, ReadDepths},
        codes::{EventId, QpState},
        event::{ConnectResults, Connection, Event},
        status::Status,
    },
};
use kernel::prelude::*;

/// Leaving a state tells the connection manager whatever it is still owed.
pub(super) enum Link {
    None,
    Connecting(Connecting),
    Established(#[expect(dead_code, reason = "held for its drop")] Established),
    /// Connected by its consumer, without the connection manager.
    Paired,
}

/// The terms in a connection event, unless they are malformed.
pub(crate) fn terms<'a>(
    connection: &Connection,
    private_data: &'a PrivateData,
) -> Option<Terms<'a>> {
    Some(Terms {
        local: connection.local.get()?,
        remote: connection.remote.get()?,
        ird: connection.ird.get(),
        ord: connection.ord.get(),
        private_data: private_data.get()?,
    })
}

/// What the consumer is told when `cause` has put its QP in error. A close is no fault.
fn fault(cause: EventId) -> Option<QpEvent> {
    match cause {
        EventId::LLP_CLOSE_COMPLETE
        | EventId::REMOTE_SHUTDOWN
        | EventId::LLP_CONNECTION_RESET
        | EventId::LLP_CONNECTION_LOST
        | EventId::BAD_CLOSE
        | EventId::BAD_LLP_CLOSE => None,
        EventId::RDMA_READ_NOT_ENABLED
        | EventId::RDMA_WRITE_NOT_ENABLED
        | EventId::TAGGED_INVALID_STAG
        | EventId::TAGGED_BASE_BOUNDS_VIOLATION
        | EventId::TAGGED_ACCESS_RIGHTS_VIOLATION
        | EventId::TAGGED_INVALID_PD
        | EventId::WRAP_ERROR
        | EventId::IRRQ_INVALID_STAG
        | EventId::IRRQ_BASE_BOUNDS_VIOLATION
        | EventId::IRRQ_ACCESS_RIGHTS_VIOLATION
        | EventId::IRRQ_INVALID_PD
        | EventId::IRRQ_WRAP_ERROR => Some(QpEvent::AccessError),
        EventId::UNEXPECTED_OPCODE
        | EventId::INVALID_DDP_QUEUE_NUMBER
        | EventId::INVALID_MSN_RANGE
        | EventId::INVALID_MSN_GAP
        | EventId::IRRQ_OVERFLOW
        | EventId::IRRQ_MSN_GAP
        | EventId::IRRQ_MSN_RANGE => Some(QpEvent::RequestError),
        _ => Some(QpEvent::Fatal),
    }
}

impl Qp {
    fn when_unconnected(&self, connect: impl FnOnce(&Control) -> Result<Link>) -> Result {
        self.with_control(|control| match control.link {
            Link::None => connect(control).map(|link| control.link = link),
            _ => Err(EISCONN),
        })
    }

    pub(crate) fn connect(&self, attempt: Outgoing<'_>) -> Result {
        self.when_unconnected(|control| {
            let terms = &attempt.terms;
            let remote = Address::from(terms.remote);
            self.adapter.send(&QpConnect {
                rnic_handle: self.adapter.rnic(),
                qp_handle: control.object.handle(),
                remote_addr: remote.ipv4(),
                remote_port: remote.port,
                private_data: PrivateData::new(terms.private_data).ok_or(EINVAL)?,
                extension: ConnectExtension {
                    connection: Connection {
                        local: terms.local.into(),
                        remote,
                        ird: terms.ird.into(),
                        ord: terms.ord.into(),
                    },
                    tos: u32::from(attempt.tos).into(),
                },
                ..Default::default()
            })?;
            Ok(Link::Connecting(attempt.start()))
        })
    }

    pub(crate) fn accept(&self, attempt: Incoming<'_>) -> Result {
        self.when_unconnected(|control| {
            let terms = &attempt.terms;
            let reply = self.adapter.send(&CrAccept {
                rnic_handle: self.adapter.rnic(),
                qp_handle: control.object.handle(),
                ep_handle: attempt.request.into(),
                private_data: PrivateData::new(terms.private_data).ok_or(EINVAL)?,
                extension: ReadDepths {
                    ird: terms.ird.into(),
                    ord: terms.ord.into(),
                },
                ..Default::default()
            })?;
            Ok(Link::Established(
                attempt.establish(reply.depths.ird.get(), reply.depths.ord.get()),
            ))
        })
    }

    fn last_receive(&self, control: &mut Control) {
        if core::mem::take(&mut control.takes_shared_receives) {
            self.handle.raise(QpEvent::LastReceive);
        }
    }
}

impl Link {
    fn answered(self, results: &ConnectResults) -> Self {
        let Self::Connecting(attempt) = self else {
            return self;
        };
        let error = match (
            results.event.header.result,
            terms(&results.extension, &results.private_data),
        ) {
            (Status::OK, Some(terms)) => return Self::Established(attempt.succeed(&terms)),
            (Status::OK, None) => EPROTO,
            (status, _) => status.into(),
        };
        attempt.fail(error, results.private_data.get().unwrap_or_default());
        Self::None
    }
}

impl Sink for Qp {
    fn event(&self, event: &Event, bytes: &[u8]) {
        let mut guard = self.control.lock();
        let Some(control) = &mut *guard else { return };
        if event.header.wqe_count != control.resets {
            return;
        }
        match EventId::new(event.header.id) {
            EventId::ACTIVE_CONNECT_RESULTS => {
                control.link =
                    core::mem::replace(&mut control.link, Link::None).answered(&view(bytes));
            }
            EventId::QP_LAST_WQE_REACHED => self.last_receive(control),
            cause if event.qp_state == QpState::ERROR => {
                if let Some(fault) = fault(cause) {
                    self.handle.raise(fault);
                }
                control.link = Link::None;
            }
            _ => {}
        }
    }

    fn lost(&self) {
        if let Some(control) = &mut *self.control.lock() {
            control.link = Link::None;
            self.last_receive(control);
        }
    }
}
