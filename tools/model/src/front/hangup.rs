// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Leaving QEMU in a way that it survives.
//!
//! A socket that is closed with a request unread gives its peer `ECONNRESET`, on which QEMU 11.1
//! aborts. The end of the stream only makes the device vanish. A process that is killed cannot
//! see to that, so a second one shares its descriptors and hangs up for it.

use super::sandbox;
use rnic_model::Config;
use std::{
    io,
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsRawFd as _, FromRawFd as _, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    path::Path,
    process, ptr,
};

/// QEMU is accepted while no guest has connections, so its descriptor is a low one.
const DESCRIPTORS: RawFd = 256;

/// The process that hangs up if this one ends without dropping it.
pub struct Keeper {
    pid: libc::pid_t,
    /// What the other process waits on, in the table that the two share.
    _model: OwnedFd,
}

impl Keeper {
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn start(socket: &Path) -> io::Result<Self> {
        // SAFETY: This touches no memory.
        let model = checked(unsafe { libc::syscall(libc::SYS_pidfd_open, process::id(), 0) })?;
        // SAFETY: It is open, and nothing else owns it.
        let model = unsafe { OwnedFd::from_raw_fd(model) };
        let flags = libc::c_long::from(libc::CLONE_FILES | libc::SIGCHLD);
        // SAFETY: The child gets a copy of the memory, in which no other thread has left a lock
        // held. It never returns, so it closes no descriptor that this process owns.
        let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize) })?;
        if pid == 0 {
            keep(&model, socket);
        }
        Ok(Self { pid, _model: model })
    }

    pub fn pid(&self) -> libc::pid_t {
        self.pid
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // SAFETY: These touch no memory, and the process is a child that has not been waited for.
        unsafe {
            if libc::kill(self.pid, libc::SIGKILL) == 0 {
                libc::waitpid(self.pid, ptr::null_mut(), 0);
            }
        }
    }
}

fn checked(result: libc::c_long) -> io::Result<libc::c_int> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result as libc::c_int),
    }
}

/// The second process. It has a name of its own and takes no signals, so that what is aimed at the
/// model misses it.
fn keep(model: &OwnedFd, socket: &Path) -> ! {
    let mut all = MaybeUninit::uninit();
    // SAFETY: The set is filled before it is read, and the name ends with a NUL.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), ptr::null_mut());
        libc::prctl(libc::PR_SET_NAME, c"rnic-hangup".as_ptr());
    }
    // The model reports it if there can be no filter.
    let _ = sandbox::enter(&Config::new([0; 6]), None);
    let mut ended = libc::pollfd {
        fd: model.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: There is one entry, as stated. With every signal blocked, nothing interrupts this.
    if unsafe { libc::ppoll(&mut ended, 1, ptr::null(), ptr::null()) } == 1 {
        hang_up(socket);
    }
    // SAFETY: This only ends the process.
    unsafe { libc::_exit(0) }
}

/// Ends the connection that was accepted on `socket`, if there is one.
pub fn hang_up(socket: &Path) {
    // The vfio-user server keeps the stream to itself, so it has to be found.
    for mut stream in (0..DESCRIPTORS).filter_map(duplicate) {
        let address = stream.local_addr();
        let ours = address.is_ok_and(|address| address.as_pathname() == Some(socket));
        // The listener has the same name, but no peer.
        if ours && stream.peer_addr().is_ok() && stream.shutdown(Shutdown::Both).is_ok() {
            let _ = io::copy(&mut stream, &mut io::sink());
        }
    }
}

/// If the descriptor is no Unix socket, the result has no address.
fn duplicate(descriptor: RawFd) -> Option<UnixStream> {
    // SAFETY: This touches no memory, and leaves the descriptor as it is or fails if it is closed.
    let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
    // SAFETY: The copy is open, and nothing else owns it.
    (copy >= 0).then(|| unsafe { UnixStream::from_raw_fd(copy) })
}
