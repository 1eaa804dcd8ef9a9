// SPDX-License-Identifier: GPL-2.0

//! The port: the paired network interface, and the adapter's copy of its addresses and link state.

use crate::{
    adapter::Adapter,
    sys::{netdev::NetDevice, rdma::abi},
    wr::{
        cmd::{Prefix, RnicSetConfig},
        codes::SetOption,
        limits::{MAX_ADDRESSES, MAX_MESSAGE},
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

/// The interface to pair with. The connection manager knows just one for the port, so a bridge's
/// addresses work only if that is the bridge.
pub(super) fn find_interface(adapter: &Adapter) -> Option<NetDevice> {
    let netdev = NetDevice::find(&adapter.mac())?;
    let bridge = netdev.bridge().filter(|_| first_address(&netdev).is_none());
    Some(bridge.unwrap_or(netdev))
}

/// What consumers are told about when it changes.
#[derive(Clone, Copy)]
pub(super) struct Status {
    /// The interface's link, which the core watches too.
    pub(super) link_up: bool,
    /// Both that link and the adapter's are up, and there is an address.
    pub(super) active: bool,
    /// The first address, so that a peer that is given the GID can connect to it.
    pub(super) gid: [u8; 16],
}

/// What the adapter has been told.
struct Config {
    adapter: Arc<Adapter>,
    addresses: KVec<(IpAddr, u32)>,
    link_up: Option<bool>,
}

impl Config {
    fn set(&self, option: SetOption, address: Option<(IpAddr, u32)>) -> Result {
        let extension = address.map(|(address, length)| Prefix {
            address: address.into(),
            length: length.into(),
        });
        let request = RnicSetConfig {
            rnic_handle: self.adapter.rnic(),
            option,
            extension: extension.unwrap_or_default(),
            ..Default::default()
        };
        self.adapter.send(&request).map(drop)
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        for &address in &self.addresses {
            // This fails only if the adapter has been halted, and has forgotten them.
            let _ = self.set(SetOption::DEL_ADDR, Some(address));
        }
    }
}

#[pin_data]
pub(super) struct Port {
    adapter: Arc<Adapter>,
    pub(super) netdev: NetDevice,
    #[pin]
    config: Mutex<Config>,
}

impl Port {
    pub(super) fn new(adapter: &Arc<Adapter>, netdev: NetDevice) -> Result<Pin<KBox<Self>>> {
        let config = Config {
            adapter: adapter.clone(),
            addresses: KVec::with_capacity(MAX_ADDRESSES, GFP_KERNEL)?,
            link_up: None,
        };
        let init =
            pin_init!(Self { adapter: adapter.clone(), netdev, config <- new_mutex!(config) });
        let port = KBox::pin_init(init, GFP_KERNEL)?;
        port.synchronize()?;
        Ok(port)
    }

    /// The modified EUI-64 of the MAC address.
    pub(super) fn guid(&self) -> [u8; 8] {
        let [a, b, c, d, e, f] = self.adapter.mac();
        [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
    }

    pub(super) fn status(&self) -> Status {
        let first = first_address(&self.netdev);
        let link_up = self.netdev.is_working();
        Status {
            link_up,
            active: link_up && self.adapter.is_link_up() && first.is_some(),
            gid: match first {
                Some(IpAddr::V4(address)) => address.to_ipv6_mapped().octets(),
                Some(IpAddr::V6(address)) => address.octets(),
                None => {
                    ((0xfe80 << 112) | u128::from(u64::from_be_bytes(self.guid()))).to_be_bytes()
                }
            },
        }
    }

    pub(super) fn query(&self, attributes: &mut abi::ib_port_attr) {
        // The core looks only for an IPv4 address.
        if self.status().active {
            attributes.state = abi::IB_PORT_ACTIVE;
            attributes.phys_state = abi::IB_PORT_PHYS_STATE_LINK_UP as u8;
        } else if !self.adapter.is_link_up() {
            attributes.state = abi::IB_PORT_DOWN;
            attributes.phys_state = abi::IB_PORT_PHYS_STATE_POLLING as u8;
        }
        attributes.max_msg_sz = MAX_MESSAGE;
        // There is no wire to have a speed, but programs need one.
        attributes.active_speed = abi::IB_SPEED_EDR as u16;
        attributes.active_width = abi::IB_WIDTH_4X as u8;
    }

    /// Tells the adapter what has changed on the interface.
    pub(super) fn synchronize(&self) -> Result {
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
            config.set(SetOption::DEL_ADDR, Some(address))?;
        }
        for address in wanted {
            // One that the adapter refuses fails when it is used, and must not hold up the others.
            if !config.addresses.contains(&address)
                && config.set(SetOption::ADD_ADDR, Some(address)).is_ok()
            {
                config.addresses.push_within_capacity(address)?;
            }
        }
        let link_up = self.netdev.is_working();
        if config.link_up != Some(link_up) {
            config.set(
                if link_up {
                    SetOption::LINK_UP
                } else {
                    SetOption::LINK_DOWN
                },
                None,
            )?;
            config.link_up = Some(link_up);
        }
        Ok(())
    }
}
