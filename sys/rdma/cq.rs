// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    device::driver,
    object::{errno, Object, Upcalls},
    Details, Driver, Extra, QpHandle, Udata, WrId,
};
use crate::sys::c;
use core::mem::MaybeUninit;
use kernel::{prelude::*, sync::Arc};

/// A CQ's way to its consumer. Its methods are for any context, but not for inside a verb.
#[derive(Clone)]
pub(crate) struct CqHandle(Arc<Upcalls<c::ib_cq>>);

impl CqHandle {
    /// Calls the completion handler.
    pub(crate) fn notify(&self) {
        self.0.call(|cq| {
            // SAFETY: The CQ is live during the call.
            let Some(handler) = (unsafe { (*cq).comp_handler }) else {
                return;
            };
            // SAFETY: As above.
            let context = unsafe { (*cq).cq_context };
            // SAFETY: The handler and the context are the CQ's own.
            unsafe { handler(cq, context) };
        });
    }

    /// Reports that the CQ has failed.
    pub(crate) fn fail(&self) {
        self.0.raise(c::IB_EVENT_CQ_ERR);
    }
}

/// A request for a CQ.
pub(crate) struct NewCq<'a> {
    pub(crate) handle: CqHandle,
    /// The entries wanted, to be replaced by those granted.
    pub(crate) entries: &'a mut u32,
    pub(crate) vector: u32,
    pub(crate) user: Option<Udata<'a>>,
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum WcOpcode {
    Send = c::IB_WC_SEND,
    Write = c::IB_WC_RDMA_WRITE,
    Read = c::IB_WC_RDMA_READ,
    CompareSwap = c::IB_WC_COMP_SWAP,
    FetchAdd = c::IB_WC_FETCH_ADD,
    Flush = c::IB_WC_FLUSH,
    AtomicWrite = c::IB_WC_ATOMIC_WRITE,
    Bind = c::IB_WC_BIND_MW,
    Invalidate = c::IB_WC_LOCAL_INV,
    Register = c::IB_WC_REG_MR,
    Receive = c::IB_WC_RECV,
    ReceiveWrite = c::IB_WC_RECV_RDMA_WITH_IMM,
}

/// Where a datagram came from. Its network header starts the receive's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub(crate) qp: u32,
    pub(crate) ipv4: bool,
    pub(crate) vlan: Option<u16>,
    pub(crate) sl: u8,
}

impl Sender {
    fn write(self, wc: &mut c::ib_wc) {
        let tagged = self.vlan.map_or(0, |_| c::IB_WC_WITH_VLAN);
        wc.wc_flags |= (c::IB_WC_GRH | c::IB_WC_WITH_NETWORK_HDR_TYPE | tagged) as c_int;
        (wc.src_qp, wc.sl) = (self.qp, self.sl);
        wc.vlan_id = self.vlan.unwrap_or(u16::MAX);
        wc.network_hdr_type = match self.ipv4 {
            true => c::RDMA_NETWORK_IPV4,
            false => c::RDMA_NETWORK_IPV6,
        } as u8;
    }
}

/// A work completion.
pub(crate) struct Wc<'a> {
    pub(crate) id: WrId,
    pub(crate) qp: &'a QpHandle,
    /// An `ib_wc_status`.
    pub(crate) status: u32,
    pub(crate) vendor_error: u32,
    pub(crate) opcode: WcOpcode,
    pub(crate) byte_len: u32,
    pub(crate) extra: Extra,
    pub(crate) sender: Option<Sender>,
}

/// A consumer's array of work completions, as it is filled.
pub(crate) struct WcArray<'a> {
    slots: &'a mut [MaybeUninit<c::ib_wc>],
    filled: usize,
    cq: *mut c::ib_cq,
}

