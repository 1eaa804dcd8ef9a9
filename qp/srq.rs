// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::post::{announce, pieces, Ids};
use crate::{
    adapter::{DmaMemory, Kind, Object, QueueMemory, Sink},
    cq::{Cq, Retired, Source},
    mm::Pd,
    sys::{
        rdma::{
            abi::{ib_sge, ib_srq_attr},
            NewSrq, Receives, SrqEvent, SrqHandle, SrqOps, Udata,
        },
        table::Slot,
    },
    wr::{
        cmd::{SrqCreate, SrqModify, SrqQuery, KEEP},
        codes::EventId,
        event::Event,
        hint::Hint,
        queue::{SharedQueue, Tag},
        shape::QueueShape,
        uabi::{CreateQp, SrqResponse},
        work::Cqe,
        Be32,
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, new_spinlock_irq, Arc, Mutex, SpinLockIrq},
};

impl Sink for SrqHandle {
    fn event(&self, event: &Event, _: &[u8]) {
        match EventId::new(event.header.id) {
            EventId::SRQ_LIMIT_REACHED => self.raise(SrqEvent::LimitReached),
            EventId::SRQ_CATASTROPHIC_ERROR => self.raise(SrqEvent::Error),
            _ => {}
        }
    }
}

/// A kernel consumer's receives.
#[pin_data]
pub(super) struct Pool {
    memory: Arc<DmaMemory>,
    #[pin]
    receives: SpinLockIrq<(SharedQueue<KVVec<Tag>>, Ids)>,
}

