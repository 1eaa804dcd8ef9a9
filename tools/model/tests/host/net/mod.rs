// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The TCP link on the host's loopback, against a scripted peer and against a second adapter.

mod adapters;
mod addresses;
mod calling;
mod listening;
mod pairing;
mod ready;
mod released;
mod retries;
mod rig;
mod sockets;
mod stalls;
mod traffic;
