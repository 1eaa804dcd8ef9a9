// SPDX-License-Identifier: GPL-2.0

//! Protection domains, memory regions and windows.

mod device;
mod fast;
mod paged;
mod user;

pub(crate) use self::{
    device::{DeviceMemory, DevicePool},
    fast::FastRegion,
    paged::{PagedRegion, Pager},
    user::{register_dmabuf, UserRegion},
};

use crate::{
    adapter::{Adapter, Handle, KernelUse, Kind, Object},
    sys::{
        self,
        rdma::{Access, Details, MrChange, MrOps, Udata, Umem, WindowType},
        table::Slot,
    },
    wr::{
        cmd::{MrQuery, MrQueryReply, MwAlloc, MwQuery, MwQueryReply, NsmrRegister, PdAlloc},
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
        | MemFlags::FLUSH_GLOBAL.when(access.has(Access::FLUSH_GLOBAL))
        | MemFlags::FLUSH_PERSISTENT.when(access.has(Access::FLUSH_PERSISTENT))
}

/// The part of a registration that does not depend on the memory.
fn request(pd: &Pd, iova: u64, access: Access) -> NsmrRegister {
    NsmrRegister {
        va: iova.into(),
        flags: flags(access),
        // So that neither a stale key nor a guessed one is likely to fit.
        stag_key: sys::random_byte(),
        pd_id: pd.id(),
        ..Default::default()
    }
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
    Paged(PagedRegion),
    Dmabuf(Object<Arc<Umem>>),
    Device(Object<Arc<DeviceMemory>>),
}

impl Mr {
    fn object(&self) -> Option<&Handle> {
        match self {
            Self::Dma | Self::Paged(_) => None,
            Self::Fast(region) => Some(region.object()),
            Self::User(region) => Some(region.object()),
            Self::Dmabuf(object) => Some(object),
            Self::Device(object) => Some(object),
        }
    }

    fn stag(&self) -> Option<(&Arc<Adapter>, Be32)> {
        match self {
            Self::Paged(region) => Some((&region.adapter, region.stag)),
            _ => self.object().map(|own| (own.adapter(), own.handle())),
        }
    }
}

impl MrOps for Mr {
    type Pd = Pd;

    fn key(&self) -> u32 {
        self.stag().map_or(0, |(_, stag)| stag.get())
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
            Self::Paged(_) | Self::Dmabuf(_) => Err(EOPNOTSUPP),
            _ => Err(EINVAL),
        }
    }

    fn describe(&self, details: &mut Details) -> Result {
        let (adapter, stag) = self.stag().ok_or(ENODATA)?;
        let reply = query_region(adapter, stag)?;
        let flags = MemFlags::from_wide(reply.flags).ok_or(EIO)?;
        details.text(c"flags", fmt!("{:?}", flags))?;
        details.number(c"valid", flags.contains(MemFlags::STAG_VALID))?;
        details.number(c"shared", flags.contains(MemFlags::SHARED))?;
        details.number(c"pages", reply.pbl_depth)
    }

    fn deregister(&self) -> Result {
        match self {
            Self::Paged(region) => region.deregister(),
            _ => self.object().map_or(Ok(()), Handle::try_destroy),
        }
    }
}
