// SPDX-License-Identifier: GPL-2.0

//! The request and reply rings: verbs are served in the order of their arrival.
//!
//! A verb that finds the ring full waits in a queue, from which the interrupt handler submits it.
//! That handler also copies out the replies, so no caller can hold up another. One whose verb is
//! the only one polls for a moment before it sleeps. Callers have no timeout of their own: the
//! watchdog halts an adapter that does not answer, and that ends every wait.

use super::{view, Adapter, DmaMemory, Function};
use crate::{
    sys::{
        call::{Call, CallQueue},
        work::Trigger,
    },
    wr::{
        cmd::Command,
        codes::{HeaderFlags, Verb},
        hint::Hint,
        ring::{Consumer, Corrupt, Producer, Word},
        shape::{REPLIES, REQUESTS},
        Header,
    },
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{new_spinlock_irq, SpinLockIrq},
    time::{Delta, Msecs},
};
use zerocopy::FromZeros as _;

/// A request is consumed before it is answered, so this many cannot overflow either ring.
const IN_FLIGHT: usize = REQUESTS.depth() as usize;

/// Most verbs are answered in this time, which is less than an interrupt and a sleep cost an
/// emulated CPU.
const POLL: Delta = Delta::from_micros(200);

/// The watchdog's period, unless the timeout is too short for [`MIN_CHECKS`] of them.
const CHECK_PERIOD: Msecs = 250;
const MIN_CHECKS: u32 = 8;

struct Submitted {
    /// No value is used twice, so a late reply fits nothing. A later verb has a greater one.
    context: u64,
    call: Call,
    /// How often the watchdog has found this to be the oldest verb.
    checks: u32,
}

struct State {
    open: bool,
    requests: Producer,
    replies: Consumer,
    issued: u64,
    /// Indexed by the context, modulo their number.
    submitted: [Option<Submitted>; IN_FLIGHT],
    /// Empty unless `submitted` is full.
    waiting: CallQueue,
    /// The watchdog is going to run.
    watched: bool,
}

/// What the watchdog finds of the oldest verb that has no reply.
pub(super) enum Oldest {
    None,
    /// It was not the oldest at the last check.
    Recent,
    Slow,
    TimedOut(Verb),
}

#[pin_data]
pub(super) struct Commands {
    requests: DmaMemory,
    replies: DmaMemory,
    #[pin]
    state: SpinLockIrq<State>,
    pub(super) watchdog: Trigger,
    pub(super) period: Msecs,
    /// The timeout, in periods.
    max_checks: u32,
}

