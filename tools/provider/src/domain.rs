// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a parent domain means for the queues that are made in it.

use crate::{
    sys::{Allocator, Resource, RingMemory, Threading},
    Result,
};
use std::sync::Arc;

/// Keeps an object from being destroyed for as long as a clone exists.
pub type Hold = Arc<()>;

/// A queue outside any parent domain has the default.
#[derive(Clone, Default)]
pub struct Domain {
    pub threading: Threading,
    pub allocator: Option<Allocator>,
    pub hold: Option<Hold>,
}

impl Domain {
    pub fn ring(&self, resource: Resource, bytes: usize) -> Result<RingMemory> {
        match self.allocator {
            Some(allocator) => RingMemory::lent_by(allocator, resource, bytes),
            None => RingMemory::new(bytes),
        }
    }
}
