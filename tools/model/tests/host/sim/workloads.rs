// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every transport gives random work the results that it would have one request at a time.

use super::*;
use fastrand::Rng;

fn script(rng: &mut Rng, longest: usize) -> Script {
    let step = |_| {
        let most = longest.min(1 << rng.u32(..19)) as u32;
        (rng.choice(REMOTE_WORK).unwrap(), rng.u32(..most))
    };
    (0..24).map(step).collect()
}

/// `starves` says whether a responder's own work passes a message that waits for a receive.
fn check_random_work(addresses: [[usize; 2]; 2], join: fn(Pair) -> Pair, starves: bool) {
    for (seed, ref mut rng) in (0..).zip(seeds(36)) {
        let link = Link {
            latency: Duration::from_micros(1 << rng.u32(..13)),
            buffer: rng.usize(600..1200) << rng.u32(..9),
            mss: rng.choice([536, 1448, 65_483]).unwrap(),
            splits: rng.u32(..4) > 0,
        };
        let [crc, shared, swapped, starve] = [1, 2, 4, 8].map(|bit| seed & bit != 0);
        println!("{link:?}");
        let mut scripts = [(); 2].map(|()| script(rng, 32 * link.buffer));
        // A side can be starved only if a message comes.
        scripts[0][12].0 = WrType::SEND;
        let mut sim = Sim::new(link, seed);
        // The last third has faults that must change no result.
        let is_troubled = seed % 36 >= 24;
        if is_troubled && rng.bool() {
            sim.checks = Checks::all_but(&[]);
        }
        let mut pair = sim.pair_with(addresses[usize::from(swapped)], crc, shared);
        let chaos = format!("chaos {seed}");
        for fault in [&chaos, "wire delay 300us", "wire rate 200mbit"] {
            if is_troubled && rng.u32(..3) > 0 {
                println!("{fault}");
                pair.host(rng.usize(..2)).inject(fault);
            }
        }
        join(pair).check_work(&scripts, starve && starves, rng);
    }
}

#[test]
fn on_the_loopback_transport() {
    check_random_work([[0, 0]; 2], Pair::connected, true);
    check_random_work([[0, 0]; 2], Pair::paired, true);
}

#[test]
fn on_a_standard_connection() {
    check_random_work([[0, 1], [1, 0]], Pair::connected, false);
}

#[test]
fn between_paired_qps() {
    check_random_work([[0, 1], [1, 0]], Pair::paired, true);
}
