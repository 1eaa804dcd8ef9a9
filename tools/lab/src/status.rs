// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lab's own exit statuses. Any other is the command's.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

/// The command line is wrong, as clap has it.
pub const USAGE: u8 = 2;
/// The command has succeeded, and `--check` has found misuse.
pub const MISUSE: u8 = 123;
/// `--timeout` has passed, as `timeout` has it.
pub const TIMED_OUT: u8 = 124;
/// The lab itself has failed, or a kernel, a model or QEMU has.
pub const FAILED: u8 = 125;
/// The reader of the output has gone. A shell reports SIGPIPE like this.
pub const CLOSED_PIPE: u8 = 141;

/// A process's status as a shell gives it.
pub fn of(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(FAILED, |code| code as u8)
}
