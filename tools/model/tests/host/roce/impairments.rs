// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bad network of `rnic-ctl wire` and `partition`.

use super::*;
use rnic_model::control::Command;

/// A link, and the adapter's side on it. Side 1 of the wire harms the requests as they arrive.
const PLACES: [(Link, usize); 3] = [(WIRE, 0), (WIRE, 1), (BOTH[1], 0)];

fn control(host: &mut Host, line: &str) -> Result<String, String> {
    host.device.control(line.parse()?)
}

/// Sends datagrams of 1 to `count` bytes, and gives the lengths of those that arrive.
fn arrivals(r: &mut Rig, count: u32) -> Vec<u32> {
    let source = r.host(0).filled(count as usize);
    let sink = r.host(1).blank(40 + count as usize);
    let (mut found, mut posted) = (Vec::new(), 0);
    for length in 1..=count + 1 {
        while posted < found.len() + 8 {
            r.post_receive(1, &[sink.whole()]);
            posted += 1;
        }
        if length <= count {
            r.run(r.message(WrType::SEND), &[source.sge(0, length)]);
        } else {
            r.advance(20 * MILLISECOND);
        }
        found.extend(r.results(1).iter().map(|(_, bytes)| bytes - 40));
    }
    found
}

fn arrivals_under(place: (Link, usize), commands: &[&str], count: u32) -> Vec<u32> {
    let mut r = Rig::new(place.0, QpType::UD);
    commands
        .iter()
        .for_each(|line| r.host(place.1).inject(line));
    arrivals(&mut r, count)
}

#[test]
fn each_harm_can_be_aimed_at_one_packet() {
    for place in PLACES {
        for (harm, expected) in [
            ("loss", &[1, 3, 4][..]),
            ("corrupt", &[1, 3, 4]),
            ("duplicate", &[1, 2, 2, 3, 4]),
            ("reorder", &[1, 3, 2, 4]),
        ] {
            let mut r = Rig::new(place.0, QpType::UD);
            r.host(place.1).inject(&format!("wire {harm} --nth 2"));
            assert_eq!(arrivals(&mut r, 4), expected, "{harm}");
            assert_eq!(r.counter(place.1, Counter::HARMED), 1);
            assert_eq!(
                r.counter(1, Counter::CRC_ERRORS),
                u64::from(harm == "corrupt")
            );
            assert_eq!(control(r.host(place.1), "faults").unwrap(), "");
        }
        assert_eq!(arrivals_under(place, &["wire reorder --nth 2"], 2), [1, 2]);
    }
}

#[test]
fn a_psn_and_a_kind_pick_their_packet() {
    let mut r = Rig::new(WIRE, QpType::RC);
    let qp = r.qps[0].handle;
    r.host(0)
        .inject(&format!("wire loss --qp {qp} --psn {:#x}", PSN + 1));
    let sent = r.start(WrType::RDMA_WRITE, 3 * MTU);
    r.assert_done(0, &[3 * MTU]);
    sent.assert_arrived();
    let psns = Vec::from_iter(outline(&r.requests()).iter().map(|packet| packet.1));
    assert_eq!(psns, [0, 2, 1, 2]);

    for (kind, request) in [
        ("send", WrType::SEND),
        ("write", WrType::RDMA_WRITE),
        ("ack", WrType::RDMA_WRITE),
        ("read", WrType::RDMA_READ),
        ("response", WrType::RDMA_READ),
    ] {
        let mut r = Rig::new(WIRE, QpType::RC);
        r.host(0).inject("wire loss 100% --kind nak");
        r.host(0)
            .inject(&format!("wire loss --nth 1 --kind {kind}"));
        r.start(request, 100);
        r.assert_done(0, &[100]);
        let counts = [Counter::HARMED, Counter::RETRANSMITS].map(|own| r.counter(0, own));
        assert_eq!(counts, [1, 1], "{kind}");
    }
}

