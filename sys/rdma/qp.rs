// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    context::Owner,
    cq,
    device::{data, Data},
    memory::InPd,
    object::{errno, Object, Upcalls},
    srq,
    wr::QueueId,
    xrcd, Attributes, Details, Driver, Receives, Sends, Transport as _, Udata, WrId,
};
use crate::sys::c;
use kernel::{error::to_result, prelude::*, sync::Arc};

/// The type of a QP.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Service {
    Reliable = c::IB_QPT_RC,
    Unreliable = c::IB_QPT_UC,
    Datagram = c::IB_QPT_UD,
    /// QP1, the datagram QP of the core's own management layer.
    General = c::IB_QPT_GSI,
    XrcInitiator = c::IB_QPT_XRC_INI,
    XrcTarget = c::IB_QPT_XRC_TGT,
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum QpEvent {
    Established = c::IB_EVENT_COMM_EST,
    Drained = c::IB_EVENT_SQ_DRAINED,
    Fatal = c::IB_EVENT_QP_FATAL,
    RequestError = c::IB_EVENT_QP_REQ_ERR,
    AccessError = c::IB_EVENT_QP_ACCESS_ERR,
    LastReceive = c::IB_EVENT_QP_LAST_WQE_REACHED,
}

/// A QP's way to its consumer.
#[derive(Clone)]
pub(crate) struct QpHandle {
    upcalls: Arc<Upcalls<c::ib_qp>>,
    send: Route,
    receive: Route,
}

/// A work queue, and the address of the CQ that it completes to.
type Route = (QueueId, usize);

impl QpHandle {
    /// The QP, if it exists and `cq` may complete the request `id` for it.
    #[inline]
    pub(super) fn completing(&self, id: &WrId, cq: *mut c::ib_cq) -> Option<*mut c::ib_qp> {
        let route = (id.queue(), cq.addr());
        self.upcalls
            .raw()
            .filter(|_| route == self.send || route == self.receive)
    }

    /// For any context, but not for inside a verb.
    pub(crate) fn raise(&self, event: QpEvent) {
        self.upcalls.raise(event as u32);
    }
}

/// A request for a QP. Its CQs and SRQ last until [`QpOps::destroy`] has returned.
pub(crate) struct NewQp<'a, Cq, Srq> {
    pub(crate) handle: QpHandle,
    pub(crate) service: Service,
    /// For sends and for receives. An XRC initiator has the same twice, and a target none.
    pub(crate) cqs: Option<[&'a Cq; 2]>,
    pub(crate) srq: Option<&'a Srq>,
    /// The capacities wanted, to be replaced by those granted.
    pub(crate) capacities: &'a mut c::ib_qp_cap,
    pub(crate) signal_all: bool,
    /// An XRC target has none, although a process creates it.
    pub(crate) user: Option<Udata<'a>>,
}

/// A queue pair.
pub(crate) trait QpOps: Send + Sync {
    type Mr;

