// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the adapter has done.

use crate::QpId;
use rnic_wr::{
    cmd::Counter,
    codes::{Verb, WrType},
};

/// The verbs and the work request types that have succeeded, a bit each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Executed {
    pub(crate) verbs: u128,
    pub(crate) work: u128,
}

impl Executed {
    pub fn verb(&self, verb: Verb) -> bool {
        self.verbs & (1 << verb.get()) != 0
    }

    pub fn work(&self, kind: WrType) -> bool {
        self.work & (1 << kind.get()) != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Send(QpId),
    Receive(QpId),
}

/// What has been done in a while, from which the device's owner guesses what comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub completions: u64,
    /// Those sent and those received.
    pub bytes: u64,
    /// The last that has finished a request or been given data. Its owner is likely to post next.
    pub served: Option<Queue>,
}

#[derive(Default)]
pub struct Counters {
    totals: [u64; Counter::NAMED.len()],
    /// The completions and bytes that have been told as [`Progress`].
    told: (u64, u64),
    pub served: Option<Queue>,
    pub executed: Executed,
}

impl Counters {
    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        let total = &mut self.totals[usize::from(counter.get())];
        *total = total.wrapping_add(amount);
    }

    #[inline]
    pub fn get(&self, counter: Counter) -> u64 {
        self.totals[usize::from(counter.get())]
    }

    pub fn take_progress(&mut self) -> Progress {
        let bytes = (self.get(Counter::TX_BYTES)).wrapping_add(self.get(Counter::RX_BYTES));
        let totals = (self.get(Counter::COMPLETIONS), bytes);
        let told = std::mem::replace(&mut self.told, totals);
        Progress {
            completions: totals.0.wrapping_sub(told.0),
            bytes: totals.1.wrapping_sub(told.1),
            served: self.served.take(),
        }
    }
}
