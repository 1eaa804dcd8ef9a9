// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rounds of mixed requests in both directions, with every byte and completion checked.

use super::{pattern, Connection, Outcome, Side};
use crate::{
    verbs::{sys::*, *},
    wait::until,
};
use fastrand::Rng;
use std::{cell::Cell, time::Duration};

/// The most requests that a side makes in a round.
const STEPS: usize = 12;
/// The most bytes in one.
const SLOT: usize = 96 << 10;

// A side's memory: constant data, a counter, and a slot for each step of its own and of its peer.
const SOURCE: usize = 2 * SLOT;
const COUNTER: usize = SOURCE;
const OWN: usize = COUNTER + PAGE;
const PEERS: usize = OWN + STEPS * SLOT;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Send,
    SendImm,
    Write,
    WriteImm,
    Read,
    FetchAdd,
}

/// One request. Both sides derive it from the seed.
struct Step {
    kind: Kind,
    /// Where its data lies in the source.
    from: usize,
    length: usize,
    /// Where its list is cut in two.
    cut: usize,
    inline: bool,
    signalled: bool,
}

impl Step {
    fn draw(random: &mut Rng) -> Self {
        use Kind::*;
        let kind = [Send, SendImm, Write, WriteImm, Read, FetchAdd][random.usize(..6)];
        let length = match kind {
            FetchAdd => 8,
            _ => random.usize(..=SLOT) >> random.u32(..16),
        };
        Self {
            kind,
            from: random.usize(..SLOT),
            length,
            cut: random.usize(..=length),
            inline: random.bool() && length <= 64 && !matches!(kind, Read | FetchAdd),
            signalled: random.u8(..4) > 0,
        }
    }

    /// A side's steps. The last is a SEND, whose arrival shows that the writes have been placed.
    fn plan(random: &mut Rng) -> Vec<Self> {
        let mut steps: Vec<_> = (1..random.usize(1..=STEPS))
            .map(|_| Self::draw(random))
            .collect();
        steps.push(Self {
            kind: Kind::Send,
            signalled: true,
            inline: false,
            ..Self::draw(random)
        });
        steps
    }

    fn op(&self, peer: Remote, slot: usize) -> Op {
        let (target, tag) = (
            peer.at(PEERS + slot * SLOT),
            (self.from as u32).to_be_bytes(),
        );
        match self.kind {
            Kind::Send => Op::Send,
            Kind::SendImm => Op::SendImm(tag),
            Kind::Write => Op::Write(target),
            Kind::WriteImm => Op::WriteImm(target, tag),
            Kind::Read => Op::Read(peer.at(self.from)),
            Kind::FetchAdd => Op::FetchAdd(peer.at(COUNTER), self.from as u64),
        }
    }

    fn list(&self, memory: &Region, at: usize) -> [Sge; 2] {
        [
            memory.sge(at, self.cut),
            memory.sge(at + self.cut, self.length - self.cut),
        ]
    }

    fn request(&self, c: &Connection, slot: usize) -> Request {
        let own = OWN + slot * SLOT;
        let op = self.op(c.remote, slot);
        let request = match self.kind {
            Kind::FetchAdd => Request::new(op, &[c.memory.sge(own, 8)]),
            Kind::Read => Request::new(op, &self.list(&c.memory, own)),
            _ => Request::new(op, &self.list(&c.memory, self.from)),
        };
        let request = request.with(if self.inline { IBV_SEND_INLINE } else { 0 });
        if self.signalled {
            request
        } else {
            request.unsignalled()
        }
    }
}

/// The traffic of one connection.
pub struct Traffic<'a> {
    side: &'a Side,
    pub connection: Connection<'a>,
    source: Vec<u8>,
    /// What the peer's counter holds.
    counter: Cell<u64>,
    device_failed: Cell<bool>,
    /// Whether the round has succeeded on the other side, if that has been heard early.
    peer_succeeded: Cell<Option<bool>>,
}

impl<'a> Traffic<'a> {
    /// The bytes of memory that the connection needs.
    pub const MEMORY: usize = PEERS + STEPS * SLOT;

    pub fn new(side: &'a Side, connection: Connection<'a>, seed: usize) -> Self {
        let source = pattern(seed, SOURCE);
        connection.memory.write(0, &source);
        connection.memory.write(COUNTER, &[0; 8]);
        side.sync();
        Self {
            side,
            connection,
            source,
            counter: Cell::new(0),
            device_failed: Cell::new(false),
            peer_succeeded: Cell::new(None),
        }
    }

