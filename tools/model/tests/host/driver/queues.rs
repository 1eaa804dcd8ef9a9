// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Contexts, CQs, QPs and SRQs, and the work that goes through them.

use super::*;
use rnic_wr::{
    completion::Shadow,
    ledger::Exclusive,
    queue::{SharedQueue, Tag, WorkQueue},
    ring::Arming,
};
use std::sync::LazyLock;

/// All that a process's QP may do.
pub const USER: QpFlags = QpFlags::RDMA_READ
    .union(QpFlags::RDMA_WRITE)
    .union(QpFlags::RDMA_READ_RESPONSE)
    .union(QpFlags::MW_BIND)
    .union(QpFlags::ATOMIC);
pub const KERNEL: QpFlags = USER.union(QpFlags::ZERO_STAG);

/// The handles of a QP and of its send queue's CQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qp {
    pub handle: u32,
    pub cq: u32,
}

pub struct CqRing {
    pub region: Region,
    pub consumer: Consumer,
    pub arming: Arming,
    pub user_context: u64,
}

pub struct QpRings {
    pub region: Region,
    pub send: WorkQueue<Exclusive<Vec<Shadow>>>,
    pub receive: WorkQueue<Exclusive<Vec<Shadow>>>,
    pub created: QpCreate,
}

pub struct SrqRing {
    pub region: Region,
    pub queue: SharedQueue<Vec<Tag>>,
    pub created: SrqCreate,
}

/// The host's side of each queue, by handle.
#[derive(Default)]
pub struct Queues {
    pub cqs: BTreeMap<u32, CqRing>,
    pub qps: BTreeMap<u32, QpRings>,
    pub srqs: BTreeMap<u32, SrqRing>,
    /// The key of each context's ring.
    pub contexts: BTreeMap<u32, u32>,
}

pub fn slots<T: Clone + Default>(shape: QueueShape) -> Vec<T> {
    vec![T::default(); shape.ring.depth() as usize]
}

/// A signalled work request.
pub fn work(kind: WrType) -> SendRequest {
    SendRequest::new(kind, HeaderFlags::SIGNALED)
}

/// A signalled work request that names the key and address of `target`.
pub fn work_on(kind: WrType, target: Sge) -> SendRequest {
    with!(work(kind), stag = target.stag, address = target.address)
}

/// Binds the window `stag` to `part` of a region.
pub fn binding(stag: u32, part: Sge, access: MemFlags) -> SendRequest {
    with!(
        work_on(WrType::MW_BIND, part),
        stag = stag,
        region = part.stag,
        operand = u64::from(part.length.get()),
        access = access,
    )
}

impl Host {
    /// A process's context.
    pub fn context(&mut self) -> u32 {
        let ring = self.ring_region(HINTS.end());
        let reply = verb!(self, ContextCreate, ring_stag = ring.stag).unwrap();
        let handle = reply.context_handle.get();
        self.queues.contexts.insert(handle, ring.stag);
        self.rings
            .hints
            .insert(handle, (ring.area, Hints::default()));
        handle
    }

    pub fn cq_request(&mut self, depth: u32) -> (CqCreate, Region) {
        let region = self.ring_region(completion_ring(depth).unwrap().end());
        let request = request!(
            self,
            CqCreate,
            user_context = self.next_serial(),
            msg_size = 64,
            depth = depth,
            ring_stag = region.stag,
        );
        (request, region)
    }

    pub fn cq_on(&mut self, vector: u32, depth: u32) -> u32 {
        let (request, region) = self.cq_request(depth);
        let reply = self.call(with!(request, vector = vector)).unwrap();
        let ring = CqRing {
            region,
            consumer: Consumer::new(completion_ring(depth).unwrap()),
            arming: Arming::default(),
            user_context: request.user_context.get(),
        };
        self.queues.cqs.insert(reply.cq_handle.get(), ring);
        reply.cq_handle.get()
    }

    pub fn cq(&mut self, depth: u32) -> u32 {
        self.cq_on(0, depth)
    }

    pub fn arm(&mut self, cq: u32, when: Notify) {
        let cq = self.queues.cqs.get_mut(&cq).unwrap();
        cq.arming.arm(cq.consumer.ring(), &cq.region.area, when);
    }

    /// The request for an ordinary QP, which lacks only its ring.
    pub fn qp_request(&mut self, cq: u32) -> QpCreate {
        request!(
            self,
            QpCreate,
            user_context = self.next_serial(),
            completion_context = self.next_serial(),
            sq_cq_handle = cq,
            rq_cq_handle = cq,
            sq_depth = 16,
            rq_depth = 16,
            flags = USER,
            send_sgl_depth = 4,
            rdma_write_sgl_depth = 4,
            recv_sgl_depth = 4,
            ord = 4,
            ird = 4,
            pd_id = PD,
        )
    }

