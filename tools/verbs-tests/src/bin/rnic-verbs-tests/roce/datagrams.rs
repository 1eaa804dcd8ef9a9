// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UD QPs and address handles.

use super::dropped;
use crate::{events::assert_no_event, prelude::*};
use std::{net::IpAddr, slice};

tests! {
    both: [
        network_header_comes_first_and_leads_back,
        each_completion_names_its_sender,
        header_and_data_may_be_scattered,
        datagram_that_does_not_fit_is_dropped,
        solicited_datagram_notifies,
    ],
    alone: [
        destination_may_follow_the_data,
        datagram_without_a_destination_is_refused,
        handle_may_be_destroyed_once_the_send_is_posted,
        bad_handles_are_refused,
    ],
}

const CLASS: u8 = 0xa8;
const FLOW: u32 = 0xb_cdef;
const UDP: u8 = 17;

/// Checks all 40 bytes in front of a datagram whose payload is a multiple of 4 bytes.
#[track_caller]
fn check_header(header: [u8; GRH], from: IpAddr, to: IpAddr, payload: u16) {
    // UDP, BTH, DETH and ICRC.
    let length = 8 + 12 + 8 + payload + 4;
    // ib_core takes the hop limit from the route.
    const HOPS: u8 = 64;
    let expected = match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let words = header[20..]
                .chunks(2)
                .map(|w| u32::from(u16::from_be_bytes([w[0], w[1]])));
            assert_eq!(words.sum::<u32>() % 0xffff, 0, "the checksum");
            let (id, checksum) = (&header[24..26], &header[30..32]);
            let start = [
                &[0; 20][..],
                &[0x45, CLASS],
                &(20 + length).to_be_bytes(),
                id,
            ];
            let rest = [
                &[0x40, 0, HOPS, UDP][..],
                checksum,
                &from.octets(),
                &to.octets(),
            ];
            [start.concat(), rest.concat()].concat()
        }
        _ => {
            let first = ((6 << 28) | (u32::from(CLASS) << 20) | FLOW).to_be_bytes();
            let length = length.to_be_bytes();
            [
                &first[..],
                &length,
                &[UDP, HOPS],
                &gid_of(from),
                &gid_of(to),
            ]
            .concat()
        }
    };
    assert_eq!(header[..], expected);
}

fn network_header_comes_first_and_leads_back(side: &Side) -> Outcome {
    let data = pattern(0, 100);
    for ipv6 in [false, true] {
        for setup in Setup::with(|s| s.ipv6 = ipv6).both_interfaces() {
            let (end, mut peer) = side.datagrams(&setup)?;
            let (from, to) = (side.active_address(ipv6)?, side.passive_address(ipv6)?);
            let receive = end.receive_datagram(200);
            side.sync();
            if side.active {
                let mut path = path_to(gid_of(to));
                // UCX sets all 32 bits of the flow label.
                (path.grh.traffic_class, path.grh.flow_label) = (CLASS, FLOW | 0xfff0_0000);
                peer.ah = Ah::new(&end.pd, path)?;
                end.send_to(&peer, &data);
                end.receives_from(&receive, peer.qp, b"reply");
            } else {
                let wc = end.receives_from(&receive, peer.qp, &data);
                assert_eq!(wc.byte_len, 140);
                let header = end.memory.read(0);
                check_header(header, from, to, 100);
                end.memory.assert_holds_only(&[(0, &header), (GRH, &data)]);
                peer.ah = Ah::for_reply(&end.pd, &end.memory)?;
                end.send_to(&peer, b"reply");
            }
            side.sync();
        }
    }
    Ok(())
}

fn each_completion_names_its_sender(side: &Side) -> Outcome {
    let pd = Pd::new()?;
    for srq in [None, Some(Srq::new(&pd, 4, 1)?)] {
        let setup = Setup::with(|s| (s.pd, s.srq) = (Some(pd.clone()), srq.clone()));
        for setup in setup.both_interfaces() {
            let (end, peer) = side.datagrams(&setup)?;
            let (second, second_peer) = side.datagrams(&setup)?;
            for (sender, from, op, size, flags) in [
                (&end, peer.qp, Op::Send, 13, 0),
                (&second, second_peer.qp, Op::SendImm(IMMEDIATE), 0, 0),
                (&second, second_peer.qp, Op::Send, 64, IBV_SEND_INLINE),
                (&end, peer.qp, Op::SendImm(IMMEDIATE), 1001, 0),
            ] {
                let data = pattern(size, size);
                if side.active {
                    side.sync();
                    let request = Request::new(op, &[sender.memory.put(0, &data)]);
                    sender.completes(&sender.post(request.with(flags).to(&peer)));
                    continue;
                }
                let receive = Receive::new(&[end.memory.sge(0, GRH + size)]);
                match &srq {
                    Some(srq) => srq.post(slice::from_ref(&receive))?,
                    None => end.qp.post_receives(slice::from_ref(&receive))?,
                }
                side.sync();
                assert_eq!(
                    end.recv_cq.wait(),
                    end.datagram_wc(&receive, from, &op, size)
                );
                end.memory.assert_holds(GRH, &data);
            }
        }
    }
    Ok(())
}

