// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that make and change SRQs.

use super::{code, command, cq, device, domain, object::Object, pointer, xrc, Message};
use crate::{
    cq::Attachment,
    sources::{Source, SourceId},
    srq::Srq,
    sys::c,
    Errno, Result,
};
use rnic_wr::uabi::{CreateQp, SrqResponse};
use std::{ffi::c_int, sync::Arc};

/// An XRC SRQ has a place in its CQ. Any other has its QPs' places.
type SrqObject = Object<c::verbs_srq, (Option<Attachment>, Arc<Srq>)>;

/// The provider's side of `srq`.
#[inline]
pub unsafe fn state<'a>(srq: *mut c::ibv_srq) -> &'a Arc<Srq> {
    // SAFETY: The verbs contract.
    unsafe { &SrqObject::get(srq.cast()).1 }
}

unsafe fn create(
    context: *mut c::ibv_context,
    attr: &mut c::ibv_srq_init_attr_ex,
) -> Result<*mut c::ibv_srq> {
    let has = |fields| attr.comp_mask & fields == fields;
    let kind = if has(c::IBV_SRQ_INIT_ATTR_TYPE) {
        attr.srq_type
    } else {
        c::IBV_SRQT_BASIC
    };
    // SAFETY: The verbs contract.
    let (domain, cq) = unsafe {
        let is_xrc = kind == c::IBV_SRQT_XRC && device::is_roce(context);
        let known = attr.comp_mask < c::IBV_SRQ_INIT_ATTR_RESERVED;
        Errno::UNSUPPORTED.unless(known && (is_xrc || kind == c::IBV_SRQT_BASIC))?;
        Errno::INVALID.unless(has(c::IBV_SRQ_INIT_ATTR_PD))?;
        let cq = is_xrc.then(|| {
            Errno::INVALID.unless(has(c::IBV_SRQ_INIT_ATTR_XRCD | c::IBV_SRQ_INIT_ATTR_CQ))?;
            xrc::check(context, attr.xrcd).and_then(|()| cq::of(context, attr.cq))
        });
        (domain::of(context, attr.pd)?, cq.transpose()?)
    };
    let srq = Arc::new(Srq::new(attr.attr.max_wr, attr.attr.max_sge, domain)?);
    let attachment = cq.map(|cq| Attachment::new(cq, Source::Shared(srq.clone())));
    let attachment = attachment.transpose()?;
    attr.srq_type = kind;
    let outer = SrqObject::create(|outer| {
        let mut response = Message::new(SrqResponse::default());
        // SAFETY: The verbs contract.
        srq.create(|ring| unsafe {
            // `ibv_create_srq` sets these two, but `ibv_create_srq_ex` does not.
            ((*outer).srq.srq_context, (*outer).srq.pd) = (attr.srq_context, attr.pd);
            if let Some(attachment) = &attachment {
                let mut request = Message::new(CreateQp {
                    ring,
                    completion_context: SourceId::completion_context(None, Some(attachment.id)),
                });
                command!(ibv_cmd_create_srq_ex(context, outer, attr; request, response))?;
            } else {
                let mut request = Message::new(ring);
                command!(ibv_cmd_create_srq_ex(context, outer, attr; request, response))?;
            }
            Ok(response.private.handle)
        })?;
        Ok((attachment, srq))
    });
    Ok(outer?.cast())
}

pub unsafe extern "C" fn create_srq(
    pd: *mut c::ibv_pd,
    attr: *mut c::ibv_srq_init_attr,
) -> *mut c::ibv_srq {
    // SAFETY: The verbs contract.
    let (context, attr) = unsafe { ((*pd).context, &mut *attr) };
    let mut extended = c::ibv_srq_init_attr_ex {
        srq_context: attr.srq_context,
        attr: attr.attr,
        comp_mask: c::IBV_SRQ_INIT_ATTR_PD,
        pd,
        ..Default::default()
    };
    // SAFETY: The verbs contract.
    let srq = unsafe { create(context, &mut extended) };
    pointer(srq.inspect(|_| attr.attr = extended.attr))
}

pub unsafe extern "C" fn create_srq_ex(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_srq_init_attr_ex,
) -> *mut c::ibv_srq {
    // SAFETY: The verbs contract.
    pointer(unsafe { create(context, &mut *attr) })
}

pub unsafe extern "C" fn get_srq_num(srq: *mut c::ibv_srq, number: *mut u32) -> c_int {
    let srq = srq.cast::<c::verbs_srq>();
    // SAFETY: The verbs contract.
    code(unsafe {
        let is_xrc = Errno::UNSUPPORTED.unless((*srq).srq_type == c::IBV_SRQT_XRC);
        is_xrc.map(|()| *number = (*srq).srq_num)
    })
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
