// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which STags there can be: none that is easy to guess, and no empty type 2 window.

use crate::driver::*;
use std::collections::HashMap;

#[test]
fn indices_follow_no_pattern_and_differ_between_adapters() {
    const COUNT: usize = 600;
    for free in [false, true] {
        let [ours, theirs] = [(); 2].map(|()| {
            let mut h = Host::new();
            let index = |_| {
                let stag = h.register(h.registration(&[RAM], 1, ALL_RIGHTS), &[]);
                if free {
                    h.dealloc(stag).unwrap();
                }
                stag >> 8
            };
            Vec::from_iter((0..COUNT).map(index))
        });
        let mut steps = HashMap::<u32, usize>::new();
        for two in ours.windows(2) {
            *steps.entry(two[1].wrapping_sub(two[0])).or_default() += 1;
        }
        let commonest = steps.into_values().max().unwrap();
        assert!(commonest < COUNT / 10, "{commonest} steps are alike");
        let same = ours.iter().zip(&theirs).filter(|(a, b)| a == b).count();
        assert!(same < COUNT / 10, "{same} indices are the same");
    }
}

#[test]
fn only_a_type_1_window_may_be_bound_to_no_bytes() {
    for (kind, outcome) in [
        (MemFlags::NONE, Ok(0)),
        (MemFlags::WINDOW_TYPE_2, Err(Status::INVALID_LENGTH)),
    ] {
        let mut h = Host::new();
        let ((qp, _), region, stag) = (h.connected(), h.filled(8), h.window(kind));
        let access = MemFlags::REMOTE_READ | MemFlags::VA_BASED | kind;
        let bind = binding(stag, region.sge(0, 0), access);
        assert_eq!(h.run(qp, bind, &[]), outcome);
        assert_eq!(h.dealloc(region.stag), Ok(()), "no window holds it");
    }
}
