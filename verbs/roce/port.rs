// SPDX-License-Identifier: GPL-2.0

//! The RoCE port: the adapter's copy of the interface's MTU and link state.

use crate::{
    adapter::Adapter,
    qp,
    sys::{
        netdev::NetDevice,
        rdma::{
            abi::*,
            roce::{Mtu, Roce},
            DeviceEvent,
        },
    },
    verbs::{
        personality::{Link, Personality},
        Device,
    },
    wr::{
        cmd::{Counter, PortModify},
        limits::{MAX_GROUPS, MAX_GROUP_QPS},
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// The adapter knows nothing of address handles, so this only bounds the kernel's memory.
const MAX_AHS: u32 = 65536;

/// The longest that an acknowledgement should take, as a power of two of 4.096 µs: 268 ms.
const ACK_DELAY: u8 = 16;

/// What the adapter has been told.
#[derive(Default)]
struct Config {
    mtu: Option<Mtu>,
    link: Link,
}

#[pin_data]
pub(in crate::verbs) struct Port {
    adapter: Arc<Adapter>,
    netdev: NetDevice,
    #[pin]
    config: Mutex<Config>,
}

impl Port {
    fn mtu(&self) -> Mtu {
        Mtu::of(&self.netdev).unwrap_or(Mtu::LEAST)
    }

    /// Whether the interface can carry packets.
    fn is_usable(&self) -> bool {
        self.netdev.is_working() && Mtu::of(&self.netdev).is_some()
    }
}

impl Personality for Port {
    type Protocol = qp::Roce;
    type Transport = Roce<Device<Self>>;
    /// Whether the port is active.
    type Status = bool;

    const DESCRIPTION: &'static str = "rnic virtual RoCE v2 adapter";
    const COUNTERS: &'static [(Counter, &'static CStr)] = &[
        (Counter::CRC_ERRORS, c"crc_errors"),
        (Counter::RECEIVE_WAITS, c"receive_waits"),
        (Counter::TX_PACKETS, c"tx_packets"),
        (Counter::RX_PACKETS, c"rx_packets"),
        (Counter::RETRANSMITS, c"retransmits"),
        (Counter::OUT_OF_SEQUENCE, c"out_of_sequence"),
        (Counter::DUPLICATES, c"duplicates"),
        (Counter::ACK_TIMEOUTS, c"ack_timeouts"),
        (Counter::DROPS, c"drops"),
        (Counter::HARMED, c"harmed"),
        (Counter::PAGE_FAULTS, c"page_faults"),
        (Counter::PAGES_INVALIDATED, c"pages_invalidated"),
    ];

    fn advertise(attributes: &mut ib_device_attr) {
        attributes.device_cap_flags |= (IB_DEVICE_CURR_QP_STATE_MOD
            | IB_DEVICE_PORT_ACTIVE_EVENT
            | IB_DEVICE_RC_RNR_NAK_GEN) as u64;
        attributes.max_ah = MAX_AHS;
        attributes.max_mcast_grp = MAX_GROUPS as u32;
        attributes.max_mcast_qp_attach = MAX_GROUP_QPS as u32;
        attributes.max_total_mcast_qp_attach = (MAX_GROUPS * MAX_GROUP_QPS) as u32;
        attributes.max_pkeys = 1;
        attributes.local_ca_ack_delay = ACK_DELAY;
    }

    fn new(adapter: &Arc<Adapter>, netdev: NetDevice) -> Result<Pin<KBox<Self>>> {
        let init = pin_init!(Self {
            adapter: adapter.clone(),
            netdev,
            config <- new_mutex!(Config::default()),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    fn synchronize(&self) -> Result {
        let mut config = self.config.lock();
        let mtu = self.mtu();
        if config.mtu != Some(mtu) {
            self.adapter.send(&PortModify {
                rnic_handle: self.adapter.rnic(),
                mtu: mtu.bytes().into(),
                ..Default::default()
            })?;
            config.mtu = Some(mtu);
        }
        config.link.set(&self.adapter, self.is_usable())
    }

    fn status(&self) -> bool {
        self.is_usable() && self.adapter.is_link_up()
    }

    fn announce(old: bool, new: bool, raise: impl Fn(DeviceEvent)) {
        if new != old {
            raise(DeviceEvent::port(new));
        }
    }

    fn query(&self, attributes: &mut ib_port_attr) {
        // The caller may act on the answer before the supervisor has run, which deals with errors.
        let _ = self.synchronize();
        let (state, physical) = match (self.is_usable(), self.adapter.is_link_up()) {
            (true, true) => (IB_PORT_ACTIVE, IB_PORT_PHYS_STATE_LINK_UP),
            (true, false) => (IB_PORT_DOWN, IB_PORT_PHYS_STATE_POLLING),
            (false, _) => (IB_PORT_DOWN, IB_PORT_PHYS_STATE_DISABLED),
        };
        (attributes.state, attributes.phys_state) = (state, physical as u8);
        self.mtu().describe_port(attributes);
    }
}
