// SPDX-License-Identifier: GPL-2.0

//! What the adapter's events do to any QP.

use super::{Protocol, Qp};
use crate::{
    adapter::Sink,
    sys::rdma::QpEvent,
    wr::{codes::EventId, event::Event},
};
use core::mem::take;

/// All that events change in a QP.
pub(super) struct Progress<P: Protocol> {
    pub(super) connection: P::Connection,
    /// Tells the events of this use of the QP from those of an earlier one.
    resets: u32,
    /// The QP has an SRQ, and has not yet reported that it takes no more from it.
    takes_shared_receives: bool,
}

impl<P: Protocol> Progress<P> {
    pub(super) fn new(has_srq: bool) -> Self {
        Self {
            connection: Default::default(),
            resets: 0,
            takes_shared_receives: has_srq,
        }
    }

    /// The adapter has made the QP IDLE, so the events still to come from before are stale.
    pub(super) fn restart(&mut self, has_srq: bool) {
        *self = Self {
            resets: self.resets.wrapping_add(1),
            ..Self::new(has_srq)
        };
    }
}

impl<P: Protocol> Qp<P> {
    /// The adapter has ended the connection, if there was one.
    pub(super) fn close(&self) {
        P::close(&mut self.progress.lock().connection);
    }

    fn last_receive(&self, progress: &mut Progress<P>) {
        if take(&mut progress.takes_shared_receives) {
            self.handle.raise(QpEvent::LastReceive);
        }
    }
}

impl<P: Protocol> Sink for Qp<P> {
    fn event(&self, event: &Event, bytes: &[u8]) {
        let mut progress = self.progress.lock();
        if event.header.wqe_count != progress.resets {
            return;
        }
        match EventId::new(event.header.id) {
            EventId::QP_LAST_WQE_REACHED => self.last_receive(&mut progress),
            _ => P::event(self, &mut progress.connection, event, bytes),
        }
    }

    fn lost(&self) {
        let mut progress = self.progress.lock();
        P::close(&mut progress.connection);
        self.last_receive(&mut progress);
    }
}
