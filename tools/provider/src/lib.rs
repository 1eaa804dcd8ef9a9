// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The libibverbs provider for the rnic adapter.
//!
//! Objects are made and changed by the kernel. Posting, polling and arming only touch rings that
//! the process shares with the adapter: they neither allocate nor make a system call, unless two
//! threads contend for a lock.
//!
//! [`ffi`] has the entry points that libibverbs calls, and [`sys`] the bindings and the mappings.
//! The rest is safe code, which takes each kernel command that it needs as a closure.
//!
//! Lock order: a CQ, then an SRQ. A work queue's lock is for its posters alone. Two more locks are
//! held while the program runs, before these: an extended CQ's current entry, and a QP's batch lock.

#![deny(unsafe_code)]

mod backlog;
mod batch;
mod context;
mod cq;
mod domain;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod fork;
mod ledger;
mod qp;
mod request;
mod sources;
mod srq;
#[allow(unsafe_code)]
mod sys;
mod wc;

use error::{Errno, Result};

/// A table with a default element for each slot of `ring`.
fn per_slot<T: Default>(ring: &rnic_wr::ring::Ring) -> Result<Box<[T]>> {
    let slots = ring.depth() as usize;
    let mut table = Vec::new();
    table.try_reserve_exact(slots)?;
    table.resize_with(slots, T::default);
    Ok(table.into_boxed_slice())
}
