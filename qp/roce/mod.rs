// SPDX-License-Identifier: GPL-2.0

//! A RoCE QP's state machine, which is InfiniBand's.
//!
//! The driver checks which attributes go with a move, and the adapter makes the move. By itself the
//! adapter only ever takes a QP to ERR or SQE.

mod attributes;
mod multicast;

pub(crate) use self::attributes::{encode_path, encode_state};

use self::multicast::Groups;
use super::{Protocol, OWN_RIGHTS};
use crate::{
    sys::rdma::{Attributes, Details, QpEvent, State},
    wr::{
        cmd::{QpGetAttributes, QpGetAttributesReply, QpSetAttributes},
        codes::{EventId, QpFlags, QpState},
        event::Event,
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

type Qp = super::Qp<Roce>;
type Control = super::Control<Roce>;

pub(crate) enum Roce {}

impl Qp {
    fn ask(&self) -> Result<QpGetAttributesReply> {
        self.adapter.send(&QpGetAttributes {
            rnic_handle: self.adapter.rnic(),
            qp_handle: self.number.into(),
            ..Default::default()
        })
    }
}

impl Protocol for Roce {
    type Settings = Groups;
    /// The connection manager keeps all that there is.
    type Connection = ();

    const FIRST_STATE: State = State::Reset;
    const FIRST_RIGHTS: QpFlags = OWN_RIGHTS;
    const FIRST_READ_DEPTH: u32 = 0;
    const RECEIVES_WHEN_IDLE: bool = false;

    fn modify(qp: &Qp, control: &mut Control, change: &Attributes) -> Result {
        // Consumers wait for what these two moves bring, so no answer of the adapter's may stand in
        // their way. Their rules are the same for any state that it can have entered by itself.
        let ends = matches!(change.state, Some(State::Reset | State::Error));
        let from = match ends {
            true => control.attributes.state.unwrap_or(State::Reset),
            false => attributes::decode_state(qp.ask()?.attributes.state),
        };
        if !change.is_allowed(from, qp.service)
            || change.assumed_state.is_some_and(|state| state != from)
        {
            return Err(EINVAL);
        }
        let request = QpSetAttributes {
            rnic_handle: qp.adapter.rnic(),
            qp_handle: control.object.handle(),
            ..attributes::encode(change, qp.adapter.features())?
        };
        if ends {
            qp.adapter.send_or_halt(&request);
        } else {
            qp.adapter.send(&request)?;
        }
        match change.state {
            Some(State::Reset) => qp.was_reset(control),
            _ => control.attributes.update(change),
        }
        Ok(())
    }

    fn query(qp: &Qp) -> Result<Attributes> {
        let reply = qp.ask();
        // Afterwards, so that a change which the reply shows has been recorded.
        let set = qp.with_control(|control| Ok(control.attributes))?;
        match reply {
            Ok(reply) => Ok(Attributes {
                state: Some(attributes::decode_state(reply.attributes.state)),
                send_psn: Some(reply.attributes.sq_psn.get()),
                receive_psn: Some(reply.attributes.rq_psn.get()),
                draining: reply.draining != 0,
                ..set
            }),
            Err(_) if qp.adapter.is_halted() => Ok(Attributes {
                state: Some(State::Error),
                ..set
            }),
            Err(error) => Err(error),
        }
    }

    fn describe(qp: &Qp, details: &mut Details) -> Result {
        let attributes = qp.ask()?.attributes;
        details.text(c"adapter-state", fmt!("{:?}", attributes.state))?;
        let remote = Ipv6Addr::from(attributes.path.gid);
        if !remote.is_unspecified() {
            details.number(c"ird", attributes.ird)?;
            details.number(c"ord", attributes.ord)?;
            details.number(c"gid-index", attributes.path.gid_index)?;
            details.text(c"remote", fmt!("{:?}", remote.to_canonical()))?;
            details.number(c"path-mtu", attributes.path_mtu)?;
        }
        Ok(())
    }

    fn event(qp: &Qp, (): &mut (), event: &Event, _: &[u8]) {
        qp.handle.raise(match EventId::new(event.header.id) {
            EventId::QP_COMM_ESTABLISHED => QpEvent::Established,
            EventId::QP_SQ_DRAINED => QpEvent::Drained,
            EventId::QP_REQUEST_ERROR => QpEvent::RequestError,
            EventId::QP_ACCESS_ERROR => QpEvent::AccessError,
            _ if event.qp_state == QpState::ERROR => QpEvent::Fatal,
            _ => return,
        });
    }

    fn close((): &mut ()) {}
}
