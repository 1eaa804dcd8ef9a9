// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the console says about the port and its QPs.

use super::{Link, Roce};
use crate::{qp::Qp, QpId};
use std::fmt::{self, Write};

impl Roce {
    pub fn describe(&self, out: &mut impl Write) -> fmt::Result {
        let link = ["up", "down"][usize::from(self.wire.link_down)];
        writeln!(out, "link {link}\nmtu {}", self.mtu)?;
        for (index, entry) in self.qps.gids.iter() {
            let mac = entry.mac.map(|octet| format!("{octet:02x}")).join(":");
            write!(out, "gid {index} {} mac {mac}", entry.gid.to_canonical())?;
            entry.vlan.map_or(Ok(()), |id| write!(out, " vlan {id}"))?;
            writeln!(out)?;
        }
        for (group, members) in &self.qps.groups.0 {
            writeln!(out, "group {} qps {members:?}", group.to_canonical())?;
        }
        Ok(())
    }

    fn find(&self, id: QpId) -> Option<&Link> {
        self.qps.links.get(id)?.as_deref()
    }

    pub fn local_peer(&self, id: QpId) -> Option<QpId> {
        let link = self.find(id)?;
        link.route?.local.then_some(link.attributes.dest_qp.get())
    }

    pub fn link_name(&self, id: QpId) -> String {
        let link = self.find(id).filter(|link| link.responder.is_some());
        match link.and_then(|link| Some((link.route?.local, link.attributes.dest_qp))) {
            Some((true, peer)) => format!("Local({peer})"),
            Some((false, peer)) => format!("Wire({peer})"),
            None => "None".into(),
        }
    }

    pub fn describe_qp(&self, qp: &Qp, out: &mut impl Write) -> fmt::Result {
        write!(out, " type {:?}", qp.kind)?;
        let Some(link) = self.find(qp.id()) else {
            return Ok(());
        };
        let own = link.current();
        write!(out, " sq_psn {} rq_psn {}", own.sq_psn, own.rq_psn)?;
        if qp.kind.is_datagram() {
            write!(out, " qkey {:#x}", own.qkey)?;
        }
        if let Some(envelope) = link.route.map(|route| route.envelope) {
            let [local, remote] =
                [envelope.source, envelope.destination].map(|ip| ip.to_canonical());
            write!(out, " mtu {} local {local} remote {remote}", own.path_mtu)?;
        }
        Ok(())
    }
}
