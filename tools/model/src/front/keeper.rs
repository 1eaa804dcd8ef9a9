// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The second process, `rnic-hangup`, which cleans up after the model.
//!
//! A socket that is closed with a request unread gives its peer `ECONNRESET`, on which QEMU
//! aborts. A plain end of the stream makes the device vanish, but QEMU goes on waiting for any
//! reply that is due. A model that is killed can see to neither, so the keeper holds a copy of the
//! socket and does. It also removes the sockets' files, which the model's filter does not allow.

use super::{
    message::{receive, send, serve, BATCH},
    sandbox,
};
use nix::{
    errno::Errno,
    fcntl::{fcntl, FcntlArg, OFlag},
    poll::{ppoll, PollFd, PollFlags},
    sys::{prctl, signal::SigSet, wait::waitpid},
    unistd::{fork, ForkResult, Pid},
};
use std::{
    io::{self, Read as _, Write as _},
    mem,
    net::Shutdown,
    os::fd::{AsFd as _, OwnedFd},
    os::unix::net::UnixStream,
    process,
    time::{Duration, Instant},
};
use tempfile::TempPath;

const TIMEOUT: Duration = Duration::from_secs(10);
/// QEMU has sent all that it had queued once it is silent for this long.
const QUIET: Duration = Duration::from_millis(50);
/// A successor waits a second for the sockets.
const LONGEST_BACKLOG: Duration = Duration::from_millis(500);

/// A message on the channel is one byte. With a descriptor it brings QEMU's connection, and
/// without one it announces an orderly exit.
pub struct Keeper {
    pid: Pid,
    channel: UnixStream,
}

impl Keeper {
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn start(sockets: Vec<TempPath>) -> io::Result<Self> {
        let (channel, keepers_end) = UnixStream::pair()?;
        channel.set_read_timeout(Some(TIMEOUT))?;
        channel.set_write_timeout(Some(TIMEOUT))?;
        // SAFETY: There is no other thread, which could have left a lock held.
        let ForkResult::Parent { child: pid } = (unsafe { fork() })? else {
            drop(channel);
            keep(&keepers_end, sockets);
            process::exit(0);
        };
        mem::forget(sockets);
        Ok(Self { pid, channel })
    }

    /// Gives it the connection to end, in place of the previous one.
    pub fn hold(&self, qemu: &UnixStream) -> nix::Result<usize> {
        send(&self.channel, qemu.as_fd())
    }

    /// Has it clean up, and waits until it has.
    pub fn finish(&self) -> io::Result<()> {
        (&self.channel).write_all(&[0])?;
        (&self.channel).read_to_end(&mut Vec::new())?;
        Ok(waitpid(self.pid, None).map(drop)?)
    }
}

fn keep(channel: &UnixStream, sockets: Vec<TempPath>) {
    // A signal to the model's name or process group must not end this process as well.
    let _ = SigSet::all().thread_block();
    let _ = prctl::set_name(c"rnic-hangup");
    if sandbox::confine_keeper().is_err() {
        // The model fails likewise, and reports it.
        return;
    }
    let mut qemu = None;
    let killed = loop {
        let Ok((1, mut descriptors)) = receive(channel, &mut [0]) else {
            // The model's successor may have replaced the sockets already.
            mem::forget(sockets);
            break true;
        };
        match descriptors.pop() {
            Some(connection) => qemu = Some(UnixStream::from(OwnedFd::from(connection))),
            None => break false,
        }
    };
    if let Some(qemu) = qemu {
        let _ = hang_up(&qemu, killed);
    }
}

/// Refuses the requests that are left, and ends the connection.
fn hang_up(mut qemu: &UnixStream, killed: bool) -> io::Result<()> {
    fcntl(qemu, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut buffer = vec![0; BATCH];
    let mut refuse = move || serve(qemu, &mut buffer, |_, _, _| Err(Errno::ENODEV)).is_ok();
    // A model that was stopped first has let the socket fill, and QEMU has queued the rest.
    if killed {
        let end = Instant::now() + LONGEST_BACKLOG;
        let mut input = [PollFd::new(qemu.as_fd(), PollFlags::POLLIN)];
        let mut has_more = || ppoll(&mut input, Some(QUIET.into()), None) == Ok(1);
        while Instant::now() < end && has_more() && refuse() {}
    }
    qemu.shutdown(Shutdown::Read)?;
    while refuse() {}
    qemu.shutdown(Shutdown::Write)?;
    io::copy(&mut qemu, &mut io::sink()).map(drop)
}
