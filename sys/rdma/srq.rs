// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    device::driver,
    memory::Pd,
    object::{errno, raise, Object, Upcalls},
    Driver, Receives, Udata,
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
        // SAFETY: The SRQ is live during the call.
        self.0.call(|srq| unsafe {
            let element = c::ib_event__bindgen_ty_1 { srq };
            raise(
                (*srq).event_handler,
                (*srq).srq_context,
                (*srq).device,
                element,
                event as u32,
            );
        });
    }
}

/// A request for an SRQ.
pub(crate) struct NewSrq<'a> {
    pub(crate) handle: SrqHandle,
    /// The sizes wanted, to be replaced by those granted.
    pub(crate) attributes: &'a mut c::ib_srq_attr,
    pub(crate) user: Option<Udata<'a>>,
}

/// A shared receive queue.
pub(crate) trait SrqOps: Send + Sync {
    /// For any context.
    fn post(&self, requests: &mut Receives<'_>) -> Result;
    fn query(&self) -> Result<c::ib_srq_attr>;
    fn modify(&self, depth: Option<u32>, limit: Option<u32>, user: Option<Udata<'_>>) -> Result;
}

type Srq<S> = Object<c::ib_srq, (Arc<Upcalls<c::ib_srq>>, S)>;

/// # Safety
///
/// `raw` must be an SRQ of a driver with this type of SRQ, and last for `'a`.
pub(super) unsafe fn get<'a, S: SrqOps>(raw: *mut c::ib_srq) -> &'a S {
    // SAFETY: The caller promises it.
    unsafe { &Srq::<S>::get(raw).1 }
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
    // SAFETY: The core passes a new SRQ in a PD of this driver, its attributes, and null or valid
    // udata. It frees the SRQ only after `destroy_srq`.
    errno(|| unsafe {
        if (*init).srq_type != c::IB_SRQT_BASIC {
            return Err(EOPNOTSUPP);
        }
        let (device, attributes) = ((*raw).device, &mut (*init).attr);
        let data = Upcalls::create(raw, |upcalls| {
            let request = NewSrq {
                handle: SrqHandle(upcalls),
                attributes,
                user: Udata::new(device, udata),
            };
            driver::<T>(device).create_srq(Pd::<T>::get((*raw).pd), request)
        })?;
        Srq::set(raw, data);
        Ok(())
    })
}

unsafe extern "C" fn destroy_srq<S: SrqOps>(raw: *mut c::ib_srq, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core is done with the SRQ, and once it is silenced so is its handler.
    unsafe {
        Srq::<S>::get(raw).0.silence();
        drop(Srq::<S>::take(raw));
    }
    0
}

unsafe extern "C" fn post_srq_recv<S: SrqOps>(
    raw: *mut c::ib_srq,
    first: *const c::ib_recv_wr,
    bad: *mut *const c::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes an SRQ of this driver and its requests.
    unsafe { Receives::post(first, bad, |requests| get::<S>(raw).post(requests)) }
}

unsafe extern "C" fn query_srq<S: SrqOps>(
    raw: *mut c::ib_srq,
    attributes: *mut c::ib_srq_attr,
) -> c_int {
    // SAFETY: The core passes an SRQ of this driver and room for the result.
    errno(|| unsafe { get::<S>(raw).query().map(|found| attributes.write(found)) })
}

unsafe extern "C" fn modify_srq<S: SrqOps>(
    raw: *mut c::ib_srq,
    attributes: *mut c::ib_srq_attr,
    mask: c::ib_srq_attr_mask,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes an SRQ of this driver, the attributes in the mask, and null or valid
    // udata.
    errno(|| unsafe {
        let depth = (mask & c::IB_SRQ_MAX_WR != 0).then(|| (*attributes).max_wr);
        let limit = (mask & c::IB_SRQ_LIMIT != 0).then(|| (*attributes).srq_limit);
        get::<S>(raw).modify(depth, limit, Udata::new((*raw).device, udata))
    })
}
