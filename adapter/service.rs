// SPDX-License-Identifier: GPL-2.0

//! The adapter's answers about itself: limits, counters, console, addresses and flash.

use super::{Adapter, DmaMemory};
use crate::wr::{
    cmd::*,
    codes::{ConsoleFlags, FlashStatus, GetOption, ImageType, SetOption},
    flash::ImageHeader,
    limits::MAX_ADDRESSES,
    ring::Memory,
};
use kernel::{prelude::*, sizes::SZ_256K};

impl Adapter {
    pub(crate) fn query(&self) -> Result<RnicQueryReply> {
        self.send(&RnicQuery {
            rnic_handle: self.rnic(),
            ..Default::default()
        })
    }

    pub(crate) fn statistics(&self) -> Result<RnicStatsReply> {
        self.send(&RnicStats {
            rnic_handle: self.rnic(),
            ..Default::default()
        })
    }

    /// The console's account of the adapter's state, and whether it was cut short.
    pub(crate) fn dump(&self) -> Result<(KVVec<u8>, bool)> {
        const COMMAND: &[u8] = b"dump";
        let buffer = DmaMemory::contiguous(&self.function, SZ_256K)?;
        let mut request = Console {
            reply_buf: buffer.address().into(),
            reply_buf_len: (SZ_256K as u32).into(),
            ..Default::default()
        };
        request.command[..COMMAND.len()].copy_from_slice(COMMAND);
        let reply = self.send(&request)?;
        let mut text = KVVec::zeroed(SZ_256K.min(reply.length.get() as usize), GFP_KERNEL)?;
        buffer.read(0, &mut text);
        Ok((text, reply.flags.contains(ConsoleFlags::TRUNCATED)))
    }

    pub(crate) fn configure(&self, option: SetOption, extension: Prefix) -> Result {
        let request = RnicSetConfig {
            rnic_handle: self.rnic(),
            option,
            extension,
            ..Default::default()
        };
        self.send(&request).map(drop)
    }

    /// The addresses that the adapter believes it has.
    pub(crate) fn addresses(&self) -> Result<KVec<Prefix>> {
        const BYTES: usize = MAX_ADDRESSES * size_of::<Prefix>();
        let buffer = DmaMemory::contiguous(&self.function, BYTES)?;
        let reply = self.send(&RnicGetConfig {
            rnic_handle: self.rnic(),
            option: GetOption::ADDRS,
            reply_buf: buffer.address().into(),
            reply_buf_len: (BYTES as u32).into(),
            ..Default::default()
        })?;
        let count = MAX_ADDRESSES.min(reply.count_len.get() as usize);
        let mut prefixes = KVec::from_elem(Prefix::default(), count, GFP_KERNEL)?;
        buffer.read(0, prefixes.as_mut_bytes());
        Ok(prefixes)
    }

    /// Replaces a section of the flash.
    pub(crate) fn write_flash(&self, kind: ImageType, payload: &[u8]) -> Result {
        let (header, rnic_handle) = (Default::default(), self.rnic());
        let image = ImageHeader::new(kind, payload);
        let size = u32::try_from(size_of_val(&image) + payload.len())?.into();
        let buffer = self.send(&BufAlloc {
            header,
            rnic_handle,
            size,
        })?;
        if buffer.size == 0 {
            return Err(ENOMEM);
        }
        let offset = buffer.offset;
        let write = || {
            self.function
                .upload(offset.get() as usize, image.as_bytes())?;
            self.function
                .upload(offset.get() as usize + size_of_val(&image), payload)?;
            // A read pushes the posted writes ahead of the request.
            self.function.health();
            self.send(&FlashWrite {
                header,
                rnic_handle,
                offset,
                size,
                kind,
                flags: 0.into(),
            })
        };
        let reply = write();
        self.send(&BufFree {
            header,
            rnic_handle,
            offset,
            size: buffer.size,
        })?;
        match reply?.status {
            FlashStatus::NONE => Ok(()),
            FlashStatus::VPENS => Err(EROFS),
            FlashStatus::IMAGE_ERR => Err(EINVAL),
            _ => Err(EIO),
        }
    }
}
