// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Contexts and their hints.

use super::BadRing;
use crate::{
    memory::{Dma, Memory, RingMemory},
    table::Table,
};
use rnic_wr::{
    cmd::{ContextCreate, ContextCreateReply, ContextDestroy},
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

impl Default for Contexts {
    fn default() -> Self {
        Self {
            table: Table::dense(KERNEL_CONTEXT, MAX_CONTEXTS),
            watched: Vec::with_capacity(MAX_CONTEXTS as usize),
        }
    }
}

impl Contexts {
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

    pub fn named(&mut self, handle: u32) -> Result<&mut Context, Status> {
        self.table.get_mut(handle).ok_or(Status::INVALID_MODIFIER)
    }

    pub fn create(
        &mut self,
        memory: &mut Memory,
        request: &ContextCreate,
    ) -> Result<ContextCreateReply, Status> {
        let ring = (memory.keys).ring(&memory.dma, request.ring_stag.get(), HINTS.end())?;
        let handle = self.add(&memory.dma, ring.clone())?;
        memory.keys.hold_ring(&ring);
        Ok(ContextCreateReply {
            context_handle: handle.into(),
            ..ContextCreateReply::default()
        })
    }

    pub fn destroy(
        &mut self,
        memory: &mut Memory,
        request: &ContextDestroy,
    ) -> Result<Header, Status> {
        let handle = request.context_handle.get();
        match self.named(handle)? {
            _ if handle == KERNEL_CONTEXT => return Err(Status::INVALID_MODIFIER),
            context if context.users > 0 => return Err(Status::IN_USE),
            context => memory.keys.release_ring(&context.memory),
        }
        self.table.remove(handle);
        self.watched.retain(|other| *other != handle);
        Ok(Header::default())
    }

    /// Starts to watch the hint ring of the context whose doorbell was written, if there is one.
    pub fn watch(&mut self, handle: u32) {
        if let Some(context) = self.table.get_mut(handle).filter(|own| !own.broken) {
            if !std::mem::replace(&mut context.watched, true) {
                self.watched.push(handle);
            }
        }
    }

    /// Gives each hint of the watched rings to `take`, with its context. Says whether there were any.
    pub fn poll(&mut self, dma: &Dma, mut take: impl FnMut(u32, u32)) -> Result<bool, BadRing> {
        let mut outcome = Ok(false);
        self.retain_watched(|handle, context| {
            let memory = context.memory.view(dma);
            for _ in 0..BATCH {
                match context.consumer.pop::<Be32>(&memory) {
                    Ok(Some(word)) => take(handle, word.get()),
                    Ok(None) => break,
                    Err(Corrupt) => {
                        tracing::debug!(handle, "a context's hint ring is corrupt");
                        outcome = outcome.and_then(|any| {
                            (handle != KERNEL_CONTEXT).then_some(any).ok_or("hint")
                        });
                        context.broken = true;
                        break;
                    }
                }
                context.consumer.release(&memory);
                outcome = outcome.and(Ok(true));
            }
            !context.broken
        });
        outcome
    }

    /// Stops watching the hint rings that are empty, and says whether that was all of them.
    pub fn park(&mut self, dma: &Dma) -> bool {
        self.retain_watched(|_, context| context.consumer.park(&context.memory.view(dma)) != Ok(0));
        self.watched.is_empty()
    }

    fn retain_watched(&mut self, mut keep: impl FnMut(u32, &mut Context) -> bool) {
        self.watched.retain(|&handle| {
            self.table.get_mut(handle).is_some_and(|context| {
                context.watched = keep(handle, context);
                context.watched
            })
        });
    }
}
