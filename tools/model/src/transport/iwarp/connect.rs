// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a QP gets its connection through a listener: by connecting or by accepting.

use super::{
    endpoints::{Origin, Phase, Step, Undecided},
    network::Ends,
    tcp::{Frame, Reply},
    Iwarp, Link,
};
use crate::{
    core::Core,
    qp::{Change, State},
    schedule::Timer,
    timing::REQUEST,
    transport::Parting,
    QpId, Result,
};
use ipnet::IpNet;
use rnic_iwarp::{startup::MAX_IRD, Mode};
use rnic_transport::Depths;
use rnic_wr::{
    address::{Address, PrivateData},
    codes::{EventId, HeaderFlags, Resource},
    event::{ConnectResults, Connection, ConnectionRequest},
    limits::{MAX_PRIVATE_DATA, MAX_READ_DEPTH},
    status::Status,
};
use std::net::SocketAddr;

/// What a backlog of zero stands for.
const BACKLOG: u32 = 256;
const _: () = assert!(MAX_IRD as u32 == MAX_READ_DEPTH);

/// A connection to make. The local address may be a wildcard, and its port 0.
#[derive(Clone, Copy, Debug)]
pub struct Connect<'a> {
    pub ends: Ends,
    pub depths: Depths,
    pub tos: u8,
    pub private_data: &'a [u8],
}

pub fn describe(ends: Option<Ends>, depths: Depths) -> Connection {
    Connection {
        local: ends.map_or(Address::default(), |ends| ends.local.into()),
        remote: ends.map_or(Address::default(), |ends| ends.remote.into()),
        ird: u32::from(depths.ird).into(),
        ord: u32::from(depths.ord).into(),
    }
}

impl Iwarp {
    pub fn bind(&mut self, handle: u32, local: SocketAddr) -> Result {
        let owned = self.addresses.owns(local.ip().to_canonical());
        self.endpoints.bind(handle, local, owned)
    }

    /// Makes a bound endpoint listen, on the host too at each address that the host has.
    pub fn listen(&mut self, handle: u32, backlog: u32) -> Result {
        let endpoint = self.endpoints.get(handle)?;
        let (phase, place) = (endpoint.phase.after(Step::Listen)?, &mut endpoint.place);
        place.backlog = if backlog == 0 { BACKLOG } else { backlog };
        let open = |own: &IpNet| self.tcp.listen(handle, place, own.addr(), false).err();
        let mut failures = self.addresses.own.iter().filter_map(open);
        if let Some(failure) = failures.find(|status| *status != Status::ADDR_NOT_AVAIL) {
            self.tcp.unlisten(|listener, _| listener == handle);
            return Err(failure);
        }
        endpoint.phase = phase;
        Ok(())
    }

    pub fn destroy_endpoint(&mut self, handle: u32) -> Result {
        (self.endpoints.table.objects.remove(&handle)).ok_or(Status::INVALID_EP)?;
        self.tcp.unlisten(|listener, _| listener == handle);
        Ok(())
    }

    /// A failure after the checks is an event.
    pub fn connect(&mut self, core: &mut Core, id: QpId, mut connect: Connect<'_>) -> Result {
        let Ends { local, remote } = &mut connect.ends;
        local.set_ip(local.ip().to_canonical());
        remote.set_ip(remote.ip().to_canonical());
        let mut qp = core.qp(id)?;
        if remote.ip().is_unspecified() || remote.ip().is_multicast() {
            return Err(Status::INVALID_ADDRESS);
        }
        qp.change(Change::Connect)?;
        qp.qp.depths = connect.depths;

        let here = self.addresses.owns(remote.ip());
        let source = self.addresses.source(local.ip(), remote.ip());
        local.set_ip(source.unwrap_or(local.ip()));
        if here && local.port() == 0 {
            local.set_port(self.endpoints.free_port());
        }
        self.connections.of(id).ends = Some(connect.ends);
        let link = match source {
            _ if core.faults.link_down => Err(Status::NET_DOWN),
            Ok(_) if here => self.request_here(core, id, &connect),
            Ok(_) => (self.tcp.connect(id, &connect, true)).and(Ok(Link::Tcp)),
            Err(status) => Err(status),
        };
        match link {
            Ok(link) => self.connections.of(id).link = link,
            Err(status) => self.refused(core, id, status, &[])?,
        }
        Ok(())
    }

