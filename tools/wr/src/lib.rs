// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The driver's `wr/` module as a crate, for the programs that speak to it.

#![no_std]
#![forbid(unsafe_code)]

#[path = "../../../wr/mod.rs"]
mod wr;

pub use wr::*;
