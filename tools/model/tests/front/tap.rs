// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ports on taps of one bridge, where the host's kernel does the segmentation.

use crate::{frames::*, model::*, port::Rig};
use rnic_model::port::{Ethernet as _, Link, Tap};
use std::{env, fs, net::UdpSocket, process::Command, thread};
use tempfile::TempDir;

fn ip(line: &str) {
    let output = Command::new("ip").args(line.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {line}: {output:?}");
}

/// Runs the calling test again in a network of its own, which has the taps a0 and b0 on a bridge.
fn in_namespace(test: impl FnOnce()) {
    const INSIDE: &str = "RNIC_TEST_NAMESPACE";
    if env::var_os(INSIDE).is_some() {
        // The host then says nothing of its own accord.
        fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
        ip("link add br0 up mtu 9000 type bridge mcast_snooping 0");
        for tap in ["a0", "b0"] {
            ip(&format!("tuntap add {tap} mode tap"));
            ip(&format!("link set {tap} mtu 9000 master br0 up"));
        }
        return test();
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net"]).env(INSIDE, "1");
    command.arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    let output = command.output().unwrap();
    let (out, err) = (text(output.stdout), text(output.stderr));
    assert!(out.contains("ok. 1 passed"), "{out}{err}");
}

fn rig(name: &str, offload: bool) -> Rig {
    let rig = Rig::new(Link::Tap(Tap::open(name, offload).unwrap()));
    let forwards = || {
        let output = Command::new("ip")
            .args(["-d", "link", "show", name])
            .output();
        text(output.unwrap().stdout).find("state forwarding")
    };
    until(forwards);
    rig
}

/// The frames that were written to a tap, and those that it has given, where a super-frame is one.
fn traffic(name: &str) -> (usize, usize) {
    let table = fs::read_to_string("/proc/net/dev").unwrap();
    let row = table.split(&format!("{name}:")).nth(1).unwrap();
    let column = |n| row.split_whitespace().nth(n).unwrap().parse().unwrap();
    (column(1), column(9))
}

/// Bursts, each with the number of writes that it takes over IPv4 and over IPv6.
fn bursts(base: Datagram) -> Vec<(Vec<Datagram>, [usize; 2])> {
    let sized = |sizes: &[usize]| {
        let datagram = |(n, &size)| Datagram {
            id: base.id.wrapping_add(n as u16),
            size,
            ..base
        };
        Vec::from_iter(sizes.iter().enumerate().map(datagram))
    };
    let third_is = |change: fn(&mut Datagram)| {
        let mut burst = sized(&[100; 5]);
        change(&mut burst[2]);
        burst
    };
    vec![
        (sized(&[4112; 31]), [3, 3]),
        (sized(&[20; 129]), [3, 3]),
        (sized(&[1056, 1040, 1040, 1040, 17, 1040]), [3, 3]),
        (sized(&[16, 17, 0, 0]), [4, 4]),
        (third_is(|own| own.id = 9), [3, 1]),
        (third_is(|own| own.ttl = 9), [3, 3]),
        (third_is(|own| own.vlan ^= true), [3, 3]),
        (third_is(|own| own.checksum = true), [3, 3]),
    ]
}

#[test]
fn a_burst_arrives_as_it_was_sent_whoever_cuts_it_up() {
    in_namespace(|| {
        for (sender, receiver) in [(true, true), (true, false), (false, true)] {
            let (mut a, mut b) = (rig("a0", sender), rig("b0", receiver));
            for (ipv6, vlan) in [(false, false), (false, true), (true, false), (true, true)] {
                let base = Datagram {
                    ipv6,
                    vlan,
                    ..Datagram::new(0xfffe, ROCE, 0)
                };
                for (burst, writes) in bursts(base) {
                    let before = (traffic("a0").0, traffic("b0").1);
                    burst.iter().for_each(|own| a.send(&own.frame()));
                    a.port.flush();
                    until(|| {
                        b.settle();
                        (b.kept.len() >= burst.len()).then_some(())
                    });
                    let case = format!("offload {sender} to {receiver}: {burst:?}");
                    for (own, frame) in burst.iter().zip(b.kept.drain(..)) {
                        let summed = Datagram {
                            checksum: true,
                            ..*own
                        };
                        assert!(frame == own.frame() || frame == summed.frame(), "{case}");
                    }
                    let count = |batched| {
                        if batched {
                            writes[usize::from(ipv6)]
                        } else {
                            burst.len()
                        }
                    };
                    let counts = (traffic("a0").0 - before.0, traffic("b0").1 - before.1);
                    assert_eq!(counts, (count(sender), count(sender && receiver)), "{case}");
                }
            }
        }
    });
}

#[test]
fn the_guest_gets_single_frames_with_finished_checksums() {
    in_namespace(|| {
        let (mut a, mut b) = (rig("a0", true), rig("b0", true));
        for ipv6 in [false, true] {
            let burst = [(1, 9), (2, 9), (3, 4)].map(|(id, size)| Datagram {
                ipv6,
                ..Datagram::new(id, ROCE, size)
            });
            burst.iter().for_each(|own| a.send(&own.frame()));
            a.port.flush();
            until(|| b.port.poll(None).then_some(()));
            for own in burst {
                assert_eq!(
                    b.guest.receive(),
                    Datagram {
                        checksum: true,
                        ..own
                    }
                    .frame()
                );
            }
        }

        // The host leaves the checksum of its own datagram to the tap.
        ip("address add 192.0.2.1/24 dev br0");
        ip("neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev br0");
        let expected = Datagram {
            checksum: true,
            ..Datagram::new(1, 9, 33)
        }
        .frame();
        let socket = UdpSocket::bind("192.0.2.1:49153").unwrap();
        socket.send_to(&expected[42..], "192.0.2.2:9").unwrap();
        until(|| b.poll().then_some(()));
        assert_eq!(b.guest.receive()[34..], expected[34..]);
    });
}

#[test]
fn a_tap_that_cannot_be_used_is_named_with_the_reason() {
    in_namespace(|| {
        let _busy = Tap::open("a0", true).unwrap();
        for (name, reason) in [
            ("c0", "ip tuntap add c0 mode tap"),
            ("a0", "another process"),
            ("br0", "not a tap"),
        ] {
            let folder = TempDir::new().unwrap();
            let options = format!("--socket s --protocol roce --netdev n --link tap:{name}");
            let output = model()
                .current_dir(&folder)
                .args(options.split(' '))
                .output()
                .unwrap();
            let why = text(output.stderr);
            assert!(
                output.status.code() == Some(1) && why.contains(reason),
                "{why}"
            );
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        }
    });
}

#[test]
fn a_tap_that_is_down_or_deleted_is_reported_once() {
    in_namespace(|| {
        let folder = TempDir::new().unwrap();
        let options = "--protocol roce --netdev netdev --link tap:a0";
        let model = Model::start_with(&folder, "", options);
        let guest = Peer::connect(folder.path().join("netdev"));
        for change in ["link set a0 down", "link del a0"] {
            ip(change);
            // This is more than the socket holds, so the model has read most of it.
            (0..1000).for_each(|_| guest.send(&plain(1, 9000)));
        }
        let log = model.log();
        let lines = Vec::from_iter(log.lines());
        assert!(
            matches!(lines[..], [down, gone] if down.contains("a0: down") && gone.contains("a0: deleted")),
            "{log}"
        );
    });
}

#[test]
fn a_deleted_tap_leaves_nothing_to_poll() {
    in_namespace(|| {
        let mut a = rig("a0", true);
        ip("link del a0");
        assert!(a.poll() && !a.poll());
    });
}