impl WcArray<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.filled == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.filled == self.slots.len()
    }

    /// Writes every field of the next element, of which there must be one. The consumer will follow
    /// its pointers, so it is dropped unless the request is the QP's, the QP exists, and its queue
    /// completes to this CQ.
    pub(crate) fn push(&mut self, wc: Wc<'_>) {
        let Some(qp) = wc.qp.completing(&wc.id, self.cq) else {
            return;
        };
        let (wc_flags, word) = match wc.extra {
            Extra::None => (0, 0),
            Extra::Immediate(bytes) => (c::IB_WC_WITH_IMM, u32::from_ne_bytes(bytes)),
            Extra::Invalidate(key) => (c::IB_WC_WITH_INVALIDATE, key),
        };
        let written = self.slots[self.filled].write(c::ib_wc {
            __bindgen_anon_1: c::ib_wc__bindgen_ty_1 {
                wr_id: wc.id.into_raw(),
            },
            status: wc.status,
            opcode: wc.opcode as u32,
            vendor_err: wc.vendor_error,
            byte_len: wc.byte_len,
            qp,
            ex: c::ib_wc__bindgen_ty_2 { imm_data: word },
            wc_flags: wc_flags as c_int,
            port_num: 1,
            ..Default::default()
        });
        if let Some(sender) = wc.sender {
            sender.write(written);
        }
        self.filled += 1;
    }
}

