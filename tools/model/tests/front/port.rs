// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's Ethernet port, with the test in the adapter's place.

use crate::frames::*;
use rnic_model::port::{Acceptor, Ethernet as _, HostPort, Link, Socket, MAX_FRAME};
use std::{
    io::{self, Read as _, Write as _},
    os::fd::{AsFd, BorrowedFd},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::Mutex,
};
use tempfile::TempDir;

/// A port, the guest behind it, and the frames that its adapter has kept.
pub struct Rig {
    pub port: HostPort,
    pub guest: Peer,
    pub kept: Vec<Vec<u8>>,
    folder: TempDir,
}

fn listen(path: &Path) -> Socket<'_> {
    let listener = UnixListener::bind(path).unwrap();
    listener.set_nonblocking(true).unwrap();
    Socket(path, Box::new(listener))
}

impl Rig {
    pub fn new(link: Link<'_>) -> Self {
        let folder = TempDir::new().unwrap();
        let netdev = folder.path().join("netdev");
        let mut port = HostPort::new(listen(&netdev), link).unwrap();
        let guest = Peer::connect(netdev);
        port.poll(None);
        Self {
            port,
            guest,
            kept: Vec::new(),
            folder,
        }
    }

    /// It listens for its link in `folder`.
    fn listening(folder: &TempDir) -> Self {
        Self::new(Link::Cable(listen(&folder.path().join("link"))))
    }

    fn plug(&mut self, folder: &TempDir) -> Peer {
        let peer = Peer::connect(folder.path().join("link"));
        self.poll();
        peer
    }

    /// The adapter keeps the frames that have port 4791 after an IP header without options.
    pub fn poll(&mut self) -> bool {
        self.port.poll(Some(&mut |frame: &[u8]| {
            let is_roce = |at| frame.get(at..at + 2) == Some(&ROCE.to_be_bytes());
            let keep = [36, 40, 56, 60].into_iter().any(is_roce);
            self.kept.extend(keep.then(|| frame.to_vec()));
            keep
        }))
    }

    pub fn settle(&mut self) {
        while self.poll() {}
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.port
            .send(frame.len(), &mut |space| space.copy_from_slice(frame));
    }

    /// Sends until the port has no room, and returns how many frames that took.
    fn fill(&mut self, frame: &[u8]) -> usize {
        let mut count = 0;
        while self.port.has_room() {
            self.send(frame);
            self.port.flush();
            count += 1;
            assert!(count * frame.len() < 16 << 20, "it never runs out of room");
        }
        count
    }
}

/// Gives one connection.
struct Connected(Mutex<Option<UnixStream>>, UnixStream);

impl AsFd for Connected {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}

impl Acceptor for Connected {
    fn accept(&self) -> io::Result<UnixStream> {
        (self.0.lock().unwrap().take()).ok_or(io::ErrorKind::WouldBlock.into())
    }
}

fn cable() -> [Rig; 2] {
    <[_; 2]>::from(UnixStream::pair().unwrap()).map(|end| {
        // A socket whose peer has gone is readable, so the port accepts at its first poll.
        let acceptor = Connected(Mutex::new(Some(end)), UnixStream::pair().unwrap().0);
        Rig::new(Link::Cable(Socket(Path::new("cable"), Box::new(acceptor))))
    })
}

#[test]
fn the_adapter_keeps_what_it_claims_and_the_guest_gets_the_rest() {
    let [mut a, mut b] = cable();
    let (roce, other) = (Datagram::new(1, ROCE, 4112).frame(), plain(1, 9018));
    a.send(&roce);
    a.guest.send(&other);
    assert!(a.poll() && b.poll());
    assert_eq!((&b.kept[..], b.guest.receive()), (&[roce][..], other));
    assert!(!b.poll() && !b.guest.is_readable() && !a.guest.is_readable());
}

