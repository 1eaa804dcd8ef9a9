// SPDX-License-Identifier: GPL-2.0

//! Reliable connected queue pairs.
//!
//! `iw_cm` keeps a pointer to a connection's `ib_qp` and may use it after the consumer has
//! destroyed the QP, at which point the core frees that structure. Rather than make destruction
//! wait for `iw_cm`'s one workqueue, which the destroyer may be blocking, `iw_cm` is given a
//! reference-counted stand-in. All that it does with it is `ib_modify_qp`.

use super::{
    context::Owner,
    cq,
    device::data,
    memory::Pd,
    object::{errno, raise, Object, Upcalls},
    srq, Attributes, Details, Driver, Receives, Sends, Udata,
};
use crate::sys::c;
use core::mem::MaybeUninit;
use kernel::{
    error::to_result,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{new_spinlock_irq, Arc, SpinLockIrq},
};

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum QpEvent {
    Fatal = c::IB_EVENT_QP_FATAL,
    RequestError = c::IB_EVENT_QP_REQ_ERR,
    AccessError = c::IB_EVENT_QP_ACCESS_ERR,
    LastReceive = c::IB_EVENT_QP_LAST_WQE_REACHED,
}

/// A QP's way to its consumer.
#[derive(Clone)]
pub(crate) struct QpHandle(Arc<Upcalls<c::ib_qp>>);

impl QpHandle {
    pub(super) fn raw(&self) -> *mut c::ib_qp {
        self.0.raw()
    }

    /// For any context, but not for inside a verb.
    pub(crate) fn raise(&self, event: QpEvent) {
        // SAFETY: The QP is live during the call.
        self.0.call(|qp| unsafe {
            let element = c::ib_event__bindgen_ty_1 { qp };
            raise(
                (*qp).event_handler,
                (*qp).qp_context,
                (*qp).device,
                element,
                event as u32,
            );
        });
    }
}

/// A request for a QP. Its CQs and SRQ last until [`QpOps::destroy`] has returned.
pub(crate) struct NewQp<'a, Cq, Srq> {
    pub(crate) handle: QpHandle,
    pub(crate) send_cq: &'a Cq,
    pub(crate) receive_cq: &'a Cq,
    pub(crate) srq: Option<&'a Srq>,
    /// The capacities wanted, to be replaced by those granted.
    pub(crate) capacities: &'a mut c::ib_qp_cap,
    pub(crate) signal_all: bool,
    pub(crate) user: Option<Udata<'a>>,
}

/// A queue pair.
pub(crate) trait QpOps: Send + Sync {
    type Mr;

    /// Unique on the device, and below 2^24.
    fn number(&self) -> u32;
    /// For any context.
    fn post_send(&self, requests: &mut Sends<'_, Self::Mr>) -> Result;
    /// For any context.
    fn post_receive(&self, requests: &mut Receives<'_>) -> Result;
    /// The core has not checked the transition.
    fn modify(&self, change: &Attributes) -> Result;
    fn query(&self) -> Result<Attributes>;
    fn describe(&self, details: &mut Details) -> Result;
    /// Ends the QP and its connection. The connection manager may hold the value for longer, and
    /// still try to modify, connect or accept.
    fn destroy(&self);
}

/// A QP or its stand-in.
///
/// # Invariants
///
/// The data points into an `Arc` that lasts as long as the object: a QP owns a count.
type Qp<Q> = Object<c::ib_qp, *const Shared<Q>>;

#[repr(C)]
struct Shared<Q> {
    stand_in: core::cell::UnsafeCell<Qp<Q>>,
    qp: Arc<Q>,
    upcalls: Arc<Upcalls<c::ib_qp>>,
    owner: Option<Owner>,
    capacities: c::ib_qp_cap,
    signalling: c::ib_sig_type,
}

// SAFETY: The stand-in is written only before it is shared, and the rest is `Send` and `Sync`.
unsafe impl<Q: QpOps> Send for Shared<Q> {}
// SAFETY: As above.
unsafe impl<Q: QpOps> Sync for Shared<Q> {}

/// # Safety
///
/// `raw` must be a QP, or a stand-in, of a driver with this type of QP, and last for `'a`.
unsafe fn shared<'a, Q>(raw: *mut c::ib_qp) -> &'a Shared<Q> {
    // SAFETY: The caller promises it, and the invariant covers the pointer.
    unsafe { &**Qp::<Q>::get(raw) }
}

/// A device's QPs, by number.
#[pin_data]
pub(super) struct Numbers<T: Driver> {
    #[pin]
    tree: SpinLockIrq<RBTree<u32, Arc<Shared<T::Qp>>>>,
}

impl<T: Driver> Numbers<T> {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { tree <- new_spinlock_irq!(RBTree::new()) })
    }

