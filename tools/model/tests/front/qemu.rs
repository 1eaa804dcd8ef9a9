// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A vfio-user client that shows errors and can leave replies out, and a guest's driver on top.

use crate::model::{until, Model};
use nix::sys::{
    memfd::{memfd_create, MFdFlags},
    socket::{sendmsg, ControlMessage, MsgFlags},
};
use rnic_model::Dma;
use rnic_wr::{
    cmd::{Command, Init, RnicOpen},
    hint::Hint,
    regs,
    ring::{Consumer, Memory, Producer},
    shape::{REPLIES, REQUESTS},
    status::Status,
    Be32, Header,
};
use std::{
    fs::File,
    io::{IoSlice, Read as _},
    os::{fd::AsRawFd as _, unix::net::UnixStream},
    sync::atomic::{fence, Ordering},
    time::Duration,
};
use zerocopy::{FromBytes as _, IntoBytes as _};

pub const DMA_MAP: u32 = 2;
pub const REGION_READ: u32 = 9;
pub const REGION_WRITE: u32 = 10;
pub const NO_REPLY: u32 = 1 << 4;
pub const PAGE: u64 = 4096;
pub const MIB: u64 = 1 << 20;
/// The bus address of the guest's rings, which take a MiB.
pub const RINGS: u64 = MIB;
const CONFIG_SPACE: u32 = 7;

pub fn memory(size: u64, flags: MFdFlags) -> File {
    let file = File::from(memfd_create(c"guest", flags | MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(size).unwrap();
    file
}

pub fn message(command: u32, flags: u32, body: &[u8]) -> Vec<u8> {
    let header = [command << 16, 16 + body.len() as u32, flags, 0];
    [header.as_bytes(), body].concat()
}

/// The body of a DMA_MAP for reading and writing.
pub fn mapping(start: u64, size: u64, offset: u64) -> Vec<u8> {
    [[32u32, 3].as_bytes(), [offset, start, size].as_bytes()].concat()
}

/// The start of the body of a REGION_READ or REGION_WRITE.
pub fn access(region: u32, offset: usize, count: usize) -> Vec<u8> {
    [
        (offset as u64).as_bytes(),
        [region, count as u32].as_bytes(),
    ]
    .concat()
}

pub struct Qemu(pub UnixStream);

impl Qemu {
    pub fn attach(model: &Model) -> Self {
        let stream = UnixStream::connect(model.1.join("device")).unwrap();
        (stream.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
        Self(stream)
    }

    pub fn send(&self, bytes: &[u8], file: Option<&File>) {
        let descriptor = file.map(|file| [file.as_raw_fd()]);
        let rights = descriptor
            .as_ref()
            .map(|own| ControlMessage::ScmRights(own));
        let (socket, slices) = (self.0.as_raw_fd(), [IoSlice::new(bytes)]);
        let sent = sendmsg::<()>(socket, &slices, rights.as_slice(), MsgFlags::empty(), None);
        assert_eq!(sent, Ok(bytes.len()));
    }

    /// The body of the next reply, or its error.
    pub fn reply(&mut self) -> Result<Vec<u8>, i32> {
        let mut header = [0u32; 4];
        self.0.read_exact(header.as_mut_bytes()).unwrap();
        let mut body = vec![0; header[1] as usize - 16];
        self.0.read_exact(&mut body).unwrap();
        match header[2] {
            1 => Ok(body),
            _ => Err(header[3] as i32),
        }
    }

    pub fn map(&mut self, start: u64, size: u64, file: &File, offset: u64) -> Result<(), i32> {
        self.send(
            &message(DMA_MAP, 0, &mapping(start, size, offset)),
            Some(file),
        );
        self.reply().map(drop)
    }

    pub fn write(&mut self, region: u32, offset: usize, data: &[u8]) {
        let body = [&access(region, offset, data.len()), data].concat();
        self.send(&message(REGION_WRITE, 0, &body), None);
        self.reply().unwrap();
    }

    pub fn start(&mut self) {
        self.write(CONFIG_SPACE, 4, &[6, 0]);
        let rings = [RINGS, ring(1)];
        self.write(regs::WINDOW_BAR, regs::REQUEST_RING, rings.as_bytes());
        self.write(regs::WINDOW_BAR, regs::START, 1u32.as_bytes());
    }

    pub fn ring_doorbell(&mut self) {
        self.write(regs::DOORBELL_BAR, 0, Hint::Requests.encode().as_bytes());
    }
}

fn ring(number: u64) -> u64 {
    RINGS + number * 16 * PAGE
}

struct Ring<'a>(&'a Dma, u64);

impl Memory for Ring<'_> {
    fn load(&self, offset: usize) -> u32 {
        self.0.load(self.1 + offset as u64).unwrap()
    }

    fn store(&self, offset: usize, value: u32) {
        self.0.store(self.1 + offset as u64, value).unwrap();
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.0.read(self.1 + offset as u64, bytes).unwrap();
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.write(self.1 + offset as u64, bytes).unwrap();
    }

    fn fence(&self) {
        fence(Ordering::SeqCst);
    }
}

pub struct Guest {
    pub qemu: Qemu,
    view: Dma,
    requests: Producer,
    replies: Consumer,
}

impl Guest {
    pub fn boot(model: &Model) -> Self {
        let (mut qemu, ram) = (Qemu::attach(model), memory(MIB, MFdFlags::empty()));
        qemu.map(RINGS, MIB, &ram, 0).unwrap();
        Self::start(qemu, &ram, 0)
    }

    /// Starts the adapter. The guest has its rings at `offset` in `ram`.
    pub fn start(mut qemu: Qemu, ram: &File, offset: u64) -> Self {
        let mut view = Dma::default();
        view.map(RINGS, MIB, ram, offset, true).unwrap();
        qemu.start();
        let (requests, replies) = (Producer::new(REQUESTS), Consumer::new(REPLIES));
        Self {
            qemu,
            view,
            requests,
            replies,
        }
    }

    /// Sends a verb, which must succeed.
    pub fn call<C: Command>(&mut self, mut request: C) -> C::Reply {
        request.as_mut_bytes()[std::mem::offset_of!(Header, id)] = C::VERB.get();
        let (requests, replies) = (Ring(&self.view, RINGS), Ring(&self.view, ring(1)));
        self.requests.push(&requests, &request);
        if self.requests.submit(&requests) {
            self.qemu.ring_doorbell();
        }
        let reply: C::Reply = until(|| self.replies.pop(&replies).unwrap());
        self.replies.release(&replies);
        let (header, _) = Header::read_from_prefix(reply.as_bytes()).unwrap();
        assert_eq!(header.result, Status::OK, "{:?}", C::VERB);
        reply
    }

    /// Returns the RNIC's handle.
    pub fn open(&mut self) -> Be32 {
        self.call(Init {
            hint_count: ring(2).into(),
            q2_host_msg_pool: ring(3).into(),
            ivn: regs::IVN.into(),
            vectors: 1.into(),
            notification_rings: [ring(4).into(); rnic_wr::limits::MAX_VECTORS],
            ..Init::default()
        });
        self.call(RnicOpen::default()).rnic_handle
    }
}
