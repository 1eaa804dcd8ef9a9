// SPDX-License-Identifier: GPL-2.0 OR MIT

//! For a guest with memory to spare.

use crate::prelude::*;

tests! {
    both: [every_byte_of_two_gib],
    alone: [],
}

fn every_byte_of_two_gib(side: &Side) -> Outcome {
    const PIECES: usize = 2048;
    let c = side.connect(&Setup::with(|s| s.bytes = MIB))?;
    // Each piece starts elsewhere in the pattern, so one in the wrong place shows.
    let data = pattern(0, MIB + PIECES);
    let pieces = data.windows(MIB).take(PIECES).zip((0..).step_by(MIB));
    if side.active {
        let name = side.recv_remote();
        for (piece, offset) in pieces.clone() {
            c.run(Op::Write(name.at(offset)), &[c.memory.put(0, piece)]);
            side.sync();
        }
        for (piece, offset) in pieces {
            c.run(Op::Read(name.at(offset)), &[c.memory.sge(0, MIB)]);
            c.memory.assert_holds(0, piece);
            side.sync();
        }
    } else {
        let buffer = Buffer::new(PIECES * MIB)?;
        let region = Region::new(&c.pd, &buffer, 0..buffer.size(), ALL_RIGHTS)?;
        side.send_remote(region.remote(0));
        (0..PIECES).for_each(|_| side.sync());
        for (piece, offset) in pieces {
            buffer.assert_holds(offset, piece);
            side.sync();
        }
    }
    Ok(())
}
