// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI function: identity, start-up, and the ways to stop it.

use crate::driver::*;
use rnic_model::Activity;
use rnic_wr::regs::InfoBlock;

fn started() -> Host {
    let mut h = Host::attached(&Config::new(MAC));
    h.start();
    h
}

#[test]
fn configuration_space_describes_the_function() {
    let mut h = Host::attached(&Config::new(MAC));
    let word = |h: &mut Host, offset| u32::from_le_bytes(h.read(Space::Config, offset));
    h.write(Space::Config, 0, &[0xff; 0x28]);
    assert_eq!(
        (word(&mut h, 0), word(&mut h, 8) >> 8),
        (0x10f0_1af4, 0x02_8000)
    );
    // 64-bit BARs of 128 KiB and 1 MiB.
    let bars = [0x10, 0x14, 0x18, 0x1c, 0x20].map(|offset| word(&mut h, offset));
    assert_eq!(bars, [0xfffe_0004, !0, 0xfff0_0004, !0, 0]);
    // MSI-X: 33 vectors, with the table and the pending bits in BAR 0.
    let msix = word(&mut h, 0x34) as usize;
    assert_eq!(word(&mut h, msix) & 0x07ff_00ff, 0x0020_0011);
    assert_eq!(
        (word(&mut h, msix + 4), word(&mut h, msix + 8)),
        (0x2000, 0x3000)
    );
}

#[test]
fn the_information_block_is_there_from_the_start() {
    let mut h = Host::attached(&Config::new(MAC));
    h.write(Space::Window, 0, &[0xff; 0x78]);
    let info: InfoBlock = h.read(Space::Window, 0);
    assert_eq!(
        (&info.magic, info.version.get(), info.ivn.get()),
        (b"CEPHEUS\0", 4, 19)
    );
    assert_eq!(info.pci_window_size, 0x2_0000);
    let queues = info
        .queues
        .map(|queue| (queue.q_size.get(), queue.msg_size.get()));
    assert_eq!(queues, [(32, 1024), (32, 512), (64, 512)]);
    assert_eq!(
        (&info.host_enaddr[..6], &info.rdma_enaddr[..6]),
        (&MAC[..], &MAC[..])
    );
    assert_eq!(
        (info.features, h.health()),
        (Features::REPORTS | Features::CLOCK, Health::RESET)
    );
}

#[test]
fn every_verb_is_refused_before_init() {
    let mut h = started();
    for &(verb, name) in Verb::NAMED {
        if verb != Verb::INIT {
            let reply = h.call_raw::<Header>(verb, &[0; 1024]);
            assert_eq!(reply, Err(Status::INVALID_RNIC), "{name}");
        }
    }
    h.call(h.init()).unwrap();
    h.open(MODES).unwrap();
}

#[test]
fn a_failed_init_changes_nothing() {
    let mut h = started();
    let good = h.init();
    let mut last_is_bad = good.notification_rings;
    last_is_bad[MAX_VECTORS - 1].set(HOLE);
    refused! { h, good;
        INVALID_VERSION: ivn = 18;
        INVALID_VERSION: ivn = 20;
        INVALID_MODE: features = Features::FLASH;
        INVALID_MODE: features = Features::new(1 << 31);
        INVALID_MODIFIER: vectors = 0;
        INVALID_MODIFIER: vectors = MAX_VECTORS as u32 + 1;
        INVALID_ADDRESS: hint_count = HOLE;
        INVALID_ADDRESS: hint_count = good.hint_count + 4;
        INVALID_ADDRESS: q2_host_msg_pool = HOLE - PAGE;
        INVALID_ADDRESS: q2_host_msg_pool = u64::MAX - PAGE + 1;
        INVALID_ADDRESS: notification_rings = last_is_bad;
    }
    assert_eq!(h.open(MODES), Err(Status::INVALID_RNIC));
    h.call(good).unwrap();
    refused! { h, good; IN_USE; }
    h.open(MODES).unwrap();
}

#[test]
fn unknown_verbs_are_not_implemented() {
    let mut h = Host::new();
    for verb in (0..=255)
        .map(Verb::new)
        .filter(|verb| verb.name().is_none())
    {
        let reply = h.call_raw::<Header>(verb, request!(h, RnicQuery).as_bytes());
        assert_eq!(reply, Err(Status::NOT_IMPLEMENTED), "{verb:?}");
    }
}

#[test]
fn a_bad_start_fails_until_the_next_reset() {
    for (master, requests, replies) in [
        (false, RAM, RAM),
        (true, HOLE, RAM),
        (true, RAM, HOLE - PAGE),
        (true, RAM + 4, RAM),
        (true, RAM & 0xffff_ffff, RAM),
    ] {
        let mut h = Host::attached(&Config::new(MAC));
        h.set_bus_master(master);
        h.start_at(requests, replies);
        assert_eq!(h.health(), Health::FAILED);
        h.set_bus_master(true);
        h.start_at(RAM, RAM);
        assert_eq!(h.health(), Health::FAILED);
        h.bring_up(MODES);
    }
}

