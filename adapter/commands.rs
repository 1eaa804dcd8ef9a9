// SPDX-License-Identifier: GPL-2.0

//! The request and reply queues: several verbs in flight, each with a timeout.

use super::{DmaMemory, Function};
use crate::{
    sys::wait::WaitQueue,
    wr::{
        cmd::Command,
        codes::HeaderFlags,
        hint::Hint,
        ring::{Consumer, Corrupt, Producer},
        shape::{REPLIES, REQUESTS},
        status::Status,
        Header,
    },
};
use kernel::{
    prelude::*,
    sync::{new_spinlock_irq, SpinLockIrq},
    time::Msecs,
};

/// A request is consumed before it is answered, so this many cannot overflow either ring.
const IN_FLIGHT: usize = REQUESTS.depth() as usize;

type Reply = [u8; REPLIES.slot_size()];

/// Why a verb has no reply.
pub(super) enum NoReply {
    Closed,
    TimedOut,
}

#[derive(Clone, Copy)]
struct Ticket {
    /// Zero if the ticket is free. No other value is used twice, so a late reply fits nothing.
    context: u64,
    reply: Option<Reply>,
}

struct State {
    open: bool,
    requests: Producer,
    replies: Consumer,
    issued: u64,
    tickets: KVec<Ticket>,
}

#[pin_data]
pub(super) struct Commands {
    requests: DmaMemory,
    replies: DmaMemory,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    changed: WaitQueue,
    /// How long the adapter may take over a verb.
    timeout: Msecs,
}

impl Commands {
    pub(super) fn new(function: &Function, timeout: Msecs) -> impl PinInit<Self, Error> + '_ {
        const FREE: Ticket = Ticket {
            context: 0,
            reply: None,
        };
        try_pin_init!(Self {
            requests: DmaMemory::contiguous(function, REQUESTS.end())?,
            replies: DmaMemory::contiguous(function, REPLIES.end())?,
            state <- new_spinlock_irq!(State {
                open: false,
                requests: Producer::new(REQUESTS),
                replies: Consumer::new(REPLIES),
                issued: 0,
                tickets: KVec::from_elem(FREE, IN_FLIGHT, GFP_KERNEL)?,
            }),
            changed <- WaitQueue::new(),
            timeout,
        })
    }

    /// Starts an adapter that has been reset, with empty queues.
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
        state
            .tickets
            .iter_mut()
            .for_each(|ticket| ticket.context = 0);
        drop(state);
        self.changed.wake();
    }

    /// Sends `request`, under a header made here, and waits for the reply.
    pub(super) fn execute<C: Command>(
        &self,
        function: &Function,
        request: &C,
    ) -> Result<(Status, C::Reply), NoReply> {
        let mut reply = None;
        self.exchange(function, C::VERB.get(), request.as_bytes(), &mut |bytes| {
            reply = Some((super::view::<Header>(bytes).result, super::view(bytes)));
        })?;
        reply.ok_or(NoReply::Closed)
    }

    fn exchange(
        &self,
        function: &Function,
        id: u8,
        request: &[u8],
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<(), NoReply> {
        let (context, asleep) = self.wait(|state| self.submit(state, id, request).map(Ok))?;
        if asleep {
            function.ring(Hint::Requests);
        }
        self.wait(|state| {
            let ticket = &mut state.tickets[context as usize % IN_FLIGHT];
            if ticket.context != context {
                return Some(Err(NoReply::Closed));
            }
            read(ticket.reply.as_ref()?);
            ticket.context = 0;
            Some(Ok(()))
        })?;
        self.changed.wake();
        Ok(())
    }

    fn wait<T>(
        &self,
        mut ready: impl FnMut(&mut State) -> Option<Result<T, NoReply>>,
    ) -> Result<T, NoReply> {
        let outcome = self.changed.wait(self.timeout, || {
            let mut state = self.state.lock();
            if state.open {
                ready(&mut state)
            } else {
                Some(Err(NoReply::Closed))
            }
        });
        outcome.unwrap_or(Err(NoReply::TimedOut))
    }

    /// If a ticket is free, posts the request. Returns its context and whether to ring.
    fn submit(&self, state: &mut State, id: u8, request: &[u8]) -> Option<(u64, bool)> {
        let index = state
            .tickets
            .iter()
            .position(|ticket| ticket.context == 0)?;
        state.issued += 1;
        let context = state.issued * IN_FLIGHT as u64 + index as u64;
        state.tickets[index].context = context;
        state.tickets[index].reply = None;

        let header = Header {
            id,
            flags: HeaderFlags::EXTENDED,
            context: context.into(),
            ..Header::default()
        };
        state.requests.fill(&self.requests, 0, request);
        state.requests.push(&self.requests, &header);
        Some((context, state.requests.submit(&self.requests)))
    }

    /// Hands the replies that have come to those who wait. For any context.
    pub(super) fn collect(&self) -> Result<(), Corrupt> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if !state.open {
            return Ok(());
        }
        for _ in 0..state.replies.pending(&self.replies)? {
            let reply: Reply = REPLIES.read(&self.replies, state.replies.advance());
            let context = super::view::<Header>(&reply).context.get();
            let ticket = &mut state.tickets[context as usize % IN_FLIGHT];
            if context == 0 || ticket.context != context || ticket.reply.is_some() {
                return Err(Corrupt);
            }
            ticket.reply = Some(reply);
        }
        state.replies.release(&self.replies);
        drop(guard);
        self.changed.wake();
        Ok(())
    }
}