fn header_and_data_may_be_scattered(side: &Side) -> Outcome {
    let (end, peer) = side.datagrams(&Setup::with(|s| s.ipv6 = true))?;
    let data = pattern(0, 300);
    // The last 16 bytes of the header are this side's address.
    let receive =
        end.receive(&[(900, 24), (0, 116), (500, 200)].map(|(at, n)| end.memory.sge(at, n)));
    side.sync();
    let list = [
        end.memory.put(2000, &data[..1]),
        end.memory.put(PAGE - 9, &data[1..]),
    ];
    end.completes(&end.post(Request::new(Op::Send, &list).to(&peer)));
    assert_eq!(
        end.recv_cq.wait(),
        end.datagram_wc(&receive, peer.qp, &Op::Send, 300)
    );
    end.memory.assert_holds(0, &Device::get().gid(true)?);
    end.memory.assert_holds(16, &data[..100]);
    end.memory.assert_holds(500, &data[100..]);
    Ok(())
}

/// The sender succeeds all the same, and the receive stays for the next datagram.
fn datagram_that_does_not_fit_is_dropped(side: &Side) -> Outcome {
    let (end, peer) = side.datagrams(&Setup::default())?;
    let (qkey, qp) = (QKEY + 1, 0xff_fffe);
    dropped(side, || end.send_to(&peer, b"early"));
    let receive = end.receive_datagram(5);
    dropped(side, || end.send_to(&peer, b"longer"));
    dropped(side, || {
        end.send_to(
            &Destination {
                qkey,
                ..peer.clone()
            },
            b"Q_Key",
        )
    });
    dropped(side, || {
        end.send_to(&Destination { qp, ..peer.clone() }, b"QP")
    });
    if side.active {
        side.sync();
        end.send_to(&peer, b"right");
    } else {
        end.memory.assert_untouched();
        side.sync();
        end.receives_from(&receive, peer.qp, b"right");
    }
    assert_eq!(end.qp.state(), IBV_QPS_RTS);
    assert_no_event();
    Ok(())
}

fn solicited_datagram_notifies(side: &Side) -> Outcome {
    let (end, peer) = side.datagrams(&Setup::default())?;
    end.recv_cq.arm_solicited()?;
    for (flags, timeout) in [(0, QUIET_TIME), (IBV_SEND_SOLICITED, TIMEOUT)] {
        let receive = end.receive_datagram(0);
        side.sync();
        end.completes(&end.post(Request::new(Op::Send, &[]).with(flags).to(&peer)));
        end.receives_from(&receive, peer.qp, &[]);
        assert_eq!(end.recv_cq.notified(timeout), flags != 0);
    }
    Ok(())
}

/// A UD QP, and the way to itself.
fn looped(extended: bool) -> Outcome<(Endpoint, Destination)> {
    let end = Endpoint::for_datagrams(&Setup::with(|s| s.extended = extended))?;
    let itself = end.destination(Device::get().gid(false)?, end.qp.number)?;
    Ok((end, itself))
}

fn destination_may_follow_the_data() -> Outcome {
    let ((end, itself), (other, elsewhere)) = (looped(true)?, looped(false)?);
    for flags in [0, IBV_SEND_INLINE] {
        let receives = [&other, &end].map(|end| end.receive_datagram(8));
        let send = |at, data| Request::new(Op::Send, &[end.memory.put(at, data)]).with(flags);
        let requests = [
            send(PAGE, b"first").to(&elsewhere),
            send(2 * PAGE, b"later"),
        ];
        end.qp.batch(&requests).to(&itself).complete()?;
        end.all_complete(&requests);
        other.receives_from(&receives[0], end.qp.number, b"first");
        end.receives_from(&receives[1], end.qp.number, b"later");
    }
    Ok(())
}

fn datagram_without_a_destination_is_refused() -> Outcome {
    let bare = || Request::new(Op::Send, &[]);
    let (end, itself) = looped(false)?;
    let requests = [bare().to(&itself), bare()];
    assert_eq!(end.qp.post(&requests), PostError::at(1, EINVAL));
    end.completes(&requests[0]);

    let (end, itself) = looped(true)?;
    for requests in [[bare().to(&itself), bare()], [bare(), bare().to(&itself)]] {
        assert_eq!(end.qp.batch(&requests).complete(), Err(EINVAL));
    }
    assert_eq!(end.qp.batch(&[]).to(&itself).complete(), Err(EINVAL));
    // The next completion is this one's.
    end.send_to(&itself, b"sent");

    let connected = Endpoint::looped(&Setup::with(|s| s.extended = true))?;
    assert_eq!(
        connected.qp.batch(&[bare().to(&itself)]).complete(),
        Err(EINVAL)
    );
    Ok(())
}

fn handle_may_be_destroyed_once_the_send_is_posted() -> Outcome {
    let (end, itself) = looped(false)?;
    let receive = end.receive_datagram(8);
    end.qp.move_to(IBV_QPS_SQD)?;
    end.post(Request::new(Op::Send, &[end.memory.put(PAGE, b"held")]).to(&itself));
    drop(itself);
    sleep(QUIET_TIME);
    end.assert_no_completion();
    end.qp.move_to(IBV_QPS_RTS)?;
    end.receives_from(&receive, end.qp.number, b"held");
    Ok(())
}

fn bad_handles_are_refused() -> Outcome {
    let pd = Pd::new()?;
    let good = path_to(Device::get().gid(false)?);
    let spoilers: [fn(&mut ibv_ah_attr); 4] = [
        |path| path.is_global = 0,
        |path| path.port_num = 2,
        |path| path.grh.sgid_index = u8::MAX,
        // The first GID is an IPv6 address.
        |path| path.grh.sgid_index = 0,
    ];
    for (i, spoil) in spoilers.into_iter().enumerate() {
        let mut path = good;
        spoil(&mut path);
        assert!(Ah::new(&pd, path).is_err(), "case {i}");
    }
    Ah::new(&pd, good)?;
    Ok(())
}
