// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process around a device: a thread for vfio-user, a thread for the engine, and the way out.

mod machine;
mod vfio;

use machine::Machine;
use rnic_model::{Config, Device};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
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
};

/// Where a thread says that the process is to end, and how.
type Exit = mpsc::Sender<io::Result<()>>;

/// Serves until a signal asks it to stop, or something fails for good.
pub fn serve(config: &Config, socket: &Path) -> io::Result<()> {
    let machine = Arc::new(Machine::new(Device::new(config)?)?);
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let listener = listen(socket).map_err(|error| {
        let message = format!("cannot listen on {}: {error}", socket.display());
        io::Error::new(error.kind(), message)
    })?;
    tracing::info!("listening on {}", socket.display());

    let (exit, outcome) = mpsc::channel();
    let (engine, front, front_exit) = (machine.clone(), machine.clone(), exit.clone());
    spawn("engine", &exit, move || engine.run());
    spawn("vfio-user", &exit, move || {
        vfio::serve(listener, &front, front_exit)
    });
    spawn("signals", &exit, move || {
        signals.forever().next();
        Ok(())
    });
    let outcome = outcome.recv().map_err(io::Error::other)?;
    let _ = fs::remove_file(socket);
    // This waits for a write to the flash, and closes connections.
    machine.with(|inner| inner.device.reset());
    outcome
}

/// Starts a thread whose end is the process's.
fn spawn(name: &str, exit: &Exit, work: impl FnOnce() -> io::Result<()> + Send + 'static) {
    let own_exit = exit.clone();
    let started = thread::Builder::new().name(name.into()).spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let _ = own_exit.send(outcome.unwrap_or(Err(io::Error::other("internal error"))));
    });
    if let Err(error) = started {
        let _ = exit.send(Err(error));
    }
}

/// Replaces a socket that a dead process has left, and nothing else.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|own| own.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(refused) {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}
