// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the guest programs share: a thin wrapper of the public verbs, and a harness that runs the
//! two sides of a connection in one guest or in two.

pub mod harness;
pub mod verbs;
pub mod wait;
