// SPDX-License-Identifier: GPL-2.0 OR MIT

//! libibverbs and librdmacm, with ownership and nothing else added.
//!
//! An object keeps alive those that it was made from, and its destruction must succeed.

mod ah;
mod cm;
mod cq;
mod device;
mod dm;
mod domain;
mod memory;
mod pages;
mod qp;
mod srq;
mod work;
mod xrc;

pub use ah::{gid_of, path_to, Ah, Destination, Gid, GRH, MULTICAST_QP};
pub use cm::{CmEvent, ConnParam, Id};
pub use cq::{Cq, CqSetup, Extra, Sender, Wc};
pub use device::{Device, Event, Pd};
pub use dm::{DeviceMemory, DeviceRegion};
pub use domain::{Lender, ThreadDomain};
pub use memory::{Buffer, Region, Remote, Sge, Window, ALL_RIGHTS, PAGE};
pub use pages::{MemoryFile, Pages};
pub use qp::{Batch, Capacity, Qp, QpSetup};
pub use srq::Srq;
pub use work::{Binding, Op, PostError, Receive, Request};
pub use xrc::XrcDomain;

/// The libraries' own names.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/rdma.rs"));
}

use std::{any::Any, ffi::c_int, fmt, io, rc::Rc};

/// Why a verb failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub const EADDRINUSE: Errno = Errno(libc::EADDRINUSE);
pub const EBUSY: Errno = Errno(libc::EBUSY);
pub const EFAULT: Errno = Errno(libc::EFAULT);
pub const EINVAL: Errno = Errno(libc::EINVAL);
pub const EIO: Errno = Errno(libc::EIO);
pub const ENOENT: Errno = Errno(libc::ENOENT);
pub const ENOMEM: Errno = Errno(libc::ENOMEM);
pub const EOPNOTSUPP: Errno = Errno(libc::EOPNOTSUPP);
pub const EPERM: Errno = Errno(libc::EPERM);

pub type Result<T = ()> = std::result::Result<T, Errno>;

impl Errno {
    fn last() -> Self {
        Self(io::Error::last_os_error().raw_os_error().unwrap_or(0))
    }

    /// For calls that return the error. A negative one stays negative, for a test to see.
    fn returned(code: c_int) -> Result {
        (code == 0).then_some(()).ok_or(Self(code))
    }

    /// For calls that leave the error in `errno`.
    fn left(code: c_int) -> Result {
        (code == 0).then_some(()).ok_or_else(Self::last)
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", io::Error::from_raw_os_error(self.0))
    }
}

type Destructor<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// One of the libraries' objects. `raw` is valid until this is dropped.
struct Object<T> {
    raw: *mut T,
    destroy: Destructor<T>,
    _parents: Vec<Rc<dyn Any>>,
}

impl<T> Object<T> {
    /// # Safety
    ///
    /// `raw` is null with `errno` set, or a new object that `destroy` frees and that needs nothing
    /// but `parents` and the device to stay valid.
    unsafe fn adopt(
        raw: *mut T,
        destroy: Destructor<T>,
        parents: Vec<Rc<dyn Any>>,
    ) -> Result<Rc<Self>> {
        if raw.is_null() {
            return Err(Errno::last());
        }
        Ok(Rc::new(Self {
            raw,
            destroy,
            _parents: parents,
        }))
    }

    /// A copy of the object's public fields.
    fn fields(&self) -> T
    where
        T: Copy,
    {
        // SAFETY: `raw` is valid, and the library changes it only in calls from this thread.
        unsafe { *self.raw }
    }

    fn event(&self, kind: sys::ibv_event_type) -> Event {
        let object = self.raw as usize;
        Event { kind, object }
    }

    /// Tries to destroy an object that is in use, and returns the refusal.
    fn refuse_destruction(&self) -> Errno {
        // SAFETY: `raw` is valid, and stays so unless the call succeeds, which ends the process.
        let code = unsafe { (self.destroy)(self.raw) };
        if code == 0 {
            eprintln!("{} was destroyed while in use", std::any::type_name::<T>());
            std::process::abort();
        }
        Errno(code)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: `raw` is valid and is not used again.
        let code = unsafe { (self.destroy)(self.raw) };
        assert_eq!(code, 0, "destroying {}", std::any::type_name::<T>());
    }
}