#[test]
fn a_seed_fixes_the_packets_and_a_share_their_number() {
    let lossy =
        |place, seed| arrivals_under(place, &[&format!("wire loss 25% --seed {seed}")], 200);
    for place in PLACES {
        let found = lossy(place, 7);
        assert!((130..=170).contains(&found.len()), "{}", found.len());
        assert_eq!(found, lossy(place, 7));
        assert_ne!(found, lossy(place, 8));
    }
    // Were both to pick the same packets, none would arrive twice.
    let both = arrivals_under(PLACES[0], &["wire loss 50%", "wire duplicate 50%"], 40);
    assert!(both.windows(2).any(|pair| pair[0] == pair[1]));
}

#[test]
fn a_fault_keeps_to_its_peer_qp_and_direction() {
    let qps = Rig::new(WIRE, QpType::UD).qps.map(|qp| qp.handle);
    for side in 0..2 {
        let (peer, direction) = (IPV4[1 - side], ["out", "in"]);
        for (line, passes) in [
            (format!("partition {peer}"), false),
            (format!("partition ::ffff:{peer}"), false),
            (format!("partition {}", IPV4[2]), true),
            (format!("wire loss 100% --peer {peer}"), false),
            (format!("wire loss 100% --peer {}", IPV4[side]), true),
            (format!("wire loss 100% --qp {}", qps[side]), false),
            (format!("wire loss 100% --qp {}", qps[1 - side]), true),
            (
                format!("wire loss 100% --direction {}", direction[side]),
                false,
            ),
            (
                format!("wire loss 100% --direction {}", direction[1 - side]),
                true,
            ),
        ] {
            let found = arrivals_under((WIRE, side), &[&line], 1);
            assert_eq!(found.len(), usize::from(passes), "{line}");
        }
    }
}

#[test]
fn rc_outlasts_a_short_partition_and_not_a_long_one() {
    for (link, side) in PLACES {
        let mut r = Rig::new(link, QpType::RC);
        let partition = format!("partition {}", link[1 - side]);
        r.host(side).inject(&partition);
        let sent = r.start(WrType::SEND, 3000);
        r.advance(SECOND);
        assert!(r.results(0).is_empty() && r.results(1).is_empty());
        r.host(side).inject("wire clear");
        r.assert_done(0, &[3000]);
        sent.assert_arrived();
        r.host(side).inject(&partition);
        let failed = r.run(work(WrType::RDMA_WRITE), &[]);
        assert_eq!(failed.status, Status::RETRY_EXCEEDED);
    }
}

#[test]
fn a_lost_packet_and_the_gap_after_it_are_told() {
    let mut r = Rig::new(WIRE, QpType::RC);
    r.host(0).inject("wire loss --nth 1");
    r.start(WrType::RDMA_WRITE, 3000);
    r.assert_done(0, &[3000]);
    let ([lost], [gap]) = (&r.host(0).why()[..], &r.host(1).why()[..]) else {
        panic!("not one sentence on each side");
    };
    assert!(lost.ends_with(&format!(
        "has lost its RDMA WRITE packet with PSN {PSN:#x} to {}",
        WIRE[1]
    )));
    assert!(
        gap.ends_with(&format!("the QP expects PSN {PSN:#x} (and 1 more)")),
        "{gap}"
    );
}

#[test]
fn rc_survives_every_harm_at_once() {
    for (link, side) in PLACES {
        let mut r = Rig::new(link, QpType::RC);
        for harm in ["loss", "reorder", "duplicate", "corrupt"] {
            r.host(side).inject(&format!("wire {harm} 5%"));
        }
        for kind in [WrType::SEND, WrType::RDMA_WRITE, WrType::RDMA_READ] {
            let sent = r.start(kind, 50_000);
            r.assert_done(0, &[50_000]);
            sent.assert_arrived();
        }
        r.assert_done(1, &[50_000]);
        assert!(r.counter(side, Counter::HARMED) > 20);
    }
}

/// The time that a transfer takes, on the adapters' clock. It must need no second try.
#[track_caller]
fn seconds(place: (Link, usize), command: &str, kind: WrType, length: u32) -> f64 {
    let mut r = Rig::new(place.0, QpType::RC);
    r.host(place.1).inject(command);
    let (sent, start) = (r.start(kind, length), r.now());
    r.assert_done(0, &[length]);
    let took = r.now() - start;
    sent.assert_arrived();
    assert_eq!(r.counter(0, Counter::RETRANSMITS), 0);
    took.as_secs_f64()
}

