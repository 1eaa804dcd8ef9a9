// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Contexts and their hints.

use super::BadRing;
use crate::{
    memory::{Dma, Memory, RingMemory},
    table::{Object, Table, Users},
    Result,
};
use rnic_wr::{
    cmd::{ContextCreate, ContextCreateReply, ContextDestroy},
    limits::MAX_CONTEXTS,
    regs::KERNEL_CONTEXT,
    ring::{Consumer, Word},
    shape::HINTS,
    status::Status,
    Be32,
};
use std::ops::Range;

/// The most hints taken from one context in a step.
const BATCH: usize = 128;
/// A context that rings no doorbell stays parked after this many parks. So one that has fallen idle
/// soon costs nothing, and the count in Wake never comes round to a value that the host remembers.
const UNPARKS: u32 = 1024;

pub struct Context {
    memory: RingMemory,
    consumer: Consumer,
    /// The value of Wake that its last doorbell has answered.
    answered: u32,
    /// Its QPs and SRQs.
    pub users: Users,
    /// Its ring was corrupt, and is read no more.
    pub broken: bool,
}

impl Context {
    /// Takes back the wish for a doorbell. A host that has seen it already rings one too many.
    fn show_answered(&self, dma: &Dma) {
        HINTS.store(&self.memory.view(dma), Word::Wake, self.answered);
    }
}

impl Object for Context {
    const HANDLES: Range<u32> = KERNEL_CONTEXT..MAX_CONTEXTS;
    const INVALID: Status = Status::INVALID_MODIFIER;

    fn users(&self) -> usize {
        self.users.count()
    }
}

#[derive(Default)]
pub struct Contexts {
    pub table: Table<Context>,
    watched: Vec<u32>,
    /// Those that were watched until the last step.
    parked: Vec<u32>,
}

impl Contexts {
    /// The first to be added is the kernel's.
    pub fn add(&mut self, dma: &Dma, memory: RingMemory) -> Result<u32> {
        self.table.insert(|_| {
            let mut consumer = Consumer::new(HINTS);
            // Whatever is there already is found at the first doorbell.
            let _ = consumer.park(&memory.view(dma));
            Context {
                memory,
                consumer,
                answered: 0,
                users: Users::default(),
                broken: false,
            }
        })
    }

    pub fn create(
        &mut self,
        guest: &Memory,
        audited: bool,
        verb: &ContextCreate,
    ) -> Result<ContextCreateReply> {
        let handle = self.add(&guest.dma, guest.ring(verb.ring_stag, HINTS.end())?)?;
        let memory = self.table.get(handle)?.memory.view(&guest.dma);
        HINTS.store(&memory, Word::State, audited.into());
        Ok(ContextCreateReply {
            context_handle: handle.into(),
            ..ContextCreateReply::default()
        })
    }

    pub fn destroy(&mut self, request: &ContextDestroy) -> Result {
        match request.context_handle.get() {
            KERNEL_CONTEXT => Err(Status::INVALID_MODIFIER),
            handle => self.table.remove(handle).map(drop),
        }
    }

    /// Starts to watch the hint ring of the context whose doorbell was written, if there is one.
    pub fn watch(&mut self, dma: &Dma, handle: u32) {
        let Some(context) = self.table.get(handle).ok().filter(|own| !own.broken) else {
            return;
        };
        context.answered = context.consumer.asked();
        context.show_answered(dma);
        self.parked.retain(|other| *other != handle);
        if !self.watched.contains(&handle) {
            self.watched.push(handle);
        }
    }

    /// Watches again the rings that the last step has parked, if that was only `briefly`. Their
    /// owners then need no doorbell to answer what this step brings them.
    #[inline]
    pub fn unpark(&mut self, dma: &Dma, briefly: bool) {
        while let Some(handle) = self.parked.pop() {
            let Ok(context) = self.table.get(handle) else {
                continue;
            };
            if briefly && context.consumer.asked().wrapping_sub(context.answered) < UNPARKS {
                context.show_answered(dma);
                self.watched.push(handle);
            }
        }
    }

    /// Gives each hint of the watched rings to `take`, with its context. Says whether there were any.
    /// Without `release`, the host sees them consumed only after [`Self::release`].
    pub fn poll(
        &mut self,
        dma: &Dma,
        release: bool,
        mut take: impl FnMut(u32, u32),
    ) -> Result<bool, BadRing> {
        let (mut any, mut fatal) = (false, false);
        self.retain_watched(|handle, context| {
            let memory = context.memory.view(dma);
            for _ in 0..BATCH {
                let word = context.consumer.pop::<Be32>(&memory);
                context.broken = word.is_err();
                let Ok(Some(word)) = word else { break };
                if release {
                    context.consumer.release(&memory);
                }
                take(handle, word.get());
                any = true;
            }
            fatal |= context.broken && handle == KERNEL_CONTEXT;
            !context.broken
        });
        (!fatal).then_some(any).ok_or("hint")
    }

    pub fn release(&mut self, dma: &Dma) {
        self.retain_watched(|_, context| {
            context.consumer.release(&context.memory.view(dma));
            true
        });
    }

    /// Stops watching the hint rings that are empty, and says whether that was all of them.
    pub fn park(&mut self, dma: &Dma) -> bool {
        let mut parked = std::mem::take(&mut self.parked);
        self.retain_watched(|handle, context| {
            let empty = context.consumer.park(&context.memory.view(dma)) == Ok(0);
            parked.extend(empty.then_some(handle));
            !empty
        });
        self.parked = parked;
        self.watched.is_empty()
    }

    fn retain_watched(&mut self, mut keep: impl FnMut(u32, &mut Context) -> bool) {
        let Self { table, watched, .. } = self;
        watched.retain(|&handle| table.get(handle).is_ok_and(|own| keep(handle, own)));
    }
}
