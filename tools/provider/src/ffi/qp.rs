// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that make and change QPs.

use super::{
    check, code, command, cq, device, domain,
    object::{GuardCell, Object},
    pointer, qp_ex, srq, xrc, Message,
};
use crate::{
    batch::Batch,
    qp::{Qp, QpInit},
    sys::c,
    Errno, Result,
};
use rnic_wr::{codes::QpType, regs::Features, uabi::CreateQp};
use std::ffi::c_int;

pub struct State {
    /// From `ibv_wr_start` on. It borrows `qp`, so it is dropped first.
    pub batch: GuardCell<Batch<'static>>,
    pub qp: Qp,
}

type QpObject = Object<c::verbs_qp, State>;

/// The provider's side of `qp`.
#[inline]
pub unsafe fn state<'a>(qp: *mut c::ibv_qp) -> &'a State {
    // SAFETY: The verbs contract.
    unsafe { QpObject::get(qp.cast()) }
}

/// The type of the QP that `attr` asks for, if the device can make such a QP.
fn supported(attr: &c::ibv_qp_init_attr_ex, roce: bool, features: Features) -> Option<QpType> {
    let kind = match attr.qp_type {
        c::IBV_QPT_RC => QpType::RC,
        c::IBV_QPT_UC if roce => QpType::UC,
        c::IBV_QPT_UD if roce => QpType::UD,
        c::IBV_QPT_XRC_SEND if roce => QpType::XRC_INITIATOR,
        c::IBV_QPT_XRC_RECV if roce => QpType::XRC_TARGET,
        _ => return None,
    };
    let known = c::IBV_QP_INIT_ATTR_PD
        | c::IBV_QP_INIT_ATTR_XRCD
        | c::IBV_QP_INIT_ATTR_CREATE_FLAGS
        | c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    let has = |field| attr.comp_mask & field != 0;
    let is_target = kind == QpType::XRC_TARGET;
    let supported = !has(!known)
        && (roce || !has(c::IBV_QP_INIT_ATTR_XRCD))
        && (!has(c::IBV_QP_INIT_ATTR_CREATE_FLAGS) || attr.create_flags == 0)
        && (!has(c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
            || is_target
            || attr.send_ops_flags & !qp_ex::operations(kind, features) == 0);
    supported.then_some(kind)
}

/// Checks `attr` and looks up the objects that it names, which may be missing or another device's.
unsafe fn qp_init<'a>(
    context: *mut c::ibv_context,
    attr: &c::ibv_qp_init_attr_ex,
) -> Result<QpInit<'a>> {
    // SAFETY: The verbs contract.
    let (roce, features) = unsafe { (device::is_roce(context), device::context(context).features) };
    let kind = supported(attr, roce, features).ok_or(Errno::UNSUPPORTED)?;
    let srq = attr.srq;
    // SAFETY: The verbs contract, and only this provider makes objects of this context.
    unsafe {
        if kind == QpType::XRC_TARGET {
            Errno::INVALID.unless(attr.comp_mask & c::IBV_QP_INIT_ATTR_XRCD != 0)?;
            return xrc::check(context, attr.xrcd).map(|()| xrc::target());
        }
        Errno::INVALID.unless(attr.comp_mask & c::IBV_QP_INIT_ATTR_PD != 0)?;
        Errno::INVALID.unless(srq.is_null() || (*srq).context == context)?;
        let receive_cq = (kind != QpType::XRC_INITIATOR).then(|| cq::of(context, attr.recv_cq));
        Ok(QpInit {
            kind,
            starts_in_init: !roce,
            capacities: attr.cap,
            send_cq: Some(cq::of(context, attr.send_cq)?),
            receive_cq: receive_cq.transpose()?,
            srq: (!srq.is_null()).then(|| srq::state(srq)),
            signal_all: attr.sq_sig_all != 0,
            domain: domain::of(context, attr.pd)?,
        })
    }
}

