// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Leaving QEMU in a way that it survives.
//!
//! A socket that is closed with a request unread gives its peer `ECONNRESET`, on which QEMU 11.1
//! aborts. The end of the stream only makes the device vanish.

use std::{
    io,
    net::Shutdown,
    os::{
        fd::{FromRawFd as _, RawFd},
        unix::net::UnixStream,
    },
    path::Path,
};

/// QEMU is accepted while no guest has connections, so its descriptor is a low one.
const DESCRIPTORS: RawFd = 256;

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