#[test]
fn two_ports_that_flood_each_other_lose_nothing_and_never_block() {
    const COUNT: usize = 3000;
    let frame = |number: usize| Datagram::new(number as u16, ROCE, 4000 + number % 7).frame();
    let frames = Vec::from_iter((0..COUNT).map(frame));
    let (mut rigs, mut sent) = (cable(), [0; 2]);
    for _ in 0..COUNT {
        for (rig, sent) in rigs.iter_mut().zip(&mut sent) {
            // 60 of them are just within what one answer allows.
            while *sent < COUNT && rig.port.has_room() {
                frames[*sent..][..60]
                    .iter()
                    .for_each(|frame| rig.send(frame));
                *sent += 60;
                rig.port.flush();
            }
        }
        rigs.iter_mut().for_each(|rig| _ = rig.poll());
    }
    assert!(rigs.iter().all(|rig| rig.kept == frames));
}

#[test]
fn the_guest_cannot_send_to_the_adapters_udp_port() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::listening(&folder);
    let peer = rig.plug(&folder);
    let base = Datagram::new(1, ROCE, 100);
    let (ipv4, ipv6) = (base.frame(), Datagram { ipv6: true, ..base }.frame());
    let edit = |frame: &[u8], (at, byte): (usize, u8), place: usize, more: &[u8]| {
        let mut frame = [&frame[..place], more, &frame[place..]].concat();
        frame[at] = byte;
        frame
    };
    let forgeries = [
        Datagram { vlan: true, ..base }.frame(),
        edit(&ipv4, (12, 0x88), 12, &[0, 0xa8, 0, 1, 0x81, 0, 0, 2]),
        // With options, and as a first fragment.
        edit(&ipv4, (14, 0x46), 34, &[1; 4]),
        edit(&ipv4, (20, 0x20), 0, &[]),
        edit(&ipv6, (20, 60), 54, &[17, 0, 1, 4, 0, 0, 0, 0]),
        edit(&ipv6, (20, 44), 54, &[17, 0, 0, 1, 0, 0, 0, 9]),
        ipv4.clone(),
        ipv6.clone(),
    ];
    let harmless = [
        Datagram::new(1, ROCE + 1, 100).frame(),
        // TCP, later fragments, and frames that end within their headers.
        edit(&ipv4, (23, 6), 0, &[]),
        edit(&ipv4, (21, 1), 0, &[]),
        edit(&ipv6, (20, 44), 54, &[17, 0, 0, 8, 0, 0, 0, 9]),
    ];
    let short = (14..42).map(|length| ipv4[..length].to_vec());
    let short = short.chain((14..62).map(|length| ipv6[..length].to_vec()));
    forgeries.iter().for_each(|frame| rig.guest.send(frame));
    for frame in harmless.into_iter().chain(short) {
        rig.guest.send(&frame);
        rig.settle();
        assert_eq!(peer.receive(), frame);
    }

    // Without an adapter the port is the guest's, in both directions.
    rig.guest.send(&ipv4);
    peer.send(&ipv6);
    rig.port.poll(None);
    assert_eq!((peer.receive(), rig.guest.receive()), (ipv4, ipv6));
}

#[test]
fn a_frame_may_arrive_in_pieces_and_have_any_length_up_to_the_limit() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::listening(&folder);
    let mut peer = rig.plug(&folder);
    for byte in [framed(&[]), framed(&[1; 13]), framed(&plain(2, 14))].concat() {
        peer.0.write_all(&[byte]).unwrap();
        rig.poll();
    }
    assert_eq!(rig.guest.receive(), plain(2, 14));
    peer.send(&plain(3, MAX_FRAME));
    rig.settle();
    assert_eq!(rig.guest.receive(), plain(3, MAX_FRAME));
    rig.send(&plain(4, MAX_FRAME + 1));
    rig.send(&plain(5, MAX_FRAME));
    rig.port.flush();
    assert_eq!(peer.receive(), plain(5, MAX_FRAME));
}

