// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A driver for tests: it runs one [`Device`] on the test's thread, with a clock of its own.
//!
//! It keeps to the wake protocol. A device that sleeps is not stepped until it is written to or its
//! time comes, so a lost wake-up fails a test.

#[macro_use]
mod macros;

mod connections;
mod ethernet;
mod heap;
mod memory;
mod packet;
mod paging;
mod pair;
mod queues;
mod roce;
mod workload;

pub use connections::*;
pub use ethernet::*;
pub use memory::*;
pub use packet::*;
pub use paging::*;
pub use pair::*;
pub use queues::*;
pub use roce::*;
pub use workload::*;

pub use rnic_model::{timing, Config, Protocol, Space};
pub use rnic_wr::{
    address::{Address, Gid, Path, PrivateData},
    cmd::*,
    codes::*,
    completion::{Completion, Extra},
    event::*,
    hint::Hint,
    ledger::Ledger as _,
    limits::*,
    regs::{self, Features, Health},
    ring::{Memory, Word},
    shape::*,
    status::Status,
    work::*,
    Be32, Header,
};
pub use std::time::Duration;
pub use zerocopy::{FromBytes as _, IntoBytes as _};

use rnic_model::{Activity, Device};
use rnic_wr::{
    hint::Hints,
    ring::{Consumer, Producer},
    Be64, Plain,
};
use std::{collections::BTreeMap, time::Instant};

pub const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// The `user_context` of the RNIC.
pub const RNIC_CONTEXT: u64 = 0x0123_4567_89ab_cdef;
/// The modes that a driver asks for.
pub const MODES: RnicFlags = RnicFlags::SRQ_SUPPORTED.union(RnicFlags::PRIV_MODE);
/// The PD that every open host has.
pub const PD: u32 = 1;
/// With this variable set, each host prints it, and then what its device has executed.
pub const EXECUTED: &str = "RNIC_EXECUTED";
/// What [`Host::settle`] panics with.
pub const STAYS_BUSY: &str = "the device stays busy";

/// The rings that a start gives the adapter.
pub struct Rings {
    pub requests: (Area, Producer),
    pub replies: (Area, Consumer),
    pub events: (Area, Consumer),
    pub notifications: Vec<(Area, Consumer)>,
    /// By context.
    pub hints: BTreeMap<u32, (Area, Hints)>,
}

impl Rings {
    fn new(ram: &Ram) -> Self {
        let filled = |ring: rnic_wr::ring::Ring| (ram.contiguous(ring.end()), Consumer::new(ring));
        Self {
            requests: (ram.contiguous(REQUESTS.end()), Producer::new(REQUESTS)),
            replies: filled(REPLIES),
            events: filled(EVENTS),
            notifications: (0..MAX_VECTORS).map(|_| filled(NOTIFICATIONS)).collect(),
            hints: [(0, (ram.contiguous(HINTS.end()), Hints::default()))].into(),
        }
    }
}

pub struct Host {
    pub device: Device,
    pub ram: Ram,
    pub rings: Rings,
    pub rnic: Be32,
    features: Features,
    pub now: Instant,
    pub activity: Activity,
    /// The vectors raised, a bit each, until a test clears them.
    pub interrupts: u64,
    /// The times that the device has allocated memory.
    pub allocations: u64,
    /// The bytes that it has allocated and not freed.
    pub heap: i64,
    pub doorbells: u64,
    pub queues: Queues,
    /// The last context or work request id used.
    serial: u64,
}

impl Host {
    /// An open adapter with a PD and the address [`IP`], and with the local link only.
    pub fn new() -> Self {
        Self::with(&Config::new(MAC), MODES)
    }

    pub fn with(config: &Config, modes: RnicFlags) -> Self {
        let mut host = Self::attached(config);
        host.bring_up(modes);
        host.configure(SetOption::ADD_ADDR, IP, 24).unwrap();
        host
    }

    /// An adapter that has memory, and has not been started.
    pub fn attached(config: &Config) -> Self {
        Self::attach(Device::new(config).unwrap())
    }

    pub fn attach(mut device: Device) -> Self {
        let ram = Ram::new();
        device.map(RAM, RAM_SIZE, ram.file(), 0, true).unwrap();
        let mut info = regs::InfoBlock::default();
        device.read(Space::Window, 0, info.as_mut_bytes());
        Self {
            device,
            features: info.features,
            rings: Rings::new(&ram),
            ram,
            rnic: Be32::ZERO,
            now: Instant::now(),
            activity: Activity::Busy,
            interrupts: 0,
            allocations: 0,
            heap: 0,
            doorbells: 0,
            queues: Queues::default(),
            serial: 0xab00_0000_0000_0000,
        }
    }

