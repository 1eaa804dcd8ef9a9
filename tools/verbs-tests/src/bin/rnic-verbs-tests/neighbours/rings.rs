// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Neighbours that write to their doorbells and hint rings themselves.

use super::Period;
use crate::{
    mappings::{mappings, peek, poke, shared_pages},
    prelude::*,
};

// A hint ring, as Documentation/interface.rst lays it out.
const PRODUCER: usize = 0;
const CONSUMER: usize = 64;
const FIRST_SLOT: usize = 256;
const SLOTS: u32 = 1024;

fn hint_for(qp: &Qp) -> u32 {
    (1 << 24) | qp.number
}

/// The neighbour's own QP is kept busy, so that the adapter has work to do at each write.
pub fn doorbell_is_written_in_a_loop() -> Outcome {
    const BYTES: usize = 16 * MIB;
    let end = Endpoint::looped(&Setup::with(|s| s.bytes = 2 * BYTES))?;
    let (_, doorbell) = shared_pages()?;
    let write = |_| {
        Request::new(
            Op::Write(end.memory.remote(BYTES)),
            &[end.memory.sge(0, BYTES)],
        )
    };
    end.start_many(64, write);
    Period::start().repeat(|| {
        for _ in 0..256 {
            poke(doorbell, 0, hint_for(&end.qp).to_le());
        }
        for wc in end.send_cq.poll(64) {
            assert_eq!(wc.status, IBV_WC_SUCCESS);
            end.start_many(1, write);
        }
        Ok(())
    })
}

/// In 200 contexts, the producer index is always a whole ring ahead of the adapter.
pub fn hint_rings_are_kept_full() -> Outcome {
    let end = Endpoint::looped(&Setup::default())?;
    let mut contexts = Vec::new();
    let (before, _) = mappings()?;
    for _ in 0..200 {
        contexts.push(Device::get().open_again()?);
    }
    let (rings, doorbells) = mappings()?;
    // A hint ring takes two pages. The kernel may have merged neighbouring mappings.
    let rings = rings.into_iter().flat_map(|mapping| {
        let is_new = |page: &usize| !before.iter().any(|old| old.contains(page));
        let pages = Vec::from_iter(mapping.step_by(PAGE).filter(is_new));
        Vec::from_iter(pages.chunks_exact(2).map(|ring| ring[0]))
    });
    let rings = Vec::from_iter(rings);
    assert_eq!(rings.len(), contexts.len());
    for &ring in &rings {
        for offset in (FIRST_SLOT..PAGE).step_by(4) {
            poke(ring, offset, hint_for(&end.qp).to_be());
        }
    }
    let consumed = |ring| u32::from_be(peek(ring, CONSUMER));
    Period::start().repeat(|| {
        for &ring in &rings {
            poke(ring, PRODUCER, consumed(ring).wrapping_add(SLOTS).to_be());
        }
        for &doorbell in &doorbells {
            poke(doorbell, 0, hint_for(&end.qp).to_le());
        }
        Ok(())
    })?;
    until("the adapter to read every ring", || {
        rings.iter().all(|&ring| consumed(ring) != 0).then_some(())
    });
    Ok(())
}
