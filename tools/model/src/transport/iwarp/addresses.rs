// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's addresses, routes and link state.

use super::{network::Ends, Connection, Iwarp, Link};
use crate::{core::Core, schedule::Timer, Result};
use ipnet::IpNet;
use rnic_wr::{limits::MAX_ADDRESSES, status::Status};
use std::net::IpAddr;

#[derive(Default)]
pub struct Addresses {
    pub own: Vec<IpNet>,
    pub routes: Vec<IpNet>,
    pub link_down: bool,
}

fn push(list: &mut Vec<IpNet>, prefix: IpNet) -> Result {
    let fits = list.len() < MAX_ADDRESSES;
    fits.then(|| list.push(prefix))
        .ok_or(Status::INSUFFICIENT_RESOURCES)
}

impl Addresses {
    pub fn owns(&self, ip: IpAddr) -> bool {
        self.own.iter().any(|own| own.addr() == ip)
    }

    pub fn add(&mut self, prefix: IpNet) -> Result {
        let ip = prefix.addr();
        if ip.is_unspecified() || ip.is_multicast() || ip != ip.to_canonical() {
            return Err(Status::INVALID_ADDRESS);
        }
        if self.owns(ip) {
            return Err(Status::ADDR_IN_USE);
        }
        push(&mut self.own, prefix)
    }

    pub fn add_route(&mut self, prefix: IpNet) -> Result {
        if self.routes.contains(&prefix.trunc()) {
            return Err(Status::IN_USE);
        }
        push(&mut self.routes, prefix.trunc())
    }

    pub fn del_route(&mut self, prefix: IpNet) -> Result {
        let place = self.routes.iter().position(|own| *own == prefix.trunc());
        self.routes.remove(place.ok_or(Status::NOT_FOUND)?);
        Ok(())
    }

    /// The address from which to reach `remote`: `wanted`, unless that is a wildcard.
    pub fn source(&self, wanted: IpAddr, remote: IpAddr) -> Result<IpAddr> {
        let on_subnet = self.own.iter().find(|own| own.contains(&remote));
        if !self.owns(remote) {
            let routed = self.routes.iter().any(|route| route.contains(&remote));
            if self.link_down {
                return Err(Status::NET_DOWN);
            }
            if !(self.routes.is_empty() || routed || on_subnet.is_some()) {
                return Err(Status::NET_UNREACHABLE);
            }
        }
        let usable = |ip: &IpAddr| ip.is_ipv4() == remote.is_ipv4() && self.owns(*ip);
        let source = if wanted.is_unspecified() {
            let others = on_subnet.into_iter().chain(&self.own).map(IpNet::addr);
            let others = others.filter(|ip| is_link_local(*ip) == is_link_local(remote));
            [remote].into_iter().chain(others).find(usable)
        } else {
            Some(wanted).filter(usable)
        };
        source.ok_or(Status::ADDR_NOT_AVAIL)
    }
}

/// Whether an address has its meaning on one link only. The guest's links are not the host's.
pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl Iwarp {
    pub fn add_address(&mut self, core: &mut Core, prefix: IpNet) -> Result {
        self.addresses.add(prefix)?;
        for (listener, place) in self.endpoints.listeners() {
            // The listener still serves the other addresses, and the local link.
            let _ = self.tcp.listen(listener, &place, prefix.addr(), true);
        }
        core.schedule.start(Timer::Retry, core.schedule.now);
        Ok(())
    }

    /// Removes an address, and ends its connections.
    pub fn del_address(&mut self, core: &mut Core, ip: IpAddr) -> Result {
        let place = self.addresses.own.iter().position(|own| own.addr() == ip);
        (self.addresses.own).remove(place.ok_or(Status::NOT_FOUND)?);
        let uses = |ends: Ends| ends.local.ip() == ip || ends.remote.ip() == ip;
        let hit = |own: &Connection| own.ends.is_some_and(uses);
        self.cut_all(core, Status::ADDR_NOT_AVAIL, hit)?;
        self.tcp.del_address(ip);
        Ok(())
    }

    /// Follows the guest's interface, and the adapter's own link, which the local link needs too.
    pub fn update_link(&mut self, core: &mut Core) -> Result {
        let (outward, all) = (self.addresses.link_down, core.faults.link_down);
        self.tcp.set_link(!outward && !all);
        let hit = |own: &Connection| all || (outward && own.link == Link::Tcp);
        self.cut_all(core, Status::NET_DOWN, hit)?;
        self.seek_all(core)
    }

    fn cut_all(
        &mut self,
        core: &mut Core,
        refusal: Status,
        hit: impl Fn(&Connection) -> bool,
    ) -> Result {
        let cut = (self.connections.iter()).filter(|(_, own)| own.link != Link::None && hit(own));
        let cut: Vec<_> = cut.map(|(id, _)| id).collect();
        (cut.into_iter()).try_for_each(|id| self.cut(core, id, refusal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_follows_subnets_routes_and_the_link() {
        let mut addresses = Addresses::default();
        for own in ["192.0.2.1/24", "198.51.100.1/24"] {
            addresses.add(own.parse().unwrap()).unwrap();
        }
        let source = |addresses: &Addresses, remote: &str| {
            let source = addresses.source([0; 4].into(), remote.parse().unwrap());
            source.map(|ip| ip.to_string())
        };
        let first = Ok("192.0.2.1".to_owned());
        assert_eq!(source(&addresses, "198.51.100.9").unwrap(), "198.51.100.1");
        assert_eq!(source(&addresses, "203.0.113.9"), first);
        assert_eq!(
            source(&addresses, "2001:db8::1"),
            Err(Status::ADDR_NOT_AVAIL)
        );
        addresses
            .add_route("203.0.113.0/29".parse().unwrap())
            .unwrap();
        assert_eq!(source(&addresses, "203.0.113.7"), first);
        assert_eq!(
            source(&addresses, "203.0.113.9"),
            Err(Status::NET_UNREACHABLE)
        );
        addresses.link_down = true;
        assert_eq!(source(&addresses, "192.0.2.2"), Err(Status::NET_DOWN));
        assert_eq!(source(&addresses, "192.0.2.1"), first);
    }
}
