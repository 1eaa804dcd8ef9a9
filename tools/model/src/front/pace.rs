// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the engine waits for the guest's next request, when it may have no core of its own.
//!
//! Spinning is fastest while whoever posts next runs on another core, and only delays one on the
//! same. The engine cannot see which is the case, so it goes by how its waits have ended. Where
//! they have not paid, it parks its rings at once and sleeps until a doorbell.

use rnic_model::{Progress, Queue};
use std::{
    mem,
    time::{Duration, Instant},
};

/// The engine spins for this long before it gives way.
const SPIN: Duration = Duration::from_micros(10);
/// The same where a peer may be about to answer.
const SPIN_FOR_PEER: Duration = Duration::from_micros(40);
/// A shorter sleep would end before another thread had been scheduled.
const NAP: Duration = Duration::from_micros(14);
/// The nap between two pieces of a stream. What the peer sends ends it early.
const BULK_NAP: Duration = Duration::from_micros(80);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// A yield that takes this long has lost the core to a thread that does not yield in turn.
const LOST_CORE: Duration = Duration::from_micros(200);
/// If that happens again within this time, it was no passing visitor.
const AGAIN: Duration = Duration::from_millis(20);
/// The core is then taken to be shared for this long.
const CROWDED: Duration = Duration::from_millis(100);
/// After this many sleeps with no wait that paid, the poster is taken to be on the engine's core.
const SLEEPS: u32 = 8;
/// For this long, an interrupt or a bulk step says what the load is.
const LATELY: Duration = Duration::from_millis(4);
/// The bytes of a bulk step.
const BULK: u64 = 32 << 10;
/// A guest with fewer completions in flight has nothing to do while requests gather.
const DEEP: f32 = 6.0;
/// What a nap leaves of the estimate of those.
const FADE: f32 = 0.995;
/// Queues share this many records.
const QUEUES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Spin,
    Yield,
    Nap(Duration),
}

/// What a wait follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum After {
    /// A guest that waits for interrupts gains more from having few than from quick answers.
    Interrupt,
    /// A stream to or from a peer needs CPU time at both ends, and no quick answers.
    Bulk,
    Work(Option<Queue>),
}

/// How the waits of one kind have ended.
#[derive(Clone, Copy, Default)]
struct Record {
    /// Each that pays adds one. Each that does not takes away all credit, and one more.
    score: i8,
    /// How many to leave out before the next is tried.
    skips: u16,
}

impl Record {
    fn note(&mut self, paid: bool) {
        if paid {
            self.score = (self.score + 1).min(15);
        } else {
            self.score = (self.score.min(0) - 1).max(-11);
            self.skips = (1 << -self.score) / 4;
        }
    }

    fn is_worth_trying(&mut self) -> bool {
        let skips = self.skips.saturating_sub(1);
        mem::replace(&mut self.skips, skips) == 0
    }

