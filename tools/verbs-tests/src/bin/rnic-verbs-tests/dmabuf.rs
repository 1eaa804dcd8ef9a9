// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Regions of a dma-buf, which udmabuf exports.

use crate::prelude::*;
use std::{fs::File, os::fd::AsFd};

tests! {
    both: [data_reaches_the_exporters_memory],
    alone: [what_does_not_fit_is_refused],
}

const ORIGIN: u64 = 0x1234_5000_0000;
const RIGHTS: u32 = ALL_RIGHTS & !IBV_ACCESS_MW_BIND;

/// The region outlives the descriptor, and covers only a part of the buffer.
fn data_reaches_the_exporters_memory(side: &Side) -> Outcome {
    let (c, file) = (side.connect(&Setup::default())?, MemoryFile::new(MIB)?);
    let (view, start) = (Buffer::of(&file, MIB)?, 3 * PAGE + 24);
    let region = Region::of_dmabuf(
        &c.pd,
        (file.export()?.as_fd(), &view),
        ORIGIN,
        start..MIB - 1,
        RIGHTS,
    )?;
    let (data, far) = (pattern(0, MIB / 4 + 3), MIB / 2);
    side.send_remote(region.remote(0));
    let remote = side.recv_remote();
    if side.active {
        c.run(Op::Write(remote.at(far)), &[region.put(start, &data)]);
        c.run(Op::Read(remote.at(far)), &[region.sge(far, data.len())]);
        view.assert_holds_only(&[(start, &data), (far, &data)]);
        let beyond = c.start(Op::Read(remote.at(start - 1)), &[c.memory.sge(0, 2)]);
        c.peer_refuses(&beyond, IBV_WC_REM_ACCESS_ERR);
        side.sync();
    } else {
        side.sync();
        view.assert_holds_only(&[(far, &data)]);
    }
    Ok(())
}

fn what_does_not_fit_is_refused() -> Outcome {
    let (pd, file) = (Pd::new()?, MemoryFile::new(2 * PAGE)?);
    let (view, dmabuf, other) = (
        Buffer::of(&file, 2 * PAGE)?,
        file.export()?,
        File::open("/dev/null")?,
    );
    let refusal =
        |fd, origin, part| Region::of_dmabuf(&pd, (fd, &view), origin, part, RIGHTS).err();
    assert_eq!(refusal(dmabuf.as_fd(), ORIGIN, 0..2 * PAGE), None);
    assert_eq!(
        refusal(dmabuf.as_fd(), ORIGIN, 1..2 * PAGE + 1),
        Some(EINVAL)
    );
    assert_eq!(refusal(dmabuf.as_fd(), ORIGIN, 0..0), Some(EINVAL));
    assert_eq!(refusal(dmabuf.as_fd(), ORIGIN + 1, 0..PAGE), Some(EINVAL));
    assert_eq!(refusal(other.as_fd(), ORIGIN, 0..PAGE), Some(EINVAL));
    Ok(())
}