    /// Whether this side has had IBV_EVENT_DEVICE_FATAL.
    pub fn device_failed(&self) -> bool {
        while let Some(event) = (!self.device_failed.get())
            .then(|| Device::get().event(Duration::ZERO))
            .flatten()
        {
            self.device_failed.set(event.kind == IBV_EVENT_DEVICE_FATAL);
        }
        self.device_failed.get()
    }

    /// The next completion, unless the device has failed.
    #[track_caller]
    fn next(&self, cq: &Cq) -> Option<Wc> {
        until("a completion", || match cq.poll(1).pop() {
            None => {
                self.follow_failed_peer();
                self.device_failed().then_some(None)
            }
            wc => Some(wc),
        })
    }

    /// On RoCE nothing tells a QP that its peer has failed, and its receives would wait for ever.
    fn follow_failed_peer(&self) {
        if Device::is_roce() && self.peer_succeeded.get().is_none() && self.side.has_message() {
            let succeeded = self.side.recv() == [1];
            self.peer_succeeded.set(Some(succeeded));
            if !succeeded {
                // This fails if the device has gone, which flushes too.
                let _ = self.connection.qp.move_to(IBV_QPS_ERR);
            }
        }
    }

    fn data(&self, step: &Step) -> &[u8] {
        &self.source[step.from..][..step.length]
    }

    /// Runs a round, and says whether all of it succeeded on both sides.
    pub fn round(&self, random: &mut Rng) -> Outcome<bool> {
        let c = &self.connection;
        let mut plans = [Step::plan(random), Step::plan(random)];
        plans.rotate_left(self.side.active.into());
        let [own, peers] = plans;

        let requests: Vec<_> = own
            .iter()
            .enumerate()
            .map(|(slot, step)| step.request(c, slot))
            .collect();
        c.qp.post(&requests)?;
        let receives: Vec<_> = (peers.iter().enumerate())
            .filter(|(_, step)| matches!(step.kind, Kind::Send | Kind::SendImm | Kind::WriteImm))
            .map(|(slot, step)| (slot, c.receive(&step.list(&c.memory, PEERS + slot * SLOT))))
            .collect();

        let sent = self.check_requests(&own, &requests) == Some(true);
        let received = self.check_receives(&peers, &receives) == Some(true);
        let good = sent && received;
        self.side.send([good.into()]);
        let early = self.peer_succeeded.take();
        Ok(early.unwrap_or_else(|| self.side.recv() == [1]) && good)
    }

    /// Requests complete once and in order, and after one has failed, all the others do.
    fn check_requests(&self, steps: &[Step], requests: &[Request]) -> Option<bool> {
        let c = &self.connection;
        let (mut good, mut waiting) = (true, None);
        for (slot, (step, request)) in steps.iter().zip(requests).enumerate() {
            let wc = waiting.take().or_else(|| self.next(&c.send_cq))?;
            if good && !step.signalled && wc.id != request.id {
                waiting = Some(wc);
            } else {
                assert_eq!(wc, c.send_wc(request, wc.status));
                let succeeded = wc.status == IBV_WC_SUCCESS;
                assert!(!succeeded || (good && step.signalled), "{wc:?}");
                good = succeeded;
            }
            let own = OWN + slot * SLOT;
            match step.kind {
                Kind::Read if good => c.memory.assert_holds(own, self.data(step)),
                Kind::FetchAdd if good => {
                    let old = self.counter.replace(self.counter.get() + step.from as u64);
                    c.memory.assert_holds(own, &old.to_ne_bytes());
                }
                _ => {}
            }
        }
        Some(good)
    }

    /// A message that has arrived has its data, and so has every write before it.
    fn check_receives(&self, steps: &[Step], receives: &[(usize, Receive)]) -> Option<bool> {
        let c = &self.connection;
        let (mut good, mut checked) = (true, 0);
        for (slot, receive) in receives {
            let (wc, step) = (self.next(&c.recv_cq)?, &steps[*slot]);
            good &= wc.status == IBV_WC_SUCCESS;
            if !good {
                assert_ne!(wc.status, IBV_WC_SUCCESS);
                assert_eq!((wc.id, wc.byte_len), (receive.id, 0));
                continue;
            }
            assert_eq!(
                wc,
                c.recv_wc_for(receive, &step.op(c.remote, *slot), step.length)
            );
            for (slot, step) in steps.iter().enumerate().take(slot + 1).skip(checked) {
                if !matches!(step.kind, Kind::Read | Kind::FetchAdd) {
                    c.memory.assert_holds(PEERS + slot * SLOT, self.data(step));
                }
            }
            checked = slot + 1;
        }
        Some(good)
    }
}
