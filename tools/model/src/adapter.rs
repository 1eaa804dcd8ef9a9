// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The running adapter: verbs, QPs' turns and the network, one step at a time.
//!
//! Completions, notifications and events gather during a step and are published at its end.

use crate::{
    commands::{Reply, Request, Rnic, Stage},
    core::Core,
    memory::RingMemory,
    queues::BadRing,
    schedule::{Timer, Turn},
    service::{FlashFile, Service},
    timing::{Backoff, WATCH},
    transport::Personality,
    Config, QpId, Result,
};
use rnic_wr::{
    cmd::Counter,
    codes::{EventId, Resource, Verb},
    regs::KERNEL_CONTEXT,
    ring::{Consumer, Producer},
    shape::{REPLIES, REQUESTS},
    status::Status,
    Header,
};
use std::{io, mem::offset_of, time::Instant};

/// A step ends after this many turns, or once this many bytes have moved.
const STEP_TURNS: usize = 256;
const STEP_BYTES: u32 = 512 << 10;

/// When [`Device::step`](crate::Device::step) is to be called next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// At once: it did some work.
    Busy,
    /// Soon: it is watching rings, of which it will not be told.
    Polling,
    /// After a write or a control command, when the network is readable, or at this time.
    Asleep(Option<Instant>),
}

/// The request and reply rings.
struct VerbRings {
    requests: (RingMemory, Consumer),
    replies: (RingMemory, Producer),
    /// The request ring has asked for a doorbell, and has had no entry since.
    parked: bool,
    /// A request waits for room for its reply.
    stalled: bool,
    /// A reply that an injected fault holds back.
    late: Option<Reply>,
}

pub struct Adapter {
    pub rnic: Rnic,
    rings: Option<VerbRings>,
    /// MSI-X vectors to raise, a bit each.
    interrupts: u64,
    last_work: Option<Instant>,
    backoff: Backoff,
}

/// Reports a fault of the model's own. It concerns one object, so the others go on.
fn checked<T>(outcome: Result<T>) -> Option<T> {
    let report = |status: &Status| {
        tracing::error!("the model has lost track of an object: {status:?}");
        debug_assert!(false, "{status:?}");
    };
    outcome.inspect_err(report).ok()
}

impl Adapter {
    pub fn new(config: &Config, personality: Personality) -> io::Result<Self> {
        let flash = config.flash.as_deref().map(FlashFile::open).transpose();
        let mut core = Core::default();
        core.journal.checks = config.checks;
        Ok(Self {
            rnic: Rnic {
                core,
                personality,
                service: Service::new(flash.map_err(io::Error::other)?),
                interface_version: config.interface_version,
                stage: Stage::Started,
            },
            rings: None,
            interrupts: 0,
            last_work: None,
            backoff: Backoff::default(),
        })
    }

    /// Drops every object and connection, without touching guest memory.
    pub fn reset(&mut self) {
        self.rnic.core.reset();
        self.rnic.personality.reset();
        self.rnic.service.reset();
        (self.rnic.stage, self.rings) = (Stage::Started, None);
    }

    pub fn start(&mut self, requests: u64, replies: u64) -> Result {
        let dma = &self.rnic.core.memory.dma;
        let requests = RingMemory::at(dma, requests, REQUESTS)?;
        let replies = RingMemory::at(dma, replies, REPLIES)?;
        let mut consumer = Consumer::new(REQUESTS);
        // The next step finds whatever is there already.
        let _ = consumer.park(&requests.view(dma));
        self.rings = Some(VerbRings {
            requests: (requests, consumer),
            replies: (replies, Producer::new(REPLIES)),
            parked: true,
            stalled: false,
            late: None,
        });
        Ok(())
    }

    pub fn doorbell(&mut self, context: u32, word: u32) {
        self.rnic.core.counters.add(Counter::DOORBELLS, 1);
        self.rnic.core.doorbell(context, word);
        // This doorbell may have used up the request ring's wish for one.
        if let (KERNEL_CONTEXT, Some(rings)) = (context, &mut self.rings) {
            rings.parked = false;
        }
    }

