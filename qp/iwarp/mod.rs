// SPDX-License-Identifier: GPL-2.0

//! An iWARP QP's state, as the consumer sets and sees it.
//!
//! Under the connection manager, INIT and RTR change nothing and the adapter itself goes to RTS.
//! A consumer that names its peer on the way to RTR, as on InfiniBand, gets a *paired* QP instead.

mod connection;

pub(crate) use self::connection::terms;

use self::connection::Phase;
use super::{peer_rights, Protocol, OWN_RIGHTS};
use crate::{
    sys::rdma::{Access, Attributes, Details, Path, State},
    wr::{
        address::Address,
        cmd::{QpModify, QpPair, QpQuery, QpQueryReply, KEEP},
        codes::{QpFlags, QpState},
        event::Event,
        limits::MAX_READ_DEPTH,
        Be32,
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

type Qp = super::Qp<Iwarp>;
type Control = super::Control<Iwarp>;

/// The rights of a QP until its consumer narrows them.
const ALL_RIGHTS: QpFlags = OWN_RIGHTS
    .union(QpFlags::RDMA_WRITE)
    .union(QpFlags::RDMA_READ_RESPONSE)
    .union(QpFlags::ATOMIC);

pub(crate) struct Settings {
    /// The access flags are the consumer's own choice, and not the connection manager's.
    access_is_chosen: bool,
    /// What the adapter enforces.
    rights: QpFlags,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            access_is_chosen: false,
            rights: ALL_RIGHTS,
        }
    }
}

pub(crate) enum Iwarp {}

impl Protocol for Iwarp {
    type Settings = Settings;
    type Connection = connection::State;

    const FIRST_STATE: State = State::Init;
    const FIRST_RIGHTS: QpFlags = ALL_RIGHTS;
    const FIRST_READ_DEPTH: u32 = MAX_READ_DEPTH;
    const RECEIVES_WHEN_IDLE: bool = true;

    fn modify(qp: &Qp, control: &mut Control, change: &Attributes) -> Result {
        qp.transition(control, change)
    }

    fn query(qp: &Qp) -> Result<Attributes> {
        qp.attributes()
    }

    fn describe(qp: &Qp, details: &mut Details) -> Result {
        qp.add_details(details)
    }

    fn event(qp: &Qp, connection: &mut Self::Connection, event: &Event, bytes: &[u8]) {
        connection.event(qp, event, bytes);
    }

    fn close(connection: &mut Self::Connection) {
        connection.close();
    }
}

fn rights(access: Access) -> QpFlags {
    OWN_RIGHTS | peer_rights(access)
}

fn address(gid: [u8; 16]) -> Address {
    Ipv6Addr::from(gid).to_canonical().into()
}

/// Whether `change` sets the access flags as rdma_cm does for every QP: to none at first, and later
/// to reads and writes. An active QP keeps none, and yet its program expects the peer to reach it.
fn is_managers_access(change: &Attributes) -> bool {
    let usual = [
        Access::default(),
        Access::REMOTE_READ.union(Access::REMOTE_WRITE),
    ];
    change.state.is_some() && change.access.is_some_and(|access| usual.contains(&access))
}

impl Qp {
    fn transition(&self, control: &mut Control, change: &Attributes) -> Result {
        if change.qkey.is_some() || change.migration.is_some() {
            return Err(EOPNOTSUPP);
        }
        if [change.responder_resources, change.initiator_depth]
            .into_iter()
            .flatten()
            .any(|depth| u32::from(depth) > MAX_READ_DEPTH)
        {
            return Err(EINVAL);
        }
        let mut next = control.attributes;
        next.update(change);
        let from = control.attributes.state.unwrap_or(State::Reset);
        let names_peer = change.path.is_some() || change.peer.is_some();

        use State::*;
        match (self.phase(), from, change.state) {
            (_, _, Some(Reset)) => {
                control.reset();
                self.was_reset(control);
                return Ok(());
            }
            (_, _, Some(Error)) => self.end(control, QpState::ERROR),
            (Phase::Paired, _, Some(Drain | SendError)) => return Err(EOPNOTSUPP),
            (_, _, Some(Drain)) => self.end(control, QpState::CLOSING),
            (Phase::Established, _, Some(SendError)) => self.end(control, QpState::TERMINATE),

            (Phase::Unconnected, Init, Some(ReadyToReceive)) if names_peer => {
                self.open(control, |control| control.pair(&next))?
            }
            _ if names_peer => return Err(EINVAL),
            (Phase::Paired | Phase::Established, _, None | Some(ReadyToSend)) => {
                control.tune(change)?
            }
            (Phase::Connecting, _, None) => change
                .access
                .map_or(Ok(()), |access| control.enforce(access))?,

            (Phase::Unconnected, Reset | Init | ReadyToReceive, Some(Init)) => {}
            (Phase::Unconnected, Init | ReadyToReceive, Some(ReadyToReceive)) => {}
            (Phase::Unconnected, _, None) => {}
            _ => return Err(EINVAL),
        }
        control.attributes = next;
        if change.access.is_some() {
            control.settings.access_is_chosen = !is_managers_access(change);
        }
        Ok(())
    }

    /// Closes, terminates or aborts. Consumers wait for the flushes, so this cannot fail.
    fn end(&self, control: &Control, next_qp_state: QpState) {
        let request = QpModify {
            next_qp_state,
            ..control.unchanged()
        };
        // The peer may have ended the connection first, and then there is nothing to terminate.
        let reply = self.adapter.send(&request).ok().or_else(|| {
            self.adapter.send_or_halt(&QpModify {
                next_qp_state: QpState::ERROR,
                ..request
            })
        });
        if reply.is_none_or(|reply| reply.qp_state == QpState::ERROR) {
            self.close();
        }
    }
}

