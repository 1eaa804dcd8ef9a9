// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ring geometry. It is part of the user ABI: provider and driver each work it out.

use crate::seeded;
use proptest::prelude::*;
use rnic_wr::{
    ring::Ring,
    shape::{self, completion_ring, QpShape, QueueShape},
    status::Status,
};

/// The depth, the slot size, the offset of the first slot and the end.
fn geometry(ring: Ring) -> (u32, usize, usize, usize) {
    (ring.depth(), ring.slot_size(), ring.slot(0), ring.end())
}

fn qp(depth: u32, sges: u32, inline: u32) -> QpShape {
    let send = QueueShape::send(depth, sges, inline).unwrap();
    QpShape::new(send, QueueShape::receive(depth, sges).unwrap())
}

#[test]
fn the_fixed_rings() {
    assert_eq!(geometry(shape::REQUESTS), (32, 1024, 1024, 33792));
    assert_eq!(geometry(shape::REPLIES), (32, 512, 512, 16896));
    assert_eq!(geometry(shape::EVENTS), (64, 512, 512, 33280));
    assert_eq!(geometry(shape::NOTIFICATIONS), (256, 8, 256, 2304));
    assert_eq!(geometry(shape::HINTS), (1024, 4, 256, 4352));
}

#[test]
fn rings_of_queues() {
    assert_eq!(completion_ring(100).map(geometry), Ok((128, 64, 256, 8448)));
    for (shape, send, receive) in [
        (qp(0, 0, 0), (1, 128, 256, 384), (1, 32, 768, 800)),
        (qp(3, 4, 64), (4, 128, 256, 768), (4, 128, 1024, 1536)),
        (qp(4, 1, 65), (4, 256, 256, 1280), (4, 32, 1536, 1664)),
        (qp(5, 8, 448), (8, 512, 512, 4608), (8, 256, 4864, 6912)),
    ] {
        assert_eq!(geometry(shape.send.ring), send);
        assert_eq!(geometry(shape.receive.ring), receive);
        assert_eq!(shape.bytes(), receive.3);
    }
}

#[test]
fn each_limit_is_granted_and_more_is_refused() {
    assert_eq!(qp(16384, 8, 448).send.ring.depth(), 16384);
    assert_eq!(
        completion_ring(262_144).map(|ring| ring.depth()),
        Ok(262_144)
    );
    for (depth, sges, inline) in [(16385, 9, 449), (u32::MAX, u32::MAX, u32::MAX)] {
        for (shape, refusal) in [
            (QueueShape::send(depth, 1, 0), Status::INVALID_SQ_DEPTH),
            (QueueShape::send(1, sges, 0), Status::INVALID_SEND_SGL_DEPTH),
            (QueueShape::send(1, 1, inline), Status::INVALID_BUFFER_SIZE),
            (QueueShape::receive(depth, 1), Status::INVALID_RQ_DEPTH),
            (QueueShape::receive(1, sges), Status::INVALID_RECV_SGL_DEPTH),
        ] {
            assert_eq!(shape, Err(refusal));
        }
    }
    for entries in [0, 262_145, u32::MAX] {
        assert_eq!(completion_ring(entries), Err(Status::INVALID_CQ_DEPTH));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_qp_holds_what_was_asked_for(
        depth in prop_oneof![0..20u32, 0..=16384u32],
        sges in 0..=8u32,
        inline in 0..=448u32,
        index: u32,
    ) {
        let QpShape { send, receive } = qp(depth, sges, inline);
        prop_assert!(send.max_inline >= inline);
        prop_assert!(send.ring.slot_size() >= 64 + send.max_inline as usize);
        prop_assert!(send.ring.end() <= receive.ring.base());
        for (QueueShape { ring, max_sges, .. }, start) in [(send, 64), (receive, 16)] {
            prop_assert!(ring.depth() >= depth && max_sges >= sges);
            prop_assert!(ring.slot_size() >= start + 16 * max_sges as usize);
            let slot = ring.slot(index)..ring.slot(index) + ring.slot_size();
            prop_assert!(slot.start >= ring.base() + 256 && slot.end <= ring.end());
            prop_assert_eq!(slot.start / 4096, (slot.end - 1) / 4096);
        }
        let again = qp(send.ring.depth(), send.max_sges, send.max_inline);
        prop_assert_eq!(again, QpShape { send, receive });
    }
}
