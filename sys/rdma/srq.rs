// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    cq,
    memory::InPd,
    object::{errno, Object, Upcalls},
    wr::QueueId,
    xrcd, Driver, Receives, Udata,
};
use crate::sys::c;
use kernel::{prelude::*, sync::Arc};

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum SrqEvent {
    LimitReached = c::IB_EVENT_SRQ_LIMIT_REACHED,
    Error = c::IB_EVENT_SRQ_ERR,
}

/// An SRQ's way to its consumer.
pub(crate) struct SrqHandle(Arc<Upcalls<c::ib_srq>>);

impl SrqHandle {
    /// For any context, but not for inside a verb.
    pub(crate) fn raise(&self, event: SrqEvent) {
        self.0.raise(event as u32);
    }
}

/// A request for an SRQ.
pub(crate) struct NewSrq<'a, Pd, Cq> {
    pub(crate) handle: SrqHandle,
    /// The sizes wanted, to be replaced by those granted.
    pub(crate) attributes: &'a mut c::ib_srq_attr,
    /// An XRC SRQ's domain and CQ, which outlast it.
    pub(crate) xrc: Option<(&'a Pd, &'a Cq)>,
    pub(crate) user: Option<Udata<'a>>,
}

/// A shared receive queue.
pub(crate) trait SrqOps: Send + Sync {
    /// The number by which peers name an XRC SRQ. It is below 2^24.
    fn number(&self) -> u32;
    /// For any context.
    fn post(&self, requests: &mut Receives<'_>) -> Result;
    fn query(&self) -> Result<c::ib_srq_attr>;
    fn modify(&self, depth: Option<u32>, limit: Option<u32>, user: Option<Udata<'_>>) -> Result;
}

struct SrqData<S> {
    srq: S,
    id: QueueId,
    upcalls: Arc<Upcalls<c::ib_srq>>,
}

type Srq<S> = Object<c::ib_srq, SrqData<S>>;

/// # Safety
///
/// `raw` must be an SRQ of a driver with this type of SRQ, and last for `'a`.
pub(super) unsafe fn get<'a, S: SrqOps>(raw: *mut c::ib_srq) -> (QueueId, &'a S) {
    // SAFETY: The caller promises it.
    let data = unsafe { Srq::<S>::get(raw) };
    (data.id, &data.srq)
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_srq = Srq::<T::Srq>::SIZE;
    ops.create_srq = Some(create_srq::<T>);
    ops.destroy_srq = Some(destroy_srq::<T::Srq>);
    ops.post_srq_recv = Some(post_srq_recv::<T::Srq>);
    ops.query_srq = Some(query_srq::<T::Srq>);
    ops.modify_srq = Some(modify_srq::<T::Srq>);
}

unsafe extern "C" fn create_srq<T: Driver>(
    raw: *mut c::ib_srq,
    init: *mut c::ib_srq_init_attr,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes attributes that are the driver's for the call.
    let init = unsafe { &mut *init };
    let xrc = match init.srq_type {
        c::IB_SRQT_BASIC => None,
        c::IB_SRQT_XRC => {
            // SAFETY: The type says that this member of the union is set.
            let domain = unsafe { init.ext.__bindgen_anon_1.xrc.xrcd };
            // SAFETY: The domain is null or this driver's.
            let Ok(domain) = (unsafe { xrcd::get::<T>(domain) }) else {
                return EINVAL.to_errno();
            };
            // SAFETY: The core has taken a count of the CQ, which is this driver's.
            Some((domain, unsafe { cq::get(init.ext.cq) }))
        }
        _ => return EOPNOTSUPP.to_errno(),
    };
    // SAFETY: The core passes a new SRQ.
    let pd = unsafe { (*raw).pd };
    // SAFETY: The PD is this driver's, and the core passes null or valid udata.
    let call = unsafe { InPd::<T>::new(pd, udata) };
    let create = |upcalls| {
        let request = NewSrq {
            handle: SrqHandle(upcalls),
            attributes: &mut init.attr,
            xrc,
            user: call.user,
        };
        call.driver.create_srq(call.pd, request)
    };
    errno(|| {
        // SAFETY: The core frees the SRQ only after `destroy_srq`, which silences it.
        let (upcalls, srq) = unsafe { Upcalls::create(raw, create) }?;
        if xrc.is_some() {
            // SAFETY: Nothing else knows of the SRQ yet.
            let extension = unsafe { &mut (*raw).ext };
            extension.__bindgen_anon_1.xrc.srq_num = srq.number();
        }
        let id = QueueId::new();
        // SAFETY: The core has allocated an `Srq`, whose data is not set.
        unsafe { Srq::set(raw, SrqData { srq, id, upcalls }) };
        Ok(())
    })
}

unsafe extern "C" fn destroy_srq<S: SrqOps>(raw: *mut c::ib_srq, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core passes an SRQ of this driver.
    unsafe { Srq::<S>::get(raw) }.upcalls.silence();
    // SAFETY: The core is done with the SRQ, and now that it is silenced so is its handler.
    drop(unsafe { Srq::<S>::take(raw) });
    0
}

unsafe extern "C" fn post_srq_recv<S: SrqOps>(
    raw: *mut c::ib_srq,
    first: *const c::ib_recv_wr,
    bad: *mut *const c::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes an SRQ of this driver.
    let (id, srq) = unsafe { get::<S>(raw) };
    // SAFETY: These are the operation's arguments.
    unsafe { Receives::post(id, (), first, bad, |requests| srq.post(requests)) }
}

unsafe extern "C" fn query_srq<S: SrqOps>(
    raw: *mut c::ib_srq,
    attributes: *mut c::ib_srq_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes an SRQ of this driver.
        let found = unsafe { get::<S>(raw) }.1.query()?;
        // SAFETY: The core passes room for the result.
        unsafe { attributes.write(found) };
        Ok(())
    })
}

unsafe extern "C" fn modify_srq<S: SrqOps>(
    raw: *mut c::ib_srq,
    attributes: *mut c::ib_srq_attr,
    mask: c::ib_srq_attr_mask,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes the attributes in the mask.
    let depth = (mask & c::IB_SRQ_MAX_WR != 0).then(|| unsafe { (*attributes).max_wr });
    // SAFETY: As above.
    let limit = (mask & c::IB_SRQ_LIMIT != 0).then(|| unsafe { (*attributes).srq_limit });
    // SAFETY: The core passes an SRQ of this driver.
    let (_, srq) = unsafe { get::<S>(raw) };
    // SAFETY: As above.
    let device = unsafe { (*raw).device };
    // SAFETY: The core passes null or valid udata.
    let user = unsafe { Udata::new(device, udata) };
    errno(|| srq.modify(depth, limit, user))
}