    /// Gives `None` once TERM has been answered.
    pub fn step(&mut self, now: Instant) -> Result<Option<Activity>, BadRing> {
        let work = |core: &Core| {
            [Counter::WORK_REQUESTS, Counter::COMPLETIONS].map(|own| core.counters.get(own))
        };
        let before = work(&self.rnic.core);
        let recent = self.has_worked_lately(now);
        let Core { queues, memory, .. } = &mut self.rnic.core;
        queues.contexts.unpark(&memory.dma, recent);
        self.expire_timers(now);
        let mut busy = self.rnic.core.poll_hints()?;
        // Like a doorbell, a hint may have used up the request ring's wish.
        if let (true, Some(rings)) = (busy, &mut self.rings) {
            rings.parked = false;
        }
        let replied = self.serve_requests()?;
        if self.rnic.stage == Stage::Terminated {
            self.publish_replies();
            return Ok(None);
        }
        busy |= replied | self.give_turns();
        // The network costs a system call, for which local completions need not wait.
        if self.rnic.core.faults.chaos.is_none() {
            checked(self.rnic.core.publish_completions(true));
        }
        busy |= self.act(|core, own| own.poll(core)) != Some(false);
        if self.rnic.core.journal.checks.any() {
            checked(self.rnic.serve_audits());
        }

        // In this order, so that what a reply or an event speaks of can be seen already.
        let core = &mut self.rnic.core;
        let chaos = core.faults.chaos.as_mut();
        let holds =
            chaos.is_some_and(|own| !replied && core.queues.has_news() && own.holds_results(now));
        if !holds {
            checked(core.publish_completions(replied || core.queues.events.has_news()));
        }
        let vectors = (core.queues.cqs).deliver(&core.memory.dma, &mut core.faults)?;
        self.interrupts |= vectors;
        busy |= vectors != 0 || work(core) != before;
        if replied {
            self.publish_replies();
        }
        if busy | (!holds && self.deliver_events()?) {
            (self.last_work, self.backoff) = (Some(now), Backoff::default());
            return Ok(Some(Activity::Busy));
        }
        Ok(Some(self.rest(now)))
    }

    /// Does something to the transports, and then what follows from it.
    #[inline]
    fn act<T>(
        &mut self,
        action: impl FnOnce(&mut Core, &mut Personality) -> Result<T>,
    ) -> Option<T> {
        let (core, personality) = (&mut self.rnic.core, &mut self.rnic.personality);
        let outcome = checked(action(core, personality));
        while checked(personality.settle(core)).is_none() {}
        outcome
    }

    fn expire_timers(&mut self, now: Instant) {
        self.rnic.core.schedule.set_time(now);
        self.rnic.core.journal.now = now;
        self.rnic.personality.set_time(now);
        while let Some(timer) = self.rnic.core.schedule.next_expired() {
            self.act(|core, personality| match timer {
                Timer::Qp(id) => core.qp(id).map(|mut qp| qp.wake()),
                Timer::Moderation(cq) => core.queues.cqs.notify(cq),
                _ => personality.expire(core, timer),
            });
        }
    }

    /// Gives the QPs on the run list a turn each, and says whether any did some work.
    fn give_turns(&mut self) -> bool {
        let Core {
            faults, schedule, ..
        } = &mut self.rnic.core;
        if let Some(chaos) = &mut faults.chaos {
            schedule.rotate(chaos.pick(schedule.awake()));
        }
        let mut moved = None;
        for _ in 0..self.rnic.core.schedule.awake().min(STEP_TURNS) {
            let turn = self.act(|core, personality| {
                let id = core.schedule.next_turn().ok_or(Status::INVALID_QP)?;
                let turn = personality.kick(core, id)?;
                core.qp(id)?.end_turn(turn);
                Ok(turn)
            });
            if let Some(Turn::Worked(bytes)) = turn {
                moved = Some(moved.unwrap_or(0) + bytes);
            }
            if moved >= Some(STEP_BYTES) {
                break;
            }
        }
        moved.is_some()
    }

    fn has_worked_lately(&self, now: Instant) -> bool {
        self.last_work.is_some_and(|last| now < last + WATCH)
    }

    fn rest(&mut self, now: Instant) -> Activity {
        let recent = self.has_worked_lately(now);
        let core = &mut self.rnic.core;
        let (memory, queues, schedule) = (&core.memory, &mut core.queues, &core.schedule);
        let (mut quiet, mut backed_up) = (true, queues.is_backed_up());
        // This ring is parked at once: a verb's caller waits, and must not wait for a nap to end.
        if let Some(rings) = &mut self.rings {
            let (ring, consumer) = &mut rings.requests;
            backed_up |= rings.stalled;
            if !rings.parked && !rings.stalled {
                rings.parked = true;
                quiet = consumer.park(&ring.view(&memory.dma)) == Ok(0);
            }
        }
        let watches = schedule.awake() > 0 || queues.has_news() || (schedule.watching && recent);
        if watches || !quiet || !queues.contexts.park(&memory.dma) {
            return Activity::Polling;
        }
        let retry = backed_up.then(|| now + self.backoff.pause(false));
        Activity::Asleep(retry.into_iter().chain(schedule.deadline()).min())
    }

