// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process around a device: its sockets, its threads, and its exit.

mod control;
mod dialer;
mod engine;
mod ethernet;
mod keeper;
mod machine;
mod message;
mod pace;
mod sandbox;
mod vfio;

pub use ethernet::{Link, Wiring};

use keeper::Keeper;
use machine::Machine;
use nix::sys::{
    signal::{SigSet, Signal},
    stat::{umask, Mode},
};
use rnic_model::{control::Command, Config, Device};
use std::{
    fs, io,
    os::unix::{
        fs::FileTypeExt as _,
        net::{UnixListener, UnixStream},
    },
    panic::{catch_unwind, AssertUnwindSafe},
    path::Path,
    sync::{mpsc, Arc},
    thread,
    time::Duration,
};
use tempfile::TempPath;

/// Where a thread says that the process is to end, and how.
type Exit = mpsc::Sender<io::Result<()>>;

/// Serves until a signal asks it to stop, or something fails for good. A RoCE adapter has `wiring`.
pub fn serve(
    config: &Config,
    socket: &Path,
    control: Option<&Path>,
    wiring: Option<Wiring>,
    faults: &[Command],
) -> io::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let mut files = Vec::new();
    let mut device = match wiring {
        Some(wiring) => {
            // SAFETY: This is the only thread.
            let port = unsafe { wiring.open(&mut files) }?;
            Device::with_ethernet(config, Box::new(port))
        }
        None => Device::new(config),
    }?;
    for fault in faults {
        let explain = |why| io::Error::other(format!("--fault '{fault}': {why}"));
        device.control(*fault).map_err(explain)?;
    }
    let machine = Arc::new(Machine::new(device)?);
    let control = control.map(|path| listen(path, &mut files)).transpose()?;
    let listener = listen(socket, &mut files)?;
    // SAFETY: This is still the only thread.
    let keeper = Arc::new(unsafe { Keeper::start(files) }?);

    let outcome = sandbox::confine_model(config).and_then(|()| {
        tracing::info!("listening on {}", socket.display());
        let (exit, outcome) = mpsc::channel();
        let (own, console) = (machine.clone(), machine.clone());
        let server = vfio::Server::new(listener, keeper.clone());
        spawn("engine", &exit, move || engine::run(&own, server))?;
        spawn("signals", &exit, move || Ok(signals.wait().map(drop)?))?;
        if let Some(listener) = control {
            spawn("control", &exit, move || {
                control::serve(&listener, &console)
            })?;
        }
        outcome.recv().map_err(io::Error::other)?
    });
    // This waits for a write to the flash, and closes connections.
    machine.interpose(Device::reset);
    if let Err(error) = keeper.finish() {
        tracing::warn!("rnic-hangup has not removed the sockets: {error}");
    }
    outcome
}

/// Starts a thread whose end is the process's.
fn spawn(
    name: &str,
    exit: &Exit,
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let exit = exit.clone();
    let started = thread::Builder::new().name(name.into()).spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        exit.send(outcome.unwrap_or(Err(io::Error::other("internal error"))))
    });
    started.map(drop)
}

/// A killed model's keeper holds its sockets for a moment longer, so this tries for a second.
fn is_abandoned(socket: &Path) -> bool {
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    [0, 10, 90, 900].into_iter().any(|pause| {
        thread::sleep(Duration::from_millis(pause));
        UnixStream::connect(socket).is_err_and(refused)
    })
}

/// Makes a socket for this user alone, and adds it to the `files` to remove. It replaces one that
/// a dead process has left, but nothing else. No other thread may be running.
fn listen(path: &Path, files: &mut Vec<TempPath>) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|own| own.file_type().is_socket());
    if is_socket && is_abandoned(path) {
        let _ = fs::remove_file(path);
    }
    let mask = umask(Mode::from_bits_truncate(0o177));
    let bound = UnixListener::bind(path);
    umask(mask);
    let explain = |error| io::Error::other(format!("cannot listen on {}: {error}", path.display()));
    let listener = bound.map_err(explain)?;
    files.push(TempPath::try_from_path(path)?);
    Ok(listener)
}
