// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's record of the requests in a send or receive queue, which complete in order.

use super::{
    completion::{Completion, Shadow},
    status::Status,
    work::Cqe,
};
use core::ops::DerefMut;

/// What a queue's poster and its poller share. Only the poster records and submits, and only the
/// poller retires, so an implementation may let the two run at once.
pub trait Ledger {
    /// The request with this ring index.
    fn shadow(&self, index: u32) -> Shadow;
    fn record(&mut self, index: u32, shadow: Shadow);
    /// The index past the last request that the adapter has been given.
    fn submitted(&self) -> u32;
    fn set_submitted(&mut self, index: u32);
    /// The index of the oldest request that has not completed.
    fn retired(&self) -> u32;
    fn set_retired(&mut self, index: u32);

    #[inline]
    fn outstanding(&self) -> u32 {
        self.submitted().wrapping_sub(self.retired())
    }

    /// Retires the request that `cqe` names and the unsignalled ones before it. Returns `None`,
    /// and changes nothing, if it names no outstanding request or passes over a signalled one.
    #[inline]
    fn complete(&mut self, cqe: &Cqe) -> Option<Completion> {
        let (index, retired) = (cqe.header.wqe_count.get(), self.retired());
        let earlier = index.wrapping_sub(retired);
        let is_signalled = |n| self.shadow(retired.wrapping_add(n)).signalled;
        if earlier >= self.outstanding() || (0..earlier).any(is_signalled) {
            return None;
        }
        let completion = self.shadow(index).complete(cqe);
        self.set_retired(index.wrapping_add(1));
        Some(completion)
    }

    /// Retires the oldest request as flushed. Only for an adapter that will complete no more.
    fn flush(&mut self) -> Option<Completion> {
        let oldest = (self.outstanding() > 0).then(|| self.retired())?;
        let completion = self.shadow(oldest).ended(Status::FLUSHED);
        self.set_retired(oldest.wrapping_add(1));
        Some(completion)
    }

    /// Forgets every request, as the adapter does when the QP is moved to IDLE. Indices run on.
    fn discard(&mut self) {
        self.set_retired(self.submitted());
    }
}

/// The ledger of a poster and a poller that take turns.
#[derive(Debug)]
pub struct Exclusive<S> {
    shadows: S,
    submitted: u32,
    retired: u32,
}

impl<S: DerefMut<Target = [Shadow]>> Exclusive<S> {
    /// `shadows` must have one element for each slot.
    pub fn new(shadows: S) -> Self {
        Self {
            shadows,
            submitted: 0,
            retired: 0,
        }
    }

    #[inline]
    fn slot(&self, index: u32) -> usize {
        index as usize & (self.shadows.len() - 1)
    }
}

impl<S: DerefMut<Target = [Shadow]>> Ledger for Exclusive<S> {
    #[inline]
    fn shadow(&self, index: u32) -> Shadow {
        self.shadows[self.slot(index)]
    }

    #[inline]
    fn record(&mut self, index: u32, shadow: Shadow) {
        let slot = self.slot(index);
        self.shadows[slot] = shadow;
    }

    #[inline]
    fn submitted(&self) -> u32 {
        self.submitted
    }

    #[inline]
    fn set_submitted(&mut self, index: u32) {
        self.submitted = index;
    }

    #[inline]
    fn retired(&self) -> u32 {
        self.retired
    }

    #[inline]
    fn set_retired(&mut self, index: u32) {
        self.retired = index;
    }
}
