// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and shared receive queues.

mod iwarp;
mod post;
mod srq;

pub(crate) use self::{iwarp::terms, srq::Srq};

use self::{iwarp::Connection, post::Queue};
use crate::{
    adapter::{Adapter, Kind, Object, QueueMemory, Sink},
    cq::{Attachment, Cq, Source},
    mm::{Mr, Pd},
    sys::{
        rdma::{
            abi::ib_qp_cap, Attributes, Details, NewQp, QpHandle, QpOps, Receives, Sends, State,
        },
        table::{Key, Slot},
    },
    wr::{
        cmd::QpCreate,
        codes::QpFlags,
        limits::{MAX_QPS, MAX_READ_DEPTH},
        shape::{QpShape, QueueShape},
        uabi::CreateQp,
        Be32,
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock},
};

/// The rights of a QP until its consumer narrows them.
const ALL_RIGHTS: QpFlags = QpFlags::RDMA_READ
    .union(QpFlags::MW_BIND)
    .union(QpFlags::RDMA_WRITE)
    .union(QpFlags::RDMA_READ_RESPONSE)
    .union(QpFlags::ATOMIC);

/// The queues of a kernel consumer's QP.
struct Queues {
    send: Arc<Queue>,
    /// There is none beside an SRQ.
    receive: Option<Arc<Queue>>,
    signal_all: bool,
}

impl Queues {
    /// Returns `None` for a process's QP.
    fn new(
        request: &NewQp<'_, Cq, Srq>,
        shape: QpShape,
        memory: &QueueMemory,
        key: Key,
    ) -> Result<Option<(Self, [Attachment; 2])>> {
        let Some(memory) = memory.kernel() else {
            return Ok(None);
        };
        let send = Queue::new(shape.send, memory)?;
        let (receive, receives): (_, Arc<dyn Source>) = match request.srq {
            Some(srq) => (None, srq.pool()?.clone()),
            None => {
                let queue = Queue::new(shape.receive, memory)?;
                (Some(queue.clone()), queue)
            }
        };
        let attachments = [
            request
                .send_cq
                .completions()?
                .attach((key, false), &request.handle, send.clone())?,
            request
                .receive_cq
                .completions()?
                .attach((key, true), &request.handle, receives)?,
        ];
        Ok(Some((
            Self {
                send,
                receive,
                signal_all: request.signal_all,
            },
            attachments,
        )))
    }
}

/// What the adapter may write to for a QP. Dropping an attachment removes the QP's completions.
struct Memory {
    attachments: Option<[Attachment; 2]>,
    _rings: QueueMemory,
}

/// What a QP's verbs work on, until it is destroyed.
struct Control {
    object: Object<Memory>,
    slot: Slot<Arc<dyn Sink>>,
    /// What the consumer has set. The adapter knows better once the QP is connected or has failed.
    attributes: Attributes,
    /// The access flags are the consumer's own choice, and not the connection manager's.
    access_is_chosen: bool,
    /// What the adapter enforces.
    rights: QpFlags,
}

#[pin_data]
pub(crate) struct Qp {
    adapter: Arc<Adapter>,
    number: u32,
    handle: QpHandle,
    has_srq: bool,
    queues: Option<Queues>,
    /// Held across verbs, so events never take it.
    #[pin]
    control: Mutex<Option<Control>>,
    #[pin]
    connection: SpinLock<Connection>,
}

