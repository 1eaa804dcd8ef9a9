// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two ways to connect: through rdma_cm, and by naming the peer's GID and QP number.

use super::{Endpoint, Link, Outcome, Pairing, Setup, Side, FAILING};
use crate::{
    verbs::{sys::*, *},
    wait::until,
};
use std::{net::IpAddr, ops::Deref, time::Duration};

/// An endpoint that knows its peer.
///
/// Dropping it waits for the other side to do the same, and asserts that no completion is left.
pub struct Connection<'a> {
    end: Endpoint,
    id: Option<Id>,
    /// The start of the peer's memory.
    pub remote: Remote,
    side: &'a Side,
    checked: bool,
}

impl Side {
    /// Passive side: listens on a free port, and tells the active side which.
    pub fn listen(&self, address: IpAddr) -> Outcome<Id> {
        let listener = Id::listening((address, 0).into())?;
        self.send([listener.local().port().into()]);
        Ok(listener)
    }

    /// Active side: resolves the address and route of the passive side's listener.
    pub fn resolve(&self, ipv6: bool) -> Outcome<Id> {
        let [port] = self.recv();
        let address = self.passive_address(ipv6)?;
        Ok(Id::towards((address, port as u16).into())?)
    }

    /// An id that is ready for the active side to connect, or for the passive side to accept.
    pub fn pending_id(&self, ipv6: bool) -> Outcome<Id> {
        if self.active {
            return self.resolve(ipv6);
        }
        let listener = self.listen(self.passive_address(ipv6)?)?;
        Ok(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id)
    }

    /// Connects through rdma_cm.
    pub fn connect(&self, setup: &Setup) -> Outcome<Connection<'_>> {
        let id = self.pending_id(setup.ipv6)?;
        Ok(self.establish(id, setup, &setup.conn_param())?.0)
    }

    /// Connects or accepts `id`, and returns the event that says so too.
    pub fn establish(
        &self,
        id: Id,
        setup: &Setup,
        param: &ConnParam,
    ) -> Outcome<(Connection<'_>, CmEvent)> {
        let end = Endpoint::new(setup, Some(&id))?;
        self.establish_with(id, end, param)
    }

    /// The same, for an id that has its endpoint already.
    pub fn establish_with(
        &self,
        id: Id,
        end: Endpoint,
        param: &ConnParam,
    ) -> Outcome<(Connection<'_>, CmEvent)> {
        if self.active {
            id.connect(param)?;
        } else {
            id.accept(param)?;
        }
        let event = id.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!(event.status, 0);
        if Device::is_roce() {
            // With rdma_cm's own value, each late receive would cost 655 ms.
            end.qp.set_rnr_timer(12)?;
        }
        Ok((self.exchange_keys(end, Some(id)), event))
    }

    /// Makes a QP in INIT, and learns what pairs it with the other side's.
    pub fn exchange_qp_info(&self, setup: &Setup) -> Outcome<(Connection<'_>, Pairing)> {
        let connection = self.exchange_keys(Endpoint::new(setup, None)?, None);
        connection.qp.initialise()?;
        let (gid, qp) = self.swap_names(&connection.qp, setup.ipv6)?;
        Ok((connection, Pairing::new(gid, qp)))
    }

    /// Connects without rdma_cm, and gives the peer `rights` besides the usual ones.
    pub fn pair(&self, setup: &Setup, rights: u32) -> Outcome<Connection<'_>> {
        let (connection, mut pairing) = self.exchange_qp_info(setup)?;
        pairing.rights |= rights;
        connection.qp.pair(pairing)?;
        self.sync();
        Ok(connection)
    }

    /// Gives the other side this side's GID and QP number in return for its own.
    pub fn swap_names(&self, qp: &Qp, ipv6: bool) -> Result<(Gid, u32)> {
        let gid = u128::from_be_bytes(Device::get().gid(ipv6)?);
        let [high, low, qp] = self.swap([(gid >> 64) as u64, gid as u64, qp.number.into()]);
        let gid = (u128::from(high) << 64) | u128::from(low);
        Ok((gid.to_be_bytes(), qp as u32))
    }

    fn exchange_keys(&self, end: Endpoint, id: Option<Id>) -> Connection<'_> {
        self.send_remote(end.memory.remote(0));
        Connection {
            end,
            id,
            remote: self.recv_remote(),
            side: self,
            checked: true,
        }
    }
}

impl Connection<'_> {
    pub fn id(&self) -> &Id {
        self.id.as_ref().expect("the connection is rdma_cm's")
    }

    /// Waits until the peer has placed all that was sent. On TCP that takes a READ.
    #[track_caller]
    pub fn settle(&self) {
        if self.side.link == Link::Tcp {
            self.run(Op::Read(self.remote), &[]);
        }
    }

    /// Sees `request` meet a fault at the peer.
    ///
    /// This is where the links differ: on TCP a SEND or WRITE may have succeeded already, unless
    /// the QPs are paired, as those wait for placement.
    #[track_caller]
    pub fn peer_refuses(&self, request: &Request, status: ibv_wc_status) {
        let wc = self.send_cq.wait();
        let unanswered = matches!(wc.opcode, IBV_WC_SEND | IBV_WC_RDMA_WRITE);
        let plain_tcp = self.side.link == Link::Tcp && self.id.is_some();
        let early = plain_tcp && unanswered && wc.status == IBV_WC_SUCCESS;
        let status = if early { IBV_WC_SUCCESS } else { status };
        assert_eq!(wc, self.send_wc(request, status));
    }

    /// Sees the connection end, and leave the QP in the error state.
    #[track_caller]
    pub fn ends(&self) {
        let told = Device::is_roce() && self.disconnect_in_turn();
        if !told {
            self.id().expect(RDMA_CM_EVENT_DISCONNECTED);
        }
        assert_eq!(self.qp.state(), IBV_QPS_ERR);
    }

    /// On RoCE a failed QP does not end its connection, nor does the peer's disconnect fail a QP.
    /// This answers either with a disconnect, as programs do, and says whether it was the latter.
    #[track_caller]
    fn disconnect_in_turn(&self) -> bool {
        let event = until("a failure or a disconnect", || {
            let event = self.id().event(Duration::ZERO);
            (event.is_some() || self.qp.state() == IBV_QPS_ERR).then_some(event)
        });
        self.id().disconnect().expect("disconnecting");
        event
            .inspect(|event| assert_eq!(event.kind, RDMA_CM_EVENT_DISCONNECTED))
            .is_some()
    }

    /// Both sides: sends a message each way, to show that the connection works.
    #[track_caller]
    pub fn ping_pong(&self) {
        let message = |active| if active { b"ping" } else { b"pong" };
        let receive = self.receive(&[self.memory.sge(0, 8)]);
        self.side.sync();
        self.run(Op::Send, &[self.memory.put(8, message(self.side.active))]);
        self.receives(&receive, 4);
        self.memory.assert_holds(0, message(!self.side.active));
        self.side.sync();
        self.memory.wipe();
    }

    /// Destroys the connection at once, whatever the other side does and whatever is left.
    pub fn abandon(mut self) {
        self.checked = false;
    }
}

impl Deref for Connection<'_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.end
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if self.checked && !FAILING.get() {
            self.side.sync();
            self.assert_no_completion();
            self.side.sync();
        }
    }
}
