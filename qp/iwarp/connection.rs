// SPDX-License-Identifier: GPL-2.0

//! A QP's connection, and what the adapter's events do to it.
//!
//! Events take only a spinlock, so one can overtake the reply to the verb that caused it. While
//! that verb is in flight the QP is [`State::Requested`], which keeps such events for later.

use super::{Control, Qp};
use crate::{
    adapter::view,
    sys::rdma::{
        iwarp::{Connecting, Established, Incoming, Outgoing, Terms},
        QpEvent,
    },
    wr::{
        address::{Address, PrivateData},
        cmd::{ConnectExtension, CrAccept, QpConnect, ReadDepths},
        codes::{EventId, QpState},
        event::{self, ConnectResults, Event},
        status::Status,
    },
};
use core::mem::replace;
use kernel::prelude::*;

/// Leaving a state tells the connection manager whatever it is still owed.
#[expect(clippy::large_enum_variant, reason = "an event cannot allocate")]
#[derive(Default)]
pub(crate) enum State {
    #[default]
    Unconnected,
    /// The verb that connects has not returned yet.
    Requested {
        results: Option<ConnectResults>,
        closed: bool,
    },
    Connecting(Connecting),
    Established(#[expect(dead_code, reason = "held for its drop")] Established),
    /// Connected by its consumer, without the connection manager.
    Paired,
}

/// A [`State`] as a verb found it. An event may have ended it since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Unconnected,
    Connecting,
    Established,
    Paired,
}

/// The terms in a connection event, unless they are malformed.
pub(crate) fn terms<'a>(
    connection: &event::Connection,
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
    pub(super) fn phase(&self) -> Phase {
        match self.progress.lock().connection {
            State::Unconnected => Phase::Unconnected,
            State::Requested { .. } | State::Connecting(_) => Phase::Connecting,
            State::Established(_) => Phase::Established,
            State::Paired => Phase::Paired,
        }
    }

    /// Runs `verb`, which connects the QP, and then applies the events that overtook its reply.
    pub(super) fn open(
        &self,
        control: &mut Control,
        verb: impl FnOnce(&mut Control) -> Result<State>,
    ) -> Result {
        match &mut self.progress.lock().connection {
            state @ State::Unconnected => {
                *state = State::Requested {
                    results: None,
                    closed: false,
                }
            }
            _ => return Err(EISCONN),
        }
        let (next, result) = match verb(control) {
            Ok(next) => (next, Ok(())),
            Err(error) => (State::Unconnected, Err(error)),
        };
        let state = &mut self.progress.lock().connection;
        if let State::Requested { results, closed } = replace(state, next) {
            results.inspect(|results| state.answer(results));
            if closed {
                state.close();
            }
        }
        result
    }

    /// The same for the connection manager.
    fn open_managed(&self, verb: impl FnOnce(&Control) -> Result<State>) -> Result {
        self.with_control(|control| {
            self.open(control, |control| {
                control.apply_access()?;
                verb(control)
            })
        })
    }

    pub(crate) fn connect(&self, attempt: Outgoing<'_>) -> Result {
        self.open_managed(|control| {
            let terms = &attempt.terms;
            let remote = Address::from(terms.remote);
            self.adapter.send(&QpConnect {
                rnic_handle: self.adapter.rnic(),
                qp_handle: control.object.handle(),
                remote_addr: remote.ipv4(),
                remote_port: remote.port,
                private_data: PrivateData::new(terms.private_data).ok_or(EINVAL)?,
                extension: ConnectExtension {
                    connection: event::Connection {
                        local: terms.local.into(),
                        remote,
                        ird: terms.ird.into(),
                        ord: terms.ord.into(),
                    },
                    tos: u32::from(attempt.tos).into(),
                },
                ..Default::default()
            })?;
            Ok(State::Connecting(attempt.start()))
        })
    }

    pub(crate) fn accept(&self, attempt: Incoming<'_>) -> Result {
        self.open_managed(|control| {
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
            Ok(State::Established(
                attempt.establish(reply.depths.ird.get(), reply.depths.ord.get()),
            ))
        })
    }
}

impl State {
    pub(super) fn event(&mut self, qp: &Qp, event: &Event, bytes: &[u8]) {
        match EventId::new(event.header.id) {
            EventId::ACTIVE_CONNECT_RESULTS => self.answer(&view(bytes)),
            cause if event.qp_state == QpState::ERROR => {
                if let Some(fault) = fault(cause) {
                    qp.handle.raise(fault);
                }
                self.close();
            }
            _ => {}
        }
    }

    fn answer(&mut self, results: &ConnectResults) {
        if let Self::Requested { results: early, .. } = self {
            early.get_or_insert(*results);
            return;
        }
        *self = match replace(self, Self::Unconnected) {
            Self::Connecting(attempt) => Self::outcome(attempt, results),
            other => other,
        };
    }

    fn outcome(attempt: Connecting, results: &ConnectResults) -> Self {
        let error = match (
            results.event.header.result,
            terms(&results.extension, &results.private_data),
        ) {
            (Status::OK, Some(terms)) => return Self::Established(attempt.succeed(&terms)),
            (Status::OK, None) => EPROTO,
            (status, _) => status.into(),
        };
        attempt.fail(error, results.private_data.get().unwrap_or_default());
        Self::Unconnected
    }

    pub(super) fn close(&mut self) {
        match self {
            Self::Requested { closed, .. } => *closed = true,
            _ => *self = Self::Unconnected,
        }
    }
}
