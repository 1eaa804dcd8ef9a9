// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs.

use super::{
    sys::*, work::post_chain, Cq, Destination, Errno, Event, Gid, Id, Object, Op, Pd, PostError,
    Receive, Request, Result, Srq,
};
use std::{any::Any, ffi::c_int, marker::PhantomData, ptr, rc::Rc, thread};

/// All the `send_ops_flags` that a QP of this type may have.
fn send_operations(kind: ibv_qp_type) -> u32 {
    let ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    let uc = ud
        | IBV_QP_EX_WITH_RDMA_WRITE
        | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | IBV_QP_EX_WITH_BIND_MW
        | IBV_QP_EX_WITH_LOCAL_INV;
    let rc = uc
        | IBV_QP_EX_WITH_SEND_WITH_INV
        | IBV_QP_EX_WITH_RDMA_READ
        | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
        | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    match kind {
        IBV_QPT_UD => ud,
        IBV_QPT_UC => uc,
        _ => rc,
    }
}

pub type Capacity = ibv_qp_cap;

pub struct QpSetup<'a> {
    pub kind: ibv_qp_type,
    pub pd: &'a Pd,
    pub send_cq: &'a Cq,
    pub recv_cq: &'a Cq,
    pub srq: Option<&'a Srq>,
    /// The rdma_cm id that is to own the QP.
    pub id: Option<&'a Id>,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// Post with `ibv_wr_*`.
    pub extended: bool,
    /// More `send_ops_flags` than the type has.
    pub more_operations: u32,
}

impl<'a> QpSetup<'a> {
    /// The least that can be asked for.
    pub fn small(pd: &'a Pd, cq: &'a Cq) -> Self {
        let capacity = Capacity {
            max_send_wr: 1,
            max_recv_wr: 1,
            ..Default::default()
        };
        Self {
            kind: IBV_QPT_RC,
            pd,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            id: None,
            capacity,
            signal_all: false,
            extended: false,
            more_operations: 0,
        }
    }
}

pub struct Qp {
    object: Rc<Object<ibv_qp>>,
    id: Option<Id>,
    extended: bool,
    pub kind: ibv_qp_type,
    pub number: u32,
    /// What creation reported.
    pub granted: Capacity,
}

impl Qp {
    pub fn new(setup: QpSetup) -> Result<Self> {
        let mut init = ibv_qp_init_attr_ex {
            send_cq: setup.send_cq.object.raw,
            recv_cq: setup.recv_cq.object.raw,
            srq: setup.srq.map_or(ptr::null_mut(), |srq| srq.object.raw),
            cap: setup.capacity,
            qp_type: setup.kind,
            sq_sig_all: setup.signal_all.into(),
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd: setup.pd.0.raw,
            ..Default::default()
        };
        if setup.extended {
            init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            init.send_ops_flags = (send_operations(setup.kind) | setup.more_operations).into();
        }
        let mut parents: Vec<Rc<dyn Any>> = vec![
            setup.pd.0.clone(),
            setup.send_cq.object.clone(),
            setup.recv_cq.object.clone(),
        ];
        parents.extend(setup.srq.map(|srq| srq.object.clone() as Rc<dyn Any>));
        // SAFETY: All that `init` points to is among the parents. The id forgets the QP on drop.
        let object = unsafe {
            let raw = match setup.id {
                Some(id) => {
                    Errno::left(rdma_create_qp_ex(id.0.raw, &mut init))?;
                    id.0.fields().qp
                }
                None => ibv_create_qp_ex(setup.pd.0.fields().context, &mut init),
            };
            Object::adopt(raw, ibv_destroy_qp, parents)?
        };
        Ok(Self {
            kind: setup.kind,
            number: object.fields().qp_num,
            object,
            id: setup.id.cloned(),
            extended: setup.extended,
            granted: init.cap,
        })
    }

    pub(super) fn target(object: Rc<Object<ibv_qp>>) -> Self {
        Self {
            kind: IBV_QPT_XRC_RECV,
            number: object.fields().qp_num,
            object,
            id: None,
            extended: false,
            granted: Capacity::default(),
        }
    }

    /// Lets go of the rdma_cm id, so that it can be destroyed before the QP.
    pub fn without_id(mut self) -> Self {
        self.leave_id();
        self
    }

    /// The part of `rdma_destroy_qp` that is not `ibv_destroy_qp`, whose result it would hide.
    fn leave_id(&mut self) -> Option<Id> {
        let id = self.id.take()?;
        // SAFETY: The id is valid.
        unsafe { (*id.0.raw).qp = ptr::null_mut() };
        Some(id)
    }

    pub fn modify(&self, mask: ibv_qp_attr_mask, mut attributes: ibv_qp_attr) -> Result {
        // SAFETY: The QP is valid.
        Errno::returned(unsafe { ibv_modify_qp(self.object.raw, &mut attributes, mask as c_int) })
    }

    pub fn move_to(&self, qp_state: ibv_qp_state) -> Result {
        let attributes = ibv_qp_attr {
            qp_state,
            ..Default::default()
        };
        self.modify(IBV_QP_STATE, attributes)
    }

    pub fn query(&self) -> Result<(ibv_qp_attr, ibv_qp_init_attr)> {
        let (mut attributes, mut init) = Default::default();
        let mask = (IBV_QP_DEST_QPN * 2 - 1) as c_int;
        // SAFETY: The QP is valid.
        Errno::returned(unsafe {
            ibv_query_qp(self.object.raw, &mut attributes, mask, &mut init)
        })?;
        Ok((attributes, init))
    }

