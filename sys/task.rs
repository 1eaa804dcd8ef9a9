// SPDX-License-Identifier: GPL-2.0

//! What `kernel::task` lacks.

use super::c;

/// The name of the current process, padded with zeros.
pub(crate) fn process_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: The pointer is to an array of the helper's type.
    unsafe { c::rnic_current_process_name(&raw mut name) };
    name
}

/// Whether the current task has a fatal signal.
pub(crate) fn is_killed() -> bool {
    // SAFETY: It has no requirements.
    unsafe { c::rnic_current_is_killed() }
}
