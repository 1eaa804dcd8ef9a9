// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory: the table of ranges, and the kinds of memory that QEMU may pass.

use crate::{model::*, qemu::*};
use nix::sys::memfd::MFdFlags;
use proptest::prelude::*;
use rnic_model::{Dma, Unmapped};
use rnic_wr::regs;
use std::{fs, os::unix::fs::FileExt as _};
use tempfile::TempDir;

const PLAIN: MFdFlags = MFdFlags::empty();

/// Two writable pages, then a read-only one.
fn three_pages() -> Dma {
    let (mut dma, file) = (Dma::default(), memory(3 * PAGE, PLAIN));
    for page in 0..3 {
        (dma.map(page * PAGE, PAGE, &file, page * PAGE, page < 2)).unwrap();
    }
    dma
}

#[test]
fn only_what_is_mapped_can_be_reached() {
    let mut dma = three_pages();
    assert_eq!(dma.check(0, 2 * PAGE as usize), Ok(()));
    assert_eq!(dma.write(2 * PAGE - 1, &[1, 2]), Err(Unmapped));
    assert_eq!(dma.read(2 * PAGE - 1, &mut [0; 2]), Ok(()));
    assert_eq!(dma.read(3 * PAGE - 1, &mut [0; 2]), Err(Unmapped));
    assert_eq!(dma.load(2), Err(Unmapped));
    assert_eq!(dma.load(u64::MAX), Err(Unmapped));
    dma.unmap(0, PAGE);
    assert_eq!((dma.load(0), dma.load(PAGE)), (Err(Unmapped), Ok(0)));
}

#[test]
fn bad_mappings_are_refused() {
    let (mut dma, file) = (three_pages(), memory(PAGE, PLAIN));
    for (start, size) in [(PAGE, PAGE), (1 << 20, 0), (1 << 20, 2 * PAGE), (!0, PAGE)] {
        assert!(dma.map(start, size, &file, 0, true).is_err());
    }
}

#[test]
fn the_table_holds_as_many_ranges_as_the_manual_says() {
    let (mut dma, file) = (Dma::default(), memory(PAGE, PLAIN));
    let mut map = |page| dma.map(page * PAGE, PAGE, &file, 0, true);
    (0..1 << 20).for_each(|page| map(page).unwrap());
    assert!(map(1 << 20).is_err());
    dma.unmap(0, PAGE);
    dma.map(PAGE << 20, PAGE, &file, 0, true).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 64,
        ..ProptestConfig::default()
    })]

    /// The units are so large that some ranges count as RAM, and more of them than get a shortcut.
    #[test]
    fn the_table_agrees_with_a_list(
        changes in prop::collection::vec((0..32u64, 1..4u64, 0..29u64, 0..4u8), 0..60),
    ) {
        const UNIT: u64 = 8 * MIB;
        let (mut dma, file) = (Dma::default(), memory(32 * UNIT, PLAIN));
        (0..32u32).for_each(|n| file.write_all_at(&n.to_be_bytes(), UNIT * u64::from(n)).unwrap());
        let mut list: Vec<(u64, u64, u64, bool)> = Vec::new();
        for (start, size, offset, kind) in changes {
            let apart = |old: &(u64, u64, u64, bool)| old.1 <= start || old.0 >= start + size;
            if kind == 0 {
                dma.unmap(start * UNIT, size * UNIT);
                list.retain(apart);
            } else {
                let mapped = dma.map(start * UNIT, size * UNIT, &file, offset * UNIT, kind > 1);
                prop_assert_eq!(mapped.is_ok(), list.iter().all(apart));
                list.extend(mapped.ok().map(|()| (start, start + size, offset, kind > 1)));
            }
            for unit in 0..36 {
                let range = list.iter().find(|own| (own.0..own.1).contains(&unit));
                let word = range.map(|own| (own.2 + unit - own.0) as u32);
                prop_assert_eq!(dma.load(unit * UNIT).ok(), word);
                prop_assert_eq!(dma.check(unit * UNIT, 1).is_ok(), range.is_some_and(|own| own.3));
            }
        }
    }
}

