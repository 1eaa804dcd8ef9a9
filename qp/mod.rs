// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and shared receive queues.

mod events;
mod iwarp;
mod post;
mod report;
mod roce;
mod srq;

pub(crate) use self::{
    iwarp::{terms, Iwarp},
    roce::{encode_path, Roce},
    srq::Srq,
};

use self::{events::Progress, post::Queue};
use crate::{
    adapter::{Adapter, Kind, Object, QueueMemory, Sink},
    cq::{Attachment, Cq, Source},
    mm::{Mr, Pd},
    sys::{
        rdma::{
            abi::ib_qp_cap, Access, Attributes, Details, NewQp, QpHandle, QpOps, Receives, Sends,
            Service, State,
        },
        table::{Key, Slot},
    },
    wr::{
        cmd::QpCreate,
        codes::{QpFlags, QpState, QpType},
        event::Event,
        limits::MAX_QPS,
        shape::{QpShape, QueueShape},
        uabi::CreateQp,
        Be32,
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock},
};

/// What any QP may do itself.
const OWN_RIGHTS: QpFlags = QpFlags::RDMA_READ.union(QpFlags::MW_BIND);

/// What `access` lets a QP's peer do.
fn peer_rights(access: Access) -> QpFlags {
    QpFlags::RDMA_WRITE.when(access.has(Access::REMOTE_WRITE))
        | QpFlags::RDMA_READ_RESPONSE.when(access.has(Access::REMOTE_READ))
        | QpFlags::ATOMIC.when(access.has(Access::REMOTE_ATOMIC))
}

/// The part of a QP that depends on the adapter's personality: its state machine.
pub(crate) trait Protocol: Sized + 'static {
    /// What verbs remember beside the attributes.
    type Settings: Default + Send + Unpin;
    /// What events change.
    type Connection: Default + Send + Unpin;

    /// The state that a new QP reports, what it may do, and its IRD and ORD.
    const FIRST_STATE: State;
    const FIRST_RIGHTS: QpFlags;
    const FIRST_READ_DEPTH: u32;
    /// Whether receives may be posted while the adapter has the QP IDLE.
    const RECEIVES_WHEN_IDLE: bool;

    /// The one transition function.
    fn modify(qp: &Qp<Self>, control: &mut Control<Self>, change: &Attributes) -> Result;
    /// Any user can ask about any QP, through `rdma resource`. So this and the next hold no lock
    /// across their verb.
    fn query(qp: &Qp<Self>) -> Result<Attributes>;
    fn describe(qp: &Qp<Self>, details: &mut Details) -> Result;
    /// An event from the QP's present use. This and the next run under a spinlock.
    fn event(qp: &Qp<Self>, connection: &mut Self::Connection, event: &Event, bytes: &[u8]);
    /// The adapter has ended the connection, if there was one.
    fn close(connection: &mut Self::Connection);
}

/// The queues of a kernel consumer's QP.
struct Queues {
    send: Arc<Queue>,
    /// There is none beside an SRQ.
    receive: Option<Arc<Queue>>,
    signal_all: bool,
}

