// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The limits that the device advertises for one object are all granted, and no more.

use crate::prelude::*;

tests! {
    both: [
        largest_qp_works_when_full,
        largest_cq_holds_all_its_entries,
        largest_srq_works_when_full,
        greatest_read_depth_is_granted,
    ],
    alone: [one_more_than_any_limit_is_refused],
}

/// The verbs have no attribute for this.
const MAX_INLINE: u32 = 448;

fn largest_capacity() -> Outcome<Capacity> {
    let limits = Device::get().limits()?;
    Ok(Capacity {
        max_send_wr: limits.max_qp_wr as u32,
        max_recv_wr: limits.max_qp_wr as u32,
        max_send_sge: limits.max_sge as u32,
        max_recv_sge: limits.max_sge as u32,
        max_inline_data: MAX_INLINE,
    })
}

/// `count` pieces that together are the first [`MAX_INLINE`] bytes of `memory`.
fn pieces(memory: &Region, count: u32) -> Vec<Sge> {
    let edge = |i| (MAX_INLINE * i / count) as usize;
    (0..count)
        .map(|i| memory.sge(edge(i), edge(i + 1) - edge(i)))
        .collect()
}

/// Both sides: the active one fills its send queue with messages, every other one inline, and the
/// passive one sees them take `receives`.
fn flood(side: &Side, c: &Connection, receives: &[Receive]) {
    let data = pattern(0, MAX_INLINE as usize);
    side.sync();
    if side.active {
        c.memory.write(0, &data);
        let list = pieces(&c.memory, c.qp.granted.max_send_sge);
        let send = |i| Request::new(Op::Send, &list).with([0, IBV_SEND_INLINE][i % 2]);
        c.all_complete(&c.start_many(receives.len(), send));
    } else {
        c.all_receive(receives, data.len());
        c.memory.assert_holds_only(&[(0, &data)]);
    }
}

fn largest_qp_works_when_full(side: &Side) -> Outcome {
    let capacity = largest_capacity()?;
    let c = side.connect(&Setup::with(|s| s.capacity = capacity))?;
    let list = pieces(&c.memory, capacity.max_recv_sge);
    flood(
        side,
        &c,
        &c.receive_many(capacity.max_recv_wr as usize, &list),
    );
    Ok(())
}

fn largest_srq_works_when_full(side: &Side) -> Outcome {
    let limits = Device::get().limits()?;
    let (depth, sges) = (limits.max_srq_wr as u32, limits.max_srq_sge as u32);
    let pd = Pd::new()?;
    let srq = Srq::new(&pd, depth, sges)?;
    let mut setup = Setup::with(|s| (s.pd, s.srq) = (Some(pd), Some(srq.clone()))).depth(depth);
    setup.capacity.max_inline_data = MAX_INLINE;
    let c = side.connect(&setup)?;
    let list = pieces(&c.memory, sges);
    let receives: Vec<_> = (0..depth).map(|_| Receive::new(&list)).collect();
    srq.post(&receives)?;
    flood(side, &c, &receives);
    Ok(())
}

fn largest_cq_holds_all_its_entries(side: &Side) -> Outcome {
    let limits = Device::get().limits()?;
    let (entries, depth) = (limits.max_cqe as usize, limits.max_qp_wr as usize);
    let mut setup = Setup::default();
    if side.active {
        setup.capacity.max_send_wr = depth as u32;
        setup.send_cq = Some(Cq::new(entries as u32)?);
    }
    let mut filled = Vec::new();
    for done in (0..entries).step_by(depth) {
        let c = side.connect(&setup)?;
        let count = depth.min(entries - done);
        let mut requests = Vec::new();
        if side.active {
            // The last is a message, whose arrival shows that the others are done.
            let op = |i| {
                if i + 1 < count {
                    Op::Write(c.remote)
                } else {
                    Op::Send
                }
            };
            requests = c.start_many(count, |i| Request::new(op(i), &[]));
        } else {
            c.receives(&c.receive(&[]), 0);
        }
        side.sync();
        filled.push((c, requests));
    }
    assert_eq!(Device::get().event(QUIET_TIME), None);
    for (c, requests) in &filled {
        c.all_complete(requests);
    }
    Ok(())
}

fn greatest_read_depth_is_granted(side: &Side) -> Outcome {
    let limits = Device::get().limits()?;
    assert_eq!(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom);
    let most = u8::try_from(limits.max_qp_rd_atom).expect("rdma_cm has 8 bits for it");
    let setup = Setup::with(|s| (s.ird, s.ord) = (most, most)).depth(2 * u32::from(most));
    let (paired, pairing) = side.exchange_qp_info(&setup)?;
    let read_depth = most + 1;
    assert_eq!(
        paired.qp.pair(Pairing {
            read_depth,
            ..pairing
        }),
        Err(EINVAL)
    );
    paired.qp.pair(Pairing {
        read_depth: most,
        ..pairing
    })?;
    for c in [paired, side.connect(&setup)?] {
        let read = |_| Request::new(Op::Read(c.remote), &[c.memory.sge(0, 4 * PAGE)]);
        c.all_complete(&c.start_many(2 * usize::from(most), read));
        let (attributes, _) = c.qp.query()?;
        assert_eq!(
            (attributes.max_rd_atomic, attributes.max_dest_rd_atomic),
            (most, most)
        );
    }
    Ok(())
}

fn one_more_than_any_limit_is_refused() -> Outcome {
    let limits = Device::get().limits()?;
    let cq = Cq::new(1)?;
    let fields: [fn(&mut Capacity) -> &mut u32; 5] = [
        |c| &mut c.max_send_wr,
        |c| &mut c.max_recv_wr,
        |c| &mut c.max_send_sge,
        |c| &mut c.max_recv_sge,
        |c| &mut c.max_inline_data,
    ];
    for field in fields {
        for value in [*field(&mut largest_capacity()?) + 1, u32::MAX] {
            let mut setup =
                Setup::with(|s| (s.send_cq, s.recv_cq) = (Some(cq.clone()), Some(cq.clone())));
            *field(&mut setup.capacity) = value;
            assert_eq!(Endpoint::new(&setup, None).err(), Some(EINVAL));
        }
    }
    for entries in [0, limits.max_cqe as u32 + 1, u32::MAX] {
        assert_eq!(Cq::new(entries).err(), Some(EINVAL));
        assert_eq!(cq.resize(entries as usize), Err(EINVAL));
    }
    let pd = Pd::new()?;
    assert_eq!(
        Srq::new(&pd, limits.max_srq_wr as u32 + 1, 1).err(),
        Some(EINVAL)
    );
    assert_eq!(
        Srq::new(&pd, 1, limits.max_srq_sge as u32 + 1).err(),
        Some(EINVAL)
    );
    Ok(())
}
