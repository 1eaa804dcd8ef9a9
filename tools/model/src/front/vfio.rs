// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device as a vfio-user server. QEMU's manual specifies the messages.

use super::{
    keeper::Keeper,
    machine::{Machine, State},
    message::{self, Files, Reply, BATCH, MAX_DATA},
};
use nix::errno::Errno;
use rnic_model::{Device, Space};
use rnic_wr::regs;
use std::{
    fs::File,
    io,
    net::Shutdown,
    os::fd::{AsFd as _, BorrowedFd},
    os::unix::net::{UnixListener, UnixStream},
    sync::Arc,
    time::Instant,
};
use vfio_bindings::bindings::vfio::*;
use zerocopy::{FromBytes, IntoBytes as _};

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const GET_INFO: u16 = 4;
const GET_REGION_INFO: u16 = 5;
const GET_IRQ_INFO: u16 = 7;
const SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const RESET: u16 = 13;

/// Serves one QEMU after another.
pub struct Server {
    listener: UnixListener,
    keeper: Arc<Keeper>,
    client: Option<(UnixStream, Session)>,
    buffer: Box<[u8]>,
}

impl Server {
    pub fn new(listener: UnixListener, keeper: Arc<Keeper>) -> Self {
        Self {
            listener,
            keeper,
            client: None,
            buffer: vec![0; BATCH].into(),
        }
    }

