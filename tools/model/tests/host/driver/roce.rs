// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What only a RoCE adapter has: GIDs, paths, QP attributes and groups.

use super::*;
use std::net::IpAddr;

/// The addresses of the adapters on the first ports. IPv6 has entry 0 of a GID table, IPv4 entry 1.
pub const IPV6: [&str; 3] = ["2001:db8::1", "2001:db8::2", "2001:db8::3"];
pub const IPV4: [&str; 3] = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
pub const GROUPS: [&str; 2] = ["ff0e::1:2", "239.129.2.3"];

/// What QPs start with, unless a test chooses otherwise.
pub const PSN: u32 = 0x12_3400;
pub const MTU: u32 = 1024;
pub const QKEY: u32 = 0x1111_2222;
pub const PEER_RIGHTS: QpFlags = QpFlags::RDMA_WRITE
    .union(QpFlags::RDMA_READ_RESPONSE)
    .union(QpFlags::ATOMIC);

/// That of the connection manager's messages.
pub const GSI_QKEY: u32 = 0x8001_0000;
pub const MULTICAST_QP: u32 = 0xff_ffff;

pub fn mac_of(node: usize) -> [u8; 6] {
    [2, 0, 0, 0, 0, node as u8 + 1]
}

pub fn gid(ip: &str) -> Gid {
    match ip.parse().unwrap() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// The way to an adapter or a group, from the GID of the same family.
pub fn path(to: &str) -> Path {
    let (ip, gid) = (to.parse::<IpAddr>().unwrap(), gid(to));
    let [.., a, b, c, d] = gid;
    let mac = match (ip.is_multicast(), ip.is_ipv4()) {
        (true, true) => [1, 0, 0x5e, b & 0x7f, c, d],
        (true, false) => [0x33, 0x33, a, b, c, d],
        _ => mac_of(usize::from(d) - 1),
    };
    Path {
        gid,
        mac,
        gid_index: ip.is_ipv4().into(),
        hop_limit: 64,
        ..Path::default()
    }
}

/// Ordinary attributes, for a QP whose peer is QP `peer` at `ip`.
pub fn attributes_for(ip: &str, peer: u32) -> QpAttributes {
    QpAttributes {
        state: QpState::RTS,
        flags: PEER_RIGHTS,
        qkey: QKEY.into(),
        path: path(ip),
        path_mtu: MTU.into(),
        dest_qp: peer.into(),
        rq_psn: PSN.into(),
        sq_psn: PSN.into(),
        ird: 4.into(),
        ord: 4.into(),
        timeout: 14,
        retry_count: 7,
        rnr_retry: 7,
        min_rnr_timer: 12,
    }
}

/// The attributes that verbs demand with each move on the way up.
pub fn required(service: QpType, state: QpState) -> AttributeMask {
    use AttributeMask as M;
    let (reliable, datagram) = (service.is_reliable(), service.is_datagram());
    M::STATE
        | match state {
            QpState::INIT if datagram => M::QKEY,
            QpState::INIT => M::FLAGS,
            QpState::RTR if !datagram => {
                let peer = M::PATH | M::PATH_MTU | M::DEST_QP | M::RQ_PSN;
                peer | (M::IRD | M::MIN_RNR_TIMER).when(reliable)
            }
            QpState::RTS => {
                M::SQ_PSN | (M::TIMEOUT | M::RETRY_COUNT | M::RNR_RETRY | M::ORD).when(reliable)
            }
            _ => M::NONE,
        }
}

/// A signalled datagram.
pub fn datagram(kind: WrType, path: Path, qp: u32, qkey: u32) -> SendRequest {
    let mut request = work(kind);
    request.set_destination(&Destination { path, qp, qkey });
    request
}

impl Packet {
    /// One that has only the addresses of these adapters or groups.
    pub fn between(from: &str, to: &str) -> Self {
        Self {
            from: from.parse().unwrap(),
            from_mac: path(from).mac,
            to: to.parse().unwrap(),
            to_mac: path(to).mac,
            ..Self::default()
        }
    }
}

impl Wire {
    /// An open adapter on the next port, with a PD and its two addresses.
    pub fn host(&self) -> Host {
        self.host_with(MODES)
    }

    pub fn host_with(&self, modes: RnicFlags) -> Host {
        let node = self.lock().ports.len();
        let mut host = self.attach();
        host.bring_up(modes);
        host.add_gid(0, IPV6[node]);
        host.add_gid(1, IPV4[node]);
        host
    }
}

impl Host {
    pub fn is_roce(&self) -> bool {
        self.features.contains(Features::ROCE)
    }

    pub fn adding_gid(&self, index: u32, ip: &str) -> GidAdd {
        let Path { gid, mac, .. } = path(ip);
        let request = request!(self, GidAdd, index = index, gid = gid, mac = mac);
        with!(request, vlan = NO_VLAN)
    }

    pub fn add_gid(&mut self, index: u32, ip: &str) {
        self.call(self.adding_gid(index, ip)).unwrap();
    }

    pub fn qp_of(&mut self, service: QpType) -> Qp {
        let flags = if service == QpType::GSI { KERNEL } else { USER };
        self.qp_with(|qp| with!(qp, qp_type = service, flags = flags))
    }

    pub fn changing(&self, qp: Qp, mask: AttributeMask, to: QpAttributes) -> QpSetAttributes {
        let request = request!(self, QpSetAttributes, qp_handle = qp.handle);
        with!(request, mask = mask, attributes = to)
    }

    pub fn change(&mut self, qp: Qp, mask: AttributeMask, to: QpAttributes) -> Result<(), Status> {
        self.call(self.changing(qp, mask, to)).map(drop)
    }

    pub fn attributes(&mut self, qp: Qp) -> QpGetAttributesReply {
        verb!(self, QpGetAttributes, qp_handle = qp.handle).unwrap()
    }

    /// Takes a new QP up to the state in `attributes`, a move at a time.
    #[track_caller]
    pub fn activate(&mut self, qp: Qp, attributes: QpAttributes) {
        let service = self.rings_of(qp).created.qp_type;
        for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
            let step = with!(attributes, state = state);
            self.change(qp, required(service, state), step).unwrap();
            if state == attributes.state {
                break;
            }
        }
    }

    /// A UD or GSI QP in RTS.
    pub fn datagram_qp(&mut self, service: QpType, qkey: u32) -> Qp {
        let qp = self.qp_of(service);
        self.activate(qp, with!(attributes_for(IP, 0), qkey = qkey));
        qp
    }

    pub fn join(&mut self, qp: Qp, group: &str) -> Result<(), Status> {
        verb!(self, McastAttach, qp_handle = qp.handle, group = gid(group)).map(drop)
    }

    pub fn leave(&mut self, qp: Qp, group: &str) -> Result<(), Status> {
        verb!(self, McastDetach, qp_handle = qp.handle, group = gid(group)).map(drop)
    }
}
