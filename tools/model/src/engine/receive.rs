// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive queues, and the verbs about shared ones.

use super::{
    changed,
    link::QpId,
    pages::{RingMemory, View},
    qp_verbs::place,
    work::{read_list, List},
    Engine,
};
use rnic_wr::{
    cmd::*,
    codes::{RnicFlags, WrType},
    hint::Hint,
    ring::{Consumer, Corrupt},
    shape::QueueShape,
    status::Status,
    Header,
};
use std::collections::VecDeque;

/// A receive that has been copied from its ring.
pub(super) struct Receive {
    pub index: u32,
    pub header: Header,
    pub list: List,
    /// What is wrong with it, or with the message that it got.
    pub status: Status,
}

pub(super) struct ReceiveQueue {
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
        let index = self.consumer.index();
        let mut header: Header = self.shape.ring.read(memory, index);
        let list = read_list(&self.shape, memory, (index, size_of::<Header>()), &header);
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

pub(super) struct Srq {
    pub memory: RingMemory,
    pub queue: ReceiveQueue,
    pub pd: u32,
    pub context: u32,
    pub user_context: u64,
    pub users: u32,
    /// The QPs at which a message waits.
    pub waiters: VecDeque<QpId>,
    /// Its ring was corrupt, and is read no more.
    pub broken: bool,
}

fn check_limit(limit: u32, shape: &QueueShape) -> Result<u32, Status> {
    let fits = limit <= shape.ring.depth();
    fits.then_some(limit).ok_or(Status::INVALID_MODIFIER)
}

impl Engine {
    pub(crate) fn srq_create(&mut self, request: &SrqCreate) -> Result<SrqCreateReply, Status> {
        if !self.modes.contains(RnicFlags::SRQ_SUPPORTED) {
            return Err(Status::INVALID_MODE);
        }
        let shape = QueueShape::receive(request.srq_depth.get(), request.sgl_depth.get())?;
        let limit = check_limit(request.srq_limit.get(), &shape)?;
        let pd = self.keys.check_pd(request.pd_id.get())?;
        let context = self.contexts.check(request.context_handle)?;
        let stag = request.ring_stag.get();
        let memory = self.keys.ring(&self.dma, stag, shape.ring.end())?;
        let handle = self.srqs.insert(|_| Srq {
            memory: memory.clone(),
            queue: ReceiveQueue::new(shape, limit),
            pd,
            context,
            user_context: request.user_context.get(),
            users: 0,
            waiters: VecDeque::new(),
            broken: false,
        })?;
        self.keys.hold_ring(&memory);
        self.keys.hold_pd(pd);
        self.contexts.add_users(context, 1);
        Ok(SrqCreateReply {
            header: Header::default(),
            srq_depth: shape.ring.depth().into(),
            sgl_depth: shape.max_sges.into(),
            place: place(&shape, Hint::Srq(handle)),
            srq_handle: handle.into(),
        })
    }

    pub(crate) fn srq_query(&self, request: &SrqQuery) -> Result<SrqQueryReply, Status> {
        let srq = self.srqs.get(request.srq_handle.get());
        let Srq { queue, memory, .. } = srq.ok_or(Status::INVALID_SRQ)?;
        let pending = queue.consumer.pending(&memory.view(&self.dma));
        Ok(SrqQueryReply {
            header: Header::default(),
            srq_depth: queue.shape.ring.depth().into(),
            sgl_depth: queue.shape.max_sges.into(),
            srq_limit: queue.limit.into(),
            pending: pending.unwrap_or(0).into(),
        })
    }

    pub(crate) fn srq_modify(&mut self, request: &SrqModify) -> Result<Header, Status> {
        let srq = self.srqs.get_mut(request.srq_handle.get());
        let Srq { queue, memory, .. } = srq.ok_or(Status::INVALID_SRQ)?;
        let depth = changed(request.srq_depth);
        let shape = depth.map_or(Ok(queue.shape), |depth| {
            QueueShape::receive(depth, queue.shape.max_sges)
        })?;
        if shape.ring.depth() < queue.shape.ring.depth() {
            return Err(Status::INVALID_RQ_DEPTH);
        }
        let limit = check_limit(changed(request.srq_limit).unwrap_or(queue.limit), &shape)?;
        if depth.is_some() {
            let stag = request.ring_stag.get();
            let new = self.keys.ring(&self.dma, stag, shape.ring.end())?;
            queue.consumer.move_to(shape.ring, &new.view(&self.dma));
            self.keys.release_ring(memory);
            self.keys.hold_ring(&new);
            *memory = new;
        }
        (queue.shape, queue.limit) = (shape, limit);
        Ok(Header::default())
    }

    pub(crate) fn srq_destroy(&mut self, request: &SrqDestroy) -> Result<Header, Status> {
        let handle = request.srq_handle.get();
        let srq = self.srqs.get(handle).ok_or(Status::INVALID_SRQ)?;
        if srq.users > 0 {
            return Err(Status::IN_USE);
        }
        self.keys.release_ring(&srq.memory);
        self.keys.release_pd(srq.pd);
        self.contexts.add_users(srq.context, -1);
        self.srqs.remove(handle);
        Ok(Header::default())
    }

    /// Lets every message that waits at an SRQ try again.
    pub(super) fn resume_waiters(&mut self, srq: u32) {
        while let Some(id) = (self.srqs.get_mut(srq)).and_then(|srq| srq.waiters.pop_front()) {
            if let Some(qp) = self.qps.get_mut(id) {
                qp.in_line = false;
            }
            self.resume(id);
        }
    }
}
