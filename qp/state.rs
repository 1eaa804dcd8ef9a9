// SPDX-License-Identifier: GPL-2.0

//! A QP's state, as the consumer sets and sees it.
//!
//! Under the connection manager, INIT and RTR change nothing and the adapter itself goes to RTS.
//! A consumer that names its peer on the way to RTR, as on InfiniBand, gets a *paired* QP instead.

use super::{connection::Link, Control, ALL_RIGHTS};
use crate::{
    sys::rdma::{Access, Attributes, Details, Path, State},
    wr::{
        address::Address,
        cmd::{QpModify, QpPair, QpQuery, QpQueryReply, KEEP},
        codes::{QpFlags, QpState},
        limits::MAX_READ_DEPTH,
        Be32,
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

fn rights(access: Access) -> QpFlags {
    QpFlags::RDMA_READ
        | QpFlags::MW_BIND
        | QpFlags::RDMA_WRITE.when(access.has(Access::REMOTE_WRITE))
        | QpFlags::RDMA_READ_RESPONSE.when(access.has(Access::REMOTE_READ))
        | QpFlags::ATOMIC.when(access.has(Access::REMOTE_ATOMIC))
}

fn address(gid: [u8; 16]) -> Address {
    Ipv6Addr::from(gid).to_canonical().into()
}

impl Control {
    fn unchanged(&self) -> QpModify {
        QpModify::unchanged(self.object.adapter().rnic(), self.object.handle())
    }

    /// The one transition function.
    pub(super) fn modify(&mut self, change: &Attributes, has_srq: bool) -> Result {
        if [change.ird, change.ord]
            .into_iter()
            .flatten()
            .any(|depth| u32::from(depth) > MAX_READ_DEPTH)
        {
            return Err(EINVAL);
        }
        let mut next = self.attributes;
        next.update(change);
        let from = self.attributes.state.unwrap_or(State::Reset);
        let names_peer = change.path.is_some() || change.peer.is_some();

        use State::*;
        match (&self.link, from, change.state) {
            (_, _, Some(Reset)) => {
                self.reset(has_srq);
                return Ok(());
            }
            (_, _, Some(Error)) => self.end(QpState::ERROR),
            (Link::Paired, _, Some(Drain | SendError)) => return Err(EOPNOTSUPP),
            (_, _, Some(Drain)) => self.end(QpState::CLOSING),
            (Link::Established(_), _, Some(SendError)) => self.end(QpState::TERMINATE),

            (Link::None, Init, Some(ReadyToReceive)) if names_peer => self.pair(&next)?,
            _ if names_peer => return Err(EINVAL),
            (Link::Paired, _, None | Some(ReadyToSend)) => self.tune(change)?,
            (Link::Established(_), _, None | Some(ReadyToSend)) => self.tune(change)?,

            (Link::None, Reset | Init | ReadyToReceive, Some(Init)) => {}
            (Link::None, Init | ReadyToReceive, Some(ReadyToReceive)) => {}
            (_, _, None) => {}
            _ => return Err(EINVAL),
        }
        self.attributes = next;
        Ok(())
    }

    /// Gives the adapter the settings that a connected QP can change.
    fn tune(&self, settings: &Attributes) -> Result {
        let field = |value: Option<u8>| value.map_or(KEEP, |value| Be32::new(value.into()));
        let request = QpModify {
            ord: field(settings.ord),
            ird: field(settings.ird),
            flags: settings
                .access
                .map_or(KEEP, |access| rights(access).get().into()),
            timeout: field(settings.timeout),
            retry_count: field(settings.retry_count),
            rnr_retry: field(settings.rnr_retry),
            min_rnr_timer: field(settings.min_rnr_timer),
            ..self.unchanged()
        };
        self.object.adapter().send(&request).map(drop)
    }

    fn pair(&mut self, attributes: &Attributes) -> Result {
        let (Path { local, remote }, peer) = attributes.path.zip(attributes.peer).ok_or(EINVAL)?;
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
        self.link = Link::Paired;
        Ok(())
    }

    /// Closes, terminates or aborts. Consumers wait for the flushes, so this cannot fail.
    fn end(&mut self, next_qp_state: QpState) {
        let adapter = self.object.adapter();
        let request = QpModify {
            next_qp_state,
            ..self.unchanged()
        };
        // The peer may have ended the connection first, and then there is nothing to terminate.
        let reply = adapter.send(&request).ok().or_else(|| {
            adapter.insist(&QpModify {
                next_qp_state: QpState::ERROR,
                ..request
            })
        });
        if reply.is_none_or(|reply| reply.qp_state == QpState::ERROR) {
            self.link = Link::None;
        }
    }

    fn reset(&mut self, has_srq: bool) {
        self.object.adapter().insist(&QpModify {
            next_qp_state: QpState::IDLE,
            flags: ALL_RIGHTS.get().into(),
            ..self.unchanged()
        });
        self.attachments
            .iter()
            .flatten()
            .for_each(|attachment| attachment.purge());
        self.link = Link::None;
        self.attributes = Attributes {
            state: Some(State::Reset),
            ..Default::default()
        };
        self.resets = self.resets.wrapping_add(1);
        self.takes_shared_receives = has_srq;
    }

    fn ask(&self) -> Result<QpQueryReply> {
        let adapter = self.object.adapter();
        adapter.send(&QpQuery {
            rnic_handle: adapter.rnic(),
            qp_handle: self.object.handle(),
            ..Default::default()
        })
    }

    pub(super) fn query(&self) -> Result<Attributes> {
        let mut attributes = self.attributes;
        let reply = match self.ask() {
            Err(_) if self.object.adapter().is_halted() => {
                return Ok(Attributes {
                    state: Some(State::Error),
                    ..attributes
                })
            }
            reply => reply?,
        };
        attributes.state = match (QpState::new(reply.qp_state.get().into()), &self.link) {
            (QpState::IDLE, _) | (QpState::CONNECTING | QpState::RTS, Link::Paired) => {
                attributes.state
            }
            (QpState::CONNECTING, _) => Some(State::ReadyToReceive),
            (QpState::RTS, _) => Some(State::ReadyToSend),
            (QpState::CLOSING, _) => Some(State::Drain),
            (QpState::TERMINATE, _) => Some(State::SendError),
            _ => Some(State::Error),
        };
        if matches!(self.link, Link::Established(_)) {
            attributes.ird = reply.ird.get().try_into().ok();
            attributes.ord = reply.ord.get().try_into().ok();
        }
        Ok(attributes)
    }

    pub(super) fn describe(&self, details: &mut Details) -> Result {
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
