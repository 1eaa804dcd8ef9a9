// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bad network that the user has asked for: its rules, and each packet's fate under them.

use crate::{
    control::{Chance, Command, Direction, Harm, Kind, Rate, Scope, Wire},
    QpId,
};
use fastrand::Rng;
use std::{
    net::IpAddr,
    num::NonZeroU32,
    time::{Duration, Instant},
};

const MAX_RULES: usize = 32;
/// A sender may be this far ahead of a rate, so that the link stays busy while it is woken.
const AHEAD: Duration = Duration::from_millis(5);
/// What would wait longer than this for a slow link is lost, as at a switch whose buffer is full.
const LONGEST_QUEUE: Duration = Duration::from_secs(60);

/// What the rules can ask about a packet.
pub struct Facts {
    /// The adapter's QP that sends it, and the one that it is for. The local link has both.
    pub from: Option<QpId>,
    pub to: Option<QpId>,
    pub peer: IpAddr,
    pub kind: Option<Kind>,
    pub psn: u32,
    pub bytes: usize,
}

pub struct Fate {
    /// 0 if it is lost.
    pub copies: u8,
    /// A random number that picks the bit to flip.
    pub flip: Option<u32>,
    pub overtaken: bool,
    pub due: Instant,
}

impl Fate {
    pub fn is_harm(&self) -> bool {
        self.copies != 1 || self.flip.is_some() || self.overtaken
    }
}

struct Rule {
    /// `Wire` or `Partition`.
    command: Command,
    /// For what leaves and what arrives, so that neither shifts the other's fates.
    random: [Rng; 2],
    busy_until: [Option<Instant>; 2],
}

#[derive(Default)]
pub struct Impairments {
    rules: Vec<Rule>,
    /// It outlasts a rule that was aimed at one packet, so that later ones cannot pass those held.
    active: bool,
    limits_rate: bool,
}

impl Scope {
    fn covers(&self, from: Option<QpId>, to: Option<QpId>, peer: Option<IpAddr>) -> bool {
        let end = |direction, qp: Option<QpId>| {
            self.direction.is_none_or(|own| own == direction)
                && qp.is_some_and(|qp| self.qp.is_none_or(|own| own == qp))
        };
        (end(Direction::Out, from) || end(Direction::In, to))
            && self.peer.is_none_or(|own| Some(own.to_canonical()) == peer)
    }
}

impl Wire {
    fn harm(&mut self) -> Option<&mut Harm> {
        match self {
            Self::Loss(harm)
            | Self::Reorder(harm)
            | Self::Duplicate(harm)
            | Self::Corrupt(harm) => Some(harm),
            _ => None,
        }
    }

    /// The same with a value of 0, which ends it. A fault that is aimed at one packet has none.
    fn ending(mut self) -> Option<Self> {
        match &mut self {
            Self::Delay { time, .. } => time.0 = Duration::ZERO,
            Self::Rate { rate, .. } => rate.0 = 0,
            other => {
                let harm = other.harm()?;
                (harm.chance, harm.seed) = (harm.chance.map(|_| Chance(0)), 0);
                harm.chance?;
            }
        }
        Some(self)
    }

    fn is_ending(mut self) -> bool {
        self.harm().into_iter().for_each(|harm| harm.seed = 0);
        self.ending() == Some(self)
    }
}

impl Harm {
    /// Counts a packet, and says whether it is hit.
    fn strikes(&mut self, facts: &Facts, random: &mut Rng) -> bool {
        let covered = self.scope.covers(facts.from, facts.to, Some(facts.peer))
            && self.kind.is_none_or(|kind| Some(kind) == facts.kind)
            && self.psn.is_none_or(|psn| psn == facts.psn);
        match self.chance {
            _ if !covered => false,
            Some(chance) => random.u64(..Chance::CERTAIN.0) < chance.0,
            None => {
                self.nth = self.nth.and_then(|nth| NonZeroU32::new(nth.get() - 1));
                self.nth.is_none()
            }
        }
    }
}

impl Rule {
    /// Says whether the rule stays. One that was aimed at this packet does not.
    fn apply(&mut self, facts: &Facts, fate: &mut Fate) -> bool {
        let lane = usize::from(facts.from.is_none());
        let covers = |scope: &Scope| scope.covers(facts.from, facts.to, Some(facts.peer));
        match &mut self.command {
            Command::Partition { address } if address.to_canonical() == facts.peer => {
                fate.copies = 0;
            }
            Command::Wire(Wire::Rate { rate, scope }) if covers(scope) => {
                let start = self.busy_until[lane].map_or(fate.due, |busy| busy.max(fate.due));
                let end = start + transmission(facts.bytes, *rate);
                match end <= fate.due + LONGEST_QUEUE {
                    true => (fate.due, self.busy_until[lane]) = (end, Some(end)),
                    false => fate.copies = 0,
                }
            }
            Command::Wire(wire) => {
                let random = &mut self.random[lane];
                let Some(harm) = wire.harm() else {
                    return true;
                };
                let stays = harm.chance.is_some();
                if harm.strikes(facts, random) {
                    match wire {
                        Wire::Loss(_) => fate.copies = 0,
                        Wire::Duplicate(_) => fate.copies = (2 * fate.copies).min(2),
                        Wire::Reorder(_) => fate.overtaken = true,
                        _ => fate.flip = Some(random.u32(..)),
                    }
                    return stays;
                }
            }
            _ => {}
        }
        true
    }
}

