// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a test as two processes that talk over a plain TCP side channel.
//!
//! In a lab of one node both run there, and their connections take the adapter's local link. In a
//! lab of two, each node runs one side.

mod connection;
mod datagram;
mod endpoint;
mod flushed;
mod pairing;
mod process;
mod runner;
mod side;
mod traffic;

pub use connection::Connection;
pub use datagram::{group, QKEY};
pub use endpoint::{Endpoint, Setup};
pub use flushed::flushed_qps;
pub use pairing::{Modification, Pairing};
pub use process::{
    atomic_instructions, become_unprivileged, daemonise, forbid_system_calls, freeze, output_of,
    spawn_unprivileged, Child,
};
pub use runner::{Body, Runner};
pub use side::{Channel, Link, Side};
pub use traffic::Traffic;

use crate::verbs::{Errno, PostError};
use std::{cell::Cell, fmt::Debug, io, panic::Location};

/// An error that a test did not expect, with the place of the `?` that met it.
#[derive(Debug)]
pub struct Failure(pub String);

pub type Outcome<T = ()> = Result<T, Failure>;

thread_local! {
    /// Set when `?` ends a test, so that the checks in destructors do not hide the cause.
    static FAILING: Cell<bool> = const { Cell::new(false) };
}

/// The errors that `?` turns into a [`Failure`].
pub trait Cause: Debug {}

impl Cause for Errno {}
impl Cause for PostError {}
impl Cause for io::Error {}

impl<E: Cause> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        FAILING.set(true);
        Self(format!("{}: {error:?}", Location::caller()))
    }
}

/// Bytes that depend only on `seed`, so that both sides can make them.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}
