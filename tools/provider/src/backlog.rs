// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CQEs that have left a CQ's ring but have not been polled.
//!
//! Removing one queue's CQEs from a ring means moving all the others, once for every QP that is
//! destroyed. Instead, each CQE moves here once. It joins the list of all CQEs, in order, and a chain
//! of those of its queue, so that removing a queue's CQEs touches no others.

use crate::Result;
use rnic_wr::work::Cqe;

/// The CQEs of one queue, from the newest back. By default it is empty.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    node: u32,
    /// The node's serial number, by which to tell that it has been polled, and perhaps reused.
    serial: u64,
}

#[derive(Clone, Copy)]
struct Node {
    cqe: Cqe,
    serial: u64,
    older: Option<u32>,
    /// In a free node, the next free one.
    newer: Option<u32>,
    rest_of_chain: Chain,
}

#[derive(Default)]
pub struct Backlog {
    nodes: Vec<Node>,
    free: Option<u32>,
    oldest: Option<u32>,
    newest: Option<u32>,
    len: u32,
    /// The serial numbers of the last CQE pushed and of the last popped. The first CQE has 1.
    pushed: u64,
    popped: u64,
}

impl Backlog {
    /// Makes room for `depth` CQEs, so that pushing cannot fail. The memory is untouched until then.
    pub fn reserve(&mut self, depth: u32) -> Result {
        let more = (depth as usize).saturating_sub(self.nodes.len());
        Ok(self.nodes.try_reserve_exact(more)?)
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// Adds the newest CQE, which belongs to the queue of `chain`.
    pub fn push(&mut self, cqe: Cqe, chain: &mut Chain) {
        self.pushed += 1;
        let node = Node {
            cqe,
            serial: self.pushed,
            older: self.newest,
            newer: None,
            rest_of_chain: *chain,
        };
        let index = match self.free {
            Some(index) => {
                self.free = std::mem::replace(self.node(index), node).newer;
                index
            }
            None => {
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            }
        };
        match self.newest.replace(index) {
            Some(older) => self.node(older).newer = Some(index),
            None => self.oldest = Some(index),
        }
        self.len += 1;
        *chain = Chain {
            node: index,
            serial: node.serial,
        };
    }

    /// Takes the oldest CQE.
    pub fn pop(&mut self) -> Option<Cqe> {
        let node = self.unlink(self.oldest?);
        self.popped = node.serial;
        Some(node.cqe)
    }

    /// Takes the newest CQE of `chain`.
    pub fn pop_from(&mut self, chain: &mut Chain) -> Option<Cqe> {
        let node = (chain.serial > self.popped).then(|| self.unlink(chain.node))?;
        *chain = node.rest_of_chain;
        Some(node.cqe)
    }

    fn node(&mut self, index: u32) -> &mut Node {
        &mut self.nodes[index as usize]
    }

    fn unlink(&mut self, index: u32) -> Node {
        let node = *self.node(index);
        match node.older {
            Some(older) => self.node(older).newer = node.newer,
            None => self.oldest = node.newer,
        }
        match node.newer {
            Some(newer) => self.node(newer).older = node.older,
            None => self.newest = node.older,
        }
        self.node(index).newer = self.free.replace(index);
        self.len -= 1;
        node
    }
}