    /// Readable when there is something to [`serve`](Self::serve).
    pub fn fd(&self) -> BorrowedFd<'_> {
        (self.client.as_ref()).map_or(self.listener.as_fd(), |(stream, _)| stream.as_fd())
    }

    /// Takes a connection, or the messages that have come on it.
    pub fn serve(&mut self, machine: &Machine) -> io::Result<()> {
        let Some((stream, session)) = &mut self.client else {
            let (stream, _) = self.listener.accept()?;
            if let Err(error) = self.keeper.hold(&stream) {
                tracing::warn!("rnic-hangup is lost, so the model's end may abort QEMU: {error}");
            }
            self.client = Some((stream, Session::default()));
            return Ok(());
        };
        let served = message::serve(stream, &mut self.buffer, |command, body, files| {
            session.execute(machine, command, body, files)
        });
        if let Err(error) = served {
            tracing::info!("QEMU has gone: {error}");
            // The keeper's copy would keep it open.
            let _ = stream.shutdown(Shutdown::Both);
            self.client = None;
            machine.with(|state| {
                state.device.reset();
                state.device.unmap_all();
                state.vectors.fill_with(|| None);
            });
        } else if session.needs_ram && !session.shared {
            return Err(io::Error::other(Device::NOT_SHARED));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Session {
    /// QEMU has passed a file of guest memory.
    shared: bool,
    /// QEMU has announced the guest's RAM, or the guest has started the adapter.
    needs_ram: bool,
}

impl Session {
    fn execute(&mut self, machine: &Machine, command: u16, body: &[u8], mut files: Files) -> Reply {
        match command {
            // Version 0.0, with the default of every capability.
            VERSION => Ok(b"\0\0\0\0{\"capabilities\":{}}\0".into()),
            GET_INFO | GET_REGION_INFO | GET_IRQ_INFO => describe(command, body),
            REGION_READ | REGION_WRITE => self.access(machine, command, body),
            DMA_MAP => machine.with(|state| self.map(state, body, files.next())),
            DMA_UNMAP => machine.with(|state| unmap(state, body)),
            SET_IRQS => machine.with(|state| set_irqs(state, body, files)),
            RESET => {
                machine.with(|state| state.device.reset());
                Ok(Vec::new())
            }
            _ => Err(Errno::ENOTSUP),
        }
    }

    fn access(&mut self, machine: &Machine, command: u16, request: &[u8]) -> Reply {
        let mut data = request;
        let (offset, [region, count]) = (take(&mut data)?, take::<[u32; 2]>(&mut data)?);
        let space = space(region).filter(|_| count as usize <= MAX_DATA);
        let space = space.ok_or(Errno::EINVAL)?;
        let is_register = |register| (space, offset) == (Space::Window, register as u64);
        let mut reply = request[..16].to_vec();
        if command == REGION_READ {
            reply.resize(16 + count as usize, 0);
            machine.with(|state| {
                // The driver times commands in these reads, so each stands for a step, however
                // little CPU time the model gets.
                if is_register(regs::HEALTH) {
                    state.step(Instant::now());
                }
                state.device.read(space, offset, &mut reply[16..]);
            });
        } else {
            machine.with(|state| state.device.write(space, offset, data));
            self.needs_ram |= is_register(regs::START);
        }
        Ok(reply)
    }

    fn map(&mut self, state: &mut State, mut body: &[u8], file: Option<File>) -> Reply {
        let [_, flags] = take::<[u32; 2]>(&mut body)?;
        let [offset, start, size] = take::<[u64; 3]>(&mut body)?;
        let writable = flags & VFIO_DMA_MAP_FLAG_WRITE != 0;
        tracing::debug!(writable, file = file.is_some(), "map {start:#x}+{size:#x}");
        // ROMs and other devices' memory come without a file, but only RAM starts at 0.
        self.needs_ram |= start == 0 && writable;
        if let Some(file) = file {
            self.shared = true;
            let mapped = state.device.map(start, size, &file, offset, writable);
            mapped.or(Err(Errno::EINVAL))?;
        }
        Ok(Vec::new())
    }
}

fn unmap(state: &mut State, request: &[u8]) -> Reply {
    let [_, start, size] = take::<[u64; 3]>(&mut { request })?;
    tracing::debug!("unmap {start:#x}+{size:#x}");
    // Clients disagree on the flag for "all", but not on its size of zero.
    match size {
        0 => state.device.unmap_all(),
        _ => state.device.unmap(start, size),
    }
    Ok(request.into())
}

fn set_irqs(state: &mut State, mut body: &[u8], mut files: Files) -> Reply {
    let [_, flags, index, start, count] = take::<[u32; 5]>(&mut body)?;
    // QEMU does the masking itself.
    if index == VFIO_PCI_MSIX_IRQ_INDEX && flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0 {
        if count == 0 {
            state.vectors.fill_with(|| None);
        } else if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0 {
            let vectors = state.vectors.iter_mut().skip(start as usize);
            (vectors.take(count as usize)).for_each(|vector| *vector = files.next());
        }
    }
    Ok(Vec::new())
}

/// Describes the device, a region or a kind of interrupt, in the structures of `linux/vfio.h`.
fn describe(command: u16, mut body: &[u8]) -> Reply {
    let [_, _, index] = take::<[u32; 3]>(&mut body)?;
    if command == GET_REGION_INFO {
        let size = space(index).map_or(0, Space::size) as u64;
        let access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
        let words = [32, if size > 0 { access } else { 0 }, index, 0];
        return Ok([words.as_bytes(), [size, 0].as_bytes()].concat());
    }
    let flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
    let irqs = |count| [16, VFIO_IRQ_INFO_EVENTFD, index, count];
    let words = match (command, index) {
        (GET_INFO, _) => [16, flags, VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS],
        (_, VFIO_PCI_MSIX_IRQ_INDEX) => irqs(regs::MSIX_VECTORS as u32),
        // It is never raised, but QEMU warns of a PCI Express device without it.
        (_, VFIO_PCI_ERR_IRQ_INDEX) => irqs(1),
        _ => irqs(0),
    };
    Ok(words.as_bytes().into())
}

/// Splits a field off the front of a message's body.
fn take<T: FromBytes>(body: &mut &[u8]) -> nix::Result<T> {
    let field;
    (field, *body) = T::read_from_prefix(body).or(Err(Errno::EINVAL))?;
    Ok(field)
}

fn space(region: u32) -> Option<Space> {
    match region {
        regs::WINDOW_BAR => Some(Space::Window),
        regs::DOORBELL_BAR => Some(Space::Doorbells),
        VFIO_PCI_CONFIG_REGION_INDEX => Some(Space::Config),
        _ => None,
    }
}
