// SPDX-License-Identifier: GPL-2.0

//! Tests of the kernel verbs, run as an ordinary consumer.
//!
//! Every test has two ends, in one guest or in two. Each end is a task that writes
//!
//! ```text
//! requester|responder OWN-ADDRESS PEER-ADDRESS [PREFIX]
//! ```
//!
//! to `rnic_ktest/run` in debugfs. The write runs the tests whose names start with PREFIX, and
//! fails if one does. The requester logs `ok NAME` or `not ok NAME`; either end logs its reasons.

#![deny(unsafe_code)]

#[cfg(CONFIG_KASAN)]
#[allow(unsafe_code)]
mod canary;
mod check;
mod control;
#[allow(unsafe_code)]
mod rdma;
mod test;
mod tests;

use control::{Control, Ends};
use kernel::{debugfs, prelude::*, uaccess::UserSliceReader};
use test::Test;

module! {
    type: Ktest,
    name: "rnic_ktest",
    description: "Tests of the rnic driver's kernel verbs",
    license: "GPL",
}

struct Ktest {
    _run: Pin<KBox<debugfs::File<()>>>,
    #[cfg(CONFIG_KASAN)]
    _canary: Pin<KBox<debugfs::File<()>>>,
}

impl kernel::Module for Ktest {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let folder = debugfs::Dir::new(c"rnic_ktest");
        let run = folder.write_callback_file(c"run", (), &command);
        Ok(Self {
            _run: KBox::pin_init(run, GFP_KERNEL)?,
            #[cfg(CONFIG_KASAN)]
            _canary: KBox::pin_init(
                folder.write_callback_file(c"canary", (), &canary::command),
                GFP_KERNEL,
            )?,
        })
    }
}

fn command((): &(), input: &mut UserSliceReader) -> Result {
    let mut line = [0; 200];
    let line = line.get_mut(..input.len()).ok_or(E2BIG)?;
    input.read_slice(line)?;
    let mut words = core::str::from_utf8(line)?.split_ascii_whitespace();
    let requester = match words.next() {
        Some("requester") => true,
        Some("responder") => false,
        _ => return Err(EINVAL),
    };
    let mut address = || {
        words
            .next()
            .and_then(|word| word.parse().ok())
            .ok_or(EINVAL)
    };
    let (own, peer) = (address()?, address()?);
    let prefix = words.next().unwrap_or("");
    let device = rdma::Device::at(own)?;
    if tests::starting_with(&device, prefix).next().is_none() {
        return Err(ENOENT);
    }
    run(&device, &Ends::new(requester, own, peer)?, prefix)
}

fn run(device: &rdma::Device, ends: &Ends, prefix: &str) -> Result {
    let mailbox = rdma::Domain::new(device, kernel::page::PAGE_SIZE)?;
    let memory = rdma::Domain::new(device, test::MEMORY)?;
    let control = Control::connect(ends, &mailbox)?;
    let t = Test::new(ends, &control, &memory)?;
    let mut outcome = Ok(());
    for (name, body) in tests::starting_with(device, prefix) {
        let agreed = control.finish(t.clear().and_then(|()| body(&t)).is_ok());
        let passed = agreed == Ok(true);
        if ends.requester {
            let verdict = if passed { "ok" } else { "not ok" };
            pr_info!("{verdict} {}: {name}\n", ends.link());
        }
        if !agreed? {
            outcome = Err(EIO);
        }
        ends.reject_waiting();
        control.exchange(Default::default()).map_err(|_| EPIPE)?;
    }
    outcome
}
