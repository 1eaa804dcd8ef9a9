// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The record of a work queue's requests, which its poster and its CQ share without a lock.

use crate::{per_slot, Result};
use rnic_wr::{codes::WrType, completion::Shadow, ledger::Ledger, ring::Ring};
use std::sync::{
    atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    Arc, OnceLock,
};

struct Shared {
    /// A `wr_id`, and the rest of its shadow. The two indices say whose each is.
    shadows: Box<[[AtomicU64; 2]]>,
    submitted: AtomicU32,
    retired: AtomicU32,
    qp_number: OnceLock<u32>,
}

/// The poster has one clone, under its queue's lock. The CQ has the other, under its own.
#[derive(Clone)]
pub struct SharedLedger(Arc<Shared>);

impl SharedLedger {
    pub fn new(ring: &Ring) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            shadows: per_slot(ring)?,
            submitted: AtomicU32::new(0),
            retired: AtomicU32::new(0),
            qp_number: OnceLock::new(),
        })))
    }

    /// Set once the kernel has made the QP.
    pub fn qp_number(&self) -> &OnceLock<u32> {
        &self.0.qp_number
    }

    #[inline]
    fn slot(&self, index: u32) -> &[AtomicU64; 2] {
        &self.0.shadows[index as usize & (self.0.shadows.len() - 1)]
    }
}

impl Ledger for SharedLedger {
    #[inline]
    fn shadow(&self, index: u32) -> Shadow {
        let [wr_id, rest] = self.slot(index);
        let rest = rest.load(Relaxed);
        Shadow {
            wr_id: wr_id.load(Relaxed),
            length: rest as u32,
            kind: WrType::new((rest >> 32) as u8),
            signalled: rest >> 40 != 0,
        }
    }

    #[inline]
    fn record(&mut self, index: u32, shadow: Shadow) {
        let [wr_id, rest] = self.slot(index);
        let flags = u64::from(shadow.kind.get()) | (u64::from(shadow.signalled) << 8);
        wr_id.store(shadow.wr_id, Relaxed);
        rest.store(u64::from(shadow.length) | (flags << 32), Relaxed);
    }

    #[inline]
    fn submitted(&self) -> u32 {
        self.0.submitted.load(Acquire)
    }

    #[inline]
    fn set_submitted(&mut self, index: u32) {
        self.0.submitted.store(index, Release);
    }

    #[inline]
    fn retired(&self) -> u32 {
        self.0.retired.load(Acquire)
    }

    #[inline]
    fn set_retired(&mut self, index: u32) {
        self.0.retired.store(index, Release);
    }
}
