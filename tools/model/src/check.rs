// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kinds of misuse that `--check` reports.

use clap::ValueEnum;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Check {
    /// iWARP: the two ends of a pair disagree about a PSN
    Psn,
    /// iWARP: they have different path MTUs
    Mtu,
    /// iWARP: a modify_qp of a paired QP that InfiniBand's rules refuse
    Attributes,
    /// iWARP: a send was posted in RTR
    SendInRtr,
    /// A message has had to wait for its receive
    LateReceive,
    /// A request's buffer was changed before its completion was polled
    BufferChanged,
    /// A region was deregistered while a request named it
    RegionInUse,
    /// Two posted receives share memory
    OverlappingReceives,
    /// A CQ is smaller than the work outstanding on it
    SmallCq,
    /// More reads and atomics are in flight than the peer allows
    TooManyReads,
}

/// A set of kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks(u16);

impl Checks {
    pub fn all_but(unwanted: &[Check]) -> Self {
        let mut checks = Self::default();
        for check in Check::value_variants() {
            if !unwanted.contains(check) {
                checks.insert(*check);
            }
        }
        checks
    }

    #[inline]
    pub fn any(self) -> bool {
        self.0 != 0
    }

    #[inline]
    pub fn contains(self, check: Check) -> bool {
        self.0 & (1 << check as u8) != 0
    }

    pub fn insert(&mut self, check: Check) {
        self.0 |= 1 << check as u8;
    }
}

/// As `--no-check` takes it.
impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        out.write_str(value.get_name())
    }
}
