// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Contexts and their hints.

use super::{pages::RingMemory, table::Table, BadRing, Engine};
use crate::dma::Dma;
use rnic_wr::{
    cmd::{ContextCreate, ContextCreateReply, ContextDestroy},
    hint::Hint,
    limits::MAX_CONTEXTS,
    regs::KERNEL_CONTEXT,
    ring::{Consumer, Corrupt},
    shape::HINTS,
    status::Status,
    Be32, Header,
};

/// The most hints taken from one context in a step.
const BATCH: usize = 128;

pub struct Context {
    memory: RingMemory,
    consumer: Consumer,
    /// Its QPs and SRQs.
    pub users: u32,
    watched: bool,
    /// Its ring was corrupt, and is read no more.
    pub broken: bool,
}

pub struct Contexts {
    pub table: Table<Context>,
    watched: Vec<u32>,
}

impl Contexts {
    pub fn new() -> Self {
        Self {
            table: Table::dense(KERNEL_CONTEXT, MAX_CONTEXTS),
            watched: Vec::with_capacity(MAX_CONTEXTS as usize),
        }
    }

    /// The first to be added is the kernel's.
    pub fn add(&mut self, dma: &Dma, memory: RingMemory) -> Result<u32, Status> {
        self.table.insert(|_| {
            let mut consumer = Consumer::new(HINTS);
            // Whatever is there already is found at the first doorbell.
            let _ = consumer.park(&memory.view(dma));
            Context {
                memory,
                consumer,
                users: 0,
                watched: false,
                broken: false,
            }
        })
    }

    pub fn check(&self, handle: Be32) -> Result<u32, Status> {
        let found = self.table.get(handle.get()).map(|_| handle.get());
        found.ok_or(Status::INVALID_MODIFIER)
    }

    pub fn add_users(&mut self, handle: u32, change: i32) {
        if let Some(context) = self.table.get_mut(handle) {
            context.users = context.users.saturating_add_signed(change);
        }
    }

    fn unwatch(&mut self, handle: u32) {
        self.watched.retain(|other| *other != handle);
    }
}

impl Engine {
    pub(crate) fn context_create(
        &mut self,
        request: &ContextCreate,
    ) -> Result<ContextCreateReply, Status> {
        let stag = request.ring_stag.get();
        let memory = self.keys.ring(&self.dma, stag, HINTS.end())?;
        let handle = self.contexts.add(&self.dma, memory.clone())?;
        self.keys.hold_ring(&memory);
        Ok(ContextCreateReply {
            context_handle: handle.into(),
            ..ContextCreateReply::default()
        })
    }

    pub(crate) fn context_destroy(&mut self, request: &ContextDestroy) -> Result<Header, Status> {
        let handle = request.context_handle.get();
        let context = self.contexts.table.get(handle);
        let context = context.filter(|_| handle != KERNEL_CONTEXT);
        let context = context.ok_or(Status::INVALID_MODIFIER)?;
        if context.users > 0 {
            return Err(Status::IN_USE);
        }
        self.keys.release_ring(&context.memory);
        self.contexts.table.remove(handle);
        self.contexts.unwatch(handle);
        Ok(Header::default())
    }

    /// Takes a write to a context's doorbell, and starts to watch its hint ring.
    pub(crate) fn doorbell(&mut self, handle: u32, word: u32) {
        let Some(context) = self.contexts.table.get_mut(handle) else {
            return;
        };
        if !context.broken && !std::mem::replace(&mut context.watched, true) {
            self.contexts.watched.push(handle);
        }
        self.hint(handle, word);
    }

    fn hint(&mut self, context: u32, word: u32) {
        match Hint::decode(word) {
            Some(Hint::Qp(id)) if self.qps.get(id).is_some_and(|qp| qp.context == context) => {
                self.wake(id);
            }
            Some(Hint::Srq(id)) if self.srqs.get(id).is_some_and(|srq| srq.context == context) => {
                self.resume_waiters(id);
            }
            // The request ring is looked at in every step.
            _ => {}
        }
    }

    /// Serves the watched hint rings, and says whether they had anything.
    pub(crate) fn poll_hints(&mut self) -> Result<bool, BadRing> {
        let mut any = false;
        for place in (0..self.contexts.watched.len()).rev() {
            let handle = self.contexts.watched[place];
            for _ in 0..BATCH {
                let Some(word) = self.next_hint(handle)? else {
                    break;
                };
                self.hint(handle, word.get());
                any = true;
            }
        }
        Ok(any)
    }

    fn next_hint(&mut self, handle: u32) -> Result<Option<Be32>, BadRing> {
        let Some(context) = self.contexts.table.get_mut(handle) else {
            return Ok(None);
        };
        let memory = context.memory.view(&self.dma);
        match context.consumer.pop(&memory) {
            Ok(word) => Ok(word.inspect(|_| context.consumer.release(&memory))),
            Err(Corrupt) if handle == KERNEL_CONTEXT => Err("hint"),
            Err(Corrupt) => {
                tracing::debug!(handle, "a context's hint ring is corrupt");
                context.broken = true;
                self.contexts.unwatch(handle);
                Ok(None)
            }
        }
    }

    /// Stops watching the hint rings that are empty, and says whether that was all of them.
    pub(crate) fn park_contexts(&mut self) -> bool {
        let Contexts { table, watched } = &mut self.contexts;
        watched.retain(|&handle| {
            table.get_mut(handle).is_some_and(|context| {
                context.watched = context.consumer.park(&context.memory.view(&self.dma)) != Ok(0);
                context.watched
            })
        });
        watched.is_empty()
    }
}
