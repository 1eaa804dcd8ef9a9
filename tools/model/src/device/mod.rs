// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI function: its address spaces, its registers and its health.

mod control;
mod pci;

use crate::{
    adapter::{Activity, Adapter},
    port::Ethernet,
    transport::{
        iwarp::{
            network::{HostNetwork, Network},
            Iwarp,
        },
        roce::Roce,
        Personality,
    },
    Config, Executed, Progress,
};
use pci::{copy_out, ConfigSpace};
use rnic_wr::{
    limits::PAGE_SIZE,
    regs::{self, Health, InfoBlock, QueueInfo},
    ring::Word,
    shape::{EVENTS, REPLIES, REQUESTS},
};
use std::{fs::File, io, mem, os::fd::BorrowedFd, time::Instant};
use zerocopy::IntoBytes as _;

/// Further warnings go to the debug log, since a guest can cause them at will.
const MAX_WARNINGS: u32 = 8;

/// An address space of the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Config,
    Window,
    Doorbells,
}

impl Space {
    pub const fn size(self) -> usize {
        match self {
            Self::Config => pci::SIZE,
            Self::Window => regs::WINDOW_SIZE,
            Self::Doorbells => regs::DOORBELL_SIZE,
        }
    }
}

pub struct Device {
    pci: ConfigSpace,
    info: InfoBlock,
    health: Health,
    /// The addresses of the request and reply rings.
    rings: [u64; 2],
    adapter: Adapter,
    warnings: u32,
    /// Whether [`check_sharing`](Self::check_sharing) has looked at this guest's memory.
    sharing_checked: bool,
}

impl Device {
    pub const NOT_SHARED: &str = "the guest's memory is not shared: start QEMU with \
        `-object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`";

    /// An iWARP adapter on the host's network.
    pub fn new(config: &Config) -> io::Result<Self> {
        Self::with_network(config, Box::new(HostNetwork::new(config)?))
    }

    pub fn with_network(config: &Config, network: Box<dyn Network>) -> io::Result<Self> {
        Self::with(config, Personality::Iwarp(Iwarp::new(config, network)))
    }

    /// A RoCE adapter.
    pub fn with_ethernet(config: &Config, port: Box<dyn Ethernet>) -> io::Result<Self> {
        Self::with(config, Personality::Roce(Roce::new(port)))
    }

    fn with(config: &Config, personality: Personality) -> io::Result<Self> {
        let adapter = Adapter::new(config, personality)?;
        let mut mac = [0; 8];
        mac[..6].copy_from_slice(&config.mac);
        let info = InfoBlock {
            magic: regs::MAGIC,
            version: regs::VERSION.into(),
            ivn: config.interface_version.into(),
            pci_window_size: (regs::WINDOW_SIZE as u32).into(),
            queues: [REQUESTS, REPLIES, EVENTS].map(|ring| QueueInfo {
                q_size: ring.depth().into(),
                msg_size: (ring.slot_size() as u32).into(),
                ..QueueInfo::default()
            }),
            host_enaddr: mac,
            rdma_enaddr: mac,
            features: adapter.rnic.features(),
            ..InfoBlock::default()
        };
        Ok(Self {
            pci: ConfigSpace::new(),
            info,
            health: Health::RESET,
            rings: [0; 2],
            adapter,
            warnings: 0,
            sharing_checked: false,
        })
    }

    /// Makes `size` bytes of `file`, from `offset` on, the memory at bus address `start`.
    pub fn map(
        &mut self,
        start: u64,
        size: u64,
        file: &File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let dma = &mut self.adapter.rnic.core.memory.dma;
        let mapped = dma.map(start, size, file, offset, writable);
        mapped.inspect_err(|why| self.warn(&format!("cannot map memory at {start:#x}: {why}")))
    }

    /// Drops every range that this one touches.
    pub fn unmap(&mut self, start: u64, size: u64) {
        self.adapter.rnic.core.memory.dma.unmap(start, size);
    }

    pub fn unmap_all(&mut self) {
        self.unmap(0, u64::MAX);
        (self.warnings, self.sharing_checked) = (0, false);
    }

    /// A reset from the bus, which clears configuration space too.
    pub fn reset(&mut self) {
        self.pci = ConfigSpace::new();
        self.rings = [0; 2];
        self.stop(Health::RESET);
    }

    /// What is not defined reads as zeros.
    pub fn read(&mut self, space: Space, offset: u64, data: &mut [u8]) {
        if self.adapter.rnic.core.faults.vanished {
            return data.fill(0xff);
        }
        data.fill(0);
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        match (space, offset) {
            (Space::Config, _) => self.pci.read(offset, data),
            (Space::Window, ..regs::RESET) => copy_out(self.info.as_bytes(), offset, data),
            (Space::Window, regs::BUFFERS..) => self.adapter.rnic.service.read(offset, data),
            (Space::Window, _) => {
                let health = u64::from(self.health.get()) << 32;
                let registers = [health, self.rings[0], self.rings[1]].map(u64::to_le);
                copy_out(registers.as_bytes(), offset - regs::RESET, data);
            }
            (Space::Doorbells, _) => {}
        }
    }

