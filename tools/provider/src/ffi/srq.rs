// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that make and change SRQs.

use super::{code, command, object::Object, pointer, Message};
use crate::{srq::Srq, sys::c, Errno, Result};
use rnic_wr::uabi::SrqResponse;
use std::{ffi::c_int, sync::Arc};

type SrqObject = Object<c::verbs_srq, Arc<Srq>>;

/// The provider's side of `srq`.
#[inline]
pub unsafe fn state<'a>(srq: *mut c::ibv_srq) -> &'a Arc<Srq> {
    // SAFETY: The verbs contract.
    unsafe { SrqObject::get(srq.cast()) }
}

unsafe fn create(pd: *mut c::ibv_pd, attr: &mut c::ibv_srq_init_attr) -> Result<*mut c::ibv_srq> {
    let outer = SrqObject::create(|outer| {
        let srq = Srq::create(attr.attr.max_wr, attr.attr.max_sge, |ring| {
            let mut request = Message::new(ring);
            let mut response = Message::new(SrqResponse::default());
            let srq = outer.cast::<c::ibv_srq>();
            // SAFETY: The verbs contract. A `verbs_srq` starts with an `ibv_srq`.
            unsafe {
                // `ibv_create_srq` sets these two, but `ibv_create_srq_ex` does not.
                (*srq).srq_context = attr.srq_context;
                (*srq).pd = pd;
                command!(ibv_cmd_create_srq(pd, srq, attr; request, response))?;
            }
            Ok(response.private.handle)
        });
        srq.map(Arc::new)
    });
    Ok(outer?.cast())
}

pub unsafe extern "C" fn create_srq(
    pd: *mut c::ibv_pd,
    attr: *mut c::ibv_srq_init_attr,
) -> *mut c::ibv_srq {
    // SAFETY: The verbs contract.
    pointer(unsafe { create(pd, &mut *attr) })
}

pub unsafe extern "C" fn create_srq_ex(
    _context: *mut c::ibv_context,
    attr: *mut c::ibv_srq_init_attr_ex,
) -> *mut c::ibv_srq {
    // SAFETY: The verbs contract.
    let attr = unsafe { &mut *attr };
    let has = |field| attr.comp_mask & field != 0;
    if has(c::IBV_SRQ_INIT_ATTR_TYPE) && attr.srq_type != c::IBV_SRQT_BASIC
        || attr.comp_mask >= c::IBV_SRQ_INIT_ATTR_RESERVED
    {
        return pointer(Err(Errno::UNSUPPORTED));
    }
    if !has(c::IBV_SRQ_INIT_ATTR_PD) || attr.pd.is_null() {
        return pointer(Err(Errno::INVALID));
    }
    let mut basic = c::ibv_srq_init_attr {
        srq_context: attr.srq_context,
        attr: attr.attr,
    };
    // SAFETY: The verbs contract.
    let srq = unsafe { create(attr.pd, &mut basic) };
    pointer(srq.inspect(|_| attr.attr = basic.attr))
}

pub unsafe extern "C" fn query_srq(srq: *mut c::ibv_srq, attr: *mut c::ibv_srq_attr) -> c_int {
    let mut request = Message::new(());
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_query_srq(srq, attr; request)) })
}

pub unsafe extern "C" fn modify_srq(
    srq: *mut c::ibv_srq,
    attr: *mut c::ibv_srq_attr,
    mask: c_int,
) -> c_int {
    let rest = mask & !(c::IBV_SRQ_MAX_WR as c_int);
    // SAFETY: The verbs contract.
    let modify = |ring| unsafe {
        match ring {
            Some(ring) => {
                let mut request = Message::new(ring);
                command!(ibv_cmd_modify_srq(srq, attr, mask; request))
            }
            None if rest == 0 => Ok(()),
            None => {
                let mut request = Message::new(());
                command!(ibv_cmd_modify_srq(srq, attr, rest; request))
            }
        }
    };
    if mask == rest {
        return code(modify(None));
    }
    // SAFETY: The verbs contract.
    code(unsafe {
        let depth = state(srq).grow((*attr).max_wr, modify);
        depth.map(|depth| (*attr).max_wr = depth)
    })
}

pub unsafe extern "C" fn destroy_srq(srq: *mut c::ibv_srq) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { SrqObject::free(srq.cast(), command!(ibv_cmd_destroy_srq(srq))) })
}
