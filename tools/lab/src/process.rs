// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running other programs.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    panic::resume_unwind,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure, Context, Result};
use nix::{
    fcntl::OFlag,
    sys::signal::{kill, Signal},
    unistd::{pipe2, Pid},
};

use crate::{
    log::Recent,
    output::{self, Stream},
    say,
};

/// The interval at which the lab polls.
pub const TICK: Duration = Duration::from_millis(20);

/// Fails unless `program` is on the path.
pub fn require(program: &str, package: &str) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    ensure!(
        env::split_paths(&path).any(|folder| folder.join(program).is_file()),
        "the lab needs the program {program}, from the package {package}; try `sudo apt install {package}`"
    );
    Ok(())
}

/// Runs a command that may take long. A quick success is silent, a slow one shows progress, and
/// a failure shows the output.
pub fn step(what: &str, command: &mut Command) -> Result<()> {
    let (read_end, write_end) = pipe2(OFlag::O_CLOEXEC)?;
    command
        .stdin(Stdio::null())
        .stdout(write_end.try_clone()?)
        .stderr(write_end);
    let mut child = command.spawn().with_context(|| what.to_owned())?;
    // Drops our copies of the write end, so that the reader sees the end of the output.
    command.stdout(Stdio::null()).stderr(Stdio::null());

    let (sender, lines) = mpsc::sync_channel(64);
    let reader = thread::spawn(move || {
        let mut pipe = BufReader::new(File::from(read_end));
        loop {
            let mut line = Vec::new();
            let mut limited = pipe.by_ref().take(Recent::WIDTH as u64);
            if !matches!(limited.read_until(b'\n', &mut line), Ok(1..))
                || sender.send(line).is_err()
            {
                break;
            }
        }
    });

    let start = Instant::now();
    let mut next_report = Duration::from_secs(2);
    let mut recent = Recent::default();
    loop {
        match lines.recv_timeout(Duration::from_secs(1)) {
            Ok(line) => recent.push(String::from_utf8_lossy(&line).trim_end_matches('\n')),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        output::check()?;
        if start.elapsed() > next_report {
            let seconds = start.elapsed().as_secs();
            say!("{what} ({seconds} s) {:.60}", recent.last().trim());
            next_report += Duration::from_secs(15);
        }
    }
    let _ = reader.join();
    let status = child.wait()?;
    if !status.success() {
        Stream::Stderr.send(recent.to_string());
        bail!("{what} failed ({status})");
    }
    Ok(())
}

/// Does two things at once. The first's failure comes first.
pub fn both(
    first: impl FnOnce() -> Result<()> + Send,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        first
            .join()
            .unwrap_or_else(|panic| resume_unwind(panic))
            .and(second)
    })
}

/// Waits until `done` says so, and returns whether that was in time.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        thread::sleep(TICK);
    }
    Ok(true)
}

/// A program that runs beside the lab until it is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.spawn();
        Ok(Self(
            child.with_context(|| format!("starting {command:?}"))?,
        ))
    }

    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Whether a signal or a debugger has stopped it. `waitpid` would not show the latter.
    pub fn is_stopped(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap_or_default();
        let after_name = stat.rsplit_once(") ");
        after_name.is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
    }

    /// Ends it with no chance to tidy up.
    pub fn kill(mut self) -> Result<ExitStatus> {
        self.0.kill()?;
        Ok(self.0.wait()?)
    }
}

impl Drop for Daemon {
    /// Sends SIGTERM first, so that QEMU restores the terminal and a capture is written out.
    fn drop(&mut self) {
        if let Ok(None) = self.ended() {
            for signal in [Signal::SIGTERM, Signal::SIGCONT] {
                let _ = kill(Pid::from_raw(self.0.id() as i32), signal);
            }
            let _ = wait_until(Duration::from_secs(5), || Ok(self.ended()?.is_some()));
            let _ = self.0.kill();
        }
    }
}
