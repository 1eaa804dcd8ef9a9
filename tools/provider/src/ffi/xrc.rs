// SPDX-License-Identifier: GPL-2.0 OR MIT

//! XRC domains, and opening a target that another process has made.

use super::{code, command, object::Object, pointer, qp, Message};
use crate::{qp::QpInit, sys::c, Errno, Result};
use rnic_wr::codes::QpType;
use std::ffi::c_int;

/// Fails if `xrcd` is missing or another device's.
pub unsafe fn check(context: *mut c::ibv_context, xrcd: *mut c::ibv_xrcd) -> Result {
    // SAFETY: The verbs contract.
    Errno::INVALID.unless(!xrcd.is_null() && unsafe { (*xrcd).context } == context)
}

/// A target has no queue in the process, and takes no request.
pub fn target<'a>() -> QpInit<'a> {
    QpInit {
        kind: QpType::XRC_TARGET,
        ..QpInit::default()
    }
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_xrcd_init_attr,
) -> *mut c::ibv_xrcd {
    let (mut request, mut response) = (Message::new(()), Message::new(()));
    let size = size_of::<c::verbs_xrcd>() as c_int;
    // SAFETY: The verbs contract.
    let xrcd = Object::create(|xrcd| unsafe {
        command!(ibv_cmd_open_xrcd(context, xrcd, size, attr; request, response))
    });
    pointer(xrcd).cast()
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut c::ibv_xrcd) -> c_int {
    let xrcd = xrcd.cast::<c::verbs_xrcd>();
    // SAFETY: The verbs contract.
    code(unsafe { Object::<_>::free(xrcd, command!(ibv_cmd_close_xrcd(xrcd))) })
}

pub unsafe extern "C" fn open_qp(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_qp_open_attr,
) -> *mut c::ibv_qp {
    let (mut request, mut response) = (Message::new(()), Message::new(()));
    let size = size_of::<c::verbs_qp>() as c_int;
    // SAFETY: The verbs contract. The command fills in the QP.
    let opened = unsafe {
        qp::make(target(), |outer, _| {
            Errno::INVALID.unless((*attr).comp_mask & c::IBV_QP_OPEN_ATTR_XRCD != 0)?;
            check(context, (*attr).xrcd)?;
            command!(ibv_cmd_open_qp(context, outer, size, attr; request, response))
        })
    };
    pointer(opened).cast()
}
