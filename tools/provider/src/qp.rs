// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs.

use crate::{
    context::Context,
    cq::{Attachment, Cq},
    domain::Domain,
    ledger::SharedLedger,
    sources::{Source, SourceId},
    srq::Srq,
    sys::{c, Guard, Lock, Resource, RingMemory},
    Errno, Result,
};
use rnic_wr::{
    codes::{HeaderFlags, QpType},
    hint::Hint,
    queue::{List, WorkQueue},
    shape::{QpShape, QueueShape},
    uabi::CreateQp,
    work::SendRequest,
};
use std::{mem::replace, sync::Arc};

/// What a QP is made from. The default is an XRC target's, but for its type.
#[derive(Default)]
pub struct QpInit<'a> {
    pub kind: QpType,
    /// A new iWARP QP is in INIT, and so takes receives.
    pub starts_in_init: bool,
    pub capacities: c::ibv_qp_cap,
    pub send_cq: Option<&'a Arc<Cq>>,
    pub receive_cq: Option<&'a Arc<Cq>>,
    pub srq: Option<&'a Arc<Srq>>,
    pub signal_all: bool,
    pub domain: Domain,
}

struct Queue {
    work: WorkQueue<SharedLedger>,
    /// Whether requests may be posted.
    open: bool,
    /// Whether the requests that are pushed but not submitted belong to an unfinished batch.
    in_batch: bool,
}

pub struct Qp {
    send: Lock<Queue>,
    receive: Lock<Queue>,
    attachments: [Option<Attachment>; 2],
    memory: RingMemory,
    /// Held throughout a batch.
    batch_lock: Lock<()>,
    hint: Hint,
    kind: QpType,
    signal_all: bool,
    takes_receives: bool,
    _domain: Domain,
}

impl Qp {
    /// `command` creates the QP in the kernel and returns its number.
    pub fn create(init: QpInit, command: impl FnOnce(CreateQp) -> Result<u32>) -> Result<Self> {
        let (cap, threading) = (init.capacities, init.domain.threading);
        let takes_receives = init.receive_cq.is_some() && init.srq.is_none();
        let shape = QpShape::new(
            QueueShape::send(cap.max_send_wr, cap.max_send_sge, cap.max_inline_data)?,
            match takes_receives {
                true => QueueShape::receive(cap.max_recv_wr, cap.max_recv_sge)?,
                false => QueueShape::receive(0, 0)?,
            },
        );
        let memory = init.domain.ring(Resource::Qp, shape.bytes())?;
        let (sends, receives) = (
            SharedLedger::new(&shape.send.ring)?,
            SharedLedger::new(&shape.receive.ring)?,
        );
        let source = match init.srq {
            Some(srq) => Source::Shared(srq.clone()),
            None => Source::Own(receives.clone()),
        };
        let attach =
            |cq: Option<&Arc<Cq>>, source| cq.map(|cq| Attachment::new(cq, source)).transpose();
        let attachments = [
            attach(init.send_cq, Source::Own(sends.clone()))?,
            attach(init.receive_cq, source)?,
        ];
        let [send_id, receive_id] = attachments
            .each_ref()
            .map(|own| own.as_ref().map(|own| own.id));
        let number = command(CreateQp {
            ring: memory.user_ring(),
            completion_context: SourceId::completion_context(send_id, receive_id),
        })?;
        let queue = |shape, ledger: SharedLedger| {
            ledger.qp_number().get_or_init(|| number);
            let queue = Queue {
                work: WorkQueue::new(shape, ledger),
                open: init.starts_in_init,
                in_batch: false,
            };
            Lock::new(queue, threading)
        };
        Ok(Self {
            send: queue(shape.send, sends),
            receive: queue(shape.receive, receives),
            attachments,
            memory,
            batch_lock: Lock::new((), threading),
            hint: Hint::Qp(number),
            kind: init.kind,
            signal_all: init.signal_all,
            takes_receives,
            _domain: init.domain,
        })
    }

    /// Runs `command`, which moves the QP to RESET, and forgets its requests and completions.
    pub fn reset(&self, command: impl FnOnce() -> Result) -> Result {
        // A request posted meanwhile might be forgotten here but not by the adapter.
        let queues = [&self.send, &self.receive];
        let was_open = queues.map(|queue| replace(&mut queue.lock().open, false));
        if let Err(error) = command() {
            for (queue, open) in queues.into_iter().zip(was_open) {
                queue.lock().open = open;
            }
            return Err(error);
        }
        self.attachments
            .iter()
            .flatten()
            .for_each(Attachment::purge);
        Ok(())
    }

