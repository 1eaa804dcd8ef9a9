// SPDX-License-Identifier: GPL-2.0

//! Posting to a kernel consumer's work queues.

use super::encode_path;
use crate::{
    adapter::{Adapter, DmaMemory},
    cq::{Retired, Source},
    mm::Mr,
    sys::rdma::{abi::ib_sge, Extra, Operation, Receives, Remote, SendWr, Sends, WrId},
    wr::{
        codes::{HeaderFlags, QpState, QpType, WrType},
        completion::{Completion, Shadow},
        hint::Hint,
        ledger::{Exclusive, Ledger as _},
        queue::{List, WorkQueue},
        ring::{Ring, Word},
        shape::QueueShape,
        work::{Cqe, Destination, SendRequest, Sge},
    },
};
use kernel::{
    prelude::*,
    sync::{new_spinlock_irq, Arc, SpinLockIrq},
};

pub(super) fn pieces(list: &[ib_sge]) -> impl List + '_ {
    list.iter()
        .map(|sge| Sge::new(sge.lkey, sge.addr, sge.length))
}

fn encode(wr: &SendWr<'_, Mr>, signal_all: bool) -> Result<SendRequest> {
    let flags = HeaderFlags::SIGNALED.when(signal_all || wr.is_signalled())
        | HeaderFlags::READ_FENCE.when(wr.is_fenced())
        | HeaderFlags::INLINE.when(wr.is_inline());
    let local = |kind| SendRequest::new(kind, flags);
    let keyed = |kind, key: u32| SendRequest {
        stag: key.into(),
        ..local(kind)
    };
    let remote = |kind, to: Remote| SendRequest {
        address: to.address.into(),
        ..keyed(kind, to.key)
    };
    let with_immediate = |mut request: SendRequest, immediate| {
        request.header.flags |= HeaderFlags::SOLICITED.when(wr.is_solicited());
        SendRequest {
            immediate,
            ..request
        }
    };

    Ok(match wr.operation {
        Operation::Send(Extra::None) => local(WrType::send(wr.is_solicited(), false)),
        Operation::Send(Extra::Invalidate(key)) => {
            keyed(WrType::send(wr.is_solicited(), true), key)
        }
        Operation::Send(Extra::Immediate(data)) => with_immediate(local(WrType::SEND_IMM), data),
        Operation::Datagram(to, immediate) => {
            let mut request = match immediate {
                Some(data) => with_immediate(local(WrType::SEND_IMM), data),
                None => local(WrType::send(wr.is_solicited(), false)),
            };
            request.set_destination(&Destination {
                path: encode_path(to.path),
                qp: to.qp,
                qkey: to.qkey,
            });
            request
        }
        Operation::Write(to, None) => remote(WrType::RDMA_WRITE, to),
        Operation::Write(to, Some(data)) => {
            with_immediate(remote(WrType::RDMA_WRITE_IMM, to), data)
        }
        Operation::Read(from) => remote(WrType::RDMA_READ, from),
        Operation::ReadInvalidate(from) => remote(WrType::RDMA_READ_INV, from),
        Operation::FetchAdd { target, add } => SendRequest {
            operand: add.into(),
            ..remote(WrType::FETCH_ADD, target)
        },
        Operation::CompareSwap {
            target,
            compare,
            swap,
        } => SendRequest {
            operand: swap.into(),
            argument: compare.into(),
            ..remote(WrType::COMPARE_SWAP, target)
        },
        Operation::Invalidate(key) => keyed(WrType::STAG_INVALIDATE, key),
        Operation::Register(ref registration) => {
            let Mr::Fast(region) = registration.mr else {
                return Err(EINVAL);
            };
            let mut request = local(WrType::NSMR_FASTREG);
            region.encode(registration, &mut request)?;
            request
        }
    })
}

/// Makes sure that what was just submitted will complete, by the adapter or without it.
pub(super) fn announce(adapter: &Adapter, hint: Hint, asked: bool) {
    // Submitting ended in a barrier, so either this sees the halt or the halt sees the requests.
    if adapter.is_halted() {
        adapter.repeat_loss();
    } else if asked {
        adapter.hint(hint);
    }
}

/// The ids of a queue's requests, by slot or tag. The queue itself is given that index as the id.
pub(super) struct Ids(KVVec<Option<WrId>>);

