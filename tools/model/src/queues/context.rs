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

pub struct Context {
    memory: RingMemory,
    consumer: Consumer,
    /// Its QPs and SRQs.
    pub users: Users,

    /// Its ring was corrupt, and is read no more.
    pub broken: bool,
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
    pub fn watch(&mut self, handle: u32) {
        let usable = self.table.get(handle).is_ok_and(|context| !context.broken);
        if usable && !self.watched.contains(&handle) {
            self.watched.push(handle);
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
        self.retain_watched(|_, context| context.consumer.park(&context.memory.view(dma)) != Ok(0));
        self.watched.is_empty()
    }

    fn retain_watched(&mut self, mut keep: impl FnMut(u32, &mut Context) -> bool) {
        let Self { table, watched } = self;
        watched.retain(|&handle| table.get(handle).is_ok_and(|own| keep(handle, own)));
    }
}