fn mappings_of_guest_memory(model: &Model) -> usize {
    let maps = fs::read_to_string(format!("/proc/{}/maps", model.0.id())).unwrap();
    maps.matches("memfd:guest").count()
}

#[test]
fn behind_an_iommu_every_page_is_a_range_of_one_mapping() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let (qemu, ram) = (Qemu::attach(&model), memory(321 * MIB, PLAIN));
    // A region of 320 MiB in scattered pages, and then the rings.
    let region = (0..320 * MIB / PAGE).map(|page| ((1 << 32) - page * PAGE, MIB + page * PAGE));
    let rings = (0..MIB / PAGE).map(|page| (RINGS + page * PAGE, page * PAGE));
    for (start, offset) in region.chain(rings) {
        qemu.send(
            &message(DMA_MAP, NO_REPLY, &mapping(start, PAGE, offset)),
            Some(&ram),
        );
    }
    let mut guest = Guest::start(qemu, &ram, 0);
    guest.open();
    assert_eq!(mappings_of_guest_memory(&model), 1);
    drop(guest);
    until(|| (mappings_of_guest_memory(&model) == 0).then_some(()));
    assert_eq!(model.log(), "");
}

#[test]
fn a_failed_map_is_refused_and_ends_nothing() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let (mut guest, page) = (Guest::boot(&model), memory(PAGE, PLAIN));
    let unmappable = fs::File::open("/dev/null").unwrap();
    for _ in 0..10 {
        for (start, size, file) in [
            (RINGS, PAGE, &page),
            (0, MIB, &page),
            (0, PAGE, &unmappable),
        ] {
            assert_eq!(guest.qemu.map(start, size, file, 0), Err(libc::EINVAL));
        }
    }
    // An IOMMU can put any device's memory, which has no file, at address 0.
    guest
        .qemu
        .send(&message(DMA_MAP, NO_REPLY, &mapping(0, PAGE, 0)), None);
    guest.open();
    let log = model.log();
    assert!(
        log.contains("mapped already") && log.lines().count() == 8,
        "{log}"
    );
}

/// Mapping them needs none to be reserved, as long as none is touched.
#[test]
fn huge_pages_are_mapped_from_any_offset() {
    let folder = TempDir::new().unwrap();
    let model = Model::start(&folder);
    let (mut qemu, ram) = (Qemu::attach(&model), memory(1 << 30, MFdFlags::MFD_HUGETLB));
    // A PC's RAM has a hole below 1 MiB.
    assert_eq!(qemu.map(0, 0xa_0000, &ram, 0), Ok(()));
    assert_eq!(qemu.map(MIB, 1023 * MIB, &ram, MIB), Ok(()));
    assert_eq!(mappings_of_guest_memory(&model), 1);
    assert_eq!(model.log(), "");
}

/// With `share=off`, nothing that the guest writes reaches the file. A driver then rings at once,
/// or waits to be asked to and ends by resetting the adapter.
#[test]
fn a_file_that_the_guest_does_not_write_to_draws_the_remedy() {
    let reset = |qemu: &mut Qemu| qemu.write(regs::WINDOW_BAR, regs::RESET, &[1, 0, 0, 0]);
    for give_up in [Qemu::ring_doorbell, reset] {
        let folder = TempDir::new().unwrap();
        let model = Model::start(&folder);
        let mut qemu = Qemu::attach(&model);
        qemu.map(RINGS, MIB, &memory(MIB, PLAIN), 0).unwrap();
        qemu.start();
        give_up(&mut qemu);
        give_up(&mut qemu);
        assert_eq!(model.log().matches("share=on").count(), 1);
    }
}

#[test]
fn ram_without_a_file_ends_it_with_the_remedy() {
    let folder = TempDir::new().unwrap();
    let mut model = Model::start(&folder);
    let qemu = Qemu::attach(&model);
    qemu.send(&message(DMA_MAP, 0, &mapping(0, MIB, 0)), None);
    let (status, log) = model.end();
    assert!(status == Ok(1) && log.contains("share=on"), "{log}");
}
