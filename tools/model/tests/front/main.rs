// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the programs themselves, with a vfio-user client in QEMU's place.

mod cable;
mod commands;
mod descriptors;
mod frames;
mod memory;
mod model;
mod options;
mod port;
mod process;
mod protocol;
mod qemu;
mod sandbox;
mod tap;
