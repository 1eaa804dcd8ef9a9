// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why a connection has ended, or was never made, in words.

use super::{tcp::End, Connection, Link};
use crate::qp::QpView;
use rnic_iwarp::{Cause, Fault};
use rnic_transport::Violation;
use rnic_wr::{codes::EventId, status::Status};

impl Connection {
    fn peer(&self) -> String {
        match (self.link, self.ends) {
            (Link::Local(peer), _) => format!("QP {peer}"),
            (_, Some(ends)) => ends.remote.ip().to_string(),
            (_, None) => "its peer".into(),
        }
    }

    /// Comes before the QP fails. A request that is to blame has a sentence of its own.
    pub(super) fn explain_end(&self, qp: &mut QpView<'_>, end: &End) {
        let peer = self.peer();
        let text = match *end {
            End::Closed => return,
            End::Broken(EventId::LLP_CONNECTION_RESET) => {
                format!("its connection to {peer} was reset")
            }
            End::Broken(EventId::BAD_LLP_CLOSE) => {
                format!("{peer} has closed in the middle of a message")
            }
            End::Broken(_) => format!(
                "has lost its connection to {peer}: the link is down, or the peer is silent"
            ),
            End::Terminated(ending) => match (ending.fault, ending.message.cause()) {
                (Some(Fault::Refused(violation)), _) => return qp.explain_refusal(violation, peer),
                (Some(Fault::TooManyRequests), _) => {
                    return qp.explain_refusal(Violation::TooManyReads, peer)
                }
                (Some(Fault::Unsupported), _) => return,
                (Some(Fault::Crc), _) => format!("refused a frame from {peer}: its CRC is wrong"),
                (Some(fault), _) => {
                    format!("refused a frame from {peer}: it breaks the protocol ({fault:?})")
                }
                (None, _) if ending.culprit.is_some() => return,
                (None, cause) => {
                    let why = match cause {
                        Cause::Access => "it has refused a key, a range or an access",
                        Cause::InvalidRequest => "it has found a request invalid or too long",
                        Cause::NoReceive => "it had no receive",
                        Cause::Local => "it has failed by itself",
                        Cause::Other => "it has found a frame malformed",
                    };
                    format!("{peer} has terminated the connection: {why}")
                }
            },
        };
        qp.journal.failure(qp.qp.id(), text);
    }

    pub(super) fn explain_refusal(&self, qp: &mut QpView<'_>, status: Status) {
        let why = match status {
            Status::CONN_REFUSED => "nothing listens there, or its backlog is full".into(),
            Status::CONN_REJECTED => "the listener has rejected it".into(),
            Status::CONN_TIMEDOUT => "there was no answer in time".into(),
            Status::NET_UNREACHABLE => {
                "there is no route, or the model's --net does not allow it".into()
            }
            other => format!("it has failed with {other:?}"),
        };
        let peer = self
            .ends
            .map_or(self.peer(), |ends| ends.remote.to_string());
        (qp.journal).note(
            Some(qp.qp.id()),
            format_args!("could not connect to {peer}: {why}"),
        );
    }
}
