// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The port follows its network interface: the MTU, addresses and VLANs.

use super::{bytes_in, of_kind, Counter};
use crate::{pairing::paired_with, prelude::*};
use std::{
    env, fs,
    net::{IpAddr, Ipv4Addr},
};

tests! {
    both: [
        mtu_decides_the_packets_of_a_message,
        address_is_removed_and_added_under_a_qp,
        vlan_carries_datagrams_and_connections,
    ],
    alone: [],
}

fn netdev() -> String {
    env::var("RNIC_NETDEV").expect("RNIC_NETDEV is set under rnic-lab")
}

/// Runs `ip` with the words of `command`.
#[track_caller]
fn ip(command: &str) -> Outcome {
    output_of("ip", &Vec::from_iter(command.split(' ')))?;
    Ok(())
}

/// Whether this side is the one to change its node, where a node may have both.
fn owns_node(side: &Side) -> bool {
    !side.active || side.link != Link::Local
}

/// Both sides: runs `body` between two commands of `ip`, the second also if `body` fails.
fn between(side: &Side, change: &str, undo: &str, body: impl FnOnce() -> Outcome) -> Outcome {
    if owns_node(side) {
        ip(change)?;
    }
    side.sync();
    let status = Child::spawn(body)?.wait();
    if owns_node(side) {
        ip(undo)?;
    }
    assert!(status.success());
    side.sync();
    Ok(())
}

fn mtu_decides_the_packets_of_a_message(side: &Side) -> Outcome {
    let usual = fs::read_to_string(format!("/sys/class/net/{}/mtu", netdev()))?;
    let set = |bytes: &str| format!("link set {} mtu {}", netdev(), bytes.trim());
    for (bytes, mtu) in [("1500", IBV_MTU_1024), ("9000", IBV_MTU_4096)] {
        between(side, &set(bytes), &set(&usual), || {
            let follows = || {
                Device::get()
                    .port()
                    .ok()
                    .filter(|port| port.active_mtu == mtu)
            };
            assert_eq!(until("the port's MTU", follows).max_mtu, IBV_MTU_4096);
            count_packets(side, IBV_QPT_RC, mtu)?;
            count_packets(side, IBV_QPT_UC, mtu)?;
            datagram_has_one_packet(side, bytes_in(mtu))
        })?;
    }
    Ok(())
}

fn count_packets(side: &Side, kind: ibv_qp_type, mtu: ibv_mtu) -> Outcome {
    let (refused, mut pairing) = side.exchange_qp_info(&of_kind(kind))?;
    pairing.path_mtu = mtu + 1;
    assert_eq!(refused.qp.pair(pairing), Err(EINVAL));

    let c = paired_with(side, &of_kind(kind), |pairing| pairing.path_mtu = mtu)?;
    let (mtu, mut psn) = (bytes_in(mtu), 0);
    for (size, packets) in [(mtu - 1, 1), (mtu, 1), (mtu + 1, 2)] {
        let data = pattern(size, size);
        psn += packets;
        if side.active {
            side.sync();
            c.run(Op::Send, &[c.memory.put(0, &data)]);
            assert_eq!(c.qp.query()?.0.sq_psn, psn);
        } else {
            let receive = c.receive(&[c.memory.sge(0, 2 * PAGE)]);
            let arrived = Counter::start("rx_packets");
            side.sync();
            c.receives(&receive, size);
            c.memory.assert_holds(0, &data);
            assert_eq!(c.qp.query()?.0.rq_psn, psn);
            assert!(arrived.gain() >= packets.into());
        }
    }
    Ok(())
}

fn datagram_has_one_packet(side: &Side, mtu: usize) -> Outcome {
    let (end, peer) = side.datagrams(&Setup::default())?;
    let receives = end.receive_many(2, &[end.memory.sge(0, 2 * PAGE)]);
    side.sync();
    let long = Request::new(Op::Send, &[end.memory.sge(2 * PAGE, mtu + 1)]);
    end.ends_with(&end.post(long.to(&peer)), IBV_WC_LOC_LEN_ERR);
    assert_eq!(end.qp.state(), IBV_QPS_SQE);
    end.qp.move_to(IBV_QPS_RTS)?;
    for (receive, size) in receives.iter().zip([mtu - 1, mtu]) {
        end.send_to(&peer, &pattern(size, size));
        end.receives_from(receive, peer.qp, &pattern(size, size));
        side.sync();
    }
    Ok(())
}

#[track_caller]
fn index_of(address: IpAddr) -> u8 {
    until("a GID", || Device::get().gid_index(address))
}

/// The way from one of this node's addresses to another.
#[track_caller]
fn path(from: IpAddr, to: IpAddr) -> ibv_ah_attr {
    let mut path = path_to(gid_of(to));
    path.grh.sgid_index = index_of(from);
    path
}

/// Both sides: this side's address and the peer's, where `of` gives the active or passive side's.
fn own_and_peers(side: &Side, of: impl Fn(bool) -> IpAddr) -> (IpAddr, IpAddr) {
    (of(side.active), of(!side.active))
}

fn address_is_removed_and_added_under_a_qp(side: &Side) -> Outcome {
    let IpAddr::V4(usual) = side.passive_address(false)? else {
        unreachable!()
    };
    let added = IpAddr::from(Ipv4Addr::from_bits(usual.to_bits() + 1));
    let active = side.active_address(false)?;
    let (own, peers) = own_and_peers(side, |is_active| if is_active { active } else { added });
    let device = Device::get();
    let change = |verb: &str| -> Outcome {
        if !side.active {
            ip(&format!("address {verb} {added}/32 dev {}", netdev()))?;
            let event = device.event(TIMEOUT).map(|event| event.kind);
            assert_eq!(event, Some(IBV_EVENT_GID_CHANGE));
        }
        side.sync();
        Ok(())
    };
    let connect = || -> Outcome<Connection> {
        let c = paired_with(side, &Setup::default(), |p| p.path = path(own, peers))?;
        c.ping_pong();
        Ok(c)
    };

    change("add")?;
    let (old, old_path) = (connect()?, path(own, peers));
    change("delete")?;
    if !side.active {
        assert_eq!(device.gid_at(old_path.grh.sgid_index)?, [0; 16]);
        assert!(Ah::new(&old.pd, old_path).is_err());
    }
    assert_eq!(old.qp.state(), IBV_QPS_RTS);
    // The QP holds the old index, which so stays empty.
    change("add")?;
    assert!(side.active || index_of(added) > old_path.grh.sgid_index);
    connect()?;
    change("delete")
}

fn vlan_carries_datagrams_and_connections(side: &Side) -> Outcome {
    let (own, peers) = own_and_peers(side, |active| [198, 19, 7, 1 + u8::from(active)].into());
    let add = format!("link add link {} name vlan7 up type vlan id 7", netdev());
    between(side, &add, "link delete vlan7", || {
        ip(&format!("address add {own}/24 dev vlan7"))?;
        let (end, mut peer) = side.datagrams(&Setup::default())?;
        let receive = end.receive_datagram(8);
        let path = path(own, peers);
        side.sync();
        peer.ah = Ah::new(&end.pd, path)?;
        end.send_to(&peer, b"tagged");
        end.receives_from(&receive, peer.qp, b"tagged");
        end.memory.assert_holds(GRH - 4, &gid_of(own)[12..]);
        paired_with(side, &Setup::default(), |pairing| pairing.path = path)?.ping_pong();
        Ok(())
    })
}