impl Control {
    fn unchanged(&self) -> QpModify {
        QpModify::unchanged(self.object.adapter().rnic(), self.object.handle())
    }

    /// Gives the adapter the settings that a connected QP can change.
    fn tune(&mut self, settings: &Attributes) -> Result {
        let field = |value: Option<u8>| value.map_or(KEEP, |value| Be32::new(value.into()));
        let rights = settings.access.map(rights);
        self.object.adapter().send(&QpModify {
            ord: field(settings.initiator_depth),
            ird: field(settings.responder_resources),
            flags: rights.map_or(KEEP, |rights| rights.get().into()),
            timeout: field(settings.timeout),
            retry_count: field(settings.retry_count),
            rnr_retry: field(settings.rnr_retry),
            min_rnr_timer: field(settings.min_rnr_timer),
            ..self.unchanged()
        })?;
        self.settings.rights = rights.unwrap_or(self.settings.rights);
        Ok(())
    }

    fn enforce(&mut self, access: Access) -> Result {
        if rights(access) == self.settings.rights {
            return Ok(());
        }
        self.tune(&Attributes {
            access: Some(access),
            ..Default::default()
        })
    }

    /// Settles the access flags for a connection that the connection manager makes, so that those
    /// reported are those that hold.
    fn apply_access(&mut self) -> Result {
        let chosen = self
            .attributes
            .access
            .filter(|_| self.settings.access_is_chosen);
        let access = chosen.unwrap_or(Access::REMOTE);
        self.enforce(access)?;
        self.attributes.access = Some(access);
        Ok(())
    }

    fn pair(&mut self, attributes: &Attributes) -> Result<connection::State> {
        let (Path { local, remote, .. }, peer) =
            attributes.path.zip(attributes.peer).ok_or(EINVAL)?;
        self.tune(&Attributes {
            access: Some(attributes.access.unwrap_or_default()),
            ..*attributes
        })?;
        let adapter = self.object.adapter();
        // A port without an address still has a GID, by which its QPs can reach each other.
        let (local, remote) = if local == remote {
            Default::default()
        } else {
            (address(local), address(remote))
        };
        adapter.send(&QpPair {
            rnic_handle: adapter.rnic(),
            qp_handle: self.object.handle(),
            remote_qp: peer.into(),
            local,
            remote,
            ..Default::default()
        })?;
        Ok(connection::State::Paired)
    }

    fn reset(&mut self) {
        self.object.adapter().send_or_halt(&QpModify {
            next_qp_state: QpState::IDLE,
            flags: ALL_RIGHTS.get().into(),
            ..self.unchanged()
        });
        self.settings = Settings::default();
    }
}

impl Qp {
    fn ask(&self) -> Result<QpQueryReply> {
        self.adapter.send(&QpQuery {
            rnic_handle: self.adapter.rnic(),
            qp_handle: self.number.into(),
            ..Default::default()
        })
    }

    fn attributes(&self) -> Result<Attributes> {
        let reply = self.ask();
        // Afterwards, so that a change which the reply shows has been recorded.
        let (mut attributes, phase) =
            self.with_control(|control| Ok((control.attributes, self.phase())))?;
        let reply = match reply {
            Err(_) if self.adapter.is_halted() => {
                return Ok(Attributes {
                    state: Some(State::Error),
                    ..attributes
                })
            }
            reply => reply?,
        };
        attributes.state = match (QpState::new(reply.qp_state.get().into()), phase) {
            (QpState::IDLE, _) | (QpState::CONNECTING | QpState::RTS, Phase::Paired) => {
                attributes.state
            }
            (QpState::CONNECTING, _) => Some(State::ReadyToReceive),
            (QpState::RTS, _) => Some(State::ReadyToSend),
            (QpState::CLOSING, _) => Some(State::Drain),
            (QpState::TERMINATE, _) => Some(State::SendError),
            _ => Some(State::Error),
        };
        if phase == Phase::Established {
            attributes.responder_resources = reply.ird.get().try_into().ok();
            attributes.initiator_depth = reply.ord.get().try_into().ok();
        }
        Ok(attributes)
    }

    fn add_details(&self, details: &mut Details) -> Result {
        let reply = self.ask()?;
        details.text(
            c"adapter-state",
            fmt!("{:?}", QpState::new(reply.qp_state.get().into())),
        )?;
        details.number(c"ird", reply.ird)?;
        details.number(c"ord", reply.ord)?;
        if let Some((local, remote)) = reply
            .extension
            .local
            .get()
            .zip(reply.extension.remote.get())
        {
            details.text(c"local", fmt!("{:?}", local))?;
            details.text(c"remote", fmt!("{:?}", remote))?;
        }
        if reply.terminate_msg_length.get() >= 2 {
            let by_peer =
                QpFlags::new(reply.flags.get().into()).contains(QpFlags::REMOTE_TERMINATION);
            let [cause, code, ..] = reply.data;
            details.text(
                c"terminated-by",
                fmt!("{}", if by_peer { "peer" } else { "self" }),
            )?;
            details.number(c"terminate-layer", cause >> 4)?;
            details.number(c"terminate-type", cause & 0xf)?;
            details.number(c"terminate-code", code)?;
        }
        Ok(())
    }
}
