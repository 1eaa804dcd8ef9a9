// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two work queues of a QP, which it shares with the CQs that retire their requests.

use crate::{per_slot, sys::RingMemory, Result};
use rnic_wr::{
    completion::Shadow,
    queue::WorkQueue,
    shape::{QpShape, QueueShape},
};
use std::sync::{Mutex, OnceLock};

pub struct Queue {
    pub work: WorkQueue<Box<[Shadow]>>,
    /// Whether requests may be posted.
    pub open: bool,
    /// Whether the requests that are pushed but not submitted belong to an unfinished batch.
    pub in_batch: bool,
}

impl Queue {
    fn new(shape: QueueShape, open: bool) -> Result<Mutex<Self>> {
        Ok(Mutex::new(Self {
            work: WorkQueue::new(shape, per_slot(&shape.ring)?),
            open,
            in_batch: false,
        }))
    }
}

pub struct Queues {
    pub send: Mutex<Queue>,
    pub receive: Mutex<Queue>,
    pub memory: RingMemory,
    /// Set once the kernel has made the QP.
    pub qp_number: OnceLock<u32>,
}

impl Queues {
    pub fn new(shape: QpShape, open: bool) -> Result<Self> {
        Ok(Self {
            send: Queue::new(shape.send, open)?,
            receive: Queue::new(shape.receive, open)?,
            memory: RingMemory::new(shape.bytes())?,
            qp_number: OnceLock::new(),
        })
    }
}