impl Queues {
    /// Returns `None` for a process's QP, and for an XRC target.
    fn new(
        request: &NewQp<'_, Cq, Srq>,
        shape: QpShape,
        memory: &QueueMemory,
        key: Key,
    ) -> Result<Option<(Self, [Attachment; 2])>> {
        let Some((memory, [send_cq, receive_cq])) = memory.kernel().zip(request.cqs) else {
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
            send_cq
                .completions()?
                .attach((key, false), &request.handle, send.clone())?,
            receive_cq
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
pub(crate) struct Control<P: Protocol> {
    object: Object<Memory>,
    slot: Slot<Arc<dyn Sink>>,
    /// What the consumer has set. The adapter knows better once the QP is connected or has failed.
    attributes: Attributes,
    settings: P::Settings,
}

#[pin_data]
pub(crate) struct Qp<P: Protocol> {
    adapter: Arc<Adapter>,
    number: u32,
    service: Service,
    handle: QpHandle,
    has_srq: bool,
    queues: Option<Queues>,
    /// Held across verbs, so events never take it.
    #[pin]
    control: Mutex<Option<Control<P>>>,
    #[pin]
    progress: SpinLock<Progress<P>>,
}

impl From<Service> for QpType {
    fn from(service: Service) -> Self {
        match service {
            Service::Reliable => Self::RC,
            Service::Unreliable => Self::UC,
            Service::Datagram => Self::UD,
            Service::General => Self::GSI,
            Service::XrcInitiator => Self::XRC_INITIATOR,
            Service::XrcTarget => Self::XRC_TARGET,
        }
    }
}

impl<P: Protocol> Qp<P> {
    pub(crate) fn new(pd: &Pd, request: NewQp<'_, Cq, Srq>) -> Result<Arc<Self>> {
        let adapter = pd.adapter();
        let (wanted, has_srq) = match request.service {
            Service::XrcTarget => (Default::default(), false),
            // A kernel consumer's work request has no place for the number of an SRQ.
            Service::XrcInitiator if request.user.is_none() => return Err(EOPNOTSUPP),
            _ => (*request.capacities, request.srq.is_some()),
        };
        let sends = request.service != Service::XrcTarget;
        let receives = sends && !has_srq && request.service != Service::XrcInitiator;
        let send = QueueShape::send(
            wanted.max_send_wr,
            wanted.max_send_sge,
            wanted.max_inline_data,
        )?;
        let receive = match receives {
            true => QueueShape::receive(wanted.max_recv_wr, wanted.max_recv_sge)?,
            false => QueueShape::receive(0, 0)?,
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

        let [sq_cq_handle, rq_cq_handle] = request
            .cqs
            .map_or([Be32::ZERO; 2], |cqs| cqs.map(Cq::handle));
        let reply = adapter.send(&QpCreate {
            user_context: slot.key().into(),
            rnic_handle: adapter.rnic(),
            sq_cq_handle,
            rq_cq_handle,
            sq_depth: send.ring.depth().into(),
            rq_depth: receive.ring.depth().into(),
            srq_handle: request.srq.map_or(Be32::ZERO, Srq::handle),
            flags: P::FIRST_RIGHTS | QpFlags::ZERO_STAG.when(queues.is_some()),
            send_sgl_depth: send.max_sges.into(),
            recv_sgl_depth: receive.max_sges.into(),
            rdma_write_sgl_depth: send.max_sges.into(),
            ord: P::FIRST_READ_DEPTH.into(),
            ird: P::FIRST_READ_DEPTH.into(),
            pd_id: pd.id(),
            completion_context: completion_context.into(),
            ring_stag: memory.stag(),
            context_handle: pd.context,
            max_inline: send.max_inline.into(),
            qp_type: request.service.into(),
            process: (queues.as_ref()).map_or_else(report::current_process, |_| Default::default()),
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
                state: Some(P::FIRST_STATE),
                ..Default::default()
            },
            settings: Default::default(),
        };
        let number = reply.qp_handle.get();
        match (request.service, number) {
            (Service::General, 1) => pd.mark_resident(),
            (Service::General, _) => return Err(EIO),
            _ if (2..MAX_QPS + 2).contains(&number) => {}
            _ => return Err(EIO),
        }

        *request.capacities = ib_qp_cap {
            max_send_wr: u32::from(sends) * send.ring.depth(),
            max_send_sge: u32::from(sends) * send.max_sges,
            max_inline_data: u32::from(sends) * send.max_inline,
            max_recv_wr: u32::from(receives) * receive.ring.depth(),
            max_recv_sge: u32::from(receives) * receive.max_sges,
            ..wanted
        };
        let init = pin_init!(Self {
            adapter: adapter.clone(),
            number,
            service: request.service,
            handle: request.handle,
            has_srq,
            queues,
            control <- new_mutex!(Some(control)),
            progress <- new_spinlock!(Progress::new(*has_srq)),
        });
        let qp = Arc::pin_init(init, GFP_KERNEL)?;
        qp.with_control(|control| {
            control.slot.fill(qp.clone());
            Ok(())
        })?;
        Ok(qp)
    }

    /// Fails once the QP has been destroyed.
    fn with_control<T>(&self, act: impl FnOnce(&mut Control<P>) -> Result<T>) -> Result<T> {
        act(Option::as_mut(&mut self.control.lock()).ok_or(EINVAL)?)
    }

    /// The adapter has made the QP IDLE, and has forgotten its work and attributes.
    fn was_reset(&self, control: &mut Control<P>) {
        let attachments = control.object.memory().attachments.iter().flatten();
        attachments.for_each(Attachment::purge);
        control.attributes = Attributes {
            state: Some(State::Reset),
            ..Default::default()
        };
        self.progress.lock().restart(self.has_srq);
    }
}

impl<P: Protocol> QpOps for Qp<P> {
    type Mr = Mr;

    fn number(&self) -> u32 {
        self.number
    }

    fn post_send(&self, chain: &mut Sends<'_, Mr>) -> Result {
        let queues = self.queues.as_ref().ok_or(EINVAL)?;
        let (service, signal_all) = (self.service.into(), queues.signal_all);
        queues
            .send
            .post_sends(&self.adapter, self.number, service, signal_all, chain)
    }

    fn post_receive(&self, chain: &mut Receives<'_>) -> Result {
        let queues = self.queues.as_ref().ok_or(EINVAL)?;
        if !P::RECEIVES_WHEN_IDLE && queues.send.state(&self.adapter) == QpState::IDLE {
            return Err(EINVAL);
        }
        let queue = queues.receive.as_ref().ok_or(EINVAL)?;
        queue.post_receives(&self.adapter, self.number, chain)
    }

    fn modify(&self, change: &Attributes) -> Result {
        self.with_control(|control| {
            let from = control.attributes.state.unwrap_or(State::Reset);
            let result = P::modify(self, control, change);
            self.report(from, change, result.is_err());
            result
        })
    }

    fn query(&self) -> Result<Attributes> {
        P::query(self)
    }

    fn describe(&self, details: &mut Details) -> Result {
        P::describe(self, details)
    }

    fn destroy(&self) {
        let mut control = self.control.lock();
        *control = None;
        self.close();
    }
}
