// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The running adapter: the request queue, the engine and the network, one step at a time.

mod connections;
mod console;
mod dispatch;
mod rnic;

use crate::{
    dma::Unmapped,
    engine::{BadRing, Engine, RingMemory},
    net::Net,
    service::{FlashFile, Service},
    timing::{Backoff, WATCH},
    Activity, Config,
};
use dispatch::Reply;
use rnic_wr::{
    cmd::Counter,
    codes::Verb,
    regs::KERNEL_CONTEXT,
    ring::{Consumer, Producer},
    shape::{REPLIES, REQUESTS},
    Header,
};
use std::{io, mem::offset_of, time::Instant};

/// A copy of a slot of the request ring.
type Slot = [u8; REQUESTS.slot_size()];

/// Why the adapter cannot go on.
pub enum Halt {
    Term,
    Corrupt(BadRing),
}

impl From<BadRing> for Halt {
    fn from(ring: BadRing) -> Self {
        Self::Corrupt(ring)
    }
}

/// How far the host has brought the adapter up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Started,
    Initialised,
    Open,
    Terminated,
}

/// The request and reply rings.
struct Queues {
    requests: (RingMemory, Consumer),
    replies: (RingMemory, Producer),
    /// The request ring has asked for a doorbell, and has had no entry since.
    parked: bool,
    /// A request waits for room for its reply or its events.
    stalled: bool,
    /// A reply that an injected fault holds back.
    late: Option<Reply>,
}

pub struct Adapter {
    pub engine: Engine,
    pub net: Net,
    pub service: Service,
    interface_version: u32,
    stage: Stage,
    queues: Option<Queues>,
    now: Instant,
    last_work: Option<Instant>,
    backoff: Backoff,
}

impl Adapter {
    pub fn new(config: &Config) -> io::Result<Self> {
        let flash = config.flash.as_deref().map(FlashFile::open).transpose();
        let now = Instant::now();
        Ok(Self {
            engine: Engine::new(config.receive_wait, now),
            service: Service::new(flash.map_err(io::Error::other)?),
            net: Net::new(config)?,
            interface_version: config.interface_version,
            stage: Stage::Started,
            queues: None,
            now,
            last_work: None,
            backoff: Backoff::default(),
        })
    }

    /// Drops every object and connection, without touching guest memory.
    pub fn reset(&mut self) {
        self.engine.reset();
        self.net.reset();
        self.service.reset();
        (self.stage, self.queues) = (Stage::Started, None);
    }

    pub fn start(&mut self, requests: u64, replies: u64) -> Result<(), Unmapped> {
        let dma = &self.engine.dma;
        let requests = RingMemory::at(dma, requests, REQUESTS)?;
        let replies = RingMemory::at(dma, replies, REPLIES)?;
        let mut consumer = Consumer::new(REQUESTS);
        // The next step finds whatever is there already.
        let _ = consumer.park(&requests.view(dma));
        self.queues = Some(Queues {
            requests: (requests, consumer),
            replies: (replies, Producer::new(REPLIES)),
            parked: true,
            stalled: false,
            late: None,
        });
        Ok(())
    }

    pub fn doorbell(&mut self, context: u32, word: u32) {
        self.engine.count(Counter::DOORBELLS, 1);
        self.engine.doorbell(context, word);
        // This doorbell may have used up the request ring's wish for one.
        if let (KERNEL_CONTEXT, Some(queues)) = (context, &mut self.queues) {
            queues.parked = false;
        }
    }

    pub fn step(&mut self, now: Instant) -> Result<Activity, Halt> {
        self.now = now;
        self.engine.advance(now);
        let mut busy = self.pass_orders();
        busy |= self.engine.poll_hints()?;
        let replied = self.serve_requests()?;
        if self.stage == Stage::Terminated {
            self.publish_replies();
            return Err(Halt::Term);
        }
        busy |= replied | self.engine.run();
        // The network costs a system call, for which local completions need not wait.
        self.engine.publish_completions();
        busy |= self.pass_orders();
        busy |= self.net.poll(&mut self.engine, now);
        busy |= self.pass_orders();

        // In this order, so that what a reply or an event speaks of can be seen already.
        self.engine.publish_completions();
        busy |= self.engine.deliver_notifications()?;
        if replied {
            self.publish_replies();
        }
        busy |= self.engine.deliver_events()?;

        if busy {
            self.last_work = Some(now);
            self.backoff = Backoff::default();
            Ok(Activity::Busy)
        } else {
            Ok(self.rest(now))
        }
    }