#[test]
fn requests_wait_for_room_in_the_reply_ring() {
    let mut h = Host::new();
    let mut pending = Vec::new();
    for pd in 100..164 {
        pending.push(h.submit(Verb::PD_ALLOC, request!(h, PdAlloc, pd_id = pd).as_bytes()));
        if pending.len() == 32 {
            h.settle();
        }
    }
    h.sleep();
    for request in pending {
        h.reply::<Header>(request).unwrap();
        h.advance(timing::FULL_RING.1);
    }
    assert_eq!(h.counter(Counter::PDS), 65);
}

/// Asserts that after `stop` the adapter leaves alone all that it had been given.
fn assert_stops(health: Health, stop: impl Fn(&mut Host)) {
    let mut h = Host::new();
    let (a, b) = h.connected();
    let (source, sink) = (h.filled(100), h.blank(100));
    h.listen(IP, 7);
    h.arm(a.cq, Notify::NEXT);
    // This waits for a receive, and its time runs out below.
    h.post(a, work(WrType::SEND), &[source.whole()]);
    h.settle();

    stop(&mut h);
    assert_eq!(h.health(), health);
    h.post_receive(b, &[sink.whole()]);
    h.post(
        b,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.whole()],
    );
    h.submit(Verb::RNIC_QUERY, request!(h, RnicQuery).as_bytes());
    h.set_bus_master(true);
    let before = h.ram.snapshot();
    h.interrupts = 0;
    for hint in [Hint::Requests, Hint::Qp(a.handle), Hint::Qp(b.handle)] {
        h.doorbell(regs::KERNEL_CONTEXT, hint);
    }
    h.advance(timing::RECEIVE_WAIT * 2);
    assert!(h.ram.snapshot() == before);
    assert_eq!((h.interrupts, h.activity), (0, Activity::Asleep(None)));

    h.bring_up(MODES);
    assert_eq!(h.objects(), Some([0, 1, 0, 0, 0, 0, 0, 0]));
    h.configure(SetOption::ADD_ADDR, IP, 24).unwrap();
    h.listen(IP, 7);
    let (a, b) = h.connected();
    h.assert_carries(a, b);
    assert!(h.ram.snapshot().starts_with(&before));
}

#[test]
fn a_reset_stops_dma() {
    assert_stops(Health::RESET, |h| h.set_register(regs::RESET, 1));
    assert_stops(Health::RESET, |h| h.device.reset());
}

#[test]
fn term_is_answered_and_stops_dma() {
    assert_stops(Health::RESET, |h| {
        h.call(Term::default()).map(drop).unwrap()
    });
}

#[test]
fn clearing_bus_mastering_stops_dma() {
    assert_stops(Health::FAILED, |h| h.set_bus_master(false));
}

#[test]
fn a_corrupt_request_ring_is_a_reported_catastrophe() {
    assert_stops(Health::FAILED, |h| {
        REQUESTS.store(&h.rings.requests.0, Word::Producer, 1 << 31);
        h.doorbell(regs::KERNEL_CONTEXT, Hint::Requests);
        assert_eq!(h.events(), [(0, EventId::RNIC_CATASTROPHIC_ERROR)]);
    });
}

#[test]
fn memory_that_is_unmapped_in_use_is_left_alone() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    let (source, sink) = (h.filled(100), h.blank(100));
    h.post(
        a,
        work_on(WrType::RDMA_WRITE, sink.whole()),
        &[source.whole()],
    );
    h.device.unmap(RAM, RAM_SIZE);
    let before = h.ram.snapshot();
    h.sleep();
    assert!(h.ram.snapshot() == before);
    h.device.map(RAM, RAM_SIZE, h.ram.file(), 0, true).unwrap();
    h.bring_up(MODES);
}

#[test]
fn a_read_only_mapping_is_read_and_never_written() {
    const ROM: u64 = 0x10_0000;
    let mut h = Host::new();
    let (contents, sink) = (h.filled(100), h.blank(100));
    let offset = contents.area.bus(0) - RAM;
    h.device
        .map(ROM, PAGE, h.ram.file(), offset, false)
        .unwrap();
    let (a, _) = h.privileged();
    let rom = [Sge::new(0, ROM, 100)];
    assert_eq!(
        h.run(a, work_on(WrType::RDMA_WRITE, sink.whole()), &rom),
        Ok(100)
    );
    sink.area.assert_holds(0, &pattern(100));

    let zeros = h.blank(100);
    let read = work_on(WrType::RDMA_READ, zeros.whole());
    assert_eq!(h.run(a, read, &rom), Err(Status::INVALID_ADDRESS));
    contents.area.assert_holds(0, &pattern(100));
}

#[test]
fn a_function_level_reset_drops_everything() {
    let mut h = Host::new();
    let (a, _) = h.connected();
    assert_eq!(h.read::<u8>(Space::Config, 0x57) & 0x10, 0x10);
    h.write(Space::Config, 0x58, &[0x90, 0x28]);
    assert_eq!(h.health(), Health::RUNNING);

    h.post(a, work(WrType::NOP), &[]);
    let before = h.ram.snapshot();
    h.write(Space::Config, 0x58, &[0x10, 0xa8]);
    h.settle();
    assert_eq!(
        (h.health(), h.read(Space::Config, 4)),
        (Health::RESET, 0u16)
    );
    assert!(h.ram.snapshot() == before);
    h.bring_up(MODES);
    assert_eq!(h.counter(Counter::QPS), 0);
}
