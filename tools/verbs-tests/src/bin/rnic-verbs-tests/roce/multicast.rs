// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast groups.

use super::of_kind;
use crate::prelude::*;

tests! {
    both: [each_member_gets_one_copy_until_it_leaves],
    alone: [
        only_ud_qps_join_and_only_groups,
        advertised_groups_and_members_are_granted,
    ],
}

/// The active side has the sender and another member, and the passive side one.
fn each_member_gets_one_copy_until_it_leaves(side: &Side) -> Outcome {
    for ipv6 in [false, true] {
        let (joined, other) = (group(ipv6, 1), group(ipv6, 2));
        let new = |_| Endpoint::for_datagrams(&Setup::with(|s| s.ipv6 = ipv6));
        let ends = (0..if side.active { 2 } else { 1 }).map(new);
        let ends = ends.collect::<Outcome<Vec<_>>>()?;
        let ours = ends[0].qp.number;
        let [theirs] = side.swap([ours.into()]);
        let sender = if side.active { ours } else { theirs as u32 };
        let mut receives = Vec::new();
        for end in &ends {
            // Attaching twice is attaching once.
            end.qp.attach(joined)?;
            end.qp.attach(joined)?;
            receives.push(end.receive_many(4, &[end.memory.sge(0, GRH + 8)]));
        }
        let to = ends[0].destination(joined, MULTICAST_QP)?;
        let to_nobody = ends[0].destination(other, MULTICAST_QP)?;

        // After each round, one member leaves: here, then there, and then the sender.
        let mut members = ends.len();
        for (round, leaves) in [side.active, !side.active, side.active]
            .into_iter()
            .enumerate()
        {
            let data = pattern(round, 8);
            side.sync();
            if side.active {
                ends[0].send_to(&to_nobody, b"nobody");
                ends[0].send_to(&to, &data);
            }
            for (end, receives) in ends.iter().zip(&receives).take(members) {
                end.receives_from(&receives[round], sender, &data);
                let address = if ipv6 { &joined[..] } else { &joined[12..] };
                end.memory.assert_holds(GRH - address.len(), address);
            }
            side.sync();
            sleep(QUIET_TIME);
            ends.iter().for_each(Endpoint::assert_no_completion);
            if leaves {
                members -= 1;
                ends[members].qp.detach(joined)?;
            }
        }
    }
    Ok(())
}

fn only_ud_qps_join_and_only_groups() -> Outcome {
    let group = group(true, 1);
    for kind in [IBV_QPT_RC, IBV_QPT_UC] {
        assert_eq!(
            Endpoint::looped(&of_kind(kind))?.qp.attach(group),
            Err(EINVAL)
        );
    }
    let end = Endpoint::for_datagrams(&Setup::default())?;
    for ipv6 in [false, true] {
        assert_eq!(end.qp.attach(Device::get().gid(ipv6)?), Err(EINVAL));
    }
    assert_eq!(end.qp.detach(group), Err(EINVAL));
    end.qp.attach(group)?;
    assert_eq!(end.qp.refuse_destruction(), EBUSY);
    Ok(end.qp.detach(group)?)
}

fn advertised_groups_and_members_are_granted() -> Outcome {
    let limits = Device::get().limits()?;
    let (groups, members) = (limits.max_mcast_grp as u16, limits.max_mcast_qp_attach);
    let cq = Cq::new(members as u32)?;
    let setup = Setup::with(|s| (s.send_cq, s.recv_cq) = (Some(cq.clone()), Some(cq.clone())));
    let ends = (0..members).map(|_| Endpoint::for_datagrams(&setup));
    let ends = ends.collect::<Outcome<Vec<_>>>()?;
    let extra = Endpoint::for_datagrams(&Setup::default())?;

    let full = group(true, 0);
    for end in &ends {
        end.qp.attach(full)?;
        end.receive_datagram(0);
    }
    assert_eq!(extra.qp.attach(full), Err(ENOMEM));
    for number in 1..groups {
        extra.qp.attach(group(true, number))?;
    }
    assert_eq!(extra.qp.attach(group(true, groups)), Err(ENOMEM));

    extra.send_to(&extra.destination(full, MULTICAST_QP)?, &[]);
    let mut reached = Vec::from_iter(ends.iter().map(|_| cq.wait().qp));
    reached.sort_unstable();
    reached.dedup();
    assert_eq!(reached.len(), ends.len());

    // A group whose last member has left makes room for another.
    for end in &ends {
        end.qp.detach(full)?;
    }
    extra.qp.attach(group(true, groups))?;
    Ok((1..=groups).try_for_each(|number| extra.qp.detach(group(true, number)))?)
}
