// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's own memory and its flash, with the verbs that reach them.

mod buffers;
mod file;
mod image;

pub use file::FlashFile;

use buffers::Buffers;
use image::Image;
use rnic_wr::{
    cmd::*,
    codes::{FlashStatus, ImageType},
    flash::{MAX_IMAGE, MAX_SERIAL},
    regs::{Features, BUFFERS},
    status::Status,
    Header,
};

/// Serves the BUF and FLASH verbs. The caller checks `rnic_handle` and fills each reply's header.
#[derive(Debug)]
pub struct Service {
    buffers: Buffers,
    flash: Option<FlashFile>,
}

impl Service {
    pub fn new(flash: Option<FlashFile>) -> Self {
        let buffers = Buffers::default();
        Self { buffers, flash }
    }

    pub fn features(&self) -> Features {
        Features::FLASH.when(self.flash.is_some())
    }

    /// The serial number, padded with zeros.
    pub fn serial(&self) -> [u8; MAX_SERIAL] {
        let mut serial = [0; MAX_SERIAL];
        if let Some(text) = self.flash.as_ref().and_then(|f| f.section(ImageType::VPD)) {
            serial[..text.len()].copy_from_slice(text);
        }
        serial
    }

    /// Reads the window at `offset`. An access that is not wholly in buffer memory gives zeros.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        match self.buffers.get(offset, bytes.len()) {
            Some(memory) => bytes.copy_from_slice(memory),
            None => bytes.fill(0),
        }
    }

    /// Writes the window at `offset`. An access that is not wholly in buffer memory is ignored.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(memory) = self.buffers.get_mut(offset, bytes.len()) {
            memory.copy_from_slice(bytes);
        }
    }

    /// Frees and clears every buffer. The flash stays.
    pub fn reset(&mut self) {
        self.buffers = Buffers::default();
    }

    /// Whether the host holds a buffer.
    pub fn in_use(&self) -> bool {
        self.buffers.in_use()
    }

    pub fn buf_alloc(&mut self, request: &BufAlloc) -> Result<BufAllocReply, Status> {
        if request.size == 0 {
            return Err(Status::INVALID_BUFFER_SIZE);
        }
        let size = request.size.get() as usize;
        let buffer = self.buffers.allocate(size).unwrap_or(0..0);
        Ok(BufAllocReply {
            header: Header::default(),
            offset: (buffer.start as u32).into(),
            size: (buffer.len() as u32).into(),
        })
    }

    pub fn buf_free(&mut self, request: &BufFree) -> Result<Header, Status> {
        let (offset, size) = (request.offset.get(), request.size.get());
        self.buffers.free(offset as usize, size as usize)?;
        Ok(Header::default())
    }

    pub fn flash_init(&mut self, _: &FlashInit) -> Result<FlashInitReply, Status> {
        self.write(BUFFERS, &[0; MAX_IMAGE]);
        Ok(FlashInitReply {
            header: Header::default(),
            adapter_flash_buf_offset: (BUFFERS as u32).into(),
            adapter_flash_len: (MAX_IMAGE as u32).into(),
        })
    }

    pub fn flash(&mut self, request: &Flash) -> Result<FlashReply, Status> {
        let length = request.len.get() as usize;
        let image = Image::parse(self.buffers.start_of(BUFFERS, MAX_IMAGE, length)?);
        Ok(self.store(image))
    }

    pub fn flash_write(&mut self, request: &FlashWrite) -> Result<FlashReply, Status> {
        if request.flags != 0 {
            return Err(Status::INVALID_MODIFIER);
        }
        let (offset, size) = (request.offset.get(), request.size.get());
        let bytes = self.buffers.allocated(offset as usize, size as usize)?;
        let image = match Image::parse(bytes) {
            Ok(image) if image.kind() != request.kind => Err(FlashStatus::IMAGE_ERR),
            other => other,
        };
        Ok(self.store(image))
    }

    fn store(&mut self, image: Result<Image, FlashStatus>) -> FlashReply {
        let outcome = match &mut self.flash {
            Some(flash) => image.and_then(|image| flash.store(image)),
            None => Err(FlashStatus::VPENS),
        };
        FlashReply {
            header: Header::default(),
            status: outcome.err().unwrap_or(FlashStatus::NONE),
        }
    }
}