    /// Unique on the device, and below 2^24. It is 1 for [`Service::General`] alone.
    fn number(&self) -> u32;
    /// For any context.
    fn post_send(&self, requests: &mut Sends<'_, Self::Mr>) -> Result;
    /// For any context.
    fn post_receive(&self, requests: &mut Receives<'_>) -> Result;
    /// The core has not checked the transition.
    fn modify(&self, change: &Attributes) -> Result;
    /// This and the next never run during or after [`Self::destroy`].
    fn query(&self) -> Result<Attributes>;
    fn describe(&self, details: &mut Details) -> Result;
    /// Ends the QP and its connection. The transport may hold the value for longer, and still try
    /// to modify or connect it.
    fn destroy(&self);
}

struct QpData<Q> {
    qp: Arc<Q>,
    handle: QpHandle,
    service: Service,
    capacities: c::ib_qp_cap,
    signalling: c::ib_sig_type,
}

type Qp<Q> = Object<c::ib_qp, QpData<Q>>;

/// # Safety
///
/// `raw` must be a QP of a driver with this type of QP, and last for `'a`.
pub(super) unsafe fn get<'a, Q: QpOps>(raw: *mut c::ib_qp) -> &'a Q {
    // SAFETY: The caller promises it.
    unsafe { &Qp::<Q>::get(raw).qp }
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_qp = Qp::<T::Qp>::SIZE;
    ops.create_qp = Some(create_qp::<T>);
    ops.destroy_qp = Some(destroy_qp::<T>);
    ops.post_send = Some(post_send::<T::Qp>);
    ops.post_recv = Some(post_recv::<T::Qp>);
    ops.modify_qp = Some(modify_qp::<T::Qp>);
    ops.query_qp = Some(query_qp::<T>);
    ops.fill_res_qp_entry = Some(fill_res_qp_entry::<T::Qp>);
}

unsafe extern "C" fn create_qp<T: Driver>(
    raw: *mut c::ib_qp,
    init: *mut c::ib_qp_init_attr,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes attributes that are the driver's for the call.
    let init = unsafe { &mut *init };
    let mut services = T::Transport::SERVICES.iter();
    let Some(&service) = services.find(|&&service| service as u32 == init.qp_type) else {
        return EOPNOTSUPP.to_errno();
    };
    if init.create_flags != 0 || !init.rwq_ind_tbl.is_null() {
        return EOPNOTSUPP.to_errno();
    }
    let cqs = match service {
        Service::XrcTarget => None,
        Service::XrcInitiator => Some([init.send_cq; 2]),
        _ => Some([init.send_cq, init.recv_cq]),
    };
    let is_xrc = matches!(service, Service::XrcInitiator | Service::XrcTarget);
    if cqs.iter().flatten().any(|cq| cq.is_null()) || (is_xrc && !init.srq.is_null()) {
        return EINVAL.to_errno();
    }
    // SAFETY: The core passes a new QP.
    let device = unsafe { (*raw).device };
    // SAFETY: The device is this driver's.
    let Data {
        driver, transport, ..
    } = unsafe { data::<T>(device) };
    let (pd, user) = if service == Service::XrcTarget {
        // SAFETY: The domain is null or this driver's, and outlasts the QP.
        match unsafe { xrcd::get::<T>(init.xrcd) } {
            Ok(domain) => (domain, None),
            Err(error) => return error.to_errno(),
        }
    } else {
        // SAFETY: The core passes a new QP.
        let pd = unsafe { (*raw).pd };
        // SAFETY: The PD is this driver's, and the core passes null or valid udata.
        let call = unsafe { InPd::<T>::new(pd, udata) };
        (call.pd, call.user)
    };
    // SAFETY: The CQs are this driver's, and outlast the QP.
    let cqs = cqs.map(|both| both.map(|cq| unsafe { cq::get(cq) }));
    // SAFETY: So is the SRQ.
    let srq = (!init.srq.is_null()).then(|| unsafe { srq::get::<T::Srq>(init.srq) });

    let owner = user.as_ref().map(Owner::of);
    let receives = srq.map_or_else(QueueId::new, |(id, _)| id);
    let create = |upcalls| {
        let handle = QpHandle {
            upcalls,
            send: (QueueId::new(), init.send_cq.addr()),
            receive: (receives, init.recv_cq.addr()),
        };
        let request = NewQp {
            handle: handle.clone(),
            service,
            cqs,
            srq: srq.map(|(_, srq)| srq),
            capacities: &mut init.cap,
            signal_all: init.sq_sig_type == c::IB_SIGNAL_ALL_WR,
            user,
        };
        let qp = driver.create_qp(pd, request)?;
        transport
            .add_qp(device, &qp, owner)
            .inspect_err(|_| qp.destroy())?;
        Ok(QpData {
            qp,
            handle,
            service,
            capacities: init.cap,
            signalling: init.sq_sig_type,
        })
    };
    errno(|| {
        // SAFETY: The core frees the QP only after `destroy_qp`, which silences it.
        let (_, data) = unsafe { Upcalls::create(raw, create) }?;
        // SAFETY: The core leaves this field to the driver.
        unsafe { (*raw).qp_num = data.qp.number() };
        // SAFETY: The core has allocated a `Qp`, whose data is not set.
        unsafe { Qp::set(raw, data) };
        Ok(())
    })
}

unsafe extern "C" fn destroy_qp<T: Driver>(raw: *mut c::ib_qp, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core passes a QP of this driver.
    let QpData { qp, handle, .. } = unsafe { Qp::<T::Qp>::get(raw) };
    // SAFETY: As above.
    let device = unsafe { (*raw).device };
    handle.upcalls.silence();
    // First, so that the number is free when the device gives it out again.
    // SAFETY: The device is this driver's.
    unsafe { data::<T>(device) }.transport.remove_qp(qp);
    qp.destroy();
    // SAFETY: The core is done with the QP, and now that it is silenced so is its handler.
    drop(unsafe { Qp::<T::Qp>::take(raw) });
    0
}

unsafe extern "C" fn post_send<Q: QpOps>(
    raw: *mut c::ib_qp,
    first: *const c::ib_send_wr,
    bad: *mut *const c::ib_send_wr,
) -> c_int {
    // SAFETY: The consumer passes a QP of this driver.
    let QpData {
        qp,
        handle,
        service,
        ..
    } = unsafe { Qp::<Q>::get(raw) };
    // SAFETY: These are the operation's arguments.
    unsafe {
        Sends::post(handle.send.0, *service, first, bad, |requests| {
            qp.post_send(requests)
        })
    }
}

unsafe extern "C" fn post_recv<Q: QpOps>(
    raw: *mut c::ib_qp,
    first: *const c::ib_recv_wr,
    bad: *mut *const c::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a QP of this driver.
    let QpData { qp, handle, .. } = unsafe { Qp::<Q>::get(raw) };
    // SAFETY: These are the operation's arguments.
    unsafe {
        Receives::post(handle.receive.0, (), first, bad, |requests| {
            qp.post_receive(requests)
        })
    }
}

pub(super) unsafe extern "C" fn modify_qp<Q: QpOps>(
    raw: *mut c::ib_qp,
    attributes: *mut c::ib_qp_attr,
    mask: c_int,
    udata: *mut c::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes null or valid udata.
        to_result(unsafe { c::rnic_no_udata_io(udata) })?;
        // SAFETY: The core passes the attributes in the mask.
        let change = unsafe { Attributes::read(attributes, mask as u32) }?;
        // SAFETY: The core passes a QP of this driver.
        unsafe { get::<Q>(raw) }.modify(&change)
    })
}

