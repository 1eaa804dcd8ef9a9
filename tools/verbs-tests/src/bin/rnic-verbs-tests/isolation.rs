// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An unprivileged process can hurt only itself.

use crate::{
    faults,
    mappings::{poke, shared_pages},
    prelude::*,
    srq::Shared,
};
use fastrand::Rng;
use std::fs;

tests! {
    both: [
        scribbling_over_rings_and_doorbell_harms_no_other_process,
        window_of_another_process_cannot_be_invalidated,
    ],
    alone: [locked_memory_limit_holds],
    iwarp: [qp_of_another_process_cannot_be_connected],
}

/// Overwrites WQEs and indices, then rings the doorbell for the first dozen queues of each kind.
fn scribble(pages: &[usize], doorbell: usize, random: &mut Rng) {
    for _ in 0..random.usize(1..200) {
        let offset = match random.u8(..8) {
            0 => 64 * random.usize(..4),
            1 => 4 * random.usize(..PAGE / 4),
            _ => 256 + 4 * random.usize(..256),
        };
        let value = random.u32(..) >> random.u32(..32);
        poke(pages[random.usize(..pages.len())], offset, value.to_be());
    }
    for hint in (0..3).flat_map(|kind| (0..12).map(move |handle: u32| (kind << 24) | handle)) {
        poke(doorbell, 0, hint.to_be());
    }
    poke(doorbell, 0, random.u32(..));
    poke(doorbell, 4 * random.usize(..PAGE / 4), random.u32(..));
}

fn corrupt_own_rings(seed: u64) -> Outcome {
    let mut random = Rng::with_seed(seed);
    Pd::new()?;
    let (hints, doorbell) = shared_pages()?;
    assert!(!hints.is_empty());
    for round in 0..12 {
        let shared = Shared::new(8)?;
        let end = Endpoint::looped(&if round % 2 == 0 {
            shared.setup()
        } else {
            Setup::default()
        })?;
        // The first request holds the others back in their ring, until it gets a receive.
        let (at, piece) = (end.memory.remote(PAGE), [end.memory.sge(0, 8)]);
        let ops = [Op::Send, Op::Write(at), Op::Read(at), Op::FetchAdd(at, 1)];
        end.start_many(32, |i| Request::new(ops[i % 4].clone(), &piece));
        // The context's own ring comes last, as no post is noticed once it is corrupt.
        let (mut pages, _) = shared_pages()?;
        pages.retain(|page| round >= 10 || !hints.contains(page));
        let pages = Vec::from_iter(pages);
        scribble(&pages, doorbell, &mut random);
        match round % 2 {
            0 => drop(shared.post(0..8)?),
            _ => drop(end.receive_many(8, &piece)),
        }
        scribble(&pages, doorbell, &mut random);
    }
    Ok(())
}

fn scribbling_over_rings_and_doorbell_harms_no_other_process(side: &Side) -> Outcome {
    let (other, channel) = spawn_unprivileged(8 * MIB, |parent| {
        parent.sync();
        corrupt_own_rings(side.active.into())?;
        parent.send([]);
        Ok(())
    })?;
    let c = side.connect(&Setup::default())?;
    channel.sync();
    loop {
        let done = u64::from(channel.has_message());
        c.ping_pong();
        faults::granted(side, &c, c.memory.remote(1), &c.memory, 1, 3 * PAGE);
        if side.swap([done]) == [1] && done == 1 {
            break;
        }
        sleep(QUIET_TIME);
    }
    assert!(other.wait().success());
    assert_eq!(Device::get().event(Duration::ZERO), None);
    Ok(())
}

/// rdma_cm passes on any QP number that it is given.
fn qp_of_another_process_cannot_be_connected(side: &Side) -> Outcome {
    let (other, channel) = spawn_unprivileged(8 * MIB, |parent| {
        let [number] = parent.recv();
        if side.active {
            let [port] = side.recv();
            let address = (side.passive_address(false)?, port as u16).into();
            assert_eq!(
                Id::towards(address)?.connect_number(number as u32),
                Err(EINVAL)
            );
            let id = Id::towards(address)?;
            let _own = Endpoint::new(&Setup::default(), Some(&id))?;
            id.connect(&ConnParam::default())?;
            id.expect(RDMA_CM_EVENT_REJECTED);
        } else {
            let listener = side.listen(side.passive_address(false)?)?;
            let id = listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
            assert_eq!(id.accept_number(number as u32), Err(EINVAL));
        }
        Ok(())
    })?;
    let victim = Endpoint::new(&Setup::default(), None)?;
    victim.qp.initialise()?;
    victim.receive(&[]);
    channel.send([victim.qp.number.into()]);
    assert!(other.wait().success());
    assert_eq!(victim.qp.state(), IBV_QPS_INIT);
    victim.assert_no_completion();
    Ok(())
}

fn window_of_another_process_cannot_be_invalidated(side: &Side) -> Outcome {
    let (other, channel) = spawn_unprivileged(8 * MIB, |parent| {
        let name = parent.recv_remote();
        let end = Endpoint::looped(&Setup::default())?;
        end.ends_with(
            &end.start(Op::Invalidate(name.key), &[]),
            IBV_WC_LOC_PROT_ERR,
        );
        let end = Endpoint::looped(&Setup::default())?;
        end.receive(&[]);
        end.start(Op::SendInv(name.key), &[]);
        assert_ne!(end.recv_cq.wait().status, IBV_WC_SUCCESS);
        Ok(())
    })?;
    let c = side.connect(&Setup::default())?;
    let (_window, name) =
        c.open_window(0..100, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)?;
    channel.send_remote(name);
    assert!(other.wait().success());
    faults::granted(side, &c, name, &c.memory, 0, 100);
    Ok(())
}

fn pinned() -> Outcome<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    Ok(status
        .lines()
        .filter(|line| line.starts_with("VmPin"))
        .collect())
}

fn locked_memory_limit_holds() -> Outcome {
    become_unprivileged(MIB);
    let (pd, cq, buffer) = (Pd::new()?, Cq::new(1)?, Buffer::new(2 * MIB)?);
    let srq = Srq::new(&pd, 1, 8)?;
    let before = pinned()?;
    let register = |length| Region::new(&pd, &buffer, 0..length, ALL_RIGHTS);
    assert_eq!(register(MIB + 1).err(), Some(ENOMEM));
    // Rings count too.
    assert_eq!(Cq::new(16384).err(), Some(ENOMEM));
    assert_eq!(cq.resize(16384), Err(ENOMEM));
    assert_eq!(Srq::new(&pd, 4096, 8).err(), Some(ENOMEM));
    assert_eq!(srq.resize(4096), Err(ENOMEM));
    let mut large = QpSetup::small(&pd, &cq);
    large.capacity.max_send_wr = 16384;
    assert_eq!(Qp::new(large).err(), Some(ENOMEM));
    // What is given back can be had again.
    for _ in 0..3 {
        let mut region = register(3 * MIB / 4)?;
        assert_ne!(pinned()?, before);
        assert_eq!(register(3 * MIB / 4).err(), Some(ENOMEM));
        assert_eq!(region.reregister(None, Some(0..2 * MIB), None), Err(ENOMEM));
    }
    assert_eq!(pinned()?, before);
    Ok(())
}