impl Ids {
    pub(super) fn new(shape: QueueShape) -> Result<Self> {
        let depth = shape.ring.depth() as usize;
        let mut ids = KVVec::with_capacity(depth, GFP_KERNEL)?;
        (0..depth).try_for_each(|_| ids.push_within_capacity(None))?;
        Ok(Self(ids))
    }

    #[inline]
    pub(super) fn keep(&mut self, index: usize, id: WrId) {
        self.0[index] = Some(id);
    }

    #[inline]
    pub(super) fn retire(&mut self, completion: Completion) -> Option<Retired> {
        Some((
            self.0.get_mut(completion.wr_id as usize)?.take()?,
            completion,
        ))
    }
}

struct Requests {
    queue: WorkQueue<Exclusive<KVVec<Shadow>>>,
    ids: Ids,
}

/// A send or receive queue.
#[pin_data]
pub(super) struct Queue {
    memory: Arc<DmaMemory>,
    ring: Ring,
    #[pin]
    requests: SpinLockIrq<Requests>,
}

impl Queue {
    pub(super) fn new(shape: QueueShape, memory: &Arc<DmaMemory>) -> Result<Arc<Self>> {
        let shadows = KVVec::from_elem(Shadow::default(), shape.ring.depth() as usize, GFP_KERNEL)?;
        let requests = Requests {
            queue: WorkQueue::new(shape, Exclusive::new(shadows)),
            ids: Ids::new(shape)?,
        };
        let init = pin_init!(Self {
            memory: memory.clone(),
            ring: shape.ring,
            requests <- new_spinlock_irq!(requests),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// The QP's state, which a send queue shows. A halted adapter leaves every QP in error.
    #[inline]
    pub(super) fn state(&self, adapter: &Adapter) -> QpState {
        match adapter.is_halted() {
            true => QpState::ERROR,
            false => QpState::new(self.ring.load(&*self.memory, Word::State)),
        }
    }

    /// Submits what `push` adds, even if it then fails.
    fn post(
        &self,
        adapter: &Adapter,
        qp: u32,
        push: impl FnOnce(&mut Requests) -> Result,
    ) -> Result {
        let mut requests = self.requests.lock();
        let result = push(&mut requests);
        let asked = requests.queue.submit(&*self.memory);
        drop(requests);
        announce(adapter, Hint::Qp(qp), asked);
        result
    }

    pub(super) fn post_sends(
        &self,
        adapter: &Adapter,
        qp: u32,
        service: QpType,
        signal_all: bool,
        chain: &mut Sends<'_, Mr>,
    ) -> Result {
        let memory = &*self.memory;
        self.post(adapter, qp, |Requests { queue, ids }| {
            let state = self.state(adapter);
            if !state.takes_sends() {
                return Err(EINVAL);
            }
            let take = |wr: &SendWr<'_, Mr>| {
                let (slot, request) = (queue.next_slot(), encode(wr, signal_all)?);
                // A QP in error flushes anything: `ib_drain_sq` posts a write to every type.
                if !service.allows(request.kind()) && state != QpState::ERROR {
                    return Err(EINVAL);
                }
                let data = |i| wr.inline_data(i);
                queue.push_send(memory, slot as u64, request, pieces(wr.list()), data)?;
                Ok(slot)
            };
            chain.try_each(take, |slot, id| ids.keep(slot, id))
        })
    }

    pub(super) fn post_receives(
        &self,
        adapter: &Adapter,
        qp: u32,
        chain: &mut Receives<'_>,
    ) -> Result {
        self.post(adapter, qp, |Requests { queue, ids }| {
            let take = |list: &[ib_sge]| {
                let slot = queue.next_slot();
                queue.push_receive(&*self.memory, slot as u64, pieces(list))?;
                Ok(slot)
            };
            chain.try_each(take, |slot, id| ids.keep(slot, id))
        })
    }
}

impl Source for Queue {
    fn complete(&self, cqe: &Cqe) -> Option<Retired> {
        let Requests { queue, ids } = &mut *self.requests.lock();
        ids.retire(queue.ledger.complete(cqe)?)
    }

    fn flush(&self) -> Option<Retired> {
        let Requests { queue, ids } = &mut *self.requests.lock();
        ids.retire(queue.ledger.flush()?)
    }

    fn has_outstanding(&self) -> bool {
        self.requests.lock().queue.ledger.outstanding() > 0
    }

    fn discard(&self) {
        self.requests.lock().queue.ledger.discard();
    }
}
