// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process around a device: its sockets, its threads, and the way out.

mod control;
mod hangup;
mod machine;
mod pace;
mod sandbox;
mod vfio;

use hangup::Keeper;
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
    time::Duration,
};

/// Where a thread says that the process is to end, and how.
type Exit = mpsc::Sender<io::Result<()>>;

/// Serves until a signal asks it to stop, or something fails for good.
pub fn serve(config: &Config, socket: &Path, control: Option<&Path>) -> io::Result<()> {
    // SAFETY: This is still the only thread.
    let keeper = unsafe { Keeper::start(socket) }
        .inspect_err(|error| tracing::warn!("killing the model may abort QEMU: {error}"))
        .ok();
    let machine = Arc::new(Machine::new(Device::new(config)?)?);
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let control = control.map(listen).transpose()?;
    let (listener, _socket) = listen(socket)?;
    if let Err(error) = sandbox::enter(config, keeper.as_ref().map(Keeper::pid)) {
        tracing::warn!("running without a system call filter: {error}");
    }
    tracing::info!("listening on {}", socket.display());

    let (exit, outcome) = mpsc::channel();
    let _control = control.map(|(listener, file)| {
        let machine = machine.clone();
        spawn("control", &exit, move || {
            control::serve(&listener, &machine)
        });
        file
    });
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
    // This waits for a write to the flash, and closes connections.
    machine.with(|inner| inner.device.reset());
    hangup::hang_up(socket);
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

/// A socket's name, which goes when this does.
struct SocketFile<'a>(&'a Path);

impl Drop for SocketFile<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0);
    }
}

/// A killed model's keeper holds its sockets for a moment longer, so this tries for a second.
fn is_abandoned(socket: &Path) -> bool {
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    [0, 10, 90, 900].into_iter().any(|pause| {
        thread::sleep(Duration::from_millis(pause));
        UnixStream::connect(socket).is_err_and(refused)
    })
}

/// Makes a socket for this user alone. It replaces one that a dead process has left, but nothing
/// else. No other thread may be running.
fn listen(path: &Path) -> io::Result<(UnixListener, SocketFile<'_>)> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|own| own.file_type().is_socket());
    if is_socket && is_abandoned(path) {
        let _ = fs::remove_file(path);
    }
    // SAFETY: `umask` only sets a number.
    let set_mask = |mask| unsafe { libc::umask(mask) };
    let mask = set_mask(0o177);
    let bound = UnixListener::bind(path);
    set_mask(mask);
    match bound {
        Ok(listener) => Ok((listener, SocketFile(path))),
        Err(error) => Err(io::Error::other(format!(
            "cannot listen on {}: {error}",
            path.display()
        ))),
    }
}
