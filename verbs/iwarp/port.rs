// SPDX-License-Identifier: GPL-2.0

//! The iWARP port: the adapter's copy of the interface's addresses and link state.

use crate::{
    adapter::Adapter,
    qp,
    sys::{
        netdev::NetDevice,
        rdma::{abi, iwarp::Iwarp, DeviceEvent},
    },
    verbs::{
        attributes,
        personality::{Link, Personality},
        Device,
    },
    wr::{
        cmd::{Counter, Prefix},
        codes::SetOption,
        limits::MAX_ADDRESSES,
    },
};
use core::net::IpAddr;
use kernel::{
    pr_warn_once,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// Such an address means nothing on the adapter's host, so it serves the local link alone.
fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
}

/// The first address by which a peer can reach the adapter.
fn first_address(netdev: &NetDevice) -> Option<IpAddr> {
    let mut first = None;
    netdev.addresses(|address, _| first = first.or((!is_link_local(address)).then_some(address)));
    first
}

/// What consumers are told about when it changes.
#[derive(Clone, Copy)]
pub(in crate::verbs) struct Status {
    /// The interface's link, which the core watches too.
    link_up: bool,
    /// Both that link and the adapter's are up, and there is an address.
    active: bool,
    /// The first address, so that a peer that is given the GID can connect to it.
    pub(super) gid: [u8; 16],
}

/// What the adapter has been told.
struct Config {
    adapter: Arc<Adapter>,
    addresses: KVec<(IpAddr, u32)>,
    link: Link,
}

impl Config {
    fn set(&self, option: SetOption, (address, length): (IpAddr, u32)) -> Result {
        let prefix = Prefix {
            address: address.into(),
            length: length.into(),
        };
        self.adapter.configure(option, prefix)
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        for &address in &self.addresses {
            // This fails only if the adapter has been halted, and has forgotten them.
            let _ = self.set(SetOption::DEL_ADDR, address);
        }
    }
}

#[pin_data]
pub(in crate::verbs) struct Port {
    adapter: Arc<Adapter>,
    netdev: NetDevice,
    #[pin]
    config: Mutex<Config>,
}

impl Personality for Port {
    type Protocol = qp::Iwarp;
    type Transport = Iwarp<Device<Self>>;
    type Status = Status;

    const DESCRIPTION: &'static str = "rnic virtual iWARP adapter";
    const COUNTERS: &'static [(Counter, &'static CStr)] = &[
        (Counter::TERMINATES_SENT, c"terminates_sent"),
        (Counter::TERMINATES_RECEIVED, c"terminates_received"),
        (Counter::CRC_ERRORS, c"crc_errors"),
        (Counter::RECEIVE_WAITS, c"receive_waits"),
    ];

    /// The connection manager knows just one interface for the port, so a bridge's addresses work
    /// only if that is the bridge.
    fn find_interface(adapter: &Adapter) -> Option<NetDevice> {
        let netdev = NetDevice::find(&adapter.mac())?;
        let bridge = netdev.bridge().filter(|_| first_address(&netdev).is_none());
        Some(bridge.unwrap_or(netdev))
    }

    fn new(adapter: &Arc<Adapter>, netdev: NetDevice) -> Result<Pin<KBox<Self>>> {
        let config = Config {
            adapter: adapter.clone(),
            addresses: KVec::with_capacity(MAX_ADDRESSES, GFP_KERNEL)?,
            link: Link::default(),
        };
        let init =
            pin_init!(Self { adapter: adapter.clone(), netdev, config <- new_mutex!(config) });
        KBox::pin_init(init, GFP_KERNEL)
    }

    fn status(&self) -> Status {
        let first = first_address(&self.netdev);
        let link_up = self.netdev.is_working();
        Status {
            link_up,
            active: link_up && self.adapter.is_link_up() && first.is_some(),
            gid: match first {
                Some(IpAddr::V4(address)) => address.to_ipv6_mapped().octets(),
                Some(IpAddr::V6(address)) => address.octets(),
                None => {
                    let guid = u64::from_be_bytes(attributes::guid(&self.adapter));
                    ((0xfe80 << 112) | u128::from(guid)).to_be_bytes()
                }
            },
        }
    }

    fn announce(old: Status, new: Status, raise: impl Fn(DeviceEvent)) {
        // The core rebuilds its GID table on this event, which disturbs connections being made.
        if new.gid != old.gid {
            raise(DeviceEvent::GidChange);
        }
        // The core reports a change of the interface's link itself, but no other.
        if new.link_up == old.link_up && new.active != old.active {
            raise(DeviceEvent::port(new.active));
        }
    }

    fn query(&self, attributes: &mut abi::ib_port_attr) {
        // The core looks only for an IPv4 address.
        if self.status().active {
            attributes.state = abi::IB_PORT_ACTIVE;
            attributes.phys_state = abi::IB_PORT_PHYS_STATE_LINK_UP as u8;
        } else if !self.adapter.is_link_up() {
            attributes.state = abi::IB_PORT_DOWN;
            attributes.phys_state = abi::IB_PORT_PHYS_STATE_POLLING as u8;
        }
    }

    fn synchronize(&self) -> Result {
        let mut wanted = KVec::<(IpAddr, u32)>::with_capacity(MAX_ADDRESSES, GFP_KERNEL)?;
        let mut config = self.config.lock();
        let mut too_many = false;
        // Link-local addresses get the places that are left.
        for link_local in [false, true] {
            self.netdev.addresses(|address, prefix| {
                let is_new = wanted.iter().all(|(other, _)| *other != address);
                if is_new && is_link_local(address) == link_local {
                    too_many |= wanted.len() == MAX_ADDRESSES
                        || wanted.push_within_capacity((address, prefix)).is_err();
                }
            });
        }
        if too_many {
            pr_warn_once!(
                "only the first {} addresses of an interface are used\n",
                MAX_ADDRESSES
            );
        }

        while let Some(gone) = config
            .addresses
            .iter()
            .position(|known| !wanted.contains(known))
        {
            let address = config.addresses.remove(gone)?;
            config.set(SetOption::DEL_ADDR, address)?;
        }
        for address in wanted {
            // One that the adapter refuses fails when it is used, and must not hold up the others.
            if !config.addresses.contains(&address)
                && config.set(SetOption::ADD_ADDR, address).is_ok()
            {
                config.addresses.push_within_capacity(address)?;
            }
        }
        config.link.set(&self.adapter, self.netdev.is_working())
    }
}
