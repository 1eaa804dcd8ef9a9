// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connections on which nothing moves: how long they last, and what the host's sockets hold.

use super::rig::*;
use nix::sys::socket::{getpeername, SockaddrIn};
use std::{fs, io::Write as _, os::fd::AsRawFd as _};

/// The connections that keep the host's own buffer sizes, and the size for the others.
const SELF_TUNING: usize = 16;
const BUFFER: u64 = 128 << 10;
/// The most in one write of the adapter, which a socket may hold on top of that.
const ONE_WRITE: u64 = 584 << 10;
const SO_BUF_LOCK: libc::c_int = 72;

/// The bytes in one of the queues of the peer's socket.
fn queued(peer: &Peer, request: libc::Ioctl) -> u64 {
    let mut count: libc::c_int = 0;
    // SAFETY: Both requests that are used here store one `int`.
    let result = unsafe { libc::ioctl(peer.0.as_raw_fd(), request, &mut count) };
    assert_eq!(result, 0);
    count as u64
}

/// Whether the adapter's end of this connection leaves the sizes of its buffers to the host.
fn is_self_tuning(peer: &Peer) -> bool {
    let address = peer.0.local_addr().unwrap();
    let is_its = |fd: &_| getpeername(*fd).is_ok_and(|far: SockaddrIn| address == far.into());
    let files = fs::read_dir("/proc/self/fd").unwrap();
    let mut fds = files.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
    let (fd, mut locks, mut size) = (fds.find(is_its).unwrap(), 0 as libc::c_int, 4);
    let value = (&raw mut locks).cast();
    // SAFETY: The option is one `int`, as `size` says.
    let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, SO_BUF_LOCK, value, &mut size) };
    assert_eq!(result, 0);
    locks == 0
}

/// Makes connections, each of which `stall` fills. It returns what the adapter's socket holds.
fn assert_few_hold_much(
    count: usize,
    most: u64,
    mut stall: impl FnMut(&mut Host, &mut Peer) -> u64,
) {
    let subnet = Subnet::new();
    let mut host = subnet.server();
    let (mut peers, mut held) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let (mut peer, _) = Peer::connect(subnet, &mut host);
        held.push(stall(&mut host, &mut peer));
        peers.push(peer);
        host.advance(timing::QP_WATCH);
    }
    // Whether the host then enlarges a buffer depends on its kernel, and on timing.
    let tuning = (0..count).filter(|&index| is_self_tuning(&peers[index]));
    assert_eq!(Vec::from_iter(tuning), Vec::from_iter(0..SELF_TUNING));
    let others = &held[SELF_TUNING..];
    // The counters are the whole adapter's, so a late write of one socket may count for another.
    let mean = others.iter().sum::<u64>() / others.len() as u64;
    assert!(mean <= most, "the others hold {mean} bytes each");
}

#[test]
fn few_sockets_hold_much_for_peers_that_do_not_read() {
    const HUGE: u32 = 1 << 28;
    let mut source = None;
    assert_few_hold_much(200, BUFFER + ONE_WRITE, |host, peer| {
        let source = source.get_or_insert_with(|| host.repeated(HUGE as usize));
        let before = host.counter(Counter::TX_BYTES);
        peer.say(host, &read_frame(1, source.sge(0, HUGE)));
        host.until(|_| (!peer.is_quiet()).then_some(()));
        host.pump(0);
        host.counter(Counter::TX_BYTES) - before - queued(peer, libc::FIONREAD)
    });
}

#[test]
fn few_sockets_hold_much_for_qps_that_post_no_receive() {
    assert_few_hold_much(2 * SELF_TUNING, BUFFER, |host, peer| {
        // The host enlarges a receive buffer only while it is being read.
        let bulk = write_frame(host.blank(60_000).whole(), &[1; 60_000]).repeat(64);
        let (before, send) = (host.counter(Counter::RX_BYTES), send_frame(1, &[]));
        peer.say(host, &bulk);
        peer.say(host, &send);
        let read = |host: &mut Host| host.counter(Counter::RX_BYTES) - before;
        let mut written = (bulk.len() + send.len()) as u64;
        host.until(|host| (read(host) == written).then_some(()));
        written += peer.0.write(&bulk).unwrap() as u64;
        host.pump(0);
        written.saturating_sub(queued(peer, libc::TIOCOUTQ) + read(host))
    });
}

#[test]
fn a_read_or_an_atomic_that_is_never_answered_ends_the_connection() {
    for kind in [WrType::RDMA_READ, WrType::FETCH_ADD] {
        let subnet = Subnet::new();
        let mut host = subnet.server();
        let ((mut peer, qp), sink) = (Peer::connect(subnet, &mut host), host.blank(8));
        host.post(qp, work(kind), &[sink.whole()]);
        peer.hear(&mut host, 52);
        host.advance(wire::SILENCE * 9 / 10);
        assert_eq!(host.results(qp), []);
        host.advance(wire::SILENCE / 10);
        assert!(host.outcome(qp).is_err());
        assert_eq!(host.events_of(qp), [EventId::LLP_CONNECTION_LOST]);
    }
}
