// SPDX-License-Identifier: GPL-2.0

//! Protection domains, memory regions and windows.

mod fast;
mod user;

pub(crate) use self::{fast::FastRegion, user::UserRegion};

use crate::{
    adapter::{Adapter, Handle, KernelUse, Kind, Object},
    sys::{
        rdma::{Access, Details, MrChange, MrOps, Udata, WindowType},
        table::Slot,
    },
    wr::{
        cmd::{MrQuery, MrQueryReply, MwAlloc, MwQuery, MwQueryReply, PdAlloc},
        codes::MemFlags,
        regs::KERNEL_CONTEXT,
        Be32,
    },
};
use kernel::{prelude::*, sync::Arc};

/// A protection domain.
pub(crate) struct Pd {
    object: Object<Slot<()>>,
    /// The context whose doorbell serves the PD's queues.
    pub(crate) context: Be32,
    /// A PD is the last thing that a consumer frees.
    kernel_use: Option<KernelUse>,
}

impl Pd {
    pub(crate) fn new(adapter: &Arc<Adapter>, number: Slot<()>, context: Be32) -> Result<Self> {
        let pd_id = number.index().into();
        adapter.send(&PdAlloc {
            rnic_handle: adapter.rnic(),
            pd_id,
            ..Default::default()
        })?;
        Ok(Self {
            object: adapter.own(Kind::Pd, pd_id, number),
            context,
            kernel_use: (context.get() == KERNEL_CONTEXT).then(|| KernelUse::new(adapter)),
        })
    }

    pub(crate) fn adapter(&self) -> &Arc<Adapter> {
        self.object.adapter()
    }

    pub(crate) fn id(&self) -> Be32 {
        self.object.handle()
    }

    /// Its consumer keeps it until the device is unregistered, so nobody is to wait for it.
    pub(crate) fn mark_resident(&self) {
        self.kernel_use.iter().for_each(KernelUse::end);
    }

    /// Creates a window. Processes bind it through their send queues.
    pub(crate) fn create_window(&self, kind: WindowType) -> Result<Object> {
        let adapter = self.adapter();
        let reply = adapter.send(&MwAlloc {
            rnic_handle: adapter.rnic(),
            pd_id: self.id(),
            flags: MemFlags::WINDOW_TYPE_2.when(kind == WindowType::Two).wide(),
            ..Default::default()
        })?;
        Ok(adapter.own(Kind::Stag, reply.stag_index, ()))
    }
}

/// The adapter's flags for a region with these rights.
fn flags(access: Access) -> MemFlags {
    MemFlags::LOCAL_READ
        | MemFlags::VA_BASED.when(!access.has(Access::ZERO_BASED))
        | MemFlags::LOCAL_WRITE.when(access.has(Access::LOCAL_WRITE))
        | MemFlags::REMOTE_READ.when(access.has(Access::REMOTE_READ))
        | MemFlags::REMOTE_WRITE.when(access.has(Access::REMOTE_WRITE))
        | MemFlags::REMOTE_ATOMIC.when(access.has(Access::REMOTE_ATOMIC))
        | (MemFlags::WINDOW_BIND | MemFlags::REMOTE).when(access.has(Access::BIND))
}

pub(crate) fn query_region(adapter: &Adapter, stag_index: Be32) -> Result<MrQueryReply> {
    adapter.send(&MrQuery {
        rnic_handle: adapter.rnic(),
        stag_index,
        ..Default::default()
    })
}

pub(crate) fn query_window(adapter: &Adapter, stag_index: Be32) -> Result<MwQueryReply> {
    adapter.send(&MwQuery {
        rnic_handle: adapter.rnic(),
        stag_index,
        ..Default::default()
    })
}

/// A memory region.
pub(crate) enum Mr {
    /// STag 0: bus addresses, for the kernel's own QPs and never for a peer.
    Dma,
    Fast(FastRegion),
    User(UserRegion),
}

impl Mr {
    fn object(&self) -> Option<&Handle> {
        match self {
            Self::Dma => None,
            Self::Fast(region) => Some(region.object()),
            Self::User(region) => Some(region.object()),
        }
    }
}

impl MrOps for Mr {
    type Pd = Pd;

    fn key(&self) -> u32 {
        self.object().map_or(0, |object| object.handle().get())
    }

    fn set_page(&self, index: u32, address: u64) -> Result {
        match self {
            Self::Fast(region) => region.set_page(index, address),
            _ => Err(EINVAL),
        }
    }

    fn reregister(&self, change: MrChange<'_, Pd>, user: &Udata<'_>) -> Result {
        match self {
            Self::User(region) => region.change(change, user),
            _ => Err(EINVAL),
        }
    }

    fn describe(&self, details: &mut Details) -> Result {
        let object = self.object().ok_or(ENODATA)?;
        let reply = query_region(object.adapter(), object.handle())?;
        let flags = MemFlags::from_wide(reply.flags).ok_or(EIO)?;
        details.text(c"flags", fmt!("{:?}", flags))?;
        details.number(c"valid", flags.contains(MemFlags::STAG_VALID))?;
        details.number(c"shared", flags.contains(MemFlags::SHARED))?;
        details.number(c"pages", reply.pbl_depth)
    }

    fn deregister(&self) -> Result {
        self.object().map_or(Ok(()), Handle::try_destroy)
    }
}