    /// Gives the request a ring, and creates the QP.
    pub fn create_qp(&mut self, r: QpCreate) -> Qp {
        let send = QueueShape::send(r.sq_depth.get(), r.send_sgl_depth.get(), r.max_inline.get());
        let receive = QueueShape::receive(r.rq_depth.get(), r.recv_sgl_depth.get());
        let shape = QpShape::new(send.unwrap(), receive.unwrap());
        let region = self.ring_region(shape.bytes());
        let created = with!(r, ring_stag = region.stag);
        let handle = self.call(created).unwrap().qp_handle.get();
        let rings = QpRings {
            region,
            send: WorkQueue::new(shape.send, Exclusive::new(slots(shape.send))),
            receive: WorkQueue::new(shape.receive, Exclusive::new(slots(shape.receive))),
            created,
        };
        self.queues.qps.insert(handle, rings);
        let cq = r.sq_cq_handle.get();
        Qp { handle, cq }
    }

    /// An ordinary QP with a CQ of its own, as `change` leaves it.
    pub fn qp_with(&mut self, change: impl FnOnce(QpCreate) -> QpCreate) -> Qp {
        let cq = self.cq(64);
        let request = self.qp_request(cq);
        self.create_qp(change(request))
    }

    pub fn qp(&mut self) -> Qp {
        self.qp_with(|request| request)
    }

    pub fn rings_of(&mut self, qp: Qp) -> &mut QpRings {
        self.queues.qps.get_mut(&qp.handle).unwrap()
    }

    pub fn query(&mut self, qp: Qp) -> QpQueryReply {
        verb!(self, QpQuery, qp_handle = qp.handle).unwrap()
    }

    /// The QP's state, on which a query and its ring must agree.
    pub fn state(&mut self, qp: Qp) -> QpState {
        self.settle();
        let state = match self.is_roce() {
            true => self.attributes(qp).attributes.state,
            false => QpState::new(self.query(qp).qp_state.get().into()),
        };
        let rings = self.rings_of(qp);
        assert_eq!(rings.send.state(&rings.region.area), state);
        state
    }

    pub fn unchanged(&self, qp: Qp) -> QpModify {
        QpModify::unchanged(self.rnic, qp.handle.into())
    }

    /// Asks for a state, and returns the one that the QP took.
    pub fn move_to(&mut self, qp: Qp, state: QpState) -> Result<QpState, Status> {
        let taken = if self.is_roce() {
            let to = with!(QpAttributes::default(), state = state);
            self.change(qp, AttributeMask::STATE, to)?;
            self.attributes(qp).attributes.state
        } else {
            let request = with!(self.unchanged(qp), next_qp_state = state);
            self.call(request)?.qp_state
        };
        if state == QpState::IDLE {
            self.rings_of(qp).send.ledger.discard();
            self.rings_of(qp).receive.ledger.discard();
        }
        Ok(taken)
    }

    pub fn destroy(&mut self, qp: Qp) {
        verb!(self, QpDestroy, qp_handle = qp.handle).unwrap();
    }

    /// The request for an SRQ, with its ring.
    pub fn srq_request(&mut self, depth: u32) -> (SrqCreate, Region) {
        let region = self.ring_region(QueueShape::receive(depth, 2).unwrap().ring.end());
        let request = request!(
            self,
            SrqCreate,
            user_context = self.next_serial(),
            srq_depth = depth,
            sgl_depth = 2,
            pd_id = PD,
            ring_stag = region.stag,
        );
        (request, region)
    }

    pub fn srq_with(&mut self, depth: u32, change: impl FnOnce(SrqCreate) -> SrqCreate) -> u32 {
        let (request, region) = self.srq_request(depth);
        let created = change(request);
        let handle = self.call(created).unwrap().srq_handle.get();
        let shape = QueueShape::receive(depth, 2).unwrap();
        let ring = SrqRing {
            region,
            queue: SharedQueue::new(shape, slots(shape)),
            created,
        };
        self.queues.srqs.insert(handle, ring);
        handle
    }

    pub fn srq(&mut self, depth: u32) -> u32 {
        self.srq_with(depth, |request| request)
    }