    fn rest(&mut self, now: Instant) -> Activity {
        if self.engine.is_watching() || self.last_work.is_some_and(|last| now < last + WATCH) {
            return Activity::Polling;
        }
        let mut quiet = self.engine.park_contexts();
        let mut backed_up = self.engine.is_backed_up();
        if let Some(queues) = &mut self.queues {
            let (memory, consumer) = &mut queues.requests;
            backed_up |= queues.stalled;
            if !queues.parked && !queues.stalled {
                queues.parked = true;
                quiet &= consumer.park(&memory.view(&self.engine.dma)) == Ok(0);
            }
        }
        if !quiet {
            return Activity::Polling;
        }
        let retry = backed_up.then(|| now + self.backoff.pause(false));
        let deadlines = [retry, self.engine.next_deadline(), self.net.next_deadline()];
        Activity::Asleep(deadlines.into_iter().flatten().min())
    }

    /// Hands TCP the engine's orders, and says whether there were any. A QP's orders must have
    /// been passed before a verb can give it another connection.
    fn pass_orders(&mut self) -> bool {
        let mut any = false;
        while let Some(order) = self.engine.next_order() {
            self.net.order(order, self.now);
            any = true;
        }
        any
    }

    /// Serves at most a ring of requests, and says whether there were any.
    fn serve_requests(&mut self) -> Result<bool, BadRing> {
        let mut served = 0;
        while served < REQUESTS.depth() && self.stage != Stage::Terminated {
            let Some(request) = self.next_request()? else {
                break;
            };
            let reply = self.dispatch(&request);
            self.answer(reply);
            self.pass_orders();
            served += 1;
        }
        Ok(served > 0)
    }

    /// Takes a request, if there is one and there is room for what it may cause.
    fn next_request(&mut self) -> Result<Option<Slot>, BadRing> {
        let Some(queues) = &mut self.queues else {
            return Ok(None);
        };
        let dma = &self.engine.dma;
        let (memory, consumer) = (queues.requests.0.view(dma), &mut queues.requests.1);
        queues.stalled = false;
        if consumer.pending(&memory).or(Err("request"))? == 0 {
            return Ok(None);
        }
        let room = queues.replies.1.room(&queues.replies.0.view(dma));
        queues.parked = false;
        queues.stalled = room.or(Err("reply"))? == 0 || self.engine.congested();
        if queues.stalled {
            return Ok(None);
        }
        let request = REQUESTS.read(&memory, consumer.advance());
        consumer.release(&memory);
        Ok(Some(request))
    }

    fn answer(&mut self, mut reply: Reply) {
        let faults = &mut self.engine.faults;
        if faults.reply_is_late(Verb::new(reply[offset_of!(Header, id)])) {
            let queues = self.queues.take();
            if self.stage == Stage::Terminated {
                self.reset();
            }
            self.queues = queues.map(|queues| Queues {
                late: Some(reply),
                ..queues
            });
            return;
        }
        faults.garble(&mut reply);
        for _ in 0..=u8::from(faults.repeats()) {
            self.push_reply(&reply);
        }
    }

    /// There is room for every reply but those that faults add.
    fn push_reply(&mut self, reply: &Reply) {
        if let Some((memory, producer)) = self.queues.as_mut().map(|own| &mut own.replies) {
            let memory = memory.view(&self.engine.dma);
            if producer.room(&memory).is_ok_and(|room| room > 0) {
                producer.push(&memory, reply);
            }
        }
    }

    pub fn send_late_reply(&mut self) {
        if let Some(reply) = self.queues.as_mut().and_then(|queues| queues.late.take()) {
            self.push_reply(&reply);
            self.publish_replies();
        }
    }

    fn publish_replies(&mut self) {
        if let Some((memory, producer)) = self.queues.as_ref().map(|own| &own.replies) {
            (self.engine.faults).publish(producer, &memory.view(&self.engine.dma));
            self.engine.interrupt(0);
        }
    }
}