    /// What is not defined ignores writes. Registers take whole, aligned words.
    pub fn write(&mut self, space: Space, offset: u64, data: &[u8]) {
        if self.adapter.rnic.core.faults.vanished {
            return;
        }
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        let mut words = data
            .chunks_exact(4)
            .map(|word| u32::from_le_bytes([word[0], word[1], word[2], word[3]]));
        match (space, offset) {
            (Space::Config, _) if ConfigSpace::starts_reset(offset, data) => self.reset(),
            (Space::Config, _) => {
                self.pci.write(offset, data);
                if self.health == Health::RUNNING && !self.pci.bus_master() {
                    // Hosts do this on their way down, so it is not worth a warning.
                    tracing::info!("the adapter has stopped: bus mastering was turned off");
                    self.stop(Health::FAILED);
                }
            }
            (Space::Window, regs::BUFFERS..) => self.adapter.rnic.service.write(offset, data),
            (Space::Window, _) if offset % 4 == 0 => {
                for (offset, word) in (offset..).step_by(4).zip(words) {
                    self.write_register(offset, word);
                }
            }
            (Space::Doorbells, ..regs::DOORBELL_SIZE) if offset % PAGE_SIZE == 0 => {
                if let (Health::RUNNING, Some(word)) = (self.health, words.next()) {
                    self.check_sharing();
                    self.adapter.doorbell((offset / PAGE_SIZE) as u32, word);
                }
            }
            _ => {}
        }
    }

    fn write_register(&mut self, offset: usize, value: u32) {
        match (offset, value) {
            (regs::RESET, 1) => {
                self.check_sharing();
                self.adapter.send_late_reply();
                self.stop(Health::RESET);
            }
            (regs::REQUEST_RING..regs::START, _) => {
                let (ring, shift) = ((offset - regs::REQUEST_RING) / 8, offset % 8 * 8);
                self.rings[ring] &= !(0xffff_ffff << shift);
                self.rings[ring] |= u64::from(value) << shift;
            }
            (regs::START, 1) if self.health == Health::RESET => self.start(),
            _ => {}
        }
    }

    fn start(&mut self) {
        if !self.pci.bus_master() {
            return self.fail("it was started without bus mastering");
        }
        match self.adapter.start(self.rings[0], self.rings[1]) {
            Ok(()) => self.health = Health::RUNNING,
            Err(_) => self.fail("its request or reply ring is not in guest memory"),
        }
    }

    /// With `share=off` QEMU passes a file, but the guest writes to a private copy of it. The sign
    /// is an empty request ring at the first doorbell or reset. That is no proof, so it only warns.
    fn check_sharing(&mut self) {
        if self.health == Health::RUNNING && !mem::replace(&mut self.sharing_checked, true) {
            let producer = self.rings[0].wrapping_add(Word::Producer as u64);
            if self.adapter.rnic.core.memory.dma.load(producer) == Ok(0) {
                self.warn(&format!("no request came; probably {}", Self::NOT_SHARED));
            }
        }
    }

    fn stop(&mut self, health: Health) {
        self.adapter.reset();
        self.health = health;
    }

    fn fail(&mut self, why: &str) {
        self.warn(&format!("the adapter has stopped until it is reset: {why}"));
        (self.adapter.rnic.core.journal).note(None, format_args!("has stopped: {why}"));
        self.stop(Health::FAILED);
    }

    fn warn(&mut self, message: &str) {
        self.warnings = self.warnings.saturating_add(1);
        match self.warnings {
            ..=MAX_WARNINGS => tracing::warn!("{message}"),
            _ => tracing::debug!("{message}"),
        }
    }

    pub fn health(&self) -> Health {
        self.health
    }

    fn is_running(&self) -> bool {
        self.health == Health::RUNNING && !self.adapter.rnic.core.faults.stalled
    }

    /// Does a bounded amount of work. `now` must not go backwards.
    pub fn step(&mut self, now: Instant) -> Activity {
        if !self.is_running() {
            return match self.adapter.rnic.personality.relay() {
                true => Activity::Busy,
                false => Activity::Asleep(None),
            };
        }
        match self.adapter.step(now) {
            Ok(Some(activity)) => return activity,
            Ok(None) => self.stop(Health::RESET),
            Err(ring) => {
                self.adapter.report_catastrophe();
                self.fail(&format!("its {ring} ring is corrupt"));
            }
        }
        Activity::Busy
    }

    /// Says whether steps may go on polling rings that are empty. If not, they park them at once.
    pub fn set_watching(&mut self, watching: bool) {
        self.adapter.rnic.core.schedule.watching = watching;
    }

    /// What steps have done since the last call.
    pub fn take_progress(&mut self) -> Progress {
        self.adapter.rnic.core.counters.take_progress()
    }

    /// The MSI-X vectors raised since the last call, a bit each.
    pub fn take_interrupts(&mut self) -> u64 {
        self.adapter.take_interrupts()
    }

    /// Readable when the network has something for [`step`](Self::step). It stays open for as
    /// long as the device exists, but is withheld while steps would not serve it.
    pub fn net_fd(&self) -> Option<BorrowedFd<'_>> {
        self.adapter.rnic.personality.fd(self.is_running())
    }

    /// Whether any QP has a peer beyond this adapter.
    pub fn has_peers(&self) -> bool {
        self.adapter.rnic.personality.has_peers()
    }

    /// What has been carried out since the device was made.
    pub fn executed(&self) -> &Executed {
        &self.adapter.rnic.core.counters.executed
    }
}
