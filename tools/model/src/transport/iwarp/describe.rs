// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the console says about addresses, endpoints and connections.

use super::{endpoints::REQUEST_HANDLES, network::Ends, Iwarp, Link};
use crate::QpId;
use std::fmt::{self, Write};

impl Iwarp {
    pub fn describe(&self, out: &mut impl Write) -> fmt::Result {
        let link = ["up", "down"][usize::from(self.addresses.link_down)];
        writeln!(out, "link {link}")?;
        for address in &self.addresses.own {
            writeln!(out, "address {address}")?;
        }
        for route in &self.addresses.routes {
            writeln!(out, "route {route}")?;
        }
        for (handle, own) in &self.endpoints.table.objects {
            writeln!(out, "endpoint {handle} {:?} {}", own.phase, own.place.local)?;
        }
        for (index, (own, _)) in &self.endpoints.requests.objects {
            let (handle, Ends { local, remote }) = (index ^ REQUEST_HANDLES, own.ends);
            writeln!(out, "request {handle} local {local} remote {remote}")?;
        }
        Ok(())
    }

    pub fn local_peer(&self, id: QpId) -> Option<QpId> {
        match self.connections.get(id)?.link {
            Link::Local(peer) => Some(peer),
            _ => None,
        }
    }

    pub fn link_name(&self, id: QpId) -> String {
        let link = self.connections.get(id).map(|own| own.link);
        format!("{:?}", link.unwrap_or_default())
    }

    pub fn describe_qp(&self, id: QpId, out: &mut impl Write) -> fmt::Result {
        let connection = self.connections.get(id);
        if let Some(ends) = connection.and_then(|own| own.ends) {
            write!(out, " local {} remote {}", ends.local, ends.remote)?;
        }
        if let Some(pairing) = connection.and_then(|own| *own.pairing) {
            write!(out, " paired {:?}", pairing.peer)?;
        }
        Ok(())
    }
}