impl Commands {
    pub(super) fn new(function: &Function, timeout: Msecs) -> impl PinInit<Self, Error> + '_ {
        let period = CHECK_PERIOD.min(timeout / MIN_CHECKS).max(1);
        try_pin_init!(Self {
            requests: DmaMemory::contiguous(function, REQUESTS.end())?,
            replies: DmaMemory::contiguous(function, REPLIES.end())?,
            state <- new_spinlock_irq!(State {
                open: false,
                requests: Producer::new(REQUESTS),
                replies: Consumer::new(REPLIES),
                issued: 0,
                submitted: [const { None }; IN_FLIGHT],
                waiting: CallQueue::default(),
                watched: false,
            }),
            watchdog: Trigger::new()?,
            max_checks: timeout.div_ceil(period),
            period,
        })
    }

    /// Starts an adapter that has been reset, with empty rings.
    pub(super) fn open(&self, function: &Function) -> Result {
        self.requests.clear();
        self.replies.clear();
        function.start(self.requests.address(), self.replies.address())?;
        let mut state = self.state.lock();
        state.requests = Producer::new(REQUESTS);
        state.replies = Consumer::new(REPLIES);
        state.open = true;
        Ok(())
    }

    /// Fails the verbs in flight and those to come. Their callers will free memory, so the adapter
    /// must have been reset.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.open = false;
        state.submitted.fill_with(|| None);
        // There may be thousands to wake, which is done with interrupts on.
        let waiting = core::mem::take(&mut state.waiting);
        drop(state);
        drop(waiting);
    }

    /// Sends `request`, under a header made here, and waits. A halted adapter gives no reply.
    pub(super) fn execute<C: Command>(&self, adapter: &Adapter, request: &C) -> Option<C::Reply> {
        let mut reply = C::Reply::new_zeroed();
        self.exchange(adapter, C::VERB, request.as_bytes(), reply.as_mut_bytes())
            .then_some(reply)
    }

    fn exchange(&self, adapter: &Adapter, verb: Verb, request: &[u8], reply: &mut [u8]) -> bool {
        Call::make(verb.get(), request, reply, |call| {
            let mut state = self.state.lock();
            if !state.open {
                return;
            }
            // Only then is the next reply this caller's own.
            let alone = state.submitted.iter().all(Option::is_none);
            if alone {
                state.replies.start_polling(&self.replies);
            }
            let next = state.replies.index();
            state.waiting.push(call);
            self.submit(&mut state, &adapter.function);
            drop(state);
            if alone {
                let producer = || Ok(REPLIES.load(&self.replies, Word::Producer));
                // A later reply raises the interrupt.
                let _ = read_poll_timeout(producer, |&index| index != next, Delta::ZERO, POLL);
                REPLIES.stop_polling(&self.replies);
                adapter.check(self.collect(&adapter.function));
            }
        })
    }

    /// Moves waiting verbs to the ring while it has room.
    fn submit(&self, state: &mut State, function: &Function) {
        let before = state.issued;
        for (index, slot) in state.submitted.iter_mut().enumerate() {
            if slot.is_some() {
                continue;
            }
            let Some(call) = state.waiting.pop() else {
                break;
            };
            state.issued += 1;
            let context = state.issued * IN_FLIGHT as u64 + index as u64;
            let header = Header {
                id: call.opcode(),
                flags: HeaderFlags::EXTENDED,
                context: context.into(),
                ..Header::default()
            };
            state.requests.fill(&self.requests, 0, call.request());
            state.requests.push(&self.requests, &header);
            *slot = Some(Submitted {
                context,
                call,
                checks: 0,
            });
        }
        if state.issued == before {
            return;
        }
        // Later verbs rely on this doorbell, so it is rung before the lock is released.
        if state.requests.submit(&self.requests) {
            function.ring(Hint::Requests);
        }
        if !core::mem::replace(&mut state.watched, true) {
            self.watchdog.fire_after(self.period);
        }
    }

    /// Hands out the replies that have come, and fills the room that they leave. For any context.
    pub(super) fn collect(&self, function: &Function) -> Result<(), Corrupt> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if !state.open {
            return Ok(());
        }
        for _ in 0..state.replies.pending(&self.replies)? {
            let index = state.replies.advance();
            let reply: [u8; REPLIES.slot_size()] = REPLIES.read(&self.replies, index);
            let context = view::<Header>(&reply).context.get();
            let slot = &mut state.submitted[context as usize % IN_FLIGHT];
            let verb = slot
                .take_if(|verb| verb.context == context)
                .ok_or(Corrupt)?;
            verb.call.answer(&reply);
        }
        state.replies.release(&self.replies);
        self.submit(state, function);
        Ok(())
    }

    /// Counts one period against the oldest verb. After [`Oldest::None`], the next verb fires the
    /// watchdog's trigger.
    pub(super) fn check(&self) -> Oldest {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let submitted = state.submitted.iter_mut().flatten();
        let Some(oldest) = submitted.min_by_key(|verb| verb.context) else {
            state.watched = false;
            return Oldest::None;
        };
        oldest.checks = oldest.checks.saturating_add(1);
        match oldest.checks {
            1 => Oldest::Recent,
            checks if checks <= self.max_checks => Oldest::Slow,
            _ => Oldest::TimedOut(Verb::new(oldest.call.opcode())),
        }
    }
}
