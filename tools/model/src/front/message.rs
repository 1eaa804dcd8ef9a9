// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The framing of vfio-user: a header, a body, and perhaps descriptors.

use nix::sys::socket::{recvmsg, sendmsg, ControlMessage, ControlMessageOwned, MsgFlags};
use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write as _},
    os::fd::{AsRawFd as _, BorrowedFd, FromRawFd as _, RawFd},
    os::unix::net::UnixStream,
};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The most data in one region access: the protocol's default.
pub const MAX_DATA: usize = 1 << 20;
const REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

/// The body of a reply, or its error.
pub type Reply = nix::Result<Vec<u8>>;

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Header {
    id: u16,
    pub command: u16,
    /// It includes the header.
    size: u32,
    flags: u32,
    error: u32,
}

/// Reads once. The kernel ends a read within any message that has descriptors, so those that come
/// belong to the last message.
pub fn receive(stream: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Vec<File>)> {
    let (mut bytes, mut space) = ([IoSliceMut::new(bytes)], nix::cmsg_space!([RawFd; 64]));
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let received = recvmsg::<()>(stream.as_raw_fd(), &mut bytes, Some(&mut space), flags)?;
    let descriptors = match received.cmsgs().map(|mut all| all.next()) {
        Ok(Some(ControlMessageOwned::ScmRights(descriptors))) => descriptors,
        Ok(_) => Vec::new(),
        Err(_) => {
            tracing::warn!("out of file descriptors: one from QEMU is lost");
            Vec::new()
        }
    };
    // SAFETY: The kernel has just opened it, and nothing else owns it.
    let own = |descriptor| unsafe { File::from_raw_fd(descriptor) };
    Ok((received.bytes, descriptors.into_iter().map(own).collect()))
}

/// Passes a descriptor to another process, with one byte.
pub fn send(channel: &UnixStream, descriptor: BorrowedFd<'_>) -> nix::Result<usize> {
    let (byte, descriptors) = ([IoSlice::new(&[0])], [descriptor.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&descriptors)];
    sendmsg::<()>(channel.as_raw_fd(), &byte, &rights, MsgFlags::empty(), None)
}

/// Reads a message, and puts its body in `body`.
pub fn read(mut source: impl Read, body: &mut Vec<u8>) -> io::Result<Header> {
    let mut header = Header::default();
    source.read_exact(header.as_mut_bytes())?;
    let length = (header.size as usize).wrapping_sub(size_of::<Header>());
    if length > 2 * MAX_DATA {
        return Err(io::Error::other("a message has an impossible size"));
    }
    body.resize(length, 0);
    source.read_exact(body).and(Ok(header))
}

/// Sends the reply to a message, unless the client wants none.
pub fn answer(mut stream: &UnixStream, mut header: Header, reply: Reply) -> io::Result<()> {
    if header.flags & NO_REPLY != 0 {
        return Ok(());
    }
    (header.flags, header.error) = match reply {
        Ok(_) => (REPLY, 0),
        Err(errno) => (REPLY | ERROR, errno as u32),
    };
    let body = reply.unwrap_or_default();
    header.size = (size_of::<Header>() + body.len()) as u32;
    stream.write_all(&[header.as_bytes(), &body].concat())
}
