// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs.

use crate::{
    context::Context,
    cq::{Attachment, Cq},
    lock,
    queues::{Queue, Queues},
    sources::{Source, SourceId},
    srq::Srq,
    sys::c,
    Errno, Result,
};
use rnic_wr::{
    codes::{HeaderFlags, QpType},
    hint::Hint,
    queue::List,
    shape::{QpShape, QueueShape},
    uabi::CreateQp,
    work::{Destination, SendRequest},
};
use std::{
    mem::replace,
    sync::{Arc, Mutex, MutexGuard},
};

/// What a QP is made from.
pub struct QpInit<'a> {
    pub kind: QpType,
    /// A new iWARP QP is in INIT, and so takes receives.
    pub starts_in_reset: bool,
    pub capacities: c::ibv_qp_cap,
    pub send_cq: &'a Arc<Cq>,
    pub receive_cq: &'a Arc<Cq>,
    pub srq: Option<&'a Arc<Srq>>,
    pub signal_all: bool,
}

pub struct Qp {
    queues: Arc<Queues>,
    attachments: [Attachment; 2],
    /// Held throughout a batch.
    batch_lock: Mutex<()>,
    hint: Hint,
    kind: QpType,
    /// The flags that every send has.
    flags: HeaderFlags,
    has_srq: bool,
}

impl Qp {
    /// `command` creates the QP in the kernel and returns its number.
    pub fn create(init: QpInit, command: impl FnOnce(CreateQp) -> Result<u32>) -> Result<Self> {
        let cap = init.capacities;
        let shape = QpShape::new(
            QueueShape::send(cap.max_send_wr, cap.max_send_sge, cap.max_inline_data)?,
            match init.srq {
                Some(_) => QueueShape::receive(0, 0)?,
                None => QueueShape::receive(cap.max_recv_wr, cap.max_recv_sge)?,
            },
        );
        let queues = Arc::new(Queues::new(shape, !init.starts_in_reset)?);
        let receives = match init.srq {
            Some(srq) => Source::Shared(srq.clone()),
            None => Source::Receive(queues.clone()),
        };
        let send = Attachment::new(init.send_cq, Source::Send(queues.clone()))?;
        let receive = Attachment::new(init.receive_cq, receives)?;
        let number = command(CreateQp {
            ring: queues.memory.user_ring(),
            completion_context: SourceId::completion_context(send.id, receive.id),
        })?;
        queues.qp_number.get_or_init(|| number);
        Ok(Self {
            queues,
            attachments: [send, receive],
            batch_lock: Mutex::default(),
            hint: Hint::Qp(number),
            kind: init.kind,
            flags: HeaderFlags::SIGNALED.when(init.signal_all),
            has_srq: init.srq.is_some(),
        })
    }

    /// Runs `command`, which moves the QP to RESET, and forgets its requests and completions.
    pub fn reset(&self, command: impl FnOnce() -> Result) -> Result {
        // A request posted meanwhile might be forgotten here but not by the adapter.
        let queues = [&self.queues.send, &self.queues.receive];
        let was_open = queues.map(|queue| replace(&mut lock(queue).open, false));
        if let Err(error) = command() {
            for (queue, open) in queues.into_iter().zip(was_open) {
                lock(queue).open = open;
            }
            return Err(error);
        }
        for (queue, attachment) in queues.into_iter().zip(&self.attachments) {
            attachment.purge();
            lock(queue).work.discard();
        }
        Ok(())
    }

    /// Takes requests again, after a move to any state but RESET.
    pub fn reopen(&self) {
        lock(&self.queues.send).open = true;
        lock(&self.queues.receive).open = true;
    }

    // Under an emulator a call and its return cost as much as this function.
    #[inline(always)]
    pub fn sends(&self) -> Posting<'_> {
        loop {
            let queue = lock(&self.queues.send);
            if !queue.in_batch {
                return self.sends_to(queue);
            }
            drop(queue);
            drop(self.start_batch());
        }
    }

    /// Waits until no other thread is making a batch.
    #[inline]
    pub fn start_batch(&self) -> BatchGuard<'_> {
        BatchGuard {
            qp: self,
            _guard: lock(&self.batch_lock),
        }
    }

    #[inline]
    fn sends_to<'a>(&'a self, queue: MutexGuard<'a, Queue>) -> Posting<'a> {
        Posting {
            accepts: queue.open && queue.work.state(&self.queues.memory).takes_sends(),
            queue,
            qp: self,
        }
    }

    #[inline]
    pub fn receives(&self) -> Posting<'_> {
        let queue = lock(&self.queues.receive);
        Posting {
            accepts: queue.open && !self.has_srq,
            queue,
            qp: self,
        }
    }
}

/// The sole right to post sends. The queue is locked only for each step, so that the holder may
/// poll in between.
pub struct BatchGuard<'a> {
    qp: &'a Qp,
    _guard: MutexGuard<'a, ()>,
}

impl<'a> BatchGuard<'a> {
    #[inline]
    pub fn is_datagram(&self) -> bool {
        self.qp.kind.is_datagram()
    }

    /// For requests that stay pushed but not submitted.
    #[inline]
    pub fn step(&self) -> Posting<'a> {
        let mut queue = lock(&self.qp.queues.send);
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
    queue: MutexGuard<'a, Queue>,
    accepts: bool,
}

impl Posting<'_> {
    #[inline]
    pub fn is_datagram(&self) -> bool {
        self.qp.kind.is_datagram()
    }

    /// Fails if the QP's state rules out posting.
    #[inline]
    pub fn admit(&self) -> Result {
        Errno::INVALID.unless(self.accepts)
    }

    /// If the request is inline, `data(i)` must be the bytes of piece `i`.
    #[inline]
    pub fn push_send<'a>(
        &mut self,
        wr_id: u64,
        mut request: SendRequest,
        list: impl List,
        data: impl Fn(usize) -> &'a [u8],
    ) -> Result {
        self.admit()?;
        Errno::INVALID.unless(self.qp.kind.allows(request.kind()))?;
        request.header.flags |= self.qp.flags;
        let (work, memory) = (&mut self.queue.work, &self.qp.queues.memory);
        Ok(work.push_send(memory, wr_id, request, list, data)?)
    }

    /// Gives the send that was pushed last its destination.
    #[inline]
    pub fn address_last(&mut self, to: &Destination) {
        self.queue.work.address_last(&self.qp.queues.memory, to);
    }

    #[inline]
    pub fn push_receive(&mut self, wr_id: u64, list: impl List) -> Result {
        self.admit()?;
        let memory = &self.qp.queues.memory;
        Ok(self.queue.work.push_receive(memory, wr_id, list)?)
    }

    #[inline(always)]
    pub fn submit(mut self, context: &Context) {
        if self.queue.work.submit(&self.qp.queues.memory) | context.is_audited {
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