impl Pool {
    fn new(shape: QueueShape, memory: &Arc<DmaMemory>) -> Result<Arc<Self>> {
        let tags = KVVec::from_elem(Tag::default(), shape.ring.depth() as usize, GFP_KERNEL)?;
        let receives = (SharedQueue::new(shape, tags), Ids::new(shape)?);
        let init = pin_init!(Self {
            memory: memory.clone(),
            receives <- new_spinlock_irq!(receives),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }
}

/// Receives belong to no QP until they complete, so a QP has none to flush or discard.
impl Source for Pool {
    fn complete(&self, cqe: &Cqe) -> Option<Retired> {
        let (queue, ids) = &mut *self.receives.lock();
        ids.retire(queue.complete(cqe)?)
    }

    fn flush(&self) -> Option<Retired> {
        None
    }

    fn has_outstanding(&self) -> bool {
        false
    }

    fn discard(&self) {}
}

/// Locked across a modification, which may replace it.
type Ring = Pin<KBox<Mutex<(QueueShape, QueueMemory)>>>;

pub(crate) struct Srq {
    object: Object<Ring>,
    pool: Option<Arc<Pool>>,
    _slot: Slot<Arc<dyn Sink>>,
}

impl Srq {
    pub(crate) fn new(pd: &Pd, request: NewSrq<'_, Pd, Cq>) -> Result<Self> {
        let (adapter, attributes) = (pd.adapter(), request.attributes);
        let shape = QueueShape::receive(attributes.max_wr, attributes.max_sge)?;
        let slot = adapter.sink_slot()?;
        slot.fill(Arc::new(request.handle, GFP_KERNEL)?);

        let (bytes, user) = (shape.ring.end(), request.user.as_ref());
        let (memory, completion_context) = match (request.xrc, user) {
            (None, _) => (QueueMemory::new(adapter, bytes, user)?, 0),
            (Some(_), None) => return Err(EOPNOTSUPP),
            (Some(_), Some(user)) => {
                let asked: CreateQp = user.request()?;
                let memory = QueueMemory::pin(adapter, bytes, user, asked.ring)?;
                (memory, asked.completion_context)
            }
        };
        let xrc = request.xrc.map(|(domain, cq)| (domain.id(), cq.handle()));
        let (xrc_domain, cq_handle) = xrc.unwrap_or_default();
        let pool = memory
            .kernel()
            .map(|memory| Pool::new(shape, memory))
            .transpose()?;
        // The limit is armed only by a later modification.
        let create = SrqCreate {
            user_context: slot.key().into(),
            rnic_handle: adapter.rnic(),
            srq_depth: shape.ring.depth().into(),
            sgl_depth: shape.max_sges.into(),
            pd_id: pd.id(),
            ring_stag: memory.stag(),
            context_handle: pd.context,
            cq_handle,
            xrc_domain,
            completion_context: completion_context.into(),
            ..Default::default()
        };
        let ring = KBox::pin_init(new_mutex!((shape, memory)), GFP_KERNEL)?;
        let srq = Self {
            object: adapter.own(Kind::Srq, adapter.send(&create)?.srq_handle, ring),
            pool,
            _slot: slot,
        };
        if let Some(user) = request.user {
            user.respond(&SrqResponse {
                handle: srq.handle().get(),
                reserved: 0,
            })?;
        }
        (attributes.max_wr, attributes.max_sge) = (shape.ring.depth(), shape.max_sges);
        Ok(srq)
    }

    pub(super) fn handle(&self) -> Be32 {
        self.object.handle()
    }

    /// Fails for a process's SRQ.
    pub(super) fn pool(&self) -> Result<&Arc<Pool>> {
        self.pool.as_ref().ok_or(EINVAL)
    }
}

impl SrqOps for Srq {
    fn number(&self) -> u32 {
        self.handle().get() & 0xff_ffff
    }

    fn post(&self, chain: &mut Receives<'_>) -> Result {
        let Pool { memory, receives } = &**self.pool()?;
        let mut receives = receives.lock();
        let (queue, ids) = &mut *receives;
        let take = |list: &[ib_sge]| {
            let tag = queue.next_tag();
            queue.push(&**memory, tag.into(), pieces(list))?;
            Ok(tag as usize)
        };
        let result = chain.try_each(take, |tag, id| ids.keep(tag, id));
        let asked = queue.submit(&**memory);
        drop(receives);
        announce(self.object.adapter(), Hint::Srq(self.handle().get()), asked);
        result
    }

    fn query(&self) -> Result<ib_srq_attr> {
        let adapter = self.object.adapter();
        let reply = adapter.send(&SrqQuery {
            rnic_handle: adapter.rnic(),
            srq_handle: self.handle(),
            ..Default::default()
        })?;
        let shape = self.object.memory().lock().0;
        Ok(ib_srq_attr {
            max_wr: shape.ring.depth(),
            max_sge: shape.max_sges,
            srq_limit: reply.srq_limit.get(),
        })
    }

    fn modify(&self, depth: Option<u32>, limit: Option<u32>, user: Option<Udata<'_>>) -> Result {
        let adapter = self.object.adapter();
        let mut ring = self.object.memory().lock();
        let shape =
            QueueShape::receive(depth.unwrap_or(0).max(ring.0.ring.depth()), ring.0.max_sges)?;
        if limit.is_some_and(|limit| limit > shape.ring.depth()) {
            return Err(EINVAL);
        }
        // Posting must stop while the ring moves, which a kernel consumer's cannot be made to do.
        let grow = || {
            QueueMemory::new(
                adapter,
                shape.ring.end(),
                Some(user.as_ref().ok_or(EOPNOTSUPP)?),
            )
        };
        let grown = (shape != ring.0).then(grow).transpose()?;
        adapter.send(&SrqModify {
            rnic_handle: adapter.rnic(),
            srq_handle: self.handle(),
            srq_limit: limit.map_or(KEEP, Be32::new),
            srq_depth: grown.as_ref().map_or(KEEP, |_| shape.ring.depth().into()),
            ring_stag: grown.as_ref().map_or(Be32::ZERO, QueueMemory::stag),
            ..Default::default()
        })?;
        if let Some(memory) = grown {
            *ring = (shape, memory);
        }
        Ok(())
    }
}