    /// Posts to a send queue without telling the adapter. Inline data is the [`pattern`] anew for
    /// each piece. Returns the request's id, and whether the adapter wants to be told.
    pub fn post_quietly(&mut self, qp: Qp, request: SendRequest, list: &[Sge]) -> (u64, bool) {
        static DATA: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(MAX_INLINE as usize));
        let id = self.next_serial();
        let piece = |i: usize| &DATA[..list[i].length.get() as usize];
        let QpRings { region, send, .. } = self.rings_of(qp);
        send.push_send(&region.area, id, request, list.iter().copied(), piece)
            .unwrap();
        (id, send.submit(&region.area))
    }

    pub fn hint_qp(&mut self, qp: Qp) {
        let context = self.rings_of(qp).created.context_handle.get();
        self.hint(context, Hint::Qp(qp.handle));
    }

    /// Posts to a send queue, and returns the request's id. The device does not run yet.
    pub fn post(&mut self, qp: Qp, request: SendRequest, list: &[Sge]) -> u64 {
        let (id, wake) = self.post_quietly(qp, request, list);
        if wake {
            self.hint_qp(qp);
        }
        id
    }

    pub fn post_receive(&mut self, qp: Qp, list: &[Sge]) -> u64 {
        let id = self.next_serial();
        let QpRings {
            region, receive, ..
        } = self.rings_of(qp);
        receive
            .push_receive(&region.area, id, list.iter().copied())
            .unwrap();
        if receive.submit(&region.area) {
            self.hint_qp(qp);
        }
        id
    }

    pub fn post_shared(&mut self, srq: u32, list: &[Sge]) -> u64 {
        let id = self.next_serial();
        let ring = self.queues.srqs.get_mut(&srq).unwrap();
        ring.queue
            .push(&ring.region.area, id, list.iter().copied())
            .unwrap();
        if ring.queue.submit(&ring.region.area) {
            let context = ring.created.context_handle.get();
            self.hint(context, Hint::Srq(srq));
        }
        id
    }

    /// Takes the entries in a CQ, and retires nothing.
    pub fn entries(&mut self, cq: u32) -> Vec<Cqe> {
        self.settle();
        let CqRing {
            region, consumer, ..
        } = self.queues.cqs.get_mut(&cq).unwrap();
        let entries = std::iter::from_fn(|| consumer.pop(&region.area).unwrap()).collect();
        consumer.release(&region.area);
        entries
    }

    /// Checks an entry against what was posted.
    pub fn retire(&mut self, entry: &Cqe) -> Completion {
        let qp = self.queues.qps.get_mut(&entry.handle.get()).unwrap();
        assert_eq!(entry.qp_user_context, qp.created.completion_context);
        assert!(entry.header.result == Status::OK || entry.bytes_rcvd == 0);
        let completion = match self.queues.srqs.get_mut(&qp.created.srq_handle.get()) {
            _ if entry.header.id != WrType::RECV.get() => qp.send.ledger.complete(entry),
            Some(srq) => srq.queue.complete(entry),
            None => qp.receive.ledger.complete(entry),
        };
        completion.unwrap_or_else(|| panic!("no request for {entry:?}"))
    }

    pub fn poll(&mut self, cq: u32) -> Vec<Completion> {
        self.entries(cq).iter().map(|e| self.retire(e)).collect()
    }

    /// The status and `byte_len` of each completion in the QP's CQ.
    pub fn results(&mut self, qp: Qp) -> Vec<(Status, u32)> {
        self.poll(qp.cq)
            .iter()
            .map(|c| (c.status, c.byte_len))
            .collect()
    }

    /// The `byte_len` of the one completion in the QP's CQ, or why it failed.
    #[track_caller]
    pub fn outcome(&mut self, qp: Qp) -> Result<u32, Status> {
        match self.results(qp)[..] {
            [(Status::OK, length)] => Ok(length),
            [(status, _)] => Err(status),
            ref others => panic!("not one completion: {others:?}"),
        }
    }

    /// Posts a request, and gives its outcome.
    #[track_caller]
    pub fn run(&mut self, qp: Qp, request: SendRequest, list: &[Sge]) -> Result<u32, Status> {
        self.post(qp, request, list);
        self.outcome(qp)
    }

    /// Asserts that a message gets from one QP to the other.
    #[track_caller]
    pub fn assert_carries(&mut self, from: Qp, to: Qp) {
        let (source, sink) = (self.filled(13), self.blank(64));
        self.post_receive(to, &[sink.whole()]);
        assert_eq!(
            self.run(from, work(WrType::SEND), &[source.whole()]),
            Ok(13)
        );
        assert_eq!(self.outcome(to), Ok(13));
        sink.area.assert_holds(0, &pattern(13));
    }
}
