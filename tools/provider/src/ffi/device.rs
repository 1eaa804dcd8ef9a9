// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Registration with libibverbs, and contexts.

use super::{
    check, code, command, cq, cq_ex, datagram, dm, domain, memory, object::Object, pointer, post,
    qp, srq, xrc, Message,
};
use crate::{
    context::Context,
    sys::{c, Doorbell},
    Errno,
};
use rnic_wr::{
    regs::{self, Features},
    uabi,
};
use std::{
    ffi::{c_char, c_int, c_void, CStr, OsStr},
    fs,
    io::{self, Write as _},
    mem::{offset_of, MaybeUninit},
    os::unix::ffi::OsStrExt as _,
    ptr,
};

type DeviceObject = Object<c::verbs_device>;
/// Unlike the other objects, libibverbs allocates it.
type ContextObject = Object<c::verbs_context, Context>;

#[used]
#[link_section = ".init_array"]
static ON_LOAD: extern "C" fn() = register;

/// The release of the libibverbs in this process, from a name such as `libibverbs.so.1.14.56.1`.
fn loaded_release() -> Option<u32> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: On success it fills `info` in, with a name that lasts as long as the library.
    let path = unsafe {
        let found = libc::dladdr(c::verbs_register_driver as _, info.as_mut_ptr()) != 0;
        found.then(|| CStr::from_ptr(info.assume_init().dli_fname))?
    };
    let path = fs::canonicalize(OsStr::from_bytes(path.to_bytes())).ok()?;
    path.file_name()?.to_str()?.split('.').nth(4)?.parse().ok()
}

extern "C" fn register() {
    // Releases that share a private ABI's number still differ in their layouts.
    if let Some(loaded) = loaded_release().filter(|loaded| *loaded != c::RELEASE) {
        let built = c::RELEASE;
        let _ = writeln!(
            io::stderr(),
            "rnic: this provider is for rdma-core {built}, not {loaded}; build it again"
        );
        return;
    }
    let adapter = c::verbs_match_ent {
        kind: c::VERBS_MATCH_PCI as u8,
        vendor: regs::VENDOR_ID,
        device: regs::DEVICE_ID,
        ..Default::default()
    };
    let matches = Box::leak(Box::new([adapter, c::verbs_match_ent::default()]));
    let operations = Box::leak(Box::new(c::verbs_device_ops {
        name: c"rnic".as_ptr(),
        match_min_abi_version: uabi::VERSION,
        match_max_abi_version: uabi::VERSION,
        match_table: matches.as_ptr(),
        alloc_device: Some(alloc_device),
        uninit_device: Some(uninit_device),
        alloc_context: Some(alloc_context),
        ..Default::default()
    }));
    // SAFETY: The operations and the table, which ends in a sentinel, are never freed.
    unsafe { c::verbs_register_driver(operations) };
}