/// Makes a QP. `command` must fill in the C part, if it succeeds.
pub unsafe fn make(
    init: QpInit<'_>,
    command: impl FnOnce(*mut c::verbs_qp, CreateQp) -> Result,
) -> Result<*mut c::verbs_qp> {
    QpObject::create(|outer| {
        let qp = Qp::create(init, |private| {
            command(outer, private)?;
            // SAFETY: The caller's promise. A `verbs_qp` starts with an `ibv_qp`.
            Ok(unsafe { (*outer.cast::<c::ibv_qp>()).qp_num })
        })?;
        let batch = GuardCell::new();
        Ok(State { batch, qp })
    })
}

unsafe fn create(
    context: *mut c::ibv_context,
    attr: &mut c::ibv_qp_init_attr_ex,
) -> Result<*mut c::ibv_qp> {
    // SAFETY: The verbs contract.
    let outer = unsafe {
        make(qp_init(context, attr)?, |outer, private| {
            let (mut request, mut response) = (Message::new(private), Message::new(()));
            check(c::ibv_cmd_create_qp_ex2(
                context,
                outer,
                attr,
                request.as_ptr(),
                request.size(),
                response.as_ptr(),
                response.size(),
                #[cfg(qp_has_driver)]
                std::ptr::null_mut(),
            ))
        })
    }?;
    if attr.comp_mask & c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0 {
        // SAFETY: The QP has just been made.
        unsafe { qp_ex::extend(outer) };
    }
    Ok(outer.cast())
}

pub unsafe extern "C" fn create_qp(
    pd: *mut c::ibv_pd,
    attr: *mut c::ibv_qp_init_attr,
) -> *mut c::ibv_qp {
    // SAFETY: The verbs contract.
    let (context, attr) = unsafe { ((*pd).context, &mut *attr) };
    let mut extended = c::ibv_qp_init_attr_ex {
        qp_context: attr.qp_context,
        send_cq: attr.send_cq,
        recv_cq: attr.recv_cq,
        srq: attr.srq,
        cap: attr.cap,
        qp_type: attr.qp_type,
        sq_sig_all: attr.sq_sig_all,
        comp_mask: c::IBV_QP_INIT_ATTR_PD,
        pd,
        ..Default::default()
    };
    // SAFETY: The verbs contract.
    let qp = unsafe { create(context, &mut extended) };
    pointer(qp.inspect(|_| attr.cap = extended.cap))
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_qp_init_attr_ex,
) -> *mut c::ibv_qp {
    // SAFETY: The verbs contract.
    pointer(unsafe { create(context, &mut *attr) })
}

pub unsafe extern "C" fn query_qp(
    qp: *mut c::ibv_qp,
    attr: *mut c::ibv_qp_attr,
    mask: c_int,
    init_attr: *mut c::ibv_qp_init_attr,
) -> c_int {
    let mut request = Message::new(());
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_query_qp(qp, attr, mask, init_attr; request)) })
}

pub unsafe extern "C" fn modify_qp(
    qp: *mut c::ibv_qp,
    attr: *mut c::ibv_qp_attr,
    mask: c_int,
) -> c_int {
    let mut request = Message::new(());
    // SAFETY: The verbs contract.
    let mut modify = || unsafe { command!(ibv_cmd_modify_qp(qp, attr, mask; request)) };
    if mask as u32 & c::IBV_QP_STATE == 0 {
        return code(modify());
    }
    // SAFETY: The verbs contract.
    let (qp, next) = unsafe { (&state(qp).qp, (*attr).qp_state) };
    code(match next {
        c::IBV_QPS_RESET => qp.reset(modify),
        _ => modify().map(|()| qp.reopen()),
    })
}

pub unsafe extern "C" fn destroy_qp(qp: *mut c::ibv_qp) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { QpObject::free(qp.cast(), command!(ibv_cmd_destroy_qp(qp))) })
}