    fn find(&self, number: u32) -> Option<Arc<Shared<T::Qp>>> {
        self.tree.lock().get(&number).cloned()
    }

    /// The number comes from user space unchecked, so a process may name only its own QPs.
    pub(super) fn qp(&self, number: u32) -> Result<Arc<T::Qp>> {
        // SAFETY: It only looks at the current task.
        let privileged = || unsafe { c::capable(c::CAP_NET_ADMIN as c_int) };
        let shared = self.find(number).ok_or(EINVAL)?;
        let allowed = shared.owner.is_some_and(Owner::is_current) || privileged();
        allowed.then(|| shared.qp.clone()).ok_or(EINVAL)
    }

    fn insert(&self, shared: Arc<Shared<T::Qp>>) -> Result {
        let reservation = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.tree.lock().entry(shared.qp.number()) {
            Entry::Vacant(entry) => entry.insert(shared, reservation),
            Entry::Occupied(_) => return Err(EIO),
        };
        Ok(())
    }
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_qp = Qp::<T::Qp>::SIZE;
    ops.create_qp = Some(create_qp::<T>);
    ops.destroy_qp = Some(destroy_qp::<T>);
    ops.post_send = Some(post_send::<T::Qp>);
    ops.post_recv = Some(post_recv::<T::Qp>);
    ops.modify_qp = Some(modify_qp::<T::Qp>);
    ops.query_qp = Some(query_qp::<T::Qp>);
    ops.fill_res_qp_entry = Some(fill_res_qp_entry::<T::Qp>);
    ops.iw_get_qp = Some(iw_get_qp::<T>);
    ops.iw_add_ref = Some(iw_add_ref);
    ops.iw_rem_ref = Some(iw_rem_ref::<T::Qp>);
}

unsafe extern "C" fn create_qp<T: Driver>(
    raw: *mut c::ib_qp,
    init: *mut c::ib_qp_init_attr,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes a new QP of this driver and its attributes.
    let (device, init) = unsafe { ((*raw).device, &mut *init) };
    if init.qp_type != c::IB_QPT_RC || init.create_flags != 0 || !init.rwq_ind_tbl.is_null() {
        return EOPNOTSUPP.to_errno();
    }
    if init.send_cq.is_null() || init.recv_cq.is_null() {
        return EINVAL.to_errno();
    }
    // SAFETY: The PD, CQs and SRQ are this driver's, and the udata is null or valid. The core
    // frees the QP only after `destroy_qp`.
    errno(|| unsafe {
        let data = data::<T>(device);
        let (upcalls, qp) = Upcalls::create(raw, |upcalls| {
            let request = NewQp {
                handle: QpHandle(upcalls),
                send_cq: cq::get(init.send_cq),
                receive_cq: cq::get(init.recv_cq),
                srq: (!init.srq.is_null()).then(|| srq::get(init.srq)),
                capacities: &mut init.cap,
                signal_all: init.sq_sig_type == c::IB_SIGNAL_ALL_WR,
                user: Udata::new(device, udata),
            };
            data.driver.create_qp(Pd::<T>::get((*raw).pd), request)
        })?;
        (*raw).qp_num = qp.number();
        let shared = Shared {
            stand_in: Qp::new(MaybeUninit::uninit()).into(),
            qp: qp.clone(),
            upcalls: upcalls.clone(),
            owner: Udata::new(device, udata).as_ref().map(Owner::of),
            capacities: init.cap,
            signalling: init.sq_sig_type,
        };
        publish(raw, shared, &data.qps).inspect_err(|_| {
            upcalls.silence();
            qp.destroy();
        })
    })
}

/// Ties a QP and its stand-in to `shared`, and lets the connection manager find them.
///
/// # Safety
///
/// `raw` must be a QP of `T` that is being created.
unsafe fn publish<T: Driver>(
    raw: *mut c::ib_qp,
    shared: Shared<T::Qp>,
    numbers: &Numbers<T>,
) -> Result {
    let shared = Arc::new(shared, GFP_KERNEL)?;
    // SAFETY: Nothing else knows of either object yet.
    unsafe {
        let stand_in = (*shared.stand_in.get()).raw();
        (*stand_in).device = (*raw).device;
        (*stand_in).real_qp = stand_in;
        (*stand_in).qp_type = (*raw).qp_type;
        (*stand_in).qp_num = (*raw).qp_num;
        (*stand_in).port = 1;
        Qp::set(stand_in, Arc::as_ptr(&shared));
        numbers.insert(shared.clone())?;
        Qp::set(raw, Arc::into_raw(shared));
    }
    Ok(())
}

