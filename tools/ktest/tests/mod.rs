// SPDX-License-Identifier: GPL-2.0

//! The tests: what only a kernel consumer does, and what passes through the driver's own posting
//! and polling. A rule that the adapter alone applies is tested on the host.

/// Lists a file's tests as `TESTS`, under their own names.
macro_rules! tests {
    ($group:literal: $($test:ident),* $(,)?) => {
        pub(super) const TESTS: &[super::Case] =
            &[$((concat!($group, "::", stringify!($test)), $test)),*];
    };
}

#[cfg(CONFIG_FAILSLAB)]
mod allocation;
mod datagrams;
mod flushing;
mod keys;
mod lengths;
mod limits;
mod notification;
mod posting;
mod regions;
mod srq;
mod states;

/// What every file of tests uses.
mod prelude {
    pub(super) use crate::{
        check::*,
        rdma::{c::*, *},
        test::*,
    };
    pub(super) use kernel::prelude::*;
}

type Case = (
    &'static str,
    fn(&crate::test::Test<'_>) -> crate::check::Check,
);

const ALL: &[&[Case]] = &[
    limits::TESTS,
    lengths::TESTS,
    posting::TESTS,
    regions::TESTS,
    keys::TESTS,
    notification::TESTS,
    flushing::TESTS,
    srq::TESTS,
    #[cfg(CONFIG_FAILSLAB)]
    allocation::TESTS,
];

const ROCE: &[&[Case]] = &[datagrams::TESTS, states::TESTS];

/// Those of the tests for `device` whose names start with `prefix`.
pub(crate) fn starting_with<'a>(
    device: &crate::rdma::Device,
    prefix: &'a str,
) -> impl Iterator<Item = &'static Case> + 'a {
    let more = if device.is_roce() { ROCE } else { &[] };
    Iterator::chain(ALL.iter(), more)
        .copied()
        .flatten()
        .filter(move |(name, _)| name.starts_with(prefix))
}