    /// Takes requests again, after a move to any state but RESET.
    pub fn reopen(&self) {
        self.send.lock().open = true;
        self.receive.lock().open = true;
    }

    // Under an emulator a call and its return cost as much as this function.
    #[inline(always)]
    pub fn sends(&self) -> Posting<'_> {
        let mut queue = self.send.own();
        while queue.in_batch {
            drop(queue);
            self.await_batch();
            queue = self.send.own();
        }
        self.sends_to(queue)
    }

    #[cold]
    #[inline(never)]
    fn await_batch(&self) {
        drop(self.start_batch());
    }

    /// Waits until no other thread is making a batch.
    #[inline]
    pub fn start_batch(&self) -> BatchGuard<'_> {
        BatchGuard {
            qp: self,
            _guard: self.batch_lock.own(),
        }
    }

    #[inline]
    fn sends_to<'a>(&'a self, queue: Guard<'a, Queue>) -> Posting<'a> {
        Posting {
            accepts: queue.open && queue.work.state(&self.memory).takes_sends(),
            queue,
            qp: self,
        }
    }

    #[inline]
    pub fn receives(&self) -> Posting<'_> {
        let queue = self.receive.own();
        Posting {
            accepts: queue.open && self.takes_receives,
            queue,
            qp: self,
        }
    }
}

/// The sole right to post sends. The queue is locked only for each step, so that the holder may
/// poll in between.
pub struct BatchGuard<'a> {
    qp: &'a Qp,
    _guard: Guard<'a, ()>,
}

impl<'a> BatchGuard<'a> {
    #[inline]
    pub fn kind(&self) -> QpType {
        self.qp.kind
    }

    /// For requests that stay pushed but not submitted.
    #[inline]
    pub fn step(&self) -> Posting<'a> {
        let mut queue = self.qp.send.own();
        queue.in_batch = true;
        self.qp.sends_to(queue)
    }

    /// For submitting or aborting them all.
    #[inline]
    pub fn last_step(self) -> Posting<'a> {
        let mut posting = self.step();
        posting.queue.in_batch = false;
        posting
    }
}

/// Requests on their way into a work queue, which is locked meanwhile.
pub struct Posting<'a> {
    qp: &'a Qp,
    queue: Guard<'a, Queue>,
    accepts: bool,
}

impl Posting<'_> {
    #[inline]
    pub fn kind(&self) -> QpType {
        self.qp.kind
    }

    /// Fails if the QP's state rules out posting.
    #[inline]
    pub fn admit(&self) -> Result {
        Errno::INVALID.unless(self.accepts)
    }

    /// If the request is inline, `data(i)` must be the bytes of piece `i`.
    #[inline(always)]
    pub fn push_send<'a>(
        &mut self,
        wr_id: u64,
        mut request: SendRequest,
        list: impl List,
        data: impl Fn(usize) -> &'a [u8],
    ) -> Result {
        self.admit()?;
        Errno::INVALID.unless(self.qp.kind.allows(request.kind()))?;
        request.header.flags |= HeaderFlags::SIGNALED.when(self.qp.signal_all);
        let (work, memory) = (&mut self.queue.work, &self.qp.memory);
        Ok(work.push_send(memory, wr_id, request, list, data)?)
    }

    /// Has `address` say where the send that was pushed last goes.
    #[inline]
    pub fn address_last(&mut self, address: impl FnOnce(&mut SendRequest)) {
        self.queue.work.address_last(&self.qp.memory, address);
    }

    #[inline]
    pub fn push_receive(&mut self, wr_id: u64, list: impl List) -> Result {
        self.admit()?;
        let memory = &self.qp.memory;
        Ok(self.queue.work.push_receive(memory, wr_id, list)?)
    }

    #[inline(always)]
    pub fn submit(mut self, context: &Context) {
        if self.queue.work.submit(&self.qp.memory) | context.is_audited {
            drop(self.queue);
            match context.is_audited {
                true => context.audit(self.qp.hint),
                false => context.hint(self.qp.hint),
            }
        }
    }

    /// Takes back what has been pushed.
    pub fn abort(mut self) {
        self.queue.work.abort();
    }
}