    /// A function with which any thread can query the QP's state.
    pub fn state_reader(&self) -> impl Fn() -> Result<ibv_qp_state> + Send + '_ {
        let qp = self.object.raw as usize;
        move || {
            let (mut attributes, mut init) = (ibv_qp_attr::default(), Default::default());
            let mask = IBV_QP_STATE as c_int;
            // SAFETY: The function borrows the QP, and the verbs are thread-safe.
            Errno::returned(unsafe { ibv_query_qp(qp as _, &mut attributes, mask, &mut init) })?;
            Ok(attributes.qp_state)
        }
    }

    pub fn state(&self) -> ibv_qp_state {
        self.query().expect("querying a QP").0.qp_state
    }

    /// Posts the requests as one list or batch.
    ///
    /// The library copies an inline request's pieces at once, so they must be in a live buffer.
    pub fn post(&self, requests: &[Request]) -> std::result::Result<(), PostError> {
        if self.extended {
            let outcome = self.batch(requests).complete();
            return outcome.map_err(|errno| PostError { index: None, errno });
        }
        post_chain(
            requests.iter().map(Request::raw).collect(),
            |wr| &mut wr.next,
            // SAFETY: The QP and the chain are valid.
            |first, bad| unsafe { ibv_post_send(self.object.raw, first, bad) },
        )
    }

    /// Builds a batch of the `ibv_wr_*` interface.
    pub fn batch(&self, requests: &[Request]) -> Batch<'_> {
        assert!(self.extended);
        // SAFETY: The QP is an extended one, and the requests are built within the batch.
        unsafe {
            let qp = ibv_qp_to_qp_ex(self.object.raw);
            assert!(!qp.is_null());
            ibv_wr_start(qp);
            requests.iter().for_each(|request| request.build(qp));
            Batch(qp, PhantomData)
        }
    }

    /// A function with which any thread can call `ibv_post_send`.
    pub fn poster<'a>(&'a self, request: &'a Request) -> impl Fn() -> Result + Send + 'a {
        struct Raw(*mut ibv_qp, ibv_send_wr);
        // SAFETY: The function borrows what these point to, and the verbs are thread-safe.
        unsafe impl Send for Raw {}
        let raw = Raw(self.object.raw, request.raw());
        move || {
            let &Raw(qp, mut wr) = &raw;
            // SAFETY: As above.
            Errno::returned(unsafe { ibv_post_send(qp, &mut wr, &mut ptr::null_mut()) })
        }
    }

    /// Calls `ibv_post_send` on another thread while this one runs `meanwhile`.
    pub fn post_from_thread(&self, request: &Request, meanwhile: impl FnOnce()) -> Result {
        thread::scope(|scope| {
            let poster = scope.spawn(self.poster(request));
            meanwhile();
            poster.join().expect("posting does not panic")
        })
    }

    /// Posts a bind with `ibv_bind_mw`, as a type 1 window needs.
    pub fn bind(&self, request: &Request) -> Result {
        let Op::Bind(binding) = &request.op else {
            return Err(super::EINVAL);
        };
        let mut bind = ibv_mw_bind {
            wr_id: request.id,
            send_flags: request.flags,
            bind_info: binding.info,
        };
        // SAFETY: The QP is valid, and the binding keeps its window and region alive.
        Errno::returned(unsafe { ibv_bind_mw(self.object.raw, binding.window.0.raw, &mut bind) })
    }

    pub fn post_receives(&self, receives: &[Receive]) -> std::result::Result<(), PostError> {
        post_chain(
            receives.iter().map(Receive::raw).collect(),
            |wr| &mut wr.next,
            // SAFETY: The QP and the chain are valid.
            |first, bad| unsafe { ibv_post_recv(self.object.raw, first, bad) },
        )
    }

    pub fn attach(&self, group: Gid) -> Result {
        // SAFETY: The QP is valid.
        Errno::returned(unsafe { ibv_attach_mcast(self.object.raw, &ibv_gid { raw: group }, 0) })
    }

    pub fn detach(&self, group: Gid) -> Result {
        // SAFETY: The QP is valid.
        Errno::returned(unsafe { ibv_detach_mcast(self.object.raw, &ibv_gid { raw: group }, 0) })
    }

    /// Tries to destroy a QP that is in a group.
    pub fn refuse_destruction(&self) -> Errno {
        self.object.refuse_destruction()
    }

    /// An event about this QP.
    pub fn event(&self, kind: ibv_event_type) -> Event {
        self.object.event(kind)
    }
}

/// A batch that has been started.
#[must_use]
pub struct Batch<'a>(*mut ibv_qp_ex, PhantomData<&'a Qp>);

impl Batch<'_> {
    /// Gives the last request its destination, after its data.
    pub fn to(self, destination: &Destination) -> Self {
        // SAFETY: The QP is valid, and within its batch.
        unsafe { destination.set(self.0) };
        self
    }

    pub fn complete(self) -> Result {
        // SAFETY: The QP is valid, and this ends its batch.
        Errno::returned(unsafe { ibv_wr_complete(self.0) })
    }

    pub fn abort(self) {
        // SAFETY: The QP is valid, and this ends its batch.
        unsafe { ibv_wr_abort(self.0) };
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // As a field, the id goes after the QP.
        self.id = self.leave_id();
    }
}
