// SPDX-License-Identifier: GPL-2.0

//! The `ib_qp` that `iw_cm` is given in place of the real one.
//!
//! `iw_cm` keeps a pointer to a connection's QP, and may use it after the consumer has destroyed
//! the QP and the core has freed it. Destruction cannot wait for `iw_cm`'s one workqueue, which the
//! destroyer may be blocking. So `iw_cm` gets a stand-in, on which it only calls `ib_modify_qp`.
//!
//! Its count of the pointer has two gaps: from `iw_get_qp` to `iw_add_ref`, and in
//! `iw_cm_disconnect`, which modifies the QP with no count of its own. So a stand-in is not freed
//! before its device. It serves another QP once it is uncounted and [`QUARANTINE`] others have been
//! retired after it. A call that is later still is safe, but may close that QP's connection.

use super::{
    super::{context::Owner, device::data, object::errno, qp, Attributes, QpOps},
    Driver,
};
use crate::sys::c;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        new_spinlock_irq, Arc, SpinLockIrq,
    },
    types::Opaque,
};

const QUARANTINE: u64 = 256;

/// # Invariants
///
/// `raw` does not change once it is made, and has no PD, as every real QP has.
#[repr(C)]
#[pin_data]
struct StandIn<Q> {
    #[pin]
    raw: Opaque<c::ib_qp>,
    /// How many of `iw_cm`'s ids hold it.
    users: Atomic<u32>,
    #[pin]
    target: SpinLockIrq<Option<Arc<Q>>>,
}

// SAFETY: `raw` is only read, and the rest is `Send` and `Sync`.
unsafe impl<Q: QpOps> Send for StandIn<Q> {}
// SAFETY: As above.
unsafe impl<Q: QpOps> Sync for StandIn<Q> {}

impl<Q> StandIn<Q> {
    fn new(device: *mut c::ib_device) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            raw <- Opaque::ffi_init(|slot: *mut c::ib_qp| {
                let raw = c::ib_qp {
                    device,
                    real_qp: slot,
                    qp_type: c::IB_QPT_RC,
                    port: 1,
                    ..Default::default()
                };
                // SAFETY: `slot` is valid for writing.
                unsafe { slot.write(raw) }
            }),
            users: Atomic::new(0),
            target <- new_spinlock_irq!(None),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// `raw` must come from `iw_get_qp` on a device that lasts for `'a`, with this type of QP.
    unsafe fn from_raw<'a>(raw: *mut c::ib_qp) -> &'a Self {
        // SAFETY: `raw` starts a stand-in, which lasts as long as its device.
        unsafe { &*raw.cast() }
    }
}

/// A stand-in in either tree. The two share a type so that a node can move with no allocation.
struct Member<Q> {
    stand_in: Arc<StandIn<Q>>,
    /// The QP and its owner, while it exists.
    qp: Option<(Arc<Q>, Option<Owner>)>,
}

struct Trees<Q> {
    /// By QP number.
    serving: RBTree<u64, Member<Q>>,
    /// By the value of `retirements` when each came.
    retired: RBTree<u64, Member<Q>>,
    retirements: u64,
}

impl<Q> Trees<Q> {
    /// Takes the unused stand-in that has been retired longest, if it has done its quarantine.
    fn recycle(&mut self) -> Option<Member<Q>> {
        let unused = |member: &Member<Q>| member.stand_in.users.load(Relaxed) == 0;
        let (&key, _) = self.retired.iter().find(|(_, member)| unused(member))?;
        (self.retirements - key >= QUARANTINE).then(|| self.retired.remove(&key))?
    }

    fn retire(&mut self, node: RBTreeNodeReservation<u64, Member<Q>>, stand_in: Arc<StandIn<Q>>) {
        *stand_in.target.lock() = None;
        self.retirements += 1;
        let member = Member { stand_in, qp: None };
        self.retired
            .insert(node.into_node(self.retirements, member));
    }
}

/// All the stand-ins of a device.
#[pin_data]
pub(super) struct StandIns<Q> {
    #[pin]
    trees: SpinLockIrq<Trees<Q>>,
}

