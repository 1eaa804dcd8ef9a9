// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The framing of vfio-user: a header, a body, and perhaps descriptors.

use nix::sys::socket::{recvmsg, sendmsg, ControlMessage, ControlMessageOwned, MsgFlags};
use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write as _},
    mem,
    os::fd::{AsRawFd as _, BorrowedFd, FromRawFd as _, RawFd},
    os::unix::net::UnixStream,
};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The most data in one region access: the protocol's default.
pub const MAX_DATA: usize = 1 << 20;
/// The size of a buffer for [`serve`].
pub const BATCH: usize = 64 << 10;
const REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

/// The body of a reply, or its error.
pub type Reply = nix::Result<Vec<u8>>;
/// The descriptors that came with a message.
pub type Files<'a> = std::vec::Drain<'a, File>;

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    id: u16,
    command: u16,
    /// It includes the header.
    size: u32,
    flags: u32,
    error: u32,
}

/// Answers all the messages that have arrived: QEMU does not wait for its register writes, and
/// queues those that the socket cannot take. They stay in the socket until they are answered, so
/// that the keeper finds them if the model ends first.
pub fn serve(
    stream: &UnixStream,
    buffer: &mut [u8],
    mut execute: impl FnMut(u16, &[u8], Files) -> Reply,
) -> io::Result<()> {
    let (seen @ 1.., mut files) = receive_with(stream, buffer, MsgFlags::MSG_PEEK)? else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let (mut batch, mut rest, mut body) = (&buffer[..seen], Rest { stream, seen }, Vec::new());
    while !batch.is_empty() {
        // The last message may not have arrived whole.
        let header = read(Read::chain(&mut batch, &mut rest), &mut body)?;
        // The kernel ends a read within any message that has descriptors.
        let files = files.drain(..if batch.is_empty() { files.len() } else { 0 });
        answer(stream, header, execute(header.command, &body, files))?;
    }
    rest.drop_seen()
}

/// A stream from past the bytes that were peeked at.
struct Rest<'a> {
    stream: &'a UnixStream,
    seen: usize,
}

impl Rest<'_> {
    fn drop_seen(&mut self) -> io::Result<()> {
        let mut seen = self.stream.take(mem::take(&mut self.seen) as u64);
        io::copy(&mut seen, &mut io::sink()).map(drop)
    }
}

impl Read for Rest<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.drop_seen()?;
        self.stream.read(bytes)
    }
}

/// Reads once, with any descriptors.
pub fn receive(stream: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Vec<File>)> {
    receive_with(stream, bytes, MsgFlags::empty())
}

fn receive_with(
    stream: &UnixStream,
    bytes: &mut [u8],
    flags: MsgFlags,
) -> io::Result<(usize, Vec<File>)> {
    let (mut bytes, mut space) = ([IoSliceMut::new(bytes)], nix::cmsg_space!([RawFd; 64]));
    let flags = flags | MsgFlags::MSG_CMSG_CLOEXEC;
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
fn read(mut source: impl Read, body: &mut Vec<u8>) -> io::Result<Header> {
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
fn answer(mut stream: &UnixStream, mut header: Header, reply: Reply) -> io::Result<()> {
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