    /// Takes the adapter from any state to open, with a PD and no address.
    pub fn bring_up(&mut self, modes: RnicFlags) {
        self.start();
        self.call(self.init()).unwrap();
        self.open(modes).unwrap();
        verb!(self, PdAlloc, pd_id = PD).unwrap();
    }

    /// Resets the adapter and starts it on new rings.
    pub fn start(&mut self) {
        self.set_register(regs::RESET, 1);
        assert_eq!(self.health(), Health::RESET);
        (self.rings, self.queues) = (Rings::new(&self.ram), Queues::default());
        self.set_bus_master(true);
        self.start_at(self.rings.requests.0.bus(0), self.rings.replies.0.bus(0));
        assert_eq!(self.health(), Health::RUNNING);
    }

    pub fn start_at(&mut self, requests: u64, replies: u64) {
        for (register, bus) in [(regs::REQUEST_RING, requests), (regs::REPLY_RING, replies)] {
            self.set_register(register, bus as u32);
            self.set_register(register + 4, (bus >> 32) as u32);
        }
        self.set_register(regs::START, 1);
    }

    pub fn init(&self) -> Init {
        with!(
            Init::default(),
            hint_count = self.rings.hints[&0].0.bus(0),
            q2_host_msg_pool = self.rings.events.0.bus(0),
            ivn = regs::IVN,
            features = self.features & Features::ROCE,
            vectors = MAX_VECTORS as u32,
            notification_rings =
                std::array::from_fn(|i| Be64::new(self.rings.notifications[i].0.bus(0))),
        )
    }

    pub fn open(&mut self, modes: RnicFlags) -> Result<(), Status> {
        let request = with!(
            RnicOpen::default(),
            user_context = RNIC_CONTEXT,
            flags = modes
        );
        self.rnic = self.call(request)?.rnic_handle;
        Ok(())
    }

    pub fn read<T: Plain>(&mut self, space: Space, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.device.read(space, offset as u64, value.as_mut_bytes());
        value
    }

    pub fn write(&mut self, space: Space, offset: usize, bytes: &[u8]) {
        let write = || self.device.write(space, offset as u64, bytes);
        heap::counting(&mut self.allocations, &mut self.heap, write);
        self.wake();
    }

    pub fn set_register(&mut self, offset: usize, value: u32) {
        self.write(Space::Window, offset, &value.to_le_bytes());
    }

    pub fn set_bus_master(&mut self, on: bool) {
        self.write(Space::Config, 4, &[if on { 6 } else { 2 }, 0]);
    }

    pub fn health(&mut self) -> Health {
        Health::new(u32::from_le_bytes(self.read(Space::Window, regs::HEALTH)))
    }

    pub fn doorbell(&mut self, context: u32, hint: Hint) {
        self.doorbells += 1;
        let page = context as usize * PAGE_SIZE;
        self.write(Space::Doorbells, page, &hint.encode().to_le_bytes());
    }

    pub fn hint(&mut self, context: u32, hint: Hint) {
        let (area, hints) = self.rings.hints.get_mut(&context).unwrap();
        if hints.send(area, hint) {
            self.doorbell(context, hint);
        }
    }

    /// Has the device stepped again, as when its network has something for it.
    pub fn wake(&mut self) {
        self.activity = Activity::Busy;
    }

    pub fn step(&mut self) {
        let step = || self.device.step(self.now);
        self.activity = heap::counting(&mut self.allocations, &mut self.heap, step);
        self.interrupts |= self.device.take_interrupts();
    }

    /// Lets the device do all that it can without time passing.
    pub fn settle(&mut self) {
        if matches!(self.activity, Activity::Asleep(time) if time.is_none_or(|t| t > self.now)) {
            return;
        }
        for _ in 0..1_000_000 {
            self.step();
            if self.activity != Activity::Busy {
                return;
            }
        }
        std::panic::panic_any(STAYS_BUSY);
    }

    pub fn advance(&mut self, time: Duration) {
        let end = self.now + time;
        self.settle();
        while self.now < end {
            self.now = end.min(match self.activity {
                Activity::Asleep(time) => {
                    time.unwrap_or(end).max(self.now + Duration::from_nanos(1))
                }
                _ => self.now + timing::QP_WATCH / 2,
            });
            self.settle();
        }
    }

