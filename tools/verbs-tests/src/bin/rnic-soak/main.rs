// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Seeded episodes of checked traffic, connection churn and one injected fault each.

use fastrand::Rng;
use rnic_verbs_tests::{
    harness::*,
    verbs::{sys::IBV_QPS_ERR, Device, MULTICAST_QP},
    wait::*,
};
use std::{
    env, mem,
    process::ExitCode,
    thread::sleep,
    time::{Duration, Instant},
};

/// The most that a fault may do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Harm {
    None,
    Connection,
    Device,
}

/// A command of `rnic-ctl`, and the one that ends it some milliseconds later.
struct Fault {
    command: &'static str,
    undo: Option<(u64, &'static str)>,
    harm: Harm,
}

impl Fault {
    fn draw(random: &mut Rng, link: Link) -> Self {
        let (command, undo, harm) = match random.u8(..20) {
            0 => ("fatal", None, Harm::Device),
            1 => ("vanish", Some((2500, "return")), Harm::Device),
            2..=4 => ("delay 200", Some((200, "clear")), Harm::None),
            5..=7 => ("stall", Some((200, "resume")), Harm::None),
            // RoCE sends again what was lost meanwhile.
            8..=10 if Device::is_roce() => ("link down", Some((100, "link up")), Harm::None),
            8..=10 => ("link down", Some((100, "link up")), Harm::Connection),
            11..=13 => ("fail-work 5 ACCESS_VIOLATION", None, Harm::Connection),
            14 if Device::is_roce() => ("wire loss 3%", Some((1000, "clear")), Harm::None),
            15 if Device::is_roce() => ("wire reorder 5%", Some((1000, "clear")), Harm::None),
            16 if Device::is_roce() => ("wire duplicate 5%", Some((1000, "clear")), Harm::None),
            14..=16 if link == Link::Tcp => ("corrupt-crc", None, Harm::Connection),
            _ => ("reset-connection QP", None, Harm::Connection),
        };
        Self {
            command,
            undo,
            harm,
        }
    }

    fn inject(&self, qp: u32) -> Outcome {
        let control = |command: &str| {
            let command = command.replace("QP", &qp.to_string());
            output_of("rnic-ctl", &Vec::from_iter(command.split(' ')))
        };
        control(self.command)?;
        if let Some((milliseconds, undo)) = self.undo {
            sleep(Duration::from_millis(milliseconds));
            control(undo)?;
        }
        Ok(())
    }
}

fn connect<'a>(side: &'a Side, random: &mut Rng, paired: bool) -> Outcome<Traffic<'a>> {
    let depth = random.u8(1..=8);
    let setup = Setup {
        bytes: Traffic::MEMORY,
        ird: depth,
        ord: depth,
        extended: random.bool(),
        ipv6: random.bool(),
        ..Setup::default()
    };
    let connection = if paired {
        let (connection, pairing) = side.exchange_qp_info(&setup)?;
        connection.qp.pair(pairing)?;
        connection
    } else {
        side.connect(&setup)?
    };
    Ok(Traffic::new(side, connection, random.usize(..)))
}

/// Keeps up to three connections busy, and replaces them one by one.
fn churn(side: &Side, random: &mut Rng) -> Outcome {
    let mut live = Vec::new();
    for _ in 0..random.usize(2..8) {
        if live.len() == 3 {
            live.swap_remove(random.usize(..3));
        }
        let paired = random.u8(..3) == 0;
        live.push(connect(side, random, paired)?);
        for _ in 0..random.usize(..30) {
            let traffic = &live[random.usize(..live.len())];
            assert!(traffic.round(random)?, "a request failed with no fault");
        }
    }
    Ok(())
}

/// Sends checked datagrams both ways, to the peer's QP and to a group that only it has joined.
fn datagrams(side: &Side, random: &mut Rng) -> Outcome {
    let setup = Setup::with(|s| (s.extended, s.ipv6) = (random.bool(), random.bool()));
    let (end, peer) = side.datagrams(&setup)?;
    let number = random.u8(..);
    let group_of = |active: bool| group(setup.ipv6, u16::from_be_bytes([active.into(), number]));
    let members = end.destination(group_of(!side.active), MULTICAST_QP)?;
    end.qp.attach(group_of(side.active))?;
    for _ in 0..random.usize(..30) {
        let data = pattern(random.usize(..), random.usize(..=1024));
        let receive = end.receive_datagram(data.len());
        side.sync();
        end.send_to(if random.bool() { &peer } else { &members }, &data);
        end.receives_from(&receive, peer.qp, &data);
    }
    Ok(end.qp.detach(group_of(side.active))?)
}

fn run_with_fault(side: &Side, random: &mut Rng) -> Outcome {
    let fault = Fault::draw(random, side.link);
    let injects = side.active == random.bool();
    eprintln!("fault: {}", fault.command);
    let before = Device::inode();
    let traffic = connect(side, random, false)?;
    let qp = traffic.connection.qp.number;
    let injector = injects
        .then(|| Child::spawn(|| fault.inject(qp)))
        .transpose()?;

    if fault.harm == Harm::None {
        for _ in 0..100 {
            assert!(traffic.round(random)?, "a request failed");
        }
    } else {
        let deadline = Instant::now() + TIMEOUT;
        while traffic.round(random)? {
            assert!(Instant::now() < deadline, "the fault has no effect");
        }
    }
    assert!(injector.is_none_or(|injector| injector.wait().success()));

    if fault.harm == Harm::Device && (injects || side.link == Link::Local) {
        until("DEVICE_FATAL", || traffic.device_failed().then_some(()));
        until("a new device", || {
            Device::inode().filter(|&now| Some(now) != before)
        });
        // The kernel has destroyed the objects.
        mem::forget(traffic);
    } else {
        assert!(!traffic.device_failed());
        if fault.harm != Harm::None && Device::is_roce() {
            // The peer may have no device left with which to answer.
            traffic.connection.id().disconnect()?;
            assert_eq!(traffic.connection.qp.state(), IBV_QPS_ERR);
        } else if fault.harm != Harm::None {
            traffic.connection.ends();
        }
        traffic.connection.assert_no_completion();
        traffic.connection.abandon();
    }
    Device::wait_until_active();
    Ok(())
}

fn main() -> ExitCode {
    let numbers: Option<Vec<u64>> = env::args_os()
        .skip(1)
        .map(|word| word.to_str()?.parse().ok())
        .collect();
    let Some(&[first, count]) = numbers.as_deref() else {
        eprintln!("usage: rnic-soak FIRST-SEED COUNT");
        return ExitCode::from(2);
    };
    Runner::main(|runner| {
        for seed in (0..count).map(|i| first.wrapping_add(i)) {
            let complaints = runner.run(|side| {
                let mut random = Rng::with_seed(seed);
                churn(side, &mut random)?;
                if Device::is_roce() {
                    datagrams(side, &mut random)?;
                }
                run_with_fault(side, &mut random)
            })?;
            if complaints.is_empty() {
                continue;
            }
            return match runner.is_active() {
                true => Err(Failure(format!(
                    "seed {seed}, {:?} link:\n{complaints}",
                    runner.link
                ))),
                false => Ok(()),
            };
        }
        Ok(())
    })
}