    fn request_here(&mut self, core: &mut Core, id: QpId, connect: &Connect<'_>) -> Result<Link> {
        let Ends { local, remote } = connect.ends;
        let listener = self.endpoints.listener(remote);
        let request = Undecided {
            listener: listener.ok_or(Status::CONN_REFUSED)?,
            origin: Origin::Local(id),
            ends: Ends::new(remote, local),
            depths: connect.depths,
        };
        let handle = self.offer(core, request, connect.private_data);
        handle.map(Link::Requesting).ok_or(Status::CONN_REFUSED)
    }

    /// Connects from an endpoint's address, with its options.
    pub fn connect_from(
        &mut self,
        core: &mut Core,
        (handle, id): (u32, QpId),
        remote: SocketAddr,
        data: &[u8],
    ) -> Result {
        let endpoint = self.endpoints.get(handle)?;
        let phase = endpoint.phase.after(Step::Connect(id))?;
        let connect = Connect {
            ends: Ends::new(endpoint.place.local, remote),
            depths: core.qp(id)?.depths,
            tos: endpoint.place.tos,
            private_data: data,
        };
        self.connect(core, id, connect)?;
        self.endpoints.get(handle)?.phase = phase;
        if core.qp(id)?.state != State::Idle {
            self.connections.of(id).endpoint = handle;
        }
        Ok(())
    }

    /// The QP that still has the connection which this endpoint made.
    pub fn qp_of(&mut self, handle: u32) -> Option<QpId> {
        let Phase::Connected(id) = self.endpoints.get(handle).ok()?.phase else {
            return None;
        };
        (self.connections.of(id).endpoint == handle).then_some(id)
    }

    /// Ends an endpoint's listening, or closes its connection in order.
    pub fn shutdown(&mut self, core: &mut Core, handle: u32) -> Result {
        let endpoint = self.endpoints.get(handle)?;
        endpoint.phase = endpoint.phase.after(Step::Shutdown)?;
        self.tcp.unlisten(|listener, _| listener == handle);
        self.qp_of(handle).map_or(Ok(()), |id| self.close(core, id))
    }

    pub(super) fn replied(&mut self, core: &mut Core, id: QpId, reply: Result<Reply>) -> Result {
        let reply = match reply {
            Ok(reply) => reply,
            Err(status) => return self.refused(core, id, status, &[]),
        };
        let Frame { ends, startup, .. } = &reply.frame;
        let (status, data) = match &startup.private_data[..] {
            data if data.len() > MAX_PRIVATE_DATA => (Status::INVALID_PRIVATE_DATA_LENGTH, &[][..]),
            data if startup.reject => (Status::CONN_REJECTED, data),
            _ if reply.fault.is_some() => (Status::CONN_ABORTED, &[][..]),
            data => {
                (self.tcp).open(id, reply.frame.socket, reply.terms, Mode::Standard);
                self.connections.of(id).ends = Some(*ends);
                core.qp(id)?.qp.depths = reply.terms.depths;
                return self.established(core, id, data);
            }
        };
        self.tcp.decline(&reply, status == Status::CONN_ABORTED);
        self.refused(core, id, status, data)
    }

    fn established(&mut self, core: &mut Core, id: QpId, data: &[u8]) -> Result {
        core.qp(id)?.change(Change::Establish)?;
        core.schedule.wake(id);
        self.report(core, id, Status::OK, data)
    }

    pub(super) fn refused(
        &mut self,
        core: &mut Core,
        id: QpId,
        status: Status,
        data: &[u8],
    ) -> Result {
        self.detach(core, id, Parting::Abort)?;
        let mut qp = core.qp(id)?;
        qp.change(Change::Refuse)?;
        self.connections.of(id).explain_refusal(&mut qp, status);
        self.connections.of(id).endpoint = 0;
        self.report(core, id, status, data)
    }

