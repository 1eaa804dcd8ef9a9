// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GID table, and the way from it to a peer.

use super::Roce;
use crate::{QpId, Result};
use rnic_roce::Envelope;
use rnic_wr::{
    address::Path,
    cmd::{GidAdd, GidDelete, NO_VLAN},
    limits::MAX_GIDS,
    status::Status,
    Be32,
};
use std::net::Ipv6Addr;

#[derive(Clone, Copy)]
pub struct Entry {
    pub gid: Ipv6Addr,
    pub mac: [u8; 6],
    pub vlan: Option<u16>,
}

/// What a QP's packets are sent with, and whether they stay in the adapter.
#[derive(Clone, Copy)]
pub struct Route {
    pub envelope: Envelope,
    pub local: bool,
}

#[derive(Default)]
pub struct Gids(Vec<(u8, Entry)>);

pub fn is_multicast(gid: Ipv6Addr) -> bool {
    gid.to_canonical().is_multicast()
}

impl Gids {
    pub fn iter(&self) -> impl Iterator<Item = &(u8, Entry)> {
        self.0.iter()
    }

    /// Whether a frame is addressed to an entry.
    #[inline]
    pub fn accepts(&self, frame: &Envelope) -> bool {
        self.iter().any(|(_, own)| {
            (own.gid, own.mac, own.vlan)
                == (frame.destination, frame.destination_mac, frame.vlan_id())
        })
    }

    /// Whether an entry lies on the VLAN of a frame.
    pub fn hears(&self, frame: &Envelope) -> bool {
        self.iter().any(|(_, own)| own.vlan == frame.vlan_id())
    }

    /// The route of packets between two QPs. `None` if the source GID is missing, or is not of the
    /// destination's IP version.
    #[inline]
    pub fn route(&self, path: &Path, (from, to): (QpId, QpId)) -> Option<Route> {
        let (_, source) = self.iter().find(|(index, _)| *index == path.gid_index)?;
        let destination = Ipv6Addr::from(path.gid);
        if source.gid.to_ipv4_mapped().is_some() != destination.to_ipv4_mapped().is_some() {
            return None;
        }
        // Another VLAN may have a peer with the same address, but that has another MAC.
        let same = || {
            self.iter()
                .map(|(_, own)| own)
                .filter(|own| own.gid == destination)
        };
        let local = (same().find(|own| own.vlan == source.vlan))
            .or_else(|| same().find(|own| [own.mac, source.mac].contains(&path.mac)));
        let vlan = local.unwrap_or(source).vlan;
        let flow_label = path.flow_label.get() & 0xf_ffff;
        // Switches spread flows by the source port.
        let flow = match flow_label {
            0 => from.wrapping_mul(31).wrapping_add(to),
            label => label ^ (label >> 14),
        };
        Some(Route {
            envelope: Envelope {
                source_mac: source.mac,
                destination_mac: path.mac,
                vlan: vlan.map(|id| (u16::from(path.sl & 7) << 13) | id),
                source: source.gid,
                destination,
                traffic_class: path.traffic_class,
                flow_label,
                hop_limit: path.hop_limit,
                id: 0,
                source_port: 0xc000 | flow as u16,
            },
            local: local.is_some(),
        })
    }
}

impl Roce {
    pub fn add_gid(&mut self, request: &GidAdd) -> Result {
        let gid = Ipv6Addr::from(request.gid);
        let vlan = (request.vlan != NO_VLAN).then_some(request.vlan.get());
        if gid.is_unspecified() || is_multicast(gid) || vlan >= Some(0xfff) {
            return Err(Status::INVALID_ADDRESS);
        }
        let (mac, vlan) = (request.mac, vlan.filter(|id| *id != 0));
        self.set_gid(request.index, Some(Entry { gid, mac, vlan }))
    }

    pub fn delete_gid(&mut self, request: &GidDelete) -> Result {
        self.set_gid(request.index, None)
    }

    fn set_gid(&mut self, index: Be32, entry: Option<Entry>) -> Result {
        if index.get() as usize >= MAX_GIDS {
            return Err(Status::INVALID_MODIFIER);
        }
        let (index, gids) = (index.get() as u8, &mut self.qps.gids);
        gids.0.retain(|(own, _)| *own != index);
        gids.0.extend(entry.map(|entry| (index, entry)));
        for (id, link) in self.qps.links.iter_mut() {
            link.iter_mut().for_each(|link| link.reroute(id, gids));
        }
        Ok(())
    }
}
