// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    c,
    events::{Events, KINDS},
    Device, CALLER,
};
use core::{marker::PhantomData, mem::MaybeUninit, ptr};
use kernel::{
    cpu::CpuId,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Counted beside the asynchronous events: the completion handler ran.
const NOTIFIED: u32 = KINDS - 1;
/// Likewise: `ib_core` handed over a flushed completion.
const FLUSHED: u32 = KINDS - 2;

/// The most entries that one call polls.
const BATCH: usize = 8;

/// Every field of a `struct ib_wc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wc {
    pub(crate) id: u64,
    pub(crate) status: u32,
    pub(crate) opcode: u32,
    pub(crate) vendor_err: u32,
    pub(crate) byte_len: u32,
    /// The address of the `struct ib_qp`.
    pub(crate) qp: usize,
    /// The immediate data or the invalidated key.
    pub(crate) ex: [u8; 4],
    pub(crate) flags: u32,
    pub(crate) port: u32,
    /// The fields that only InfiniBand and RoCE have a use for.
    pub(crate) path: [u32; 7],
    pub(crate) smac: [u8; 6],
}

impl From<&c::ib_wc> for Wc {
    fn from(wc: &c::ib_wc) -> Self {
        Self {
            // SAFETY: Any bits make an integer.
            id: unsafe { wc.__bindgen_anon_1.wr_id },
            status: wc.status,
            opcode: wc.opcode,
            vendor_err: wc.vendor_err,
            byte_len: wc.byte_len,
            qp: wc.qp as usize,
            // SAFETY: Any bits make an integer.
            ex: unsafe { wc.ex.imm_data }.to_ne_bytes(),
            flags: wc.wc_flags as u32,
            port: wc.port_num,
            path: [
                wc.src_qp,
                wc.slid,
                wc.pkey_index.into(),
                wc.sl.into(),
                wc.dlid_path_bits.into(),
                wc.vlan_id.into(),
                wc.network_hdr_type.into(),
            ],
            smac: wc.smac,
        }
    }
}

/// A CQ's context.
#[pin_data]
#[repr(C)]
struct Inbox {
    /// First, so that the context also suits [`Events::handler`].
    #[pin]
    events: Events,
    /// Where the completion handler ran last.
    cpu: Atomic<u32>,
}

/// The completion handler.
///
/// # Safety
///
/// `context` points to a live [`Inbox`].
unsafe extern "C" fn notified(_: *mut c::ib_cq, context: *mut c_void) {
    // SAFETY: By the caller's promise.
    let inbox = unsafe { &*context.cast::<Inbox>() };
    inbox.cpu.store(CpuId::current().as_u32(), Relaxed);
    inbox.events.post(NOTIFIED);
}

/// Takes a completion from `ib_core`.
///
/// # Safety
///
/// `cq` belongs to a [`Cq`], and `wc` is valid.
unsafe extern "C" fn done(cq: *mut c::ib_cq, wc: *mut c::ib_wc) {
    // SAFETY: By the caller's promise.
    let (inbox, status) = unsafe { (&*(*cq).cq_context.cast::<Inbox>(), (*wc).status) };
    if status == c::IB_WC_WR_FLUSH_ERR {
        inbox.events.post(FLUSHED);
    }
}

static DONE: c::ib_cqe = c::ib_cqe { done: Some(done) };

/// A `struct ib_cq`.
///
/// # Invariants
///
/// It owns `raw`, whose context is `inbox`. If `managed`, that came from `ib_alloc_cq`, and every
/// work request for it carries a pointer to a `struct ib_cqe`.
pub(crate) struct Cq<'a> {
    raw: *mut c::ib_cq,
    managed: bool,
    inbox: Pin<KBox<Inbox>>,
    _device: PhantomData<&'a Device>,
}

impl<'a> Cq<'a> {
    /// A CQ that its owner arms and polls.
    pub(crate) fn new(device: &'a Device, depth: u32, vector: u32) -> Result<Arc<Self>> {
        let attr = c::ib_cq_init_attr {
            cqe: depth,
            comp_vector: vector,
            flags: 0,
        };
        // SAFETY: The arguments are valid, and the context suits both handlers.
        Self::create(false, |context| unsafe {
            let (completion, event) = (notified, Events::handler);
            c::__ib_create_cq(
                device.raw(),
                Some(completion),
                Some(event),
                context,
                &attr,
                CALLER,
            )
        })
    }

    /// A CQ that `ib_core` polls in the given `ib_poll_context`, as draining needs.
    pub(crate) fn managed(device: &'a Device, depth: u16, polling: u32) -> Result<Arc<Self>> {
        // SAFETY: The arguments are valid.
        Self::create(true, |context| unsafe {
            c::__ib_alloc_cq(device.raw(), context, depth.into(), 0, polling, CALLER)
        })
    }