unsafe extern "C" fn query_qp<T: Driver>(
    raw: *mut c::ib_qp,
    attributes: *mut c::ib_qp_attr,
    _: c_int,
    init: *mut c::ib_qp_init_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes a QP of this driver.
        let data = unsafe { Qp::<T::Qp>::get(raw) };
        let current = data
            .qp
            .query()?
            .to_raw(data.capacities, T::Transport::PATH_TYPE);
        let initial = c::ib_qp_init_attr {
            // SAFETY: The QP is valid, and this field does not change.
            event_handler: unsafe { (*raw).registered_event_handler },
            // SAFETY: As above.
            qp_context: unsafe { (*raw).qp_context },
            // SAFETY: As above.
            send_cq: unsafe { (*raw).send_cq },
            // SAFETY: As above.
            recv_cq: unsafe { (*raw).recv_cq },
            // SAFETY: As above.
            srq: unsafe { (*raw).srq },
            cap: data.capacities,
            sq_sig_type: data.signalling,
            qp_type: data.service as u32,
            port_num: 1,
            ..Default::default()
        };
        // SAFETY: The core passes room for both results.
        unsafe { attributes.write(current) };
        // SAFETY: As above.
        unsafe { init.write(initial) };
        Ok(())
    })
}

unsafe extern "C" fn fill_res_qp_entry<Q: QpOps>(
    message: *mut c::sk_buff,
    raw: *mut c::ib_qp,
) -> c_int {
    // SAFETY: The core holds the QP.
    let qp = unsafe { get::<Q>(raw) };
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| qp.describe(details)) }
}
