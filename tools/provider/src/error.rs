// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Errors, as libibverbs reports them.

use rnic_wr::{queue::Refusal, ring::Corrupt, status::Status};
use std::{collections::TryReserveError, ffi::c_int};

/// A positive `errno` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

impl Errno {
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const IO: Self = Self(libc::EIO);
    pub const NO_MEMORY: Self = Self(libc::ENOMEM);
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);

    /// The error of the system call that has just failed.
    pub fn last() -> Self {
        let error = std::io::Error::last_os_error();
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }

    /// Fails with this error unless `condition` holds.
    #[inline]
    pub fn unless(self, condition: bool) -> Result {
        condition.then_some(()).ok_or(self)
    }
}

impl From<Refusal> for Errno {
    #[inline]
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => Self::NO_MEMORY,
            Refusal::Invalid => Self::INVALID,
        }
    }
}

/// No ring has the shape that was asked for.
impl From<Status> for Errno {
    fn from(_: Status) -> Self {
        Self::INVALID
    }
}

impl From<Corrupt> for Errno {
    fn from(_: Corrupt) -> Self {
        Self::IO
    }
}

impl From<TryReserveError> for Errno {
    fn from(_: TryReserveError) -> Self {
        Self::NO_MEMORY
    }
}
