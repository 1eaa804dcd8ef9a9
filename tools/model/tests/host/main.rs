// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the device model through its host interface, with no guest and no QEMU.

#[macro_use]
mod driver;

mod backlog;
mod connections;
mod coverage;
mod cqs;
mod device;
mod endpoints;
mod faults;
mod flash;
mod fuzz;
mod injection;
mod isolation;
mod keys;
mod limits;
mod net;
mod pairing;
mod preemption;
mod qps;
mod regions;
mod rnic;
mod roce;
mod sim;
mod srqs;
mod stags;
mod transfers;
mod waking;
mod why;
