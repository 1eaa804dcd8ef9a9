// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Regions and windows. The provider keeps nothing about them.

use super::{check, code, command, device, object::Object, pointer, Message};
use crate::sys::c;
use rnic_wr::hint::Hint;
use std::ffi::{c_int, c_void};

pub unsafe extern "C" fn reg_mr(
    pd: *mut c::ibv_pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut c::ibv_mr {
    let (mut request, mut response) = (Message::new(()), Message::new(()));
    // SAFETY: The verbs contract.
    let mr = Object::create(|mr| unsafe {
        command!(ibv_cmd_reg_mr(pd, address, length, iova, access, mr; request, response))
    });
    pointer(mr).cast()
}

pub unsafe extern "C" fn reg_dmabuf_mr(
    pd: *mut c::ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut c::ibv_mr {
    // SAFETY: The verbs contract.
    let mr = Object::create(|mr| unsafe {
        check(c::ibv_cmd_reg_dmabuf_mr(
            pd,
            offset,
            length,
            iova,
            fd,
            access,
            mr,
            #[cfg(dmabuf_has_driver)]
            std::ptr::null_mut(),
        ))
    });
    pointer(mr).cast()
}

pub unsafe extern "C" fn advise_mr(
    pd: *mut c::ibv_pd,
    advice: c::ib_uverbs_advise_mr_advice,
    flags: u32,
    list: *mut c::ibv_sge,
    count: u32,
) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_advise_mr(pd, advice, flags, list, count)) })
}

pub unsafe extern "C" fn rereg_mr(
    mr: *mut c::verbs_mr,
    flags: c_int,
    pd: *mut c::ibv_pd,
    address: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    let (mut request, mut response) = (Message::new(()), Message::new(()));
    let (flags, iova) = (flags as u32, address as u64);
    // SAFETY: The verbs contract.
    code(unsafe {
        command!(ibv_cmd_rereg_mr(mr, flags, address, length, iova, access, pd; request, response))
    })
}

pub unsafe extern "C" fn dereg_mr(mr: *mut c::verbs_mr) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe {
        let c::ibv_mr { context, lkey, .. } = (*mr).ibv_mr;
        device::context(context).audit(Hint::Deregistering(lkey >> 8));
        Object::<_>::free(mr, command!(ibv_cmd_dereg_mr(mr)))
    })
}

pub unsafe extern "C" fn alloc_mw(pd: *mut c::ibv_pd, kind: c::ibv_mw_type) -> *mut c::ibv_mw {
    let (mut request, mut response) = (Message::new(()), Message::new(()));
    // SAFETY: The verbs contract.
    pointer(Object::create(|mw| unsafe {
        command!(ibv_cmd_alloc_mw(pd, kind, mw; request, response))
    }))
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut c::ibv_mw) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { Object::<_>::free(mw, command!(ibv_cmd_dealloc_mw(mw))) })
}
