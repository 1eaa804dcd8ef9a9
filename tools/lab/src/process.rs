// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running other programs.

use std::{
    env,
    io::{self, BufRead, BufReader},
    os::unix::process::ExitStatusExt,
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

use crate::{log::Recent, say};

/// How often the lab looks at what it waits for.
pub const TICK: Duration = Duration::from_millis(20);

/// Fails unless `program` is on the path.
pub fn require(program: &str, package: &str) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    ensure!(
        env::split_paths(&path).any(|folder| folder.join(program).is_file()),
        "the lab needs the program {program}, from the package {package}"
    );
    Ok(())
}

/// The exit status as a shell gives it.
pub fn code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(crate::FAILED, |code| code as u8)
}

/// Runs a command that may take long. A quick success is silent, a slow one shows progress, and
/// a failure shows the output.
pub fn step(what: &str, command: &mut Command) -> Result<()> {
    let (output, input) = pipe2(OFlag::O_CLOEXEC)?;
    command
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input);
    let mut child = command.spawn().with_context(|| what.to_owned())?;
    // The command holds the pipe open until it is given other streams.
    command.stdout(Stdio::null()).stderr(Stdio::null());

    let (sender, lines) = mpsc::sync_channel(64);
    let reader = thread::spawn(move || {
        let output = BufReader::new(std::fs::File::from(output));
        let mut lines = output.split(b'\n').map_while(io::Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });

    let start = Instant::now();
    let mut next_report = Duration::from_secs(2);
    let mut recent = Recent::default();
    loop {
        match lines.recv_timeout(Duration::from_secs(1)) {
            Ok(line) => recent.push(String::from_utf8_lossy(&line).into_owned()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if start.elapsed() > next_report {
            let seconds = start.elapsed().as_secs();
            say!("{what} ({seconds} s) {:.60}", recent.last().trim());
            next_report += Duration::from_secs(15);
        }
    }
    let _ = reader.join();
    let status = child.wait()?;
    if !status.success() {
        eprint!("{recent}");
        bail!("{what} failed ({status})");
    }
    Ok(())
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

    /// Ends it with no chance to tidy up.
    pub fn kill(mut self) -> Result<ExitStatus> {
        self.0.kill()?;
        Ok(self.0.wait()?)
    }
}

impl Drop for Daemon {
    /// Asks first, so that QEMU restores the terminal and a capture is written out.
    fn drop(&mut self) {
        if let Ok(None) = self.ended() {
            let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
            let _ = wait_until(Duration::from_secs(5), || Ok(self.ended()?.is_some()));
            let _ = self.0.kill();
        }
    }
}
