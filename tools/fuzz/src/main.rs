// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gives libFuzzer's inputs to the fuzz target that `RNIC_FUZZ_TARGET` names.

#![no_main]

#[allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "other tests use the rest"
)]
#[macro_use]
#[path = "../../model/tests/host/driver/mod.rs"]
mod driver;
#[allow(dead_code, reason = "seeds are for the host tests")]
#[path = "../../model/tests/host/fuzz/mod.rs"]
mod fuzz;

use std::{env, panic, sync::LazyLock};

static TARGET: LazyLock<String> =
    LazyLock::new(|| env::var("RNIC_FUZZ_TARGET").expect("RNIC_FUZZ_TARGET"));

/// libFuzzer's hook aborts on any panic, but a case may catch this one and look further.
fn spare_a_busy_device() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if info.payload().downcast_ref() != Some(&driver::STAYS_BUSY) {
            abort(info);
        }
    }));
}

libfuzzer_sys::fuzz_target!(
    init: spare_a_busy_device(),
    |input: &[u8]| {
        fuzz::guided(&TARGET, input);
    }
);
