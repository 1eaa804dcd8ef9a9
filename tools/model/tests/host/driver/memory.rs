// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory and regions.

use super::*;
use rnic_model::Dma;
use std::{cell::Cell, fs::File, os::fd::FromRawFd as _, rc::Rc};

/// Where guest memory starts: an address that needs more than 32 bits, and that no fuzzer guesses.
pub const RAM: u64 = 0x6b3d_0000_0000;
pub const RAM_SIZE: u64 = 1 << 30;
/// A page that is not guest memory.
pub const HOLE: u64 = RAM + RAM_SIZE;
/// The address of a region's first byte, unless a test chooses another.
pub const VA: u64 = 0x5555_0000_0000;
pub const PAGE: u64 = PAGE_SIZE as u64;

pub const LOCAL: MemFlags = MemFlags::LOCAL_READ
    .union(MemFlags::LOCAL_WRITE)
    .union(MemFlags::VA_BASED);
pub const ALL_RIGHTS: MemFlags = LOCAL
    .union(MemFlags::REMOTE)
    .union(MemFlags::REMOTE_READ)
    .union(MemFlags::REMOTE_WRITE)
    .union(MemFlags::REMOTE_ATOMIC)
    .union(MemFlags::WINDOW_BIND);

/// Bytes that are never zero, and whose period is no divisor of a page.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(1..=251).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

struct Shared {
    file: File,
    view: Dma,
    used: Cell<u64>,
}

/// Guest memory. It is handed out zeroed, and never used again.
#[derive(Clone)]
pub struct Ram(Rc<Shared>);

impl Ram {
    pub fn new() -> Self {
        // SAFETY: The name is a C string.
        let fd = unsafe { libc::memfd_create(c"guest".as_ptr(), libc::MFD_CLOEXEC) };
        assert!(fd >= 0, "{}", std::io::Error::last_os_error());
        // SAFETY: The descriptor is open, and nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(RAM_SIZE).unwrap();
        let mut view = Dma::default();
        view.map(RAM, RAM_SIZE, &file, 0, true).unwrap();
        let used = Cell::new(0);
        Self(Rc::new(Shared { file, view, used }))
    }

    pub fn file(&self) -> &File {
        &self.0.file
    }

    pub fn contiguous(&self, length: usize) -> Area {
        let size = (length as u64).next_multiple_of(PAGE);
        Area {
            ram: self.clone(),
            start: RAM + self.0.used.replace(self.0.used.get() + size),
            length,
            stride: PAGE as i64,
        }
    }

    /// Pages in descending order, so that no two in a row are contiguous.
    pub fn scattered(&self, length: usize) -> Area {
        let area = self.contiguous(length);
        Area {
            start: area.bus(length - 1) / PAGE * PAGE,
            stride: -(PAGE as i64),
            ..area
        }
    }

    pub fn get(&self, bus: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.view.read(bus, &mut bytes).unwrap();
        bytes
    }

    pub fn put(&self, bus: u64, bytes: &[u8]) {
        self.0.view.write(bus, bytes).unwrap();
    }

    /// All that has been handed out.
    pub fn snapshot(&self) -> Vec<u8> {
        self.get(RAM, self.0.used.get() as usize)
    }
}

/// Some pages of guest memory.
#[derive(Clone)]
pub struct Area {
    ram: Ram,
    start: u64,
    stride: i64,
    pub length: usize,
}

impl Area {
    pub fn bus(&self, offset: usize) -> u64 {
        assert!(offset < self.length.next_multiple_of(PAGE_SIZE));
        let page = (offset / PAGE_SIZE) as i64 * self.stride;
        self.start.wrapping_add_signed(page) + offset as u64 % PAGE
    }

    pub fn pages(&self) -> Vec<u64> {
        let offsets = (0..self.length).step_by(PAGE_SIZE);
        offsets.map(|offset| self.bus(offset)).collect()
    }

    pub fn get(&self, offset: usize, length: usize) -> Vec<u8> {
        let pages = (offset / PAGE_SIZE * PAGE_SIZE..offset + length).step_by(PAGE_SIZE);
        let pages: Vec<_> = pages
            .map(|at| self.ram.get(self.bus(at), PAGE_SIZE))
            .collect();
        pages.concat()[offset % PAGE_SIZE..][..length].to_vec()
    }

    pub fn all(&self) -> Vec<u8> {
        self.get(0, self.length)
    }

    pub fn put(&self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - offset % PAGE_SIZE));
            self.ram.put(self.bus(offset), part);
            (offset, bytes) = (offset + part.len(), rest);
        }
    }

    pub fn is_blank(&self) -> bool {
        self.all() == vec![0; self.length]
    }

    /// Asserts that it holds these bytes at this offset, and zeros everywhere else.
    #[track_caller]
    pub fn assert_holds(&self, offset: usize, bytes: &[u8]) {
        let mut expected = vec![0; self.length];
        expected[offset..][..bytes.len()].copy_from_slice(bytes);
        let found = self.all();
        let difference = || found.iter().zip(&expected).position(|(a, b)| a != b);
        assert!(found == expected, "wrong byte at {:?}", difference());
    }
}

impl Memory for Area {
    fn load(&self, offset: usize) -> u32 {
        self.ram.0.view.load(self.bus(offset)).unwrap()
    }

    fn store(&self, offset: usize, value: u32) {
        self.ram.0.view.store(self.bus(offset), value).unwrap();
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.ram.0.view.read(self.bus(offset), bytes).unwrap();
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.put(offset, bytes);
    }

