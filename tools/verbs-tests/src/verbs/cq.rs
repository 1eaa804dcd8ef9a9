// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

use super::{sys::*, Device, Errno, Event, Object, Pd, Result};
use crate::wait::{readable, until};
use std::{any::Any, cell::Cell, mem::MaybeUninit, ptr, rc::Rc, time::Duration};

/// What a work completion is filled with before polling, so that a field left unset shows.
const POISON: u8 = 0xaa;

/// The fields of a work completion that vary. Polling checks the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wc {
    pub id: u64,
    pub status: ibv_wc_status,
    pub opcode: ibv_wc_opcode,
    pub byte_len: usize,
    pub extra: Extra,
    pub qp: u32,
    /// A datagram has one, and with it IBV_WC_GRH.
    pub sender: Option<Sender>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub qp: u32,
    /// From `sl`, which on RoCE holds the type of the packet.
    pub ipv6: bool,
}

/// What came with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    None,
    Immediate([u8; 4]),
    Invalidated(u32),
}

impl Wc {
    fn checked(wc: &ibv_wc) -> Self {
        // SAFETY: Both members of the union are 32 plain bits.
        let word = unsafe { wc.__bindgen_anon_1.imm_data };
        let extra = match (wc.wc_flags & !IBV_WC_GRH, word) {
            (0, 0) => Extra::None,
            (IBV_WC_WITH_IMM, _) => Extra::Immediate(word.to_ne_bytes()),
            (IBV_WC_WITH_INV, _) => Extra::Invalidated(word),
            (flags, _) => panic!("a completion has wc_flags {flags:#x} and imm_data {word:#x}"),
        };
        let sender = match (wc.wc_flags & IBV_WC_GRH, wc.src_qp, wc.sl) {
            (0, 0, 0) => None,
            (IBV_WC_GRH, qp, sl @ (1 | 2)) => Some(Sender { qp, ipv6: sl == 1 }),
            fields => panic!("a completion's GRH flag, src_qp and sl are {fields:?}"),
        };
        let unused = (wc.pkey_index, wc.slid, wc.dlid_path_bits);
        assert_eq!(unused, (0, 0, 0), "the fields for InfiniBand");
        assert_ne!(wc.vendor_err, u32::from_ne_bytes([POISON; 4]));
        assert_eq!(wc.vendor_err == 0, wc.status == IBV_WC_SUCCESS);
        Self {
            id: wc.wr_id,
            status: wc.status,
            opcode: wc.opcode,
            byte_len: wc.byte_len as usize,
            extra,
            qp: wc.qp_num,
            sender,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct CqSetup {
    pub entries: u32,
    pub vector: u32,
    /// Poll with `ibv_start_poll`, and take timestamps.
    pub extended: bool,
}

#[derive(Clone)]
pub struct Cq {
    pub(super) object: Rc<Object<ibv_cq>>,
    extended: bool,
    timestamp: Cell<u64>,
}

impl Cq {
    /// A CQ that cannot notify, and so costs no file descriptor.
    pub fn without_channel(entries: u32) -> Result<Self> {
        // SAFETY: The context is open, and such a CQ needs nothing else.
        let object = unsafe {
            let none = ptr::null_mut();
            let raw = ibv_create_cq(Device::get().0, entries as _, none, none.cast(), 0);
            Object::adopt(raw, ibv_destroy_cq, vec![])?
        };
        Ok(Self {
            object,
            extended: false,
            timestamp: Cell::new(0),
        })
    }

    /// A CQ without a channel, in a parent domain or else declared single-threaded.
    pub fn in_domain(entries: u32, parent: Option<&Pd>) -> Result<Self> {
        let mut attributes = ibv_cq_init_attr_ex {
            cqe: entries,
            comp_mask: parent.map_or(IBV_CQ_INIT_ATTR_MASK_FLAGS, |_| IBV_CQ_INIT_ATTR_MASK_PD),
            flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
            parent_domain: parent.map_or(ptr::null_mut(), |pd| pd.0.raw),
            ..Default::default()
        };
        let parents = Vec::from_iter(parent.map(|pd| pd.0.clone() as Rc<dyn Any>));
        // SAFETY: The context is open, and the domain is the CQ's parent.
        let object = unsafe {
            let raw = ibv_create_cq_ex(Device::get().0, &mut attributes);
            Object::adopt(raw.cast(), ibv_destroy_cq, parents)?
        };
        Ok(Self {
            object,
            extended: false,
            timestamp: Cell::new(0),
        })
    }

    pub fn new(entries: u32) -> Result<Self> {
        Self::with(CqSetup {
            entries,
            ..CqSetup::default()
        })
    }

    /// A CQ with a completion channel of its own.
    pub fn with(setup: CqSetup) -> Result<Self> {
        let context = Device::get().0;
        // SAFETY: The context is open, and the channel is the CQ's parent. An extended CQ starts
        // with a plain one.
        let object = unsafe {
            let channel = ibv_create_comp_channel(context);
            let parent = Object::adopt(channel, ibv_destroy_comp_channel, vec![])?;
            let raw = if setup.extended {
                let fields = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
                let mut attributes = ibv_cq_init_attr_ex {
                    cqe: setup.entries,
                    channel,
                    comp_vector: setup.vector,
                    wc_flags: fields.into(),
                    ..Default::default()
                };
                ibv_create_cq_ex(context, &mut attributes).cast()
            } else {
                let (entries, vector) = (setup.entries as _, setup.vector as _);
                ibv_create_cq(context, entries, ptr::null_mut(), channel, vector)
            };
            Object::adopt(raw, ibv_destroy_cq, vec![parent])?
        };
        Ok(Self {
            object,
            extended: setup.extended,
            timestamp: Cell::new(0),
        })
    }

    /// The entries that the CQ says it holds.
    pub fn entries(&self) -> usize {
        self.object.fields().cqe as usize
    }

    /// Polls once, for up to `most` completions.
    pub fn poll(&self, most: usize) -> Vec<Wc> {
        if self.extended {
            return self.poll_extended(most, || {});
        }
        let mut slots = vec![MaybeUninit::<ibv_wc>::uninit(); most];
        let first = slots.as_mut_ptr().cast::<ibv_wc>();
        // SAFETY: The CQ is valid, and there are `most` slots.
        let count = unsafe {
            first.write_bytes(POISON, most);
            ibv_poll_cq(self.object.raw, most as _, first)
        };
        let count = usize::try_from(count).expect("ibv_poll_cq failed");
        // SAFETY: Every byte has been written, and any bytes make an `ibv_wc`.
        let checked = |wc: &MaybeUninit<_>| Wc::checked(unsafe { wc.assume_init_ref() });
        slots[..count].iter().map(checked).collect()
    }

    /// A function with which any thread can poll for one completion and discard it. It returns
    /// what `ibv_poll_cq` does.
    pub fn poller(&self) -> impl Fn() -> i32 + Send + '_ {
        let cq = self.object.raw as usize;
        // SAFETY: The function borrows the CQ, and the verbs are thread-safe.
        move || unsafe { ibv_poll_cq(cq as _, 1, &mut ibv_wc::default()) }
    }

    /// Polls an extended CQ, and calls `at_each` while it is at each entry.
    pub fn poll_extended(&self, most: usize, mut at_each: impl FnMut()) -> Vec<Wc> {
        assert!(self.extended);
        let cq = self.object.raw.cast::<ibv_cq_ex>();
        let mut polled = Vec::new();
        // SAFETY: The CQ is an extended one, with these fields. They are read only while it is at
        // an entry, and a poll is ended if and only if it started.
        let code = unsafe {
            let mut code = ibv_start_poll(cq, &mut ibv_poll_cq_attr::default());
            while code == 0 {
                at_each();
                let mut wc = ibv_wc {
                    wr_id: (*cq).wr_id,
                    status: (*cq).status,
                    opcode: ibv_wc_read_opcode(cq),
                    vendor_err: ibv_wc_read_vendor_err(cq),
                    byte_len: ibv_wc_read_byte_len(cq),
                    qp_num: ibv_wc_read_qp_num(cq),
                    src_qp: ibv_wc_read_src_qp(cq),
                    wc_flags: ibv_wc_read_wc_flags(cq),
                    slid: ibv_wc_read_slid(cq) as u16,
                    sl: ibv_wc_read_sl(cq),
                    dlid_path_bits: ibv_wc_read_dlid_path_bits(cq),
                    ..Default::default()
                };
                wc.__bindgen_anon_1.imm_data = ibv_wc_read_imm_data(cq);
                self.timestamp.set(ibv_wc_read_completion_ts(cq));
                polled.push(Wc::checked(&wc));
                if polled.len() == most {
                    break;
                }
                code = ibv_next_poll(cq);
            }
            if !polled.is_empty() {
                ibv_end_poll(cq);
            }
            code
        };
        assert!(matches!(code, 0 | libc::ENOENT), "polling gave {code}");
        polled
    }

    /// The timestamp of the last completion polled from an extended CQ.
    pub fn timestamp(&self) -> u64 {
        self.timestamp.get()
    }

    /// Waits for the next completion.
    #[track_caller]
    pub fn wait(&self) -> Wc {
        until("a completion", || self.poll(1).pop())
    }

    /// The same for any device, of whose completion only the status counts.
    #[track_caller]
    pub fn wait_for_status(&self) -> ibv_wc_status {
        let mut wc = ibv_wc::default();
        // SAFETY: The CQ is valid, and there is room for one completion.
        let mut poll = || unsafe { ibv_poll_cq(self.object.raw, 1, &mut wc) };
        until("a completion", || (poll() == 1).then_some(()));
        wc.status
    }

    pub fn arm(&self) -> Result {
        // SAFETY: The CQ is valid.
        Errno::returned(unsafe { ibv_req_notify_cq(self.object.raw, 0) })
    }

    pub fn arm_solicited(&self) -> Result {
        // SAFETY: The CQ is valid.
        Errno::returned(unsafe { ibv_req_notify_cq(self.object.raw, 1) })
    }

    /// Takes and acknowledges a notification, if one comes in time.
    pub fn notified(&self, timeout: Duration) -> bool {
        let channel = self.object.fields().channel;
        assert!(!channel.is_null());
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The CQ and its channel are valid.
        unsafe {
            if readable([(*channel).fd], timeout) == [false] {
                return false;
            }
            Errno::left(ibv_get_cq_event(channel, &mut cq, &mut context)).expect("a notification");
            assert_eq!(cq, self.object.raw);
            ibv_ack_cq_events(cq, 1);
        }
        true
    }

    pub fn resize(&self, entries: usize) -> Result {
        // SAFETY: The CQ is valid.
        Errno::returned(unsafe { ibv_resize_cq(self.object.raw, entries as _) })
    }

    pub fn moderate(&self, count: u16, period: Duration) -> Result {
        let mut attributes = ibv_modify_cq_attr {
            attr_mask: IBV_CQ_ATTR_MODERATE,
            moderate: ibv_moderate_cq {
                cq_count: count,
                cq_period: period.as_micros() as u16,
            },
        };
        // SAFETY: The CQ is valid.
        Errno::returned(unsafe { ibv_modify_cq(self.object.raw, &mut attributes) })
    }

    /// An event about this CQ.
    pub fn event(&self, kind: ibv_event_type) -> Event {
        self.object.event(kind)
    }

    /// Tries to destroy a CQ that is in use.
    pub fn refuse_destruction(&self) -> Errno {
        self.object.refuse_destruction()
    }
}
