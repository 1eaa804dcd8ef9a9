// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device memory, and the clock of completion timestamps.

use crate::prelude::*;

tests! {
    both: [each_operation_reaches_it],
    alone: [
        all_of_it_is_given_out_zeroed,
        copies_keep_to_bounds_and_alignment,
        a_childs_mapping_keeps_only_its_own_pages,
        timestamps_follow_the_clock,
    ],
}

fn each_operation_reaches_it(side: &Side) -> Outcome {
    let (c, memory) = (
        side.connect(&Setup::default())?,
        DeviceMemory::new(8 * PAGE)?,
    );
    let (start, data) = (PAGE + 16, pattern(0, PAGE + 4));
    let region = memory.register(&c.pd, start..8 * PAGE, ALL_RIGHTS)?;
    assert_eq!(memory.refuse_destruction(), EBUSY);
    let holds = |offset: usize, data: &[u8]| {
        Ok::<_, Errno>(memory.read((start + offset) as u64, data.len())? == data)
    };
    let [near, far, word] = [0, 2 * PAGE, 4 * PAGE];
    let piece = |offset: usize, length| region.remote(offset as u64).sge(length);
    let receive = (!side.active).then(|| c.receive(&[piece(near, data.len())]));
    side.send_remote(region.remote(0));
    let remote = side.recv_remote();
    if let Some(receive) = receive {
        c.receives(&receive, data.len());
    } else {
        memory.write(start as u64, &data)?;
        c.run(Op::Send, &[piece(near, data.len())]);
        c.run(Op::Write(remote.at(far)), &[piece(near, data.len())]);
        c.run(Op::Read(remote.at(far)), &[piece(far, data.len())]);
        c.run(Op::FetchAdd(remote.at(word), 7), &[piece(word, 8)]);
        c.run(Op::FetchAdd(remote.at(word), 0), &[piece(word, 8)]);
    }
    side.sync();
    assert!(holds(near, &data)? && holds(far, &data)? && holds(word, &7u64.to_ne_bytes())?);
    assert_eq!(memory.read(0, start)?, vec![0; start]);
    Ok(())
}

fn all_of_it_is_given_out_zeroed() -> Outcome {
    let most = Device::get().extended_limits()?.max_dm_size as usize;
    assert_eq!(DeviceMemory::new(most + 1).err(), Some(ENOMEM));
    assert_eq!(DeviceMemory::new(0).err(), Some(EINVAL));
    DeviceMemory::new(most)?.write(0, &vec![1; most])?;
    let pages: Vec<_> = std::iter::from_fn(|| DeviceMemory::new(PAGE).ok())
        .take(most)
        .collect();
    assert_eq!(pages.len(), most / PAGE);
    for page in &pages {
        assert_eq!(page.read(0, PAGE)?, [0; PAGE]);
    }
    Ok(())
}

fn copies_keep_to_bounds_and_alignment() -> Outcome {
    let memory = DeviceMemory::new(100)?;
    for (offset, length, errno) in [
        (2, 4, EINVAL),
        (4, 2, EINVAL),
        (96, 8, EFAULT),
        (u64::MAX - 3, 8, EFAULT),
    ] {
        assert_eq!(memory.write(offset, &vec![1; length]), Err(errno));
        assert_eq!(memory.read(offset, length), Err(errno));
    }
    assert_eq!(memory.read(0, 100)?, [0; 100]);
    assert_eq!(memory.register(&Pd::new()?, 4..104, 0).err(), Some(EINVAL));
    Ok(())
}

/// The second piece gets the handle of the first, whose pages the child still has.
fn a_childs_mapping_keeps_only_its_own_pages() -> Outcome {
    let half = Device::get().extended_limits()?.max_dm_size as usize / 2;
    let (first, (near, far)) = (DeviceMemory::new(half)?, Channel::pair()?);
    let child = Child::spawn(|| {
        far.sync();
        Ok(first.write(0, &[1; 4])?)
    })?;
    drop(first);
    let second = DeviceMemory::new(half)?;
    assert_eq!(DeviceMemory::new(1).err(), Some(ENOMEM));
    near.sync();
    assert!(child.wait().success());
    assert_eq!(second.read(0, 4)?, [0; 4]);
    DeviceMemory::new(half)?;
    Ok(())
}

fn timestamps_follow_the_clock() -> Outcome {
    let end = Endpoint::looped(&Setup::with(|s| s.extended = true))?;
    let before = Device::get().clock()?;
    end.run(Op::Write(end.memory.remote(0)), &[]);
    let (stamp, after) = (end.send_cq.timestamp(), Device::get().clock()?);
    assert!(before < stamp && stamp < after, "{before} {stamp} {after}");
    Ok(())
}
