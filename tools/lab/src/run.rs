// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One run, from the boot to the exit status.
//!
//! The lab steers all guests with files in [`RUN`]: `go` starts the command, `timeout` asks for a
//! list of processes, and `stop` ends what the command left running.

use std::{
    ffi::OsString,
    fs,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{ensure, Result};

use crate::{
    cache::Cache,
    guest::{Config, Guest},
    net::{self, Capture},
    node::Node,
    options::RunOptions,
    output::{self, ClosedPipe, Stream},
    process::{step, TICK},
    qemu,
    root::{Root, CONTROL, RUN, SHARE},
    say, ssh,
    status::{MISUSE, TIMED_OUT},
};

const BOOT_LIMIT: Duration = Duration::from_secs(300);
const STOP_LIMIT: Duration = Duration::from_secs(180);
/// How long the other nodes may go on after one has failed. They may be waiting for it.
const GRACE: Duration = Duration::from_secs(20);
/// While a stream is this many bytes behind, it is given no more of the command's output.
const MAX_BACKLOG: usize = 4 << 20;
/// The sentences that are shown of each adapter when the command fails.
const MAX_REASONS: usize = 20;

/// Runs `command` on every node, or else a shell on the first.
pub fn run(
    cache: &Cache,
    root: &Root,
    model: Option<PathBuf>,
    options: &RunOptions,
    command: Option<&[OsString]>,
) -> Result<u8> {
    let accel = options
        .accel
        .map_or_else(|| qemu::detect_accel(cache, root), Ok)?;
    cache.prune()?;

    fs::create_dir(root.path(CONTROL))?;
    if let Some(control) = &options.control {
        root.bind_writable(control, CONTROL)?;
    }
    fs::create_dir_all(root.path(RUN).join("sync"))?;
    net::create(root, options)?;
    if options.ssh {
        ssh::prepare(root, &options.nodes)?;
    }
    if let Some(build) = &options.build {
        step(
            "running --build",
            root.command_in(SHARE, "sh").arg("-c").arg(build),
        )?;
    }

    let config = Config {
        root,
        options,
        accel,
        model,
        command,
    };
    let guests = options
        .nodes
        .0
        .iter()
        .map(|&node| Guest::new(&config, node));
    let mut run = Run {
        guests: guests.collect::<Result<_>>()?,
        capture: None,
        config: &config,
    };
    let outcome = run.boot().and_then(|()| run.command());
    run.finish(outcome)
}

/// How the command ended.
enum Outcome {
    Succeeded,
    /// The first node on which it failed, and its status there.
    Failed(Node, u8),
    TimedOut,
}

struct Run<'a> {
    config: &'a Config<'a>,
    guests: Vec<Guest>,
    capture: Option<Capture>,
}

