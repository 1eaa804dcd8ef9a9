// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the adapter has done.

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

#[derive(Default)]
pub struct Counters {
    totals: [u64; Counter::NAMED.len()],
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
}
