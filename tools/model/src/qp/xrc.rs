// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An XRC target, which takes its SRQ, its CQ and its PD from each request.

use super::{Checked, QpView};
use rnic_transport::Violation;
use rnic_wr::codes::EventId;

impl QpView<'_> {
    /// A receive that it holds stays that of its own SRQ.
    pub fn select_srq(&mut self, handle: u32) -> Checked {
        let srq = self.queues.srqs.get(handle).ok();
        let found = srq.and_then(|srq| Some((srq.pd, srq.xrc?)));
        let found = found.filter(|(_, xrc)| xrc.domain == self.qp.domain);
        let (pd, xrc) = found.ok_or(Violation::NoSuchSrq(handle))?;
        self.qp.owner.pd = pd;
        if self.held.is_none() && self.srq != Some(handle) {
            self.stop_waiting();
            self.qp.srq = Some(handle);
            (self.qp.receive_cq, self.qp.completion_context) = (xrc.cq, xrc.completion_context);
        }
        Ok(())
    }

    /// Its SRQ has been destroyed. A message that had begun to fill a receive cannot end.
    pub fn lose_srq(&mut self) {
        (self.qp.srq, self.qp.waiting, self.qp.receive_cq) = (None, None, 0);
        if self.qp.held.take().is_some() && self.is_connected() {
            let text = "has failed: its XRC SRQ was destroyed in the middle of a message";
            self.journal.failure(self.qp.id(), text);
            self.fail(EventId::QP_LOCAL_CATASTROPHIC_ERROR);
        }
    }
}