#[test]
fn an_impossible_length_cuts_its_sender_off_and_the_next_starts_afresh() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::listening(&folder);
    for length in [MAX_FRAME as u32 + 1, u32::MAX, u32::from_be_bytes(*b"GET ")] {
        let mut peer = rig.plug(&folder);
        peer.send(&plain(1, 60));
        rig.settle();
        assert_eq!(rig.guest.receive(), plain(1, 60));
        for socket in [&mut peer.0, &mut rig.guest.0] {
            socket
                .write_all(&[length.to_be_bytes(); 3].concat())
                .unwrap();
        }
        rig.settle();
        assert!(peer.is_cut_off() && rig.guest.is_cut_off());
        rig.guest = Peer::connect(rig.folder.path().join("netdev"));
        rig.poll();
    }
}

#[test]
fn a_new_peer_gets_no_part_of_the_old_ones_frames() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::listening(&folder);
    rig.send(&plain(1, 60));
    let mut old = rig.plug(&folder);
    let intruder = rig.plug(&folder);
    assert!(intruder.is_cut_off() && !old.is_readable());

    old.0.write_all(&framed(&plain(2, 100))[..50]).unwrap();
    rig.poll();
    rig.fill(&plain(3, 5001));
    old.0.shutdown(std::net::Shutdown::Both).unwrap();
    let new = rig.plug(&folder);
    assert!(rig.port.has_room());
    new.send(&plain(4, 60));
    rig.send(&plain(5, 60));
    rig.port.flush();
    rig.settle();
    assert_eq!(
        (rig.guest.receive(), new.receive()),
        (plain(4, 60), plain(5, 60))
    );
}

#[test]
fn a_peer_that_never_reads_is_still_heard_and_costs_a_fixed_amount_of_memory() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::listening(&folder);
    let mut peer = rig.plug(&folder);
    let frame = plain(1, 5001);
    rig.fill(&frame);
    // 40 MB are offered, by an adapter that does not ask for room, and by the guest.
    for _ in 0..4000 {
        rig.send(&frame);
        rig.guest.send(&frame);
        rig.poll();
    }
    peer.send(&plain(2, 60));
    rig.poll();
    assert_eq!(rig.guest.receive(), plain(2, 60));

    assert!(!rig.port.has_room());
    let (mut bytes, mut piece) = (Vec::new(), vec![0; 1 << 20]);
    while peer.is_readable() || rig.poll() {
        let count = peer.0.read(&mut piece).unwrap();
        bytes.extend_from_slice(&piece[..count]);
    }
    assert!((1 << 20..4 << 20).contains(&bytes.len()), "{}", bytes.len());
    assert!(bytes
        .chunks(4 + frame.len())
        .all(|own| own == framed(&frame)));
    rig.send(&plain(3, 60));
    rig.port.flush();
    assert_eq!(peer.receive(), plain(3, 60));
}

#[test]
fn a_guest_that_never_reads_does_not_hold_up_the_adapter() {
    let [mut a, mut b] = cable();
    for number in 0..2000 {
        a.send(&plain(1, 9000));
        a.send(&Datagram::new(number, ROCE, 16).frame());
        a.port.flush();
        b.poll();
    }
    assert_eq!(b.kept.len(), 2000);
}

#[test]
fn its_descriptor_is_readable_when_a_full_link_has_room_again() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::listening(&folder);
    let mut peer = rig.plug(&folder);
    rig.fill(&plain(1, 5001));
    assert!(!rig.poll());
    while peer.is_readable() {
        assert_ne!(peer.0.read(&mut vec![0; 1 << 20]).unwrap(), 0);
    }
    assert!(is_readable(rig.port.fd().unwrap()));
    assert!(rig.poll() && rig.port.has_room());
}

#[test]
fn without_a_link_frames_are_dropped_and_nothing_waits() {
    let folder = TempDir::new().unwrap();
    for mut rig in [Rig::new(Link::None), Rig::listening(&folder)] {
        for _ in 0..1000 {
            rig.send(&plain(1, 9000));
            rig.guest.send(&plain(2, 9000));
            assert!(rig.poll() && rig.port.has_room());
        }
        assert!(!rig.guest.is_readable());
    }
}