/// libibverbs answers EOPNOTSUPP for the rest.
fn operations() -> c::verbs_context_ops {
    c::verbs_context_ops {
        free_context: Some(free_context),
        query_device_ex: Some(query_device),
        query_port: Some(query_port),
        query_rt_values: Some(query_rt_values),

        alloc_pd: Some(domain::alloc_pd),
        alloc_parent_domain: Some(domain::alloc_parent_domain),
        dealloc_pd: Some(domain::dealloc_pd),
        alloc_td: Some(domain::alloc_td),
        dealloc_td: Some(domain::dealloc_td),

        alloc_dm: Some(dm::alloc_dm),
        free_dm: Some(dm::free_dm),
        reg_dm_mr: Some(dm::reg_dm_mr),
        reg_mr: Some(memory::reg_mr),
        reg_dmabuf_mr: Some(memory::reg_dmabuf_mr),
        advise_mr: Some(memory::advise_mr),
        rereg_mr: Some(memory::rereg_mr),
        dereg_mr: Some(memory::dereg_mr),
        alloc_mw: Some(memory::alloc_mw),
        dealloc_mw: Some(memory::dealloc_mw),

        create_cq: Some(cq::create_cq),
        create_cq_ex: Some(cq_ex::create_cq_ex),
        resize_cq: Some(cq::resize_cq),
        modify_cq: Some(cq::modify_cq),
        destroy_cq: Some(cq::destroy_cq),
        poll_cq: Some(cq::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),

        create_qp: Some(qp::create_qp),
        create_qp_ex: Some(qp::create_qp_ex),
        query_qp: Some(qp::query_qp),
        modify_qp: Some(qp::modify_qp),
        destroy_qp: Some(qp::destroy_qp),

        create_srq: Some(srq::create_srq),
        create_srq_ex: Some(srq::create_srq_ex),
        query_srq: Some(srq::query_srq),
        modify_srq: Some(srq::modify_srq),
        destroy_srq: Some(srq::destroy_srq),

        post_send: Some(post::post_send),
        post_recv: Some(post::post_recv),
        post_srq_recv: Some(post::post_srq_recv),
        bind_mw: Some(post::bind_mw),
        ..Default::default()
    }
}

fn roce_operations() -> c::verbs_context_ops {
    c::verbs_context_ops {
        create_ah: Some(datagram::create_ah),
        destroy_ah: Some(datagram::destroy_ah),
        attach_mcast: Some(datagram::attach_mcast),
        detach_mcast: Some(datagram::detach_mcast),
        open_xrcd: Some(xrc::open_xrcd),
        close_xrcd: Some(xrc::close_xrcd),
        open_qp: Some(xrc::open_qp),
        get_srq_num: Some(srq::get_srq_num),
        ..Default::default()
    }
}

/// Whether the adapter speaks RoCE, and not iWARP.
pub unsafe fn is_roce(context: *mut c::ibv_context) -> bool {
    // SAFETY: The verbs contract. A context keeps its device.
    unsafe { (*(*context).device).transport_type == c::IBV_TRANSPORT_IB }
}

extern "C" fn alloc_device(_: *mut c::verbs_sysfs_dev) -> *mut c::verbs_device {
    pointer(DeviceObject::create(|_| Ok(())))
}

unsafe extern "C" fn uninit_device(device: *mut c::verbs_device) {
    // SAFETY: The verbs contract.
    code(unsafe { DeviceObject::free(device, Ok(())) });
}

#[inline]
fn outer(context: *mut c::ibv_context) -> *mut c::verbs_context {
    let offset = offset_of!(c::verbs_context, context);
    context.wrapping_byte_sub(offset).cast()
}

/// The provider's side of `context`.
#[inline]
pub unsafe fn context<'a>(context: *mut c::ibv_context) -> &'a Context {
    // SAFETY: The verbs contract: `alloc_context` has put the state there.
    unsafe { &*ContextObject::state(outer(context)) }
}

unsafe extern "C" fn alloc_context(
    device: *mut c::ibv_device,
    fd: c_int,
    _private: *mut c_void,
) -> *mut c::verbs_context {
    let (size, id) = (size_of::<ContextObject>(), c::RDMA_DRIVER_UNKNOWN);
    let offset = ptr::null_mut();
    // SAFETY: The verbs contract. The object starts with its C part, as `offset` says.
    let outer = unsafe { c::_verbs_init_and_alloc_context(device, fd, size, offset, id) };
    let outer = outer.cast::<c::verbs_context>();
    if outer.is_null() {
        return outer;
    }
    let opened = Context::open(|ring| {
        let mut request = Message::new(ring);
        let mut response = Message::new(uabi::ContextResponse::default());
        // SAFETY: The context has just been initialised.
        check(unsafe {
            c::ibv_cmd_get_context(
                outer,
                request.as_ptr(),
                request.size(),
                #[cfg(context_has_fds)]
                ptr::null_mut(),
                response.as_ptr(),
                response.size(),
            )
        })?;
        let doorbell = Doorbell::map(fd, response.private.doorbell_offset)?;
        Ok((doorbell, Features::new(response.private.features)))
    });
    // SAFETY: The allocation has room for the state, and nobody else knows of it yet.
    pointer(unsafe {
        match opened {
            Ok(context) => {
                ContextObject::state(outer).write(context);
                c::verbs_set_ops(outer, &operations());
                if is_roce(&raw mut (*outer).context) {
                    c::verbs_set_ops(outer, &roce_operations());
                }
                Ok(outer)
            }
            Err(error) => {
                close(outer);
                Err(error)
            }
        }
    })
}

