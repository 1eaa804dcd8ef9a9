// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests the adapter from user space, on whichever link the lab's nodes make.
//!
//! Every test is one function that both sides run. Those listed under `alone` use no link, so the
//! active side of a lone node runs them by itself. Those under `iwarp` are for that personality
//! only, as are those in `roce/` for the other.

/// Lists a module's tests.
macro_rules! tests {
    (both: [$($both:ident),* $(,)?], alone: [$($alone:ident),* $(,)?]
     $(, iwarp: [$($iwarp:ident),* $(,)?])? $(,)?) => {
        pub const TESTS: &[crate::Test] = &[
            $(crate::Test {
                path: concat!(module_path!(), "::", stringify!($both)),
                linked: true,
                iwarp_only: false,
                body: $both,
            },)*
            $($(crate::Test {
                path: concat!(module_path!(), "::", stringify!($iwarp)),
                linked: true,
                iwarp_only: true,
                body: $iwarp,
            },)*)?
            $(crate::Test {
                path: concat!(module_path!(), "::", stringify!($alone)),
                linked: false,
                iwarp_only: false,
                body: |side| if side.active { $alone() } else { Ok(()) },
            },)*
        ];
    };
}

mod allocations;
mod atomics;
mod churn;
mod closing;
mod connecting;
mod counts;
mod cq;
mod device_memory;
mod dmabuf;
mod domains;
mod events;
mod fatal;
mod faults;
mod flushing;
mod forking;
mod impatient;
mod inspecting;
mod isolation;
mod keys;
mod large;
mod lengths;
mod limits;
mod mappings;
mod messages;
mod neighbours;
mod notifying;
mod ordering;
mod pairing;
mod posting;
mod purging;
mod regions;
mod removal;
mod roce;
mod srq;
mod stress;
mod timeouts;
mod turmoil;
mod windows;

/// What every module of tests uses.
mod prelude {
    pub use rnic_verbs_tests::{
        harness::*,
        verbs::{sys::*, *},
        wait::*,
    };
    pub use std::{
        thread::sleep,
        time::{Duration, Instant},
    };

    pub const MIB: usize = 1 << 20;
    /// Immediate data whose byte order shows.
    pub const IMMEDIATE: [u8; 4] = [0x01, 0x23, 0x45, 0x67];
}

use prelude::*;
use std::{env, process::ExitCode};

const USAGE: &str = "usage: rnic-verbs-tests [FILTER...]

Runs the tests whose names contain a FILTER, or all. Run it on each node of a lab of one or two.
Those in roce:: need a RoCE device, and a few others an iWARP one.
Those in counts::, churn::, allocations::, impatient::, removal::, fatal::, turmoil::, large:: and
neighbours:: need a FILTER that they start with. Each neighbour runs for RNIC_NEIGHBOUR_SECONDS, by
default 2.";

const MODULES: &[&[Test]] = &[
    lengths::TESTS,
    messages::TESTS,
    ordering::TESTS,
    posting::TESTS,
    atomics::TESTS,
    regions::TESTS,
    keys::TESTS,
    windows::TESTS,
    device_memory::TESTS,
    dmabuf::TESTS,
    domains::TESTS,
    flushing::TESTS,
    purging::TESTS,
    notifying::TESTS,
    cq::TESTS,
    srq::TESTS,
    events::TESTS,
    connecting::TESTS,
    closing::TESTS,
    pairing::TESTS,
    inspecting::TESTS,
    isolation::TESTS,
    forking::TESTS,
    limits::TESTS,
    timeouts::TESTS,
    stress::TESTS,
    roce::states::TESTS,
    roce::reliable::TESTS,
    roce::unreliable::TESTS,
    roce::datagrams::TESTS,
    roce::multicast::TESTS,
    roce::privilege::TESTS,
    roce::port::TESTS,
    roce::placement::TESTS,
    roce::paging::TESTS,
    roce::xrc::TESTS,
];

/// These take minutes, need another kernel or model, or take the device away from its other users.
const ON_REQUEST: &[&[Test]] = &[
    counts::TESTS,
    counts::roce::TESTS,
    large::TESTS,
    churn::TESTS,
    // An allocation that fails may turn DMA debugging off.
    turmoil::roce::TESTS,
    allocations::TESTS,
    impatient::TESTS,
    removal::TESTS,
    fatal::TESTS,
    neighbours::TESTS,
    allocations::roce::TESTS,
];

struct Test {
    path: &'static str,
    linked: bool,
    iwarp_only: bool,
    body: Body,
}

impl Test {
    fn name(&self) -> &'static str {
        self.path.split_once("::").map_or("", |(_, name)| name)
    }

    fn suits_the_device(&self) -> bool {
        match Device::is_roce() {
            true => !self.iwarp_only,
            false => !self.name().contains("roce::"),
        }
    }
}

fn chosen(filters: &[impl AsRef<str>]) -> Vec<&'static Test> {
    let any = |matches: &dyn Fn(&str) -> bool| filters.iter().any(|f| matches(f.as_ref()));
    let usual = MODULES.iter().copied().flatten();
    let usual = usual.filter(|test| filters.is_empty() || any(&|f| test.name().contains(f)));
    let special = ON_REQUEST.iter().copied().flatten();
    let special = special.filter(|test| any(&|f| test.name().starts_with(f)));
    let tests = usual.chain(special);
    tests.filter(|test| test.suits_the_device()).collect()
}

fn run(runner: &Runner, tests: &[&Test]) -> Outcome {
    let mut failed = 0;
    for test in tests {
        if !test.linked && runner.link != Link::Local {
            continue;
        }
        let complaints = runner.run(test.body)?;
        if !runner.is_active() {
            continue;
        }
        let verdict = if complaints.is_empty() {
            "ok"
        } else {
            "not ok"
        };
        println!("{verdict} {}", test.name());
        for line in complaints.lines() {
            println!("# {line}");
        }
        failed += usize::from(!complaints.is_empty());
    }
    match failed {
        0 => Ok(()),
        _ => Err(Failure(format!("rnic-verbs-tests: {failed} failed"))),
    }
}

fn main() -> ExitCode {
    let filters: Vec<_> = env::args_os().skip(1).collect();
    let filters: Vec<_> = filters.iter().map(|word| word.to_string_lossy()).collect();
    if filters.iter().any(|word| word == "--help") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    if let Some(filter) = filters.iter().find(|f| chosen(&[f]).is_empty()) {
        eprintln!("rnic-verbs-tests: no test for this device matches {filter}\n{USAGE}");
        return ExitCode::from(2);
    }
    let tests = chosen(&filters);
    Runner::main(|runner| run(runner, &tests))
}
