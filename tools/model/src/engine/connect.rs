// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a QP gets its connection: by connecting, by accepting or by pairing.
//!
//! The calls for verbs do all that the local link needs, and return what is left for TCP to do.

use super::{
    end::Parting,
    endpoints::{Origin, Phase, Step, Undecided},
    link::{Connect, Depths, End, Ends, Greeting, Order, QpId},
    qp::{Change, Link, Pairing, State},
    timers::Timer,
    work::Feed,
    Engine,
};
use crate::timing::REQUEST;
use rnic_wr::{
    address::{Address, PrivateData},
    codes::{EventId, HeaderFlags, Resource},
    event::{ConnectResults, Connection, ConnectionRequest},
    limits::MAX_READ_DEPTH,
    status::Status,
};
use std::net::{IpAddr, SocketAddr};

pub(crate) fn describe(ends: Option<Ends>, depths: Depths) -> Connection {
    Connection {
        local: ends.map_or(Address::default(), |ends| ends.local.into()),
        remote: ends.map_or(Address::default(), |ends| ends.remote.into()),
        ird: depths.ird.into(),
        ord: depths.ord.into(),
    }
}

impl Ends {
    fn reversed(self) -> Self {
        Self {
            local: self.remote,
            remote: self.local,
        }
    }
}

impl Greeting<'_> {
    /// The peer's depths, or the greatest possible if it stated none.
    fn limits(&self) -> Depths {
        let limit = |depth: Option<u32>| depth.map_or(MAX_READ_DEPTH, |d| d.min(MAX_READ_DEPTH));
        Depths {
            ird: limit(self.depths.map(|depths| depths.ird)),
            ord: limit(self.depths.map(|depths| depths.ord)),
        }
    }
}