impl Qp {
    pub(crate) fn new(pd: &Pd, request: NewQp<'_, Cq, Srq>) -> Result<Arc<Self>> {
        let adapter = pd.adapter();
        let (wanted, has_srq) = (*request.capacities, request.srq.is_some());
        let send = QueueShape::send(
            wanted.max_send_wr,
            wanted.max_send_sge,
            wanted.max_inline_data,
        )?;
        let receive = match has_srq {
            true => QueueShape::receive(0, 0)?,
            false => QueueShape::receive(wanted.max_recv_wr, wanted.max_recv_sge)?,
        };
        let shape = QpShape::new(send, receive);

        let slot = adapter.sink_slot()?;
        let (memory, completion_context) = match &request.user {
            Some(user) => {
                let CreateQp {
                    ring,
                    completion_context,
                } = user.request()?;
                (
                    QueueMemory::pin(adapter, shape.bytes(), user, ring)?,
                    completion_context,
                )
            }
            None => (QueueMemory::allocate(adapter, shape.bytes())?, slot.key()),
        };
        let (queues, attachments) = Queues::new(&request, shape, &memory, slot.key())?.unzip();

        let reply = adapter.send(&QpCreate {
            user_context: slot.key().into(),
            rnic_handle: adapter.rnic(),
            sq_cq_handle: request.send_cq.handle(),
            rq_cq_handle: request.receive_cq.handle(),
            sq_depth: send.ring.depth().into(),
            rq_depth: receive.ring.depth().into(),
            srq_handle: request.srq.map_or(Be32::ZERO, Srq::handle),
            flags: ALL_RIGHTS | QpFlags::ZERO_STAG.when(queues.is_some()),
            send_sgl_depth: send.max_sges.into(),
            recv_sgl_depth: receive.max_sges.into(),
            rdma_write_sgl_depth: send.max_sges.into(),
            ord: MAX_READ_DEPTH.into(),
            ird: MAX_READ_DEPTH.into(),
            pd_id: pd.id(),
            completion_context: completion_context.into(),
            ring_stag: memory.stag(),
            context_handle: pd.context,
            max_inline: send.max_inline.into(),
            ..Default::default()
        })?;
        let memory = Memory {
            attachments,
            _rings: memory,
        };
        let control = Control {
            object: adapter.own(Kind::Qp, reply.qp_handle, memory),
            slot,
            attributes: Attributes {
                state: Some(State::Init),
                ..Default::default()
            },
            access_is_chosen: false,
            rights: ALL_RIGHTS,
        };
        let number = reply.qp_handle.get();
        if !(2..MAX_QPS + 2).contains(&number) {
            return Err(EIO);
        }

        *request.capacities = ib_qp_cap {
            max_send_wr: send.ring.depth(),
            max_send_sge: send.max_sges,
            max_inline_data: send.max_inline,
            max_recv_wr: if has_srq { 0 } else { receive.ring.depth() },
            max_recv_sge: if has_srq { 0 } else { receive.max_sges },
            ..wanted
        };
        let init = pin_init!(Self {
            adapter: adapter.clone(),
            number,
            handle: request.handle,
            has_srq,
            queues,
            control <- new_mutex!(Some(control)),
            connection <- new_spinlock!(Connection::new(*has_srq)),
        });
        let qp = Arc::pin_init(init, GFP_KERNEL)?;
        qp.with_control(|control| {
            control.slot.fill(qp.clone());
            Ok(())
        })?;
        Ok(qp)
    }

    /// Fails once the QP has been destroyed.
    fn with_control<T>(&self, act: impl FnOnce(&mut Control) -> Result<T>) -> Result<T> {
        act(Option::as_mut(&mut self.control.lock()).ok_or(EINVAL)?)
    }
}

impl QpOps for Qp {
    type Mr = Mr;

    fn number(&self) -> u32 {
        self.number
    }

    fn post_send(&self, chain: &mut Sends<'_, Mr>) -> Result {
        let queues = self.queues.as_ref().ok_or(EINVAL)?;
        queues
            .send
            .post_sends(&self.adapter, self.number, queues.signal_all, chain)
    }

    fn post_receive(&self, chain: &mut Receives<'_>) -> Result {
        let queue = self
            .queues
            .as_ref()
            .and_then(|queues| queues.receive.as_ref());
        queue
            .ok_or(EINVAL)?
            .post_receives(&self.adapter, self.number, chain)
    }

    fn modify(&self, change: &Attributes) -> Result {
        self.with_control(|control| self.transition(control, change))
    }

    fn query(&self) -> Result<Attributes> {
        self.attributes()
    }

    fn describe(&self, details: &mut Details) -> Result {
        self.add_details(details)
    }

    fn destroy(&self) {
        let mut control = self.control.lock();
        *control = None;
        self.close();
    }
}
