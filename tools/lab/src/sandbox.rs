// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The namespaces that hold everything the lab starts and mounts.

use std::{env, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result};
use nix::{
    mount::{mount, MsFlags},
    sched::{unshare, CloneFlags},
    sys::{prctl, signal::Signal, statvfs::statvfs},
    unistd::geteuid,
};

use crate::{host, status};

const INSIDE: &str = "RNIC_LAB_INSIDE";
const NONE: Option<&str> = None;

pub fn inside() -> bool {
    env::var_os(INSIDE).is_some() && std::process::id() == 1
}

/// Runs this program again as root of new namespaces, and returns its exit status.
pub fn restart() -> Result<u8> {
    let mut options = vec!["--mount", "--pid", "--kill-child", "--mount-proc"];
    if !geteuid().is_root() {
        options.extend(["--map-auto", "--map-root-user"]);
    }
    host::check_namespaces(&options)?;

    let mut command = Command::new("unshare");
    command.args(options).arg(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(INSIDE, "1");
    // SAFETY: The closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(status::of(command.status()?))
}

/// Moves into an empty network namespace. Nothing can be downloaded afterwards.
pub fn leave_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("making a network namespace")
}

pub fn tmpfs(target: &Path) -> Result<()> {
    mount(Some("tmpfs"), target, Some("tmpfs"), MsFlags::empty(), NONE)
        .with_context(|| format!("mounting a tmpfs on {}", target.display()))
}

/// Mounts `source`, with all that is mounted below it, at `target`.
pub fn bind(source: &Path, target: &Path) -> Result<()> {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(source), target, NONE, flags, NONE)
        .with_context(|| format!("mounting {} on {}", source.display(), target.display()))
}

pub fn make_read_only(target: &Path) -> Result<()> {
    // In a user namespace, a remount fails unless it keeps these flags.
    let locked = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    let kept = MsFlags::from_bits_truncate(statvfs(target)?.flags().bits()) & locked;
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | kept;
    mount(NONE, target, NONE, flags, NONE)
        .with_context(|| format!("making {} read-only", target.display()))
}
