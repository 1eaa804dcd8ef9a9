// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Saying once what is wrong with a link.

use std::{fmt::Display, mem};

/// Further warnings go to the debug log, since a peer can cause them at will.
const MAX_WARNINGS: u32 = 8;

pub struct Warnings {
    subject: String,
    /// The present trouble has been reported.
    said: bool,
    count: u32,
}

impl Warnings {
    pub fn new(subject: String) -> Self {
        Self {
            subject,
            said: false,
            count: 0,
        }
    }

    /// Reports a trouble, unless one has been reported that is not over.
    pub fn warn(&mut self, trouble: impl Display) {
        if mem::replace(&mut self.said, true) {
            return;
        }
        self.count = self.count.saturating_add(1);
        match self.count {
            ..=MAX_WARNINGS => tracing::warn!("{}: {trouble}", self.subject),
            _ => tracing::debug!("{}: {trouble}", self.subject),
        }
    }

    pub fn over(&mut self) {
        self.said = false;
    }
}
