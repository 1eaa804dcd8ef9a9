// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A model of the rnic adapter.
//!
//! A [`Device`] is the PCI function. It has no thread and no clock, and knows nothing of how it
//! is attached: its owner maps guest memory, passes on register accesses, calls [`Device::step`]
//! and delivers the interrupts.

mod adapter;
mod config;
pub mod control;
mod device;
pub mod dma;
pub mod engine;
mod faults;
pub mod net;
pub mod service;
pub mod timing;

pub use config::Config;
pub use device::{Activity, Device, Space};
pub use engine::Executed;
