// SPDX-License-Identifier: GPL-2.0

//! How the two ends find each other and keep in step.

use crate::{
    check::{Check, Failed},
    rdma::{c, piece, Domain, Id, Op, Qp, Remote, Shape, Work},
};
use core::{cell::Cell, net::IpAddr};
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta},
};

const PORT: u16 = 7410;

/// This end's role, and its way to the other.
pub(crate) struct Ends {
    pub(crate) requester: bool,
    pub(crate) own: IpAddr,
    pub(crate) peer: IpAddr,
    /// The responder has one.
    listener: Option<Id>,
}

impl Ends {
    pub(crate) fn new(requester: bool, own: IpAddr, peer: IpAddr) -> Result<Self> {
        let listener = (!requester)
            .then(|| Id::listen((own, PORT).into()))
            .transpose()?;
        Ok(Self {
            requester,
            own,
            peer,
            listener,
        })
    }

    /// Whether both ends are on one adapter.
    pub(crate) fn local(&self) -> bool {
        self.own == self.peer
    }

    pub(crate) fn link(&self) -> &'static str {
        if self.local() {
            "local"
        } else {
            "wire"
        }
    }

    /// The identifier for the next connection. The responder waits for the request.
    pub(crate) fn next_id(&self) -> Result<Id> {
        match &self.listener {
            Some(listener) => listener.request(),
            None => Id::resolve((self.peer, PORT).into()),
        }
    }

    /// Drops the request that a failed test may have left.
    pub(crate) fn reject_waiting(&self) {
        self.listener.iter().for_each(Id::reject_waiting);
    }
}

/// A kind, then an address and a key.
type Message = [u64; 3];
const LENGTH: u32 = size_of::<Message>() as u32;

/// This end has finished a step.
const STEP: u64 = 1;
/// This end has left the test.
const PASSED: u64 = 2;
const FAILED: u64 = 3;

/// The receives kept posted. An end is at most three messages ahead.
const SLOTS: u64 = 8;

fn offset(slot: u64) -> usize {
    slot as usize * size_of::<Message>()
}

/// A connection of its own, which lasts through all tests.
pub(crate) struct Control<'a> {
    qp: Qp<'a>,
    mailbox: &'a Domain<'a>,
    /// The peer's verdict, once it has left the present test.
    verdict: Cell<Option<bool>>,
}

impl<'a> Control<'a> {
    /// The requester keeps trying for a while, as the responder may start later.
    pub(crate) fn connect(ends: &Ends, mailbox: &'a Domain<'a>) -> Result<Self> {
        for _ in 0..150 {
            let qp = Qp::new(ends.next_id()?, mailbox, &Shape::default())?;
            let control = Self {
                qp,
                mailbox,
                verdict: Cell::new(None),
            };
            (0..SLOTS).try_for_each(|slot| control.offer(slot))?;
            control.qp.id().join(ends.requester, 0)?;
            match control.qp.id().established() {
                Err(ECONNREFUSED) => fsleep(Delta::from_millis(100)),
                result => return result.map(|()| control),
            }
        }
        Err(ECONNREFUSED)
    }

    fn offer(&self, slot: u64) -> Result {
        let receive = (slot, &[piece(offset(slot), LENGTH)][..]);
        self.qp.receive(&[receive]).map_err(|refusal| refusal.error)
    }

    fn send(&self, message: Message) -> Result {
        self.mailbox.write(offset(SLOTS), message.as_bytes())?;
        let list = [piece(offset(SLOTS), LENGTH)];
        self.qp
            .post(&[Work::new(0, Op::Send, &list)])
            .map_err(|refusal| refusal.error)?;
        // Its status does not matter: the peer may hang up as soon as it has the last message.
        self.qp.send_cq().next().map(drop)
    }

    /// The peer's next message if it is a step's. Otherwise notes its verdict.
    fn receive(&self) -> Result<Option<Remote>> {
        // The peer may itself be waiting for something that never comes.
        let mut tries = (0..4).map(|_| self.qp.recv_cq().next());
        let wc = tries
            .find(|result| *result != Err(ETIMEDOUT))
            .ok_or(ETIMEDOUT)??;
        if wc.status != c::IB_WC_SUCCESS || wc.id >= SLOTS {
            return Err(EPIPE);
        }
        let [kind, address, key]: Message = self.mailbox.read(offset(wc.id))?;
        self.offer(wc.id)?;
        if kind != STEP {
            self.verdict.set(Some(kind == PASSED));
        }
        Ok((kind == STEP).then_some(Remote {
            address,
            key: key as u32,
        }))
    }

    /// Waits for the peer to get as far, and trades values. Fails if the peer has left the test.
    #[track_caller]
    pub(crate) fn exchange(&self, ours: Remote) -> Check<Remote> {
        self.send([STEP, ours.address, ours.key.into()])?;
        self.receive()?.ok_or(Failed)
    }

    /// Waits for the peer to leave the test too, and says whether both ends passed.
    pub(crate) fn finish(&self, passed: bool) -> Result<bool> {
        self.send([if passed { PASSED } else { FAILED }, 0, 0])?;
        loop {
            if let Some(verdict) = self.verdict.take() {
                return Ok(passed && verdict);
            }
            self.receive()?;
        }
    }
}
