// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two models on a cable, and what they log of it.

use crate::{frames::*, model::*};
use std::{fs, os::unix::fs::PermissionsExt as _, os::unix::net::UnixListener};
use tempfile::TempDir;

/// A model, and the guest's network interface.
fn start(folder: &TempDir, link: &str) -> (Model, Peer) {
    let options = format!("--protocol roce --netdev netdev --link '{link}'");
    let model = Model::start_with(folder, "", &options);
    (model, Peer::connect(folder.path().join("netdev")))
}

/// Frames are lost until the cable is in, so this repeats one.
fn reaches(from: &Peer, to: &Peer, mark: u8) {
    until(|| {
        from.send(&plain(mark, 9018));
        while to.is_readable() {
            if to.receive() == plain(mark, 9018) {
                return Some(());
            }
        }
        None
    });
}

#[test]
fn either_end_and_either_guest_may_come_and_go() {
    let [a, b] = [(); 2].map(|()| TempDir::new().unwrap());
    let cable = a.path().join("the cable");
    let [listen, connect] = ["listen", "connect"].map(|how| format!("{how}:{}", cable.display()));
    let (mut caller, guest_b) = start(&b, &connect);
    let (mut listener, guest_a) = start(&a, &listen);
    reaches(&guest_a, &guest_b, 1);
    for socket in [&cable, &a.path().join("netdev")] {
        assert_eq!(
            fs::metadata(socket).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    guest_a.0.shutdown(std::net::Shutdown::Both).unwrap();
    reaches(&guest_b, &Peer::connect(a.path().join("netdev")), 2);

    assert!(listener.ctl("kill").status.success());
    assert_eq!(listener.end().0, Err(libc::SIGKILL));
    let (listener, guest_a) = start(&a, &listen);
    reaches(&guest_a, &guest_b, 3);

    // The log ends only when `rnic-connect` has.
    assert!(caller.ctl("kill").status.success());
    let (_, log) = caller.end();
    assert!(log.contains("the cable: the peer has gone"), "{log}");
    let (caller, guest_b) = start(&b, &connect);
    reaches(&guest_b, &guest_a, 4);

    caller.log();
    listener.log();
    assert!([a, b]
        .iter()
        .all(|folder| fs::read_dir(folder).unwrap().count() == 0));
}

#[test]
fn a_missing_peer_is_reported_once() {
    for (link, lines) in [("listen:cable", 1), ("connect:cable", 2)] {
        let folder = TempDir::new().unwrap();
        let (model, guest) = start(&folder, link);
        (0..1000).for_each(|_| guest.send(&plain(1, 9000)));
        // There is time for several attempts.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let log = model.log();
        assert!(
            log.contains("the link cable: nothing is connected"),
            "{log}"
        );
        assert_eq!(log.contains("cannot connect yet: No such file"), lines == 2);
        assert_eq!(log.lines().count(), lines, "{log}");
    }
}

#[test]
fn a_peer_that_misbehaves_without_end_cannot_flood_the_log() {
    let folder = TempDir::new().unwrap();
    let (model, _guest) = start(&folder, "listen:cable");
    for _ in 0..30 {
        let mut peer = Peer::connect(folder.path().join("cable"));
        std::io::Write::write_all(&mut peer.0, &[0xff; 4]).unwrap();
        until(|| peer.is_cut_off().then_some(()));
    }
    let log = model.log();
    assert!(
        log.contains("a frame of 4294967295 bytes; the limit is 69632"),
        "{log}"
    );
    assert_eq!(log.lines().count(), 8, "{log}");
}

#[test]
fn a_peer_that_never_reads_is_reported() {
    let folder = TempDir::new().unwrap();
    let listener = UnixListener::bind(folder.path().join("cable")).unwrap();
    let (model, guest) = {
        let options = "--protocol roce --netdev netdev --link connect:cable";
        let model = Model::start_with(&folder, "exec 2>log", options);
        (model, Peer::connect(folder.path().join("netdev")))
    };
    let peer = Peer::new(listener.accept().unwrap().0);
    reaches(&peer, &guest, 1);
    (0..1000).for_each(|_| guest.send(&plain(2, 9000)));
    let log = || fs::read_to_string(folder.path().join("log")).unwrap();
    until(|| log().find("the link cable: the peer has read nothing for 3 s"));
    reaches(&peer, &guest, 3);
    model.log();
    assert_eq!(log().lines().count(), 1, "{}", log());
}
