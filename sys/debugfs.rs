// SPDX-License-Identifier: GPL-2.0

//! The module's debugfs directory, which probes have no other way to reach.

use kernel::{
    debugfs::Dir,
    prelude::*,
    sync::{global_lock, SetOnce},
};

global_lock! {
    // SAFETY: `Root::new` initialises it, and it is used only by a `Root` or after `READY`.
    unsafe(uninit) static ROOT: Mutex<Option<Dir>> = None;
}

static CLAIMED: SetOnce<()> = SetOnce::new();
static READY: SetOnce<()> = SetOnce::new();

/// Owns the directory. There can be only one.
pub(crate) struct Root(());

impl Root {
    pub(crate) fn new(name: &CStr) -> Result<Self> {
        if !CLAIMED.populate(()) {
            return Err(EBUSY);
        }
        // SAFETY: `CLAIMED` lets only one caller get here.
        unsafe { ROOT.init() };
        *ROOT.lock() = Some(Dir::new(name));
        READY.populate(());
        Ok(Self(()))
    }

    pub(crate) fn get() -> Result<Dir> {
        READY.as_ref().ok_or(ENOENT)?;
        ROOT.lock().clone().ok_or(ENOENT)
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        *ROOT.lock() = None;
    }
}