/// A completion queue. A process may ask for timestamps, which are its provider's concern.
pub(crate) trait CqOps: Send + Sync {
    /// Takes completions, none of them for a QP that has been destroyed. For any context.
    fn poll(&self, completions: &mut WcArray<'_>) -> Result;
    /// Asks for one notification, and says whether completions wait already. For any context.
    fn arm(&self, solicited_only: bool) -> Result<bool>;
    fn moderate(&self, count: u16, microseconds: u16) -> Result;
    /// Resizes a process's CQ and returns the entries granted.
    fn resize(&self, entries: u32, user: &Udata<'_>) -> Result<u32>;
    fn describe(&self, details: &mut Details) -> Result;
}

type Cq<C> = Object<c::ib_cq, (Arc<Upcalls<c::ib_cq>>, C)>;

/// # Safety
///
/// `raw` must be a CQ of a driver with this type of CQ, and last for `'a`.
pub(super) unsafe fn get<'a, C: CqOps>(raw: *mut c::ib_cq) -> &'a C {
    // SAFETY: The caller promises it.
    unsafe { &Cq::<C>::get(raw).1 }
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.size_ib_cq = Cq::<T::Cq>::SIZE;
    ops.create_cq = Some(create_cq::<T>);
    ops.pre_destroy_cq = Some(pre_destroy_cq::<T::Cq>);
    ops.destroy_cq = Some(destroy_cq::<T::Cq>);
    ops.poll_cq = Some(poll_cq::<T::Cq>);
    ops.req_notify_cq = Some(req_notify_cq::<T::Cq>);
    ops.modify_cq = Some(modify_cq::<T::Cq>);
    ops.resize_user_cq = Some(resize_user_cq::<T::Cq>);
    ops.fill_res_cq_entry = Some(fill_res_cq_entry::<T::Cq>);
}

unsafe extern "C" fn create_cq<T: Driver>(
    raw: *mut c::ib_cq,
    init: *const c::ib_cq_init_attr,
    bundle: *mut c::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core passes valid attributes.
    let init = unsafe { *init };
    // SAFETY: The core passes a new CQ.
    let device = unsafe { (*raw).device };
    // SAFETY: The device is this driver's.
    let driver = unsafe { driver::<T>(device) };
    // SAFETY: The core passes null or a valid bundle.
    let udata = unsafe { c::rnic_bundle_udata(bundle) };
    // SAFETY: The udata is null or this command's.
    let user = unsafe { Udata::new(device, udata) };
    let allowed = match user {
        Some(_) => c::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION,
        None => 0,
    };
    if init.flags & !allowed != 0 {
        return EOPNOTSUPP.to_errno();
    }
    errno(|| {
        let mut entries = init.cqe;
        let create = |upcalls| {
            driver.create_cq(NewCq {
                handle: CqHandle(upcalls),
                entries: &mut entries,
                vector: init.comp_vector,
                user,
            })
        };
        // SAFETY: The core frees the CQ only after `destroy_cq`, which silences it.
        let data = unsafe { Upcalls::create(raw, create) }?;
        // SAFETY: The core has allocated a `Cq`, whose data is not set.
        unsafe { Cq::set(raw, data) };
        // SAFETY: The core leaves this field to the driver.
        unsafe { (*raw).cqe = entries as c_int };
        Ok(())
    })
}

/// Comes before the core cancels its polling work, which a late notification would queue again.
unsafe extern "C" fn pre_destroy_cq<C: CqOps>(raw: *mut c::ib_cq) -> c_int {
    // SAFETY: The core passes a CQ of this driver.
    unsafe { Cq::<C>::get(raw) }.0.silence();
    0
}

unsafe extern "C" fn destroy_cq<C: CqOps>(raw: *mut c::ib_cq, _: *mut c::ib_udata) -> c_int {
    // SAFETY: The core passes a CQ of this driver.
    unsafe { pre_destroy_cq::<C>(raw) };
    // SAFETY: The core is done with the CQ, and now that it is silenced so is its handler.
    drop(unsafe { Cq::<C>::take(raw) });
    0
}

unsafe extern "C" fn poll_cq<C: CqOps>(
    raw: *mut c::ib_cq,
    count: c_int,
    array: *mut c::ib_wc,
) -> c_int {
    if count <= 0 {
        return 0;
    }
    // SAFETY: The consumer passes a CQ of this driver.
    let cq = unsafe { get::<C>(raw) };
    // SAFETY: The consumer passes room for `count` completions.
    let slots = unsafe { core::slice::from_raw_parts_mut(array.cast(), count as usize) };
    let mut completions = WcArray {
        slots,
        filled: 0,
        cq: raw,
    };
    cq.poll(&mut completions)
        .map_or_else(Error::to_errno, |()| completions.filled as c_int)
}

unsafe extern "C" fn req_notify_cq<C: CqOps>(
    raw: *mut c::ib_cq,
    flags: c::ib_cq_notify_flags,
) -> c_int {
    let solicited_only = flags & c::IB_CQ_SOLICITED_MASK == c::IB_CQ_SOLICITED;
    let report = flags & c::IB_CQ_REPORT_MISSED_EVENTS != 0;
    // SAFETY: The consumer passes a CQ of this driver.
    let waiting = unsafe { get::<C>(raw) }.arm(solicited_only);
    waiting.map_or_else(Error::to_errno, |waiting| (waiting && report).into())
}

unsafe extern "C" fn modify_cq<C: CqOps>(raw: *mut c::ib_cq, count: u16, period: u16) -> c_int {
    // SAFETY: The core passes a CQ of this driver.
    errno(|| unsafe { get::<C>(raw) }.moderate(count, period))
}

unsafe extern "C" fn resize_user_cq<C: CqOps>(
    raw: *mut c::ib_cq,
    entries: c_uint,
    udata: *mut c::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core passes a CQ of this driver.
        let cq = unsafe { get::<C>(raw) };
        // SAFETY: As above.
        let device = unsafe { (*raw).device };
        // SAFETY: The core passes the command's udata.
        let user = unsafe { Udata::new(device, udata) }.ok_or(EINVAL)?;
        let granted = cq.resize(entries, &user)?;
        // SAFETY: The core leaves this field to the driver.
        unsafe { (*raw).cqe = granted as c_int };
        Ok(())
    })
}

unsafe extern "C" fn fill_res_cq_entry<C: CqOps>(
    message: *mut c::sk_buff,
    raw: *mut c::ib_cq,
) -> c_int {
    // SAFETY: The core holds the CQ.
    let cq = unsafe { get::<C>(raw) };
    // SAFETY: This is the operation's message.
    unsafe { Details::fill(message, |details| cq.describe(details)) }
}