    fn report(&mut self, core: &mut Core, id: QpId, status: Status, data: &[u8]) -> Result {
        let qp = core.qp(id)?;
        let connection = describe(self.connections.of(id).ends, qp.depths);
        let mut event = qp.event(EventId::ACTIVE_CONNECT_RESULTS);
        (event.header.result, event.header.flags) = (status, HeaderFlags::EXTENDED);
        core.queues.events.push(&ConnectResults {
            event,
            laddr: connection.local.ipv4(),
            raddr: connection.remote.ipv4(),
            lport: connection.local.port,
            rport: connection.remote.port,
            private_data: PrivateData::new(data).unwrap_or_default(),
            extension: connection,
        });
        Ok(())
    }

    pub(super) fn requested(&mut self, core: &mut Core, listener: u32, frame: Frame) -> Result {
        let (socket, ends, startup) = (frame.socket, frame.ends, frame.startup);
        let request = Undecided {
            listener,
            origin: Origin::Tcp(socket),
            ends,
            depths: startup.depths(MAX_IRD).unwrap_or(Depths::both(MAX_IRD)),
        };
        if self.offer(core, request, &startup.private_data).is_none() {
            self.tcp.reject(socket, &[]);
        }
        Ok(())
    }

    /// Tells the host of a request, if there is room for it. Returns its handle.
    fn offer(&mut self, core: &mut Core, request: Undecided, data: &[u8]) -> Option<u32> {
        let events = &mut core.queues.events;
        let private_data = PrivateData::new(data).filter(|_| !events.is_congested())?;
        let (handle, context) = self.endpoints.add_request(request)?;
        (core.schedule).start(Timer::Request(handle), core.schedule.now + REQUEST);
        let extension = describe(Some(request.ends), request.depths);
        let id = EventId::CONNECTION_REQUEST;
        let mut event = events.about(id, Resource::EP, request.listener, context);
        event.header.flags = HeaderFlags::EXTENDED;
        events.push(&ConnectionRequest {
            event,
            cr_handle: handle.into(),
            laddr: extension.local.ipv4(),
            raddr: extension.remote.ipv4(),
            lport: extension.local.port,
            rport: extension.remote.port,
            private_data,
            extension,
        });
        Some(handle)
    }

    fn decide(&mut self, core: &mut Core, handle: u32) -> Result<Undecided> {
        core.schedule.cancel(Timer::Request(handle));
        self.endpoints.take_request(handle)
    }

    pub fn accept(
        &mut self,
        core: &mut Core,
        handle: u32,
        id: QpId,
        mut depths: Depths,
        data: &[u8],
    ) -> Result<Depths> {
        depths.ord = depths.ord.min(self.endpoints.request(handle)?.depths.ird);
        let mut qp = core.qp(id)?;
        qp.change(Change::Accept)?;
        qp.qp.depths = depths;
        qp.wake();
        let request = self.decide(core, handle)?;
        self.connections.of(id).ends = Some(request.ends);
        let reply = (depths, data, Mode::Standard);
        let reset = EventId::LLP_CONNECTION_RESET;
        match request.origin {
            Origin::Tcp(socket) if self.tcp.accept(id, socket, reply) => {
                self.connections.of(id).link = Link::Tcp;
            }
            Origin::Local(peer) => {
                self.join(id, peer, false);
                let theirs = &mut core.qp(peer)?.qp.depths;
                theirs.ord = theirs.ord.min(depths.ird);
                self.established(core, peer, data)?;
            }
            _ => core.qp(id)?.enter_error(Some(reset)),
        }
        Ok(depths)
    }

    /// `status` is what a QP of this adapter is told.
    pub fn reject(&mut self, core: &mut Core, handle: u32, status: Status, data: &[u8]) -> Result {
        match self.decide(core, handle)?.origin {
            Origin::Local(id) => {
                self.connections.of(id).link = Link::None;
                self.refused(core, id, status, data)?;
            }
            Origin::Tcp(socket) => self.tcp.reject(socket, data),
            Origin::Gone => {}
        }
        Ok(())
    }

    /// Puts two QPs, or one with itself, on the local link.
    pub(super) fn join(&mut self, one: QpId, other: QpId, paired: bool) {
        (self.loopback).join(one, other, (!paired).then_some(self.tcp.receive_wait));
        self.connections.of(one).link = Link::Local(other);
        self.connections.of(other).link = Link::Local(one);
    }
}
