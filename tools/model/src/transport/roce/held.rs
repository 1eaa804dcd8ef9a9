// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The frames that are on their way through a bad network.

use super::explain::Named;
use crate::{
    control::Kind,
    core::Core,
    counters::Counters,
    impairments::{Facts, Fate},
    journal::words,
    QpId,
};
use rnic_roce::{Body, Envelope, Frame, Packet, Syndrome};
use rnic_wr::cmd::Counter;
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// Beyond these, frames are dropped.
pub const MAX_BYTES: usize = 64 << 20;
const MAX_FRAMES: usize = 1 << 16;
/// How long a frame waits for another to overtake it.
const OVERTAKING: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Out,
    In,
    Local,
}

/// When a frame is due, and its place among those that are due then.
type Key = (Instant, u64);

#[derive(Default)]
pub struct Held {
    frames: BTreeMap<Key, (Way, Vec<u8>)>,
    bytes: usize,
    pushed: u64,
    /// For each way, the frames that wait to be overtaken.
    slow: [Vec<Key>; 3],
}

pub fn facts(
    way: Way,
    from: Option<QpId>,
    envelope: &Envelope,
    packet: &Packet,
    bytes: usize,
) -> Facts {
    let kind = match packet.body {
        Body::Send { .. } => Some(Kind::Send),
        Body::Write { .. } | Body::AtomicWrite(..) => Some(Kind::Write),
        Body::Read(_) => Some(Kind::Read),
        Body::Atomic { .. } => Some(Kind::Atomic),
        Body::Datagram { .. } => Some(Kind::Datagram),
        Body::ReadResponse { .. } | Body::AtomicAck { .. } => Some(Kind::Response),
        Body::Ack {
            syndrome: Syndrome::Ack,
            ..
        } => Some(Kind::Ack),
        Body::Ack { .. } => Some(Kind::Nak),
        Body::Flush { .. } | Body::Unsupported => None,
    };
    let peer = match way {
        Way::In => envelope.source,
        Way::Out | Way::Local => envelope.destination,
    };
    Facts {
        from,
        to: (way != Way::Out).then_some(packet.qp),
        peer: peer.to_canonical(),
        kind,
        psn: packet.psn.get(),
        bytes,
    }
}

impl Held {
    /// Whether a frame with this fate can go on as if the network were good.
    pub fn lets_pass(&self, fate: &Fate, now: Instant) -> bool {
        !fate.is_harm() && fate.due <= now && self.frames.is_empty()
    }

    /// Takes a frame that has arrived, unless it is malformed as it is, or need not wait.
    #[cold]
    pub fn intercept(&mut self, core: &mut Core, frame: &Frame<'_>, bytes: &[u8]) -> bool {
        let Ok((packet, _)) = frame.open() else {
            return false;
        };
        let facts = facts(Way::In, None, &frame.envelope, &packet, bytes.len());
        let fate = core.faults.wire.judge(&facts, core.schedule.now);
        if self.lets_pass(&fate, core.schedule.now) {
            return false;
        }
        if !self.push(&mut core.counters, Way::In, bytes.into(), fate) {
            let id = core.qp(packet.qp).is_ok().then_some(packet.qp);
            let text = words!(
                "the bad network has lost the {} from {}",
                Named(&packet),
                facts.peer
            );
            core.journal.dropped(id, "lost on its way here", text);
        }
        true
    }

    /// Says no if the frame is lost.
    pub fn push(
        &mut self,
        counters: &mut Counters,
        way: Way,
        mut frame: Vec<u8>,
        fate: Fate,
    ) -> bool {
        counters.add(Counter::HARMED, fate.is_harm().into());
        if fate.copies == 0 {
            return false;
        }
        if self.bytes + frame.len() > MAX_BYTES || self.frames.len() >= MAX_FRAMES {
            counters.add(Counter::DROPS, 1);
            return false;
        }
        if let Some(pick) = fate.flip {
            // The ICRC covers the last bytes of every frame, or is them.
            let byte = frame.len() - 1 - (pick >> 3) as usize % 8;
            frame[byte] ^= 1 << (pick & 7);
        }
        let mut slow = std::mem::take(&mut self.slow[way as usize]);
        for frame in std::iter::repeat_n(frame, fate.copies.into()) {
            self.bytes += frame.len();
            match fate.overtaken {
                true => slow.push(self.insert(fate.due + OVERTAKING, (way, frame))),
                false => _ = self.insert(fate.due, (way, frame)),
            }
        }
        if !fate.overtaken {
            for key in slow.drain(..) {
                if let Some(entry) = self.frames.remove(&key) {
                    self.insert(fate.due.max(key.0 - OVERTAKING), entry);
                }
            }
        }
        // Some have left because nothing overtook them in time.
        if slow.len() > 2 * self.frames.len() {
            slow.retain(|key| self.frames.contains_key(key));
        }
        self.slow[way as usize] = slow;
        true
    }

    fn insert(&mut self, due: Instant, entry: (Way, Vec<u8>)) -> Key {
        self.pushed += 1;
        self.frames.insert((due, self.pushed), entry);
        (due, self.pushed)
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.frames.first_key_value()?.0 .0)
    }

    /// The next frame that is due. Once the network is good again, all are.
    #[inline]
    pub fn pop(&mut self, core: &Core) -> Option<(Way, Vec<u8>)> {
        if self.deadline()? > core.schedule.now && core.faults.wire.is_active() {
            return None;
        }
        let (_, (way, frame)) = self.frames.pop_first()?;
        self.bytes -= frame.len();
        Some((way, frame))
    }
}
