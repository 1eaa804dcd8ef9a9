// SPDX-License-Identifier: GPL-2.0

//! What `rdma resource show -dd` adds about an object.

use crate::sys::c;
use kernel::{error::to_result, prelude::*, str::CString};

/// A netlink message that takes named values.
///
/// # Invariants
///
/// The pointer is to a message that nothing else writes to.
pub(crate) struct Details(*mut c::sk_buff);

impl Details {
    /// Adds what `describe` gives to `message`, or nothing if it fails.
    ///
    /// # Safety
    ///
    /// `message` must be the argument of a `fill_res` operation.
    pub(super) unsafe fn fill(
        message: *mut c::sk_buff,
        describe: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        // SAFETY: The caller promises that the message is ours to write.
        let nest = unsafe { c::rnic_nla_nest_start(message, c::RDMA_NLDEV_ATTR_DRIVER as c_int) };
        if nest.is_null() {
            return EMSGSIZE.to_errno();
        }
        let Err(error) = describe(&mut Self(message)) else {
            // SAFETY: The nest is open in this message.
            unsafe { c::rnic_nla_nest_end(message, nest) };
            return 0;
        };
        // SAFETY: The nest is open in this message.
        unsafe { c::rnic_nla_nest_cancel(message, nest) };
        // Any other error would end the listing of all objects.
        if error == EMSGSIZE {
            error.to_errno()
        } else {
            0
        }
    }

    pub(crate) fn number(&mut self, name: &CStr, value: impl Into<u64>) -> Result {
        // SAFETY: The message is valid, by the invariant.
        to_result(unsafe { c::rdma_nl_put_driver_u64(self.0, name.as_char_ptr(), value.into()) })
    }

    pub(crate) fn text(&mut self, name: &CStr, value: kernel::fmt::Arguments<'_>) -> Result {
        let value = CString::try_from_fmt(value)?;
        // SAFETY: The message is valid, by the invariant.
        to_result(unsafe {
            c::rdma_nl_put_driver_string(self.0, name.as_char_ptr(), value.as_char_ptr())
        })
    }
}