impl<Q: QpOps> StandIns<Q> {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            trees <- new_spinlock_irq!(Trees {
                serving: RBTree::new(),
                retired: RBTree::new(),
                retirements: 0,
            }),
        })
    }

    pub(super) fn add(
        &self,
        device: *mut c::ib_device,
        qp: &Arc<Q>,
        owner: Option<Owner>,
    ) -> Result {
        let (node, number) = (RBTreeNodeReservation::new(GFP_KERNEL)?, qp.number().into());
        let recycled = self.trees.lock().recycle();
        let stand_in = match recycled {
            Some(member) => member.stand_in,
            None => StandIn::new(device)?,
        };
        let mut trees = self.trees.lock();
        if trees.serving.get(&number).is_some() {
            trees.retire(node, stand_in);
            return Err(EIO);
        }
        *stand_in.target.lock() = Some(qp.clone());
        let qp = Some((qp.clone(), owner));
        trees
            .serving
            .insert(node.into_node(number, Member { stand_in, qp }));
        Ok(())
    }

    /// The caller holds the QP, so the counts that are dropped under the lock are not the last.
    pub(super) fn remove(&self, qp: &Q) {
        let number = qp.number().into();
        let mut trees = self.trees.lock();
        let stand_in = trees
            .serving
            .get(&number)
            .map(|member| member.stand_in.clone());
        if let Some((node, stand_in)) = trees.serving.remove_node(&number).zip(stand_in) {
            trees.retire(node.into_reservation(), stand_in);
        }
    }

    /// The QP to connect. The number comes from user space unchecked, so a process may name only
    /// the QPs of a device file that it has open.
    pub(super) fn permitted(&self, number: u32) -> Result<Arc<Q>> {
        // SAFETY: It only looks at the current task.
        let privileged = || unsafe { c::capable(c::CAP_NET_ADMIN as c_int) };
        let trees = self.trees.lock();
        let found = trees
            .serving
            .get(&number.into())
            .and_then(|member| member.qp.clone());
        drop(trees);
        let (qp, owner) = found.ok_or(EINVAL)?;
        (owner.is_some_and(Owner::is_current) || privileged())
            .then_some(qp)
            .ok_or(EINVAL)
    }
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.modify_qp = Some(modify_qp::<T::Qp>);
    ops.iw_get_qp = Some(iw_get_qp::<T>);
    ops.iw_add_ref = Some(iw_add_ref::<T::Qp>);
    ops.iw_rem_ref = Some(iw_rem_ref::<T::Qp>);
}

unsafe extern "C" fn modify_qp<Q: QpOps>(
    raw: *mut c::ib_qp,
    attributes: *mut c::ib_qp_attr,
    mask: c_int,
    udata: *mut c::ib_udata,
) -> c_int {
    // SAFETY: The core passes a QP or a stand-in.
    if !unsafe { (*raw).pd }.is_null() {
        // SAFETY: It is a real QP, and these are the operation's own arguments.
        return unsafe { qp::modify_qp::<Q>(raw, attributes, mask, udata) };
    }
    errno(|| {
        // SAFETY: It is a stand-in of this device.
        let stand_in = unsafe { StandIn::<Q>::from_raw(raw) };
        let qp = stand_in.target.lock().clone();
        let qp = qp
            .filter(|_| stand_in.users.load(Relaxed) > 0)
            .ok_or(EINVAL)?;
        // SAFETY: The core passes the attributes in the mask.
        qp.modify(&unsafe { Attributes::read(attributes, mask as u32) }?)
    })
}

/// Anyone may get a stand-in here. `iw_cm` gives it back unused if the connect or accept is refused.
unsafe extern "C" fn iw_get_qp<T: Driver>(
    device: *mut c::ib_device,
    number: c_int,
) -> *mut c::ib_qp {
    // SAFETY: The core passes this driver's device.
    let trees = unsafe { data::<T>(device) }
        .transport
        .stand_ins
        .trees
        .lock();
    let member = trees.serving.get(&(number as u32).into());
    member.map_or(core::ptr::null_mut(), |member| member.stand_in.raw.get())
}

unsafe extern "C" fn iw_add_ref<Q: QpOps>(raw: *mut c::ib_qp) {
    // SAFETY: `iw_cm` passes what `iw_get_qp` returned.
    unsafe { StandIn::<Q>::from_raw(raw) }
        .users
        .fetch_add(1, Relaxed);
}

unsafe extern "C" fn iw_rem_ref<Q: QpOps>(raw: *mut c::ib_qp) {
    // SAFETY: `iw_cm` passes what `iw_get_qp` returned.
    unsafe { StandIn::<Q>::from_raw(raw) }
        .users
        .fetch_sub(1, Relaxed);
}
