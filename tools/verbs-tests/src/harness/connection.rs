// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two ways to connect: through rdma_cm, and by naming the peer's GID and QP number.

use super::{Endpoint, Link, Outcome, Setup, Side, FAILING};
use crate::verbs::{sys::*, *};
use std::{net::IpAddr, ops::Deref};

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

/// What `ibv_modify_qp` is told of a peer, and how long to keep trying.
#[derive(Clone, Copy)]
pub struct Pairing {
    pub gid: [u8; 16],
    pub qp: u32,
    /// What the peer may do.
    pub rights: u32,
    pub read_depth: u8,
    pub timeout: u8,
    pub retries: u8,
    /// 7 means for ever.
    pub rnr_retries: u8,
    pub rnr_timer: u8,
}

impl Side {
    /// Passive side: listens on a free port, and tells the active side which.
    pub fn listen(&self, address: IpAddr) -> Outcome<Id> {
        let listener = Id::listening((address, 0).into())?;
        self.tell([listener.local().port().into()]);
        Ok(listener)
    }

    /// Active side: finds the way to the port that the passive side tells.
    pub fn dial(&self, ipv6: bool) -> Outcome<Id> {
        let [port] = self.hear();
        let address = self.passive_address(ipv6)?;
        Ok(Id::towards((address, port as u16).into())?)
    }

    /// Connects through rdma_cm.
    pub fn connect(&self, setup: &Setup) -> Outcome<Connection<'_>> {
        let id = if self.active {
            self.dial(setup.ipv6)?
        } else {
            let listener = self.listen(self.passive_address(setup.ipv6)?)?;
            listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id
        };
        Ok(self.establish(id, setup, &setup.offer())?.0)
    }

    /// Connects or accepts `id`, and returns the event that says so too.
    pub fn establish(
        &self,
        id: Id,
        setup: &Setup,
        offer: &Offer,
    ) -> Outcome<(Connection<'_>, CmEvent)> {
        let end = Endpoint::new(setup, Some(&id))?;
        if self.active {
            id.connect(offer)?;
        } else {
            id.accept(offer)?;
        }
        let event = id.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!(event.status, 0);
        Ok((self.introduce(end, Some(id)), event))
    }

    /// Makes a QP in INIT, and learns what pairs it with the other side's.
    pub fn meet(&self, setup: &Setup) -> Outcome<(Connection<'_>, Pairing)> {
        let connection = self.introduce(Endpoint::new(setup, None)?, None);
        connection.initialise()?;
        let gid = u128::from_be_bytes(Device::get().gid()?);
        let [high, low, qp] =
            self.swap([(gid >> 64) as u64, gid as u64, connection.qp.number.into()]);
        let pairing = Pairing {
            gid: ((u128::from(high) << 64) | u128::from(low)).to_be_bytes(),
            qp: qp as u32,
            rights: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
            read_depth: setup.ord,
            timeout: 20,
            retries: 7,
            rnr_retries: 7,
            rnr_timer: 12,
        };
        Ok((connection, pairing))
    }

    fn introduce(&self, end: Endpoint, id: Option<Id>) -> Connection<'_> {
        self.tell_remote(end.memory.remote(0));
        Connection {
            end,
            id,
            remote: self.hear_remote(),
            side: self,
            checked: true,
        }
    }
}

impl Connection<'_> {
    pub fn id(&self) -> &Id {
        self.id.as_ref().expect("the connection is rdma_cm's")
    }

    /// Moves the QP from INIT to RTR, as a program written for InfiniBand does.
    pub fn pair_to_receive(&self, pairing: Pairing) -> Result {
        let mut attributes = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            qp_access_flags: pairing.rights,
            path_mtu: IBV_MTU_1024,
            dest_qp_num: pairing.qp,
            max_dest_rd_atomic: pairing.read_depth,
            min_rnr_timer: pairing.rnr_timer,
            ..Default::default()
        };
        attributes.ah_attr.is_global = 1;
        attributes.ah_attr.port_num = 1;
        attributes.ah_attr.grh.hop_limit = 1;
        attributes.ah_attr.grh.dgid.raw = pairing.gid;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let limits = IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.qp.modify(IBV_QP_STATE | path | limits, attributes)
    }

    /// Moves the QP from INIT through RTR to RTS.
    pub fn pair(&self, pairing: Pairing) -> Result {
        self.pair_to_receive(pairing)?;
        let attributes = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            timeout: pairing.timeout,
            retry_cnt: pairing.retries,
            rnr_retry: pairing.rnr_retries,
            max_rd_atomic: pairing.read_depth,
            ..Default::default()
        };
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries;
        self.qp.modify(mask, attributes)
    }

    /// Waits until the peer has placed all that was sent. Only TCP needs asking.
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
        assert_eq!(wc, self.ending(request, status));
    }

    /// Sees the connection end, and leave the QP in the error state.
    #[track_caller]
    pub fn ends(&self) {
        self.id().expect(RDMA_CM_EVENT_DISCONNECTED);
        assert_eq!(self.qp.state(), IBV_QPS_ERR);
    }

    /// Both sides: sends a message each way, to show that the connection works.
    #[track_caller]
    pub fn exchange_greetings(&self) {
        let greeting = |active| if active { b"ping" } else { b"pong" };
        let receive = self.receive(&[self.memory.sge(0, 8)]);
        self.side.sync();
        self.run(Op::Send, &[self.memory.put(8, greeting(self.side.active))]);
        self.receives(&receive, 4);
        self.memory.assert_holds(0, greeting(!self.side.active));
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
