// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The faults that the user has injected. They outlast a reset.

use crate::{
    chaos::Chaos,
    control::{Command, LinkState, Nth},
    impairments::Impairments,
};
use fastrand::Rng;
use rnic_wr::{
    codes::{EventId, Verb},
    ring::{Memory, Producer, Word},
    status::Status,
    Header,
};
use std::{
    collections::VecDeque,
    fmt,
    mem::offset_of,
    num::NonZeroU32,
    time::{Duration, Instant},
};

/// One message in this many is a lie.
const LIES: u32 = 32;
/// One ring index in this many is. It is rarer, as it ends the ring.
const WILD_INDICES: u32 = 256;
/// The past events from which false ones are made.
const REMEMBERED: usize = 32;

#[derive(Default)]
pub struct Faults {
    pub link_down: bool,
    pub delay: Duration,
    pub fail_command: Option<(Nth, Status)>,
    pub fail_work: Option<(NonZeroU32, Status)>,
    pub late_reply: Option<Nth>,
    pub corrupt_crc: bool,
    pub stalled: bool,
    pub vanished: bool,
    pub liar: Option<Liar>,
    pub wire: Impairments,
    pub chaos: Option<Chaos>,
}

/// Counts one, and says whether that was the last.
fn count_down(left: &mut NonZeroU32) -> bool {
    NonZeroU32::new(left.get() - 1)
        .map(|less| *left = less)
        .is_none()
}

impl Nth {
    fn strikes(&mut self, verb: Verb) -> bool {
        self.verb
            .map_or(verb != Verb::RNIC_QUERY, |own| own == verb)
            && count_down(&mut self.n)
    }
}

impl Faults {
    /// Counts a command, and gives the status with which it is to fail.
    pub fn command_failure(&mut self, verb: Verb) -> Option<Status> {
        Some(self.fail_command.take_if(|(nth, _)| nth.strikes(verb))?.1)
    }

    /// Counts a command, and says whether its reply is to be late.
    pub fn reply_is_late(&mut self, verb: Verb) -> bool {
        self.late_reply.take_if(|nth| nth.strikes(verb)).is_some()
    }

    /// Counts a work request, and gives the status with which it is to fail.
    #[inline]
    pub fn work_failure(&mut self) -> Option<Status> {
        Some(self.fail_work.take_if(|(left, _)| count_down(left))?.1)
    }

    /// Until when a work request that is fetched now is held.
    #[inline]
    pub fn work_delay(&mut self, now: Instant) -> Option<Instant> {
        let hesitation = self.chaos.as_mut().map(|chaos| chaos.hesitation(now));
        let delay = hesitation.map_or(self.delay, |more| self.delay + more);
        (!delay.is_zero()).then(|| now + delay)
    }

    /// Perhaps replaces a word of `message`.
    #[inline]
    pub fn garble(&mut self, message: &mut [u8]) {
        if let Some(liar) = &mut self.liar {
            liar.garble(message);
        }
    }

    /// Publishes a ring's index, or perhaps a false one.
    #[inline]
    pub fn publish(&mut self, producer: &Producer, memory: &impl Memory) {
        let mut index = producer.index();
        if let Some(liar) = &mut self.liar {
            if liar.chance(WILD_INDICES) {
                index = liar.wild(index);
            }
        }
        producer.ring().store(memory, Word::Producer, index);
    }

    /// Whether to send a message twice.
    pub fn repeats(&mut self) -> bool {
        self.liar.as_mut().is_some_and(|liar| liar.chance(2 * LIES))
    }
}

/// Each as the command that would inject it now, a line each.
impl fmt::Display for Faults {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (microseconds, state) = (self.delay.as_micros() as u32, LinkState::Down);
        let commands = [
            self.link_down.then_some(Command::Link { state }),
            (microseconds > 0).then_some(Command::Delay { microseconds }),
            (self.fail_command).map(|(which, status)| Command::FailCommand { which, status }),
            (self.fail_work).map(|(n, status)| Command::FailWork { n, status }),
            self.late_reply.map(Command::LateReply),
            self.corrupt_crc.then_some(Command::CorruptCrc),
            self.stalled.then_some(Command::Stall),
            self.vanished.then_some(Command::Vanish),
            self.liar
                .as_ref()
                .map(|own| Command::Lie { seed: own.seed }),
            self.chaos
                .as_ref()
                .map(|own| Command::Chaos { seed: own.seed }),
        ];
        (commands.into_iter().flatten().chain(self.wire.commands()))
            .try_for_each(|command| writeln!(out, "{command}"))
    }
}

/// Falsifies what the adapter says, but not what it does.
pub struct Liar {
    seed: u64,
    random: Rng,
    events: VecDeque<Vec<u8>>,
}

impl Liar {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            random: Rng::with_seed(seed),
            events: VecDeque::new(),
        }
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.u32(..one_in) == 0
    }

    fn wild(&mut self, truth: u32) -> u32 {
        match self.random.u8(..6) {
            0 => 0,
            1 => u32::MAX,
            2 => truth.wrapping_add(1),
            3 => truth.wrapping_sub(1),
            4 => truth ^ (1 << self.random.u8(..32)),
            _ => self.random.u32(..),
        }
    }

    fn garble(&mut self, message: &mut [u8]) {
        if !self.chance(LIES) {
            return;
        }
        // Most of what the host acts on is near the start.
        let words = message.len() / 4;
        let span = if self.chance(4) { words } else { words.min(16) };
        let offset = 4 * self.random.usize(..span);
        if offset == offset_of!(Header, id) && message.len() > size_of::<Header>() {
            // The result stays: a host that is told that memory is free cannot know better.
            message[offset] = self.wild(message[offset].into()) as u8;
        } else if let Some(word) = message[offset..].first_chunk_mut() {
            *word = self.wild(u32::from_be_bytes(*word)).to_be_bytes();
        }
    }

    /// Queues an event, and perhaps with it one from the past, whose object may be dead by now.
    pub fn queue_event(&mut self, mut event: Vec<u8>, queue: &mut VecDeque<Vec<u8>>) {
        if self.events.len() == REMEMBERED {
            self.events.pop_front();
        }
        self.events.push_back(event.clone());
        self.garble(&mut event);
        queue.push_back(event);
        if !self.chance(4) {
            return;
        }
        let back = if self.random.bool() {
            1
        } else {
            self.events.len()
        };
        let mut other = self.events[self.events.len() - self.random.usize(1..=back)].clone();
        if self.random.bool() {
            let ids = EventId::REMOTE_SHUTDOWN.get()..=EventId::LLP_CONNECTION_LOST.get();
            other[offset_of!(Header, id)] = self.random.u8(ids);
        }
        queue.insert(queue.len() - self.random.usize(..=1), other);
    }
}
