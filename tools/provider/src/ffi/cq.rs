// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs about CQs.

use super::{
    check, code, command, cq_ex::Cursor, device, object::Object, pointer, set_errno, Message,
};
use crate::{cq::Cq, domain::Domain, sys::c, wc::work_completion, Errno, Result};
use rnic_wr::codes::Notify;
use std::{ffi::c_int, sync::Arc};

pub struct State {
    pub cq: Arc<Cq>,
    pub cursor: Cursor,
}

type CqObject = Object<c::verbs_cq, State>;

/// The provider's side of `cq`.
#[inline]
pub unsafe fn state<'a>(cq: *mut c::ibv_cq) -> &'a State {
    // SAFETY: The verbs contract.
    unsafe { CqObject::get(cq.cast()) }
}

/// The CQ for a queue of `context`. It may be missing or another device's.
pub unsafe fn of<'a>(context: *mut c::ibv_context, cq: *mut c::ibv_cq) -> Result<&'a Arc<Cq>> {
    // SAFETY: The verbs contract, and only this provider makes objects of this context.
    unsafe {
        Errno::INVALID.unless(!cq.is_null() && (*cq).context == context)?;
        Ok(&state(cq).cq)
    }
}

pub unsafe fn create(
    context: *mut c::ibv_context,
    attr: &c::ibv_cq_init_attr_ex,
    domain: Domain,
) -> Result<*mut c::verbs_cq> {
    CqObject::create(|outer| {
        let cursor = Cursor::new(domain.threading);
        let cq = Cq::create(attr.cqe, domain, |ring| {
            let (mut request, mut response) = (Message::new(ring), Message::new(()));
            // SAFETY: The verbs contract.
            check(unsafe {
                c::ibv_cmd_create_cq_ex(
                    context,
                    attr,
                    #[cfg(cq_has_buffer)]
                    std::ptr::null_mut(),
                    outer,
                    request.as_ptr(),
                    request.size(),
                    response.as_ptr(),
                    response.size(),
                    0,
                )
            })
        })?;
        Ok(State {
            cq: Arc::new(cq),
            cursor,
        })
    })
}

pub unsafe extern "C" fn create_cq(
    context: *mut c::ibv_context,
    entries: c_int,
    channel: *mut c::ibv_comp_channel,
    vector: c_int,
) -> *mut c::ibv_cq {
    // Negative numbers become too large, and are refused as such.
    let attr = c::ibv_cq_init_attr_ex {
        cqe: entries as u32,
        channel,
        comp_vector: vector as u32,
        ..Default::default()
    };
    // SAFETY: The verbs contract.
    pointer(unsafe { create(context, &attr, Domain::default()) }).cast()
}

pub unsafe extern "C" fn resize_cq(cq: *mut c::ibv_cq, entries: c_int) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe {
        state(cq).cq.resize(entries as u32, |ring| {
            let (mut request, mut response) = (Message::new(ring), Message::new(()));
            command!(ibv_cmd_resize_cq(cq, entries; request, response))
        })
    })
}

pub unsafe extern "C" fn modify_cq(cq: *mut c::ibv_cq, attr: *mut c::ibv_modify_cq_attr) -> c_int {
    let mut request = Message::new(());
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_modify_cq(cq, attr; request)) })
}

pub unsafe extern "C" fn destroy_cq(cq: *mut c::ibv_cq) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { CqObject::free(cq.cast(), command!(ibv_cmd_destroy_cq(cq))) })
}

pub unsafe extern "C" fn poll_cq(cq: *mut c::ibv_cq, most: c_int, wcs: *mut c::ibv_wc) -> c_int {
    let most = usize::try_from(most).unwrap_or(0);
    // SAFETY: The verbs contract: `wcs` has room for `most` completions.
    let polled = unsafe {
        let context = device::context((*cq).context);
        state(cq)
            .cq
            .poll(context, most, |position, completion, cqe| {
                wcs.add(position).write(work_completion(completion, cqe));
            })
    };
    polled.map_or_else(|error| -set_errno(error), |count| count as c_int)
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut c::ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: The verbs contract.
    unsafe { state(cq) }.cq.arm(match solicited_only {
        0 => Notify::NEXT,
        _ => Notify::NEXT_SE,
    });
    0
}
