// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device memory.

use super::{code, command, object::Object, pointer};
use crate::{
    sys::{c, DeviceMemory},
    Errno,
};
use std::{
    ffi::{c_int, c_uint, c_void},
    ptr,
};

type DmObject = Object<c::verbs_dm, DeviceMemory>;

pub unsafe extern "C" fn alloc_dm(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_alloc_dm_attr,
) -> *mut c::ibv_dm {
    // SAFETY: The verbs contract.
    let dm = DmObject::create(|dm| unsafe {
        Errno::INVALID.unless((*attr).comp_mask == 0)?;
        command!(ibv_cmd_alloc_dm(context, attr, dm, ptr::null_mut()))?;
        (*dm).dm.memcpy_to_dm = Some(memcpy_to_dm);
        (*dm).dm.memcpy_from_dm = Some(memcpy_from_dm);
        DeviceMemory::map((*context).cmd_fd, (*dm).handle, (*attr).length)
            .inspect_err(|_| _ = c::ibv_cmd_free_dm(dm))
    });
    pointer(dm).cast()
}

pub unsafe extern "C" fn free_dm(dm: *mut c::ibv_dm) -> c_int {
    // SAFETY: The verbs contract.
    code(unsafe { DmObject::free(dm.cast(), command!(ibv_cmd_free_dm(dm.cast()))) })
}

unsafe extern "C" fn memcpy_to_dm(
    dm: *mut c::ibv_dm,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: The verbs contract. The range is mapped, and the program has no pointer into it.
    code(unsafe {
        let to = DmObject::get(dm.cast()).range(offset, length);
        to.map(|to| to.copy_from_nonoverlapping(from.cast(), length))
    })
}

unsafe extern "C" fn memcpy_from_dm(
    to: *mut c_void,
    dm: *mut c::ibv_dm,
    offset: u64,
    length: usize,
) -> c_int {
    // SAFETY: The verbs contract. The range is mapped, and the program has no pointer into it.
    code(unsafe {
        let from = DmObject::get(dm.cast()).range(offset, length);
        from.map(|from| from.copy_to_nonoverlapping(to.cast(), length))
    })
}

pub unsafe extern "C" fn reg_dm_mr(
    pd: *mut c::ibv_pd,
    dm: *mut c::ibv_dm,
    offset: u64,
    length: usize,
    access: c_uint,
) -> *mut c::ibv_mr {
    // SAFETY: The verbs contract.
    let mr = Object::create(|mr| unsafe {
        Errno::INVALID.unless((*dm).context == (*pd).context)?;
        command!(ibv_cmd_reg_dm_mr(
            pd,
            dm.cast(),
            offset,
            length,
            access,
            mr,
            ptr::null_mut()
        ))
    });
    pointer(mr).cast()
}