/// Undoes `_verbs_init_and_alloc_context`.
unsafe fn close(outer: *mut c::verbs_context) {
    // SAFETY: The caller gives up the context, which came from `calloc`.
    unsafe {
        c::verbs_uninit_context(outer);
        libc::free(outer.cast());
    }
}

unsafe extern "C" fn free_context(context: *mut c::ibv_context) {
    // SAFETY: The verbs contract.
    unsafe {
        ContextObject::state(outer(context)).drop_in_place();
        close(outer(context));
    }
}

/// The adapter's version as text, from three 16-bit parts.
fn firmware_version(version: u64) -> [c_char; 64] {
    let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) as u16);
    let mut text = [0; 64];
    // It always fits, with zeros to spare.
    let _ = write!(&mut text[..], "{major}.{minor}.{patch}");
    text.map(|byte| byte as c_char)
}

unsafe extern "C" fn query_device(
    context: *mut c::ibv_context,
    input: *const c::ibv_query_device_ex_input,
    attr: *mut c::ibv_device_attr_ex,
    attr_size: usize,
) -> c_int {
    let mut response = c::ib_uverbs_ex_query_device_resp::default();
    let mut size = size_of_val(&response);
    // SAFETY: The verbs contract.
    let result = check(unsafe {
        c::ibv_cmd_query_device_any(context, input, attr, attr_size, &mut response, &mut size)
    });
    if result.is_ok() {
        // SAFETY: The command fails unless `attr` has room for `orig_attr`.
        unsafe { (*attr).orig_attr.fw_ver = firmware_version(response.base.fw_ver) };
    }
    code(result)
}

/// As mlx5 does, it gives all the ticks in `tv_nsec`.
unsafe extern "C" fn query_rt_values(
    ibv_context: *mut c::ibv_context,
    values: *mut c::ibv_values_ex,
) -> c_int {
    // SAFETY: The verbs contract.
    let (features, values) = unsafe { (context(ibv_context).features, &mut *values) };
    let mut read = || {
        Errno::UNSUPPORTED.unless(features.contains(Features::CLOCK))?;
        Errno::INVALID.unless(values.comp_mask & !c::IBV_VALUES_MASK_RAW_CLOCK == 0)?;
        let mut attr = c::ibv_device_attr_ex::default();
        let mut response = Message::new(uabi::DeviceResponse::default());
        let (room, mut size) = (size_of_val(&attr), response.size());
        // SAFETY: The verbs contract, and both results have the room that is stated.
        check(unsafe {
            let response = response.as_ptr();
            c::ibv_cmd_query_device_any(
                ibv_context,
                ptr::null(),
                &mut attr,
                room,
                response,
                &mut size,
            )
        })?;
        (values.raw_clock.tv_sec, values.raw_clock.tv_nsec) = (0, response.private.clock as i64);
        Ok(())
    };
    code(read())
}

unsafe extern "C" fn query_port(
    context: *mut c::ibv_context,
    port: u8,
    attr: *mut c::ibv_port_attr,
) -> c_int {
    let mut request = Message::new(());
    // SAFETY: The verbs contract.
    code(unsafe { command!(ibv_cmd_query_port(context, port, attr; request)) })
}