    /// Lets the device stop watching its rings.
    pub fn sleep(&mut self) {
        self.advance(timing::WATCH * 2);
        assert!(matches!(self.activity, Activity::Asleep(_)));
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Posts a request without running the device, and returns the header that it gave it.
    pub fn submit(&mut self, verb: Verb, request: &[u8]) -> Header {
        let (header, _) = Header::read_from_prefix(request).unwrap();
        let header = with!(header, id = verb.get(), context = self.next_serial());
        let (area, requests) = &mut self.rings.requests;
        requests.fill(area, 0, request);
        requests.push(area, &header);
        if requests.submit(area) {
            self.hint(regs::KERNEL_CONTEXT, Hint::Requests);
        }
        header
    }

    /// Takes the next reply, which must be there, and be to this request.
    pub fn reply<T: Plain>(&mut self, request: Header) -> Result<T, Status> {
        let slot: [u8; REPLIES.slot_size()] = pop(&mut self.rings.replies).expect("no reply");
        let (header, _) = Header::read_from_prefix(&slot).unwrap();
        assert_eq!((header.id, header.context), (request.id, request.context));
        match header.result {
            Status::OK => Ok(T::read_from_prefix(&slot).unwrap().0),
            status => Err(status),
        }
    }

    pub fn call_raw<T: Plain>(&mut self, verb: Verb, request: &[u8]) -> Result<T, Status> {
        let header = self.submit(verb, request);
        self.interrupts &= !1;
        self.settle();
        assert_eq!(self.interrupts & 1, 1, "{verb:?} raised no interrupt");
        self.reply(header)
    }

    pub fn call<C: Command>(&mut self, request: C) -> Result<C::Reply, Status> {
        self.call_raw(C::VERB, request.as_bytes())
    }

    pub fn counter(&mut self, counter: Counter) -> u64 {
        verb!(self, RnicStats).unwrap().counters[usize::from(counter.get())].get()
    }

    /// The counters of objects that exist, if the RNIC is open.
    pub fn objects(&mut self) -> Option<[u64; 8]> {
        let counters = verb!(self, RnicStats).ok()?.counters;
        Some(std::array::from_fn(|i| counters[i].get()))
    }

    /// The next event, as a layout that starts with [`Event`].
    pub fn event<T: Plain>(&mut self) -> Option<T> {
        self.settle();
        let slot: [u8; EVENTS.slot_size()] = pop(&mut self.rings.events)?;
        assert_eq!(
            Header::read_from_prefix(&slot).unwrap().0.context,
            RNIC_CONTEXT
        );
        Some(T::read_from_prefix(&slot).unwrap().0)
    }

    /// The handle and id of each event in the ring.
    pub fn events(&mut self) -> Vec<(u32, EventId)> {
        std::iter::from_fn(|| self.event::<Event>())
            .map(|event| (event.resource.get(), EventId::new(event.header.id)))
            .collect()
    }

    /// The ids of the events about this QP. The others are dropped.
    pub fn events_of(&mut self, qp: Qp) -> Vec<EventId> {
        std::iter::from_fn(|| self.event::<Event>())
            .filter(|event| event.resource_type == Resource::QP && event.resource == qp.handle)
            .map(|event| EventId::new(event.header.id))
            .collect()
    }

    /// The `user_context` of each CQ that has notified on this vector.
    pub fn notifications(&mut self, vector: usize) -> Vec<u64> {
        self.settle();
        let ring = &mut self.rings.notifications[vector];
        let found: Vec<_> = std::iter::from_fn(|| pop(ring).map(Be64::get)).collect();
        let raised = self.interrupts & (2 << vector) != 0;
        assert_eq!(
            raised,
            !found.is_empty(),
            "the interrupt of vector {vector}"
        );
        self.interrupts &= !(2 << vector);
        found
    }
}

impl Drop for Host {
    /// Tells the coverage test what this one has done.
    fn drop(&mut self) {
        if std::env::var_os(EXECUTED).is_none() {
            return;
        }
        let done = self.device.executed();
        let verbs = Verb::NAMED.iter().filter(|(id, _)| done.verb(*id));
        let work = WrType::NAMED.iter().filter(|(id, _)| done.work(*id));
        let names: Vec<_> = verbs.map(|v| v.1).chain(work.map(|w| w.1)).collect();
        println!("{EXECUTED} {}", names.join(" "));
    }
}

pub fn pop<T: Plain>((area, consumer): &mut (Area, Consumer)) -> Option<T> {
    let entry = consumer.pop(area).unwrap()?;
    consumer.release(area);
    Some(entry)
}