    /// Takes one from the credit, if there is any.
    fn spend(&mut self) -> bool {
        let has_credit = self.score > 0;
        self.score -= i8::from(has_credit);
        has_credit
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Working,
    Spinning(Instant),
    /// Napping after a spin, with the rings still watched.
    Lingering,
    /// Napping while requests gather.
    Gathering,
    Parking,
}

pub struct Pace {
    phase: Phase,
    after: After,
    peers: bool,
    records: [Record; QUEUES + 2],
    sleeps: u32,
    /// When work last ran out, and when more came.
    rested: Instant,
    resumed: Option<Instant>,
    /// The last run of work took a third or more of the time since the one before.
    is_busy: bool,
    wary_until: Instant,
    crowded_until: Instant,
    interrupts_until: Instant,
    bulk_until: Instant,
    /// The changes of core since the last wait that paid. Each may cost a time slice.
    moves: Record,
    /// How long requests may gather.
    nap: Duration,
    /// The most completions that a nap has gathered lately.
    depth: f32,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Parking,
            after: After::Work(None),
            peers: false,
            records: Default::default(),
            sleeps: 0,
            rested: now,
            resumed: None,
            is_busy: false,
            wary_until: now,
            crowded_until: now,
            interrupts_until: now,
            bulk_until: now,
            moves: Record::default(),
            nap: LONGEST_NAP,
            depth: 0.0,
        }
    }

    /// Whether the next step is to leave empty rings unparked.
    pub fn watches(&self) -> bool {
        self.phase != Phase::Parking
    }

    /// Notes that a completion vector was raised.
    pub fn interrupted(&mut self, now: Instant) {
        self.interrupts_until = now + LATELY;
    }

    /// Notes that a step found work.
    pub fn worked(&mut self, now: Instant, progress: Progress, peers: bool) {
        self.resumed.get_or_insert(now);
        match self.phase {
            Phase::Spinning(_) => self.note(true),
            // It has come before any wait began, so its poster has another core.
            Phase::Working if self.is_answer(progress) => self.sleeps = 0,
            Phase::Gathering if progress.completions > 0 => self.gathered(progress.completions),
            _ => {}
        }
        if progress.bytes >= BULK {
            self.bulk_until = now + LATELY;
        }
        self.after = match (self.phase, self.after) {
            _ if now < self.interrupts_until => After::Interrupt,
            _ if peers && now < self.bulk_until => After::Bulk,
            (Phase::Working, After::Work(before)) => After::Work(progress.served.or(before)),
            _ => After::Work(progress.served),
        };
        let sure = now >= self.crowded_until || self.after == After::Bulk;
        self.phase = match sure || self.record().is_worth_trying() {
            true => Phase::Working,
            false => Phase::Parking,
        };
        self.peers = peers;
    }

    /// What to do after a step that found no work, and did not fall asleep.
    pub fn idle(&mut self, now: Instant) -> Wait {
        self.rest(now);
        let (crowded, bulk) = (now < self.crowded_until, self.after == After::Bulk);
        let spin = match self.peers && !bulk {
            true => SPIN_FOR_PEER,
            false => SPIN,
        };
        let wait;
        (self.phase, wait) = match self.phase {
            Phase::Working if crowded && self.after == After::Interrupt => {
                (Phase::Gathering, Wait::Nap(self.nap))
            }
            Phase::Working | Phase::Lingering if crowded && bulk => {
                (Phase::Lingering, Wait::Nap(BULK_NAP))
            }
            Phase::Gathering => {
                self.gathered(0);
                (Phase::Parking, Wait::Spin)
            }
            // Something keeps the adapter awake, such as chaos that holds completions back.
            Phase::Parking if crowded => (Phase::Parking, Wait::Nap(NAP)),
            Phase::Working | Phase::Parking => (Phase::Spinning(now), Wait::Spin),
            Phase::Spinning(since) if now < since + spin => (self.phase, Wait::Spin),
            _ if !crowded => (self.phase, Wait::Yield),
            // A poster that has been prompt is probably taking an interrupt. Its doorbell would
            // draw the engine to its core.
            _ => match self.record().spend() {
                true => (Phase::Lingering, Wait::Nap(NAP)),
                false => {
                    self.note(false);
                    (Phase::Parking, Wait::Spin)
                }
            },
        };
        wait
    }

    pub fn yielded(&mut self, from: Instant, until: Instant) {
        if until - from > LOST_CORE {
            if from < self.wary_until {
                self.crowded_until = until + CROWDED;
            }
            self.wary_until = self.crowded_until.max(until) + AGAIN;
            self.phase = Phase::Lingering;
        }
    }

    /// Notes that the adapter has fallen asleep, and says whether the engine is to try another
    /// core. If it has peers, other cores may be theirs, and moving there would only hold them up.
    pub fn slept(&mut self, now: Instant) -> bool {
        (self.phase, self.sleeps) = (Phase::Parking, self.sleeps.wrapping_add(1));
        self.rest(now);
        if now >= self.crowded_until || self.after == After::Interrupt || self.peers {
            return false;
        }
        // On the right core, a bulk stream leaves no wait that would show that a move has helped.
        let moves = if self.is_busy && now < self.bulk_until {
            self.sleeps % 2 == 0
        } else if self.sleeps % SLEEPS == 0 && self.moves.is_worth_trying() {
            self.moves.note(false);
            // The new core may be free.
            (self.crowded_until, self.wary_until) = (now, now + AGAIN);
            true
        } else {
            false
        };
        if moves {
            (self.records, self.phase) = (Default::default(), Phase::Working);
        }
        moves
    }

    fn rest(&mut self, now: Instant) {
        if let Some(resumed) = self.resumed.take() {
            self.is_busy = 2 * (now - resumed) >= resumed - mem::replace(&mut self.rested, now);
        }
    }

    /// Whether one QP's request has followed another's.
    fn is_answer(&self, progress: Progress) -> bool {
        matches!(
            (self.after, progress.served),
            (After::Work(Some(Queue::Send(one))), Some(Queue::Send(other))) if one != other
        )
    }

    fn record(&mut self) -> &mut Record {
        &mut self.records[match self.after {
            After::Work(Some(Queue::Send(qp))) => 2 * qp as usize % QUEUES,
            After::Work(Some(Queue::Receive(qp))) => 2 * qp as usize % QUEUES + 1,
            After::Work(None) | After::Bulk => QUEUES,
            After::Interrupt => QUEUES + 1,
        }]
    }

    fn note(&mut self, paid: bool) {
        self.record().note(paid);
        if paid {
            (self.sleeps, self.moves) = (0, Record::default());
        }
    }

    /// Naps gather up to half of what the guest keeps in flight, so that it has the rest to work
    /// on meanwhile. Only the longest shows how much that is, and comes when the estimate has faded.
    fn gathered(&mut self, completions: u64) {
        self.depth = (self.depth * FADE).max(completions as f32);
        let deep = self.depth >= DEEP;
        self.nap = match deep {
            true if completions as f32 > self.depth / 2.0 => (self.nap * 7 / 8).max(NAP),
            true => (self.nap * 3 / 2).min(LONGEST_NAP),
            false => LONGEST_NAP,
        };
        self.note(deep && completions > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);
    const NEVER: Duration = Duration::MAX;

    /// An engine on a core that it shares, with what its waits have come to.
    struct Engine {
        pace: Pace,
        now: Instant,
        peers: bool,
        spun: Duration,
        doorbells: u32,
        moves: u32,
    }

    impl Engine {
        fn new(peers: bool) -> Self {
            let now = Instant::now();
            let mut pace = Pace::new(now);
            pace.crowded_until = now + 1000 * CROWDED;
            Self {
                pace,
                now,
                peers,
                spun: Duration::ZERO,
                doorbells: 0,
                moves: 0,
            }
        }

        /// Works, and waits for a request that comes after `gap`. Returns how long it has waited.
        fn serve(&mut self, progress: Progress, gap: Duration) -> Duration {
            self.pace.worked(self.now, progress, self.peers);
            self.now += Duration::from_nanos(progress.bytes / 32);
            let start = self.now;
            while self.now - start < gap {
                if !self.pace.watches() {
                    self.doorbells += 1;
                    if self.pace.slept(self.now) {
                        self.moves += 1;
                        // The other core is no better.
                        self.pace.crowded_until = self.now + 1000 * CROWDED;
                    }
                    self.now += 10 * MICRO;
                    break;
                }
                match self.pace.idle(self.now) {
                    Wait::Nap(length) => self.now += length,
                    Wait::Spin => (self.now, self.spun) = (self.now + MICRO, self.spun + MICRO),
                    Wait::Yield => panic!("a yield would lose the core"),
                }
            }
            self.now - start
        }

        /// Serves a guest that posts every `gap` until it has `depth` in flight, and is interrupted
        /// for them. Returns the mean of the completions that the last interrupts stood for.
        fn interrupt(&mut self, gap: Duration, depth: u64) -> f64 {
            let mut completions = 1;
            let mut round = || {
                self.pace.interrupted(self.now);
                let progress = Progress {
                    completions,
                    ..Progress::default()
                };
                let waited = self.serve(progress, gap);
                completions = (waited.div_duration_f64(gap) as u64).clamp(1, depth);
                completions
            };
            (0..2000).map(|_| round()).skip(1000).sum::<u64>() as f64 / 1000.0
        }
    }

    fn message(qp: u32, bytes: u64) -> Progress {
        Progress {
            completions: 1,
            bytes,
            served: Some(Queue::Receive(qp)),
        }
    }

    #[test]
    fn with_a_core_of_its_own_it_watches_and_never_naps() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        for _ in 0..100 {
            pace.interrupted(now);
            pace.worked(now, message(2, 64), false);
            assert_eq!(pace.idle(now), Wait::Spin);
            now += SPIN;
            assert_eq!(pace.idle(now), Wait::Yield);
            pace.yielded(now, now + MICRO);
            assert!(pace.watches());
        }
    }

    #[test]
    fn it_stops_yielding_after_two_losses_and_only_for_a_while() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        let yields = |pace: &mut Pace, now| {
            pace.worked(now, message(2, 64), false);
            pace.idle(now);
            pace.idle(now + SPIN) == Wait::Yield
        };
        for (gap, expected) in [(SPIN, true), (2 * AGAIN, true), (AGAIN / 2, false)] {
            now += gap;
            pace.yielded(now, now + 2 * LOST_CORE);
            now += 2 * LOST_CORE;
            assert_eq!(yields(&mut pace, now), expected);
        }
        assert!(yields(&mut pace, now + CROWDED));
    }

    #[test]
    fn on_a_free_core_it_waits_for_a_slow_poster_without_doorbells() {
        let Engine { mut pace, now, .. } = Engine::new(false);
        assert!((0..SLEEPS).any(|_| pace.slept(now)));
        pace.idle(now);
        assert_eq!(pace.idle(now + 50 * SPIN), Wait::Yield);
        assert!(pace.watches());
    }

    #[test]
    fn in_a_ping_pong_it_spins_for_the_far_end_and_makes_way_for_the_near_one() {
        let mut engine = Engine::new(false);
        for _ in 0..1000 {
            engine.serve(message(2, 64), 3 * MICRO);
            engine.serve(message(3, 64), NEVER);
        }
        assert_eq!((engine.doorbells, engine.moves), (1000, 0));
        assert!(engine.spun < 1000 * 3 * MICRO + 20 * SPIN);
    }

    #[test]
    fn a_prompt_poster_may_pause_without_a_doorbell() {
        let mut engine = Engine::new(false);
        for turn in 1..=1000 {
            let gap = if turn % 100 == 0 { 10 * NAP } else { MICRO };
            engine.serve(message(2, 64), gap);
        }
        assert_eq!(engine.doorbells, 0);
    }

    #[test]
    fn it_finds_out_when_spinning_pays_again() {
        let mut engine = Engine::new(true);
        (0..5000).for_each(|_| _ = engine.serve(message(2, 64), NEVER));
        (0..1000).for_each(|_| _ = engine.serve(message(2, 64), 2 * SPIN));
        assert!((5000..=5512).contains(&engine.doorbells));
    }

    #[test]
    fn it_leaves_the_posters_core_ever_less_often_and_not_if_it_has_peers() {
        for (peers, moves) in [(false, 10), (true, 0)] {
            let mut engine = Engine::new(peers);
            (0..400 * SLEEPS).for_each(|_| _ = engine.serve(message(2, 64), NEVER));
            assert_eq!(engine.moves, moves);
        }
    }

    #[test]
    fn it_stays_where_the_far_end_answers_within_a_step() {
        let sent = |qp| Progress {
            served: Some(Queue::Send(qp)),
            ..message(qp, 64)
        };
        let mut engine = Engine::new(false);
        for _ in 0..1000 {
            engine.serve(sent(2), Duration::ZERO);
            engine.serve(sent(3), NEVER);
        }
        assert_eq!((engine.doorbells, engine.moves), (1000, 0));
    }

    #[test]
    fn it_goes_on_leaving_the_core_of_a_stream_that_keeps_it_busy() {
        for (bytes, moves) in [(1 << 20, 499..=500), (BULK, 1..=20)] {
            let sent = Progress {
                served: Some(Queue::Send(2)),
                ..message(2, bytes)
            };
            let mut engine = Engine::new(false);
            for _ in 0..1000 {
                engine.serve(message(3, bytes), Duration::ZERO);
                engine.serve(sent, NEVER);
            }
            assert!(moves.contains(&engine.moves), "{}", engine.moves);
        }
    }

    #[test]
    fn a_stream_to_a_peer_is_waited_for_with_naps() {
        let mut engine = Engine::new(true);
        (0..100).for_each(|_| _ = engine.serve(message(2, BULK), 30 * NAP));
        assert_eq!((engine.doorbells, engine.spun), (0, Duration::ZERO));
    }

    #[test]
    fn an_interrupt_stands_for_several_completions_but_under_half_of_those_in_flight() {
        for gap in [2, 10, 30] {
            let mean = Engine::new(false).interrupt(gap * MICRO, 32);
            assert!((4.0..16.0).contains(&mean), "{mean} at {gap}");
        }
    }

    #[test]
    fn a_shallow_queue_is_not_kept_waiting_even_after_a_deep_one() {
        let mut engine = Engine::new(false);
        engine.interrupt(30 * MICRO, 32);
        engine.interrupt(30 * MICRO, 2);
        engine.doorbells = 0;
        engine.interrupt(30 * MICRO, 2);
        assert!(engine.doorbells > 1990, "{}", engine.doorbells);
    }
}