impl Engine {
    /// QP_CONNECT. The local address may be a wildcard. A failure after the checks is an event.
    pub(crate) fn connect<'a>(
        &mut self,
        id: QpId,
        mut connect: Connect<'a>,
    ) -> Result<Option<Connect<'a>>, Status> {
        let Ends { local, remote } = &mut connect.ends;
        local.set_ip(local.ip().to_canonical());
        remote.set_ip(remote.ip().to_canonical());
        let qp = self.qps.named(id)?;
        if remote.ip().is_unspecified() || remote.ip().is_multicast() {
            return Err(Status::INVALID_ADDRESS);
        }
        qp.change(&self.dma, Change::Connect)?;
        qp.depths = connect.depths;

        let here = self.addresses.owns(remote.ip());
        let source = self.addresses.source(local.ip(), remote.ip());
        local.set_ip(source.unwrap_or(local.ip()));
        if here && local.port() == 0 {
            local.set_port(self.endpoints.free_port());
        }
        qp.ends = Some(connect.ends);
        let link = match source {
            _ if self.faults.link_down => Err(Status::NET_DOWN),
            Ok(_) if here => self.request_here(id, &connect),
            Ok(_) => Ok(Link::Tcp),
            Err(status) => Err(status),
        };
        match link {
            Ok(link) => self.qps.named(id)?.link = link,
            Err(status) => self.refused(id, status, &[]),
        }
        Ok((link == Ok(Link::Tcp)).then_some(connect))
    }

    fn request_here(&mut self, id: QpId, connect: &Connect<'_>) -> Result<Link, Status> {
        let greeting = Greeting {
            ends: connect.ends.reversed(),
            depths: Some(connect.depths),
            private_data: connect.private_data,
        };
        let target = connect.ends.remote;
        (self.endpoints.listener(target.ip(), target.port()))
            .and_then(|listener| self.offer(listener, &greeting, Origin::Local(id)))
            .map(Link::Requesting)
            .ok_or(Status::CONN_REFUSED)
    }

    /// EP_CONNECT.
    pub(crate) fn connect_from<'a>(
        &mut self,
        handle: u32,
        id: QpId,
        remote: SocketAddr,
        private_data: &'a [u8],
    ) -> Result<Option<Connect<'a>>, Status> {
        let endpoint = self.endpoints.get(handle)?;
        let (phase, place) = (endpoint.phase.after(Step::Connect(id))?, endpoint.place);
        let local = place.local;
        let connect = Connect {
            ends: Ends { local, remote },
            depths: self.depths(id),
            tos: place.tos,
            private_data,
        };
        let rest = self.connect(id, connect)?;
        self.endpoints.get(handle)?.phase = phase;
        self.qps.named(id)?.endpoint = handle;
        Ok(rest)
    }

    /// The QP that still has the connection which this endpoint made.
    fn qp_of(&mut self, handle: u32) -> Option<(QpId, Option<Ends>)> {
        let Phase::Connected(id) = self.endpoints.get(handle).ok()?.phase else {
            return None;
        };
        let qp = self.qps.get(id)?;
        (qp.endpoint == handle && qp.state != State::Idle).then_some((id, qp.ends))
    }

    /// EP_SHUTDOWN.
    pub(crate) fn shutdown(&mut self, handle: u32) -> Result<(), Status> {
        let endpoint = self.endpoints.get(handle)?;
        endpoint.phase = endpoint.phase.after(Step::Shutdown)?;
        if let Some((id, _)) = self.qp_of(handle) {
            self.close(id);
        }
        Ok(())
    }

    /// The local and remote address of an endpoint or of an undecided request.
    pub(crate) fn addresses_of(&mut self, handle: u32) -> Result<[Address; 2], Status> {
        let request = self.endpoints.request(handle).map(|request| request.ends);
        if let Some(ends) = request.ok().or_else(|| self.qp_of(handle)?.1) {
            return Ok([ends.local.into(), ends.remote.into()]);
        }
        let local = Some(self.endpoints.get(handle)?.place.local).filter(|own| own.port() != 0);
        Ok([
            local.map(Address::from).unwrap_or_default(),
            Address::default(),
        ])
    }

    /// A link reports that the peer has accepted a QP's connection.
    pub fn connected(&mut self, id: QpId, greeting: &Greeting<'_>) {
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        if qp.change(&self.dma, Change::Establish).is_ok() {
            qp.ends = Some(greeting.ends);
            qp.depths.ord = qp.depths.ord.min(greeting.limits().ird);
            self.report_connect(id, Status::OK, greeting.private_data);
            self.wake(id);
        }
    }

    /// A link reports that a QP's connection could not be made.
    pub fn refused(&mut self, id: QpId, status: Status, private_data: &[u8]) {
        let Some(qp) = self.qps.get_mut(id) else {
            return;
        };
        if qp.pairing.is_some() {
            self.ended(id, End::Broken(EventId::LLP_CONNECTION_LOST));
        } else if qp.change(&self.dma, Change::Refuse).is_ok() {
            qp.endpoint = 0;
            self.detach(id, Parting::Silent);
            self.report_connect(id, status, private_data);
        }
    }

    fn report_connect(&mut self, id: QpId, status: Status, private_data: &[u8]) -> Option<()> {
        let qp = self.qps.get(id)?;
        let connection = describe(qp.ends, qp.depths);
        let mut event = self.qp_event(EventId::ACTIVE_CONNECT_RESULTS, id)?;
        (event.header.result, event.header.flags) = (status, HeaderFlags::EXTENDED);
        let results = ConnectResults {
            event,
            laddr: connection.local.ipv4(),
            raddr: connection.remote.ipv4(),
            lport: connection.local.port,
            rport: connection.remote.port,
            private_data: PrivateData::new(private_data).unwrap_or_default(),
            extension: connection,
        };
        self.raise_long(&event, &results);
        Some(())
    }

    /// A link reports a request for a listener. Returns its handle, or `None` to refuse it.
    pub fn requested(&mut self, listener: u32, greeting: &Greeting<'_>) -> Option<u32> {
        self.offer(listener, greeting, Origin::Tcp)
    }

    fn offer(&mut self, listener: u32, greeting: &Greeting<'_>, origin: Origin) -> Option<u32> {
        let private_data = PrivateData::new(greeting.private_data).filter(|_| !self.congested())?;
        let (ends, depths) = (greeting.ends, greeting.limits());
        let (handle, context) = self.endpoints.add_request(Undecided {
            listener,
            origin,
            ends,
            depths,
        })?;
        self.timers
            .start(Timer::Request(handle), self.now + REQUEST);
        let extension = describe(Some(ends), depths);
        let mut event = self.event(EventId::CONNECTION_REQUEST, Resource::EP, listener, context);
        event.header.flags = HeaderFlags::EXTENDED;
        let request = ConnectionRequest {
            event,
            cr_handle: handle.into(),
            laddr: extension.local.ipv4(),
            raddr: extension.remote.ipv4(),
            lport: extension.local.port,
            rport: extension.remote.port,
            private_data,
            extension,
        };
        self.raise_long(&event, &request);
        Some(handle)
    }

    fn decide(&mut self, handle: u32) -> Result<Undecided, Status> {
        self.timers.cancel(Timer::Request(handle));
        self.endpoints.take_request(handle)
    }

    /// CR_ACCEPT. Says whether the request came by TCP.
    pub(crate) fn accept(
        &mut self,
        handle: u32,
        id: QpId,
        mut depths: Depths,
        private_data: &[u8],
    ) -> Result<bool, Status> {
        self.endpoints.request(handle)?;
        self.qps.named(id)?.change(&self.dma, Change::Accept)?;
        let request = self.decide(handle)?;
        depths.ord = depths.ord.min(request.depths.ird);
        let qp = self.qps.named(id)?;
        (qp.ends, qp.depths) = (Some(request.ends), depths);
        match request.origin {
            Origin::Tcp => qp.link = Link::Tcp,
            Origin::Local(peer) => {
                self.join(id, peer);
                let greeting = Greeting {
                    ends: request.ends.reversed(),
                    depths: Some(depths),
                    private_data,
                };
                self.connected(peer, &greeting);
            }
            Origin::Gone => {
                self.enter_error(id, Some(EventId::LLP_CONNECTION_RESET), Parting::Silent);
            }
        }
        self.wake(id);
        Ok(request.origin == Origin::Tcp)
    }

    /// CR_REJECT, or the like with another status. Says whether the request came by TCP.
    pub(crate) fn reject(
        &mut self,
        handle: u32,
        status: Status,
        private_data: &[u8],
    ) -> Result<bool, Status> {
        let origin = self.decide(handle)?.origin;
        if let Origin::Local(id) = origin {
            self.refused(id, status, private_data);
        }
        Ok(origin == Origin::Tcp)
    }

    pub(super) fn expire(&mut self, handle: u32) {
        if self.reject(handle, Status::CONN_TIMEDOUT, &[]) == Ok(true) {
            self.orders.push_back(Order::Expire(handle));
        }
    }

    /// Puts two QPs, or one with itself, on the local link.
    fn join(&mut self, one: QpId, other: QpId) {
        for (id, peer) in [(one, other), (other, one)] {
            if let Some(qp) = self.qps.get_mut(id) {
                let before = std::mem::replace(&mut qp.link, Link::Local(peer));
                self.local_links += usize::from(before != qp.link);
            }
        }
    }

    /// QP_PAIR. Returns the ends between which TCP is to seek the peer, if it is.
    pub(crate) fn pair(
        &mut self,
        (id, peer): (QpId, QpId),
        local: Option<IpAddr>,
        remote: Option<IpAddr>,
    ) -> Result<Option<Ends>, Status> {
        let qp = self.qps.named(id)?;
        qp.change(&self.dma, Change::Connect)?;
        (qp.link, qp.ends) = (Link::Seeking, None);
        let elsewhere = remote.filter(|ip| Some(*ip) != local && !self.addresses.owns(*ip));
        let mut seek = None;
        if let Some(remote) = elsewhere {
            qp.pairing = Some(Pairing::Elsewhere(peer));
            // A peer that cannot be reached is one that never comes.
            let wanted = local.filter(|ip| self.addresses.owns(*ip));
            let source = (self.addresses).source(wanted.unwrap_or([0; 4].into()), remote);
            if let (Ok(local), false) = (source, self.faults.link_down) {
                seek = Some(Ends {
                    local: (local, 0).into(),
                    remote: (remote, 0).into(),
                });
                (qp.link, qp.ends) = (Link::Tcp, seek);
            }
        } else {
            qp.pairing = Some(Pairing::Here(peer));
            self.meet(id);
        }
        self.wake(id);
        Ok(seek)
    }

    /// Joins a QP that seeks its peer on this adapter, if that one seeks it too.
    pub(super) fn meet(&mut self, id: QpId) {
        let sought = |id| match self.qps.get(id).map(|qp| (qp.link, qp.pairing)) {
            Some((Link::Seeking, Some(Pairing::Here(peer)))) if !self.faults.link_down => {
                Some(peer)
            }
            _ => None,
        };
        if let Some(peer) = sought(id).filter(|peer| sought(*peer) == Some(id)) {
            self.join(id, peer);
            self.paired(id);
            self.paired(peer);
        }
    }

    /// A link reports that a paired QP has met its peer.
    pub fn paired(&mut self, id: QpId) {
        if let Some(qp) = self.qps.get_mut(id).filter(|qp| qp.pairing.is_some()) {
            // One that has met a peer before is in RTS already.
            let _ = qp.change(&self.dma, Change::Establish);
            qp.sq.feed = Feed::Hungry;
            self.timers.cancel(Timer::Retry(id));
            self.wake(id);
        }
    }
}
