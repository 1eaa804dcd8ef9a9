// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Endpoints with a UD QP.

use super::{Endpoint, Outcome, Pairing, Setup, Side};
use crate::verbs::{sys::*, *};
use std::net::{Ipv4Addr, Ipv6Addr};

/// The Q_Key of every UD QP at first.
pub const QKEY: u32 = 0x1234_abcd;

/// One of many multicast groups.
pub fn group(ipv6: bool, number: u16) -> Gid {
    let [high, low] = number.to_be_bytes();
    gid_of(match ipv6 {
        true => Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 2, number).into(),
        false => Ipv4Addr::new(239, 1, high, low).into(),
    })
}

impl Side {
    /// A UD QP in RTS, and the way to the other side's.
    pub fn datagrams(&self, setup: &Setup) -> Outcome<(Endpoint, Destination)> {
        let end = Endpoint::for_datagrams(setup)?;
        let (gid, qp) = self.swap_names(&end.qp, setup.ipv6)?;
        let peer = end.destination(gid, qp)?;
        Ok((end, peer))
    }
}

impl Endpoint {
    /// An endpoint with a UD QP in RTS.
    pub fn for_datagrams(setup: &Setup) -> Outcome<Self> {
        let setup = Setup {
            kind: IBV_QPT_UD,
            ..setup.clone()
        };
        let end = Self::new(&setup, None)?;
        end.qp.pair(Pairing::default())?;
        Ok(end)
    }

    pub fn destination(&self, gid: Gid, qp: u32) -> Result<Destination> {
        let ah = Ah::new(&self.pd, path_to(gid))?;
        Ok(Destination { ah, qp, qkey: QKEY })
    }

    /// Sends a datagram from the last page of the endpoint's memory, and sees that succeed.
    #[track_caller]
    pub fn send_to(&self, to: &Destination, data: &[u8]) {
        let piece = self.memory.put(self.memory.size() - PAGE, data);
        self.completes(&self.post(Request::new(Op::Send, &[piece]).to(to)));
    }

    /// Posts a receive for `length` bytes behind the network header, at the start of the memory.
    #[track_caller]
    pub fn receive_datagram(&self, length: usize) -> Receive {
        self.receive(&[self.memory.sge(0, GRH + length)])
    }

    /// The completion that is right for `receive` if the QP `from` sends `op` with `length` bytes.
    pub fn datagram_wc(&self, receive: &Receive, from: u32, op: &Op, length: usize) -> Wc {
        Wc {
            sender: Some(Sender {
                qp: from,
                ipv6: self.ipv6,
            }),
            ..self.recv_wc_for(receive, op, GRH + length)
        }
    }

    /// Sees `data` from the QP `from` take a receive of [`receive_datagram`](Self::receive_datagram).
    #[track_caller]
    pub fn receives_from(&self, receive: &Receive, from: u32, data: &[u8]) -> Wc {
        let wc = self.recv_cq.wait();
        assert_eq!(wc, self.datagram_wc(receive, from, &Op::Send, data.len()));
        self.memory.assert_holds(GRH, data);
        wc
    }
}
