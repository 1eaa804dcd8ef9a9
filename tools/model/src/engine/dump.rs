// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's state as text, for CONSOLE.

use super::{endpoints::Entry, keys::Kind, Engine};
use rnic_wr::codes::QpState;
use std::fmt::{Result, Write};

impl Engine {
    /// Writes a line for each object. It stops at the first that `out` refuses.
    pub(crate) fn dump(&self, out: &mut impl Write) -> Result {
        let link = ["up", "down"][usize::from(self.addresses.link_down)];
        writeln!(out, "modes {:?}\nlink {link}", self.modes)?;
        for address in &self.addresses.own {
            writeln!(out, "address {address}")?;
        }
        for route in &self.addresses.routes {
            writeln!(out, "route {route}")?;
        }
        for (handle, context) in self.contexts.table.iter() {
            let (users, broken) = (context.users, context.broken);
            writeln!(out, "context {handle} queues {users} broken {broken}")?;
        }
        for (handle, entry) in self.endpoints.table.iter() {
            match entry {
                Entry::Endpoint(own) => {
                    writeln!(out, "endpoint {handle} {:?} {}", own.phase, own.place.local)?;
                }
                Entry::Request(request) => {
                    let (local, remote) = (request.ends.local, request.ends.remote);
                    writeln!(out, "request {handle} local {local} remote {remote}")?;
                }
            }
        }
        self.dump_qps(out)?;
        self.dump_queues(out)?;
        for (pd, users) in &self.keys.pds {
            writeln!(out, "pd {pd} objects {users}")?;
        }
        for (_, key) in self.keys.table.iter() {
            let kind = match key.kind {
                _ if key.is_ring() => "ring",
                Kind::Region { .. } => "region",
                Kind::Fast { .. } => "fast",
                Kind::Window { .. } => "window",
            };
            writeln!(
                out,
                "stag {:#010x} {kind} valid {} pd {} flags {:?} length {}",
                key.stag, key.valid, key.pd, key.flags, key.length
            )?;
        }
        Ok(())
    }

    pub(crate) fn dump_qps(&self, out: &mut impl Write) -> Result {
        for (handle, qp) in self.qps.iter() {
            write!(
                out,
                "qp {handle} {:?} link {:?} pd {} ird {} ord {} sends {} receives {} wait {:?}",
                QpState::from(qp.state),
                qp.link,
                qp.owner.pd,
                qp.depths.ird,
                qp.depths.ord,
                qp.sq.consumer.index(),
                qp.rq.consumer.index(),
                qp.wait,
            )?;
            if let Some(ends) = qp.ends {
                write!(out, " local {} remote {}", ends.local, ends.remote)?;
            }
            if let Some(pairing) = qp.pairing {
                write!(out, " paired {pairing:?}")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn dump_queues(&self, out: &mut impl Write) -> Result {
        for (handle, cq) in self.cqs.table.iter() {
            let (depth, entries) = (cq.producer.ring().depth(), cq.producer.index());
            writeln!(
                out,
                "cq {handle} {:?} depth {depth} vector {} queues {} entries {entries}",
                cq.condition, cq.vector, cq.users
            )?;
        }
        for (handle, srq) in self.srqs.iter() {
            let (depth, taken) = (srq.queue.shape.ring.depth(), srq.queue.consumer.index());
            writeln!(
                out,
                "srq {handle} depth {depth} limit {} qps {} receives {taken}",
                srq.queue.limit, srq.users
            )?;
        }
        Ok(())
    }
}
