// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device memory.

use super::{sys::*, Device, Errno, Object, Pd, Remote, Result};
use std::{any::Any, ops::Range, rc::Rc};

pub struct DeviceMemory(Rc<Object<ibv_dm>>);

impl DeviceMemory {
    pub fn new(length: usize) -> Result<Self> {
        let mut attributes = ibv_alloc_dm_attr {
            length,
            ..Default::default()
        };
        // SAFETY: The context is open, and device memory needs nothing else.
        unsafe {
            Object::adopt(
                ibv_alloc_dm(Device::get().0, &mut attributes),
                ibv_free_dm,
                vec![],
            )
        }
        .map(Self)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result {
        // SAFETY: The memory is valid, and `data` readable.
        Errno::returned(unsafe {
            ibv_memcpy_to_dm(self.0.raw, offset, data.as_ptr().cast(), data.len())
        })
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut data = vec![0; length];
        // SAFETY: The memory is valid, and `data` has the room.
        let code =
            unsafe { ibv_memcpy_from_dm(data.as_mut_ptr().cast(), self.0.raw, offset, length) };
        Errno::returned(code).map(|()| data)
    }

    pub fn register(&self, pd: &Pd, part: Range<usize>, rights: u32) -> Result<DeviceRegion> {
        let parents: Vec<Rc<dyn Any>> = vec![pd.0.clone(), self.0.clone()];
        let rights = rights | IBV_ACCESS_ZERO_BASED;
        // SAFETY: The PD and the memory are the region's parents.
        unsafe {
            let raw = ibv_reg_dm_mr(pd.0.raw, self.0.raw, part.start as u64, part.len(), rights);
            Object::adopt(raw, ibv_dereg_mr, parents).map(DeviceRegion)
        }
    }

    /// Tries to free memory that is registered.
    pub fn refuse_destruction(&self) -> Errno {
        self.0.refuse_destruction()
    }
}

pub struct DeviceRegion(Rc<Object<ibv_mr>>);

impl DeviceRegion {
    /// Offsets count from the start of the region.
    pub fn remote(&self, offset: u64) -> Remote {
        Remote {
            address: offset,
            key: self.0.fields().rkey,
        }
    }
}
