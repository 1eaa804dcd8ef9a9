// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Injected faults that concern connections.

use super::{
    link::{End, Order, QpId},
    qp::{Link, State},
    Engine,
};
use rnic_wr::{
    codes::{EventId, Resource},
    status::Status,
};

impl Engine {
    /// Whether the next frame with a CRC is to have a wrong one.
    #[inline]
    pub fn take_crc_fault(&mut self) -> bool {
        std::mem::take(&mut self.faults.corrupt_crc)
    }

    pub(crate) fn report_link(&mut self) {
        let id = [EventId::LINK_UP, EventId::LINK_DOWN][usize::from(self.faults.link_down)];
        self.raise(id, Resource::default(), 0, 0);
    }

    /// Takes the adapter's own link down, or brings it back.
    pub(crate) fn set_own_link(&mut self, up: bool) {
        self.faults.link_down = !up;
        if up {
            let ids: Vec<_> = self.qps.iter().map(|(id, _)| id).collect();
            ids.into_iter().for_each(|id| self.meet(id));
        } else {
            self.cut_all(Status::NET_DOWN, |qp| qp.link != Link::None);
        }
    }

    /// Says whether the QP had a connection.
    pub(crate) fn reset_connection(&mut self, id: QpId) -> bool {
        let end = End::Broken(EventId::LLP_CONNECTION_RESET);
        let qp = self.qps.get(id).filter(|qp| qp.state != State::Connecting);
        match qp.map(|qp| qp.link) {
            Some(Link::Tcp) => self.orders.push_back(Order::Abort(id)),
            Some(Link::Local(peer)) => self.ended(peer, end),
            _ => return false,
        }
        self.ended(id, end);
        true
    }
}
