// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A running `rnic-model`.

use nix::{
    sys::{
        signal::{kill, Signal},
        wait::{waitpid, WaitPidFlag, WaitStatus},
    },
    unistd::Pid,
};
use std::{
    fs,
    os::unix::process::ExitStatusExt as _,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;
use vfio_user::Client;

pub const MAC: &str = "02:00:00:00:00:01";

pub fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "timed out");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

pub fn model() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rnic-model"));
    command.env_remove("RUST_LOG").args(["--mac", MAC]);
    command
}

pub struct Model(pub Child, pub PathBuf);

impl Model {
    pub fn start(folder: &TempDir) -> Self {
        Self::start_with(folder, "", "")
    }

    /// Starts it with more `options`, after the shell has run `prelude`.
    pub fn start_with(folder: &TempDir, prelude: &str, options: &str) -> Self {
        let sockets = "--socket device --control control";
        let script = format!("{prelude}\nexec \"$0\" --mac {MAC} {sockets} {options}");
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_rnic-model")]);
        command.env_remove("RUST_LOG");
        command.current_dir(folder).stderr(Stdio::piped());
        let model = Self(command.spawn().unwrap(), folder.path().into());
        until(|| model.ctl("faults").status.success().then_some(()));
        model
    }

    pub fn attach(&self) -> Client {
        Client::new(&self.1.join("device")).unwrap()
    }

    pub fn ctl(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rnic-ctl"));
        command.env("RNIC_CONTROL", self.1.join("control"));
        command.args(line.split(' ')).output().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        let pid = Pid::from_raw(self.0.id() as i32);
        let flags = Some(WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG);
        until(|| matches!(waitpid(pid, flags), Ok(WaitStatus::Stopped(..))).then_some(()));
    }

    /// Ends a model that must still be running, and returns its log.
    pub fn log(mut self) -> String {
        self.signal(Signal::SIGTERM);
        let (status, log) = self.end();
        assert_eq!(status, Ok(0), "{log}");
        log
    }

    /// The folder in `/proc` of the process that hangs up for it.
    pub fn keeper(&self) -> PathBuf {
        let children = format!("/proc/{0}/task/{0}/children", self.0.id());
        PathBuf::from("/proc").join(fs::read_to_string(children).unwrap().trim())
    }

    /// The exit code or the signal, and the log.
    pub fn end(&mut self) -> (Result<i32, i32>, String) {
        let status = until(|| self.0.try_wait().unwrap());
        let log = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        (status.code().ok_or_else(|| status.signal().unwrap()), log)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