fn transmission(bytes: usize, rate: Rate) -> Duration {
    Duration::from_nanos(bytes as u64 * 8_000_000_000 / rate.0)
}

impl Impairments {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// No packet is held back.
    #[inline]
    pub fn rest(&mut self) {
        self.active = !self.rules.is_empty();
    }

    #[inline]
    pub fn limits_rate(&self) -> bool {
        self.limits_rate
    }

    /// What would set them up as they are now.
    pub fn commands(&self) -> impl Iterator<Item = Command> + '_ {
        self.rules.iter().map(|rule| rule.command)
    }

    /// A rule replaces one that differs only in its value.
    pub fn obey(&mut self, command: Command) -> Result<(), String> {
        let (wire, ends) = match command {
            Command::Wire(wire) => (Some(wire), wire == Wire::Clear || wire.is_ending()),
            _ => (None, false),
        };
        let replaced = |old: &Rule| match (old.command, wire) {
            (_, Some(Wire::Clear)) => true,
            (Command::Wire(old), Some(new)) => {
                old.ending().is_some_and(|old| Some(old) == new.ending())
            }
            (old, _) => old == command,
        };
        self.rules.retain(|old| !replaced(old));
        if !ends {
            if self.rules.len() == MAX_RULES {
                return Err(format!("there are {MAX_RULES} faults on the wire already"));
            }
            // Two kinds of harm with one seed must not pick the same packets.
            let mut source = Rng::with_seed(match wire {
                Some(Wire::Loss(harm)) => harm.seed,
                Some(Wire::Reorder(harm)) => harm.seed ^ (1 << 62),
                Some(Wire::Duplicate(harm)) => harm.seed ^ (2 << 62),
                Some(Wire::Corrupt(harm)) => harm.seed ^ (3 << 62),
                _ => 0,
            });
            self.rules.push(Rule {
                command,
                random: [source.fork(), source.fork()],
                busy_until: [None; 2],
            });
        }
        self.rest();
        let is_rate = |command| matches!(command, Command::Wire(Wire::Rate { .. }));
        self.limits_rate = self.rules.iter().map(|rule| rule.command).any(is_rate);
        Ok(())
    }

    pub fn judge(&mut self, facts: &Facts, now: Instant) -> Fate {
        let mut fate = Fate {
            copies: 1,
            flip: None,
            overtaken: false,
            due: now,
        };
        (self.rules).retain_mut(|rule| rule.apply(facts, &mut fate));
        fate.due += self.delay(facts);
        fate
    }

    pub fn delay(&self, facts: &Facts) -> Duration {
        let delay = |command| match command {
            Command::Wire(Wire::Delay { time, scope })
                if scope.covers(facts.from, facts.to, Some(facts.peer)) =>
            {
                Some(time.0)
            }
            _ => None,
        };
        self.commands().filter_map(delay).sum()
    }

    /// Whether nothing passes to or from this address.
    pub fn cuts_off(&self, peer: IpAddr) -> bool {
        let cuts = |command| matches!(command, Command::Partition { address } if address.to_canonical() == peer);
        self.commands().any(cuts)
    }

    /// The bytes of a stream to judge at once: what the slowest rate carries in [`AHEAD`].
    pub fn stride(&self) -> usize {
        let rate = |command| match command {
            Command::Wire(Wire::Rate { rate, .. }) => Some(rate.0),
            _ => None,
        };
        let slowest = self.commands().filter_map(rate).min();
        let bytes = slowest.map_or(u64::MAX, |rate| rate / 8 * AHEAD.as_millis() as u64 / 1000);
        bytes.clamp(64, 64 << 10) as usize
    }

    /// When the rates let more go between these ends, which are as in [`Facts`].
    pub fn free_at(
        &self,
        from: Option<QpId>,
        to: Option<QpId>,
        peer: Option<IpAddr>,
    ) -> Option<Instant> {
        let busy_until = |rule: &Rule| match rule.command {
            Command::Wire(Wire::Rate { scope, .. }) if scope.covers(from, to, peer) => {
                rule.busy_until[usize::from(from.is_none())]
            }
            _ => None,
        };
        self.rules
            .iter()
            .filter_map(busy_until)
            .max()?
            .checked_sub(AHEAD)
    }
}
