// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI function: its address spaces, its registers and its health.

mod control;
mod pci;

use crate::{
    adapter::{Adapter, Halt},
    Config, Executed,
};
use pci::{copy_out, ConfigSpace};
use rnic_wr::{
    limits::PAGE_SIZE,
    regs::{self, Health, InfoBlock, QueueInfo},
    shape::{EVENTS, REPLIES, REQUESTS},
};
use std::{fs::File, io, os::fd::BorrowedFd, time::Instant};
use zerocopy::IntoBytes as _;

/// Only so many failures are logged as warnings, since a guest can cause them at will.
const LOUD_FAILURES: u32 = 8;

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
            Self::Config => ConfigSpace::size(),
            Self::Window => regs::WINDOW_SIZE,
            Self::Doorbells => regs::DOORBELL_SIZE,
        }
    }
}

/// When [`Device::step`] is to be called next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// At once: it did some work.
    Busy,
    /// Soon: it is watching rings, of which it will not be told.
    Polling,
    /// After a write or a control command, when [`Device::net_fd`] is readable, or at this time.
    Asleep(Option<Instant>),
}

pub struct Device {
    pci: ConfigSpace,
    info: InfoBlock,
    health: Health,
    /// The halves of the request ring's address, then of the reply ring's.
    rings: [u32; 4],
    adapter: Adapter,
    failures: u32,
}

impl Device {
    pub fn new(config: &Config) -> io::Result<Self> {
        let adapter = Adapter::new(config)?;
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
            features: adapter.service.features(),
            ..InfoBlock::default()
        };
        Ok(Self {
            pci: ConfigSpace::new(),
            info,
            health: Health::RESET,
            rings: [0; 4],
            adapter,
            failures: 0,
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
        let dma = &mut self.adapter.engine.dma;
        dma.map(start, size, file, offset, writable)
    }

    /// Drops every mapping that the range touches.
    pub fn unmap(&mut self, start: u64, size: u64) {
        self.adapter.engine.dma.unmap(start, size);
    }

    pub fn unmap_all(&mut self) {
        self.unmap(0, u64::MAX);
    }

    /// Whether any memory is mapped.
    pub fn has_memory(&self) -> bool {
        !self.adapter.engine.dma.is_empty()
    }

    /// A reset from the bus, which clears configuration space too.
    pub fn reset(&mut self) {
        self.pci = ConfigSpace::new();
        self.rings = [0; 4];
        self.stop(Health::RESET);
    }

    /// What is not defined reads as zeros.
    pub fn read(&mut self, space: Space, offset: u64, data: &mut [u8]) {
        if self.adapter.engine.faults.vanished {
            return data.fill(0xff);
        }
        data.fill(0);
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        match (space, offset) {
            (Space::Config, _) => self.pci.read(offset, data),
            (Space::Window, ..regs::RESET) => copy_out(self.info.as_bytes(), offset, data),
            (Space::Window, regs::BUFFERS..) => self.adapter.service.read(offset, data),
            (Space::Window, _) => {
                let [a, b, c, d] = self.rings;
                let registers = [0, self.health.get(), a, b, c, d].map(u32::to_le);
                copy_out(registers.as_bytes(), offset - regs::RESET, data);
            }
            (Space::Doorbells, _) => {}
        }
    }

    /// What is not defined ignores writes. Registers take whole, aligned words.
    pub fn write(&mut self, space: Space, offset: u64, data: &[u8]) {
        if self.adapter.engine.faults.vanished {
            return;
        }
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        let mut words = data
            .chunks_exact(4)
            .map(|word| u32::from_le_bytes([word[0], word[1], word[2], word[3]]));
        match (space, offset) {
            (Space::Config, _) => {
                self.pci.write(offset, data);
                if self.health == Health::RUNNING && !self.pci.bus_master() {
                    // Hosts do this on their way down, so it is not worth a warning.
                    tracing::info!("the adapter has stopped: bus mastering was turned off");
                    self.stop(Health::FAILED);
                }
            }
            (Space::Window, regs::BUFFERS..) => self.adapter.service.write(offset, data),
            (Space::Window, _) if offset % 4 == 0 => {
                for (offset, word) in (offset..).step_by(4).zip(words) {
                    self.write_register(offset, word);
                }
            }
            (Space::Doorbells, ..regs::DOORBELL_SIZE) if offset % PAGE_SIZE == 0 => {
                if let (Health::RUNNING, Some(word)) = (self.health, words.next()) {
                    self.adapter.doorbell((offset / PAGE_SIZE) as u32, word);
                }
            }
            _ => {}
        }
    }

    fn write_register(&mut self, offset: usize, value: u32) {
        match (offset, value) {
            (regs::RESET, 1) => {
                self.adapter.send_late_reply();
                self.stop(Health::RESET);
            }
            (regs::REQUEST_RING..regs::START, _) => {
                self.rings[(offset - regs::REQUEST_RING) / 4] = value;
            }
            (regs::START, 1) if self.health == Health::RESET => self.start(),
            _ => {}
        }
    }

    fn start(&mut self) {
        if !self.pci.bus_master() {
            return self.fail("it was started without bus mastering");
        }
        let [a, b, c, d] = self.rings.map(u64::from);
        match self.adapter.start(a | (b << 32), c | (d << 32)) {
            Ok(()) => self.health = Health::RUNNING,
            Err(_) => self.fail("its request or reply ring is not in guest memory"),
        }
    }

    fn stop(&mut self, health: Health) {
        self.adapter.reset();
        self.health = health;
    }

    fn fail(&mut self, why: &str) {
        self.failures = self.failures.saturating_add(1);
        if self.failures <= LOUD_FAILURES {
            tracing::warn!("the adapter has stopped until it is reset: {why}");
        } else {
            tracing::debug!("the adapter has stopped until it is reset: {why}");
        }
        self.stop(Health::FAILED);
    }

    pub fn health(&self) -> Health {
        self.health
    }

    fn is_running(&self) -> bool {
        self.health == Health::RUNNING && !self.adapter.engine.faults.stalled
    }

    /// Does a bounded amount of work. `now` must not go backwards.
    pub fn step(&mut self, now: Instant) -> Activity {
        if !self.is_running() {
            return Activity::Asleep(None);
        }
        match self.adapter.step(now) {
            Ok(activity) => return activity,
            Err(Halt::Term) => self.stop(Health::RESET),
            Err(Halt::Corrupt(ring)) => {
                self.adapter.engine.report_catastrophe();
                self.fail(&format!("its {ring} ring is corrupt"));
            }
        }
        Activity::Busy
    }

    /// The MSI-X vectors raised since the last call, a bit each.
    pub fn take_interrupts(&mut self) -> u64 {
        self.adapter.engine.take_interrupts()
    }

    /// Readable when the network has something for [`step`](Self::step). It stays open for as
    /// long as the device exists, but is withheld while steps would not serve it.
    pub fn net_fd(&self) -> Option<BorrowedFd<'_>> {
        self.adapter.net.fd().filter(|_| self.is_running())
    }

    /// Whether any QP has a TCP connection.
    pub fn has_peers(&self) -> bool {
        self.adapter.net.connections() > 0
    }

    /// What has been carried out since the device was made.
    pub fn executed(&self) -> &Executed {
        &self.adapter.engine.executed
    }
}