    /// Serves at most a ring of requests, and says whether there were any.
    fn serve_requests(&mut self) -> Result<bool, BadRing> {
        let mut served = 0;
        while served < REQUESTS.depth() && self.rnic.stage != Stage::Terminated {
            let Some(request) = self.next_request()? else {
                break;
            };
            // A verb may rely on every completion so far being in sight.
            if self.rnic.core.faults.chaos.is_some() {
                checked(self.rnic.core.publish_completions(true));
            }
            let reply = self.rnic.dispatch(&request);
            self.act(|_, _| Ok(()));
            self.answer(reply);
            served += 1;
        }
        Ok(served > 0)
    }

    /// Takes a request, if there is one and there is room for its reply.
    fn next_request(&mut self) -> Result<Option<Request>, BadRing> {
        let Some(rings) = &mut self.rings else {
            return Ok(None);
        };
        let dma = &self.rnic.core.memory.dma;
        let (memory, consumer) = (rings.requests.0.view(dma), &mut rings.requests.1);
        rings.stalled = false;
        if consumer.pending(&memory).or(Err("request"))? == 0 {
            return Ok(None);
        }
        let room = rings.replies.1.room(&rings.replies.0.view(dma));
        (rings.parked, rings.stalled) = (false, room.or(Err("reply"))? == 0);
        if rings.stalled {
            return Ok(None);
        }
        let request = REQUESTS.read(&memory, consumer.advance());
        consumer.release(&memory);
        Ok(Some(request))
    }

    fn answer(&mut self, mut reply: Reply) {
        let faults = &mut self.rnic.core.faults;
        if faults.reply_is_late(Verb::new(reply[offset_of!(Header, id)])) {
            let (rings, late) = (self.rings.take(), Some(reply));
            if self.rnic.stage == Stage::Terminated {
                self.reset();
            }
            self.rings = rings.map(|rings| VerbRings { late, ..rings });
            return;
        }
        faults.garble(&mut reply);
        for _ in 0..=u8::from(faults.repeats()) {
            self.push_reply(&reply);
        }
    }

    /// There is room for every reply but those that faults add.
    fn push_reply(&mut self, reply: &Reply) {
        if let Some((memory, producer)) = self.rings.as_mut().map(|own| &mut own.replies) {
            let memory = memory.view(&self.rnic.core.memory.dma);
            if producer.room(&memory).is_ok_and(|room| room > 0) {
                producer.push(&memory, reply);
            }
        }
    }

    pub fn send_late_reply(&mut self) {
        if let Some(reply) = self.rings.as_mut().and_then(|rings| rings.late.take()) {
            self.push_reply(&reply);
            self.publish_replies();
        }
    }

    fn publish_replies(&mut self) {
        if let Some((memory, producer)) = self.rings.as_ref().map(|own| &own.replies) {
            let core = &mut self.rnic.core;
            let memory = memory.view(&core.memory.dma);
            core.faults.publish(producer, &memory);
            self.interrupts |= u64::from(!producer.is_polled(&memory));
        }
    }

    fn deliver_events(&mut self) -> Result<bool, BadRing> {
        let core = &mut self.rnic.core;
        let any = (core.queues.events).deliver(&core.memory.dma, &mut core.faults)?;
        self.interrupts |= u64::from(any);
        Ok(any)
    }

    /// Tells the host that the adapter has failed, if the event ring allows.
    pub fn report_catastrophe(&mut self) {
        let events = &mut self.rnic.core.queues.events;
        events.raise(EventId::RNIC_CATASTROPHIC_ERROR, Resource::default(), 0, 0);
        let _ = self.deliver_events();
        self.interrupts |= 1;
    }

    pub fn take_interrupts(&mut self) -> u64 {
        (self.rnic.core.counters).add(Counter::INTERRUPTS, self.interrupts.count_ones().into());
        std::mem::take(&mut self.interrupts)
    }

    /// Takes the adapter's own link down, as an injected fault, or brings it back.
    pub fn set_own_link(&mut self, up: bool) {
        if std::mem::replace(&mut self.rnic.core.faults.link_down, !up) == up {
            checked(self.rnic.report_own_link());
        }
    }

    /// Has whatever waits for a bad network look at it again.
    pub fn wire_has_changed(&mut self) {
        let Rnic {
            core, personality, ..
        } = &mut self.rnic;
        core.qps.iter().for_each(|(id, _)| core.schedule.wake(id));
        if let Personality::Iwarp(iwarp) = personality {
            iwarp.wire_has_changed();
        }
    }

    /// Injects a reset of a QP's connection, and says whether there was one.
    pub fn reset_connection(&mut self, id: QpId) -> bool {
        self.act(|core, own| Ok(own.reset_connection(core, id).is_ok())) == Some(true)
    }
}
