// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains, thread domains, and the parent domains that join the two.

use super::{code, command, object::Object, pointer, Message};
use crate::{
    domain::{Domain, Hold},
    sys::{c, Allocator, Threading},
    Errno, Result,
};
use std::{ffi::c_int, sync::Arc};

#[derive(Default)]
struct Pd {
    /// A parent domain's queues have clones, and so do a PD's parent domains.
    hold: Hold,
    /// A parent domain's settings, and its holds on its PD and its thread domain.
    parent: Option<(Domain, [Option<Hold>; 2])>,
}

type PdObject = Object<c::ibv_pd, Pd>;
type TdObject = Object<c::ibv_td, Hold>;

fn unheld(hold: &Hold) -> Result {
    Errno(libc::EBUSY).unless(Arc::strong_count(hold) == 1)
}

/// The settings for a queue of `context` in `pd`, which may be missing or another device's.
pub unsafe fn of(context: *mut c::ibv_context, pd: *mut c::ibv_pd) -> Result<Domain> {
    // SAFETY: The verbs contract, and only this provider makes objects of this context.
    let state = unsafe {
        Errno::INVALID.unless(!pd.is_null() && (*pd).context == context)?;
        PdObject::get(pd)
    };
    Ok(match &state.parent {
        Some((domain, _)) => Domain {
            hold: Some(state.hold.clone()),
            ..domain.clone()
        },
        None => Domain::default(),
    })
}

pub unsafe extern "C" fn alloc_pd(context: *mut c::ibv_context) -> *mut c::ibv_pd {
    let (mut request, mut response) = (Message::new(()), Message::new(()));
    pointer(PdObject::create(|pd| {
        // SAFETY: The verbs contract.
        unsafe { command!(ibv_cmd_alloc_pd(context, pd; request, response)) }?;
        Ok(Pd::default())
    }))
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_parent_domain_init_attr,
) -> *mut c::ibv_pd {
    let (allocators, pd_context) = (
        c::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS,
        c::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
    );
    // SAFETY: The verbs contract. With a thread domain the program promises to use the queues from
    // one thread at a time, and each of them holds the parent domain.
    pointer(PdObject::create(|parent| unsafe {
        let (attr, td) = (&*attr, (*attr).td);
        Errno::INVALID.unless(attr.comp_mask & !(allocators | pd_context) == 0)?;
        Errno::INVALID.unless(of(context, attr.pd)?.hold.is_none())?;
        Errno::INVALID.unless(td.is_null() || (*td).context == context)?;
        let td = (!td.is_null()).then(|| TdObject::get(td).clone());
        let allocator = (attr.comp_mask & allocators != 0).then(|| Allocator::new(parent, attr));
        let domain = Domain {
            threading: td
                .as_ref()
                .map_or(Threading::default(), |_| Threading::single()),
            allocator: allocator.transpose()?,
            hold: None,
        };
        // To libibverbs and the kernel it is the PD itself.
        parent.write(*attr.pd);
        Ok(Pd {
            hold: Hold::default(),
            parent: Some((domain, [Some(PdObject::get(attr.pd).hold.clone()), td])),
        })
    }))
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut c::ibv_pd) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe {
        let state = PdObject::get(pd);
        let destroyed = unheld(&state.hold).and_then(|()| match state.parent {
            Some(_) => Ok(()),
            None => command!(ibv_cmd_dealloc_pd(pd)),
        });
        PdObject::free(pd, destroyed)
    })
}

pub unsafe extern "C" fn alloc_td(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_td_init_attr,
) -> *mut c::ibv_td {
    // SAFETY: The verbs contract.
    pointer(TdObject::create(|td| unsafe {
        Errno::INVALID.unless((*attr).comp_mask == 0)?;
        (*td).context = context;
        Ok(Hold::default())
    }))
}

pub unsafe extern "C" fn dealloc_td(td: *mut c::ibv_td) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { TdObject::free(td, unheld(TdObject::get(td))) })
}
