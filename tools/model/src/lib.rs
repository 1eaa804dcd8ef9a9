// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A model of the rnic adapter.
//!
//! A [`Device`] is the PCI function. It has no thread, and knows nothing of how it is attached:
//! its owner maps guest memory, passes on register accesses, calls [`Device::step`] with the time,
//! and delivers the interrupts.
//!
//! Imports point one way: `device`, `adapter`, `commands`, `transport`, `core`, `qp`, `queues` and
//! `memory` each use only those after them, and the small modules that all share.

mod adapter;
mod chaos;
mod check;
mod commands;
mod config;
pub mod control;
mod core;
mod counters;
mod device;
mod faults;
mod impairments;
mod journal;
mod memory;
pub mod port;
mod qp;
mod queues;
mod schedule;
pub mod service;
mod table;
pub mod timing;
mod transitions;
pub mod transport;

pub use adapter::Activity;
pub use check::{Check, Checks};
pub use config::{Config, Protocol};
pub use counters::{Executed, Progress, Queue};
pub use device::{Device, Space};
pub use memory::{Dma, Unmapped};

/// A QP's handle, which is also its number.
type QpId = u32;
type Result<T = (), E = rnic_wr::status::Status> = std::result::Result<T, E>;