impl Run<'_> {
    fn boot(&mut self) -> Result<()> {
        let config = self.config;
        let kinds = Vec::from_iter(self.guests.iter().map(|guest| guest.node.kind.name()));
        say!("booting {} with {}", kinds.join(", "), config.accel.name());
        for guest in &mut self.guests {
            guest.start(config)?;
        }
        self.wait_for_all("ready", BOOT_LIMIT)?;
        // Only now, so that a run that never starts its command leaves an old capture as it was.
        if let Some(path) = &config.options.pcap {
            self.capture = Some(Capture::start(config.root, path)?);
        }
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        let seconds = self.config.options.timeout?;
        Some(Duration::from_secs(seconds.into()))
    }

    fn command(&mut self) -> Result<Outcome> {
        self.signal("go")?;
        if let Some(timeout) = self.timeout() {
            output::set_deadline(Instant::now() + timeout);
        }
        let ended = |guest: &Guest| guest.status().is_some();
        let failure = |guest: &Guest| {
            let status = guest.status().filter(|&status| status != 0)?;
            Some(Outcome::Failed(guest.node, status))
        };

        let in_time = self.watch(self.timeout().unwrap_or(Duration::MAX), |guests| {
            guests.iter().all(ended) || guests.iter().find_map(failure).is_some()
        })?;
        if !in_time {
            self.signal("timeout")?;
            let answered = |guests: &[Guest]| guests.iter().all(|guest| guest.has("listed"));
            self.watch(Duration::from_secs(10), answered)?;
            self.await_quiet_logs()?;
            return Ok(Outcome::TimedOut);
        }

        let outcome = self.guests.iter().find_map(failure);
        if self.watch(GRACE, |guests| guests.iter().all(ended))? {
            self.signal("stop")?;
            self.wait_for_all("down", STOP_LIMIT)?;
        }
        while self.read_logs(true)? && self.guests.iter().all(|guest| guest.has("down")) {}
        self.check()?;
        Ok(outcome.unwrap_or(Outcome::Succeeded))
    }

    /// Ends the guests, delivers the rest of their output, and says what happened.
    fn finish(mut self, outcome: Result<Outcome>) -> Result<u8> {
        let outcome = outcome.or_else(|error| {
            if error.is::<ClosedPipe>() {
                return Err(error);
            }
            self.await_quiet_logs()?;
            // The rest of the logs may have held a better cause.
            self.check()?;
            Err(error)
        });
        let failed = matches!(outcome, Ok(Outcome::Failed(..) | Outcome::TimedOut));
        let checked = self.config.options.check && outcome.is_ok();
        let ask = |only_findings| {
            Vec::from_iter(self.guests.iter().map(|guest| guest.why(only_findings)))
        };
        let reasons = if failed { ask(false) } else { Vec::new() };
        let findings = if checked { ask(true) } else { Vec::new() };
        self.guests.iter_mut().for_each(Guest::shut_down);
        let captured = self
            .capture
            .take()
            .map(|capture| capture.finish(self.config.root));
        let delivered = output::wait(|| self.forward_rest())?;

        // The command's own failure matters more than a model that does not answer.
        let reasons = reasons.into_iter().map(Result::unwrap_or_default);
        self.show(
            "the adapter's latest failures",
            &Vec::from_iter(reasons),
            MAX_REASONS,
        );
        let findings = findings
            .into_iter()
            .map(|own| own.or_else(|error| failed.then(Vec::new).ok_or(error)));
        let findings = findings.collect::<Result<Vec<_>>>()?;
        self.show("--check has found", &findings, usize::MAX);

        let timeout = self.timeout().unwrap_or_default();
        let status = match outcome {
            Err(error) => {
                if !error.is::<ClosedPipe>() {
                    self.guests.iter().for_each(Guest::show_logs);
                }
                return Err(error);
            }
            Ok(Outcome::TimedOut) => {
                self.guests.iter().for_each(Guest::show_logs);
                say!("the command timed out after {timeout:?}");
                TIMED_OUT
            }
            Ok(Outcome::Failed(node, status)) => {
                say!("{node}: the command failed with status {status}");
                status
            }
            Ok(Outcome::Succeeded) if !delivered => TIMED_OUT,
            Ok(Outcome::Succeeded) if findings.iter().all(Vec::is_empty) => 0,
            Ok(Outcome::Succeeded) => MISUSE,
        };
        if !delivered {
            say!("the command's output was not read within {timeout:?}, and is incomplete");
        }
        captured.transpose()?;
        Ok(status)
    }

    /// Prints the last of each node's lines.
    fn show(&self, title: &str, lines: &[Vec<String>], most: usize) {
        for (guest, lines) in self
            .guests
            .iter()
            .zip(lines)
            .filter(|(_, own)| !own.is_empty())
        {
            let last = &lines[lines.len().saturating_sub(most)..];
            say!("{}: {title}:\n  {}", guest.node, last.join("\n  "));
        }
    }

    fn signal(&self, name: &str) -> Result<()> {
        Ok(fs::write(self.config.root.path(RUN).join(name), "")?)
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
            self.guests.iter_mut().for_each(Guest::report_stops);
            let busy = self.forward()? | self.read_logs(false)?;
            for guest in &mut self.guests {
                guest.replace_qemu_if_asked(self.config)?;
            }
            self.check()?;
            output::check()?;
            if done || start.elapsed() > limit {
                return Ok(done);
            }
            if !busy {
                thread::sleep(TICK);
            }
        }
    }

    /// Gives a kernel that has begun a report the time to finish it.
    fn await_quiet_logs(&mut self) -> Result<()> {
        for _ in 0..10 {
            // The guests' output must not pile up meanwhile.
            for _ in 0..25 {
                self.forward()?;
                thread::sleep(TICK);
            }
            if !self.read_logs(false)? {
                break;
            }
        }
        self.read_logs(true).map(drop)
    }

    /// Passes on some of the command's output, and returns whether there was any. With several
    /// nodes each gets a turn, and lines stay whole.
    fn forward(&mut self) -> Result<bool> {
        let alone = self.guests.len() == 1;
        let mut busy = false;
        for stream in Stream::BOTH {
            let has_room = stream.backlog() < MAX_BACKLOG;
            for guest in &mut self.guests {
                let relay = &mut guest.relays[stream as usize];
                busy |= has_room && relay.forward(alone)?;
                relay.throttle()?;
            }
        }
        Ok(busy)
    }

    /// Passes on some of what ended guests have left, and returns whether there is more.
    fn forward_rest(&mut self) -> Result<bool> {
        self.forward()?;
        let mut more = false;
        for relay in self.guests.iter_mut().flat_map(|guest| &mut guest.relays) {
            if relay.has_unread()? {
                more = true;
            } else {
                // A last line that has no end.
                relay.forward(true)?;
            }
        }
        Ok(more)
    }

    fn read_logs(&mut self, end: bool) -> Result<bool> {
        let mut guests = self.guests.iter_mut();
        guests.try_fold(false, |busy, guest| Ok(guest.read_logs(end)? | busy))
    }

    fn check(&mut self) -> Result<()> {
        self.guests.iter_mut().try_for_each(Guest::check)
    }
}