    fn fence(&self) {}
}

/// Memory with a key, from address [`VA`] on.
#[derive(Clone)]
pub struct Region {
    pub stag: u32,
    pub area: Area,
}

impl Region {
    pub fn sge(&self, offset: u64, length: u32) -> Sge {
        Sge::new(self.stag, VA + offset, length)
    }

    pub fn whole(&self) -> Sge {
        self.sge(0, self.area.length as u32)
    }
}

/// The first `N` addresses, as a message has them.
pub fn addresses<const N: usize>(pages: &[u64]) -> [Be64; N] {
    std::array::from_fn(|i| pages.get(i).copied().unwrap_or(0).into())
}

impl Host {
    /// The request that starts a region of these 4 KiB pages.
    pub fn registration(&self, pages: &[u64], length: u64, flags: MemFlags) -> NsmrRegister {
        request!(
            self,
            NsmrRegister,
            header.flags = HeaderFlags::EXTENDED,
            va = VA,
            flags = flags | MemFlags::PBL_COMPLETE.when(pages.len() <= FIRST_PAGES),
            stag_key = 0x5a,
            pd_id = PD,
            pages.pbl_depth = pages.len() as u32,
            pages.pbe_size = PAGE as u32,
            pages.length = length as u32,
            pages.addrs_length = pages.len().min(FIRST_PAGES) as u32,
            paddrs = addresses(pages),
            extension.length_high = (length >> 32) as u32,
        )
    }

    pub fn continuation(&self, stag: u32, pages: &[u64], last: bool) -> NsmrPbl {
        request!(
            self,
            NsmrPbl,
            flags = MemFlags::PBL_COMPLETE.when(last).wide(),
            stag_index = stag,
            addrs_length = pages.len() as u32,
            paddrs = addresses(pages),
        )
    }

    /// Sends the pages that the first message of a registration had no room for.
    pub fn finish_list(&mut self, stag: u32, pages: &[u64]) {
        let mut chunks = pages[pages.len().min(FIRST_PAGES)..].chunks(MORE_PAGES);
        while let Some(chunk) = chunks.next() {
            self.call(self.continuation(stag, chunk, chunks.len() == 0))
                .unwrap();
        }
    }

    pub fn register(&mut self, request: NsmrRegister, pages: &[u64]) -> u32 {
        let stag = self.call(request).unwrap().stag_index.get();
        self.finish_list(stag, pages);
        stag
    }

    /// A region of zeros.
    pub fn region_in(&mut self, pd: u32, length: usize, flags: MemFlags) -> Region {
        let area = self.ram.scattered(length);
        let request = self.registration(&area.pages(), length as u64, flags);
        let stag = self.register(with!(request, pd_id = pd), &area.pages());
        Region { stag, area }
    }

    /// A region of zeros, with every right.
    pub fn blank(&mut self, length: usize) -> Region {
        self.region_in(PD, length, ALL_RIGHTS)
    }

    /// A region that holds the [`pattern`], with every right.
    pub fn filled(&mut self, length: usize) -> Region {
        let region = self.blank(length);
        region.area.put(0, &pattern(length));
        region
    }

    /// A long region with every right, in which the same 1 MiB of zeros comes again and again.
    pub fn repeated(&mut self, length: usize) -> Region {
        const SIZE: usize = 1 << 20;
        let mut area = self.ram.contiguous(2 * SIZE);
        (area.start, area.length) = (area.start.next_multiple_of(SIZE as u64), SIZE);
        let pages = vec![area.start; length.div_ceil(SIZE)];
        let request = self.registration(&pages, length as u64, ALL_RIGHTS);
        let stag = self.register(with!(request, pages.pbe_size = SIZE as u32), &pages);
        Region { stag, area }
    }

    pub fn ring_region(&mut self, length: usize) -> Region {
        self.region_in(0, length, MemFlags::RING)
    }

    pub fn dealloc(&mut self, stag: u32) -> Result<(), Status> {
        verb!(self, StagDealloc, stag_index = stag).map(drop)
    }

    pub fn other_pd(&mut self) -> u32 {
        verb!(self, PdAlloc, pd_id = PD + 1).unwrap();
        PD + 1
    }

    /// An invalid region for fast registration.
    pub fn fast_region(&mut self, pages: u32, flags: MemFlags) -> u32 {
        let reply = verb!(
            self,
            NsmrStagAlloc,
            pbl_depth = pages,
            pd_id = PD,
            flags = flags.wide()
        );
        reply.unwrap().stag_index.get()
    }

    pub fn window(&mut self, flags: MemFlags) -> u32 {
        let reply = verb!(self, MwAlloc, pd_id = PD, flags = flags.wide());
        reply.unwrap().stag_index.get()
    }

    /// The work request that registers all of `region`, whose key is a fast region's.
    pub fn fast_registration(&self, region: &Region, access: MemFlags) -> SendRequest {
        let pages: Vec<_> = region.area.pages().into_iter().map(Be64::new).collect();
        let list = self.ram.contiguous(pages.as_bytes().len());
        list.put(0, pages.as_bytes());
        with!(
            work_on(WrType::NSMR_FASTREG, region.whole()),
            operand = region.area.length as u64,
            argument = list.bus(0),
            access = access,
            page_shift = 12,
            page_count = pages.len() as u32,
        )
    }
}
