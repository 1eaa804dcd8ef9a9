// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One run, from the boot to the exit status.
//!
//! The lab steers all guests with files in [`RUN`]: `go` starts the command, `late` asks what
//! keeps it, and `stop` ends what it left running.

use std::{
    ffi::OsString,
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{ensure, Result};

use crate::{
    cache::Cache,
    cli::Lab,
    guest::{Guest, Plan},
    kernel::Kernel,
    net::{self, Capture},
    node::{Kind, Node},
    parts::Parts,
    process::{step, TICK},
    qemu::Accel,
    root::{Root, SHARE},
    say, FAILED,
};

/// The folder that the lab shares with all guests, under the same name on both sides.
pub const RUN: &str = "/run/lab";
/// Holds the models' control sockets.
pub const CONTROL: &str = "/run/control";

/// The exit status after `--timeout`, as `timeout` has it.
const TIMED_OUT: u8 = 124;
const BOOT_LIMIT: Duration = Duration::from_secs(300);
const STOP_LIMIT: Duration = Duration::from_secs(180);
/// How long the other nodes may go on after one has failed. They may be waiting for it.
const GRACE: Duration = Duration::from_secs(20);

pub fn folder_of(node: Node) -> String {
    format!("{RUN}/node{}", node.index)
}

/// Runs `command` on every node, or else a shell on the first.
pub fn run(
    cache: &Cache,
    root: &Root,
    kernel: &Kernel,
    parts: Parts,
    lab: &Lab,
    command: Option<&[OsString]>,
) -> Result<u8> {
    kernel.prepare_images(cache, root)?;
    let accel = lab.accel.map_or_else(|| Accel::detect(cache, root), Ok)?;
    parts.stage_tests()?;
    let has_rnic = lab.nodes.0.iter().any(|node| node.kind == Kind::Rnic);
    let model = has_rnic.then(|| parts.stage_rnic()).transpose()?;
    drop(parts);

    fs::create_dir(root.path(CONTROL))?;
    if let Some(control) = &lab.control {
        root.bind_writable(control, CONTROL)?;
    }
    fs::create_dir_all(root.path(RUN).join("sync"))?;
    net::create(root, &lab.nodes)?;
    if let Some(build) = &lab.build {
        step(
            "running --build",
            root.command_in(SHARE, "sh").arg("-c").arg(build),
        )?;
    }
    let capture = lab
        .pcap
        .as_ref()
        .map(|path| Capture::start(root, path))
        .transpose()?;

    let plan = Plan {
        root,
        lab,
        accel,
        model,
        command,
    };
    let guests = lab.nodes.0.iter().map(|&node| Guest::new(&plan, node));
    let mut run = Run {
        guests: guests.collect::<Result<_>>()?,
        plan: &plan,
    };
    let status = run.boot().and_then(|()| run.command()).or_else(|error| {
        run.settle()?;
        run.guests.iter().for_each(Guest::show_logs);
        // The rest of the logs may have held a better cause.
        say!("{:#}", run.check().err().unwrap_or(error));
        anyhow::Ok(FAILED)
    });
    drop(run);
    capture.map(|capture| capture.finish(root)).transpose()?;
    status
}

struct Run<'a> {
    plan: &'a Plan<'a>,
    guests: Vec<Guest>,
}

impl Run<'_> {
    fn boot(&mut self) -> Result<()> {
        let kinds: Vec<_> = self
            .guests
            .iter()
            .map(|guest| guest.node.kind.name())
            .collect();
        say!(
            "booting {} with {}",
            kinds.join(", "),
            self.plan.accel.name()
        );
        for guest in &mut self.guests {
            guest.start(self.plan)?;
        }
        self.wait_for_all("ready", BOOT_LIMIT)
    }

    fn command(&mut self) -> Result<u8> {
        self.signal("go")?;
        let timeout = self
            .plan
            .lab
            .timeout
            .map(|seconds| Duration::from_secs(seconds.into()));
        let ended = |guest: &Guest| guest.status().is_some();
        let failure = |guest: &Guest| Some((guest.node, guest.status().filter(|&s| s != 0)?));

        let in_time = self.watch(timeout.unwrap_or(Duration::MAX), |guests| {
            guests.iter().all(ended) || guests.iter().find_map(failure).is_some()
        })?;
        if !in_time {
            self.signal("late")?;
            let answered = |guests: &[Guest]| guests.iter().all(|guest| guest.has("listed"));
            self.watch(Duration::from_secs(10), answered)?;
            self.settle()?;
            self.guests.iter().for_each(Guest::show_logs);
            say!(
                "the command timed out after {:?}",
                timeout.unwrap_or_default()
            );
            return Ok(TIMED_OUT);
        }

        let first_failure = self.guests.iter().find_map(failure);
        if self.watch(GRACE, |guests| guests.iter().all(ended))? {
            self.signal("stop")?;
            self.wait_for_all("down", STOP_LIMIT)?;
        }
        while self.relay(true)? && self.guests.iter().all(|guest| guest.has("down")) {}
        self.check()?;
        let Some((node, status)) = first_failure else {
            return Ok(0);
        };
        say!("{node}: the command failed with status {status}");
        Ok(status)
    }

    fn signal(&self, name: &str) -> Result<()> {
        Ok(fs::write(self.plan.root.path(RUN).join(name), "")?)
    }

    fn wait_for_all(&mut self, name: &str, limit: Duration) -> Result<()> {
        let in_time = self.watch(limit, |guests| guests.iter().all(|guest| guest.has(name)))?;
        ensure!(in_time, "not every node was {name} after {limit:?}");
        Ok(())
    }

    /// Serves the guests until `done` says so, and returns whether that was in time.
    fn watch(&mut self, limit: Duration, done: impl Fn(&[Guest]) -> bool) -> Result<bool> {
        let start = Instant::now();
        loop {
            let done = done(&self.guests);
            let busy = self.relay(false)?;
            for guest in &mut self.guests {
                guest.replace_qemu_if_asked(self.plan)?;
            }
            self.check()?;
            if done || start.elapsed() > limit {
                return Ok(done);
            }
            if !busy {
                thread::sleep(TICK);
            }
        }
    }

    /// Lets a report that has begun reach its end.
    fn settle(&mut self) -> Result<()> {
        for _ in 0..10 {
            thread::sleep(Duration::from_millis(500));
            if !self.relay(false)? {
                break;
            }
        }
        self.relay(true).map(drop)
    }

    fn relay(&mut self, end: bool) -> Result<bool> {
        let mut guests = self.guests.iter_mut();
        guests.try_fold(false, |busy, guest| Ok(guest.relay(end)? | busy))
    }

    fn check(&mut self) -> Result<()> {
        self.guests.iter_mut().try_for_each(Guest::check)
    }
}
