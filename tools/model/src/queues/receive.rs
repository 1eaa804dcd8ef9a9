// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive queues, and the verbs about shared ones.

use super::{changed, context::Contexts, cq::Cqs, place, send::List};
use crate::{
    memory::{Dma, Memory, RingMemory, View},
    schedule::Schedule,
    table::{Object, Table, Users},
    QpId, Result,
};
use rnic_wr::{
    cmd::*,
    codes::WrType,
    hint::Hint,
    limits::MAX_SRQS,
    ring::{Consumer, Corrupt},
    shape::QueueShape,
    status::Status,
    Header,
};
use std::{collections::BTreeSet, ops::Range, time::Instant};

/// A receive that has been copied from its ring.
pub struct Receive {
    pub index: u32,
    pub header: Header,
    pub list: List,
    /// What is wrong with it, or with the message that it got.
    pub status: Status,
    /// The bytes that a message has asked of it, if they were too many.
    pub needed: u32,
}

pub struct ReceiveQueue {
    pub shape: QueueShape,
    pub consumer: Consumer,
    pub limit: u32,
}

impl ReceiveQueue {
    pub fn new(shape: QueueShape, limit: u32) -> Self {
        Self {
            shape,
            consumer: Consumer::new(shape.ring),
            limit,
        }
    }

    /// Copies the next receive, which must be there, without moving past it.
    #[inline]
    pub fn peek(&self, memory: &View<'_>) -> Receive {
        self.read(memory, self.consumer.index())
    }

    #[inline]
    pub fn read(&self, memory: &View<'_>, index: u32) -> Receive {
        let mut header: Header = self.shape.ring.read(memory, index);
        let place = (index, size_of::<Header>());
        let list = List::read(&self.shape, memory, place, header.sge_count);
        let status = match (WrType::new(header.id), &list) {
            (WrType::RECV, Some(_)) => Status::OK,
            (WrType::RECV, None) => Status::INVALID_SGL_LENGTH,
            _ => Status::INVALID_WR_TYPE,
        };
        header.id = WrType::RECV.get();
        Receive {
            index,
            header,
            list: list.unwrap_or_default(),
            status,
            needed: 0,
        }
    }

    /// Takes the next receive, and says whether that crossed the limit. If there is none, asks to
    /// be told of it.
    #[inline]
    pub fn take(&mut self, memory: &View<'_>) -> Result<Option<(Receive, bool)>, Corrupt> {
        let pending = match self.consumer.pending(memory)? {
            0 => self.consumer.park(memory)?,
            pending => pending,
        };
        if pending == 0 {
            return Ok(None);
        }
        let receive = self.peek(memory);
        self.consumer.advance();
        let low = pending - 1 < self.limit;
        if low {
            self.limit = 0;
        }
        Ok(Some((receive, low)))
    }
}

/// What an XRC SRQ has that others take from their QPs.
#[derive(Clone, Copy)]
pub struct Xrc {
    pub domain: u32,
    pub cq: u32,
    pub completion_context: u64,
}

pub struct Srq {
    pub memory: RingMemory,
    pub queue: ReceiveQueue,
    pub pd: u32,
    pub context: u32,
    pub user_context: u64,
    pub users: Users,
    pub xrc: Option<Xrc>,
    /// Its PD and its context, and for XRC its domain and its CQ.
    _uses: [Users; 4],
    /// The QPs at which a message waits, and since when.
    pub waiters: BTreeSet<(Instant, QpId)>,
    /// Its ring was corrupt, and is read no more.
    pub broken: bool,
}

fn check_limit(limit: u32, shape: &QueueShape) -> Result<u32> {
    let fits = limit <= shape.ring.depth();
    fits.then_some(limit).ok_or(Status::INVALID_MODIFIER)
}

impl Srq {
    pub fn wake_waiters(&mut self, schedule: &mut Schedule) {
        while let Some((_, id)) = self.waiters.pop_first() {
            schedule.wake(id);
        }
    }
}

impl Object for Srq {
    const HANDLES: Range<u32> = 1..MAX_SRQS + 1;
    const INVALID: Status = Status::INVALID_SRQ;

    fn users(&self) -> usize {
        self.users.count()
    }
}

impl Table<Srq> {
    pub fn create(
        &mut self,
        guest: &Memory,
        (contexts, cqs): (&mut Contexts, &mut Cqs),
        request: &SrqCreate,
    ) -> Result<SrqCreateReply> {
        let shape = QueueShape::receive(request.srq_depth.get(), request.sgl_depth.get())?;
        let limit = check_limit(request.srq_limit.get(), &shape)?;
        let pd_use = guest.keys.use_pd(request.pd_id.get())?;
        let context = contexts.table.get(request.context_handle.get())?;
        let xrc = (request.cq_handle != 0).then_some(Xrc {
            domain: request.xrc_domain.get(),
            cq: request.cq_handle.get(),
            completion_context: request.completion_context.get(),
        });
        let (domain_use, cq_use) = match xrc {
            Some(xrc) => (
                guest.keys.use_pd(xrc.domain)?,
                cqs.table.get(xrc.cq)?.users.clone(),
            ),
            None => Default::default(),
        };
        let memory = guest.ring(request.ring_stag, shape.ring.end())?;
        let handle = self.insert(|_| Srq {
            memory,
            queue: ReceiveQueue::new(shape, limit),
            pd: request.pd_id.get(),
            context: request.context_handle.get(),
            user_context: request.user_context.get(),
            users: Users::default(),
            xrc,
            _uses: [pd_use, context.users.clone(), domain_use, cq_use],
            waiters: BTreeSet::new(),
            broken: false,
        })?;

        Ok(SrqCreateReply {
            header: Header::default(),
            srq_depth: shape.ring.depth().into(),
            sgl_depth: shape.max_sges.into(),
            place: place(&shape, Hint::Srq(handle)),
            srq_handle: handle.into(),
        })
    }

    pub fn query(&mut self, dma: &Dma, request: &SrqQuery) -> Result<SrqQueryReply> {
        let Srq { queue, memory, .. } = self.get(request.srq_handle.get())?;
        let pending = queue.consumer.pending(&memory.view(dma));
        Ok(SrqQueryReply {
            header: Header::default(),
            srq_depth: queue.shape.ring.depth().into(),
            sgl_depth: queue.shape.max_sges.into(),
            srq_limit: queue.limit.into(),
            pending: pending.unwrap_or(0).into(),
        })
    }

    pub fn modify(&mut self, guest: &Memory, request: &SrqModify) -> Result {
        let Srq { queue, memory, .. } = self.get(request.srq_handle.get())?;
        let depth = changed(request.srq_depth);
        let resize = |depth| QueueShape::receive(depth, queue.shape.max_sges);
        let shape = depth.map_or(Ok(queue.shape), resize)?;
        if shape.ring.depth() < queue.shape.ring.depth() {
            return Err(Status::INVALID_RQ_DEPTH);
        }
        let limit = check_limit(changed(request.srq_limit).unwrap_or(queue.limit), &shape)?;
        if depth.is_some() {
            *memory = guest.ring(request.ring_stag, shape.ring.end())?;
            queue.consumer.move_to(shape.ring, &memory.view(&guest.dma));
        }
        (queue.shape, queue.limit) = (shape, limit);
        Ok(())
    }
}
