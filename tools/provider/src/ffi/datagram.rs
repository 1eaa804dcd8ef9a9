// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles and multicast groups, which only RoCE has.

use super::{code, command, object::Object, pointer, Message};
use crate::{sys::c, Errno, Result};
use rnic_wr::{address::Path, uabi::AhResponse, work::Destination};
use std::ffi::c_int;

/// The adapter knows nothing of it: each datagram carries the whole path.
type AhObject = Object<c::ibv_ah, Path>;

/// Where a datagram of `qp` is to go. `ah` may be missing or another device's.
#[inline]
pub unsafe fn destination(
    qp: *mut c::ibv_qp,
    ah: *mut c::ibv_ah,
    remote_qp: u32,
    qkey: u32,
) -> Result<Destination> {
    // SAFETY: The verbs contract, and only this provider makes objects of the QP's context.
    unsafe {
        Errno::INVALID.unless(!ah.is_null() && (*ah).context == (*qp).context)?;
        Ok(Destination {
            path: *AhObject::get(ah),
            qp: remote_qp,
            qkey,
        })
    }
}

pub unsafe extern "C" fn create_ah(
    pd: *mut c::ibv_pd,
    attr: *mut c::ibv_ah_attr,
) -> *mut c::ibv_ah {
    pointer(AhObject::create(|ah| {
        let mut response = Message::new(AhResponse::default());
        // SAFETY: The verbs contract.
        unsafe { command!(ibv_cmd_create_ah(pd, ah, attr; response)) }?;
        Ok(response.private.path)
    }))
}

pub unsafe extern "C" fn destroy_ah(ah: *mut c::ibv_ah) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { AhObject::free(ah, command!(ibv_cmd_destroy_ah(ah))) })
}

pub unsafe extern "C" fn attach_mcast(
    qp: *mut c::ibv_qp,
    group: *const c::ibv_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_attach_mcast(qp, group, lid)) })
}

pub unsafe extern "C" fn detach_mcast(
    qp: *mut c::ibv_qp,
    group: *const c::ibv_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_detach_mcast(qp, group, lid)) })
}