    fn create(managed: bool, f: impl FnOnce(*mut c_void) -> *mut c::ib_cq) -> Result<Arc<Self>> {
        let inbox = pin_init!(Inbox { events <- Events::new(), cpu: Atomic::new(u32::MAX) });
        let inbox = KBox::pin_init(inbox, GFP_KERNEL)?;
        let raw = from_err_ptr(f(ptr::from_ref::<Inbox>(&inbox).cast_mut().cast()))?;
        Ok(Arc::new(
            Self {
                raw,
                managed,
                inbox,
                _device: PhantomData,
            },
            GFP_KERNEL,
        )?)
    }

    pub(super) fn raw(&self) -> *mut c::ib_cq {
        self.raw
    }

    pub(super) fn is_managed(&self) -> bool {
        self.managed
    }

    /// The `wr_id` for a work request that completes here.
    pub(super) fn wr_id(&self, id: u64) -> u64 {
        if self.managed {
            ptr::from_ref(&DONE) as u64
        } else {
            id
        }
    }

    /// The number of entries that the driver says it holds.
    pub(crate) fn depth(&self) -> u32 {
        // SAFETY: The CQ is valid.
        unsafe { (*self.raw).cqe as u32 }
    }

    pub(crate) fn events(&self) -> &Events {
        &self.inbox.events
    }

    /// How often the completion handler has run.
    pub(crate) fn notifications(&self) -> u32 {
        self.events().count(NOTIFIED)
    }

    /// Waits until the completion handler has run more than `seen` times, and says on which CPU.
    pub(crate) fn notified_after(&self, seen: u32) -> Result<u32> {
        let cpu = || (self.notifications() > seen).then(|| self.inbox.cpu.load(Relaxed));
        self.events().wait_for(cpu)
    }

    /// How many flushed completions a managed CQ has delivered.
    pub(crate) fn flushes(&self) -> u32 {
        self.events().count(FLUSHED)
    }

    /// Asks for one notification, and says whether the driver reported missed events.
    pub(crate) fn arm(&self, flags: u32) -> Result<bool> {
        // SAFETY: The CQ is valid.
        let missed = unsafe { c::ktest_req_notify_cq(self.raw, flags) };
        to_result(missed).map(|()| missed > 0)
    }

    pub(crate) fn moderate(&self, count: u16, micros: u16) -> Result {
        // SAFETY: The CQ is valid.
        to_result(unsafe { c::rdma_set_cq_moderation(self.raw, count, micros) })
    }

    /// Polls once, into entries filled with 0xAA so that a field left unwritten shows.
    pub(crate) fn poll<'w>(&self, out: &'w mut [Wc]) -> Result<&'w [Wc]> {
        let most = out.len().min(BATCH);
        let mut entries = [const { MaybeUninit::<c::ib_wc>::uninit() }; BATCH];
        let first = entries.as_mut_ptr().cast::<c::ib_wc>();
        // SAFETY: The CQ is valid, and there is room for `most` entries.
        let count = unsafe {
            first.write_bytes(0xAA, most);
            c::ktest_poll_cq(self.raw, most as c_int, first)
        };
        to_result(count)?;
        let out = out[..most].get_mut(..count as usize).ok_or(EOVERFLOW)?;
        for (wc, entry) in out.iter_mut().zip(&entries) {
            // SAFETY: It was filled above, and any bits make a `struct ib_wc`.
            *wc = unsafe { entry.assume_init_ref() }.into();
        }
        Ok(out)
    }

    pub(crate) fn try_next(&self) -> Result<Option<Wc>> {
        Ok(self.poll(&mut [Wc::default()])?.first().copied())
    }

    /// The next completion. If there is none yet, sleeps until the CQ's interrupt.
    pub(crate) fn next(&self) -> Result<Wc> {
        // A notification may be left over from earlier entries, but not again and again.
        for _ in 0..16 {
            if let Some(wc) = self.try_next()? {
                return Ok(wc);
            }
            let seen = self.notifications();
            if !self.arm(c::IB_CQ_NEXT_COMP | c::IB_CQ_REPORT_MISSED_EVENTS)? {
                self.notified_after(seen)?;
            }
        }
        Err(ENODATA)
    }
}

impl Drop for Cq<'_> {
    fn drop(&mut self) {
        // SAFETY: The CQ is ours, and each of its QPs held a reference. No handler runs afterwards.
        unsafe {
            if self.managed {
                c::ib_free_cq(self.raw);
            } else {
                c::ib_destroy_cq_user(self.raw, ptr::null_mut());
            }
        }
    }
}
