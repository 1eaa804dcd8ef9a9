// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The local link while the network is slow or broken.

use super::{timing::SILENCE, Iwarp};
use crate::{
    core::Core, impairments::Facts, schedule::Turn, transport::loopback::Allowance, QpId, Result,
};
use rnic_wr::codes::EventId;
use std::{collections::BTreeMap, net::IpAddr, time::Instant};

/// What holds up a QP's requests.
#[derive(Clone, Copy)]
pub enum Gate {
    /// Those before this index have been posted together, and arrive at this time.
    Delay(u32, Instant),
    /// Since then.
    Partition(Instant),
}

pub type Gates = BTreeMap<QpId, Gate>;

impl Iwarp {
    pub fn wire_has_changed(&mut self) {
        self.gates.clear();
        self.tcp.wake_all();
    }

    #[cold]
    pub(super) fn kick_slowly(&mut self, core: &mut Core, id: QpId, peer: QpId) -> Result<Turn> {
        let remote = self.connections.of(id).ends.map(|ends| ends.remote.ip());
        let own = self.addresses.own.first().map(|own| own.addr());
        let address = remote.or(own).unwrap_or(IpAddr::from([0; 4]));
        let facts = |bytes| Facts {
            from: Some(id),
            to: Some(peer),
            peer: address,
            kind: None,
            psn: 0,
            bytes,
        };
        let (mut qp, now) = (core.qp(id)?, self.tcp.now);
        let next = self.loopback.under_way(id).or_else(|| qp.peek_request());
        let wire = &mut qp.faults.wire;
        let opens = match (next, self.gates.get(&id)) {
            (None, _) => now,
            (Some(_), Some(Gate::Partition(since))) if now >= *since + SILENCE => {
                match *self.connections.of(id).pairing {
                    Some(_) => self.give_up(core, id)?,
                    None => self.break_off(core, id, EventId::LLP_CONNECTION_LOST)?,
                }
                return self
                    .break_off(core, peer, EventId::LLP_CONNECTION_LOST)
                    .and(Ok(Turn::Blocked));
            }
            (Some(_), Some(Gate::Partition(since))) => *since + SILENCE,
            (Some(_), _) if wire.cuts_off(address) => {
                self.gates.insert(id, Gate::Partition(now));
                now + SILENCE
            }
            (Some(request), Some(&Gate::Delay(end, due)))
                if (1..1 << 31).contains(&end.wrapping_sub(request.wqe)) =>
            {
                due
            }
            (Some(request), _) => {
                // A response takes as long again.
                let trips = 1 + u32::from(request.op.has_response());
                let due = now + wire.delay(&facts(0)) * trips;
                self.gates.insert(id, Gate::Delay(qp.posted(), due));
                due
            }
        };
        let wire = &qp.faults.wire;
        let free = wire
            .free_at(Some(id), Some(peer), Some(address))
            .filter(|_| next.is_some());
        let bytes = wire.stride() as u32;
        let is_open = qp
            .schedule
            .has_passed(id, free.map_or(opens, |free| free.max(opens)));
        let requests = usize::from(is_open && next.is_some());
        let rest = if is_open { qp.rest() } else { Turn::Blocked };
        match self
            .loopback
            .carry(core, id, Allowance { requests, bytes })?
        {
            Turn::Worked(_) if requests == 0 => Ok(rest),
            Turn::Worked(bytes) => {
                core.faults.wire.judge(&facts(bytes as usize), now);
                Ok(Turn::Worked(bytes))
            }
            other => Ok(other),
        }
    }
}
