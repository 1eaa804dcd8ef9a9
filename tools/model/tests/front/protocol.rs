// SPDX-License-Identifier: GPL-2.0 OR MIT

//! vfio-user messages in batches, in pieces, and malformed.

use crate::{model::*, qemu::*};
use nix::sys::{memfd::MFdFlags, signal::Signal};
use rnic_wr::{cmd::RnicQuery, regs};
use std::io::{Read as _, Write as _};
use tempfile::TempDir;

#[test]
fn no_doorbell_of_a_flood_is_lost() {
    const FLOOD: usize = 20_000;
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let mut guest = Guest::boot(&model);
    let rnic_handle = guest.open();
    let counted = || {
        let counters = text(model.ctl("counters").stdout).to_lowercase();
        let line = counters.lines().find(|line| line.starts_with("doorbells"));
        line.unwrap()
            .split_whitespace()
            .last()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    let before = counted();
    let body = [access(regs::DOORBELL_BAR, PAGE as usize, 4), vec![0; 4]].concat();
    let flood = message(REGION_WRITE, NO_REPLY, &body).repeat(FLOOD);
    guest.qemu.0.write_all(&flood).unwrap();
    // The reply to this follows them all.
    guest.qemu.write(regs::WINDOW_BAR, 0, &[0; 4]);
    assert_eq!(counted() - before, FLOOD);
    guest.call(RnicQuery {
        rnic_handle,
        ..RnicQuery::default()
    });
}

#[test]
fn a_descriptor_stays_with_its_message() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let (mut qemu, ram) = (Qemu::attach(&model), memory(MIB, MFdFlags::empty()));
    let rom = message(DMA_MAP, 0, &mapping(2 * MIB, MIB, 0));
    let rings = message(DMA_MAP, 0, &mapping(RINGS, MIB, 0));
    // They pile up, so that one read brings the first and a part of the second.
    model.stop();
    qemu.send(&rom, None);
    qemu.send(&rings[..10], Some(&ram));
    qemu.send(&[&rings[10..], &rom].concat(), None);
    model.signal(Signal::SIGCONT);
    (0..3).for_each(|_| assert_eq!(qemu.reply(), Ok(Vec::new())));
    assert_eq!(qemu.map(2 * MIB, MIB, &ram, 0), Ok(()));
    Guest::start(qemu, &ram, 0).open();
}

#[test]
fn a_malformed_message_costs_at_most_its_connection() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let mut qemu = Qemu::attach(&model);
    for (command, body, error) in [
        (
            REGION_READ,
            access(regs::WINDOW_BAR, 0, 1 << 31),
            libc::EINVAL,
        ),
        (REGION_READ, access(99, 0, 4), libc::EINVAL),
        (REGION_WRITE, vec![0; 15], libc::EINVAL),
        (DMA_MAP, Vec::new(), libc::EINVAL),
        (99, vec![0; 100], libc::ENOTSUP),
    ] {
        qemu.send(&message(command, 0, &body), None);
        assert_eq!(qemu.reply(), Err(error), "{command}");
    }
    for size in [0, 15, u32::MAX] {
        qemu.send(&[1 << 16, size, 0, 0].map(u32::to_ne_bytes).concat(), None);
        assert_eq!(qemu.0.read(&mut [0]).unwrap(), 0);
        qemu = Qemu::attach(&model);
    }
    drop(qemu);
    Guest::boot(&model).open();
    assert_eq!(model.log(), "");
}
