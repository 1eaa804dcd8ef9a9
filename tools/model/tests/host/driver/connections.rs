// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Addresses, listeners and connections.

use super::*;
use std::net::{IpAddr, SocketAddr};

/// The adapter's address, from a range for documentation. No socket is ever opened for it.
pub const IP: &str = "192.0.2.1";
/// The `user_context` of every listener.
pub const LISTENER_CONTEXT: u64 = 0x1157_0000_0000_0001;

pub fn address(ip: &str, port: u16) -> Address {
    SocketAddr::new(ip.parse::<IpAddr>().unwrap(), port).into()
}

pub fn private(data: &[u8]) -> PrivateData {
    PrivateData::new(data).unwrap()
}

impl Host {
    pub fn setting(&self, option: SetOption, ip: &str, length: u32) -> RnicSetConfig {
        request!(
            self,
            RnicSetConfig,
            header.flags = HeaderFlags::EXTENDED,
            option = option,
            extension.address = address(ip, 0),
            extension.length = length,
        )
    }

    pub fn configure(&mut self, option: SetOption, ip: &str, length: u32) -> Result<(), Status> {
        self.call(self.setting(option, ip, length)).map(drop)
    }

    pub fn listening(&self, local: Address) -> EpListenCreate {
        request!(
            self,
            EpListenCreate,
            user_context = LISTENER_CONTEXT,
            backlog = 8,
            local = local
        )
    }

    /// Returns the listener's handle and its port.
    pub fn listen(&mut self, ip: &str, port: u16) -> (u32, u16) {
        let reply = self.call(self.listening(address(ip, port))).unwrap();
        (reply.ep_handle.get(), reply.local_port.get())
    }

    /// The request to connect a QP with the read depths that it was created with.
    pub fn connecting(&mut self, qp: Qp, remote: Address) -> QpConnect {
        let created = self.rings_of(qp).created;
        request!(
            self,
            QpConnect,
            header.flags = HeaderFlags::EXTENDED,
            qp_handle = qp.handle,
            extension.connection.remote = remote,
            extension.connection.ird = created.ird,
            extension.connection.ord = created.ord,
        )
    }

    pub fn dial(&mut self, qp: Qp, ip: &str, port: u16) {
        let request = self.connecting(qp, address(ip, port));
        self.call(request).unwrap();
    }

    #[track_caller]
    fn expect_event<T: Plain>(&mut self, id: EventId) -> T {
        let event: T = self.event().expect("no event");
        assert_eq!(
            EventId::new(Header::read_from_prefix(event.as_bytes()).unwrap().0.id),
            id
        );
        event
    }

    #[track_caller]
    pub fn connection_request(&mut self) -> ConnectionRequest {
        self.expect_event(EventId::CONNECTION_REQUEST)
    }

    #[track_caller]
    pub fn connect_results(&mut self) -> ConnectResults {
        self.expect_event(EventId::ACTIVE_CONNECT_RESULTS)
    }

    pub fn accepting(&self, qp: Qp, request: &ConnectionRequest) -> CrAccept {
        request!(
            self,
            CrAccept,
            qp_handle = qp.handle,
            ep_handle = request.cr_handle
        )
    }

    /// Gives the next request to `qp`, and returns it once the other side has connected.
    #[track_caller]
    pub fn accept(&mut self, qp: Qp) -> ConnectionRequest {
        let request = self.connection_request();
        self.call(self.accepting(qp, &request)).unwrap();
        assert_eq!(self.connect_results().event.header.result, Status::OK);
        request
    }

    /// Connects two QPs over the local link, as rdma_cm would.
    pub fn connect(&mut self, active: Qp, passive: Qp) {
        if self.is_roce() {
            self.activate(active, attributes_for(IP, passive.handle));
            return self.activate(passive, attributes_for(IP, active.handle));
        }
        let (listener, port) = self.listen(IP, 0);
        self.dial(active, IP, port);
        self.accept(passive);
        verb!(self, EpListenDestroy, ep_handle = listener).unwrap();
    }

    /// Two connected QPs, each as `change` leaves it.
    pub fn connected_with(&mut self, change: impl Fn(QpCreate) -> QpCreate) -> (Qp, Qp) {
        let (a, b) = (self.qp_with(&change), self.qp_with(&change));
        self.connect(a, b);
        (a, b)
    }

    pub fn connected(&mut self) -> (Qp, Qp) {
        self.connected_with(|request| request)
    }

    /// Two connected QPs of kernel consumers.
    pub fn privileged(&mut self) -> (Qp, Qp) {
        self.connected_with(|request| with!(request, flags = KERNEL))
    }

    /// Names another QP of this adapter as the peer.
    pub fn pair(&mut self, qp: Qp, peer: Qp) {
        verb!(self, QpPair, qp_handle = qp.handle, remote_qp = peer.handle).unwrap();
    }
}
