// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The second process, `rnic-hangup`, which cleans up after the model.
//!
//! A socket that is closed with a request unread gives its peer `ECONNRESET`, on which QEMU
//! aborts. A plain end of the stream only makes the device vanish. A model that is killed cannot
//! empty its socket, so the keeper holds a copy and does it. It also removes the sockets' files,
//! which the model's filter does not allow.

use super::{
    message::{receive, send},
    sandbox,
};
use nix::{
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
    time::Duration,
};
use tempfile::TempPath;

const TIMEOUT: Duration = Duration::from_secs(10);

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
    loop {
        let Ok((1, mut descriptors)) = receive(channel, &mut [0]) else {
            // The model was killed, and its successor may have replaced the sockets already.
            mem::forget(sockets);
            break;
        };
        match descriptors.pop() {
            Some(connection) => qemu = Some(UnixStream::from(OwnedFd::from(connection))),
            None => break,
        }
    }
    if let Some(mut qemu) = qemu.filter(|qemu| qemu.shutdown(Shutdown::Both).is_ok()) {
        let _ = io::copy(&mut qemu, &mut io::sink());
    }
}