unsafe extern "C" fn destroy_qp<T: Driver>(raw: *mut c::ib_qp, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core passes a QP of this driver, which owns a count that it needs no more.
    let (data, shared) = unsafe {
        (
            data::<T>((*raw).device),
            Arc::from_raw(*Qp::<T::Qp>::get(raw)),
        )
    };
    shared.upcalls.silence();
    // First, so that the number is free when the device gives it out again.
    let node = data.qps.tree.lock().remove_node(&shared.qp.number());
    drop(node);
    shared.qp.destroy();
    0
}

unsafe extern "C" fn post_send<Q: QpOps>(
    raw: *mut c::ib_qp,
    first: *const c::ib_send_wr,
    bad: *mut *const c::ib_send_wr,
) -> c_int {
    // SAFETY: The consumer passes a QP of this driver and its requests.
    unsafe {
        Sends::post(first, bad, |requests| {
            shared::<Q>(raw).qp.post_send(requests)
        })
    }
}

unsafe extern "C" fn post_recv<Q: QpOps>(
    raw: *mut c::ib_qp,
    first: *const c::ib_recv_wr,
    bad: *mut *const c::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a QP of this driver and its requests.
    unsafe {
        Receives::post(first, bad, |requests| {
            shared::<Q>(raw).qp.post_receive(requests)
        })
    }
}

unsafe extern "C" fn modify_qp<Q: QpOps>(
    raw: *mut c::ib_qp,
    attributes: *mut c::ib_qp_attr,
    mask: c_int,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes a QP of this driver or its stand-in, the attributes in the mask, and
    // null or valid udata. `iw_cm` may drop its count meanwhile, hence the clone.
    errno(|| unsafe {
        let qp = shared::<Q>(raw).qp.clone();
        to_result(c::rnic_no_udata_io(udata))?;
        qp.modify(&Attributes::read(attributes, mask as u32)?)
    })
}

unsafe extern "C" fn query_qp<Q: QpOps>(
    raw: *mut c::ib_qp,
    attributes: *mut c::ib_qp_attr,
    _: c_int,
    init: *mut c::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The core passes a QP of this driver and room for the results.
    errno(|| unsafe {
        let shared = shared::<Q>(raw);
        attributes.write(shared.qp.query()?.to_raw(shared.capacities));
        init.write(c::ib_qp_init_attr {
            event_handler: (*raw).registered_event_handler,
            qp_context: (*raw).qp_context,
            send_cq: (*raw).send_cq,
            recv_cq: (*raw).recv_cq,
            srq: (*raw).srq,
            cap: shared.capacities,
            sq_sig_type: shared.signalling,
            qp_type: c::IB_QPT_RC,
            port_num: 1,
            ..Default::default()
        });
        Ok(())
    })
}

unsafe extern "C" fn fill_res_qp_entry<Q: QpOps>(
    message: *mut c::sk_buff,
    raw: *mut c::ib_qp,
) -> c_int {
    // SAFETY: The core passes a message and holds the QP.
    unsafe { Details::fill(message, |details| shared::<Q>(raw).qp.describe(details)) }
}

/// Takes the count that `iw_add_ref`, which always follows, stands for: taken there, it would come
/// too late for a QP that is destroyed in between.
unsafe extern "C" fn iw_get_qp<T: Driver>(
    device: *mut c::ib_device,
    number: c_int,
) -> *mut c::ib_qp {
    // SAFETY: The core passes this driver's device.
    let shared = unsafe { data::<T>(device) }.qps.find(number as u32);
    shared.map_or(core::ptr::null_mut(), |shared| {
        Arc::into_raw(shared).cast_mut().cast()
    })
}

extern "C" fn iw_add_ref(_: *mut c::ib_qp) {}

unsafe extern "C" fn iw_rem_ref<Q: QpOps>(stand_in: *mut c::ib_qp) {
    // SAFETY: This is the count that `iw_get_qp` took; the stand-in starts its `Shared`.
    drop(unsafe { Arc::from_raw(stand_in.cast::<Shared<Q>>()) });
}
