// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What debugfs and the `rdma` tool tell of regions, windows and QPs.

use crate::{faults::*, prelude::*};
use std::fs;

tests! {
    both: [
        regions_over_the_same_range_are_independent,
        window_shows_what_it_is_bound_to,
    ],
    alone: [],
    iwarp: [terminate_message_shows_on_both_sides],
}

const VALID: u64 = 0x200;

/// The word after `name`.
#[track_caller]
fn field<'a>(text: &'a str, name: &str) -> &'a str {
    let mut words = text.split_whitespace().skip_while(|&word| word != name);
    words
        .nth(1)
        .unwrap_or_else(|| panic!("no {name} in {text}"))
}

#[track_caller]
fn number(text: &str, name: &str) -> u64 {
    let word = field(text, name);
    let parsed = word
        .strip_prefix("0x")
        .map_or_else(|| word.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.expect("a number")
}

/// What the adapter says of a key. The file serves one process at a time.
fn describe(key: u32) -> Outcome<String> {
    let file = Device::debugfs()?.join("stag");
    fs::write(&file, format!("{key:x}"))?;
    Ok(fs::read_to_string(file)?)
}

fn regions_over_the_same_range_are_independent(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    for kept in [0, 1] {
        if side.active {
            granted(side, &c, Remote::default(), &c.memory, 5, 9000);
            continue;
        }
        let mut regions = vec![
            c.register(5..9005, ALL_RIGHTS)?,
            c.register(5..9005, ALL_RIGHTS)?,
        ];
        for region in &regions {
            let text = describe(region.remote(5).key)?;
            assert_eq!(number(&text, "flags") & VALID, VALID);
            let extent = (number(&text, "address"), number(&text, "length"));
            assert_eq!(extent, (c.memory.address(5), 9000));
        }
        let region = regions.swap_remove(kept);
        drop(regions);
        granted(side, &c, region.remote(5), &c.memory, 5, 9000);
    }
    Ok(())
}

fn window_shows_what_it_is_bound_to(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    if side.active {
        let (_window, name) = c.open_window(7..107, IBV_ACCESS_REMOTE_READ)?;
        let text = describe(name.key)?;
        assert!(text.starts_with("window "), "{text}");
        let shown = ["address", "length", "region"].map(|name| number(&text, name));
        assert_eq!(shown, [name.address, 100, c.memory.remote(0).key.into()]);
        assert_eq!(number(&text, "flags") & VALID, VALID);
        c.run(Op::Invalidate(name.key), &[]);
        assert_eq!(number(&describe(name.key)?, "flags") & VALID, 0);
    }
    Ok(())
}

fn terminate_message_shows_on_both_sides(side: &Side) -> Outcome {
    let c = side.connect(&Setup::default())?;
    denied(side, &c, WRITE, c.memory.remote(c.memory.size() - 1), 2);
    let qp = c.qp.number.to_string();
    let text = output_of("rdma", &["-dd", "resource", "show", "qp", "lqpn", &qp])?;
    assert_eq!(
        field(&text, "drv_terminated-by"),
        if side.active { "peer" } else { "self" }
    );
    // RFC 5041: DDP, a tagged buffer error, base or bounds.
    let cause =
        ["layer", "type", "code"].map(|part| number(&text, &format!("drv_terminate-{part}")));
    assert_eq!(cause, [1, 1, 1]);
    Ok(())
}