#[test]
fn a_delay_and_a_rate_are_met() {
    for (place, kind) in each(PLACES, [WrType::RDMA_WRITE, WrType::RDMA_READ]) {
        let round_trip = seconds(place, "wire delay 20ms", kind, 8);
        assert!((0.040..0.044).contains(&round_trip), "{round_trip}");
        let transfer = seconds(place, "wire rate 2mbit", kind, 100 * MTU);
        // Each packet has 58 bytes of headers and ICRC, and on the local link its ACK shares the rate.
        let least = 100.0 * f64::from(MTU + 58) * 8.0 / 2e6;
        assert!((least..1.1 * least).contains(&transfer), "{transfer}");
    }
}

#[test]
fn what_is_held_back_is_bounded_and_goes_on_when_the_fault_ends() {
    let mut p = Peer::new(QpType::UD);
    p.host.inject("wire delay 60s");
    let frame = p.packet(op::UD | op::SEND_ONLY, 0, &[0; 4096]).frame();
    let fit = (64 << 20) / frame.len() as u64;
    (0..fit + 3).for_each(|_| p.wire.deliver(0, frame.clone()));
    p.wait(SECOND);
    let counts = [Counter::DROPS, Counter::RX_PACKETS].map(|own| p.host.counter(own));
    assert_eq!(counts, [3, 0]);
    p.host.inject("clear");
    p.wait(SECOND);
    assert_eq!(p.host.counter(Counter::RX_PACKETS), fit);
}

#[test]
fn faults_add_up_replace_each_other_and_end() {
    let mut host = Wire::new().host();
    let lines = [
        "wire loss 3% --kind ack --seed 9 --peer 2001:db8::2 --qp 5 --direction in",
        "wire loss 0.5%",
        "wire corrupt --nth 3 --psn 16 --qp 2",
        "wire delay 5ms",
        "wire rate 8mbit --direction out",
        "partition 192.0.2.9",
    ];
    host.inject("wire loss 50% --seed 1");
    for line in lines.iter().chain(&lines[3..]) {
        host.inject(line);
    }
    assert_eq!(
        control(&mut host, "faults").unwrap(),
        lines.join("\n") + "\n"
    );
    for line in ["wire loss 0", "wire delay 0", "wire rate 0 --direction OUT"] {
        host.inject(line);
    }
    let left = [lines[0], lines[2], lines[5], ""].join("\n");
    assert_eq!(control(&mut host, "faults").unwrap(), left);

    (3..32).for_each(|n| host.inject(&format!("partition 10.0.0.{n}")));
    let refusal = control(&mut host, "wire loss 1%").unwrap_err();
    assert!(refusal.contains("32 faults"), "{refusal}");
    host.inject("wire clear");
    assert_eq!(control(&mut host, "faults").unwrap(), "");
}

#[test]
fn a_malformed_command_says_what_it_wanted() {
    for (line, wanted) in [
        ("wire", "subcommand"),
        ("wire loss", "CHANCE"),
        ("wire loss 120%", "up to 100"),
        ("wire loss 3% --nth 2", "cannot be used with"),
        ("wire loss --psn 5", "--qp"),
        ("wire loss --psn 0x1000000 --qp 2", "24 bits"),
        ("wire loss 3% --kind acks", "possible values"),
        ("wire delay 5min", "such as 5ms"),
        ("wire rate 8MB", "such as 8mbit"),
        ("partition node1", "IP address"),
    ] {
        let why = line.parse::<Command>().unwrap_err();
        assert!(why.contains(wanted), "{line}: {why}");
    }
}

#[test]
fn iwarp_refuses_with_the_reason() {
    let mut host = Host::new();
    for line in [
        "wire loss 1%",
        "wire reorder 1%",
        "wire duplicate 1%",
        "wire corrupt --nth 1",
    ] {
        assert!(control(&mut host, line).unwrap_err().contains("TCP"));
    }
    assert_eq!(control(&mut host, "faults").unwrap(), "");
}
