// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device as vfio-user sees it.

use super::{machine::Machine, Exit};
use rnic_model::Space;
use rnic_wr::regs::{self, Health};
use std::{fs::File, io, os::unix::net::UnixListener};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

const NOT_SHARED: &str = "the guest's memory is not shared: start QEMU with \
    `-object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`";

fn space(region: u32) -> Option<Space> {
    match region {
        regs::WINDOW_BAR => Some(Space::Window),
        regs::DOORBELL_BAR => Some(Space::Doorbells),
        VFIO_PCI_CONFIG_REGION_INDEX => Some(Space::Config),
        _ => None,
    }
}

fn region(index: u32) -> ServerRegion {
    let size = space(index).map_or(0, Space::size) as u64;
    ServerRegion {
        region_info: vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: u32::from(size > 0) * (VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE),
            index,
            size,
            ..Default::default()
        },
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

fn interrupts(index: u32) -> IrqInfo {
    IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: match index {
            VFIO_PCI_MSIX_IRQ_INDEX => regs::MSIX_VECTORS as u32,
            // It is never raised, but QEMU warns of a PCI Express device without it.
            VFIO_PCI_ERR_IRQ_INDEX => 1,
            _ => 0,
        },
    }
}

/// Serves one QEMU after another.
pub fn serve(listener: UnixListener, machine: &Machine, exit: Exit) -> io::Result<()> {
    let interrupts = (0..VFIO_PCI_NUM_IRQS).map(interrupts).collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    let server = Server::from_owned_fd(listener.into(), true, interrupts, regions);
    let mut backend = Backend { machine, exit };
    loop {
        match server.run(&mut backend) {
            Ok(()) => tracing::info!("QEMU has gone"),
            Err(vfio_user::Error::SocketAccept(error)) => return Err(error),
            Err(error) => tracing::info!("QEMU has gone: {error}"),
        }
        machine.with(|inner| {
            inner.device.reset();
            inner.device.unmap_all();
            inner.vectors.fill_with(|| None);
        });
    }
}

/// The server reports a backend's error to QEMU as success, so what matters ends the process.
struct Backend<'a> {
    machine: &'a Machine,
    exit: Exit,
}

impl Backend<'_> {
    fn give_up(&self, why: String) {
        let _ = self.exit.send(Err(io::Error::other(why)));
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        if let Some(space) = space(region) {
            (self.machine).with(|inner| inner.device.read(space, offset, data));
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let Some(space) = space(region) else {
            return Ok(());
        };
        let unshared = self.machine.with(|inner| {
            inner.device.write(space, offset, data);
            // This thread is running already, and the engine's would first have to be woken.
            if space == Space::Doorbells {
                inner.step();
            }
            inner.device.health() == Health::FAILED && !inner.device.has_memory()
        });
        if unshared && (space, offset) == (Space::Window, regs::START as u64) {
            self.give_up(NOT_SHARED.into());
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        start: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let writable = flags.contains(DmaMapFlags::WRITE);
        tracing::debug!(
            writable,
            shared = file.is_some(),
            "map {start:#x}+{size:#x}"
        );
        match file {
            Some(file) => {
                let mapped = (self.machine)
                    .with(|inner| inner.device.map(start, size, &file, offset, writable));
                if let Err(error) = mapped {
                    self.give_up(format!("cannot map guest memory at {start:#x}: {error}"));
                }
            }
            // ROMs and other devices' memory come without a file too, but only RAM starts at 0.
            None if start == 0 && writable => self.give_up(NOT_SHARED.into()),
            None => {}
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, start: u64, size: u64) -> io::Result<()> {
        tracing::debug!(?flags, "unmap {start:#x}+{size:#x}");
        // QEMU and the server disagree on the flag for "all", but not on its size of zero.
        self.machine.with(|inner| match size {
            0 => inner.device.unmap_all(),
            _ => inner.device.unmap(start, size),
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.machine.with(|inner| inner.device.reset());
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        // QEMU does the masking itself.
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        let mut files = files.into_iter();
        self.machine.with(|inner| {
            if count == 0 {
                inner.vectors.fill_with(|| None);
            } else if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0 {
                let vectors = inner.vectors.iter_mut().skip(start as usize);
                (vectors.take(count as usize)).for_each(|vector| *vector = files.next());
            }
        });
        Ok(())
    }
}
