// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet port, which a RoCE adapter shares with the guest's network interface.

mod host;
mod offload;
mod queue;
mod stream;
mod tap;
mod udp;
mod warnings;

pub use host::{HostPort, Link, Socket};
pub use stream::Acceptor;
pub use tap::Tap;
pub use warnings::Warnings;

use std::os::fd::BorrowedFd;

/// The longest frame that the host's port passes. It is QEMU's limit, and above any MTU.
pub const MAX_FRAME: usize = 68 << 10;
/// What QPs may send at once, and what one poll reads from one side.
const BURST: usize = 256 << 10;
/// The size of the queue towards the link, and of that towards the guest.
const QUEUE: usize = 5 * BURST;

/// Is shown a frame from the link, and says whether the adapter keeps it from the guest.
pub type Claim<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

/// What the RoCE transport needs of a port: the host's, or a simulated one. No call blocks.
pub trait Ethernet: Send {
    /// Whether the queue towards the link is short. If not, QPs hold back until a poll has made
    /// room. After a yes they may send 256 KiB without asking again.
    fn has_room(&self) -> bool;

    /// Queues a frame of `length` bytes. `fill` writes every one.
    fn send(&mut self, length: usize, fill: &mut dyn FnMut(&mut [u8]));

    /// Hands the link what is queued, as far as it takes it.
    fn flush(&mut self);

    /// Moves a bounded batch of frames in each direction, and says whether there were any.
    ///
    /// With a `claim`, UDP port 4791 is the adapter's, and what the guest sends to it is dropped.
    /// Without one, the port only joins the guest to the link.
    fn poll(&mut self, claim: Option<Claim<'_>>) -> bool;

    /// Readable when [`poll`](Self::poll) has something to do. It stays the same for good.
    fn fd(&self) -> Option<BorrowedFd<'_>>;
}
